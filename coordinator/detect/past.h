/* Compares the job with its own past: the test (past.c) and its words (past_report.c). It finds a
 * slowdown of all ranks, and stragglers that have no peers or are most of them. */
#ifndef RW_PAST_H
#define RW_PAST_H

#include "cause.h"
#include "price.h"

/* A measure beside those of enum rw_measure. */
#define RW_PAST_TRANSFER RW_MEASURE_COUNT
#define RW_PAST_MEASURES (RW_MEASURE_COUNT + 1)

struct rw_rank_past {
    float normal[RW_PAST_MEASURES]; /* in a step, as the baseline has it; NaN if not known */
    float own[RW_PAST_MEASURES];    /* summed over the slow slices, as are their steps */
    float steps[RW_PAST_MEASURES];
    float usual_work_ns; /* the baseline's median, in a step */
    double more_work_ns; /* by medians, summed over the slow steps */
};

struct rw_past {
    struct rw_episodes episodes;
    int64_t alike_from_ns; /* since when the steps have been alike */
    uint64_t likeness;     /* stands for what makes them so */
    double step_ns;        /* of the baseline, or 0 while there is none */
    double noise_ns;
    double slices;
    bool crowded;
    bool settled; /* the steps changed after the episodes had counted, which ends the test */
    struct rw_rank_past ranks[];
};

struct rw_past *rw_past_create(const struct rw_attempt *attempt);
void rw_past_destroy(struct rw_past *past);

/* Returns whether there is news. */
bool rw_past_observe(struct rw_past *past, const struct rw_attempt *attempt,
                     const struct rw_cast *cast);

/* Whether slow steps have counted, and have not since shown that the baseline was low by chance. */
bool rw_past_has_risen(const struct rw_past *past);

/* `named` has the stragglers so far, and gets the new ones. */
void rw_past_report_stragglers(const struct rw_past *past, const struct rw_pricer *pricer,
                               const struct rw_cast *cast, bool *named, struct rw_draft *draft);

/* It says nothing if one of the attempt's findings explains it. */
void rw_past_report_slowdown(const struct rw_past *past, const struct rw_pricer *pricer,
                             const bool *named, struct rw_draft *draft);

#endif
