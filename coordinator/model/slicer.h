/* Cuts an attempt into slices, fills them, and moves the complete ones into its window. */
#ifndef RW_SLICER_H
#define RW_SLICER_H

#include "attempt.h"

/* Takes the new ends of steps from the attempt's step counter. */
void rw_slicer_cut(struct rw_attempt *attempt);

/* Where one rank's next time goes; start with the rest 0, and only move forward in time. */
struct rw_slice_cursor {
    struct rw_attempt *attempt;
    int32_t rank;
    size_t index;
    struct rw_cell *cell; /* in the slice that was last used, which these two bound */
    int64_t begin_ns;
    int64_t end_ns;
};

/* The slow ways of the two below. */
struct rw_cell *rw_slicer_find_cell(struct rw_slice_cursor *cursor, int64_t at_ns);
void rw_slicer_spread(struct rw_slice_cursor *cursor, int64_t from_ns, int64_t to_ns,
                      unsigned uses);

static inline void rw_cell_add(struct rw_cell *cell, int64_t ns, unsigned uses)
{
    for (; uses; uses &= uses - 1)
        cell->ns[__builtin_ctz(uses)] += (float)ns;
}

/* The rank's cell in the slice that holds `at_ns`, or NULL if that is closed. */
static inline struct rw_cell *rw_slicer_cell(struct rw_slice_cursor *cursor, int64_t at_ns)
{
    return at_ns >= cursor->begin_ns && at_ns < cursor->end_ns ? cursor->cell
                                                               : rw_slicer_find_cell(cursor, at_ns);
}

/* Adds [from_ns, to_ns), which is not empty, to each use whose bit is set in `uses`. */
static inline void rw_slicer_add(struct rw_slice_cursor *cursor, int64_t from_ns, int64_t to_ns,
                                 unsigned uses)
{
    if (from_ns < cursor->begin_ns || to_ns > cursor->end_ns || !cursor->cell) {
        rw_slicer_spread(cursor, from_ns, to_ns, uses);
        return;
    }
    cursor->cell->covered_ns += (float)(to_ns - from_ns);
    rw_cell_add(cursor->cell, to_ns - from_ns, uses);
}

/* Closes the slices that end by `until_ns`. */
void rw_slicer_close(struct rw_attempt *attempt, int64_t until_ns);

/* Frees all slices' cells. */
void rw_slicer_clear(struct rw_attempt *attempt);

#endif
