/* A report for Prometheus. However large the job, it has under 1,200 samples. But for the findings,
 * they are of the launch that `job` tells of. */
#include "exposition.h"
#include "fleet_formats.h"
#include "format.h"
#include "stats.h"
#include "sweep_formats.h"

#include <math.h>
#include <string.h>

#define MAX_RANKS 64
#define MAX_HOSTS 64
#define MAX_NAMES 32 /* of layers, of kernels, of scalars, of findings and of gaps' kinds */

#define OPTIONAL(message, field)                                                                   \
    ((message) && (message)->has_##field ? (double)(message)->field : NAN)
#define NO_LABELS RW_LABELS(NULL)

struct job {
    struct rw_exposition *to;
    const Rw__Report *report;
    uint32_t attempt;
};

static void expose_job(struct job job)
{
    const Rw__Report *report = job.report;
    const Rw__JobReport *own = report->job;
    rw_expose_verdict(job.to, "verdict", "1 for the job's verdict, and 0 for the others.",
                      report->verdict);
    const struct {
        const char *name;
        const char *help;
        double value;
    } figures[] = {
        {"job_ranks", "Ranks in the job.", OPTIONAL(own, ranks)},
        {"job_ranks_seen", "Ranks that reported.", own->ranks_seen},
        {"job_duration_seconds", "How long the job has run.", OPTIONAL(own, duration_s)},
        {"job_exit_status", "The job's exit status, once it has ended.",
         OPTIONAL(own, exit_status)},
        {"job_steps_total", "Steps measured.", OPTIONAL(own, steps)},
        {"job_step_duration_seconds", "The median step.", OPTIONAL(own, step_s)},
        {"job_balanced_speedup_ratio",
         "How much faster the job would run with even and steady work.",
         OPTIONAL(own, balanced_speedup)},
        {"job_replay_error_ratio", "How far the replay is off the measured time.",
         OPTIONAL(own, replay_error)},
        {"job_samples_per_second", "Samples a second, summed over the ranks.",
         OPTIONAL(own, samples_per_s)},
        {"job_tokens_per_second", "Tokens a second, summed over the ranks.",
         OPTIONAL(own, tokens_per_s)},
        {"job_gpu_use_ratio", "The share of the time in which the mean GPU was busy.",
         OPTIONAL(own, gpu_use)},
        {"job_gpu_energy_joules_total", "Energy that the GPUs used.",
         report->energy ? 3.6e6 * report->energy->kwh : NAN},
        {"job_peak_resident_bytes", "The most memory that any rank held.",
         report->memory ? (double)report->memory->peak_resident_bytes : NAN},
    };
    for (size_t i = 0; i < RW_COUNT_OF(figures); i++)
        rw_expose(job.to, figures[i].name, figures[i].help, NO_LABELS, figures[i].value);
}

/* Whether `name` is among the first `MAX_NAMES` different ones. */
static bool admit(struct rw_map *names, const char *name)
{
    uint64_t key = rw_mix_text(0, name);
    if (names->count < MAX_NAMES)
        rw_map_put(names, key, names);
    return rw_map_get(names, key) != NULL;
}

static void expose_findings(struct job job)
{
    static const char help[] = "Findings of each severity, without the advice on the bottleneck.";
    for (int severity = RW_CRITICAL; severity >= RW_LOW; severity--)
        rw_expose(job.to, "findings", help, RW_LABELS("severity", rw_severity_names[severity]), 0);
    struct rw_map kinds = {0}, priced = {0};
    for (size_t i = 0, culprits = 0; i < job.report->n_findings; i++) {
        const Rw__Finding *finding = job.report->findings[i];
        if (rw_finding_counts(finding) && rw_severity_parse(finding->severity) >= 0)
            rw_expose(job.to, "findings", help, RW_LABELS("severity", finding->severity), 1);
        if (i >= MAX_NAMES)
            continue;
        rw_expose(job.to, "findings_by_kind", "The worst findings, by kind, cause and severity.",
                  RW_LABELS("kind", finding->kind, "cause", finding->cause, "severity",
                            finding->severity),
                  1);
        uint64_t kind = rw_mix_text(0, finding->kind);
        if (finding->has_expected_speedup && !rw_map_get(&priced, kind)) {
            rw_map_put(&priced, kind, &priced);
            rw_expose(job.to, "finding_expected_speedup_ratio",
                      "How much faster the job would run without the worst finding of a kind.",
                      RW_LABELS("kind", finding->kind), finding->expected_speedup);
        }
        for (size_t j = 0; j < finding->n_hosts && culprits < MAX_HOSTS; j++, culprits++)
            rw_expose(job.to, "host_findings", "Findings that name the host.",
                      RW_LABELS("host", finding->hosts[j], "kind", finding->kind), 1);
    }
    for (size_t i = 0; i < job.report->n_gaps; i++)
        if (admit(&kinds, job.report->gaps[i]->kind))
            rw_expose(job.to, "gaps", "What was not seen or not judged, by kind.",
                      RW_LABELS("kind", job.report->gaps[i]->kind), 1);
    rw_map_clear(&kinds, NULL);
    rw_map_clear(&priced, NULL);
}

static const char *const uses[] = {"compute", "wait", "transfer", "unattributed"};

static double seconds_in(const Rw__RankReport *rank, size_t use)
{
    double seconds[] = {OPTIONAL(rank, compute_s), OPTIONAL(rank, wait_s),
                        OPTIONAL(rank, transfer_s), OPTIONAL(rank, unattributed_s)};
    return seconds[use];
}

struct candidate {
    const Rw__RankReport *rank;
    const Rw__Finding *finding; /* the worst that names it, or NULL */
};

static void expose_rank(struct job job, struct candidate candidate)
{
    const Rw__RankReport *rank = candidate.rank;
    char number[16];
    snprintf(number, sizeof(number), "%d", rank->rank);
    struct rw_labels labels = RW_LABELS("rank", number, "host", rank->host);
    for (size_t use = 0; use < RW_COUNT_OF(uses); use++)
        rw_expose(job.to, "rank_time_seconds_total", "A rank's time, by its use.",
                  RW_LABELS("rank", number, "host", rank->host, "use", uses[use]),
                  seconds_in(rank, use));
    rw_expose(job.to, "rank_peak_resident_bytes", "The most memory that a rank held.", labels,
              OPTIONAL(rank, peak_resident_bytes));
    rw_expose(job.to, "rank_run_queue_ratio",
              "The share of the time in which a rank waited for a core.", labels,
              OPTIONAL(rank->resources, run_queue));
    rw_expose(job.to, "rank_gpu_use_ratio", "The share of the time in which a rank's GPU was busy.",
              labels, OPTIONAL(rank->gpu, use));
    if (candidate.finding)
        rw_expose(
            job.to, "rank_culprit", "1 for a rank that a finding names, with the worst one's kind.",
            RW_LABELS("rank", number, "host", rank->host, "kind", candidate.finding->kind), 1);
}

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    if (!a->finding != !b->finding)
        return a->finding ? -1 : 1;
    if (a->rank->compute_s != b->rank->compute_s)
        return a->rank->compute_s > b->rank->compute_s ? -1 : 1;
    return (a->rank->rank > b->rank->rank) - (a->rank->rank < b->rank->rank);
}

static void expose_spread(struct job job, const struct candidate *ranks, size_t count)
{
    double *values = rw_calloc(count, sizeof(*values));
    for (size_t use = 0; use < RW_COUNT_OF(uses); use++) {
        size_t known = 0;
        for (size_t i = 0; i < count; i++)
            known += !isnan(values[known] = seconds_in(ranks[i].rank, use));
        static const char *const names[] = {"min", "median", "max"};
        for (size_t i = 0; known && i < RW_COUNT_OF(names); i++)
            rw_expose(job.to, "ranks_time_seconds", "The spread of all ranks' time, by its use.",
                      RW_LABELS("use", uses[use], "stat", names[i]),
                      i == 1 ? rw_median(values, known)
                             : rw_select(values, known, i ? known - 1 : 0));
    }
    free(values);
}

static void expose_ranks(struct job job)
{
    const Rw__Report *report = job.report;
    struct rw_map blamed = {0};
    for (size_t i = report->n_findings; i-- > 0;)
        for (size_t j = 0;
             report->findings[i]->attempt == job.attempt && j < report->findings[i]->n_ranks; j++)
            rw_map_put(&blamed, (uint32_t)report->findings[i]->ranks[j], report->findings[i]);
    RW_VECTOR(struct candidate) ranks = {0};
    double events = 0, dropped = 0;
    for (size_t i = 0; i < report->n_ranks; i++) {
        const Rw__RankReport *rank = report->ranks[i];
        if (rank->attempt != job.attempt)
            continue;
        RW_PUSH(ranks, (struct candidate){rank, rw_map_get(&blamed, (uint32_t)rank->rank)});
        events += (double)rank->events;
        dropped += (double)rank->dropped_events;
    }
    rw_map_clear(&blamed, NULL);
    if (!ranks.count)
        return;
    rw_expose(job.to, "job_events_total", "Events recorded.", NO_LABELS, events);
    rw_expose(job.to, "job_dropped_events_total", "Events lost.", NO_LABELS, dropped);
    expose_spread(job, ranks.items, ranks.count);
    if (ranks.count > MAX_RANKS)
        qsort(ranks.items, ranks.count, sizeof(*ranks.items), compare_candidates);
    for (size_t i = 0; i < ranks.count && i < MAX_RANKS; i++)
        expose_rank(job, ranks.items[i]);
    free(ranks.items);
}

static void expose_traffic(struct job job, Rw__TrafficReport *const *rows, size_t count)
{
    struct rw_map ops = {0};
    for (size_t i = 0; i < count; i++) {
        const Rw__TrafficReport *row = rows[i];
        if (row->attempt != job.attempt || !admit(&ops, row->op))
            continue;
        struct rw_labels labels = RW_LABELS("op", row->op);
        rw_expose(job.to, "calls_total", "Collectives and messages, each counted once.", labels,
                  (double)row->calls);
        rw_expose(job.to, "call_bytes_total", "The sizes of collectives and messages.", labels,
                  (double)row->bytes);
        rw_expose(job.to, "call_wait_seconds_total", "The mean rank's wait in each call, summed.",
                  labels, OPTIONAL(row, wait_s));
        rw_expose(job.to, "call_transfer_seconds_total",
                  "The mean rank's transfer in each call, summed.", labels,
                  OPTIONAL(row, transfer_s));
    }
    rw_map_clear(&ops, NULL);
}

static int compare_layers(const void *left, const void *right)
{
    const Rw__LayerReport *a = *(Rw__LayerReport *const *)left,
                          *b = *(Rw__LayerReport *const *)right;
    double difference = (b->forward_s + b->backward_s) - (a->forward_s + a->backward_s);
    return difference != 0 ? (difference > 0) - (difference < 0) : strcmp(a->name, b->name);
}

static void expose_layers(struct job job)
{
    static const char help[] = "A layer's time in a step of the mean rank.";
    RW_VECTOR(const Rw__LayerReport *) layers = {0};
    for (size_t i = 0; i < job.report->n_layers; i++)
        if (job.report->layers[i]->attempt == job.attempt)
            RW_PUSH(layers, job.report->layers[i]);
    if (layers.count > MAX_NAMES)
        qsort(layers.items, layers.count, sizeof(Rw__LayerReport *), compare_layers);
    for (size_t i = 0; i < layers.count && i < MAX_NAMES; i++) {
        const Rw__LayerReport *layer = layers.items[i];
        rw_expose(job.to, "layer_duration_seconds", help,
                  RW_LABELS("layer", layer->name, "pass", "forward"), OPTIONAL(layer, forward_s));
        rw_expose(job.to, "layer_duration_seconds", help,
                  RW_LABELS("layer", layer->name, "pass", "backward"), OPTIONAL(layer, backward_s));
    }
    free(layers.items);
}

static void expose_named(struct job job)
{
    const Rw__Report *report = job.report;
    for (size_t i = 0, shown = 0; i < report->n_kernels && shown < MAX_NAMES; i++) {
        if (report->kernels[i]->attempt != job.attempt)
            continue;
        shown++;
        rw_expose(job.to, "kernel_time_seconds_total", "A kernel's time on all GPUs.",
                  RW_LABELS("kernel", report->kernels[i]->name), report->kernels[i]->total_s);
    }
    for (size_t i = 0, shown = 0; i < report->n_scalars && shown < MAX_NAMES; i++) {
        const Rw__ScalarReport *scalar = report->scalars[i];
        if (scalar->attempt != job.attempt)
            continue;
        shown++;
        static const char help[] = "A scalar such as the loss, over the ranks at the latest step.";
        rw_expose(job.to, "scalar", help, RW_LABELS("name", scalar->name, "stat", "min"),
                  OPTIONAL(scalar, min));
        rw_expose(job.to, "scalar", help, RW_LABELS("name", scalar->name, "stat", "max"),
                  OPTIONAL(scalar, max));
    }
    double bound_s = NAN;
    for (size_t i = 0; i < report->n_hosts; i++)
        if (report->hosts[i]->clock)
            bound_s = fmax(bound_s, rw_seconds((double)report->hosts[i]->clock->error_bound_ns));
    rw_expose(job.to, "clock_error_bound_seconds", "The widest bound on a host's clock.", NO_LABELS,
              bound_s);
}

void rw_render_prometheus_jobs(const struct rw_named_report *jobs, size_t count, FILE *out)
{
    struct rw_exposition exposition = {0};
    for (size_t i = 0; i < count; i++) {
        const Rw__Report *report = jobs[i].report;
        struct job job = {&exposition, report, report->job->attempt};
        exposition.job_name = jobs[i].name;
        expose_job(job);
        expose_findings(job);
        expose_ranks(job);
        expose_traffic(job, report->collectives, report->n_collectives);
        expose_traffic(job, report->messages, report->n_messages);
        expose_layers(job);
        expose_named(job);
    }
    rw_exposition_print(&exposition, out);
}

void rw_render_prometheus(const Rw__Report *report, FILE *out)
{
    if (report->fleet)
        rw_expose_fleet(report, out);
    else if (report->sweep)
        rw_expose_sweep(report, out);
    else
        rw_render_prometheus_jobs(&(struct rw_named_report){NULL, report}, 1, out);
}
