#include "coordinator.h"

#include "analyst.h"
#include "codec.h"
#include "hang_patience.h"
#include "history.h"
#include "launch.h"
#include "output.h"
#include "replay.h"
#include "say.h"
#include "server.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define TICK_NS RW_SECOND

/* After the job, how long to wait for agents that have not said goodbye: in silence, and in all,
 * as ranks that a script left behind may report for ever. */
#define QUIET_NS (2 * RW_SECOND)
#define LINGER_NS (10 * RW_SECOND)

/* An agent that only has a notice may connect just as a short job ends. */
#define FIRST_CONTACT_NS (50 * RW_MS)

/* The analysis is hurried once a host has been quiet for all but this much of --hang-timeout, or of
 * the shortest default, so that it has caught up when that runs out. */
#define CATCH_UP_NS (10 * RW_SECOND)
#define LEAST_QUIET_NS (300 * RW_MS)

/* With no tick for this long, the coordinator itself was stopped. */
#define STALL_NS (4 * TICK_NS)

/* The disk's room that is kept for the reports, and at most this part of what is free. */
#define RESERVE_BYTES (8 << 20)
#define RESERVE_ONE_IN 4

struct coordinator {
    const struct rw_coordinator_plan *plan;
    int channel;
    int reserve; /* a file with no name, or -1 */
    struct rw_server *server;
    struct rw_journal_writer *journal;
    struct rw_analyst *analyst;
    struct rw_live *live;
    int64_t recorded_ns;
    int64_t batch_ns;
    int64_t heartbeat_ns;
    bool write_failed;
    bool aborted;
};

static int reserve_room(const char *folder)
{
    struct statvfs disk;
    int fd = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (fd >= 0 && fstatvfs(fd, &disk) == 0)
        fallocate(fd, 0, 0,
                  rw_min(RESERVE_BYTES, (int64_t)(disk.f_bavail * disk.f_frsize / RESERVE_ONE_IN)));
    return fd;
}

static void release_room(struct coordinator *coordinator)
{
    if (coordinator->reserve >= 0)
        close(coordinator->reserve);
    coordinator->reserve = -1;
}

static void append(struct coordinator *coordinator, const Rw__Frame *frame)
{
    struct rw_arena arena = {0};
    ProtobufCBinaryData packed = rw_pack(&frame->base, &arena);
    int64_t now_ns = coordinator->recorded_ns = rw_monotonic_ns();
    int result = rw_journal_append(coordinator->journal, now_ns, packed);
    if (result < 0 && !coordinator->write_failed)
        rw_say("warning: cannot write to %s: %s; the job and the analysis go on",
               coordinator->plan->recording, strerror(-result));
    coordinator->write_failed |= result < 0;
    rw_analyst_push(coordinator->analyst, now_ns, packed);
    rw_arena_clear(&arena);
}

/* After a stall the hosts come back one by one, and the analysis must wait for them all. */
static void record(struct coordinator *coordinator, const Rw__Frame *frame)
{
    Rw__JobResume resume = RW__JOB_RESUME__INIT;
    Rw__Frame first = RW__FRAME__INIT;
    first.resume = &resume;
    if (coordinator->recorded_ns && rw_monotonic_ns() - coordinator->recorded_ns > STALL_NS)
        append(coordinator, &first);
    append(coordinator, frame);
}

static void store(void *context, const Rw__Batch *batch)
{
    struct coordinator *coordinator = context;
    Rw__Frame frame = RW__FRAME__INIT;
    frame.batch = (Rw__Batch *)batch;
    int64_t timeout_ns = coordinator->plan->options->hang_timeout_ns;
    if (batch->quiet_ns >
        rw_max(LEAST_QUIET_NS,
               (timeout_ns ? timeout_ns : RW_DEFAULT_HANG_TIMEOUT_NS) - CATCH_UP_NS))
        rw_analyst_hurry(coordinator->analyst);
    record(coordinator, &frame);
    coordinator->batch_ns = coordinator->recorded_ns;
    rw_server_set_segment(coordinator->server, rw_journal_segment(coordinator->journal));
}

static ProtobufCBinaryData snapshot(void *context, struct rw_arena *arena)
{
    return rw_live_snapshot(((struct coordinator *)context)->live, arena);
}

static void listen_for_agents(struct coordinator *coordinator, struct rw_coordinator_ready *ready)
{
    const struct rw_coordinator_plan *plan = coordinator->plan;
    struct rw_server_config config = {.job = plan->job,
                                      .address =
                                          plan->options->address ? plan->addresses.items[0] : NULL,
                                      .ipv6 = plan->addresses.items[0][0] == '[',
                                      .port = (int)plan->options->port,
                                      .hang_timeout_ns = plan->options->hang_timeout_ns,
                                      .store = store,
                                      .snapshot = snapshot,
                                      .context = coordinator};
    if (!plan->options->insecure)
        ready->error = -rw_key_generate(&config.key, config.secret);
    if (!ready->error)
        ready->error = -rw_server_create(&config, &coordinator->server);
    if (!ready->error)
        coordinator->live = rw_live_create(plan->options, plan->job, &config.key, config.secret);
    if (!ready->error && !coordinator->live)
        ready->error = ECANCELED;
    rw_key_format(&config.key, ready->key);
    if (!ready->error)
        rw_addresses_format(&plan->addresses, rw_server_port(coordinator->server),
                            ready->addresses);
}

static void heartbeat(struct coordinator *coordinator)
{
    if (rw_monotonic_ns() - coordinator->heartbeat_ns < TICK_NS)
        return;
    coordinator->heartbeat_ns = rw_monotonic_ns();
    send(coordinator->channel, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void record_stop(struct coordinator *coordinator, int signal)
{
    Rw__JobStop stop = RW__JOB_STOP__INIT;
    Rw__Frame frame = RW__FRAME__INIT;
    stop.signal = signal;
    frame.stop = &stop;
    record(coordinator, &frame);
}

/* The report comes first: a scheduler may kill all that is left of a job whose ranks have ended. */
void rw_abort_job(const struct rw_coordinator_plan *plan, int channel, const Rw__Report *report)
{
    rw_save_reports(report, plan->options->folder);
    rw_say("ending the job, as it hangs (--on-hang abort)");
    send(channel, "", 1, MSG_NOSIGNAL);
}

static void abort_job(struct coordinator *coordinator)
{
    coordinator->aborted = true;
    rw_analyst_hurry(coordinator->analyst);
    record_stop(coordinator, 0);
    struct rw_draft draft;
    rw_draft_init(&draft);
    rw_analyst_report(coordinator->analyst, &draft);
    release_room(coordinator);
    rw_abort_job(coordinator->plan, coordinator->channel, draft.report);
    rw_draft_clear(&draft);
    rw_server_end_job(coordinator->server);
}

/* Returns whether the job's status is known. */
static bool await_end(struct coordinator *coordinator, int *status)
{
    for (const Rw__Frame tick = RW__FRAME__INIT;;) {
        if (rw_server_poll(coordinator->server, TICK_NS / RW_MS, coordinator->channel)) {
            if (recv(coordinator->channel, status, sizeof(int), 0) != sizeof(int))
                return false;
            if (*status >= 0)
                return true;
            record_stop(coordinator, -*status);
        }
        if (rw_monotonic_ns() - coordinator->recorded_ns >= TICK_NS)
            record(coordinator, &tick);
        if (coordinator->plan->options->abort_on_hang && !coordinator->aborted &&
            rw_analyst_found_hang(coordinator->analyst))
            abort_job(coordinator);
    }
}

static void follow_job(struct coordinator *coordinator)
{
    Rw__Frame frame = RW__FRAME__INIT;
    Rw__JobEnd end = RW__JOB_END__INIT;
    bool known = await_end(coordinator, &end.exit_status);
    int64_t ended_ns = rw_monotonic_ns();
    for (int64_t now_ns = ended_ns; now_ns - ended_ns < LINGER_NS; now_ns = rw_monotonic_ns()) {
        bool expecting = rw_server_open_agents(coordinator->server)
                             ? now_ns - rw_max(ended_ns, coordinator->batch_ns) < QUIET_NS
                             : !coordinator->batch_ns && now_ns - ended_ns < FIRST_CONTACT_NS;
        if (!expecting)
            break;
        rw_server_poll(coordinator->server, 10, -1);
        heartbeat(coordinator);
    }
    frame.end = &end;
    if (known) /* else `run` was killed */
        record(coordinator, &frame);
}

static void deliver(struct coordinator *coordinator)
{
    rw_analyst_stop_threads(coordinator->analyst);
    while (rw_analyst_step(coordinator->analyst))
        heartbeat(coordinator);
    struct rw_draft draft;
    rw_draft_init(&draft);
    release_room(coordinator);
    rw_analyst_finish(coordinator->analyst, &draft);
    rw_note_cut(&draft);
    rw_journal_trim(coordinator->journal);
    rw_deliver(draft.report, coordinator->plan->options->folder);
    rw_live_finish(coordinator->live, draft.report);
    heartbeat(coordinator);
    rw_remember(coordinator->plan->options->state, draft.report, coordinator->plan->recording);
    rw_draft_clear(&draft);
}

void rw_outlive_job(void)
{
    static const int ignored[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                  SIGUSR2, SIGALRM, SIGPIPE, SIGXFSZ, SIGTTOU};
    for (size_t i = 0; i < RW_COUNT_OF(ignored); i++)
        signal(ignored[i], SIG_IGN);
}

Rw__SegmentStart rw_describe_run(const struct rw_coordinator_plan *plan, const char *addresses)
{
    Rw__SegmentStart start = RW__SEGMENT_START__INIT;
    start.job = (char *)plan->job;
    start.started_unix_s = time(NULL);
    start.carbon_g_per_kwh = (double)plan->options->carbon_g_per_kwh;
    start.hang_timeout_ns = plan->options->hang_timeout_ns;
    start.warm_up_steps = plan->options->warm_up_steps;
    start.max_steps = plan->options->max_steps;
    start.max_time_ns = plan->options->max_time_ns;
    start.command = rw_join_command(plan->options->operands);
    start.coordinator = (char *)addresses;
    start.prefix = (char *)rw_install_prefix();
    return start;
}

int rw_coordinate(const struct rw_coordinator_plan *plan, int channel)
{
    rw_outlive_job();

    struct coordinator coordinator = {.plan = plan, .channel = channel};
    struct rw_coordinator_ready ready = {0};
    listen_for_agents(&coordinator, &ready);
    char go; /* `run` can still find a reason not to start the job */
    if (send(channel, &ready, sizeof(ready), MSG_NOSIGNAL) < 0 || ready.error ||
        recv(channel, &go, 1, 0) != 1) {
        rw_server_destroy(coordinator.server);
        rw_live_finish(coordinator.live, NULL);
        return 1;
    }

    Rw__SegmentStart start = rw_describe_run(plan, ready.addresses);
    rw_live_start(coordinator.live, plan->recording, ready.addresses);
    coordinator.reserve = reserve_room(plan->recording);
    coordinator.journal =
        rw_journal_writer_create(plan->recording, &start, plan->options->max_journal_bytes);
    coordinator.analyst = rw_analyst_create(coordinator.journal, coordinator.live);
    Rw__Frame frame = RW__FRAME__INIT;
    frame.segment = &start;
    record(&coordinator, &frame);

    follow_job(&coordinator);
    rw_server_destroy(coordinator.server);
    deliver(&coordinator);
    rw_journal_writer_destroy(coordinator.journal);
    free(start.command);
    return 0;
}
