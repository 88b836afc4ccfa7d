/* rankwatch serve */
#include "addresses.h"
#include "commands.h"
#include "environment.h"
#include "fleet.h"
#include "keeper.h"
#include "say.h"
#include "serve_web.h"
#include "state.h"
#include "words.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

struct serve {
    const struct rw_options *options;
    struct rw_serve_plan plan;
    struct rw_state state;
    struct rw_addresses addresses;
    char *keys;
    struct rw_keyring keyring;
    struct rw_catalog catalog;
    struct rw_desk desk;
    struct rw_router *router;
    struct rw_web *web;
    struct rw_keeper *keeper;
    RW_VECTOR(char *) variables; /* of the analysts */
    int signals;
};

/* Takes `problem`, and returns whether there is none. */
static bool check(char *problem)
{
    bool sound = !problem;
    if (problem)
        rw_say("%s", problem);
    free(problem);
    return sound;
}

static bool load_keys(struct serve *serve)
{
    const struct rw_options *options = serve->options;
    if (options->insecure) {
        rw_say("warning: with --insecure, whoever reaches the port can read and add jobs");
        return true;
    }
    serve->keys = options->keys ? rw_strdup(options->keys) : rw_format("%s/keys", options->state);
    bool made = false;
    if (!options->keys && access(serve->keys, F_OK) < 0 && errno == ENOENT &&
        !check(rw_keyring_add(serve->keys, (char *[]){RW_FIRST_CLIENT}, 1, &made)))
        return false;
    if (made)
        rw_say("made the keys; give jobs --key-file %s/" RW_FIRST_CLIENT ".key, or a copy",
               serve->keys);
    serve->desk.keyring = &serve->keyring;
    return check(rw_keyring_open(&serve->keyring, serve->keys, &serve->plan));
}

static bool listen_for_jobs(struct serve *serve)
{
    const struct rw_options *options = serve->options;
    struct rw_router_config config = {
        .address = options->address ? serve->addresses.items[0] : NULL,
        .ipv6 = serve->addresses.items[0][0] == '[',
        /* Jobs that are running know only the last one. */
        .port = options->port ? (int)options->port : (int)(serve->state.card.port & UINT16_MAX),
        .secret = options->insecure ? NULL : serve->keyring.secret,
        .admits = rw_desk_admits,
        .answer = rw_desk_answer,
        .context = &serve->desk};
    int result = rw_router_create(&config, &serve->router);
    if (result < 0 && !options->port) {
        config.port = 0;
        result = rw_router_create(&config, &serve->router);
    }
    if (result < 0)
        rw_say("cannot listen on --port %" PRIu64 ": %s", options->port, strerror(-result));
    return result == 0;
}

/* An analyst leaves word for `top` of how to reach its job. */
static bool start_keeper(struct serve *serve, const char *addresses)
{
    char key[RW_KEY_TEXT_BYTES];
    rw_key_format(&serve->keyring.own, key);
    RW_PUSH(serve->variables, rw_format(RW_ENV_KEY "=%s", key));
    RW_PUSH(serve->variables, rw_format(RW_ENV_COORDINATOR "=%s", addresses));
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, "RANKWATCH_", strlen("RANKWATCH_")) != 0)
            RW_PUSH(serve->variables, rw_strdup(*entry));
    RW_PUSH(serve->variables, NULL);
    serve->keeper = rw_keeper_start(&serve->plan, &serve->catalog, serve->variables.items);
    if (!serve->keeper)
        rw_say("cannot start a thread: %s", strerror(errno));
    return serve->keeper != NULL;
}

/* For a service of Type=notify. */
static void tell_systemd(const char *text)
{
    const char *name = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!name || !*name || strlen(name) >= sizeof(address.sun_path))
        return;
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", name);
    if (*name == '@')
        address.sun_path[0] = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    sendto(fd, text, strlen(text), MSG_NOSIGNAL, (struct sockaddr *)&address,
           offsetof(struct sockaddr_un, sun_path) + strlen(name));
    close(fd);
}

/* A browser cannot open the address that stands for all, so one of them is named. */
static void say_ready(const struct serve *serve, const char *addresses)
{
    const char *url = rw_web_url(serve->web), *host = serve->addresses.items[0];
    bool four = strstr(url, "//0.0.0.0:") != NULL;
    if (four || strstr(url, "//[::]:"))
        rw_say("ready for jobs at %s; the pages are at http://%s%s", addresses,
               four && *host == '[' ? "127.0.0.1" : host, strrchr(url, ':'));
    else
        rw_say("ready for jobs at %s; the pages are at %s", addresses, url);
}

static bool start(struct serve *serve)
{
    const struct rw_options *options = serve->options;
    if (!rw_catalog_init(&serve->catalog) || serve->signals < 0)
        return check(rw_format("cannot start: %s", strerror(errno)));
    if (!load_keys(serve))
        return false;
    rw_desk_recover(&serve->desk, &serve->plan);
    if (!listen_for_jobs(serve))
        return false;
    char *problem = NULL;
    serve->web =
        rw_web_start(&(struct rw_web_plan){options->http, options->token_file, options->since_ns,
                                           rw_serve_web_source(&serve->desk)},
                     &problem);
    if (!serve->web)
        return check(problem);
    int port = rw_router_port(serve->router);
    char addresses[RW_ADDRESS_LIST_BYTES];
    rw_addresses_format(&serve->addresses, port, addresses);
    if (!start_keeper(serve, addresses) ||
        !rw_state_announce(&serve->state, &serve->plan, port, rw_web_url(serve->web)))
        return false;
    say_ready(serve, addresses);
    tell_systemd("READY=1");
    return true;
}

static void work(struct serve *serve)
{
    for (int64_t tick_ns = 0;;) {
        if (rw_monotonic_ns() >= tick_ns) {
            rw_desk_tick(&serve->desk);
            rw_state_note_clock(&serve->state, &serve->plan);
            tick_ns = rw_monotonic_ns() + RW_DESK_TICK_MS * RW_MS;
        }
        int timeout_ms = serve->desk.jobs.count ? RW_DESK_TICK_MS : 10 * RW_DESK_TICK_MS;
        if (rw_router_poll(serve->router, timeout_ms, serve->signals))
            break;
    }
    tell_systemd("STOPPING=1");
    size_t running = serve->desk.jobs.count;
    if (running)
        rw_say("stopping; the next start takes up the %zu running job%s", running,
               rw_plural(running));
    else
        rw_say("stopping");
}

static void stop(struct serve *serve)
{
    rw_router_destroy(serve->router);
    rw_web_stop(serve->web);
    rw_keeper_stop(serve->keeper);
    rw_desk_clear(&serve->desk);
    rw_catalog_clear(&serve->catalog);
    rw_keyring_clear(&serve->keyring);
    rw_state_close(&serve->state, &serve->plan);
    for (size_t i = 0; i < serve->variables.count; i++)
        free(serve->variables.items[i]);
    free(serve->variables.items);
    free(serve->keys);
}

/* Threads and analysts inherit the mask, so a signal to them all ends them in order. */
static int take_signals(void)
{
    static const int ignored[] = {SIGHUP, SIGPIPE, SIGXFSZ, SIGUSR1, SIGUSR2};
    for (size_t i = 0; i < RW_COUNT_OF(ignored); i++)
        signal(ignored[i], SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    sigprocmask(SIG_BLOCK, &stops, NULL);
    return signalfd(-1, &stops, SFD_CLOEXEC);
}

int rw_command_serve(const struct rw_options *options)
{
    if (!options->state) {
        rw_say("serve needs --state DIR, the folder in which it keeps the jobs");
        return RW_EXIT_USAGE;
    }
    struct serve serve = {.options = options,
                          .plan = {.state = options->state,
                                   .max_jobs = options->max_jobs,
                                   .job_timeout_ns = options->job_timeout_ns,
                                   .max_age_ns = options->max_age_ns,
                                   .max_disk_bytes = options->max_disk_bytes,
                                   .max_journal_bytes = options->max_journal_bytes,
                                   .hang_timeout_ns = options->hang_timeout_ns,
                                   .carbon_g_per_kwh = options->carbon_g_per_kwh,
                                   .say = rw_say},
                          .addresses = rw_addresses_find(options->address),
                          .desk = {.plan = &serve.plan, .catalog = &serve.catalog}};
    if (options->address && serve.addresses.count == 0)
        return rw_refuse_address(options->address);
    struct rw_fleet_error error;
    if (!rw_fleet_prepare(options->state, &error)) {
        rw_say("%s", error.text);
        return RW_EXIT_USAGE;
    }
    if (!rw_state_open(&serve.state, &serve.plan))
        return RW_EXIT_USAGE;
    serve.signals = take_signals();
    bool started = start(&serve);
    if (started)
        work(&serve);
    stop(&serve);
    return started ? 0 : RW_EXIT_USAGE;
}
