/* A rank's regions, steps and counters. */
#include "scene.h"

#include "bounds.h"

#include <inttypes.h>
#include <math.h>

static void draw_regions(const struct rw_scene_batch *batch, const Rw__Regions *regions)
{
    struct rw_row *row = rw_scene_thread(batch, regions->thread);
    uint32_t shift = regions->time_shift;
    if (!row || shift > 32 || regions->n_ends != regions->n_names ||
        regions->n_durations != regions->n_names)
        return;
    uint64_t end = 0;
    for (size_t i = 0; i < regions->n_names; i++) {
        end += (uint64_t)regions->ends[i];
        if (end >= RW_MAX_TIME_NS >> shift || regions->durations[i] > end)
            return;
        const struct rw_scene_name *name = rw_map_get(&batch->names, regions->names[i]);
        struct rw_extent own = {(int64_t)((end - regions->durations[i]) << shift),
                                (int64_t)(end << shift)};
        rw_scene_moved(batch, own.end_ns);
        struct rw_bar *bar = name ? rw_scene_bar(batch, name->text, own, true, 2) : NULL;
        if (!bar)
            continue;
        bar->depth = name->depth;
        rw_bar_text(bar, "kind", rw_name_kinds[name->message->kind]);
        if (*name->type)
            rw_bar_text(bar, "type", name->type);
        if (!*name->text)
            bar->name = rw_name_kinds[name->message->kind];
        rw_row_add(row, bar);
    }
}

static void draw_step(const struct rw_scene_batch *batch, const Rw__Step *step)
{
    struct rw_row *row =
        rw_scene_row(batch->trace, batch->rank, batch->rank->track, RW_SHELF_STEPS, "steps", 0);
    if (!row || step->unseen ||
        ((uint64_t)step->duration_ns | (uint64_t)step->end_ns) >= RW_MAX_TIME_NS)
        return;
    rw_scene_moved(batch, step->end_ns);
    batch->rank->last_step = (struct rw_boundary){
        .time_ns = rw_place(batch->arrival->placement, step->end_ns), .step = step->number};
    if (!rw_cut_has_step(batch->trace->cut, step->number))
        return;
    char name[32];
    snprintf(name, sizeof(name), "step %" PRIu64, step->number);
    /* One that begins as the last ends can overlap it, by the rounding of the clock's ticks. */
    struct rw_extent own = {rw_max(step->end_ns - step->duration_ns, batch->rank->step_end_ns),
                            step->end_ns};
    batch->rank->step_end_ns = step->end_ns;
    struct rw_bar *bar = rw_scene_bar(batch, name, own, true, 2);
    if (!bar)
        return;
    bar->passing_name = true;
    if (step->batch_size)
        rw_bar_number(bar, "batch size", (int64_t)step->batch_size);
    if (step->tokens)
        rw_bar_number(bar, "tokens", (int64_t)step->tokens);
    rw_row_write(row, bar);
}

static void count(const struct rw_scene_batch *batch, const char *name, int64_t time_ns,
                  double value, const char *unit)
{
    struct rw_row *row = time_ns ? rw_scene_row(batch->trace, batch->rank, batch->rank->track,
                                                RW_SHELF_COUNTERS, name, *unit != '\0')
                                 : NULL;
    if (row)
        rw_row_count(row, time_ns, value, unit);
}

static void draw_reading(const struct rw_scene_batch *batch, const Rw__Reading *reading)
{
    const struct rw_scene_name *name = rw_map_get(&batch->names, reading->name);
    int64_t time_ns = rw_scene_moment(batch, reading->time_ns);
    if (!name || !time_ns)
        return;
    char title[RW_MAX_TEXT_BYTES + 32];
    bool scalar = reading->role == RW_ROLE_SCALAR;
    double value = scalar ? reading->mean : reading->norm;
    if (reading->nans || reading->infs || !isfinite(value)) {
        struct rw_row *row = rw_scene_row(batch->trace, batch->rank, batch->rank->track,
                                          RW_SHELF_STEPS, "not finite", 1);
        struct rw_extent own = {reading->time_ns, reading->time_ns};
        if (row)
            rw_row_add(row,
                       rw_bar_create(name->text, own, (struct rw_extent){time_ns, time_ns}, 0));
    } else if (scalar) {
        count(batch, name->text, time_ns, value, "");
    } else if ((reading->flags & RW_READING_WHOLE) && reading->role == RW_ROLE_LOCAL_GRADIENT) {
        snprintf(title, sizeof(title), "norm of %s", name->text);
        count(batch, title, time_ns, value, "");
    }
}

static void draw_usage(const struct rw_scene_batch *batch, const Rw__Usage *usage)
{
    struct rw_scene_rank *rank = batch->rank;
    if ((uint64_t)(usage->time_ns | usage->process_cpu_ns | usage->thread_run_queue_ns) >=
        RW_MAX_TIME_NS)
        return;
    if (usage->resident_kib)
        count(batch, "resident memory", rw_scene_moment(batch, usage->time_ns),
              (double)usage->resident_kib / 1024, "MiB");
    double since_ns = (double)(usage->time_ns - rank->usage.time_ns);
    if (rank->usage.time_ns && since_ns > 0) {
        /* A counter's value holds from its time on. */
        int64_t time_ns = rw_scene_moment(batch, rank->usage.time_ns);
        count(batch, "CPU", time_ns,
              100 * (double)(usage->process_cpu_ns - rank->usage.cpu_ns) / since_ns, "% of a core");
        count(batch, "waiting for a core", time_ns,
              100 * (double)(usage->thread_run_queue_ns - rank->usage.queued_ns) / since_ns, "%");
    }
    rank->usage.time_ns = usage->time_ns;
    rank->usage.cpu_ns = usage->process_cpu_ns;
    rank->usage.queued_ns = usage->thread_run_queue_ns;
}

void rw_draw_notes(const struct rw_scene_batch *batch)
{
    const Rw__Process *process = batch->arrival->process;
    for (size_t i = 0; i < process->n_regions; i++)
        draw_regions(batch, process->regions[i]);
    for (size_t i = 0; i < process->n_steps; i++)
        draw_step(batch, process->steps[i]);
    if (process->usage)
        draw_usage(batch, process->usage);
    for (size_t i = 0; i < process->n_readings; i++)
        draw_reading(batch, process->readings[i]);
}
