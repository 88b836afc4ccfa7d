/* Samples how a process and its threads have used the CPUs, memory and storage. */
#ifndef RW_USAGE_H
#define RW_USAGE_H

#include "cgroup.h"
#include "hardware_counters.h"
#include "helpers.h"

/* All zeros is a new one. */
struct rw_usage_sampler {
    int pid;
    int thread_id; /* of the first caller; 0 before the first sample */
    struct rw_kept_file thread_files[RW_TASK_FILES];
    struct rw_kept_file process_files[RW_TASK_FILES];
    uint64_t details;
    uint32_t threads;
    int64_t others_cpu_ns; /* of all threads but the first caller */
    uint64_t traffic;      /* grows when that one uses storage */
    int64_t glance_due_ns;
    int64_t alert_until_ns;
    int64_t paid_until_ns; /* the glances so far would have lasted until here at the steady rate */
    int64_t detailed_ns;
    struct rw_figures totals; /* those that the agent adds up itself */
    struct rw_helpers helpers;
    struct rw_cgroup cgroup;
    struct rw_counters counters;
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
