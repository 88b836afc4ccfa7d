/* What the history cannot say, and the verdict. */
#include "exclude.h"
#include "tell.h"

#include <string.h>

#define MOST_NAMES 5

struct group {
    size_t count;
    const char *names; /* "a, b and 7 more" */
};

/* With `odd`, only those whose names are not plain. */
static struct group group_of(enum rw_status status, bool odd, struct rw_draft *draft)
{
    const Rw__Report *report = draft->report;
    struct group group = {0, ""};
    for (size_t i = 0; i < report->n_hosts; i++) {
        const char *name = report->hosts[i]->name;
        if (rw_has_status(report->hosts[i], status) && !(odd && rw_is_plain_host(name)) &&
            group.count++ < MOST_NAMES)
            group.names =
                rw_draft_text(draft, "%s%s%s", group.names, *group.names ? ", " : "", name);
    }
    if (group.count > MOST_NAMES)
        group.names =
            rw_draft_text(draft, "%s and %zu more", group.names, group.count - MOST_NAMES);
    return group;
}

static void tell_emptiness(const struct rw_records *records, struct rw_draft *draft)
{
    const Rw__FleetReport *fleet = draft->report->fleet;
    int64_t latest = rw_max(records->last_job_unix_s, records->last_sweep_unix_s);
    rw_draft_gap(draft, "no_history", true,
                 latest ? rw_draft_text(draft,
                                        "No job or sweep ended in the last %s; the latest was %s "
                                        "ago. Give a longer --since.",
                                        rw_say_span(fleet->to_unix_s - fleet->from_unix_s).text,
                                        rw_say_span(fleet->to_unix_s - latest).text)
                        : rw_draft_text(draft, "The history is empty. Jobs and sweeps add to it "
                                               "with --state, as does `rankwatch serve`."));
}

static void tell_nameless(const struct rw_records *records, struct rw_draft *draft)
{
    const struct rw_launch *sweep = NULL;
    uint32_t links = 0;
    for (size_t i = 0; i < records->launches.count; i++) {
        const struct rw_launch *launch = records->launches.items[i];
        sweep = launch->sweep ? launch : sweep;
        links += launch->nameless[RW_SLOW_LINK];
    }
    for (size_t i = 0; i < records->faults.count; i++) {
        const struct rw_fault *fault = records->faults.items[i];
        if (fault->launch != sweep || fault->host || fault->severity < RW_MEDIUM)
            continue;
        rw_draft_gap(draft, "sweep_incomplete", true,
                     rw_draft_text(draft, "The latest sweep has a fault with no known host: %s.",
                                   fault->title));
        break;
    }
    if (links)
        rw_draft_gap(draft, "slow_link_unknown", false,
                     rw_draft_text(draft,
                                   "%u job%s had a slow network and could not tell whose link it "
                                   "was. A sweep can.",
                                   links, rw_plural(links)));
}

static void tell_gaps(const struct rw_records *records, struct rw_draft *draft)
{
    const Rw__Report *report = draft->report;
    struct group suspects = group_of(RW_HOST_SUSPECT, false, draft);
    struct group unjudged = group_of(RW_HOST_UNJUDGED, false, draft);
    struct group odd = group_of(RW_HOST_UNHEALTHY, true, draft);
    if (!records->launches.count)
        tell_emptiness(records, draft);
    else if (!report->n_hosts)
        rw_draft_gap(draft, "no_hosts", true,
                     rw_draft_text(draft, "No job or sweep tells on which hosts it ran."));
    if (suspects.count)
        rw_draft_gap(draft, "suspect_hosts", true,
                     rw_draft_text(draft, "%s %s blamed, but the evidence falls short.",
                                   suspects.names, suspects.count == 1 ? "was" : "were"));
    if (unjudged.count)
        rw_draft_gap(draft, "unjudged_hosts", 2 * unjudged.count > report->n_hosts,
                     rw_draft_text(draft,
                                   "Nothing compared %s with another host: a job must span two "
                                   "hosts and be long enough to judge, or a sweep must probe them.",
                                   unjudged.names));
    tell_nameless(records, draft);
    if (odd.count)
        rw_draft_gap(draft, "unlisted_hosts", false,
                     rw_draft_text(draft,
                                   "The list to exclude lacks what a shell or Slurm could misread: "
                                   "%s.",
                                   odd.names));
}

static char *say_healthy(struct rw_draft *draft)
{
    const Rw__Report *report = draft->report;
    const Rw__FleetReport *fleet = report->fleet;
    struct group recovered = group_of(RW_HOST_RECOVERED, false, draft);
    size_t judged = report->n_hosts - group_of(RW_HOST_UNJUDGED, false, draft).count;
    const char *more = "";
    if (fleet->n_slow_ranks)
        more = rw_draft_text(draft, " %s follows rank %d, not a host.",
                             strcmp(fleet->slow_ranks[0]->kind, "straggler") == 0 ? "The slowness"
                                                                                  : "A fault",
                             fleet->slow_ranks[0]->rank);
    if (recovered.count)
        more = rw_draft_text(draft, "%s %s %s recovered.", more, recovered.names,
                             recovered.count == 1 ? "has" : "have");
    return rw_draft_text(draft, "No host needs attention, of %zu in %u job%s and %u sweep%s.%s",
                         judged, fleet->jobs, rw_plural(fleet->jobs), fleet->sweeps,
                         rw_plural(fleet->sweeps), more);
}

void rw_conclude_fleet(const struct rw_records *records, struct rw_draft *draft)
{
    Rw__Report *report = draft->report;
    tell_gaps(records, draft);
    const char *obstacle = NULL;
    for (size_t i = report->n_gaps; i-- > 0;)
        if (report->gaps[i]->limits_verdict)
            obstacle = report->gaps[i]->description;
    struct group unhealthy = group_of(RW_HOST_UNHEALTHY, false, draft);
    report->verdict = rw_draft_text(draft, unhealthy.count ? "findings"
                                           : obstacle      ? "insufficient_data"
                                                           : "healthy");
    if (unhealthy.count)
        report->summary = rw_draft_text(
            draft, "%zu of %zu host%s need%s attention: %s.", unhealthy.count, report->n_hosts,
            rw_plural(report->n_hosts), unhealthy.count == 1 ? "s" : "", unhealthy.names);
    else
        report->summary =
            obstacle ? rw_draft_text(draft, "Cannot tell. %s", obstacle) : say_healthy(draft);
    char *list = rw_exclude_list(report);
    report->fleet->exclude = rw_draft_text(draft, "%s", list);
    free(list);
}
