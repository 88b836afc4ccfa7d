#include "past.h"

#include "detector.h"
#include "stats.h"

#include <math.h>
#include <string.h>

#define LOOK_EVERY 4

/* Before a change, and after it. */
#define FEWEST_SLICES 6
#define RECENT_SLICES 12

/* Of the baseline's step. */
#define MIN_RISE 0.02

/* Standard errors. Steps are not independent of each other, so this is more than it seems. */
#define MIN_SCORE 6.0

/* Of the slices, which must have half of the rise. */
#define PERSISTENCE 0.75

/* A slice this many times as long as its like holds something else, such as a checkpoint. */
#define OUTLIER 2.0

/* Standard errors, by the noise of all the slow steps. */
#define LASTING_SCORE 4.5

/* Its place in the episodes' sums. */
#define SUM_NOISE 0

struct level {
    double ns;
    double noise_ns;
    double slices;
};

static double step_ns(const struct rw_slice *slice)
{
    return rw_slice_ns(slice) / (double)slice->steps;
}

static struct level level_of(const struct rw_slice *slices, size_t count)
{
    double values[RW_WINDOW_SLICES], changes[RW_WINDOW_SLICES];
    for (size_t i = 0; i < count; i++) {
        values[i] = step_ns(&slices[i]);
        changes[i] = i ? values[i] - values[i - 1] : 0;
    }
    double median = rw_median(values, count);
    /* Of so few values, one estimate of the noise is too often small by chance. */
    double noise_ns =
        fmax(rw_spread(values, count, median), rw_spread(changes + 1, count - 1, 0) / M_SQRT2);
    return (struct level){median, noise_ns, (double)count};
}

static bool is_above(struct level high, struct level low)
{
    double error_ns = RW_MEDIAN_ERROR * sqrt(pow(fmax(high.noise_ns, low.noise_ns), 2) *
                                             (1 / high.slices + 1 / low.slices));
    return high.ns - low.ns >= fmax(MIN_RISE * low.ns, MIN_SCORE * error_ns);
}

static bool has_risen(const struct rw_slice *slices, size_t count, struct level before)
{
    struct level after = level_of(slices, count);
    size_t above = 0;
    for (size_t i = 0; i < count; i++)
        above += step_ns(&slices[i]) > (after.ns + before.ns) / 2;
    return is_above(after, before) && (double)above >= PERSISTENCE * (double)count;
}

/* The slice from which the steps differ most from those before. */
static size_t find_change(const struct rw_slice *slices, size_t count)
{
    double values[RW_WINDOW_SLICES], total = 0, sum = 0, best = -1;
    for (size_t i = 0; i < count; i++)
        values[i] = step_ns(&slices[i]);
    double high = rw_select(values, count, count - 3), low = rw_select(values, count, 2);
    for (size_t i = 0; i < count; i++)
        total += values[i] = fmax(low, fmin(high, step_ns(&slices[i])));
    size_t change = 0;
    for (size_t i = 1; i < count; i++) {
        sum += values[i - 1];
        double gain = pow(sum - total * (double)i / (double)count, 2) / (double)(i * (count - i));
        change = gain > best ? i : change;
        best = fmax(best, gain);
    }
    return change;
}

static double measure_of(const struct rw_peers *all, int measure, size_t member, size_t slice)
{
    const struct rw_cell *cell = &all->slices[slice].cells[all->members[member].rank];
    if (measure == RW_PAST_TRANSFER)
        return cell->valid ? cell->ns[RW_TRANSFER] : NAN;
    double own = rw_peers_own(all, measure, member, slice);
    return measure == RW_CORE_LOOP ? own * (double)all->slices[slice].steps : own;
}

static double median_work_ns(const struct rw_peers *all, size_t member)
{
    double values[RW_WINDOW_SLICES];
    size_t known = 0;
    for (size_t slice = 0; slice < all->slice_count; slice++) {
        values[known] = (rw_peers_own(all, RW_WORK, member, slice) -
                         rw_peers_own(all, RW_POLLING, member, slice)) /
                        (double)all->slices[slice].steps;
        known += !isnan(values[known]);
    }
    return known ? rw_median(values, known) : NAN;
}

/* Adds the member's measures over the slices that are no outliers. */
static void add_measures(const struct rw_peers *all, size_t member, double level_ns, float *sums,
                         float *steps)
{
    for (size_t slice = 0; slice < all->slice_count; slice++) {
        for (int measure = 0;
             step_ns(&all->slices[slice]) < OUTLIER * level_ns && measure < RW_PAST_MEASURES;
             measure++) {
            double value = measure_of(all, measure, member, slice);
            sums[measure] += isnan(value) ? 0 : (float)value;
            steps[measure] += isnan(value) ? 0 : (float)all->slices[slice].steps;
        }
    }
}

static void take_baseline(struct rw_past *past, const struct rw_cast *cast,
                          const struct rw_slice *slices, size_t count)
{
    struct level level = level_of(slices, count);
    struct rw_peers all = {slices, count, cast->members, cast->count, {NULL}};
    past->step_ns = level.ns;
    past->noise_ns = level.noise_ns;
    past->slices = level.slices;
    past->crowded = rw_typical_share(&all, RW_QUEUED) > RW_CROWDED;
    past->episodes.current = (struct rw_span){0};
    for (size_t member = 0; member < cast->count; member++) {
        struct rw_rank_past *own = &past->ranks[cast->members[member].rank];
        float steps[RW_PAST_MEASURES] = {0};
        *own = (struct rw_rank_past){.usual_work_ns = (float)median_work_ns(&all, member)};
        add_measures(&all, member, level.ns, own->normal, steps);
        for (int measure = 0; measure < RW_PAST_MEASURES; measure++)
            own->normal[measure] /= steps[measure];
    }
}

static void record(struct rw_past *past, const struct rw_cast *cast, const struct rw_slice *slices,
                   size_t count)
{
    struct rw_episodes *episodes = &past->episodes;
    size_t first = rw_episodes_begin(episodes, slices[0].number) - slices[0].number;
    if (first >= count)
        return;
    bool fresh = !episodes->current.steps && !episodes->counted.steps;
    struct level level = level_of(slices, count);
    double level_ns = level.ns, steps = 0;
    for (size_t i = first; i < count; i++) {
        double own_ns = step_ns(&slices[i]) < OUTLIER * level_ns ? step_ns(&slices[i]) : level_ns;
        steps += (double)slices[i].steps;
        rw_episodes_add(
            episodes, &slices[i], (own_ns - past->step_ns) * (double)slices[i].steps,
            (double[RW_EPISODE_SUMS]){[SUM_NOISE] = level.noise_ns * (double)slices[i].steps});
    }
    struct rw_peers all = {slices, count, cast->members, cast->count, {NULL}};
    struct rw_peers added = {slices + first, count - first, cast->members, cast->count, {NULL}};
    for (size_t member = 0; member < cast->count; member++) {
        struct rw_rank_past *own = &past->ranks[cast->members[member].rank];
        if (fresh) {
            memset(own->own, 0, sizeof(own->own));
            memset(own->steps, 0, sizeof(own->steps));
            own->more_work_ns = 0;
        }
        double more_ns = median_work_ns(&all, member) - own->usual_work_ns;
        own->more_work_ns += isnan(more_ns) ? 0 : steps * more_ns;
        add_measures(&added, member, level_ns, own->own, own->steps);
    }
}

/* Steps are alike while they are of one loop, with the same calls and the same size of batch. */
static uint64_t find_likeness(const struct rw_attempt *attempt, const struct rw_cast *cast)
{
    const struct rw_window *window = &attempt->window;
    uint64_t likeness = window->slices[window->count - 1].loop, habits = ~0ULL;
    if (!cast->count)
        return likeness;
    const struct rw_rank *rank =
        attempt->ranks[0] ? attempt->ranks[0] : attempt->ranks[cast->members[0].rank];
    for (size_t i = window->count - LOOK_EVERY; i + 1 < window->count; i++) {
        const struct rw_cell *cell = &window->slices[i].cells[rank->rank],
                             *next = &window->slices[i + 1].cells[rank->rank];
        if (!cell->valid || !next->valid)
            return 0;
        habits &= cell->habits | next->habits;
    }
    return rw_mix(rw_mix(likeness, habits),
                  rw_mix(rank->steps.batch_size, rank->steps.sequence_length));
}

static void look_for_baseline(struct rw_past *past, const struct rw_cast *cast,
                              const struct rw_slice *slices, size_t count)
{
    size_t change = find_change(slices, count);
    if (change >= FEWEST_SLICES && count - change >= FEWEST_SLICES &&
        has_risen(slices + change, count - change, level_of(slices, change))) {
        take_baseline(past, cast, slices, change);
        record(past, cast, slices + change, count - change);
    } else if (count == RW_WINDOW_SLICES) {
        take_baseline(past, cast, slices + count / 3, count - count / 3);
    }
}

static void look(struct rw_past *past, const struct rw_cast *cast, const struct rw_slice *slices,
                 size_t count)
{
    struct level baseline = {past->step_ns, past->noise_ns, past->slices};
    /* The short stretch follows a change closely, and the long one finds a small rise in noise. */
    static const size_t lengths[] = {RECENT_SLICES, 3 * (size_t)RECENT_SLICES, RW_WINDOW_SLICES};
    for (size_t i = 0; i < RW_COUNT_OF(lengths) && lengths[i] <= count; i++) {
        const struct rw_slice *recent = slices + count - lengths[i];
        double rises[RW_WINDOW_SLICES], rise_ns = level_of(recent, lengths[i]).ns - baseline.ns;
        if (has_risen(recent, lengths[i], baseline) ||
            (past->episodes.counted.steps && i == 0 &&
             rise_ns > rw_episodes_latest(&past->episodes)->cost_ns /
                           (double)rw_episodes_latest(&past->episodes)->steps / 2)) {
            size_t first = 0, end = lengths[i];
            for (size_t slice = 0; slice < end; slice++)
                rises[slice] = step_ns(&recent[slice]) - baseline.ns;
            rw_strongest_stretch(rises, rise_ns / 2, &first, &end);
            if (end > first)
                record(past, cast, recent + first, end - first);
            return;
        }
        if (i == 1 && !past->episodes.counted.steps &&
            is_above(baseline, level_of(recent, lengths[i]))) {
            take_baseline(past, cast, recent, lengths[i]);
            return;
        }
    }
}

bool rw_past_observe(struct rw_past *past, const struct rw_attempt *attempt,
                     const struct rw_cast *cast)
{
    const struct rw_window *window = &attempt->window;
    if (window->count < LOOK_EVERY || (window->total % LOOK_EVERY && !attempt->finished))
        return false;
    uint64_t likeness = find_likeness(attempt, cast);
    if (likeness && likeness != past->likeness) {
        past->settled = past->episodes.counted.steps > 0;
        /* A rank's sizes are known ahead of its slices. */
        past->alike_from_ns = past->likeness ? attempt->end_ns : 0;
        past->likeness = likeness;
        past->step_ns = past->settled ? past->step_ns : 0;
        past->episodes.current = (struct rw_span){0};
    }
    size_t count = window->count;
    while (count && window->slices[window->count - count].begin_ns < past->alike_from_ns)
        count--;
    const struct rw_slice *slices = window->slices + window->count - count;
    if (count >= RECENT_SLICES && !past->settled)
        (past->step_ns > 0 ? look : look_for_baseline)(past, cast, slices, count);
    return rw_episodes_settle(&past->episodes, window, attempt->finished);
}

bool rw_past_has_risen(const struct rw_past *past)
{
    const struct rw_span *span = &past->episodes.counted;
    return span->steps && span->cost_ns >= LASTING_SCORE * RW_MEDIAN_ERROR * span->sums[SUM_NOISE] /
                                               sqrt(past->slices);
}

struct rw_past *rw_past_create(const struct rw_attempt *attempt)
{
    return rw_calloc(1, sizeof(struct rw_past) + attempt->world_size * sizeof(struct rw_rank_past));
}

void rw_past_destroy(struct rw_past *past)
{
    free(past);
}
