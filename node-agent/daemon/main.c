/* rankwatch-agent: publishes the events of one job's ranks on this host. rankwatch-wrap starts it,
 * and it ends when the last process that called on it has. */
#include "clients.h"
#include "environment.h"
#include "host.h"
#include "interfaces.h"
#include "link.h"
#include "nvml.h"
#include "samplers.h"
#include "tagger.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <unistd.h>

/* Rings are drained this often, and sooner after a drain that found them filling fast. Each wake-up
 * takes a core from a rank for a moment. */
#define DRAIN_NS (10 * RW_MS)
#define BUSY_DRAIN_NS (3 * RW_MS)
#define BUSY_EVENTS 50000
#define IDLE_NS (20 * RW_MS)

/* For processes that have never come near filling a ring. See RW_RING_EVENTS_DEFAULT. */
#define STEADY_DRAIN_NS (20 * RW_MS)

/* For processes that record only from Python, and little. */
#define CALM_DRAIN_NS (100 * RW_MS)
#define CALM_EVENTS 2000

/* One drain of all processes reads no more, so that a batch stays below RW_MAX_BATCH_BYTES. */
#define DRAIN_EVENTS (1U << 19)

#define BATCH_EVENTS (1U << 16)

/* At the end, how long to wait for a coordinator that has stopped acknowledging, and for one that
 * never answered (counted from the agent's start). */
#define LAST_ACK_NS (3 * RW_SECOND)
#define FIRST_ANSWER_NS RW_SECOND

/* The same for `serve`, which may be restarting. */
#define STANDING_LAST_ACK_NS (30 * RW_SECOND)

/* A rank of a job that is ended for a hang has this long to act on SIGTERM. */
#define GRACE_NS (3 * RW_SECOND)

#define KEPT_BYTES (16 << 20)

struct agent {
    struct rw_link *link;
    struct rw_clients clients;
    struct rw_tagger tagger;
    struct rw_samplers samplers;
    bool samples_gpus;
    struct rw_host_sampler host;
    struct rw_interfaces interfaces;
    struct rw_timebase timebase;
    struct rw_arena arena; /* the batch being built */
    struct utsname system;
    size_t batch_events;
    size_t notices_sent;
    int64_t batch_due_ns;
    int64_t started_ns;
    int64_t told_to_end_ns;
};

static bool has_ended(const struct rw_client *client)
{
    return client->dead && !rw_process_behind(client->process);
}

static uint64_t publish(struct agent *agent, bool last)
{
    struct rw_clients *clients = &agent->clients;
    struct rw_arena *arena = &agent->arena;
    Rw__BatchBody body = RW__BATCH_BODY__INIT;
    body.host = rw_host_name(agent->system.nodename);

    int64_t progress_ns = 0;
    bool leaving = true;
    body.processes = rw_arena_alloc(arena, clients->list.count * sizeof(Rw__Process *));
    for (size_t i = 0; i < clients->list.count; i++) {
        struct rw_client *client = &clients->list.items[i];
        if (!client->process)
            continue;
        rw_process_set_hang_timeout(client->process, rw_link_hang_timeout_ns(agent->link));
        Rw__Process *message = rw_process_take(client->process, has_ended(client), arena);
        rw_process_abridge(client->process, message, rw_link_segment(agent->link), arena);
        body.processes[body.n_processes++] = message;
        progress_ns = rw_max(progress_ns, rw_process_vitals(client->process)->progress_ns);
        leaving &= client->dead || rw_process_exiting(client->process);
    }
    rw_link_set_leaving(agent->link, leaving);
    rw_link_set_quiet(agent->link, progress_ns ? rw_monotonic_ns() - progress_ns : 0);
    if (agent->samples_gpus)
        rw_samplers_attach(&agent->samplers, &body, clients, arena);
    rw_host_attach(&agent->host, &body, arena);
    rw_interfaces_attach(&agent->interfaces, &body, arena);
    body.notices = rw_arena_alloc(arena, RW_MAX_NOTICES * sizeof(Rw__Notice *));
    for (; agent->notices_sent < clients->notice_count; agent->notices_sent++) {
        Rw__Notice notice = RW__NOTICE__INIT;
        notice.code = clients->notices[agent->notices_sent].notice;
        notice.text = clients->notices[agent->notices_sent].text;
        body.notices[body.n_notices++] = rw_arena_copy(arena, &notice, sizeof(notice));
    }
    uint64_t number = rw_link_publish(agent->link, &body, last, arena);

    for (size_t i = 0; i < clients->list.count; i++) {
        struct rw_client *client = &clients->list.items[i];
        if (client->process && has_ended(client)) {
            rw_process_destroy(client->process);
            client->process = NULL;
        } else if (client->process && !client->exit_batch && rw_process_exiting(client->process) &&
                   !rw_process_behind(client->process)) {
            client->exit_batch = number;
        }
    }
    rw_arena_clear(arena);
    agent->batch_events = 0;
    agent->batch_due_ns = rw_monotonic_ns() + rw_link_interval_ns(agent->link);
    return number;
}

/* Drains every process, publishes if it is time to, and returns how long to sleep. */
static int64_t drain(struct agent *agent)
{
    struct rw_anchor now = rw_anchor_now();
    rw_timebase_add(&agent->timebase, now);
    bool alive = rw_link_alive(agent->link);
    /* The first batch decides whose job this is. */
    bool urgent = agent->notices_sent < agent->clients.notice_count &&
                  (agent->clients.processes_seen || !rw_job_tag_is_open(&agent->tagger.tag));
    /* Uneven, so that glances do not keep to one phase of the step. */
    int64_t calm_ns = CALM_DRAIN_NS - (int64_t)(rw_mix(0, now.ns) % (CALM_DRAIN_NS / 2));
    int64_t sleep_ns = agent->clients.processes_seen ? calm_ns : IDLE_NS;
    for (size_t i = 0; i < agent->clients.list.count; i++) {
        struct rw_client *client = &agent->clients.list.items[i];
        if (client->socket >= 0)
            sleep_ns = rw_min(sleep_ns, IDLE_NS);
        if (!client->process)
            continue;
        size_t events = rw_process_drain(client->process, &agent->timebase, now,
                                         DRAIN_EVENTS / agent->clients.list.count, &agent->arena);
        agent->batch_events += events;
        urgent |= client->dead || (rw_process_exiting(client->process) && !client->exit_batch) ||
                  now.ns >= agent->batch_due_ns;
        if (events >= CALM_EVENTS || rw_process_hurried(client->process))
            sleep_ns = rw_min(sleep_ns, events >= BUSY_EVENTS                ? BUSY_DRAIN_NS
                                        : rw_process_steady(client->process) ? STEADY_DRAIN_NS
                                                                             : DRAIN_NS);
        if (rw_process_behind(client->process))
            sleep_ns = 0;
        rw_process_allow_exit(client->process,
                              !alive || (client->exit_batch &&
                                         client->exit_batch <= rw_link_acknowledged(agent->link)));
    }
    if (urgent || agent->batch_events >= BATCH_EVENTS)
        publish(agent, false);
    return sleep_ns;
}

/* A launcher may not reach ranks on other hosts, or those that are stopped. */
static void end_ranks(struct agent *agent)
{
    if (!agent->told_to_end_ns) {
        agent->told_to_end_ns = rw_monotonic_ns();
        rw_clients_signal(&agent->clients, SIGTERM);
    } else if (rw_monotonic_ns() - agent->told_to_end_ns > GRACE_NS) {
        rw_clients_signal(&agent->clients, SIGKILL);
    }
}

static void finish(struct agent *agent)
{
    bool has_news = agent->clients.processes_seen || agent->clients.notice_count;
    while (has_news && !rw_link_established(agent->link) &&
           rw_monotonic_ns() < agent->started_ns + FIRST_ANSWER_NS)
        rw_link_wait(agent->link, rw_monotonic_ns() + IDLE_NS, -1);
    if (!has_news || !rw_link_established(agent->link))
        return;

    uint64_t last = publish(agent, true), acknowledged = 0;
    int64_t patience_ns = rw_link_standing(agent->link) ? STANDING_LAST_ACK_NS : LAST_ACK_NS;
    int64_t deadline_ns = rw_monotonic_ns() + patience_ns;
    while (acknowledged < last && rw_monotonic_ns() < deadline_ns) {
        rw_link_wait(agent->link, rw_monotonic_ns() + IDLE_NS, -1);
        if (rw_link_acknowledged(agent->link) > acknowledged)
            deadline_ns = rw_monotonic_ns() + patience_ns;
        acknowledged = rw_link_acknowledged(agent->link);
    }
}

/* For `doctor`: prints how many GPUs NVML sees, or why it sees none. */
static int count_gpus(void)
{
    unsigned gpus = 0;
    const char *trouble = rw_nvml_count(&gpus);
    if (trouble)
        puts(trouble);
    else
        printf("%u\n", gpus);
    return trouble != NULL;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--gpus") == 0)
        return count_gpus();
    const char *addresses = getenv(RW_ENV_COORDINATOR), *key_text = getenv(RW_ENV_KEY);
    const char *job = getenv(RW_ENV_JOB);
    int listening = 0;
    struct rw_key key;
    if (getsockopt(RW_AGENT_LISTENER_FD, SOL_SOCKET, SO_ACCEPTCONN, &listening,
                   &(socklen_t){sizeof(listening)}) < 0 ||
        !listening || !addresses || !key_text || rw_key_parse(&key, key_text) < 0) {
        fputs("rankwatch-agent: `rankwatch run` and `rankwatch exec` start this program\n", stderr);
        return 2;
    }
    /* A scheduler signals all of a job's processes; the agent stays to report how the ranks end. */
    static const int ignored[] = {SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGPIPE};
    for (size_t i = 0; i < RW_COUNT_OF(ignored); i++)
        signal(ignored[i], SIG_IGN);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});

    /* Returning each batch's memory to the kernel would cost a page fault for every 500 events. */
    mallopt(M_MMAP_THRESHOLD, KEPT_BYTES);
    mallopt(M_TRIM_THRESHOLD, KEPT_BYTES);

    static struct agent agent = {.clients.listener = RW_AGENT_LISTENER_FD};
    agent.clients.alarm = rw_clients_alarm(agent.clients.listener);
    agent.started_ns = rw_monotonic_ns();
    rw_timebase_add(&agent.timebase, rw_anchor_now());
    uname(&agent.system);
    agent.samples_gpus = !rw_gpu_part_off(getenv(RW_ENV_NO_GPU), "nvml");
    agent.link = rw_link_create(addresses, job ? job : "", &key);
    if (!agent.link)
        return 1;
    rw_tagger_init(&agent.tagger);
    if (agent.tagger.known)
        rw_link_set_tag(agent.link, &agent.tagger.tag, agent.tagger.command);

    for (;;) {
        rw_clients_update(&agent.clients, rw_link_established(agent.link));
        if (rw_tagger_update(&agent.tagger, &agent.clients))
            rw_link_set_tag(agent.link, &agent.tagger.tag, agent.tagger.command);
        int64_t sleep_ns = drain(&agent);
        if (agent.clients.list.count == 0)
            break;
        if (rw_link_told_to_end(agent.link))
            end_ranks(&agent);
        rw_link_wait(agent.link, rw_monotonic_ns() + sleep_ns,
                     agent.clients.starved ? -1 : agent.clients.alarm);
    }
    close(agent.clients.listener); /* a later launch starts a new agent */
    finish(&agent);
    rw_link_destroy(agent.link);
    if (!rw_samplers_stop(&agent.samplers))
        _exit(0);
    return 0;
}
