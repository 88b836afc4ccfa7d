/* Puts the straggler detector's evidence into words. */
#include "straggler.h"

#include "stats.h"
#include "straggler_gpu.h"
#include "words.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

/* A cause must account for this share of the excess. */
#define EXPLAINS 0.5

/* A doubt is told if it held for this share of the run. */
#define DOUBTED 0.25

/* Of the run: ranks whose totals of work differ by this much are not called healthy. */
#define UNEVEN 0.12

/* Of the peers' work: cores of one host can differ by this much. */
#define CORES_DIFFER 0.5

/* Of the run, as work. */
#define NEVER_WAITS 0.95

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
    const char *pass = !node || !rw_is_layer(node->kind) ? ""
                       : place.both_passes               ? " forward and backward"
                       : node->backward                  ? " backward"
                                                         : " forward";
    finding->location = rw_draft_text(draft, "%s%s", pause ? pause->name : node->text, pass);
    rw_draft_metric(draft, finding, "location_s", 1e-9 * place.own_ns);
    rw_draft_metric(draft, finding, "peer_location_s", 1e-9 * place.peer_ns);
    return rw_draft_text(draft, " The place is %s, which takes %s against %s.", finding->location,
                         rw_say_seconds(1e-9 * place.own_ns).text,
                         rw_say_seconds(1e-9 * place.peer_ns).text);
}

/* Whether a peer on its host is faster at the same work, by no more than its core may explain. */
static bool may_be_its_core(const struct rw_straggler *state, const struct rw_attempt *attempt,
                            const struct rw_rank *rank)
{
    const struct rw_suspect *suspect = &state->suspects[rank->rank];
    const struct rw_span *span = &suspect->episodes.counted;
    if (suspect->lasting || rank->gpus.count ||
        span->cost_ns > CORES_DIFFER * span->sums[RW_SUM_PEER_WORK] ||
        !rw_slowed_throughout(&suspect->locator, &attempt->profile))
        return false;
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        const struct rw_rank *peer = attempt->ranks[i];
        if (peer && !state->suspects[i].episodes.counted.steps &&
            state->suspects[i].role == suspect->role && strcmp(peer->host, rank->host) == 0 &&
            peer->steps.batch_size >= rank->steps.batch_size &&
            peer->steps.sequence_length >= rank->steps.sequence_length)
            return true;
    }
    return false;
}

static void report_core(const struct rw_span *span, int32_t rank, struct rw_draft *draft)
{
    Rw__Gap *gap = rw_draft_gap(
        draft, "core_speed", true,
        rw_draft_text(
            draft,
            "For %s, rank %d was %.0f%% slower than its peers in all parts of the step alike. It "
            "is not blamed: the cores of one host can differ that much for up to a minute.",
            rw_say_seconds(1e-9 * span->ns).text, rank,
            100 * span->cost_ns / span->sums[RW_SUM_PEER_WORK]));
    RW_APPEND(draft, gap, ranks, rank);
}

static void report_culprit(const struct rw_straggler *state, const struct rw_rank *rank,
                           const struct rw_attempt *attempt, struct rw_draft *draft)
{
    const struct rw_suspect *suspect = &state->suspects[rank->rank];
    const struct rw_window *window = &attempt->window;
    const struct rw_span *span = &suspect->episodes.counted;
    bool by_cpu = 2 * span->sums[RW_SUM_CPU_STEPS] > (double)span->steps;
    struct rw_location place = rw_locate(&suspect->locator, &attempt->profile);
    const struct rw_cause *pause = find_pause(span, &place);
    struct rw_inquiry inquiry = {attempt, &suspect->evidence, &rank->rank, 1, by_cpu, false};
    struct rw_cause found = pause ? *pause : rw_find_cause(&inquiry, draft);
    const struct rw_cause *cause = &found;
    const struct rw_cause *on_gpu = rw_gpu_cause(span, pause || found.of_host);
    cause = on_gpu ? on_gpu : cause;
    if (!on_gpu && strcmp(cause->name, "compute") == 0 && !place.node &&
        may_be_its_core(state, attempt, rank)) {
        report_core(span, rank->rank, draft);
        return;
    }
    double share = rw_episodes_share(&suspect->episodes, window);
    double per_step = 1e-9 / (double)span->steps;
    double work_s = span->sums[RW_SUM_WORK] * per_step;
    double peer_work_s = span->sums[RW_SUM_PEER_WORK] * per_step;
    double peer_wait_s = span->sums[RW_SUM_PEER_IDLE_MORE] * per_step;

    Rw__Finding *finding = rw_draft_finding(draft, "straggler", rw_severity_of(share));
    rw_blame(draft, finding, rank);
    RW_SET(finding, first_step, span->first_step);
    RW_SET(finding, last_step, span->last_step);
    finding->cause = rw_draft_text(draft, "%s", cause->name);
    finding->suggestion = rw_draft_text(draft, "%s", cause->suggestion);

    const char *whole_run = "", *how = rw_episodes_steady(&suspect->episodes) ? "" : " on and off";
    if (rw_episodes_ongoing(&suspect->episodes, window)) {
        finding->title = rw_draft_text(draft, "rank %d (%s) is a straggler%s since step %" PRIu64,
                                       rank->rank, rank->host, how, span->first_step);
    } else {
        finding->title = rw_draft_text(
            draft, "rank %d (%s) was a straggler%s between steps %" PRIu64 " and %" PRIu64,
            rank->rank, rank->host, how, span->first_step, span->last_step);
        whole_run = rw_draft_text(draft, " That came to %.1f%% of the whole run.", 100 * share);
    }
    const char *peers =
        suspect->peers == 1 ? "its one peer" : rw_draft_text(draft, "its %u peers", suspect->peers);
    const char *verb_end = suspect->peers == 1 ? "s" : "", *comparison;
    if (by_cpu) {
        double cpu_s = 1e-9 * span->sums[RW_SUM_CPU] / span->sums[RW_SUM_CPU_STEPS];
        double peer_cpu_s = 1e-9 * span->sums[RW_SUM_PEER_CPU] / span->sums[RW_SUM_CPU_STEPS];
        comparison = rw_draft_text(draft,
                                   "On cores that the ranks share, it uses %s of CPU time a step "
                                   "between communication calls; %s use%s %s.",
                                   rw_say_seconds(cpu_s).text, peers, verb_end,
                                   rw_say_seconds(peer_cpu_s).text);
        rw_draft_metric(draft, finding, "cpu_s", cpu_s);
        rw_draft_metric(draft, finding, "peer_cpu_s", peer_cpu_s);
    } else {
        comparison = rw_draft_text(
            draft, "It works %s a step between communication calls; %s work%s %s and then wait%s.",
            rw_say_seconds(work_s).text, peers, verb_end, rw_say_seconds(peer_work_s).text,
            verb_end);
    }
    const char *where = on_gpu && !rw_host_is_late(on_gpu)
                            ? rw_say_gpu_place(state, attempt, rank->rank, on_gpu, finding, draft)
                            : say_place(finding, pause, place, draft);
    if (finding->location)
        finding->title = rw_draft_text(draft, "%s, in %s", finding->title, finding->location);
    finding->description =
        rw_draft_text(draft, "%s The difference takes %.0f%% of the step.%s%s %s", comparison,
                      100 * span->cost_ns / span->ns, whole_run, where, cause->evidence);

    rw_draft_metric(draft, finding, "compute_s", work_s);
    rw_draft_metric(draft, finding, "peer_compute_s", peer_work_s);
    rw_draft_metric(draft, finding, "peer_extra_wait_s", peer_wait_s);
    rw_draft_metric(draft, finding, "excess_share", share);
    rw_draft_metric(draft, finding, "steps", (double)span->steps);
    rw_draft_metric(draft, finding, "peers", suspect->peers);
    rw_cause_metrics(&inquiry, finding, draft);
}

static void report_doubt(const struct rw_straggler *state, const struct rw_attempt *attempt,
                         enum rw_doubt doubt, struct rw_draft *draft)
{
    static const char *const kinds[] = {"no_peer", "polling", "shared_cores", "noise", "root"};
    static const char *const reasons[] = {
        "No other rank has the same part in the calls, so more work cannot be told from a slower "
        "machine.",
        "The others poll with pauses in between, and a pause cannot be told from work.",
        "The ranks have too few cores, so the order in which they get one may be all there is.",
        "The extra time varies too much from step to step to be sure.",
        "The extra work comes before a call that it is the root of, and no other rank has such "
        "work."};
    Rw__Gap *gap = NULL;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        const struct rw_suspect *suspect = &state->suspects[rank];
        if (suspect->doubted_ns[doubt] <= DOUBTED * (double)attempt->window.total_ns ||
            suspect->episodes.counted.steps)
            continue;
        if (!gap)
            gap = rw_draft_gap(draft, kinds[doubt], true, NULL);
        RW_APPEND(draft, gap, ranks, (int32_t)rank);
    }
    if (gap)
        gap->description = rw_draft_text(
            draft, "%s seems to wait for %s, which %s not blamed. %s",
            2 * gap->n_ranks > attempt->world_size ? "At one time or another the job" : "The job",
            rw_say_ranks(gap->ranks, gap->n_ranks).text, gap->n_ranks == 1 ? "is" : "are",
            reasons[doubt]);
}

/* For what the test for one slow rank lets through: a slow majority, a slow stage, a fault on some
 * steps only. */
static void report_unevenness(const struct rw_straggler *state, const struct rw_attempt *attempt,
                              struct rw_draft *draft)
{
    double *shares = rw_calloc(attempt->world_size, sizeof(*shares)),
           least_ns = (double)attempt->window.total_ns / 2;
    size_t known = 0, alone = 0;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        alone += state->suspects[rank].alone;
        if (state->suspects[rank].seen_ns > least_ns)
            shares[known++] = state->suspects[rank].work_ns / state->suspects[rank].seen_ns;
    }
    double most = known ? rw_select(shares, known, known - 1) : 0;
    double little = known ? rw_select(shares, known, (known - 1) / 4) : 0;
    /* A server has less to do than its workers by design. Workers that never wait for one another
     * could differ in speed unseen. */
    for (uint32_t rank = 0;
         alone == 1 && known > 2 && most < NEVER_WAITS && rank < attempt->world_size; rank++)
        if (state->suspects[rank].alone &&
            state->suspects[rank].work_ns <=
                little * state->suspects[rank].seen_ns * (1 + DBL_EPSILON))
            little = rw_select(shares, known, 1 + (known - 2) / 4);
    free(shares);
    if (most - little < UNEVEN || attempt->window.total < RW_FEWEST_SLICES)
        return;

    Rw__Gap *gap = rw_draft_gap(draft, "uneven", true, NULL);
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        const struct rw_suspect *suspect = &state->suspects[rank];
        if (suspect->seen_ns > least_ns &&
            suspect->work_ns / suspect->seen_ns > most - (most - little) / 3)
            RW_APPEND(draft, gap, ranks, (int32_t)rank);
    }
    gap->description =
        rw_draft_text(draft,
                      "The work is uneven: %.0f%% of the time on %s, and %.0f%% on others. No rank "
                      "is blamed, as none is seen to hold its peers up step after step; a "
                      "checkpoint, a long stage or uneven batches look like this.",
                      100 * most, rw_say_ranks(gap->ranks, gap->n_ranks).text, 100 * little);
}

void rw_straggler_report(const void *pointer, const struct rw_attempt *attempt,
                         struct rw_draft *draft)
{
    const struct rw_straggler *state = pointer;
    size_t said = draft->report->n_findings + draft->report->n_gaps;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++)
        if (state->suspects[rank].episodes.counted.steps)
            report_culprit(state, attempt->ranks[rank], attempt, draft);
    for (int doubt = 0; doubt < RW_DOUBT_COUNT; doubt++)
        report_doubt(state, attempt, doubt, draft);
    if (draft->report->n_findings + draft->report->n_gaps == said)
        report_unevenness(state, attempt, draft);
    if (attempt->world_size == 1)
        rw_draft_gap(
            draft, "not_compared", true,
            rw_draft_text(draft, "The job has one rank, so there is none to compare it with."));
    else if (2 * state->compared < state->looks)
        rw_draft_gap(draft, "not_compared", true,
                     rw_draft_text(draft, "For most of the run there were no two ranks to compare "
                                          "that make the same calls and were both seen."));
}
