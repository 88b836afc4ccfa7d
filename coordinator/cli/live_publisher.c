#include "live_publisher.h"

#include "addresses.h"
#include "alloc.h"
#include "gate.h"
#include "say.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* For late subscribers. One that reads nothing misses what comes after four times as many. */
#define KEPT 256
#define LINGER_MS 500

/* A subscriber sends only prefixes. */
#define MAX_INCOMING_BYTES 4096
#define TURN_SUBSCRIPTIONS 256

#define IPC "ipc://"
#define TCP "tcp://"

struct rw_publisher {
    struct rw_key key;
    void *context;
    void *socket;
    void *gate;
    char *local;
    char *chosen;
    int wake;
    pthread_t thread;
    bool has_thread;
    char *kept[KEPT]; /* the thread's; a ring */
    size_t sent;

    pthread_mutex_t lock; /* for these two */
    RW_VECTOR(char *) queue;
    bool stopping;
};

static void publish(struct rw_publisher *publisher, const char *message)
{
    zmq_send(publisher->socket, message, strlen(message), ZMQ_DONTWAIT);
}

static void greet_subscribers(struct rw_publisher *publisher)
{
    bool any = false;
    char first;
    for (int turn = 0, bytes; turn < TURN_SUBSCRIPTIONS &&
                              (bytes = zmq_recv(publisher->socket, &first, 1, ZMQ_DONTWAIT)) >= 0;
         turn++)
        any |= bytes > 0 && first == 1;
    size_t oldest = publisher->sent > KEPT ? publisher->sent - KEPT : 0;
    for (size_t i = oldest; any && i < publisher->sent; i++)
        publish(publisher, publisher->kept[i % KEPT]);
}

/* Returns whether to go on. */
static bool send_queue(struct rw_publisher *publisher)
{
    pthread_mutex_lock(&publisher->lock);
    __typeof__(publisher->queue) queue = publisher->queue;
    memset(&publisher->queue, 0, sizeof(queue));
    bool stopping = publisher->stopping;
    pthread_mutex_unlock(&publisher->lock);
    for (size_t i = 0; i < queue.count; i++) {
        char **slot = &publisher->kept[publisher->sent++ % KEPT];
        free(*slot);
        publish(publisher, *slot = queue.items[i]);
    }
    free(queue.items);
    return !stopping;
}

static void *serve(void *pointer)
{
    struct rw_publisher *publisher = pointer;
    do {
        zmq_pollitem_t items[] = {{.fd = publisher->wake, .events = ZMQ_POLLIN},
                                  {.socket = publisher->socket, .events = ZMQ_POLLIN},
                                  {.socket = publisher->gate, .events = ZMQ_POLLIN}};
        zmq_poll(items, publisher->gate ? 3 : 2, -1);
        eventfd_read(publisher->wake, &(eventfd_t){0});
        if (items[2].revents)
            rw_gate_answer(publisher->gate, rw_gate_is_job_key, &publisher->key);
        greet_subscribers(publisher);
    } while (send_queue(publisher));
    return NULL;
}

static bool open_socket(struct rw_publisher *publisher)
{
    publisher->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    publisher->context = publisher->wake >= 0 ? zmq_ctx_new() : NULL;
    void *socket = publisher->context ? zmq_socket(publisher->context, ZMQ_XPUB) : NULL;
    publisher->socket = socket;
    return socket && rw_socket_set(socket, ZMQ_LINGER, LINGER_MS) == 0 &&
           rw_socket_set(socket, ZMQ_XPUB_VERBOSE, 1) == 0 &&
           rw_socket_set(socket, ZMQ_SNDHWM, 4 * KEPT) == 0 &&
           zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &(int64_t){MAX_INCOMING_BYTES},
                          sizeof(int64_t)) == 0 &&
           zmq_setsockopt(socket, ZMQ_IPC_FILTER_UID, &(uid_t){geteuid()}, sizeof(uid_t)) == 0;
}

/* What it is bound to, which the caller frees, or NULL with errno set. */
static char *bind_to(struct rw_publisher *publisher, const char *endpoint)
{
    char bound[256];
    if (zmq_bind(publisher->socket, endpoint) < 0 ||
        zmq_getsockopt(publisher->socket, ZMQ_LAST_ENDPOINT, bound, &(size_t){sizeof(bound)}) < 0)
        return NULL;
    return rw_strdup(bound);
}

static bool is_in_use(const char *path)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path, sizeof(name.sun_path), "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool used =
        fd < 0 || connect(fd, (struct sockaddr *)&name, sizeof(name)) == 0 || errno != ECONNREFUSED;
    if (fd >= 0)
        close(fd);
    return used;
}

/* These two return NULL, or what stands in the way. */
static const char *listen_on_path(struct rw_publisher *publisher, const char *address)
{
    /* ZeroMQ removes whatever has the name. */
    struct stat status;
    const char *path = address + strlen(IPC);
    bool taken = lstat(path, &status) == 0;
    if (taken && !S_ISSOCK(status.st_mode))
        return "a file that is no socket has that name";
    if (taken && is_in_use(path))
        return strerror(EADDRINUSE);
    publisher->chosen = bind_to(publisher, address);
    return publisher->chosen ? NULL : zmq_strerror(errno);
}

static const char *listen_on_port(struct rw_publisher *publisher, const char *address,
                                  const uint8_t *secret)
{
    address += strncmp(address, TCP, strlen(TCP)) == 0 ? strlen(TCP) : 0;
    const char *port = strrchr(address, ':');
    char host[256], endpoint[sizeof(host)];
    snprintf(host, sizeof(host), "%.*s", (int)(port - address), address);
    struct rw_addresses found = {.items = {"*"}, .count = 1};
    if (strcmp(host, "*") != 0)
        found = rw_addresses_find(host);
    if (!found.count)
        return "that is no address, name or interface of this machine";
    rw_socket_set(publisher->socket, ZMQ_IPV6, found.items[0][0] == '[');
    snprintf(endpoint, sizeof(endpoint), TCP "%s%s", found.items[0], port);
    /* An address keeps the options that it was bound with, so the local one needs no key. */
    if (publisher->key.secure)
        publisher->gate = rw_gate_open(publisher->context, publisher->socket, secret);
    if (publisher->gate || !publisher->key.secure)
        publisher->chosen = bind_to(publisher, endpoint);
    return publisher->chosen ? NULL : zmq_strerror(errno);
}

struct rw_publisher *rw_publisher_create(const char *job, const char *address,
                                         const struct rw_key *key,
                                         const uint8_t secret[RW_CURVE_BYTES])
{
    struct rw_publisher *publisher = rw_calloc(1, sizeof(*publisher));
    pthread_mutex_init(&publisher->lock, NULL);
    publisher->key = *key;
    const char *obstacle = open_socket(publisher) ? NULL : zmq_strerror(errno);
    if (!obstacle) {
        char *name = rw_format(IPC "@rankwatch-findings-%s", job);
        publisher->local = bind_to(publisher, name);
        free(name);
    }
    if (!obstacle && address)
        obstacle = strncmp(address, IPC, strlen(IPC)) == 0
                       ? listen_on_path(publisher, address)
                       : listen_on_port(publisher, address, secret);
    int error = obstacle ? 0 : pthread_create(&publisher->thread, NULL, serve, publisher);
    obstacle = error ? strerror(error) : obstacle;
    publisher->has_thread = !obstacle;
    if (obstacle && address) {
        rw_say("cannot listen on --publish %s: %s", address, obstacle);
        rw_publisher_destroy(publisher);
        return NULL;
    }
    return publisher;
}

const char *rw_publisher_local(const struct rw_publisher *publisher)
{
    return publisher->has_thread ? publisher->local : NULL;
}

const char *rw_publisher_chosen(const struct rw_publisher *publisher)
{
    return publisher->chosen;
}

void rw_publisher_send(struct rw_publisher *publisher, const char *message)
{
    if (!publisher->has_thread)
        return;
    char *copy = rw_strdup(message);
    pthread_mutex_lock(&publisher->lock);
    RW_PUSH(publisher->queue, copy);
    pthread_mutex_unlock(&publisher->lock);
    eventfd_write(publisher->wake, 1);
}

void rw_publisher_destroy(struct rw_publisher *publisher)
{
    if (publisher->has_thread) {
        pthread_mutex_lock(&publisher->lock);
        publisher->stopping = true;
        pthread_mutex_unlock(&publisher->lock);
        eventfd_write(publisher->wake, 1);
        pthread_join(publisher->thread, NULL);
    }
    if (publisher->socket)
        zmq_close(publisher->socket);
    if (publisher->gate)
        zmq_close(publisher->gate);
    if (publisher->context)
        zmq_ctx_term(publisher->context);
    if (publisher->wake >= 0)
        close(publisher->wake);
    const char *chosen = publisher->chosen;
    if (chosen && strncmp(chosen, IPC, strlen(IPC)) == 0 && chosen[strlen(IPC)] != '@')
        unlink(chosen + strlen(IPC));
    for (size_t i = 0; i < KEPT; i++)
        free(publisher->kept[i]);
    pthread_mutex_destroy(&publisher->lock);
    free(publisher->local);
    free(publisher->chosen);
    free(publisher);
}
