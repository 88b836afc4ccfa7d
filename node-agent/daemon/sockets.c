#include "sockets.h"

#include "netlink.h"

#include <dirent.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>

#define ESTABLISHED 1
#define MAX_SOCKETS (1 << 16)

/* To list the sockets the kernel walks its whole table, which takes about 1 ms, or as long as
 * asking for this many one by one. So new ones are looked for in every pass only while they still
 * come. */
#define FEW_SOCKETS 64
#define EAGER_PASSES 5
#define LIST_EVERY 8

enum owner {
    UNASKED,
    STRANGER,
    RANK,
    AGENT,
};

struct address {
    uint8_t family;
    uint8_t size;
    uint8_t bytes[16];
};

struct socket {
    uint64_t inode;
    uint64_t pass; /* that last saw it */
    enum owner owner;
    int interface; /* 0 until asked; -1 if its peer is on this host, or has no route */
    uint8_t family;
    struct inet_diag_sockid id;
    struct address own;
    struct address peer;
    struct tcp_info now;
    struct tcp_info before;
};

/* An IPv6 socket can have an IPv4 address, which its peer may know as such. */
static struct address address_of(int family, const void *words)
{
    static const uint8_t mapped[12] = {[10] = 0xff, [11] = 0xff};
    bool is_mapped = family == AF_INET6 && memcmp(words, mapped, sizeof(mapped)) == 0;
    struct address address = {.family = is_mapped ? AF_INET : family};
    address.size = address.family == AF_INET ? 4 : 16;
    memcpy(address.bytes, (const char *)words + (is_mapped ? sizeof(mapped) : 0), address.size);
    return address;
}

static uint64_t hash_of(const struct address *address)
{
    uint64_t hash = 0;
    for (int i = 0; i < address->size; i++)
        hash = rw_mix(hash, address->bytes[i]);
    return hash;
}

static void take_socket(void *context, struct rw_bytes answer)
{
    struct rw_sockets *sockets = context;
    struct inet_diag_msg message;
    rw_netlink_copy(&message, sizeof(message), answer);
    struct address own = address_of(message.idiag_family, message.id.idiag_src);
    struct address peer = address_of(message.idiag_family, message.id.idiag_dst);
    if (message.idiag_uid != geteuid() || !message.idiag_inode || hash_of(&own) == hash_of(&peer))
        return;
    struct socket *socket = rw_map_get(&sockets->known, message.idiag_inode);
    if (!socket && (!sockets->listing || sockets->known.count == MAX_SOCKETS))
        return;
    if (!socket) {
        socket = rw_calloc(1, sizeof(*socket));
        *socket = (struct socket){.inode = message.idiag_inode,
                                  .family = message.idiag_family,
                                  .id = message.id,
                                  .own = own,
                                  .peer = peer};
        rw_map_put(&sockets->known, socket->inode, socket);
    }
    socket->pass = sockets->passes;
    rw_netlink_copy(&socket->now, sizeof(socket->now),
                    rw_netlink_find(answer, sizeof(message), INET_DIAG_INFO));
}

/* For one socket, or with no `id` for all. */
static bool ask(struct rw_sockets *sockets, int family, const struct inet_diag_sockid *id)
{
    struct inet_diag_req_v2 request = {.sdiag_family = family,
                                       .sdiag_protocol = IPPROTO_TCP,
                                       .idiag_ext = 1 << (INET_DIAG_INFO - 1),
                                       .idiag_states = 1 << ESTABLISHED};
    if (id)
        request.id = *id;
    return rw_netlink_ask((struct rw_question){NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, !id,
                                               &request, sizeof(request)},
                          take_socket, sockets);
}

static void mark_owner(struct rw_sockets *sockets, int pid, enum owner owner)
{
    static const char prefix[] = "socket:[";
    char text[64];
    snprintf(text, sizeof(text), "/proc/%d/fd", pid);
    DIR *folder = opendir(text);
    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        ssize_t length = readlinkat(dirfd(folder), entry->d_name, text, sizeof(text) - 1);
        text[rw_max(0, length)] = '\0';
        if (strncmp(text, prefix, strlen(prefix)) != 0)
            continue;
        struct socket *socket =
            rw_map_get(&sockets->known, strtoull(text + strlen(prefix), NULL, 10));
        if (socket && socket->owner != owner) {
            socket->owner = owner;
            sockets->changed = sockets->passes;
        }
    }
    closedir(folder);
}

/* Forgets the closed ones, and finds out whose the new ones are. */
static void sort_out(struct rw_sockets *sockets, const Rw__BatchBody *body, uint64_t pids)
{
    bool asks = false;
    struct rw_map open = {0};
    size_t cursor = 0;
    for (struct socket *socket; (socket = rw_map_next(&sockets->known, &cursor));) {
        if (socket->pass != sockets->passes) {
            free(socket);
            continue;
        }
        rw_map_put(&open, socket->inode, socket);
        asks |= socket->owner == UNASKED || pids != sockets->pids;
        if (socket->owner == UNASKED)
            socket->owner = STRANGER;
    }
    rw_map_clear(&sockets->known, NULL);
    sockets->known = open;
    sockets->pids = pids;
    if (!asks)
        return;
    mark_owner(sockets, getpid(), AGENT);
    for (size_t i = 0; i < body->n_processes; i++)
        mark_owner(sockets, body->processes[i]->pid, RANK);
}

static void take_route(void *context, struct rw_bytes answer)
{
    struct rtmsg route;
    rw_netlink_copy(&route, sizeof(route), answer);
    if (route.rtm_type == RTN_UNICAST)
        rw_netlink_copy(context, sizeof(int), rw_netlink_find(answer, sizeof(route), RTA_OIF));
}

/* By its route, as packets need not leave by the interface that has their address. */
static int interface_of(const struct socket *socket)
{
    const struct address *ends[] = {&socket->peer, &socket->own};
    struct rtmsg route = {.rtm_family = socket->peer.family,
                          .rtm_dst_len = 8 * socket->peer.size,
                          .rtm_src_len = 8 * socket->own.size};
    char request[64];
    size_t size = sizeof(route);
    memcpy(request, &route, size);
    for (int i = 0; i < 2; i++) {
        struct nlattr header = {sizeof(header) + ends[i]->size, i ? RTA_SRC : RTA_DST};
        memcpy(request + size, &header, sizeof(header));
        memcpy(request + size + sizeof(header), ends[i]->bytes, ends[i]->size);
        size += header.nla_len;
    }
    int interface = 0;
    rw_netlink_ask((struct rw_question){NETLINK_ROUTE, RTM_GETROUTE, false, request, size},
                   take_route, &interface);
    return interface > 0 ? interface : -1;
}

static Rw__FlowSample flow_of(struct socket *socket)
{
    const struct tcp_info *now = &socket->now, *before = &socket->before;
    Rw__FlowSample flow = RW__FLOW_SAMPLE__INIT;
    flow.peer = hash_of(&socket->peer);
    /* A stall is told with the bytes that end it. */
    if (now->tcpi_bytes_acked <= before->tcpi_bytes_acked)
        return flow;
    flow.bytes = now->tcpi_bytes_acked - before->tcpi_bytes_acked;
    flow.delivery_bytes = now->tcpi_delivery_rate;
    flow.segments = now->tcpi_data_segs_out - before->tcpi_data_segs_out;
    flow.retransmits = now->tcpi_total_retrans - before->tcpi_total_retrans;
    flow.busy_us = now->tcpi_busy_time - before->tcpi_busy_time;
    flow.limited_us = now->tcpi_rwnd_limited - before->tcpi_rwnd_limited;
    flow.round_trip_us = now->tcpi_rtt;
    socket->before = *now;
    return flow;
}

bool rw_sockets_sample(struct rw_sockets *sockets, const Rw__BatchBody *body)
{
    sockets->passes++;
    uint64_t pids = 0;
    for (size_t i = 0; i < body->n_processes; i++)
        pids = rw_mix(pids, body->processes[i]->pid);
    if (pids != sockets->pids)
        sockets->changed = sockets->passes;
    sockets->listing = sockets->uses.count > FEW_SOCKETS || sockets->passes % LIST_EVERY == 0 ||
                       sockets->passes < sockets->changed + EAGER_PASSES;
    sockets->uses.count = 0;
    if (sockets->listing) {
        if (!ask(sockets, AF_INET, NULL)) {
            sockets->changed = sockets->passes;
            return false;
        }
        ask(sockets, AF_INET6, NULL); /* which a kernel may lack */
        sort_out(sockets, body, pids);
    }
    size_t cursor = 0;
    for (struct socket *socket; (socket = rw_map_next(&sockets->known, &cursor));) {
        if (!sockets->listing && socket->interface > 0)
            ask(sockets, socket->family, &socket->id);
        Rw__FlowSample flow = flow_of(socket);
        if (socket->owner != STRANGER && !socket->interface)
            socket->interface = interface_of(socket);
        if (socket->interface > 0)
            RW_PUSH(sockets->uses, (struct rw_socket_use){socket->interface, socket->owner == AGENT,
                                                          hash_of(&socket->own), flow});
    }
    return true;
}
