/* Ranks the hosts by the inquiries into all symptoms. */

#include "tell.h"

#include <math.h>
#include <string.h>

/* A writer's clock can be this far ahead of the reader's. */
#define AHEAD_S 86400

/* So many of the first hosts list their latest runs, with few of the sweeps that they passed. */
#define HOSTS_WITH_RUNS 64
#define MOST_RUNS 14
#define MOST_PASSED_SWEEPS 3
#define MOST_RANKS 32

struct standing {
    const struct rw_fleet_host *host;
    const struct rw_case *cases[RW_SYMPTOM_COUNT];
    const struct rw_case *lead; /* that decides its status */
    Rw__HostHistory *history;
};

static int compare_cases(const struct rw_case *a, const struct rw_case *b)
{
    if (a->status != b->status)
        return a->status < b->status ? -1 : 1;
    if (rw_evidence_of(a) != rw_evidence_of(b))
        return rw_evidence_of(a) > rw_evidence_of(b) ? -1 : 1;
    return (a->blames < b->blames) - (a->blames > b->blames);
}

static int compare_standings(const void *left, const void *right)
{
    const struct standing *a = left, *b = right;
    int order = compare_cases(a->lead, b->lead);
    return order ? order : strverscmp(a->host->name, b->host->name);
}

/* The charge of this launch that says most against the host, or NULL. */
static const struct rw_charge *charge_in(const struct standing *standing,
                                         const struct rw_result *result, size_t *cursors)
{
    const struct rw_charge *worst = NULL;
    for (int symptom = 0; symptom < RW_SYMPTOM_COUNT; symptom++) {
        const struct rw_case *own = standing->cases[symptom];
        if (cursors[symptom] == own->charge_count ||
            own->charges[cursors[symptom]].result != result)
            continue;
        const struct rw_charge *charge = &own->charges[cursors[symptom]++];
        worst = worst && rw_is_evidence(worst) ? worst : charge;
    }
    return worst;
}

static void add_run(Rw__HostHistory *history, const struct rw_result *result,
                    const struct rw_charge *charge, struct rw_draft *draft)
{
    Rw__HostRun *run = rw_draft_message(draft, &rw__host_run__descriptor);
    run->id = rw_draft_text(draft, "%s", result->launch->id);
    run->sweep = result->launch->sweep;
    run->ended_unix_s = result->launch->ended_unix_s;
    run->outcome = rw_draft_text(draft, charge ? rw_is_evidence(charge) ? "blamed" : "excused"
                                        : result->judged ? "clean"
                                                         : "unjudged");
    if (*result->ranks)
        run->ranks = rw_draft_text(draft, "%s", charge ? charge->ranks : result->ranks);
    run->finding = charge ? rw_draft_text(draft, "%s", charge->fault->title) : NULL;
    RW_APPEND(draft, history, runs, run);
}

/* The indexes of the results to list, the newest first. Returns their number. */
static size_t choose_runs(const struct rw_fleet_host *host, size_t chosen[MOST_RUNS])
{
    size_t count = 0, passed = 0;
    for (size_t i = host->results.count; i-- > 0 && count < MOST_RUNS;) {
        const struct rw_result *result = &host->results.items[i];
        if (!result->launch->sweep || result->faults || passed++ < MOST_PASSED_SWEEPS)
            chosen[count++] = i;
    }
    return count;
}

static void tell_runs(const struct standing *standing, bool listed, struct rw_draft *draft)
{
    Rw__HostHistory *history = standing->history;
    size_t cursors[RW_SYMPTOM_COUNT] = {0}, chosen[MOST_RUNS];
    size_t left = listed ? choose_runs(standing->host, chosen) : 0;
    for (size_t i = 0; i < standing->host->results.count; i++) {
        const struct rw_result *result = &standing->host->results.items[i];
        const struct rw_charge *charge = charge_in(standing, result, cursors);
        bool sweep = result->launch->sweep, blamed = charge && rw_is_evidence(charge);
        ++*(sweep ? &history->sweeps : &history->jobs);
        *(sweep ? &history->failed_sweeps : &history->blamed_jobs) += blamed;
        history->last_seen_unix_s = result->launch->ended_unix_s;
        if (blamed)
            RW_SET(history, last_blamed_unix_s, result->launch->ended_unix_s);
        for (const struct rw_fault *fault = result->faults; blamed && fault; fault = fault->next)
            if (!fault->jobs_own && !isnan(fault->lost_rank_s))
                history->lost_rank_hours += fault->lost_rank_s / 3600;
        if (left && chosen[left - 1] == i) {
            add_run(history, result, charge, draft);
            left--;
        }
    }
}

static const char *what_it_follows(const struct rw_case *own)
{
    if (own->guilty || own->status == RW_HOST_RECOVERED)
        return "host";
    if (own->status == RW_HOST_SUSPECT)
        return "unknown";
    for (size_t i = 0; i < own->charge_count; i++)
        if (own->charges[i].counts && rw_follows_rank(&own->charges[i]))
            return "rank";
    return NULL;
}

static void tell_host(struct standing *standing, bool with_runs, struct rw_draft *draft)
{
    const struct rw_case *lead = standing->lead;
    int64_t now_unix_s = draft->report->fleet->to_unix_s;
    Rw__HostReport *host = rw_draft_message(draft, &rw__host_report__descriptor);
    Rw__HostHistory *history = rw_draft_message(draft, &rw__host_history__descriptor);
    RW_APPEND(draft, draft->report, hosts, host);
    host->name = rw_draft_copy(draft, standing->host->name);
    host->history = standing->history = history;
    history->status = rw_draft_copy(draft, rw_status_names[lead->status]);
    history->follows = rw_draft_copy(draft, what_it_follows(lead));
    history->evidence = rw_evidence_of(lead);
    history->cause =
        lead->status < RW_HOST_HEALTHY ? rw_draft_copy(draft, rw_cause_of_case(lead)) : NULL;
    history->trend = rw_draft_copy(draft, rw_trend_of_case(lead));
    history->description = rw_describe_case(lead, now_unix_s, draft);
    history->suggestion = rw_advise_on_case(lead, draft);
    tell_runs(standing, with_runs, draft);
    rw_tell_figures(standing->host, history, draft);
    for (int symptom = 0; symptom < RW_SYMPTOM_COUNT; symptom++)
        if (standing->cases[symptom]->status == RW_HOST_UNHEALTHY)
            rw_accuse(standing->cases[symptom], now_unix_s, draft);
}

/* Worst first, and otherwise as the hosts are ranked. */
static void sort_findings(struct rw_draft *draft)
{
    Rw__Report *report = draft->report;
    Rw__Finding **unsorted =
        rw_arena_copy(&draft->arena, report->findings, report->n_findings * sizeof(void *));
    size_t sorted = 0;
    for (int severity = RW_CRITICAL; severity >= RW_LOW; severity--)
        for (size_t i = 0; i < report->n_findings; i++)
            if (rw_severity_parse(unsorted[i]->severity) == severity)
                report->findings[sorted++] = unsorted[i];
}

static int compare_ranks(const void *left, const void *right)
{
    const Rw__FleetRank *a = *(Rw__FleetRank *const *)left, *b = *(Rw__FleetRank *const *)right;
    if (a->blamed_jobs != b->blamed_jobs)
        return a->blamed_jobs < b->blamed_jobs ? 1 : -1;
    return a->rank != b->rank ? a->rank - b->rank : strcmp(a->kind, b->kind);
}

static struct standing stand(const struct rw_fleet_host *host,
                             const struct rw_fleet_inquiry *inquiries)
{
    struct standing standing = {.host = host, .lead = &inquiries[RW_SLOW].cases[host->index]};
    for (int symptom = 0; symptom < RW_SYMPTOM_COUNT; symptom++) {
        const struct rw_case *own = &inquiries[symptom].cases[host->index];
        standing.cases[symptom] = own;
        /* A GPU with no error says nothing of the rest of its host. */
        bool telling = own->charge_count || (symptom != RW_HOT_GPU && symptom != RW_GPU_ERRORS);
        int order = compare_cases(own, standing.lead);
        if (telling &&
            (order < 0 || (order == 0 && own->charge_count > standing.lead->charge_count)))
            standing.lead = own;
    }
    return standing;
}

static void judge_fleet(const struct rw_records *records, int64_t from_unix_s, int64_t to_unix_s,
                        struct rw_draft *draft)
{
    Rw__FleetReport *fleet = rw_draft_message(draft, &rw__fleet_report__descriptor);
    draft->report->fleet = fleet;
    fleet->from_unix_s = from_unix_s;
    fleet->to_unix_s = to_unix_s;
    if (records->last_job_unix_s)
        RW_SET(fleet, last_job_unix_s, records->last_job_unix_s);
    if (records->last_judging_sweep_unix_s)
        RW_SET(fleet, last_sweep_unix_s, records->last_judging_sweep_unix_s);

    struct rw_fleet_inquiry inquiries[RW_SYMPTOM_COUNT];
    for (int symptom = 0; symptom < RW_SYMPTOM_COUNT; symptom++) {
        rw_inquire(&inquiries[symptom], records, symptom);
        rw_tell_ranks(&inquiries[symptom], draft);
    }
    if (fleet->n_slow_ranks)
        qsort(fleet->slow_ranks, fleet->n_slow_ranks, sizeof(void *), compare_ranks);
    fleet->n_slow_ranks = rw_min((int64_t)fleet->n_slow_ranks, MOST_RANKS);

    size_t count = records->hosts.count;
    struct standing *standings = rw_calloc(count + 1, sizeof(*standings));
    bool *unhealthy = rw_calloc(count + 1, sizeof(*unhealthy));
    for (size_t i = 0; i < count; i++) {
        standings[i] = stand(records->hosts.items[i], inquiries);
        unhealthy[i] = standings[i].lead->status == RW_HOST_UNHEALTHY;
    }
    qsort(standings, count, sizeof(*standings), compare_standings);
    for (size_t i = 0; i < count; i++)
        tell_host(&standings[i], i < HOSTS_WITH_RUNS, draft);
    sort_findings(draft);
    rw_tell_totals(records, unhealthy, draft);
    rw_conclude_fleet(records, draft);

    free(standings);
    free(unhealthy);
    for (int symptom = 0; symptom < RW_SYMPTOM_COUNT; symptom++)
        rw_inquiry_clear(&inquiries[symptom]);
}

bool rw_fleet_report(const char *state, int64_t since_s, int64_t now_unix_s, struct rw_draft *draft,
                     struct rw_fleet_error *error)
{
    struct rw_records records;
    int64_t from_unix_s = now_unix_s - since_s;
    bool read = rw_records_read(&records, state, from_unix_s, now_unix_s + AHEAD_S, error);
    if (read)
        judge_fleet(&records, from_unix_s, now_unix_s, draft);
    rw_records_clear(&records);
    return read;
}
