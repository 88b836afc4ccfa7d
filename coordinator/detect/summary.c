#include "summary.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define TURNS 3

/* Of equal severity, what is true of the whole job comes after what has a culprit, and advice last.
 */
static int turn_of(const Rw__Finding *finding)
{
    int after =
        strcmp(finding->kind, "bottleneck") == 0 ? 2 : strcmp(finding->kind, "network_bound") == 0;
    return TURNS * (RW_CRITICAL - rw_severity_parse(finding->severity)) + after;
}

/* Worst first, and otherwise in the order in which they were made. */
static void sort_findings(struct rw_draft *draft)
{
    Rw__Report *report = draft->report;
    Rw__Finding **unsorted =
        rw_arena_copy(&draft->arena, report->findings, report->n_findings * sizeof(Rw__Finding *));
    size_t sorted = 0;
    for (int turn = 0; turn < TURNS * RW_SEVERITY_COUNT; turn++)
        for (size_t i = 0; i < report->n_findings; i++)
            if (turn_of(unsorted[i]) == turn)
                report->findings[sorted++] = unsorted[i];
}

static double compute_share(const Rw__Report *report)
{
    double compute_s = 0, total_s = 0;
    for (size_t i = 0; i < report->n_ranks; i++) {
        const Rw__RankReport *rank = report->ranks[i];
        if (rank->attempt == report->job->attempt) {
            double own_s = rank->compute_s + rank->wait_s + rank->transfer_s + rank->unattributed_s;
            /* A GPU also computes beside its collectives. */
            compute_s += fmin(own_s, fmax(rank->compute_s, rank->gpu ? rank->gpu->compute_s : 0));
            total_s += own_s;
        }
    }
    return total_s > 0 ? compute_s / total_s : 0;
}

static bool replicas_compared(const Rw__Report *report)
{
    bool compared = false, differed = false;
    for (size_t i = 0; i < report->n_tensors; i++) {
        compared |= report->tensors[i]->compared > 0;
        differed |= report->tensors[i]->differed > 0;
    }
    return compared && !differed;
}

void rw_conclude(struct rw_draft *draft)
{
    sort_findings(draft);
    Rw__Report *report = draft->report;
    int status = report->job->exit_status;
    const char *ending =
        status ? rw_draft_text(draft, " The job exited with status %d.", status) : "";
    const char *obstacle = report->job->ranks_seen ? NULL : "No rank was seen.";
    for (size_t i = report->n_gaps; i-- > 0;)
        if (report->gaps[i]->limits_verdict)
            obstacle = report->gaps[i]->description;

    /* Every job's time goes somewhere. */
    size_t findings = 0;
    for (size_t i = 0; i < report->n_findings; i++)
        findings += strcmp(report->findings[i]->kind, "bottleneck") != 0;
    if (findings) {
        report->verdict = rw_draft_text(draft, "findings");
        report->summary =
            findings == 1
                ? rw_draft_text(draft, "1 finding: %s.%s", report->findings[0]->title, ending)
                : rw_draft_text(draft, "%zu findings; the worst: %s.%s", findings,
                                report->findings[0]->title, ending);
    } else if (obstacle) {
        report->verdict = rw_draft_text(draft, "insufficient_data");
        report->summary = rw_draft_text(draft, "Cannot tell. %s%s", obstacle, ending);
    } else {
        report->verdict = rw_draft_text(draft, "healthy");
        const char *lead =
            status
                ? rw_draft_text(draft, "The job exited with status %d: see its log. It had", status)
                : "Healthy:";
        report->summary = rw_draft_text(draft,
                                        "%s no straggler among %u ranks in %" PRIu64
                                        " steps. They compute for %.0f%% of their time.%s",
                                        lead, report->job->ranks_seen, report->job->steps,
                                        100 * compute_share(report),
                                        replicas_compared(report) ? " Their replicas agree." : "");
    }
}
