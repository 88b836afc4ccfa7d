/* Samples the host's network interfaces, TCP and InfiniBand ports. */
#ifndef RW_INTERFACES_H
#define RW_INTERFACES_H

#include "alloc.h"
#include "wire.pb-c.h"

/* All zeros is a new one. */
struct rw_interfaces {
    int64_t due_ns;
};

/* Gives the batch a sample, if one is due. */
void rw_interfaces_attach(struct rw_interfaces *interfaces, Rw__BatchBody *body,
                          struct rw_arena *arena);

#endif
