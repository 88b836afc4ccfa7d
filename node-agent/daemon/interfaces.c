#include "interfaces.h"

#include "netlink.h"

#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/ethtool.h>
#include <linux/gen_stats.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>

/* Just under the time between batches, so that each has a sample. */
#define SAMPLE_NS (150 * RW_MS)

/* A host with many sockets or slow adapters is sampled more rarely: a sample may take one part in
 * so many of a core, and of the agent's time. */
#define CPU_PARTS 125
#define TIME_PARTS 10
#define LONGEST_PAUSE_NS (30 * RW_SECOND)

/* For ranks that have talked to no other host for a while. */
#define UNUSED_NS (5 * RW_SECOND)
#define UNUSED_SAMPLE_NS (2 * RW_SECOND)

/* Some drivers ask their firmware for the speed. */
#define SPEED_NS (5 * RW_SECOND)

#define MAX_KNOWN 4096
#define MAX_SENT 8
#define MAX_ADDRESSES 4
#define MAX_FLOWS 16

struct interface {
    int index;
    char name[IF_NAMESIZE];
    bool present; /* in this sample, and in the one before */
    bool was_present;
    int64_t speed_due_ns;
    uint64_t speed_bits;
    Rw__LinkSample totals;
    Rw__LinkSample before;
};

static void take_interface(void *context, struct rw_bytes answer)
{
    struct rw_map *by_index = context;
    struct ifinfomsg info;
    struct rtnl_link_stats64 stats;
    rw_netlink_copy(&info, sizeof(info), answer);
    if ((info.ifi_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP ||
        !rw_netlink_copy(&stats, sizeof(stats),
                         rw_netlink_find(answer, sizeof(info), IFLA_STATS64)))
        return;
    struct interface *interface = rw_map_get(by_index, info.ifi_index);
    if (!interface && by_index->count == MAX_KNOWN)
        return;
    if (!interface)
        rw_map_put(by_index, info.ifi_index, interface = rw_calloc(1, sizeof(*interface)));
    interface->index = info.ifi_index;
    interface->present = true;
    rw_netlink_copy(interface->name, sizeof(interface->name) - 1,
                    rw_netlink_find(answer, sizeof(info), IFLA_IFNAME));
    interface->totals = (Rw__LinkSample){.sent_bytes = stats.tx_bytes,
                                         .received_bytes = stats.rx_bytes,
                                         .errors = stats.rx_errors + stats.tx_errors,
                                         .drops = stats.rx_missed_errors + stats.tx_dropped};
}

static void take_queue(void *context, struct rw_bytes answer)
{
    struct tcmsg queue;
    rw_netlink_copy(&queue, sizeof(queue), answer);
    struct interface *interface = rw_map_get(context, queue.tcm_ifindex);
    /* One below the root may hold only a part of the traffic. */
    if (!interface || queue.tcm_parent != TC_H_ROOT)
        return;
    struct gnet_stats_queue stats;
    rw_netlink_copy(
        &stats, sizeof(stats),
        rw_netlink_find(rw_netlink_find(answer, sizeof(queue), TCA_STATS2), 0, TCA_STATS_QUEUE));
    interface->totals.held = stats.overlimits;
    interface->totals.drops += stats.drops;

    char kind[8] = "";
    rw_netlink_copy(kind, sizeof(kind) - 1, rw_netlink_find(answer, sizeof(queue), TCA_KIND));
    if (strcmp(kind, "tbf") != 0)
        return;
    struct rw_bytes options = rw_netlink_find(answer, sizeof(queue), TCA_OPTIONS);
    struct tc_tbf_qopt bucket;
    uint64_t wide_rate;
    rw_netlink_copy(&bucket, sizeof(bucket), rw_netlink_find(options, 0, TCA_TBF_PARMS));
    rw_netlink_copy(&wide_rate, sizeof(wide_rate), rw_netlink_find(options, 0, TCA_TBF_RATE64));
    interface->totals.limit_bits = 8 * (wide_rate ? wide_rate : bucket.rate.rate);
}

static void read_interfaces(struct rw_map *by_index)
{
    size_t cursor = 0;
    for (struct interface *interface; (interface = rw_map_next(by_index, &cursor));) {
        interface->before = interface->totals;
        interface->was_present = interface->present;
        interface->present = false;
    }
    rw_netlink_ask((struct rw_question){NETLINK_ROUTE, RTM_GETLINK, true, &(struct ifinfomsg){0},
                                        sizeof(struct ifinfomsg)},
                   take_interface, by_index);
    rw_netlink_ask((struct rw_question){NETLINK_ROUTE, RTM_GETQDISC, true, &(struct tcmsg){0},
                                        sizeof(struct tcmsg)},
                   take_queue, by_index);
}

/* Not from sysfs, which can be that of another network namespace. */
static uint64_t speed_bits(const char *name)
{
    struct ethtool_cmd settings = {.cmd = ETHTOOL_GSET};
    struct ifreq request = {.ifr_data = (void *)&settings};
    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return 0;
    bool known = ioctl(fd, SIOCETHTOOL, &request) == 0;
    close(fd);
    uint32_t megabits = (uint32_t)settings.speed_hi << 16 | settings.speed;
    return known && megabits != (uint32_t)SPEED_UNKNOWN ? megabits * 1000000ULL : 0;
}

static int by_peer_and_bytes(const void *left, const void *right)
{
    const Rw__FlowSample *a = &((const struct rw_socket_use *)left)->flow;
    const Rw__FlowSample *b = &((const struct rw_socket_use *)right)->flow;
    if (a->peer != b->peer)
        return a->peer < b->peer ? -1 : 1;
    return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

static int by_bytes(const void *left, const void *right)
{
    const Rw__FlowSample *a = *(Rw__FlowSample *const *)left, *b = *(Rw__FlowSample *const *)right;
    return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

/* A peer's sockets come together, the busiest first. */
static void add_flow(Rw__LinkSample *link, const Rw__FlowSample *flow, struct rw_arena *arena)
{
    Rw__FlowSample *last = link->n_flows ? link->flows[link->n_flows - 1] : NULL;
    if (!last || last->peer != flow->peer) {
        link->flows[link->n_flows++] = rw_arena_copy(arena, flow, sizeof(*flow));
        return;
    }
    last->bytes += flow->bytes;
    last->segments += flow->segments;
    last->retransmits += flow->retransmits;
    last->busy_us += flow->busy_us;
    last->limited_us += flow->limited_us;
}

static void add_sockets(Rw__LinkSample *link, int index, const struct rw_sockets *sockets,
                        struct rw_arena *arena)
{
    for (size_t i = 0; i < sockets->uses.count; i++) {
        const struct rw_socket_use *use = &sockets->uses.items[i];
        link->to_coordinator |= use->interface == index && use->of_agent;
        if (use->interface != index || use->of_agent)
            continue;
        if (!link->addresses) {
            link->addresses = rw_arena_alloc(arena, MAX_ADDRESSES * sizeof(uint64_t));
            link->flows = rw_arena_alloc(arena, sockets->uses.count * sizeof(Rw__FlowSample *));
        }
        size_t at = 0;
        while (at < link->n_addresses && link->addresses[at] != use->address)
            at++;
        if (at == link->n_addresses && at < MAX_ADDRESSES)
            link->addresses[link->n_addresses++] = use->address;
        if (use->flow.bytes)
            add_flow(link, &use->flow, arena);
    }
    if (link->n_flows)
        qsort(link->flows, link->n_flows, sizeof(Rw__FlowSample *), by_bytes);
    link->n_flows = link->n_flows < MAX_FLOWS ? link->n_flows : MAX_FLOWS;
}

static void add_interfaces(struct rw_interfaces *interfaces, Rw__NetworkSample *sample,
                           struct rw_arena *arena)
{
    struct rw_sockets *sockets = &interfaces->sockets;
    if (sockets->uses.count)
        qsort(sockets->uses.items, sockets->uses.count, sizeof(struct rw_socket_use),
              by_peer_and_bytes);
    size_t cursor = 0;
    for (struct interface *interface;
         sample->n_links < MAX_SENT && (interface = rw_map_next(&interfaces->by_index, &cursor));) {
        if (!interface->present || !interface->was_present)
            continue;
        Rw__LinkSample link = rw_link_growth(&interface->totals, &interface->before);
        add_sockets(&link, interface->index, sockets, arena);
        if (sample->sockets_known ? !link.n_addresses && !link.to_coordinator : !link.sent_bytes)
            continue;
        if (sample->time_ns >= interface->speed_due_ns) {
            interface->speed_bits = speed_bits(interface->name);
            interface->speed_due_ns = sample->time_ns + SPEED_NS;
        }
        link.name = interface->name;
        link.speed_bits = interface->speed_bits;
        sample->links[sample->n_links++] = rw_arena_copy(arena, &link, sizeof(link));
        if (link.n_addresses || !sample->sockets_known)
            interfaces->used_ns = sample->time_ns;
    }
}

static void add_ports(struct rw_interfaces *interfaces, Rw__NetworkSample *sample)
{
    size_t plain = sample->n_links;
    for (size_t i = 0; i < interfaces->ports.count; i++) {
        struct rw_port *port = &interfaces->ports.list[i];
        if (!*port->sample.name)
            continue;
        for (size_t j = 0; j < plain; j++)
            if (strcmp(sample->links[j]->name, port->interface) == 0)
                port->sample.to_coordinator = sample->links[j]->to_coordinator;
        sample->links[sample->n_links++] = &port->sample;
        interfaces->used_ns = sample->time_ns;
    }
}

void rw_interfaces_attach(struct rw_interfaces *interfaces, Rw__BatchBody *body,
                          struct rw_arena *arena)
{
    Rw__NetworkSample sample = RW__NETWORK_SAMPLE__INIT;
    sample.time_ns = rw_monotonic_ns();
    if (sample.time_ns < interfaces->due_ns || !body->n_processes)
        return;
    int64_t cpu_ns = rw_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    sample.sockets_known = rw_sockets_sample(&interfaces->sockets, body);
    read_interfaces(&interfaces->by_index);
    rw_ports_sample(&interfaces->ports, RW_PORTS_FOLDER);

    sample.links = rw_arena_alloc(arena, (MAX_SENT + RW_MAX_PORTS) * sizeof(Rw__LinkSample *));
    add_interfaces(interfaces, &sample, arena);
    add_ports(interfaces, &sample);
    sample.interval_ns = sample.time_ns - interfaces->sampled_ns;
    if (sample.n_links)
        body->network = rw_arena_copy(arena, &sample, sizeof(sample));

    int64_t pause_ns = rw_max(CPU_PARTS * (rw_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns),
                              TIME_PARTS * (rw_monotonic_ns() - sample.time_ns));
    if (!interfaces->sampled_ns) { /* which pays for what is done once */
        interfaces->used_ns = sample.time_ns;
        pause_ns = 0;
    }
    bool unused = sample.time_ns - interfaces->used_ns > UNUSED_NS;
    interfaces->sampled_ns = sample.time_ns;
    interfaces->due_ns = sample.time_ns + rw_max(unused ? UNUSED_SAMPLE_NS : SAMPLE_NS,
                                                 rw_min(pause_ns, LONGEST_PAUSE_NS));
}
