#include "fold.h"

#include "bounds.h"
#include "chunk.h"
#include "map.h"
#include "spans.h"

/* A sample keeps the launches in some of the time twice over: in short stretches, which a short run
 * has too, and in long ones, which hold whole steps. At 2 to 6 bytes each, that is under 1.5 KB
 * for 10,000 kernels. A GPU's first launches are kept too, so that a trial run has them all. */
#define SHORT_STRETCH_NS (125 * RW_MS)
#define SHORT_ONE_IN 128
#define LONG_STRETCH_NS (2 * RW_SECOND)
#define LONG_ONE_IN 64
#define FIRST_LAUNCHES 4096

/* In one message, so that the batch of a host's ranks stays within its limit. */
#define MAX_LAUNCHES (1 << 17)

/* What each launch touches fills one cache line. The fields are those of Activity. */
struct row {
    uint64_t key; /* the name and the region */
    uint64_t count;
    uint64_t total_ns;
    uint64_t min_ns;
    uint64_t max_ns;
    uint64_t bytes;
    uint64_t rated_ns;
    uint64_t occupied_ns;
};

struct rw_fold {
    uint32_t device;
    struct rw_spans *spans;
    RW_VECTOR(struct row) rows;
    RW_VECTOR(struct rw_activity) longest; /* of each row */
    struct rw_map row_index;               /* to a size_t */
    size_t next_row;                       /* after the latest one */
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
    free(fold->longest.items);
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
            shared_ns / SHORT_STRETCH_NS % SHORT_ONE_IN == 0 ||
            shared_ns / LONG_STRETCH_NS % LONG_ONE_IN == 0);
}

/* A loop launches its kernels in the order in which their rows were made. */
static size_t find_row(struct rw_fold *fold, const struct rw_activity *activity)
{
    uint64_t key = (uint64_t)activity->name << 32 | activity->region;
    if (fold->next_row < fold->rows.count && fold->rows.items[fold->next_row].key == key)
        return fold->next_row;
    size_t *index = rw_map_get(&fold->row_index, key);
    if (!index) {
        rw_map_put(&fold->row_index, key, index = rw_calloc(1, sizeof(*index)));
        *index = fold->rows.count;
        RW_PUSH(fold->rows, (struct row){.key = key, .min_ns = UINT64_MAX});
        RW_PUSH(fold->longest, *activity);
    }
    return *index;
}

void rw_fold_add(struct rw_fold *fold, const struct rw_activity *activity, enum rw_name_kind kind)
{
    size_t row = find_row(fold, activity);
    fold->next_row = row + 1;
    struct row *sums = &fold->rows.items[row];
    uint64_t ns = activity->end_ns - activity->begin_ns;
    sums->count++;
    if (ns > sums->max_ns) {
        sums->max_ns = ns;
        fold->longest.items[row] = *activity;
    }
    sums->min_ns = ns < sums->min_ns ? ns : sums->min_ns;
    sums->total_ns += ns;
    sums->bytes += activity->bytes;
    if (activity->occupancy > 0 && activity->occupancy <= 1) {
        sums->rated_ns += ns;
        sums->occupied_ns += (uint64_t)(activity->occupancy * (double)ns + 0.5);
    }
    if (is_kept(fold, activity->begin_ns))
        RW_PUSH(fold->launches, (struct rw_interval){activity->begin_ns, activity->end_ns,
                                                     activity->stream, kind, (uint32_t)row});
    fold->added++;
    rw_spans_add(fold->spans, activity, kind);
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

static Rw__Activity *take_row(const struct row *row, const struct rw_activity *longest,
                              struct rw_arena *arena)
{
    Rw__Activity *message =
        rw_arena_copy(arena, &(Rw__Activity)RW__ACTIVITY__INIT, sizeof(*message));
    message->count = row->count;
    message->total_ns = row->total_ns;
    message->min_ns = row->min_ns;
    message->max_ns = row->max_ns;
    message->bytes = row->bytes;
    message->rated_ns = row->rated_ns;
    message->occupied_ns = row->occupied_ns;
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

Rw__Launches *rw_launches_create(size_t count, struct rw_arena *arena)
{
    Rw__Launches out = RW__LAUNCHES__INIT;
    out.time_shift = RW_TIME_SHIFT;
    out.n_activities = out.n_streams = out.n_gaps = out.n_durations = count;
    out.activities = rw_arena_alloc(arena, count * sizeof(*out.activities));
    out.streams = rw_arena_alloc(arena, count * sizeof(*out.streams));
    out.gaps = rw_arena_alloc(arena, count * sizeof(*out.gaps));
    out.durations = rw_arena_alloc(arena, count * sizeof(*out.durations));
    return rw_arena_copy(arena, &out, sizeof(out));
}

static Rw__Launches *take_launches(struct rw_fold *fold, struct rw_arena *arena)
{
    size_t count = fold->launches.count;
    if (count == 0)
        return NULL;
    rw_sort_intervals(fold->launches.items, count);
    Rw__Launches *out = rw_launches_create(count, arena);
    int64_t end = 0;
    for (size_t i = 0; i < count; i++) {
        const struct rw_interval *launch = &fold->launches.items[i];
        int64_t begin = launch->begin_ns >> RW_TIME_SHIFT;
        out->activities[i] = launch->row;
        out->streams[i] = launch->stream;
        out->gaps[i] = begin - end;
        end = launch->end_ns >> RW_TIME_SHIFT;
        out->durations[i] = end - begin;
    }
    fold->launches.count = 0;
    return out;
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
        device->activities[device->n_activities++] =
            take_row(&fold->rows.items[i], &fold->longest.items[i], arena);
    device->pools = rw_arena_alloc(arena, fold->pools.count * sizeof(Rw__Pool *));
    for (size_t i = 0; i < fold->pools.count; i++)
        device->pools[device->n_pools++] =
            rw_arena_copy(arena, &fold->pools.items[i], sizeof(Rw__Pool));
    device->launches = take_launches(fold, arena);
    fold->rows.count = fold->longest.count = fold->pools.count = 0;
    rw_map_clear(&fold->row_index, free);
}

Rw__Device *rw_fold_take(struct rw_fold *fold, int64_t until_ns, bool totals,
                         struct rw_arena *arena)
{
    Rw__Device *device = rw_spans_take(fold->spans, until_ns, totals, arena);
    device->name = fold->device;
    if (totals)
        take_totals(fold, device, arena);
    return device;
}
