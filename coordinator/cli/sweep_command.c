/* rankwatch health -- LAUNCHER... */
#include "commands.h"
#include "fleet.h"
#include "folders.h"
#include "launch.h"
#include "say.h"
#include "sweep_launcher.h"
#include "sweep_socket.h"
#include "words.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

_Static_assert(RW_FLEET_PAST_SWEEPS <= RW_MAX_PAST_VALUES, "the past must fit");

/* The end of --timeout is for these: the probes leave, and what is left is ended. */
#define LEAVING_NS (600 * RW_MS)
#define STOPPING_NS (1400 * RW_MS)
#define REPORTING_NS (500 * RW_MS)
#define LEAST_TIMEOUT_S 5

#define GLANCE_MS 20

struct sweeper {
    const struct rw_options *options;
    struct rw_sweep_socket socket;
    struct rw_sweep_launcher launcher;
    struct rw_sweep *sweep;
    struct rw_fleet_past *past;
    sigset_t stops;
    int stopped_by;
};

static void send_to_probe(void *sweeper, uint64_t probe, Rw__ToProbe *message)
{
    rw_sweep_socket_send(&((struct sweeper *)sweeper)->socket, probe, message);
}

static void read_past(void *context, const char *const *hosts, const char *const *setups,
                      size_t count)
{
    struct sweeper *sweeper = context;
    struct rw_fleet_error error;
    if (!sweeper->options->state)
        return;
    sweeper->past = rw_fleet_past_read(sweeper->options->state, hosts, setups, count, &error);
    if (!sweeper->past)
        rw_say("warning: %s; the hosts are not judged by their past", error.text);
}

static size_t find_past(void *sweeper, const char *host, const char *figure, double *values)
{
    return rw_fleet_past_values(((struct sweeper *)sweeper)->past, host, figure, values);
}

static bool can_write_to(const char *folder)
{
    int result = rw_make_folders(folder);
    if (result == 0 && access(folder, W_OK) < 0)
        result = -errno;
    if (result < 0)
        rw_refuse_folder(folder, -result);
    return result == 0;
}

/* All that can be known to fail is tried first, so that no sweep is made in vain. */
static bool check_options(const struct rw_options *options, uint32_t *skipped)
{
    struct rw_fleet_error error;
    if (options->sweep_timeout_ns < LEAST_TIMEOUT_S * RW_SECOND)
        rw_say("--timeout must be at least %d seconds", LEAST_TIMEOUT_S);
    else if (options->skip && !rw_sweep_parse_skip(options->skip, skipped))
        rw_say("--skip is '%.200s', and must be some of " RW_SWEEP_PARTS ", with commas",
               options->skip);
    else if (options->network && !rw_sweep_is_network(options->network))
        rw_say("--network is '%.200s', and must be interfaces or subnets, such as ib0,10.1.0.0/16",
               options->network);
    else if (options->disk && (*options->disk != '/' || strlen(options->disk) >= PATH_MAX))
        rw_say("--disk is '%.200s', and must be a path from /, as each host starts in a folder of "
               "its own",
               options->disk);
    else if (rw_check_program(options->operands[0]))
        return false;
    else if (options->state && !rw_fleet_prepare(options->state, &error))
        rw_say("%s", error.text);
    else
        return !options->folder || can_write_to(options->folder);
    return false;
}

static void serve(struct sweeper *sweeper)
{
    rw_sweep_socket_serve(&sweeper->socket, sweeper->sweep, GLANCE_MS, sweeper->launcher.output);
    rw_launcher_watch(&sweeper->launcher, sweeper->sweep);
}

static void conduct(struct sweeper *sweeper)
{
    int64_t now_ns;
    do {
        /* After a pause of our own, what the probes said meanwhile comes first. */
        int64_t before_ns;
        do {
            before_ns = rw_monotonic_ns();
            serve(sweeper);
            now_ns = rw_monotonic_ns();
        } while (now_ns - before_ns > RW_SECOND);
        sweeper->stopped_by = sigtimedwait(&sweeper->stops, NULL, &(struct timespec){0, 0});
    } while (sweeper->stopped_by <= 0 && rw_sweep_advance(sweeper->sweep, now_ns));
    rw_sweep_end(sweeper->sweep, now_ns);
    while (sweeper->launcher.pid && rw_monotonic_ns() - now_ns < LEAVING_NS)
        serve(sweeper);
    rw_launcher_stop(&sweeper->launcher, rw_monotonic_ns() + STOPPING_NS);
}

static int deliver(const struct sweeper *sweeper, uint64_t id, int64_t began_unix_s)
{
    const struct rw_options *options = sweeper->options;
    struct rw_draft draft;
    rw_draft_init(&draft);
    Rw__Report *report = draft.report;
    bool made = rw_sweep_report(sweeper->sweep, &draft), kept = true;
    char *command = rw_join_command(options->operands);
    rw_make_printable(command);
    report->job->id = rw_draft_text(&draft, "sweep-%016" PRIx64, id);
    report->job->command = command;
    report->job->started = rw_draft_date(&draft, began_unix_s);

    struct rw_fleet_error error;
    if (options->state && report->n_hosts && sweeper->stopped_by <= 0 &&
        !rw_fleet_store(options->state, report->job->id, time(NULL), report, &error)) {
        rw_say("%s", error.text);
        kept = false;
    }
    int status = rw_health_deliver(options, report);
    for (size_t i = 0; i < report->n_gaps; i++)
        if (strcmp(report->gaps[i]->kind, RW_BAD_OPTION) == 0)
            rw_say("%s", report->gaps[i]->description);
    if (!made || !kept)
        status = RW_EXIT_USAGE;
    free(command);
    rw_draft_clear(&draft);
    return sweeper->stopped_by > 0 ? 128 + sweeper->stopped_by : status;
}

int rw_command_sweep(const struct rw_options *options)
{
    struct sweeper sweeper = {.options = options};
    char own_host[HOST_NAME_MAX + 1] = "";
    gethostname(own_host, sizeof(own_host) - 1);
    int64_t began_ns = rw_monotonic_ns(), began_unix_s = time(NULL);
    struct rw_sweep_config config = {.began_ns = began_ns,
                                     .deadline_ns = began_ns + options->sweep_timeout_ns -
                                                    LEAVING_NS - STOPPING_NS - REPORTING_NS,
                                     .folder = options->disk,
                                     .network = options->network,
                                     .own_host = own_host,
                                     .send = send_to_probe,
                                     .prepare_past = read_past,
                                     .past = find_past,
                                     .context = &sweeper};
    if (!check_options(options, &config.skipped))
        return RW_EXIT_USAGE;
    uint64_t random[2];
    if (getrandom(random, sizeof(random), 0) != sizeof(random)) {
        rw_say("cannot get random numbers: %s", strerror(errno));
        return RW_EXIT_USAGE;
    }
    config.secret = random[0];

    sigset_t inherited;
    sigemptyset(&sweeper.stops);
    static const int stops[] = {SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < RW_COUNT_OF(stops); i++) {
        struct sigaction action;
        if (sigaction(stops[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&sweeper.stops, stops[i]);
    }
    sigprocmask(SIG_BLOCK, &sweeper.stops, &inherited);

    int status = RW_EXIT_USAGE;
    char *hosts = rw_launcher_hosts(options->operands);
    config.host_list = hosts;
    if (rw_sweep_socket_open(&sweeper.socket, options) &&
        rw_launcher_start(&sweeper.launcher, options->operands, hosts, sweeper.socket.addresses,
                          &sweeper.socket.key, &inherited)) {
        signal(SIGPIPE, SIG_IGN);
        sweeper.sweep = rw_sweep_create(&config);
        conduct(&sweeper);
        status = deliver(&sweeper, random[1], began_unix_s);
    }
    rw_sweep_socket_close(&sweeper.socket);
    rw_sweep_destroy(sweeper.sweep);
    rw_fleet_past_destroy(sweeper.past);
    free(hosts);
    return status;
}
