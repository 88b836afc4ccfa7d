#include "link.h"

#include "codec.h"
#include "prober.h"

#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <zmq.h>

#define MAX_CANDIDATES 16
#define BACKLOG_BYTES (64U << 20)

/* Batches in flight. ZeroMQ copies them, so this also bounds its memory. */
#define WINDOW_BATCHES 16

/* With no acknowledgement for this long, the batches in flight were lost with a connection.
 * The wait doubles each time, so that copies do not pile up on a link that is only slow. */
#define RESEND_NS (2 * RW_SECOND)
#define MOST_DOUBLINGS 4

/* Longer than the time between two rounds of probes. */
#define ALIVE_NS (3 * RW_SECOND)

/* A connection is made anew when the other host has taken nothing for this long, which is sooner
 * than TCP would try again after a partition. Pings see to it that there is something to take.
 * ZeroMQ's own heartbeats will not do: libzmq 4.3 aborts when it finds one in the backlog of a
 * connection that has been reset, as a coordinator does that was stopped for a while. */
#define UNDELIVERED_MS 5000

struct queued {
    struct queued *next;
    Rw__Batch batch;
    struct rw_job_tag tag;
    Rw__JobTag tag_message;
    Rw__Probe probes[RW_PROBER_KEPT];
    Rw__Probe *probe_list[RW_PROBER_KEPT];
    uint8_t body[];
};

struct rw_link {
    void *context;
    void *sockets[MAX_CANDIDATES];
    int socket_count;
    ZSTD_CCtx *compressor;
    char *job;
    uint64_t agent;
    struct rw_prober prober;
    int64_t heard_ns; /* 0 until the coordinator answers */
    int64_t resend_ns;
    int resends; /* since the last progress */
    struct queued *oldest;
    struct queued *newest;
    struct queued *unsent;
    size_t backlog_bytes;
    uint64_t published;
    uint64_t acknowledged;
    int64_t hang_timeout_ns;
    uint32_t segment;
    bool told_to_end;
    bool standing;
    int64_t lead_ns; /* of the coordinator's clock, roughly */
    int64_t quiet_ns;
    bool leaving;
    struct rw_job_tag tag;
    const char *command; /* NULL while there is no tag */
};

static void set_int(void *socket, int option, int value)
{
    zmq_setsockopt(socket, option, &value, sizeof(value));
}

static void add_candidate(struct rw_link *link, const char *endpoint, const struct rw_key *key)
{
    void *socket =
        link->socket_count < MAX_CANDIDATES ? zmq_socket(link->context, ZMQ_DEALER) : NULL;
    if (!socket)
        return;
    set_int(socket, ZMQ_LINGER, 0);
    set_int(socket, ZMQ_SNDHWM, 2 * WINDOW_BATCHES);
    set_int(socket, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    set_int(socket, ZMQ_RECONNECT_IVL_MAX, 2000);
    set_int(socket, ZMQ_CONNECT_TIMEOUT, 5000);
    set_int(socket, ZMQ_TCP_MAXRT, UNDELIVERED_MS);
    zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &(int64_t){4096}, sizeof(int64_t));
    if (rw_key_use(key, socket) && zmq_connect(socket, endpoint) == 0)
        link->sockets[link->socket_count++] = socket;
    else
        zmq_close(socket);
}

/* Whether a process of this user listens on the abstract socket `name`. */
static bool listens_here(const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "%s", name);
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return false;
    struct ucred peer;
    bool found = connect(fd, (struct sockaddr *)&address, size) == 0 &&
                 getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
                 peer.uid == geteuid();
    close(fd);
    return found;
}

struct rw_link *rw_link_create(const char *addresses, const char *job, const struct rw_key *key)
{
    struct rw_link *link = rw_calloc(1, sizeof(*link));
    link->job = rw_strdup(job);
    link->context = zmq_ctx_new();
    link->compressor = ZSTD_createCCtx();
    if (!link->context || !link->compressor ||
        getrandom(&link->agent, sizeof(link->agent), 0) != sizeof(link->agent)) {
        rw_link_destroy(link);
        return NULL;
    }

    char endpoint[320];
    snprintf(endpoint, sizeof(endpoint), "ipc://@" RW_LOCAL_SOCKET_FORMAT, job);
    if (listens_here(strchr(endpoint, '@') + 1)) {
        add_candidate(link, endpoint, key);
        link->prober.local = true;
        addresses = "";
    }
    while (*addresses) {
        size_t length = strcspn(addresses, ",");
        snprintf(endpoint, sizeof(endpoint), "tcp://%.*s", (int)length, addresses);
        add_candidate(link, endpoint, key);
        addresses += length + (addresses[length] == ',');
    }
    if (link->socket_count == 0) {
        rw_link_destroy(link);
        return NULL;
    }
    return link;
}

static void drop_oldest(struct rw_link *link)
{
    struct queued *oldest = link->oldest;
    link->oldest = oldest->next;
    if (link->unsent == oldest)
        link->unsent = oldest->next;
    link->backlog_bytes -= sizeof(*oldest) + oldest->batch.body.len;
    free(oldest);
}

void rw_link_destroy(struct rw_link *link)
{
    if (!link)
        return;
    while (link->oldest)
        drop_oldest(link);
    for (int i = 0; i < link->socket_count; i++)
        zmq_close(link->sockets[i]);
    if (link->context)
        zmq_ctx_term(link->context);
    ZSTD_freeCCtx(link->compressor);
    free(link->job);
    free(link);
}

static bool send_message(void *socket, Rw__ToCoordinator *message)
{
    message->version = RW_WIRE_VERSION;
    zmq_msg_t part;
    if (zmq_msg_init_size(&part, rw__to_coordinator__get_packed_size(message)) < 0)
        return false;
    rw__to_coordinator__pack(message, zmq_msg_data(&part));
    if (zmq_msg_send(&part, socket, ZMQ_DONTWAIT) >= 0)
        return true;
    zmq_msg_close(&part);
    return false;
}

/* Done at the first sending, so that a batch made before the link was up can be placed too. */
static void attach_probes(struct rw_link *link, struct queued *entry)
{
    if (entry->batch.probes)
        return;
    entry->batch.made_ns += entry->batch.tag ? link->lead_ns : 0;
    entry->batch.probes = entry->probe_list;
    entry->batch.n_probes = rw_prober_take(&link->prober, entry->probes);
    for (size_t i = 0; i < entry->batch.n_probes; i++)
        entry->probe_list[i] = &entry->probes[i];
}

static void send_batches(struct rw_link *link, int64_t now_ns)
{
    if (!rw_prober_ready(&link->prober) || !link->oldest)
        return;
    if (link->unsent == link->oldest || now_ns >= link->resend_ns) {
        link->resends += link->unsent != link->oldest && link->resends < MOST_DOUBLINGS;
        link->unsent = link->oldest;
        link->resend_ns = now_ns + (RESEND_NS << link->resends);
    }
    Rw__ToCoordinator message = RW__TO_COORDINATOR__INIT;
    message.oldest_batch = link->oldest->batch.number;
    while (link->unsent && link->unsent->batch.number < message.oldest_batch + WINDOW_BATCHES) {
        attach_probes(link, link->unsent);
        message.batch = &link->unsent->batch;
        if (!send_message(link->sockets[0], &message))
            break;
        link->unsent = link->unsent->next;
    }
}

static void send_ping(struct rw_link *link)
{
    Rw__ToCoordinator message = RW__TO_COORDINATOR__INIT;
    message.ping_ns = rw_monotonic_ns();
    if (!rw_prober_ping(&link->prober, message.ping_ns))
        return;
    Rw__JobTag tag = rw_tag_message(&link->tag);
    message.agent = link->agent;
    message.tag = link->command && !link->acknowledged ? &tag : NULL;
    for (int i = 0; i < link->socket_count; i++)
        send_message(link->sockets[i], &message);
}

/* Handles one message on the socket `index`. Returns whether it acknowledged anything. */
static bool receive(struct rw_link *link, int index)
{
    uint8_t data[128];
    void *socket = link->sockets[index];
    int size = zmq_recv(socket, data, sizeof(data), ZMQ_DONTWAIT);
    int64_t now_ns = rw_monotonic_ns();
    Rw__ToAgent *message =
        size > 0 && size <= (int)sizeof(data) ? rw__to_agent__unpack(NULL, size, data) : NULL;
    if (!message)
        return false;

    while (link->socket_count > 0)
        if (link->sockets[--link->socket_count] != socket)
            zmq_close(link->sockets[link->socket_count]);
    link->sockets[link->socket_count++] = socket;
    /* A coordinator that was away should not have to sit out the wait that has grown meanwhile. */
    if (link->heard_ns && now_ns - link->heard_ns > ALIVE_NS)
        link->resend_ns = rw_min(link->resend_ns, now_ns + RESEND_NS);
    link->heard_ns = now_ns;
    link->lead_ns = (int64_t)((uint64_t)message->pong_ns % RW_MAX_TIME_NS) - now_ns;
    link->standing = message->standing;
    link->hang_timeout_ns = message->hang_timeout_ns;
    link->segment = message->segment;
    link->told_to_end |= message->end_job;

    if (message->ping_ns)
        rw_prober_pong(&link->prober, message->ping_ns, message->pong_ns, now_ns);
    bool progress = message->acknowledged > link->acknowledged;
    if (progress) {
        link->acknowledged = message->acknowledged;
        link->resends = 0;
        link->resend_ns = now_ns + RESEND_NS;
        while (link->oldest && link->oldest->batch.number <= link->acknowledged)
            drop_oldest(link);
    }
    rw__to_agent__free_unpacked(message, NULL);
    return progress;
}

void rw_link_wait(struct rw_link *link, int64_t deadline_ns, int fd)
{
    for (bool done = false; !done;) {
        send_batches(link, rw_monotonic_ns());
        send_ping(link);

        zmq_pollitem_t items[MAX_CANDIDATES + 1];
        int count = link->socket_count;
        for (int i = 0; i < count; i++)
            items[i] = (zmq_pollitem_t){.socket = link->sockets[i], .events = ZMQ_POLLIN};
        items[count] = (zmq_pollitem_t){.fd = fd, .events = ZMQ_POLLIN};
        int64_t left_ns = rw_max(0, deadline_ns - rw_monotonic_ns());
        if (zmq_poll(items, count + (fd >= 0), (left_ns + RW_MS - 1) / RW_MS) <= 0)
            return;
        done = left_ns == 0 || items[count].revents;
        for (int i = 0; i < link->socket_count; i++)
            if (items[i].revents)
                done |= receive(link, i);
    }
}

bool rw_link_established(const struct rw_link *link)
{
    return link->heard_ns != 0;
}

bool rw_link_alive(const struct rw_link *link)
{
    return link->heard_ns && rw_monotonic_ns() - link->heard_ns < ALIVE_NS;
}

/* Gives the sample the last scout's times, and sends the next ahead of the batch. */
static void scout(struct rw_link *link, Rw__NetworkSample *sample, struct rw_arena *arena)
{
    Rw__ToCoordinator message = RW__TO_COORDINATOR__INIT;
    message.ping_ns = rw_monotonic_ns();
    struct rw_round_trip trip;
    if (!rw_prober_scout(&link->prober, message.ping_ns, &trip))
        return;
    send_message(link->sockets[0], &message);
    Rw__DelayProbe probe = RW__DELAY_PROBE__INIT;
    probe.sent_ns = trip.sent_ns;
    probe.coordinator_ns = trip.coordinator_ns;
    probe.received_ns = trip.received_ns;
    if (trip.received_ns)
        sample->probe = rw_arena_copy(arena, &probe, sizeof(probe));
}

uint64_t rw_link_publish(struct rw_link *link, const Rw__BatchBody *body, bool last,
                         struct rw_arena *arena)
{
    if (body->n_processes)
        link->prober.calm = rw_link_calm(body->processes[0]->world_size / (int)body->n_processes);
    if (body->network)
        scout(link, body->network, arena);
    ProtobufCBinaryData packed = rw_body_compress(link->compressor, body, arena);

    struct queued *entry = rw_calloc(1, sizeof(*entry) + packed.len);
    rw__batch__init(&entry->batch);
    entry->batch.agent = link->agent;
    entry->batch.number = ++link->published;
    entry->batch.job = link->job;
    entry->batch.last = last;
    entry->batch.quiet_ns = link->quiet_ns;
    entry->batch.leaving = link->leaving;
    if (link->command) {
        entry->tag = link->tag;
        entry->tag_message = rw_tag_message(&entry->tag);
        if (link->published == 1)
            entry->tag_message.command = (char *)link->command;
        entry->batch.tag = &entry->tag_message;
        entry->batch.made_ns = rw_monotonic_ns();
    }
    entry->batch.body = (ProtobufCBinaryData){packed.len, entry->body};
    if (packed.len)
        memcpy(entry->body, packed.data, packed.len);

    link->backlog_bytes += sizeof(*entry) + packed.len;
    while (link->oldest && link->backlog_bytes > BACKLOG_BYTES)
        drop_oldest(link);
    if (link->oldest)
        link->newest->next = entry;
    else
        link->oldest = entry;
    link->newest = entry;
    if (!link->unsent)
        link->unsent = entry;
    send_batches(link, rw_monotonic_ns());
    return link->published;
}

int64_t rw_link_interval_ns(const struct rw_link *link)
{
    return RW_BATCH_NS * rw_max(1, link->prober.calm);
}

uint64_t rw_link_acknowledged(const struct rw_link *link)
{
    return link->acknowledged;
}

int64_t rw_link_hang_timeout_ns(const struct rw_link *link)
{
    return link->hang_timeout_ns;
}

uint32_t rw_link_segment(const struct rw_link *link)
{
    return link->segment;
}

bool rw_link_told_to_end(const struct rw_link *link)
{
    return link->told_to_end;
}

bool rw_link_standing(const struct rw_link *link)
{
    return link->standing;
}

void rw_link_set_leaving(struct rw_link *link, bool leaving)
{
    link->leaving = leaving;
}

void rw_link_set_tag(struct rw_link *link, const struct rw_job_tag *tag, const char *command)
{
    link->tag = *tag;
    link->command = command;
}

void rw_link_set_quiet(struct rw_link *link, int64_t quiet_ns)
{
    link->quiet_ns = quiet_ns;
}
