/* What is known only at the end: the verdict and findings, and where dumps say that ranks stood. */
#include "scene.h"

#include "bounds.h"

#include <string.h>

static void draw_standing(struct rw_trace *trace, struct rw_scene_rank *rank,
                          const struct rw_standing *standing)
{
    struct rw_row *row =
        rw_scene_row(trace, rank, rank->track, RW_SHELF_THREADS, "calls, by its own wall clock", 0);
    for (size_t i = 0; row && i < standing->operation_count; i++) {
        const struct rw_operation *call = &standing->operations[i];
        bool over = rw_is_over(call);
        struct rw_extent extent = {
            call->begin_ns, rw_max(call->begin_ns, over ? call->end_ns : standing->taken_ns)};
        if (extent.begin_ns <= 0)
            continue;
        char name[RW_MAX_TEXT_BYTES + 16];
        snprintf(name, sizeof(name), "%s%s", *call->name ? call->name : rw_ops[call->op].name,
                 over ? "" : " (in flight)");
        struct rw_bar *bar = rw_bar_create(rw_texts_keep(&trace->texts, name), extent, extent, 3);
        rw_bar_text(bar, "group",
                    rw_texts_keep(&trace->texts, standing->positions[call->group].party->label));
        if (call->number > 0)
            rw_bar_number(bar, "number", call->number);
        if (*call->place)
            rw_bar_text(bar, "place", rw_texts_keep(&trace->texts, call->place));
        rw_row_add(row, bar);
        rw_scene_widen(trace, extent);
    }
}

void rw_draw_standings(struct rw_trace *trace, const struct rw_attempt *attempt)
{
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        struct rw_scene_rank *rank = rw_scene_rank_of(trace, attempt->index, (int32_t)i);
        if (rank && attempt->standings->ranks[i])
            draw_standing(trace, rank, attempt->standings->ranks[i]);
    }
}

struct marker {
    const Rw__Finding *finding;
    size_t index;
    int64_t time_ns;
};

static int compare_markers(const void *left, const void *right)
{
    const struct marker *a = left, *b = right;
    if (a->time_ns != b->time_ns)
        return a->time_ns < b->time_ns ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static bool ends_job(const Rw__Finding *finding)
{
    return finding->hang || strcmp(finding->kind, "rank_died") == 0;
}

static bool is_shown(const struct rw_cut *cut, const Rw__Finding *finding)
{
    return !cut->by_steps ||
           ((!finding->has_first_step || finding->first_step <= cut->steps.last) &&
            (!finding->has_last_step || finding->last_step >= cut->steps.first));
}

static void draw_finding(struct rw_trace *trace, uint64_t track, struct marker marker)
{
    const Rw__Finding *finding = marker.finding;
    struct rw_words ranks = rw_say_rank_list(finding->ranks, finding->n_ranks);
    struct rw_fact facts[RW_MAX_FACTS] = {{"kind", finding->kind, 0},
                                          {"severity", finding->severity, 0},
                                          {"description", finding->description, 0},
                                          {"suggestion", finding->suggestion, 0}};
    struct rw_caption caption = {finding->title, true, facts, 4, NULL, 0};
    if (finding->n_ranks)
        facts[caption.fact_count++] = (struct rw_fact){"ranks", ranks.text, 0};
    if (finding->cause)
        facts[caption.fact_count++] = (struct rw_fact){"cause", finding->cause, 0};
    if (finding->location)
        facts[caption.fact_count++] = (struct rw_fact){"location", finding->location, 0};
    if (finding->has_first_step)
        facts[caption.fact_count++] =
            (struct rw_fact){"first step", NULL, (int64_t)finding->first_step};
    rw_put_instant(&trace->packets, track, marker.time_ns, &caption);

    for (size_t i = 0; i < finding->n_ranks; i++) {
        struct rw_scene_rank *rank = rw_scene_rank_of(trace, finding->attempt, finding->ranks[i]);
        struct rw_row *row =
            rank ? rw_scene_row(trace, rank, rank->track, RW_SHELF_FINDINGS, "findings", 0) : NULL;
        if (row)
            rw_put_instant(&trace->packets, rw_row_heading(row), marker.time_ns, &caption);
    }
}

void rw_draw_findings(struct rw_trace *trace)
{
    const Rw__Report *report = trace->report;
    struct rw_extent drawn = trace->drawn;
    uint64_t track = rw_put_track(&trace->packets, trace->job_track, "findings", 0, NULL);
    struct rw_fact facts[RW_MAX_FACTS] = {{"summary", report->summary, 0}};
    struct rw_caption verdict = {"verdict", true, facts, 1, NULL, 0};
    for (size_t i = 0; i < report->n_gaps && verdict.fact_count < RW_MAX_FACTS; i++)
        facts[verdict.fact_count++] =
            (struct rw_fact){report->gaps[i]->kind, report->gaps[i]->description, 0};
    rw_put_instant(&trace->packets, track, drawn.begin_ns, &verdict);

    struct marker *markers = rw_calloc(report->n_findings + 1, sizeof(*markers));
    size_t count = 0;
    for (size_t i = 0; i < report->n_findings; i++) {
        const Rw__Finding *finding = report->findings[i];
        int64_t time_ns =
            ends_job(finding) && !finding->has_first_step ? drawn.end_ns : trace->finding_ns[i];
        if (is_shown(trace->cut, finding))
            markers[count++] =
                (struct marker){finding, i, rw_min(rw_max(time_ns, drawn.begin_ns), drawn.end_ns)};
    }
    qsort(markers, count, sizeof(*markers), compare_markers);
    for (size_t i = 0; i < count; i++)
        draw_finding(trace, track, markers[i]);
    free(markers);
}
