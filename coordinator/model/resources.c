#include "resources.h"

#include "attempt.h"

void rw_resources_take(struct rw_rank *rank, const Rw__Process *process, const Rw__BatchBody *body,
                       const struct rw_placement *placement)
{
    rank->resources.samples += process->usage && body->sample && placement->known;
}

struct rw_resource_use rw_resources_between(const struct rw_rank *rank, int64_t begin_ns,
                                            int64_t end_ns)
{
    return (struct rw_resource_use){rank->resources.samples && begin_ns < end_ns};
}

void rw_resources_clear(struct rw_resources *resources)
{
    resources->samples = 0;
}
