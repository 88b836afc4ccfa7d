/* Samples the host's pressure and its control groups' limits. */
#ifndef RW_HOST_H
#define RW_HOST_H

#include "alloc.h"
#include "wire.pb-c.h"

/* All zeros is a new one. */
struct rw_host_sampler {
    int64_t due_ns;
};

/* Gives the batch a sample, if one is due. */
void rw_host_attach(struct rw_host_sampler *sampler, Rw__BatchBody *body, struct rw_arena *arena);

#endif
