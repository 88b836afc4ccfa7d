/* Advice on where the whole job's time goes. */
#include "cause_parts.h"
#include "detector.h"
#include "resources_report.h"
#include "words.h"

#include <math.h>

/* Of the step: a largest part that is smaller than this is no bottleneck. */
#define LEAST_SHARE 0.25

/* Of the step: a smaller part is left out of the description. */
#define WORTH_SAYING 0.05

/* They add up to the time of all ranks. The first eight are the kinds of bottleneck. */
enum kind {
    CPU,
    MEMORY,
    IO,
    GPU,
    NETWORK,
    DATA_LOADING,
    MODEL,
    GRADIENTS,
    WAITING,
    UNEXPLAINED,
    KINDS
};

static const struct {
    const char *name;
    const char *words;
    const char *suggestion;
} kinds[KINDS] = {
    {"cpu", "work on the CPU",
     "profile one rank's code (perf top -p PID, py-spy top -p PID), or spread the work over more "
     "ranks"},
    {"memory", "page faults and paging",
     "reuse large buffers instead of allocating them in each step, and see that the job fits in "
     "memory"},
    {"io", "reading and writing files",
     "keep the data in memory or on a local disk, sync less often, or do the I/O in another "
     "thread"},
    {"gpu", "kernels on the GPU",
     "start with the longest kernels in this report; try lower precision, fused kernels or more "
     "GPUs"},
    {"network", "moving data between ranks",
     "send less, make fewer and larger calls, or overlap them with compute"},
    {"data_loading", "data loading",
     "give the loader more workers, prefetch, or prepare the data ahead of the run"},
    {"model_computation", "the forward pass",
     "start with the slowest layers in this report; try lower precision or a compiled model"},
    {"gradient_computation", "the backward pass",
     "start with the layers that are slowest backward; freeze those that need no training, "
     "recompute fewer activations, or try lower precision"},
    {"waiting", "waiting for other ranks", NULL},
    {"unexplained", "sleep or time that was not measured", NULL},
};

struct bottleneck {
    double ns[KINDS];
    double queued_ns;           /* the part of CPU without a core */
    double crowded_transfer_ns; /* in none of the kinds yet */
    double crowded_queued_ns;   /* the part of that without a core */
    double rank_steps;
};

static double known(double value)
{
    return fmax(0, value);
}

/* Takes up to `wanted_ns` out of `*left_ns`. */
static double take(double *left_ns, double wanted_ns)
{
    double ns = fmin(*left_ns, known(wanted_ns));
    *left_ns -= ns;
    return ns;
}

/* Layers outside any pass count as the forward one. */
static void find_passes(const struct rw_attempt *attempt, const struct rw_slice *slice,
                        const struct rw_cell *cell, double *ns)
{
    const unsigned counted = 1U << RW_NAME_FORWARD | 1U << RW_NAME_BACKWARD | 1U << RW_NAME_LAYER |
                             1U << RW_NAME_ATTENTION | 1U << RW_NAME_FEED_FORWARD;
    const unsigned elsewhere = 1U << RW_NAME_DATA_LOADING | 1U << RW_NAME_OPTIMIZER;
    for (uint32_t i = 0; i < cell->spot_count; i++) {
        struct rw_spot spot = slice->spots.items[cell->first_spot + i];
        const struct rw_node *node = attempt->profile.nodes.items[spot.node];
        if (counted >> node->kind & 1 && !(node->kinds_above & (counted | elsewhere)))
            ns[node->kind == RW_NAME_BACKWARD ? GRADIENTS : MODEL] += spot.ns;
    }
}

/* Gives `ns` what the kernel did or waited for. Returns the part that was waiting. */
static double find_stalls(const struct rw_cell *cell, double length_ns, double *ns)
{
    double amounts[RW_AMOUNTS];
    for (int amount = 0; amount < RW_AMOUNTS; amount++)
        amounts[amount] = cell->resources.of[amount];
    double stall_ns = known(amounts[RW_ON_STORAGE]) + known(amounts[RW_ON_MEMORY]);
    ns[rw_stall_part(amounts, stall_ns) == RW_PART_PAGING ? MEMORY : IO] += stall_ns;
    double kernel_ns = known(amounts[RW_IN_KERNEL] - rw_cell_measure(cell, RW_SPINNING, length_ns));
    enum rw_outlay part = rw_kernel_part(amounts, kernel_ns);
    if (part != RW_PART_COMPUTING)
        ns[part == RW_PART_FAULTS ? MEMORY : IO] += kernel_ns;
    return stall_ns;
}

/* Regions say where a rank is, and samples what it does there; nothing says both. So stalls and
 * sleep are put in the loader first, and sleep in the passes last. */
static void add_work(struct bottleneck *state, const struct rw_attempt *attempt,
                     const struct rw_slice *slice, const struct rw_cell *cell)
{
    double length_ns = rw_slice_ns(slice), left_ns = cell->ns[RW_COMPUTE], seen[KINDS] = {0};
    find_passes(attempt, slice, cell, seen);
    double stall_ns = find_stalls(cell, length_ns, seen);
    state->ns[GPU] += take(&left_ns, cell->gpu.computing_ns);
    double loader_ns = take(&left_ns, cell->ns[RW_LOADING]), rest_ns = left_ns;
    state->ns[DATA_LOADING] += loader_ns;
    state->ns[IO] += take(&left_ns, seen[IO] - loader_ns);
    state->ns[MEMORY] += take(&left_ns, seen[MEMORY] - known(loader_ns - seen[IO]));
    /* A host that has a GPU spins while it waits for it, so its CPU time says nothing. */
    bool hides_gpu = cell->gpu.communicates && isnan(cell->gpu.computing_ns);
    double queued_ns =
        hides_gpu ? 0 : take(&left_ns, rw_cell_measure(cell, RW_WORK_QUEUED, length_ns));
    state->ns[CPU] += queued_ns;
    state->queued_ns += queued_ns;

    /* Where kernels were seen, the rest is the host's failing to keep its GPU busy. */
    double share = rest_ns > 0 && !(cell->gpu.computing_ns > 0) ? left_ns / rest_ns : 0;
    state->ns[MODEL] += take(&left_ns, share * seen[MODEL]);
    state->ns[GRADIENTS] += take(&left_ns, share * seen[GRADIENTS]);
    double asleep_ns = rw_cell_measure(cell, RW_BLOCKED, length_ns) - fmax(stall_ns, loader_ns) -
                       known(rw_cell_measure(cell, RW_HELPERS, length_ns));
    if (!isnan(asleep_ns) && !hides_gpu)
        state->ns[CPU] += take(&left_ns, left_ns - known(asleep_ns));
    state->ns[UNEXPLAINED] += left_ns;
}

static void add_calls(struct bottleneck *state, const struct rw_cell *cell)
{
    state->ns[WAITING] += cell->ns[RW_WAIT];
    state->ns[UNEXPLAINED] += cell->ns[RW_UNATTRIBUTED];
    double queued = cell->cpu.queued + cell->cpu.others_queued;
    if (queued > RW_CROWDED && !cell->gpu.communicates) {
        state->crowded_transfer_ns += cell->ns[RW_TRANSFER];
        state->crowded_queued_ns += fmin(1, queued) * cell->ns[RW_TRANSFER];
    } else {
        state->ns[NETWORK] += cell->ns[RW_TRANSFER];
    }
}

static bool observe(void *pointer, const struct rw_attempt *attempt)
{
    struct bottleneck *state = pointer;
    if (attempt->finished)
        return false;
    const struct rw_slice *slice = &attempt->window.slices[attempt->window.count - 1];
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        if (!slice->cells[rank].valid)
            continue;
        add_work(state, attempt, slice, &slice->cells[rank]);
        add_calls(state, &slice->cells[rank]);
        state->rank_steps += (double)slice->steps;
    }
    return false;
}

/* The parts other than `first`, largest first, as a sentence or nothing. */
static const char *say_rest(const double *shares, enum kind first, struct rw_draft *draft)
{
    const char *text = "";
    for (unsigned said = 1U << first;;) {
        int next = -1;
        for (int kind = 0; kind < KINDS; kind++)
            if (!(said >> kind & 1) && shares[kind] >= (next < 0 ? WORTH_SAYING : shares[next]))
                next = kind;
        if (next < 0)
            return *text ? rw_draft_text(draft, "%s.", text) : "";
        text = rw_draft_text(draft, "%s%s %s (%.0f%%)", text,
                             *text ? "," : " Next come:", kinds[next].words, 100 * shares[next]);
        said |= 1U << next;
    }
}

static void advise(const struct bottleneck *sums, struct rw_draft *draft)
{
    double total_ns = 0, shares[KINDS];
    enum kind first = CPU;
    for (int kind = 0; kind < KINDS; kind++) {
        total_ns += sums->ns[kind];
        first = sums->ns[kind] > sums->ns[first] ? (enum kind)kind : first;
    }
    if (!kinds[first].suggestion || !(sums->ns[first] > LEAST_SHARE * total_ns))
        return;
    Rw__Finding *finding = rw_draft_finding(draft, "bottleneck", RW_LOW);
    for (int kind = 0; kind < KINDS; kind++) {
        shares[kind] = sums->ns[kind] / total_ns;
        if (shares[kind] > 0)
            rw_draft_metric(draft, finding, rw_draft_text(draft, "%s_share", kinds[kind].name),
                            shares[kind]);
    }
    if (sums->queued_ns > 0)
        rw_draft_metric(draft, finding, "run_queue_share", sums->queued_ns / total_ns);
    bool crowded = first == CPU && sums->queued_ns > sums->ns[CPU] / 4;
    finding->cause = rw_draft_text(draft, "%s", kinds[first].name);
    finding->title = rw_draft_text(draft, "the bottleneck is %s: %.0f%% of the step",
                                   kinds[first].words, 100 * shares[first]);
    finding->description = rw_draft_text(
        draft, "On the average rank it takes %s of each %s step.%s%s",
        rw_say_seconds(1e-9 * sums->ns[first] / sums->rank_steps).text,
        rw_say_seconds(1e-9 * total_ns / sums->rank_steps).text,
        crowded ? rw_draft_text(draft, " Of that, %s is in the run queue, for lack of a core.",
                                rw_say_seconds(1e-9 * sums->queued_ns / sums->rank_steps).text)
                : "",
        say_rest(shares, first, draft));
    finding->suggestion = rw_draft_text(
        draft, "%s",
        crowded ? "run fewer ranks or threads on each host, or give the job more cores or a "
                  "higher CPU quota"
                : kinds[first].suggestion);
}

static void report(const void *pointer, const struct rw_attempt *attempt, struct rw_draft *draft)
{
    rw_report_resources(attempt, draft);
    struct bottleneck sums = *(const struct bottleneck *)pointer;
    if (rw_has_own_finding(draft->report, "network_bound") ||
        rw_has_own_finding(draft->report, "slow_link")) {
        sums.ns[NETWORK] += sums.crowded_transfer_ns;
    } else {
        sums.ns[CPU] += sums.crowded_queued_ns;
        sums.queued_ns += sums.crowded_queued_ns;
        sums.ns[UNEXPLAINED] += sums.crowded_transfer_ns - sums.crowded_queued_ns;
    }
    if (attempt->window.total >= RW_FEWEST_SLICES && !rw_lacks_device_times(attempt))
        advise(&sums, draft);
}

static void *create(const struct rw_attempt *attempt)
{
    (void)attempt;
    return rw_calloc(1, sizeof(struct bottleneck));
}

const struct rw_detector rw_bottleneck_detector = {
    .create = create, .destroy = free, .observe = observe, .report = report};
