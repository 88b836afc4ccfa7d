/* A rank's GPUs: how busy each was, its kernels by stream where they were kept, and its gauges. */
#include "scene.h"

#include "bounds.h"
#include "fold.h"

static void draw_spans(const struct rw_scene_batch *batch, uint64_t track, const Rw__Device *device)
{
    struct rw_row *row =
        rw_scene_row(batch->trace, batch->rank, track, RW_SHELF_SPANS, "activity", 0);
    if (!row || device->n_span_idle != device->n_span_lengths ||
        device->n_span_computing != device->n_span_lengths)
        return;
    uint64_t at = device->begin_ns;
    for (size_t i = 0; i < device->n_span_lengths; i++) {
        uint64_t ns = device->span_lengths[i] / 2, idle_ns = device->span_idle[i];
        if ((at | ns) >= RW_MAX_TIME_NS)
            return;
        struct rw_extent own = {(int64_t)at, (int64_t)(at + ns)};
        at += ns;
        static const char *const names[2][2] = {{"copies", "compute"},
                                                {"collective", "compute and collective"}};
        const char *name = names[device->span_lengths[i] & 1][device->span_computing[i] > 0];
        struct rw_bar *bar = idle_ns < ns ? rw_scene_bar(batch, name, own, true, 1) : NULL;
        if (!bar)
            continue;
        rw_bar_number(bar, "busy percent", (int64_t)(100.5 - 100 * (double)idle_ns / (double)ns));
        rw_row_write(row, bar);
    }
}

static void draw_launches(const struct rw_scene_batch *batch, uint64_t track,
                          const Rw__Device *device)
{
    struct rw_row *row = NULL;
    uint32_t stream = 0;
    for (struct rw_launch_cursor launch = {0}; rw_launches_next(device, &launch);) {
        if (!row || launch.stream != stream) {
            char title[32];
            snprintf(title, sizeof(title), "stream %u", stream = launch.stream);
            row = rw_scene_row(batch->trace, batch->rank, track, RW_SHELF_STREAMS, title, stream);
        }
        const struct rw_scene_name *name = rw_map_get(&batch->names, launch.activity->name);
        const struct rw_scene_name *region = rw_map_get(&batch->names, launch.activity->region);
        struct rw_extent own = {launch.begin_ns, launch.end_ns};
        struct rw_bar *bar = name && row ? rw_scene_bar(batch, name->text, own, false, 1) : NULL;
        if (!bar)
            continue;
        if (region)
            rw_bar_text(bar, "launched in", region->text);
        rw_row_write(row, bar);
    }
}

static void draw_gauges(const struct rw_scene_batch *batch, uint64_t track,
                        const Rw__DeviceSample *sample)
{
    static const struct {
        const char *name;
        const char *unit;
        double scale;
    } gauges[RW_GAUGE_COUNT] = {
        [RW_GAUGE_SM_MHZ] = {"SM clock", "MHz", 1},
        [RW_GAUGE_CELSIUS] = {"temperature", "C", 1},
        [RW_GAUGE_MILLIWATTS] = {"power", "W", 1e-3},
        [RW_GAUGE_USED_BYTES] = {"memory in use", "MiB", 0x1p-20},
        [RW_GAUGE_SM_USE] = {"SM use", "%", 0.01},
        [RW_GAUGE_MEMORY_BANDWIDTH] = {"memory bandwidth", "%", 0.01},
    };
    int64_t time_ns = rw_scene_moment(batch, sample->time_ns);
    for (size_t i = 0; time_ns && i < sample->n_gauges && i < sample->n_values; i++) {
        uint32_t gauge = sample->gauges[i];
        struct rw_row *row = gauge < RW_GAUGE_COUNT && gauges[gauge].name
                                 ? rw_scene_row(batch->trace, batch->rank, track, RW_SHELF_COUNTERS,
                                                gauges[gauge].name, gauge)
                                 : NULL;
        if (row)
            rw_row_count(row, time_ns, gauges[gauge].scale * (double)sample->values[i],
                         gauges[gauge].unit);
    }
}

/* 0 if the model did not take it for a GPU. */
static uint64_t track_of(const struct rw_scene_batch *batch, const Rw__Device *device)
{
    const struct rw_rank *rank = batch->arrival->rank;
    for (uint32_t i = 0; i < rank->gpus.count; i++) {
        const struct rw_gpu *gpu = rank->gpus.items[i];
        if (gpu->index != device->name)
            continue;
        uint32_t number = gpu->ordinal ? gpu->ordinal - 1 : i;
        char title[RW_MAX_TEXT_BYTES + 32];
        snprintf(title, sizeof(title), "GPU %u%s%s", number, *gpu->model ? ": " : "", gpu->model);
        struct rw_row *row = rw_scene_row(batch->trace, batch->rank, batch->rank->track,
                                          RW_SHELF_GPUS, title, number);
        return row ? rw_row_heading(row) : 0;
    }
    return 0;
}

void rw_draw_devices(const struct rw_scene_batch *batch)
{
    const Rw__Process *process = batch->arrival->process;
    for (size_t i = 0; i < process->n_devices; i++) {
        const Rw__Device *device = process->devices[i];
        uint64_t track = track_of(batch, device);
        if (!track)
            continue;
        draw_spans(batch, track, device);
        draw_launches(batch, track, device);
        if (device->sample)
            draw_gauges(batch, track, device->sample);
    }
}
