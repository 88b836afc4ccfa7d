/* A rank's excess over its peers, as the tests for stragglers and for imbalance measure it. */
#ifndef RW_TRIAL_H
#define RW_TRIAL_H

#include "pauses.h"
#include "straggler.h"

/* The excess must be this many times the lasting differences among the other ranks. Work that is
 * uneven all round has no one culprit. */
#define RW_STANDS_OUT 3.0

/* One look at the ranks of one role. */
struct rw_trial {
    struct rw_straggler *state;
    const struct rw_attempt *attempt;
    struct rw_peers *peers;
    bool longest; /* the window is, so doubts are noted */
    bool crowded;
    double stretch; /* if not 0, work is CPU time, which takes this many times as long to get */
    enum rw_measure pause; /* unless it is RW_WORK, only this part of the work counts */
};

/* Time between polls may be waiting, so it never counts against a rank; nor does a root's duty. */
double rw_excess_ns(const struct rw_trial *trial, size_t member, size_t slice);

/* On too few cores, who runs first decides who seems slow. Time then counts against a rank only if
 * it slept for it or its GPU worked; CPU time is tested apart. */
bool rw_may_be_scheduling(const struct rw_trial *trial, size_t member, double excess);

/* Whether a peer waits for enough of an excess of this share of the time. */
bool rw_is_felt(struct rw_peers *peers, size_t member, double excess, double most_idle);
double rw_most_idle(struct rw_peers *peers);

/* Less a tenth at each end; 0 for fewer than two values. It reorders them. */
double rw_half_range(double *values, size_t count);

/* Adds the stretch to the member's episodes. */
void rw_record_excess(const struct rw_trial *trial, size_t member, struct rw_stretch stretch);

#endif
