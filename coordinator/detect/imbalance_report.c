/* Puts an imbalance into words, and prices it. It names no host, as none should be drained. */
#include "imbalance.h"

#include "words.h"

#include <math.h>

/* Of the pauses. */
#define EXPLAINS 0.5

struct telling {
    const struct rw_imbalance *state;
    const struct rw_attempt *attempt;
    const struct rw_span *span;
    const char *when;
    bool ongoing;
    struct rw_words most; /* work in a step */
    struct rw_words usual;
    Rw__Finding *finding;
    struct rw_draft *draft;
};

static void tell_stage(const struct telling *telling)
{
    const struct rw_imbalance *state = telling->state;
    Rw__Finding *finding = telling->finding;
    struct rw_draft *draft = telling->draft;
    size_t count = state->stages.count;
    for (size_t i = 0; i < state->stage_ranks.count; i++)
        RW_APPEND(draft, finding, ranks, state->stage_ranks.items[i]);
    finding->location = rw_draft_text(draft, "stage%s %s", rw_plural(count),
                                      rw_say_rank_list(state->stages.items, count).text);
    const char *which = count == 1 && state->stages.items[0] + 1 == (int32_t)state->stage_count
                            ? "the last stage"
                        : count == 1 && state->stages.items[0] == 0 ? "the first stage"
                                                                    : finding->location;
    const char *verb = telling->ongoing ? count == 1 ? "is" : "are" : count == 1 ? "was" : "were";
    finding->title =
        rw_draft_text(draft, "%s of the pipeline (%s) %s too long %s", which,
                      rw_say_ranks(finding->ranks, finding->n_ranks).text, verb, telling->when);
    bool replicated = finding->n_ranks > count &&
                      (rw_on_one_host(telling->attempt, NULL, 0) ||
                       !rw_on_one_host(telling->attempt, finding->ranks, finding->n_ranks));
    finding->description = rw_draft_text(
        draft,
        "Of %u stages, counted from 0, %s work%s up to %s a step against a mean of %s, and the "
        "others wait. %s",
        state->stage_count, finding->location, count == 1 ? "s" : "", telling->most.text,
        telling->usual.text,
        replicated ? "Its ranks are alike in that, so the work is at fault and no one of them."
                   : "The stage has no replica to compare it with, so a slower machine would look "
                     "the same.");
    finding->suggestion = rw_draft_text(
        draft, "move layers from %s to the shorter stages%s", finding->location,
        replicated ? "" : "; to rule out its host, run again with the stages on other hosts");
    if (count == 1)
        rw_draft_metric(draft, finding, "stage", state->stages.items[0]);
    rw_draft_metric(draft, finding, "stages", state->stage_count);
}

static void tell_pauses(const struct telling *telling)
{
    const double *sums = telling->span->sums;
    Rw__Finding *finding = telling->finding;
    struct rw_draft *draft = telling->draft;
    bool collects = sums[RW_SUM_PAUSED_COLLECTING] >= EXPLAINS * sums[RW_SUM_PAUSED];
    bool loads = !collects && sums[RW_SUM_PAUSED_LOADING] >= EXPLAINS * sums[RW_SUM_PAUSED];
    double pause_s = 1e-9 * sums[RW_SUM_PAUSED] / fmax(1, sums[RW_SUM_PAUSES]);
    if (collects || loads)
        finding->location = rw_draft_text(draft, "%s", collects ? "gc" : "data_loading");
    finding->title = rw_draft_text(draft, "pauses move%s from rank to rank %s",
                                   telling->ongoing ? "" : "d", telling->when);
    finding->description =
        rw_draft_text(draft,
                      "One rank or another pauses for about %s%s, %.0f times in %llu steps, and "
                      "each time the rest wait. No machine is at fault.",
                      rw_say_seconds(pause_s).text,
                      collects ? " to collect garbage"
                      : loads  ? " for its batch"
                               : "",
                      sums[RW_SUM_PAUSES], (unsigned long long)telling->span->steps);
    finding->suggestion =
        rw_draft_text(draft, "%s",
                      collects ? "call gc.disable(), and gc.collect() on all ranks in the same step"
                      : loads  ? "give the loaders more workers and a deeper prefetch"
                              : "find what each rank does now and then, such as collecting garbage "
                                "or writing logs, and have all do it in the same step");
    rw_draft_metric(draft, finding, "pause_s", pause_s);
    rw_draft_metric(draft, finding, "pauses", sums[RW_SUM_PAUSES]);
}

static void tell_variation(const struct telling *telling)
{
    Rw__Finding *finding = telling->finding;
    struct rw_draft *draft = telling->draft;
    finding->title = rw_draft_text(draft, "the work %s uneven from step to step %s",
                                   telling->ongoing ? "is" : "was", telling->when);
    finding->description =
        rw_draft_text(draft,
                      "In each step another rank has the most to do: %s, against a mean of %s. The "
                      "rest wait for it. No machine is at fault.",
                      telling->most.text, telling->usual.text);
    finding->suggestion = rw_draft_text(
        draft,
        "give every rank the same work in a step: pack the sequences, or batch them by length");
}

static void tell_inequality(const struct telling *telling)
{
    Rw__Finding *finding = telling->finding;
    struct rw_draft *draft = telling->draft;
    finding->title = rw_draft_text(draft, "the work %s uneven from rank to rank %s",
                                   telling->ongoing ? "is" : "was", telling->when);
    finding->description = rw_draft_text(
        draft,
        "The busiest, %s, work up to %s a step against a mean of %s. None stands out enough to be "
        "blamed. Machines of several speeds would look the same.",
        rw_say_ranks(telling->state->busiest.items, telling->state->busiest.count).text,
        telling->most.text, telling->usual.text);
    finding->suggestion =
        rw_draft_text(draft, "divide the work evenly; if it already is, run again with the ranks "
                             "on other hosts, and see whether the same hosts are the busiest");
}

static const struct {
    const char *cause;
    void (*tell)(const struct telling *telling);
    double least_speedup; /* below it, any noise would cost as much */
} kinds[] = {[RW_LONG_STAGE] = {"stage", tell_stage, 1.03},
             [RW_ROTATING_PAUSE] = {"rotating_pause", tell_pauses, 1.03},
             [RW_VARYING_WORK] = {"uneven_work", tell_variation, 1.05},
             [RW_UNEQUAL_WORK] = {"uneven_work", tell_inequality, 1.03}};

static double find_speedup(const struct rw_episodes *episodes, enum rw_imbalance_kind kind,
                           const struct rw_pricer *pricer, const bool *named)
{
    const struct rw_window *window = &pricer->attempt->window;
    const struct rw_span *span = &episodes->counted;
    if (2 * span->sums[RW_SUM_BY_CPU] > span->ns)
        return NAN;
    struct rw_what_if before = {.culprits = named, .fixed = named};
    if (kind != RW_ROTATING_PAUSE)
        before.pause_ns = RW_LONE_PAUSE * rw_steps_typical_ns(&pricer->attempt->steps);
    struct rw_what_if after = before;
    after.even_stages = kind == RW_LONG_STAGE;
    after.even_work = kind == RW_VARYING_WORK || kind == RW_UNEQUAL_WORK;
    if (kind == RW_ROTATING_PAUSE)
        after.pause_ns = span->sums[RW_SUM_PAUSED] / fmax(1, span->sums[RW_SUM_PAUSES]) / 3;
    struct rw_scope scope = rw_scope_of(episodes, window);
    double speedup =
        rw_replay_with(pricer, scope, &before).ns / rw_replay_with(pricer, scope, &after).ns;
    return rw_episodes_ongoing(episodes, window)
               ? speedup
               : rw_speedup_over_run(speedup, (double)(span->end_ns - span->begin_ns) /
                                                  (double)window->total_ns);
}

static bool all_named(const int32_t *ranks, size_t count, const bool *named)
{
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        found += named[ranks[i]];
    return count && found == count;
}

/* Looks can disagree on the kind, and stragglers are sometimes found after them. */
static bool is_told(const struct rw_imbalance *state, enum rw_imbalance_kind kind,
                    const bool *named)
{
    const struct rw_span *span = &state->episodes[kind].counted;
    if (kind == RW_LONG_STAGE)
        return span->steps && !all_named(state->stage_ranks.items, state->stage_ranks.count, named);
    for (int other = RW_ROTATING_PAUSE; other < RW_IMBALANCE_KINDS; other++)
        if (state->episodes[other].counted.cost_ns > span->cost_ns)
            return false;
    return span->steps && (kind != RW_UNEQUAL_WORK ||
                           !all_named(state->busiest.items, state->busiest.count, named));
}

void rw_imbalance_report(const struct rw_imbalance *state, const struct rw_pricer *pricer,
                         const bool *named, struct rw_draft *draft)
{
    const struct rw_window *window = &pricer->attempt->window;
    for (int kind = 0; kind < RW_IMBALANCE_KINDS; kind++) {
        if (!is_told(state, kind, named))
            continue;
        const struct rw_episodes *episodes = &state->episodes[kind];
        const struct rw_span *span = &episodes->counted;
        double speedup = find_speedup(episodes, kind, pricer, named),
               share = rw_episodes_share(episodes, window);
        if ((isnan(speedup) ? 1 / (1 - share) : speedup) <
            (kind == RW_LONG_STAGE && rw_episodes_ongoing(episodes, window)
                 ? 0
                 : kinds[kind].least_speedup))
            continue;
        Rw__Finding *finding = rw_draft_finding(draft, "imbalance", rw_severity_of(share));
        double most_s = 1e-9 * span->sums[RW_SUM_MOST_WORK] / (double)span->steps;
        double usual_s = 1e-9 * span->sums[RW_SUM_USUAL_WORK] / (double)span->steps;
        finding->cause = rw_draft_text(draft, "%s", kinds[kind].cause);
        RW_SET(finding, first_step, span->first_step);
        RW_SET(finding, last_step, span->last_step);
        rw_set_price(finding, speedup);
        rw_draft_metric(draft, finding, "excess_share", share);
        if (kind != RW_ROTATING_PAUSE) {
            rw_draft_metric(draft, finding, "most_compute_s", most_s);
            rw_draft_metric(draft, finding, "mean_compute_s", usual_s);
        }
        kinds[kind].tell(
            &(struct telling){state, pricer->attempt, span, rw_say_when(draft, episodes, window),
                              rw_episodes_ongoing(episodes, window), rw_say_seconds(most_s),
                              rw_say_seconds(usual_s), finding, draft});
    }
}
