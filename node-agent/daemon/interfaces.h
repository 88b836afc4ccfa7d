/* Samples the host's network interfaces, TCP and InfiniBand ports. */
#ifndef RW_INTERFACES_H
#define RW_INTERFACES_H

#include "ports.h"
#include "sockets.h"

/* All zeros is a new one. */
struct rw_interfaces {
    int64_t due_ns;
    int64_t sampled_ns;
    int64_t used_ns; /* when the ranks last had a link, or the first sample was taken */
    struct rw_map by_index;
    struct rw_sockets sockets;
    struct rw_ports ports;
};

/* Gives the batch a sample, if one is due. It lasts until the next call, and as long as `arena`. */
void rw_interfaces_attach(struct rw_interfaces *interfaces, Rw__BatchBody *body,
                          struct rw_arena *arena);

#endif
