/* Tells which parts changed: each is held against the others, which show what the machine did.
 * docs/diff.md has the rules. */
#ifndef RW_JUDGE_H
#define RW_JUDGE_H

#include "noise.h"

/* One part in both runs. */
struct rw_pair {
    const struct rw_run_part *parts[2]; /* one can be NULL */
    int32_t rank;                       /* that the judgement is of, or RW_ALL_RANKS */
    struct rw_judgement judgement;
};

/* Fills in the pairs' judgements. */
void rw_judge_parts(struct rw_run *const runs[2], struct rw_leeway leeway, struct rw_pair *pairs,
                    size_t count);

/* The leeway of the step. It is narrower where new regions explain a longer step, and the regions
 * that both runs have show that the machine does not. */
struct rw_leeway rw_leeway_of_step(struct rw_run *const runs[2], struct rw_leeway leeway,
                                   const struct rw_pair *pairs, size_t count);

#endif
