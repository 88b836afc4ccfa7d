#include "trial.h"

#include "core_speed.h"
#include "stats.h"

#include <math.h>

/* A root works alone if the others work less than this share of its time. */
#define ALONE 0.25

/* A peer must spend this share of the excess waiting, or it holds nobody up. One is enough: in a
 * chain of neighbours, the delay takes many steps to reach the rest. */
#define FELT 0.33
#define FELT_IN_BACKGROUND 0.1

/* Times the peers' work. A stretch also has slices in which the rank was hardly slower. */
#define SLOWER 1.05

/* What a root does before it hands out data, where the others do next to nothing, is its role. */
static double root_duty_ns(struct rw_peers *peers, size_t member, size_t slice)
{
    double own_ns = rw_peers_own(peers, RW_AS_ROOT, member, slice);
    if (!(own_ns > 0))
        return 0;
    double others_ns = rw_peers_others(peers, RW_HANDING_OUT, member, slice);
    return others_ns < ALONE * own_ns ? own_ns - others_ns : 0;
}

double rw_excess_ns(const struct rw_trial *trial, size_t member, size_t slice)
{
    struct rw_peers *peers = trial->peers;
    if (trial->pause != RW_WORK)
        return rw_peers_lead_ns(peers, trial->pause, member, slice);
    if (trial->stretch > 0)
        return trial->stretch * (rw_peers_lead_ns(peers, RW_WORK_CPU, member, slice) -
                                 root_duty_ns(peers, member, slice));
    return rw_peers_own(peers, RW_WORK, member, slice) -
           rw_peers_own(peers, RW_POLLING, member, slice) - root_duty_ns(peers, member, slice) -
           rw_peers_others(peers, RW_WORK, member, slice);
}

bool rw_may_be_scheduling(const struct rw_trial *trial, size_t member, double excess)
{
    return trial->crowded && trial->stretch == 0 &&
           !(rw_peers_lead(trial->peers, RW_BLOCKED, member) >= excess / 2) &&
           !(rw_peers_lead(trial->peers, RW_GPU_WORK, member) >= excess / 2) &&
           !rw_is_held_back(trial->attempt, trial->peers, member, excess);
}

bool rw_is_felt(struct rw_peers *peers, size_t member, double excess, double most_idle)
{
    /* Where threads transfer in the background, a late start also lays bare what the others hid. */
    double asleep_less =
        rw_peers_lead(peers, RW_WORK, member) + rw_peers_lead(peers, RW_SPINNING, member);
    double needed = asleep_less >= excess / 2 ? FELT_IN_BACKGROUND : FELT;
    return most_idle - rw_peers_lead(peers, RW_IDLE, member) >= needed * excess;
}

double rw_most_idle(struct rw_peers *peers)
{
    double most = 0;
    for (size_t member = 0; member < peers->count; member++)
        most = fmax(most, rw_peers_lead(peers, RW_IDLE, member));
    return most;
}

static void add_gpu_sums(struct rw_peers *peers, size_t member, size_t index, double *sums)
{
    const struct rw_slice *slice = &peers->slices[index];
    const struct rw_gpu_use *gpu = &slice->cells[peers->members[member].rank].gpu;
    sums[RW_SUM_ON_GPU] = gpu->communicates ? rw_slice_ns(slice) : 0;
    double peer_ns = rw_peers_others(peers, RW_GPU_WORK, member, index);
    if (!isnan(gpu->computing_ns + peer_ns)) {
        sums[RW_SUM_GPU_STEPS] = (double)slice->steps;
        sums[RW_SUM_GPU] = gpu->computing_ns;
        sums[RW_SUM_PEER_GPU] = peer_ns;
    }
    double peer_cycles = rw_peers_others(peers, RW_GPU_CYCLES, member, index);
    if (!isnan(gpu->sm_mhz + peer_cycles)) {
        sums[RW_SUM_CLOCKED] = rw_slice_ns(slice);
        sums[RW_SUM_CYCLES] = rw_peers_own(peers, RW_GPU_CYCLES, member, index);
        sums[RW_SUM_PEER_CYCLES] = peer_cycles;
        sums[RW_SUM_THROTTLED] = gpu->throttled ? rw_slice_ns(slice) : 0;
    }
}

static void add_core_sums(const struct rw_trial *trial, size_t member, size_t slice, double *sums)
{
    struct rw_peers *peers = trial->peers;
    enum rw_measure work = trial->stretch > 0 ? RW_WORK_CPU : RW_WORK;
    double loop_ratio = rw_peers_own(peers, RW_CORE_LOOP, member, slice) /
                        rw_peers_others(peers, RW_CORE_LOOP, member, slice);
    double work_ratio =
        rw_peers_own(peers, work, member, slice) / rw_peers_others(peers, work, member, slice);
    if (isnan(loop_ratio) || !(work_ratio > 0 && isfinite(work_ratio)))
        return;
    double steps = (double)peers->slices[slice].steps;
    sums[RW_SUM_TIMED_STEPS] = steps;
    sums[RW_SUM_LOOP_RATIO] = steps * log(loop_ratio);
    sums[RW_SUM_LOOP_SQUARES] = sums[RW_SUM_LOOP_RATIO] * log(loop_ratio);
    sums[RW_SUM_WORK_RATIO] = steps * log(work_ratio);
    sums[RW_SUM_WORK_SQUARES] = sums[RW_SUM_WORK_RATIO] * log(work_ratio);
    if (work_ratio > SLOWER) {
        sums[RW_SUM_SLOWER_STEPS] = steps;
        sums[RW_SUM_SLOW_CORE_STEPS] = rw_core_may_explain(loop_ratio, work_ratio) ? steps : 0;
    }
}

void rw_record_excess(const struct rw_trial *trial, size_t member, struct rw_stretch stretch)
{
    struct rw_peers *peers = trial->peers;
    struct rw_suspect *suspect = &trial->state->suspects[peers->members[member].rank];
    uint64_t base = peers->slices[0].number;
    size_t slice = rw_episodes_begin(&suspect->episodes, base + stretch.first) - base;
    if (!suspect->episodes.current.steps && !suspect->episodes.counted.steps) {
        rw_locator_clear(&suspect->locator);
        suspect->evidence = (struct rw_evidence){0};
    }
    for (; slice < stretch.end; slice++) {
        double cost_ns = rw_excess_ns(trial, member, slice);
        if (isnan(cost_ns))
            continue;
        for (int measure = 0; measure < RW_MEASURE_COUNT; measure++)
            rw_measured_add(&suspect->evidence.of[measure],
                            (struct rw_measured){rw_peers_own(peers, measure, member, slice),
                                                 rw_peers_others(peers, measure, member, slice),
                                                 cost_ns, (double)peers->slices[slice].steps});
        double peer_work_ns = rw_peers_others(peers, RW_WORK, member, slice);
        double sums[RW_EPISODE_SUMS] = {
            [RW_SUM_WORK] = rw_peers_own(peers, RW_WORK, member, slice),
            [RW_SUM_PEER_WORK] = peer_work_ns,
            [RW_SUM_PEER_IDLE_MORE] = rw_peers_others(peers, RW_IDLE, member, slice) -
                                      rw_peers_own(peers, RW_IDLE, member, slice),
            [RW_SUM_LOADING] = rw_peers_own(peers, RW_LOADER, member, slice),
            [RW_SUM_PEER_LOADING] = rw_peers_others(peers, RW_LOADER, member, slice),
            [RW_SUM_COLLECTING] = rw_peers_own(peers, RW_COLLECTOR, member, slice),
            [RW_SUM_PEER_COLLECTING] = rw_peers_others(peers, RW_COLLECTOR, member, slice)};
        add_gpu_sums(peers, member, slice, sums);
        add_core_sums(trial, member, slice, sums);
        if (trial->stretch > 0) {
            sums[RW_SUM_CPU_STEPS] = (double)peers->slices[slice].steps;
            sums[RW_SUM_CPU] = rw_peers_own(peers, RW_WORK_CPU, member, slice);
            sums[RW_SUM_PEER_CPU] = rw_peers_others(peers, RW_WORK_CPU, member, slice);
        }
        rw_episodes_add(&suspect->episodes, &peers->slices[slice], cost_ns, sums);
        rw_locator_add(&suspect->locator, trial->attempt, peers, member, slice, cost_ns);
    }
    suspect->peers = peers->count - 1;
}

double rw_half_range(double *values, size_t count)
{
    if (count < 2)
        return 0;
    double high = rw_select(values, count, count - 1 - count / 10);
    return (high - rw_select(values, count, count / 10)) / 2;
}
