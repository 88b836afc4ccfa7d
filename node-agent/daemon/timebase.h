/* Turns TSC ticks into CLOCK_MONOTONIC, by interpolating between readings of both. */
#ifndef RW_TIMEBASE_H
#define RW_TIMEBASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RW_TIMEBASE_ANCHORS 1024

struct rw_anchor {
    uint64_t ticks;
    int64_t ns;
};

/* The conversion between two anchors. */
struct rw_tick_line {
    struct rw_anchor from;
    uint64_t span_ticks;
    uint64_t scale; /* nanoseconds in 2^32 ticks */
};

/* All zeros is an empty one. It needs two anchors before it converts. */
struct rw_timebase {
    struct rw_anchor anchors[RW_TIMEBASE_ANCHORS]; /* oldest first */
    size_t count;
    struct rw_tick_line line; /* the one that was used last */
};

/* Reads both clocks, as close together as it can. */
struct rw_anchor rw_anchor_now(void);

/* Ignores an anchor that is not after the latest one, unless the TSC was set back, as by a
 * suspension. It then starts afresh. */
void rw_timebase_add(struct rw_timebase *timebase, struct rw_anchor anchor);

/* Takes any value; what no clock could have shown comes out as 0. Leaves `line` at the interval
 * that it used. */
int64_t rw_timebase_ns(struct rw_timebase *timebase, uint64_t ticks);

static inline bool rw_line_holds(struct rw_tick_line line, uint64_t ticks)
{
    return ticks - line.from.ticks < line.span_ticks;
}

static inline uint64_t rw_line_ns(struct rw_tick_line line, uint64_t ticks)
{
    return line.from.ns +
           (uint64_t)((unsigned __int128)(ticks - line.from.ticks) * line.scale >> 32);
}

#endif
