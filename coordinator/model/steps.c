#include "steps.h"

#include "event.h"
#include "stats.h"

#include <math.h>
#include <string.h>

#define HISTORY_BEATS (1 << 15)
#define MAX_MARKS (1 << 22)

/* While the job runs, a pattern must have held this long, which start-up's bursts do not. */
#define SETTLED_NS RW_SECOND
#define REPEATS 4
#define LAST_REPEATS 3

/* A loop has ended when its marker is missing for this many steps, while other calls go on. */
#define STALE_PERIODS 10
#define STALE_BEATS 16

static void sample(struct rw_steps *steps, int64_t duration_ns)
{
    if (steps->count < steps->measured->first_step || steps->count >= steps->measured->end_step ||
        steps->count & ((1ULL << steps->sample_shift) - 1))
        return;
    if (steps->sample_count == RW_STEP_SAMPLES) {
        steps->sample_count /= 2;
        steps->sample_shift++;
        for (size_t i = 0; i < steps->sample_count; i++)
            steps->samples[i] = steps->samples[2 * i];
    }
    steps->samples[steps->sample_count++] = (double)duration_ns;
}

static double numbers_since_boundary(const struct rw_steps *steps, const struct rw_beat *marker)
{
    return fmax(0, (int32_t)(marker->seq - steps->boundary_seq));
}

/* The steps between the last boundary and the one that `marker` ends. Ranks number their calls
 * also when they must drop them, so that number tells. */
static uint64_t steps_missed(const struct rw_steps *steps, const struct rw_beat *marker)
{
    if (steps->numbered < steps->whole_steps || steps->numbered == 0)
        return 0;
    double passed = numbers_since_boundary(steps, marker) * steps->whole_steps / steps->numbered;
    return (uint64_t)fmax(0, round(passed) - 1);
}

static void follow(struct rw_steps *steps, const struct rw_beat *beat, uint64_t position)
{
    const struct rw_pattern *pattern = &steps->pattern;
    steps->saw_loss |= beat->after_loss;
    if (beat->symbols[pattern->which] != pattern->marker.symbols[pattern->which])
        return;
    /* Asking for the opening work too keeps the count in phase when a step has a call extra. */
    bool opens = beat->work_ns - steps->marker_work_ns >= pattern->opening_ns;
    steps->marker_work_ns = beat->work_ns;
    steps->markers++;
    if (steps->boundary_ns && steps->markers < (opens ? 1 : 2) * pattern->stride)
        return;

    uint64_t lost = steps->boundary_ns && steps->saw_loss ? steps_missed(steps, beat) : 0;
    if (steps->boundary_ns && !steps->saw_loss) {
        steps->numbered += numbers_since_boundary(steps, beat);
        steps->whole_steps++;
    }
    if (steps->boundary_ns && !lost)
        sample(steps, beat->time_ns - steps->boundary_ns);
    steps->count += lost;
    if (beat->time_ns > steps->published_ns) {
        RW_PUSH(steps->boundaries,
                (struct rw_boundary){beat->time_ns, steps->count, steps->epoch, lost > 0});
        steps->published_ns = beat->time_ns;
    }
    steps->count++;
    steps->markers = opens || !steps->boundary_ns ? 0 : pattern->stride;
    steps->boundary_ns = beat->time_ns;
    steps->boundary_beats = position;
    steps->boundary_seq = beat->seq;
    steps->saw_loss = false;
}

/* Keeps the latest `count` calls. */
static void shorten_history(struct rw_steps *steps, size_t count)
{
    memmove(steps->history.items, steps->history.items + steps->history.count - count,
            count * sizeof(struct rw_beat));
    steps->history.count = count;
}

/* Counts the current loop again, by a new pattern. */
static void adopt(struct rw_steps *steps, const struct rw_pattern *pattern)
{
    steps->found = true;
    steps->pattern = *pattern;
    steps->epoch++;
    steps->count = steps->loop_first_step;
    if (steps->count == 0)
        steps->sample_count = steps->sample_shift = 0;
    steps->boundary_ns = 0;
    steps->numbered = steps->whole_steps = 0;
    for (size_t i = 0; i < steps->history.count; i++)
        follow(steps, &steps->history.items[i], steps->beats - steps->history.count + i + 1);
}

/* If another rank has taken over in the same loop, the steps that neither has marked. */
static uint64_t steps_between_ranks(const struct rw_steps *steps, const struct rw_pattern *next)
{
    const struct rw_pattern *last = &steps->pattern;
    uint32_t symbol = last->marker.symbols[last->which];
    if (steps->found || next->marker.symbols[last->which] != symbol)
        return 0;
    for (size_t i = 0; i < steps->history.count; i++)
        if (steps->history.items[i].symbols[last->which] == symbol)
            return steps_missed(steps, &steps->history.items[i]);
    return 0;
}

/* Looks for a new loop in the calls since the last step. */
static bool find_next_loop(struct rw_steps *steps, uint32_t repeats, bool settled)
{
    size_t count =
        rw_min((int64_t)(steps->beats - steps->boundary_beats), (int64_t)steps->history.count);
    struct rw_pattern pattern;
    if (!rw_pattern_find(steps->history.items + steps->history.count - count, count, repeats,
                         &pattern) ||
        (pattern.covered_ns < SETTLED_NS && !settled && count < HISTORY_BEATS / 2))
        return false;

    /* A first loop that only hands out data or weights was start-up. */
    enum rw_op op = steps->pattern.marker.op;
    if (steps->loops == 1 && (op == RW_OP_BCAST || op == RW_OP_SCATTER || op == RW_OP_SCATTERV))
        steps->count = steps->loops = 0;
    steps->loops++;
    steps->history_cut = false;
    shorten_history(steps, count);
    steps->loop_first_step = steps->count + steps_between_ranks(steps, &pattern);
    adopt(steps, &pattern);
    return true;
}

static void review(struct rw_steps *steps, bool last)
{
    const struct rw_beat *beats = steps->history.items;
    size_t count = steps->history.count;
    int64_t now_ns = beats[count - 1].time_ns, silent_ns = now_ns - steps->boundary_ns;
    uint32_t repeats = last ? LAST_REPEATS : REPEATS;
    bool stale = steps->beats - steps->boundary_beats >= STALE_BEATS &&
                 silent_ns / STALE_PERIODS > steps->pattern.period_ns && silent_ns >= SETTLED_NS;

    struct rw_pattern better;
    if (!steps->found || stale) {
        find_next_loop(steps, repeats, last && !steps->found);
    } else if (!steps->history_cut && rw_pattern_find(beats, count, repeats, &better) &&
               better.period_ns - steps->pattern.period_ns > steps->pattern.period_ns / 2 &&
               (better.stride != steps->pattern.stride ||
                better.marker.symbols[0] != steps->pattern.marker.symbols[0])) {
        adopt(steps, &better); /* what looked like a step was a part of one */
        steps->revised_epoch = steps->epoch;
    }
    steps->review_beats = steps->beats + rw_max(1, (int64_t)count / 8);
    steps->review_ns = now_ns + SETTLED_NS / 8;
}

void rw_steps_add(struct rw_steps *steps, const struct rw_beat *beat)
{
    if (steps->history.count == HISTORY_BEATS) {
        review(steps, false);
        if (steps->history.count > HISTORY_BEATS / 2) {
            shorten_history(steps, HISTORY_BEATS / 2);
            steps->history_cut = true;
        }
    }
    RW_PUSH(steps->history, *beat);
    steps->beats++;
    if (steps->found)
        follow(steps, beat, steps->beats);
}

void rw_steps_mark(struct rw_steps *steps, uint64_t step, int64_t time_ns, bool unseen)
{
    if (!steps->marked) {
        steps->marked = steps->found = true;
        steps->count = steps->sample_count = steps->sample_shift = 0;
        steps->boundary_ns = steps->pattern.period_ns = 0;
        steps->loops = 1;
    }
    if (step < steps->count || steps->marks.count == MAX_MARKS)
        return;
    RW_RESERVE(steps->marks, 1);
    struct rw_boundary *marks = steps->marks.items;
    size_t place = 0;
    for (size_t end = steps->marks.count; place < end;) {
        size_t middle = (place + end) / 2;
        if (marks[middle].step < step)
            place = middle + 1;
        else
            end = middle;
    }
    if (place < steps->marks.count && marks[place].step == step) {
        marks[place].time_ns = rw_min(marks[place].time_ns, time_ns);
        marks[place].unseen &= unseen;
        return;
    }
    memmove(marks + place + 1, marks + place, (steps->marks.count++ - place) * sizeof(*marks));
    marks[place] = (struct rw_boundary){time_ns, step, 0, unseen};
}

void rw_steps_take_marks(struct rw_steps *steps, int64_t until_ns)
{
    struct rw_boundary *marks = steps->marks.items;
    size_t taken = 0;
    for (; taken < steps->marks.count && marks[taken].time_ns <= until_ns; taken++) {
        struct rw_boundary mark = marks[taken];
        int64_t took_ns = mark.time_ns - steps->boundary_ns;
        steps->unseen += mark.unseen ? mark.step + 1 - steps->count : 0;
        if (steps->boundary_ns && mark.step == steps->count && took_ns > 0 && !mark.unseen) {
            sample(steps, took_ns);
            /* It falls at once and rises slowly, so that a pause is not taken for the pace. */
            int64_t *period_ns = &steps->pattern.period_ns;
            *period_ns = *period_ns ? rw_min(took_ns, *period_ns + *period_ns / 2 + 1) : took_ns;
        } else {
            steps->epoch++;
        }
        mark.epoch = steps->epoch;
        if (mark.time_ns > steps->published_ns)
            RW_PUSH(steps->boundaries, mark);
        steps->published_ns = rw_max(steps->published_ns, mark.time_ns);
        steps->boundary_ns = mark.time_ns;
        steps->count = mark.step + 1;
    }
    steps->marks.count -= taken;
    if (taken)
        memmove(marks, marks + taken, steps->marks.count * sizeof(*marks));
}

void rw_steps_change_rank(struct rw_steps *steps)
{
    steps->found = steps->history_cut = false;
    steps->history.count = 0;
    steps->boundary_beats = steps->review_beats = steps->beats;
    steps->review_ns = 0;
}

void rw_steps_review(struct rw_steps *steps, bool last)
{
    size_t count = steps->history.count;
    if (count && (last || (steps->beats >= steps->review_beats &&
                           steps->history.items[count - 1].time_ns >= steps->review_ns)))
        review(steps, last);
}

bool rw_steps_learning(const struct rw_steps *steps)
{
    return !steps->found && !steps->history_cut;
}

uint64_t rw_steps_seen(const struct rw_steps *steps)
{
    const struct rw_stretch_measured *measured = steps->measured;
    uint64_t end = steps->count < measured->end_step ? steps->count : measured->end_step;
    uint64_t first = steps->unseen > measured->first_step ? steps->unseen : measured->first_step;
    return end > first ? end - first : 0;
}

double rw_steps_typical_ns(const struct rw_steps *steps)
{
    double samples[RW_STEP_SAMPLES];
    memcpy(samples, steps->samples, steps->sample_count * sizeof(*samples));
    return steps->sample_count ? rw_median(samples, steps->sample_count) : 0;
}

void rw_steps_clear(struct rw_steps *steps)
{
    free(steps->history.items);
    free(steps->boundaries.items);
    free(steps->marks.items);
    memset(steps, 0, sizeof(*steps));
}
