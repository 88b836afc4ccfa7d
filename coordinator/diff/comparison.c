#include "comparison.h"

#include "changes.h"
#include "conclusion.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define DIFF_SCHEMA 1
#define MAX_PATH_BYTES 4096

/* A smaller difference in waiting for cores is not worth a note. */
#define CROWDED 0.06

struct comparison {
    const struct rw_compared *sides;
    struct rw_run *runs[2];
    struct rw_leeway leeway;
    struct rw_draft *draft;
    Rw__Diff *diff;
};

static const char *const side_names[] = {"before", "after"};

#define NOTE(comparison, ...)                                                                      \
    RW_APPEND((comparison)->draft, (comparison)->diff, notes,                                      \
              rw_draft_text((comparison)->draft, __VA_ARGS__))

static Rw__DiffRun *describe_run(const struct rw_compared *side, struct rw_draft *draft)
{
    Rw__DiffRun *out = rw_draft_message(draft, &rw__diff_run__descriptor);
    const Rw__JobReport *job = side->report->job;
    out->path = rw_draft_text(draft, "%.*s", MAX_PATH_BYTES, side->path);
    rw_make_printable(out->path);
    out->ranks = job->ranks;
    out->has_steps = job->has_steps;
    out->steps = job->steps;
    out->imported = job->imported;
    out->verdict = rw_draft_text(draft, "%s", side->report->verdict);
    return out;
}

static bool is_fault(const Rw__Finding *finding)
{
    return rw_severity_parse(finding->severity) >= RW_MEDIUM &&
           !rw_is(finding->kind, "bottleneck") && !rw_is(finding->kind, "gradient_health");
}

/* Of the worst finding of this kind, or -1. Ranks are not compared: a bad host gets other ones. */
static int worst_of_kind(const Rw__Report *report, const char *kind)
{
    int worst = -1;
    for (size_t i = 0; i < report->n_findings; i++)
        if (rw_is(report->findings[i]->kind, kind))
            worst = (int)rw_max(worst, rw_severity_parse(report->findings[i]->severity));
    return worst;
}

static void add_fault(struct comparison *comparison, const char *kind, const char *status,
                      const char *severity, const char *title)
{
    struct rw_draft *draft = comparison->draft;
    Rw__DiffFault *fault = rw_draft_message(draft, &rw__diff_fault__descriptor);
    fault->kind = rw_draft_text(draft, "%s", kind);
    fault->status = rw_draft_text(draft, "%s", status);
    fault->severity = severity ? rw_draft_text(draft, "%s", severity) : NULL;
    fault->title = rw_draft_text(draft, "%s", title);
    RW_APPEND(draft, comparison->diff, faults, fault);
}

/* A busy machine gives a healthy job these now and then, so they count only if the step shows it.
 */
static bool may_be_the_machine(const Rw__Finding *finding)
{
    return rw_is(finding->kind, "network_bound") || rw_is(finding->kind, "slowdown") ||
           rw_is(finding->kind, "imbalance") || rw_is(finding->cause, "cpu_contention");
}

/* On crowded cores a rank can be late by no doing of its own; its regions then show no change. */
static bool regions_clear_it(const struct comparison *comparison, const Rw__Finding *finding)
{
    bool compared = false, slower = false;
    for (size_t i = 0; i < comparison->diff->n_parts; i++) {
        const Rw__Change *part = comparison->diff->parts[i];
        compared |= part->has_common_change;
        slower |= part->has_common_change && part->severity;
    }
    return rw_is(finding->kind, "straggler") && compared && !slower &&
           rw_severity_parse(finding->severity) == RW_MEDIUM &&
           rw_stretch_of(comparison->runs[1]) >= CROWDED;
}

static void compare_faults(struct comparison *comparison)
{
    const Rw__Report *before = comparison->sides[0].report, *after = comparison->sides[1].report;
    if (after->job->exit_status != 0 && before->job->exit_status == 0)
        add_fault(comparison, "exit_status", "new", rw_severity_names[RW_CRITICAL],
                  rw_draft_text(comparison->draft, "the job exited with status %d",
                                after->job->exit_status));
    const Rw__Diff *diff = comparison->diff;
    bool slower = diff->n_step && (diff->step[0]->severity || diff->step[1]->severity);
    for (size_t i = 0; i < after->n_findings; i++) {
        const Rw__Finding *finding = after->findings[i];
        if (!is_fault(finding))
            continue;
        int earlier = worst_of_kind(before, finding->kind);
        /* A finding near a threshold falls on either side of it. */
        if (earlier >= 0 && earlier + 1 >= rw_severity_parse(finding->severity))
            add_fault(comparison, finding->kind, "both", NULL, finding->title);
        else
            add_fault(comparison, finding->kind, earlier < 0 ? "new" : "worse",
                      (may_be_the_machine(finding) || regions_clear_it(comparison, finding)) &&
                              !slower
                          ? rw_severity_names[RW_LOW]
                          : finding->severity,
                      finding->title);
    }
    for (size_t i = 0; i < before->n_findings; i++)
        if (is_fault(before->findings[i]) && worst_of_kind(after, before->findings[i]->kind) < 0)
            add_fault(comparison, before->findings[i]->kind, "gone", NULL,
                      before->findings[i]->title);
}

static void note_side(struct comparison *comparison, int side)
{
    const Rw__Report *report = comparison->sides[side].report;
    const struct rw_run *run = comparison->runs[side];
    if (report->n_attempts > 1)
        NOTE(comparison, "The run %s has %zu launches; only the longest is timed.",
             side_names[side], report->n_attempts);
    if (run->steps < RW_FEWEST_SAMPLES)
        NOTE(comparison,
             "The run %s has %" PRIu64 " timed step%s after its warm-up, and it takes %d to know "
             "their noise.",
             side_names[side], run->steps, rw_plural(run->steps), RW_FEWEST_SAMPLES);
    if (run->too_many_parts)
        NOTE(comparison, "The run %s has more parts than are compared.", side_names[side]);
    for (size_t i = 0; i < report->n_gaps; i++)
        if (strncmp(report->gaps[i]->kind, "journal_", strlen("journal_")) == 0)
            NOTE(comparison, "Only what is in the journal of the run %s is compared. %s",
                 side_names[side], report->gaps[i]->description);
}

static void note_common_change(struct comparison *comparison, bool kernels)
{
    for (size_t i = 0; i < comparison->diff->n_parts; i++) {
        const Rw__Change *part = comparison->diff->parts[i];
        if (!part->has_common_change || rw_is(part->kind, "kernel") != kernels)
            continue;
        if (fabs(part->common_change) >= RW_NOTABLE && !rw_is(part->status, "same"))
            NOTE(comparison,
                 "%s took %.0f%% %s all alike, as on a %s machine. The change of each is what it "
                 "has beyond that.",
                 kernels ? "Kernels" : "Phases and layers", 100 * fabs(part->common_change),
                 part->common_change > 0 ? "longer" : "less",
                 part->common_change > 0 ? "slower" : "faster");
        return;
    }
}

static void note_blurred_parts(struct comparison *comparison)
{
    const Rw__Change *largest = NULL;
    size_t count = 0;
    for (size_t i = 0; i < comparison->diff->n_parts; i++) {
        const Rw__Change *part = comparison->diff->parts[i];
        if (!rw_is(part->kind, "layer") || !rw_is(part->status, "same") || part->noise < RW_BLURRED)
            continue;
        count++;
        largest = largest && largest->before_s > part->before_s ? largest : part;
    }
    if (largest)
        NOTE(comparison,
             "A change of %.0f%% would not show in %zu layer time%s, such as %s. A quieter machine "
             "or more steps would lower their noise.",
             100 * RW_BLURRED, count, rw_plural(count), largest->label);
}

static void add_notes(struct comparison *comparison)
{
    const Rw__JobReport *before = comparison->sides[0].report->job;
    const Rw__JobReport *after = comparison->sides[1].report->job;
    if (before->ranks != after->ranks)
        NOTE(comparison,
             "The runs have %u and %u ranks. Times are those of one rank, and loss and gradients "
             "are means over the ranks.",
             before->ranks, after->ranks);
    if (before->has_batch_size && after->has_batch_size &&
        (before->batch_size != after->batch_size ||
         before->sequence_length != after->sequence_length))
        NOTE(comparison, "The batches differ in size or length, so a step is not the same work.");
    if (before->imported != after->imported)
        NOTE(comparison,
             "One run was imported. Other tools name parts, and slow them, differently.");
    note_common_change(comparison, false);
    note_common_change(comparison, true);
    if (fabs(comparison->leeway.crowding) >= CROWDED)
        NOTE(comparison,
             "Ranks waited for a core %.0f%% of the time before and %.0f%% after. The step's noise "
             "allows for that, as other programs may be the cause.",
             100 * rw_queued_share(comparison->runs[0]),
             100 * rw_queued_share(comparison->runs[1]));
    note_blurred_parts(comparison);
    note_side(comparison, 0);
    note_side(comparison, 1);
}

const Rw__Diff *rw_compare(const struct rw_compared runs[2], struct rw_draft *draft)
{
    Rw__Diff *diff = rw_draft_message(draft, &rw__diff__descriptor);
    struct comparison comparison = {runs, {runs[0].run, runs[1].run}, .draft = draft, .diff = diff};
    comparison.leeway = rw_leeway_of(comparison.runs);
    diff->schema = DIFF_SCHEMA;
    diff->before = describe_run(&runs[0], draft);
    diff->after = describe_run(&runs[1], draft);
    rw_add_changes(comparison.runs, comparison.leeway, draft, diff);
    compare_faults(&comparison);
    add_notes(&comparison);
    rw_values_compare(&runs[0].run->values, &runs[1].run->values,
                      runs[0].run->ranks == runs[1].run->ranks, draft, diff);
    rw_conclude_diff(comparison.leeway, draft, diff);
    return diff;
}
