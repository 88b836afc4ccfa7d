/* What each rank used of CPUs, memory and storage, from its agent's samples. */
#ifndef RW_RESOURCES_H
#define RW_RESOURCES_H

#include "placement.h"
#include "wire.pb-c.h"

struct rw_rank;

/* A rank's. All zeros is a new one. */
struct rw_resources {
    uint64_t samples;
};

/* A rank's in one slice. */
struct rw_resource_use {
    bool known;
};

void rw_resources_take(struct rw_rank *rank, const Rw__Process *process, const Rw__BatchBody *body,
                       const struct rw_placement *placement);

struct rw_resource_use rw_resources_between(const struct rw_rank *rank, int64_t begin_ns,
                                            int64_t end_ns);

void rw_resources_clear(struct rw_resources *resources);

#endif
