/* Whom a running job that stands still waits for. docs/hangs.md has the rules. */
#include "hang_live.h"

#include <string.h>

static uint32_t size_of(const struct rw_moment *moment)
{
    return moment->hang.waits.world_size;
}

static enum rw_plight plight_of(const struct rw_moment *moment, uint32_t rank)
{
    return moment->hang.waits.ranks[rank].plight;
}

static bool is_in_a_call(const struct rw_moment *moment, uint32_t rank)
{
    return plight_of(moment, rank) >= RW_WAITING;
}

/* What a rank that waits for nobody is to be called, or NULL if it may yet go on. */
static const char *cause_of(const struct rw_moment *moment, uint32_t rank)
{
    if (moment->poses[rank] == RW_POSE_STOPPED)
        return "stopped";
    if (moment->poses[rank] != RW_POSE_STILL && moment->poses[rank] != RW_POSE_LEFT)
        return NULL;
    if (is_in_a_call(moment, rank))
        return "stopped";
    return moment->poses[rank] == RW_POSE_LEFT || moment->tracker->ranks[rank]->finalized_ns
               ? "exited"
               : "absent";
}

static const char *suggest(const Rw__Finding *finding, bool on_gpu)
{
    const Rw__HangCulprit *culprit = finding->hang->culprits[0];
    if (strcmp(finding->cause, "exited") == 0)
        return culprit->signal || culprit->error || culprit->exit_status
                   ? "see in its log why it ended, and have the launcher end the job when a rank "
                     "does"
                   : "give all ranks the same number of batches (drop_last, or DDP's join()), and "
                     "look for a break or a return that only some take";
    if (strcmp(finding->cause, "absent") == 0)
        return "see what it is stuck on there, such as a data loader, a lock or a file system; if "
               "it is only slow, as in a checkpoint, raise --hang-timeout";
    if (culprit->state && strcmp(culprit->state, "stopped") == 0)
        return "find out what stopped it, such as a user's signal or the scheduler";
    return on_gpu
               ? rw_gpu_suggestion
               : "look on its host for a debugger, a frozen cgroup, a signal handler that blocks "
                 "or a failed network link";
}

/* `basis` ends the description. */
static void report_cause(const struct rw_moment *moment, const bool *culprits, const char *cause,
                         const char *basis)
{
    const struct rw_hang *hang = &moment->hang;
    struct rw_draft *draft = hang->draft;
    Rw__Finding *finding = rw_hang_finding(hang, "hang", cause, culprits);
    rw_add_culprits(moment->tracker, finding, draft);
    const Rw__HangCulprit *first = finding->hang->culprits[0];
    bool on_gpu = is_in_a_call(moment, first->rank) &&
                  moment->tracker->ranks[first->rank]->rank->device_calls;
    char *plight = rw_draft_text(
        draft, "Rank %d (pid %d on %s)%s %s%s.%s", first->rank, first->pid, first->host,
        finding->n_ranks > 1 ? ", for one," : "", rw_say_culprit(first, draft),
        plight_of(moment, first->rank) == RW_UNSTARTED
            ? "; its GPU has not started that, as the others' have"
        : plight_of(moment, first->rank) == RW_LAGGING ? "; others have finished that"
                                                       : "",
        basis);
    rw_tell_culprits(hang, finding, culprits, plight);
    finding->title =
        rw_draft_text(draft, "the job hangs, waiting for %s", rw_say_culprits(draft, finding));
    char *location = rw_locate_culprit(first, draft);
    finding->location = location ? location : finding->location;
    finding->suggestion = rw_draft_text(draft, "%s", suggest(finding, on_gpu));
}

/* A finding for each cause. Returns whether there is any. */
static bool report_culprits(const struct rw_moment *moment, const bool *culprits, const char *basis)
{
    static const char *const causes[] = {"stopped", "exited", "absent"};
    for (size_t i = 0; i < RW_COUNT_OF(causes); i++) {
        bool *ranks = rw_hang_set(&moment->hang);
        for (uint32_t rank = 0; rank < size_of(moment); rank++)
            ranks[rank] = culprits[rank] && strcmp(cause_of(moment, rank), causes[i]) == 0;
        if (rw_hang_count(&moment->hang, ranks))
            report_cause(moment, ranks, causes[i], basis);
    }
    return rw_hang_count(&moment->hang, culprits) > 0;
}

/* The ranks with this plight that some wait cannot do without. */
static bool *awaited(const struct rw_moment *moment, enum rw_plight plight)
{
    bool *ranks = rw_hang_set(&moment->hang);
    for (uint32_t rank = 0; rank < size_of(moment); rank++)
        ranks[rank] = plight_of(moment, rank) == plight && cause_of(moment, rank) &&
                      rw_held_up_by(&moment->hang.waits, rank);
    return ranks;
}

static bool *waiting(const struct rw_moment *moment)
{
    return rw_with_plight(&moment->hang, RW_WAITING);
}

static bool *posing(const struct rw_moment *moment, enum rw_pose pose)
{
    bool *ranks = rw_hang_set(&moment->hang);
    for (uint32_t rank = 0; rank < size_of(moment); rank++)
        ranks[rank] = moment->poses[rank] == pose;
    return ranks;
}

/* Open MPI spins while it waits, so the one rank that sleeps in a call is doing something else. */
static bool blame_sleeper(struct rw_moment *moment)
{
    uint32_t spinning = 0, sleeping = 0, sleeper = 0;
    for (uint32_t rank = 0; rank < size_of(moment); rank++) {
        const struct rw_track *track = moment->tracker->ranks[rank];
        const struct rw_act *call = is_in_a_call(moment, rank) ? rw_present_call(track) : NULL;
        if (!call || !call->team || (call->flags & (RW_FLAG_BACKGROUND | RW_FLAG_ENQUEUED)))
            continue;
        spinning += track->state == 'R';
        if ((track->state == 'S' || track->state == 'D') && sleeping++ == 0)
            sleeper = rank;
    }
    if (!spinning || sleeping != 1)
        return false;
    moment->poses[sleeper] = RW_POSE_STOPPED;
    rw_moment_build(moment);
    if (report_culprits(moment, awaited(moment, RW_FREE),
                        " The others spin, as MPI does when it waits."))
        return true;
    moment->poses[sleeper] = RW_POSE_STILL;
    rw_moment_build(moment);
    return false;
}

static bool blame_directly(const struct rw_moment *moment)
{
    bool *culprits = awaited(moment, RW_FREE);
    const bool *unstarted = awaited(moment, RW_UNSTARTED);
    for (uint32_t rank = 0; rank < size_of(moment); rank++)
        culprits[rank] |= unstarted[rank];
    bool few =
        rw_hang_count(&moment->hang, culprits) > rw_hang_count(&moment->hang, waiting(moment));
    return report_culprits(moment, culprits,
                           few ? " Fewer ranks wait than are waited for, so those that wait may "
                                 "have made a call too many."
                               : "");
}

static bool blame_knots(const struct rw_moment *moment)
{
    const struct rw_hang *hang = &moment->hang;
    Rw__Report *report = hang->draft->report;
    size_t first = report->n_findings;
    bool *explained = waiting(moment);
    for (uint32_t node = 0; node <= size_of(moment); node++)
        explained[node] = !explained[node];
    rw_graph_spread(&hang->waits.graph, RW_UP, RW_FIRST, explained);
    rw_untangle(hang, explained, true);
    for (size_t i = first; i < report->n_findings; i++)
        rw_add_culprits(moment->tracker, report->findings[i], hang->draft);
    return report->n_findings > first;
}

/* Some wait for anyone, or in calls whose partners are not known. All ranks are seen. */
static bool blame_by_elimination(const struct rw_moment *moment, uint32_t open_ended)
{
    const struct rw_hang *hang = &moment->hang;
    bool anyone =
        rw_is_message(rw_wait_at(&hang->waits, open_ended)->meeting->guests.items[0].operation);
    static const char *const causes[] = {"stopped", "absent", "exited"};
    for (size_t i = 0; i < RW_COUNT_OF(causes); i++) {
        bool *ranks = rw_hang_set(hang);
        for (uint32_t rank = 0; rank < size_of(moment); rank++)
            ranks[rank] = plight_of(moment, rank) == RW_FREE && cause_of(moment, rank) &&
                          strcmp(cause_of(moment, rank), causes[i]) == 0;
        uint32_t count = rw_hang_count(hang, ranks);
        if (count > 1 && i > 0 && !anyone)
            return false;
        if (count) {
            report_cause(moment, ranks, causes[i],
                         " All the others wait or have left, some for a partner that is not known, "
                         "so it is named by elimination.");
            return true;
        }
    }
    if (!anyone)
        return false;
    bool *knot = waiting(moment), *receivers = rw_hang_set(hang);
    for (uint32_t rank = 0; rank < size_of(moment); rank++) {
        if (knot[rank]) {
            knot[hang->waits.ranks[rank].wait] = true;
            receivers[rank] = rw_wait_at(&hang->waits, hang->waits.ranks[rank].wait)->needs_unseen;
        }
    }
    if (rw_hang_count(hang, receivers) == 0)
        return false;
    rw_report_deadlock(hang, knot, receivers);
    Rw__Report *report = hang->draft->report;
    rw_add_culprits(moment->tracker, report->findings[report->n_findings - 1], hang->draft);
    return true;
}

/* Of the waits that need an unseen rank, or else of all, the one with most ranks. */
static uint32_t largest_wait(const struct rw_moment *moment, bool *open_ended)
{
    const struct rw_waits *waits = &moment->hang.waits;
    uint32_t best = 0;
    int64_t best_score = 0;
    for (uint32_t node = waits->world_size + 1; node < waits->graph.size; node++) {
        const struct rw_wait *wait = rw_wait_at(waits, node);
        bool open = wait->needs_unseen || wait->meeting->circle->party->guessed;
        int64_t score = ((int64_t)open << 32) + wait->waiters;
        if (wait->waiters && score > best_score) {
            best = node;
            best_score = score;
            *open_ended = open;
        }
    }
    return best;
}

static void report_unclear(const struct rw_moment *moment, uint32_t node, bool open_ended)
{
    const struct rw_hang *hang = &moment->hang;
    struct rw_draft *draft = hang->draft;
    Rw__Finding *finding = rw_hang_finding(hang, "hang", NULL, rw_hang_set(hang));
    rw_add_culprits(moment->tracker, finding, draft);
    const bool *unseen = posing(moment, RW_POSE_UNSEEN);
    const char *reason = open_ended ? "What that waits for cannot be seen, so no rank is named."
                                    : "All that it needs have entered it, so no rank stands out.";
    const char *advice = open_ended ? "take the stacks of the ranks that wait, and of the rest"
                                    : "look for a failed network link or GPU";
    for (uint32_t rank = size_of(moment); open_ended && rank-- > 0;) {
        if (!unseen[rank] || (rank > 0 && unseen[rank - 1]))
            continue;
        const struct rw_track *track = moment->tracker->ranks[rank];
        advice = track ? rw_draft_text(draft, "see whether %s is up and can be reached",
                                       track->rank->host)
                       : "look at the ranks that are not watched";
        reason = rw_draft_text(draft,
                               "Nothing is heard from %s. A host may be down or cut off, or only "
                               "its agent may be, so no rank is named.",
                               rw_say_set(hang, unseen).text);
        break;
    }
    finding->title = rw_draft_text(draft, "the job hangs, and it cannot be told for whom");
    finding->description =
        rw_draft_text(draft, "%s. %s", rw_capital(rw_say_wait(hang, node)), reason);
    finding->suggestion = rw_draft_text(draft, "%s", advice);
    rw_draft_metric(draft, finding, "waiting_ranks", rw_hang_count(hang, waiting(moment)));
}

/* Builds the moment with only those waits that no moving rank can end. Returns their ranks' number.
 */
static uint32_t keep_the_stuck(struct rw_moment *moment)
{
    rw_moment_build(moment);
    bool *moving = posing(moment, RW_POSE_MOVING), changed = false;
    moving[size_of(moment)] = rw_hang_count(&moment->hang, moving) > 0;
    rw_graph_spread(&moment->hang.waits.graph, RW_UP, 0, moving);
    for (uint32_t rank = 0; rank < size_of(moment); rank++) {
        changed |= moving[rank] && moment->poses[rank] != RW_POSE_MOVING;
        moment->poses[rank] = moving[rank] ? RW_POSE_MOVING : moment->poses[rank];
    }
    if (changed)
        rw_moment_build(moment);
    return rw_hang_count(&moment->hang, waiting(moment));
}

bool rw_judge_desyncs(struct rw_moment *moment, bool *involved)
{
    Rw__Report *report = moment->hang.draft->report;
    size_t first = report->n_findings;
    moment->compared = true;
    rw_moment_build(moment);
    moment->compared = false;
    rw_report_desyncs(&moment->hang, involved);
    for (size_t i = first; i < report->n_findings; i++)
        rw_add_culprits(moment->tracker, report->findings[i], moment->hang.draft);
    rw_moment_build(moment);
    rw_list_waits(&moment->hang, first);
    return report->n_findings > first;
}

/* The GPUs may all be busy with what came before, and NCCL reports some calls' ends to nobody. */
static bool is_only_queued(const struct rw_moment *moment, uint32_t node)
{
    const struct rw_meeting *meeting = rw_wait_at(&moment->hang.waits, node)->meeting;
    for (size_t i = 0; i < meeting->guests.count; i++)
        if (meeting->guests.items[i].operation->progress == RW_PROGRESS_STARTED ||
            rw_present_call(moment->tracker->ranks[meeting->guests.items[i].rank]))
            return false;
    return true;
}

enum rw_verdict rw_judge_standstill(struct rw_moment *moment)
{
    const struct rw_hang *hang = &moment->hang;
    /* A rank in MPI_Finalize that others wait for is the cause, and no victim. */
    if (keep_the_stuck(moment) == 0) {
        moment->finalizing = true;
        if (keep_the_stuck(moment) == 0)
            return RW_NO_HANG;
    }
    if (rw_judge_desyncs(moment, rw_hang_set(hang)))
        return RW_EXPLAINED;
    size_t first = hang->draft->report->n_findings;
    bool open_ended = false;
    uint32_t node = largest_wait(moment, &open_ended);
    bool all_seen = rw_hang_count(hang, posing(moment, RW_POSE_UNSEEN)) == 0;
    /* The last data of a collective can fail to reach an innocent rank, so lagging counts late. */
    bool explained = blame_directly(moment) || blame_knots(moment) || blame_sleeper(moment) ||
                     (!open_ended && report_culprits(moment, awaited(moment, RW_LAGGING), ""));
    bool deduced = !explained && open_ended && all_seen && blame_by_elimination(moment, node);
    if (!explained && moment->finalizing && !open_ended)
        return RW_NO_HANG; /* all have called it */
    if (!explained && !deduced)
        report_unclear(moment, node, open_ended);
    rw_list_waits(&moment->hang, first);
    if (explained || deduced)
        return explained ? RW_EXPLAINED : RW_DEDUCED;
    return open_ended || is_only_queued(moment, node) ? RW_DEAD_END : RW_JAM;
}

bool rw_judge_failure(struct rw_moment *moment, int32_t rank, bool long_wait)
{
    const struct rw_hang *hang = &moment->hang;
    size_t first = hang->draft->report->n_findings;
    rw_moment_build(moment);
    bool *reached = rw_hang_set(hang), *left = awaited(moment, RW_FREE),
         *culprits = rw_hang_set(hang);
    reached[rank] = true;
    rw_graph_spread(&hang->waits.graph, RW_DOWN, 0, reached);
    for (uint32_t other = 0; other < size_of(moment); other++) {
        culprits[other] = left[other] && reached[other];
        left[other] = culprits[other] && moment->poses[other] == RW_POSE_LEFT;
    }
    const char *basis =
        rw_draft_text(hang->draft, " Rank %d then failed, which ended the job.", rank);
    bool found = report_culprits(moment, left, basis) ||
                 (long_wait && (report_culprits(moment, culprits, basis) || blame_knots(moment)));
    rw_list_waits(&moment->hang, first);
    return found;
}
