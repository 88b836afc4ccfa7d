/* Compares ranks with one another, slice by slice. */
#ifndef RW_PEERS_H
#define RW_PEERS_H

#include "roles.h"

/* The median of this many peers is as good as that of all. */
#define RW_ENOUGH_PEERS 15

/* Each is of one rank in one slice: nanoseconds, but for some of the amounts. */
enum rw_measure {
    RW_WORK,        /* compute */
    RW_WORK_CPU,    /* the part of that on a core, where ranks sample it */
    RW_IDLE,        /* in calls and not known to be transferring */
    RW_POLLING,     /* the part of its work that may be waiting */
    RW_HANDING_OUT, /* the part of it before a call that hands out data */
    RW_AS_ROOT,     /* the same, as its root */
    RW_RUNNING,     /* its calling thread on a core */
    RW_QUEUED,      /* that thread ready, with no core */
    RW_BLOCKED,     /* that thread asleep or in I/O, other than in calls */
    RW_SPINNING,    /* in calls that may keep the core busy */
    RW_LOADER,      /* the part of its work that is data loading */
    RW_COLLECTOR,   /* and garbage collection */
    RW_HELPERS,     /* its threads that make no calls, on cores */
    RW_GPU_WORK,    /* its GPU in kernels other than collectives */
    RW_GPU_CYCLES,  /* the slice's length times its GPU's clock in MHz */
    RW_WORK_QUEUED, /* the part of its work in the run queue */
    RW_CORE_LOOP,   /* its core's time for a fixed loop, however long the slice is */
    RW_SAMPLED,     /* the first of those of enum rw_amount */
    RW_MEASURE_COUNT = RW_SAMPLED + RW_AMOUNTS
};

/* NaN where unknown. */
double rw_cell_measure(const struct rw_cell *cell, enum rw_measure measure, double length_ns);

/* Some ranks over some slices. Set the first four fields and zero the rest. */
struct rw_peers {
    const struct rw_slice *slices;
    size_t slice_count;
    const struct rw_role_member *members;
    size_t count;
    float *others[RW_MEASURE_COUNT]; /* by member, then slice; made on first use */
};

/* A member's own value, and the median of the others'. NaN where unknown. */
double rw_peers_own(const struct rw_peers *peers, enum rw_measure measure, size_t member,
                    size_t slice);
double rw_peers_others(struct rw_peers *peers, enum rw_measure measure, size_t member,
                       size_t slice);

/* Own less others'. */
double rw_peers_lead_ns(struct rw_peers *peers, enum rw_measure measure, size_t member,
                        size_t slice);

/* The median of that over the slices, as a share of the slice. NaN where unknown. */
double rw_peers_lead(struct rw_peers *peers, enum rw_measure measure, size_t member);

/* The median rank's mean share of the time, or NaN. */
double rw_typical_share(const struct rw_peers *peers, enum rw_measure measure);

/* Whether most of the ranks' work is on a host's cores, whose speed varies. */
bool rw_work_is_on_cpu(const struct rw_peers *peers);

/* Of all the slices. */
double rw_peers_length_ns(const struct rw_peers *peers);

void rw_peers_clear(struct rw_peers *peers);

#endif
