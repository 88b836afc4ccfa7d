#include "clients.h"

#include "alloc.h"

#include <pthread.h>
#include <sys/queue.h>
#include <sys/socket.h>

#define SMALL_ANSWER_BYTES (256 << 10)

struct rw_client {
    LIST_ENTRY(rw_client) link;
    struct rw_clients *all;
    int fd;
    bool asked;
    bool cut;
    int64_t since_ns;
    size_t held_bytes;
};

struct rw_clients {
    struct rw_client_limits limits;
    pthread_mutex_t lock;
    LIST_HEAD(, rw_client) list;
    size_t held_bytes;
};

struct rw_clients *rw_clients_create(struct rw_client_limits limits)
{
    struct rw_clients *clients = rw_calloc(1, sizeof(*clients));
    clients->limits = limits;
    pthread_mutex_init(&clients->lock, NULL);
    return clients;
}

void rw_clients_destroy(struct rw_clients *clients)
{
    pthread_mutex_destroy(&clients->lock);
    free(clients);
}

static void cut(struct rw_client *client)
{
    client->cut = true;
    shutdown(client->fd, SHUT_RDWR);
}

/* One that is being answered goes only if all are. */
static void make_room(struct rw_clients *clients)
{
    struct rw_client *worst = NULL;
    size_t count = 0;
    for (struct rw_client *at = LIST_FIRST(&clients->list); at; at = LIST_NEXT(at, link)) {
        if (at->cut)
            continue;
        count++;
        if (!worst || (at->asked == worst->asked ? at->since_ns < worst->since_ns : !at->asked))
            worst = at;
    }
    if (worst && count >= clients->limits.connections)
        cut(worst);
}

struct rw_client *rw_clients_add(struct rw_clients *clients, int fd, int64_t now_ns)
{
    struct rw_client *client = rw_calloc(1, sizeof(*client));
    *client = (struct rw_client){.all = clients, .fd = fd, .since_ns = now_ns};
    pthread_mutex_lock(&clients->lock);
    make_room(clients);
    LIST_INSERT_HEAD(&clients->list, client, link);
    pthread_mutex_unlock(&clients->lock);
    return client;
}

void rw_client_remove(struct rw_client *client)
{
    pthread_mutex_lock(&client->all->lock);
    client->all->held_bytes -= client->held_bytes;
    LIST_REMOVE(client, link);
    pthread_mutex_unlock(&client->all->lock);
    free(client);
}

static void begin_stage(struct rw_client *client, bool asked, int64_t now_ns)
{
    pthread_mutex_lock(&client->all->lock);
    client->all->held_bytes -= client->held_bytes;
    client->held_bytes = 0;
    client->asked = asked;
    client->since_ns = now_ns;
    pthread_mutex_unlock(&client->all->lock);
}

void rw_client_asked(struct rw_client *client, int64_t now_ns)
{
    begin_stage(client, true, now_ns);
}

void rw_client_served(struct rw_client *client, int64_t now_ns)
{
    begin_stage(client, false, now_ns);
}

bool rw_client_hold(struct rw_client *client, size_t bytes)
{
    struct rw_clients *all = client->all;
    if (bytes <= SMALL_ANSWER_BYTES)
        return true;
    pthread_mutex_lock(&all->lock);
    bool fits = !all->held_bytes || all->held_bytes + bytes <= all->limits.held_bytes;
    if (fits) {
        all->held_bytes += bytes;
        client->held_bytes += bytes;
    }
    pthread_mutex_unlock(&all->lock);
    return fits;
}

void rw_clients_cut_overdue(struct rw_clients *clients, int64_t now_ns)
{
    pthread_mutex_lock(&clients->lock);
    for (struct rw_client *at = LIST_FIRST(&clients->list); at; at = LIST_NEXT(at, link))
        if (now_ns - at->since_ns >
            (at->asked ? clients->limits.answer_ns : clients->limits.request_ns))
            cut(at);
    pthread_mutex_unlock(&clients->lock);
}
