#include "server.h"

#include "bounds.h"
#include "codec.h"
#include "gate.h"
#include "map.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <zmq.h>

/* Messages in one turn, so that a flood cannot keep the caller from its other work. */
#define TURN_MESSAGES 256

/* An agent keeps fewer batches in flight than this. */
#define QUEUED_MESSAGES 64

struct sender {
    uint64_t stored; /* the number of its latest batch */
    bool open;
};

struct rw_server {
    struct rw_server_config config;
    void *context;
    void *router;
    void *gate; /* ZeroMQ asks here whether to admit a client */
    struct rw_map senders;
    size_t open_agents;
    bool ending_job;
};

static bool start(struct rw_server *server)
{
    const struct rw_server_config *config = &server->config;
    server->context = zmq_ctx_new();
    server->router = server->context ? zmq_socket(server->context, ZMQ_ROUTER) : NULL;
    if (server->router && config->key.secure)
        server->gate = rw_gate_open(server->context, server->router, config->secret);
    if (!server->router || (config->key.secure && !server->gate))
        return false;
    rw_socket_set(server->router, ZMQ_LINGER, 200); /* for the last acknowledgements */
    rw_socket_set(server->router, ZMQ_BACKLOG, SOMAXCONN);
    rw_socket_set(server->router, ZMQ_RCVHWM, QUEUED_MESSAGES);
    rw_socket_set(server->router, ZMQ_IPV6, config->ipv6);
    zmq_setsockopt(server->router, ZMQ_MAXMSGSIZE, &(int64_t){RW_MAX_BATCH_BYTES}, sizeof(int64_t));

    char endpoint[320];
    snprintf(endpoint, sizeof(endpoint), "ipc://@" RW_LOCAL_SOCKET_FORMAT, config->job);
    if (zmq_bind(server->router, endpoint) < 0)
        return false;
    snprintf(endpoint, sizeof(endpoint), "tcp://%s:%d", config->address ? config->address : "*",
             config->port);
    if (zmq_bind(server->router, endpoint) < 0 ||
        zmq_getsockopt(server->router, ZMQ_LAST_ENDPOINT, endpoint, &(size_t){sizeof(endpoint)}) <
            0)
        return false;
    server->config.port = (int)strtol(strrchr(endpoint, ':') + 1, NULL, 10);
    return true;
}

int rw_server_create(const struct rw_server_config *config, struct rw_server **server)
{
    *server = rw_calloc(1, sizeof(**server));
    (*server)->config = *config;
    if (start(*server))
        return 0;
    int error = errno;
    rw_server_destroy(*server);
    *server = NULL;
    return -error;
}

void rw_server_destroy(struct rw_server *server)
{
    if (!server)
        return;
    if (server->router)
        zmq_close(server->router);
    if (server->gate)
        zmq_close(server->gate);
    if (server->context)
        zmq_ctx_term(server->context);
    rw_map_clear(&server->senders, free);
    free(server);
}

int rw_server_port(const struct rw_server *server)
{
    return server->config.port;
}

void rw_server_end_job(struct rw_server *server)
{
    server->ending_job = true;
}

size_t rw_server_open_agents(const struct rw_server *server)
{
    return server->open_agents;
}

/* Returns the number to acknowledge. A batch that overtook others across a reconnect is left for
 * the agent to send again, unless the agent has given up on those. */
static uint64_t take_batch(struct rw_server *server, const Rw__ToCoordinator *message)
{
    const Rw__Batch *batch = message->batch;
    struct sender *sender = rw_map_get(&server->senders, batch->agent);
    if (!sender)
        rw_map_put(&server->senders, batch->agent, sender = rw_calloc(1, sizeof(*sender)));
    bool next = batch->number > sender->stored &&
                (batch->number == sender->stored + 1 || batch->number == message->oldest_batch);
    if (next) {
        server->config.store(server->config.context, batch);
        sender->stored = batch->number;
        server->open_agents -= sender->open;
        sender->open = !batch->last;
        server->open_agents += sender->open;
    }
    return sender->stored;
}

static void answer(struct rw_server *server, zmq_msg_t *identity, zmq_msg_t *body)
{
    struct rw_arena arena = {0};
    const Rw__ToCoordinator *message =
        rw_unpack(&rw__to_coordinator__descriptor, zmq_msg_data(body), zmq_msg_size(body), &arena);
    if (message && message->version == RW_WIRE_VERSION) {
        Rw__ToAgent reply = RW__TO_AGENT__INIT;
        reply.ping_ns = message->ping_ns;
        reply.pong_ns = rw_monotonic_ns();
        reply.hang_timeout_ns = server->config.hang_timeout_ns;
        reply.end_job = server->ending_job;
        if (message->batch)
            reply.acknowledged = take_batch(server, message);
        if (message->wants_snapshot && server->config.snapshot)
            reply.snapshot = server->config.snapshot(server->config.context, &arena);
        ProtobufCBinaryData packed = rw_pack(&reply.base, &arena);
        if (zmq_msg_send(identity, server->router, ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0)
            zmq_send(server->router, packed.data, packed.len, ZMQ_DONTWAIT);
    }
    rw_arena_clear(&arena);
}

bool rw_server_poll(struct rw_server *server, int timeout_ms, int fd)
{
    zmq_pollitem_t items[] = {
        {.socket = server->router, .events = ZMQ_POLLIN},
        {.fd = fd, .events = fd >= 0 ? ZMQ_POLLIN : 0},
        {.socket = server->gate, .events = ZMQ_POLLIN},
    };
    if (zmq_poll(items, server->gate ? 3 : 2, timeout_ms) <= 0)
        return false;
    if (items[2].revents)
        rw_gate_answer(server->gate, &server->config.key);
    size_t count = 1;
    for (int turn = 0; turn < TURN_MESSAGES && count; turn++) {
        zmq_msg_t parts[2];
        count = rw_receive_parts(server->router, parts, RW_COUNT_OF(parts));
        if (count == RW_COUNT_OF(parts))
            answer(server, &parts[0], &parts[1]);
        zmq_msg_close(&parts[0]);
        zmq_msg_close(&parts[1]);
    }
    return items[1].revents != 0;
}
