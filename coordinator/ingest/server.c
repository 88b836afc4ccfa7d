#include "server.h"

#include "codec.h"
#include "map.h"
#include "router.h"

#include <stdio.h>

struct sender {
    uint64_t stored; /* the number of its latest batch */
    bool open;
};

struct rw_server {
    struct rw_server_config config;
    struct rw_router *router;
    struct rw_map senders;
    size_t open_agents;
    bool ending_job;
    uint32_t segment;
};

/* Returns the number to acknowledge. */
static uint64_t take_batch(struct rw_server *server, const Rw__ToCoordinator *message)
{
    const Rw__Batch *batch = message->batch;
    struct sender *sender = rw_map_get(&server->senders, batch->agent);
    if (!sender)
        rw_map_put(&server->senders, batch->agent, sender = rw_calloc(1, sizeof(*sender)));
    if (rw_is_next_batch(message, sender->stored)) {
        server->config.store(server->config.context, batch);
        sender->stored = batch->number;
        server->open_agents -= sender->open;
        sender->open = !batch->last;
        server->open_agents += sender->open;
    }
    return sender->stored;
}

static bool answer(void *context, const struct rw_question *request, Rw__ToAgent *reply)
{
    struct rw_server *server = context;
    const Rw__ToCoordinator *message = request->message;
    if (!message)
        return false;
    reply->hang_timeout_ns = server->config.hang_timeout_ns;
    reply->end_job = server->ending_job;
    if (message->batch)
        reply->acknowledged = take_batch(server, message);
    reply->segment = server->segment;
    if (message->wants_snapshot && server->config.snapshot)
        reply->snapshot = server->config.snapshot(server->config.context, request->arena);
    return true;
}

static bool admits(void *context, const char *client)
{
    return rw_gate_is_job_key(&((struct rw_server *)context)->config.key, client);
}

int rw_server_create(const struct rw_server_config *config, struct rw_server **server)
{
    *server = rw_calloc(1, sizeof(**server));
    (*server)->config = *config;
    char local[320];
    snprintf(local, sizeof(local), RW_LOCAL_SOCKET_FORMAT, config->job);
    struct rw_router_config routing = {.local = local,
                                       .address = config->address,
                                       .ipv6 = config->ipv6,
                                       .port = config->port,
                                       .secret = config->key.secure ? config->secret : NULL,
                                       .admits = admits,
                                       .answer = answer,
                                       .context = *server};
    int result = rw_router_create(&routing, &(*server)->router);
    if (result < 0) {
        rw_server_destroy(*server);
        *server = NULL;
    }
    return result;
}

void rw_server_destroy(struct rw_server *server)
{
    if (!server)
        return;
    rw_router_destroy(server->router);
    rw_map_clear(&server->senders, free);
    free(server);
}

int rw_server_port(const struct rw_server *server)
{
    return rw_router_port(server->router);
}

void rw_server_end_job(struct rw_server *server)
{
    server->ending_job = true;
}

void rw_server_set_segment(struct rw_server *server, uint32_t segment)
{
    server->segment = segment;
}

size_t rw_server_open_agents(const struct rw_server *server)
{
    return server->open_agents;
}

bool rw_server_poll(struct rw_server *server, int timeout_ms, int fd)
{
    return rw_router_poll(server->router, timeout_ms, fd);
}
