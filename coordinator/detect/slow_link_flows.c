/* Finds slow links from the rates at which the ranks' TCP sockets deliver. The kernel measures
 * those while it has data to send, so neither a late sender nor a late receiver lowers them.
 *
 * A flow has two ends, and either can slow it. A host is named only if all that it sends, or all
 * that it receives, is slow, and the hosts at the other ends do not explain that as well. */
#include "slow_link.h"

#include <math.h>

/* Flows that share a link, as when all links are equally slow, differ by up to three times. */
#define SLOWER 4

/* Enough to agree with another witness. */
#define SOMEWHAT_SLOWER 1.5

/* A burst that passes a token bucket gives too high a rate, which TCP can keep for long. The
 * further a flow's rate is beyond this factor from the usual one, the more its pace is believed
 * instead. */
#define FAR_SLOWER 8

/* Most of the flows can be those of slow hosts. */
#define GOOD_QUANTILE 0.75

#define FEWEST_SAMPLES 3

/* A sound flow has slow moments, but a slowed one has no fast ones. */
#define RATE_QUANTILE 0.7

/* Of the typical host's busiest flow. Lighter ones have smaller messages, and so lower rates. */
#define HEAVY 0.125

/* Of the bytes that a host sends, or receives. */
#define NEARLY_ALL 0.8

/* A host is cleared of a slow flow by another whose pace is this many times as high. Its rate would
 * not do, as that can date from before the fault. */
#define CLEARS 1.75

/* In a step. A lighter flow can pass in a token bucket's burst, and so clears nobody. */
#define BULK_BYTES (1 << 18)

/* At their rates the slow flows must take this part of the transfer, or it has another cause. */
#define EXPLAINS 0.5

/* What one host sends, or receives. */
struct side {
    double bytes; /* a second */
    double slow_bytes;
    double lossy_bytes;
    double top_rate;  /* of the slow ones */
    double best_pace; /* of the others */
    double best_bulk_pace;
    double busy; /* the share of the time that the slow ones take */
    const struct rw_net_link *link;
    bool slow;
};

struct standing {
    struct side sides[RW_WAYS];
    const struct rw_net_host *partner; /* at the other end of a slow side's flow */
    bool several;                      /* there are others too */
    bool alone;                        /* one of them does well with other hosts */
    bool rivalled;                     /* one of them is slow with several, too */
};

struct edge {
    const struct rw_net_link *ends[RW_WAYS];
    double bytes;
    double rate;
    double pace;
    double mean_pace;
    bool bulk;
    bool lossy;
    bool slow;
};

typedef RW_VECTOR(struct edge) edge_list;

/* A rate above the limit of the sender's own queue is that of a burst. */
static double rate_of(const struct rw_flow *flow)
{
    double rate = flow->to ? rw_recent_quantile(&flow->rates, FEWEST_SAMPLES, RATE_QUANTILE) : NAN;
    return flow->from->limit > 0 && rate > flow->from->limit ? flow->from->limit : rate;
}

static const struct rw_flow *main_flow(const struct rw_net_host *host)
{
    const struct rw_flow *busiest = NULL;
    for (size_t i = 0; i < host->flows.count; i++) {
        const struct rw_flow *flow = &host->flows.items[i];
        if (flow->to && flow->rates.count >= FEWEST_SAMPLES &&
            (!busiest || flow->bytes > busiest->bytes))
            busiest = flow;
    }
    return busiest;
}

double rw_main_flow_rate(const struct rw_net_host *host)
{
    const struct rw_flow *flow = main_flow(host);
    return flow ? rate_of(flow) : NAN;
}

static edge_list heavy_flows(const struct rw_net_hosts *hosts)
{
    double *values = rw_calloc(hosts->list.count, sizeof(double));
    size_t count = 0;
    for (size_t i = 0; i < hosts->list.count; i++) {
        const struct rw_flow *flow = main_flow(hosts->list.items[i]);
        if (flow)
            values[count++] = rw_per_second(hosts->list.items[i], flow->bytes);
    }
    double least = HEAVY * rw_quantile(values, count, 0.5);
    free(values);
    edge_list edges = {0};
    for (size_t i = 0; i < hosts->list.count; i++) {
        const struct rw_net_host *host = hosts->list.items[i];
        for (size_t j = 0; j < host->flows.count; j++) {
            const struct rw_flow *flow = &host->flows.items[j];
            struct edge edge = {
                .ends = {flow->from, flow->to},
                .bytes = rw_per_second(host, flow->bytes),
                .rate = rate_of(flow),
                .pace = rw_recent_quantile(&flow->paces, 1, 0.5),
                .mean_pace = rw_flow_pace(flow),
                .bulk = rw_per_second(host, flow->bytes) * hosts->step_ns / RW_SECOND >= BULK_BYTES,
                .lossy = flow->lossy};
            if (flow->to && edge.rate > 0 && edge.bytes > least)
                RW_PUSH(edges, edge);
        }
    }
    return edges;
}

static double usual_rate(const edge_list *edges, const struct rw_suspicion *suspicions)
{
    double *values = rw_calloc(edges->count + 1, sizeof(double));
    size_t count = 0;
    for (size_t i = 0; i < edges->count; i++) {
        const struct edge *edge = &edges->items[i];
        if (!suspicions[edge->ends[RW_OUT]->host->index].witness &&
            !suspicions[edge->ends[RW_IN]->host->index].witness)
            values[count++] = edge->rate;
    }
    double rate = rw_quantile(values, count, GOOD_QUANTILE);
    free(values);
    return rate;
}

double rw_usual_flow_rate(const struct rw_net_hosts *hosts, const struct rw_suspicion *suspicions)
{
    edge_list edges = heavy_flows(hosts);
    double rate = usual_rate(&edges, suspicions);
    free(edges.items);
    return rate;
}

bool rw_flows_clear(const struct rw_net_hosts *hosts, const struct rw_net_host *host,
                    const struct rw_suspicion *suspicions)
{
    edge_list edges = heavy_flows(hosts);
    double usual = usual_rate(&edges, suspicions);
    bool seen = false, slower = false;
    for (size_t i = 0; i < edges.count; i++) {
        for (int way = 0; way < RW_WAYS; way++) {
            const struct rw_net_host *end = edges.items[i].ends[way]->host;
            if ((host && end != host) || !end->main || end->main->rdma)
                continue;
            seen = true;
            slower |= SOMEWHAT_SLOWER * edges.items[i].rate <= usual;
        }
    }
    free(edges.items);
    return seen && !slower;
}

static void add_to_sides(struct standing *standings, struct edge *edge, double usual)
{
    edge->slow = SLOWER * edge->rate <= usual;
    double rate = fmax(edge->pace, edge->rate * fmin(1, FAR_SLOWER * edge->rate / usual));
    for (int way = 0; way < RW_WAYS; way++) {
        struct side *side = &standings[edge->ends[way]->host->index].sides[way];
        side->bytes += edge->bytes;
        if (!edge->slow) {
            side->best_pace = fmax(side->best_pace, edge->mean_pace);
            side->best_bulk_pace = fmax(side->best_bulk_pace, edge->bulk ? edge->mean_pace : 0);
            continue;
        }
        if (edge->bytes > side->slow_bytes)
            side->link = edge->ends[way];
        side->slow_bytes += edge->bytes;
        side->lossy_bytes += edge->lossy ? edge->bytes : 0;
        side->top_rate = fmax(side->top_rate, edge->rate);
        side->busy += edge->bytes / rate;
    }
}

/* TCP keeps an old rate while the sender never fills its window. So flows that look fast may not
 * be, if their pace does not bear it out while another's in the job does. */
static bool is_all_slow(const struct side *side, double best_pace)
{
    double clearing = CLEARS * side->top_rate;
    return side->slow_bytes >= NEARLY_ALL * side->bytes ||
           (side->slow_bytes >= side->bytes / 2 && side->best_pace < clearing &&
            best_pace >= clearing);
}

/* A host with more traffic than the rest, as a root, has more flows that share its link. */
static void judge_sides(struct standing *standings, size_t hosts, double usual)
{
    double *values = rw_calloc(RW_WAYS * hosts, sizeof(double));
    size_t count = 0;
    double best_pace = 0;
    for (size_t i = 0; i < hosts; i++) {
        for (int way = 0; way < RW_WAYS; way++)
            if (standings[i].sides[way].bytes > 0)
                values[count++] = standings[i].sides[way].bytes;
        best_pace = fmax(best_pace, standings[i].sides[RW_OUT].best_pace);
    }
    double typical = rw_quantile(values, count, 0.5);
    free(values);
    for (size_t i = 0; i < hosts; i++) {
        for (int way = 0; way < RW_WAYS; way++) {
            struct side *side = &standings[i].sides[way];
            side->slow = side->link && is_all_slow(side, best_pace) &&
                         SLOWER * fmax(side->bytes / typical, typical / side->bytes) <=
                             usual * side->busy / side->slow_bytes;
        }
    }
}

static void note_partners(struct standing *standings, const struct edge *edge)
{
    for (int way = 0; way < RW_WAYS; way++) {
        struct standing *own = &standings[edge->ends[way]->host->index];
        const struct rw_net_host *partner = edge->ends[!way]->host;
        if (!own->sides[way].slow)
            continue;
        own->several |= own->partner && own->partner != partner;
        own->partner = partner;
    }
}

static void note_rivals(struct standing *standings, const struct edge *edge)
{
    for (int way = 0; way < RW_WAYS; way++) {
        struct standing *own = &standings[edge->ends[way]->host->index];
        const struct standing *other = &standings[edge->ends[!way]->host->index];
        const struct side *far = &other->sides[!way];
        if (!own->sides[way].slow)
            continue;
        own->rivalled |= far->slow && other->several;
        own->alone |= !far->slow && far->best_bulk_pace >= CLEARS * edge->rate;
    }
}

static struct rw_suspicion suspect(const struct standing *standing, double usual,
                                   struct rw_transfer transfer)
{
    const struct side *sides = standing->sides, *worst = NULL;
    for (int way = 0; way < RW_WAYS; way++)
        if (sides[way].slow && (!worst || sides[way].busy > worst->busy))
            worst = &sides[way];
    if (!worst || worst->busy < EXPLAINS * (transfer.rise > 0 ? transfer.rise : transfer.share))
        return (struct rw_suspicion){0};
    double rate = worst->slow_bytes / worst->busy;
    return (struct rw_suspicion){
        .witness = 2 * worst->lossy_bytes > worst->slow_bytes ? RW_BY_LOSS : RW_BY_TCP,
        .shared = standing->rivalled || (!standing->alone && !standing->several),
        .ways = {sides[RW_OUT].slow, sides[RW_IN].slow},
        .link = worst->link,
        .own = rate,
        .usual = usual,
        .lost = fmin(worst->busy, transfer.share) * (1 - rate / usual)};
}

bool rw_judge_flows(const struct rw_net_hosts *hosts, struct rw_transfer transfer,
                    struct rw_suspicion *suspicions)
{
    edge_list edges = heavy_flows(hosts);
    if (!edges.count)
        return false;
    struct standing *standings = rw_calloc(hosts->list.count, sizeof(*standings));
    double usual = usual_rate(&edges, suspicions);
    for (size_t i = 0; i < edges.count; i++)
        add_to_sides(standings, &edges.items[i], usual);
    judge_sides(standings, hosts->list.count, usual);
    for (size_t i = 0; i < edges.count; i++)
        if (edges.items[i].slow)
            note_partners(standings, &edges.items[i]);
    for (size_t i = 0; i < edges.count; i++)
        if (edges.items[i].slow)
            note_rivals(standings, &edges.items[i]);

    bool found = false;
    for (size_t i = 0; i < hosts->list.count; i++) {
        struct rw_suspicion suspicion = suspect(&standings[i], usual, transfer);
        if (suspicion.lost >= RW_LEAST_LINK_COST) {
            suspicions[i] = suspicion;
            found = true;
        }
    }
    free(standings);
    free(edges.items);
    return found;
}
