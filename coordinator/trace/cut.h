/* The part of a run that a trace shows. Where its steps begin and end is learnt by listening to one
 * replay of the journal, before the one that writes the trace. */
#ifndef RW_CUT_H
#define RW_CUT_H

#include "attempt.h"
#include "row.h"

struct rw_step_range {
    uint64_t first;
    uint64_t last; /* included; UINT64_MAX for no end */
};

struct rw_rank_range {
    uint64_t first;
    uint64_t last;
};

/* All zeros is the whole run. */
struct rw_cut {
    RW_VECTOR(struct rw_rank_range) ranks;
    bool by_steps;
    struct rw_step_range steps;

    RW_VECTOR(struct rw_attempt_cut) attempts;
    bool saw_steps;
    struct rw_step_range seen; /* over all attempts */
};

/* Each reads a user's text, and returns NULL or what it should have been. */
const char *rw_cut_parse_steps(struct rw_cut *cut, const char *text);
const char *rw_cut_parse_ranks(struct rw_cut *cut, const char *text);

struct rw_model_listener rw_cut_listener(struct rw_cut *cut);

bool rw_cut_has_rank(const struct rw_cut *cut, int32_t rank);

static inline bool rw_cut_has_step(const struct rw_cut *cut, uint64_t step)
{
    return !cut->by_steps || (step >= cut->steps.first && step <= cut->steps.last);
}

/* When the rank, or the job for -1, was in those steps. Empty if it never was. */
struct rw_extent rw_cut_extent(const struct rw_cut *cut, const struct rw_attempt *attempt,
                               int32_t rank);

void rw_cut_clear(struct rw_cut *cut);

#endif
