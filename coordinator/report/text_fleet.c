#include "fleet_formats.h"
#include "fleet_words.h"
#include "table.h"

#include <string.h>

/* report.json has the rest. */
#define MAX_HOSTS 24
#define MAX_ROWS 12

static const char *or_dash(const char *text)
{
    return text ? text : "-";
}

static void print_accounts(const Rw__Report *report, enum rw_status status, const char *heading,
                           FILE *out)
{
    size_t count = 0;
    for (size_t i = 0; i < report->n_hosts; i++) {
        const Rw__HostHistory *history = report->hosts[i]->history;
        if (!rw_has_status(report->hosts[i], status) || !history->description ||
            count++ >= MAX_ROWS)
            continue;
        if (count == 1)
            fprintf(out, "\n%s\n", heading);
        fprintf(out, "  %s\n", report->hosts[i]->name);
        rw_paragraph(out, "    ", history->description);
        if (history->suggestion)
            rw_paragraph(out, "    try: ", history->suggestion);
    }
    rw_print_rest(out, count, MAX_ROWS);
}

static void print_ranking(const Rw__Report *report, FILE *out)
{
    struct rw_table table = {.layout = "llrrrlrl"};
    rw_table_add(&table,
                 "host\tstatus\tevidence\tjobs blamed\tsweeps failed\tfollows\trank-hours\ttrend");
    for (size_t i = 0; i < report->n_hosts && i < MAX_HOSTS; i++) {
        const Rw__HostHistory *history = report->hosts[i]->history;
        rw_table_add(&table, "%s\t%s\t%.1f\t%u of %u\t%u of %u\t%s\t%s\t%s", report->hosts[i]->name,
                     history->status, history->evidence, history->blamed_jobs, history->jobs,
                     history->failed_sweeps, history->sweeps, or_dash(history->follows),
                     rw_say_rank_hours(history->lost_rank_hours).text, or_dash(history->trend));
    }
    rw_table_finish(
        "Hosts by evidence (2 means that chance does as much once in 100 times, and 3 in 1,000)",
        &table, report->n_hosts, MAX_HOSTS, out);
}

static void print_losses(const Rw__FleetReport *fleet, FILE *out)
{
    fprintf(out, "\nRank-hours lost: %s of %s (%.1f%%)\n",
            rw_say_rank_hours(fleet->lost_rank_hours).text,
            rw_say_rank_hours(fleet->rank_hours).text,
            fleet->rank_hours > 0 ? 100 * fleet->lost_rank_hours / fleet->rank_hours : 0);
    struct rw_table table = {.layout = "llrrr"};
    for (size_t i = 0; i < fleet->n_losses && i < MAX_ROWS; i++) {
        const Rw__FleetLoss *loss = fleet->losses[i];
        if (i == 0)
            rw_table_add(&table, "finding\tcause\tjobs\trank-hours\tby unhealthy hosts");
        rw_table_add(&table, "%s\t%s\t%u", loss->kind, or_dash(loss->cause), loss->jobs);
        if (loss->has_rank_hours)
            rw_table_add(&table, "%s\t%s", rw_say_rank_hours(loss->rank_hours).text,
                         rw_say_rank_hours(loss->on_unhealthy_hosts_rank_hours).text);
        else
            rw_table_add(&table, "unknown\t-");
    }
    rw_table_print(&table, out);
    rw_print_rest(out, fleet->n_losses, MAX_ROWS);
}

static void print_periods(const Rw__FleetReport *fleet, FILE *out)
{
    struct rw_table table = {.layout = "lrrrrr"};
    rw_table_add(&table, "from (UTC)\tjobs\twith faults\tsweeps\trank-hours\tlost");
    for (size_t i = 0; i < fleet->n_periods; i++) {
        const Rw__FleetPeriod *period = fleet->periods[i];
        if (!period->jobs && !period->sweeps)
            continue;
        rw_table_add(&table, "%s\t%u\t%u\t%u\t%s", rw_say_date(period->from_unix_s).text,
                     period->jobs, period->jobs_with_faults, period->sweeps,
                     rw_say_rank_hours(period->rank_hours).text);
        if (period->rank_hours > 0)
            rw_table_add(&table, "%.1f%%", 100 * period->lost_rank_hours / period->rank_hours);
        else
            rw_table_add(&table, "-");
    }
    fprintf(out, "\nTrend, in the %s to %s UTC\n",
            rw_say_span(fleet->to_unix_s - fleet->from_unix_s).text,
            rw_say_date(fleet->to_unix_s).text);
    if (fleet->trend)
        rw_paragraph(out, "  ", fleet->trend);
    rw_table_print(&table, out);
}

static void print_figures(const Rw__Report *report, FILE *out)
{
    struct rw_table table = {.layout = "llrrr"};
    size_t count = 0;
    for (size_t i = 0; i < report->n_hosts; i++) {
        const Rw__HostHistory *history = report->hosts[i]->history;
        for (size_t j = 0; j < history->n_figures; j++) {
            const Rw__HostTrend *trend = history->figures[j];
            if (count == 0)
                rw_table_add(&table, "host\tfigure\tearlier\tlatest\tsweeps");
            if (count++ < MAX_ROWS)
                rw_table_add(&table, "%s\t%s\t%.3g\t%.3g\t%u", report->hosts[i]->name, trend->name,
                             trend->earlier, trend->latest, trend->sweeps);
        }
    }
    rw_table_finish("Probe figures that have got worse", &table, count, MAX_ROWS, out);
}

void rw_print_fleet(const Rw__Report *report, FILE *out)
{
    const Rw__FleetReport *fleet = report->fleet;
    if (*fleet->exclude)
        fprintf(out,
                "\nTo keep jobs off (rankwatch drains nothing itself)\n  sbatch --exclude=%s\n",
                fleet->exclude);
    print_accounts(report, RW_HOST_SUSPECT, "Cannot tell", out);
    fputs(fleet->n_slow_ranks ? "\nFaults that follow a rank number\n" : "", out);
    for (size_t i = 0; i < fleet->n_slow_ranks && i < MAX_ROWS; i++)
        rw_paragraph(out, "  - ", fleet->slow_ranks[i]->description);
    rw_print_rest(out, fleet->n_slow_ranks, MAX_ROWS);
    print_accounts(report, RW_HOST_RECOVERED, "Recovered", out);
    if (report->n_hosts)
        print_ranking(report, out);
    if (fleet->jobs)
        print_losses(fleet, out);
    if (fleet->jobs || fleet->sweeps)
        print_periods(fleet, out);
    print_figures(report, out);
}
