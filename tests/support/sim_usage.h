/* What a simulated job's ranks do with their time, as an agent would sample it: in totals, whole
 * ticks of kernel time and glances. A rank spins whenever it does nothing else. */
#ifndef RW_TEST_SIM_USAGE_H
#define RW_TEST_SIM_USAGE_H

#include "simulator.h"

enum sim_doing {
    SIM_COMPUTING,
    SIM_SLEEPING,
    SIM_LOGGING, /* asleep, but for writes that it does not wait for */
    SIM_QUEUED,
    SIM_THROTTLED,
    SIM_STOLEN,
    SIM_HELPED,         /* asleep while its other threads compute */
    SIM_HELPERS_QUEUED, /* and while they wait for a core */
    SIM_READING,        /* these three wait for storage */
    SIM_SYNCING,
    SIM_SLOW_DISK,  /* with no more data */
    SIM_QUICK_DISK, /* syncs, in waits that are too short for glances */
    SIM_COPYING,    /* from the page cache into a new buffer */
    SIM_FAULTING,
    SIM_PAGING,
    SIM_RECLAIMING,
    SIM_SPINNING,
    SIM_DOINGS
};

#define SIM_HOST_CORES 16
#define SIM_UNBOUND (-1)

struct sim_seat {
    int core;          /* at first its place among its host's ranks */
    double has_core;   /* the share of its spinning in which it does; at first 1 */
    bool yields;       /* so it spins in the kernel */
    bool samples_cpu;  /* at its calls */
    const char *rival; /* or NULL */
    double quota;      /* in cores, or 0 */
    double ghz;        /* or 0 for no counters */
};

struct sim_usage {
    struct sim_seat *seats; /* by rank */
    double glance_ms;       /* between drains; at first 10 */
    uint32_t usable_cores;  /* at first all */
    struct sim_timeline *timelines;
    struct rw_arena arena;
    uint64_t random;
};

/* Takes over `edit`, `edit_batch` and `context`. Set `ranks_per_host` first. */
struct sim_usage *sim_usage_attach(struct sim *sim);

/* Call it before sim_destroy(). */
void sim_usage_detach(struct sim *sim);

void sim_spend(struct sim *sim, int rank, enum sim_doing doing, double ms);

#endif
