#include "host.h"

void rw_host_attach(struct rw_host_sampler *sampler, Rw__BatchBody *body, struct rw_arena *arena)
{
    (void)sampler;
    (void)body;
    (void)arena;
}
