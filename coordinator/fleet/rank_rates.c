/* How often each rank number is blamed, wherever it runs. */
#include "chance.h"
#include "inquiry.h"
#include "lists.h"

#include <math.h>

/* A rank is said to be followed if chance does as much to one of a job's ranks no more often than
 * this. It accuses no host, and must allow for two runs of four ranks. */
#define BY_CHANCE 0.25

static bool is_comparison(const struct rw_launch *launch, bool charged)
{
    return !launch->sweep && (launch->judged || charged);
}

static uint32_t launches_of(const struct rw_fleet_inquiry *inquiry, uint64_t workload)
{
    return (uint32_t)(uintptr_t)rw_map_get(&inquiry->workloads, workload);
}

static void index_charge(struct rw_fleet_inquiry *inquiry, const struct rw_charge *charge)
{
    const char *list = charge->ranks;
    for (struct rw_rank_run run; rw_ranks_next(&list, &run);) {
        for (int32_t rank = run.first;
             rank <= run.last && (uint32_t)rank < charge->result->launch->ranks; rank++) {
            struct rw_rank_charges *own = rw_map_get(&inquiry->by_rank, rank);
            if (!own)
                rw_map_put(&inquiry->by_rank, rank, own = rw_calloc(1, sizeof(*own)));
            own->rank = rank;
            RW_PUSH(own->charges, charge);
        }
    }
}

void rw_rank_rates_prepare(struct rw_fleet_inquiry *inquiry)
{
    const struct rw_records *records = inquiry->records;
    if (!rw_may_follow_rank(inquiry->symptom))
        return;
    inquiry->compared = rw_calloc(records->launches.count + 1, sizeof(bool));
    for (size_t i = 0; i < inquiry->charges.count; i++) {
        index_charge(inquiry, &inquiry->charges.items[i]);
        inquiry->compared[inquiry->charges.items[i].result->launch->index] = true;
    }
    uint32_t most = 0;
    for (size_t i = 0; i < records->launches.count; i++)
        most = rw_max(most, records->launches.items[i]->ranks);
    inquiry->larger = rw_calloc(most + 1, sizeof(uint32_t));
    for (size_t i = 0; i < records->launches.count; i++) {
        const struct rw_launch *launch = records->launches.items[i];
        inquiry->compared[i] = is_comparison(launch, inquiry->compared[i]) && launch->ranks;
        if (!inquiry->compared[i])
            continue;
        inquiry->larger[launch->ranks - 1]++;
        rw_map_put(&inquiry->workloads, launch->workload,
                   (void *)(uintptr_t)(launches_of(inquiry, launch->workload) + 1));
    }
    for (uint32_t rank = most; rank > 0; rank--)
        inquiry->larger[rank - 1] += inquiry->larger[rank];
}

/* The share of the launches in which this rank was blamed while it was on another host: among all,
 * or among those of the same workload if that is more. */
static double rate_elsewhere(const struct rw_fleet_inquiry *inquiry, const struct rw_charge *charge,
                             const struct rw_rank_charges *rank)
{
    uint64_t workload = charge->result->launch->workload;
    double launches[2] = {inquiry->larger[rank->rank], launches_of(inquiry, workload)};
    double blames[2] = {0, 0};
    for (size_t i = 0; i < rank->charges.count; i++) {
        const struct rw_charge *other = rank->charges.items[i];
        if (other->host == charge->host)
            continue;
        bool like = other->result->launch->workload == workload;
        bool apart = inquiry->cases[other->host->index].apart;
        blames[0] += !apart;
        blames[1] += !apart && like;
        launches[0] -= apart;
        launches[1] -= apart && like;
    }
    if (blames[0] == 0)
        return 0;
    for (size_t i = 0; i < charge->host->results.count; i++) {
        const struct rw_result *result = &charge->host->results.items[i];
        if (inquiry->compared[result->launch->index] && rw_ranks_have(result->ranks, rank->rank)) {
            launches[0]--;
            launches[1] -= result->launch->workload == workload;
        }
    }
    return fmin(1, fmax(blames[0] / fmax(1, launches[0]), blames[1] / fmax(1, launches[1])));
}

/* Ranks explain a charge only as well as the least often blamed of them. `known` keeps the rates.
 */
static double least_rate(const struct rw_fleet_inquiry *inquiry, const struct rw_charge *charge,
                         struct rw_map *known)
{
    const char *list = charge->ranks;
    double least = *list ? 1 : 0;
    for (struct rw_rank_run run; rw_ranks_next(&list, &run);) {
        for (int32_t rank = run.first; rank <= run.last && least > 0; rank++) {
            const struct rw_rank_charges *own = rw_map_get(&inquiry->by_rank, rank);
            uint64_t key =
                rw_mix(rw_mix(charge->result->launch->workload, charge->host->index), rank);
            double *rate = rw_map_get(known, key);
            if (!rate) {
                rw_map_put(known, key, rate = rw_calloc(1, sizeof(*rate)));
                *rate = own ? rate_elsewhere(inquiry, charge, own) : 0;
            }
            least = fmin(least, *rate);
        }
    }
    return least;
}

void rw_rank_rates_update(struct rw_fleet_inquiry *inquiry)
{
    struct rw_map known = {0};
    for (size_t i = 0; inquiry->compared && i < inquiry->charges.count; i++)
        if (inquiry->charges.items[i].counts)
            inquiry->charges.items[i].rank_rate =
                least_rate(inquiry, &inquiry->charges.items[i], &known);
    rw_map_clear(&known, free);
}

/* Among the launches of one workload, or with NULL among all. */
static bool judge_among(const struct rw_fleet_inquiry *inquiry, const struct rw_rank_charges *rank,
                        const struct rw_launch *like, struct rw_rank_record *record)
{
    *record = (struct rw_rank_record){.rank = rank->rank};
    struct rw_map hosts = {0}, workloads = {0};
    uint32_t fewest = UINT32_MAX, apart = 0;
    for (size_t i = 0; i < rank->charges.count; i++) {
        const struct rw_charge *charge = rank->charges.items[i];
        const struct rw_launch *launch = charge->result->launch;
        if (like && launch->workload != like->workload)
            continue;
        if (!rw_map_get(&workloads, launch->workload))
            record->launches += launches_of(inquiry, launch->workload);
        rw_map_put(&workloads, launch->workload, &workloads);
        if (inquiry->cases[charge->host->index].apart) {
            apart++;
            continue;
        }
        rw_map_put(&hosts, charge->host->index, &hosts);
        record->blames++;
        fewest = rw_min(fewest, launch->ranks);
        if (!record->latest || launch->index > record->latest->launch->index)
            record->latest = charge->fault;
    }
    record->hosts = (uint32_t)hosts.count;
    /* A workload that ran once has a rate of 1 whatever it blamed. */
    if (workloads.count > 1)
        record->launches = inquiry->larger[rank->rank];
    rw_map_clear(&hosts, NULL);
    rw_map_clear(&workloads, NULL);
    uint32_t trials = record->launches - apart, hits = record->blames;
    record->blames += apart;
    if (record->hosts < 2 || 2 * hits < trials)
        return false;
    struct rw_odds odds;
    rw_odds_init(&odds);
    for (uint32_t i = 0; i < trials; i++)
        rw_odds_add(&odds, 1.0 / fewest);
    return fewest * rw_odds_of_at_least(&odds, hits) <= BY_CHANCE;
}

bool rw_judge_rank(const struct rw_fleet_inquiry *inquiry, const struct rw_rank_charges *rank,
                   struct rw_rank_record *record)
{
    bool followed = judge_among(inquiry, rank, NULL, record);
    struct rw_map tried = {0};
    for (size_t i = 0; !followed && i < rank->charges.count; i++) {
        const struct rw_launch *launch = rank->charges.items[i]->result->launch;
        if (launches_of(inquiry, launch->workload) > 1 && !rw_map_get(&tried, launch->workload))
            followed = judge_among(inquiry, rank, launch, record);
        rw_map_put(&tried, launch->workload, &tried);
    }
    rw_map_clear(&tried, NULL);
    return followed;
}

static void release(void *rank)
{
    free(((struct rw_rank_charges *)rank)->charges.items);
    free(rank);
}

void rw_rank_rates_clear(struct rw_fleet_inquiry *inquiry)
{
    rw_map_clear(&inquiry->by_rank, release);
    rw_map_clear(&inquiry->workloads, NULL);
    free(inquiry->compared);
    free(inquiry->larger);
}
