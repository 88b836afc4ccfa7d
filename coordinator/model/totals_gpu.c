#include "totals_gpu.h"

#include "stats.h"

#include <math.h>
#include <string.h>

#define MAX_KERNEL_ROWS 2000
#define SLOWEST_KERNELS 10

/* A round figure near the world's average for electricity. */
#define DEFAULT_CARBON_G_PER_KWH 450
#define JOULES_PER_KWH 3.6e6

static char *text_or_null(struct rw_draft *draft, const char *text)
{
    return *text ? rw_draft_text(draft, "%s", text) : NULL;
}

Rw__GpuReport *rw_report_gpu_identity(const struct rw_gpu *gpu, struct rw_draft *draft)
{
    Rw__GpuReport *out = rw_draft_message(draft, &rw__gpu_report__descriptor);
    out->model = text_or_null(draft, gpu->model);
    if (gpu->ordinal)
        RW_SET(out, device, gpu->ordinal - 1);
    out->uuid = text_or_null(draft, gpu->uuid);
    out->pci = text_or_null(draft, gpu->pci);
    return out;
}

static void add_times(const struct rw_gpu *gpu, Rw__GpuReport *out)
{
    double total_ns = rw_gpu_total_ns(gpu);
    if (total_ns == 0)
        return;
    RW_SET(out, kernels, rw_whole(gpu->kernels));
    RW_SET(out, total_s, rw_seconds(total_ns));
    RW_SET(out, busy_s, rw_seconds(gpu->busy_ns));
    RW_SET(out, idle_s, rw_seconds(total_ns - gpu->busy_ns));
    RW_SET(out, compute_s, rw_seconds(gpu->computing_ns));
    RW_SET(out, collective_s, rw_seconds(fmax(gpu->collective_ns, gpu->collective_sum_ns)));
    RW_SET(out, launch_gaps_s, rw_seconds(gpu->short_gaps_ns));
    RW_SET(out, use, gpu->busy_ns / total_ns);
    if (gpu->collective_ns > 0)
        RW_SET(out, overlap, gpu->overlap_ns / gpu->collective_ns);
    if (gpu->rated_ns > 0)
        RW_SET(out, occupancy, gpu->occupied_ns / gpu->rated_ns);
}

char **rw_report_throttles(uint64_t throttles, size_t *count, struct rw_draft *draft)
{
    static const struct {
        uint64_t bits;
        const char *name;
    } reasons[] = {{RW_THROTTLE_SOFTWARE_THERMAL | RW_THROTTLE_HARDWARE_THERMAL, "thermal"},
                   {RW_THROTTLE_POWER_BRAKE, "power_brake"},
                   {RW_THROTTLE_HARDWARE, "hardware"},
                   {RW_THROTTLE_POWER_CAP, "power_cap"},
                   {RW_THROTTLE_CLOCK_SETTING, "clock_setting"},
                   {RW_THROTTLE_SYNC_BOOST, "sync_boost"}};
    char **names = rw_arena_alloc(&draft->arena, RW_COUNT_OF(reasons) * sizeof(*names));
    *count = 0;
    for (size_t i = 0; i < RW_COUNT_OF(reasons); i++)
        if (throttles & reasons[i].bits)
            names[(*count)++] = rw_draft_text(draft, "%s", reasons[i].name);
    return names;
}

static void add_throttles(const struct rw_gpu *gpu, Rw__GpuReport *out, struct rw_draft *draft)
{
    if (gpu->gauges[RW_GAUGE_THROTTLES].count > 0)
        RW_SET(out, throttled, gpu->throttled_samples / gpu->gauges[RW_GAUGE_THROTTLES].count);
    out->throttle_reasons = rw_report_throttles(gpu->throttles, &out->n_throttle_reasons, draft);
}

/* Sets `field` if the gauge was ever read. `value` can use its sums as `g`. */
#define FROM_GAUGE(field, gauge, value)                                                            \
    do {                                                                                           \
        const struct rw_gauge_sums *g = &gpu->gauges[RW_GAUGE_##gauge];                            \
        if (g->count > 0)                                                                          \
            RW_SET(out, field, value);                                                             \
    } while (0)

Rw__GpuReport *rw_report_gpu(const struct rw_gpu *gpu, struct rw_draft *draft)
{
    Rw__GpuReport *out = rw_report_gpu_identity(gpu, draft);
    add_times(gpu, out);
    add_throttles(gpu, out, draft);
    FROM_GAUGE(sm_mhz, SM_MHZ, g->sum / g->count);
    FROM_GAUGE(max_sm_mhz, MAX_SM_MHZ, (double)g->max);
    FROM_GAUGE(memory_mhz, MEMORY_MHZ, g->sum / g->count);
    FROM_GAUGE(peak_celsius, CELSIUS, (double)g->max);
    FROM_GAUGE(power_w, MILLIWATTS, 1e-3 * g->sum / g->count);
    FROM_GAUGE(power_limit_w, LIMIT_MILLIWATTS, 1e-3 * (double)g->min);
    FROM_GAUGE(corrected_errors, CORRECTED_ERRORS, g->max - g->first);
    FROM_GAUGE(uncorrected_errors, UNCORRECTED_ERRORS, g->max - g->first);
    FROM_GAUGE(peak_memory_bytes, USED_BYTES, g->max);
    FROM_GAUGE(memory_bytes, TOTAL_BYTES, g->max);
    FROM_GAUGE(sm_use, SM_USE, 1e-4 * g->sum / g->count);
    FROM_GAUGE(achieved_occupancy, OCCUPANCY, 1e-4 * g->sum / g->count);
    FROM_GAUGE(memory_bandwidth_use, MEMORY_BANDWIDTH, 1e-4 * g->sum / g->count);
    if (gpu->joules > 0)
        RW_SET(out, energy_j, gpu->joules);
    return out;
}

static void report_pools(const struct rw_gpu *gpu, const Rw__GpuReport *owner,
                         struct rw_draft *draft)
{
    for (const struct rw_gpu_pool *pool = gpu->pools.items;
         gpu->pools.count && pool < gpu->pools.items + gpu->pools.count; pool++) {
        Rw__PoolReport *out = rw_draft_message(draft, &rw__pool_report__descriptor);
        out->name = rw_draft_text(draft, "%s", pool->name);
        out->rank = owner->rank;
        out->attempt = owner->attempt;
        out->uuid = owner->uuid;
        out->peak_used_bytes = pool->peak_used_bytes;
        if (pool->peak_reserved_bytes && pool->peak_reserved_bytes >= pool->peak_used_bytes) {
            RW_SET(out, peak_reserved_bytes, pool->peak_reserved_bytes);
            RW_SET(out, fragmentation,
                   1 - (double)pool->peak_used_bytes / (double)pool->peak_reserved_bytes);
        }
        RW_APPEND(draft, draft->report, pools, out);
    }
}

/* Of the ranks' mean times for one launch. */
static Rw__Spread *spread_of(const struct rw_kernel *kernel, struct rw_draft *draft)
{
    Rw__Spread *spread = rw_draft_message(draft, &rw__spread__descriptor);
    double *means = rw_calloc(kernel->shares.count, sizeof(*means));
    for (size_t i = 0; i < kernel->shares.count; i++) {
        const struct rw_kernel_share *share = kernel->shares.items[i];
        means[i] = rw_seconds(share->total_ns / share->count);
        if (i == 0 || means[i] < spread->min_s) {
            spread->min_s = means[i];
            spread->min_rank = share->rank;
        }
        if (i == 0 || means[i] > spread->max_s) {
            spread->max_s = means[i];
            spread->max_rank = share->rank;
        }
    }
    spread->ranks = kernel->shares.count;
    spread->median_s = rw_median(means, spread->ranks);
    free(means);
    return spread;
}

static Rw__LaunchReport *report_longest(const struct rw_attempt *attempt,
                                        const struct rw_kernel *kernel, struct rw_draft *draft)
{
    const struct rw_launch *launch = &kernel->longest;
    Rw__LaunchReport *out = rw_draft_message(draft, &rw__launch_report__descriptor);
    out->duration_s = rw_seconds((double)launch->ns);
    out->rank = launch->rank;
    out->stream = launch->stream;
    if (launch->begin_ns && attempt->begin_ns)
        RW_SET(out, time_s, rw_seconds((double)(launch->begin_ns - attempt->begin_ns)));
    if (launch->region)
        out->region = rw_draft_text(draft, "%s", launch->region->text);
    for (size_t i = 0; i < 3 && launch->grid[0]; i++) {
        RW_APPEND(draft, out, grid, launch->grid[i]);
        RW_APPEND(draft, out, block, launch->block[i]);
    }
    if (launch->registers) {
        RW_SET(out, shared_bytes, launch->shared_bytes);
        RW_SET(out, registers, launch->registers);
    }
    return out;
}

static Rw__KernelReport *report_kernel(const struct rw_attempt *attempt,
                                       const struct rw_kernel *kernel, struct rw_draft *draft)
{
    Rw__KernelReport *out = rw_draft_message(draft, &rw__kernel_report__descriptor);
    out->name = rw_draft_text(draft, "%s", kernel->text);
    out->kind = rw_draft_text(draft, "%s", rw_name_kinds[kernel->kind]);
    out->attempt = attempt->index;
    out->count = rw_whole(kernel->count);
    out->total_s = rw_seconds(kernel->total_ns);
    out->mean_s = rw_seconds(kernel->total_ns / kernel->count);
    out->min_s = rw_seconds((double)kernel->min_ns);
    out->max_s = rw_seconds((double)kernel->longest.ns);
    out->spread = spread_of(kernel, draft);
    out->longest = report_longest(attempt, kernel, draft);
    if (kernel->rated_ns > 0)
        RW_SET(out, occupancy, kernel->occupied_ns / kernel->rated_ns);
    if (kernel->bytes > 0)
        RW_SET(out, bytes, rw_whole(kernel->bytes));
    if (kernel->bytes > 0 && kernel->total_ns > 0)
        RW_SET(out, gb_s, kernel->bytes / kernel->total_ns);
    return out;
}

static int compare_totals(const void *left, const void *right)
{
    const struct rw_kernel *a = *(struct rw_kernel *const *)left;
    const struct rw_kernel *b = *(struct rw_kernel *const *)right;
    return a->total_ns != b->total_ns ? (a->total_ns < b->total_ns ? 1 : -1)
                                      : strcmp(a->text, b->text);
}

static int compare_longest(const void *left, const void *right)
{
    const struct rw_kernel *a = *(struct rw_kernel *const *)left;
    const struct rw_kernel *b = *(struct rw_kernel *const *)right;
    return a->longest.ns != b->longest.ns ? (a->longest.ns < b->longest.ns ? 1 : -1)
                                          : strcmp(a->text, b->text);
}

static void report_kernels(const struct rw_attempt *attempt, struct rw_draft *draft)
{
    size_t count = attempt->kernels.list.count;
    if (count == 0)
        return;
    const struct rw_kernel **sorted = rw_arena_copy(&draft->arena, attempt->kernels.list.items,
                                                    count * sizeof(struct rw_kernel *));
    qsort(sorted, count, sizeof(struct rw_kernel *), compare_totals);
    for (size_t i = 0; i < count && i < MAX_KERNEL_ROWS; i++) {
        if (sorted[i]->count == 0)
            continue;
        Rw__KernelReport *row = report_kernel(attempt, sorted[i], draft);
        if (sorted[i]->kind <= RW_NAME_COLLECTIVE_KERNEL)
            RW_APPEND(draft, draft->report, kernels, row);
        else
            RW_APPEND(draft, draft->report, copies, row);
    }
    qsort(sorted, count, sizeof(struct rw_kernel *), compare_longest);
    for (size_t i = 0, listed = 0; i < count && listed < SLOWEST_KERNELS; i++) {
        if (sorted[i]->kind != RW_NAME_KERNEL || sorted[i]->count == 0)
            continue;
        Rw__LaunchReport *launch = report_longest(attempt, sorted[i], draft);
        launch->name = rw_draft_text(draft, "%s", sorted[i]->text);
        RW_SET(launch, attempt, attempt->index);
        RW_APPEND(draft, draft->report, slowest_kernels, launch);
        listed++;
    }
}

void rw_report_gpus(const struct rw_attempt *attempt, struct rw_draft *draft)
{
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        const struct rw_rank *rank = attempt->ranks[i];
        for (size_t at = 0; rank && at < rank->gpus.count; at++) {
            Rw__GpuReport *out = rw_report_gpu(rank->gpus.items[at], draft);
            RW_SET(out, rank, rank->rank);
            RW_SET(out, attempt, attempt->index);
            out->host = rw_draft_text(draft, "%s", rank->host);
            RW_APPEND(draft, draft->report, gpus, out);
            report_pools(rank->gpus.items[at], out, draft);
        }
    }
    report_kernels(attempt, draft);
}

static void report_energy(const struct rw_model *model, struct rw_draft *draft)
{
    /* Ranks that share a GPU, also as MIG instances, each have all of its energy. */
    struct rw_map most = {0};
    double joules = 0;
    for (size_t i = 0; i < draft->report->n_gpus; i++) {
        Rw__GpuReport *gpu = draft->report->gpus[i];
        uint64_t key =
            rw_mix_text(rw_mix_text(gpu->attempt, gpu->host), gpu->pci ? gpu->pci : gpu->uuid);
        const Rw__GpuReport *other = rw_map_get(&most, key);
        if (gpu->energy_j > (other ? other->energy_j : 0)) {
            joules += gpu->energy_j - (other ? other->energy_j : 0);
            rw_map_put(&most, key, gpu);
        }
    }
    if (joules > 0) {
        Rw__EnergyReport *energy = rw_draft_message(draft, &rw__energy_report__descriptor);
        energy->gpus = most.count;
        energy->kwh = joules / JOULES_PER_KWH;
        energy->carbon_g_per_kwh =
            model->carbon_g_per_kwh > 0 ? model->carbon_g_per_kwh : DEFAULT_CARBON_G_PER_KWH;
        energy->carbon_g = energy->kwh * energy->carbon_g_per_kwh;
        draft->report->energy = energy;
    }
    rw_map_clear(&most, NULL);
}

void rw_report_gpu_job(const struct rw_model *model, struct rw_draft *draft)
{
    Rw__JobReport *job = draft->report->job;
    double busy_s = 0, total_s = 0, rated_s = 0, occupied_s = 0;
    for (size_t i = 0; i < draft->report->n_gpus; i++) {
        const Rw__GpuReport *gpu = draft->report->gpus[i];
        if (gpu->attempt != job->attempt)
            continue;
        busy_s += gpu->busy_s;
        total_s += gpu->total_s;
        rated_s += gpu->has_occupancy ? gpu->compute_s : 0;
        occupied_s += gpu->occupancy * gpu->compute_s;
    }
    if (total_s > 0)
        RW_SET(job, gpu_use, busy_s / total_s);
    if (rated_s > 0)
        RW_SET(job, gpu_occupancy, occupied_s / rated_s);
    report_energy(model, draft);
}
