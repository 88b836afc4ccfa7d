#include "pair.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

/* Long enough for TCP to try a lost first packet again. */
#define MEETING_NS (1500 * RW_MS)
#define TALKING_NS (2 * RW_SECOND)

/* Callers that have yet to give the token. Some are left over from pairs that failed. */
#define MAX_CALLERS 16

#define STREAM (SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK)

socklen_t rw_parse_address(const char *text, int port, struct sockaddr_storage *address)
{
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = four.sin_port};
    memset(address, 0, sizeof(*address));
    if (text && inet_pton(AF_INET, text, &four.sin_addr) == 1) {
        memcpy(address, &four, sizeof(four));
        return sizeof(four);
    }
    if (!text || inet_pton(AF_INET6, text, &six.sin6_addr) != 1)
        return 0;
    memcpy(address, &six, sizeof(six));
    return sizeof(six);
}

int rw_pair_listen(int *port)
{
    static const char *const anywhere[] = {"::", "0.0.0.0"};
    for (size_t i = 0; i < RW_COUNT_OF(anywhere); i++) {
        struct sockaddr_storage address;
        socklen_t size = rw_parse_address(anywhere[i], 0, &address);
        int fd = socket(address.ss_family, STREAM, 0);
        if (fd < 0)
            continue;
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
        if (bind(fd, (struct sockaddr *)&address, size) == 0 && listen(fd, MAX_CALLERS) == 0 &&
            getsockname(fd, (struct sockaddr *)&address, &size) == 0) {
            *port = ntohs(((struct sockaddr_in *)&address)->sin_port); /* both have it there */
            return fd;
        }
        close(fd);
    }
    return -1;
}

static bool await(const struct rw_pair *pair, struct pollfd *items, size_t count)
{
    int64_t left_ns = pair->deadline_ns - rw_monotonic_ns();
    if (left_ns > 0 && poll(items, count, (int)(left_ns / RW_MS) + 1) != 0)
        return true;
    errno = ETIMEDOUT;
    return false;
}

static bool transfer(struct rw_pair *pair, int fd, const char *from, char *to, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t moved = from ? send(fd, from + done, bytes - done, MSG_NOSIGNAL)
                             : recv(fd, to + done, bytes - done, 0);
        struct pollfd item = {.fd = fd, .events = from ? POLLOUT : POLLIN};
        if (moved > 0)
            done += (size_t)moved;
        else if (moved == 0 || errno != EAGAIN || !await(pair, &item, 1))
            return rw_work_ends(pair->work, RW_OUTCOME_FAILED, "the data stopped: %s",
                                strerror(moved ? errno : ECONNRESET));
    }
    return true;
}

bool rw_pair_send(struct rw_pair *pair, int fd, const void *data, size_t bytes)
{
    return transfer(pair, fd, data, NULL, bytes);
}

bool rw_pair_receive(struct rw_pair *pair, int fd, void *data, size_t bytes)
{
    return transfer(pair, fd, NULL, data, bytes);
}

static bool call(struct rw_pair *pair)
{
    const Rw__ProbeOrder *order = pair->work->order;
    struct sockaddr_storage own, other;
    socklen_t own_size = rw_parse_address(order->address, 0, &own);
    socklen_t size = rw_parse_address(order->partner_address, (int)order->partner_port, &other);
    pair->out = socket(other.ss_family, STREAM, 0);
    int error = 0;
    if (pair->out < 0 || bind(pair->out, (struct sockaddr *)&own, own_size) < 0 ||
        (connect(pair->out, (struct sockaddr *)&other, size) < 0 && errno != EINPROGRESS) ||
        !await(pair, &(struct pollfd){.fd = pair->out, .events = POLLOUT}, 1) ||
        getsockopt(pair->out, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)}) < 0)
        error = errno;
    if (error)
        return rw_work_ends(pair->work, RW_OUTCOME_FAILED, "no connection from %s to %s: %s",
                            order->address, order->partner_address, strerror(error));
    return rw_pair_send(pair, pair->out, &order->token, sizeof(order->token));
}

static bool answer(struct rw_pair *pair)
{
    struct pollfd items[1 + MAX_CALLERS];
    for (size_t i = 0; i < RW_COUNT_OF(items); i++)
        items[i] = (struct pollfd){.fd = i ? -1 : pair->work->listener, .events = POLLIN};
    for (size_t calls = 0; pair->in < 0 && await(pair, items, RW_COUNT_OF(items));) {
        for (size_t i = 1; i < RW_COUNT_OF(items) && pair->in < 0; i++) {
            uint64_t token;
            if (!items[i].revents)
                continue;
            if (recv(items[i].fd, &token, sizeof(token), 0) == sizeof(token) &&
                token == pair->work->order->token)
                pair->in = items[i].fd;
            else
                close(items[i].fd);
            items[i].fd = -1;
        }
        if (items[0].revents) {
            struct pollfd *slot = &items[1 + calls++ % MAX_CALLERS];
            if (slot->fd >= 0)
                close(slot->fd);
            slot->fd = accept4(items[0].fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        }
    }
    for (size_t i = 1; i < RW_COUNT_OF(items); i++)
        if (items[i].fd >= 0)
            close(items[i].fd);
    return pair->in >= 0 ||
           rw_work_ends(pair->work, RW_OUTCOME_FAILED, "no connection came from %s to %s",
                        pair->work->order->partner_address, pair->work->order->address);
}

bool rw_pair_open(struct rw_pair *pair, struct rw_work *work)
{
    *pair = (struct rw_pair){work, -1, -1, rw_monotonic_ns() + MEETING_NS};
    if (!call(pair) || !answer(pair))
        return false;
    setsockopt(pair->out, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(pair->in, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    pair->deadline_ns = rw_monotonic_ns() + TALKING_NS;
    return true;
}

void rw_pair_close(struct rw_pair *pair)
{
    /* What a failed pair has left unsent would crowd the next. */
    struct linger at_once = {.l_onoff = pair->work->result.outcome > RW_OUTCOME_DONE};
    int ends[] = {pair->out, pair->in};
    for (size_t i = 0; i < RW_COUNT_OF(ends); i++) {
        if (ends[i] >= 0) {
            setsockopt(ends[i], SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
            close(ends[i]);
        }
    }
}
