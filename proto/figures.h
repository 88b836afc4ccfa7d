/* The numbers in samples of threads and hosts. Journals store them, so they never change. Each is
 * a total that only grows. */
#ifndef RW_FIGURES_H
#define RW_FIGURES_H

#include "alloc.h"
#include "resources.pb-c.h"

#include <stdbool.h>

enum rw_figure {
    RW_CPU_NS,
    RW_QUEUE_NS,
    RW_KERNEL_NS, /* the part of its CPU time in the kernel */
    RW_SLEEPS,    /* voluntary context switches */
    RW_PREEMPTIONS,
    RW_MINOR_FAULTS,
    RW_MAJOR_FAULTS,
    RW_READ_BYTES, /* by system calls: from files, cached or not, and pipes */
    RW_WRITTEN_BYTES,
    RW_IO_CALLS,
    RW_STORAGE_READ_BYTES, /* from a device or a server, page faults included */
    RW_STORAGE_WRITTEN_BYTES,
    /* The rest are only the calling thread's. */
    RW_DISK_DELAY_NS, /* where the kernel's delay accounting is on */
    RW_GLANCES,       /* looks at its state, and those that found it waiting for each of two */
    RW_STORAGE_GLANCES,
    RW_MEMORY_GLANCES,
    RW_HELPERS_QUEUE_NS, /* of the threads that make no calls */
    RW_THROTTLED_NS,     /* of its control groups that have a CPU quota, summed over cores */
    RW_GROUP_MEMORY_STALL_NS,
    RW_COUNTED_NS, /* its CPU time while the next four were counted */
    RW_CYCLES,
    RW_INSTRUCTIONS,
    RW_CACHE_MISSES,
    RW_BRANCH_MISSES,
    RW_FIGURE_COUNT
};

enum rw_host_figure {
    RW_HOST_CPU_STALL_NS, /* in which some thread was held up for lack of each of three */
    RW_HOST_MEMORY_STALL_NS,
    RW_HOST_IO_STALL_NS,
    RW_HOST_CORE_NS, /* all cores' time, and two parts of it */
    RW_HOST_BUSY_NS,
    RW_HOST_STOLEN_NS, /* by a hypervisor */
    RW_HOST_SWAPPED_IN_BYTES,
    RW_HOST_SWAPPED_OUT_BYTES,
    RW_HOST_FIGURE_COUNT
};

/* Of either list. All zeros has none. */
struct rw_figures {
    uint32_t known;
    uint64_t of[RW_FIGURE_COUNT];
};

static inline bool rw_has_figure(const struct rw_figures *figures, int which)
{
    return figures->known >> which & 1;
}

static inline void rw_set_figure(struct rw_figures *figures, int which, uint64_t value)
{
    figures->known |= 1U << which;
    figures->of[which] = value;
}

static inline void rw_add_figure(struct rw_figures *figures, int which, uint64_t more)
{
    rw_set_figure(figures, which, figures->of[which] + more);
}

Rw__Figures *rw_figures_pack(const struct rw_figures *figures, struct rw_arena *arena);

/* `message` may be NULL. Figures that a later version added are left out. */
struct rw_figures rw_figures_unpack(const Rw__Figures *message);

#endif
