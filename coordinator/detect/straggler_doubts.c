/* Says why a rank that the job seems to wait for is not blamed. */
#include "straggler.h"

#include "stats.h"
#include "words.h"

#include <float.h>
#include <inttypes.h>

/* A doubt is told if it held for this share of the run. */
#define DOUBTED 0.25

/* Of the run: ranks whose totals of work differ by this much are not called healthy. */
#define UNEVEN 0.12

/* Of the run, as work. */
#define NEVER_WAITS 0.95

static void report_doubt(const struct rw_straggler *state, const struct rw_attempt *attempt,
                         const bool *named, enum rw_doubt doubt, struct rw_draft *draft)
{
    static const char *const kinds[] = {"no_peer", "polling", "shared_cores", "noise", "root"};
    static const char *const reasons[] = {
        "No other rank has the same part in the calls, so more work cannot be told from a slower "
        "machine.",
        "The others poll with pauses in between, and a pause cannot be told from work.",
        "The ranks have too few cores, so the order in which they get one may be all there is.",
        "The extra time varies too much from step to step to be sure.",
        "The extra work comes before a call that it is the root of, and no other rank has such "
        "work."};
    Rw__Gap *gap = NULL;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        const struct rw_suspect *suspect = &state->suspects[rank];
        if (suspect->doubted_ns[doubt] <= DOUBTED * (double)attempt->window.total_ns || named[rank])
            continue;
        if (!gap)
            gap = rw_draft_gap(draft, kinds[doubt], true, NULL);
        RW_APPEND(draft, gap, ranks, (int32_t)rank);
    }
    if (gap)
        gap->description = rw_draft_text(
            draft, "%s seems to wait for %s, which %s not blamed. %s",
            2 * gap->n_ranks > attempt->world_size ? "At one time or another the job" : "The job",
            rw_say_ranks(gap->ranks, gap->n_ranks).text, gap->n_ranks == 1 ? "is" : "are",
            reasons[doubt]);
}

/* For what no test has explained. */
static void report_unevenness(const struct rw_straggler *state, const struct rw_attempt *attempt,
                              struct rw_draft *draft)
{
    double *shares = rw_calloc(attempt->world_size, sizeof(*shares)),
           least_ns = ((double)attempt->window.total_ns - state->chores_ns) / 2;
    size_t known = 0, alone = 0;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        alone += state->suspects[rank].alone;
        if (state->suspects[rank].seen_ns > least_ns)
            shares[known++] = state->suspects[rank].work_ns / state->suspects[rank].seen_ns;
    }
    double most = known ? rw_select(shares, known, known - 1) : 0;
    double little = known ? rw_select(shares, known, (known - 1) / 4) : 0;
    /* A server has less to do than its workers by design. Workers that never wait for one another
     * could differ in speed unseen. */
    for (uint32_t rank = 0;
         alone == 1 && known > 2 && most < NEVER_WAITS && rank < attempt->world_size; rank++)
        if (state->suspects[rank].alone &&
            state->suspects[rank].work_ns <=
                little * state->suspects[rank].seen_ns * (1 + DBL_EPSILON))
            little = rw_select(shares, known, 1 + (known - 2) / 4);
    free(shares);
    if (most - little < UNEVEN || attempt->window.total < RW_FEWEST_SLICES)
        return;

    Rw__Gap *gap = rw_draft_gap(draft, "uneven", true, NULL);
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        const struct rw_suspect *suspect = &state->suspects[rank];
        if (suspect->seen_ns > least_ns &&
            suspect->work_ns / suspect->seen_ns > most - (most - little) / 3)
            RW_APPEND(draft, gap, ranks, (int32_t)rank);
    }
    gap->description =
        rw_draft_text(draft,
                      "The work is uneven: %.0f%% of the time on %s, and %.0f%% on others. No rank "
                      "is blamed, as none is seen to hold its peers up step after step; a "
                      "checkpoint, a long stage or uneven batches look like this.",
                      100 * most, rw_say_ranks(gap->ranks, gap->n_ranks).text, 100 * little);
}

static void report_brief(const struct rw_straggler *state, const bool *named,
                         struct rw_draft *draft)
{
    Rw__Gap *gap = NULL;
    for (uint32_t rank = 0; rank < state->world_size; rank++) {
        if (named[rank] || !state->suspects[rank].brief_step)
            continue;
        if (!gap)
            gap = rw_draft_gap(draft, "brief_straggler", false, NULL);
        RW_APPEND(draft, gap, ranks, (int32_t)rank);
    }
    if (gap)
        gap->description = rw_draft_text(draft,
                                         "For a few steps, such as from step %" PRIu64
                                         " on, the job waited for %s. That is too short to blame.",
                                         state->suspects[gap->ranks[0]].brief_step,
                                         rw_say_ranks(gap->ranks, gap->n_ranks).text);
}

void rw_straggler_doubts(const struct rw_straggler *state, const struct rw_attempt *attempt,
                         const bool *named, bool explained, struct rw_draft *draft)
{
    size_t gaps = draft->report->n_gaps;
    for (int doubt = 0; doubt < RW_DOUBT_COUNT; doubt++)
        report_doubt(state, attempt, named, doubt, draft);
    if (!explained && draft->report->n_gaps == gaps)
        report_unevenness(state, attempt, draft);
    report_brief(state, named, draft);
    if (attempt->world_size == 1)
        rw_draft_gap(
            draft, "not_compared", true,
            rw_draft_text(draft, "The job has one rank, so there is none to compare it with."));
    else if (2 * state->compared < state->looks)
        rw_draft_gap(draft, "not_compared", true,
                     rw_draft_text(draft, "For most of the run there were no two ranks to compare "
                                          "that make the same calls and were both seen."));
}
