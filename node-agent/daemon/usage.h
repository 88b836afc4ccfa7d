/* Samples how a process and its calling threads have used the CPUs and memory. */
#ifndef RW_USAGE_H
#define RW_USAGE_H

#include "alloc.h"
#include "wire.pb-c.h"

/* All zeros is a new one. */
struct rw_usage_sampler {
    uint64_t samples;
};

void rw_usage_clear(struct rw_usage_sampler *sampler);

/* A sample in `arena`, or NULL when the first of the threads is gone or the kernel keeps no such
 * figures. A thread id of 0 stands for none. */
Rw__Usage *rw_usage_sample(struct rw_usage_sampler *sampler, int pid, const int *thread_ids,
                           size_t count, struct rw_arena *arena);

/* Notes what the first thread is waiting for, if anything. Call it at each drain. */
void rw_usage_glance(struct rw_usage_sampler *sampler, int64_t now_ns);

/* When the process started, on CLOCK_MONOTONIC; 0 if that is not known. */
int64_t rw_process_start_ns(int pid);

#endif
