/* Whom a job waited for, by the dumps that its ranks left. docs/hangs.md has the rules. */
#include "hang.h"

/* Of the ranks seen. With more from another moment, the job was moving while they were taken. */
#define OUT_OF_STEP 0.125

/* Of the job. With more ranks missing, the user may just have brought a part. */
#define VANISHED 0.25

/* Ranks of a healthy job wait for each other this long all the time. A file's time can be a little
 * early, as it moves in ticks. */
#define BRIEF_NS (250 * RW_MS)
#define TICK_NS (20 * RW_MS)

static uint32_t count_plight(const struct rw_hang *hang, enum rw_plight plight)
{
    return rw_hang_count(hang, rw_with_plight(hang, plight));
}

static bool *find_culprits(const struct rw_hang *hang, const bool *in_desync)
{
    bool *culprits = rw_hang_set(hang);
    for (uint32_t rank = 0; rank < hang->waits.world_size; rank++) {
        enum rw_plight plight = hang->waits.ranks[rank].plight;
        culprits[rank] = (plight == RW_FREE || plight == RW_LAGGING || plight == RW_UNSTARTED) &&
                         !in_desync[rank] && rw_held_up_by(&hang->waits, rank);
    }
    return culprits;
}

/* The ranks whose dumps are older than the others', unless they are the culprits. */
static bool *find_out_of_step(const struct rw_hang *hang, const bool *culprits)
{
    bool *ranks = rw_hang_set(hang);
    for (uint32_t rank = 0; rank < hang->waits.world_size; rank++)
        ranks[rank] = hang->waits.meetings.behind[rank] ||
                      (hang->waits.ranks[rank].plight == RW_LAGGING && !culprits[rank]);
    return ranks;
}

static void report_out_of_step(const struct rw_hang *hang, const bool *ranks)
{
    bool unsure = false;
    for (size_t i = 0; i < hang->attempt->standings->parties.count; i++)
        unsure |= hang->waits.meetings.circles[i].unsure;
    rw_hang_gap(hang, "dumps_out_of_step", ranks,
                rw_draft_text(hang->draft,
                              "Other ranks are past operations that %s had not entered or "
                              "finished, so the dumps seem to be from different moments of a job "
                              "that was moving.%s",
                              rw_say_set(hang, ranks).text,
                              unsure ? " But gloo records a failed operation like a finished one: "
                                       "if the others ended with errors, look there first."
                                     : ""));
}

static bool waits_are_brief(const struct rw_hang *hang)
{
    for (uint32_t rank = 0; rank < hang->waits.world_size; rank++) {
        const struct rw_waiter *waiter = &hang->waits.ranks[rank];
        if (waiter->plight != RW_WAITING)
            continue;
        int64_t taken_ns = hang->attempt->standings->ranks[rank]->taken_ns;
        int64_t waited_ns = taken_ns - waiter->first->begin_ns;
        if (!taken_ns || waited_ns < -TICK_NS || waited_ns >= BRIEF_NS)
            return false;
    }
    return true;
}

static void blame(const struct rw_hang *hang, const bool *culprits)
{
    uint32_t waiting = count_plight(hang, RW_WAITING);
    /* As many of the unseen may be waiting too. */
    if (rw_hang_count(hang, culprits) > waiting + rw_min(waiting, count_plight(hang, RW_UNSEEN))) {
        rw_hang_gap(
            hang, "hang_unclear", NULL,
            rw_draft_text(hang->draft,
                          "%s. Fewer ranks wait than are waited for, so those that wait may "
                          "have made a call too many, or have been dumped later.",
                          rw_capital(rw_say_wait(
                              hang, rw_held_up_by(&hang->waits, rw_hang_first(hang, culprits))))));
        return;
    }
    static const enum rw_plight plights[] = {RW_FREE, RW_LAGGING, RW_UNSTARTED};
    for (size_t i = 0; i < RW_COUNT_OF(plights); i++) {
        bool *ranks = rw_with_plight(hang, plights[i]);
        for (uint32_t rank = 0; rank < hang->waits.world_size; rank++)
            ranks[rank] &= culprits[rank];
        if (rw_hang_count(hang, ranks))
            rw_report_culprits(hang, ranks, plights[i]);
    }
}

/* Where starts are recorded, a rank that has started nothing is held up by its own GPU. */
static bool some_gpus_stand_still(const struct rw_standings *standings)
{
    uint32_t seen = 0, started = 0;
    for (uint32_t rank = 0; rank < standings->world_size; rank++) {
        seen += standings->ranks[rank] != NULL;
        started += standings->ranks[rank] && rw_has_started_any(standings->ranks[rank]);
    }
    return started > 0 && started < seen;
}

/* Whether all the ranks seen are held up, in the end, by operations that lack only unseen ones. */
static bool blame_unseen(const struct rw_hang *hang)
{
    const struct rw_waits *waits = &hang->waits;
    uint32_t unseen = count_plight(hang, RW_UNSEEN), seen = waits->world_size - unseen;
    if (count_plight(hang, RW_WAITING) < seen || seen < 2 ||
        (unseen > 1 && unseen > VANISHED * waits->world_size) ||
        some_gpus_stand_still(hang->attempt->standings))
        return false;
    bool *held = rw_hang_set(hang), *suspects = rw_hang_set(hang);
    uint32_t largest = 0;
    for (uint32_t node = waits->world_size + 1; node < waits->graph.size; node++) {
        const struct rw_wait *wait = rw_wait_at(waits, node);
        if (!wait->needs_unseen || wait->elsewhere || wait->over || !wait->foremost)
            continue;
        held[node] = rw_add_awaited(hang, node, suspects);
        if (held[node] && (!largest || wait->waiters > rw_wait_at(waits, largest)->waiters))
            largest = node;
    }
    rw_graph_spread(&waits->graph, RW_UP, RW_FIRST, held);
    if (rw_hang_count(hang, held) < seen)
        return false;
    rw_report_vanished(hang, largest, suspects);
    return true;
}

/* Names the wait that comes nearest to a rank of which too little is known. */
static void report_dead_end(const struct rw_hang *hang)
{
    const struct rw_waits *waits = &hang->waits;
    uint32_t best = 0;
    int64_t best_score = 0;
    for (uint32_t node = waits->world_size + 1; node < waits->graph.size; node++) {
        const struct rw_wait *wait = rw_wait_at(waits, node);
        bool ends = false;
        for (const struct rw_edge *edge = NULL;
             (edge = rw_graph_next(&waits->graph, node, RW_DOWN, edge));)
            ends |= edge->ends[RW_DOWN] == waits->world_size ||
                    waits->ranks[edge->ends[RW_DOWN]].plight != RW_WAITING;
        int64_t score = ((int64_t)wait->foremost << 32) + wait->waiters;
        if (ends && score > best_score) {
            best = node;
            best_score = score;
        }
    }
    if (best)
        rw_hang_gap(hang, "hang_unclear", NULL,
                    rw_draft_text(hang->draft,
                                  "%s. The dumps do not show whether those waited for are at "
                                  "fault, or wait themselves.",
                                  rw_capital(rw_say_wait(hang, best))));
}

static void judge_waits(const struct rw_hang *hang, const bool *culprits, bool desync)
{
    const struct rw_waits *waits = &hang->waits;
    const Rw__Report *report = hang->draft->report;
    size_t said = report->n_findings + report->n_gaps;
    if (rw_hang_count(hang, culprits))
        blame(hang, culprits);
    if (desync)
        return;
    bool *explained = rw_hang_set(hang);
    for (uint32_t rank = 0; rank < waits->world_size; rank++)
        explained[rank] = waits->ranks[rank].plight != RW_WAITING ||
                          hang->attempt->standings->ranks[rank]->partial;
    explained[waits->world_size] = true;
    rw_graph_spread(&waits->graph, RW_UP, 0, explained);
    rw_untangle(hang, explained, report->n_findings + report->n_gaps > said);
    if (report->n_findings + report->n_gaps == said && !blame_unseen(hang))
        report_dead_end(hang);
}

static void report_unseen(const struct rw_hang *hang)
{
    const bool *missing = rw_with_plight(hang, RW_UNSEEN);
    if (rw_hang_count(hang, missing))
        rw_hang_gap(hang, "missing_ranks", missing,
                    rw_draft_text(hang->draft, "There is no dump of %s of %u.",
                                  rw_say_set(hang, missing).text, hang->waits.world_size));
    bool *partial = rw_hang_set(hang);
    for (uint32_t rank = 0; rank < hang->waits.world_size; rank++)
        partial[rank] = !missing[rank] && hang->attempt->standings->ranks[rank]->partial;
    if (rw_hang_count(hang, partial))
        rw_hang_gap(hang, "partial_dumps", partial,
                    rw_draft_text(hang->draft,
                                  "The dumps do not show all that %s may be waiting in: a file is "
                                  "cut off or has no entries, or the recorder's buffer was too "
                                  "small (TORCH_FR_BUFFER_SIZE).",
                                  rw_say_set(hang, partial).text));
}

static void judge(struct rw_hang *hang)
{
    const Rw__Report *report = hang->draft->report;
    size_t said = report->n_findings + report->n_gaps;
    bool *in_desync = rw_hang_set(hang);
    bool desync = rw_report_desyncs(hang, in_desync);
    const bool *culprits = find_culprits(hang, in_desync);
    const bool *out_of_step = find_out_of_step(hang, culprits);
    uint32_t seen = hang->waits.world_size - count_plight(hang, RW_UNSEEN);
    uint32_t older = rw_hang_count(hang, out_of_step);

    if (older <= OUT_OF_STEP * seen && count_plight(hang, RW_WAITING)) {
        if (!waits_are_brief(hang))
            judge_waits(hang, culprits, desync);
        else if (!desync)
            rw_hang_gap(
                hang, "hang_unclear", NULL,
                rw_draft_text(hang->draft,
                              "No rank had been waiting for %s when its file was written, "
                              "which is too short to tell a hang from a job that is moving.",
                              rw_say_seconds(rw_seconds(BRIEF_NS)).text));
    }
    if (older && !desync)
        report_out_of_step(hang, out_of_step);
    report_unseen(hang);
    if (report->n_findings + report->n_gaps == said)
        rw_hang_gap(hang, "dumps_only", NULL,
                    rw_draft_text(hang->draft,
                                  "The dumps of %u rank%s show no hang and no desync, and say "
                                  "nothing of speed.",
                                  seen, rw_plural(seen)));
}

void rw_judge_dumps(const struct rw_attempt *attempt, struct rw_draft *draft)
{
    struct rw_hang hang = {.attempt = attempt, .draft = draft};
    size_t first = draft->report->n_findings;
    rw_waits_build(&hang.waits, attempt->standings);
    judge(&hang);
    rw_list_waits(&hang, first);
    rw_waits_clear(&hang.waits);
}
