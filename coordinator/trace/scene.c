#include "scene.h"

/* Of a rank: its threads, streams and counters. */
#define MAX_ROWS 1024

/* Rows on one shelf are in the order of their numbers, up to this. */
#define SHELF_ROOM (1 << 24)

struct rw_row *rw_scene_row(struct rw_trace *trace, struct rw_scene_rank *rank, uint64_t parent,
                            enum rw_shelf shelf, const char *name, uint32_t number)
{
    uint64_t key = rw_mix_text(rw_mix(rw_mix(parent, shelf), number), name);
    struct rw_row *row = rw_map_get(&rank->row_index, key);
    if (row || rank->rows.count == MAX_ROWS)
        return row;
    row = rw_row_create(&trace->packets, parent, name,
                        (int32_t)(shelf * SHELF_ROOM + number % SHELF_ROOM));
    rw_map_put(&rank->row_index, key, row);
    RW_PUSH(rank->rows, row);
    return row;
}

struct rw_row *rw_scene_thread(const struct rw_scene_batch *batch, uint32_t thread)
{
    char name[32];
    snprintf(name, sizeof(name), "thread %u", thread);
    bool device = thread == RW_DEVICE_THREAD;
    return rw_scene_row(batch->trace, batch->rank, batch->rank->track,
                        device ? RW_SHELF_DEVICE_CALLS : RW_SHELF_THREADS,
                        device ? "calls on the GPU" : name, thread);
}

void rw_scene_moved(const struct rw_scene_batch *batch, int64_t own_ns)
{
    batch->rank->moved_ns =
        rw_max(batch->rank->moved_ns, rw_place(batch->arrival->placement, own_ns));
}

void rw_scene_widen(struct rw_trace *trace, struct rw_extent extent)
{
    if (!trace->drawn.end_ns || extent.begin_ns < trace->drawn.begin_ns)
        trace->drawn.begin_ns = extent.begin_ns;
    trace->drawn.end_ns = rw_max(trace->drawn.end_ns, extent.end_ns);
}

struct rw_bar *rw_scene_bar(const struct rw_scene_batch *batch, const char *name,
                            struct rw_extent own, bool clipped, size_t facts)
{
    const struct rw_placement *placement = batch->arrival->placement;
    struct rw_extent shown = batch->rank->shown;
    struct rw_extent aligned = {rw_place(placement, own.begin_ns), rw_place(placement, own.end_ns)};
    if (!aligned.begin_ns || !aligned.end_ns || aligned.begin_ns >= shown.end_ns ||
        (aligned.begin_ns < shown.begin_ns && !(clipped && aligned.end_ns > shown.begin_ns)))
        return NULL;
    if (clipped)
        aligned = (struct rw_extent){rw_max(aligned.begin_ns, shown.begin_ns),
                                     rw_min(aligned.end_ns, shown.end_ns)};
    rw_scene_widen(batch->trace, aligned);
    return rw_bar_create(name, own, aligned, facts);
}

int64_t rw_scene_moment(const struct rw_scene_batch *batch, int64_t own_ns)
{
    int64_t time_ns = rw_place(batch->arrival->placement, own_ns);
    struct rw_extent shown = batch->rank->shown;
    return time_ns > shown.begin_ns && time_ns <= shown.end_ns ? time_ns : 0;
}

struct rw_scene_rank *rw_scene_rank_of(const struct rw_trace *trace, uint32_t attempt, int32_t rank)
{
    const struct rw_scene_attempt *scene =
        attempt < trace->attempts.count ? &trace->attempts.items[attempt] : NULL;
    return scene && (uint32_t)rank < scene->world_size ? scene->ranks[rank] : NULL;
}
