#include "sweep_socket.h"

#include "codec.h"
#include "say.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/resource.h>

/* So that a flood cannot keep the sweep from its deadline. */
#define TURN_NS (200 * RW_MS)
#define LINGER_MS 100

struct route {
    size_t size;
    char identity[32];
};

static bool listen_at(struct rw_sweep_socket *socket, const struct rw_options *options,
                      const struct rw_addresses *addresses, const uint8_t *secret)
{
    if (!rw_listener_open(&socket->listener, socket->key.secure ? secret : NULL, LINGER_MS,
                          RW_MAX_PROBE_MESSAGE_BYTES))
        return false;
    int port = rw_listener_bind(&socket->listener, options->address ? addresses->items[0] : NULL,
                                addresses->items[0][0] == '[', (int)options->port);
    if (port >= 0)
        rw_addresses_format(addresses, port, socket->addresses);
    return port >= 0;
}

bool rw_sweep_socket_open(struct rw_sweep_socket *socket, const struct rw_options *options)
{
    struct rw_addresses addresses = rw_addresses_find(options->address);
    uint8_t secret[RW_CURVE_BYTES];
    if (addresses.count == 0) {
        rw_refuse_address(options->address ? options->address : "not set");
        return false;
    }
    if (!options->insecure && rw_key_generate(&socket->key, secret) < 0) {
        rw_say(RW_NO_CURVE);
        return false;
    }
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = (rlim_t)rw_max((int64_t)files.rlim_cur,
                                        rw_min((int64_t)files.rlim_max, 2 * RW_MAX_SWEPT_RANKS));
        setrlimit(RLIMIT_NOFILE, &files);
    }
    if (listen_at(socket, options, &addresses, secret))
        return true;
    rw_say("cannot listen on --port %" PRIu64 ": %s", options->port, zmq_strerror(errno));
    return false;
}

void rw_sweep_socket_close(struct rw_sweep_socket *socket)
{
    rw_listener_close(&socket->listener);
    rw_map_clear(&socket->routes, free);
}

/* A probe that connects again has a new identity. */
static void take(struct rw_sweep_socket *socket, struct rw_sweep *sweep, zmq_msg_t *identity,
                 zmq_msg_t *body)
{
    int64_t wall_ns = rw_clock_ns(CLOCK_REALTIME);
    struct rw_arena arena = {0};
    const Rw__FromProbe *message =
        rw_unpack(&rw__from_probe__descriptor, zmq_msg_data(body), zmq_msg_size(body), &arena);
    struct route *route = message ? rw_map_get(&socket->routes, message->probe) : NULL;
    if (message && !route && socket->routes.count < RW_MAX_SWEPT_RANKS)
        rw_map_put(&socket->routes, message->probe, route = rw_calloc(1, sizeof(*route)));
    if (route && zmq_msg_size(identity) <= sizeof(route->identity)) {
        route->size = zmq_msg_size(identity);
        memcpy(route->identity, zmq_msg_data(identity), route->size);
        rw_sweep_hear(sweep, message, rw_monotonic_ns(), wall_ns);
    }
    rw_arena_clear(&arena);
}

void rw_sweep_socket_serve(struct rw_sweep_socket *socket, struct rw_sweep *sweep, int timeout_ms,
                           int fd)
{
    zmq_pollitem_t items[] = {
        {.socket = socket->listener.socket, .events = ZMQ_POLLIN},
        {.fd = fd, .events = fd >= 0 ? ZMQ_POLLIN : 0},
        {.socket = socket->listener.gate, .events = ZMQ_POLLIN},
    };
    zmq_poll(items, socket->listener.gate ? 3 : 2, timeout_ms);
    int64_t until_ns = rw_monotonic_ns() + TURN_NS;
    for (bool more = true; more && rw_monotonic_ns() < until_ns;) {
        more = socket->listener.gate && zmq_poll(&items[2], 1, 0) > 0;
        if (more)
            rw_gate_answer(socket->listener.gate, rw_gate_is_job_key, &socket->key);
        zmq_msg_t parts[2];
        size_t count = rw_receive_parts(socket->listener.socket, parts, RW_COUNT_OF(parts));
        if (count == RW_COUNT_OF(parts))
            take(socket, sweep, &parts[0], &parts[1]);
        zmq_msg_close(&parts[0]);
        zmq_msg_close(&parts[1]);
        more |= count > 0;
    }
}

void rw_sweep_socket_send(struct rw_sweep_socket *socket, uint64_t probe, Rw__ToProbe *message)
{
    const struct route *route = rw_map_get(&socket->routes, probe);
    struct rw_arena arena = {0};
    message->wall_ns = rw_clock_ns(CLOCK_REALTIME);
    ProtobufCBinaryData packed = rw_pack(&message->base, &arena);
    if (route && zmq_send(socket->listener.socket, route->identity, route->size,
                          ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0)
        zmq_send(socket->listener.socket, packed.data, packed.len, ZMQ_DONTWAIT);
    rw_arena_clear(&arena);
}
