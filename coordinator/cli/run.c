/* rankwatch run */
#include "commands.h"
#include "coordinator.h"
#include "delegate.h"
#include "environment.h"
#include "gate.h"
#include "history.h"
#include "job_key.h"
#include "launch.h"
#include "output.h"
#include "recording.h"
#include "replay.h"
#include "say.h"
#include "supervise.h"
#include "whole_file.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* A coordinator that gives no sign of life for this long after the job is frozen. */
#define SILENCE_NS (15 * RW_SECOND)

/* A signal this soon after the job's end was meant for the job. */
#define LATE_SIGNAL_NS (2 * RW_SECOND)

struct run {
    struct rw_coordinator_plan plan;
    struct rw_helper coordinator;
    Rw__JobEnd end;
    bool served;
};

static int coordinate(const void *pointer, int channel)
{
    const struct run *run = pointer;
    return (run->served ? rw_delegate : rw_coordinate)(&run->plan, channel);
}

static int report_from_journal(const void *pointer, int channel)
{
    struct run run = *(const struct run *)pointer;
    (void)channel;
    struct rw_draft draft;
    rw_draft_init(&draft);
    if (rw_replay(run.plan.recording, &run.end, &draft)) {
        rw_deliver(draft.report, run.plan.options->folder);
        rw_remember(run.plan.options->state, draft.report, run.plan.recording);
    }
    rw_draft_clear(&draft);
    return 0;
}

static bool write_key_file(const char *path, const char *key)
{
    struct stat status; /* root could otherwise put a file in the place of /dev/null */
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        rw_say("cannot write --key-file %s: it is no plain file", path);
        return false;
    }
    char *line = rw_format("%s\n", key);
    int result = rw_secret_replace(path, line, strlen(line), false);
    if (result < 0)
        rw_say("cannot write --key-file %s: %s", path, strerror(-result));
    free(line);
    return result == 0;
}

/* Starts the coordinator and sets the variables that lead to it. False after saying why not. */
static bool start_coordinator(struct run *run)
{
    const struct rw_options *options = run->plan.options;
    struct rw_coordinator_ready ready = {.error = ECHILD};
    if (!rw_helper_start(&run->coordinator, coordinate, run)) {
        rw_say("cannot start the coordinator: %s", strerror(errno));
        return false;
    }
    recv(run->coordinator.channel, &ready, sizeof(ready), 0);
    if (ready.error == ENOTSUP)
        rw_say(RW_NO_CURVE);
    else if (ready.error && ready.error != ECANCELED && options->port)
        rw_say("cannot listen on --port %" PRIu64 ": %s", options->port, strerror(ready.error));
    else if (ready.error && ready.error != ECANCELED)
        rw_say("cannot start the coordinator: %s", strerror(ready.error));
    if (ready.error ||
        (options->key_file && !run->served && !write_key_file(options->key_file, ready.key))) {
        rw_helper_join(&run->coordinator, false);
        return false;
    }
    send(run->coordinator.channel, "", 1, MSG_NOSIGNAL);

    rw_export(RW_ENV_COORDINATOR, ready.addresses);
    rw_export(RW_ENV_KEY, ready.key);
    rw_export(RW_ENV_JOB, run->plan.job);
    if (run->served) {
        char tag[RW_TAG_TEXT_BYTES];
        rw_job_tag_format(&run->plan.tag, tag);
        rw_export(RW_ENV_JOB_TAG, tag);
    } else {
        unsetenv(RW_ENV_JOB_TAG);
        unsetenv(RW_ENV_FORWARDED RW_ENV_JOB_TAG);
    }
    rw_export_capture_options(options);
    rw_hook_open_mpi();
    return true;
}

static void await_verdict(struct run *run)
{
    int channel = run->coordinator.channel;
    send(channel, &run->end.exit_status, sizeof(int), MSG_NOSIGNAL);
    int64_t ended_ns = rw_monotonic_ns(), heard_ns = ended_ns;
    bool stopped = false;
    for (char beat; !stopped && rw_monotonic_ns() - heard_ns < SILENCE_NS;) {
        if (poll(&(struct pollfd){.fd = channel, .events = POLLIN}, 1, 100) > 0) {
            if (recv(channel, &beat, 1, 0) <= 0)
                break;
            heard_ns = rw_monotonic_ns();
        }
        stopped = rw_asked_to_stop() && rw_monotonic_ns() - ended_ns > LATE_SIGNAL_NS;
    }
    if (rw_helper_join(&run->coordinator, true))
        return;
    if (run->served) {
        rw_say("%s before the report; the coordinator at %s keeps the job",
               stopped ? "stopped" : "warning: rankwatch failed", run->plan.options->coordinator);
        return;
    }
    if (stopped) {
        rw_say("stopped before the report; `rankwatch report %s` makes it", run->plan.recording);
        return;
    }
    rw_say("warning: the coordinator failed; the report has what reached the journal");
    struct rw_helper replayer;
    if (rw_helper_start(&replayer, report_from_journal, run))
        rw_helper_join(&replayer, false);
}

static uint64_t draw_id(void)
{
    uint64_t random;
    if (getrandom(&random, sizeof(random), 0) != sizeof(random))
        random = rw_mix(getpid(), rw_clock_ns(CLOCK_REALTIME));
    return random;
}

static bool is_variable(const char *name, const char *value)
{
    const char *text = getenv(name);
    return text && value >= text && value <= text + strlen(text);
}

/* The variable may be an outer run's own coordinator, or say where `exec` will find this one. */
static bool is_served(const struct rw_options *options)
{
    if (!options->coordinator || !is_variable(RW_ENV_COORDINATOR, options->coordinator))
        return options->coordinator != NULL;
    return !options->port &&
           (!rw_is_nested(options->coordinator) || getenv(RW_ENV_FORWARDED RW_ENV_JOB_TAG));
}

/* False after saying which options do not go together. */
static bool check_options(const struct rw_options *options, bool served)
{
    bool address = options->address && !is_variable("RANKWATCH_ADDRESS", options->address);
    if (served && (address || (options->port && !getenv("RANKWATCH_PORT"))))
        rw_say("--%s is for a coordinator that `run` starts, and with --coordinator it starts none",
               address ? "address" : "port");
    else if (served && options->publish && !options->insecure &&
             strncmp(options->publish, "ipc://", strlen("ipc://")) != 0)
        rw_say("with --coordinator, --publish must be ipc://PATH, as there is no job's key to "
               "guard a port with");
    else if (!served && options->key_file && rw_is_client_key_file(options->key_file))
        rw_say("--key-file %s is a client's key from `keygen`, and without --coordinator `run` "
               "would write over it; give --coordinator HOST:PORT, or another file",
               options->key_file);
    else
        return true;
    return false;
}

/* It is a job of its own, whatever it is called, unless Slurm has requeued it. */
static struct rw_job_tag tag_run(const struct rw_options *options)
{
    bool inherited = is_variable(RW_ENV_JOB, options->job) && getenv(RW_ENV_FORWARDED RW_ENV_JOB);
    struct rw_job_tag found = rw_job_identify(environ, inherited ? NULL : options->job);
    struct rw_job_tag tag = {
        .source = RW_SOURCE_RUN, .launch = draw_id(), .allocation = found.allocation};
    tag.family = tag.allocation ? rw_mix_text(rw_mix(found.family, tag.allocation), RW_SOURCE_RUN)
                                : tag.launch;
    tag.requeues = found.requeues;
    snprintf(tag.name, sizeof(tag.name), "%s",
             strcmp(found.source, RW_SOURCE_HOST) ? found.name : basename(options->operands[0]));
    return tag;
}

int rw_command_run(const struct rw_options *options)
{
    int status = rw_check_program(options->operands[0]);
    if (status)
        return status;
    if (!rw_install_prefix_usable()) {
        rw_say("warning: the path %s has a character that the loader or a shell would misread; the "
               "job runs as usual, unwatched",
               rw_install_prefix());
        rw_become(NULL, options->operands);
    }
    struct run run = {
        .plan = {.options = options, .addresses = rw_addresses_find(options->address)},
        .end = RW__JOB_END__INIT};
    run.served = is_served(options);
    if (!check_options(options, run.served))
        return RW_EXIT_USAGE;
    char *problem = run.served ? rw_find_key(options, options->coordinator, &run.plan.key) : NULL;
    if (problem) {
        rw_say("warning: %s; the job runs as usual, unwatched", problem);
        free(problem);
        rw_become(NULL, options->operands);
    }
    if (run.served)
        run.plan.tag = tag_run(options);
    if (!run.served && options->address && run.plan.addresses.count == 0)
        return rw_refuse_address(options->address);
    char *recording;
    int result = rw_recording_create(options->folder, &recording);
    if (result < 0)
        return rw_refuse_folder(options->folder, -result);
    run.plan.recording = recording;
    snprintf(run.plan.job, sizeof(run.plan.job), "%016" PRIx64, draw_id());
    if (!start_coordinator(&run)) {
        rmdir(recording);
        free(recording);
        return RW_EXIT_USAGE;
    }

    status = rw_supervise("--tell", options->operands, &run.coordinator, options->abort_on_hang);
    run.end.exit_status = rw_exit_status(status);
    await_verdict(&run);
    free(recording);
    return rw_end_like_job(status);
}
