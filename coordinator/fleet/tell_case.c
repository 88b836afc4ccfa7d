#include "lists.h"
#include "stats.h"
#include "tell.h"

#include <math.h>
#include <string.h>

#define SWEEP "`rankwatch health --state DIR -- LAUNCHER`"

static const struct {
    const char *title; /* after the host's name */
    const char *deed;  /* after "It" */
    const char *cause;
    const char *look;
} words[RW_SYMPTOM_COUNT] = {
    [RW_SLOW] = {"is slow, whichever rank it holds", "was a straggler", "history",
                 "look at its other processes, clocks, cooling and memory"},
    [RW_FAILS] = {"keeps being the first to die or stall, whichever rank it holds",
                  "was the first to die or stall", "history",
                  "look in its dmesg for hardware errors and the out-of-memory killer"},
    [RW_CORRUPTS] = {"keeps computing wrong values, whichever rank it holds",
                     "had the values that went wrong", "history",
                     "test its memory and GPUs, and distrust the checkpoints of those jobs"},
    [RW_SLOW_LINK] = {"has a slow link", "had a slow link", "network",
                      "look at its cable, its port's speed and its error counters"},
    [RW_HOT_GPU] = {"has a GPU that is throttled", "had a throttled GPU", "gpu",
                    "look at its cooling and power (nvidia-smi -q -d PERFORMANCE)"},
    [RW_GPU_ERRORS] = {"has a GPU with memory errors", "had ECC errors that were not corrected",
                       "gpu", "have the GPU checked (nvidia-smi -q -d ECC,ROW_REMAPPER)"},
    [RW_FAILED_PROBE] = {"failed a sweep", "was at fault", NULL,
                         "follow the advice in that sweep's report"},
};

/* The latest charge that stands as evidence, or else the latest. There is one. */
static const struct rw_charge *latest_of(const struct rw_case *own)
{
    if (own->standing)
        return own->standing;
    for (size_t i = own->charge_count; i-- > 0;)
        if (rw_is_evidence(&own->charges[i]))
            return &own->charges[i];
    return &own->charges[own->charge_count - 1];
}

double rw_evidence_of(const struct rw_case *own)
{
    return own->blames && own->chance < 1 ? round(-100 * log10(own->chance)) / 100 : 0;
}

const char *rw_cause_of_case(const struct rw_case *own)
{
    return words[own->symptom].cause ? words[own->symptom].cause : latest_of(own)->fault->cause;
}

/* "rank 2" or "ranks 0-1,3": all that it was blamed with. */
static struct rw_words say_blamed_ranks(const struct rw_case *own)
{
    struct rw_map seen = {0};
    RW_VECTOR(int32_t) ranks = {0};
    for (size_t i = 0; i < own->charge_count; i++) {
        const char *list = rw_is_evidence(&own->charges[i]) ? own->charges[i].ranks : "";
        for (struct rw_rank_run run; rw_ranks_next(&list, &run);) {
            for (int32_t rank = run.first; rank <= run.last; rank++) {
                if (!rw_map_get(&seen, rank))
                    RW_PUSH(ranks, rank);
                rw_map_put(&seen, rank, &seen);
            }
        }
    }
    rw_sort_ranks(ranks.items, ranks.count);
    struct rw_words said = rw_say_ranks(ranks.items, ranks.count);
    free(ranks.items);
    rw_map_clear(&seen, NULL);
    return said;
}

static bool is_confounded(const struct rw_case *own)
{
    return rw_may_follow_rank(own->symptom) && own->placings == 1;
}

static const char *say_odds(double chance, struct rw_draft *draft)
{
    if (chance < 1e-6)
        return "less than once in a million times";
    double times = 1 / chance, unit = pow(10, fmax(0, floor(log10(times)) - 1));
    return rw_draft_text(draft, "about once in %.0f times", unit * round(times / unit));
}

static const char *say_reasoning(const struct rw_case *own, struct rw_draft *draft)
{
    if (rw_is_decisive(own->symptom) || own->status == RW_HOST_RECOVERED)
        return "";
    if (own->guilty)
        return rw_draft_text(draft, " Chance does that to some host of this fleet %s.",
                             say_odds(own->chance, draft));
    if (own->status != RW_HOST_SUSPECT)
        return own->clean_jobs || own->clean_sweeps ? "" : " Chance explains that.";
    if (is_confounded(own))
        return own->blames == 1 ? " One job cannot tell a bad machine from a bad shard of data."
                                : " It held the same ranks each time, so rankwatch cannot tell the "
                                  "machine from their work or data.";
    if (own->blames == 1)
        return " Once may have been passing.";
    return rw_draft_text(draft,
                         " Chance does that to some host of this fleet %s: too often to tell.",
                         own->chance > 0.5 ? "more often than not" : say_odds(own->chance, draft));
}

/* "3 jobs and 1 sweep", with what is 0 left out. */
static const char *say_runs(uint32_t jobs, const char *joint, uint32_t sweeps,
                            struct rw_draft *draft)
{
    return rw_draft_text(
        draft, "%s%s%s", jobs ? rw_draft_text(draft, "%u job%s", jobs, rw_plural(jobs)) : "",
        jobs && sweeps ? joint : "",
        sweeps ? rw_draft_text(draft, "%u sweep%s", sweeps, rw_plural(sweeps)) : "");
}

static const char *say_excuses(const struct rw_case *own, struct rw_draft *draft)
{
    uint32_t by_rank = 0, by_job = 0;
    for (size_t i = 0; i < own->charge_count; i++) {
        by_rank += own->charges[i].counts && rw_follows_rank(&own->charges[i]);
        by_job += own->charges[i].fault->jobs_own;
    }
    const char *text = "", *other = own->blames ? " other" : "";
    if (by_rank)
        text = rw_draft_text(draft,
                             " In %u%s job%s it was blamed with a rank that is blamed on other "
                             "hosts too, which is no evidence.",
                             by_rank, other, rw_plural(by_rank));
    if (by_job)
        text = rw_draft_text(draft, "%s In %u%s job%s it was named for a cause of the job's own.",
                             text, by_job, other, rw_plural(by_job));
    return text;
}

static const char *say_blind_sweeps(const struct rw_case *own, struct rw_draft *draft)
{
    if (!own->blind_sweeps || own->status > RW_HOST_SUSPECT)
        return "";
    return rw_draft_text(draft, " The probes saw nothing in %s since, which does not clear it: %s.",
                         say_runs(0, "", own->blind_sweeps, draft),
                         own->needed_sweeps
                             ? "the host was busy, or the probe, network or folder was not the same"
                             : "no sweep has shown this fault, so they may be blind to it");
}

char *rw_describe_case(const struct rw_case *own, int64_t now_unix_s, struct rw_draft *draft)
{
    const char *excuses = say_excuses(own, draft);
    if (!own->blames)
        return *excuses ? rw_draft_text(draft, "%s", excuses + 1) : NULL;
    const char *unit = own->symptom == RW_FAILED_PROBE ? "sweep" : "job", *ranks = "", *since = "";
    const char *count = own->launches == 1 ? rw_draft_text(draft, "its one %s", unit)
                                           : rw_draft_text(draft, "%u of its %u %ss", own->blames,
                                                           own->launches, unit);
    if (rw_may_follow_rank(own->symptom))
        ranks = rw_draft_text(draft, ", as %s", say_blamed_ranks(own).text);
    uint32_t clean_jobs = own->needed_jobs ? own->clean_jobs : 0;
    uint32_t clean_sweeps = own->needed_sweeps ? own->clean_sweeps : 0;
    if (clean_jobs || clean_sweeps)
        since = rw_draft_text(draft, " Since then it was clean in %s.",
                              say_runs(clean_jobs, " and ", clean_sweeps, draft));
    const struct rw_fault *fault = latest_of(own)->fault;
    int length = (int)strnlen(fault->title, 300);
    length -= length && fault->title[length - 1] == '.';
    char *text = rw_draft_text(
        draft, "It %s in %s%s.%s%s %s %s ago: %.*s%s.%s%s", words[own->symptom].deed, count, ranks,
        say_reasoning(own, draft), excuses,
        own->standing      ? "One that is not cleared was"
        : own->blames == 1 ? "That was"
                           : "The latest was",
        rw_say_span(now_unix_s - fault->launch->ended_unix_s).text, length, fault->title,
        fault->cause ? rw_draft_text(draft, " (cause: %s)", fault->cause) : "", since,
        say_blind_sweeps(own, draft));
    rw_make_printable(text);
    return text;
}

static char *advise_on_unhealthy(const struct rw_case *own, struct rw_draft *draft)
{
    const char *cause = rw_cause_of_case(own), *jobs = "";
    if (cause && own->needed_jobs)
        jobs = strcmp(cause, "network") == 0 ? " with large calls"
               : strcmp(cause, "gpu") == 0   ? " on its GPUs"
                                             : "";
    return rw_draft_text(
        draft, "keep jobs off it, and %s. It is cleared once it is clean in %s%s",
        words[own->symptom].look,
        say_runs(own->needed_jobs, rw_draft_text(draft, "%s or ", jobs), own->needed_sweeps, draft),
        own->needed_sweeps
            ? " (" SWEEP ", while it is idle, with the --network and --disk that showed the fault)"
            : ", or when the blames are older than --since. To try it again, run short jobs on it "
              "and other hosts, by name and with no --exclude");
}

char *rw_advise_on_case(const struct rw_case *own, struct rw_draft *draft)
{
    if (own->status == RW_HOST_UNHEALTHY)
        return advise_on_unhealthy(own, draft);
    if (own->status != RW_HOST_SUSPECT)
        return NULL;
    bool probed = own->blind_sweeps && !own->needed_sweeps;
    if (is_confounded(own))
        return rw_draft_text(draft,
                             "run the job again with the hosts in another order, so that another "
                             "host holds %s%s",
                             say_blamed_ranks(own).text,
                             probed ? "" : "; or probe this one with " SWEEP);
    if (probed)
        return rw_draft_text(draft, "run more jobs on it and other hosts");
    return rw_draft_text(draft, "probe it with " SWEEP ", or wait for more jobs");
}

/* That of its typical fault. */
static enum rw_severity severity_of(const struct rw_case *own)
{
    if (own->symptom == RW_FAILED_PROBE)
        return latest_of(own)->fault->severity;
    double *severities = rw_calloc(own->charge_count, sizeof(*severities));
    size_t count = 0;
    for (size_t i = 0; i < own->charge_count; i++)
        if (rw_is_evidence(&own->charges[i]))
            severities[count++] = own->charges[i].fault->severity;
    enum rw_severity severity = (enum rw_severity)rw_select(severities, count, count / 2);
    free(severities);
    return severity;
}

void rw_accuse(const struct rw_case *own, int64_t now_unix_s, struct rw_draft *draft)
{
    Rw__Finding *finding = rw_draft_finding(draft, "unhealthy_host", severity_of(own));
    const char *cause = rw_cause_of_case(own);
    RW_APPEND(draft, finding, hosts, rw_draft_text(draft, "%s", own->host->name));
    finding->cause = cause ? rw_draft_text(draft, "%s", cause) : NULL;
    finding->title = rw_draft_text(draft, "%s %s", own->host->name, words[own->symptom].title);
    finding->description = rw_describe_case(own, now_unix_s, draft);
    finding->suggestion = rw_advise_on_case(own, draft);
    rw_draft_metric(draft, finding, "evidence", rw_evidence_of(own));
    rw_draft_metric(draft, finding, "blames", own->blames);
    rw_draft_metric(draft, finding, own->symptom == RW_FAILED_PROBE ? "sweeps" : "jobs",
                    own->launches);
}

void rw_tell_ranks(const struct rw_fleet_inquiry *inquiry, struct rw_draft *draft)
{
    size_t cursor = 0;
    for (const struct rw_rank_charges *rank; (rank = rw_map_next(&inquiry->by_rank, &cursor));) {
        struct rw_rank_record record;
        if (!rw_judge_rank(inquiry, rank, &record))
            continue;
        const struct rw_fault *latest = record.latest;
        Rw__FleetRank *told = rw_draft_message(draft, &rw__fleet_rank__descriptor);
        told->rank = record.rank;
        told->kind = rw_draft_text(draft, "%s", latest->kind);
        told->jobs = record.launches;
        told->blamed_jobs = record.blames;
        told->hosts = record.hosts;
        told->description = rw_draft_text(
            draft,
            "Rank %d %s in %u of %u jobs, on %u different hosts%s. Look at its share of the data "
            "and of the work, and not at the hosts.",
            record.rank, words[inquiry->symptom].deed, record.blames, record.launches, record.hosts,
            latest->cause ? rw_draft_text(draft, " (latest cause: %s)", latest->cause) : "");
        RW_APPEND(draft, draft->report->fleet, slow_ranks, told);
    }
}
