/* Tells a change from noise. Figures are logarithms, as in levels.h; docs/diff.md has the rules. */
#ifndef RW_JUDGE_H
#define RW_JUDGE_H

#include "levels.h"

/* With fewer samples or steps than this, their noise is not known. */
#define RW_FEWEST_SAMPLES 3

enum rw_outcome {
    RW_SLOWER,
    RW_FASTER,
    RW_ADDED,
    RW_REMOVED,
    RW_SAME,
    RW_UNJUDGED,
};

struct rw_judgement {
    enum rw_outcome outcome;
    double before; /* the times */
    double after;
    double common; /* the part of the change that is put down to the machine */
    double change; /* the rest */
    double noise;
};

/* How far two healthy runs can be apart. */
struct rw_leeway {
    double machine; /* by the speed of the hardware */
    double
        crowding; /* more, as the later run waited longer for cores; below 0 if the earlier did */
};

/* One part in both runs. */
struct rw_pair {
    const struct rw_run_part *parts[2]; /* one can be NULL */
    int32_t rank;                       /* that the judgement is of, or RW_ALL_RANKS */
    struct rw_judgement judgement;
};

struct rw_leeway rw_leeway_of(struct rw_run *const runs[2]);

/* The share of its time in which a run's ranks waited for a core, or NaN. */
double rw_queued_share(const struct rw_run *run);

/* The typical step, and the mean one, which also has what happens only now and then. */
struct rw_judgement rw_judge_step(struct rw_run *const runs[2], struct rw_leeway leeway);
struct rw_judgement rw_judge_mean_step(struct rw_run *const runs[2], struct rw_leeway leeway);

/* Fills in the pairs' judgements. */
void rw_judge_parts(struct rw_run *const runs[2], struct rw_leeway leeway, struct rw_pair *pairs,
                    size_t count);

#endif
