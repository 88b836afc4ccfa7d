#include "account.h"

#include "slicer.h"

#include <math.h>
#include <string.h>

/* From this size on, a message's time is set by bandwidth and not by latency. */
#define BULK_BYTES 16384

/* A call that ends before its other ranks have come only copied into a buffer, which takes no
 * longer than this. The rest of it was spent held back by ranks that were not there. */
#define LOCAL_COPY_NS (20 * RW_US)

/* How many polls may come between a poll and the call that tells what it waited for. */
#define LOOK_AHEAD 256

/* A rank that samples its CPU time does so at least this shortly before each call's entry and exit.
 */
#define SAMPLE_AGE_NS (600 * RW_US)

/* A sample and its call are rounded and aligned apart. */
#define SAMPLE_SLACK_NS (20 * RW_US)

/* Ranks that share tensors of this size do the same work, unless they are the whole job. Two must
 * do so several times in a row, as a pipeline's ends can share an embedding. */
#define TEAM_BYTES (1 << 16)
#define PAIR_CALLS 4

/* Calls, by which memory is fetched before it is needed. */
#define AHEAD 6

#define BIT(use) (1U << (use))

struct ledger {
    struct rw_attempt *attempt;
    struct rw_rank *rank;
    struct rw_slice_cursor slices;
    int64_t sure_ns;
    size_t cpu_time; /* the latest of the rank's samples that was used */
};

/* What a call's time was spent on. */
struct verdict {
    int64_t ready_ns;      /* it waited until here */
    int64_t first_exit_ns; /* from here on, other ranks had left */
    int64_t started_ns;    /* all its ranks had started it; INT64_MAX if that is not known */
    bool known;            /* whether the rest is transfer */
    double bytes;
};

/* Accounts for the rank's time up to `to_ns`, and returns how much that was. Where threads overlap,
 * the call that began first has the time. */
static inline int64_t spend(struct ledger *ledger, int64_t to_ns, enum rw_use use, unsigned parts)
{
    struct rw_rank *rank = ledger->rank;
    int64_t from_ns = rank->cursor_ns;
    if (to_ns <= from_ns || rank->finalized)
        return 0;
    rank->cursor_ns = to_ns;
    const struct rw_stretch_measured *measured = &ledger->attempt->measured;
    int64_t measured_ns =
        rw_max(0, rw_min(to_ns, measured->to_ns) - rw_max(from_ns, measured->from_ns));
    if (use == RW_COMPUTE && rw_touches(rank->blind, from_ns, to_ns)) {
        rank->total_ns[RW_UNATTRIBUTED] += measured_ns; /* and its slices stay invalid */
        return 0;
    }
    rank->total_ns[use] += measured_ns;
    rw_slicer_add(&ledger->slices, from_ns, to_ns, BIT(use) | parts);
    return to_ns - from_ns;
}

/* The CPU time that the rank had used by a call's entry or exit, or NaN. Since the sample before
 * it has run: had it lost its core, the time would have called for a new one. */
static double cpu_time_at(struct ledger *ledger, int64_t at_ns)
{
    const struct rw_rank *rank = ledger->rank;
    const struct rw_cpu_time *samples = rank->cpu_times.items;
    while (ledger->cpu_time + 1 < rank->cpu_times.count &&
           samples[ledger->cpu_time + 1].time_ns <= at_ns + SAMPLE_SLACK_NS)
        ledger->cpu_time++;
    if (rank->cpu_times.count == 0 ||
        llabs(at_ns - samples[ledger->cpu_time].time_ns) > SAMPLE_AGE_NS)
        return NAN;
    return (double)(samples[ledger->cpu_time].used_ns + at_ns - samples[ledger->cpu_time].time_ns);
}

static bool hands_out(const struct rw_call *call)
{
    return call->kind == RW_KIND_CALL && call->peer != RW_NO_PEER &&
           (call->op == RW_OP_BCAST || call->op == RW_OP_SCATTER || call->op == RW_OP_SCATTERV);
}

/* `next` is the call that ends the work, if any. Returns the part that may be waiting. */
static int64_t compute_until(struct ledger *ledger, int64_t to_ns, const struct rw_call *next)
{
    const struct rw_rank *rank = ledger->rank;
    unsigned parts = rank->message_balance > 0 ? BIT(RW_DOWNSTREAM) : 0;
    if (next && hands_out(next))
        parts |= BIT(RW_PREPARING) | (next->peer == rank->rank ? BIT(RW_ROOT_DUTY) : 0);
    int64_t polling_ns = 0;
    if (next && (next->kind == RW_KIND_POLL || next->kind == RW_KIND_FINISH))
        polling_ns = spend(ledger, rw_min(to_ns, rank->polling_until_ns), RW_COMPUTE,
                           parts | BIT(RW_POLL_GAP));
    int64_t work_ns = spend(ledger, to_ns, RW_COMPUTE, parts);
    struct rw_cell *cell = work_ns ? rw_slicer_cell(&ledger->slices, to_ns - 1) : NULL;
    if (cell && polling_ns < work_ns && !rank->cpu_times.count) {
        cell->work_cpu_ns = NAN;
    } else if (cell && polling_ns < work_ns) {
        double before_ns = cpu_time_at(ledger, to_ns - work_ns - polling_ns);
        cell->work_cpu_ns += (float)(cpu_time_at(ledger, to_ns) - before_ns);
    }
    return polling_ns;
}

/* The number of operations in the call at `call`. */
static size_t call_length(const struct rw_call *call, const struct rw_call *end)
{
    size_t length = 1;
    while (call + length < end && call[length].same_call)
        length++;
    return length;
}

static struct verdict judge(struct ledger *ledger, const struct rw_call *call, size_t length)
{
    struct verdict verdict = {.first_exit_ns = INT64_MAX, .known = true};
    size_t buffered = 0;
    for (size_t i = 0; i < length; i++) {
        struct rw_match *match = call[i].match;
        verdict.bytes += call[i].bytes;
        if (call[i].kind == RW_KIND_START)
            continue;
        if (!match || match->broken || match->enqueued) {
            verdict.started_ns = INT64_MAX;
            verdict.known = false;
            continue;
        }
        verdict.known &= match->op != RW_OP_COMM_CREATE; /* which can wait for other groups */
        int64_t latest_ns = call->end_ns + 2 * match->error_ns;
        bool all_known = match->attended == match->size || match->under_way == match->size;
        verdict.started_ns =
            rw_max(verdict.started_ns, all_known ? match->last_entry_ns : INT64_MAX);
        if (all_known && match->last_arrival_ns <= latest_ns) {
            verdict.ready_ns = rw_max(verdict.ready_ns, match->last_arrival_ns);
            if (length == 1 && rw_match_synchronises(match))
                verdict.first_exit_ns = match->first_exit_ns;
        } else if (!all_known &&
                   (!rw_match_in_sight(&ledger->attempt->matcher, match) ||
                    call->end_ns > ledger->sure_ns ||
                    rw_touches(ledger->attempt->blind, call->begin_ns, call->end_ns))) {
            verdict.known = false;
            if (match->last_arrival_ns <= latest_ns)
                verdict.ready_ns = rw_max(verdict.ready_ns, match->last_arrival_ns);
        } else if (call[i].op != RW_OP_SEND || ++buffered == length) {
            verdict.ready_ns = rw_max(verdict.ready_ns, call->end_ns - LOCAL_COPY_NS);
        }
    }
    return verdict;
}

/* Polling is spent on whatever the call that ends it completes. */
static struct verdict judge_poll(struct ledger *ledger, const struct rw_call *poll,
                                 const struct rw_call *end)
{
    for (const struct rw_call *next = poll + 1; next < end && next - poll <= LOOK_AHEAD; next++) {
        if (next->kind == RW_KIND_FINISH || (next->kind == RW_KIND_CALL && next->op == RW_OP_RECV))
            return judge(ledger, next, call_length(next, end));
        if (next->kind != RW_KIND_POLL) /* the rank went on without what it looked for */
            return (struct verdict){.ready_ns = INT64_MAX};
    }
    return (struct verdict){.ready_ns = INT64_MAX, .started_ns = INT64_MAX};
}

static void note_team(struct ledger *ledger, const struct rw_call *call)
{
    struct rw_cell *cell = rw_slicer_cell(&ledger->slices, ledger->rank->cursor_ns - 1);
    if (!cell)
        return;
    cell->peerless |=
        call->on_device && (call->op == RW_OP_OTHER || (rw_ops[call->op].sync == RW_SYNC_MESSAGE &&
                                                        !call->match && call->peer == RW_NO_PEER));
    if (!call->match || call->match->size < 2 || call->match->size == ledger->attempt->world_size ||
        call->bytes < TEAM_BYTES ||
        (call->op != RW_OP_ALLREDUCE && call->op != RW_OP_ALLGATHER &&
         call->op != RW_OP_REDUCE_SCATTER))
        return;
    uint64_t team = (uint64_t)call->match->size << 32 | (uint32_t)call->match->group->id;
    cell->team_calls = team == cell->last_team ? cell->team_calls + 1 : 1;
    cell->last_team = team;
    if (team > cell->team && (call->match->size > 2 || cell->team_calls >= PAIR_CALLS))
        cell->team = team;
}

static void note_habits(struct ledger *ledger, const struct rw_call *call)
{
    struct rw_rank *rank = ledger->rank;
    if (rank->device_calls || rank->enqueued)
        note_team(ledger, call);
    if (rw_ops[call->op].sync == RW_SYNC_NONE)
        return;
    bool received = call->op == RW_OP_RECV && call->kind != RW_KIND_START;
    if (rw_ops[call->op].sync != RW_SYNC_MESSAGE && call->kind == RW_KIND_CALL && call->match &&
        call->match->size == ledger->attempt->world_size)
        rank->message_balance = 0;
    else if (abs(rank->message_balance) < INT32_MAX)
        rank->message_balance +=
            received - (call->op == RW_OP_SEND && call->kind != RW_KIND_FINISH);

    struct rw_cell *cell = rw_slicer_cell(&ledger->slices, rank->cursor_ns - 1);
    if (!cell)
        return;
    cell->habits |= 1ULL << call->habit;
    if (received && call->match && call->peer >= 0)
        rw_note_sender(cell->senders, call->peer + 1);
}

/* The operations of one call share its time. */
static void time_operation(struct ledger *ledger, const struct rw_call *call, size_t length)
{
    int timed = call->kind == RW_KIND_START  ? RW_TIMED_START
                : call->kind == RW_KIND_POLL ? RW_TIMED_POLL
                                             : call->op;
    int64_t ns = rw_max(0, call->end_ns - call->begin_ns);
    if (timed > RW_OP_FINALIZE && rw_is_measured(&ledger->attempt->measured, call->begin_ns))
        rw_time_event(ledger->attempt, ledger->rank, timed, length > 1 ? ns / (int64_t)length : ns);
}

static void account_call(struct ledger *ledger, const struct rw_call *call, size_t length,
                         const struct rw_call *end)
{
    struct rw_rank *rank = ledger->rank;
    if (call->listening && call->op != RW_OP_FINALIZE) {
        for (size_t i = 0; i < length; i++) {
            /* A collective's root does not wait, and must still look like its peers. */
            struct rw_cell *cell = rw_slicer_cell(&ledger->slices, rank->cursor_ns - 1);
            if (cell && call[i].habit && rw_ops[call[i].op].sync != RW_SYNC_NONE)
                cell->habits |= 1ULL << call[i].habit;
            if (call[i].match)
                rw_match_release(&ledger->attempt->matcher, call[i].match);
        }
        return;
    }
    if (rank->cursor_ns == 0 || (rank->finalized && call->op == RW_OP_INIT)) {
        rank->cursor_ns = rw_max(rank->cursor_ns, call->begin_ns);
        rank->finalized = false;
    }
    bool poll = call->kind == RW_KIND_POLL;
    struct rw_passage passage = {rank, call, length, .work_ns = rank->cursor_ns};
    passage.polling_ns = compute_until(ledger, call->begin_ns, call);
    passage.begin_ns = rank->cursor_ns;
    rank->finalized |= call->op == RW_OP_FINALIZE;

    struct verdict verdict = poll ? judge_poll(ledger, call, end) : judge(ledger, call, length);
    rank->polling_until_ns = poll && !call->amid_work ? verdict.started_ns : 0;
    unsigned where =
        (call->asleep ? BIT(RW_ASLEEP) : 0) | (call->on_device ? BIT(RW_ON_DEVICE) : 0);
    int64_t wait_ns = spend(ledger, rw_min(verdict.ready_ns, call->end_ns), RW_WAIT, where);
    int64_t transfer_ns = 0;
    passage.ready_ns = rank->cursor_ns;
    if (!verdict.known) {
        spend(ledger, call->end_ns, RW_UNATTRIBUTED, where);
    } else if (verdict.bytes < BULK_BYTES) {
        transfer_ns = spend(ledger, call->end_ns, RW_TRANSFER, where);
    } else {
        transfer_ns = spend(ledger, rw_min(verdict.first_exit_ns, call->end_ns), RW_TRANSFER,
                            BIT(RW_BULK) | BIT(RW_FIRM) | where);
        transfer_ns += spend(ledger, call->end_ns, RW_TRANSFER, BIT(RW_BULK) | where);
    }
    passage.end_ns = rank->cursor_ns;
    passage.known = verdict.known;
    const struct rw_model_listener *listener = &ledger->attempt->listener;
    if (listener->passed)
        listener->passed(listener->context, ledger->attempt, &passage);

    for (size_t i = 0; i < length; i++) {
        note_habits(ledger, &call[i]);
        time_operation(ledger, &call[i], length);
        struct rw_match *match = call[i].match;
        if (!match)
            continue;
        double share = (call[i].bytes + 1.0) / (verdict.bytes + (double)length);
        match->wait_ns += share * (double)wait_ns;
        match->transfer_ns += share * (double)transfer_ns;
        rw_match_release(&ledger->attempt->matcher, match);
    }
}

size_t rw_account_rank(struct rw_attempt *attempt, struct rw_rank *rank, int64_t until_ns,
                       int64_t sure_ns)
{
    struct ledger ledger = {attempt, rank, {.attempt = attempt, .rank = rank->rank}, sure_ns, 0};
    size_t taken = 0;
    while (taken < rank->queue.count) {
        const struct rw_call *call = rank->queue.items + taken;
        const struct rw_call *end = rank->queue.items + rank->queue.count;
        if (call->end_ns > until_ns)
            break;
        __builtin_prefetch(call + 3 * AHEAD);
        /* A collective's neighbours in the queue are also its neighbours in memory. */
        if (end - call > AHEAD && rw_ops[call[AHEAD].op].sync == RW_SYNC_MESSAGE)
            rw_match_fetch(call[AHEAD].match);
        if (end - call > AHEAD / 2)
            rw_match_foresee_release(&attempt->matcher, call[AHEAD / 2].match);
        size_t length = call_length(call, end);
        account_call(&ledger, call, length, end);
        taken += length;
    }
    if (until_ns == INT64_MAX && rank->cursor_ns) /* what a rank did after its last call */
        compute_until(&ledger, rank->horizon_ns, NULL);

    cpu_time_at(&ledger, rank->cursor_ns);
    rank->cpu_times.count -= ledger.cpu_time;
    if (ledger.cpu_time)
        memmove(rank->cpu_times.items, rank->cpu_times.items + ledger.cpu_time,
                rank->cpu_times.count * sizeof(struct rw_cpu_time));
    rank->queue.count -= taken;
    if (taken)
        memmove(rank->queue.items, rank->queue.items + taken,
                rank->queue.count * sizeof(struct rw_call));
    return taken;
}
