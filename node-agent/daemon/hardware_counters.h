/* Counts a thread's cycles, instructions, cache misses and branch misses, in short spells.
 *
 * A processor has few counters, and the kernel makes their users take turns. So this stops for good
 * at the first sign of another user. */
#ifndef RW_HARDWARE_COUNTERS_H
#define RW_HARDWARE_COUNTERS_H

#include "figures.h"

/* One for each figure from RW_CYCLES on. */
#define RW_COUNTERS 4

struct rw_counter_event {
    uint32_t type; /* as for perf_event_open() */
    uint64_t config;
};

extern const struct rw_counter_event rw_hardware_events[RW_COUNTERS];

/* All zeros is a new one. */
struct rw_counters {
    bool given_up;
    size_t count; /* the first leads their group */
    int fds[RW_COUNTERS];
    enum rw_figure figures[RW_COUNTERS];
    uint64_t calls;
    long next_entry; /* where the search of the process's descriptors goes on */
};

/* Call it with each sample. At the end of a spell it sets the counters' figures in `totals`. */
void rw_counters_sample(struct rw_counters *counters, const struct rw_counter_event *events,
                        int pid, int thread_id, struct rw_figures *totals);
void rw_counters_stop(struct rw_counters *counters);

#endif
