/* Admits to a ZeroMQ socket only those who hold an allowed key. A context can have one gate. */
#ifndef RW_GATE_H
#define RW_GATE_H

#include "key.h"

#include <zmq.h>

#define RW_NO_CURVE "this ZeroMQ cannot encrypt; install one with CURVE, or give --insecure"

/* Guards the addresses that `socket` binds from now on. Returns a socket to poll, which the caller
 * closes, or NULL with errno set. */
void *rw_gate_open(void *context, void *socket, const uint8_t secret[RW_CURVE_BYTES]);

/* `client` is a public key, as rw_curve_format() gives it. */
typedef bool rw_gate_rule(void *context, const char *client);

/* The rule for a job's own key: the context is its struct rw_key. */
rw_gate_rule rw_gate_is_job_key;

/* Admits or refuses the client that waits, if one does. Its messages then have its key as the
 * property User-Id. */
void rw_gate_answer(void *gate, rw_gate_rule *admits, void *context);

/* Receives the first `room` parts of a message, and discards the rest. Returns how many it had, or
 * 0 if none waits. The caller closes all `room` parts. */
size_t rw_receive_parts(void *socket, zmq_msg_t *parts, size_t room);

static inline int rw_socket_set(void *socket, int option, int value)
{
    return zmq_setsockopt(socket, option, &value, sizeof(value));
}

#endif
