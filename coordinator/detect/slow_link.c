/* Finds a host or group that moves data slower than its like. A few times a second it hears the
 * witnesses. The job's own transfer times then tell since when, and the cost. */
#include "slow_link.h"

#include "detector.h"
#include "stats.h"

#include <math.h>
#include <string.h>

/* Agents sample every 200 ms. The slices are for rw_episodes_ongoing(), which allows that lag. */
#define LOOK_NS 2e8
#define LOOK_SLICES 48

/* The witnesses lag behind a fault's start by about a second, which can be 250 slices. */
#define HISTORY 1024

/* The present transfer is the median of at least this many slices. */
#define RECENT 5

/* The normal one is that of the slices before the fault. */
#define FEWEST_NORMAL 4
#define MOST_NORMAL 64

/* Over its lower quartile, by which the transfer has clearly risen. */
#define RISEN 1.5

/* How long a witness must say the same. A limit or a speed is no matter of chance. */
static const double patience_ns[RW_WITNESSES] = {[RW_BY_TCP] = 4e8,
                                                 [RW_BY_LOSS] = 4e8,
                                                 [RW_BY_ROUTES] = 6e8,
                                                 [RW_BY_ERRORS] = 6e8,
                                                 [RW_BY_PROBES] = 1e9};
#define DOUBT_NS 1e9

struct moment {
    uint64_t number;
    uint64_t first_step;
    uint64_t steps;
    int64_t end_ns;
    double ns;
    double transfer_ns; /* a step, on the host that has the most; or NaN */
};

/* The job at one look. Times are for a step. */
struct present {
    double elapsed_ns; /* since the last */
    double step_ns;
    double transfer_ns;
    double usual_ns;
    struct rw_transfer transfer;
};

struct slow_link {
    struct rw_slow_links links;
    struct rw_routes routes;
    RW_VECTOR(struct moment) history;
    size_t fresh; /* of its moments, since the last look */
    uint64_t looks;
    struct present before;         /* at the last look */
    double normal_ns;              /* the transfer of a step before the fault, or NaN */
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
    double most_ns = NAN, steps = (double)rw_max(1, (int64_t)slice->steps);
    for (size_t i = 0; i < hosts->list.count; i++) {
        if (sums[i].ranks > 0)
            most_ns = fmax(most_ns, sums[i].transfer_ns / sums[i].ranks);
        if (sums[i].sampled > 0)
            hosts->list.items[i]->crowded = sums[i].queued > RW_CROWDED * sums[i].sampled;
    }
    free(sums);
    if (state->history.count == HISTORY) {
        state->history.count /= 2;
        memmove(state->history.items, state->history.items + HISTORY / 2,
                HISTORY / 2 * sizeof(struct moment));
    }
    RW_PUSH(state->history, (struct moment){slice->number, slice->first_step, (uint64_t)steps,
                                            slice->end_ns, rw_slice_ns(slice), most_ns / steps});
    state->fresh++;
    hosts->step_ns = rw_slice_ns(slice) / steps;
}

static double transfer_quantile(const struct slow_link *state, size_t first, size_t end,
                                double quantile)
{
    double values[HISTORY];
    size_t count = 0;
    for (size_t i = first; i < end; i++)
        if (!isnan(state->history.items[i].transfer_ns))
            values[count++] = state->history.items[i].transfer_ns;
    return rw_quantile(values, count, quantile);
}

static double transfer_before(const struct slow_link *state, size_t end)
{
    return end < FEWEST_NORMAL
               ? NAN
               : transfer_quantile(state, end > MOST_NORMAL ? end - MOST_NORMAL : 0, end, 0.5);
}

static double fresh_ns(const struct slow_link *state)
{
    double ns = 0;
    for (size_t i = state->history.count - state->fresh; i < state->history.count; i++)
        ns += state->history.items[i].ns;
    return ns;
}

static struct present measure(const struct slow_link *state)
{
    size_t end = state->history.count, count = state->fresh > RECENT ? state->fresh : RECENT;
    double steps_ns[LOOK_SLICES];
    for (size_t i = 0; i < count; i++) {
        const struct moment *moment = &state->history.items[end - count + i];
        steps_ns[i] = moment->ns / (double)moment->steps;
    }
    struct present now = {.elapsed_ns = fresh_ns(state),
                          .step_ns = rw_median(steps_ns, count),
                          .transfer_ns = transfer_quantile(state, end - count, end, 0.5),
                          .usual_ns = isnan(state->normal_ns)
                                          ? transfer_quantile(state, 0, end, 0.25)
                                          : state->normal_ns};
    now.transfer.share = now.transfer_ns > 0 ? fmin(1, now.transfer_ns / now.step_ns) : 0;
    if (now.transfer_ns >= RISEN * now.usual_ns)
        now.transfer.rise = now.transfer.share * (1 - now.usual_ns / now.transfer_ns);
    return now;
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

/* The transfer of a step above which it counts as slowed, or NaN if the fault is over. A limit that
 * is `certain` is not over for as long as it is seen. */
static double threshold_ns(const struct slow_link *state, const struct rw_episodes *episodes,
                           const struct present *now, double lost_ns, bool certain)
{
    if (!isnan(state->normal_ns))
        return now->transfer_ns - state->normal_ns >= RW_LEAST_LINK_COST * now->step_ns
                   ? (now->transfer_ns + state->normal_ns) / 2
                   : NAN;
    const struct rw_span *span = episodes->counted.steps ? &episodes->counted : &episodes->current;
    if (span->steps) {
        double half_ns =
            (span->sums[RW_LINK_TRANSFER_NS] - span->cost_ns / 2) / (double)span->steps;
        return now->transfer_ns >= half_ns || certain
                   ? fmin(half_ns, now->transfer_ns - lost_ns / 2)
                   : NAN;
    }
    /* A witness can overrate the loss, but a small rise is not this fault's. */
    double rise_ns = now->transfer.rise * now->step_ns;
    return now->transfer_ns - (rise_ns >= lost_ns / 4 ? rise_ns : lost_ns) / 2;
}

/* Samples are ahead of slices, so a witness can speak while the latest slices still show only
 * noise. A start that does not count yet is taken back if the fault proves to be far above it. */
static void drop_false_start(const struct slow_link *state, struct rw_episodes *episodes,
                             double level_ns)
{
    const struct rw_span *current = &episodes->current;
    for (size_t i = 0; !episodes->counted.steps && current->steps && i < state->history.count;
         i++) {
        const struct moment *moment = &state->history.items[i];
        if (moment->number == current->first_slice && RISEN * moment->transfer_ns < level_ns)
            episodes->current = (struct rw_span){0};
    }
}

/* Adds the slowed slices to the episodes, and returns whether there were any. */
static bool charge(struct slow_link *state, struct rw_episodes *episodes, const struct present *now,
                   const struct rw_suspicion *suspicion)
{
    const struct moment *moments = state->history.items;
    size_t first = 0, end = state->history.count;
    while (first < end && moments[first].end_ns < suspicion->since_ns)
        first++;
    bool begins = !episodes->counted.steps && !episodes->current.steps;
    /* Where steps are long, a witness can speak before their median has followed. */
    if (begins && moments[end - 1].transfer_ns >= RISEN * now->transfer_ns)
        return false;
    if (begins && isnan(state->normal_ns))
        state->normal_ns = transfer_before(state, first);
    double lost_ns = fmin(suspicion->lost * now->step_ns, now->transfer_ns);
    bool certain = suspicion->witness == RW_BY_LIMIT || suspicion->witness == RW_BY_SPEED;
    double level_ns = threshold_ns(state, episodes, now, lost_ns, certain), values[HISTORY];
    if (!(level_ns > 0))
        return false;
    drop_false_start(state, episodes, level_ns);
    for (size_t i = first; i < end; i++) {
        values[i] = moments[i].transfer_ns;
        first += moments[i].number < episodes->counted.end_slice ||
                 moments[i].number < episodes->current.end_slice;
    }
    rw_strongest_stretch(values, level_ns, &first, &end);
    if (first >= end)
        return false;
    if (begins && isnan(state->normal_ns) && transfer_before(state, first) < level_ns)
        state->normal_ns = transfer_before(state, first);
    bool priced = !isnan(state->normal_ns) || suspicion->witness == RW_BY_ROUTES;
    uint64_t next = rw_episodes_begin(episodes, moments[first].number);
    for (const struct moment *moment = moments + first; moment < moments + end; moment++) {
        if (moment->number < next || isnan(moment->transfer_ns))
            continue;
        double cost_ns = isnan(state->normal_ns) ? moment->transfer_ns * lost_ns / now->transfer_ns
                                                 : fmax(0, moment->transfer_ns - state->normal_ns);
        struct rw_slice slice = {.number = moment->number,
                                 .end_ns = (int64_t)moment->ns,
                                 .first_step = moment->first_step,
                                 .steps = moment->steps};
        double steps = (double)moment->steps;
        rw_episodes_add(
            episodes, &slice, cost_ns * steps,
            (double[RW_EPISODE_SUMS]){[RW_LINK_TRANSFER_NS] = moment->transfer_ns * steps,
                                      [RW_LINK_PRICED_NS] = priced ? moment->ns : 0});
    }
    state->continued = episodes;
    state->charged = *suspicion;
    return true;
}

static void blame(struct slow_link *state, const struct present *now,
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

static void judge(struct slow_link *state, const struct present *now,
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
    struct present now = measure(state);
    struct rw_slow_route route = rw_judge_routes(&state->routes, &links->hosts, now.elapsed_ns);
    /* Several ranks can wait for the same slow message. */
    if (route.suspicion.witness)
        route.suspicion.lost =
            fmin(route.suspicion.lost,
                 now.transfer.share * (1 - route.suspicion.usual / route.suspicion.own));
    struct rw_episodes *continued = state->continued;
    state->continued = NULL;
    state->looks++;
    state->fresh = 0;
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
    if (!attempt->finished && state->fresh < LOOK_SLICES && fresh_ns(state) < LOOK_NS)
        return false;
    rw_net_hosts_weigh(&state->links.hosts);
    if (state->history.count >= RW_FEWEST_SLICES)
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
    state->normal_ns = NAN;
    return state;
}

static void destroy(void *pointer)
{
    struct slow_link *state = pointer;
    rw_net_hosts_clear(&state->links.hosts);
    rw_routes_clear(&state->routes);
    free(state->links.culprits.items);
    free(state->history.items);
    free(state);
}

const struct rw_detector rw_slow_link_detector = {.create = create,
                                                  .destroy = destroy,
                                                  .observe = observe,
                                                  .report = report,
                                                  .arrived = arrived,
                                                  .passed = passed,
                                                  .matched = matched};
