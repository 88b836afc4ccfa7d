#include "fold.h"

#include "bounds.h"
#include "chunk.h"
#include "map.h"

#include <math.h>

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

/* A sample keeps the launches in a 64th of the time twice over: in short stretches, which a short
 * run has too, and in long ones, which hold whole steps. At up to 6 bytes each, that is under 2 KB
 * for 10,000 kernels. A GPU's first launches are kept too, so that a trial run has them all. */
#define SAMPLE_ONE_IN 64
#define SHORT_STRETCH_NS (125 * RW_MS)
#define LONG_STRETCH_NS (2 * RW_SECOND)
#define FIRST_LAUNCHES 4096

/* In one message, so that the batch of a host's ranks stays within its limit. */
#define MAX_LAUNCHES (1 << 17)

struct interval {
    int64_t begin_ns;
    int64_t end_ns;
    uint32_t stream;
    enum rw_name_kind kind;
    uint32_t row;
};

struct span {
    int64_t ns;
    int64_t idle_ns;
    int64_t computing_ns;
    bool collective;
};

struct row {
    Rw__Activity message;
    struct rw_activity longest;
    uint32_t index;
};

struct rw_fold {
    uint32_t device;
    RW_VECTOR(struct interval) pending;
    int64_t cursor_ns; /* the spans reach here; 0 before any */
    int64_t busy_until_ns;
    int64_t computing_until_ns;
    int64_t collective_until_ns;
    struct span open;
    RW_VECTOR(struct span) spans;
    struct {
        int64_t begin_ns;
        int64_t end_ns;
        uint32_t stream;
        uint64_t kernels;
    } run; /* of tiny kernels */

    Rw__Device sums; /* the next message's numbers */
    RW_VECTOR(struct row *) rows;
    struct rw_map row_index;
    RW_VECTOR(Rw__Pool) pools;

    RW_VECTOR(struct interval) launches;
    uint64_t added;
    bool samples;
    int64_t shared_offset_ns;
};

struct rw_fold *rw_fold_create(uint32_t device)
{
    struct rw_fold *fold = rw_calloc(1, sizeof(*fold));
    fold->device = device;
    rw__device__init(&fold->sums);
    return fold;
}

void rw_fold_destroy(struct rw_fold *fold)
{
    if (!fold)
        return;
    rw_map_clear(&fold->row_index, free);
    free(fold->pending.items);
    free(fold->spans.items);
    free(fold->rows.items);
    free(fold->pools.items);
    free(fold->launches.items);
    free(fold);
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

static void close_span(struct rw_fold *fold)
{
    if (fold->open.ns == 0)
        return;
    if (fold->spans.count && alike(&fold->spans.items[fold->spans.count - 1], &fold->open))
        extend(&fold->spans.items[fold->spans.count - 1], fold->open);
    else
        RW_PUSH(fold->spans, fold->open);
    fold->open = (struct span){0};
}

/* No activity begins between the cursor and `to_ns`. */
static void advance(struct rw_fold *fold, int64_t to_ns)
{
    while (fold->cursor_ns && fold->cursor_ns < to_ns) {
        int64_t at_ns = fold->cursor_ns, next_ns = to_ns;
        const int64_t ends[] = {fold->busy_until_ns, fold->computing_until_ns,
                                fold->collective_until_ns};
        for (size_t i = 0; i < RW_COUNT_OF(ends); i++)
            next_ns = ends[i] > at_ns ? rw_min(next_ns, ends[i]) : next_ns;
        int64_t ns = next_ns - at_ns;
        struct span piece = {ns, ends[0] > at_ns ? 0 : ns, ends[1] > at_ns ? ns : 0,
                             ends[2] > at_ns};
        if (piece.collective != fold->open.collective || fold->open.ns + ns > SPAN_NS)
            close_span(fold);
        extend(&fold->open, piece);
        fold->cursor_ns = next_ns;
    }
}

static void end_run(struct rw_fold *fold)
{
    if (fold->run.kernels >= TINY_RUN) {
        fold->sums.tiny_runs++;
        fold->sums.tiny_kernels += fold->run.kernels;
        fold->sums.tiny_ns += fold->run.end_ns - fold->run.begin_ns;
    }
    fold->run.kernels = 0;
}

static void follow_run(struct rw_fold *fold, const struct interval *kernel)
{
    bool tiny = kernel->end_ns - kernel->begin_ns < TINY_NS;
    if (!tiny || kernel->stream != fold->run.stream ||
        kernel->begin_ns - fold->run.end_ns > SHORT_GAP_NS)
        end_run(fold);
    if (!tiny)
        return;
    if (fold->run.kernels++ == 0)
        fold->run.begin_ns = kernel->begin_ns;
    fold->run.end_ns = kernel->end_ns;
    fold->run.stream = kernel->stream;
}

static void sweep(struct rw_fold *fold, const struct interval *interval)
{
    if (!fold->cursor_ns)
        fold->cursor_ns = fold->busy_until_ns = interval->begin_ns;
    if (interval->begin_ns < fold->cursor_ns) {
        fold->sums.late_ns += rw_min(interval->end_ns, fold->cursor_ns) - interval->begin_ns;
    } else if (interval->kind == RW_NAME_KERNEL) {
        follow_run(fold, interval);
    }
    int64_t gap_ns = interval->begin_ns - fold->busy_until_ns;
    if (gap_ns > 0 && gap_ns <= SHORT_GAP_NS) {
        fold->sums.short_gaps++;
        fold->sums.short_gaps_ns += gap_ns;
    }
    advance(fold, interval->begin_ns);
    fold->busy_until_ns = rw_max(fold->busy_until_ns, interval->end_ns);
    if (interval->kind == RW_NAME_KERNEL)
        fold->computing_until_ns = rw_max(fold->computing_until_ns, interval->end_ns);
    else if (interval->kind == RW_NAME_COLLECTIVE_KERNEL)
        fold->collective_until_ns = rw_max(fold->collective_until_ns, interval->end_ns);
}

static int compare_intervals(const void *left, const void *right)
{
    const struct interval *a = left, *b = right;
    if (a->begin_ns != b->begin_ns)
        return a->begin_ns < b->begin_ns ? -1 : 1;
    if (a->end_ns != b->end_ns)
        return a->end_ns < b->end_ns ? -1 : 1;
    return (a->stream > b->stream) - (a->stream < b->stream);
}

/* Those of one stream come in order. */
static void sort_intervals(struct interval *intervals, size_t count)
{
    size_t sorted = 1;
    while (sorted < count && compare_intervals(&intervals[sorted - 1], &intervals[sorted]) <= 0)
        sorted++;
    if (sorted < count)
        qsort(intervals, count, sizeof(*intervals), compare_intervals);
}

static void sweep_until(struct rw_fold *fold, int64_t until_ns)
{
    struct interval *pending = fold->pending.items;
    if (fold->pending.count == 0)
        return;
    sort_intervals(pending, fold->pending.count);
    size_t done = 0;
    while (done < fold->pending.count && pending[done].begin_ns < until_ns)
        sweep(fold, &pending[done++]);
    fold->pending.count -= done;
    memmove(pending, pending + done, fold->pending.count * sizeof(*pending));
}

void rw_fold_sample(struct rw_fold *fold, int64_t shared_offset_ns)
{
    fold->samples = true;
    fold->shared_offset_ns = shared_offset_ns;
}

static bool is_kept(const struct rw_fold *fold, int64_t begin_ns)
{
    uint64_t shared_ns = (uint64_t)begin_ns + (uint64_t)fold->shared_offset_ns;
    return fold->launches.count < MAX_LAUNCHES &&
           (!fold->samples || fold->added < FIRST_LAUNCHES ||
            shared_ns / SHORT_STRETCH_NS % SAMPLE_ONE_IN == 0 ||
            shared_ns / LONG_STRETCH_NS % SAMPLE_ONE_IN == 0);
}

void rw_fold_add(struct rw_fold *fold, const struct rw_activity *activity, enum rw_name_kind kind)
{
    uint64_t key = (uint64_t)activity->name << 32 | activity->region;
    struct row *row = rw_map_get(&fold->row_index, key);
    uint64_t ns = activity->end_ns - activity->begin_ns;
    if (!row) {
        row = rw_calloc(1, sizeof(*row));
        rw__activity__init(&row->message);
        row->message.min_ns = ns;
        row->index = fold->rows.count;
        rw_map_put(&fold->row_index, key, row);
        RW_PUSH(fold->rows, row);
    }
    Rw__Activity *sums = &row->message;
    if (sums->count++ == 0 || ns > sums->max_ns) {
        sums->max_ns = ns;
        row->longest = *activity;
    }
    sums->min_ns = ns < sums->min_ns ? ns : sums->min_ns;
    sums->total_ns += ns;
    sums->bytes += activity->bytes;
    if (activity->occupancy > 0 && activity->occupancy <= 1) {
        sums->rated_ns += ns;
        sums->occupied_ns += (uint64_t)(activity->occupancy * (double)ns + 0.5);
    }
    struct interval interval = {activity->begin_ns, activity->end_ns, activity->stream, kind,
                                row->index};
    if (is_kept(fold, activity->begin_ns))
        RW_PUSH(fold->launches, interval);
    fold->added++;
    RW_PUSH(fold->pending, interval);
    if (fold->pending.count == MAX_PENDING)
        sweep_until(fold, INT64_MAX);
}

void rw_fold_pool(struct rw_fold *fold, uint32_t name, uint64_t used_bytes, uint64_t reserved_bytes)
{
    size_t at = 0;
    while (at < fold->pools.count && fold->pools.items[at].name != name)
        at++;
    if (at == fold->pools.count)
        RW_PUSH(fold->pools, (Rw__Pool)RW__POOL__INIT);
    Rw__Pool *pool = &fold->pools.items[at];
    pool->name = name;
    if (used_bytes > pool->peak_used_bytes)
        pool->peak_used_bytes = used_bytes;
    if (reserved_bytes > pool->peak_reserved_bytes)
        pool->peak_reserved_bytes = reserved_bytes;
}

static void take_spans(struct rw_fold *fold, Rw__Device *device, struct rw_arena *arena)
{
    size_t count = fold->spans.count;
    uint64_t *columns = rw_arena_alloc(arena, 3 * count * sizeof(*columns));
    device->n_span_lengths = device->n_span_idle = device->n_span_computing = count;
    device->span_lengths = columns;
    device->span_idle = columns + count;
    device->span_computing = columns + 2 * count;
    device->begin_ns = fold->cursor_ns;
    for (size_t i = 0; i < count; i++) {
        const struct span *span = &fold->spans.items[i];
        device->begin_ns -= span->ns;
        device->span_lengths[i] = 2 * span->ns + span->collective;
        device->span_idle[i] = span->idle_ns;
        device->span_computing[i] = span->computing_ns;
    }
    device->busy_until_ns = rw_min(fold->busy_until_ns, fold->cursor_ns);
    fold->spans.count = 0;
}

static Rw__Activity *take_row(const struct row *row, struct rw_arena *arena)
{
    Rw__Activity *message = rw_arena_copy(arena, &row->message, sizeof(row->message));
    const struct rw_activity *longest = &row->longest;
    message->name = longest->name;
    message->region = longest->region;
    message->longest_begin_ns = longest->begin_ns;
    message->stream = longest->stream;
    message->shared_bytes = longest->shared_bytes;
    message->registers = longest->registers;
    message->n_grid = longest->grid[0] ? 3 : 0;
    message->grid = rw_arena_copy(arena, longest->grid, sizeof(longest->grid));
    message->n_block = longest->block[0] ? 3 : 0;
    message->block = rw_arena_copy(arena, longest->block, sizeof(longest->block));
    return message;
}

static Rw__Launches *take_launches(struct rw_fold *fold, struct rw_arena *arena)
{
    size_t count = fold->launches.count;
    if (count == 0)
        return NULL;
    sort_intervals(fold->launches.items, count);
    Rw__Launches out = RW__LAUNCHES__INIT;
    out.time_shift = RW_TIME_SHIFT;
    out.n_activities = out.n_streams = out.n_gaps = out.n_durations = count;
    out.activities = rw_arena_alloc(arena, count * sizeof(*out.activities));
    out.streams = rw_arena_alloc(arena, count * sizeof(*out.streams));
    out.gaps = rw_arena_alloc(arena, count * sizeof(*out.gaps));
    out.durations = rw_arena_alloc(arena, count * sizeof(*out.durations));
    int64_t end = 0;
    for (size_t i = 0; i < count; i++) {
        const struct interval *launch = &fold->launches.items[i];
        int64_t begin = launch->begin_ns >> RW_TIME_SHIFT;
        out.activities[i] = launch->row;
        out.streams[i] = launch->stream;
        out.gaps[i] = begin - end;
        end = launch->end_ns >> RW_TIME_SHIFT;
        out.durations[i] = end - begin;
    }
    fold->launches.count = 0;
    return rw_arena_copy(arena, &out, sizeof(out));
}

bool rw_launches_next(const Rw__Device *device, struct rw_launch_cursor *cursor)
{
    const Rw__Launches *launches = device->launches;
    size_t at = cursor->taken;
    if (!launches || launches->time_shift > 32 || at >= launches->n_activities ||
        at >= launches->n_streams || at >= launches->n_gaps || at >= launches->n_durations)
        return false;
    uint32_t shift = launches->time_shift;
    uint64_t begin = ((uint64_t)cursor->end_ns >> shift) + (uint64_t)launches->gaps[at];
    uint64_t duration = launches->durations[at];
    if ((begin | duration | (begin + duration)) >= RW_MAX_TIME_NS >> shift ||
        launches->activities[at] >= device->n_activities)
        return false;
    *cursor = (struct rw_launch_cursor){at + 1, device->activities[launches->activities[at]],
                                        launches->streams[at], (int64_t)(begin << shift),
                                        (int64_t)((begin + duration) << shift)};
    return true;
}

static void take_totals(struct rw_fold *fold, Rw__Device *device, struct rw_arena *arena)
{
    device->activities = rw_arena_alloc(arena, fold->rows.count * sizeof(Rw__Activity *));
    for (size_t i = 0; i < fold->rows.count; i++)
        device->activities[device->n_activities++] = take_row(fold->rows.items[i], arena);
    device->pools = rw_arena_alloc(arena, fold->pools.count * sizeof(Rw__Pool *));
    for (size_t i = 0; i < fold->pools.count; i++)
        device->pools[device->n_pools++] =
            rw_arena_copy(arena, &fold->pools.items[i], sizeof(Rw__Pool));
    device->launches = take_launches(fold, arena);
    fold->rows.count = fold->pools.count = 0;
    rw_map_clear(&fold->row_index, free);
}

Rw__Device *rw_fold_take(struct rw_fold *fold, int64_t until_ns, bool totals,
                         struct rw_arena *arena)
{
    sweep_until(fold, until_ns);
    advance(fold, until_ns == INT64_MAX ? fold->busy_until_ns : until_ns);
    close_span(fold);
    if (until_ns == INT64_MAX)
        end_run(fold);

    Rw__Device *device = rw_arena_copy(arena, &fold->sums, sizeof(fold->sums));
    rw__device__init(&fold->sums);
    device->name = fold->device;
    take_spans(fold, device, arena);
    if (totals)
        take_totals(fold, device, arena);
    return device;
}
