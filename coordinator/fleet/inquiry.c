#include "inquiry.h"

#include "lists.h"

#include <string.h>

/* A host is weighed at first as if the others that are blamed this steadily were known to be bad.
 * Else two bad hosts of four would hide each other. */
#define STEADY_BLAMES 3
#define STEADY_SHARE 0.75

#define MOST_PASSES 4

/* Below this chance a host is worth a look. */
#define DOUBTFUL 0.2

bool rw_could_show(const struct rw_result *result, enum rw_symptom symptom)
{
    if (result->launch->sweep != (symptom == RW_FAILED_PROBE))
        return false;
    return symptom == RW_HOT_GPU || symptom == RW_GPU_ERRORS ? result->gpus : result->judged;
}

static bool counts(const struct rw_fault *fault)
{
    return !fault->jobs_own && fault->severity >= RW_MEDIUM;
}

static void add_charge(struct rw_fleet_inquiry *inquiry, const struct rw_fleet_host *host,
                       const struct rw_result *result)
{
    const struct rw_fault *worst = NULL;
    for (const struct rw_fault *fault = result->faults; fault; fault = fault->next)
        if (fault->symptom == inquiry->symptom &&
            (!worst || counts(fault) > counts(worst) ||
             (counts(fault) == counts(worst) && fault->severity > worst->severity)))
            worst = fault;
    if (!worst)
        return;
    RW_VECTOR(int32_t) ranks = {0};
    for (const struct rw_fault *fault = result->faults; fault; fault = fault->next) {
        const char *list = fault->ranks;
        struct rw_rank_run run;
        while (fault->symptom == inquiry->symptom && counts(fault) == counts(worst) &&
               rw_ranks_next(&list, &run))
            for (int32_t rank = run.first; rank <= run.last && ranks.count < result->launch->ranks;)
                RW_PUSH(ranks, rank++);
    }
    char *list = rw_ranks_join(ranks.items, ranks.count);
    RW_PUSH(inquiry->charges,
            (struct rw_charge){host, result, worst, rw_arena_text(&inquiry->arena, list),
                               counts(worst), 0});
    inquiry->cases[host->index].charge_count++;
    free(list);
    free(ranks.items);
}

/* A job that blames all its hosts, or its only one, tells none from another. */
static void drop_blanket_charges(struct rw_fleet_inquiry *inquiry)
{
    uint32_t *blamed = rw_calloc(inquiry->records->launches.count + 1, sizeof(*blamed));
    struct rw_charge *charges = inquiry->charges.items;
    for (size_t i = 0; i < inquiry->charges.count; i++)
        blamed[charges[i].result->launch->index] += charges[i].counts;
    for (size_t i = 0; i < inquiry->charges.count; i++) {
        const struct rw_launch *launch = charges[i].result->launch;
        charges[i].counts &= blamed[launch->index] < launch->hosts;
    }
    free(blamed);
}

static void gather(struct rw_fleet_inquiry *inquiry)
{
    const struct rw_records *records = inquiry->records;
    for (size_t i = 0; i < records->hosts.count; i++) {
        const struct rw_fleet_host *host = records->hosts.items[i];
        inquiry->cases[i] = (struct rw_case){.host = host, .symptom = inquiry->symptom};
        for (size_t j = 0; j < host->results.count; j++)
            add_charge(inquiry, host, &host->results.items[j]);
    }
    if (rw_may_follow_rank(inquiry->symptom))
        drop_blanket_charges(inquiry);
    RW_RESERVE(inquiry->charges, 1);
    for (size_t i = 0, first = 0; i < records->hosts.count; i++) {
        struct rw_case *own = &inquiry->cases[i];
        own->charges = inquiry->charges.items + first;
        first += own->charge_count;
        for (size_t j = 0; j < own->host->results.count; j++)
            own->launches += rw_could_show(&own->host->results.items[j], inquiry->symptom);
        for (size_t j = 0; j < own->charge_count; j++)
            own->launches +=
                own->charges[j].counts && !rw_could_show(own->charges[j].result, inquiry->symptom);
    }
}

static void count_blames(struct rw_fleet_inquiry *inquiry)
{
    for (size_t i = 0; i < inquiry->records->hosts.count; i++) {
        struct rw_case *own = &inquiry->cases[i];
        own->blames = 0;
        for (size_t j = 0; j < own->charge_count; j++)
            own->blames += rw_is_evidence(&own->charges[j]);
        own->placings = rw_count_placings(own);
    }
}

static void set_steady_hosts_apart(struct rw_fleet_inquiry *inquiry)
{
    size_t hosts = inquiry->records->hosts.count, steady = 0, seen = 0;
    count_blames(inquiry);
    for (struct rw_case *own = inquiry->cases; own < inquiry->cases + hosts; own++) {
        own->apart = own->blames >= STEADY_BLAMES && own->blames >= STEADY_SHARE * own->launches &&
                     (own->placings > 1 || !rw_may_follow_rank(inquiry->symptom));
        steady += own->apart;
        seen += own->launches > 0;
    }
    for (size_t i = 0; 2 * steady > seen && i < hosts; i++)
        inquiry->cases[i].apart = false;
}

/* Returns whether that changes anything. */
static bool set_guilty_hosts_apart(struct rw_fleet_inquiry *inquiry)
{
    bool changed = false;
    for (size_t i = 0; i < inquiry->records->hosts.count; i++) {
        struct rw_case *own = &inquiry->cases[i];
        changed |= own->apart != own->guilty;
        own->apart = own->guilty;
    }
    return changed;
}

static bool is_doubtful(const struct rw_case *own)
{
    if (!rw_may_follow_rank(own->symptom) || 2 * own->blames >= own->launches ||
        own->chance <= DOUBTFUL || (own->placings == 1 && own->blames >= STEADY_BLAMES))
        return true;
    const struct rw_charge *end = own->charges + own->charge_count;
    return own->charge_count > 1 && !own->clean_jobs && rw_is_evidence(end - 1) &&
           rw_is_evidence(end - 2) && end[-2].result + 1 == end[-1].result;
}

static enum rw_status conclude(struct rw_case *own)
{
    if (!own->blames)
        return own->launches ? RW_HOST_HEALTHY : RW_HOST_UNJUDGED;
    if (rw_has_recovered(own))
        return own->guilty || own->was_guilty ? RW_HOST_RECOVERED : RW_HOST_HEALTHY;
    if (own->guilty)
        return RW_HOST_UNHEALTHY;
    return own->was_guilty || is_doubtful(own) ? RW_HOST_SUSPECT : RW_HOST_HEALTHY;
}

void rw_inquire(struct rw_fleet_inquiry *inquiry, const struct rw_records *records,
                enum rw_symptom symptom)
{
    *inquiry = (struct rw_fleet_inquiry){
        .records = records,
        .symptom = symptom,
        .cases = rw_calloc(records->hosts.count + 1, sizeof(struct rw_case))};
    gather(inquiry);
    rw_rank_rates_prepare(inquiry);
    set_steady_hosts_apart(inquiry);
    for (int pass = 0; pass < MOST_PASSES; pass++) {
        rw_rank_rates_update(inquiry);
        count_blames(inquiry);
        rw_weigh(inquiry);
        if (!set_guilty_hosts_apart(inquiry))
            break;
    }
    for (size_t i = 0; i < records->hosts.count; i++)
        inquiry->cases[i].status = conclude(&inquiry->cases[i]);
}

void rw_inquiry_clear(struct rw_fleet_inquiry *inquiry)
{
    rw_rank_rates_clear(inquiry);
    free(inquiry->cases);
    free(inquiry->charges.items);
    rw_arena_clear(&inquiry->arena);
}
