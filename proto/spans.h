/* The half of a fold that goes through a GPU's activities in the order of time. It says how busy
 * the GPU was when, and counts short gaps and runs of tiny kernels. */
#ifndef RW_SPANS_H
#define RW_SPANS_H

#include "activity.h"
#include "alloc.h"
#include "annotation.h"
#include "wire.pb-c.h"

#include <stdbool.h>

struct rw_interval {
    int64_t begin_ns;
    int64_t end_ns;
    uint32_t stream;
    enum rw_name_kind kind;
    uint32_t row; /* of the fold's totals, for a launch that it keeps */
};

void rw_sort_intervals(struct rw_interval *intervals, size_t count);

struct rw_spans *rw_spans_create(void);
void rw_spans_destroy(struct rw_spans *spans);
void rw_spans_add(struct rw_spans *spans, const struct rw_activity *activity,
                  enum rw_name_kind kind);

/* A message in `arena` with the spans, and with `totals` the gaps and runs. The arguments are as
 * in rw_fold_take(). */
Rw__Device *rw_spans_take(struct rw_spans *spans, int64_t until_ns, bool totals,
                          struct rw_arena *arena);

#endif
