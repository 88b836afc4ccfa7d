#include "delegate.h"

#include "caller.h"
#include "codec.h"
#include "files.h"
#include "history.h"
#include "journal_writer.h"
#include "launch.h"
#include "live.h"
#include "map.h"
#include "output.h"
#include "say.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
#include <zmq.h>

/* Between questions while the job runs, once it has ended, and when one has no answer. */
#define ASK_NS (250 * RW_MS)
#define ASK_AT_END_NS (30 * RW_MS)
#define ASK_AGAIN_NS RW_SECOND

/* For the report that `rankwatch report` gives while the job runs. */
#define FIRST_FETCH_NS (2 * RW_SECOND)
#define FETCH_NS (10 * RW_SECOND)

/* The job waits this long for a first answer. The warning waits longer, or for the job's end. */
#define START_NS (500 * RW_MS)
#define ABSENT_NS (3 * RW_SECOND)
#define ABSENT_AT_END_NS (1500 * RW_MS)
#define GONE_NS (60 * RW_SECOND)

/* After the job, how long to wait for a coordinator that is silent, and for one that is at work. */
#define SILENCE_NS (15 * RW_SECOND)
#define VERDICT_NS (120 * RW_SECOND)

/* To say that `run` has been killed. */
#define LEAVING_NS (300 * RW_MS)

struct delegate {
    const struct rw_coordinator_plan *plan;
    const char *address;
    int channel;
    struct rw_caller caller;
    struct rw_live *live;
    Rw__SegmentStart start;
    Rw__RunState state;
    struct rw_journal_writer *journal; /* once `serve` has taken the job */
    char id[RW_JOB_ID_BYTES];
    struct rw_map told;
    int64_t ask_ns;
    int64_t fetch_ns;
    int64_t began_ns;
    int64_t heard_ns; /* these two are 0 until it happens */
    int64_t ended_ns;
    bool warned;
    bool done;
};

static void warn(struct delegate *delegate, const char *what, const char *why)
{
    if (!delegate->warned)
        rw_say("warning: the coordinator at %s %s%s; the job runs as usual, unwatched%s",
               delegate->address, what, why, delegate->ended_ns ? "" : " until that changes");
    delegate->warned = true;
}

static void ask(struct delegate *delegate)
{
    Rw__ToCoordinator question = RW__TO_COORDINATOR__INIT;
    question.run = &delegate->state;
    int64_t now_ns = rw_monotonic_ns();
    delegate->state.wants_report = delegate->journal && now_ns >= delegate->fetch_ns;
    if (rw_caller_ask(&delegate->caller, &question))
        delegate->ask_ns = now_ns + ASK_AGAIN_NS;
}

/* The recording here has only the report, which is what `report` and `top` need. */
static void begin_recording(struct delegate *delegate, const char *id)
{
    snprintf(delegate->id, sizeof(delegate->id), "%s", id);
    delegate->start.job = delegate->id;
    delegate->start.served = true;
    rw_live_start(delegate->live, delegate->plan->recording, delegate->address);
    delegate->journal =
        rw_journal_writer_create(delegate->plan->recording, &delegate->start, RW_MIN_JOURNAL_CAP);
    rw_journal_record(delegate->journal, rw_monotonic_ns(), &(Rw__Frame)RW__FRAME__INIT);
    delegate->fetch_ns = rw_monotonic_ns() + FIRST_FETCH_NS;
}

static bool is_new(struct delegate *delegate, uint64_t key)
{
    bool known = rw_map_get(&delegate->told, key) != NULL;
    rw_map_put(&delegate->told, key, delegate);
    return !known;
}

/* The news is all so far, and a coordinator that has restarted finds it again. */
static void tell_news(struct delegate *delegate, ProtobufCBinaryData packed)
{
    struct rw_draft draft;
    rw_draft_init(&draft);
    const Rw__Report *news = rw_draft_load(&draft, packed) ? draft.report : NULL;
    if (news && news->n_gaps && is_new(delegate, 0))
        rw_say_warning(news->gaps[0]->description);
    for (size_t i = 0; news && i < news->n_findings; i++) {
        if (is_new(delegate, rw_finding_key(news->findings[i]))) {
            rw_say_finding(news->findings[i]);
            rw_live_finding(delegate->live, news->findings[i]);
        }
    }
    rw_draft_clear(&draft);
}

static void abort_job(struct delegate *delegate, const Rw__Report *report)
{
    rw_abort_job(delegate->plan, delegate->channel, report);
    delegate->state.aborted = true;
    ask(delegate);
}

static void deliver(struct delegate *delegate, const Rw__Report *report)
{
    const struct rw_coordinator_plan *plan = delegate->plan;
    Rw__JobEnd end = RW__JOB_END__INIT;
    Rw__Frame frame = RW__FRAME__INIT;
    end.exit_status = delegate->state.exit_status;
    frame.end = &end;
    rw_journal_record(delegate->journal, rw_monotonic_ns(), &frame);
    rw_deliver(report, plan->options->folder);
    rw_remember(plan->options->state, report, plan->recording);
    send(delegate->channel, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    rw_live_finish(delegate->live, report);
    delegate->live = NULL;
}

static void give_up(struct delegate *delegate, const char *why)
{
    rw_say("%sthere is no report here, as the coordinator at %s %s; it keeps the job as jobs/%s",
           delegate->warned ? "" : "warning: ", delegate->address, why, delegate->id);
    delegate->done = true;
}

static void take_answer(struct delegate *delegate, const Rw__RunAnswer *answer)
{
    if (!delegate->journal)
        begin_recording(delegate, answer->id);
    rw_live_update(delegate->live, NULL, 0);
    if (answer->news.len)
        tell_news(delegate, answer->news);
    delegate->state.news_seen = answer->news_check;

    struct rw_draft draft;
    rw_draft_init(&draft);
    bool has_report = answer->report.len && rw_draft_load(&draft, answer->report);
    if (has_report) {
        rw_journal_save_summary(delegate->journal, answer->report);
        delegate->fetch_ns = rw_monotonic_ns() + FETCH_NS;
    }
    bool doomed = answer->hangs && delegate->plan->options->abort_on_hang &&
                  !delegate->state.aborted && !delegate->ended_ns;
    if (doomed && has_report)
        abort_job(delegate, draft.report);
    else if (doomed)
        delegate->ask_ns = delegate->fetch_ns = 0;
    else if (answer->final && delegate->state.ended && has_report)
        deliver(delegate, draft.report);
    else if (answer->final && delegate->state.ended)
        give_up(delegate, "could not make or send it");
    delegate->done |= !delegate->live;
    rw_draft_clear(&draft);
}

static void receive(struct delegate *delegate)
{
    struct rw_arena arena = {0};
    const Rw__ToAgent *reply = rw_caller_receive(&delegate->caller, &arena);
    if (reply) {
        delegate->heard_ns = rw_monotonic_ns();
        delegate->ask_ns = delegate->heard_ns + (delegate->ended_ns ? ASK_AT_END_NS : ASK_NS);
    }
    if (reply && reply->run && rw_is_job_id(reply->run->id))
        take_answer(delegate, reply->run);
    else if (reply && delegate->journal && delegate->state.ended)
        give_up(delegate, "has lost track of the job");
    else if (reply)
        warn(delegate, "turns the job away: ",
             reply->standing ? reply->refusal : "it is one job's, and no `rankwatch serve`");
    rw_arena_clear(&arena);
}

static void hear_run(struct delegate *delegate)
{
    Rw__RunState *state = &delegate->state;
    int status = 0;
    state->left = recv(delegate->channel, &status, sizeof(status), 0) != sizeof(status);
    state->ended = !state->left && status >= 0;
    if (state->left || state->ended) {
        state->exit_status = status;
        delegate->ended_ns = rw_monotonic_ns();
    } else {
        state->stops++;
        state->stop_signal = -status;
    }
    delegate->ask_ns = 0;
}

static void take_turn(struct delegate *delegate, bool started)
{
    if (rw_monotonic_ns() >= delegate->ask_ns)
        ask(delegate);
    int64_t left_ns = delegate->ask_ns - rw_monotonic_ns();
    zmq_pollitem_t items[] = {{.socket = delegate->caller.socket,
                               .events = left_ns > 0 ? ZMQ_POLLIN : ZMQ_POLLIN | ZMQ_POLLOUT},
                              {.fd = delegate->channel, .events = ZMQ_POLLIN}};
    zmq_poll(items, started && !delegate->ended_ns ? 2 : 1,
             (left_ns > 0 ? rw_min(left_ns, ASK_NS) : ASK_NS) / RW_MS + 1);
    if (items[1].revents)
        hear_run(delegate);
    if (items[0].revents & ZMQ_POLLIN)
        receive(delegate);
}

static void watch_clock(struct delegate *delegate)
{
    int64_t now_ns = rw_monotonic_ns(), ended_ns = delegate->ended_ns;
    bool absent = !delegate->heard_ns &&
                  now_ns - delegate->began_ns > (ended_ns ? ABSENT_AT_END_NS : ABSENT_NS);
    if (absent)
        warn(delegate, "does not answer, or refuses the key", "");
    else if (delegate->heard_ns && !ended_ns && now_ns - delegate->heard_ns > GONE_NS)
        warn(delegate, "has not answered for a minute", "");
    if (!ended_ns || delegate->done)
        return;
    if (delegate->state.left || !delegate->journal)
        delegate->done =
            delegate->warned || (delegate->state.left && now_ns - ended_ns > LEAVING_NS);
    else if (now_ns - rw_max(delegate->heard_ns, ended_ns) > SILENCE_NS ||
             now_ns - delegate->heard_ns > GONE_NS)
        give_up(delegate, "does not answer");
    else if (now_ns - ended_ns > VERDICT_NS)
        give_up(delegate, "is still making it");
}

static void follow_job(struct delegate *delegate)
{
    for (int64_t beat_ns = 0; !delegate->done;) {
        take_turn(delegate, true);
        watch_clock(delegate);
        if (delegate->ended_ns && rw_monotonic_ns() >= beat_ns) {
            send(delegate->channel, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
            beat_ns = rw_monotonic_ns() + RW_SECOND;
        }
    }
}

int rw_delegate(const struct rw_coordinator_plan *plan, int channel)
{
    rw_outlive_job();
    const struct rw_options *options = plan->options;
    struct delegate delegate = {.plan = plan,
                                .address = options->coordinator,
                                .channel = channel,
                                .start = rw_describe_run(plan, options->coordinator),
                                .state = RW__RUN_STATE__INIT,
                                .began_ns = rw_monotonic_ns()};
    struct rw_arena arena = {0};
    Rw__JobTag tag = rw_tag_message(&plan->tag);
    delegate.state.tag = &tag;
    delegate.state.start = rw_pack(&delegate.start.base, &arena);
    delegate.state.max_journal_bytes = options->max_journal_bytes;
    snprintf(delegate.id, sizeof(delegate.id), "%s", plan->job);
    delegate.live = rw_live_create(options, delegate.id, &plan->key, NULL);

    struct rw_coordinator_ready ready = {.error = delegate.live ? 0 : ECANCELED};
    rw_key_format(&plan->key, ready.key);
    snprintf(ready.addresses, sizeof(ready.addresses), "%s", delegate.address);
    int result = rw_caller_open(&delegate.caller, delegate.address, NULL, &plan->key);
    if (result < 0 && !ready.error)
        warn(&delegate, "cannot be called: ", strerror(-result));
    while (!ready.error && result == 0 && !delegate.heard_ns &&
           rw_monotonic_ns() - delegate.began_ns < START_NS)
        take_turn(&delegate, false);
    if (send(channel, &ready, sizeof(ready), MSG_NOSIGNAL) > 0 && !ready.error &&
        recv(channel, &(char){0}, 1, 0) == 1 && result == 0)
        follow_job(&delegate);

    rw_live_finish(delegate.live, NULL);
    if (!delegate.journal)
        rmdir(plan->recording);
    rw_journal_writer_destroy(delegate.journal);
    if (delegate.heard_ns) /* else it might wait for a name server */
        rw_caller_close(&delegate.caller);
    rw_map_clear(&delegate.told, NULL);
    rw_arena_clear(&arena);
    free(delegate.start.command);
    return ready.error != 0;
}
