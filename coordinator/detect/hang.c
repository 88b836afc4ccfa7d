/* The hang detector, and what dumps and a running job are both judged by. A hang's culprits are the
 * ranks that others wait for, and that wait for nobody. docs/hangs.md has the rules. */
#include "hang_live.h"

#include <string.h>

#define MAX_KNOTS 8

bool *rw_hang_set(const struct rw_hang *hang)
{
    size_t bytes = hang->waits.graph.size * sizeof(bool);
    return memset(rw_arena_alloc(&hang->draft->arena, bytes), 0, bytes);
}

uint32_t rw_hang_count(const struct rw_hang *hang, const bool *ranks)
{
    uint32_t count = 0;
    for (uint32_t rank = 0; rank < hang->waits.world_size; rank++)
        count += ranks[rank];
    return count;
}

uint32_t rw_hang_first(const struct rw_hang *hang, const bool *nodes)
{
    uint32_t node = 0;
    while (node < hang->waits.graph.size && !nodes[node])
        node++;
    return node;
}

bool *rw_with_plight(const struct rw_hang *hang, enum rw_plight plight)
{
    bool *ranks = rw_hang_set(hang);
    for (uint32_t rank = 0; rank < hang->waits.world_size; rank++)
        ranks[rank] = hang->waits.ranks[rank].plight == plight;
    return ranks;
}

uint32_t rw_held_up_by(const struct rw_waits *waits, uint32_t rank)
{
    for (const struct rw_edge *edge = NULL;
         (edge = rw_graph_next(&waits->graph, rank, RW_UP, edge));) {
        const struct rw_wait *wait = rw_wait_at(waits, edge->ends[RW_UP]);
        if (((edge->marks & RW_ABSENT) && wait->waiters) ||
            ((edge->marks & RW_PRESUMED) && wait->waiters > wait->presumed))
            return edge->ends[RW_UP];
    }
    return 0;
}

/* Of ranks that wait for each other: those that may not be waiting at all, having gone on
 * past their operation; else those that every ring runs through; else those that are not where most
 * are; else all. */
static bool *blame_in_knot(const struct rw_hang *hang, const bool *knot)
{
    const struct rw_waits *waits = &hang->waits;
    uint32_t size = rw_hang_count(hang, knot), crowd = 0;
    uint32_t *counts = rw_calloc(waits->graph.size, sizeof(*counts));
    bool *culprits = rw_hang_set(hang);
    for (uint32_t rank = 0; rank < waits->world_size; rank++) {
        if (knot[rank] && 2 * ++counts[waits->ranks[rank].wait] > size)
            crowd = waits->ranks[rank].wait;
        culprits[rank] = knot[rank] && waits->ranks[rank].first->passed;
    }
    free(counts);
    if (rw_hang_count(hang, culprits) == 0)
        rw_graph_hubs(&waits->graph, knot, RW_FIRST, waits->world_size, culprits);
    if (rw_hang_count(hang, culprits) == 0)
        for (uint32_t rank = 0; rank < waits->world_size; rank++)
            culprits[rank] = knot[rank] && waits->ranks[rank].wait != crowd;
    return culprits;
}

static void report_jam(const struct rw_hang *hang, uint32_t node)
{
    const struct rw_wait *wait = rw_wait_at(&hang->waits, node);
    const char *reason =
        wait->over ? "Others have finished it, so its last data may have been lost on the way, or "
                     "the dumps are from different moments."
        : wait->meeting->circle->party->guessed
            ? "The dumps do not list the group's members, and all that are known have entered it."
            : "All have entered it and none has finished, so no rank stands out. If the job hung, "
              "suspect the network or a GPU; with TORCH_NCCL_ENABLE_TIMING=1 the dumps show which "
              "GPU did not start it.";
    rw_hang_gap(hang, "hang_unclear", NULL,
                rw_draft_text(hang->draft, "%s. %s", rw_capital(rw_say_wait(hang, node)), reason));
}

void rw_untangle(const struct rw_hang *hang, bool *explained, bool quiet)
{
    const struct rw_waits *waits = &hang->waits;
    uint32_t knots = 0, jam = 0;
    for (uint32_t rank = 0; rank < waits->world_size && knots < MAX_KNOTS; rank++) {
        if (explained[rank] || waits->ranks[rank].plight != RW_WAITING)
            continue;
        bool *knot = rw_hang_set(hang);
        rw_graph_knot(&waits->graph, rank, RW_FIRST, knot);
        if (rw_hang_count(hang, knot) > 1)
            rw_report_deadlock(hang, knot, blame_in_knot(hang, knot));
        else if (!jam)
            jam = rw_hang_count(hang, knot) ? waits->ranks[rw_hang_first(hang, knot)].wait
                                            : rw_hang_first(hang, knot);
        for (uint32_t node = 0; node < waits->graph.size; node++)
            explained[node] |= knot[node];
        rw_graph_spread(&waits->graph, RW_UP, 0, explained);
        knots++;
    }
    if (jam && !quiet)
        report_jam(hang, jam);
}

static void *create(const struct rw_attempt *attempt)
{
    return rw_watch_create(attempt);
}

static void report(const void *state, const struct rw_attempt *attempt, struct rw_draft *draft)
{
    rw_watch_report(state, draft);
    if (attempt->standings)
        rw_judge_dumps(attempt, draft);
}

const struct rw_detector rw_hang_detector = {.create = create,
                                             .destroy = rw_watch_destroy,
                                             .report = report,
                                             .arrived = rw_watch_arrived,
                                             .passed = rw_watch_passed,
                                             .tick = rw_watch_tick};
