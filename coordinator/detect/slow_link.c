/* Finds a host or group that moves data slower than its like. A few times a second it hears the
 * witnesses, and blames the hosts that they keep naming. */
#include "slow_link.h"

#include "detector.h"
#include "slow_link_ledger.h"

#include <math.h>

/* Agents sample every 200 ms. */
#define LOOK_NS 2e8

/* How long a witness must say the same. A limit or a speed is no matter of chance. */
static const double patience_ns[RW_WITNESSES] = {[RW_BY_TCP] = 4e8,
                                                 [RW_BY_LOSS] = 4e8,
                                                 [RW_BY_ROUTES] = 6e8,
                                                 [RW_BY_ERRORS] = 6e8,
                                                 [RW_BY_PROBES] = 1e9};
#define DOUBT_NS 1e9

struct slow_link {
    struct rw_slow_links links;
    struct rw_routes routes;
    struct rw_ledger ledger;
    uint64_t looks;
    struct rw_look before;         /* at the last look */
    struct rw_episodes *continued; /* by the last look, or NULL */
    struct rw_suspicion charged;   /* and for what */
};

static void remember(struct slow_link *state, const struct rw_attempt *attempt,
                     const struct rw_slice *slice)
{
    struct rw_net_hosts *hosts = &state->links.hosts;
    struct sums {
        double ranks, transfer_ns, sampled, queued;
    } *sums = rw_calloc(hosts->list.count, sizeof(*sums));
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        const struct rw_cell *cell = &slice->cells[rank];
        if (!cell->valid || !hosts->of_rank[rank])
            continue;
        struct sums *own = &sums[hosts->of_rank[rank]->index];
        own->ranks++;
        own->transfer_ns += cell->ns[RW_TRANSFER];
        if (!isnan(cell->cpu.running + cell->cpu.queued)) {
            own->sampled++;
            own->queued += cell->gpu.communicates ? 0 : cell->cpu.queued;
        }
    }
    double most_ns = NAN;
    for (size_t i = 0; i < hosts->list.count; i++) {
        if (sums[i].ranks > 0)
            most_ns = fmax(most_ns, sums[i].transfer_ns / sums[i].ranks);
        if (sums[i].sampled > 0)
            hosts->list.items[i]->crowded = sums[i].queued > RW_CROWDED * sums[i].sampled;
    }
    free(sums);
    rw_ledger_add(&state->ledger, slice, most_ns);
    hosts->step_ns = rw_slice_ns(slice) / (double)rw_max(1, (int64_t)slice->steps);
}

/* Returns whether the suspicion has now lasted for `needed_ns`, and so for two looks if that is
 * above 0. */
static bool persists(const struct slow_link *state, struct rw_link_culprit *culprit,
                     double elapsed_ns, double needed_ns)
{
    bool unbroken = culprit->last_look && culprit->last_look + 1 == state->looks;
    culprit->suspected_ns = unbroken ? culprit->suspected_ns + elapsed_ns : 0;
    culprit->last_look = state->looks;
    return culprit->suspected_ns >= needed_ns;
}

static bool charge(struct slow_link *state, struct rw_episodes *episodes, const struct rw_look *now,
                   const struct rw_suspicion *suspicion)
{
    if (!rw_ledger_charge(&state->ledger, episodes, now, suspicion))
        return false;
    state->continued = episodes;
    state->charged = *suspicion;
    return true;
}

static void blame(struct slow_link *state, const struct rw_look *now,
                  const struct rw_slow_route *route, struct rw_suspicion *suspicions)
{
    struct rw_slow_links *links = &state->links;
    struct rw_suspicion worst = {0};
    while (links->culprits.count < links->hosts.list.count)
        RW_PUSH(links->culprits, (struct rw_link_culprit){0});
    for (size_t i = 0; i < links->culprits.count; i++) {
        struct rw_suspicion *own = &suspicions[i];
        /* What told a host from its partner need not do so at every look. */
        if (own->shared && links->culprits.items[i].suspicion.second) {
            own->shared = false;
            own->second = links->culprits.items[i].suspicion.second;
        }
        if (own->lost < RW_LEAST_LINK_COST || own->shared ||
            !persists(state, &links->culprits.items[i], now->elapsed_ns, patience_ns[own->witness]))
            own->lost = 0;
        else if (own->lost > worst.lost)
            worst = *own;
    }
    if (!worst.witness)
        return;
    int64_t since_ns = worst.since_ns;
    /* Like routes measure the loss, which the other witnesses only reckon. */
    if (route->suspicion.witness && (!route->host || suspicions[route->host->index].lost > 0))
        worst = route->suspicion;
    worst.since_ns = since_ns;
    if (!charge(state, &links->named, now, &worst))
        return;
    for (size_t i = 0; i < links->culprits.count; i++) {
        if (suspicions[i].lost == 0)
            continue;
        links->culprits.items[i].suspicion = suspicions[i];
        links->culprits.items[i].blamed_ns += now->elapsed_ns;
        if (suspicions[i].witness == RW_BY_ROUTES)
            links->route = route->label;
    }
}

static void judge(struct slow_link *state, const struct rw_look *now,
                  const struct rw_slow_route *route)
{
    struct rw_slow_links *links = &state->links;
    struct rw_suspicion *suspicions = rw_calloc(links->hosts.list.count, sizeof(*suspicions));
    struct rw_link_doubt doubt = {0};
    rw_hear_witnesses(&links->hosts, now->transfer, route, suspicions, &doubt);
    blame(state, now, route, suspicions);
    free(suspicions);
    if (doubt.culprit.suspicion.witness && !state->continued &&
        persists(state, &links->doubt.culprit, now->elapsed_ns, DOUBT_NS) &&
        charge(state, &links->nameless, now, &doubt.culprit.suspicion)) {
        links->doubt.culprit.suspicion = doubt.culprit.suspicion;
        doubt.culprit = links->doubt.culprit;
        links->doubt = doubt;
    }
}

static void look(struct slow_link *state)
{
    struct rw_slow_links *links = &state->links;
    struct rw_look now = rw_ledger_look(&state->ledger);
    struct rw_slow_route route = rw_judge_routes(&state->routes, &links->hosts, now.elapsed_ns);
    /* Several ranks can wait for the same slow message. */
    if (route.suspicion.witness)
        route.suspicion.lost =
            fmin(route.suspicion.lost,
                 now.transfer.share * (1 - route.suspicion.usual / route.suspicion.own));
    struct rw_episodes *continued = state->continued;
    state->continued = NULL;
    state->looks++;
    links->heavy_ns += now.transfer.share >= RW_HEAVY_TRANSFER ? now.elapsed_ns : 0;
    if (now.transfer.share >= RW_LEAST_LINK_COST)
        judge(state, &now, &route);
    /* Samples are ahead of slices, so the witnesses fall silent before the last slow ones come. */
    if (continued && !state->continued) {
        charge(state, continued, &state->before, &state->charged);
        state->continued = NULL;
    }
    state->before = now;
}

static bool observe(void *pointer, const struct rw_attempt *attempt)
{
    struct slow_link *state = pointer;
    const struct rw_window *window = &attempt->window;
    if (state->links.hosts.list.count < 2)
        return false;
    if (!attempt->finished)
        remember(state, attempt, &window->slices[window->count - 1]);
    if (!attempt->finished && state->ledger.fresh < RW_LOOK_SLICES &&
        rw_ledger_fresh_ns(&state->ledger) < LOOK_NS)
        return false;
    rw_net_hosts_weigh(&state->links.hosts);
    if (state->ledger.history.count >= RW_FEWEST_SLICES)
        look(state);
    bool named = rw_episodes_settle(&state->links.named, window, attempt->finished);
    return rw_episodes_settle(&state->links.nameless, window, attempt->finished) || named;
}

static void arrived(void *pointer, const struct rw_attempt *attempt,
                    const struct rw_arrival *arrival)
{
    (void)attempt;
    rw_net_hosts_take(&((struct slow_link *)pointer)->links.hosts, arrival);
}

static void passed(void *pointer, const struct rw_attempt *attempt,
                   const struct rw_passage *passage)
{
    struct slow_link *state = pointer;
    if (passage->operations->op <= RW_OP_RECV && state->links.hosts.list.count > 1)
        rw_routes_add_messages(&state->routes, &state->links.hosts, attempt, passage);
}

static void matched(void *pointer, const struct rw_attempt *attempt, const struct rw_match *match)
{
    struct slow_link *state = pointer;
    if (state->links.hosts.list.count > 1)
        rw_routes_add_collective(&state->routes, &state->links.hosts, attempt, match);
}

static void report(const void *state, const struct rw_attempt *attempt, struct rw_draft *draft)
{
    rw_slow_links_report(&((const struct slow_link *)state)->links, attempt, draft);
}

static void *create(const struct rw_attempt *attempt)
{
    struct slow_link *state = rw_calloc(1, sizeof(*state));
    state->links.hosts.of_rank = rw_calloc(attempt->world_size, sizeof(struct rw_net_host *));
    state->ledger.normal_ns = NAN;
    return state;
}

static void destroy(void *pointer)
{
    struct slow_link *state = pointer;
    rw_net_hosts_clear(&state->links.hosts);
    rw_routes_clear(&state->routes);
    free(state->links.culprits.items);
    free(state->ledger.history.items);
    free(state);
}

const struct rw_detector rw_slow_link_detector = {.create = create,
                                                  .destroy = destroy,
                                                  .observe = observe,
                                                  .report = report,
                                                  .arrived = arrived,
                                                  .passed = passed,
                                                  .matched = matched};
