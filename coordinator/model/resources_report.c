#include "resources_report.h"

#include <math.h>

/* Each sets a field only if its value is known. */
#define SET_SHARE(message, field, value)                                                           \
    ((message)->field = round(1e4 * (value)) / 1e4,                                                \
     (message)->has_##field = isfinite((message)->field))
#define SET_COUNT(message, field, figures, which)                                                  \
    ((message)->has_##field = rw_has_figure(figures, which),                                       \
     (message)->field = (figures)->of[which])
#define SET_SECONDS(message, field, figures, which)                                                \
    ((message)->has_##field = rw_has_figure(figures, which),                                       \
     (message)->field = rw_seconds((double)(figures)->of[which]))

static uint64_t bytes_of(uint64_t kib)
{
    return rw_whole(1024.0 * (double)kib);
}

static double share_of_time(const struct rw_growth *growth, int figure)
{
    return rw_grown(growth, figure) / (double)(growth->last_ns - growth->first_ns);
}

static Rw__UsageReport *report_usage(const struct rw_figures *figures, struct rw_draft *draft)
{
    Rw__UsageReport *out = rw_draft_message(draft, &rw__usage_report__descriptor);
    SET_SECONDS(out, cpu_s, figures, RW_CPU_NS);
    SET_SECONDS(out, kernel_s, figures, RW_KERNEL_NS);
    SET_SECONDS(out, run_queue_s, figures, RW_QUEUE_NS);
    SET_COUNT(out, voluntary_switches, figures, RW_SLEEPS);
    SET_COUNT(out, involuntary_switches, figures, RW_PREEMPTIONS);
    SET_COUNT(out, minor_faults, figures, RW_MINOR_FAULTS);
    SET_COUNT(out, major_faults, figures, RW_MAJOR_FAULTS);
    SET_COUNT(out, read_bytes, figures, RW_READ_BYTES);
    SET_COUNT(out, written_bytes, figures, RW_WRITTEN_BYTES);
    SET_COUNT(out, storage_read_bytes, figures, RW_STORAGE_READ_BYTES);
    SET_COUNT(out, storage_written_bytes, figures, RW_STORAGE_WRITTEN_BYTES);
    return out;
}

static void report_threads(const struct rw_resources *resources, Rw__RankResources *out,
                           struct rw_draft *draft)
{
    for (size_t i = 0; i < resources->threads.count; i++) {
        const struct rw_thread_use *thread = &resources->threads.items[i];
        Rw__UsageReport *row = report_usage(&thread->figures, draft);
        RW_SET(row, id, thread->id);
        row->name = *thread->name ? rw_draft_text(draft, "%s", thread->name) : NULL;
        row->cores = *thread->cores ? rw_draft_text(draft, "%s", thread->cores) : NULL;
        RW_APPEND(draft, out, threads, row);
        for (size_t at = i; at > 1 && out->threads[at - 1]->cpu_s < row->cpu_s; at--) {
            out->threads[at] = out->threads[at - 1];
            out->threads[at - 1] = row;
        }
    }
}

static Rw__CounterReport *report_counters(const struct rw_figures *figures, struct rw_draft *draft)
{
    if (!rw_has_figure(figures, RW_COUNTED_NS) ||
        !(rw_has_figure(figures, RW_CYCLES) || rw_has_figure(figures, RW_INSTRUCTIONS)))
        return NULL;
    Rw__CounterReport *out = rw_draft_message(draft, &rw__counter_report__descriptor);
    out->counted_s = rw_seconds((double)figures->of[RW_COUNTED_NS]);
    SET_COUNT(out, cycles, figures, RW_CYCLES);
    SET_COUNT(out, instructions, figures, RW_INSTRUCTIONS);
    SET_COUNT(out, cache_misses, figures, RW_CACHE_MISSES);
    SET_COUNT(out, branch_misses, figures, RW_BRANCH_MISSES);
    if (out->has_instructions)
        SET_SHARE(out, instructions_per_cycle, (double)out->instructions / (double)out->cycles);
    return out;
}

static Rw__RankResources *report_rank(const struct rw_resources *resources, struct rw_draft *draft)
{
    const struct rw_growth *caller = &resources->caller;
    Rw__RankResources *out = rw_draft_message(draft, &rw__rank_resources__descriptor);
    if (resources->binding.cores)
        out->cores = rw_draft_text(draft, "%s", resources->binding.cores);
    SET_SHARE(out, cpu_use, share_of_time(&resources->process, RW_CPU_NS));
    SET_SHARE(out, run_queue, share_of_time(caller, RW_QUEUE_NS));
    double glances = rw_grown(caller, RW_GLANCES);
    SET_SHARE(out, storage_wait,
              fmax(rw_grown(caller, RW_STORAGE_GLANCES) / glances,
                   share_of_time(caller, RW_DISK_DELAY_NS)));
    SET_SHARE(out, memory_wait, rw_grown(caller, RW_MEMORY_GLANCES) / glances);
    SET_SHARE(out, throttled, share_of_time(caller, RW_THROTTLED_NS));
    if (resources->quota_millicores)
        RW_SET(out, cpu_quota, (double)resources->quota_millicores / 1000);
    if (resources->memory_limit_kib)
        RW_SET(out, memory_limit_bytes, bytes_of(resources->memory_limit_kib));
    if (resources->peak_swapped_kib)
        RW_SET(out, peak_swapped_bytes, bytes_of(resources->peak_swapped_kib));
    if (resources->peak_threads)
        RW_SET(out, peak_threads, resources->peak_threads);
    if (resources->process.last.known)
        out->process = report_usage(&resources->process.last, draft);
    report_threads(resources, out, draft);
    out->counters = report_counters(&caller->last, draft);
    return out;
}

static Rw__HostResources *report_host(const struct rw_resources *resources, struct rw_draft *draft)
{
    const struct rw_growth *host = &resources->host;
    Rw__HostResources *out = rw_draft_message(draft, &rw__host_resources__descriptor);
    if (resources->host_cores)
        RW_SET(out, cores, resources->host_cores);
    if (resources->usable_cores)
        RW_SET(out, usable_cores, resources->usable_cores);
    SET_SHARE(out, cpu_use, rw_grown(host, RW_HOST_BUSY_NS) / rw_grown(host, RW_HOST_CORE_NS));
    SET_SHARE(out, stolen, rw_grown(host, RW_HOST_STOLEN_NS) / rw_grown(host, RW_HOST_CORE_NS));
    SET_SHARE(out, cpu_pressure, share_of_time(host, RW_HOST_CPU_STALL_NS));
    SET_SHARE(out, memory_pressure, share_of_time(host, RW_HOST_MEMORY_STALL_NS));
    SET_SHARE(out, io_pressure, share_of_time(host, RW_HOST_IO_STALL_NS));
    if (resources->host_memory_kib)
        RW_SET(out, memory_bytes, bytes_of(resources->host_memory_kib));
    if (resources->least_available_kib)
        RW_SET(out, least_available_bytes, bytes_of(resources->least_available_kib));
    if (!isnan(rw_grown(host, RW_HOST_SWAPPED_IN_BYTES)))
        RW_SET(out, swapped_in_bytes, rw_whole(rw_grown(host, RW_HOST_SWAPPED_IN_BYTES)));
    if (!isnan(rw_grown(host, RW_HOST_SWAPPED_OUT_BYTES)))
        RW_SET(out, swapped_out_bytes, rw_whole(rw_grown(host, RW_HOST_SWAPPED_OUT_BYTES)));
    return out;
}

static int64_t watched_ns(const struct rw_resources *resources)
{
    return resources->host.last_ns - resources->host.first_ns;
}

void rw_report_resources(const struct rw_attempt *attempt, struct rw_draft *draft)
{
    Rw__Report *report = draft->report;
    struct rw_map witnesses = {0}; /* by host, the rank that saw it longest */
    for (size_t i = 0; i < report->n_ranks; i++) {
        Rw__RankReport *out = report->ranks[i];
        struct rw_rank *rank = out->attempt == attempt->index ? attempt->ranks[out->rank] : NULL;
        if (!rank || !rank->resources.caller.first_ns)
            continue;
        out->resources = report_rank(&rank->resources, draft);
        uint64_t key = rw_mix_text(0, rank->host);
        const struct rw_resources *other = rw_map_get(&witnesses, key);
        if (rank->resources.host.first_ns &&
            (!other || watched_ns(other) < watched_ns(&rank->resources)))
            rw_map_put(&witnesses, key, &rank->resources);
    }
    for (size_t i = 0; i < report->n_hosts; i++) {
        Rw__HostReport *host = report->hosts[i];
        const struct rw_resources *witness = rw_map_get(&witnesses, rw_mix_text(0, host->name));
        if (witness && (!host->resources || report->job->attempt == attempt->index))
            host->resources = report_host(witness, draft);
    }
    rw_map_clear(&witnesses, NULL);
}
