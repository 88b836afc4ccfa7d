#include "detector.h"

#include "totals_gpu.h"
#include "words.h"

#include <string.h>

void rw_blame(struct rw_draft *draft, Rw__Finding *finding, const struct rw_rank *rank)
{
    RW_APPEND(draft, finding, ranks, rank->rank);
    if (rank->gpus.count) {
        Rw__GpuReport *gpu = rw_report_gpu_identity(rw_gpu_of(rank), draft);
        RW_SET(gpu, rank, rank->rank);
        gpu->host = rw_draft_text(draft, "%s", rank->host);
        RW_APPEND(draft, finding, gpus, gpu);
    }
    for (size_t i = finding->n_hosts; i-- > 0;)
        if (strcmp(finding->hosts[i], rank->host) == 0)
            return;
    RW_APPEND(draft, finding, hosts, rw_draft_text(draft, "%s", rank->host));
}

char *rw_say_culprits(struct rw_draft *draft, const Rw__Finding *finding)
{
    struct rw_words ranks = rw_say_ranks(finding->ranks, finding->n_ranks);
    return finding->n_hosts == 1
               ? rw_draft_text(draft, "%s (%s)", ranks.text, finding->hosts[0])
               : rw_draft_text(draft, "%s (%zu hosts)", ranks.text, finding->n_hosts);
}

Rw__Gap *rw_gap_of_ranks(const struct rw_attempt *attempt, const char *kind,
                         bool (*chosen)(const struct rw_rank *), struct rw_draft *draft)
{
    Rw__Gap *gap = NULL;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        if (!chosen(attempt->ranks[rank]))
            continue;
        if (!gap)
            gap = rw_draft_gap(draft, kind, true, NULL);
        RW_APPEND(draft, gap, ranks, (int32_t)rank);
    }
    return gap;
}

enum rw_severity rw_severity_of(double share)
{
    static const double speedups[] = {[RW_MEDIUM] = 1.03, [RW_HIGH] = 1.15, [RW_CRITICAL] = 1.5};
    enum rw_severity severity = RW_CRITICAL;
    while (severity > RW_LOW && share < 1 - 1 / speedups[severity])
        severity--;
    return severity;
}

bool rw_is_fault(const Rw__Finding *finding)
{
    return rw_severity_parse(finding->severity) >= RW_MEDIUM &&
           strcmp(finding->kind, "bottleneck") != 0 &&
           strcmp(finding->kind, "gradient_health") != 0;
}

/* A finding gets its attempt only once all detectors have reported on that. */
size_t rw_first_own_finding(const Rw__Report *report)
{
    size_t first = report->n_findings;
    while (first && !report->findings[first - 1]->has_attempt)
        first--;
    return first;
}

bool rw_has_own_finding(const Rw__Report *report, const char *kind)
{
    for (size_t i = rw_first_own_finding(report); i < report->n_findings; i++)
        if (strcmp(report->findings[i]->kind, kind) == 0)
            return true;
    return false;
}

bool rw_on_one_host(const struct rw_attempt *attempt, const int32_t *ranks, size_t count)
{
    const char *host = NULL;
    for (size_t i = 0; i < (ranks ? count : attempt->world_size); i++) {
        const struct rw_rank *rank = attempt->ranks[ranks ? (size_t)ranks[i] : i];
        if (!rank || (host && strcmp(host, rank->host) != 0))
            return false;
        host = rank->host;
    }
    return true;
}
