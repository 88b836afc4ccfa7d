#include "text_resources.h"

#include "table.h"

#include <inttypes.h>

/* report.json has the rest. */
#define MAX_ROWS 32

static void add_share(struct rw_table *table, bool known, double share)
{
    rw_table_add_number(table, known, 100 * share, "%");
}

static int compare_ranks(const void *left, const void *right)
{
    const Rw__RankReport *a = *(Rw__RankReport *const *)left, *b = *(Rw__RankReport *const *)right;
    double more = (b->resources->run_queue + b->resources->storage_wait) -
                  (a->resources->run_queue + a->resources->storage_wait);
    return more != 0 ? (more > 0) - (more < 0) : (a->rank > b->rank) - (a->rank < b->rank);
}

static void add_rank(struct rw_table *table, const Rw__RankReport *rank, bool quotas, bool counters)
{
    static const Rw__UsageReport none = RW__USAGE_REPORT__INIT;
    const Rw__RankResources *used = rank->resources;
    const Rw__UsageReport *all = used->process ? used->process : &none;
    rw_table_add(table, "%d\t%.24s", rank->rank, used->cores ? used->cores : "-");
    rw_table_add_if(table, used->has_cpu_use, "%.2f", used->cpu_use);
    add_share(table, used->has_run_queue, used->run_queue);
    add_share(table, used->has_storage_wait, used->storage_wait);
    rw_table_add_if(table, all->has_minor_faults, "%" PRIu64 "/%" PRIu64, all->minor_faults,
                    all->major_faults);
    rw_table_add_bytes(table, all->has_storage_read_bytes, all->storage_read_bytes);
    rw_table_add_bytes(table, all->has_storage_written_bytes, all->storage_written_bytes);
    if (quotas) {
        rw_table_add_if(table, used->has_cpu_quota, "%.2f", used->cpu_quota);
        add_share(table, used->has_throttled, used->throttled);
    }
    if (counters)
        rw_table_add_if(table, used->counters && used->counters->has_instructions_per_cycle, "%.2f",
                        used->counters ? used->counters->instructions_per_cycle : 0);
}

void rw_print_rank_resources(const Rw__Report *report, uint32_t attempt, FILE *out)
{
    RW_VECTOR(const Rw__RankReport *) ranks = {0};
    bool quotas = false, counters = false;
    for (size_t i = 0; i < report->n_ranks; i++) {
        const Rw__RankReport *rank = report->ranks[i];
        if (rank->attempt != attempt || !rank->resources || !rank->resources->has_run_queue)
            continue;
        RW_PUSH(ranks, rank);
        quotas |= rank->resources->has_cpu_quota;
        counters |= rank->resources->counters != NULL;
    }
    if (ranks.count == 0)
        return;
    if (ranks.count > MAX_ROWS)
        qsort(ranks.items, ranks.count, sizeof(Rw__RankReport *), compare_ranks);

    char layout[] = "rlrrrrrrrrr";
    layout[8 + 2 * quotas + counters] = '\0';
    struct rw_table table = {.layout = layout};
    rw_table_add(&table,
                 "rank\ton cores\tuses\trun queue\tI/O wait\tminor/major faults\tread\twritten%s%s",
                 quotas ? "\tquota\tthrottled" : "", counters ? "\tIPC" : "");
    for (size_t i = 0; i < ranks.count && i < MAX_ROWS; i++)
        add_rank(&table, ranks.items[i], quotas, counters);
    rw_table_finish(ranks.count > MAX_ROWS
                        ? "CPUs, memory and storage by rank, the most held up first"
                        : "CPUs, memory and storage by rank",
                    &table, ranks.count, MAX_ROWS, out);
    if (!counters)
        fputs("  Cycles and cache misses were not counted.\n", out);
    free(ranks.items);
}

static double pressure_of(const Rw__HostResources *host)
{
    return host->cpu_pressure + host->memory_pressure + host->io_pressure + host->stolen;
}

static int compare_hosts(const void *left, const void *right)
{
    Rw__HostReport *const *a = *(Rw__HostReport * *const *)left;
    Rw__HostReport *const *b = *(Rw__HostReport * *const *)right;
    double more = pressure_of((*b)->resources) - pressure_of((*a)->resources);
    return more != 0 ? (more > 0) - (more < 0) : (a > b) - (a < b);
}

void rw_print_host_resources(const Rw__Report *report, FILE *out)
{
    RW_VECTOR(Rw__HostReport **) hosts = {0}; /* their places keep equal ones in order */
    for (size_t i = 0; i < report->n_hosts; i++)
        if (report->hosts[i]->resources && report->hosts[i]->resources->has_cpu_use)
            RW_PUSH(hosts, &report->hosts[i]);
    if (hosts.count == 0)
        return;
    if (hosts.count > MAX_ROWS)
        qsort(hosts.items, hosts.count, sizeof(Rw__HostReport **), compare_hosts);

    struct rw_table table = {.layout = "lrrrrrrrr"};
    rw_table_add(
        &table,
        "host\tcores\tbusy\tstolen\tCPU stall\tmemory stall\tI/O stall\tleast free\tswapped in");
    for (size_t i = 0; i < hosts.count && i < MAX_ROWS; i++) {
        const Rw__HostResources *host = (*hosts.items[i])->resources;
        rw_table_add(&table, "%s\t%u", (*hosts.items[i])->name, host->cores);
        add_share(&table, host->has_cpu_use, host->cpu_use);
        add_share(&table, host->has_stolen, host->stolen);
        add_share(&table, host->has_cpu_pressure, host->cpu_pressure);
        add_share(&table, host->has_memory_pressure, host->memory_pressure);
        add_share(&table, host->has_io_pressure, host->io_pressure);
        rw_table_add_bytes(&table, host->has_least_available_bytes, host->least_available_bytes);
        rw_table_add_bytes(&table, host->has_swapped_in_bytes, host->swapped_in_bytes);
    }
    rw_table_finish(hosts.count > MAX_ROWS ? "Load by host, the most stalled first"
                                           : "Load by host",
                    &table, hosts.count, MAX_ROWS, out);
    free(hosts.items);
}
