/* Samples the host's load, memory and pressure. */
#ifndef RW_HOST_H
#define RW_HOST_H

#include "kernel_files.h"
#include "rivals.h"

enum rw_host_file {
    RW_HOST_CPU_PRESSURE,
    RW_HOST_MEMORY_PRESSURE,
    RW_HOST_IO_PRESSURE,
    RW_HOST_STAT,
    RW_HOST_MEMINFO,
    RW_HOST_VMSTAT,
    RW_HOST_FILES
};

/* All zeros is a new one. */
struct rw_host_sampler {
    struct rw_kept_file files[RW_HOST_FILES];
    int64_t due_ns; /* for all but the pressure */
    struct rw_figures figures;
    Rw__HostSample last;
    int64_t queued_ns; /* by the ranks' first callers, up to `sampled_ns` */
    int64_t sampled_ns;
    struct rw_rivals rivals;
};

/* Gives the batch a sample, if any of its processes has a detailed one. */
void rw_host_attach(struct rw_host_sampler *sampler, Rw__BatchBody *body, struct rw_arena *arena);

/* `proc` is where /proc is. */
Rw__HostSample *rw_host_sample(struct rw_host_sampler *sampler, const char *proc, int64_t now_ns,
                               struct rw_arena *arena);

void rw_host_clear(struct rw_host_sampler *sampler);

#endif
