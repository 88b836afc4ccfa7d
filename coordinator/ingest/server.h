/* The socket of one job's coordinator: admits agents, answers their pings, and takes each batch
 * once. */
#ifndef RW_SERVER_H
#define RW_SERVER_H

#include "alloc.h"
#include "key.h"
#include "wire.pb-c.h"

#include <stddef.h>

struct rw_server;

struct rw_server_config {
    const char *job;
    const char *address; /* numeric, or NULL for all */
    bool ipv6;
    int port; /* 0 for any */
    struct rw_key key;
    uint8_t secret[RW_CURVE_BYTES];
    int64_t hang_timeout_ns; /* for the agents */

    /* Stores a new batch, which is then acknowledged. */
    void (*store)(void *context, const Rw__Batch *batch);
    /* For `top`: a packed Report in `arena`, or nothing yet. It may be NULL. */
    ProtobufCBinaryData (*snapshot)(void *context, struct rw_arena *arena);
    void *context;
};

/* Returns 0 or a negative errno value. */
int rw_server_create(const struct rw_server_config *config, struct rw_server **server);
void rw_server_destroy(struct rw_server *server);

int rw_server_port(const struct rw_server *server);

/* Serves for up to `timeout_ms`. Returns whether `fd`, unless that is -1, is readable. */
bool rw_server_poll(struct rw_server *server, int timeout_ms, int fd);

/* Has each agent end its ranks, when it next calls. */
void rw_server_end_job(struct rw_server *server);

/* Tells the agents which of the journal's segments their batches go to. */
void rw_server_set_segment(struct rw_server *server, uint32_t segment);

/* Agents that have sent a batch, but not their last. */
size_t rw_server_open_agents(const struct rw_server *server);

#endif
