#include "spans.h"

#include <math.h>
#include <string.h>

/* How finely the spans resolve time. Neighbours that are this much alike become one. */
#define SPAN_NS RW_MS
#define ALIKE 0.03

/* A pause up to this long is the host not launching in time. A longer one has another cause. */
#define SHORT_GAP_NS (100 * RW_US)

/* A kernel this short takes about as long to launch. This many in a row are worth fusing. */
#define TINY_NS (10 * RW_US)
#define TINY_RUN 8

/* Past this many waiting activities, they are folded whatever may still come. */
#define MAX_PENDING (1 << 20)

struct span {
    int64_t ns;
    int64_t idle_ns;
    int64_t computing_ns;
    bool collective;
};

struct rw_spans {
    RW_VECTOR(struct rw_interval) pending;
    int64_t cursor_ns; /* the spans reach here; 0 before any */
    int64_t busy_until_ns;
    int64_t computing_until_ns;
    int64_t collective_until_ns;
    struct span open;
    RW_VECTOR(struct span) closed;
    struct {
        int64_t begin_ns;
        int64_t end_ns;
        uint32_t stream;
        uint64_t kernels;
    } run; /* of tiny kernels */
    uint64_t late_ns;
    Rw__Device sums; /* of gaps and runs */
};

struct rw_spans *rw_spans_create(void)
{
    struct rw_spans *spans = rw_calloc(1, sizeof(*spans));
    rw__device__init(&spans->sums);
    return spans;
}

void rw_spans_destroy(struct rw_spans *spans)
{
    free(spans->pending.items);
    free(spans->closed.items);
    free(spans);
}

static bool alike(const struct span *a, const struct span *b)
{
    double a_ns = (double)a->ns, b_ns = (double)b->ns;
    return a->collective == b->collective &&
           fabs((double)a->idle_ns / a_ns - (double)b->idle_ns / b_ns) < ALIKE &&
           fabs((double)a->computing_ns / a_ns - (double)b->computing_ns / b_ns) < ALIKE;
}

static void extend(struct span *span, struct span piece)
{
    span->ns += piece.ns;
    span->idle_ns += piece.idle_ns;
    span->computing_ns += piece.computing_ns;
    span->collective = piece.collective;
}

static void close_span(struct rw_spans *spans)
{
    if (spans->open.ns == 0)
        return;
    if (spans->closed.count && alike(&spans->closed.items[spans->closed.count - 1], &spans->open))
        extend(&spans->closed.items[spans->closed.count - 1], spans->open);
    else
        RW_PUSH(spans->closed, spans->open);
    spans->open = (struct span){0};
}

/* No activity begins between the cursor and `to_ns`. */
static void advance(struct rw_spans *spans, int64_t to_ns)
{
    while (spans->cursor_ns && spans->cursor_ns < to_ns) {
        int64_t at_ns = spans->cursor_ns, next_ns = to_ns;
        const int64_t ends[] = {spans->busy_until_ns, spans->computing_until_ns,
                                spans->collective_until_ns};
        for (size_t i = 0; i < RW_COUNT_OF(ends); i++)
            next_ns = ends[i] > at_ns ? rw_min(next_ns, ends[i]) : next_ns;
        int64_t ns = next_ns - at_ns;
        struct span piece = {ns, ends[0] > at_ns ? 0 : ns, ends[1] > at_ns ? ns : 0,
                             ends[2] > at_ns};
        if (piece.collective != spans->open.collective || spans->open.ns + ns > SPAN_NS)
            close_span(spans);
        extend(&spans->open, piece);
        spans->cursor_ns = next_ns;
    }
}

static void end_run(struct rw_spans *spans)
{
    if (spans->run.kernels >= TINY_RUN) {
        spans->sums.tiny_runs++;
        spans->sums.tiny_kernels += spans->run.kernels;
        spans->sums.tiny_ns += spans->run.end_ns - spans->run.begin_ns;
    }
    spans->run.kernels = 0;
}

static void follow_run(struct rw_spans *spans, const struct rw_interval *kernel)
{
    bool tiny = kernel->end_ns - kernel->begin_ns < TINY_NS;
    if (!tiny || kernel->stream != spans->run.stream ||
        kernel->begin_ns - spans->run.end_ns > SHORT_GAP_NS)
        end_run(spans);
    if (!tiny)
        return;
    if (spans->run.kernels++ == 0)
        spans->run.begin_ns = kernel->begin_ns;
    spans->run.end_ns = kernel->end_ns;
    spans->run.stream = kernel->stream;
}

static void sweep(struct rw_spans *spans, const struct rw_interval *interval)
{
    if (!spans->cursor_ns)
        spans->cursor_ns = spans->busy_until_ns = interval->begin_ns;
    if (interval->begin_ns < spans->cursor_ns) {
        spans->late_ns += rw_min(interval->end_ns, spans->cursor_ns) - interval->begin_ns;
    } else if (interval->kind == RW_NAME_KERNEL) {
        follow_run(spans, interval);
    }
    int64_t gap_ns = interval->begin_ns - spans->busy_until_ns;
    if (gap_ns > 0 && gap_ns <= SHORT_GAP_NS) {
        spans->sums.short_gaps++;
        spans->sums.short_gaps_ns += gap_ns;
    }
    advance(spans, interval->begin_ns);
    spans->busy_until_ns = rw_max(spans->busy_until_ns, interval->end_ns);
    if (interval->kind == RW_NAME_KERNEL)
        spans->computing_until_ns = rw_max(spans->computing_until_ns, interval->end_ns);
    else if (interval->kind == RW_NAME_COLLECTIVE_KERNEL)
        spans->collective_until_ns = rw_max(spans->collective_until_ns, interval->end_ns);
}

static int compare_intervals(const void *left, const void *right)
{
    const struct rw_interval *a = left, *b = right;
    if (a->begin_ns != b->begin_ns)
        return a->begin_ns < b->begin_ns ? -1 : 1;
    if (a->end_ns != b->end_ns)
        return a->end_ns < b->end_ns ? -1 : 1;
    return (a->stream > b->stream) - (a->stream < b->stream);
}

/* Those of one stream come in order. */
void rw_sort_intervals(struct rw_interval *intervals, size_t count)
{
    size_t sorted = 1;
    while (sorted < count && compare_intervals(&intervals[sorted - 1], &intervals[sorted]) <= 0)
        sorted++;
    if (sorted < count)
        qsort(intervals, count, sizeof(*intervals), compare_intervals);
}

static void sweep_until(struct rw_spans *spans, int64_t until_ns)
{
    struct rw_interval *pending = spans->pending.items;
    if (spans->pending.count == 0)
        return;
    rw_sort_intervals(pending, spans->pending.count);
    size_t done = 0;
    while (done < spans->pending.count && pending[done].begin_ns < until_ns)
        sweep(spans, &pending[done++]);
    spans->pending.count -= done;
    memmove(pending, pending + done, spans->pending.count * sizeof(*pending));
}

void rw_spans_add(struct rw_spans *spans, const struct rw_activity *activity,
                  enum rw_name_kind kind)
{
    RW_PUSH(spans->pending,
            (struct rw_interval){activity->begin_ns, activity->end_ns, activity->stream, kind, 0});
    if (spans->pending.count == MAX_PENDING)
        sweep_until(spans, INT64_MAX);
}

static void take_closed(struct rw_spans *spans, Rw__Device *device, struct rw_arena *arena)
{
    size_t count = spans->closed.count;
    uint64_t *columns = rw_arena_alloc(arena, 3 * count * sizeof(*columns));
    device->n_span_lengths = device->n_span_idle = device->n_span_computing = count;
    device->span_lengths = columns;
    device->span_idle = columns + count;
    device->span_computing = columns + 2 * count;
    device->begin_ns = spans->cursor_ns;
    for (size_t i = 0; i < count; i++) {
        const struct span *span = &spans->closed.items[i];
        device->begin_ns -= span->ns;
        device->span_lengths[i] = 2 * span->ns + span->collective;
        device->span_idle[i] = span->idle_ns;
        device->span_computing[i] = span->computing_ns;
    }
    device->busy_until_ns = rw_min(spans->busy_until_ns, spans->cursor_ns);
    spans->closed.count = 0;
}

Rw__Device *rw_spans_take(struct rw_spans *spans, int64_t until_ns, bool totals,
                          struct rw_arena *arena)
{
    sweep_until(spans, until_ns);
    advance(spans, until_ns == INT64_MAX ? spans->busy_until_ns : until_ns);
    close_span(spans);
    if (until_ns == INT64_MAX)
        end_run(spans);

    Rw__Device *device = rw_arena_copy(arena, &(Rw__Device)RW__DEVICE__INIT, sizeof(*device));
    if (totals) {
        *device = spans->sums;
        rw__device__init(&spans->sums);
    }
    device->late_ns = spans->late_ns;
    spans->late_ns = 0;
    take_closed(spans, device, arena);
    return device;
}
