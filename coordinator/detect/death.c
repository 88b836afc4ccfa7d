/* Finds the first rank to die. docs/hangs.md has the rules. */
#include "hang_live.h"

#include <signal.h>
#include <string.h>

/* Ranks that die in the same way within this time were hit by one thing. */
#define TOGETHER_NS (500 * RW_MS)

/* A launcher takes longer than this to notice a death and kill the rest. */
#define INSTANT_NS (30 * RW_MS)

/* A sudden death is timed when the process is gone, which its peers can notice first. */
#define TEARDOWN_NS (50 * RW_MS)

/* mpirun ends the job within this time after a rank has left without MPI_Finalize. */
#define REACTION_NS (5 * RW_SECOND)

/* Schedulers give a job up to minutes between their first signal and its end. */
#define STOPPING_NS (600 * RW_SECOND)

/* A rank that fails sooner than this, or than two steps, has not timed out. */
#define LONG_WAIT_NS RW_SECOND
#define LONG_WAIT_STEPS 2

#define UNKNOWN_SIGNAL (-1)

/* Also where a handler turned it into the status that a shell would give. */
static int signal_of(const struct rw_end *end)
{
    if (end->error)
        return strncmp(end->error, "KeyboardInterrupt", strlen("KeyboardInterrupt")) ? 0 : SIGINT;
    if (!end->status_known)
        return UNKNOWN_SIGNAL;
    if (end->status == 128 + SIGTERM || end->status == 128 + SIGINT)
        return end->status - 128;
    return end->aborted || (end->exited && end->status) ? 0 : end->signal;
}

static bool is_crash(int signal)
{
    return signal == SIGSEGV || signal == SIGBUS || signal == SIGABRT || signal == SIGFPE ||
           signal == SIGILL;
}

static bool in_good_order(const struct rw_track *track)
{
    return track->finalized_ns && !track->failure.kind && !track->end.error;
}

static bool any_at_work(const struct rw_tracker *tracker)
{
    for (uint32_t rank = 0; rank < tracker->world_size; rank++)
        if (tracker->ranks[rank] && !in_good_order(tracker->ranks[rank]))
            return true;
    return false;
}

static bool has_died(const struct rw_track *track, const struct rw_model *model, bool at_work)
{
    const struct rw_end *end = track ? &track->end : NULL;
    if (!end || !end->placed_ns)
        return false;
    int64_t after_stop_ns = end->placed_ns - model->stopped_ns;
    if (model->stopped_ns && after_stop_ns > -TOGETHER_NS &&
        (model->aborted || after_stop_ns < STOPPING_NS))
        return false;
    int signal = signal_of(end);
    /* Without its status, only the job's, or for lack of that another rank's end, says that the
     * rank did not just call _exit(0). */
    if (signal == UNKNOWN_SIGNAL)
        return !in_good_order(track) &&
               (model->lapsed ? model->saw_failure : model->exit_status != 0);
    if (in_good_order(track) && !is_crash(signal))
        return at_work && (signal || end->status);
    return signal || end->status || end->aborted || end->error;
}

bool rw_some_have_died(const struct rw_tracker *tracker, const struct rw_model *model)
{
    bool at_work = tracker->endings && any_at_work(tracker);
    for (uint32_t rank = 0; tracker->endings && rank < tracker->world_size; rank++)
        if (has_died(tracker->ranks[rank], model, at_work))
            return true;
    return false;
}

/* Whether its end looks like a library's answer to trouble in a call. */
static bool gave_up(const struct rw_track *track)
{
    int signal = signal_of(&track->end);
    /* After an exception, mpi4py waits for the others in MPI_Finalize. */
    const struct rw_act *call = rw_present_call(track);
    bool leaving = track->end.error && call && call->op == RW_OP_FINALIZE;
    return track->failure.kind || (rw_may_wait(track) && !leaving && !track->end.aborted &&
                                   (signal == 0 || signal == SIGABRT));
}

/* A rank closes its connections as it finalizes, before it exits. */
static int64_t time_of(const struct rw_track *track)
{
    const struct rw_end *end = &track->end;
    bool orderly = track->finalized_ns && (end->exited || end->error);
    return orderly ? rw_min(track->finalized_ns, end->placed_ns) : end->placed_ns;
}

static int64_t precedence(const struct rw_track *track)
{
    int signal = signal_of(&track->end);
    if (track->failure.kind) /* something came before */
        return time_of(track) + INSTANT_NS;
    return time_of(track) - (gave_up(track) || signal == SIGTERM ? 0 : TEARDOWN_NS);
}

struct inquest {
    const struct rw_tracker *tracker;
    const struct rw_model *model;
    struct rw_draft *draft;
    const struct rw_track *first;
    bool *alike;     /* those that died with it, and in its way */
    uint32_t count;  /* of them */
    uint32_t others; /* ranks that were still in the job then */
    uint32_t unseen;
};

static void find_alike(struct inquest *inquest, bool at_work)
{
    const struct rw_track *first = inquest->first;
    int signal = signal_of(&first->end);
    for (uint32_t rank = 0; rank < inquest->tracker->world_size; rank++) {
        const struct rw_track *track = inquest->tracker->ranks[rank];
        if (rw_pose_of(track, inquest->model->now_ns) == RW_POSE_UNSEEN) {
            inquest->unseen++;
            continue;
        }
        int64_t later_ns =
            time_of(track) - time_of(first) - track->end.error_ns - first->end.error_ns;
        bool died = has_died(track, inquest->model, at_work);
        bool saw_it = track->failure.kind && !first->failure.kind;
        inquest->alike[rank] =
            died && later_ns < (saw_it ? signal ? INSTANT_NS : INT64_MIN : TOGETHER_NS) &&
            signal_of(&track->end) == signal &&
            (signal ||
             (!track->end.error == !first->end.error && track->end.aborted == first->end.aborted &&
              (track->end.error || track->end.status == first->end.status)));
        inquest->count += inquest->alike[rank];
        inquest->others += !inquest->alike[rank] && (died || !track->end.placed_ns);
    }
}

/* Of those alike, leaves the ones that cannot be told from the first by their time. */
static void keep_simultaneous(struct inquest *inquest)
{
    const struct rw_track *first = inquest->first;
    for (uint32_t rank = 0; rank < inquest->tracker->world_size; rank++) {
        const struct rw_track *track = inquest->tracker->ranks[rank];
        inquest->alike[rank] =
            inquest->alike[rank] &&
            (track == first ||
             (!gave_up(track) && time_of(track) - time_of(first) <
                                     INSTANT_NS + track->end.error_ns + first->end.error_ns));
    }
}

static const char *suggest(const struct rw_end *end)
{
    int signal = signal_of(end);
    if (signal == SIGKILL || signal == UNKNOWN_SIGNAL)
        return "look in its host's dmesg for the out-of-memory killer, and at the job's memory "
               "limit";
    if (is_crash(signal))
        return "look in its log or core file for where it crashed";
    if (signal)
        return "find out what sent the signal, in the logs of its host and of the scheduler";
    return end->status || end->error || end->aborted
               ? "read that rank's log first; the other ranks' errors only follow from it"
               : "give all ranks the same number of steps, and have each call MPI_Finalize";
}

/* `ranks` is NULL if all failed alike. */
static void report_death(const struct inquest *inquest, const bool *ranks)
{
    const struct rw_tracker *tracker = inquest->tracker;
    const struct rw_track *first = inquest->first;
    struct rw_draft *draft = inquest->draft;
    Rw__Finding *finding = rw_draft_finding(draft, "rank_died", RW_CRITICAL);
    uint32_t later = 0;
    for (uint32_t rank = 0; ranks && rank < tracker->world_size; rank++) {
        if (ranks[rank])
            rw_blame(draft, finding, tracker->ranks[rank]->rank);
        else if (tracker->ranks[rank])
            later += tracker->ranks[rank]->end.placed_ns && !in_good_order(tracker->ranks[rank]);
    }
    rw_add_culprits(tracker, finding, draft);
    const Rw__HangCulprit *culprit = rw_describe_culprit(tracker, first->rank->rank, draft);
    finding->title = ranks ? rw_draft_text(draft, "%s died first", rw_say_culprits(draft, finding))
                           : rw_draft_text(draft, "all ranks died together, in the same way");
    finding->location = rw_locate_culprit(culprit, draft);
    int signal = signal_of(&first->end), status = inquest->model->exit_status;
    const char *note = "";
    if (signal == UNKNOWN_SIGNAL && status > 128)
        note = rw_draft_text(draft, " The job's status, %d, points to %s.", status,
                             rw_say_signal(status - 128, draft));
    else if (!signal && !first->end.status && !first->end.error && !first->end.aborted)
        note = " It had not called MPI_Finalize, and the launcher then ended the job.";
    finding->description = rw_draft_text(
        draft, "Rank %d (pid %d on %s)%s %s.%s%s", culprit->rank, culprit->pid, culprit->host,
        finding->n_ranks == 1 ? "" : ", for one,", rw_say_culprit(culprit, draft), note,
        !ranks  ? " The fault is in the program or its input, so no rank is named."
        : later ? rw_draft_text(draft, " %u other rank%s ended after it.", later, rw_plural(later))
                : "");
    finding->suggestion =
        rw_draft_text(draft, "%s", ranks ? suggest(&first->end) : "read any rank's log");
    if (culprit->signal)
        rw_draft_metric(draft, finding, "signal", first->end.signal);
    else if (culprit->has_exit_status)
        rw_draft_metric(draft, finding, "exit_status", culprit->exit_status);
}

static void report_unclear(const struct inquest *inquest, const char *reason)
{
    const Rw__HangCulprit *culprit =
        rw_describe_culprit(inquest->tracker, inquest->first->rank->rank, inquest->draft);
    rw_draft_gap(inquest->draft, "death_unclear", true,
                 rw_draft_text(inquest->draft,
                               "Rank %d was the first seen to end: it %s. %s, so no rank is named.",
                               culprit->rank, rw_say_culprit(culprit, inquest->draft), reason));
}

/* Whether a desync, or a wait that the first to die gave up, is what really ended the job. */
static bool blame_what_came_before(const struct inquest *inquest)
{
    const struct rw_tracker *tracker = inquest->tracker;
    const struct rw_track *first = inquest->first;
    uint32_t world_size = tracker->world_size;
    struct rw_moment moment = {tracker, rw_calloc(world_size, 1), .hang.draft = inquest->draft};
    int64_t waited_ns = rw_track_quiet_ns(first);
    for (uint32_t rank = 0; rank < world_size; rank++) {
        const struct rw_track *track = tracker->ranks[rank];
        enum rw_pose pose = rw_pose_of(track, inquest->model->now_ns);
        bool left_before =
            pose != RW_POSE_UNSEEN && track != first && !track->failure.kind &&
            (track->finalized_ns ? track->finalized_ns < time_of(first)
                                 : track->end.placed_ns && time_of(track) < time_of(first));
        /* The rest count as they stood before they were ended. */
        if (pose != RW_POSE_UNSEEN)
            pose = left_before               ? RW_POSE_LEFT
                   : rw_track_stopped(track) ? RW_POSE_STOPPED
                   : rw_may_wait(track) || rw_track_quiet_ns(track) > waited_ns / 2
                       ? RW_POSE_STILL
                       : RW_POSE_MOVING;
        moment.poses[rank] = pose;
    }
    bool *involved = rw_calloc(world_size, sizeof(bool));
    int signal = signal_of(&first->end);
    double step_ns = rw_steps_typical_ns(&tracker->attempt->steps);
    bool long_wait = waited_ns > LONG_WAIT_NS && (double)waited_ns > LONG_WAIT_STEPS * step_ns;
    bool explained =
        rw_judge_desyncs(&moment, involved)
            ? involved[first->rank->rank] && (signal != SIGKILL || first->failure.kind)
            : gave_up(first) && rw_judge_failure(&moment, first->rank->rank, long_wait);
    rw_moment_clear(&moment);
    free(moment.poses);
    free(involved);
    return explained;
}

/* Blames those that left without MPI_Finalize just before the launcher ended the rest. */
static bool blame_leavers(struct inquest *inquest)
{
    const struct rw_track *victim = inquest->first, *leaver = NULL;
    uint32_t world_size = inquest->tracker->world_size;
    bool *leavers = rw_calloc(world_size, sizeof(bool));
    for (uint32_t rank = 0; rank < world_size; rank++) {
        const struct rw_track *track = inquest->tracker->ranks[rank];
        leavers[rank] = track && track->end.status_known && !track->finalized_ns &&
                        !has_died(track, inquest->model, true) &&
                        time_of(track) <= time_of(victim) &&
                        time_of(victim) - time_of(track) < REACTION_NS;
        leaver = leavers[rank] && !leaver ? track : leaver;
    }
    if (leaver) {
        inquest->first = leaver;
        report_death(inquest, leavers);
    }
    free(leavers);
    return leaver;
}

static void conclude(struct inquest *inquest, const struct rw_part_in_hang *parts)
{
    const struct rw_track *first = inquest->first;
    int signal = signal_of(&first->end);
    bool hung = parts, by_itself = !signal || signal == SIGABRT;
    if (hung ? first->failure.kind || (parts[first->rank->rank].waits && by_itself)
             : blame_what_came_before(inquest))
        return;
    if (!hung && !first->failure.kind && (gave_up(first) || (signal && !is_crash(signal))) &&
        blame_leavers(inquest))
        return;
    bool all = inquest->others == 0, several = inquest->count > 1;
    if (signal == SIGINT || signal == SIGHUP || (signal == SIGTERM && (all || several)))
        return; /* as a user, a launcher or a scheduler stops a job */
    if (first->failure.kind) {
        report_unclear(inquest, "Its call had failed, as when a peer or the network is lost");
    } else if (inquest->unseen && (gave_up(first) || (all && !is_crash(signal)))) {
        report_unclear(inquest, "A rank that is not heard from may have died before it");
    } else if (all && several) {
        if (is_crash(signal) || first->end.error)
            report_death(inquest, NULL);
    } else if (several && signal == UNKNOWN_SIGNAL) {
        report_unclear(inquest, "Others ended at nearly the same time");
    } else {
        keep_simultaneous(inquest);
        report_death(inquest, inquest->alike);
    }
}

/* A process with a GPU can take seconds to be gone. If a call failed first, and one rank alone was
 * killed or crashed soon after, in no call, that one was what failed it. */
static const struct rw_track *find_slow_death(const struct inquest *inquest, bool at_work)
{
    const struct rw_track *found = NULL;
    uint32_t count = 0;
    for (uint32_t rank = 0; rank < inquest->tracker->world_size; rank++) {
        const struct rw_track *track = inquest->tracker->ranks[rank];
        if (!has_died(track, inquest->model, at_work) || rw_may_wait(track) ||
            time_of(track) - time_of(inquest->first) > REACTION_NS ||
            rw_track_quiet_ns(inquest->first) > LONG_WAIT_NS + REACTION_NS)
            continue;
        int signal = signal_of(&track->end);
        if (signal == SIGKILL || is_crash(signal)) {
            found = track;
            count++;
        }
    }
    return count == 1 && !rw_track_stopped(found) ? found : inquest->first;
}

void rw_judge_deaths(const struct rw_tracker *tracker, const struct rw_model *model,
                     const struct rw_part_in_hang *parts, struct rw_draft *draft)
{
    uint32_t world_size = tracker->world_size;
    struct inquest inquest = {tracker, model, draft, .alike = rw_calloc(world_size, sizeof(bool))};
    bool at_work = any_at_work(tracker);
    for (uint32_t rank = 0; rank < world_size; rank++) {
        const struct rw_track *track = tracker->ranks[rank];
        if (has_died(track, model, at_work) &&
            (!inquest.first || precedence(track) < precedence(inquest.first)))
            inquest.first = track;
    }
    if (inquest.first && inquest.first->failure.kind)
        inquest.first = find_slow_death(&inquest, at_work);
    if (inquest.first) {
        find_alike(&inquest, at_work);
        conclude(&inquest, parts);
    }
    free(inquest.alike);
}
