#include "price.h"

#include "detector.h"
#include "stats.h"

#include <math.h>
#include <string.h>

/* With the plain replay further than this from the real run, the graph lacks too much. */
#define MAX_ERROR 0.05

/* Replaying more takes seconds, in which the analysis would fall behind the job. */
#define MAX_LIVE_LEGS (1U << 21)

/* A price that is this many times a finding's share of the step needs a word. */
#define MORE_THAN_TOLD 1.25

static const struct rw_scope whole_run = {0, UINT64_MAX, NULL};

struct times {
    double real_ns;
    double replayed_ns;
    double lost_ns;
    bool hidden_work;
};

static const struct rw_what_if as_it_was;

/* The cuts' times with these changes, which the caller frees; NULL if it cannot be played. */
static double *play_all(const struct rw_rehearsal *rehearsal, const struct rw_what_if *what_if,
                        double *lost_ns)
{
    const struct rw_take *take = rehearsal->script.take;
    struct rw_durations *durations = rw_calloc(rw_take_legs(take), sizeof(*durations));
    double *cuts_ns = rw_calloc(take->world_size, (RW_TAKE_SLICES + 1) * sizeof(double));
    *lost_ns = rw_what_if_apply(what_if, &rehearsal->likes, durations);
    bool played = rw_script_play(&rehearsal->script, durations, cuts_ns);
    free(durations);
    if (!played)
        free(cuts_ns);
    return played ? cuts_ns : NULL;
}

/* Adds the take's slices that lie in the scope. */
static void play_take(const struct rw_rehearsal *rehearsal, struct rw_scope scope,
                      const struct rw_what_if *what_if, struct times *times)
{
    const struct rw_take *take = rehearsal->script.take;
    size_t first = 1, end = take->slice_count - 1, known = 0;
    while (first < end && take->first_steps[first] < scope.first_step)
        first++;
    while (end > first && take->first_steps[end] - 1 > scope.last_step)
        end--;
    if (first == end || !rehearsal->plain_ns)
        return;
    double lost_ns = 0, *changed_ns = what_if ? play_all(rehearsal, what_if, &lost_ns) : NULL;
    const double *cuts_ns = what_if ? changed_ns : rehearsal->plain_ns;
    double *spans_ns = rw_calloc(take->world_size, sizeof(*spans_ns));
    for (size_t rank = 0; cuts_ns && rank < take->world_size; rank++) {
        const double *own = cuts_ns + rank * (RW_TAKE_SLICES + 1);
        spans_ns[known] = own[end] - own[first];
        known += !isnan(spans_ns[known]) && (!scope.ranks || scope.ranks[rank]);
    }
    if (known) {
        double real_ns = (double)(take->cuts_ns[end] - take->cuts_ns[first]);
        times->real_ns += real_ns;
        times->replayed_ns += rw_median(spans_ns, known);
        times->lost_ns += lost_ns * (double)(end - first) / (double)take->slice_count;
        times->hidden_work |= rehearsal->likes.hidden_work;
    }
    free(spans_ns);
    free(changed_ns);
}

static struct times play(const struct rw_pricer *pricer, struct rw_scope scope,
                         const struct rw_what_if *what_if)
{
    struct times times = {0};
    for (size_t i = 0; i < pricer->count; i++)
        play_take(&pricer->takes[i], scope, what_if, &times);
    return times;
}

static double error_of(const struct rw_pricer *pricer, struct rw_scope scope)
{
    scope.ranks = NULL;
    struct times plain = play(pricer, scope, NULL);
    return plain.real_ns > 0 ? fabs(plain.replayed_ns / plain.real_ns - 1) : NAN;
}

void rw_pricer_init(struct rw_pricer *pricer, const struct rw_takes *takes,
                    const struct rw_attempt *attempt, const struct rw_cast *cast)
{
    *pricer = (struct rw_pricer){.attempt = attempt, .error = NAN};
    if (rw_lacks_device_times(attempt) ||
        (!attempt->finished && takes->kept_legs + takes->reeled_legs > MAX_LIVE_LEGS))
        return;
    pricer->count = takes->kept.count + rw_takes_newest(takes, attempt, cast, &pricer->newest);
    pricer->takes = rw_calloc(pricer->count, sizeof(*pricer->takes));
    for (size_t i = 0; i < pricer->count; i++) {
        rw_script_prepare(&pricer->takes[i].script,
                          i < takes->kept.count ? &takes->kept.items[i] : &pricer->newest);
        rw_likes_find(&pricer->takes[i].likes, &pricer->takes[i].script);
        pricer->takes[i].plain_ns = play_all(&pricer->takes[i], &as_it_was, &(double){0});
    }
    pricer->error = error_of(pricer, whole_run);
}

void rw_pricer_clear(struct rw_pricer *pricer)
{
    for (size_t i = 0; i < pricer->count; i++) {
        rw_script_clear(&pricer->takes[i].script);
        free(pricer->takes[i].likes.of_legs);
        free(pricer->takes[i].plain_ns);
    }
    free(pricer->takes);
    rw_take_clear(&pricer->newest);
}

bool rw_can_price(const struct rw_pricer *pricer)
{
    return pricer->error <= MAX_ERROR;
}

struct rw_outcome rw_replay_with(const struct rw_pricer *pricer, struct rw_scope scope,
                                 const struct rw_what_if *what_if)
{
    if (!rw_can_price(pricer) || !(error_of(pricer, scope) <= MAX_ERROR))
        return (struct rw_outcome){NAN, NAN};
    struct times times = play(pricer, scope, what_if);
    bool needs_all_work = what_if && (what_if->even_work || what_if->even_stages ||
                                      what_if->pause_ns > 0 || what_if->transfer_cut > 0);
    if (times.replayed_ns <= 0 || (times.hidden_work && needs_all_work))
        return (struct rw_outcome){NAN, NAN};
    return (struct rw_outcome){times.replayed_ns, times.lost_ns / times.real_ns};
}

struct rw_scope rw_scope_of(const struct rw_episodes *episodes, const struct rw_window *window)
{
    const struct rw_span *span =
        rw_episodes_ongoing(episodes, window) ? rw_episodes_latest(episodes) : &episodes->counted;
    return (struct rw_scope){span->first_step, span->last_step, NULL};
}

static double rounded(double speedup)
{
    return round(1000 * fmax(1, speedup)) / 1000;
}

void rw_set_price(Rw__Finding *finding, double speedup)
{
    if (!isfinite(speedup))
        return;
    RW_SET(finding, expected_speedup, rounded(speedup));
    finding->severity =
        (char *)rw_severity_names[rw_severity_of(1 - 1 / finding->expected_speedup)];
}

double rw_speedup_over_run(double speedup, double share)
{
    return 1 / (1 - fmin(1, share) * (1 - 1 / speedup));
}

static double transfer_speedup(const struct rw_pricer *pricer, const Rw__Finding *finding,
                               double cut)
{
    const struct rw_attempt *attempt = pricer->attempt;
    bool *linked = rw_calloc(attempt->world_size, sizeof(bool));
    for (size_t i = 0; i < finding->n_ranks; i++)
        linked[finding->ranks[i]] = true;
    struct rw_scope scope = {finding->first_step, finding->last_step, NULL};
    struct rw_what_if what_if = {.transfer_cut = cut, .linked = finding->n_ranks ? linked : NULL};
    double speedup =
        rw_replay_with(pricer, scope, NULL).ns / rw_replay_with(pricer, scope, &what_if).ns;
    free(linked);

    /* One that has ended is weighed against the whole run. */
    double steps = (double)(scope.last_step + 1 - scope.first_step),
           all = (double)rw_steps_seen(&attempt->steps);
    double later = fmax((double)attempt->steps.unseen, (double)attempt->measured.first_step) + all -
                   (double)scope.last_step;
    if (later <= fmax(RW_FEWEST_SLICES, steps / 2))
        return speedup;
    return rw_speedup_over_run(speedup, steps * speedup / (steps * speedup + fmax(0, all - steps)));
}

void rw_price_network(const struct rw_pricer *pricer, struct rw_draft *draft)
{
    for (size_t i = rw_first_own_finding(draft->report); i < draft->report->n_findings; i++) {
        Rw__Finding *finding = draft->report->findings[i];
        if (strcmp(finding->kind, "slow_link") == 0 &&
            rw_metric_of(finding, "transfer_ratio") > 1) {
            rw_set_price(
                finding,
                transfer_speedup(pricer, finding, 1 - 1 / rw_metric_of(finding, "transfer_ratio")));
        } else if (strcmp(finding->kind, "network_bound") == 0) {
            /* No transfer is normal, so this is the most that hiding it can give. */
            char *severity = finding->severity;
            rw_set_price(finding, transfer_speedup(pricer, finding, 1));
            finding->severity = severity;
            if (1 - 1 / finding->expected_speedup >
                MORE_THAN_TOLD * rw_metric_of(finding, "transfer_share"))
                finding->description =
                    rw_draft_text(draft, "%s Ranks also wait for those that are still moving data.",
                                  finding->description);
        }
    }
}

static bool wants_price(const Rw__Finding *finding)
{
    static const char *const kinds[] = {"straggler", "imbalance", "slowdown", "slow_link",
                                        "network_bound"};
    for (size_t i = 0; i < RW_COUNT_OF(kinds); i++)
        if (strcmp(finding->kind, kinds[i]) == 0)
            return !finding->has_expected_speedup;
    return false;
}

void rw_price_job(const struct rw_pricer *pricer, struct rw_draft *draft)
{
    Rw__Report *report = draft->report;
    if (report->job->has_attempt && report->job->attempt == pricer->attempt->index &&
        !isnan(pricer->error)) {
        RW_SET(report->job, replay_error, round(1e4 * pricer->error) / 1e4);
        struct rw_what_if even = {.even_work = true, .even_stages = true, .even_transfers = true};
        double speedup = rw_replay_with(pricer, whole_run, NULL).ns /
                         rw_replay_with(pricer, whole_run, &even).ns;
        if (isfinite(speedup))
            RW_SET(report->job, balanced_speedup, rounded(speedup));
    }
    bool wanted = false;
    for (size_t i = rw_first_own_finding(report); i < report->n_findings; i++)
        wanted |= wants_price(report->findings[i]);
    if (pricer->error > MAX_ERROR && wanted)
        rw_draft_gap(
            draft, "no_price", false,
            rw_draft_text(draft,
                          "No price is given: a replay of the calls is %.0f%% off the real run, as "
                          "too much time is in calls whose partners are not known.",
                          100 * pricer->error));
    else if (wanted && !pricer->count && !pricer->attempt->finished)
        rw_draft_gap(draft, "no_price", false, rw_draft_text(draft, "No price is given yet."));
    else if (wanted)
        rw_draft_gap(
            draft, "no_price", false,
            rw_draft_text(draft, "A finding has no price, as a replay of the calls cannot show its "
                                 "effect. Its severity follows from its share of the step."));
}
