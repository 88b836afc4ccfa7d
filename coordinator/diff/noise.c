#include "noise.h"

#include "stats.h"

#include <math.h>

double rw_queued_share(const struct rw_run *run)
{
    return run->use.sampled_ns > 0 ? fmin(0.9, fmax(0, run->use.queued_ns / run->use.sampled_ns))
                                   : NAN;
}

/* Work that mostly sleeps is stretched less than its share on a core is. */
double rw_stretch_of(const struct rw_run *run)
{
    const struct rw_time_use *use = &run->use;
    if (!(use->sampled_ns > 0 && use->queued_ns > 0))
        return 0;
    double asleep_ns = use->paced_ns * use->sampled_ns / use->all_ns;
    return log1p(use->queued_ns / fmax(use->sampled_ns / 100, use->running_ns + asleep_ns));
}

static double deviation_of(struct rw_core_times cores)
{
    return rw_deviation(cores.sum, cores.squares, cores.count);
}

/* Cores jump between two speeds, so a median can lie a whole deviation off the mean. */
double rw_cores_apart(struct rw_run *const runs[2])
{
    struct rw_core_times before = runs[0]->cores, after = runs[1]->cores;
    if (before.count == 0 || after.count == 0)
        return 0;
    return fabs(after.sum / after.count - before.sum / before.count) + deviation_of(before) +
           deviation_of(after);
}

struct rw_leeway rw_leeway_of(struct rw_run *const runs[2])
{
    double paced = 1;
    for (int i = 0; i < 2; i++)
        paced =
            fmin(paced, runs[i]->use.all_ns > 0 ? runs[i]->use.paced_ns / runs[i]->use.all_ns : 0);
    double crowding = rw_stretch_of(runs[1]) - rw_stretch_of(runs[0]);
    double usual = RW_CPU_LEEWAY - RW_PACED_LEEWAY;
    double cores = (1 - paced) * fmax(0, rw_cores_apart(runs) - usual);
    return (struct rw_leeway){
        RW_PACED_LEEWAY + (1 - paced) * usual + cores,
        runs[0]->use.sampled_ns > 0 && runs[1]->use.sampled_ns > 0 ? RW_CROWDING * crowding : 0,
        cores};
}

double rw_leeway_for(struct rw_leeway leeway, double change)
{
    return leeway.machine + fmax(0, change > 0 ? leeway.crowding : -leeway.crowding);
}

/* An error that is estimated from few samples can be far too low. */
double rw_error_of(struct rw_estimate estimate, size_t count)
{
    return estimate.error * (1 + 2 / (double)count);
}

struct rw_judgement rw_decide(struct rw_judgement judgement)
{
    judgement.outcome = fabs(judgement.change) <= judgement.noise ? RW_SAME
                        : judgement.change > 0                    ? RW_SLOWER
                                                                  : RW_FASTER;
    return judgement;
}

struct rw_judgement rw_judge_whole(const struct rw_level levels[2], bool enough,
                                   struct rw_leeway leeway)
{
    double before = levels[0].raw.middle, after = levels[1].raw.middle;
    struct rw_judgement judgement = {.outcome = RW_UNJUDGED,
                                     .before = before,
                                     .after = after,
                                     .change = after - before,
                                     .noise = NAN};
    if (!enough)
        return judgement;
    double error = hypot(rw_error_of(levels[0].raw, levels[0].count),
                         rw_error_of(levels[1].raw, levels[1].count));
    judgement.noise = hypot(rw_leeway_for(leeway, judgement.change), RW_SURE * error);
    return rw_decide(judgement);
}
