/* Splits the time by which ranks are slower than normal into what it went to. */
#ifndef RW_CAUSE_PARTS_H
#define RW_CAUSE_PARTS_H

#include "cause.h"

enum rw_outlay {
    RW_PART_COMPUTING,
    RW_PART_HELPERS, /* waiting for its other threads to compute */
    RW_PART_ASLEEP,
    RW_PART_QUEUED,
    RW_PART_HELPERS_QUEUED,
    RW_PART_STOLEN,
    RW_PART_STORAGE, /* waiting for it */
    RW_PART_COPYING, /* in the kernel, to read and write */
    RW_PART_PAGING,  /* waiting for pages */
    RW_PART_FAULTS,  /* in the kernel, to find and clear pages */
    RW_PARTS
};

/* Nanoseconds a step. All are 0 if the ranks were not sampled. */
struct rw_outlays {
    double excess_ns;
    double ns[RW_PARTS];
};

struct rw_outlays rw_split_excess(const struct rw_inquiry *inquiry);

/* A measure's mean for a step, and the normal one. NaN where unknown. */
double rw_own(const struct rw_evidence *evidence, int measure);
double rw_normal(const struct rw_evidence *evidence, int measure);

/* What a thread that did these amounts spent `ns` in the kernel on: RW_PART_COPYING,
 * RW_PART_FAULTS, or RW_PART_COMPUTING if neither can have taken so long. */
enum rw_outlay rw_kernel_part(const double amounts[RW_AMOUNTS], double ns);

/* The same for `ns` of waiting: RW_PART_STORAGE or RW_PART_PAGING. */
enum rw_outlay rw_stall_part(const double amounts[RW_AMOUNTS], double ns);

#endif
