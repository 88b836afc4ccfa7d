#include "agents.h"

#include "codec.h"
#include "environment.h"
#include "key.h"
#include "link.h"
#include "prober.h"
#include "report.pb-c.h"

#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>
#include <zmq.h>

#define PATIENCE_NS (60 * RW_SECOND)

/* Between two visits to all hosts, for those whose next round of pings is due. */
#define SWEEP_NS (20 * RW_MS)

struct host {
    void *socket;
    struct rw_prober prober;
    uint64_t sent;
    uint64_t acknowledged;
    int64_t awaited_ns; /* since when its oldest batch in flight is */
};

struct player {
    struct host *hosts;
    int count;
    int poller;
    int64_t zero_ns; /* of job time */
    int64_t swept_ns;
    uint64_t unacknowledged;
    uint64_t messages;
    int64_t slowest_ns; /* acknowledgement */
    int64_t
        ask_ns;   /* when the first host next asks, as `top` does, how far behind the analysis is */
    double lag_s; /* below 0 until it has said */
};

static int64_t clock_of(const struct player *player, int host)
{
    return cluster_host_ns(host, rw_monotonic_ns() - player->zero_ns);
}

static void post(struct player *player, int host, Rw__ToCoordinator *message)
{
    zmq_msg_t part;
    message->version = RW_WIRE_VERSION;
    zmq_msg_init_size(&part, rw__to_coordinator__get_packed_size(message));
    rw__to_coordinator__pack(message, zmq_msg_data(&part));
    if (zmq_msg_send(&part, player->hosts[host].socket, 0) < 0)
        zmq_msg_close(&part);
    player->messages++;
}

static void ping_if_due(struct player *player, int host)
{
    Rw__ToCoordinator message = RW__TO_COORDINATOR__INIT;
    message.ping_ns = clock_of(player, host);
    if (rw_prober_ping(&player->hosts[host].prober, message.ping_ns))
        post(player, host, &message);
}

static void note_lag(struct player *player, ProtobufCBinaryData snapshot)
{
    Rw__Report *report = rw__report__unpack(NULL, snapshot.len, snapshot.data);
    if (report && report->live)
        player->lag_s = report->live->lag_s;
    rw__report__free_unpacked(report, NULL);
}

/* A socket's descriptor signals only edges, so this follows every use of it. */
static void receive_all(struct player *player, int index)
{
    struct host *host = &player->hosts[index];
    zmq_msg_t part;
    zmq_msg_init(&part);
    while (zmq_msg_recv(&part, host->socket, ZMQ_DONTWAIT) > 0) {
        Rw__ToAgent *message = rw__to_agent__unpack(NULL, zmq_msg_size(&part), zmq_msg_data(&part));
        if (message && message->snapshot.len)
            note_lag(player, message->snapshot);
        if (message && message->ping_ns)
            rw_prober_pong(&host->prober, message->ping_ns, message->pong_ns,
                           clock_of(player, index));
        if (message && message->acknowledged > host->acknowledged) {
            player->unacknowledged -= message->acknowledged - host->acknowledged;
            host->acknowledged = message->acknowledged;
            player->slowest_ns = rw_max(player->slowest_ns, rw_monotonic_ns() - host->awaited_ns);
            host->awaited_ns = rw_monotonic_ns();
        }
        rw__to_agent__free_unpacked(message, NULL);
        ping_if_due(player, index);
    }
    zmq_msg_close(&part);
}

static void serve(struct player *player, int timeout_ms)
{
    struct epoll_event ready[256];
    int count = epoll_wait(player->poller, ready, RW_COUNT_OF(ready), timeout_ms);
    for (int i = 0; i < count; i++)
        receive_all(player, (int)ready[i].data.u32);
    if (rw_monotonic_ns() - player->swept_ns < SWEEP_NS)
        return;
    player->swept_ns = rw_monotonic_ns();
    if (player->lag_s < 0 && player->swept_ns >= player->ask_ns) {
        Rw__ToCoordinator message = RW__TO_COORDINATOR__INIT;
        message.wants_snapshot = true;
        post(player, 0, &message);
        receive_all(player, 0);
    }
    for (int host = 0; host < player->count; host++) {
        uint64_t before = player->messages;
        ping_if_due(player, host);
        if (player->messages != before)
            receive_all(player, host);
    }
}

static bool connect_all(struct player *player, void *context)
{
    const char *address = getenv(RW_ENV_COORDINATOR), *key_text = getenv(RW_ENV_KEY);
    struct rw_key key;
    if (!address || !key_text || rw_key_parse(&key, key_text) != 0)
        return false;
    char endpoint[320];
    snprintf(endpoint, sizeof(endpoint), "tcp://%.*s", (int)strcspn(address, ","), address);
    for (int i = 0, fd; i < player->count; i++) {
        void *socket = player->hosts[i].socket = zmq_socket(context, ZMQ_DEALER);
        if (!socket || !rw_key_use(&key, socket) ||
            zmq_setsockopt(socket, ZMQ_LINGER, &(int){0}, sizeof(int)) < 0 ||
            zmq_connect(socket, endpoint) < 0 ||
            zmq_getsockopt(socket, ZMQ_FD, &fd, &(size_t){sizeof(fd)}) < 0 ||
            epoll_ctl(player->poller, EPOLL_CTL_ADD, fd,
                      &(struct epoll_event){EPOLLIN, {.u32 = i}}) < 0)
            return false;
    }
    return true;
}

static void publish(struct player *player, const struct cluster_batch *made)
{
    struct host *host = &player->hosts[made->host];
    Rw__ToCoordinator message = RW__TO_COORDINATOR__INIT;
    host->prober.calm = rw_link_calm(player->count);
    message.ping_ns = clock_of(player, made->host);
    if (rw_prober_scout(&host->prober, message.ping_ns, &(struct rw_round_trip){0}))
        post(player, made->host, &message);

    Rw__Probe probes[RW_PROBER_KEPT], *list[RW_PROBER_KEPT];
    Rw__Batch batch = RW__BATCH__INIT;
    batch.agent = made->host + 1;
    batch.number = made->number;
    batch.last = made->last;
    batch.body = made->body;
    batch.job = getenv(RW_ENV_JOB);
    batch.probes = list;
    batch.n_probes = rw_prober_take(&host->prober, probes);
    for (size_t i = 0; i < batch.n_probes; i++)
        list[i] = &probes[i];
    message.ping_ns = 0;
    message.batch = &batch;
    message.oldest_batch = host->acknowledged + 1;
    if (host->sent++ == host->acknowledged)
        host->awaited_ns = rw_monotonic_ns();
    player->unacknowledged++;
    post(player, made->host, &message);
    receive_all(player, made->host);
}

/* Returns how late the latest batch was sent. As a real agent does, a host holds its first batch
 * back until it has measured its clock. */
static int64_t play(struct player *player, const struct cluster_batch *batches, size_t count)
{
    int64_t late_ns = 0;
    player->lag_s = -1;
    player->ask_ns = player->zero_ns + batches[count - 1].job_ns - 2 * RW_SECOND;
    for (const struct cluster_batch *batch = batches; batch < batches + count; batch++) {
        int64_t due_ns = player->zero_ns + batch->job_ns;
        while (rw_monotonic_ns() < due_ns ||
               (!rw_prober_ready(&player->hosts[batch->host].prober) &&
                rw_monotonic_ns() < due_ns + PATIENCE_NS))
            serve(player, 1);
        late_ns = rw_monotonic_ns() - due_ns;
        publish(player, batch);
    }
    for (int64_t end_ns = rw_monotonic_ns() + PATIENCE_NS;
         (player->unacknowledged || player->lag_s < 0) && rw_monotonic_ns() < end_ns;)
        serve(player, 1);
    return late_ns;
}

bool play_agents(struct cluster *cluster)
{
    /* Making the batches costs as much as analysing them, so it is done first. */
    RW_VECTOR(struct cluster_batch) batches = {0};
    struct rw_arena bodies = {0}, scratch = {0};
    for (struct cluster_batch batch; cluster_next(cluster, &batch, &scratch);) {
        batch.body.data = rw_arena_copy(&bodies, batch.body.data, batch.body.len);
        RW_PUSH(batches, batch);
        rw_arena_clear(&scratch);
    }
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    struct player player = {.count = cluster_hosts(cluster), .poller = epoll_create1(0)};
    player.hosts = rw_calloc(player.count, sizeof(*player.hosts));
    void *context = zmq_ctx_new();
    zmq_ctx_set(context, ZMQ_MAX_SOCKETS, player.count + 1);
    bool played = connect_all(&player, context) && batches.count;
    if (played) {
        player.zero_ns = rw_monotonic_ns();
        int64_t late_ns = play(&player, batches.items, batches.count);
        printf("\"began_s\": %.3f, \"ended_s\": %.3f, \"late_s\": %.3f, \"slowest_ack_s\": %.3f, "
               "\"lag_s\": %.3f, \"messages\": %zu, ",
               1e-9 * (double)player.zero_ns,
               1e-9 * (double)(player.zero_ns + batches.items[batches.count - 1].job_ns),
               1e-9 * (double)late_ns, 1e-9 * (double)player.slowest_ns, player.lag_s,
               (size_t)player.messages);
    } else {
        fputs("cannot reach a coordinator; run this under `rankwatch run`, with a limit of "
              "three descriptors a host\n",
              stderr);
    }
    for (int i = 0; i < player.count && player.hosts[i].socket; i++)
        zmq_close(player.hosts[i].socket);
    zmq_ctx_term(context);
    close(player.poller);
    free(player.hosts);
    free(batches.items);
    rw_arena_clear(&bodies);
    return played && !player.unacknowledged && player.lag_s >= 0;
}
