/* Finds jobs that spend much of each step moving data. Only transfer counts: the time in a call
 * after all its ranks have come, and not hidden behind compute. */
#include "detector.h"
#include "episode.h"
#include "network_fit.h"
#include "stats.h"
#include "words.h"

#include <math.h>
#include <string.h>

#define WINDOW 12

enum sum {
    BULK,
    WAIT,
};

/* The typical rank in one slice, in nanoseconds. */
struct typical {
    double transfer; /* what counts; NaN if no rank is known */
    double bulk;
    double wait;
};

struct network_bound {
    struct typical recent[WINDOW]; /* by slice number */
    struct rw_episodes episodes;
    double doubtful_ns;
    bool crowded; /* as last sampled; only firm transfer counts then */
    double values[];
};

/* Readings of a cell beside its uses. */
enum {
    QUEUED_SHARE = RW_USE_COUNT,
    FIRM_NS,
};

/* MPI keeps its core busy while it transfers. So firm transfer is at most the rank's CPU time in
 * MPI, times the number of ranks that it may take turns with; the rest went to someone's compute.
 */
static double firm_ns(const struct rw_cell *cell, double slice_ns, uint32_t ranks)
{
    double in_mpi_ns = fmax(0, cell->cpu.running * slice_ns - cell->work_cpu_ns);
    if (cell->ns[RW_ASLEEP] > 0) /* other threads transfer */
        in_mpi_ns += cell->cpu.helpers * slice_ns;
    double turns = fmin(ranks, (cell->cpu.running + cell->cpu.queued) / cell->cpu.running);
    return isnan(cell->cpu.running + cell->work_cpu_ns)
               ? cell->ns[RW_FIRM]
               : fmin(cell->ns[RW_FIRM], in_mpi_ns * turns);
}

/* The median over the ranks of a use or a reading. */
static double median_of(struct network_bound *state, const struct rw_attempt *attempt,
                        const struct rw_slice *slice, int what)
{
    size_t known = 0;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        const struct rw_cell *cell = &slice->cells[rank];
        if (what == FIRM_NS)
            state->values[known] = firm_ns(cell, rw_slice_ns(slice), attempt->world_size);
        else if (what == QUEUED_SHARE) /* a GPU transfers without a core */
            state->values[known] =
                cell->gpu.communicates ? 0 : cell->cpu.queued + cell->cpu.others_queued;
        else
            state->values[known] = cell->ns[what];
        known += cell->valid && !isnan(state->values[known]);
    }
    return known ? rw_median(state->values, known) : NAN;
}

static void measure(struct network_bound *state, const struct rw_attempt *attempt,
                    const struct rw_slice *slice)
{
    double queued = median_of(state, attempt, slice, QUEUED_SHARE);
    if (!isnan(queued))
        state->crowded = queued > RW_CROWDED;
    double transfer_ns = median_of(state, attempt, slice, RW_TRANSFER);
    struct typical *typical = &state->recent[slice->number % WINDOW];
    typical->bulk = median_of(state, attempt, slice, state->crowded ? FIRM_NS : RW_BULK);
    /* On one host even firm transfer needs the other rank to have a core. */
    if (state->crowded && rw_on_one_host(attempt, NULL, 0))
        typical->bulk = 0;
    typical->transfer = state->crowded ? typical->bulk : transfer_ns;
    typical->wait = median_of(state, attempt, slice, RW_WAIT);
    if (state->crowded && !isnan(transfer_ns))
        state->doubtful_ns += transfer_ns;
}

static void look(struct network_bound *state, const struct rw_window *window)
{
    size_t count = window->count < WINDOW ? window->count : WINDOW, known = 0;
    const struct rw_slice *slices = window->slices + window->count - count;
    double shares[WINDOW], sorted[WINDOW];
    for (size_t i = 0; i < count; i++) {
        shares[i] = state->recent[slices[i].number % WINDOW].transfer / rw_slice_ns(&slices[i]);
        if (!isnan(shares[i]))
            sorted[known++] = shares[i];
    }
    if (known < RW_FEWEST_SLICES || rw_median(sorted, known) < RW_HEAVY_TRANSFER)
        return;

    size_t first = 0, end = count;
    /* What the job had before is no part of a far higher share. */
    double level = fmin(RW_HEAVY_TRANSFER, rw_select(sorted, known, 3 * known / 4) / 2);
    rw_strongest_stretch(shares, level, &first, &end);
    uint64_t base = slices[0].number;
    for (size_t i = rw_episodes_begin(&state->episodes, base + first) - base; i < end; i++) {
        const struct typical *typical = &state->recent[slices[i].number % WINDOW];
        if (!isnan(typical->transfer))
            rw_episodes_add(
                &state->episodes, &slices[i], typical->transfer,
                (double[RW_EPISODE_SUMS]){[BULK] = typical->bulk, [WAIT] = typical->wait});
    }
}

static bool observe(void *pointer, const struct rw_attempt *attempt)
{
    struct network_bound *state = pointer;
    const struct rw_window *window = &attempt->window;
    if (attempt->world_size < 2)
        return false;
    if (!attempt->finished)
        measure(state, attempt, &window->slices[window->count - 1]);
    if (attempt->finished || window->count >= WINDOW)
        look(state, window);
    return rw_episodes_settle(&state->episodes, window, attempt->finished);
}

static const struct rw_traffic_row *heaviest_row(const struct rw_attempt *attempt)
{
    const struct rw_traffic_row *heaviest = NULL;
    for (size_t i = 0; i < attempt->traffic.rows.count; i++) {
        const struct rw_traffic_row *row = attempt->traffic.rows.items[i];
        if (row->timed && (!heaviest || row->transfer_ns > heaviest->transfer_ns))
            heaviest = row;
    }
    return heaviest;
}

static const char *suggestion(bool bandwidth, bool one_host)
{
    if (!bandwidth)
        return "make fewer, larger calls, or overlap them with compute";
    if (one_host)
        return "send less (smaller types, fewer exchanges) or do more work in each step";
    return "compare this bandwidth with what the links should give, and check each host's link and "
           "that the job uses the fast network; else send less, or overlap it with compute";
}

/* The fit of this row's calls, or NULL. */
static const Rw__GroupFit *fit_of(const struct rw_draft *draft, const struct rw_attempt *attempt,
                                  const struct rw_traffic_row *row)
{
    for (size_t i = 0; i < draft->report->n_groups; i++) {
        const Rw__GroupFit *fit = draft->report->groups[i];
        if (fit->attempt != attempt->index || strcmp(fit->group, row->series->label) != 0)
            continue;
        for (size_t j = 0; j < fit->n_ops; j++)
            if (strcmp(fit->ops[j], rw_ops[row->op].name) == 0)
                return fit;
    }
    return NULL;
}

static void report_finding(const struct network_bound *state, const struct rw_attempt *attempt,
                           double latency_share, struct rw_draft *draft)
{
    const struct rw_span *span = &state->episodes.counted;
    double share = rw_episodes_share(&state->episodes, &attempt->window);
    /* The fits are of the whole run, and of all its calls. */
    bool fitted = !isnan(latency_share) && !state->crowded &&
                  span->ns >= (double)attempt->window.total_ns / 2;
    bool bandwidth = fitted ? latency_share < 0.5 : span->sums[BULK] >= span->cost_ns / 2;
    bool one_host = rw_on_one_host(attempt, NULL, 0);
    bool slow_link = rw_has_own_finding(draft->report, "slow_link");
    double per_step = 1e-9 / (double)span->steps;

    Rw__Finding *finding =
        rw_draft_finding(draft, "network_bound", share >= RW_HEAVY_TRANSFER ? RW_MEDIUM : RW_LOW);
    finding->cause = rw_draft_text(draft, "%s", bandwidth ? "bandwidth" : "latency");
    RW_SET(finding, first_step, span->first_step);
    RW_SET(finding, last_step, span->last_step);
    finding->title = rw_draft_text(draft, "the job %s network-bound %s",
                                   rw_say_is(&state->episodes, &attempt->window, 1),
                                   rw_say_when(draft, &state->episodes, &attempt->window));
    finding->suggestion = rw_draft_text(
        draft, "%s", slow_link ? "see to the slow link first" : suggestion(bandwidth, one_host));
    rw_draft_metric(draft, finding, "transfer_s", span->cost_ns * per_step);
    rw_draft_metric(draft, finding, "wait_s", span->sums[WAIT] * per_step);
    rw_draft_metric(draft, finding, "transfer_share", share);
    if (fitted)
        rw_draft_metric(draft, finding, "latency_share", latency_share);

    const char *place = "";
    const struct rw_traffic_row *row = heaviest_row(attempt);
    if (row) {
        finding->location =
            rw_draft_text(draft, "%s of %s on %s", rw_ops[row->op].name,
                          rw_say_bytes(row->bytes / (double)row->calls).text, row->series->label);
        place =
            rw_draft_text(draft, " The largest part is the %s, at a bus bandwidth of %.3g GB/s.",
                          finding->location, rw_row_bus_bandwidth(row));
        rw_draft_metric(draft, finding, "bus_gb_s", rw_row_bus_bandwidth(row));
        const Rw__GroupFit *fit = fit_of(draft, attempt, row);
        if (fitted && fit && fit->has_latency_s && fit->has_bandwidth_gb_s)
            place = rw_draft_text(
                draft, "%s A call in that group takes %s, and its data moves at %.3g GB/s.", place,
                rw_say_seconds(fit->latency_s).text, fit->bandwidth_gb_s);
    }
    finding->description = rw_draft_text(
        draft,
        "Moving data takes %s of each %s step (%.0f%%), not counting waits for late ranks.%s%s",
        rw_say_seconds(span->cost_ns * per_step).text, rw_say_seconds(span->ns * per_step).text,
        100 * span->cost_ns / span->ns, place,
        !one_host               ? ""
        : attempt->device_timed ? " All ranks are on one host, so this is between its GPUs."
                                : " All ranks are on one host, so this is copying in memory.");
}

static void report(const void *pointer, const struct rw_attempt *attempt, struct rw_draft *draft)
{
    const struct network_bound *state = pointer;
    double total_ns = (double)attempt->window.total_ns;
    double latency_share = rw_report_fits(attempt, draft);
    if (state->episodes.counted.steps)
        report_finding(state, attempt, latency_share, draft);
    else if (state->doubtful_ns > RW_HEAVY_TRANSFER * total_ns)
        rw_draft_gap(draft, "crowded_transfer", false,
                     rw_draft_text(draft,
                                   "Transfer takes %.0f%% of the step, but the ranks have too few "
                                   "cores to tell the network from waiting for a core.",
                                   100 * state->doubtful_ns / total_ns));
}

static void *create(const struct rw_attempt *attempt)
{
    return rw_calloc(1, sizeof(struct network_bound) + attempt->world_size * sizeof(double));
}

const struct rw_detector rw_network_bound_detector = {
    .create = create, .destroy = free, .observe = observe, .report = report};
