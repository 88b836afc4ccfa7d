#include "core_speed.h"

#include "stats.h"
#include "words.h"

#include <math.h>
#include <string.h>

/* Like cores differ by this much in the loop. */
#define LOOPS_DIFFER 0.06

/* Work can lose this many times what the loop does, but no more than this beyond it. A sample is a
 * mean over 200 ms, and a twin thread also takes half of the caches. */
#define WORK_LOSES 3.0
#define WORK_LOSES_MORE 0.7

/* Of the slow steps in which the cores were timed: so many must be slow on a sound core. */
#define UNEXPLAINED 0.25

/* Work often outdoes its core in single steps. Then fewer of those steps are enough, if in the mean
 * it loses no more than this multiple of what the loop does, and this much more; as logarithms. */
#define MOST_STEPS 0.6
#define IN_THE_MEAN 1.35
#define IN_THE_MEAN_MORE 0.15

/* Where the loop's ratio deviates by this much from step to step, that of work which depends on the
 * core deviates by at least this share of it. */
#define SWINGS 0.1
#define FOLLOWS 0.25

/* Of the peers' work: a busy twin thread halves a core's speed. */
#define CORES_DIFFER 1.0

/* Of the excess. A place that has less may be chance, as layers are timed in few steps. */
#define MOSTLY 0.75

bool rw_core_may_explain(double loop_ratio, double work_ratio)
{
    double lost = loop_ratio - 1;
    return lost >= LOOPS_DIFFER &&
           work_ratio - 1 <= fmin(WORK_LOSES * lost, lost + WORK_LOSES_MORE);
}

double rw_core_loop_ns(const struct rw_peers *peers)
{
    double sum_ns = 0, count = 0;
    for (size_t slice = 0; slice < peers->slice_count; slice++) {
        for (size_t member = 0; member < peers->count; member++) {
            double ns = rw_peers_own(peers, RW_CORE_LOOP, member, slice);
            sum_ns += isnan(ns) ? 0 : ns;
            count += !isnan(ns);
        }
    }
    return count > 0 ? sum_ns / count : NAN;
}

bool rw_ignores_its_core(const struct rw_span *span)
{
    const double *sums = span->sums;
    double timed = sums[RW_SUM_TIMED_STEPS];
    if (!(timed > 0))
        return false;
    double swing = rw_deviation(sums[RW_SUM_LOOP_RATIO], sums[RW_SUM_LOOP_SQUARES], timed);
    return swing >= SWINGS && rw_deviation(sums[RW_SUM_WORK_RATIO], sums[RW_SUM_WORK_SQUARES],
                                           timed) < FOLLOWS * swing;
}

bool rw_core_was_slower(const struct rw_span *span)
{
    if (rw_ignores_its_core(span))
        return false;
    const double *sums = span->sums;
    double slower = sums[RW_SUM_SLOWER_STEPS], explained = sums[RW_SUM_SLOW_CORE_STEPS];
    return explained > (1 - UNEXPLAINED) * slower ||
           (explained > MOST_STEPS * slower &&
            sums[RW_SUM_WORK_RATIO] <= IN_THE_MEAN * sums[RW_SUM_LOOP_RATIO] +
                                           IN_THE_MEAN_MORE * sums[RW_SUM_TIMED_STEPS]);
}

/* Whether a peer on its host is faster at all parts of the same work. The loop does not feel a
 * neighbour that takes only caches and memory bandwidth. */
static bool lags_a_neighbour(const struct rw_straggler *state, const struct rw_attempt *attempt,
                             const struct rw_rank *rank, const struct rw_span *span)
{
    const struct rw_suspect *suspect = &state->suspects[rank->rank];
    if (rank->gpus.count || span->cost_ns > CORES_DIFFER * span->sums[RW_SUM_PEER_WORK] ||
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

static double loop_ratio_of(const struct rw_suspect *suspect)
{
    return suspect->evidence.of[RW_CORE_LOOP].own / suspect->evidence.of[RW_CORE_LOOP].normal;
}

bool rw_may_be_its_core(const struct rw_straggler *state, const struct rw_attempt *attempt,
                        const struct rw_rank *rank)
{
    const struct rw_suspect *suspect = &state->suspects[rank->rank];
    if (suspect->lasting)
        return false;
    const struct rw_span *span = rw_episodes_told(&suspect->episodes, &attempt->window);
    struct rw_location place = rw_locate(&suspect->locator, &attempt->profile);
    if (place.node &&
        (place.own_ns - place.peer_ns) * (double)span->steps >= MOSTLY * span->cost_ns)
        return rw_core_was_slower(span) &&
               rw_core_may_explain(loop_ratio_of(suspect), place.own_ns / place.peer_ns);
    return rw_core_was_slower(span) || lags_a_neighbour(state, attempt, rank, span);
}

void rw_tell_of_cores(const struct rw_straggler *state, const struct rw_attempt *attempt,
                      const bool *excused, struct rw_draft *draft)
{
    Rw__Gap *gap = NULL;
    const struct rw_span *worst = NULL;
    uint32_t worst_rank = 0;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        if (!excused[rank])
            continue;
        gap = gap ? gap : rw_draft_gap(draft, "core_speed", true, NULL);
        RW_APPEND(draft, gap, ranks, (int32_t)rank);
        const struct rw_span *span =
            rw_episodes_told(&state->suspects[rank].episodes, &attempt->window);
        if (!worst || span->cost_ns > worst->cost_ns) {
            worst = span;
            worst_rank = rank;
        }
    }
    if (!worst)
        return;
    const char *how = rw_core_was_slower(worst)
                          ? rw_draft_text(draft, ", on a core that was %.0f%% slower than theirs",
                                          100 * (loop_ratio_of(&state->suspects[worst_rank]) - 1))
                          : " in all parts of the step alike";
    const char *who = gap->n_ranks == 1
                          ? "It is not blamed"
                          : rw_draft_text(draft, "None of %s is blamed for such a spell",
                                          rw_say_ranks(gap->ranks, gap->n_ranks).text);
    gap->description = rw_draft_text(
        draft,
        "For %s, rank %u was %.0f%% slower than its peers%s. %s: sound cores can differ that much "
        "for up to a minute. A longer run would tell.",
        rw_say_seconds(1e-9 * worst->ns).text, worst_rank,
        100 * worst->cost_ns / worst->sums[RW_SUM_PEER_WORK], how, who);
}
