/* How a process reaches its host's agent: one request over an abstract Unix socket, after which
 * it hangs up. The agent knows the process by the socket's credentials. */
#ifndef RW_HANDSHAKE_H
#define RW_HANDSHAKE_H

#include "bounds.h"

#include <stdint.h>

/* The agent is started with its listening socket as this descriptor. */
#define RW_AGENT_LISTENER_FD 3

enum rw_request_type {
    RW_REQUEST_HOLD = 1,   /* stay while I live; answered at once */
    RW_REQUEST_LINKED = 2, /* as HOLD, but answered when the coordinator has answered */
    RW_REQUEST_ATTACH = 3, /* read the segment whose descriptor comes with this */
    RW_REQUEST_NOTICE = 4,
    RW_REQUEST_MEMORY = 5, /* after ATTACH: read Python stacks through this descriptor */
};

struct rw_request {
    uint32_t version; /* RW_SEGMENT_VERSION */
    uint32_t type;
    uint64_t attempt;
    int32_t rank;
    int32_t world_size;
    uint32_t ring_events;
    uint32_t uses_tsc;
    uint32_t notice;
    char text[RW_MAX_TEXT_BYTES + 1];
};

/* These return a non-blocking, close-on-exec socket or a negative errno value. A listener that
 * belongs to another user gives -EPERM. */
int rw_handshake_listen(const char *name);
int rw_handshake_connect(const char *name);

/* Sends a request, with the descriptor `fd` unless that is -1. */
int rw_handshake_send(int socket, const struct rw_request *request, int fd);

/* Receives a request from this user. `*fd` is a descriptor that the caller now owns, or -1.
 * Returns the sender's process id, or a negative errno value. */
int rw_handshake_receive(int socket, struct rw_request *request, int *fd);

#endif
