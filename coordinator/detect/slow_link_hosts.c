#include "slow_link_hosts.h"

#include "stats.h"
#include "words.h"

#include <math.h>
#include <string.h>

#define MAX_LINKS 24
#define MAX_FLOWS 24
#define MAX_ADDRESSES 4 /* of a link */
#define ADDRESSES_PER_HOST 128
#define NAME_BYTES 80

/* Sums fade over this time, and over two steps, so that they do not follow a step's phases. */
#define FADE_NS 4e8
#define FADE_STEPS 2

/* With fewer bytes in a sample, TCP's rate is that of single small messages. */
#define RATED_BYTES 16384

/* So that one odd sample does not count, and a change shows within a second. */
#define FLOW_SAMPLES 5

/* TCP measures its rate between losses. From this share on, it is the stalls that set the pace. */
#define LOSSY 0.03
#define FEWEST_LOSSES 10

/* The kernel counts busy time in its ticks, which are at most this long. */
#define TICK_US 10000

struct address {
    struct rw_net_link *link; /* NULL if several hosts have it */
};

void rw_recent_add(struct rw_recent *recent, int room, double value)
{
    recent->values[recent->next] = (float)value;
    recent->next = (recent->next + 1) % room;
    recent->count += recent->count < room;
}

double rw_quantile(double *values, size_t count, double quantile)
{
    return count ? rw_select(values, count, (size_t)(quantile * (double)count)) : NAN;
}

double rw_recent_quantile(const struct rw_recent *recent, int fewest, double quantile)
{
    double values[RW_RECENT_VALUES];
    for (int i = 0; i < recent->count; i++)
        values[i] = recent->values[i];
    return recent->count < fewest ? NAN : rw_quantile(values, recent->count, quantile);
}

static struct rw_net_host *host_of(struct rw_net_hosts *hosts, const struct rw_rank *rank)
{
    if (hosts->of_rank[rank->rank])
        return hosts->of_rank[rank->rank];
    uint64_t key = rw_mix_text(0, rank->host);
    struct rw_net_host *host = rw_map_get(&hosts->by_name, key);
    if (!host) {
        host = rw_calloc(1, sizeof(*host));
        host->name = rank->host;
        host->index = hosts->list.count;
        host->unnamed = rw_is_unnamed_host(rank->host);
        RW_PUSH(hosts->list, host);
        rw_map_put(&hosts->by_name, key, host);
    }
    hosts->ranks++;
    return hosts->of_rank[rank->rank] = host;
}

static struct rw_net_link *link_of(struct rw_net_host *host, const char *raw_name)
{
    char *name = rw_printable(raw_name, NAME_BYTES);
    struct rw_net_link *link = NULL;
    for (size_t i = 0; i < host->links.count && !link; i++)
        if (strcmp(host->links.items[i]->name, name) == 0)
            link = host->links.items[i];
    if (link || !*name || host->links.count == MAX_LINKS) {
        free(name);
        return link;
    }
    link = rw_calloc(1, sizeof(*link));
    link->host = host;
    link->name = name;
    RW_PUSH(host->links, link);
    return link;
}

static void note_address(struct rw_net_hosts *hosts, struct rw_net_link *link, uint64_t hash)
{
    struct address *address = rw_map_get(&hosts->by_address, hash);
    if (address && address->link && address->link->host != link->host) {
        address->link = NULL;
    } else if (!address && hosts->by_address.count < ADDRESSES_PER_HOST * hosts->list.count) {
        address = rw_calloc(1, sizeof(*address));
        address->link = link;
        rw_map_put(&hosts->by_address, hash, address);
    }
}

/* When there is no room, a new one takes the place of the lightest. */
static struct rw_flow *flow_of(struct rw_net_link *link, uint64_t peer)
{
    struct rw_net_host *host = link->host;
    struct rw_flow *lightest = host->flows.items, fresh = {.from = link, .peer = peer};
    for (size_t i = 0; i < host->flows.count; i++) {
        struct rw_flow *flow = &host->flows.items[i];
        if (flow->peer == peer && flow->from == link)
            return flow;
        if (flow->bytes < lightest->bytes)
            lightest = flow;
    }
    if (host->flows.count == MAX_FLOWS) {
        *lightest = fresh;
        return lightest;
    }
    RW_PUSH(host->flows, fresh);
    return &host->flows.items[host->flows.count - 1];
}

double rw_flow_pace(const struct rw_flow *flow)
{
    return 1e6 * flow->bytes / (flow->sending_us + TICK_US);
}

static void take_flow(struct rw_net_link *link, const Rw__FlowSample *sample)
{
    struct rw_flow *flow = flow_of(link, sample->peer);
    struct rw_link_totals *totals = &link->totals;
    double bytes = (double)sample->bytes, rate = (double)sample->delivery_bytes;
    double busy_us = (double)sample->busy_us;
    double limited_us = fmin(busy_us, (double)sample->limited_us);
    double segments = (double)sample->segments;
    double retransmits = fmin(segments, (double)sample->retransmits);
    flow->bytes += bytes;
    totals->tcp_bytes += bytes;
    totals->segments += segments;
    totals->retransmits += retransmits;
    totals->busy_us += busy_us;
    totals->limited_us += limited_us;
    flow->segments += segments;
    flow->retransmits += retransmits;
    flow->sending_us += busy_us - limited_us;
    flow->lossy = flow->retransmits >= fmax(FEWEST_LOSSES, LOSSY * flow->segments);
    if (bytes < RATED_BYTES || rate == 0)
        return;
    double pace = 1e6 * bytes / (busy_us - limited_us + TICK_US);
    if (flow->lossy)
        rate = pace = rw_flow_pace(flow);
    rate = fmax(rate, pace);
    rw_recent_add(&flow->rates, FLOW_SAMPLES, rate);
    rw_recent_add(&flow->paces, FLOW_SAMPLES, pace);
    totals->rated_bytes += bytes;
    totals->log_rates += bytes * log(rate);
    totals->round_trips_us += bytes * sample->round_trip_us;
}

static void take_link(struct rw_net_hosts *hosts, struct rw_net_host *host,
                      const Rw__LinkSample *sample, int64_t begin_ns)
{
    struct rw_net_link *link = link_of(host, sample->name);
    if (!link)
        return;
    link->rdma = sample->rdma;
    link->to_coordinator |= sample->to_coordinator;
    double before = rw_link_capacity(link);
    link->speed = (double)sample->speed_bits / 8;
    link->limit = (double)sample->limit_bits / 8;
    if (link->totals.bytes[RW_OUT] > 0 && rw_link_capacity(link) < before)
        link->lowered_ns = begin_ns;
    double bytes[RW_WAYS] = {(double)sample->sent_bytes, (double)sample->received_bytes};
    for (int way = 0; way < RW_WAYS; way++) {
        link->load.bytes[way] += bytes[way];
        link->totals.bytes[way] += bytes[way];
    }
    link->load.errors += (double)sample->errors;
    link->load.held += (double)sample->held;
    link->totals.errors += (double)sample->errors;
    link->totals.drops += (double)sample->drops;
    link->totals.wait_ticks += (double)sample->wait_ticks;
    for (size_t i = 0; i < sample->n_addresses && i < MAX_ADDRESSES; i++)
        note_address(hosts, link, sample->addresses[i]);
    for (size_t i = 0; i < sample->n_flows && i < MAX_FLOWS; i++)
        take_flow(link, sample->flows[i]);
}

static void take_probe(struct rw_net_host *host, const Rw__DelayProbe *probe,
                       const struct rw_placement *placement)
{
    int64_t sent_ns = rw_place(placement, probe->sent_ns);
    int64_t received_ns = rw_place(placement, probe->received_ns);
    if (!sent_ns || received_ns < sent_ns || placement->jumped ||
        (uint64_t)probe->coordinator_ns >= RW_MAX_TIME_NS)
        return;
    int64_t turn_ns = rw_max(sent_ns, rw_min(received_ns, probe->coordinator_ns));
    int64_t delays_ns[RW_WAYS] = {turn_ns - sent_ns, received_ns - turn_ns};
    for (int way = 0; way < RW_WAYS; way++) {
        rw_recent_add(&host->delays[way], RW_RECENT_VALUES,
                      (double)rw_max(0, delays_ns[way] - placement->estimate.error_ns));
        host->delay_totals_ns[way] += (double)delays_ns[way];
    }
    host->probes++;
}

static void fade(struct rw_net_host *host, double kept)
{
    host->seconds *= kept;
    for (size_t i = 0; i < host->links.count; i++) {
        struct rw_link_load *load = &host->links.items[i]->load;
        *load = (struct rw_link_load){{kept * load->bytes[RW_OUT], kept * load->bytes[RW_IN]},
                                      kept * load->errors,
                                      kept * load->held};
    }
    for (size_t i = 0; i < host->flows.count; i++) {
        struct rw_flow *flow = &host->flows.items[i];
        flow->bytes *= kept;
        flow->segments *= kept;
        flow->retransmits *= kept;
        flow->sending_us *= kept;
    }
}

void rw_net_hosts_take(struct rw_net_hosts *hosts, const struct rw_arrival *arrival)
{
    struct rw_net_host *host = host_of(hosts, arrival->rank);
    const Rw__NetworkSample *sample = arrival->body->network;
    /* It comes once with each of the host's ranks. */
    if (!sample || sample->time_ns == host->sampled_ns || sample->interval_ns < RW_MS)
        return;
    host->sampled_ns = sample->time_ns;
    host->sockets_known = sample->sockets_known;
    fade(host, exp(-(double)sample->interval_ns / fmax(FADE_NS, FADE_STEPS * hosts->step_ns)));
    host->seconds += (double)sample->interval_ns / RW_SECOND;
    int64_t begin_ns =
        rw_place(arrival->placement, (uint64_t)sample->time_ns - (uint64_t)sample->interval_ns);
    for (size_t i = 0; i < sample->n_links && i < MAX_LINKS; i++)
        take_link(hosts, host, sample->links[i], begin_ns);
    if (sample->probe)
        take_probe(host, sample->probe, arrival->placement);
}

static void follow_flows(const struct rw_net_hosts *hosts, struct rw_net_host *host)
{
    for (size_t i = 0; i < host->flows.count; i++) {
        struct rw_flow *flow = &host->flows.items[i];
        const struct address *address = rw_map_get(&hosts->by_address, flow->peer);
        flow->to = address && address->link && address->link->host != host ? address->link : NULL;
        if (flow->to) {
            flow->from->job_rate += rw_per_second(host, flow->bytes);
            flow->to->job_rate += rw_per_second(host, flow->bytes);
        }
    }
}

void rw_net_hosts_weigh(struct rw_net_hosts *hosts)
{
    for (size_t i = 0; i < hosts->list.count; i++) {
        const struct rw_net_host *host = hosts->list.items[i];
        for (size_t j = 0; j < host->links.count; j++) {
            struct rw_net_link *link = host->links.items[j];
            /* Where nothing tells whose the data is, it is taken for the job's. */
            link->job_rate =
                link->rdma || !host->sockets_known
                    ? rw_per_second(host, link->load.bytes[RW_OUT] + link->load.bytes[RW_IN])
                    : 0;
        }
    }
    for (size_t i = 0; i < hosts->list.count; i++)
        follow_flows(hosts, hosts->list.items[i]);
    for (size_t i = 0; i < hosts->list.count; i++) {
        struct rw_net_host *host = hosts->list.items[i];
        host->main = NULL;
        for (size_t j = 0; j < host->links.count; j++) {
            struct rw_net_link *link = host->links.items[j];
            link->carried_job |= link->job_rate > 0;
            if (link->job_rate > (host->main ? host->main->job_rate : 0))
                host->main = link;
        }
    }
}

static Rw__InterfaceReport *report_link(const struct rw_net_link *link, struct rw_draft *draft)
{
    const struct rw_link_totals *totals = &link->totals;
    Rw__InterfaceReport *out = rw_draft_message(draft, &rw__interface_report__descriptor);
    out->name = rw_draft_text(draft, "%s", link->name);
    out->rdma = link->rdma;
    out->carries_agent = link->to_coordinator;
    if (link->host->sockets_known && !link->rdma)
        RW_SET(out, carries_job, link->carried_job);
    if (link->speed > 0)
        RW_SET(out, speed_gb_s, link->speed / 1e9);
    if (link->limit > 0)
        RW_SET(out, limit_gb_s, link->limit / 1e9);
    out->sent_bytes = rw_whole(totals->bytes[RW_OUT]);
    out->received_bytes = rw_whole(totals->bytes[RW_IN]);
    out->errors = rw_whole(totals->errors);
    out->drops = rw_whole(totals->drops);
    if (link->rdma)
        RW_SET(out, wait_ticks, rw_whole(totals->wait_ticks));
    if (totals->rated_bytes > 0) {
        RW_SET(out, tcp_gb_s, exp(totals->log_rates / totals->rated_bytes) / 1e9);
        RW_SET(out, tcp_round_trip_s,
               rw_seconds(RW_US * totals->round_trips_us / totals->rated_bytes));
    }
    if (totals->segments > 0)
        RW_SET(out, tcp_retransmitted, totals->retransmits / totals->segments);
    if (totals->busy_us > 0)
        RW_SET(out, tcp_receiver_limited, totals->limited_us / totals->busy_us);
    return out;
}

void rw_net_hosts_report(const struct rw_net_hosts *hosts, bool replace, struct rw_draft *draft)
{
    for (size_t i = 0; i < draft->report->n_hosts; i++) {
        Rw__HostReport *out = draft->report->hosts[i];
        const struct rw_net_host *host = rw_map_get(&hosts->by_name, rw_mix_text(0, out->name));
        if (!host || !host->links.count || (out->network && !replace))
            continue;
        out->network = rw_draft_message(draft, &rw__host_network__descriptor);
        for (size_t j = 0; j < host->links.count; j++)
            RW_APPEND(draft, out->network, interfaces, report_link(host->links.items[j], draft));
        if (host->probes > 0) {
            const double *totals_ns = host->delay_totals_ns;
            RW_SET(out->network, delay_out_s, rw_seconds(totals_ns[RW_OUT] / host->probes));
            RW_SET(out->network, delay_back_s, rw_seconds(totals_ns[RW_IN] / host->probes));
        }
    }
}

void rw_net_hosts_clear(struct rw_net_hosts *hosts)
{
    for (size_t i = 0; i < hosts->list.count; i++) {
        struct rw_net_host *host = hosts->list.items[i];
        for (size_t j = 0; j < host->links.count; j++) {
            free(host->links.items[j]->name);
            free(host->links.items[j]);
        }
        free(host->links.items);
        free(host->flows.items);
        free(host);
    }
    free(hosts->list.items);
    free(hosts->of_rank);
    rw_map_clear(&hosts->by_name, NULL);
    rw_map_clear(&hosts->by_address, free);
}
