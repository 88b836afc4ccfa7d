#include "levels.h"

#include "stats.h"

#include <math.h>
#include <string.h>

/* With fewer parts in a moment, what they share cannot be told from what one of them does. */
#define FEWEST_SHARING 4

/* The run is cut into this many stretches, if each then has a few samples. */
#define STRETCHES 8
#define FEWEST_IN_STRETCH 3

/* A median varies this much more than a mean. */
#define MEDIAN_ERROR 1.2533

#define BEST_SHARE 0.1

/* The error is how far the value falls if chance puts one deviation more of the samples below it.
 * What lies above is disturbed, and says little. */
static struct rw_estimate best_of(double *values, size_t count)
{
    size_t place = rw_min((int64_t)count - 1, (int64_t)ceil(BEST_SHARE * (double)(count - 1)));
    double deviation = sqrt(BEST_SHARE * (1 - BEST_SHARE) * (double)count);
    size_t low = (size_t)fmax(0, (double)place - 2 * deviation);
    double best = rw_select(values, count, place);
    return (struct rw_estimate){
        .middle = best,
        .spread = rw_select(values, count, count / 4) - rw_select(values, count, 0),
        .error =
            (best - rw_select(values, count, low)) * deviation / fmax(1, (double)(place - low))};
}

/* `values` are in the order of time, and there is at least one. */
static struct rw_estimate median_of(const double *values, size_t count)
{
    double *copy = memcpy(rw_calloc(count, sizeof(*copy)), values, count * sizeof(*copy));
    double middles[STRETCHES];
    size_t stretches = rw_min(STRETCHES, (int64_t)count / FEWEST_IN_STRETCH);
    for (size_t i = 0; i < stretches; i++) {
        size_t from = i * count / stretches, to = (i + 1) * count / stretches;
        middles[i] = rw_median(copy + from, to - from);
    }
    struct rw_estimate estimate = {.middle = rw_median(copy, count)};
    estimate.spread = rw_spread(copy, count, estimate.middle);
    estimate.error = MEDIAN_ERROR * estimate.spread / sqrt((double)count);
    if (stretches > 1)
        estimate.error = fmax(estimate.error, rw_spread(middles, stretches, estimate.middle) /
                                                  sqrt((double)stretches));
    free(copy);
    return estimate;
}

struct rw_level rw_level_of(const struct rw_samples *samples, int32_t rank)
{
    struct rw_level level = {0};
    double *raw = rw_calloc(2 * samples->list.count + 1, sizeof(*raw));
    double *even = raw + samples->list.count;
    for (size_t i = 0; i < samples->list.count; i++) {
        const struct rw_sample *sample = &samples->list.items[i];
        if (rank == RW_ALL_RANKS || sample->rank == rank) {
            raw[level.count] = sample->size;
            even[level.count++] = sample->size - sample->shift;
        }
    }
    if (level.count) {
        level.raw = median_of(raw, level.count);
        level.even = median_of(even, level.count);
        level.best = best_of(raw, level.count);
    }
    free(raw);
    return level;
}

struct excess {
    struct rw_sample *sample;
    double size; /* over its part's middle */
};

static int compare_moments(const void *left, const void *right)
{
    uint64_t a = ((const struct excess *)left)->sample->moment;
    uint64_t b = ((const struct excess *)right)->sample->moment;
    return (a > b) - (a < b);
}

void rw_find_shifts(struct rw_run *run)
{
    RW_VECTOR(struct excess) all = {0};
    for (size_t i = 0; i < run->parts.count; i++) {
        struct rw_samples *samples = &run->parts.items[i]->samples;
        double middle = rw_level_of(samples, RW_ALL_RANKS).raw.middle;
        for (size_t j = 0; j < samples->list.count; j++)
            RW_PUSH(all,
                    (struct excess){&samples->list.items[j], samples->list.items[j].size - middle});
    }
    if (all.count == 0)
        return;
    qsort(all.items, all.count, sizeof(*all.items), compare_moments);
    double *sizes = rw_calloc(all.count, sizeof(*sizes));
    for (size_t from = 0, to = 0; from < all.count; from = to) {
        for (; to < all.count && compare_moments(&all.items[from], &all.items[to]) == 0; to++)
            sizes[to - from] = all.items[to].size;
        if (to - from < FEWEST_SHARING)
            continue;
        /* Of the others, or a part would take some of its own noise away. */
        struct rw_middle middle = rw_find_middle(sizes, to - from);
        for (size_t i = from; i < to; i++)
            all.items[i].sample->shift = (float)rw_median_of_others(middle, all.items[i].size);
    }
    free(sizes);
    free(all.items);
}
