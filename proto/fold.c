#include "fold.h"

#include "bounds.h"
#include "chunk.h"
#include "map.h"
#include "spans.h"

/* A sample keeps the launches in a 64th of the time twice over: in short stretches, which a short
 * run has too, and in long ones, which hold whole steps. At up to 6 bytes each, that is under 2 KB
 * for 10,000 kernels. A GPU's first launches are kept too, so that a trial run has them all. */
#define SAMPLE_ONE_IN 64
#define SHORT_STRETCH_NS (125 * RW_MS)
#define LONG_STRETCH_NS (2 * RW_SECOND)
#define FIRST_LAUNCHES 4096

/* In one message, so that the batch of a host's ranks stays within its limit. */
#define MAX_LAUNCHES (1 << 17)

struct row {
    Rw__Activity message;
    struct rw_activity longest;
    uint32_t index;
};

struct rw_fold {
    uint32_t device;
    struct rw_spans *spans;
    RW_VECTOR(struct row *) rows;
    struct rw_map row_index;
    RW_VECTOR(Rw__Pool) pools;

    RW_VECTOR(struct rw_interval) launches;
    uint64_t added;
    bool samples;
    int64_t shared_offset_ns;
};

struct rw_fold *rw_fold_create(uint32_t device)
{
    struct rw_fold *fold = rw_calloc(1, sizeof(*fold));
    fold->device = device;
    fold->spans = rw_spans_create();
    return fold;
}

void rw_fold_destroy(struct rw_fold *fold)
{
    if (!fold)
        return;
    rw_map_clear(&fold->row_index, free);
    rw_spans_destroy(fold->spans);
    free(fold->rows.items);
    free(fold->pools.items);
    free(fold->launches.items);
    free(fold);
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
    struct rw_interval interval = {activity->begin_ns, activity->end_ns, activity->stream, kind,
                                row->index};
    if (is_kept(fold, activity->begin_ns))
        RW_PUSH(fold->launches, interval);
    fold->added++;
    rw_spans_add(fold->spans, &interval);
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
    rw_sort_intervals(fold->launches.items, count);
    Rw__Launches out = RW__LAUNCHES__INIT;
    out.time_shift = RW_TIME_SHIFT;
    out.n_activities = out.n_streams = out.n_gaps = out.n_durations = count;
    out.activities = rw_arena_alloc(arena, count * sizeof(*out.activities));
    out.streams = rw_arena_alloc(arena, count * sizeof(*out.streams));
    out.gaps = rw_arena_alloc(arena, count * sizeof(*out.gaps));
    out.durations = rw_arena_alloc(arena, count * sizeof(*out.durations));
    int64_t end = 0;
    for (size_t i = 0; i < count; i++) {
        const struct rw_interval *launch = &fold->launches.items[i];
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
    Rw__Device *device = rw_spans_take(fold->spans, until_ns, arena);
    device->name = fold->device;
    if (totals)
        take_totals(fold, device, arena);
    return device;
}
