/* rankwatch-probe ADDRESSES [--insecure]: one rank of a sweep. It calls `rankwatch health` at any
 * of the addresses, and has a worker carry out each order. It uses no MPI, so no host waits for
 * another and any launcher can start it. */
#include "codec.h"
#include "environment.h"
#include "hello.h"
#include "key.h"
#include "pair.h"
#include "worker.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>
#include <zmq.h>

#define MAX_CANDIDATES 16

/* A command that is silent for this long is gone. */
#define ABANDONED_NS (15 * RW_SECOND)

#define FAREWELL_MS 300

struct probe {
    uint64_t id;
    void *context;
    void *sockets[MAX_CANDIDATES]; /* the first to answer is kept */
    char *addresses[MAX_CANDIDATES];
    int socket_count;
    int port;
    struct rw_worker worker;
    struct rw_arena hello_arena;
    Rw__ProbeHello *hello;
    bool welcomed;
    struct rw_arena result_arena;
    Rw__ProbeResult *result;
    uint32_t order; /* the latest */
    int64_t ahead_at_most_ns;
    int64_t heard_ns;
    int64_t speak_ns;
    bool dismissed;
};

static volatile sig_atomic_t signalled;

static void note_signal(int number)
{
    signalled = number;
}

static void complain(const char *what, const char *detail)
{
    printf(RW_PROBE_MARK "%s %s%s\n", rw_own_host(), what, detail);
    fflush(stdout);
}

static void dial(struct probe *probe, char *address, const struct rw_key *key)
{
    void *socket = zmq_socket(probe->context, ZMQ_DEALER);
    if (!socket)
        return;
    char endpoint[128];
    snprintf(endpoint, sizeof(endpoint), "tcp://%s", address);
    zmq_setsockopt(socket, ZMQ_LINGER, &(int){0}, sizeof(int));
    zmq_setsockopt(socket, ZMQ_IPV6, &(int){*address == '['}, sizeof(int));
    zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &(int64_t){RW_MAX_PROBE_MESSAGE_BYTES}, sizeof(int64_t));
    if (rw_key_use(key, socket) && zmq_connect(socket, endpoint) == 0) {
        probe->addresses[probe->socket_count] = address;
        probe->sockets[probe->socket_count++] = socket;
    } else {
        zmq_close(socket);
    }
}

static void speak(struct probe *probe, bool leaving)
{
    Rw__FromProbe message = RW__FROM_PROBE__INIT;
    message.version = RW_SWEEP_VERSION;
    message.probe = probe->id;
    message.hello = probe->welcomed ? NULL : probe->hello;
    message.result = probe->result;
    message.has_worked_ns = true;
    message.worked_ns = (uint64_t)rw_worker_worked_ns(&probe->worker);
    message.has_leaving = message.leaving = leaving;
    message.has_ahead_at_most_ns = probe->hello != NULL;
    message.ahead_at_most_ns = probe->ahead_at_most_ns;
    message.wall_ns = rw_clock_ns(CLOCK_REALTIME);
    struct rw_arena arena = {0};
    ProtobufCBinaryData packed = rw_pack(&message.base, &arena);
    for (int i = 0; i < probe->socket_count; i++)
        zmq_send(probe->sockets[i], packed.data, packed.len, ZMQ_DONTWAIT);
    rw_arena_clear(&arena);
    probe->speak_ns = rw_monotonic_ns() + RW_BEAT_NS;
}

static void settle_on(struct probe *probe, int index)
{
    for (int i = 0; i < probe->socket_count; i++)
        if (i != index)
            zmq_close(probe->sockets[i]);
    probe->sockets[0] = probe->sockets[index];
    probe->socket_count = 1;
    probe->hello = rw_hello(probe->addresses[index], probe->port, &probe->hello_arena);
    probe->speak_ns = 0;
}

static void obey(struct probe *probe, const Rw__ProbeOrder *order)
{
    if (order && order->id == probe->order)
        return;
    probe->result = NULL;
    rw_arena_clear(&probe->result_arena);
    if (order) {
        probe->order = order->id;
        probe->result = rw_worker_give(&probe->worker, order, &probe->result_arena);
    } else if (probe->worker.order) {
        rw_worker_stop(&probe->worker);
    }
}

static void listen_to(struct probe *probe, int index)
{
    static char data[RW_MAX_PROBE_MESSAGE_BYTES];
    int size = zmq_recv(probe->sockets[index], data, sizeof(data), ZMQ_DONTWAIT);
    int64_t wall_ns = rw_clock_ns(CLOCK_REALTIME);
    struct rw_arena arena = {0};
    const Rw__ToProbe *message =
        size > 0 ? rw_unpack(&rw__to_probe__descriptor, data, (size_t)size, &arena) : NULL;
    if (message) {
        probe->heard_ns = rw_monotonic_ns();
        probe->ahead_at_most_ns = (int64_t)((uint64_t)wall_ns - (uint64_t)message->wall_ns);
        probe->dismissed = message->dismissed;
        probe->welcomed = message->known;
        if (!probe->hello)
            settle_on(probe, index);
        obey(probe, message->order);
    }
    rw_arena_clear(&arena);
}

static void serve(struct probe *probe, const char *addresses)
{
    bool complained = false;
    probe->heard_ns = rw_monotonic_ns();
    while (!probe->dismissed && !signalled) {
        if (rw_monotonic_ns() >= probe->speak_ns)
            speak(probe, false);
        zmq_pollitem_t items[MAX_CANDIDATES + 1];
        int count = probe->socket_count;
        for (int i = 0; i < count; i++)
            items[i] = (zmq_pollitem_t){.socket = probe->sockets[i], .events = ZMQ_POLLIN};
        items[count] = (zmq_pollitem_t){.fd = probe->worker.channel, .events = ZMQ_POLLIN};
        zmq_poll(items, count + (probe->worker.order != 0),
                 rw_max(0, probe->speak_ns - rw_monotonic_ns()) / RW_MS + 1);
        if (items[count].revents) {
            probe->result = rw_worker_take(&probe->worker, &probe->result_arena);
            probe->speak_ns = 0;
        }
        for (int i = 0; i < probe->socket_count; i++)
            if (items[i].revents)
                listen_to(probe, i);

        int64_t silent_ns = rw_monotonic_ns() - probe->heard_ns;
        if (silent_ns > RW_UNANSWERED_NS && !complained) {
            complain(RW_PROBE_UNANSWERED, addresses);
            complained = true;
        }
        if (silent_ns > ABANDONED_NS)
            return;
    }
}

static void leave(struct probe *probe)
{
    if (probe->hello) {
        zmq_setsockopt(probe->sockets[0], ZMQ_LINGER, &(int){FAREWELL_MS}, sizeof(int));
        speak(probe, true);
    }
    rw_worker_stop(&probe->worker);
    for (int i = 0; i < probe->socket_count; i++)
        zmq_close(probe->sockets[i]);
    zmq_ctx_term(probe->context);
    rw_arena_clear(&probe->hello_arena);
    rw_arena_clear(&probe->result_arena);
}

static bool find_key(bool insecure, struct rw_key *key)
{
    const char *text = getenv(RW_ENV_FORWARDED RW_ENV_KEY);
    if (!text)
        text = getenv(RW_ENV_KEY);
    if (insecure)
        text = RW_KEY_NONE;
    return text && rw_key_parse(key, text) == 0;
}

/* It exits with 0 whatever befalls it, as a launcher would end the other hosts' probes. */
int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], RW_WORKER_FLAG) == 0)
        return rw_worker_main();
    bool insecure = argc == 3 && strcmp(argv[2], "--insecure") == 0;
    if ((argc != 2 && !insecure) || *argv[1] == '-') {
        fputs("rankwatch-probe is started by `rankwatch health -- LAUNCHER...`\n", stderr);
        return 2;
    }
    struct rw_key key;
    if (!find_key(insecure, &key)) {
        complain("has no key: the launcher did not pass on ", RW_ENV_KEY);
        return 0;
    }
    struct probe probe = {.context = zmq_ctx_new()};
    if (!probe.context || getrandom(&probe.id, sizeof(probe.id), 0) != sizeof(probe.id)) {
        complain("cannot start: ", strerror(errno));
        return 0;
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    static const int stops[] = {SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < RW_COUNT_OF(stops); i++)
        sigaction(stops[i], &(struct sigaction){.sa_handler = note_signal}, NULL);
    probe.worker.listener = rw_pair_listen(&probe.port);

    char *list = rw_strdup(argv[1]), *rest = list;
    for (char *address; probe.socket_count < MAX_CANDIDATES && (address = strsep(&rest, ","));)
        dial(&probe, address, &key);
    if (probe.socket_count)
        serve(&probe, argv[1]);
    else
        complain("cannot call ", argv[1]);
    leave(&probe);
    free(list);
    return 0;
}
