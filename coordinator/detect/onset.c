/* The quick test for a straggler: a few slices in a row with an excess far beyond the noise. */
#include "trial.h"

#include "stats.h"

#include <math.h>

/* Of the step, in each slice of a streak. */
#define CLEAR_EXCESS 0.05

/* With no calm slices before it, as at the start of a run, a streak must be longer. */
#define SHORTEST_STREAK 4
#define FIRST_STREAK 6
#define LONGEST_STREAK 12
#define CALM_SLICES 24

/* Deviations of the noise. With tails as heavy as Student's t of 3, a slice gets there once in 500.
 */
#define CLEAR_SCORE 8.0

/* A streak is no news if a rank lately had this share of its excess, twice in a row. */
#define PRECEDENT 0.5

/* At the start of a run, an excess that falls to this share is only a longer warm-up. */
#define FADING 0.6

/* Of the excess, off the CPU. A core's speed varies too much for haste. */
#define OFF_CPU 0.33

static double share_of(const struct rw_trial *trial, size_t member, size_t slice)
{
    return rw_excess_ns(trial, member, slice) / rw_slice_ns(&trial->peers->slices[slice]);
}

struct calm {
    double noise;
    double uneven;
    double worst; /* the largest excess that lasted two slices */
};

/* Of the first `count` slices, or of all if that is 0. */
static struct calm measure_calm(const struct rw_trial *trial, size_t count)
{
    const struct rw_peers *peers = trial->peers;
    double *changes = rw_calloc(peers->count * peers->slice_count, sizeof(*changes));
    struct calm calm = {NAN, 0, 0};
    size_t known = 0;
    for (size_t member = 0; member < peers->count; member++) {
        const struct rw_suspect *suspect = &trial->state->suspects[peers->members[member].rank];
        for (size_t slice = 1; slice < (count ? count : peers->slice_count); slice++) {
            double before = share_of(trial, member, slice - 1),
                   now = share_of(trial, member, slice);
            changes[known] = now - before;
            known += !isnan(now - before);
            if (slice + suspect->streak < peers->slice_count && !suspect->blamed)
                calm.worst = fmax(calm.worst, fmin(before, now));
        }
    }
    if (known)
        calm.noise = rw_spread(changes, known, 0) / M_SQRT2;
    free(changes);
    return calm;
}

/* Half the range of the leads of the members with no streak, less its tails. */
static double unevenness(const struct rw_straggler *state, struct rw_peers *lately)
{
    double *leads = rw_calloc(lately->count, sizeof(*leads));
    size_t known = 0;
    for (size_t member = 0; member < lately->count; member++) {
        leads[known] = rw_peers_lead(lately, RW_WORK, member);
        known += !isnan(leads[known]) &&
                 state->suspects[lately->members[member].rank].streak < SHORTEST_STREAK;
    }
    double uneven = rw_half_range(leads, known);
    free(leads);
    return uneven;
}

static bool is_clear(const struct rw_trial *trial, size_t member, struct rw_peers *lately,
                     struct calm calm, double most_idle)
{
    double shares[LONGEST_STREAK] = {0}, least = INFINITY;
    for (size_t i = 0; i < lately->slice_count; i++) {
        shares[i] = share_of(trial, member, trial->peers->slice_count - 1 - i);
        least = fmin(least, shares[i]);
    }
    double first = share_of(trial, member, trial->peers->slice_count - lately->slice_count);
    bool fading = shares[0] < FADING * first &&
                  trial->peers->slice_count < lately->slice_count + SHORTEST_STREAK;
    double excess = rw_median(shares, lately->slice_count);
    double blocked = rw_peers_lead(lately, RW_BLOCKED, member);
    bool off_cpu = blocked >= OFF_CPU * excess ||
                   rw_peers_lead(lately, RW_GPU_WORK, member) >= OFF_CPU * excess || isnan(blocked);
    return !fading && excess >= RW_STANDS_OUT * calm.uneven && excess >= CLEAR_SCORE * calm.noise &&
           least >= CLEAR_SCORE / 2 * calm.noise && calm.worst < PRECEDENT * excess && off_cpu &&
           rw_is_felt(lately, member, excess, most_idle);
}

/* Tests the members whose streaks are this long. */
static bool test_streaks(struct rw_straggler *state, const struct rw_attempt *attempt,
                         const struct rw_role_member *members, size_t count, size_t streak)
{
    const struct rw_window *window = &attempt->window;
    size_t calm_slices = rw_min(CALM_SLICES, (int64_t)(window->count - streak));
    const struct rw_slice *first = window->slices + window->count - streak;
    if (calm_slices < SHORTEST_STREAK && streak < FIRST_STREAK)
        return false;
    struct rw_peers peers = {first - calm_slices, calm_slices + streak, members, count, {NULL}};
    struct rw_peers lately = {first, streak, members, count, {NULL}};
    struct rw_trial trial = {state, attempt, &peers, .pause = RW_WORK};
    struct calm calm = measure_calm(&trial, calm_slices < SHORTEST_STREAK ? 0 : calm_slices);
    calm.uneven = unevenness(state, &lately);
    double most_idle = rw_most_idle(&lately);
    bool news = false;
    for (size_t member = 0; member < count; member++) {
        struct rw_suspect *suspect = &state->suspects[members[member].rank];
        if (suspect->streak != streak || suspect->blamed ||
            !is_clear(&trial, member, &lately, calm, most_idle))
            continue;
        rw_record_excess(&trial, member, (struct rw_stretch){calm_slices, peers.slice_count});
        news |= !suspect->episodes.current.clear;
        suspect->episodes.current.clear = true;
        suspect->brief_step = first->first_step;
    }
    rw_peers_clear(&lately);
    rw_peers_clear(&peers);
    return news;
}

static bool watch_role(struct rw_straggler *state, const struct rw_attempt *attempt,
                       const struct rw_role_member *members, size_t count)
{
    struct rw_peers peers = {
        &attempt->window.slices[attempt->window.count - 1], 1, members, count, {NULL}};
    struct rw_trial trial = {state, attempt, &peers, .pause = RW_WORK};
    unsigned streaks = 0;
    size_t slower = 0;
    for (size_t member = 0; member < count; member++) {
        struct rw_suspect *suspect = &state->suspects[members[member].rank];
        /* One long pause can fill several slices, but with no calls. */
        bool goes_on = suspect->streak && peers.slices[0].cells[members[member].rank].habits &
                                              peers.slices[-1].cells[members[member].rank].habits;
        goes_on |= attempt->steps.marked;
        suspect->streak =
            share_of(&trial, member, 0) >= CLEAR_EXCESS ? goes_on * suspect->streak + 1 : 0;
        slower += suspect->streak >= SHORTEST_STREAK;
        if (suspect->streak <= LONGEST_STREAK && !suspect->blamed)
            streaks |= 1U << suspect->streak;
    }
    rw_peers_clear(&peers);
    bool news = false;
    for (size_t streak = SHORTEST_STREAK; 2 * slower <= count && streak <= LONGEST_STREAK; streak++)
        if (streaks >> streak & 1)
            news |= test_streaks(state, attempt, members, count, streak);
    return news;
}

bool rw_watch_onsets(struct rw_straggler *state, const struct rw_attempt *attempt,
                     const struct rw_cast *cast)
{
    bool news = false;
    for (size_t first = 0, end; first < cast->count; first = end) {
        end = rw_role_end(cast->members, cast->count, first);
        if (end - first > 1)
            news |= watch_role(state, attempt, cast->members + first, end - first);
    }
    return news;
}
