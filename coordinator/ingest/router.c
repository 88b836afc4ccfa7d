#include "router.h"

#include "bounds.h"
#include "codec.h"
#include "listener.h"

#include <errno.h>
#include <stdio.h>
#include <sys/resource.h>

/* Messages in one turn, so that a flood cannot keep the caller from its other work. */
#define TURN_MESSAGES 256

/* An agent keeps fewer batches in flight than this. */
#define QUEUED_MESSAGES 64

#define LINGER_MS 200 /* for the last acknowledgements */

struct rw_router {
    struct rw_router_config config;
    struct rw_listener listener;
};

static bool start(struct rw_router *router)
{
    struct rlimit files; /* each host takes a descriptor */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});

    struct rw_router_config *config = &router->config;
    if (!rw_listener_open(&router->listener, config->secret, LINGER_MS, RW_MAX_BATCH_BYTES))
        return false;
    void *socket = router->listener.socket;
    rw_socket_set(socket, ZMQ_RCVHWM, QUEUED_MESSAGES);
    rw_socket_set(socket, ZMQ_TCP_KEEPALIVE, 1); /* a host that dies says no goodbye */
    if (config->local) {
        char endpoint[336];
        snprintf(endpoint, sizeof(endpoint), "ipc://@%s", config->local);
        if (zmq_bind(socket, endpoint) < 0)
            return false;
    }
    config->port = rw_listener_bind(&router->listener, config->address, config->ipv6, config->port);
    return config->port >= 0;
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
    rw_listener_close(&router->listener);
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
    const char *client = router->listener.gate ? zmq_msg_gets(body, "User-Id") : NULL;
    struct rw_question question = {message, zmq_msg_size(body), client ? client : "", &arena};
    Rw__ToAgent reply = RW__TO_AGENT__INIT;
    reply.ping_ns = message ? message->ping_ns : 0;
    reply.pong_ns = rw_monotonic_ns();
    if (router->config.answer(router->config.context, &question, &reply)) {
        ProtobufCBinaryData packed = rw_pack(&reply.base, &arena);
        if (zmq_msg_send(identity, router->listener.socket, ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0)
            zmq_send(router->listener.socket, packed.data, packed.len, ZMQ_DONTWAIT);
    }
    rw_arena_clear(&arena);
}

bool rw_router_poll(struct rw_router *router, int timeout_ms, int fd)
{
    zmq_pollitem_t items[] = {
        {.socket = router->listener.socket, .events = ZMQ_POLLIN},
        {.fd = fd, .events = fd >= 0 ? ZMQ_POLLIN : 0},
        {.socket = router->listener.gate, .events = ZMQ_POLLIN},
    };
    if (zmq_poll(items, router->listener.gate ? 3 : 2, timeout_ms) <= 0)
        return false;
    if (items[2].revents)
        rw_gate_answer(router->listener.gate, router->config.admits, router->config.context);
    size_t count = 1;
    for (int turn = 0; turn < TURN_MESSAGES && count; turn++) {
        zmq_msg_t parts[2];
        count = rw_receive_parts(router->listener.socket, parts, RW_COUNT_OF(parts));
        if (count == RW_COUNT_OF(parts))
            answer(router, &parts[0], &parts[1]);
        zmq_msg_close(&parts[0]);
        zmq_msg_close(&parts[1]);
    }
    return items[1].revents != 0;
}
