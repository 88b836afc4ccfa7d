#include "text_machines.h"

#include "table.h"
#include "words.h"

#include <inttypes.h>

/* report.json has the rest. */
#define MAX_GROUPS 5
#define MAX_ROWS 32

static void add_group(struct rw_table *table, const Rw__GroupFit *fit)
{
    rw_table_add(table, "%s\t%s", fit->group ? fit->group : "-", fit->members ? fit->members : "-");
    if (!fit->has_latency_s && fit->has_latency_at_most_s)
        rw_table_add(table, "<= %s", rw_say_seconds(fit->latency_at_most_s).text);
    else
        rw_table_add_seconds(table, fit->has_latency_s, fit->latency_s);
    if (fit->has_bandwidth_gb_s)
        rw_table_add(table, "%.3g", fit->bandwidth_gb_s);
    else if (fit->has_bandwidth_at_least_gb_s)
        rw_table_add(table, ">= %.3g", fit->bandwidth_at_least_gb_s);
    else
        rw_table_add(table, "-");
    rw_table_add(table, "%s", fit->limit ? fit->limit : "cannot tell");
}

void rw_print_groups(const Rw__Report *report, uint32_t attempt, FILE *out)
{
    struct rw_table table = {.layout = "llrrl"};
    size_t rows = 0;
    for (size_t i = 0; i < report->n_groups; i++) {
        const Rw__GroupFit *fit = report->groups[i];
        if (fit->attempt != attempt || !(fit->transfer_s > 0) || rows++ >= MAX_GROUPS)
            continue;
        if (rows == 1)
            rw_table_add(&table, "group\tranks\tlatency\tbus GB/s\tlimited by");
        add_group(&table, fit);
    }
    rw_table_finish("Groups, the most transfer first", &table, rows, MAX_GROUPS, out);
}

static int compare_run_queue(const void *left, const void *right)
{
    const Rw__RankReport *a = *(Rw__RankReport *const *)left, *b = *(Rw__RankReport *const *)right;
    if (a->resources->run_queue != b->resources->run_queue)
        return a->resources->run_queue > b->resources->run_queue ? -1 : 1;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

static void add_share(struct rw_table *table, bool known, double share)
{
    rw_table_add_number(table, known, 100 * share, "%");
}

static void add_resources(struct rw_table *table, const Rw__RankReport *rank, bool quotas,
                          bool counters)
{
    static const Rw__UsageReport unknown = RW__USAGE_REPORT__INIT;
    const Rw__RankResources *own = rank->resources;
    const Rw__UsageReport *process = own->process ? own->process : &unknown;
    const char *cores = own->cores ? own->cores : "-";
    int bytes = rw_fitting(cores, 16);
    rw_table_add(table, "%d\t%.*s%s", rank->rank, bytes, cores, cores[bytes] ? "..." : "");
    if (own->has_cpu_use)
        rw_table_add(table, "%.2f", own->cpu_use);
    else
        rw_table_add(table, "-");
    add_share(table, own->has_run_queue, own->run_queue);
    add_share(table, own->has_storage_wait, own->storage_wait);
    if (quotas && own->has_throttled && own->has_cpu_quota)
        rw_table_add(table, "%.0f%% at %.3g cores", 100 * own->throttled, own->cpu_quota);
    else if (quotas)
        add_share(table, own->has_throttled, own->throttled);
    rw_table_add_number(table, process->has_involuntary_switches,
                        (double)process->involuntary_switches, "");
    if (process->has_minor_faults && process->has_major_faults)
        rw_table_add(table, "%" PRIu64 "/%" PRIu64, process->minor_faults, process->major_faults);
    else
        rw_table_add(table, "-");
    rw_table_add_bytes(table, process->has_storage_read_bytes, process->storage_read_bytes);
    rw_table_add_bytes(table, process->has_storage_written_bytes, process->storage_written_bytes);
    if (own->counters && own->counters->has_instructions_per_cycle)
        rw_table_add(table, "%.2f", own->counters->instructions_per_cycle);
    else if (counters)
        rw_table_add(table, "-");
}

void rw_print_resources(const Rw__Report *report, uint32_t attempt, FILE *out)
{
    RW_VECTOR(const Rw__RankReport *) ranks = {0};
    bool quotas = false, counters = false;
    for (size_t i = 0; i < report->n_ranks; i++) {
        const Rw__RankResources *own = report->ranks[i]->resources;
        if (report->ranks[i]->attempt != attempt || !own)
            continue;
        RW_PUSH(ranks, report->ranks[i]);
        quotas |= own->has_throttled;
        counters |= own->counters && own->counters->has_instructions_per_cycle;
    }
    if (ranks.count == 0)
        return;
    if (ranks.count > MAX_ROWS)
        qsort(ranks.items, ranks.count, sizeof(Rw__RankReport *), compare_run_queue);

    char layout[] = "rlrrrrrrrrr";
    layout[sizeof(layout) - 1 - !quotas - !counters] = '\0';
    struct rw_table table = {.layout = layout};
    rw_table_add(
        &table,
        "rank\ton cores\tuses\trun queue\tin storage\t%spreempted\tfaults min/maj\tread\twritten%s",
        quotas ? "throttled\t" : "", counters ? "\tIPC" : "");
    for (size_t i = 0; i < ranks.count && i < MAX_ROWS; i++)
        add_resources(&table, ranks.items[i], quotas, counters);
    rw_table_finish(ranks.count > MAX_ROWS
                        ? "CPU, memory and storage by rank, the longest in the run queue first"
                        : "CPU, memory and storage by rank",
                    &table, ranks.count, MAX_ROWS, out);
    fputs(counters ? "" : "  No hardware counters were read.\n", out);
    free(ranks.items);
}

void rw_print_load(const Rw__Report *report, FILE *out)
{
    struct rw_table table = {.layout = "lrrrrrrrr"};
    size_t rows = 0;
    for (size_t i = 0; i < report->n_hosts; i++) {
        const Rw__HostResources *own = report->hosts[i]->resources;
        if (!own || rows++ >= MAX_ROWS)
            continue;
        if (rows == 1)
            rw_table_add(&table, "host\tcores\tbusy\tstolen\tpressure: CPU\tmemory\tI/O\tleast "
                                 "available\tswapped in");
        rw_table_add(&table, "%s", report->hosts[i]->name);
        rw_table_add_number(&table, own->has_cores, own->cores, "");
        add_share(&table, own->has_cpu_use, own->cpu_use);
        add_share(&table, own->has_stolen, own->stolen);
        add_share(&table, own->has_cpu_pressure, own->cpu_pressure);
        add_share(&table, own->has_memory_pressure, own->memory_pressure);
        add_share(&table, own->has_io_pressure, own->io_pressure);
        rw_table_add_bytes(&table, own->has_least_available_bytes, own->least_available_bytes);
        rw_table_add_bytes(&table, own->has_swapped_in_bytes, own->swapped_in_bytes);
    }
    rw_table_finish("Hosts' load", &table, rows, MAX_ROWS, out);
}
