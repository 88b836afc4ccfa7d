#include "router.h"

#include "bounds.h"
#include "codec.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

/* Messages in one turn, so that a flood cannot keep the caller from its other work. */
#define TURN_MESSAGES 256

/* An agent keeps fewer batches in flight than this. */
#define QUEUED_MESSAGES 64

struct rw_router {
    struct rw_router_config config;
    void *context;
    void *socket;
    void *gate; /* ZeroMQ asks here whether to admit a client */
};

static bool start(struct rw_router *router)
{
    const struct rw_router_config *config = &router->config;
    router->context = zmq_ctx_new();
    router->socket = router->context ? zmq_socket(router->context, ZMQ_ROUTER) : NULL;
    if (router->socket && config->secret)
        router->gate = rw_gate_open(router->context, router->socket, config->secret);
    if (!router->socket || (config->secret && !router->gate))
        return false;
    rw_socket_set(router->socket, ZMQ_LINGER, 200); /* for the last acknowledgements */
    rw_socket_set(router->socket, ZMQ_BACKLOG, SOMAXCONN);
    rw_socket_set(router->socket, ZMQ_RCVHWM, QUEUED_MESSAGES);
    rw_socket_set(router->socket, ZMQ_IPV6, config->ipv6);
    rw_socket_set(router->socket, ZMQ_TCP_KEEPALIVE, 1); /* a host that dies says no goodbye */
    zmq_setsockopt(router->socket, ZMQ_MAXMSGSIZE, &(int64_t){RW_MAX_BATCH_BYTES}, sizeof(int64_t));

    char endpoint[336];
    if (config->local) {
        snprintf(endpoint, sizeof(endpoint), "ipc://@%s", config->local);
        if (zmq_bind(router->socket, endpoint) < 0)
            return false;
    }
    snprintf(endpoint, sizeof(endpoint), "tcp://%s:%d", config->address ? config->address : "*",
             config->port);
    if (zmq_bind(router->socket, endpoint) < 0 ||
        zmq_getsockopt(router->socket, ZMQ_LAST_ENDPOINT, endpoint, &(size_t){sizeof(endpoint)}) <
            0)
        return false;
    router->config.port = (int)strtol(strrchr(endpoint, ':') + 1, NULL, 10);
    return true;
}

int rw_router_create(const struct rw_router_config *config, struct rw_router **router)
{
    *router = rw_calloc(1, sizeof(**router));
    (*router)->config = *config;
    if (start(*router))
        return 0;
    int error = errno;
    rw_router_destroy(*router);
    *router = NULL;
    return -error;
}

void rw_router_destroy(struct rw_router *router)
{
    if (!router)
        return;
    if (router->socket)
        zmq_close(router->socket);
    if (router->gate)
        zmq_close(router->gate);
    if (router->context)
        zmq_ctx_term(router->context);
    free(router);
}

int rw_router_port(const struct rw_router *router)
{
    return router->config.port;
}

static void answer(struct rw_router *router, zmq_msg_t *identity, zmq_msg_t *body)
{
    struct rw_arena arena = {0};
    const Rw__ToCoordinator *message =
        rw_unpack(&rw__to_coordinator__descriptor, zmq_msg_data(body), zmq_msg_size(body), &arena);
    if (message && message->version != RW_WIRE_VERSION)
        message = NULL;
    const char *client = router->gate ? zmq_msg_gets(body, "User-Id") : NULL;
    struct rw_question question = {message, zmq_msg_size(body), client ? client : "", &arena};
    Rw__ToAgent reply = RW__TO_AGENT__INIT;
    reply.ping_ns = message ? message->ping_ns : 0;
    reply.pong_ns = rw_monotonic_ns();
    if (router->config.answer(router->config.context, &question, &reply)) {
        ProtobufCBinaryData packed = rw_pack(&reply.base, &arena);
        if (zmq_msg_send(identity, router->socket, ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0)
            zmq_send(router->socket, packed.data, packed.len, ZMQ_DONTWAIT);
    }
    rw_arena_clear(&arena);
}

bool rw_router_poll(struct rw_router *router, int timeout_ms, int fd)
{
    zmq_pollitem_t items[] = {
        {.socket = router->socket, .events = ZMQ_POLLIN},
        {.fd = fd, .events = fd >= 0 ? ZMQ_POLLIN : 0},
        {.socket = router->gate, .events = ZMQ_POLLIN},
    };
    if (zmq_poll(items, router->gate ? 3 : 2, timeout_ms) <= 0)
        return false;
    if (items[2].revents)
        rw_gate_answer(router->gate, router->config.admits, router->config.context);
    size_t count = 1;
    for (int turn = 0; turn < TURN_MESSAGES && count; turn++) {
        zmq_msg_t parts[2];
        count = rw_receive_parts(router->socket, parts, RW_COUNT_OF(parts));
        if (count == RW_COUNT_OF(parts))
            answer(router, &parts[0], &parts[1]);
        zmq_msg_close(&parts[0]);
        zmq_msg_close(&parts[1]);
    }
    return items[1].revents != 0;
}
