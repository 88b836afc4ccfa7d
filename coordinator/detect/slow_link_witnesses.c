/* Hears the witnesses, the surest first. */
#include "slow_link.h"

/* Of the hosts that TCP cannot tell apart, leaves the one that another witness names. */
static void tell_apart(const struct rw_net_hosts *hosts, struct rw_transfer transfer,
                       const struct rw_slow_route *route, struct rw_suspicion *suspicions)
{
    size_t count = hosts->list.count, named = 0, queues = 0;
    struct rw_suspicion *others = rw_calloc(count, sizeof(*others)), *found = NULL;
    rw_judge_errors(hosts, transfer, others);
    const struct rw_net_host *delayed = rw_delayed_suspect(hosts, transfer, suspicions);
    if (delayed)
        others[delayed->index] =
            (struct rw_suspicion){.witness = RW_BY_PROBES, .ways = {true, true}};
    if (route->host)
        others[route->host->index] = route->suspicion;
    for (size_t i = 0; i < count; i++) {
        const struct rw_net_link *main = hosts->list.items[i]->main;
        queues += main && main->load.held >= 1;
    }
    for (size_t i = 0; i < count; i++) {
        struct rw_suspicion *own = &suspicions[i];
        if (own->witness && own->ways[RW_OUT] && own->link->load.held >= 1 && queues == 1)
            others[i] = (struct rw_suspicion){.witness = RW_BY_LIMIT, .ways = {true, false}};
        if ((own->ways[RW_OUT] && others[i].ways[RW_OUT]) ||
            (own->ways[RW_IN] && others[i].ways[RW_IN])) {
            found = own;
            named++;
        }
    }
    if (named == 1) {
        found->shared = false;
        found->second = others[found - suspicions].witness;
    }
    free(others);
}

static bool names_any(const struct rw_suspicion *suspicions, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (suspicions[i].lost >= RW_LEAST_LINK_COST && !suspicions[i].shared)
            return true;
    return false;
}

static void note_doubt(const struct rw_net_hosts *hosts, const struct rw_suspicion *suspicions,
                       struct rw_link_doubt *doubt)
{
    size_t count = 0;
    for (size_t i = 0; i < hosts->list.count; i++) {
        if (!suspicions[i].witness)
            continue;
        if (count < RW_COUNT_OF(doubt->ends))
            doubt->ends[count] = hosts->list.items[i];
        count++;
        if (suspicions[i].lost > doubt->culprit.suspicion.lost)
            doubt->culprit.suspicion = suspicions[i];
    }
    if (count != RW_COUNT_OF(doubt->ends))
        doubt->ends[0] = doubt->ends[1] = NULL;
}

void rw_hear_witnesses(const struct rw_net_hosts *hosts, struct rw_transfer transfer,
                       const struct rw_slow_route *route, struct rw_suspicion *suspicions,
                       struct rw_link_doubt *doubt)
{
    size_t count = hosts->list.count;
    if (rw_judge_capacities(hosts, transfer, suspicions))
        return;
    if (rw_judge_flows(hosts, transfer, suspicions)) {
        if (names_any(suspicions, count))
            return;
        note_doubt(hosts, suspicions, doubt);
        tell_apart(hosts, transfer, route, suspicions);
        return;
    }
    bool by_route = route->suspicion.witness && !rw_flows_clear(hosts, route->host, suspicions);
    if (by_route && route->host) {
        suspicions[route->host->index] = route->suspicion;
        return;
    }
    if (!rw_judge_errors(hosts, transfer, suspicions))
        rw_judge_probes(hosts, transfer, suspicions);
    if (by_route && !names_any(suspicions, count))
        *doubt =
            (struct rw_link_doubt){.culprit.suspicion = route->suspicion, .route = route->label};
}
