/* Finds slow links from what each host knows of its own: speed, limit, errors and probes' delays.
 * Only links that carry the job's data count. */
#include "slow_link.h"

#include <math.h>

/* Speeds and limits are exact, so a small difference is a real one. */
#define SLOWER 1.25

/* Of the job's data on a host's main link. */
#define CARRIES 0.2

/* At its capacity the link must take this part of the transfer, or it is not what limits. */
#define EXPLAINS 0.2

/* A sound link has an error in hours. */
#define ERRORS_PER_S 5

/* A probe meets a queue only while the link is busy. So the more of the time is transfer, the lower
 * is the quantile that shows it, and the less that has of the scheduler's noise. */
#define PROBE_PERCENT(share) ((int)fmax(60, fmin(80, 100 - 65 * (share))))
#define FEWEST_PROBES 6

/* Waking a process takes up to this long. */
#define QUEUED_NS 5e5

/* Over the other hosts' probes, and over the host's own in the other direction: a host that lacks
 * cores delays both. */
#define DELAYED 4

/* Less will do where one of two links is known to be slow. */
#define OVER_PARTNER 3
#define OVER_USUAL 2

/* A host with more traffic than this, against the typical one's, has a queue for that reason. */
#define MORE_TRAFFIC 1.5

static double busy_share(const struct rw_net_link *link)
{
    const double *bytes = link->load.bytes;
    return rw_per_second(link->host, fmax(bytes[RW_OUT] / rw_link_capacity(link),
                                          link->speed > 0 ? bytes[RW_IN] / link->speed : 0));
}

static bool carries_job(const struct rw_net_link *link)
{
    const struct rw_net_link *main = link->host->main;
    return main && (link == main || ((link->rdma || link->host->sockets_known) &&
                                     link->job_rate >= CARRIES * main->job_rate));
}

static const struct rw_net_link *tightest_link(const struct rw_net_host *host)
{
    const struct rw_net_link *tightest = host->main;
    for (size_t i = 0; tightest && i < host->links.count; i++) {
        const struct rw_net_link *link = host->links.items[i];
        if (carries_job(link) && busy_share(link) > busy_share(tightest))
            tightest = link;
    }
    return tightest;
}

/* The upper median of a figure over the hosts that have it, or the lower one. */
static double typical(const struct rw_net_hosts *hosts,
                      double (*figure)(const struct rw_net_host *, int), int detail, bool upper)
{
    double *values = rw_calloc(hosts->list.count, sizeof(double)), sign = upper ? 1 : -1;
    size_t count = 0;
    for (size_t i = 0; i < hosts->list.count; i++) {
        values[count] = sign * figure(hosts->list.items[i], detail);
        count += !isnan(values[count]);
    }
    double middle = count > 1 ? sign * rw_quantile(values, count, 0.5) : NAN;
    free(values);
    return middle;
}

/* An unknown speed may be as low as any other, but it is no limit that someone has set. */
static double capacity(const struct rw_net_host *host, int unknown_is_high)
{
    const struct rw_net_link *link = tightest_link(host);
    return link && (unknown_is_high || isfinite(rw_link_capacity(link))) ? rw_link_capacity(link)
                                                                         : NAN;
}

static struct rw_suspicion suspect_capacity(const struct rw_net_link *link, const double usual[2],
                                            struct rw_transfer transfer)
{
    double own = rw_link_capacity(link), busy = busy_share(link);
    bool limited = own == link->limit;
    if (!isfinite(own) || !(SLOWER * own <= usual[limited]) || (limited && link->load.held < 1) ||
        busy < EXPLAINS * (transfer.rise > 0 ? transfer.rise : transfer.share))
        return (struct rw_suspicion){0};
    return (struct rw_suspicion){.witness = limited ? RW_BY_LIMIT : RW_BY_SPEED,
                                 .ways = {true, !limited},
                                 .link = link,
                                 .own = own,
                                 .usual = usual[limited],
                                 .since_ns = link->lowered_ns,
                                 .lost = fmin(busy, transfer.share)};
}

bool rw_judge_capacities(const struct rw_net_hosts *hosts, struct rw_transfer transfer,
                         struct rw_suspicion *suspicions)
{
    double usual[2] = {typical(hosts, capacity, false, true), typical(hosts, capacity, true, true)};
    bool any = false, found = false;
    for (size_t i = 0; i < hosts->list.count; i++) {
        const struct rw_net_link *link = tightest_link(hosts->list.items[i]);
        if (link)
            suspicions[i] = suspect_capacity(link, usual, transfer);
        any |= suspicions[i].witness;
    }
    /* The others can be slower than they know, as when the switch limits them. */
    double reached = any ? rw_usual_flow_rate(hosts, suspicions) : NAN;
    for (size_t i = 0; any && i < hosts->list.count; i++) {
        struct rw_suspicion *suspicion = &suspicions[i];
        if (!suspicion->witness)
            continue;
        double own = fmin(suspicion->own, rw_main_flow_rate(hosts->list.items[i]));
        double ratio = fmin(suspicion->usual / suspicion->own,
                            suspicion->link->rdma ? INFINITY : reached / own);
        suspicion->lost *= 1 - 1 / ratio;
        if (ratio < SLOWER || suspicion->lost < RW_LEAST_LINK_COST)
            *suspicion = (struct rw_suspicion){0};
        found |= suspicion->witness;
    }
    return found;
}

bool rw_judge_errors(const struct rw_net_hosts *hosts, struct rw_transfer transfer,
                     struct rw_suspicion *suspicions)
{
    struct rw_suspicion suspicion = {0};
    size_t count = 0, others = 0;
    for (size_t i = 0; i < hosts->list.count; i++) {
        const struct rw_net_host *host = hosts->list.items[i];
        others += host->main != NULL;
        for (size_t j = 0; j < host->links.count; j++) {
            const struct rw_net_link *link = host->links.items[j];
            double errors = rw_per_second(host, link->load.errors);
            if (errors < ERRORS_PER_S || !carries_job(link))
                continue;
            count++;
            suspicion = (struct rw_suspicion){.witness = RW_BY_ERRORS,
                                              .ways = {true, true},
                                              .link = link,
                                              .own = errors,
                                              .lost = transfer.rise};
        }
    }
    /* Switches pass damaged packets on, so errors on several ports can come from anywhere. With two
     * hosts, the one that counts them may only be the receiver. */
    if (count != 1 || others < 3)
        return false;
    suspicions[suspicion.link->host->index] = suspicion;
    return true;
}

/* NaN unless the probes travel with the job's data. */
static double delay(const struct rw_net_host *host, enum rw_way way, int percent)
{
    return host->main && host->main->to_coordinator
               ? rw_recent_quantile(&host->delays[way], FEWEST_PROBES, percent / 100.0)
               : NAN;
}

static double delay_out(const struct rw_net_host *host, int percent)
{
    return delay(host, RW_OUT, percent);
}

static double delay_in(const struct rw_net_host *host, int percent)
{
    return delay(host, RW_IN, percent);
}

static double traffic(const struct rw_net_host *host, int unused)
{
    (void)unused;
    return host->main ? host->main->job_rate : NAN;
}

/* The share of the host's probes that met a queue, which is that of the time in which one stood. */
static double queued_share(const struct rw_recent *delays)
{
    int queued = 0;
    for (int i = 0; i < delays->count; i++)
        queued += delays->values[i] >= QUEUED_NS;
    return (double)queued / delays->count;
}

bool rw_judge_probes(const struct rw_net_hosts *hosts, struct rw_transfer transfer,
                     struct rw_suspicion *suspicions)
{
    int percent = PROBE_PERCENT(transfer.share);
    /* A queue before the coordinator delays all hosts' probes alike. */
    double usual[RW_WAYS] = {typical(hosts, delay_out, percent, false),
                             typical(hosts, delay_in, percent, false)};
    double most_traffic = MORE_TRAFFIC * typical(hosts, traffic, 0, true);
    struct rw_suspicion suspicion = {0};
    size_t count = 0;
    for (size_t i = 0; i < hosts->list.count; i++) {
        const struct rw_net_host *host = hosts->list.items[i];
        for (int way = 0; way < RW_WAYS; way++) {
            double own = delay(host, way, percent);
            if (!(own >= QUEUED_NS && own >= DELAYED * usual[way]) ||
                own < DELAYED * delay(host, !way, percent) || traffic(host, 0) > most_traffic)
                continue;
            count++;
            /* Where TCP's rates are known, they are the better witness. */
            bool alone = !host->crowded && (host->main->rdma || !host->sockets_known);
            suspicion = (struct rw_suspicion){
                .witness = RW_BY_PROBES,
                .ways = {way == RW_OUT, way == RW_IN},
                .link = host->main,
                .own = own,
                .usual = usual[way],
                .lost = alone ? fmin(queued_share(&host->delays[way]), transfer.share) : 0};
        }
    }
    if (count != 1)
        return false;
    suspicions[suspicion.link->host->index] = suspicion;
    return true;
}

const struct rw_net_host *rw_delayed_suspect(const struct rw_net_hosts *hosts,
                                             struct rw_transfer transfer,
                                             const struct rw_suspicion *suspicions)
{
    int percent = PROBE_PERCENT(transfer.share);
    const struct rw_net_host *first = NULL;
    enum rw_way first_way = RW_OUT;
    double first_ns = 0, second_ns = 0;
    for (size_t i = 0; i < hosts->list.count; i++) {
        for (int way = 0; way < RW_WAYS; way++) {
            if (!suspicions[i].ways[way])
                continue;
            double own_ns = delay(hosts->list.items[i], way, percent);
            /* Losses need no queue. */
            if (isnan(own_ns) || suspicions[i].witness == RW_BY_LOSS)
                return NULL;
            second_ns = fmax(second_ns, fmin(first_ns, own_ns));
            if (own_ns > first_ns) {
                first = hosts->list.items[i];
                first_way = way;
                first_ns = own_ns;
            }
        }
    }
    double usual_ns = typical(hosts, first_way == RW_OUT ? delay_out : delay_in, percent, false);
    return first_ns >= QUEUED_NS && first_ns >= OVER_PARTNER * second_ns &&
                   first_ns >= OVER_USUAL * usual_ns
               ? first
               : NULL;
}
