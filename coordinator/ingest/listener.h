/* A ZeroMQ ROUTER socket that other hosts call, with its context and its gate. */
#ifndef RW_LISTENER_H
#define RW_LISTENER_H

#include "gate.h"

/* All zeros is a closed one. */
struct rw_listener {
    void *context;
    void *socket;
    void *gate; /* NULL for open links */
};

/* `secret` is NULL for open links. False with errno set; close it either way. */
bool rw_listener_open(struct rw_listener *listener, const uint8_t *secret, int linger_ms,
                      int64_t max_message_bytes);
void rw_listener_close(struct rw_listener *listener);

/* `address` is numeric, or NULL for all, and `port` is 0 for any. Returns the port that was taken,
 * or -1 with errno set. */
int rw_listener_bind(struct rw_listener *listener, const char *address, bool ipv6, int port);

#endif
