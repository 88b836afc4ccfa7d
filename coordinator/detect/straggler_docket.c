#include "straggler_docket.h"

#include <math.h>
#include <string.h>

/* Each price takes a few replays. The worst culprits come first. */
#define MAX_PRICED 8

/* Of the excess, which the replay must take away to give a price. */
#define EXPLAINS 0.5

struct host {
    size_t size; /* in ranks */
    struct rw_culprit named;
};

static void add_rank(const struct rw_docket *docket, struct rw_culprit *culprit, int32_t rank)
{
    const struct rw_suspect *suspect = &docket->state->suspects[rank];
    const struct rw_span *span = rw_episodes_told(&suspect->episodes, &docket->attempt->window);
    RW_PUSH(culprit->ranks, rank);
    if (culprit->lead && !(span->cost_ns > culprit->span->cost_ns))
        return;
    culprit->lead = docket->attempt->ranks[rank];
    culprit->suspect = suspect;
    culprit->span = span;
}

static int compare_culprits(const void *left, const void *right)
{
    const struct rw_culprit *a = left, *b = right;
    if (a->span->cost_ns != b->span->cost_ns)
        return a->span->cost_ns < b->span->cost_ns ? 1 : -1;
    return a->lead->rank - b->lead->rank;
}

void rw_gather_culprits(struct rw_docket *docket, struct rw_culprit *culprits)
{
    const struct rw_attempt *attempt = docket->attempt;
    struct rw_map hosts = {0};
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        if (!attempt->ranks[rank])
            continue;
        uint64_t key = rw_mix_text(0, attempt->ranks[rank]->host);
        struct host *host = rw_map_get(&hosts, key);
        if (!host)
            rw_map_put(&hosts, key, host = rw_calloc(1, sizeof(*host)));
        host->size++;
        if (docket->named[rank])
            add_rank(docket, &host->named, (int32_t)rank);
    }
    size_t cursor = 0;
    for (struct host *host; (host = rw_map_next(&hosts, &cursor));) {
        if (host->named.ranks.count == host->size) {
            culprits[docket->count++] = host->named;
            continue;
        }
        for (size_t i = 0; i < host->named.ranks.count; i++)
            add_rank(docket, &culprits[docket->count++], host->named.ranks.items[i]);
        free(host->named.ranks.items);
    }
    rw_map_clear(&hosts, free);
    qsort(culprits, docket->count, sizeof(*culprits), compare_culprits);
}

/* With several culprits, each costs what it would if it were the only one: fixing one of two that
 * are equally slow gains nothing, yet both are faults. */
const char *rw_price_culprit(struct rw_docket *docket, const struct rw_culprit *culprit,
                             double held, Rw__Finding *finding)
{
    if (docket->priced++ >= MAX_PRICED)
        return "";
    const struct rw_pricer *pricer = docket->pricer;
    const struct rw_episodes *episodes = &culprit->suspect->episodes;
    const struct rw_window *window = &docket->attempt->window;
    size_t size = docket->attempt->world_size;
    bool *own = rw_calloc(2, size), *others = memcpy(own + size, docket->named, size);
    for (size_t i = 0; i < culprit->ranks.count; i++) {
        own[culprit->ranks.items[i]] = true;
        others[culprit->ranks.items[i]] = false;
    }
    struct rw_scope scope = rw_scope_of(episodes, window);
    scope.ranks = own;
    struct rw_outcome without = rw_replay_with(
        pricer, scope, &(struct rw_what_if){.culprits = docket->named, .fixed = own});
    double alone = rw_replay_with(pricer, scope, NULL).ns / without.ns, speedup = alone;
    if (docket->count > 1)
        speedup =
            rw_replay_with(pricer, scope,
                           &(struct rw_what_if){.culprits = docket->named, .fixed = others})
                .ns /
            rw_replay_with(pricer, scope,
                           &(struct rw_what_if){.culprits = docket->named, .fixed = docket->named})
                .ns;
    free(own);

    const struct rw_span *span =
        rw_episodes_ongoing(episodes, window) ? rw_episodes_latest(episodes) : culprit->span;
    if (!(without.lost >=
          EXPLAINS * held * span->cost_ns / (double)(span->end_ns - span->begin_ns)))
        return "";
    if (!rw_episodes_ongoing(episodes, window)) {
        rw_draft_metric(docket->draft, finding, "speedup_while_slow", speedup);
        double share = rw_episodes_steady(episodes)
                           ? span->ns / (double)window->total_ns
                           : held * rw_episodes_share(episodes, window) / without.lost;
        rw_set_price(finding, rw_speedup_over_run(speedup, share));
        return "";
    }
    rw_set_price(finding, speedup);
    if (docket->count == 1 || alone - 1 >= (speedup - 1) / 2)
        return "";
    rw_draft_metric(docket->draft, finding, "speedup_if_fixed_alone", fmax(1, alone));
    return " Other stragglers hide its cost: the job gains only once they are fixed too.";
}
