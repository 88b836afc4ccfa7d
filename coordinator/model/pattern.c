#include "pattern.h"

#include "alloc.h"
#include "event.h"
#include "stats.h"

#include <math.h>

#define MAX_STRIDE 256
#define MAX_SAMPLES 1024

/* A reduction of this size carries gradients, not a loss or a flag. */
#define GRADIENT_BYTES 4096

/* A rarer call closes a step of up to this many like parts, such as layers. */
#define MAX_PARTS 16

/* Sends with this much work between them are of different micro-batches. */
#define BATCH_WORK_NS (100 * RW_US)

/* A message this much smaller than its neighbour only tells of sizes, and is no batch. */
#define HEADER_ONE_IN 16

struct occurrence {
    uint32_t symbol;
    uint32_t index;
};

struct candidate {
    struct rw_pattern pattern;
    size_t calls;
    size_t repeats;
    int64_t call_period_ns; /* with no regard to a stride */
    int64_t first_ns;
    int64_t last_ns;
};

static int compare_occurrences(const void *left, const void *right)
{
    const struct occurrence *a = left, *b = right;
    if (a->symbol != b->symbol)
        return a->symbol < b->symbol ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

/* How much the gaps differ from those `lag` later, as a share of the gaps. */
static double mismatch(const double *gaps, size_t count, size_t lag)
{
    double difference = 0, total = 0;
    for (size_t i = 0; i + lag < count; i++) {
        difference += fabs(gaps[i] - gaps[i + lag]);
        total += (gaps[i] + gaps[i + lag]) / 2;
    }
    return total > 0 ? difference / total : 0;
}

/* A call that comes several times in a step, as for equal buckets, shows in the work before it:
 * uneven from one call to the next, and alike from one step to the next. */
static void find_stride(struct rw_pattern *pattern, double *gaps, size_t count, uint32_t repeats)
{
    double sorted[MAX_SAMPLES];
    pattern->stride = 1;
    if (count < 2 * (size_t)repeats)
        return;
    /* The two longest gaps may be start-up or a checkpoint, and would drown the rest. */
    for (size_t i = 0; i < count; i++)
        sorted[i] = gaps[i];
    double ceiling = rw_select(sorted, count, count - 3);
    for (size_t i = 0; i < count; i++)
        gaps[i] = fmin(gaps[i], ceiling);

    double uneven = mismatch(gaps, count, 1);
    for (size_t lag = 2; uneven > 0.5 && lag <= MAX_STRIDE && lag * repeats <= count + 1; lag++) {
        if (mismatch(gaps, count, lag) < 0.35 * uneven) {
            pattern->stride = lag;
            /* The longest gap of a step is typically at this quantile. */
            double longest = rw_select(sorted, count, count - 1 - count / (2 * lag));
            pattern->opening_ns = llround(longest / 2);
            return;
        }
    }
}

static double median_period_ns(const struct rw_beat *beats, const struct occurrence *list,
                               size_t samples, size_t stride)
{
    double values[MAX_SAMPLES];
    size_t periods = samples + 1 - stride;
    for (size_t i = 0; i < periods; i++)
        values[i] = (double)(beats[list[i + stride].index].time_ns - beats[list[i].index].time_ns);
    return fmax(1, rw_median(values, periods));
}

static struct candidate measure(const struct rw_beat *beats, const struct occurrence *list,
                                size_t count, int which, uint32_t repeats)
{
    struct candidate candidate = {
        .pattern = {.marker = beats[list[count - 1].index], .which = which},
        .calls = count,
        .first_ns = beats[list[0].index].time_ns,
        .last_ns = beats[list[count - 1].index].time_ns};
    struct rw_pattern *pattern = &candidate.pattern;
    size_t samples = count - 1 < MAX_SAMPLES ? count - 1 : MAX_SAMPLES;
    list += count - 1 - samples;

    double values[MAX_SAMPLES];
    for (size_t i = 0; i < samples; i++)
        values[i] = (double)(beats[list[i + 1].index].work_ns - beats[list[i].index].work_ns);
    find_stride(pattern, values, samples, repeats);

    double period_ns = median_period_ns(beats, list, samples, pattern->stride);
    candidate.call_period_ns =
        llround(pattern->stride > 1 ? median_period_ns(beats, list, samples, 1) : period_ns);
    candidate.repeats = count / pattern->stride;
    pattern->period_ns = llround(period_ns);
    /* A burst at the start and one at the end do not cover the time between them. */
    pattern->covered_ns = llround(fmin((double)(candidate.last_ns - candidate.first_ns),
                                       2 * period_ns * (double)candidate.repeats));
    return candidate;
}

static bool carries_gradients(const struct candidate *candidate)
{
    const struct rw_beat *marker = &candidate->pattern.marker;
    return marker->bytes >= GRADIENT_BYTES &&
           (marker->op == RW_OP_ALLREDUCE || marker->op == RW_OP_REDUCE_SCATTER ||
            marker->op == RW_OP_REDUCE_SCATTER_BLOCK);
}

static double period_ratio(const struct candidate *a, const struct candidate *b)
{
    return (double)a->pattern.period_ns / (double)b->pattern.period_ns;
}

/* Between calls that come equally often: the plainest, with no stray call before the loop, and
 * the last in the step. */
static bool marks_better(const struct candidate *a, const struct candidate *b)
{
    if (a->pattern.stride != b->pattern.stride)
        return a->pattern.stride < b->pattern.stride;
    if (carries_gradients(a) != carries_gradients(b))
        return carries_gradients(a);
    return a->repeats != b->repeats ? a->repeats < b->repeats : a->last_ns > b->last_ns;
}

/* Whether the rank sends again and again, with work between and before it hears anything, as the
 * first stage of a pipeline does. */
static bool feeds_a_pipeline(const struct rw_beat *beats, size_t count)
{
    size_t runs = 0;
    for (const struct rw_beat *beat = beats, *sent = NULL; beat < beats + count; beat++) {
        bool again = beat->op == RW_OP_SEND && sent && sent->symbols[1] == beat->symbols[1];
        if (again && beat->bytes < sent->bytes / HEADER_ONE_IN)
            continue;
        runs += again && sent->bytes >= beat->bytes / HEADER_ONE_IN &&
                beat->work_ns - sent->work_ns >= BATCH_WORK_NS;
        sent = beat->op == RW_OP_SEND ? beat : beat->op == RW_OP_RECV ? NULL : sent;
    }
    return runs >= 3;
}

static bool is_message(const struct candidate *candidate)
{
    return rw_ops[candidate->pattern.marker.op].sync == RW_SYNC_MESSAGE;
}

/* Micro-batches come in bursts, so only the commonest collective that is rarer than they are has a
 * pipeline's period. NULL if there is none. */
static const struct candidate *find_pipeline_step(const struct candidate *candidates, size_t count)
{
    size_t messages = SIZE_MAX;
    for (size_t i = 0; i < count; i++)
        if (is_message(&candidates[i]) && candidates[i].calls < messages)
            messages = candidates[i].calls;
    const struct candidate *best = NULL;
    for (const struct candidate *other = candidates; other < candidates + count; other++)
        if (messages < SIZE_MAX && 3 * other->calls < 2 * messages &&
            (!best || other->repeats > best->repeats))
            best = other;
    return best;
}

/* Loops nest: layers and micro-batches inside a step, logging and checkpoints around it. The step
 * is the slowest cycle that reduces gradients, or else the fastest cycle. A call that closes a few
 * of those is taken for the end of a step, unless it comes every 5, 10 or 15, as logging does. */
static const struct candidate *choose(const struct candidate *candidates, size_t count,
                                      bool pipeline)
{
    const struct candidate *base = &candidates[0], *end = candidates + count;
    for (const struct candidate *other = candidates; other < end; other++) {
        bool gradients = carries_gradients(other);
        if (gradients != carries_gradients(base) ? gradients
                                                 : gradients == (period_ratio(other, base) > 1))
            base = other;
    }
    const struct candidate *step = pipeline ? find_pipeline_step(candidates, count) : NULL;
    if (step && step->repeats < base->repeats)
        base = step;
    const struct candidate *outer = base;
    for (const struct candidate *other = candidates; other < end; other++) {
        double ratio = (double)base->repeats / (double)other->repeats;
        long parts = lround(period_ratio(other, base));
        if (parts >= 2 && parts <= MAX_PARTS && parts % 5 && other->pattern.stride == 1 &&
            fabs(ratio - (double)parts) < (double)parts / (double)other->repeats &&
            period_ratio(other, outer) > 1)
            outer = other;
    }
    const struct candidate *best = outer;
    for (const struct candidate *other = candidates; other < end; other++)
        if (fabs(period_ratio(other, outer) - 1) < 0.25 && marks_better(other, best))
            best = other;
    return best;
}

static bool reduces_a_figure(const struct candidate *candidate)
{
    return candidate->pattern.marker.op == RW_OP_ALLREDUCE && !carries_gradients(candidate);
}

/* Whether the marker's stride is only the period of a checkpoint. No job reduces a loss or a norm
 * after each of its buckets, and no pipeline does so several times after its micro-batches. */
static bool spans_steps(const struct candidate *chosen, const struct candidate *candidates,
                        size_t count, bool pipeline)
{
    const struct candidate *step = pipeline ? find_pipeline_step(candidates, count) : NULL;
    bool gradients = false, figure = false;
    for (const struct candidate *other = candidates; other < candidates + count; other++) {
        if (other->calls + 1 < chosen->calls || other->calls > chosen->calls + 1)
            continue;
        gradients |= carries_gradients(other) || other == step;
        figure |= reduces_a_figure(other);
    }
    return chosen->pattern.stride > 1 && gradients && figure;
}

static struct rw_pattern find_step(const struct candidate *candidates, size_t count, bool pipeline)
{
    const struct candidate *chosen = choose(candidates, count, pipeline);
    struct rw_pattern pattern = chosen->pattern;
    if (spans_steps(chosen, candidates, count, pipeline)) {
        pattern.stride = 1;
        pattern.opening_ns = 0;
        pattern.period_ns = chosen->call_period_ns;
    }
    pattern.may_be_batches = pipeline && !find_pipeline_step(candidates, count) &&
                             !(is_message(chosen) && pattern.stride > 1);
    return pattern;
}

static bool find_by_symbol(const struct rw_beat *beats, size_t count, int which, uint32_t repeats,
                           struct rw_pattern *pattern)
{
    struct occurrence *list = rw_calloc(count, sizeof(*list));
    for (size_t i = 0; i < count; i++)
        list[i] = (struct occurrence){beats[i].symbols[which], (uint32_t)i};
    qsort(list, count, sizeof(*list), compare_occurrences);

    RW_VECTOR(struct candidate) candidates = {0};
    struct candidate longest = {.pattern.covered_ns = 0};
    for (size_t first = 0, next; first < count; first = next) {
        for (next = first + 1; next < count && list[next].symbol == list[first].symbol;)
            next++;
        if (next - first < repeats)
            continue;
        struct candidate candidate = measure(beats, list + first, next - first, which, repeats);
        RW_PUSH(candidates, candidate);
        if (candidate.pattern.covered_ns > longest.pattern.covered_ns)
            longest = candidate;
    }
    /* Only the calls of the loop that takes the most time are in the running. */
    size_t kept = 0;
    for (size_t i = 0; i < candidates.count; i++) {
        const struct candidate *candidate = &candidates.items[i];
        int64_t shared_ns = rw_min(candidate->last_ns, longest.last_ns) -
                            rw_max(candidate->first_ns, longest.first_ns);
        if (rw_min(shared_ns, candidate->pattern.covered_ns) > longest.pattern.covered_ns / 2)
            candidates.items[kept++] = *candidate;
    }
    if (kept)
        *pattern = find_step(candidates.items, kept, feeds_a_pipeline(beats, count));
    free(candidates.items);
    free(list);
    return kept > 0;
}

bool rw_pattern_find(const struct rw_beat *beats, size_t count, uint32_t repeats,
                     struct rw_pattern *pattern)
{
    /* Sizes tell a step's calls apart, unless they change from step to step. */
    struct rw_pattern unsized;
    bool found = find_by_symbol(beats, count, 0, repeats, pattern);
    if (!find_by_symbol(beats, count, 1, repeats, &unsized))
        return found;
    if (!found || pattern->covered_ns < unsized.covered_ns / 2)
        *pattern = unsized;
    return true;
}
