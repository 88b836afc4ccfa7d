/* Whether a host has been clean for long enough since it was last blamed. */
#include "inquiry.h"
#include "lists.h"
#include "stats.h"

#include <math.h>
#include <string.h>

/* A host that was blamed in every job needs this many clean ones. One whose fault comes and goes
 * needs as many for each job from one blame to the next. */
#define CLEAN_JOBS 3
#define MOST_JOBS 30
#define MOST_SWEEPS 10

/* A sweep has run a probe if it has this figure. */
static const struct {
    const char *cause;
    enum rw_symptom symptom; /* of jobs, which it tries too */
    const char *figure;
} probes[] = {
    {"compute", RW_SLOW, "compute_gop_per_s"},        {"memory", RW_SLOW, "memory_gb_s"},
    {"network", RW_SLOW_LINK, "send_gb_s"},           {"disk", RW_NO_SYMPTOM, "disk_write_gb_s"},
    {"clock", RW_NO_SYMPTOM, "wall_clock_offset_ns"},
};

static bool has_cause(const struct rw_charge *charge, const char *cause)
{
    for (const struct rw_fault *fault = charge->result->faults; fault; fault = fault->next)
        if (fault->symptom == RW_FAILED_PROBE && fault->cause && strcmp(fault->cause, cause) == 0)
            return true;
    return false;
}

/* Whether the launch tried what the host was blamed for, and found nothing. */
static bool speaks_for(const struct rw_result *result, const struct rw_charge *charge)
{
    const struct rw_launch *launch = result->launch;
    enum rw_symptom symptom = charge->fault->symptom;
    bool gpu = symptom == RW_HOT_GPU || symptom == RW_GPU_ERRORS || has_cause(charge, "gpu");
    bool network = symptom == RW_SLOW_LINK || has_cause(charge, "network");
    for (const struct rw_fault *fault = result->faults; fault; fault = fault->next)
        if (launch->sweep || fault->symptom == symptom ||
            (symptom == RW_FAILED_PROBE && !fault->jobs_own))
            return false;
    if ((gpu && !result->gpus) || (!result->judged && (launch->sweep || !gpu)))
        return false;
    if (!launch->sweep)
        return network ? launch->large_calls && !launch->nameless[RW_SLOW_LINK]
                       : !launch->nameless[symptom];
    for (size_t i = 0; i < RW_COUNT_OF(probes); i++)
        if ((symptom == probes[i].symptom || has_cause(charge, probes[i].cause)) &&
            isnan(rw_figure_in(result->figures, probes[i].figure)))
            return false;
    return true;
}

/* Counts what speaks for the host after a charge, and before `end`. */
static void count_clean(struct rw_case *own, const struct rw_charge *charge,
                        const struct rw_result *end)
{
    own->clean_jobs = own->clean_sweeps = 0;
    for (const struct rw_result *result = charge->result + 1; result < end; result++)
        if (speaks_for(result, charge))
            ++*(result->launch->sweep ? &own->clean_sweeps : &own->clean_jobs);
}

bool rw_has_recovered(struct rw_case *own)
{
    double *spells = rw_calloc(own->charge_count, sizeof(*spells));
    size_t count = 0;
    const struct rw_charge *last = NULL;
    own->clean_sweeps = 0;
    for (size_t i = 0; i < own->charge_count; i++) {
        if (!rw_is_evidence(&own->charges[i]))
            continue;
        if (last) {
            count_clean(own, last, own->charges[i].result);
            spells[count++] = own->clean_jobs;
        }
        last = &own->charges[i];
    }
    double spell = count ? rw_select(spells, count, (count - 1) / 2) : 0;
    free(spells);
    if (!last)
        return true;
    /* No job tries a disk or a clock, and no probe the soundness of a computation. Sweeps that a
     * host passed between its last two blames were blind to the fault, or it comes and goes. */
    bool probes_only = has_cause(last, "disk") || has_cause(last, "clock");
    own->needed_jobs = probes_only ? 0 : (uint32_t)fmin(MOST_JOBS, CLEAN_JOBS * (spell + 1));
    own->needed_sweeps = own->symptom == RW_CORRUPTS
                             ? 0
                             : (uint32_t)rw_min(MOST_SWEEPS, 1 + 2LL * own->clean_sweeps);
    count_clean(own, last, own->host->results.items + own->host->results.count);
    return (own->needed_jobs && own->clean_jobs >= own->needed_jobs) ||
           (own->needed_sweeps && own->clean_sweeps >= own->needed_sweeps);
}
