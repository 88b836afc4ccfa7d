/* Finds slow links from the job's own calls. A *route* is the calls of one kind and size in one
 * group, or those in which one rank receives from the same peers. Routes that differ only in their
 * hosts should take equally long. */
#include "slow_link.h"

#include <math.h>
#include <string.h>

/* Smaller calls measure the scheduler as much as the link. */
#define BULK_BYTES 16384

/* A smaller message can be in the receiver's buffer before a late receiver asks for it. */
#define UNBUFFERED_BYTES (1 << 18)

#define MAX_OPERATIONS 16
#define ROUTES_PER_RANK 16
#define MEMBERS_PER_RANK 64

#define KEPT_CALLS 9
#define FEWEST_CALLS 5

/* Two thirds of a slow route's calls take this many times as long as its like. Routes that share
 * links with other traffic differ by less. */
#define SLOWER 2
#define SLOW_QUANTILE 0.3

/* A route within this factor of its like clears its hosts. */
#define ALIKE 1.3

/* What is left of the count of calls after each look. */
#define KEPT 0.5

#define WAY(way) (1U << (way))
#define BOTH_WAYS (WAY(RW_OUT) | WAY(RW_IN))

struct member {
    uint32_t host;
    uint8_t may_slow; /* the ways in which its link can hold the call up */
    uint8_t must_slow;
};

struct rw_route {
    uint64_t kind;
    size_t number;
    char *label;
    struct rw_recent times; /* no less than the clocks' bound */
    struct rw_recent least; /* less that bound */
    double calls;           /* fades */
    double typical_ns;
    size_t count;
    struct member members[];
};

/* Of one host's link. */
struct count {
    uint32_t routes; /* that are slow */
    uint32_t slow[RW_WAYS];
    bool cleared[RW_WAYS];
};

struct tally {
    struct count *counts; /* by host */
    uint32_t slow_routes;
    double ranks_per_host;
    double most_lost_ns;
    const struct rw_route *slowest;
    struct rw_suspicion suspicion;
};

/* Four to each doubling. */
static uint64_t size_class(uint64_t bytes)
{
    int shift = 61 - __builtin_clzll(bytes | 4);
    return (uint64_t)shift << 3 | bytes >> shift;
}

static int by_host(const void *left, const void *right)
{
    const struct member *a = left, *b = right;
    return (a->host > b->host) - (a->host < b->host);
}

/* Leaves one for each host, and returns their number. */
static size_t merge_members(struct member *members, size_t count)
{
    qsort(members, count, sizeof(*members), by_host);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (!kept || members[kept - 1].host != members[i].host)
            members[kept++] = members[i];
        members[kept - 1].may_slow |= members[i].may_slow;
        members[kept - 1].must_slow |= members[i].must_slow;
    }
    return kept;
}

static bool has_room(const struct rw_routes *routes, const struct rw_attempt *attempt)
{
    return routes->list.count < (size_t)ROUTES_PER_RANK * attempt->world_size &&
           routes->members < (size_t)MEMBERS_PER_RANK * attempt->world_size;
}

static struct rw_route *add_route(struct rw_routes *routes, uint64_t key, uint64_t kind,
                                  const struct member *members, size_t count)
{
    struct rw_route *route = rw_calloc(1, sizeof(*route) + count * sizeof(*members));
    route->kind = rw_mix(kind, count);
    route->number = routes->list.count;
    route->count = count;
    memcpy(route->members, members, count * sizeof(*members));
    routes->members += count;
    RW_PUSH(routes->list, route);
    rw_map_put(&routes->index, key, route);
    return route;
}

static void add_call(struct rw_route *route, double ns, int64_t error_ns)
{
    rw_recent_add(&route->times, KEPT_CALLS, fmax(ns, (double)error_ns));
    rw_recent_add(&route->least, KEPT_CALLS, ns - (double)error_ns);
    route->calls++;
}

static const struct rw_net_host *named_host(const struct rw_net_hosts *hosts,
                                            const struct rw_attempt *attempt, int32_t rank)
{
    const struct rw_net_host *host =
        (uint32_t)rank < attempt->world_size ? hosts->of_rank[rank] : NULL;
    return host && !host->unnamed ? host : NULL;
}

/* Returns their number, or 0 if any is not known. */
static size_t list_members(const struct rw_net_hosts *hosts, const struct rw_attempt *attempt,
                           const struct rw_group *group, struct member *members)
{
    const int32_t *run = group->runs.items;
    int32_t in_run = 0;
    for (uint32_t place = 0; place < group->size; place++) {
        if (run && in_run == run[1]) {
            run += 3;
            in_run = 0;
        }
        int32_t rank = run ? run[0] + in_run++ * run[2] : rw_group_rank(group, (int32_t)place);
        const struct rw_net_host *host = named_host(hosts, attempt, rank);
        if (!host)
            return 0;
        members[place] = (struct member){host->index, BOTH_WAYS, BOTH_WAYS};
    }
    return merge_members(members, group->size);
}

void rw_routes_add_collective(struct rw_routes *routes, const struct rw_net_hosts *hosts,
                              const struct rw_attempt *attempt, const struct rw_match *match)
{
    /* A non-blocking call's time depends on the work that is done meanwhile. */
    if (match->first_bytes < BULK_BYTES || match->size == attempt->world_size || match->size < 2 ||
        match->nonblocking || match->enqueued || match->attended < match->size ||
        !rw_match_synchronises(match) || !match->group->series)
        return;
    uint64_t kind = rw_mix(rw_mix(match->op, match->size), size_class(match->first_bytes));
    uint64_t key = rw_mix(kind, match->group->signature);
    struct rw_route *route = rw_map_get(&routes->index, key);
    if (!route && has_room(routes, attempt)) {
        struct member *members = rw_calloc(match->size, sizeof(*members));
        size_t count = list_members(hosts, attempt, match->group, members);
        /* Within a host, only GPUs have links of their own. */
        if (count > 1 || (count == 1 && attempt->device_timed)) {
            route = add_route(routes, key, kind, members, count);
            route->label = rw_format("%s of %s on ranks %s", rw_ops[match->op].name,
                                     rw_say_bytes((double)match->first_bytes).text,
                                     rw_series_members(match->group->series).text);
        }
        free(members);
    }
    if (route)
        add_call(route, rw_match_flight_ns(match), match->error_ns);
}

void rw_routes_add_messages(struct rw_routes *routes, const struct rw_net_hosts *hosts,
                            const struct rw_attempt *attempt, const struct rw_passage *passage)
{
    const struct rw_net_host *own = named_host(hosts, attempt, passage->rank->rank);
    if (!own || !passage->known || passage->count > MAX_OPERATIONS)
        return;
    struct member members[2 * MAX_OPERATIONS];
    size_t count = 0;
    uint64_t kind = 0, key = 0, received = 0;
    int64_t error_ns = 0;
    for (size_t i = 0; i < passage->count; i++) {
        const struct rw_call *call = &passage->operations[i];
        if (!call->match || call->match->op != RW_OP_SEND || call->kind == RW_KIND_START)
            return;
        if (call->bytes < BULK_BYTES)
            continue;
        bool receives = call->op == RW_OP_RECV;
        const struct rw_net_host *peer = named_host(
            hosts, attempt, rw_group_rank(call->match->group, call->match->ends[!receives]));
        if (!peer)
            return;
        /* Added, as the order of a call's operations can change. */
        uint64_t part = rw_mix(rw_mix(call->op, peer == own), size_class(call->bytes));
        kind += part;
        key += rw_mix(part, peer->index);
        if (peer == own)
            continue;
        /* A send can end as soon as its data is in a buffer. */
        unsigned near = WAY(receives ? RW_IN : RW_OUT), far = BOTH_WAYS & ~near;
        members[count++] = (struct member){own->index, near, receives ? near : 0};
        members[count++] = (struct member){peer->index, far, receives ? far : 0};
        received += receives ? call->bytes : 0;
        error_ns = rw_max(error_ns, call->match->error_ns);
    }
    if (!received)
        return;
    key = rw_mix(key, passage->rank->rank);
    struct rw_route *route = rw_map_get(&routes->index, key);
    if (!route && has_room(routes, attempt)) {
        route = add_route(routes, key, kind, members, merge_members(members, count));
        route->label = rw_format("messages of %s to rank %d", rw_say_bytes((double)received).text,
                                 passage->rank->rank);
    }
    if (route && (received >= UNBUFFERED_BYTES || passage->ready_ns > passage->begin_ns))
        add_call(route, (double)(passage->end_ns - passage->ready_ns), error_ns);
}

static int by_kind_and_time(const void *left, const void *right)
{
    const struct rw_route *a = *(struct rw_route *const *)left;
    const struct rw_route *b = *(struct rw_route *const *)right;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    if (a->typical_ns != b->typical_ns)
        return a->typical_ns < b->typical_ns ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

static void count_members(struct tally *tally, const struct rw_route *route, bool slow)
{
    for (size_t i = 0; i < route->count; i++) {
        const struct member *member = &route->members[i];
        struct count *count = &tally->counts[member->host];
        count->routes += slow;
        for (int way = 0; way < RW_WAYS; way++) {
            count->slow[way] += slow && member->may_slow & WAY(way);
            count->cleared[way] |= !slow && member->must_slow & WAY(way);
        }
    }
}

/* The routes are alike, and the quickest is first. Those of a host's different ranks run side by
 * side, and those of one rank in turn. */
static void compare_routes(struct tally *tally, struct rw_route *const *like, size_t count,
                           double faded_ns)
{
    double usual_ns = like[(count - 1) / 2]->typical_ns, lost_ns = 0, sum_ns = 0;
    for (size_t i = count / 2; i < count; i++) {
        const struct rw_route *route = like[i];
        double own_lost_ns = (route->typical_ns - usual_ns) * route->calls;
        if (own_lost_ns < RW_LEAST_LINK_COST / 4 * faded_ns ||
            rw_recent_quantile(&route->least, 1, SLOW_QUANTILE) < SLOWER * usual_ns)
            continue;
        count_members(tally, route, true);
        tally->slow_routes++;
        lost_ns = fmax(lost_ns, own_lost_ns);
        sum_ns += own_lost_ns;
        if (own_lost_ns > tally->most_lost_ns) {
            tally->most_lost_ns = own_lost_ns;
            tally->slowest = route;
            tally->suspicion.own = route->typical_ns;
            tally->suspicion.usual = usual_ns;
        }
    }
    tally->suspicion.lost += fmax(lost_ns, sum_ns / tally->ranks_per_host) / faded_ns;
    for (size_t i = 0; lost_ns > 0 && i < count && like[i]->typical_ns <= ALIKE * usual_ns; i++)
        count_members(tally, like[i], false);
}

/* The one host that is on all slow routes and on no quick one. */
static const struct rw_net_host *common_host(struct tally *tally, const struct rw_net_hosts *hosts)
{
    const struct rw_net_host *found = NULL;
    for (size_t i = 0; i < tally->slowest->count; i++) {
        const struct rw_net_host *host = hosts->list.items[tally->slowest->members[i].host];
        const struct count *count = &tally->counts[host->index];
        bool ways[RW_WAYS];
        for (int way = 0; way < RW_WAYS; way++)
            ways[way] = count->slow[way] == tally->slow_routes && !count->cleared[way];
        /* One that is slow both ways can be the sender of some routes and the receiver of others.
         */
        bool both = count->routes == tally->slow_routes && count->slow[RW_OUT] &&
                    count->slow[RW_IN] && !count->cleared[RW_OUT] && !count->cleared[RW_IN];
        if (!ways[RW_OUT] && !ways[RW_IN] && !both)
            continue;
        if (found)
            return NULL;
        found = host;
        tally->suspicion.ways[RW_OUT] = ways[RW_OUT] || both;
        tally->suspicion.ways[RW_IN] = ways[RW_IN] || both;
    }
    return found;
}

static struct rw_slow_route conclude(struct tally *tally, const struct rw_net_hosts *hosts)
{
    if (!tally->slowest || tally->suspicion.lost < RW_LEAST_LINK_COST)
        return (struct rw_slow_route){0};
    /* Ranks that wait for a core are slow to transfer as well. */
    for (size_t i = 0; i < tally->slowest->count; i++)
        if (hosts->list.items[tally->slowest->members[i].host]->crowded)
            return (struct rw_slow_route){0};
    const struct rw_net_host *host = common_host(tally, hosts);
    bool inside = tally->slowest->count == 1;
    tally->suspicion.witness = RW_BY_ROUTES;
    tally->suspicion.link = host && !inside ? host->main : NULL;
    return (struct rw_slow_route){tally->suspicion, host, tally->slowest->label};
}

struct rw_slow_route rw_judge_routes(struct rw_routes *routes, const struct rw_net_hosts *hosts,
                                     double elapsed_ns)
{
    routes->faded_ns = KEPT * routes->faded_ns + elapsed_ns;
    if (routes->list.count < 2)
        return (struct rw_slow_route){0};
    struct rw_route **used = rw_calloc(routes->list.count, sizeof(struct rw_route *));
    size_t count = 0;
    for (size_t i = 0; i < routes->list.count; i++) {
        struct rw_route *route = routes->list.items[i];
        route->typical_ns = rw_recent_quantile(&route->times, FEWEST_CALLS, 0.5);
        if (route->typical_ns > 0 && route->calls >= KEPT)
            used[count++] = route;
    }
    qsort(used, count, sizeof(struct rw_route *), by_kind_and_time);
    struct tally tally = {.counts = rw_calloc(hosts->list.count, sizeof(*tally.counts)),
                          .ranks_per_host = (double)hosts->ranks / (double)hosts->list.count};
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && used[end]->kind == used[first]->kind)
            end++;
        compare_routes(&tally, used + first, end - first, routes->faded_ns);
    }
    struct rw_slow_route slow = conclude(&tally, hosts);
    for (size_t i = 0; i < routes->list.count; i++)
        routes->list.items[i]->calls *= KEPT;
    free(tally.counts);
    free(used);
    return slow;
}

void rw_routes_clear(struct rw_routes *routes)
{
    for (size_t i = 0; i < routes->list.count; i++) {
        free(routes->list.items[i]->label);
        free(routes->list.items[i]);
    }
    free(routes->list.items);
    rw_map_clear(&routes->index, NULL);
}
