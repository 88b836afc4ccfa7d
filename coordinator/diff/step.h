/* Tells whether the step as a whole changed. */
#ifndef RW_STEP_H
#define RW_STEP_H

#include "judge.h"

/* The leeway of the step. It is narrower where new regions explain a longer step, and the regions
 * that both runs have show that the machine does not. */
struct rw_leeway rw_leeway_of_step(struct rw_run *const runs[2], struct rw_leeway leeway,
                                   const struct rw_pair *pairs, size_t count);

/* The typical step, and the mean one, which also has what happens only now and then. */
struct rw_judgement rw_judge_step(struct rw_run *const runs[2], struct rw_leeway leeway);
struct rw_judgement rw_judge_mean_step(struct rw_run *const runs[2], struct rw_leeway leeway);

#endif
