/* Why some ranks are slower than normal, which is their peers or their own past. */
#ifndef RW_CAUSE_H
#define RW_CAUSE_H

#include "draft.h"
#include "peers.h"

/* Sums over slow slices. Each measure's cover the slices in which both its values are known. All
 * zeros is an empty one. */
struct rw_evidence {
    struct rw_measured {
        double own;
        double normal;
        double excess_ns; /* the extra work that is to be explained */
        double steps;
    } of[RW_MEASURE_COUNT];
};

/* Does nothing if either value is NaN. */
void rw_measured_add(struct rw_measured *sum, struct rw_measured more);

struct rw_inquiry {
    const struct rw_attempt *attempt;
    const struct rw_evidence *evidence; /* of the mean rank */
    const int32_t *ranks;
    size_t rank_count;
    bool by_cpu;   /* the excess is CPU time, on cores that the ranks share */
    bool slowdown; /* normal is their own past */
    bool not_core; /* the excess does not follow the core's speed */
};

struct rw_cause {
    const char *name;
    const char *evidence; /* sentences */
    const char *suggestion;
    bool of_host; /* it holds even for a thread that waits for a GPU */
};

/* Its texts last as long as the draft. */
struct rw_cause rw_find_cause(const struct rw_inquiry *inquiry, struct rw_draft *draft);

/* Whether the samples show what holds a member back by `excess`, a share of the step, and it is not
 * the order in which ranks get the cores that they share. */
bool rw_is_held_back(const struct rw_attempt *attempt, struct rw_peers *peers, size_t member,
                     double excess);

/* Gives the finding the figures behind its cause. */
void rw_cause_metrics(const struct rw_inquiry *inquiry, Rw__Finding *finding,
                      struct rw_draft *draft);

#endif
