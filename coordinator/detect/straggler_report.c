/* Puts the straggler detector's evidence into words. */
#include "straggler.h"

#include "core_speed.h"
#include "straggler_docket.h"
#include "straggler_gpu.h"
#include "trial.h"
#include "words.h"

#include <math.h>
#include <string.h>

/* A cause must account for this share of the excess. */
#define EXPLAINS 0.5

/* Of the peers' work. */
#define ON_CORES 0.15

/* Times what varying work costs a step. */
#define BEYOND_CHANCE 5.0

static const struct rw_cause loading = {
    "data_loading", "It waits for its batches, or takes long to prepare them.",
    "look at this rank's share of the data and at the storage that it reads; give its loader more "
    "workers",
    false};
static const struct rw_cause collecting = {
    "gc", "It spends the extra time collecting garbage.",
    "find what keeps so many objects alive on this rank; or call gc.freeze() after start-up, or "
    "collect on all ranks in the same step",
    false};

/* Names the pause that explains the excess, if one does. A collection can be inside the loader. */
static const struct rw_cause *find_pause(const struct rw_span *span, struct rw_location *place)
{
    static const struct {
        const struct rw_cause *cause;
        enum rw_straggler_sum own;
        enum rw_straggler_sum peers;
    } pauses[] = {{&collecting, RW_SUM_COLLECTING, RW_SUM_PEER_COLLECTING},
                  {&loading, RW_SUM_LOADING, RW_SUM_PEER_LOADING}};
    for (size_t i = 0; i < RW_COUNT_OF(pauses); i++) {
        double own_ns = span->sums[pauses[i].own], peer_ns = span->sums[pauses[i].peers];
        if (own_ns > 0 && own_ns - peer_ns >= EXPLAINS * span->cost_ns) {
            *place = (struct rw_location){.own_ns = own_ns / (double)span->steps,
                                          .peer_ns = peer_ns / (double)span->steps};
            return pauses[i].cause;
        }
    }
    return NULL;
}

/* Sets the finding's location, and returns a sentence on it or nothing. */
static const char *say_place(Rw__Finding *finding, const struct rw_cause *pause,
                             struct rw_location place, struct rw_draft *draft)
{
    const struct rw_node *node = place.node;
    if (!pause && !node)
        return place.compared ? " No one part of its work stands out." : "";
    finding->location = rw_draft_text(draft, "%s%s", pause ? pause->name : node->text,
                                      rw_say_pass(node, place.both_passes));
    rw_draft_metric(draft, finding, "location_s", 1e-9 * place.own_ns);
    rw_draft_metric(draft, finding, "peer_location_s", 1e-9 * place.peer_ns);
    return rw_draft_text(draft, " The place is %s, which takes %s against %s.", finding->location,
                         rw_say_seconds(1e-9 * place.own_ns).text,
                         rw_say_seconds(1e-9 * place.peer_ns).text);
}

static double load_of(const struct rw_rank *rank)
{
    const struct rw_rank_steps *steps = &rank->steps;
    return (steps->tokens > 0 ? steps->tokens : steps->samples) / steps->steady_count;
}

/* Its tokens or samples in a step over its peers', or NaN. */
static double load_ratio(const struct rw_docket *docket, const struct rw_rank *rank)
{
    double sum = 0, peers = 0;
    for (uint32_t i = 0; load_of(rank) > 0 && i < docket->attempt->world_size; i++) {
        const struct rw_rank *peer = docket->attempt->ranks[i];
        if (peer && !docket->named[i] &&
            docket->state->suspects[i].role == docket->state->suspects[rank->rank].role &&
            load_of(peer) > 0) {
            sum += load_of(peer);
            peers++;
        }
    }
    return load_of(rank) / (sum / peers);
}

static const char *say_comparison(const struct rw_culprit *culprit, bool by_cpu,
                                  Rw__Finding *finding, struct rw_draft *draft)
{
    const struct rw_span *span = culprit->span;
    uint32_t count = culprit->suspect->peers;
    const char *peers = count == 1                 ? "its one peer"
                        : culprit->ranks.count > 1 ? "its peers"
                                                   : rw_draft_text(draft, "its %u peers", count);
    const char *verb_end = count == 1 ? "s" : "";
    const char *subject = culprit->ranks.count > 1
                              ? rw_draft_text(draft, "Rank %d, for one,", culprit->lead->rank)
                              : "It";
    double per_step = 1e-9 / (double)span->steps;
    double work_s = span->sums[RW_SUM_WORK] * per_step,
           peer_work_s = span->sums[RW_SUM_PEER_WORK] * per_step;
    rw_draft_metric(draft, finding, "compute_s", work_s);
    rw_draft_metric(draft, finding, "peer_compute_s", peer_work_s);
    rw_draft_metric(draft, finding, "peer_extra_wait_s",
                    span->sums[RW_SUM_PEER_IDLE_MORE] * per_step);
    rw_draft_metric(draft, finding, "steps", (double)span->steps);
    rw_draft_metric(draft, finding, "peers", count);
    if (!by_cpu)
        return rw_draft_text(
            draft, "%s works %s a step between communication calls; %s work%s %s and then wait%s.",
            subject, rw_say_seconds(work_s).text, peers, verb_end, rw_say_seconds(peer_work_s).text,
            verb_end);
    double cpu_s = 1e-9 * span->sums[RW_SUM_CPU] / span->sums[RW_SUM_CPU_STEPS];
    double peer_cpu_s = 1e-9 * span->sums[RW_SUM_PEER_CPU] / span->sums[RW_SUM_CPU_STEPS];
    rw_draft_metric(draft, finding, "cpu_s", cpu_s);
    rw_draft_metric(draft, finding, "peer_cpu_s", peer_cpu_s);
    return rw_draft_text(draft,
                         "The ranks share cores. %s uses %s of CPU time a step between "
                         "communication calls; %s use%s %s.",
                         subject, rw_say_seconds(cpu_s).text, peers, verb_end,
                         rw_say_seconds(peer_cpu_s).text);
}

static char *say_title(const struct rw_docket *docket, const struct rw_culprit *culprit,
                       const Rw__Finding *finding)
{
    struct rw_draft *draft = docket->draft;
    const struct rw_episodes *episodes = &culprit->suspect->episodes;
    const char *how = rw_episodes_steady(episodes) ? "" : " on and off";
    const char *who = culprit->ranks.count > 1
                          ? rw_draft_text(draft, "all of host %s (%s)", culprit->lead->host,
                                          rw_say_ranks(finding->ranks, finding->n_ranks).text)
                          : rw_say_culprits(draft, finding);
    return rw_draft_text(
        draft, "%s %s a straggler%s %s%s%s", who, rw_say_is(episodes, &docket->attempt->window, 1),
        how, rw_say_when(draft, episodes, &docket->attempt->window),
        finding->location ? ", in " : "", finding->location ? finding->location : "");
}

static void blame_the_batches(const struct rw_culprit *culprit, double load, const char *comparison,
                              Rw__Finding *finding, struct rw_draft *draft)
{
    for (size_t i = 0; i < culprit->ranks.count; i++)
        RW_APPEND(draft, finding, ranks, culprit->ranks.items[i]);
    finding->cause = rw_draft_text(draft, "uneven_work");
    finding->title = rw_draft_text(draft, "the batches are uneven, and largest on %s",
                                   rw_say_ranks(finding->ranks, finding->n_ranks).text);
    finding->description = rw_draft_text(
        draft, "%s It gets %.2f times their %s, which explains that. No machine is at fault.",
        comparison, load, culprit->lead->steps.tokens > 0 ? "tokens" : "samples");
    finding->suggestion =
        rw_draft_text(draft, "give every rank the same number of tokens in a step");
    rw_draft_metric(draft, finding, "load_ratio", load);
}

/* CPU time shows who is slow, and only reckons by how much. */
static double held_ns(const struct rw_span *span)
{
    return fmin(span->ns, fmax(span->sums[RW_SUM_WORK] - span->sums[RW_SUM_PEER_WORK],
                               span->sums[RW_SUM_CPU] - span->sums[RW_SUM_PEER_CPU]));
}

/* Peers that work on the cores that it shares lose time to it, which a replay cannot show. */
static bool slows_its_peers(const struct rw_span *span)
{
    return span->sums[RW_SUM_PEER_CPU] > ON_CORES * span->sums[RW_SUM_PEER_WORK];
}

/* Why one rank is slow. */
struct diagnosis {
    struct rw_inquiry inquiry;
    struct rw_location place;
    const struct rw_cause *pause;
    const struct rw_cause *on_gpu;
    struct rw_cause cause;
    double load;
    bool overloaded;
};

static struct diagnosis diagnose(const struct rw_docket *docket, const struct rw_rank *rank)
{
    const struct rw_attempt *attempt = docket->attempt;
    const struct rw_suspect *suspect = &docket->state->suspects[rank->rank];
    const struct rw_span *span = rw_episodes_told(&suspect->episodes, &attempt->window);
    bool by_cpu = 2 * span->sums[RW_SUM_CPU_STEPS] > (double)span->steps;
    struct diagnosis found = {
        {attempt, &suspect->evidence, &rank->rank, 1, by_cpu, false, rw_ignores_its_core(span)},
        rw_locate(&suspect->locator, &attempt->profile),
        .load = load_ratio(docket, rank)};
    found.pause = find_pause(span, &found.place);
    found.cause = found.pause ? *found.pause : rw_find_cause(&found.inquiry, docket->draft);
    found.on_gpu = rw_gpu_cause(span, found.pause || found.cause.of_host);
    found.cause = found.on_gpu ? *found.on_gpu : found.cause;
    found.overloaded = !found.pause && !found.cause.of_host &&
                       found.load - 1 >= EXPLAINS * span->cost_ns / span->sums[RW_SUM_PEER_WORK];
    return found;
}

static void report_culprit(struct rw_docket *docket, const struct rw_culprit *culprit)
{
    const struct rw_attempt *attempt = docket->attempt;
    const struct rw_suspect *suspect = culprit->suspect;
    const struct rw_span *span = culprit->span;
    struct rw_draft *draft = docket->draft;
    struct diagnosis found = diagnose(docket, culprit->lead);
    bool by_cpu = found.inquiry.by_cpu;
    double held = by_cpu ? held_ns(span) / span->cost_ns : 1;
    double share = held * rw_episodes_share(&suspect->episodes, &attempt->window);
    Rw__Finding *finding = rw_draft_finding(draft, found.overloaded ? "imbalance" : "straggler",
                                            rw_severity_of(share));
    RW_SET(finding, first_step, span->first_step);
    RW_SET(finding, last_step, span->last_step);
    rw_draft_metric(draft, finding, "excess_share", share);
    const char *comparison = say_comparison(culprit, by_cpu, finding, draft);
    const char *hidden =
        by_cpu && slows_its_peers(span) ? "" : rw_price_culprit(docket, culprit, held, finding);
    if (found.overloaded) {
        blame_the_batches(culprit, found.load, comparison, finding, draft);
        return;
    }
    for (size_t i = 0; i < culprit->ranks.count; i++)
        rw_blame(draft, finding, attempt->ranks[culprit->ranks.items[i]]);
    finding->cause = rw_draft_text(draft, "%s", found.cause.name);
    finding->suggestion = rw_draft_text(draft, "%s", found.cause.suggestion);
    const char *where = found.on_gpu && !rw_host_is_late(found.on_gpu)
                            ? rw_say_gpu_place(docket->state, attempt, culprit->lead->rank,
                                               found.on_gpu, finding, draft)
                            : say_place(finding, found.pause, found.place, draft);
    finding->title = say_title(docket, culprit, finding);
    const char *whole_run =
        rw_episodes_ongoing(&suspect->episodes, &attempt->window)
            ? ""
            : rw_draft_text(draft, " That came to %.1f%% of the whole run.", 100 * share);
    finding->description = rw_draft_text(
        draft, "%s The difference takes %.0f%% of the step.%s%s %s%s", comparison,
        100 * held * span->cost_ns / span->ns, whole_run, where, found.cause.evidence, hidden);
    rw_cause_metrics(&found.inquiry, finding, draft);
}

static bool is_excused(const struct rw_docket *docket, const struct rw_rank *rank)
{
    if (!rank || !rw_may_be_its_core(docket->state, docket->attempt, rank))
        return false;
    struct diagnosis found = diagnose(docket, rank);
    return !found.on_gpu && !found.overloaded && strcmp(found.cause.name, "compute") == 0;
}

void rw_straggler_report(const struct rw_straggler *state, const struct rw_pricer *pricer,
                         struct rw_chance chance, bool *named, struct rw_draft *draft)
{
    const struct rw_attempt *attempt = pricer->attempt;
    size_t count = 0;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        const struct rw_suspect *suspect = &state->suspects[rank];
        const struct rw_span *span = rw_episodes_told(&suspect->episodes, &attempt->window);
        named[rank] = span && (suspect->blamed || !suspect->episodes.counted.steps) &&
                      (span->steps >= RW_SHORT_SPELL ||
                       span->cost_ns > BEYOND_CHANCE * chance.varying_ns * (double)span->steps) &&
                      !(span->cost_ns < chance.rotating_ns / RW_STANDS_OUT &&
                        find_pause(span, &(struct rw_location){0}));
        count += named[rank];
    }
    if (!count)
        return;
    struct rw_docket docket = {state, pricer, attempt, draft, named, 0, 0};
    struct rw_culprit *culprits = rw_calloc(count, sizeof(*culprits));
    bool *excused = rw_calloc(attempt->world_size, sizeof(bool));
    for (uint32_t rank = 0; rank < attempt->world_size; rank++)
        excused[rank] = named[rank] && is_excused(&docket, attempt->ranks[rank]);
    for (uint32_t rank = 0; rank < attempt->world_size; rank++)
        named[rank] &= !excused[rank];
    rw_tell_of_cores(state, attempt, excused, draft);
    rw_gather_culprits(&docket, culprits);
    for (size_t i = 0; i < docket.count; i++) {
        report_culprit(&docket, &culprits[i]);
        free(culprits[i].ranks.items);
    }
    /* No other test is to name them. */
    for (uint32_t rank = 0; rank < attempt->world_size; rank++)
        named[rank] |= excused[rank];
    free(excused);
    free(culprits);
}
