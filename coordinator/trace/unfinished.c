/* What never ended in a job that hangs. A step, a region and a call in the background are recorded
 * only when they end, so these come from the finding. */
#include "scene.h"

#include "bounds.h"

#include <inttypes.h>
#include <string.h>

#define MOST_REGIONS 32

/* The rank stood still from its last event until the hang was last seen. Empty if not shown. Its
 * last event can be later still: ending a job wakes a stopped rank. */
static struct rw_extent standstill_of(const struct rw_scene_rank *rank, struct rw_extent hang)
{
    int64_t begin_ns =
        rank->moved_ns && rank->moved_ns < hang.end_ns ? rank->moved_ns : hang.begin_ns;
    return (struct rw_extent){rw_max(begin_ns, rank->shown.begin_ns),
                              rw_min(hang.end_ns, rank->shown.end_ns)};
}

/* Widens `extent` to the rank's calls that were in flight in the hang. Returns whether any was. */
static bool cover_calls(const struct rw_scene_rank *rank, struct rw_extent hang,
                        struct rw_extent *extent)
{
    bool in_call = false;
    for (size_t i = 0; i < rank->in_flight.count; i++) {
        struct rw_extent call = rank->in_flight.items[i]->aligned;
        if (call.begin_ns >= hang.end_ns)
            continue;
        in_call = true;
        extent->begin_ns = rw_min(extent->begin_ns, call.begin_ns);
        extent->end_ns = rw_max(extent->end_ns, call.end_ns);
    }
    return in_call;
}

static struct rw_bar *add_bar(struct rw_trace *trace, struct rw_scene_rank *rank,
                              struct rw_extent extent, const char *name, size_t length,
                              const char *form)
{
    char text[RW_MAX_TEXT_BYTES + 32];
    snprintf(text, sizeof(text), "%.*s%s", (int)rw_min((int64_t)length, RW_MAX_TEXT_BYTES), name,
             form);
    struct rw_bar *bar = rw_bar_create(rw_texts_keep(&trace->texts, text), extent, extent, 3);
    rw_bar_text(bar, "begin", "not known; drawn from the rank's last event");
    RW_PUSH(rank->in_flight, bar);
    rw_scene_widen(trace, extent);
    return bar;
}

static void draw_wait(struct rw_trace *trace, uint32_t attempt, const Rw__HangWait *wait,
                      struct rw_extent hang)
{
    struct rw_cut waiters = {0};
    rw_cut_parse_ranks(&waiters, wait->ranks);
    for (size_t i = 0; i < waiters.ranks.count; i++) {
        for (uint64_t at = waiters.ranks.items[i].first; at <= waiters.ranks.items[i].last; at++) {
            struct rw_scene_rank *rank = rw_scene_rank_of(trace, attempt, (int32_t)at);
            if (!rank)
                continue;
            struct rw_extent extent = standstill_of(rank, hang);
            if (extent.begin_ns >= extent.end_ns || cover_calls(rank, hang, &extent))
                continue;
            struct rw_bar *bar =
                add_bar(trace, rank, extent, wait->call, strcspn(wait->call, " "), " (in flight)");
            rw_bar_text(bar, "call", wait->call);
            if (wait->waits_for)
                rw_bar_text(bar, "waits for", wait->waits_for);
        }
    }
    rw_cut_clear(&waiters);
}

static void draw_culprit(struct rw_trace *trace, uint32_t attempt, const Rw__HangCulprit *culprit,
                         struct rw_extent hang)
{
    struct rw_scene_rank *rank = rw_scene_rank_of(trace, attempt, culprit->rank);
    struct rw_extent extent = rank ? standstill_of(rank, hang) : (struct rw_extent){0, 0};
    if (extent.begin_ns >= extent.end_ns)
        return;
    bool in_call = cover_calls(rank, hang, &extent);
    const char *region = culprit->region;
    for (uint32_t depth = 0; region && depth < MOST_REGIONS; depth++) {
        const char *next = strstr(region, " > ");
        size_t length = next ? (size_t)(next - region) : strlen(region);
        add_bar(trace, rank, extent, region, length, " (open)")->depth = depth;
        region = next ? next + strlen(" > ") : NULL;
    }
    if (in_call)
        return;
    const char *state = culprit->state ? culprit->state : "stuck";
    struct rw_bar *bar = add_bar(trace, rank, extent, state, strlen(state), " (holds up the job)");
    if (culprit->n_stack)
        rw_bar_text(bar, "at", culprit->stack[0]);
}

/* `own_ns` is when the last step ended, by the clock that orders the row. */
static void draw_step(struct rw_trace *trace, struct rw_row *row, uint64_t number, int64_t own_ns,
                      struct rw_extent extent)
{
    if (!row || !extent.begin_ns || extent.begin_ns >= extent.end_ns ||
        !rw_cut_has_step(trace->cut, number))
        return;
    char name[48];
    snprintf(name, sizeof(name), "step %" PRIu64 " (unfinished)", number);
    struct rw_extent own = {own_ns, own_ns + extent.end_ns - extent.begin_ns};
    struct rw_bar *bar = rw_bar_create(name, own, extent, 0);
    bar->passing_name = true;
    rw_row_write(row, bar);
    rw_scene_widen(trace, extent);
}

static void draw_steps(struct rw_trace *trace, const struct rw_scene_attempt *scene, int64_t end_ns)
{
    struct rw_boundary last = scene->last_step;
    draw_step(trace, scene->steps, last.step + 1, last.time_ns,
              (struct rw_extent){last.time_ns, end_ns});
    for (uint32_t i = 0; i < scene->world_size; i++) {
        struct rw_scene_rank *rank = scene->ranks[i];
        if (rank && rank->last_step.time_ns)
            draw_step(trace, rw_scene_row(trace, rank, rank->track, RW_SHELF_STEPS, "steps", 0),
                      rank->last_step.step + 1, rank->step_end_ns,
                      (struct rw_extent){rank->last_step.time_ns, end_ns});
    }
}

void rw_draw_unfinished(struct rw_trace *trace, const struct rw_attempt *attempt)
{
    if (attempt->index >= trace->attempts.count || !trace->attempts.items[attempt->index].ranks)
        return;
    int64_t end_ns = 0;
    for (size_t i = 0; i < trace->report->n_findings; i++) {
        const Rw__HangReport *hang = trace->report->findings[i]->hang;
        if (trace->report->findings[i]->attempt != attempt->index || !hang || !hang->has_began_s ||
            hang->cleared)
            continue;
        int64_t begin_ns = attempt->begin_ns + (int64_t)rw_whole(hang->began_s * RW_SECOND);
        end_ns = begin_ns + (int64_t)rw_whole(hang->duration_s * RW_SECOND);
        struct rw_extent extent = {begin_ns, end_ns};
        for (size_t j = 0; j < hang->n_waits; j++)
            draw_wait(trace, attempt->index, hang->waits[j], extent);
        for (size_t j = 0; j < hang->n_culprits; j++)
            draw_culprit(trace, attempt->index, hang->culprits[j], extent);
    }
    if (end_ns)
        draw_steps(trace, &trace->attempts.items[attempt->index], end_ns);
}
