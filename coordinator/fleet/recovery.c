/* Whether a host has been clean for long enough since it was last blamed. */
#include "digest.h"
#include "inquiry.h"
#include "lists.h"
#include "stats.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* A host that was blamed in every job needs this many clean ones. One whose fault comes and goes
 * needs as many for each job from one blame to the next. */
#define CLEAN_JOBS 3
#define MOST_JOBS 30
#define MOST_SWEEPS 10

/* The figures by which a sweep finds each cause. It has run the probe if it has those `needed`. */
static const struct {
    const char *cause;
    const char *figure;
    bool needed;
} figures[] = {
    {"compute", "compute_gop_per_s", true},  {"memory", "memory_gb_s", true},
    {"disk", "disk_write_gb_s", true},       {"disk", "disk_read_gb_s", false},
    {"network", "send_gb_s", true},          {"network", "receive_gb_s", false},
    {"network", "latency_s", false},         {"network", "nccl_pair_gb_s", false},
    {"gpu", "gpu_tflop_per_s", false},       {"gpu", "nccl_local_gb_s", false},
    {"clock", "wall_clock_offset_ns", true},
};

/* The causes under which a sweep shows a symptom of jobs. No probe tries a job's values. */
static const char *const signs[RW_SYMPTOM_COUNT][3] = {
    [RW_SLOW] = {"compute", "memory", "gpu"},
    [RW_FAILS] = {"stopped", "exited"},
    [RW_SLOW_LINK] = {"network"},
    [RW_HOT_GPU] = {"gpu"},
    [RW_GPU_ERRORS] = {"gpu"},
};

static bool has_cause(const struct rw_result *result, const char *cause)
{
    for (const struct rw_fault *fault = result->faults; fault; fault = fault->next)
        if (fault->symptom == RW_FAILED_PROBE && fault->cause && strcmp(fault->cause, cause) == 0)
            return true;
    return false;
}

/* Whether the job tried what the host was blamed for, and found nothing. */
static bool job_speaks_for(const struct rw_result *job, const struct rw_charge *charge)
{
    enum rw_symptom symptom = charge->fault->symptom;
    bool gpu =
        symptom == RW_HOT_GPU || symptom == RW_GPU_ERRORS || has_cause(charge->result, "gpu");
    bool network = symptom == RW_SLOW_LINK || has_cause(charge->result, "network");
    for (const struct rw_fault *fault = job->faults; fault; fault = fault->next)
        if (fault->symptom == symptom || (symptom == RW_FAILED_PROBE && !fault->jobs_own))
            return false;
    if (gpu ? !job->gpus : !job->judged)
        return false;
    return network ? job->launch->large_calls && !job->launch->nameless[RW_SLOW_LINK]
                   : !job->launch->nameless[symptom];
}

/* Older rows have only `setup`, which any change alters. A host that never called has neither. */
static bool measured_same(const struct rw_result *sweep, const struct rw_result *failed,
                          const char *id)
{
    double now = rw_figure_in(sweep->figures, id), then = rw_figure_in(failed->figures, id);
    if (!isnan(now) && !isnan(then))
        return now == then;
    return !failed->setup || !*failed->setup ||
           (sweep->setup && strcmp(sweep->setup, failed->setup) == 0);
}

/* Whether a sweep that the host passed would have shown the faults of the one that it failed. */
static bool tried_again(const struct rw_result *sweep, const struct rw_result *failed)
{
    /* The fault can be that it had no interface on the network. */
    const char *network =
        rw_figure_in(failed->figures, RW_INTERFACE_ID) == 0 ? RW_NETWORK_ID : RW_INTERFACE_ID;
    if ((has_cause(failed, "network") && !measured_same(sweep, failed, network)) ||
        (has_cause(failed, "disk") && !measured_same(sweep, failed, RW_FOLDER_ID)) ||
        (has_cause(failed, "gpu") && !sweep->gpus))
        return false;
    for (size_t i = 0; i < RW_COUNT_OF(figures); i++) {
        if (!has_cause(failed, figures[i].cause))
            continue;
        char unsure[64];
        snprintf(unsure, sizeof(unsure), RW_UNSURE "%s", figures[i].figure);
        if (!isnan(rw_figure_in(sweep->figures, unsure)) ||
            (figures[i].needed && isnan(rw_figure_in(sweep->figures, figures[i].figure))))
            return false;
    }
    return true;
}

static bool shows(const struct rw_result *sweep, const struct rw_charge *charge)
{
    const char *const *causes = signs[charge->fault->symptom];
    for (size_t i = 0; i < RW_COUNT_OF(signs[0]) && causes[i]; i++)
        if (has_cause(sweep, causes[i]))
            return true;
    return sweep == charge->result;
}

static uint32_t count_jobs(const struct rw_charge *charge, const struct rw_result *end)
{
    uint32_t count = 0;
    for (const struct rw_result *result = charge->result + 1; result < end; result++)
        count += !result->launch->sweep && job_speaks_for(result, charge);
    return count;
}

/* Counts the sweeps that the host passed after a charge, and before `end`. They speak for it only
 * after one that showed the fault, which is returned; else the probes may be blind to it. What a
 * sweep showed, and another found mended before the charge, was another fault. */
static const struct rw_result *count_sweeps(struct rw_case *own, const struct rw_charge *charge,
                                            const struct rw_result *end)
{
    const struct rw_result *failed = NULL;
    own->clean_sweeps = own->blind_sweeps = 0;
    for (const struct rw_result *result = own->host->results.items; result < end; result++) {
        if (!result->launch->sweep)
            continue;
        if (shows(result, charge)) {
            failed = result;
            own->clean_sweeps = own->blind_sweeps = 0;
        } else if (result->judged && !result->faults) {
            bool clean = failed && tried_again(result, failed);
            if (result > charge->result)
                ++*(clean ? &own->clean_sweeps : &own->blind_sweeps);
            else if (clean)
                failed = NULL;
        }
    }
    return failed;
}

static bool is_cleared(struct rw_case *own, const struct rw_charge *charge, uint32_t jobs,
                       uint32_t sweeps)
{
    const struct rw_result *end = own->host->results.items + own->host->results.count;
    /* No job tries a disk or a clock. */
    bool probes_only = has_cause(charge->result, "disk") || has_cause(charge->result, "clock");
    own->needed_jobs = probes_only ? 0 : jobs;
    own->needed_sweeps = count_sweeps(own, charge, end) ? sweeps : 0;
    own->clean_jobs = count_jobs(charge, end);
    return (own->needed_jobs && own->clean_jobs >= own->needed_jobs) ||
           (own->needed_sweeps && own->clean_sweeps >= own->needed_sweeps);
}

bool rw_has_recovered(struct rw_case *own)
{
    double *spells = rw_calloc(own->charge_count, sizeof(*spells));
    size_t count = 0;
    const struct rw_charge *last = NULL, *previous = NULL;
    for (size_t i = 0; i < own->charge_count; i++) {
        if (!rw_is_evidence(&own->charges[i]))
            continue;
        if (last)
            spells[count++] = count_jobs(last, own->charges[i].result);
        previous = last;
        last = &own->charges[i];
    }
    double spell = count ? rw_select(spells, count, (count - 1) / 2) : 0;
    free(spells);
    if (!last)
        return true;
    /* Sweeps that a host passed between its last two blames show that the fault comes and goes. */
    own->clean_sweeps = 0;
    if (previous)
        count_sweeps(own, previous, last->result);
    if (!is_cleared(own, last, (uint32_t)fmin(MOST_JOBS, CLEAN_JOBS * (spell + 1)),
                    (uint32_t)rw_min(MOST_SWEEPS, 1 + 2LL * own->clean_sweeps)))
        return false;
    /* An earlier sweep can have failed in another probe, or on another network. */
    for (size_t i = (size_t)(last - own->charges); own->symptom == RW_FAILED_PROBE && i-- > 0;) {
        struct rw_case earlier = *own;
        earlier.standing = &own->charges[i];
        if (rw_is_evidence(earlier.standing) &&
            !is_cleared(&earlier, earlier.standing, CLEAN_JOBS, 1)) {
            *own = earlier;
            return false;
        }
    }
    return true;
}
