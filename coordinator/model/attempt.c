#include "attempt.h"

#include "account.h"
#include "slicer.h"

/* Ranks start MPI or their process group together, so an agent that is this much later is not
 * coming. */
#define GATHER_NS (5 * RW_SECOND)

/* The analysis waits for a rank that is silent, or in one call, this long or a few steps. */
#define LATENESS_NS (5 * RW_SECOND)
#define LATENESS_STEPS 4

/* Calls that end this close to the horizon may, by clock error, depend on calls beyond it. */
#define MARGIN_NS RW_MS

/* Past this many queued calls, about 200 MB and more in a large job, the analysis waits for
 * nothing. */
#define MAX_QUEUED (1U << 22)
#define MAX_QUEUED_A_RANK 2048ULL

/* How long a started operation may stay open on another rank. */
#define MATCH_LIFETIME_NS (600 * RW_SECOND)

/* Another rank marks the steps once this one has made no call for this long and for this many
 * steps, while the average rank made this many. */
#define SILENT_NS (2 * RW_SECOND)
#define SILENT_STEPS 10
#define ACTIVE_CALLS 8

/* A round waits for the ranks that are not in it this long, or a few steps. */
#define ROUND_NS (500 * RW_MS)
#define ROUND_STEPS 3

/* After a time with no coordinator, hosts reconnect and send what they have kept within this. */
#define CATCH_UP_NS (20 * RW_SECOND)

#define SWEEP_NS RW_SECOND

static void match_retired(void *context, const struct rw_match *match)
{
    const struct rw_attempt *attempt = context;
    if (attempt->listener.matched)
        attempt->listener.matched(attempt->listener.context, attempt, match);
}

struct rw_attempt *rw_attempt_create(uint32_t index, uint32_t world_size, int64_t now_ns,
                                     struct rw_settings settings, struct rw_model_listener listener)
{
    struct rw_attempt *attempt = rw_calloc(1, sizeof(*attempt));
    attempt->index = index;
    attempt->world_size = world_size;
    attempt->ranks = rw_calloc(world_size, sizeof(struct rw_rank *));
    attempt->seen = rw_calloc(world_size, sizeof(bool));
    attempt->matcher.traffic = &attempt->traffic;
    attempt->matcher.retired = match_retired;
    attempt->matcher.context = attempt;
    attempt->matcher.seen = attempt->seen;
    attempt->matcher.world_size = world_size;
    attempt->settings = settings;
    attempt->measured = rw_measured_start(&settings);
    attempt->steps.measured = attempt->matcher.measured = &attempt->measured;
    attempt->announced_ns = now_ns;
    attempt->listener = listener;
    attempt->history_points = RW_DEFAULT_HISTORY;
    return attempt;
}

void rw_attempt_destroy(struct rw_attempt *attempt)
{
    if (!attempt)
        return;
    attempt->listener = (struct rw_model_listener){0};
    rw_attempt_advance(attempt, 0, true);
    rw_gpus_clear(attempt);
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        if (attempt->ranks[i])
            rw_resources_clear(&attempt->ranks[i]->resources);
        free(attempt->ranks[i]);
    }
    rw_slicer_clear(attempt);
    rw_profile_clear(&attempt->profile);
    rw_tensors_clear(&attempt->tensors);
    rw_standings_destroy(attempt->standings);
    for (int i = 0; i < RW_TIMED_COUNT; i++)
        free(attempt->timings[i]);
    for (int i = 0; i < RW_MEMORY_KINDS; i++)
        free(attempt->memory.bytes[i].points.items);
    rw_traffic_clear(&attempt->traffic);
    rw_steps_clear(&attempt->steps);
    free(attempt->open_slices.items);
    free(attempt->ranks);
    free(attempt->seen);
    free(attempt);
}

struct rw_rank *rw_attempt_add_rank(struct rw_attempt *attempt, int32_t rank, int32_t pid,
                                    const char *host)
{
    struct rw_rank *added = rw_calloc(1, sizeof(*added));
    added->rank = rank;
    added->pid = pid;
    added->host = host;
    added->measured = rw_measured_start(&attempt->settings);
    attempt->seen[rank] = true;
    attempt->matcher.seen_count++;
    return attempt->ranks[rank] = added;
}

static int64_t period_ns(const struct rw_attempt *attempt)
{
    return rw_min(attempt->steps.pattern.period_ns, 1LL << 50);
}

/* The lowest rank that makes its share of the calls; rank 0 may only look on. */
static void choose_pacer(struct rw_attempt *attempt)
{
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        struct rw_rank *rank = attempt->ranks[i];
        if (!rank || 4 * rank->queue.count * attempt->matcher.seen_count < attempt->queued)
            continue;
        if (rank != attempt->pacer) {
            attempt->pacer = rank;
            attempt->pacer_scanned = 0;
            attempt->calls_at_pacer = attempt->calls;
            attempt->pacer_work_ns = attempt->pacer_end_ns = 0;
            rw_steps_change_rank(&attempt->steps);
        }
        return;
    }
}

static void count_steps(struct rw_attempt *attempt, int64_t until_ns, bool last)
{
    if (attempt->steps.marked) {
        attempt->pacer = NULL;
        rw_steps_take_marks(&attempt->steps, until_ns);
        rw_slicer_cut(attempt);
        return;
    }
    /* The rank may have left the loop, or lost its agent, while others go on. */
    bool silent =
        attempt->pacer && attempt->pacer_scanned == attempt->pacer->queue.count &&
        attempt->calls - attempt->calls_at_pacer >=
            (uint64_t)ACTIVE_CALLS * attempt->matcher.seen_count &&
        until_ns - attempt->pacer_end_ns > rw_max(SILENT_NS, SILENT_STEPS * period_ns(attempt));
    if (!attempt->pacer || silent || (!attempt->steps.found && attempt->accounted_ns == 0))
        choose_pacer(attempt);
    const struct rw_rank *pacer = attempt->pacer;
    for (; pacer && attempt->pacer_scanned < pacer->queue.count; attempt->pacer_scanned++) {
        const struct rw_call *call = &pacer->queue.items[attempt->pacer_scanned];
        if (call->end_ns > until_ns)
            break;
        if (call->listening)
            continue;
        attempt->calls_at_pacer = attempt->calls;
        if (attempt->pacer_end_ns)
            attempt->pacer_work_ns += rw_max(0, call->begin_ns - attempt->pacer_end_ns);
        attempt->pacer_lost |= rw_touches(pacer->blind, attempt->pacer_end_ns, call->begin_ns);
        attempt->pacer_end_ns = rw_max(attempt->pacer_end_ns, call->end_ns);
        if (rw_ops[call->op].sync == RW_SYNC_NONE || call->kind == RW_KIND_FINISH)
            continue;
        rw_steps_add(&attempt->steps,
                     &(struct rw_beat){.time_ns = attempt->pacer_end_ns,
                                       .work_ns = attempt->pacer_work_ns,
                                       .symbols = {call->symbols[0], call->symbols[1]},
                                       .bytes = call->bytes,
                                       .seq = call->match ? call->match->seq : 0,
                                       .op = call->op,
                                       .after_loss = attempt->pacer_lost});
        attempt->pacer_lost = false;
    }
    rw_steps_review(&attempt->steps, last);
    rw_slicer_cut(attempt);
}

/* Returns the time up to which all running ranks are accounted for. */
static int64_t account(struct rw_attempt *attempt, int64_t until_ns, int64_t sure_ns)
{
    int64_t filled_ns = until_ns;
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        struct rw_rank *rank = attempt->ranks[i];
        if (!rank)
            continue;
        size_t taken = rw_account_rank(attempt, rank, until_ns, sure_ns);
        attempt->queued -= taken;
        attempt->calls += taken;
        if (rank == attempt->pacer)
            attempt->pacer_scanned -= rw_min((int64_t)taken, (int64_t)attempt->pacer_scanned);
        if (!rank->finalized && (rank->queue.count || !rank->ended))
            filled_ns = rw_min(filled_ns, rank->cursor_ns);
        attempt->end_ns = rw_max(attempt->end_ns, rank->cursor_ns);
    }
    attempt->accounted_ns = rw_max(attempt->accounted_ns, until_ns);
    return filled_ns;
}

static void close_rounds(struct rw_attempt *attempt, int64_t before_ns)
{
    for (struct rw_round *round;
         (round = rw_tensors_close_round(&attempt->tensors, before_ns, attempt->history_points));) {
        if (attempt->listener.closed)
            attempt->listener.closed(attempt->listener.context, attempt, round);
        rw_round_free(round);
    }
    attempt->rounds_closed_ns = rw_max(attempt->rounds_closed_ns, before_ns);
}

static void finish(struct rw_attempt *attempt, int64_t sure_ns)
{
    attempt->finishing = true;
    close_rounds(attempt, INT64_MAX);
    attempt->gathered = true;
    count_steps(attempt, INT64_MAX, true);
    account(attempt, INT64_MAX, sure_ns);
    rw_slicer_close(attempt, INT64_MAX);
    rw_matcher_clear(&attempt->matcher);
    attempt->finished = true;
    for (uint32_t i = 0; i < attempt->world_size; i++)
        if (attempt->ranks[i]) {
            free(attempt->ranks[i]->queue.items);
            free(attempt->ranks[i]->cpu_times.items);
            free(attempt->ranks[i]->threads.items);
            free(attempt->ranks[i]->stays.list.items);
        }
    free(attempt->steps.history.items);
    attempt->steps.history.items = NULL;
    if (attempt->listener.changed)
        attempt->listener.changed(attempt->listener.context, attempt);
    rw_slicer_clear(attempt);
}

void rw_attempt_advance(struct rw_attempt *attempt, int64_t now_ns, bool last)
{
    if (attempt->finished)
        return;
    int64_t sure_ns = INT64_MAX, newest_ns = 0;
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        const struct rw_rank *rank = attempt->ranks[i];
        if (rank && !rank->ended)
            sure_ns = rw_min(sure_ns, rank->horizon_ns - MARGIN_NS);
        if (rank)
            newest_ns = rw_max(newest_ns, rw_max(rank->horizon_ns, rank->last_end_ns));
    }
    bool full = attempt->queued > MAX_QUEUED + MAX_QUEUED_A_RANK * attempt->matcher.seen_count;
    attempt->catching_up = attempt->resumed_ns && sure_ns < attempt->resumed_ns &&
                           now_ns - attempt->resumed_ns < CATCH_UP_NS;
    attempt->gathered |= attempt->matcher.seen_count == attempt->world_size || full ||
                         now_ns - rw_max(attempt->announced_ns, attempt->resumed_ns) > GATHER_NS;
    if (last || (attempt->gathered && sure_ns == INT64_MAX)) {
        finish(attempt, sure_ns);
        return;
    }
    if (!attempt->gathered) {
        close_rounds(attempt, 0);
        return;
    }

    /* Lateness counts from the newest rank, so that a backlog on all of them loses nothing. */
    int64_t lateness_ns = rw_max(LATENESS_NS, LATENESS_STEPS * period_ns(attempt));
    int64_t overdue_ns = full ? newest_ns : newest_ns - lateness_ns;
    if (attempt->catching_up && !full)
        overdue_ns = rw_min(overdue_ns, sure_ns);
    int64_t until_ns = rw_max(sure_ns, overdue_ns);
    count_steps(attempt, until_ns, false);
    if (full || attempt->accounted_ns || !rw_steps_learning(&attempt->steps)) {
        int64_t filled_ns = account(attempt, until_ns, sure_ns);
        rw_slicer_close(attempt, rw_max(filled_ns, overdue_ns - LATENESS_NS));
    }
    close_rounds(attempt, until_ns - rw_max(ROUND_NS, ROUND_STEPS * period_ns(attempt)));
    if (now_ns - attempt->swept_ns > SWEEP_NS) {
        attempt->swept_ns = now_ns;
        rw_matcher_expire(&attempt->matcher, until_ns - MATCH_LIFETIME_NS);
        rw_traffic_sweep(&attempt->traffic);
    }
}
