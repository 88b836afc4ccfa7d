#include "analysis.h"

#include "coverage.h"
#include "detector.h"
#include "summary.h"
#include "totals.h"

#include <string.h>

/* Each sees, in the draft, the findings of those before it. */
static const struct rw_detector *const detectors[] = {
    &rw_hang_detector,
    &rw_non_finite_detector,
    &rw_divergence_detector,
    &rw_gradient_outlier_detector,
    &rw_slow_link_detector,
    &rw_network_bound_detector,
    &rw_pace_detector,
    &rw_binding_detector,
    &rw_gradient_health_detector,
    &rw_gpu_adviser,
    &rw_bottleneck_detector,
    &rw_views_detector,
    &rw_present_detector,
};

#define DETECTOR_COUNT RW_COUNT_OF(detectors)

/* Of the longest launch. */
#define MINOR_LAUNCH 0.1

struct attempt_state {
    void *detectors[DETECTOR_COUNT];
    bool checked; /* for ranks that go unwatched */
};

struct rw_analysis {
    struct rw_model *model;
    struct rw_analysis_listener listener;
    RW_VECTOR(struct attempt_state) attempts;
    struct rw_map announced;
    bool warned;
    unsigned see_calls; /* a bit for each detector that does */
};

static void add_states(struct rw_analysis *analysis)
{
    while (analysis->attempts.count < analysis->model->attempts.count) {
        struct attempt_state state = {.checked = false};
        for (size_t i = 0; i < DETECTOR_COUNT; i++)
            state.detectors[i] =
                detectors[i]->create(analysis->model->attempts.items[analysis->attempts.count]);
        RW_PUSH(analysis->attempts, state);
    }
}

static void **states_of(struct rw_analysis *analysis, const struct rw_attempt *attempt)
{
    if (RW_UNLIKELY(attempt->index >= analysis->attempts.count))
        add_states(analysis);
    return analysis->attempts.items[attempt->index].detectors;
}

/* The last of these prices the findings of all three, and weighs them against each other. */
static bool is_priced(size_t detector)
{
    return detectors[detector] == &rw_slow_link_detector ||
           detectors[detector] == &rw_network_bound_detector ||
           detectors[detector] == &rw_pace_detector;
}

static bool is_news(const Rw__Finding *finding)
{
    return (finding->hang && finding->hang->cleared) ||
           (rw_severity_parse(finding->severity) >= RW_MEDIUM &&
            strcmp(finding->kind, "bottleneck") != 0);
}

uint64_t rw_finding_key(const Rw__Finding *finding)
{
    uint64_t key = rw_mix_text(finding->attempt, finding->kind);
    for (size_t j = 0; j < finding->n_ranks; j++)
        key = rw_mix(key, finding->ranks[j]);
    if (finding->hang) /* a job can hang again */
        key = rw_mix(key, 2 * finding->hang->number + finding->hang->cleared);
    return key;
}

static void announce(struct rw_analysis *analysis, const struct rw_attempt *attempt,
                     size_t detector)
{
    if (!analysis->listener.finding || analysis->model->ended ||
        (attempt->finishing && !detectors[detector]->tick))
        return;
    struct rw_draft draft;
    rw_draft_init(&draft);
    for (size_t i = 0; i < DETECTOR_COUNT; i++)
        if (i == detector || (is_priced(i) && is_priced(detector)))
            detectors[i]->report(analysis->attempts.items[attempt->index].detectors[i], attempt,
                                 &draft);
    for (size_t i = 0; i < draft.report->n_findings; i++) {
        Rw__Finding *finding = draft.report->findings[i];
        RW_SET(finding, attempt, attempt->index);
        uint64_t key = rw_finding_key(finding);
        if (is_news(finding) && !rw_map_get(&analysis->announced, key)) {
            rw_map_put(&analysis->announced, key, analysis);
            analysis->listener.finding(analysis->listener.context, finding);
        }
    }
    rw_draft_clear(&draft);
}

static void attempt_changed(void *context, const struct rw_attempt *attempt)
{
    struct rw_analysis *analysis = context;
    void **states = states_of(analysis, attempt);
    for (size_t i = 0; i < DETECTOR_COUNT; i++)
        if (detectors[i]->observe && detectors[i]->observe(states[i], attempt))
            announce(analysis, attempt, i);
}

static void round_closed(void *context, const struct rw_attempt *attempt,
                         const struct rw_round *round)
{
    struct rw_analysis *analysis = context;
    void **states = states_of(analysis, attempt);
    for (size_t i = 0; i < DETECTOR_COUNT; i++)
        if (detectors[i]->compare && detectors[i]->compare(states[i], attempt, round))
            announce(analysis, attempt, i);
}

static void process_arrived(void *context, const struct rw_attempt *attempt,
                            const struct rw_arrival *arrival)
{
    void **states = states_of(context, attempt);
    for (size_t i = 0; i < DETECTOR_COUNT; i++)
        if (detectors[i]->arrived)
            detectors[i]->arrived(states[i], attempt, arrival);
}

static void call_passed(void *context, const struct rw_attempt *attempt,
                        const struct rw_passage *passage)
{
    const struct rw_analysis *analysis = context;
    void **states = states_of(context, attempt);
    for (unsigned left = analysis->see_calls; left; left &= left - 1)
        detectors[__builtin_ctz(left)]->passed(states[__builtin_ctz(left)], attempt, passage);
}

static void match_retired(void *context, const struct rw_attempt *attempt,
                          const struct rw_match *match)
{
    void **states = states_of(context, attempt);
    for (size_t i = 0; i < DETECTOR_COUNT; i++)
        if (detectors[i]->matched)
            detectors[i]->matched(states[i], attempt, match);
}

static void tick(struct rw_analysis *analysis)
{
    const struct rw_model *model = analysis->model;
    for (size_t index = 0; index < model->attempts.count; index++) {
        const struct rw_attempt *attempt = model->attempts.items[index];
        void **states = states_of(analysis, attempt);
        if (attempt->catching_up && !attempt->finished)
            continue; /* a host that is yet to reconnect looks like one that is down */
        for (size_t i = 0; i < DETECTOR_COUNT; i++)
            if (detectors[i]->tick && detectors[i]->tick(states[i], attempt, model))
                announce(analysis, attempt, i);
    }
}

struct rw_analysis *rw_analysis_create(struct rw_analysis_listener listener)
{
    struct rw_analysis *analysis = rw_calloc(1, sizeof(*analysis));
    analysis->listener = listener;
    for (size_t i = 0; i < DETECTOR_COUNT; i++)
        analysis->see_calls |= (unsigned)(detectors[i]->passed != NULL) << i;
    analysis->model = rw_model_create((struct rw_model_listener){analysis, attempt_changed,
                                                                 round_closed, process_arrived,
                                                                 call_passed, match_retired, NULL});
    return analysis;
}

void rw_analysis_destroy(struct rw_analysis *analysis)
{
    if (!analysis)
        return;
    rw_model_destroy(analysis->model);
    for (size_t attempt = 0; attempt < analysis->attempts.count; attempt++)
        for (size_t i = 0; i < DETECTOR_COUNT; i++)
            detectors[i]->destroy(analysis->attempts.items[attempt].detectors[i]);
    free(analysis->attempts.items);
    rw_map_clear(&analysis->announced, NULL);
    free(analysis);
}

static void warn_once(struct rw_analysis *analysis)
{
    if (analysis->warned || !analysis->listener.warning)
        return;
    const struct rw_model *model = analysis->model;
    struct rw_draft draft;
    rw_draft_init(&draft);
    if (model->ended || model->notices[RW_NOTICE_FOREIGN_MPI] ||
        model->notices[RW_NOTICE_NO_CAPTURE])
        rw_coverage_job(model, &draft);
    for (size_t i = 0; i < model->attempts.count; i++) {
        if (model->attempts.items[i]->gathered && !analysis->attempts.items[i].checked) {
            analysis->attempts.items[i].checked = true;
            rw_coverage_attempt(model, model->attempts.items[i], &draft);
        }
    }
    for (size_t i = 0; i < draft.report->n_gaps && !analysis->warned; i++) {
        analysis->warned = rw_gap_is_warning(draft.report->gaps[i]->kind);
        if (analysis->warned)
            analysis->listener.warning(analysis->listener.context,
                                       draft.report->gaps[i]->description);
    }
    rw_draft_clear(&draft);
}

void rw_analysis_feed(struct rw_analysis *analysis, int64_t time_ns, const Rw__Frame *frame)
{
    int64_t advanced_ns = analysis->model->advanced_ns;
    rw_model_feed(analysis->model, time_ns, frame);
    add_states(analysis);
    if (frame->end || frame->lapse || frame->stop || analysis->model->advanced_ns != advanced_ns)
        tick(analysis);
    warn_once(analysis);
}

void rw_analysis_finish(struct rw_analysis *analysis)
{
    rw_model_finish(analysis->model);
    tick(analysis);
    warn_once(analysis);
}

static double rank_seconds(const Rw__Report *report, size_t attempt)
{
    return report->attempts[attempt]->ranks * report->attempts[attempt]->duration_s;
}

void rw_analysis_report(const struct rw_analysis *analysis, struct rw_draft *draft)
{
    Rw__Report *report = draft->report;
    rw_totals_report(analysis->model, draft);
    rw_coverage_job(analysis->model, draft);
    for (size_t index = 0; index < analysis->attempts.count; index++) {
        const struct rw_attempt *attempt = analysis->model->attempts.items[index];
        size_t finding = report->n_findings, gap = report->n_gaps;
        rw_coverage_attempt(analysis->model, attempt, draft);
        for (size_t i = 0; i < DETECTOR_COUNT; i++)
            detectors[i]->report(analysis->attempts.items[index].detectors[i], attempt, draft);
        for (; finding < report->n_findings; finding++)
            RW_SET(report->findings[finding], attempt, attempt->index);
        for (; gap < report->n_gaps; gap++) {
            RW_SET(report->gaps[gap], attempt, attempt->index);
            /* A script's short helper launches say nothing about its main one. */
            report->gaps[gap]->limits_verdict &=
                rank_seconds(report, index) >=
                MINOR_LAUNCH * rank_seconds(report, report->job->attempt);
        }
    }
    rw_conclude(draft);
}

void rw_analysis_inherit(struct rw_draft *draft, const Rw__Report *earlier)
{
    Rw__Report *report = draft->report;
    size_t own = report->n_findings;
    for (size_t i = 0; i < earlier->n_findings; i++) {
        Rw__Finding *old = earlier->findings[i];
        /* A hang that has lasted is found again. */
        bool known = strcmp(old->kind, "bottleneck") == 0 ||
                     (strcmp(old->kind, "hang") == 0 && old->hang && !old->hang->cleared);
        for (size_t j = 0; !known && j < own; j++)
            known = rw_finding_key(report->findings[j]) == rw_finding_key(old);
        if (!known && rw_severity_parse(old->severity) >= 0)
            RW_APPEND(draft, report, findings, old);
    }
    rw_conclude(draft);
}

const struct rw_model *rw_analysis_model(const struct rw_analysis *analysis)
{
    return analysis->model;
}
