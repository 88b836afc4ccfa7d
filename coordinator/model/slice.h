/* Slices: the run cut at the ends of steps, at the same moments for all ranks. Every rank repeats
 * with the same period, so a slice holds one step's worth of its work whatever its phase. */
#ifndef RW_SLICE_H
#define RW_SLICE_H

#include "alloc.h"
#include "resources.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The first four add up to a rank's time. The others are parts of one of those. */
enum rw_use {
    RW_COMPUTE,      /* outside calls */
    RW_WAIT,         /* in a call, for a rank that has not come */
    RW_TRANSFER,     /* in a call that all its ranks have come to */
    RW_UNATTRIBUTED, /* in a call that could not be matched, or where events were lost */
    RW_BULK,         /* transfer of large messages */
    RW_FIRM,         /* bulk transfer before any rank left, so that none competed for a core */
    RW_DOWNSTREAM,   /* compute while more messages were received than sent */
    RW_POLL_GAP,     /* compute between polls that may really be waiting */
    RW_PREPARING,    /* compute just before a call that hands out data */
    RW_ROOT_DUTY,    /* the same, on its root */
    RW_ASLEEP,       /* in calls in which the caller sleeps */
    RW_LOADING,      /* compute that is data loading */
    RW_COLLECTING,   /* compute that is garbage collection */
    RW_ON_DEVICE,    /* in calls whose times are a GPU's */
    RW_USE_COUNT,
};

/* Shares of the time, from the agent's samples. */
struct rw_cpu_use {
    float running;       /* the calling thread on a core, in MPI or not; NaN when not sampled */
    float queued;        /* ready to run, with no core */
    float helpers;       /* the process's threads that make no calls, on cores */
    float others_queued; /* its other calling threads, with no core */
};

struct rw_gpu_use {
    float computing_ns; /* in kernels other than collectives; NaN if not known, as is the clock */
    float sm_mhz;
    bool throttled;
    bool communicates; /* the rank's collectives run on it, so the host's times say little */
};

/* One rank in one slice. */
struct rw_cell {
    float ns[RW_USE_COUNT];
    struct rw_cpu_use cpu;
    float core_loop_ns; /* its core's time for a fixed loop; 0 if not timed */
    struct rw_gpu_use gpu;
    struct rw_resource_use resources;
    float work_cpu_ns; /* the calling thread on a core before its calls here; NaN if not sampled */
    float covered_ns;  /* of the slice's time, how much was accounted for */
    uint32_t senders[2]; /* one more than the lowest and highest rank that it received from, or 0 */
    uint64_t habits;     /* one bit for each sort of call that it made */
    uint64_t team; /* stands for the largest group in which it reduced or gathered much, or 0 */
    uint64_t last_team; /* the latest such group, and its calls in a row */
    uint32_t team_calls;
    uint32_t first_spot; /* its part of the slice's spots, by node */
    uint32_t spot_count;
    bool peerless; /* it made calls on its GPU that may be messages, to ranks that are not known */
    bool detailed; /* it timed its sampled regions */
    bool valid;    /* all its time in the slice is known */
};

/* A rank's time in one node of the call tree, less its calls there. */
struct rw_spot {
    uint32_t node;
    float ns;
};

struct rw_slice {
    uint64_t number;
    int64_t begin_ns;
    int64_t end_ns;
    uint64_t first_step;
    uint64_t steps;
    uint32_t loop;                   /* steps are alike only where this is */
    struct rw_cell *cells;           /* by world rank */
    RW_VECTOR(struct rw_spot) spots; /* none once it is RW_SPOT_SLICES old */
};

#define RW_WINDOW_SLICES 108
#define RW_SPOT_SLICES 36

/* The latest slices after warm-up, oldest first. It begins anew when they turn out to have been
 * only parts of steps. */
struct rw_window {
    struct rw_slice slices[RW_WINDOW_SLICES];
    size_t count;
    uint64_t total; /* slices that were ever in it */
    int64_t total_ns;
};

/* Widens a cell's `senders` by one, which is 0 for none. */
static inline void rw_note_sender(uint32_t senders[2], uint32_t sender)
{
    if (sender && (!senders[0] || sender < senders[0]))
        senders[0] = sender;
    if (sender > senders[1])
        senders[1] = sender;
}

static inline double rw_slice_ns(const struct rw_slice *slice)
{
    return (double)(slice->end_ns - slice->begin_ns);
}

#endif
