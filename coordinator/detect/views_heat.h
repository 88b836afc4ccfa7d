/* Each rank's time through the whole run, in a bounded number of columns that widen as it goes on.
 * A cell keeps its worst step beside its mean, so that widening hides no stall. */
#ifndef RW_VIEWS_HEAT_H
#define RW_VIEWS_HEAT_H

#include "attempt.h"
#include "draft.h"

struct rw_heat_column;

/* All zeros is an empty one. */
struct rw_heat {
    RW_VECTOR(struct rw_heat_column *) columns;
    unsigned shift; /* a full column has 2^shift slices */
};

/* `excess_ns` is by rank, and NaN where it is not known. */
void rw_heat_add(struct rw_heat *heat, const struct rw_slice *slice, const float *excess_ns,
                 uint32_t ranks);

/* Past `most_rows` ranks share rows, but for those that `named` marks. NULL if it is empty. */
Rw__HeatMap *rw_heat_report(const struct rw_heat *heat, uint32_t ranks, uint32_t most_rows,
                            const bool *named, struct rw_draft *draft);

void rw_heat_clear(struct rw_heat *heat);

#endif
