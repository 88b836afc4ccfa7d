/* When replicas agreed, and what each held when they first did not. */
#ifndef RW_VIEWS_VOTES_H
#define RW_VIEWS_VOTES_H

#include "draft.h"
#include "tensors.h"

/* All zeros is an empty one. */
struct rw_votes {
    struct rw_history differences; /* 1 for a round that differed, else 0 */
    struct rw_map seen;            /* tensors, each with a group, that have a vote */
    struct rw_draft store;         /* holds `kept` */
    Rw__AttemptViews kept;
};

void rw_votes_add(struct rw_votes *votes, const struct rw_round *round);
void rw_votes_report(const struct rw_votes *votes, Rw__AttemptViews *out, struct rw_draft *draft);
void rw_votes_clear(struct rw_votes *votes);

#endif
