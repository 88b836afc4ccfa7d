/* The stragglers of one report: which ranks make one finding, and what each of those costs. */
#ifndef RW_STRAGGLER_DOCKET_H
#define RW_STRAGGLER_DOCKET_H

#include "straggler.h"

/* One rank, or all of a host's. */
struct rw_culprit {
    const struct rw_rank *lead; /* the worst */
    const struct rw_suspect *suspect;
    const struct rw_span *span;
    RW_VECTOR(int32_t) ranks;
};

struct rw_docket {
    const struct rw_straggler *state;
    const struct rw_pricer *pricer;
    const struct rw_attempt *attempt;
    struct rw_draft *draft;
    const bool *named; /* all culprits */
    size_t count;      /* of findings that there will be */
    size_t priced;
};

/* Fills `culprits`, which is zeroed, the worst first. A host all of whose ranks are named is one.
 * The caller frees the ranks of each. */
void rw_gather_culprits(struct rw_docket *docket, struct rw_culprit *culprits);

/* Gives the finding its price, where a replay shows it. `held` is the share of the excess that held
 * the job up. Returns a sentence on other culprits that hide the cost, or nothing. */
const char *rw_price_culprit(struct rw_docket *docket, const struct rw_culprit *culprit,
                             double held, Rw__Finding *finding);

#endif
