/* Where a culprit is, or how it ended. */
#include "hang_live.h"

#include <signal.h>
#include <string.h>

/* Agents report five times a second. */
#define SILENCE_NS (1500 * RW_MS)

#define MAX_CULPRITS_TOLD 16

enum rw_pose rw_pose_of(const struct rw_track *track, int64_t now_ns)
{
    if (track && track->rank->ended)
        return RW_POSE_LEFT;
    if (!track || now_ns - track->heard_ns > SILENCE_NS)
        return RW_POSE_UNSEEN;
    if (rw_track_stopped(track))
        return RW_POSE_STOPPED;
    return (track->finalized_ns || track->end.placed_ns) && !rw_present_call(track) ? RW_POSE_LEFT
                                                                                    : RW_POSE_STILL;
}

char *rw_say_signal(int number, struct rw_draft *draft)
{
#define NAMED(signal) [signal] = #signal
    static const char *const names[] = {
        NAMED(SIGHUP),  NAMED(SIGINT),  NAMED(SIGQUIT), NAMED(SIGILL),  NAMED(SIGTRAP),
        NAMED(SIGABRT), NAMED(SIGBUS),  NAMED(SIGFPE),  NAMED(SIGKILL), NAMED(SIGUSR1),
        NAMED(SIGSEGV), NAMED(SIGUSR2), NAMED(SIGPIPE), NAMED(SIGALRM), NAMED(SIGTERM),
        NAMED(SIGXCPU), NAMED(SIGXFSZ), NAMED(SIGSYS)};
#undef NAMED
    return (size_t)number < RW_COUNT_OF(names) && names[number]
               ? rw_draft_text(draft, "%s", names[number])
               : rw_draft_text(draft, "signal %d", number);
}

static const char *state_of(const struct rw_track *track)
{
    const struct rw_act *call = rw_present_call(track);
    if (track->rank->ended || track->end.placed_ns)
        return track->end.aborted ? "aborted" : "exited";
    if (rw_track_stopped(track))
        return track->state == 'T' ? "stopped" : track->state == 't' ? "traced" : "frozen";
    if (track->finalized_ns && (!call || call->op == RW_OP_FINALIZE))
        return "finalized";
    return track->state == 'R'   ? "running"
           : track->state == 'S' ? "sleeping"
           : track->state == 'D' ? "uninterruptible"
                                 : NULL;
}

static char *say_act(const struct rw_tracker *tracker, const struct rw_act *act,
                     struct rw_draft *draft)
{
    if (!act || act->op == RW_OP_NONE || act->op == RW_OP_INIT)
        return NULL;
    const struct rw_team *team = rw_map_get(&tracker->teams, act->team);
    struct rw_standings standings = {.world_size = tracker->world_size};
    struct rw_operation operation = rw_operation_of(&standings, team, act);
    operation.number = act->flags & RW_FLAG_DEVICE ? 0 : operation.number;
    operation.name = act->op == RW_OP_FINALIZE ? "MPI_Finalize" : operation.name;
    char *text = rw_say_call(draft, &operation, team ? team->label : NULL, true);
    rw_texts_clear(&standings.texts);
    return text;
}

Rw__HangCulprit *rw_describe_culprit(const struct rw_tracker *tracker, int32_t rank,
                                     struct rw_draft *draft)
{
    Rw__HangCulprit *culprit = rw_draft_message(draft, &rw__hang_culprit__descriptor);
    const struct rw_track *track = tracker->ranks[rank];
    const struct rw_end *end = &track->end;
    culprit->rank = rank;
    culprit->host = rw_draft_copy(draft, track->rank->host);
    RW_SET(culprit, pid, track->rank->pid);
    culprit->state = rw_draft_copy(draft, state_of(track));
    culprit->kernel_wait = end->placed_ns ? NULL : rw_draft_copy(draft, track->kernel_wait);
    culprit->region = rw_draft_copy(draft, track->region);
    culprit->call = say_act(tracker, rw_present_call(track), draft);
    for (size_t i = 0; !culprit->call && i < track->in_flight.count; i++)
        if (track->in_flight.items[i].flags & RW_FLAG_DEVICE)
            culprit->call = say_act(tracker, &track->in_flight.items[i], draft);
    culprit->last_call = say_act(tracker, &track->last, draft);
    for (const char *line = track->stack; line && *line; line += strcspn(line, "\n") + 1)
        RW_APPEND(draft, culprit, stack,
                  rw_draft_text(draft, "%.*s", (int)strcspn(line, "\n"), line));
    culprit->no_stack = rw_draft_copy(draft, track->no_stack);
    /* A launcher's signal can cut short an end that had begun. */
    if (end->signal && !end->exited && !end->error)
        culprit->signal = rw_say_signal(end->signal, draft);
    else if (end->status_known && (end->exited || !end->signal))
        RW_SET(culprit, exit_status, end->status);
    culprit->error = rw_draft_copy(draft, end->error);
    return culprit;
}

void rw_add_culprits(const struct rw_tracker *tracker, Rw__Finding *finding, struct rw_draft *draft)
{
    if (!finding->hang)
        finding->hang = rw_draft_message(draft, &rw__hang_report__descriptor);
    for (size_t i = 0; i < finding->n_ranks && i < MAX_CULPRITS_TOLD; i++)
        if (tracker->ranks[finding->ranks[i]])
            RW_APPEND(draft, finding->hang, culprits,
                      rw_describe_culprit(tracker, finding->ranks[i], draft));
}

/* The innermost frame outside Python's library and installed packages, without its folder. */
static const char *own_frame(const Rw__HangCulprit *culprit)
{
    const char *frame = culprit->n_stack ? culprit->stack[0] : NULL;
    for (size_t i = culprit->n_stack; i-- > 0;)
        if (!strstr(culprit->stack[i], "-packages/") && !strstr(culprit->stack[i], "/lib/python") &&
            !strstr(culprit->stack[i], "<frozen"))
            frame = culprit->stack[i];
    return frame && strrchr(frame, '/') ? strrchr(frame, '/') + 1 : frame;
}

char *rw_locate_culprit(const Rw__HangCulprit *culprit, struct rw_draft *draft)
{
    return rw_draft_copy(draft, culprit->n_stack ? own_frame(culprit) : culprit->region);
}

static bool is(const Rw__HangCulprit *culprit, const char *state)
{
    return culprit->state && strcmp(culprit->state, state) == 0;
}

static char *say_end(const Rw__HangCulprit *culprit, struct rw_draft *draft)
{
    if (is(culprit, "aborted"))
        return rw_draft_text(draft, "called MPI_Abort with code %d", culprit->exit_status);
    if (culprit->error)
        return rw_draft_text(draft, "ended with an uncaught exception (%s)", culprit->error);
    if (culprit->signal)
        return rw_draft_text(draft, "was killed by %s", culprit->signal);
    return culprit->has_exit_status
               ? rw_draft_text(draft, "exited with status %d", culprit->exit_status)
               : rw_draft_text(draft, "ended, with a status that its kernel does not tell");
}

static char *say_state(const Rw__HangCulprit *culprit, struct rw_draft *draft)
{
    static const char *const phrases[][2] = {
        {"running", "is running"},
        {"sleeping", "is sleeping"},
        {"uninterruptible", "is blocked in the kernel (state D)"},
        {"stopped", "is stopped by a signal (state T)"},
        {"traced", "is stopped by a debugger (state t)"},
        {"frozen", "is frozen with its cgroup"},
    };
    const char *phrase = "is";
    for (size_t i = 0; i < RW_COUNT_OF(phrases); i++)
        phrase = is(culprit, phrases[i][0]) ? phrases[i][1] : phrase;
    bool named = is(culprit, "uninterruptible") && culprit->kernel_wait;
    return rw_draft_text(
        draft, "%s%s%s %s%s", phrase, named ? " at " : "", named ? culprit->kernel_wait : "",
        culprit->call ? "inside " : "outside any call", culprit->call ? culprit->call : "");
}

static char *extend(struct rw_draft *draft, char *text, const char *joint, const char *part)
{
    return part ? rw_draft_text(draft, "%s%s%s", text, joint, part) : text;
}

char *rw_say_culprit(const Rw__HangCulprit *culprit, struct rw_draft *draft)
{
    char *text;
    if (is(culprit, "exited") || is(culprit, "aborted"))
        text = extend(draft, say_end(culprit, draft), " inside ", culprit->call);
    else if (is(culprit, "finalized"))
        text = rw_draft_copy(draft, culprit->call ? "has left the loop, and waits in MPI_Finalize"
                                                  : "has shut down its communication");
    else
        text = say_state(culprit, draft);
    text = extend(draft, text, ", in the region ", culprit->region);
    text = extend(draft, text, ", at ", own_frame(culprit));
    if (!culprit->call || is(culprit, "finalized"))
        text = extend(draft, text, "; its last call was ", culprit->last_call);
    return extend(draft, text, "; it has no Python stack to show, as ", culprit->no_stack);
}
