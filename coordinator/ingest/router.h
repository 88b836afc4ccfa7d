/* A coordinator's socket: admits clients, and hands each of their messages to be answered. */
#ifndef RW_ROUTER_H
#define RW_ROUTER_H

#include "alloc.h"
#include "gate.h"
#include "wire.pb-c.h"

struct rw_question {
    const Rw__ToCoordinator *message; /* NULL if the bytes are none, or of another version */
    size_t bytes;
    const char *client;     /* its public key, or "" on an open link */
    struct rw_arena *arena; /* lasts until the reply is sent */
};

struct rw_router_config {
    const char *local;   /* an abstract Unix socket to listen on too, or NULL */
    const char *address; /* numeric, or NULL for all */
    bool ipv6;
    int port;              /* 0 for any */
    const uint8_t *secret; /* NULL for open links */
    rw_gate_rule *admits;
    /* `reply` has the answer to a ping already. Returns whether to send it. */
    bool (*answer)(void *context, const struct rw_question *question, Rw__ToAgent *reply);
    void *context;
};

struct rw_router;

/* Raises this process's limit on descriptors. Returns 0 or a negative errno value. */
int rw_router_create(const struct rw_router_config *config, struct rw_router **router);
void rw_router_destroy(struct rw_router *router);

int rw_router_port(const struct rw_router *router);

/* Serves for up to `timeout_ms`. Returns whether `fd`, unless that is -1, is readable. */
bool rw_router_poll(struct rw_router *router, int timeout_ms, int fd);

/* Whether the message's batch is to be stored after the one numbered `stored`. A batch that
 * overtook others across a reconnect is left for the agent to send again, unless the agent has
 * given up on those. */
static inline bool rw_is_next_batch(const Rw__ToCoordinator *message, uint64_t stored)
{
    uint64_t number = message->batch->number;
    return number > stored && (number == stored + 1 || number == message->oldest_batch);
}

#endif
