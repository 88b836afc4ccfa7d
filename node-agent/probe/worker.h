/* The process that carries out orders, so that the probe itself can always answer. */
#ifndef RW_WORKER_H
#define RW_WORKER_H

#include "alloc.h"
#include "sweep_terms.h"

#include <sys/types.h>

#define RW_WORKER_FLAG "--worker"

struct rw_worker {
    pid_t pid; /* 0 if there is none; it starts with the first order */
    int channel;
    int listener;
    uint32_t order;    /* that it works on, or 0 */
    int64_t before_ns; /* its CPU time when it got that */
};

/* Gives up any order in hand. Returns NULL, or at once the result of a failure, in `arena`. */
Rw__ProbeResult *rw_worker_give(struct rw_worker *worker, const Rw__ProbeOrder *order,
                                struct rw_arena *arena);

/* Once `channel` is readable: the result, which may be that the worker died. */
Rw__ProbeResult *rw_worker_take(struct rw_worker *worker, struct rw_arena *arena);

/* The CPU time that the order in hand has had. */
int64_t rw_worker_worked_ns(const struct rw_worker *worker);

/* Kills it, and waits only briefly, as it may be stuck in the kernel. */
void rw_worker_stop(struct rw_worker *worker);

/* The program, when it is run with RW_WORKER_FLAG. */
int rw_worker_main(void);

#endif
