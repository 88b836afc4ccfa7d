/* A run's loss, gradients and parameters at every step that read them, and where two runs' part. */
#ifndef RW_VALUES_H
#define RW_VALUES_H

#include "diff.pb-c.h"
#include "draft.h"
#include "map.h"
#include "wire.pb-c.h"

/* All zeros is an empty one. */
struct rw_values {
    RW_VECTOR(struct rw_series_of_values *) list;
    struct rw_map index;
    size_t points;
    bool full;         /* past the limit on points */
    uint64_t cut_step; /* from which they are then incomplete */
};

void rw_values_add(struct rw_values *values, const char *name, int32_t rank,
                   const Rw__Reading *reading);

/* Adds to the diff what it can say of each of the three. */
void rw_values_compare(const struct rw_values *before, const struct rw_values *after,
                       bool same_ranks, struct rw_draft *draft, Rw__Diff *diff);

void rw_values_clear(struct rw_values *values);

#endif
