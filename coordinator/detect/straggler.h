/* The straggler detector's state, shared by its tests (straggler.c, onset.c) and its words
 * (straggler_report.c). */
#ifndef RW_STRAGGLER_H
#define RW_STRAGGLER_H

#include "cause.h"
#include "detector.h"
#include "episode.h"
#include "locator.h"
#include "price.h"

/* A rank's sums over its episodes, in nanoseconds. */
enum rw_straggler_sum {
    RW_SUM_WORK,
    RW_SUM_PEER_WORK,
    RW_SUM_PEER_IDLE_MORE,
    RW_SUM_CPU_STEPS, /* steps in which it was compared by CPU time, and those times */
    RW_SUM_CPU,
    RW_SUM_PEER_CPU,
    RW_SUM_LOADING,
    RW_SUM_PEER_LOADING,
    RW_SUM_COLLECTING,
    RW_SUM_PEER_COLLECTING,
    RW_SUM_ON_GPU,    /* the length of the slices in which its collectives ran there */
    RW_SUM_GPU_STEPS, /* steps in which its kernels and its peers' were seen, and those times */
    RW_SUM_GPU,
    RW_SUM_PEER_GPU,
    RW_SUM_CLOCKED, /* the same for clocks: the slices' length, and RW_GPU_CYCLES */
    RW_SUM_CYCLES,
    RW_SUM_PEER_CYCLES,
    RW_SUM_THROTTLED,
    RW_SUM_TIMED_STEPS,     /* steps in which its core and its peers' were timed */
    RW_SUM_SLOWER_STEPS,    /* those in which it was slower */
    RW_SUM_SLOW_CORE_STEPS, /* and in which its core may explain that */
    RW_SUM_LOOP_RATIO, /* the logarithm of its core's time for the loop over its peers', by step */
    RW_SUM_LOOP_SQUARES,
    RW_SUM_WORK_RATIO, /* and the same for its work */
    RW_SUM_WORK_SQUARES,
};

/* Why a rank that the others wait for is not blamed. */
enum rw_doubt {
    RW_DOUBT_NO_PEER,
    RW_DOUBT_POLLING,
    RW_DOUBT_SHARED_CORES,
    RW_DOUBT_NOISE,
    RW_DOUBT_ROOT,
    RW_DOUBT_COUNT
};

/* A host's cores can differ in speed for this long, for turbo, a busy twin thread or a neighbour
 * in the same machine. */
#define RW_PASSING_NS (60.0 * RW_SECOND)

#define RW_SHORT_SPELL 24 /* slices */

struct rw_suspect {
    struct rw_episodes episodes;
    struct rw_locator locator;
    struct rw_evidence evidence;
    uint64_t role; /* at the latest look */
    uint32_t peers;
    bool blamed;
    uint32_t streak;     /* of the latest slices, those in which it was clearly the slower */
    uint64_t brief_step; /* the first of its latest streak that was announced, or 0 */
    bool lasting;        /* it has been slow for RW_PASSING_NS */
    bool alone;          /* in its role, at the latest look */
    unsigned doubts;     /* a bit for each that arose in the latest look at the longest window */
    double doubted_ns[RW_DOUBT_COUNT];
    double work_ns; /* over the slices in which it was seen, and had a core when it wanted one */
    double seen_ns;
};

struct rw_straggler {
    int64_t weighed_ns;   /* of the run, for doubts */
    uint64_t chore_slice; /* the latest with one of rank 0's, and the length of all such */
    double chores_ns;
    uint32_t world_size;
    uint32_t looks;
    uint32_t compared;            /* those in which any two ranks could be compared */
    struct rw_suspect suspects[]; /* by world rank */
};

struct rw_straggler *rw_straggler_create(const struct rw_attempt *attempt);
void rw_straggler_destroy(struct rw_straggler *state);

/* These two return whether there is news. The second is the first's quick test of each slice. */
bool rw_straggler_observe(struct rw_straggler *state, const struct rw_attempt *attempt,
                          const struct rw_cast *cast);
bool rw_watch_onsets(struct rw_straggler *state, const struct rw_attempt *attempt,
                     const struct rw_cast *cast);

/* Whether its slowness marks the window: it goes on, or was in a good part of it. */
bool rw_is_suspect(const struct rw_suspect *suspect, const struct rw_window *window);

/* What an imbalance costs. It now and then makes one rank look slow. */
struct rw_chance {
    double varying_ns;  /* of work that varies, in a step */
    double rotating_ns; /* of pauses that move from rank to rank, in all */
};

/* Marks the ranks that it names in `named`. */
void rw_straggler_report(const struct rw_straggler *state, const struct rw_pricer *pricer,
                         struct rw_chance chance, bool *named, struct rw_draft *draft);

/* Says why others are not named. */
void rw_straggler_doubts(const struct rw_straggler *state, const struct rw_attempt *attempt,
                         const bool *named, bool explained, struct rw_draft *draft);

#endif
