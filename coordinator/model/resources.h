/* What each rank used of CPUs, memory and storage, from its agent's samples. */
#ifndef RW_RESOURCES_H
#define RW_RESOURCES_H

#include "figures.h"
#include "placement.h"
#include "wire.pb-c.h"

struct rw_rank;

/* Amounts in a stretch of time. They are the calling thread's unless they say otherwise. */
enum rw_amount {
    RW_IN_KERNEL,       /* ns on a core there */
    RW_ON_STORAGE,      /* ns asleep for storage, estimated from glances */
    RW_ON_MEMORY,       /* the same for swap and reclaim */
    RW_GLANCED,         /* the number of those glances */
    RW_SLEPT,           /* how often it left its core by its own doing */
    RW_FAULTED,         /* minor faults */
    RW_PAGED_IN,        /* major ones */
    RW_MOVED,           /* bytes that it read and wrote by system calls */
    RW_MOVES,           /* those calls */
    RW_FETCHED,         /* bytes from storage */
    RW_STORED,          /* and for it */
    RW_HELPERS_QUEUED,  /* ns of its threads that make no calls, in the run queue */
    RW_THROTTLED,       /* ns of its control groups under their quotas */
    RW_MEMORY_PRESSURE, /* ns in which a thread of its group or host stalled for memory */
    RW_IO_PRESSURE,     /* and one of its host for I/O */
    RW_STOLEN,          /* ns that a hypervisor took from its host's cores */
    RW_AMOUNTS
};

/* Each is NaN where it was not sampled. */
struct rw_resource_use {
    float of[RW_AMOUNTS];
};

/* The cores that a thread may run on. */
struct rw_binding {
    char *cores; /* NULL if not known */
    uint32_t count;
    uint64_t key; /* the same for the same cores of the same host */
};

struct rw_thread_use {
    int32_t id;
    char *name;
    char *cores;
    struct rw_figures figures;
};

/* The first and the latest sample of some totals. */
struct rw_growth {
    int64_t first_ns; /* 0 before any */
    int64_t last_ns;
    struct rw_figures first;
    struct rw_figures last;
};

/* A rank's. All zeros is a new one. */
struct rw_resources {
    RW_VECTOR(struct rw_use_span) spans; /* between samples, since its latest slice */
    struct rw_growth caller;
    struct rw_growth process;
    struct rw_growth host;
    RW_VECTOR(struct rw_thread_use) threads; /* the caller, then the busiest others */
    struct rw_binding binding;
    struct rw_binding crowded; /* when it last lacked a core */
    struct {
        char *name; /* NULL for none */
        int32_t pid;
        uint32_t percent;
        int64_t lead; /* of its percentages over other rivals' */
    } rival;
    uint64_t quota_millicores; /* the latest that it had, or 0; so is the next */
    uint64_t memory_limit_kib;
    uint64_t peak_swapped_kib;
    uint32_t peak_threads;
    uint32_t host_cores; /* 0 if not known, as are the next three */
    uint32_t usable_cores;
    uint64_t host_memory_kib;
    uint64_t least_available_kib;
    double stolen_cores; /* lately */
};

void rw_resources_take(struct rw_rank *rank, const Rw__Process *process, const Rw__BatchBody *body,
                       const struct rw_placement *placement);

/* It drops what only earlier stretches need. */
struct rw_resource_use rw_resources_between(struct rw_rank *rank, int64_t begin_ns, int64_t end_ns);

/* From the first sample to the latest; NaN if that is not known. */
double rw_grown(const struct rw_growth *growth, int figure);

/* Whether these are fewer than all its host's cores. */
static inline bool rw_is_bound(const struct rw_resources *resources,
                               const struct rw_binding *binding)
{
    return binding->cores && binding->count < resources->host_cores;
}

/* Its cores when it last lacked one, or else now. */
static inline const struct rw_binding *rw_crowded_binding(const struct rw_resources *resources)
{
    return resources->crowded.cores ? &resources->crowded : &resources->binding;
}

void rw_resources_clear(struct rw_resources *resources);

#endif
