#include "script.h"

#include <math.h>

/* As in the accounts: calls this close are one visit to MPI, and a copy into a buffer is this
 * short. */
#define BACK_TO_BACK_NS (50.0 * RW_US)
#define LOCAL_COPY_NS (20.0 * RW_US)

/* A message of 64 KiB is not buffered, so its sender waits for its receiver. */
#define UNBUFFERED_CLASS 60

/* What a call can wait for. */
enum level {
    SOURCE,   /* the sender or root has entered */
    ENTERED,  /* all ranks have */
    ATTENDED, /* all ranks have turned to completing it */
    LEVELS,
    NOTHING = LEVELS,
};

struct rw_junction {
    uint32_t size;
    uint32_t counts[LEVELS];
    double real_ns[LEVELS];
    float flight_ns;
};

/* How the calls of one sort behaved when a partner was late. */
struct manner {
    bool waited;
    bool left_early;
};

static double real_end(const struct rw_take *take, const struct rw_leg *leg)
{
    return (double)(leg->end_ns - take->cuts_ns[0]);
}

static double real_begin(const struct rw_take *take, const struct rw_leg *leg)
{
    return real_end(take, leg) - leg->call_ns;
}

/* A bit for each level that the leg counts towards. */
static unsigned gives(const struct rw_leg *leg)
{
    unsigned entry = 1U << ENTERED | (leg->flags & RW_LEG_SOURCE ? 1U << SOURCE : 0);
    return (leg->kind != RW_KIND_FINISH ? entry : 0) |
           (leg->kind != RW_KIND_START ? 1U << ATTENDED : 0);
}

static bool is_complete(const struct rw_junction *match, enum level level)
{
    return match->counts[level] == (level == SOURCE ? 1 : match->size);
}

/* A rank that starts, sends and completes in one visit makes progress on all of it at once. */
static void find_visits(struct rw_script *script, size_t first, size_t end)
{
    const struct rw_leg *legs = script->take->legs;
    for (size_t i = first, visit = first, done = first; i < end; i++) {
        bool blocked =
            i > first && legs[i - 1].kind == RW_KIND_CALL && legs[i - 1].op != RW_OP_SEND;
        if (!(legs[i].flags & RW_LEG_SAME_CALL) &&
            (legs[i].work_ns > BACK_TO_BACK_NS || blocked ||
             (legs[i].kind == RW_KIND_START && done > visit)))
            visit = done = i;
        size_t call = i;
        if (legs[i].flags & RW_LEG_SAME_CALL && i > first)
            call = i - 1 - script->cues[i - 1].comes_with;
        script->cues[i].comes_with = (uint32_t)(i - call);
        for (; legs[i].kind == RW_KIND_FINISH && done <= i; done++)
            script->cues[done].comes_with = (uint32_t)(done - visit);
    }
}

static void join(struct rw_script *script, size_t index, struct rw_map *numbers)
{
    const struct rw_leg *leg = &script->take->legs[index];
    struct rw_cue *cue = &script->cues[index];
    const struct rw_cue *earlier = rw_map_get(numbers, leg->key);
    if (!earlier) {
        RW_PUSH(script->matches,
                (struct rw_junction){leg->size, {0}, {-INFINITY, -INFINITY, -INFINITY}, INFINITY});
        rw_map_put(numbers, leg->key, cue);
    }
    cue->match = earlier ? earlier->match : (uint32_t)script->matches.count;
    struct rw_junction *match = &script->matches.items[cue->match - 1];
    for (int level = 0; level < LEVELS; level++) {
        if (!(gives(leg) >> level & 1))
            continue;
        const struct rw_leg *when = level == ATTENDED ? leg - cue->comes_with : leg;
        match->counts[level]++;
        match->real_ns[level] = fmax(match->real_ns[level], real_begin(script->take, when));
    }
}

/* What the operation cannot end without. */
static enum level must_have(const struct rw_leg *leg)
{
    bool source = leg->flags & RW_LEG_SOURCE;
    switch (leg->op) {
    case RW_OP_RECV:
        return SOURCE;
    case RW_OP_BCAST:
    case RW_OP_SCATTER:
    case RW_OP_SCATTERV:
        return source ? NOTHING : SOURCE;
    default:
        return leg->flags & RW_LEG_SYNCHRONISES ? ENTERED : NOTHING;
    }
}

static struct manner *manner_of(const struct rw_leg *leg, struct rw_map *manners)
{
    uint64_t key = rw_mix(leg->size, (uint64_t)leg->op << 24 | leg->kind << 16 |
                                         (leg->flags & RW_LEG_SOURCE) << 8 | leg->bytes_class);
    struct manner *manner = rw_map_get(manners, key);
    if (!manner)
        rw_map_put(manners, key, manner = rw_calloc(1, sizeof(*manner)));
    return manner;
}

/* Whether the leg waited for partners that it need not have: 1, 0, or -1 if none was late. */
static int waited_for_all(const struct rw_script *script, size_t index)
{
    const struct rw_leg *leg = &script->take->legs[index];
    const struct rw_junction *match = &script->matches.items[script->cues[index].match - 1];
    enum level least = must_have(leg);
    double ready_ns =
        fmax(real_begin(script->take, leg), least == NOTHING ? -INFINITY : match->real_ns[least]);
    if (match->real_ns[ATTENDED] > real_end(script->take, leg))
        return 0;
    return is_complete(match, ATTENDED) && match->real_ns[ATTENDED] > ready_ns + LOCAL_COPY_NS ? 1
                                                                                               : -1;
}

static bool may_wait(const struct rw_script *script, size_t index)
{
    const struct rw_leg *leg = &script->take->legs[index];
    return script->cues[index].match && leg->kind != RW_KIND_START &&
           !(leg->flags & RW_LEG_UNKNOWN);
}

static enum level find_need(const struct rw_script *script, size_t index, struct rw_map *manners)
{
    const struct rw_leg *leg = &script->take->legs[index];
    const struct rw_junction *match = &script->matches.items[script->cues[index].match - 1];
    enum level least = must_have(leg), most = leg->flags & RW_LEG_BACKGROUND ? ENTERED : ATTENDED;
    if (least != NOTHING && !is_complete(match, least))
        return NOTHING;
    if ((least != NOTHING && (leg->flags & RW_LEG_BACKGROUND)) ||
        (least == ENTERED && leg->kind == RW_KIND_CALL) || !is_complete(match, most))
        return least;
    if (leg->flags & RW_LEG_BACKGROUND)
        return match->real_ns[most] <= real_end(script->take, leg) && leg->op != RW_OP_SEND ? most
                                                                                            : least;
    int waited = waited_for_all(script, index);
    if (waited >= 0)
        return waited ? most : least;
    const struct manner *manner = manner_of(leg, manners);
    return !manner->left_early && (manner->waited || leg->bytes_class >= UNBUFFERED_CLASS) ? most
                                                                                           : least;
}

/* Of the call whose first leg this is. */
static void time_call(struct rw_script *script, size_t first, size_t end)
{
    const struct rw_take *take = script->take;
    const struct rw_leg *call = &take->legs[first];
    double ready_ns = real_begin(take, call);
    bool held_back = true;
    for (size_t i = first; i < end && (i == first || take->legs[i].flags & RW_LEG_SAME_CALL); i++) {
        const struct rw_cue *cue = &script->cues[i];
        held_back &= cue->needs == NOTHING && may_wait(script, i) && waited_for_all(script, i) == 0;
        if (cue->needs == NOTHING)
            continue;
        const struct rw_junction *match = &script->matches.items[cue->match - 1];
        if (take->legs[i].flags & RW_LEG_BACKGROUND)
            script->durations[i].flight_ns = match->flight_ns;
        ready_ns = fmax(ready_ns, match->real_ns[cue->needs] + script->durations[i].flight_ns);
    }
    double transfer_ns = fmax(0, real_end(take, call) - ready_ns);
    /* It left before its partners came, so no call of theirs says what held it. */
    if ((held_back && call->bytes_class < UNBUFFERED_CLASS) || call->flags & RW_LEG_UNKNOWN)
        transfer_ns = fmin(transfer_ns, LOCAL_COPY_NS);
    script->durations[first].work_ns = call->work_ns;
    script->durations[first].transfer_ns = (float)transfer_ns;
}

static void find_needs(struct rw_script *script)
{
    const struct rw_take *take = script->take;
    struct rw_map manners = {0};
    for (size_t i = 0; i < rw_take_legs(take); i++) {
        int waited = may_wait(script, i) ? waited_for_all(script, i) : -1;
        if (waited >= 0) {
            struct manner *manner = manner_of(&take->legs[i], &manners);
            *(waited ? &manner->waited : &manner->left_early) = true;
        }
    }
    for (size_t i = 0; i < rw_take_legs(take); i++) {
        struct rw_cue *cue = &script->cues[i];
        cue->needs = may_wait(script, i) ? find_need(script, i, &manners) : NOTHING;
        if (cue->needs == NOTHING)
            continue;
        /* The first rank to notice the end comes closest to it. */
        struct rw_junction *match = &script->matches.items[cue->match - 1];
        match->flight_ns = fminf(match->flight_ns, (float)fmax(0, real_end(take, &take->legs[i]) -
                                                                      match->real_ns[cue->needs]));
    }
    rw_map_clear(&manners, free);
}

void rw_script_prepare(struct rw_script *script, const struct rw_take *take)
{
    size_t count = rw_take_legs(take);
    *script = (struct rw_script){.take = take,
                                 .durations = rw_calloc(count, sizeof(*script->durations)),
                                 .cues = rw_calloc(count, sizeof(*script->cues))};
    for (uint32_t rank = 0; rank < take->world_size; rank++)
        find_visits(script, take->ranks[rank].first_leg, take->ranks[rank + 1].first_leg);
    struct rw_map numbers = {0};
    for (size_t i = 0; i < count; i++)
        if (take->legs[i].size)
            join(script, i, &numbers);
    rw_map_clear(&numbers, NULL);
    find_needs(script);
    for (uint32_t rank = 0; rank < take->world_size; rank++)
        for (size_t i = take->ranks[rank].first_leg; i < take->ranks[rank + 1].first_leg; i++)
            if (!(take->legs[i].flags & RW_LEG_SAME_CALL))
                time_call(script, i, take->ranks[rank + 1].first_leg);
}

struct player {
    size_t leg;          /* the first of its present call */
    size_t entered;      /* the legs before these have given their entries */
    size_t attended;     /* and these their attendance */
    size_t cut;          /* the next one */
    double now_ns;       /* when its previous call ended */
    struct player *next; /* among those that can go on, or that wait for one match */
};

struct meeting {
    uint32_t counts[LEVELS];
    double ns[LEVELS];
    struct player *waiting;
};

struct stage {
    const struct rw_script *script;
    const struct rw_durations *durations;
    struct meeting *meetings;
    struct player *ready;
};

static void give(struct stage *stage, size_t leg, unsigned levels, double at_ns)
{
    uint32_t number = stage->script->cues[leg].match;
    levels &= gives(&stage->script->take->legs[leg]);
    for (int level = 0; number && level < LEVELS; level++) {
        if (!(levels >> level & 1))
            continue;
        struct meeting *meeting = &stage->meetings[number - 1];
        meeting->ns[level] = meeting->counts[level] ? fmax(meeting->ns[level], at_ns) : at_ns;
        bool complete =
            ++meeting->counts[level] == stage->script->matches.items[number - 1].counts[level];
        for (struct player *woken; complete && (woken = meeting->waiting);) {
            meeting->waiting = woken->next;
            woken->next = stage->ready;
            stage->ready = woken;
        }
    }
}

/* Gives the cuts in the real stretch from `from_ns` to `to_ns` their places in the replayed one. */
static inline void pass_cuts(const struct rw_take *take, struct player *player, double from_ns,
                             double to_ns, double replayed_to_ns, double *cuts_ns)
{
    for (; player->cut <= take->slice_count; player->cut++) {
        double cut_ns = (double)(take->cuts_ns[player->cut] - take->cuts_ns[0]);
        if (cut_ns > to_ns)
            break;
        double share = fmax(0, cut_ns - from_ns) / fmax(1, to_ns - from_ns);
        cuts_ns[player->cut] = player->now_ns + share * (replayed_to_ns - player->now_ns);
    }
    player->now_ns = replayed_to_ns;
}

/* Plays the rank's next call. Returns false if it has to wait. */
static bool play_call(struct stage *stage, struct player *player, size_t end, double *cuts_ns)
{
    const struct rw_script *script = stage->script;
    const struct rw_take *take = script->take;
    size_t first = player->leg, after = first + 1;
    while (after < end && take->legs[after].flags & RW_LEG_SAME_CALL)
        after++;
    double begin_ns = player->now_ns + stage->durations[first].work_ns, ready_ns = begin_ns;
    for (; player->entered < after; player->entered++)
        give(stage, player->entered, ~(1U << ATTENDED), begin_ns);
    for (; player->attended < end &&
           player->attended - script->cues[player->attended].comes_with <= first;
         player->attended++)
        give(stage, player->attended, 1U << ATTENDED, begin_ns);

    for (size_t i = first; i < after; i++) {
        const struct rw_cue *cue = &script->cues[i];
        if (cue->needs == NOTHING)
            continue;
        struct meeting *meeting = &stage->meetings[cue->match - 1];
        if (meeting->counts[cue->needs] <
            script->matches.items[cue->match - 1].counts[cue->needs]) {
            player->next = meeting->waiting;
            meeting->waiting = player;
            return false;
        }
        ready_ns = fmax(ready_ns, meeting->ns[cue->needs] + stage->durations[i].flight_ns);
    }
    const struct rw_leg *leg = &take->legs[first];
    double real_begin_ns = real_begin(take, leg), real_end_ns = real_end(take, leg);
    double real_ready_ns = fmax(real_begin_ns, real_end_ns - script->durations[first].transfer_ns);
    pass_cuts(take, player, real_begin_ns - leg->work_ns, real_begin_ns, begin_ns, cuts_ns);
    pass_cuts(take, player, real_begin_ns, real_ready_ns, ready_ns, cuts_ns);
    pass_cuts(take, player, real_ready_ns, real_end_ns,
              ready_ns + stage->durations[first].transfer_ns, cuts_ns);
    player->leg = after;
    return true;
}

bool rw_script_play(const struct rw_script *script, const struct rw_durations *durations,
                    double *cuts_ns)
{
    const struct rw_take *take = script->take;
    struct player *players = rw_calloc(take->world_size, sizeof(*players));
    struct stage stage = {script, durations,
                          rw_calloc(script->matches.count, sizeof(struct meeting)), NULL};
    size_t unfinished = take->world_size;
    for (size_t i = 0; i < (size_t)take->world_size * (RW_TAKE_SLICES + 1); i++)
        cuts_ns[i] = NAN;
    for (uint32_t rank = 0; rank < take->world_size; rank++) {
        size_t first = take->ranks[rank].first_leg;
        players[rank] = (struct player){first, first, first, .next = stage.ready};
        if (first < take->ranks[rank + 1].first_leg)
            players[rank].now_ns = real_begin(take, &take->legs[first]) - take->legs[first].work_ns;
        stage.ready = &players[rank];
    }
    for (struct player *player; (player = stage.ready);) {
        stage.ready = player->next;
        size_t rank = player - players, end = take->ranks[rank + 1].first_leg;
        while (player->leg < end &&
               play_call(&stage, player, end, cuts_ns + rank * (RW_TAKE_SLICES + 1)))
            ;
        unfinished -= player->leg == end;
    }
    free(stage.meetings);
    free(players);
    return unfinished == 0;
}

void rw_script_clear(struct rw_script *script)
{
    free(script->durations);
    free(script->cues);
    free(script->matches.items);
}
