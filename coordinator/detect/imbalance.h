/* Uneven work for which no machine is at fault: its tests (imbalance.c) and its words
 * (imbalance_report.c). */
#ifndef RW_IMBALANCE_H
#define RW_IMBALANCE_H

#include "straggler.h"

enum rw_imbalance_kind {
    RW_LONG_STAGE,
    RW_ROTATING_PAUSE,
    RW_VARYING_WORK, /* from step to step */
    RW_UNEQUAL_WORK, /* from rank to rank */
    RW_IMBALANCE_KINDS
};

/* Over a kind's slices, in nanoseconds. */
enum rw_imbalance_sum {
    RW_SUM_MOST_WORK,
    RW_SUM_USUAL_WORK,
    RW_SUM_PAUSES, /* their number */
    RW_SUM_PAUSED,
    RW_SUM_PAUSED_COLLECTING,
    RW_SUM_PAUSED_LOADING,
    RW_SUM_BY_CPU, /* the slices in which work was CPU time */
};

/* Work that takes this many usual steps is a checkpoint or a hang, and no part of an unevenness. */
#define RW_LONE_PAUSE 3.0

/* All zeros is a new one. */
struct rw_imbalance {
    struct rw_episodes episodes[RW_IMBALANCE_KINDS];
    /* From the latest look that found the kind. */
    RW_VECTOR(int32_t) stage_ranks;
    RW_VECTOR(int32_t) stages; /* the long ones, from 0 */
    uint32_t stage_count;
    RW_VECTOR(int32_t) busiest;
};

/* Returns whether there is news. */
bool rw_imbalance_observe(struct rw_imbalance *state, struct rw_straggler *straggler,
                          const struct rw_attempt *attempt);

/* `named` are the stragglers, which are priced as if they were fixed. */
void rw_imbalance_report(const struct rw_imbalance *state, const struct rw_pricer *pricer,
                         const bool *named, struct rw_draft *draft);

void rw_imbalance_clear(struct rw_imbalance *state);

#endif
