#include "episode.h"

#include "base.h"

#include <inttypes.h>
#include <math.h>

#define LASTING_NS 1e9
#define COSTLY_NS 1e8
#define CLEAR_SLICES 12

/* Of a run too short for those, a stretch must be this share, or half of it if it goes on. */
#define SHORT_RUN_SHARE 0.5

/* A stretch at the end of a longer run is taken to go on once it has lasted this long. */
#define SETTLED_NS 1e10

/* Stretches this few slices apart are one. */
#define BRIDGE_SLICES 6

uint64_t rw_episodes_begin(struct rw_episodes *episodes, uint64_t first_slice)
{
    struct rw_span *current = &episodes->current;
    if (first_slice < episodes->counted.end_slice)
        first_slice = episodes->counted.end_slice;
    /* A longer window can show that the stretch began earlier than a shorter one did. */
    if (first_slice < current->first_slice || first_slice > current->end_slice + BRIDGE_SLICES)
        *current = (struct rw_span){.clear = current->clear && first_slice < current->first_slice};
    return first_slice > current->end_slice ? first_slice : current->end_slice;
}

static void extend(struct rw_span *span, const struct rw_span *later)
{
    if (span->steps == 0) {
        span->first_slice = later->first_slice;
        span->first_step = later->first_step;
        span->begin_ns = later->begin_ns;
    }
    span->end_slice = later->end_slice;
    span->last_step = later->last_step;
    span->end_ns = later->end_ns;
    span->slices += later->slices;
    span->steps += later->steps;
    span->ns += later->ns;
    span->cost_ns += later->cost_ns;
    span->clear |= later->clear;
    for (int i = 0; i < RW_EPISODE_SUMS; i++)
        span->sums[i] += later->sums[i];
}

void rw_episodes_add(struct rw_episodes *episodes, const struct rw_slice *slice, double cost_ns,
                     const double sums[RW_EPISODE_SUMS])
{
    struct rw_span one = {.first_slice = slice->number,
                          .end_slice = slice->number + 1,
                          .first_step = slice->first_step,
                          .last_step = slice->first_step + slice->steps - 1,
                          .slices = 1,
                          .steps = slice->steps,
                          .begin_ns = slice->begin_ns,
                          .end_ns = slice->end_ns,
                          .ns = rw_slice_ns(slice),
                          .cost_ns = cost_ns};
    for (int i = 0; i < RW_EPISODE_SUMS; i++)
        one.sums[i] = sums[i];
    extend(&episodes->current, &one);
}

static bool reaches_now(const struct rw_span *span, const struct rw_window *window)
{
    /* A weak effect shows only in the longest window, which is looked at less often. */
    uint64_t length = span->end_slice - span->first_slice;
    uint64_t slack = rw_min(RW_WINDOW_SLICES / 2, rw_max(BRIDGE_SLICES, (int64_t)length / 2));
    return span->end_slice + slack >= window->total;
}

/* Whether it stands out and goes on, however short it is. */
static bool is_acute(const struct rw_span *span, const struct rw_window *window)
{
    return span->clear && span->end_slice + 1 >= window->total;
}

bool rw_episodes_settle(struct rw_episodes *episodes, const struct rw_window *window, bool finished)
{
    struct rw_span *current = &episodes->current, *counted = &episodes->counted;
    episodes->finished = finished;
    double needed_ns =
        (double)window->total_ns * SHORT_RUN_SHARE / (reaches_now(current, window) ? 2 : 1);
    bool counts = (current->ns >= LASTING_NS && current->cost_ns >= COSTLY_NS) ||
                  (current->clear && current->end_slice - current->first_slice >= CLEAR_SLICES) ||
                  (counted->steps && current->first_slice <= counted->end_slice + BRIDGE_SLICES) ||
                  (finished && (current->ns >= needed_ns || is_acute(current, window)));
    if (!current->steps || !counts)
        return false;
    if (current->first_slice > counted->end_slice + RW_WINDOW_SLICES / 3)
        episodes->latest = (struct rw_span){0};
    extend(&episodes->latest, current);
    extend(counted, current);
    *current = (struct rw_span){0};
    if (counted->ns < 2 * episodes->told_ns)
        return false;
    episodes->told_ns = counted->ns;
    return true;
}

const struct rw_span *rw_episodes_told(const struct rw_episodes *episodes,
                                       const struct rw_window *window)
{
    const struct rw_span *current = &episodes->current;
    if (episodes->counted.steps)
        return &episodes->counted;
    return is_acute(current, window) ? current : NULL;
}

const struct rw_span *rw_episodes_latest(const struct rw_episodes *episodes)
{
    return episodes->counted.steps ? &episodes->latest : &episodes->current;
}

bool rw_episodes_ongoing(const struct rw_episodes *episodes, const struct rw_window *window)
{
    const struct rw_span *latest = rw_episodes_latest(episodes);
    return reaches_now(latest, window) &&
           (!episodes->finished || is_acute(latest, window) ||
            latest->ns >= fmin(SETTLED_NS, (double)window->total_ns * SHORT_RUN_SHARE / 2));
}

bool rw_episodes_steady(const struct rw_episodes *episodes)
{
    const struct rw_span *counted = &episodes->counted;
    return !counted->steps || 2 * counted->slices >= counted->end_slice - counted->first_slice;
}

double rw_episodes_share(const struct rw_episodes *episodes, const struct rw_window *window)
{
    if (rw_episodes_ongoing(episodes, window))
        return rw_episodes_latest(episodes)->cost_ns / rw_episodes_latest(episodes)->ns;
    return episodes->counted.cost_ns / (double)window->total_ns;
}

void rw_strongest_stretch(const double *values, double level, size_t *first, size_t *end)
{
    double best = 0, sum = 0;
    size_t from = *first, stop = *end;
    *end = *first;
    for (size_t i = from; i < stop; i++) {
        /* Bounded, so that one wild slice neither starts a stretch nor splits it. */
        sum += isnan(values[i]) ? 0 : fmax(-level, fmin(level, values[i] - level));
        if (sum <= 0) {
            sum = 0;
            from = i + 1;
        } else if (sum > best) {
            best = sum;
            *first = from;
            *end = i + 1;
        }
    }
}

const char *rw_say_is(const struct rw_episodes *episodes, const struct rw_window *window,
                      size_t count)
{
    if (rw_episodes_ongoing(episodes, window))
        return count == 1 ? "is" : "are";
    return count == 1 ? "was" : "were";
}

char *rw_say_when(struct rw_draft *draft, const struct rw_episodes *episodes,
                  const struct rw_window *window)
{
    const struct rw_span *span = rw_episodes_told(episodes, window);
    return rw_episodes_ongoing(episodes, window)
               ? rw_draft_text(draft, "since step %" PRIu64, span->first_step)
               : rw_draft_text(draft, "between steps %" PRIu64 " and %" PRIu64, span->first_step,
                               span->last_step);
}
