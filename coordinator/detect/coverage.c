#include "coverage.h"

#include "bounds.h"
#include "detector.h"
#include "words.h"

#include <inttypes.h>
#include <string.h>

/* With less of the run in steps, a report says so. */
#define MOSTLY_JUDGED 0.5

/* A job with more loops than this is a series of different programs. */
#define FEW_LOOPS 4

#define FEWEST_STEPS (RW_WARM_UP_STEPS + RW_FEWEST_SLICES)

/* Losing less than this share of a rank's time cannot hide a finding. */
#define HARMLESS_LOSS 0.25

bool rw_gap_is_warning(const char *kind)
{
    static const char *const kinds[] = {"foreign_mpi", "no_capture", "no_ranks", "missing_ranks"};
    for (size_t i = 0; i < RW_COUNT_OF(kinds); i++)
        if (strcmp(kind, kinds[i]) == 0)
            return true;
    return false;
}

static bool command_has(const struct rw_model *model, const char *word)
{
    const char *command = model->command ? model->command : "";
    size_t length = strlen(word);
    for (const char *at = command; (at = strstr(at, word)); at++)
        if ((at == command || strchr(" /'", at[-1])) && at[length] == ' ')
            return true;
    return false;
}

static char *needs_of_hosts(const struct rw_model *model, struct rw_draft *draft)
{
    if (command_has(model, "srun") && !command_has(model, "exec"))
        return rw_draft_text(draft, "srun needs `rankwatch exec --` before the program");
    if (!model->job)
        return rw_draft_text(draft, "a host lacks rankwatch or cannot reach the coordinator");
    if (!*model->prefix && *model->source)
        return rw_draft_text(draft, "a host lacks rankwatch, cannot reach the coordinator, or "
                                    "takes itself for another job (see --job)");
    return rw_draft_text(draft,
                         "a host lacks rankwatch at %s, or cannot reach the coordinator at %s",
                         model->prefix, model->coordinator);
}

void rw_coverage_job(const struct rw_model *model, struct rw_draft *draft)
{
    const char *foreign = model->notices[RW_NOTICE_FOREIGN_MPI];
    const char *failure = model->notices[RW_NOTICE_NO_CAPTURE];
    for (size_t i = 0; i < model->import_gaps.count; i++) {
        const struct rw_import_gap *gap = &model->import_gaps.items[i];
        rw_draft_gap(draft, rw_draft_text(draft, "%s", gap->kind), gap->limits_verdict,
                     rw_draft_text(draft, "%s", gap->text));
    }
    if (foreign)
        rw_draft_gap(
            draft, "foreign_mpi", true,
            rw_draft_text(draft, "The job uses %s, and only Open MPI can be watched.", foreign));
    if (failure)
        rw_draft_gap(draft, "no_capture", true,
                     rw_draft_text(draft, "Capture could not start in a rank: %s.", failure));
    if (model->attempts.count == 0 && model->ended && !foreign && !failure && !model->imported)
        rw_draft_gap(
            draft, "no_ranks", true,
            rw_draft_text(
                draft,
                "No rank was seen. Either the job never started Open MPI or PyTorch, or it "
                "replaced LD_PRELOAD or PYTHONPATH, or %s.",
                needs_of_hosts(model, draft)));
    for (size_t i = 0; i < model->reductions.count; i++)
        rw_draft_gap(draft, "reduced_capture", false,
                     rw_draft_text(draft, "%s", model->reductions.items[i]));
    if (!model->ended)
        rw_draft_gap(draft, "journal_unfinished", false,
                     rw_draft_text(draft, "The journal stops before the job's end: the job is "
                                          "still running, or rankwatch was killed."));
    if (model->malformed)
        rw_draft_gap(draft, "malformed", false,
                     rw_draft_text(draft,
                                   "%" PRIu64 " batches could not be decoded in full: they are "
                                   "damaged, or past a limit on their size or on ranks.",
                                   model->malformed));
    if (model->refused)
        rw_draft_gap(draft, "refused", true,
                     rw_draft_text(draft,
                                   "%" PRIu64 " processes were left out: they reported after their "
                                   "launch had ended, or past the limit on launches.",
                                   model->refused));
    if (model->doubted)
        rw_draft_gap(draft, "refused", true,
                     rw_draft_text(draft,
                                   "%" PRIu64 " processes were left out: they claim more than %d "
                                   "ranks in all, and fewer than one in %d of those has reported.",
                                   model->doubted, RW_RANKS_ON_TRUST, RW_RANKS_PER_WITNESS));
    for (size_t i = 0; i < model->agents.count; i++) {
        const struct rw_agent *agent = model->agents.items[i];
        if (agent->jumps)
            rw_draft_gap(draft, "clock_jump", false,
                         rw_draft_text(draft,
                                       "The clock of %s jumped %u time%s; the steps around a jump "
                                       "are not judged.",
                                       agent->host, agent->jumps, rw_plural(agent->jumps)));
    }
}

static bool is_missing(const struct rw_rank *rank)
{
    return !rank;
}

static bool has_untimed_calls(const struct rw_rank *rank)
{
    return rank && rank->untimed_calls;
}

static bool lost_events(const struct rw_rank *rank)
{
    return rank && (rank->dropped || rank->lost);
}

static bool overwrote_rings(const struct rw_rank *rank)
{
    return rank && rank->overwrites;
}

static bool ended_early(const struct rw_rank *rank)
{
    return rank && rank->ended && !rank->finalized && !lost_events(rank);
}

static struct rw_words ranks_of(const Rw__Gap *gap)
{
    return rw_say_ranks(gap->ranks, gap->n_ranks);
}

static bool much_is_unjudged(const struct rw_attempt *attempt, const struct rw_rank *rank)
{
    return (double)rank->total_ns[RW_UNATTRIBUTED] >
           HARMLESS_LOSS * (double)(attempt->end_ns - attempt->begin_ns);
}

static void describe_untimed(const struct rw_attempt *attempt, Rw__Gap *gap, struct rw_draft *draft)
{
    uint64_t calls = 0;
    gap->limits_verdict = false;
    for (size_t i = 0; i < gap->n_ranks; i++) {
        calls += attempt->ranks[gap->ranks[i]]->untimed_calls;
        gap->limits_verdict |= much_is_unjudged(attempt, attempt->ranks[gap->ranks[i]]);
    }
    gap->description = rw_draft_text(draft,
                                     "NCCL gave no sound times for %" PRIu64 " call%s of %s. The "
                                     "time around them is not judged.",
                                     calls, rw_plural(calls), ranks_of(gap).text);
}

static void describe_loss(const struct rw_attempt *attempt, Rw__Gap *gap, bool imported,
                          struct rw_draft *draft)
{
    uint64_t dropped = 0, lost = 0;
    gap->limits_verdict = false;
    for (size_t i = 0; i < gap->n_ranks; i++) {
        const struct rw_rank *rank = attempt->ranks[gap->ranks[i]];
        dropped += rank->dropped;
        lost += rank->lost;
        /* A rank's time begins with the first of its events that came. */
        gap->limits_verdict |=
            much_is_unjudged(attempt, rank) ||
            (!imported && (double)rank->lost > HARMLESS_LOSS * (double)(rank->events + rank->lost));
    }
    if (imported) {
        gap->description = rw_draft_text(
            draft,
            "The files of %s lack %" PRIu64 " collective%s that other ranks have. The time around "
            "each is not judged.",
            ranks_of(gap).text, dropped + lost, rw_plural(dropped + lost));
        return;
    }
    gap->description = rw_draft_text(
        draft,
        "Events of %s were lost: %" PRIu64 " to full rings (see --ring-events) and %" PRIu64
        " on the way to the report. The time around them is not judged.",
        ranks_of(gap).text, dropped, lost);
}

static void describe_early_end(const struct rw_attempt *attempt, Rw__Gap *gap,
                               struct rw_draft *draft)
{
    Rw__Gap outside = RW__GAP__INIT;
    for (size_t i = 0; i < gap->n_ranks; i++)
        if (attempt->ranks[gap->ranks[i]]->open_op == RW_OP_NONE)
            RW_APPEND(draft, &outside, ranks, gap->ranks[i]);
    const char *where = outside.n_ranks == gap->n_ranks ? ""
                        : outside.n_ranks == 0          ? ", each inside a call"
                                               : rw_draft_text(draft, "; all but %s inside a call",
                                                               ranks_of(&outside).text);
    gap->description = rw_draft_text(draft,
                                     "The job was cut short: %s ended without MPI_Finalize or a "
                                     "normal exit%s. Only the time before is judged.",
                                     ranks_of(gap).text, where);
}

static void cover_ranks(const struct rw_model *model, const struct rw_attempt *attempt,
                        struct rw_draft *draft)
{
    Rw__Gap *gap =
        attempt->gathered ? rw_gap_of_ranks(attempt, "missing_ranks", is_missing, draft) : NULL;
    if (gap && model->imported)
        gap->description = rw_draft_text(draft, "The files hold nothing of %s of %u.",
                                         ranks_of(gap).text, attempt->world_size);
    else if (gap)
        gap->description =
            rw_draft_text(draft, "Nothing was heard from %s of %u. The likely cause is that %s.",
                          ranks_of(gap).text, attempt->world_size,
                          model->notices[RW_NOTICE_NO_CAPTURE] ? "capture could not start there"
                                                               : needs_of_hosts(model, draft));
    if ((gap = rw_gap_of_ranks(attempt, "lost_events", lost_events, draft)))
        describe_loss(attempt, gap, model->imported, draft);
    if (model->imported) /* other tools' files can end anywhere in a job */
        return;
    if ((gap = rw_gap_of_ranks(attempt, "untimed_calls", has_untimed_calls, draft)))
        describe_untimed(attempt, gap, draft);
    if ((gap = rw_gap_of_ranks(attempt, "ring_damaged", overwrote_rings, draft)))
        gap->description = rw_draft_text(
            draft,
            "The rings of %s held junk, as after a stray write in the job's memory. The events "
            "that it destroyed cannot be counted, and the time around them is not judged.",
            ranks_of(gap).text);
    if (model->ended && (gap = rw_gap_of_ranks(attempt, "silent_ranks", rw_fell_silent, draft)))
        gap->description = rw_draft_text(
            draft,
            "Reports from %s stopped early: an agent died or lost the coordinator. Later "
            "events cannot be counted.%s",
            ranks_of(gap).text,
            command_has(model, "srun") ? " When Slurm kills a step, it kills the agents in it."
                                       : "");
    if ((gap = rw_gap_of_ranks(attempt, "unfinished_ranks", ended_early, draft)))
        describe_early_end(attempt, gap, draft);
}

static void cover_steps(const struct rw_attempt *attempt, struct rw_draft *draft)
{
    const struct rw_steps *steps = &attempt->steps;
    double judged =
        (double)attempt->window.total_ns / (double)rw_max(1, attempt->end_ns - attempt->begin_ns);
    /* A long start-up is no reason for doubt; a long stretch after the first step is. */
    bool doubtful = (double)attempt->window.total_ns <
                    MOSTLY_JUDGED * (double)(attempt->end_ns - attempt->first_cut_ns);
    uint64_t count = rw_steps_seen(steps);
    bool bounded = attempt->settings.bounded;
    if (rw_is_too_sparse(attempt))
        rw_draft_gap(draft, "too_few_ranks", true,
                     rw_draft_text(draft,
                                   "Steps are not judged: in a job of more than %d ranks, that "
                                   "takes one in %d of the further ones.",
                                   RW_COMPARED_RANKS_ON_TRUST, RW_RANKS_PER_WITNESS));
    else if (count == 0 && !(bounded && steps->count))
        rw_draft_gap(draft, "no_steps", true,
                     rw_draft_text(draft, "The calls do not repeat, so there are no steps in "
                                          "which to compare the ranks."));
    else if (attempt->window.total < RW_FEWEST_SLICES && attempt->device_timed &&
             count >= FEWEST_STEPS)
        rw_draft_gap(
            draft, "too_short", true,
            rw_draft_text(draft,
                          "The run has %" PRIu64
                          " steps, but too few of them take 4 ms on the host. A host that runs "
                          "ahead of its GPU must wait for it 8 times before ranks are judged.",
                          count));
    else if (attempt->window.total < RW_FEWEST_SLICES)
        rw_draft_gap(
            draft, "too_short", true,
            rw_draft_text(draft,
                          "The run has %" PRIu64 " step%s in %s, too little to judge. It "
                          "takes 8 steps and 40 ms.",
                          count, rw_plural(count),
                          rw_say_seconds(1e-9 * rw_steps_typical_ns(steps) * (double)count).text));
    else if (!bounded &&
             (doubtful || steps->loops > FEW_LOOPS || (judged < MOSTLY_JUDGED && !steps->marked)))
        rw_draft_gap(
            draft, "partly_judged", doubtful,
            rw_draft_text(draft,
                          "Only %.0f%% of the run is in repeating steps, in %u loop%s. The "
                          "rest is in the totals, and is not judged.",
                          100 * judged, steps->loops, rw_plural(steps->loops)));
}

static void cover_unattributed(const struct rw_attempt *attempt, bool imported,
                               struct rw_draft *draft)
{
    double unattributed_ns = 0, total_ns = 0;
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        const struct rw_rank *rank = attempt->ranks[i];
        if (!rank || lost_events(rank))
            return; /* which has a gap of its own */
        unattributed_ns += (double)rank->total_ns[RW_UNATTRIBUTED];
        for (int use = RW_COMPUTE; use <= RW_UNATTRIBUTED; use++)
            total_ns += (double)rank->total_ns[use];
    }
    if (unattributed_ns > HARMLESS_LOSS * total_ns)
        rw_draft_gap(
            draft, "unattributed", unattributed_ns > MOSTLY_JUDGED * total_ns,
            rw_draft_text(draft,
                          "For %.0f%% of the ranks' time, waiting cannot be told from transfer: it "
                          "is in calls that are not matched, such as %s.",
                          100 * unattributed_ns / total_ns,
                          imported ? "those with ranks that have no file"
                                   : "one-sided and file calls"));
}

static void cover_regions(const struct rw_attempt *attempt, struct rw_draft *draft)
{
    const struct rw_node *compiled = NULL;
    for (size_t i = attempt->profile.nodes.count; i-- > 0;)
        if (attempt->profile.nodes.items[i]->flags & RW_NAME_COMPILED)
            compiled = attempt->profile.nodes.items[i];
    if (compiled)
        rw_draft_gap(draft, "compiled", false,
                     rw_draft_text(draft, "Each compiled region, such as %s, counts as one layer.",
                                   compiled->text));
    if (attempt->profile.unlisted + attempt->tensors.unlisted)
        rw_draft_gap(
            draft, "unlisted", false,
            rw_draft_text(
                draft,
                "%" PRIu64
                " regions and readings are not in the tables: those are full, or a name was lost.",
                attempt->profile.unlisted + attempt->tensors.unlisted));
}

static void cover_matches(const struct rw_matcher *matcher, struct rw_draft *draft)
{
    if (!matcher->incomplete && !matcher->broken)
        return;
    const char *unended =
        !matcher->incomplete
            ? ""
            : rw_draft_text(draft, "%" PRIu64 " %s not seen to end on all ranks",
                            matcher->incomplete, matcher->incomplete == 1 ? "was" : "were");
    const char *disputed =
        !matcher->broken
            ? ""
            : rw_draft_text(draft, "for %" PRIu64 " the ranks disagree on kind, size or time",
                            matcher->broken);
    rw_draft_gap(
        draft, "unmatched", matcher->incomplete + matcher->broken > matcher->matched,
        rw_draft_text(draft,
                      "Beside %" PRIu64
                      " matched operations, %s%s%s. The tables have only the matched ones.",
                      matcher->matched, unended, *unended && *disputed ? ", and " : "", disputed));
}

void rw_coverage_attempt(const struct rw_model *model, const struct rw_attempt *attempt,
                         struct rw_draft *draft)
{
    if (rw_is_untimed(attempt)) /* the hang detector gives its gaps */
        return;
    cover_ranks(model, attempt, draft);
    cover_steps(attempt, draft);
    cover_unattributed(attempt, model->imported, draft);
    cover_regions(attempt, draft);
    cover_matches(&attempt->matcher, draft);
    if (attempt->traffic.unlisted_calls)
        rw_draft_gap(draft, "unlisted", false,
                     rw_draft_text(draft,
                                   "%" PRIu64 " operations are not in the tables, which are full.",
                                   attempt->traffic.unlisted_calls));
}
