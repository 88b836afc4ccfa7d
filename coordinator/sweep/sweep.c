/* The probes' comings and goings, and the course of a sweep. */
#include "bounds.h"
#include "codec.h"
#include "state.h"
#include "stats.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* After the latest probe, the sweep begins without the rest, and in the end gives up on them. */
#define GATHERING_NS (1500 * RW_MS)
#define LATECOMERS_NS (10 * RW_SECOND)

/* Readings that settle a doubt are this far apart, so that no one burst of load spoils them all. */
#define SPACING_NS (400 * RW_MS)
#define PLANNING_NS (100 * RW_MS)

#define LEAST_PAST_VALUES 3

struct rw_sweep *rw_sweep_create(const struct rw_sweep_config *config)
{
    struct rw_sweep *sweep = rw_calloc(1, sizeof(*sweep));
    sweep->config = *config;
    sweep->now_ns = config->began_ns;
    return sweep;
}

void rw_sweep_destroy(struct rw_sweep *sweep)
{
    if (!sweep)
        return;
    RW_EACH_HOST (sweep, host) {
        free(host->members.items);
        free(host->trials.items);
        free(host->gpus.items);
    }
    rw_map_clear(&sweep->members, free);
    rw_map_clear(&sweep->machines, free);
    rw_map_clear(&sweep->by_name, free);
    for (size_t i = 0; i < sweep->first_lines.count; i++)
        free(sweep->first_lines.items[i]);
    free(sweep->first_lines.items);
    free(sweep->daemons.items);
    free(sweep->notices.items);
    free(sweep->hosts.items);
    free(sweep->jobs.items);
    rw_arena_clear(&sweep->arena);
    free(sweep);
}

char *rw_sweep_text(struct rw_sweep *sweep, const char *text)
{
    if (!text)
        return NULL;
    char *printable = rw_printable(text, RW_MAX_TEXT_BYTES);
    char *kept = rw_arena_text(&sweep->arena, printable);
    free(printable);
    return kept;
}

struct rw_swept *rw_sweep_find(const struct rw_sweep *sweep, const char *name)
{
    return rw_map_get(&sweep->by_name, rw_mix_text(0, name));
}

struct rw_trial rw_blank_trial(enum rw_task task, uint32_t round)
{
    struct rw_trial trial = {.task = task, .outcome = RW_OUTCOME_DONE, .round = round};
    for (int measure = 0; measure < RW_MEASURE_COUNT; measure++)
        trial.merits[measure] = NAN;
    return trial;
}

static void *copy(struct rw_sweep *sweep, const void *data, size_t bytes)
{
    return bytes ? rw_arena_copy(&sweep->arena, data, bytes) : NULL;
}

/* Only a host's first probe needs its interfaces, and only the sweep's first its list of hosts. */
static Rw__ProbeHello *keep_hello(struct rw_sweep *sweep, const Rw__ProbeHello *given)
{
    Rw__ProbeHello *hello = copy(sweep, given, sizeof(*given));
    char **texts[] = {&hello->host, &hello->machine,  &hello->processor,       &hello->network,
                      &hello->rdma, &hello->gpu_view, &hello->network_variable};
    for (size_t i = 0; i < RW_COUNT_OF(texts); i++)
        *texts[i] = rw_sweep_text(sweep, *texts[i]);
    hello->host_list = given->host_list && !sweep->hosts.count
                           ? copy(sweep, given->host_list, strlen(given->host_list) + 1)
                           : NULL;
    if (hello->host_list)
        sweep->config.host_list = hello->host_list;
    if (rw_sweep_find(sweep, hello->host))
        hello->n_interfaces = 0;
    hello->interfaces =
        copy(sweep, given->interfaces, hello->n_interfaces * sizeof(Rw__ProbeInterface *));
    for (size_t i = 0; i < hello->n_interfaces; i++) {
        Rw__ProbeInterface *interface = copy(sweep, given->interfaces[i], sizeof(*interface));
        interface->name = rw_sweep_text(sweep, interface->name);
        interface->adapter = rw_sweep_text(sweep, interface->adapter);
        interface->address = rw_sweep_text(sweep, interface->address);
        hello->interfaces[i] = interface;
    }
    return hello;
}

static int by_name(const void *left, const void *right)
{
    return strverscmp((*(struct rw_swept *const *)left)->name,
                      (*(struct rw_swept *const *)right)->name);
}

static struct rw_swept *add_host(struct rw_sweep *sweep, const Rw__ProbeHello *hello)
{
    struct rw_swept *host = rw_calloc(1, sizeof(*host));
    host->name = hello->host;
    host->hello = hello;
    host->machine = rw_map_get(&sweep->machines, rw_mix_text(0, hello->machine));
    if (!host->machine) {
        host->machine = rw_calloc(1, sizeof(*host->machine));
        rw_map_put(&sweep->machines, rw_mix_text(0, hello->machine), host->machine);
    }
    host->machine->hosts++;
    rw_map_put(&sweep->by_name, rw_mix_text(0, host->name), host);
    RW_PUSH(sweep->hosts, host);
    return host;
}

/* A link's speed is left out: that it falls is what the past should show. */
static void settle(struct rw_sweep *sweep, struct rw_swept *host)
{
    rw_attach_to_network(sweep, host);
    const char *texts[] = {host->hello->processor, sweep->config.folder,
                           host->interface ? host->interface->name : NULL, host->hello->gpu_view};
    uint64_t digest = rw_mix(RW_SWEEP_VERSION, host->hello->cores);
    for (size_t i = 0; i < RW_COUNT_OF(texts); i++)
        digest = rw_mix_text(rw_mix(digest, i), texts[i]);
    snprintf(host->setup, sizeof(host->setup), "%016" PRIx64, digest);
}

static struct rw_member *admit(struct rw_sweep *sweep, const Rw__FromProbe *message)
{
    struct rw_member *member = rw_calloc(1, sizeof(*member));
    member->id = message->probe;
    member->hello = keep_hello(sweep, message->hello);
    member->host = rw_sweep_find(sweep, member->hello->host);
    if (!member->host) {
        member->host = add_host(sweep, member->hello);
        if (sweep->begun) {
            settle(sweep, member->host);
            qsort(sweep->hosts.items, sweep->hosts.count, sizeof(struct rw_swept *), by_name);
        }
    }
    RW_PUSH(member->host->members, member);
    rw_map_put(&sweep->members, member->id, member);
    sweep->expected_ranks =
        (uint32_t)rw_max(sweep->expected_ranks, rw_min(member->hello->ranks, RW_MAX_SWEPT_RANKS));
    sweep->arrived_ns = sweep->now_ns;
    return member;
}

/* No message arrives before it was sent. Bounds that cross show that a clock was set. */
static void bound_clock(struct rw_swept *host, const Rw__FromProbe *message, int64_t wall_ns)
{
    int64_t least_ns, most_ns = message->ahead_at_most_ns, far_ns = (int64_t)RW_MAX_TIME_NS;
    if (!message->has_ahead_at_most_ns ||
        __builtin_sub_overflow(message->wall_ns, wall_ns, &least_ns) || least_ns > most_ns ||
        least_ns < -far_ns || most_ns > far_ns)
        return;
    bool agree =
        host->clocked && least_ns <= host->ahead_at_most_ns && most_ns >= host->ahead_at_least_ns;
    host->ahead_at_least_ns = agree ? rw_max(least_ns, host->ahead_at_least_ns) : least_ns;
    host->ahead_at_most_ns = agree ? rw_min(most_ns, host->ahead_at_most_ns) : most_ns;
    host->clocked = true;
}

void rw_sweep_hear(struct rw_sweep *sweep, const Rw__FromProbe *message, int64_t now_ns,
                   int64_t wall_ns)
{
    struct rw_member *member = rw_map_get(&sweep->members, message->probe);
    bool foreign = message->version != RW_SWEEP_VERSION;
    sweep->other_version |= foreign;
    if (!sweep->ended && !foreign) {
        sweep->now_ns = now_ns;
        if (!member && message->hello && sweep->members.count < RW_MAX_SWEPT_RANKS)
            member = admit(sweep, message);
    }
    if (!member || sweep->ended) {
        Rw__ToProbe answer = RW__TO_PROBE__INIT;
        answer.has_dismissed = answer.dismissed = sweep->ended || message->hello;
        sweep->config.send(sweep->config.context, message->probe, &answer);
        return;
    }
    member->heard_ns = now_ns;
    member->left |= message->leaving;
    bound_clock(member->host, message, wall_ns);
    rw_take_progress(sweep, member, message->worked_ns);
    if (message->result)
        rw_take_result(sweep, member, message->result);
    rw_tell(sweep, member);
}

void rw_sweep_launcher_ended(struct rw_sweep *sweep, int status, int64_t now_ns)
{
    if (sweep->ended)
        return;
    sweep->launcher_ended = true;
    sweep->launcher_status = status;
    sweep->launcher_ended_ns = now_ns;
}

static void recall(struct rw_sweep *sweep)
{
    const struct rw_sweep_config *config = &sweep->config;
    size_t count = sweep->hosts.count;
    const char **texts = rw_calloc(2 * count, sizeof(*texts));
    for (size_t i = 0; i < count; i++) {
        texts[i] = sweep->hosts.items[i]->name;
        texts[count + i] = sweep->hosts.items[i]->setup;
    }
    if (config->prepare_past)
        config->prepare_past(config->context, texts, texts + count, count);
    free(texts);
    RW_EACH_HOST (sweep, host) {
        for (int measure = 0; config->past && measure < RW_MEASURE_COUNT; measure++) {
            double values[RW_MAX_PAST_VALUES];
            size_t found =
                config->past(config->context, host->name, rw_measure_rules[measure].field, values);
            double median = found >= LEAST_PAST_VALUES ? rw_median(values, found) : 0;
            if (median > 0 && isfinite(median))
                host->ratings[measure].own_past = rw_merit(measure, median);
        }
    }
}

static void begin(struct rw_sweep *sweep)
{
    sweep->begun = true;
    qsort(sweep->hosts.items, sweep->hosts.count, sizeof(struct rw_swept *), by_name);
    rw_choose_network(sweep);
    RW_EACH_HOST (sweep, host)
        settle(sweep, host);
    recall(sweep);
}

static bool awaits_ranks(const struct rw_sweep *sweep, int64_t patience_ns)
{
    return !sweep->launcher_ended && sweep->now_ns - sweep->arrived_ns < patience_ns &&
           sweep->members.count + sweep->ended_probes < sweep->expected_ranks;
}

/* So that one that froze or died in the last moments is not passed. */
static bool awaits_word(const struct rw_sweep *sweep)
{
    size_t cursor = 0;
    for (const struct rw_member *member; (member = rw_map_next(&sweep->members, &cursor));)
        if (!member->left && !member->host->ending &&
            (member->heard_ns < sweep->worked_ns || !rw_is_present(sweep, member)) &&
            sweep->now_ns - member->heard_ns < RW_LOST_NS)
            return true;
    return false;
}

static bool is_gathering(const struct rw_sweep *sweep)
{
    return sweep->expected_ranks ? awaits_ranks(sweep, GATHERING_NS)
                                 : sweep->now_ns - sweep->arrived_ns < GATHERING_NS;
}

bool rw_sweep_advance(struct rw_sweep *sweep, int64_t now_ns)
{
    sweep->now_ns = now_ns;
    if (now_ns >= sweep->config.deadline_ns)
        return false;
    if (!sweep->hosts.count)
        return !sweep->launcher_ended ||
               (sweep->launcher_status == 0 && now_ns - sweep->launcher_ended_ns < GATHERING_NS);
    if (!sweep->begun && is_gathering(sweep))
        return true;
    if (!sweep->begun)
        begin(sweep);
    if (sweep->jobs.count) {
        if (rw_run_jobs(sweep))
            return true;
        sweep->jobs.count = 0;
        sweep->worked_ns = now_ns;
    } else if (sweep->round && now_ns - sweep->planned_ns < PLANNING_NS) {
        return true;
    }

    sweep->planned_ns = now_ns;
    rw_assess(sweep);
    if (sweep->round < RW_MAX_ROUNDS && rw_plan(sweep) &&
        now_ns - sweep->round_began_ns < SPACING_NS) {
        sweep->jobs.count = 0;
        return true;
    }
    if (!sweep->jobs.count)
        return awaits_ranks(sweep, LATECOMERS_NS) || awaits_word(sweep);
    sweep->round++;
    sweep->round_began_ns = now_ns;
    rw_run_jobs(sweep);
    return true;
}

void rw_sweep_end(struct rw_sweep *sweep, int64_t now_ns)
{
    sweep->now_ns = now_ns;
    if (!sweep->begun && sweep->hosts.count)
        begin(sweep);
    rw_cut_jobs(sweep);
    rw_assess(sweep);
    if (!sweep->jobs.count && sweep->round < RW_MAX_ROUNDS)
        rw_plan(sweep);
    sweep->cut_short = sweep->jobs.count > 0;
    sweep->ended = true;
    rw_assess(sweep);
    size_t cursor = 0;
    for (const struct rw_member *member; (member = rw_map_next(&sweep->members, &cursor));)
        rw_tell(sweep, member);
}
