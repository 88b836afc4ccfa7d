#include "text_gpu.h"

#include "words.h"

#include <inttypes.h>
#include <string.h>

/* report.json has the rest. */
#define MAX_GPUS 32
#define MAX_ROWS 16
#define MAX_LAUNCHES 5
#define NAME_BYTES 56

void rw_add_gpu_totals(const Rw__Report *report, struct rw_table *table)
{
    const Rw__JobReport *job = report->job;
    const Rw__EnergyReport *energy = report->energy;
    if (job->has_gpu_use)
        rw_table_add(table, "GPU use\tbusy for %.0f%% of the time", 100 * job->gpu_use);
    if (job->has_gpu_occupancy)
        rw_table_add(table, "occupancy\t%.0f%% in theory, over the kernels' time",
                     100 * job->gpu_occupancy);
    if (energy)
        rw_table_add(table, "energy\t%.3g kWh in %u GPU%s; %.3g kg of CO2 at %g g/kWh", energy->kwh,
                     energy->gpus, rw_plural(energy->gpus), 1e-3 * energy->carbon_g,
                     energy->carbon_g_per_kwh);
}

void rw_print_advice(const Rw__Report *report, FILE *out)
{
    for (size_t i = 0; i < report->n_advice && i < MAX_ROWS; i++) {
        char lead[32];
        int indent = snprintf(lead, sizeof(lead), "  %zu. ", i + 1);
        if (report->n_attempts > 1)
            snprintf(lead + indent, sizeof(lead) - indent,
                     "Launch %u: ", report->advice[i]->attempt);
        fputs(i == 0 ? "\nAdvice, the weightiest first\n" : "", out);
        rw_paragraph(out, lead, report->advice[i]->basis);
        snprintf(lead, sizeof(lead), "%*stry: ", indent, "");
        rw_paragraph(out, lead, report->advice[i]->suggestion);
    }
    rw_print_rest(out, report->n_advice, MAX_ROWS);
}

static void add_name(struct rw_table *table, const char *name)
{
    name = name ? name : "-";
    name += strncmp(name, "void ", 5) == 0 ? 5 : 0;
    int bytes = rw_fitting(name, NAME_BYTES);
    rw_table_add(table, "%.*s%s", bytes, name, name[bytes] ? "..." : "");
}

/* A table of some rows of one of the report's lists. */
struct section {
    const char *heading;
    const char *layout;
    const char *columns;
    size_t limit;
    bool (*chosen)(const void *row, uint32_t attempt);
    void (*add)(struct rw_table *table, const void *row);
};

static void print_section(const struct section *section, const void *list, size_t count,
                          uint32_t attempt, FILE *out)
{
    const void *const *rows = list;
    struct rw_table table = {.layout = section->layout};
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        if (!section->chosen(rows[i], attempt) || found++ >= section->limit)
            continue;
        if (found == 1)
            rw_table_add(&table, "%s", section->columns);
        section->add(&table, rows[i]);
    }
    rw_table_finish(section->heading, &table, found, section->limit, out);
}

static bool has_times(const void *row, uint32_t attempt)
{
    const Rw__GpuReport *gpu = row;
    return gpu->attempt == attempt && gpu->has_busy_s;
}

static void add_times(struct rw_table *table, const void *row)
{
    const Rw__GpuReport *gpu = row;
    rw_table_add(table, "%d\t%s\t%" PRIu64 "\t%s %3.0f%%", gpu->rank, gpu->model ? gpu->model : "-",
                 gpu->kernels, rw_say_seconds(gpu->busy_s).text, 100 * gpu->use);
    rw_table_add_seconds(table, true, gpu->idle_s);
    rw_table_add_seconds(table, true, gpu->compute_s);
    rw_table_add_seconds(table, true, gpu->collective_s);
    rw_table_add_number(table, gpu->has_overlap, 100 * gpu->overlap, "%");
    rw_table_add_number(table, gpu->has_occupancy, 100 * gpu->occupancy, "%");
}

static bool has_gauges(const void *row, uint32_t attempt)
{
    const Rw__GpuReport *gpu = row;
    return gpu->attempt == attempt &&
           (gpu->has_sm_mhz || gpu->has_peak_celsius || gpu->has_power_w);
}

static void add_gauges(struct rw_table *table, const void *row)
{
    const Rw__GpuReport *gpu = row;
    rw_table_add(table, "%d\t%s", gpu->rank, gpu->pci ? gpu->pci : "-");
    rw_table_add_number(table, gpu->has_sm_mhz, gpu->sm_mhz, " MHz");
    if (gpu->n_throttle_reasons)
        rw_table_add(table, "%.0f%% %s", 100 * gpu->throttled, gpu->throttle_reasons[0]);
    else
        rw_table_add_number(table, gpu->has_throttled, 0, "%");
    rw_table_add_number(table, gpu->has_peak_celsius, gpu->peak_celsius, " C");
    rw_table_add_number(table, gpu->has_power_w, gpu->power_w, " W");
    rw_table_add_bytes(table, gpu->has_peak_memory_bytes, gpu->peak_memory_bytes);
    rw_table_add_number(table, gpu->has_uncorrected_errors || gpu->has_corrected_errors,
                        (double)gpu->corrected_errors + (double)gpu->uncorrected_errors, "");
    rw_table_add_number(table, gpu->has_sm_use, 100 * gpu->sm_use, "%");
    rw_table_add_number(table, gpu->has_achieved_occupancy, 100 * gpu->achieved_occupancy, "%");
    rw_table_add_number(table, gpu->has_memory_bandwidth_use, 100 * gpu->memory_bandwidth_use, "%");
}

static bool is_kernel_of(const void *row, uint32_t attempt)
{
    return ((const Rw__KernelReport *)row)->attempt == attempt;
}

static void add_totals(struct rw_table *table, const Rw__KernelReport *kernel)
{
    add_name(table, kernel->name);
    rw_table_add(table, "%" PRIu64 "\t%s", kernel->count, rw_say_seconds(kernel->total_s).text);
}

static void add_kernel(struct rw_table *table, const void *row)
{
    const Rw__KernelReport *kernel = row;
    add_totals(table, kernel);
    rw_table_add_number(table, kernel->has_occupancy, 100 * kernel->occupancy, "%");
    rw_table_add(table, "%s\t%s (%d)", rw_say_seconds(kernel->spread->median_s).text,
                 rw_say_seconds(kernel->spread->max_s).text, kernel->spread->max_rank);
}

static void add_copy(struct rw_table *table, const void *row)
{
    const Rw__KernelReport *copy = row;
    add_totals(table, copy);
    if (copy->has_gb_s)
        rw_table_add(table, "%s\t%.3g", rw_say_bytes((double)copy->bytes).text, copy->gb_s);
    else
        rw_table_add(table, "-\t-");
}

static bool is_launch_of(const void *row, uint32_t attempt)
{
    return ((const Rw__LaunchReport *)row)->attempt == attempt;
}

static void add_launch(struct rw_table *table, const void *row)
{
    const Rw__LaunchReport *launch = row;
    add_name(table, launch->name);
    rw_table_add(table, "%s\t%d", rw_say_seconds(launch->duration_s).text, launch->rank);
    if (launch->n_grid == 3 && launch->n_block == 3)
        rw_table_add(table, "%ux%ux%u\t%ux%ux%u", launch->grid[0], launch->grid[1], launch->grid[2],
                     launch->block[0], launch->block[1], launch->block[2]);
    else
        rw_table_add(table, "-\t-");
    add_name(table, launch->region);
}

static bool is_pool_of(const void *row, uint32_t attempt)
{
    return ((const Rw__PoolReport *)row)->attempt == attempt;
}

static void add_pool(struct rw_table *table, const void *row)
{
    const Rw__PoolReport *pool = row;
    rw_table_add(table, "%d", pool->rank);
    add_name(table, pool->name);
    rw_table_add_bytes(table, true, pool->peak_used_bytes);
    rw_table_add_bytes(table, pool->has_fragmentation, pool->peak_reserved_bytes);
    rw_table_add_number(table, pool->has_fragmentation, 100 * pool->fragmentation, "%");
}

void rw_print_gpus(const Rw__Report *report, uint32_t attempt, FILE *out)
{
    static const struct section
        times = {"GPUs (overlap is the part of the collectives' time that compute hides)",
                 "rlrrrrrrr",
                 "rank\tmodel\tkernels\tbusy\tidle\tcompute\tcollectives\toverlap\toccupancy",
                 MAX_GPUS,
                 has_times,
                 add_times},
        gauges = {"GPUs' sensors (means, but the peaks of heat and memory)",
                  "rlrrrrrrrrr",
                  "rank\tPCI\tclock\tthrottled\theat\tpower\tmemory\tECC\tSM use\toccupancy\tDRAM",
                  MAX_GPUS,
                  has_gauges,
                  add_gauges},
        kernels = {"Kernels, the most time first (the last two columns are for one launch)",
                   "lrrrrr",
                   "kernel\tcount\ttotal\toccupancy\tmedian rank\tslowest (rank)",
                   MAX_ROWS,
                   is_kernel_of,
                   add_kernel},
        launches = {"Slowest single kernels",
                    "lrrrrl",
                    "kernel\ttime\trank\tgrid\tblock\tregion",
                    MAX_LAUNCHES,
                    is_launch_of,
                    add_launch},
        copies = {"Copies and fills", "lrrrr",      "kind\tcount\ttotal\tsize\tGB/s",
                  MAX_ROWS,           is_kernel_of, add_copy},
        pools = {"GPU memory pools, at their peaks",
                 "rlrrr",
                 "rank\tpool\tused\treserved\tfragmentation",
                 MAX_ROWS,
                 is_pool_of,
                 add_pool};
    print_section(&times, report->gpus, report->n_gpus, attempt, out);
    print_section(&gauges, report->gpus, report->n_gpus, attempt, out);
    print_section(&kernels, report->kernels, report->n_kernels, attempt, out);
    print_section(&launches, report->slowest_kernels, report->n_slowest_kernels, attempt, out);
    print_section(&copies, report->copies, report->n_copies, attempt, out);
    print_section(&pools, report->pools, report->n_pools, attempt, out);
}
