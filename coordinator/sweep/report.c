/* A sweep's report: the hosts' figures, the pairs, and the verdict. */
#include "totals_gpu.h"
#include "verdict.h"

#include <math.h>
#include <string.h>

static double rounded(double value)
{
    double scale = value > 0 ? pow(10, 3 - floor(log10(value))) : 1;
    return isfinite(scale) ? round(value * scale) / scale : value;
}

/* Sets the optional `double` of this name, if the message has one. */
static void set_figure(ProtobufCMessage *message, const char *name, double value)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
    if (!field || isnan(value))
        return;
    *(double *)((char *)message + field->offset) = rounded(value);
    *(protobuf_c_boolean *)((char *)message + field->quantifier_offset) = true;
}

/* Whether the figure rests on readings that other work disturbed. */
static bool was_busy(const struct rw_swept *host, enum rw_measure measure)
{
    const struct rw_measure_rule *rule = &rw_measure_rules[measure];
    const struct rw_rating *rating = &host->ratings[measure];
    RW_EACH_TRIAL (host, rule->task, trial)
        if (!trial->disturbed &&
            trial->merits[measure] >= rule->slow * fmax(rating->upper, rating->past))
            return false;
    return rating->best_disturbed;
}

static void add_figures(struct rw_draft *draft, const struct rw_swept *host, Rw__HostProbes *probes)
{
    static const char *const outcomes[] = {[RW_ALONE] = "unjudged",
                                           [RW_SOUND] = "sound",
                                           [RW_NOISY] = "unsure",
                                           [RW_SUSPECT] = "unsure",
                                           [RW_GUILTY] = "slow"};
    for (int measure = 0; measure < RW_MEASURE_COUNT; measure++) {
        const struct rw_rating *rating = &host->ratings[measure];
        const char *name = rw_measure_rules[measure].field;
        if (!rating->readings)
            continue;
        set_figure(&probes->base, name, rw_unmerit(measure, rating->best));
        Rw__ProbeComparison *comparison =
            rw_draft_message(draft, &rw__probe_comparison__descriptor);
        comparison->figure = rw_draft_copy(draft, name);
        comparison->outcome = rw_draft_copy(draft, outcomes[rating->grade]);
        comparison->readings = rating->readings;
        if (was_busy(host, measure))
            RW_SET(comparison, busy, true);
        if (rating->like)
            RW_SET(comparison, like, rounded(rw_unmerit(measure, rating->like)));
        if (rating->own_past)
            RW_SET(comparison, past, rounded(rw_unmerit(measure, rating->own_past)));
        RW_APPEND(draft, probes, comparisons, comparison);
    }
}

static Rw__ProbedGpu *report_gpu(struct rw_draft *draft, const Rw__ProbeGpu *gpu)
{
    Rw__ProbedGpu *out = rw_draft_message(draft, &rw__probed_gpu__descriptor);
    out->pci = rw_draft_copy(draft, gpu->pci);
    out->model = rw_draft_copy(draft, gpu->model);
    if (gpu->tflop_per_s > 0)
        RW_SET(out, tflop_per_s, rounded(gpu->tflop_per_s));
    if (gpu->has_sm_mhz)
        RW_SET(out, sm_mhz, gpu->sm_mhz);
    if (gpu->has_max_sm_mhz)
        RW_SET(out, max_sm_mhz, gpu->max_sm_mhz);
    if (gpu->has_celsius)
        RW_SET(out, celsius, gpu->celsius);
    if (gpu->has_uncorrected_errors)
        RW_SET(out, uncorrected_errors, gpu->uncorrected_errors);
    out->throttle_reasons = rw_report_throttles(gpu->throttles, &out->n_throttle_reasons, draft);
    return out;
}

static Rw__HostProbes *add_row(struct rw_draft *draft, struct rw_map *rows, const char *name)
{
    Rw__HostReport *row = rw_draft_message(draft, &rw__host_report__descriptor);
    row->name = rw_draft_copy(draft, name);
    row->probes = rw_draft_message(draft, &rw__host_probes__descriptor);
    RW_APPEND(draft, draft->report, hosts, row);
    rw_map_put(rows, rw_mix_text(0, name), row->probes);
    return row->probes;
}

static bool is_judged(const struct rw_verdict *verdict, const struct rw_swept *host)
{
    bool measured = false, judged = false;
    for (int measure = 0; measure < RW_MEASURE_COUNT; measure++) {
        if (!rw_task_rules[rw_measure_rules[measure].task].strikes)
            continue;
        measured |= host->ratings[measure].readings > 0;
        judged |= host->ratings[measure].grade >= RW_SOUND;
    }
    bool by_clock = !(verdict->sweep->config.skipped & RW_SKIP_CLOCK) && host->clocked;
    return (measured ? judged : by_clock) &&
           !rw_map_get(&verdict->in_doubt, rw_mix_text(0, host->name));
}

static void add_host(struct rw_verdict *verdict, struct rw_map *rows, const struct rw_swept *host)
{
    struct rw_draft *draft = verdict->draft;
    Rw__HostProbes *probes = add_row(draft, rows, host->name);
    probes->status = rw_draft_copy(draft, is_judged(verdict, host) ? "healthy" : "unjudged");
    probes->ranks = (uint32_t)host->members.count;
    probes->setup = rw_draft_copy(draft, host->setup);
    probes->processor = rw_draft_copy(draft, host->hello->processor);
    RW_SET(probes, cores, host->hello->cores);
    probes->disk = rw_draft_copy(draft, host->like[RW_TASK_DISK]);
    if (host->interface) {
        probes->interface = rw_draft_copy(draft, host->interface->name);
        probes->address = rw_draft_copy(draft, host->interface->address);
    }
    if (host->clocked && !(verdict->sweep->config.skipped & RW_SKIP_CLOCK)) {
        int64_t error_ns = (host->ahead_at_most_ns - host->ahead_at_least_ns) / 2;
        RW_SET(probes, wall_clock_offset_ns, host->ahead_at_least_ns + error_ns);
        RW_SET(probes, wall_clock_error_ns, error_ns);
    }
    add_figures(draft, host, probes);
    for (size_t i = 0; i < host->gpus.count; i++)
        RW_APPEND(draft, probes, gpus, report_gpu(draft, host->gpus.items[i]));
}

static void add_pairs(struct rw_draft *draft, const struct rw_swept *host)
{
    for (size_t i = 0; i < host->trials.count; i++) {
        const struct rw_trial *trial = &host->trials.items[i];
        if (!trial->first)
            continue;
        Rw__PairReport *pair = rw_draft_message(draft, &rw__pair_report__descriptor);
        pair->from = rw_draft_copy(draft, host->name);
        pair->to = rw_draft_copy(draft, trial->partner->name);
        pair->transport = rw_draft_copy(draft, trial->task == RW_TASK_TCP_PAIR ? "tcp" : "nccl");
        pair->round = trial->round;
        pair->error = rw_draft_copy(draft, trial->error);
        for (int measure = 0; measure < RW_MEASURE_COUNT; measure++)
            set_figure(&pair->base, rw_measure_rules[measure].field,
                       rw_unmerit(measure, trial->merits[measure]));
        RW_APPEND(draft, draft->report->sweep, pairs, pair);
    }
}

static void mark_unhealthy(struct rw_draft *draft, struct rw_map *rows)
{
    for (size_t i = 0; i < draft->report->n_findings; i++) {
        const Rw__Finding *finding = draft->report->findings[i];
        if (!finding->n_hosts)
            continue;
        Rw__HostProbes *probes = rw_map_get(rows, rw_mix_text(0, finding->hosts[0]));
        if (!probes)
            probes = add_row(draft, rows, finding->hosts[0]);
        probes->status = rw_draft_copy(draft, "unhealthy");
        RW_APPEND(draft, probes, causes, finding->cause);
    }
}

static int worst_first(const void *left, const void *right)
{
    const Rw__Finding *a = *(Rw__Finding *const *)left, *b = *(Rw__Finding *const *)right;
    int order = rw_severity_parse(b->severity) - rw_severity_parse(a->severity);
    return order ? order : strverscmp(a->title, b->title);
}

static size_t count_hosts(const Rw__Report *report, const char *status)
{
    size_t count = 0;
    for (size_t i = 0; i < report->n_hosts; i++)
        count += strcmp(report->hosts[i]->probes->status, status) == 0;
    return count;
}

static const Rw__Gap *find_limit(const Rw__Report *report)
{
    for (size_t i = 0; i < report->n_gaps; i++)
        if (report->gaps[i]->limits_verdict)
            return report->gaps[i];
    return NULL;
}

/* The error of a task that failed outright on each host that tried it, if most did; or NULL. */
static const char *common_failure(const struct rw_sweep *sweep, enum rw_task task)
{
    const char *error = NULL;
    size_t failing = 0;
    RW_EACH_HOST (sweep, host) {
        RW_EACH_TRIAL (host, task, trial) {
            if (trial->outcome != RW_OUTCOME_FAILED)
                return NULL;
            error = error ? error : trial->error;
        }
        failing += host->fitness[task].failures > 0;
    }
    return 2 * failing > sweep->hosts.count ? error : NULL;
}

/* Returns whether --network and --disk name something that some host has. */
static bool check_options(const struct rw_sweep *sweep, struct rw_draft *draft)
{
    bool no_network = sweep->config.network && common_failure(sweep, RW_TASK_LINK);
    const char *error = sweep->config.folder ? common_failure(sweep, RW_TASK_DISK) : NULL;
    if (no_network)
        rw_draft_gap(draft, RW_BAD_OPTION, true,
                     rw_draft_text(draft,
                                   "--network is '%s', and no host has a working interface on it.",
                                   sweep->network));
    if (error)
        rw_draft_gap(draft, RW_BAD_OPTION, true,
                     rw_draft_text(draft, "--disk is '%s', and no host can use it: %s.",
                                   draft->report->sweep->folder, error));
    return !no_network && !error;
}

static void add_general_gaps(const struct rw_sweep *sweep, struct rw_draft *draft)
{
    const Rw__Report *report = draft->report;
    size_t hosts = sweep->hosts.count, gpus = 0;
    RW_EACH_HOST (sweep, host)
        gpus += host->gpus.count || !host->fitness[RW_TASK_GPU].tries ||
                host->fitness[RW_TASK_GPU].failures;
    if (hosts && 2 * count_hosts(report, "unjudged") > hosts && !find_limit(report))
        rw_draft_gap(draft, "too_few_hosts", true,
                     rw_draft_text(draft,
                                   "A host is judged by two others like it, or by three of its "
                                   "earlier sweeps (--state), and %s neither.",
                                   hosts == 1 ? "this one has" : "these have"));
    if (hosts == 1 && !rw_skips(sweep, RW_TASK_TCP_PAIR))
        rw_draft_gap(draft, "not_measured", false,
                     rw_draft_copy(draft, "With one host there is no network to measure."));
    if (hosts && !gpus)
        rw_draft_gap(draft, "not_measured", false, rw_draft_copy(draft, "No host showed a GPU."));
    if (sweep->machines.count < hosts)
        rw_draft_gap(
            draft, "shared_machine", false,
            rw_draft_text(draft,
                          "The %zu hosts are on %zu machine%s, and took turns. Their pairs "
                          "may cross no wire.",
                          hosts, sweep->machines.count, rw_plural(sweep->machines.count)));
}

static char *summarise_findings(struct rw_draft *draft)
{
    const Rw__Report *report = draft->report;
    RW_VECTOR(const char *) names = {0};
    for (size_t i = 0; i < report->n_hosts; i++) {
        const Rw__HostProbes *probes = report->hosts[i]->probes;
        if (probes->n_causes)
            RW_PUSH(names, rw_draft_text(draft, "%s (%s)", report->hosts[i]->name,
                                         rw_list_names(draft, (const char *const *)probes->causes,
                                                       probes->n_causes)));
    }
    char *summary = names.count ? rw_draft_text(draft, "%zu host%s unhealthy: %s.", names.count,
                                                names.count == 1 ? " is" : "s are",
                                                rw_list_names(draft, names.items, names.count))
                                : rw_draft_text(draft, "No host can be named, but %s.",
                                                report->findings[0]->title);
    free(names.items);
    return summary;
}

static void conclude(struct rw_draft *draft)
{
    Rw__Report *report = draft->report;
    const Rw__Gap *limit = find_limit(report);
    size_t healthy = count_hosts(report, "healthy");
    report->verdict = rw_draft_copy(draft, report->n_findings ? "findings"
                                           : limit            ? "insufficient_data"
                                                              : "healthy");
    if (report->n_findings) {
        qsort(report->findings, report->n_findings, sizeof(Rw__Finding *), worst_first);
        report->summary = summarise_findings(draft);
    } else if (limit) {
        report->summary = rw_draft_text(draft, "Cannot tell. %s", limit->description);
    } else if (healthy < report->n_hosts) {
        report->summary = rw_draft_text(
            draft, "%zu of %zu hosts are healthy; the rest have no like to be judged by.", healthy,
            report->n_hosts);
    } else {
        report->summary = healthy == 1
                              ? rw_draft_copy(draft, "The host is healthy.")
                              : rw_draft_text(draft, "All %zu hosts are healthy.", healthy);
    }
}

bool rw_sweep_report(struct rw_sweep *sweep, struct rw_draft *draft)
{
    struct rw_verdict verdict = {.sweep = sweep, .draft = draft};
    Rw__Report *report = draft->report;
    report->job->ranks_seen = (uint32_t)sweep->members.count;
    if (sweep->expected_ranks >= sweep->members.count && sweep->expected_ranks)
        RW_SET(report->job, ranks, sweep->expected_ranks);
    RW_SET(report->job, duration_s, rw_seconds((double)(sweep->now_ns - sweep->config.began_ns)));
    report->sweep = rw_draft_message(draft, &rw__sweep_report__descriptor);
    report->sweep->hosts = (uint32_t)sweep->hosts.count;
    report->sweep->machines = (uint32_t)sweep->machines.count;
    report->sweep->rounds = sweep->round;
    if (!rw_skips(sweep, RW_TASK_TCP_PAIR) && sweep->hosts.count > 1) {
        report->sweep->network = rw_draft_copy(draft, sweep->network);
        report->sweep->network_choice = rw_draft_copy(draft, sweep->network_choice);
    }
    if (!rw_skips(sweep, RW_TASK_DISK))
        report->sweep->folder = rw_draft_copy(draft, rw_sweep_text(sweep, sweep->config.folder));

    bool usable = check_options(sweep, draft);
    rw_judge_attendance(&verdict);
    rw_judge_clocks(&verdict);
    rw_judge_common_hangs(&verdict);
    RW_EACH_HOST (sweep, host)
        rw_judge_host(&verdict, host);
    rw_remarks_to_gaps(&verdict);
    struct rw_map rows = {0};
    RW_EACH_HOST (sweep, host) {
        add_host(&verdict, &rows, host);
        add_pairs(draft, host);
    }
    mark_unhealthy(draft, &rows);
    add_general_gaps(sweep, draft);
    conclude(draft);
    rw_map_clear(&rows, NULL);
    rw_map_clear(&verdict.in_doubt, NULL);
    return usable && (!verdict.broken || report->n_findings);
}
