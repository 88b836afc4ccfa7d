/* The socket at which a sweep's probes call. */
#ifndef RW_SWEEP_SOCKET_H
#define RW_SWEEP_SOCKET_H

#include "addresses.h"
#include "listener.h"
#include "map.h"
#include "options.h"
#include "sweep.h"

/* All zeros is a closed one. */
struct rw_sweep_socket {
    struct rw_listener listener;
    struct rw_key key;
    char addresses[RW_ADDRESS_LIST_BYTES];
    struct rw_map routes; /* by probe */
};

/* Returns false after saying why not. Close it either way. */
bool rw_sweep_socket_open(struct rw_sweep_socket *socket, const struct rw_options *options);
void rw_sweep_socket_close(struct rw_sweep_socket *socket);

/* Waits up to `timeout_ms` for messages, which go to the sweep, or for `fd` to be readable unless
 * it is -1. */
void rw_sweep_socket_serve(struct rw_sweep_socket *socket, struct rw_sweep *sweep, int timeout_ms,
                           int fd);

void rw_sweep_socket_send(struct rw_sweep_socket *socket, uint64_t probe, Rw__ToProbe *message);

#endif
