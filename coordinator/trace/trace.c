#include "scene.h"

#include "bounds.h"

#include <inttypes.h>

/* Bars that all ranks' rows hold back together, for the regions around them: about 60 MB. In a
 * large job each row may still hold this many. */
#define HELD_BARS (1 << 18)
#define HELD_WITH_REGIONS 512
#define HELD_WITHOUT 32

struct rw_trace *rw_trace_create(const Rw__Report *report, const struct rw_cut *cut, FILE *out)
{
    struct rw_trace *trace = rw_calloc(1, sizeof(*trace));
    trace->report = report;
    trace->cut = cut;
    trace->packets.out = out;
    trace->finding_ns = rw_calloc(report->n_findings + 1, sizeof(*trace->finding_ns));
    trace->events = rw_calloc(RW_MAX_CHUNK_EVENTS, sizeof(*trace->events));
    trace->job_track = rw_put_track(&trace->packets, 0, "job", 0, NULL);
    return trace;
}

static struct rw_words name_in(const struct rw_trace *trace, const struct rw_attempt *attempt,
                               const char *name)
{
    struct rw_words words;
    if (trace->report->n_attempts > 1)
        snprintf(words.text, sizeof(words.text), "%s (attempt %u)", name, attempt->index);
    else
        snprintf(words.text, sizeof(words.text), "%s", name);
    return words;
}

static struct rw_scene_attempt *scene_of(struct rw_trace *trace, const struct rw_attempt *attempt)
{
    while (trace->attempts.count <= attempt->index)
        RW_PUSH(trace->attempts, (struct rw_scene_attempt){0});
    struct rw_scene_attempt *scene = &trace->attempts.items[attempt->index];
    if (scene->ranks)
        return scene;
    scene->world_size = attempt->world_size;
    scene->ranks = rw_calloc(attempt->world_size, sizeof(struct rw_scene_rank *));
    int32_t order = 1 + 2 * (int32_t)attempt->index;
    scene->steps = rw_row_create(&trace->packets, trace->job_track,
                                 name_in(trace, attempt, "steps").text, order);
    scene->step_time = rw_row_create(&trace->packets, trace->job_track,
                                     name_in(trace, attempt, "step time").text, order + 1);
    return scene;
}

static uint64_t host_track(struct rw_trace *trace, const struct rw_rank *rank)
{
    uint64_t key = rw_mix_text(0, rank->host), *track = rw_map_get(&trace->hosts, key);
    if (!track) {
        rw_map_put(&trace->hosts, key, track = rw_calloc(1, sizeof(*track)));
        *track = rw_put_track(&trace->packets, 0, *rank->host ? rank->host : "unknown host",
                              1 + rank->rank, NULL);
    }
    return *track;
}

/* NULL if it is not shown. */
static struct rw_scene_rank *enter(struct rw_trace *trace, const struct rw_attempt *attempt,
                                   const struct rw_rank *rank)
{
    struct rw_scene_rank **known = &scene_of(trace, attempt)->ranks[rank->rank];
    struct rw_extent shown = rw_cut_extent(trace->cut, attempt, rank->rank);
    if (*known || !shown.end_ns || !rw_cut_has_rank(trace->cut, rank->rank))
        return *known;
    char name[32];
    snprintf(name, sizeof(name), "rank %d", rank->rank);
    *known = rw_calloc(1, sizeof(**known));
    (*known)->shown = shown;
    (*known)->track =
        rw_put_track(&trace->packets, host_track(trace, rank), name_in(trace, attempt, name).text,
                     (int32_t)(attempt->index * RW_MAX_RANKS) + rank->rank, NULL);
    trace->rank_count++;
    return *known;
}

static void read_names(struct rw_scene_batch *batch, struct rw_scene_name *names)
{
    const Rw__Process *process = batch->arrival->process;
    struct rw_texts *texts = &batch->trace->texts;
    for (size_t i = 0; i < process->n_names; i++) {
        const Rw__Name *name = process->names[i];
        const struct rw_scene_name *parent = rw_map_get(&batch->names, name->parent);
        names[i] = (struct rw_scene_name){name, rw_texts_keep(texts, name->text),
                                          rw_texts_keep(texts, name->type),
                                          parent ? parent->depth + 1 : 0};
        if (name->index && name->kind < RW_NAME_KIND_COUNT)
            rw_map_put(&batch->names, name->index, &names[i]);
    }
}

static void trim(const struct rw_trace *trace, struct rw_scene_rank *scene,
                 const struct rw_rank *rank)
{
    /* A call's wait is not known before the model has accounted for it. */
    int64_t before_ns = rank->queue.count ? rank->queue.items[0].begin_ns : INT64_MAX;
    for (size_t i = 0; i < scene->rows.count; i++) {
        struct rw_row *row = scene->rows.items[i];
        int64_t least = row->has_regions ? HELD_WITH_REGIONS : HELD_WITHOUT;
        rw_row_trim(row, rw_max(least, HELD_BARS / (int64_t)trace->rank_count), before_ns);
    }
}

static void process_arrived(void *context, const struct rw_attempt *attempt,
                            const struct rw_arrival *arrival)
{
    struct rw_trace *trace = context;
    rw_note_latecomers(trace, arrival);
    struct rw_scene_batch batch = {
        trace, enter(trace, attempt, arrival->rank), attempt, arrival, {0}};
    if (!batch.rank || ferror(trace->packets.out))
        return;
    struct rw_scene_name *names = rw_calloc(arrival->process->n_names + 1, sizeof(*names));
    read_names(&batch, names);
    rw_draw_calls(&batch);
    rw_draw_notes(&batch);
    rw_draw_devices(&batch);
    trim(trace, batch.rank, arrival->rank);
    rw_map_clear(&batch.names, NULL);
    free(names);
}

static void step_ended(void *context, const struct rw_attempt *attempt,
                       const struct rw_boundary *boundary)
{
    struct rw_trace *trace = context;
    for (size_t i = 0; i < trace->report->n_findings; i++) {
        const Rw__Finding *finding = trace->report->findings[i];
        if (finding->attempt == attempt->index && boundary->step < finding->first_step)
            trace->finding_ns[i] = boundary->time_ns;
    }
    struct rw_scene_attempt *scene = scene_of(trace, attempt);
    struct rw_boundary last = scene->last_step;
    scene->last_step = *boundary;
    struct rw_extent extent = {last.time_ns, boundary->time_ns};
    bool whole = last.time_ns && last.epoch == boundary->epoch && last.step + 1 == boundary->step;
    if (!whole || !rw_cut_has_step(trace->cut, boundary->step))
        return;
    char name[32];
    snprintf(name, sizeof(name), "step %" PRIu64, boundary->step);
    struct rw_bar *bar = rw_bar_create(name, extent, extent, 0);
    bar->passing_name = true;
    rw_row_write(scene->steps, bar);
    rw_row_count(scene->step_time, extent.begin_ns,
                 (double)(extent.end_ns - extent.begin_ns) / RW_MS, "ms");
    rw_scene_widen(trace, extent);
}

struct rw_model_listener rw_trace_listener(struct rw_trace *trace)
{
    return (struct rw_model_listener){.context = trace,
                                      .arrived = process_arrived,
                                      .passed = rw_draw_passage,
                                      .stepped = step_ended};
}

static void finish_rank(struct rw_trace *trace, struct rw_scene_rank *rank)
{
    struct rw_row *row = rw_row_create(&trace->packets, rank->track, "in flight", 1); /* on top */
    for (size_t i = 0; i < rank->in_flight.count; i++) {
        /* Those from a finding have only aligned times. */
        rank->in_flight.items[i]->own = rank->in_flight.items[i]->aligned;
        rw_row_add(row, rank->in_flight.items[i]);
    }
    trace->left_out += rw_row_finish(row);
    for (size_t i = 0; i < rank->rows.count; i++)
        trace->left_out += rw_row_finish(rank->rows.items[i]);
    rw_map_clear(&rank->row_index, NULL);
    rw_map_clear(&rank->calls, NULL);
    free(rank->in_flight.items);
    free(rank->rows.items);
    free(rank);
}

uint64_t rw_trace_finish(struct rw_trace *trace, const struct rw_model *model)
{
    for (size_t i = 0; model && i < model->attempts.count; i++)
        if (rw_is_untimed(model->attempts.items[i]) && model->imported)
            rw_draw_standings(trace, model->attempts.items[i]);
        else
            rw_draw_unfinished(trace, model->attempts.items[i]);
    rw_draw_findings(trace);
    for (size_t i = 0; i < trace->attempts.count; i++) {
        struct rw_scene_attempt *scene = &trace->attempts.items[i];
        if (!scene->ranks)
            continue;
        for (uint32_t rank = 0; rank < scene->world_size; rank++)
            if (scene->ranks[rank])
                finish_rank(trace, scene->ranks[rank]);
        rw_row_finish(scene->steps);
        rw_row_finish(scene->step_time);
        free(scene->ranks);
    }
    uint64_t left_out = trace->left_out;
    rw_packets_clear(&trace->packets);
    rw_texts_clear(&trace->texts);
    rw_map_clear(&trace->hosts, free);
    rw_map_clear(&trace->latecomers, NULL);
    free(trace->attempts.items);
    free(trace->finding_ns);
    free(trace->events);
    free(trace);
    return left_out;
}
