/* What the kernel knows of the TCP sockets that the ranks and the agent have to other hosts. */
#ifndef RW_SOCKETS_H
#define RW_SOCKETS_H

#include "alloc.h"
#include "map.h"
#include "wire.pb-c.h"

#include <stdbool.h>

struct rw_socket_use {
    int interface; /* its index */
    bool of_agent;
    uint64_t address;
    Rw__FlowSample flow; /* since the last sample */
};

/* All zeros is a new one. */
struct rw_sockets {
    struct rw_map known; /* by inode */
    uint64_t pids;       /* stands for the processes whose sockets those are */
    uint64_t passes;
    bool listing;     /* this pass looks for new ones */
    uint64_t changed; /* the pass that found a new process, or a new socket of one */
    RW_VECTOR(struct rw_socket_use) uses; /* of the latest sample */
};

/* Fills `uses` for the batch's processes. Returns false if the kernel does not tell. */
bool rw_sockets_sample(struct rw_sockets *sockets, const Rw__BatchBody *body);

#endif
