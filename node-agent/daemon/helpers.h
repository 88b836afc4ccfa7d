/* Follows a process's threads other than its first caller. Each sample visits only a few, so its
 * cost does not grow with their number. */
#ifndef RW_HELPERS_H
#define RW_HELPERS_H

#include "task.h"

/* All zeros is a new one; free(`list.items`) ends it. */
struct rw_helpers {
    RW_VECTOR(struct rw_helper) list; /* by id */
    size_t next[2];                   /* of the idle ones and the busy ones */
    size_t turn;
    int64_t listed_ns;
    uint32_t listed_threads;
    bool stale;        /* a listed one has ended */
    uint64_t queue_ns; /* of those that make no calls, ended ones too */
};

/* Reads the times of the next few. The process has `threads` in all. */
void rw_helpers_visit(struct rw_helpers *helpers, int pid, uint32_t threads, const int *callers,
                      size_t caller_count, int64_t now_ns);

/* A sample of the next of the busiest, or NULL. */
Rw__ThreadSample *rw_helpers_describe(struct rw_helpers *helpers, int pid, struct rw_arena *arena);

#endif
