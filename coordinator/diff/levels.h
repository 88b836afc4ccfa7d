/* How long a part typically takes in one run, and how well that is known. All figures are natural
 * logarithms, so a difference of 0.01 is 1%. */
#ifndef RW_LEVELS_H
#define RW_LEVELS_H

#include "run.h"

#define RW_ALL_RANKS (-1)

struct rw_estimate {
    double middle;
    double spread; /* of the samples; for `best`, from the fastest to the first quartile */
    double error;  /* of the middle, allowing for steps that are alike because they are close */
};

struct rw_level {
    size_t count; /* with 0, the rest is too */
    struct rw_estimate raw;
    struct rw_estimate even; /* without what all parts share from step to step */
    struct rw_estimate best; /* the fastest tenth, which nothing else on the machine disturbed */
};

/* Finds the `shift` of the samples of all parts. */
void rw_find_shifts(struct rw_run *run);

struct rw_level rw_level_of(const struct rw_samples *samples, int32_t rank);

#endif
