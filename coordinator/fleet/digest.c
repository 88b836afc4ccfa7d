#include "digest.h"

#include "lists.h"
#include "words.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* A fault that reaches this far into the steps lasted to the end. */
#define NEAR_THE_END 0.9

/* Smaller calls can pass a slow link unnoticed. */
#define LARGE_BYTES (256 << 10)

static bool is(const char *text, const char *word)
{
    return text && strcmp(text, word) == 0;
}

static struct rw_digest_host *find_host(const struct rw_digest *digest, const char *name)
{
    return rw_map_get(&digest->host_by_name, rw_mix_text(0, name));
}

/* NULL for the stand-in that an import gives a rank with no host. */
static struct rw_digest_host *add_host(struct rw_digest *digest, const char *name)
{
    struct rw_digest_host *host = find_host(digest, name);
    if (host || rw_is_unnamed_host(name))
        return host;
    host = rw_calloc(1, sizeof(*host));
    host->name = name;
    rw_map_put(&digest->host_by_name, rw_mix_text(0, name), host);
    RW_PUSH(digest->hosts, host);
    return host;
}

static const Rw__RankReport *find_rank(const struct rw_digest *digest, int32_t rank)
{
    return rw_map_get(&digest->rank_reports, (uint32_t)rank);
}

static struct rw_digest_host *host_of(const struct rw_digest *digest, int32_t rank)
{
    return find_rank(digest, rank) ? find_host(digest, find_rank(digest, rank)->host) : NULL;
}

/* The command will not do: it has the hosts in it, and an import has none. */
static uint64_t find_workload(const Rw__Report *report, const Rw__AttemptReport *attempt)
{
    uint64_t hash = rw_mix(0, attempt->ranks);
    for (const char *at = attempt->step_marker; at && *at && strncmp(at, " on rank", 8) != 0; at++)
        hash = rw_mix(hash, (unsigned char)*at);
    const Rw__TrafficReport *heaviest = NULL;
    for (size_t i = 0; i < report->n_collectives; i++) {
        const Rw__TrafficReport *row = report->collectives[i];
        if (row->attempt == attempt->attempt && !row->size_varies && row->calls >= attempt->steps &&
            (!heaviest || row->size_bytes > heaviest->size_bytes))
            heaviest = row;
    }
    return heaviest ? rw_mix(hash, heaviest->size_bytes) : hash;
}

static bool has_large_calls(Rw__TrafficReport *const *rows, size_t count, uint32_t attempt)
{
    for (size_t i = 0; i < count; i++)
        if (rows[i]->attempt == attempt && rows[i]->size_bytes >= LARGE_BYTES && rows[i]->calls > 1)
            return true;
    return false;
}

static void mark_judged(struct rw_digest *digest, const Rw__Report *report,
                        const Rw__AttemptReport *attempt)
{
    bool judged = attempt->has_steps && digest->hosts.count > 1;
    for (size_t i = 0; i < digest->hosts.count; i++)
        digest->hosts.items[i]->judged = true;
    for (size_t i = 0; i < report->n_gaps; i++) {
        const Rw__Gap *gap = report->gaps[i];
        /* In a minor launch no gap limits the verdict. */
        bool limits =
            gap->limits_verdict || is(gap->kind, "too_short") || is(gap->kind, "not_compared");
        if (!limits || (gap->has_attempt && gap->attempt != attempt->attempt))
            continue;
        judged &= gap->n_ranks > 0;
        for (size_t j = 0; j < gap->n_ranks; j++)
            if (host_of(digest, gap->ranks[j]))
                host_of(digest, gap->ranks[j])->judged = false;
    }
    for (size_t i = 0; i < digest->hosts.count; i++)
        digest->hosts.items[i]->judged &= judged;
}

/* The share of the launch's time that a finding cost, or NaN. */
static double share_lost(const Rw__Finding *finding, const Rw__AttemptReport *attempt)
{
    if (finding->hang && finding->hang->has_duration_s)
        return attempt->duration_s > 0 ? fmin(1, finding->hang->duration_s / attempt->duration_s)
                                       : NAN;
    double share = finding->has_expected_speedup ? 1 - 1 / finding->expected_speedup
                                                 : rw_metric_of(finding, "excess_share");
    /* The price of a fault that lasts is that of its own steps, and else that of the whole run. */
    double steps = (double)attempt->steps, end = (double)finding->last_step + 1;
    if (finding->has_last_step && steps > 0 && end >= NEAR_THE_END * steps)
        share *= fmin(1, (end - (double)finding->first_step) / steps);
    return share >= 0 ? fmin(1, share) : NAN;
}

/* Fills in each finding's share. Stragglers hide each other, so together they cost what the worst
 * does; and no launch loses more than its time. */
static void share_out(Rw__Finding *const *findings, size_t count, const Rw__AttemptReport *attempt,
                      double *shares)
{
    double worst = 0, sum = 0, total = 0;
    for (size_t i = 0; i < count; i++) {
        shares[i] = share_lost(findings[i], attempt);
        if (is(findings[i]->kind, "straggler") && shares[i] > 0) {
            worst = fmax(worst, shares[i]);
            sum += shares[i];
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (is(findings[i]->kind, "straggler") && sum > 0)
            shares[i] *= worst / sum;
        total += shares[i] > 0 ? shares[i] : 0;
    }
    for (size_t i = 0; total > 1 && i < count; i++)
        shares[i] /= total;
}

/* Whether the job gave more ranks the same cores than there are of those. */
static bool is_crowded(const struct rw_digest *digest, int32_t rank)
{
    const struct rw_digest_host *host = host_of(digest, rank);
    const Rw__RankResources *own = host ? find_rank(digest, rank)->resources : NULL;
    if (!own || !own->cores)
        return false;
    uint32_t sharing = 0;
    for (size_t i = 0; i < host->ranks.count; i++) {
        const Rw__RankResources *other = find_rank(digest, host->ranks.items[i])->resources;
        sharing += other && is(other->cores, own->cores);
    }
    return sharing > 1 && sharing > rw_ranks_count(own->cores);
}

static bool is_jobs_own(const struct rw_digest *digest, const Rw__Finding *finding, int32_t rank)
{
    const char *cause = finding->cause;
    if (is(finding->kind, "straggler"))
        return is(cause, "data_loading") || is(cause, "gc") ||
               (is(cause, "cpu_contention") && is_crowded(digest, rank));
    if (is(finding->kind, "hang"))
        return is(cause, "deadlock") || is(cause, "exited") ||
               (finding->hang && finding->hang->n_culprits &&
                is(finding->hang->culprits[0]->region, "data_loading"));
    if (is(finding->kind, "non_finite"))
        return is(finding->location, "input");
    if (is(finding->kind, "divergence")) /* from the start, it is the seeds */
        return finding->has_first_step && finding->first_step == 0;
    return is(finding->kind, "imbalance") || is(finding->kind, "desync");
}

/* Adds `fault` for each host of these ranks, and parts its cost among them. */
static void add_by_host(struct rw_digest *digest, struct rw_digest_fault fault,
                        const int32_t *ranks, size_t count, const Rw__Finding *finding)
{
    struct rw_map named = {0}, done = {0};
    size_t first = digest->faults.count;
    for (size_t i = 0; i < count; i++)
        rw_map_put(&named, (uint32_t)ranks[i], &named);
    for (size_t i = 0; i < count; i++) {
        struct rw_digest_host *host = host_of(digest, ranks[i]);
        if (!host || rw_map_get(&done, (uintptr_t)host))
            continue;
        rw_map_put(&done, (uintptr_t)host, host);
        RW_VECTOR(int32_t) own = {0};
        for (size_t j = 0; j < host->ranks.count; j++)
            if (rw_map_get(&named, (uint32_t)host->ranks.items[j]))
                RW_PUSH(own, host->ranks.items[j]);
        fault.host = host->name;
        fault.ranks = rw_ranks_join(own.items, own.count);
        fault.jobs_own = finding && is_jobs_own(digest, finding, ranks[i]);
        RW_PUSH(digest->faults, fault);
        free(own.items);
    }
    if (!done.count) {
        fault.ranks = rw_strdup("");
        RW_PUSH(digest->faults, fault);
    }
    for (size_t i = first; i < digest->faults.count; i++)
        digest->faults.items[i].lost_rank_s /= (double)(digest->faults.count - first);
    rw_map_clear(&named, NULL);
    rw_map_clear(&done, NULL);
}

static struct rw_digest_fault fault_of(const Rw__Finding *finding)
{
    return (struct rw_digest_fault){.kind = finding->kind,
                                    .cause = finding->cause,
                                    .severity = finding->severity,
                                    .title = finding->title,
                                    .lost_rank_s = NAN};
}

static void add_findings(struct rw_digest *digest, const Rw__Report *report,
                         const Rw__AttemptReport *attempt)
{
    RW_VECTOR(Rw__Finding *) findings = {0};
    for (size_t i = 0; i < report->n_findings; i++) {
        Rw__Finding *finding = report->findings[i];
        if (finding->attempt == attempt->attempt && !is(finding->kind, "bottleneck") &&
            !is(finding->kind, "gradient_health"))
            RW_PUSH(findings, finding);
    }
    double *shares = rw_calloc(findings.count + 1, sizeof(*shares));
    share_out(findings.items, findings.count, attempt, shares);
    for (size_t i = 0; i < findings.count; i++) {
        const Rw__Finding *finding = findings.items[i];
        struct rw_digest_fault fault = fault_of(finding);
        fault.lost_rank_s = shares[i] * digest->ranks * digest->duration_s;
        add_by_host(digest, fault, finding->ranks, finding->n_ranks, finding);
    }
    free(shares);
    free(findings.items);
}

static void add_gpu_faults(struct rw_digest *digest, const Rw__Report *report)
{
    for (size_t i = 0; i < report->n_advice; i++) {
        const Rw__Advice *advice = report->advice[i];
        bool errors = is(advice->kind, RW_ECC_ERRORS);
        struct rw_digest_fault fault = {.kind = advice->kind,
                                        .severity =
                                            rw_severity_names[errors ? RW_CRITICAL : RW_MEDIUM],
                                        .title = advice->basis,
                                        .lost_rank_s = NAN};
        if (advice->attempt == digest->attempt && (errors || is(advice->kind, RW_GPU_THROTTLED)))
            add_by_host(digest, fault, advice->ranks, advice->n_ranks, NULL);
    }
}

static double length_of(double duration_s)
{
    return isfinite(duration_s) ? fmax(0, duration_s) : 0;
}

void rw_digest_launch(struct rw_digest *digest, const Rw__Report *report,
                      const Rw__AttemptReport *attempt)
{
    *digest = (struct rw_digest){.attempt = attempt->attempt,
                                 .ranks = attempt->ranks,
                                 .duration_s = length_of(attempt->duration_s),
                                 .workload = find_workload(report, attempt)};
    digest->large_calls =
        has_large_calls(report->collectives, report->n_collectives, attempt->attempt) ||
        has_large_calls(report->messages, report->n_messages, attempt->attempt);
    for (size_t i = 0; i < report->n_ranks; i++) {
        Rw__RankReport *rank = report->ranks[i];
        struct rw_digest_host *host =
            rank->attempt == attempt->attempt ? add_host(digest, rank->host) : NULL;
        if (!host)
            continue;
        rw_map_put(&digest->rank_reports, (uint32_t)rank->rank, rank);
        RW_PUSH(host->ranks, rank->rank);
        host->gpus |= rank->gpu && (rank->gpu->has_throttled || rank->gpu->has_uncorrected_errors);
    }
    mark_judged(digest, report, attempt);
    add_findings(digest, report, attempt);
    add_gpu_faults(digest, report);
}

static void append(char **list, const char *prefix, const char *name, int digits, double value)
{
    char *longer =
        rw_format("%s%s%s%s=%.*g", *list, **list ? " " : "", prefix, name, digits, value);
    free(*list);
    *list = longer;
}

static void append_id(char **list, const char *name, const char *text)
{
    append(list, "", name, 10, text ? (uint32_t)rw_mix_text(0, text) : 0);
}

static const char *list_figures(const Rw__SweepReport *sweep, const Rw__HostProbes *probes,
                                struct rw_arena *arena)
{
    char *list = rw_strdup("");
    for (unsigned i = 0; i < rw__host_probes__descriptor.n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &rw__host_probes__descriptor.fields[i];
        const char *base = (const char *)probes;
        bool whole = field->type == PROTOBUF_C_TYPE_SINT64;
        if ((field->type != PROTOBUF_C_TYPE_DOUBLE && !whole) ||
            field->label != PROTOBUF_C_LABEL_OPTIONAL ||
            !*(const protobuf_c_boolean *)(base + field->quantifier_offset))
            continue;
        append(&list, "", field->name, 5,
               whole ? (double)*(const int64_t *)(base + field->offset)
                     : *(const double *)(base + field->offset));
    }
    for (size_t i = 0; i < probes->n_comparisons; i++)
        if (probes->comparisons[i]->busy || is(probes->comparisons[i]->outcome, "unsure"))
            append(&list, RW_UNSURE, probes->comparisons[i]->figure, 1, 1);
    if (probes->setup) {
        append_id(&list, RW_INTERFACE_ID, probes->interface);
        append_id(&list, RW_NETWORK_ID, sweep->network);
        append_id(&list, RW_FOLDER_ID, sweep->folder);
    }
    const char *kept = rw_arena_text(arena, list);
    free(list);
    return kept;
}

/* A sweep's title has no figures; the first sentence of its description does. */
static const char *title_in_sweep(const Rw__Finding *finding, struct rw_arena *arena)
{
    const char *text = finding->description ? finding->description : "", *end = strstr(text, ". ");
    char *title = rw_format("%s%s%.*s", finding->title, *text ? ". " : "",
                            (int)(end ? (size_t)(end - text) : strlen(text)), text);
    const char *kept = rw_arena_text(arena, title);
    free(title);
    return kept;
}

void rw_digest_sweep(struct rw_digest *digest, const Rw__Report *report)
{
    *digest = (struct rw_digest){.ranks = report->job->ranks_seen,
                                 .duration_s = length_of(report->job->duration_s)};
    for (size_t i = 0; i < report->n_hosts; i++) {
        const Rw__HostProbes *probes = report->hosts[i]->probes;
        struct rw_digest_host *host = probes ? add_host(digest, report->hosts[i]->name) : NULL;
        if (!host)
            continue;
        host->gpus = probes->n_gpus > 0;
        host->judged = !is(probes->status, "unjudged");
        host->setup = probes->setup ? probes->setup : "";
        host->figures = list_figures(report->sweep, probes, &digest->arena);
    }
    for (size_t i = 0; i < report->n_findings; i++) {
        const Rw__Finding *finding = report->findings[i];
        for (size_t j = 0; j < finding->n_hosts || j == 0; j++) {
            struct rw_digest_fault fault = fault_of(finding);
            if (finding->n_hosts && add_host(digest, finding->hosts[j]))
                fault.host = finding->hosts[j];
            if (finding->n_hosts == 1)
                fault.title = title_in_sweep(finding, &digest->arena);
            fault.ranks = rw_strdup("");
            RW_PUSH(digest->faults, fault);
        }
    }
}

void rw_digest_clear(struct rw_digest *digest)
{
    for (size_t i = 0; i < digest->hosts.count; i++)
        free(digest->hosts.items[i]->ranks.items);
    for (size_t i = 0; i < digest->faults.count; i++)
        free(digest->faults.items[i].ranks);
    free(digest->hosts.items);
    free(digest->faults.items);
    rw_map_clear(&digest->host_by_name, free);
    rw_map_clear(&digest->rank_reports, NULL);
    rw_arena_clear(&digest->arena);
}
