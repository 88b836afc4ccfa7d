#include "sweep_formats.h"

#include "exposition.h"
#include "json.h"
#include "table.h"
#include "words.h"

#include <math.h>
#include <string.h>

/* report.json has the rest. */
#define MAX_COMMAND_BYTES 1000
#define MAX_HOSTS 64

struct column {
    const char *figure;
    const char *heading;
    const char *unit;
};

static const struct column of_hosts[] = {
    {"compute_gop_per_s", "compute", "Gop/s"},
    {"memory_gb_s", "memory", "GB/s"},
    {"disk_write_gb_s", "write", "GB/s"},
    {"disk_read_gb_s", "read", "GB/s"},
    {"send_gb_s", "send", "GB/s"},
    {"receive_gb_s", "receive", "GB/s"},
    {"latency_s", "latency", "us"},
};

static const struct column of_gpus[] = {
    {"gpu_count", "GPUs", ""},
    {"gpu_tflop_per_s", "slowest", "Tflop/s"},
    {"nccl_local_gb_s", "NCCL in host", "GB/s"},
    {"nccl_pair_gb_s", "NCCL in pair", "GB/s"},
};

static double figure_of(const Rw__HostProbes *probes, const char *name)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(&rw__host_probes__descriptor, name);
    const char *value;
    return field && field->type == PROTOBUF_C_TYPE_DOUBLE &&
                   rw_field_values(&probes->base, field, &value)
               ? *(const double *)value
               : NAN;
}

static char mark_of(const Rw__HostProbes *probes, const char *figure)
{
    for (size_t i = 0; i < probes->n_comparisons; i++) {
        const Rw__ProbeComparison *comparison = probes->comparisons[i];
        if (strcmp(comparison->figure, figure) == 0 && strcmp(comparison->outcome, "slow") == 0)
            return '!';
        if (strcmp(comparison->figure, figure) == 0 && strcmp(comparison->outcome, "unsure") == 0)
            return '?';
    }
    return ' ';
}

/* Returns whether any has a mark. */
static bool add_figures(struct rw_table *table, const Rw__HostProbes *probes,
                        const struct column *columns, size_t count)
{
    bool marked = false;
    for (const struct column *column = columns; column < columns + count; column++) {
        double value = figure_of(probes, column->figure) * (strcmp(column->unit, "us") ? 1 : 1e6);
        char mark = mark_of(probes, column->figure);
        marked |= mark != ' ';
        if (isnan(value))
            rw_table_add(table, "- ");
        else
            rw_table_add(table, "%.*f%c",
                         !*column->unit || value >= 100 ? 0
                         : value >= 10                  ? 1
                         : value >= 0.1                 ? 2
                         : value >= 0.01                ? 3
                                                        : 4,
                         value, mark);
    }
    return marked;
}

static void add_clock(struct rw_table *table, const Rw__HostProbes *probes)
{
    double offset_s = 1e-9 * (double)probes->wall_clock_offset_ns;
    if (!probes->has_wall_clock_offset_ns)
        rw_table_add(table, "-");
    else if (fabs(offset_s) <= 1e-9 * (double)probes->wall_clock_error_ns)
        rw_table_add(table, "0");
    else
        rw_table_add(table, "%c%s", offset_s < 0 ? '-' : '+', rw_say_seconds(fabs(offset_s)).text);
}

static void add_headings(struct rw_table *table, const struct column *columns, size_t count,
                         const char *last)
{
    for (int line = 0; line < 2; line++) {
        rw_table_add(table, "%s", line ? "\t" : "host\tstatus");
        for (size_t i = 0; i < count; i++)
            rw_table_add(table, "%s ", line ? columns[i].unit : columns[i].heading);
        rw_table_add(table, "%s", line ? "" : last);
    }
}

/* The unhealthy come first, so that a long list loses none of them. */
static bool print_table(const Rw__Report *report, bool gpus, FILE *out)
{
    static const char *const statuses[] = {"unhealthy", "unjudged", "healthy"};
    const struct column *columns = gpus ? of_gpus : of_hosts;
    size_t count = gpus ? RW_COUNT_OF(of_gpus) : RW_COUNT_OF(of_hosts), rows = 0;
    struct rw_table table = {.layout = gpus ? "llrrrrl" : "llrrrrrrrr"};
    bool marked = false;
    for (size_t status = 0; status < RW_COUNT_OF(statuses); status++) {
        for (size_t i = 0; i < report->n_hosts; i++) {
            const Rw__HostProbes *probes = report->hosts[i]->probes;
            if (!probes || strcmp(probes->status, statuses[status]) != 0 ||
                (gpus && !probes->n_gpus) || rows++ >= MAX_HOSTS)
                continue;
            if (rows == 1)
                add_headings(&table, columns, count, gpus ? "model" : "clock");
            rw_table_add(&table, "%s\t%s", report->hosts[i]->name, probes->status);
            marked |= add_figures(&table, probes, columns, count);
            if (gpus)
                rw_table_add(&table, "%s", probes->gpus[0]->model ? probes->gpus[0]->model : "");
            else
                add_clock(&table, probes);
        }
    }
    rw_table_finish(gpus ? "GPUs" : "Hosts, each with its best readings", &table, rows, MAX_HOSTS,
                    out);
    return marked;
}

static void add_network(const Rw__SweepReport *sweep, struct rw_table *table)
{
    if (!sweep->network_choice)
        return;
    if (!sweep->network)
        rw_table_add(table, "network\tTCP over each host's way to this machine; --network chooses "
                            "another");
    else if (strcmp(sweep->network_choice, "fastest") == 0)
        rw_table_add(table, "network\tTCP over %s, the fastest; --network chooses another",
                     sweep->network);
    else
        rw_table_add(table, "network\tTCP over %s, as %s says", sweep->network,
                     sweep->network_choice);
}

void rw_print_sweep(const Rw__Report *report, FILE *out)
{
    bool marked = print_table(report, false, out);
    if (print_table(report, true, out) || marked)
        fputs("  ! too slow   ? low, but not shown to be the host's fault\n", out);
    const Rw__JobReport *job = report->job;
    struct rw_table table = {.layout = "ll"};
    if (job->command)
        rw_table_add(&table, "launcher\t%.*s", rw_fitting(job->command, MAX_COMMAND_BYTES),
                     job->command);
    if (job->started)
        rw_table_add(&table, "started\t%s", job->started);
    rw_table_add(&table, "took\t%s, for %u round%s", rw_say_seconds(job->duration_s).text,
                 report->sweep->rounds, rw_plural(report->sweep->rounds));
    add_network(report->sweep, &table);
    fputs("\nSweep\n", out);
    rw_table_print(&table, out);
}

void rw_expose_sweep(const Rw__Report *report, FILE *out)
{
    struct rw_exposition to = {0};
    rw_expose_verdict(&to, "sweep_verdict", "1 for the sweep's verdict.", report->verdict);
    rw_expose(&to, "sweep_hosts", "Hosts that took part.", RW_LABELS(NULL), report->sweep->hosts);
    for (size_t i = 0; i < report->n_findings; i++) {
        const Rw__Finding *finding = report->findings[i];
        rw_expose(&to, "sweep_host_unhealthy", "1 for each finding.",
                  RW_LABELS("host", finding->n_hosts ? finding->hosts[0] : NULL, "cause",
                            finding->cause, "severity", finding->severity),
                  1);
    }
    for (size_t i = 0; i < report->n_hosts; i++) {
        const Rw__HostProbes *probes = report->hosts[i]->probes;
        for (size_t j = 0; probes && j < probes->n_comparisons; j++) {
            const char *figure = probes->comparisons[j]->figure;
            rw_expose(&to, "sweep_host_figure", "A host's best reading, in the figure's own unit.",
                      RW_LABELS("host", report->hosts[i]->name, "figure", figure),
                      figure_of(probes, figure));
        }
    }
    rw_exposition_print(&to, out);
}
