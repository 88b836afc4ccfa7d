#include "abridge.h"

#include "bounds.h"
#include "fold.h"

#include <math.h>

#define LEVELS_AN_OCTAVE 1024
#define SHARES 4096

enum launch_column {
    SKIPPED,
    STREAM,
    GAP,
    CHANGE,
    LAUNCH_COLUMNS
};

static uint32_t level_of(double ns)
{
    return (uint32_t)lround(LEVELS_AN_OCTAVE * log2(1 + ns));
}

static double ns_of(uint32_t level)
{
    return exp2((double)level / LEVELS_AN_OCTAVE) - 1;
}

static uint64_t whole(double ns)
{
    return ns < (double)RW_MAX_TIME_NS ? (uint64_t)llround(ns) : RW_MAX_TIME_NS;
}

static uint32_t share_of(uint64_t part_ns, uint64_t all_ns)
{
    return all_ns ? (uint32_t)whole(SHARES * (double)part_ns / (double)all_ns) : 0;
}

static uint64_t part_of(uint64_t all_ns, uint32_t share)
{
    return share < SHARES ? whole((double)all_ns * share / SHARES) : all_ns;
}

struct rw_usual_row rw_usual_row(const Rw__Activity *activity)
{
    struct rw_usual_row row = {{
        [RW_ROW_MEAN] = level_of((double)activity->total_ns / (double)activity->count),
        [RW_ROW_RATED] = share_of(activity->rated_ns, activity->total_ns),
        [RW_ROW_OCCUPIED] = share_of(activity->occupied_ns, activity->rated_ns),
        [RW_ROW_STREAM] = activity->stream,
        [RW_ROW_SHARED_BYTES] = activity->shared_bytes,
        [RW_ROW_REGISTERS] = activity->registers,
    }};
    for (size_t i = 0; i < 3; i++) {
        row.of[RW_ROW_GRID + i] = i < activity->n_grid ? activity->grid[i] : 0;
        row.of[RW_ROW_BLOCK + i] = i < activity->n_block ? activity->block[i] : 0;
    }
    return row;
}

static struct rw_short_row shorten(const Rw__Activity *activity, const struct rw_usual_row *usual)
{
    struct rw_usual_row own = rw_usual_row(activity);
    uint64_t mean = own.of[RW_ROW_MEAN];
    struct rw_short_row row = {{
        [RW_ROW_NAME] = activity->name,
        [RW_ROW_REGION] = activity->region,
        [RW_ROW_COUNT] = activity->count,
        [RW_ROW_BELOW] = mean - level_of((double)activity->min_ns),
        [RW_ROW_ABOVE] = level_of((double)activity->max_ns) - mean,
        [RW_ROW_BEGIN] = (activity->longest_begin_ns + RW_MS / 2) / RW_MS,
        [RW_ROW_BYTES] = activity->bytes,
    }};
    for (int column = 0; column < RW_USUAL_COLUMNS; column++)
        row.of[column] = (uint64_t)own.of[column] - usual->of[column];
    return row;
}

Rw__Activity *rw_restore_row(const struct rw_short_row *row, const struct rw_usual_row *usual,
                             struct rw_arena *arena)
{
    uint32_t own[RW_USUAL_COLUMNS];
    for (int column = 0; column < RW_USUAL_COLUMNS; column++)
        own[column] = (uint32_t)(row->of[column] + usual->of[column]);
    Rw__Activity activity = RW__ACTIVITY__INIT;
    activity.name = (uint32_t)row->of[RW_ROW_NAME];
    activity.region = (uint32_t)row->of[RW_ROW_REGION];
    activity.count = row->of[RW_ROW_COUNT];
    activity.total_ns = whole((double)activity.count * ns_of(own[RW_ROW_MEAN]));
    activity.min_ns = whole(ns_of((uint32_t)(own[RW_ROW_MEAN] - row->of[RW_ROW_BELOW])));
    activity.max_ns = whole(ns_of((uint32_t)(own[RW_ROW_MEAN] + row->of[RW_ROW_ABOVE])));
    activity.bytes = row->of[RW_ROW_BYTES];
    activity.rated_ns = part_of(activity.total_ns, own[RW_ROW_RATED]);
    activity.occupied_ns = part_of(activity.rated_ns, own[RW_ROW_OCCUPIED]);
    activity.longest_begin_ns = (int64_t)(row->of[RW_ROW_BEGIN] * RW_MS);
    activity.stream = own[RW_ROW_STREAM];
    activity.n_grid = own[RW_ROW_GRID] ? 3 : 0;
    activity.grid = rw_arena_copy(arena, &own[RW_ROW_GRID], 3 * sizeof(*own));
    activity.n_block = own[RW_ROW_BLOCK] ? 3 : 0;
    activity.block = rw_arena_copy(arena, &own[RW_ROW_BLOCK], 3 * sizeof(*own));
    activity.shared_bytes = own[RW_ROW_SHARED_BYTES];
    activity.registers = own[RW_ROW_REGISTERS];
    return rw_arena_copy(arena, &activity, sizeof(activity));
}

/* What a column's number is stored against. `previous` is NULL for the first row. */
static uint64_t base_of(const Rw__Abridged *abridged, const struct rw_short_row *previous,
                        int column)
{
    if (column == RW_ROW_BEGIN)
        return (uint64_t)abridged->origin_ms;
    return previous && column >= RW_ROW_NAME && column <= RW_ROW_COUNT ? previous->of[column] : 0;
}

static void abridge_rows(const Rw__Device *device, const struct rw_usual_row *usual,
                         Rw__Abridged *out, struct rw_arena *arena)
{
    size_t count = device->n_activities;
    out->n_rows = RW_ROW_COLUMNS * count;
    out->rows = rw_arena_alloc(arena, out->n_rows * sizeof(*out->rows));
    out->origin_ms = device->activities[0]->longest_begin_ns / RW_MS;
    struct rw_short_row previous;
    for (size_t i = 0; i < count; i++) {
        struct rw_short_row row = shorten(device->activities[i], &usual[i]);
        for (int column = 0; column < RW_ROW_COLUMNS; column++)
            out->rows[column * count + i] =
                (int64_t)(row.of[column] - base_of(out, i ? &previous : NULL, column));
        previous = row;
    }
}

size_t rw_abridged_rows(const Rw__Abridged *abridged, struct rw_short_row **rows,
                        struct rw_arena *arena)
{
    size_t count = abridged->n_rows / RW_ROW_COLUMNS;
    struct rw_short_row *row = *rows = rw_arena_alloc(arena, count * sizeof(**rows));
    for (size_t i = 0; i < count; i++, row++)
        for (int column = 0; column < RW_ROW_COLUMNS; column++)
            row->of[column] = (uint64_t)abridged->rows[column * count + i] +
                              base_of(abridged, i ? row - 1 : NULL, column);
    return count;
}

static void abridge_launches(const Rw__Device *device, Rw__Abridged *out, struct rw_arena *arena)
{
    const Rw__Launches *launches = device->launches;
    size_t count = launches->n_activities;
    out->n_launches = LAUNCH_COLUMNS * count;
    int64_t *columns = out->launches = rw_arena_alloc(arena, out->n_launches * sizeof(*columns));
    uint64_t *before = rw_calloc(device->n_activities, sizeof(*before));
    for (size_t i = 0, next = 0; i < count; i++) {
        size_t row = launches->activities[i];
        columns[SKIPPED * count + i] = (int64_t)(row - next);
        columns[STREAM * count + i] = launches->streams[i];
        columns[GAP * count + i] = launches->gaps[i] - (i > 1 ? launches->gaps[i - 1] : 0);
        columns[CHANGE * count + i] = (int64_t)(launches->durations[i] - before[row]);
        before[row] = launches->durations[i];
        next = row + 1;
    }
    free(before);
}

void rw_restore_launches(Rw__Device *device, struct rw_arena *arena)
{
    const int64_t *columns = device->abridged->launches;
    size_t count = device->abridged->n_launches / LAUNCH_COLUMNS, done = 0;
    Rw__Launches *out = rw_launches_create(count, arena);
    uint64_t *before = rw_calloc(device->n_activities, sizeof(*before));
    for (uint64_t next = 0; done < count; done++) {
        uint64_t row = next + (uint64_t)columns[SKIPPED * count + done];
        if (row >= device->n_activities)
            break;
        out->activities[done] = (uint32_t)row;
        out->streams[done] = (uint32_t)columns[STREAM * count + done];
        out->gaps[done] = (int64_t)((uint64_t)columns[GAP * count + done] +
                                    (done > 1 ? (uint64_t)out->gaps[done - 1] : 0));
        out->durations[done] = before[row] += (uint64_t)columns[CHANGE * count + done];
        next = row + 1;
    }
    free(before);
    device->launches = count && done == count ? out : NULL;
}

void rw_abridge(Rw__Device *device, const struct rw_usual_row *usual, struct rw_arena *arena)
{
    Rw__Abridged out = RW__ABRIDGED__INIT;
    abridge_rows(device, usual, &out, arena);
    if (device->launches)
        abridge_launches(device, &out, arena);
    device->abridged = rw_arena_copy(arena, &out, sizeof(out));
    device->n_activities = 0;
    device->launches = NULL;
}

void rw_flip_spans(Rw__Device *device)
{
    device->span_rests = !device->span_rests;
    for (size_t i = 0;
         i < device->n_span_lengths && i < device->n_span_idle && i < device->n_span_computing; i++)
        if (device->span_lengths[i] % 2 == 0)
            device->span_computing[i] =
                device->span_lengths[i] / 2 - device->span_idle[i] - device->span_computing[i];
}
