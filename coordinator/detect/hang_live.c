/* Watches a running job: decides when it has stood still for too long, and keeps what was found. */
#include "hang_live.h"

#include "codec.h"

#include <string.h>

/* Batches come too seldom to tell a shorter standstill, and a stack takes that long to arrive. */
#define SHORTEST_TIMEOUT_NS (700 * RW_MS)

/* Without --hang-timeout: this long, this many steps, and this many times the longest standstill
 * that the job has come out of. */
#define DEFAULT_TIMEOUT_NS (60 * RW_SECOND)
#define TIMEOUT_STEPS 10
#define TIMEOUT_STANDSTILLS 2

/* Start-up compiles and loads, and a rank that is busy may be saving or evaluating. One that ends
 * regions or moves data surely does something. Each sign counts for a while. */
#define START_UP_STEPS 3
#define PATIENT_NS (600 * RW_SECOND)
#define WORKING_NS (3600 * RW_SECOND)
#define SIGN_NS (30 * RW_SECOND)

/* Judging visits every rank and group. */
#define JUDGING_NS (200 * RW_MS)
#define JUDGING_AGAIN_NS RW_SECOND
#define IN_VAIN_TIMES 10

/* The other ranks' ends, and their agents' reports, come within this time of a death. */
#define INQUEST_NS (1500 * RW_MS)

/* While a job is being stopped, its ranks wait and wake for other reasons. */
#define STOPPING_NS (30 * RW_SECOND)

#define MAX_EPISODES 16

struct episode {
    struct rw_draft verdict;
    uint32_t number;
    bool explained;
    bool cleared;
    int64_t began_ns;
    int64_t until_ns;
    int64_t timeout_ns;
    uint32_t endings; /* the tracker's, when it began */
};

struct rw_watch {
    struct rw_tracker tracker; /* empty once the attempt is over, or if it is an import */
    const struct rw_attempt *attempt;
    struct rw_disputes disputes;
    struct rw_draft desyncs; /* that the job got past */
    struct rw_draft inquest;
    RW_VECTOR(struct episode) episodes;
    uint64_t *moves; /* by rank, in a hang: one more than a waiting rank had made, or 0 */
    int64_t judge_due_ns;
    uint32_t in_vain;   /* judgements in a row */
    int64_t longest_ns; /* standstill that ended */
    int64_t standstill_ns;
    int64_t inquest_due_ns;
    bool inquest_held;
    bool aborted;
};

struct rw_watch *rw_watch_create(const struct rw_attempt *attempt)
{
    struct rw_watch *watch = rw_calloc(1, sizeof(*watch));
    watch->attempt = attempt;
    rw_tracker_init(&watch->tracker, attempt);
    rw_draft_init(&watch->desyncs);
    rw_draft_init(&watch->inquest);
    return watch;
}

void rw_watch_destroy(void *state)
{
    struct rw_watch *watch = state;
    rw_tracker_clear(&watch->tracker);
    rw_disputes_clear(&watch->disputes);
    rw_draft_clear(&watch->desyncs);
    rw_draft_clear(&watch->inquest);
    for (size_t i = 0; i < watch->episodes.count; i++)
        rw_draft_clear(&watch->episodes.items[i].verdict);
    free(watch->episodes.items);
    free(watch->moves);
    free(watch);
}

void rw_watch_arrived(void *state, const struct rw_attempt *attempt,
                      const struct rw_arrival *arrival)
{
    struct rw_watch *watch = state;
    if (watch->tracker.ranks && !attempt->standings)
        rw_tracker_take(&watch->tracker, arrival);
}

void rw_watch_passed(void *state, const struct rw_attempt *attempt,
                     const struct rw_passage *passage)
{
    (void)attempt;
    rw_disputes_note(&((struct rw_watch *)state)->disputes, passage);
}

static struct episode *present_hang(const struct rw_watch *watch)
{
    struct episode *last =
        watch->episodes.count ? &watch->episodes.items[watch->episodes.count - 1] : NULL;
    return last && !last->cleared ? last : NULL;
}

static int64_t timeout_of(const struct rw_watch *watch)
{
    const struct rw_attempt *attempt = watch->attempt;
    if (attempt->settings.hang_timeout_ns)
        return attempt->settings.hang_timeout_ns;
    double steps_ns = TIMEOUT_STEPS * rw_steps_typical_ns(&attempt->steps);
    return rw_max(rw_max(DEFAULT_TIMEOUT_NS, TIMEOUT_STANDSTILLS * watch->longest_ns),
                  steps_ns < 0x1p60 ? (int64_t)steps_ns : 1LL << 60);
}

/* Whether its regions or functions have the names that checkpoints and evaluations have. */
static bool is_in_an_interlude(const struct rw_track *track)
{
    static const char *const words[] = {"checkpoint", "save", "eval", "valid"};
    for (size_t i = 0; i < RW_COUNT_OF(words); i++) {
        if (track->region && strcasestr(track->region, words[i]))
            return true;
        for (const char *at = track->stack; at && (at = strcasestr(at, words[i])); at++)
            if (strcspn(at, ":") > strcspn(at, "\n")) /* past the file's name */
                return true;
    }
    return false;
}

static bool is_starting_up(const struct rw_watch *watch)
{
    return watch->attempt->steps.count < START_UP_STEPS;
}

/* How long a rank may be quiet before it counts as standing still. */
static int64_t patience_for(const struct rw_watch *watch, const struct rw_track *track,
                            enum rw_pose pose, int64_t timeout_ns)
{
    if (watch->attempt->settings.hang_timeout_ns || pose != RW_POSE_STILL || rw_may_wait(track))
        return rw_max(timeout_ns, SHORTEST_TIMEOUT_NS);
    if (track->worked_ns && track->seen_ns - track->worked_ns < SIGN_NS)
        return rw_max(timeout_ns, WORKING_NS);
    bool busy = track->busy_ns && track->seen_ns - track->busy_ns < SIGN_NS;
    return busy || is_starting_up(watch) || is_in_an_interlude(track)
               ? rw_max(timeout_ns, PATIENT_NS)
               : timeout_ns;
}

/* Returns the longest that a rank which may be waiting has been quiet, and notes standstills. */
static int64_t survey(struct rw_watch *watch, int64_t now_ns)
{
    int64_t longest_ns = 0, shortest_ns = INT64_MAX;
    for (uint32_t rank = 0; rank < watch->attempt->world_size; rank++) {
        const struct rw_track *track = watch->tracker.ranks[rank];
        if (rw_pose_of(track, now_ns) != RW_POSE_STILL)
            continue;
        shortest_ns = rw_min(shortest_ns, rw_track_quiet_ns(track));
        if (rw_track_quiet_ns(track) > longest_ns && rw_may_wait(track))
            longest_ns = rw_track_quiet_ns(track);
    }
    shortest_ns = shortest_ns == INT64_MAX || is_starting_up(watch) ? 0 : shortest_ns;
    if (shortest_ns < watch->standstill_ns / 2)
        watch->longest_ns = rw_max(watch->longest_ns, watch->standstill_ns);
    watch->standstill_ns = shortest_ns;
    return longest_ns;
}

static bool some_waiter_moved(const struct rw_watch *watch)
{
    for (uint32_t rank = 0; rank < watch->attempt->world_size; rank++) {
        const struct rw_track *track = watch->tracker.ranks[rank];
        if (!watch->moves[rank] || track->failure.kind)
            continue;
        if (track->moves >= watch->moves[rank] || (track->finalized_ns && !rw_present_call(track)))
            return true;
    }
    return false;
}

static void stamp_step(const struct rw_watch *watch, struct rw_draft *draft)
{
    for (size_t i = 0; watch->attempt->steps.count && i < draft->report->n_findings; i++)
        RW_SET(draft->report->findings[i], first_step, watch->attempt->steps.count);
}

/* Past the limit, the shortest of those that cleared makes room. */
static struct episode *begin_episode(struct rw_watch *watch)
{
    struct episode *episodes = watch->episodes.items;
    uint32_t number = watch->episodes.count ? episodes[watch->episodes.count - 1].number + 1 : 1;
    if (watch->episodes.count == MAX_EPISODES) {
        size_t least = 0;
        for (size_t i = 1; i < MAX_EPISODES; i++)
            if (episodes[i].until_ns - episodes[i].began_ns <
                episodes[least].until_ns - episodes[least].began_ns)
                least = i;
        rw_draft_clear(&episodes[least].verdict);
        memmove(episodes + least, episodes + least + 1,
                (--watch->episodes.count - least) * sizeof(*episodes));
    }
    RW_PUSH(watch->episodes, (struct episode){.number = number, .endings = watch->tracker.endings});
    return present_hang(watch);
}

/* Takes the moment's draft, unless the hang has a better one. */
static void keep(struct rw_watch *watch, const struct rw_moment *moment, bool explained,
                 int64_t timeout_ns, int64_t now_ns)
{
    struct episode *episode = present_hang(watch);
    if (episode && (episode->endings != watch->tracker.endings || episode->explained > explained))
        return;
    episode = episode ? episode : begin_episode(watch);
    uint32_t world_size = watch->attempt->world_size;
    watch->moves = watch->moves ? watch->moves : rw_calloc(world_size, sizeof(*watch->moves));
    int64_t quiet_ns = INT64_MAX;
    for (uint32_t rank = 0; rank < world_size; rank++) {
        const struct rw_track *track = watch->tracker.ranks[rank];
        bool waits = moment->hang.waits.ranks[rank].plight == RW_WAITING;
        watch->moves[rank] = waits ? track->moves + 1 : 0;
        quiet_ns = waits ? rw_min(quiet_ns, rw_track_quiet_ns(track)) : quiet_ns;
    }
    if (!episode->timeout_ns) {
        episode->began_ns = now_ns - quiet_ns;
        episode->until_ns = now_ns;
        episode->timeout_ns = timeout_ns;
    }
    episode->explained = explained;
    struct rw_draft old = episode->verdict;
    episode->verdict = *moment->hang.draft;
    *moment->hang.draft = old;
    stamp_step(watch, &episode->verdict);
}

/* Returns whether the job hangs. */
static bool judge(struct rw_watch *watch, int64_t quiet_ns, int64_t now_ns)
{
    int64_t timeout_ns = timeout_of(watch), applied_ns = timeout_ns;
    if (quiet_ns < timeout_ns)
        return false;
    uint32_t world_size = watch->attempt->world_size;
    struct rw_draft draft;
    rw_draft_init(&draft);
    struct rw_moment moment = {&watch->tracker, rw_calloc(world_size, 1), .hang.draft = &draft};
    for (uint32_t rank = 0; rank < world_size; rank++) {
        const struct rw_track *track = watch->tracker.ranks[rank];
        enum rw_pose pose = moment.poses[rank] = rw_pose_of(track, now_ns);
        if (pose == RW_POSE_UNSEEN || pose == RW_POSE_LEFT)
            continue;
        int64_t patience_ns = patience_for(watch, track, pose, timeout_ns);
        if (rw_track_quiet_ns(track) < patience_ns)
            moment.poses[rank] = RW_POSE_MOVING;
        else if (!watch->attempt->settings.hang_timeout_ns)
            applied_ns = rw_max(applied_ns, patience_ns);
    }
    enum rw_verdict verdict = rw_judge_standstill(&moment);
    /* What cannot be seen may be a checkpoint, and a first call sets up connections. */
    if (!watch->attempt->settings.hang_timeout_ns &&
        (verdict == RW_DEAD_END || (verdict == RW_JAM && is_starting_up(watch)))) {
        applied_ns = rw_max(applied_ns, PATIENT_NS);
        verdict = quiet_ns < applied_ns ? RW_NO_HANG : verdict;
    }
    if (verdict != RW_NO_HANG)
        keep(watch, &moment, verdict == RW_EXPLAINED, applied_ns, now_ns);
    rw_moment_clear(&moment);
    free(moment.poses);
    rw_draft_clear(&draft);
    return verdict != RW_NO_HANG;
}

static bool watch_for_hang(struct rw_watch *watch, const struct rw_model *model, bool last)
{
    int64_t now_ns = model->now_ns;
    if (model->aborted || (model->stopped_ns && now_ns - model->stopped_ns < STOPPING_NS))
        return false;
    struct episode *episode = present_hang(watch);
    bool dying = watch->inquest_due_ns && (!watch->inquest_held || last);
    bool moved = episode && some_waiter_moved(watch);
    if (episode && !moved && episode->endings == watch->tracker.endings)
        episode->until_ns = now_ns;
    if (dying || (now_ns < watch->judge_due_ns && !last))
        return false;

    int64_t quiet_ns = survey(watch, now_ns);
    int64_t least_ns = watch->attempt->settings.hang_timeout_ns;
    bool suspect =
        quiet_ns >= rw_max(least_ns ? least_ns : DEFAULT_TIMEOUT_NS, SHORTEST_TIMEOUT_NS);
    bool hangs = suspect && judge(watch, quiet_ns, now_ns);
    watch->in_vain = suspect && !hangs ? watch->in_vain + 1 : 0;
    watch->judge_due_ns =
        now_ns + (hangs || watch->in_vain > IN_VAIN_TIMES ? JUDGING_AGAIN_NS : JUDGING_NS);
    if (moved && !hangs)
        episode->cleared = true;
    return hangs || moved;
}

static bool watch_for_death(struct rw_watch *watch, const struct rw_model *model, bool last)
{
    if (!watch->inquest_due_ns && rw_some_have_died(&watch->tracker, model))
        watch->inquest_due_ns = model->now_ns + INQUEST_NS;
    if (watch->inquest_held || !watch->inquest_due_ns ||
        (model->now_ns < watch->inquest_due_ns && !last))
        return false;
    struct episode *episode = present_hang(watch);
    if (episode && some_waiter_moved(watch) && !model->stopped_ns)
        episode->cleared = true;
    rw_judge_deaths(&watch->tracker, model, present_hang(watch), &watch->inquest);
    stamp_step(watch, &watch->inquest);
    /* An exit status can turn out to be that of a job which ended in order. */
    watch->inquest_held = rw_some_have_died(&watch->tracker, model);
    watch->inquest_due_ns = watch->inquest_held ? watch->inquest_due_ns : 0;
    return true;
}

/* A job can be stopped before its timeout, with a mismatch in plain sight. */
static void look_for_last_desync(struct rw_watch *watch)
{
    uint32_t world_size = watch->attempt->world_size;
    struct rw_moment moment = {&watch->tracker, rw_calloc(world_size, 1),
                               .hang.draft = &watch->inquest};
    for (uint32_t rank = 0; rank < world_size; rank++)
        moment.poses[rank] = watch->tracker.ranks[rank] ? RW_POSE_STILL : RW_POSE_UNSEEN;
    bool *involved = rw_calloc(world_size, sizeof(bool));
    rw_judge_desyncs(&moment, involved);
    rw_moment_clear(&moment);
    free(moment.poses);
    free(involved);
}

bool rw_watch_tick(void *state, const struct rw_attempt *attempt, const struct rw_model *model)
{
    struct rw_watch *watch = state;
    if (model->imported || attempt->standings)
        rw_tracker_clear(&watch->tracker);
    if (!watch->tracker.ranks)
        return false;
    watch->aborted = model->aborted;
    bool last = attempt->finished;
    bool news = rw_disputes_settle(&watch->disputes, &watch->tracker, &watch->desyncs);
    news |= watch_for_death(watch, model, last);
    news |= watch_for_hang(watch, model, last);
    if (last && model->ended) {
        if (!watch->inquest_held && !present_hang(watch))
            look_for_last_desync(watch);
        rw_tracker_clear(&watch->tracker);
    }
    return news;
}

static bool is_told(const Rw__Report *report, size_t first, const Rw__Finding *finding)
{
    for (size_t i = first; strcmp(finding->kind, "desync") == 0 && i < report->n_findings; i++) {
        const Rw__Finding *told = report->findings[i];
        if (strcmp(told->kind, finding->kind) == 0 && told->n_ranks == finding->n_ranks &&
            (!told->n_ranks ||
             memcmp(told->ranks, finding->ranks, told->n_ranks * sizeof(int32_t)) == 0))
            return true;
    }
    return false;
}

/* The report outlives the detector. Returns NULL for a desync that it has from `first` on. */
static Rw__Finding *copy_finding(const Rw__Finding *kept, size_t first, struct rw_draft *draft)
{
    if (is_told(draft->report, first, kept))
        return NULL;
    ProtobufCBinaryData packed = rw_pack(&kept->base, &draft->arena);
    Rw__Finding *finding =
        rw_unpack(&rw__finding__descriptor, packed.data, packed.len, &draft->arena);
    if (!finding)
        return NULL;
    finding->n_metrics = 0; /* an array that can grow needs its spare room */
    for (size_t i = 0; i < kept->n_metrics; i++)
        rw_draft_metric(draft, finding, kept->metrics[i]->name, kept->metrics[i]->value);
    RW_APPEND(draft, draft->report, findings, finding);
    return finding;
}

static void tell_cleared(const struct rw_watch *watch, Rw__Finding *finding, struct rw_draft *draft)
{
    double run_s = rw_seconds((double)rw_max(1, watch->attempt->end_ns - watch->attempt->begin_ns));
    enum rw_severity severity = rw_severity_of(finding->hang->duration_s / run_s);
    finding->severity = rw_draft_text(draft, "%s", rw_severity_names[rw_min(severity, RW_MEDIUM)]);
    finding->title = rw_draft_text(draft, "a hang cleared: the job waited %s%s%s, and went on",
                                   rw_say_seconds(finding->hang->duration_s).text,
                                   finding->n_ranks ? " for " : "",
                                   finding->n_ranks ? rw_say_culprits(draft, finding) : "");
    finding->description = rw_draft_text(draft, "While it lasted: %s", finding->description);
    if (finding->has_first_step)
        RW_SET(finding, last_step, finding->first_step);
}

static void tell_episode(const struct rw_watch *watch, const struct episode *episode,
                         Rw__Finding *finding, struct rw_draft *draft)
{
    Rw__HangReport *hang = finding->hang;
    RW_SET(hang, number, episode->number);
    RW_SET(hang, cleared, episode->cleared);
    RW_SET(hang, began_s,
           rw_seconds((double)rw_max(0, episode->began_ns - watch->attempt->begin_ns)));
    RW_SET(hang, duration_s, rw_seconds((double)(episode->until_ns - episode->began_ns)));
    RW_SET(hang, timeout_s, rw_seconds((double)episode->timeout_ns));
    RW_SET(hang, aborted, watch->aborted && !episode->cleared);
    rw_draft_metric(draft, finding, "duration_s", hang->duration_s);
    rw_draft_metric(draft, finding, "cleared", episode->cleared);
    if (episode->cleared && strcmp(finding->kind, "hang") == 0)
        tell_cleared(watch, finding, draft);
    else
        finding->description =
            rw_draft_text(draft, "%s There was no progress for %s%s.", finding->description,
                          rw_say_seconds(hang->duration_s).text,
                          hang->aborted ? ", and rankwatch ended the job (--on-hang abort)" : "");
}

void rw_watch_report(const struct rw_watch *watch, struct rw_draft *draft)
{
    size_t first = draft->report->n_findings;
    for (size_t i = watch->episodes.count; i-- > 0;) {
        const struct episode *episode = &watch->episodes.items[i];
        for (size_t j = 0; j < episode->verdict.report->n_findings; j++) {
            Rw__Finding *finding = copy_finding(episode->verdict.report->findings[j], first, draft);
            if (finding)
                tell_episode(watch, episode, finding, draft);
        }
    }
    const Rw__Report *kept[] = {watch->inquest.report, watch->desyncs.report};
    for (size_t i = 0; i < RW_COUNT_OF(kept); i++) {
        for (size_t j = 0; j < kept[i]->n_findings; j++)
            copy_finding(kept[i]->findings[j], first, draft);
        for (size_t j = 0; j < kept[i]->n_gaps; j++)
            rw_draft_gap(draft, rw_draft_text(draft, "%s", kept[i]->gaps[j]->kind), true,
                         rw_draft_text(draft, "%s", kept[i]->gaps[j]->description));
    }
}
