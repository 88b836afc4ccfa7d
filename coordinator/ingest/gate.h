/* Admits to a ZeroMQ socket only those who hold the job's key. A context can have one gate. */
#ifndef RW_GATE_H
#define RW_GATE_H

#include "key.h"

#include <zmq.h>

/* Guards the addresses that `socket` binds from now on. Returns a socket to poll, which the caller
 * closes, or NULL with errno set. */
void *rw_gate_open(void *context, void *socket, const uint8_t secret[RW_CURVE_BYTES]);

/* Admits or refuses the client that waits, if one does. */
void rw_gate_answer(void *gate, const struct rw_key *key);

/* Receives the first `room` parts of a message, and discards the rest. Returns how many it had, or
 * 0 if none waits. The caller closes all `room` parts. */
size_t rw_receive_parts(void *socket, zmq_msg_t *parts, size_t room);

static inline int rw_socket_set(void *socket, int option, int value)
{
    return zmq_setsockopt(socket, option, &value, sizeof(value));
}

#endif
