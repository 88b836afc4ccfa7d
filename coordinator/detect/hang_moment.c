#include "hang_moment.h"

#include <stdio.h>
#include <string.h>

/* A thread whose last test is older than this has gone on to something else. */
#define POLLING_NS (1200 * RW_MS)

/* A receive that another thread's calls have outlasted by this much only listens. */
#define LISTENING_NS (100 * RW_MS)

/* Requests that were started this close together are taken to be awaited together. */
#define TOGETHER_NS (10 * RW_MS)
#define MAX_AWAITED 8

/* Holds what is in no group that we know. */
#define EVERYONE 0

static bool is_polling(const struct rw_track *track)
{
    return track->polled_ns > track->called_ns && track->seen_ns - track->polled_ns < POLLING_NS;
}

const struct rw_act *rw_present_call(const struct rw_track *track)
{
    if (track->failure.kind)
        return &track->failure;
    for (size_t i = track->in_flight.count; i-- > 0;) {
        const struct rw_act *act = &track->in_flight.items[i];
        bool listens = (act->op == RW_OP_RECV || act->kind == RW_KIND_POLL) &&
                       track->called_ns - act->begin_ns > LISTENING_NS;
        bool idle = act->kind == RW_KIND_POLL && act->op == RW_OP_NONE;
        if (!(act->flags & RW_FLAG_DEVICE) && !listens && !idle)
            return act;
    }
    return NULL;
}

static bool has_device_calls(const struct rw_track *track)
{
    for (size_t i = 0; i < track->in_flight.count; i++)
        if (track->in_flight.items[i].flags & RW_FLAG_DEVICE)
            return true;
    return false;
}

static bool may_wait_unseen(const struct rw_track *track)
{
    return rw_act_is_collective(&track->last) && !(track->last.flags & RW_FLAG_DEVICE) &&
           ((track->last.flags & RW_FLAG_ENQUEUED) ||
            ((track->last.flags & RW_FLAG_BACKGROUND) && track->last.kind == RW_KIND_START &&
             track->state != 'R'));
}

bool rw_is_in_a_call(const struct rw_track *track)
{
    return rw_present_call(track) || has_device_calls(track) || is_polling(track);
}

bool rw_may_wait(const struct rw_track *track)
{
    return rw_is_in_a_call(track) || may_wait_unseen(track);
}

static int32_t rank_in(const struct rw_team *team, int32_t peer, uint32_t world_size)
{
    if (team && team->placed)
        return (uint32_t)peer < team->size ? team->placed[peer] - 1 : RW_NO_PEER;
    return (uint32_t)peer < world_size ? peer : RW_NO_PEER;
}

const struct rw_party *rw_party_of(struct rw_standings *standings, const struct rw_team *team)
{
    const struct rw_party *party = rw_map_get(&standings->party_index, team ? team->id : EVERYONE);
    if (party)
        return party;
    Rw__Group group = RW__GROUP__INIT;
    group.id = team ? team->id : EVERYONE;
    group.name = (char *)(team ? team->label : "");
    RW_VECTOR(int32_t) runs = {0};
    bool all = !team || team->size == standings->world_size;
    for (uint32_t place = 0; !all && team->placed && place < team->size; place++)
        for (int i = 0; i < 3 && team->placed[place]; i++)
            RW_PUSH(runs, i ? 1 : team->placed[place] - 1);
    int32_t everyone[] = {0, (int32_t)standings->world_size, 1};
    group.runs = all ? everyone : team->placed ? runs.items : team->runs.items;
    group.n_runs = all ? 3 : team->placed ? runs.count : team->runs.count;
    bool guessed = team && ((team->flags & RW_GROUP_OUTSIDE) ||
                            (!all && team->placed && runs.count < 3ULL * team->size));
    party = rw_standings_party(standings, &group, guessed);
    free(runs.items);
    return party;
}

struct rw_operation rw_operation_of(struct rw_standings *standings, const struct rw_team *team,
                                    const struct rw_act *act)
{
    const struct rw_op_info *info = &rw_ops[act->op];
    struct rw_operation operation = {
        .elements = RW_NOT_KNOWN,
        .name = info->name,
        .type = "",
        .place = "",
        .peer = rank_in(team, act->peer, standings->world_size),
        .op = act->op,
        .progress = act->flags & RW_FLAG_RUNNING ? RW_PROGRESS_STARTED : RW_PROGRESS_ENTERED};
    if (team && rw_act_is_message(act) && (operation.peer >= 0 || !team->placed)) {
        operation.tag = act->tag;
        return operation;
    }
    if (!team || !rw_act_is_collective(act)) {
        operation.op = RW_OP_OTHER;
        operation.name = act->op == RW_OP_NONE    ? "a loop of tests or probes"
                         : act->op == RW_OP_OTHER ? "a call that is not matched"
                                                  : info->name;
        return operation;
    }
    operation.number = (int64_t)act->seq + 1;
    /* In PyTorch these two are one call, with or without a list of sizes. */
    if (act->op == RW_OP_ALLTOALL && (act->flags & (RW_FLAG_BACKGROUND | RW_FLAG_ENQUEUED))) {
        operation.op = RW_OP_ALLTOALLV;
    } else if ((info->size_rule == RW_SIZE_SAME || info->size_rule == RW_SIZE_EQUAL_PART) &&
               !(team->flags & RW_GROUP_INTER) && !(act->flags & RW_FLAG_ENQUEUED) &&
               act->op != RW_OP_BARRIER && act->op != RW_OP_COMM_CREATE) {
        char type[48] = "bytes";
        if (operation.peer >= 0 && info->sync == RW_SYNC_SOME)
            snprintf(type, sizeof(type), "bytes with root %d", operation.peer);
        operation.elements = (int64_t)(act->bytes & INT64_MAX);
        operation.type = rw_texts_keep(&standings->texts, type);
    }
    return operation;
}

static const struct rw_team *team_of(const struct rw_moment *moment, const struct rw_act *act)
{
    return rw_map_get(&moment->tracker->teams, act->team);
}

static void add(struct rw_moment *moment, int32_t rank, const struct rw_team *team,
                struct rw_operation operation)
{
    const struct rw_party *party = rw_party_of(moment->standings, team);
    if (party && rw_party_seat(party, rank) >= 0)
        rw_standings_add(moment->standings, rank, party, operation);
    else
        moment->standings->ranks[rank]->partial = true;
}

static void add_act(struct rw_moment *moment, int32_t rank, const struct rw_act *act)
{
    const struct rw_team *team = team_of(moment, act);
    add(moment, rank, team, rw_operation_of(moment->standings, team, act));
}

/* Whether the other side has done its part of a message, as far as can be seen. */
static bool is_answered(const struct rw_moment *moment, int32_t rank, const struct rw_act *act)
{
    const struct rw_tracker *tracker = moment->tracker;
    const struct rw_track *peer =
        (uint32_t)act->peer < tracker->world_size ? tracker->ranks[act->peer] : NULL;
    if (!peer || !rw_act_is_message(act))
        return false;
    struct rw_act other = {.team = act->team, .peer = rank, .tag = act->tag};
    other.op = act->op == RW_OP_SEND ? RW_OP_RECV : RW_OP_SEND;
    if (act->op == RW_OP_SEND) {
        for (size_t i = 0; i < peer->started.count; i++) {
            const struct rw_act *posted = &peer->started.items[i];
            if (posted->op == RW_OP_RECV && posted->team == act->team && posted->peer == rank &&
                posted->tag == act->tag)
                return true;
        }
        return rw_track_messages(peer, &other) > act->seq;
    }
    /* A blocking send is counted only when it returns. */
    const struct rw_act *call = rw_present_call(peer);
    uint64_t sent = rw_track_messages(peer, &other);
    sent += call && call->team == act->team && call->kind == RW_KIND_CALL &&
            ((call->flags & RW_FLAG_ALSO_SENDS)
                 ? call->sends_to == rank
                 : call->op == RW_OP_SEND && call->peer == rank && call->tag == act->tag);
    return sent > rw_track_messages(tracker->ranks[rank], act);
}

/* Adds, newest first, up to `limit` of the started operations that still lack another rank. A send
 * is often complete before its receive is posted, so sends count only if nothing else does. */
static bool add_unanswered(struct rw_moment *moment, const struct rw_track *track, int64_t since_ns,
                           size_t limit)
{
    size_t count = 0;
    for (int sends = 0; sends < 2 && count == 0; sends++) {
        for (size_t i = track->started.count; i-- > 0 && count < limit;) {
            const struct rw_act *act = &track->started.items[i];
            if ((act->op == RW_OP_SEND) != sends || (act->begin_ns < since_ns && count) ||
                is_answered(moment, track->rank->rank, act))
                continue;
            add_act(moment, track->rank->rank, act);
            count++;
        }
    }
    return count > 0;
}

/* A call shows only one of its requests, or one half of an exchange, and that may be done. */
static void add_call(struct rw_moment *moment, const struct rw_track *track, struct rw_act call)
{
    int32_t rank = track->rank->rank;
    if ((call.flags & RW_FLAG_ONE_OF_SEVERAL) && rw_act_is_message(&call)) {
        int64_t since_ns = call.begin_ns;
        for (size_t i = 0; i < track->started.count; i++) {
            const struct rw_act *act = &track->started.items[i];
            if (act->op == call.op && act->team == call.team && act->peer == call.peer &&
                act->tag == call.tag)
                since_ns = rw_min(since_ns, act->begin_ns);
        }
        bool sure = call.op == RW_OP_RECV && !is_answered(moment, rank, &call);
        if (sure)
            add_act(moment, rank, &call);
        bool alone = sure && track->started.count < 2;
        if (alone || add_unanswered(moment, track, since_ns - TOGETHER_NS, MAX_AWAITED) || sure)
            return;
    } else if ((call.flags & RW_FLAG_ALSO_SENDS) && is_answered(moment, rank, &call)) {
        call.op = RW_OP_SEND;
        call.peer = call.sends_to;
    }
    add_act(moment, rank, &call);
}

/* NCCL numbers each function apart, but runs a communicator's calls in the order of their launch.
 */
static void add_device_calls(struct rw_moment *moment, const struct rw_track *track)
{
    for (int running = 1; running >= 0; running--) {
        for (size_t i = 0; i < track->in_flight.count; i++) {
            const struct rw_act *act = &track->in_flight.items[i];
            if (!(act->flags & RW_FLAG_DEVICE) || ((act->flags & RW_FLAG_RUNNING) != 0) != running)
                continue;
            const struct rw_seat *seat = rw_track_seat(track, act->team);
            struct rw_operation operation =
                rw_operation_of(moment->standings, seat ? seat->team : NULL, act);
            if (seat && operation.number) {
                operation.number = seat->finished + 1;
                for (const struct rw_act *other = track->in_flight.items; other < act; other++)
                    operation.number += other->team == act->team && rw_act_is_collective(other);
            }
            add(moment, track->rank->rank, seat ? seat->team : NULL, operation);
        }
    }
}

/* How far the rank has done its part in the group. MPI moves data only inside calls, and a stopped
 * process moves none, so what those have only entered does not count. */
static struct rw_position position_of(const struct rw_moment *moment, int32_t rank, uint64_t team)
{
    const struct rw_seat *seat = rw_track_seat(moment->tracker->ranks[rank], team);
    if (!seat)
        return (struct rw_position){0};
    const struct rw_act *latest = &seat->recent[(uint64_t)(seat->entered - 1) % RW_RECENT_CALLS];
    bool runs_by_itself =
        (latest->flags & (RW_FLAG_BACKGROUND | RW_FLAG_ENQUEUED)) &&
        (moment->poses[rank] < RW_POSE_STOPPED || (latest->flags & RW_FLAG_ENQUEUED));
    return (struct rw_position){NULL, runs_by_itself ? seat->entered : seat->finished,
                                seat->finished};
}

/* The last collective that all seen members have done their part in. */
static int64_t lowest_entered(const struct rw_moment *moment, const struct rw_party *party,
                              uint64_t team, struct rw_map *known)
{
    int64_t *lowest = rw_map_get(known, team);
    if (!lowest) {
        rw_map_put(known, team, lowest = rw_calloc(1, sizeof(*lowest)));
        *lowest = INT64_MAX;
        for (uint32_t seat = 0; seat < party->size; seat++)
            if (moment->poses[party->members[seat]] != RW_POSE_UNSEEN)
                *lowest = rw_min(*lowest, position_of(moment, party->members[seat], team).entered);
    }
    return *lowest;
}

/* PyTorch waits for some operations from C++, or on a GPU, where no call shows it. */
static void add_presumed(struct rw_moment *moment, const struct rw_track *track,
                         struct rw_map *lows)
{
    const struct rw_team *team = team_of(moment, &track->last);
    const struct rw_party *party = team ? rw_party_of(moment->standings, team) : NULL;
    if (party && lowest_entered(moment, party, team->id, lows) <= track->last.seq)
        add_act(moment, track->rank->rank, &track->last);
}

static void add_waits(struct rw_moment *moment, const struct rw_track *track, struct rw_map *lows)
{
    int32_t rank = track->rank->rank;
    const struct rw_act *call = rw_present_call(track);
    if (call && call->op == RW_OP_FINALIZE) {
        if (moment->finalizing)
            add(moment, rank, NULL,
                (struct rw_operation){1, RW_NOT_KNOWN, .name = "MPI_Finalize", .type = "",
                                      .place = "", .peer = RW_NO_PEER, .op = RW_OP_FINALIZE});
    } else if (has_device_calls(track) && (!call || (call->flags & RW_FLAG_ENQUEUED))) {
        add_device_calls(moment, track);
    } else if (call) {
        add_call(moment, track, *call);
    } else if (is_polling(track)) {
        if (!add_unanswered(moment, track, INT64_MAX, 1))
            add_act(moment, rank, &(struct rw_act){.peer = RW_NO_PEER});
    } else if (may_wait_unseen(track)) {
        add_presumed(moment, track, lows);
    }
}

static void add_once(struct rw_moment *moment, int32_t rank, const struct rw_act *act, bool over)
{
    const struct rw_team *team = team_of(moment, act);
    const struct rw_party *party =
        team ? rw_map_get(&moment->standings->party_index, team->id) : NULL;
    if (!party || !rw_act_is_collective(act) || (act->flags & RW_FLAG_DEVICE))
        return;
    struct rw_operation operation = rw_operation_of(moment->standings, team, act);
    operation.progress = over ? RW_PROGRESS_FINISHED : RW_PROGRESS_ENTERED;
    const struct rw_standing *standing = moment->standings->ranks[rank];
    for (size_t i = 0; i < standing->operation_count; i++)
        if (standing->operations[i].number == operation.number &&
            standing->positions[standing->operations[i].group].party == party)
            return;
    add(moment, rank, team, operation);
}

/* One side of a mismatch can return, or be stopped, while the other stays. */
static void add_for_comparison(struct rw_moment *moment, const struct rw_track *track)
{
    int32_t rank = track->rank->rank;
    const struct rw_act *call = rw_present_call(track);
    if (call)
        add_once(moment, rank, call, false);
    for (size_t i = 0; i < track->started.count; i++)
        add_once(moment, rank, &track->started.items[i], false);
    for (size_t i = 0; i < track->seats.count; i++)
        for (size_t j = 0; j < RW_RECENT_CALLS; j++)
            add_once(moment, rank, &track->seats.items[i]->recent[j], true);
}

static void add_positions(struct rw_moment *moment, const struct rw_party *party, uint64_t team)
{
    for (uint32_t seat = 0; seat < party->size; seat++) {
        int32_t rank = party->members[seat];
        if (moment->poses[rank] == RW_POSE_UNSEEN)
            continue;
        struct rw_position known = position_of(moment, rank, team);
        if (team == EVERYONE && moment->tracker->ranks[rank]->finalized_ns)
            known.entered = 1;
        struct rw_position *position = rw_standings_position(moment->standings, rank, party);
        position->entered = known.entered;
        position->finished = known.finished;
    }
}

void rw_moment_build(struct rw_moment *moment)
{
    const struct rw_tracker *tracker = moment->tracker;
    uint32_t world_size = tracker->world_size;
    rw_moment_clear(moment);
    struct rw_standings *standings = moment->standings = rw_standings_create(world_size);
    standings->live = true;
    struct rw_map lows = {0};
    for (uint32_t rank = 0; rank < world_size; rank++) {
        uint8_t pose = moment->poses[rank];
        if (pose != RW_POSE_UNSEEN)
            standings->ranks[rank] = rw_calloc(1, sizeof(struct rw_standing));
        if (pose == RW_POSE_STILL)
            add_waits(moment, tracker->ranks[rank], &lows);
    }
    rw_map_clear(&lows, free);
    for (uint32_t rank = 0; moment->compared && rank < world_size; rank++)
        if (standings->ranks[rank])
            add_for_comparison(moment, tracker->ranks[rank]);
    for (size_t i = 0; i < standings->parties.count; i++)
        add_positions(moment, standings->parties.items[i], standings->parties.items[i]->id);
    moment->hang.attempt = tracker->attempt;
    rw_waits_build(&moment->hang.waits, standings);
}

void rw_moment_clear(struct rw_moment *moment)
{
    if (!moment->standings)
        return;
    rw_waits_clear(&moment->hang.waits);
    rw_standings_destroy(moment->standings);
    moment->standings = NULL;
}
