#include "step.h"

#include "stats.h"

#include <math.h>

/* The means of this many stretches of a run give the error of its mean step. */
#define STRETCHES 8

static bool have_steps(struct rw_run *const runs[2])
{
    return runs[0]->steps >= RW_FEWEST_SAMPLES && runs[1]->steps >= RW_FEWEST_SAMPLES;
}

struct rw_judgement rw_judge_step(struct rw_run *const runs[2], struct rw_leeway leeway)
{
    struct rw_level levels[] = {rw_level_of(&runs[0]->step_times, RW_ALL_RANKS),
                                rw_level_of(&runs[1]->step_times, RW_ALL_RANKS)};
    return rw_judge_whole(levels, have_steps(runs), leeway);
}

/* One long pause is no pace: it raises the error as much as the mean. */
static struct rw_level mean_step(const struct rw_run *run)
{
    size_t blocks = run->steps >> run->block_shift, count = rw_min(STRETCHES, (int64_t)blocks);
    double sum_ns = 0, squares = 0;
    for (size_t i = 0; i < RW_STEP_BLOCKS; i++)
        sum_ns += run->blocks_ns[i];
    if (count == 0)
        return (struct rw_level){0};
    double mean_ns = sum_ns / (double)run->steps;
    for (size_t i = 0; i < count; i++) {
        size_t from = i * blocks / count, to = (i + 1) * blocks / count;
        double ns = 0;
        for (size_t block = from; block < to; block++)
            ns += run->blocks_ns[block];
        squares += pow(ns / (double)((to - from) << run->block_shift) / mean_ns - 1, 2);
    }
    return (struct rw_level){count, .raw = {log(mean_ns), 0, sqrt(squares) / (double)count}};
}

struct rw_judgement rw_judge_mean_step(struct rw_run *const runs[2], struct rw_leeway leeway)
{
    return rw_judge_whole((struct rw_level[]){mean_step(runs[0]), mean_step(runs[1])},
                          have_steps(runs), leeway);
}

/* What a region that only one run has adds to a step; 0 if one around it counts already. */
static double added_ns(struct rw_run *const runs[2], const struct rw_pair *pair)
{
    bool added = pair->judgement.outcome == RW_ADDED;
    const struct rw_run_part *part = pair->parts[added];
    if (part->parent && !rw_map_get(&runs[!added]->part_index, part->parent->key))
        return 0;
    return part->per_step * (added ? exp(pair->judgement.after) : -exp(pair->judgement.before));
}

struct rw_leeway rw_leeway_of_step(struct rw_run *const runs[2], struct rw_leeway leeway,
                                   const struct rw_pair *pairs, size_t count)
{
    double *changes = rw_calloc(count + 1, sizeof(*changes)), new_ns = 0;
    size_t witnesses = 0;
    for (const struct rw_pair *pair = pairs; pair < pairs + count; pair++) {
        const struct rw_run_part *part = pair->parts[pair->parts[0] == NULL];
        if (part->family != RW_FAMILY_HOST || part->erratic)
            continue;
        if (pair->judgement.outcome == RW_ADDED || pair->judgement.outcome == RW_REMOVED)
            new_ns += added_ns(runs, pair);
        else if (pair->judgement.outcome != RW_UNJUDGED)
            changes[witnesses++] = rw_level_of(&pair->parts[1]->samples, RW_ALL_RANKS).raw.middle -
                                   rw_level_of(&pair->parts[0]->samples, RW_ALL_RANKS).raw.middle;
    }
    struct rw_judgement step = rw_judge_step(runs, leeway);
    if (witnesses >= RW_FEWEST_WITNESSES && step.change > 0 &&
        new_ns >= (exp(step.after) - exp(step.before)) / 2) {
        double common = rw_median(changes, witnesses);
        double scatter = rw_spread(changes, witnesses, common);
        leeway.machine = fmin(leeway.machine, RW_PACED_LEEWAY + (1 + RW_UNEVEN) * fmax(0, common) +
                                                  RW_SURE * scatter);
    }
    free(changes);
    return leeway;
}
