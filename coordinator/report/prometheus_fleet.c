/* The hosts' history for Prometheus. All are gauges over the report's window. */
#include "exposition.h"
#include "fleet_formats.h"
#include "fleet_words.h"

#include <math.h>

/* Of hosts with figures of their own, and of findings. The totals count all. */
#define MAX_HOSTS 256
#define MAX_LOSSES 64
#define HOUR_S 3600

static void expose_totals(struct rw_exposition *to, const Rw__Report *report)
{
    const Rw__FleetReport *fleet = report->fleet;
    rw_expose_verdict(to, "fleet_verdict", "1 for the verdict on the hosts, and 0 for the others.",
                      report->verdict);
    const struct {
        const char *name;
        const char *help;
        double value;
    } figures[] = {
        {"fleet_report_timestamp_seconds", "When the hosts were judged.", (double)fleet->to_unix_s},
        {"fleet_window_seconds", "How far back they were judged.",
         (double)(fleet->to_unix_s - fleet->from_unix_s)},
        {"fleet_jobs", "Jobs that ended in the window.", fleet->jobs},
        {"fleet_sweeps", "Sweeps in the window.", fleet->sweeps},
        {"fleet_last_job_timestamp_seconds", "When the latest job ended.",
         fleet->has_last_job_unix_s ? (double)fleet->last_job_unix_s : NAN},
        {"fleet_last_sweep_timestamp_seconds", "When the latest sweep that judged a host ended.",
         fleet->has_last_sweep_unix_s ? (double)fleet->last_sweep_unix_s : NAN},
        {"fleet_rank_seconds", "The time of all ranks of those jobs.", HOUR_S * fleet->rank_hours},
    };
    for (size_t i = 0; i < RW_COUNT_OF(figures); i++)
        rw_expose(to, figures[i].name, figures[i].help, RW_LABELS(NULL), figures[i].value);
    for (size_t i = 0; i < fleet->n_losses && i < MAX_LOSSES; i++)
        rw_expose(to, "fleet_lost_rank_seconds", "The part of that time that findings cost.",
                  RW_LABELS("kind", fleet->losses[i]->kind, "cause", fleet->losses[i]->cause),
                  fleet->losses[i]->has_rank_hours ? HOUR_S * fleet->losses[i]->rank_hours : NAN);
    for (size_t i = 0; i < fleet->n_slow_ranks; i++) {
        char rank[16];
        snprintf(rank, sizeof(rank), "%d", fleet->slow_ranks[i]->rank);
        rw_expose(to, "fleet_slow_rank_jobs",
                  "Jobs that blamed a rank number that a fault follows.",
                  RW_LABELS("rank", rank, "kind", fleet->slow_ranks[i]->kind),
                  fleet->slow_ranks[i]->blamed_jobs);
    }
}

static void expose_host(struct rw_exposition *to, const Rw__HostReport *host)
{
    const Rw__HostHistory *history = host->history;
    struct rw_labels labels = RW_LABELS("host", host->name);
    rw_expose(to, "fleet_host_status", "1 for a host that is unhealthy, suspect or recovered.",
              RW_LABELS("host", host->name, "status", history->status), 1);
    rw_expose(to, "fleet_host_evidence",
              "Chance gives some host such a record once in 10 to the power of this.", labels,
              history->evidence);
    rw_expose(to, "fleet_host_jobs", "Jobs that ran on the host.", labels, history->jobs);
    rw_expose(to, "fleet_host_blamed_jobs", "Jobs that are evidence against the host.", labels,
              history->blamed_jobs);
    rw_expose(to, "fleet_host_failed_sweeps", "Sweeps that the host failed.", labels,
              history->failed_sweeps);
    rw_expose(to, "fleet_host_lost_rank_seconds", "The time of all ranks that its faults cost.",
              labels, HOUR_S * history->lost_rank_hours);
}

void rw_expose_fleet(const Rw__Report *report, FILE *out)
{
    struct rw_exposition exposition = {0};
    expose_totals(&exposition, report);
    for (int status = 0, shown = 0; status < RW_STATUS_COUNT; status++) {
        size_t count = 0;
        for (size_t i = 0; i < report->n_hosts; i++) {
            if (!rw_has_status(report->hosts[i], status))
                continue;
            count++;
            if (status < RW_HOST_HEALTHY && shown++ < MAX_HOSTS)
                expose_host(&exposition, report->hosts[i]);
        }
        rw_expose(&exposition, "fleet_hosts", "Hosts by status.",
                  RW_LABELS("status", rw_status_names[status]), (double)count);
    }
    for (size_t i = 0; i < report->n_findings && i < MAX_HOSTS; i++) {
        const Rw__Finding *finding = report->findings[i];
        for (size_t j = 0; j < finding->n_hosts; j++)
            rw_expose(&exposition, "fleet_host_unhealthy",
                      "Findings on a host that needs attention.",
                      RW_LABELS("host", finding->hosts[j], "cause", finding->cause, "severity",
                                finding->severity),
                      1);
    }
    rw_exposition_print(&exposition, out);
}
