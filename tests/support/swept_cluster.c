#include "swept_cluster.h"

#include "random.h"
#include "rules.h"

#include <stdio.h>
#include <string.h>

#define TICK_NS (25 * RW_MS)
#define WORK_NS (100 * RW_MS)
#define FAILURE_NS (1500 * RW_MS)
#define DELAY_NS (100 * RW_US)
#define SOUND_LATENCY_S 20e-6
#define SOUND 10.0
#define FIRST_PORT 1000

struct probe {
    bool welcomed;
    bool gone;
    uint32_t order;
    enum rw_task task;
    size_t partner;
    bool working;
    int tries[RW_TASK_COUNT];
    int64_t done_ns;
    int64_t speak_ns;
};

struct run {
    struct fake_cluster *cluster;
    struct probe *probes;
    uint32_t *machine_orders;
    int64_t now_ns;
};

void fake_cluster_init(struct fake_cluster *cluster, size_t count)
{
    *cluster = (struct fake_cluster){.count = count,
                                     .hosts = rw_calloc(count, sizeof(struct fake_host)),
                                     .config.deadline_ns = 17500 * RW_MS};
    for (size_t i = 0; i < count; i++) {
        struct fake_host *host = &cluster->hosts[i];
        *host = (struct fake_host){.model = "usual", .machine = (int)i};
        for (int measure = 0; measure < RW_MEASURE_COUNT; measure++)
            host->shares[measure] = host->past_shares[measure] = 1;
        for (int task = 0; task < RW_TASK_COUNT; task++)
            host->outcomes[task] = RW_OUTCOME_DONE;
    }
}

void fake_cluster_clear(struct fake_cluster *cluster)
{
    rw_draft_clear(&cluster->draft);
    free(cluster->hosts);
}

static bool is_ailing(const struct run *run, size_t index, enum rw_task task)
{
    int bad_tries = run->cluster->hosts[index].bad_tries;
    return !bad_tries || run->probes[index].tries[task] <= bad_tries;
}

static double share_of(const struct run *run, size_t index, enum rw_measure measure)
{
    return is_ailing(run, index, rw_measure_rules[measure].task)
               ? run->cluster->hosts[index].shares[measure]
               : 1;
}

static bool is_frozen(const struct run *run, size_t index)
{
    const struct fake_host *host = &run->cluster->hosts[index];
    return host->freezes_ns && run->now_ns >= host->freezes_ns &&
           (!host->thaws_ns || run->now_ns < host->thaws_ns);
}

static enum rw_outcome outcome_of(const struct run *run, size_t index)
{
    const struct probe *probe = &run->probes[index];
    const struct fake_host *hosts = run->cluster->hosts;
    if (probe->task == RW_TASK_GPU && !hosts[index].gpus)
        return RW_OUTCOME_ABSENT;
    enum rw_outcome own =
        is_ailing(run, index, probe->task) ? hosts[index].outcomes[probe->task] : RW_OUTCOME_DONE;
    if (own != RW_OUTCOME_DONE || !rw_task_rules[probe->task].paired)
        return own;
    if (is_frozen(run, probe->partner) || (is_ailing(run, probe->partner, probe->task) &&
                                           hosts[probe->partner].outcomes[probe->task] > own))
        return probe->task == RW_TASK_NCCL_PAIR ? RW_OUTCOME_STUCK : RW_OUTCOME_FAILED;
    return own;
}

static void receive(void *context, uint64_t id, Rw__ToProbe *message)
{
    struct run *run = context;
    struct probe *probe = &run->probes[id];
    const Rw__ProbeOrder *order = message->order;
    probe->welcomed = message->known;
    if (!order)
        probe->working = false;
    if (!order || order->id == probe->order)
        return;
    uint32_t *at_work = &run->machine_orders[run->cluster->hosts[id].machine];
    run->cluster->overlaps += *at_work && *at_work != order->id;
    *at_work = order->id;
    probe->order = order->id;
    probe->task = order->task;
    probe->partner = order->partner_port - FIRST_PORT;
    probe->working = true;
    probe->tries[order->task]++;
    enum rw_outcome outcome = outcome_of(run, id);
    probe->done_ns = outcome == RW_OUTCOME_STUCK ? INT64_MAX
                     : outcome == RW_OUTCOME_FAILED && order->has_partner_port
                         ? run->now_ns + FAILURE_NS
                         : run->now_ns + WORK_NS + run->cluster->hosts[id].starved_ns;
    probe->speak_ns = rw_min(probe->speak_ns, probe->done_ns);
}

static size_t recall(void *context, const char *name, const char *figure, double *values)
{
    const struct fake_cluster *cluster = ((struct run *)context)->cluster;
    const struct fake_host *host = &cluster->hosts[strtoul(name + strlen("node"), NULL, 10)];
    for (int measure = 0; cluster->has_past && measure < RW_MEASURE_COUNT; measure++) {
        if (strcmp(rw_measure_rules[measure].field, figure) != 0)
            continue;
        values[0] = values[1] = values[2] = measure == RW_MEASURE_LATENCY ? SOUND_LATENCY_S
                                            : measure == RW_MEASURE_GPU_COUNT
                                                ? host->gpus
                                                : SOUND * host->past_shares[measure];
        return 3;
    }
    return 0;
}

static double read_figure(struct run *run, size_t index, enum rw_measure measure)
{
    struct fake_cluster *cluster = run->cluster;
    double share = share_of(run, index, measure);
    if (rw_task_rules[rw_measure_rules[measure].task].paired)
        share = fmin(share, share_of(run, run->probes[index].partner,
                                     measure == RW_MEASURE_SEND ? RW_MEASURE_RECEIVE : measure));
    share *= 1 - 0.03 * fabs(random_normal(&cluster->seed));
    if (random_uniform(&cluster->seed) < cluster->bursts)
        share *= 0.1;
    return measure == RW_MEASURE_LATENCY ? SOUND_LATENCY_S / share : SOUND * share;
}

#define NEW(draft, type) rw_draft_message(draft, &rw__##type##__descriptor)

static Rw__ProbeResult *make_result(struct run *run, size_t index, struct rw_draft *scratch)
{
    const struct fake_host *host = &run->cluster->hosts[index];
    const struct probe *probe = &run->probes[index];
    Rw__ProbeResult *result = NEW(scratch, probe_result);
    result->order = probe->order;
    result->outcome = outcome_of(run, index);
    result->disturbed = host->busy;
    if (result->outcome > RW_OUTCOME_DONE)
        result->error = rw_draft_text(scratch, "it went wrong");
    if (result->outcome != RW_OUTCOME_DONE)
        return result;
    if (probe->task != RW_TASK_TCP_PAIR)
        result->like = rw_draft_text(scratch, "%s", host->model);
    for (int measure = 0; measure < RW_MEASURE_COUNT; measure++) {
        if (rw_measure_rules[measure].task != probe->task || measure == RW_MEASURE_RECEIVE ||
            measure == RW_MEASURE_GPU_COUNT)
            continue;
        Rw__ProbeFigure *figure = NEW(scratch, probe_figure);
        figure->measure = measure;
        figure->value = read_figure(run, index, measure);
        RW_APPEND(scratch, result, figures, figure);
    }
    for (int i = 0; probe->task == RW_TASK_GPU && i < host->gpus; i++) {
        Rw__ProbeGpu *gpu = NEW(scratch, probe_gpu);
        gpu->pci = rw_draft_text(scratch, "pci%d", i);
        gpu->model = result->like;
        RW_SET(gpu, tflop_per_s, i == 1 ? result->figures[0]->value : SOUND);
        RW_APPEND(scratch, result, gpus, gpu);
    }
    return result;
}

static Rw__ProbeInterface *add_interface(Rw__ProbeHello *hello, const char *name, char *address,
                                         double gb_s, struct rw_draft *scratch)
{
    Rw__ProbeInterface *interface = NEW(scratch, probe_interface);
    interface->name = interface->adapter = rw_draft_text(scratch, "%s", name);
    interface->address = address;
    interface->prefix_bits = 16;
    interface->up = gb_s > 0;
    interface->gb_s = gb_s;
    RW_APPEND(scratch, hello, interfaces, interface);
    return interface;
}

static Rw__ProbeHello *make_hello(const struct run *run, size_t index, struct rw_draft *scratch)
{
    const struct fake_host *host = &run->cluster->hosts[index];
    Rw__ProbeHello *hello = NEW(scratch, probe_hello);
    hello->host = rw_draft_text(scratch, "node%zu", index);
    hello->machine = rw_draft_text(scratch, "%d", host->machine);
    hello->processor = rw_draft_text(scratch, "%s", host->model);
    hello->port = FIRST_PORT + (uint32_t)index;
    hello->rank = (uint32_t)index;
    hello->ranks = (uint32_t)run->cluster->count;
    add_interface(hello, "docker0", rw_draft_text(scratch, "172.17.0.1"), 100, scratch);
    add_interface(hello, "eth0", rw_draft_text(scratch, "10.1.%zu.%zu", index / 256, index % 256),
                  SOUND * host->shares[RW_MEASURE_LINK], scratch)
        ->reaches_command = true;
    if (host->fast_gb_s)
        add_interface(hello, "ib0",
                      rw_draft_text(scratch, "10.2.%zu.%zu", index / 256, index % 256),
                      host->fast_gb_s, scratch);
    hello->rdma = host->rdma_gb_s ? hello->processor : NULL;
    hello->rdma_gb_s = host->rdma_gb_s;
    return hello;
}

static void let_speak(struct run *run, struct rw_sweep *sweep, size_t index)
{
    const struct fake_host *host = &run->cluster->hosts[index];
    struct probe *probe = &run->probes[index];
    bool leaving = host->signalled_ns && run->now_ns >= host->signalled_ns;
    if (probe->gone || host->starts_ns < 0 || run->now_ns < host->starts_ns ||
        is_frozen(run, index) || (run->now_ns < probe->speak_ns && !leaving))
        return;
    struct rw_draft scratch = {0};
    Rw__FromProbe message = RW__FROM_PROBE__INIT;
    message.version = RW_SWEEP_VERSION;
    message.probe = index;
    message.leaving = probe->gone = leaving;
    message.wall_ns = run->now_ns + host->clock_ns - DELAY_NS;
    RW_SET(&message, ahead_at_most_ns, host->clock_ns + DELAY_NS);
    message.worked_ns = host->starved_ns ? (uint64_t)run->now_ns / 50 : 0;
    if (!probe->welcomed)
        message.hello = make_hello(run, index, &scratch);
    if (probe->working && run->now_ns >= probe->done_ns) {
        message.result = make_result(run, index, &scratch);
        run->machine_orders[host->machine] = 0;
        probe->done_ns = INT64_MAX;
    }
    probe->speak_ns = rw_min(run->now_ns + RW_BEAT_NS, probe->working ? probe->done_ns : INT64_MAX);
    rw_sweep_hear(sweep, &message, run->now_ns, run->now_ns);
    rw_draft_clear(&scratch);
}

const Rw__Report *fake_cluster_sweep(struct fake_cluster *cluster)
{
    struct run run = {cluster, rw_calloc(cluster->count, sizeof(struct probe)),
                      rw_calloc(cluster->count, sizeof(uint32_t)), 0};
    cluster->config.send = receive;
    cluster->config.past = recall;
    cluster->config.context = &run;
    struct rw_sweep *sweep = rw_sweep_create(&cluster->config);
    do {
        run.now_ns += TICK_NS;
        for (size_t i = 0; i < cluster->count; i++)
            let_speak(&run, sweep, i);
        for (size_t i = 0; run.now_ns == TICK_NS && cluster->output && cluster->output[i]; i++)
            rw_sweep_overhear(sweep, cluster->output[i]);
        if (run.now_ns == cluster->launcher_ends_ns)
            rw_sweep_launcher_ended(sweep, 1, run.now_ns);
    } while (rw_sweep_advance(sweep, run.now_ns));
    rw_sweep_end(sweep, run.now_ns);
    cluster->took_ns = run.now_ns;
    rw_draft_clear(&cluster->draft);
    rw_draft_init(&cluster->draft);
    cluster->made = rw_sweep_report(sweep, &cluster->draft);
    rw_sweep_destroy(sweep);
    free(run.machine_orders);
    free(run.probes);
    return cluster->draft.report;
}
