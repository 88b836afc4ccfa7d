/* Collectives on which the ranks disagreed, and which all of them got past. */
#include "hang_live.h"

/* Groups, of which each has its first told. */
#define MAX_DISPUTES 8

struct rw_dispute {
    struct rw_act usual;   /* as the first rank to report it had it */
    uint64_t key;          /* of its match */
    int64_t end_ns;        /* 0 until all its ranks have attended */
    struct rw_map dissent; /* by rank, to struct rw_act */
    bool settled;
};

static bool dissents(const struct rw_call *call)
{
    const struct rw_match *match = call->match;
    const struct rw_op_info *op = &rw_ops[match->op];
    if (op->sync == RW_SYNC_MESSAGE)
        return false;
    /* In PyTorch these two are one call. */
    bool exchange = (match->nonblocking || match->under_way || match->enqueued) &&
                    (call->op == RW_OP_ALLTOALL || call->op == RW_OP_ALLTOALLV) &&
                    (match->op == RW_OP_ALLTOALL || match->op == RW_OP_ALLTOALLV);
    bool equal_sizes = (op->size_rule == RW_SIZE_SAME || op->size_rule == RW_SIZE_EQUAL_PART) &&
                       !(match->group->flags & RW_GROUP_INTER) && !match->enqueued &&
                       match->first_bytes < UINT32_MAX;
    return !exchange &&
           (call->op != match->op || (equal_sizes && call->bytes != match->first_bytes));
}

static void note(struct rw_disputes *disputes, int32_t rank, const struct rw_call *call)
{
    const struct rw_match *match = call->match;
    struct rw_dispute *dispute = NULL;
    for (size_t i = 0; i < disputes->list.count; i++)
        if (disputes->list.items[i]->usual.team == match->group->id)
            dispute = disputes->list.items[i];
    if (!dispute && dissents(call) && disputes->list.count < MAX_DISPUTES) {
        dispute = rw_calloc(1, sizeof(*dispute));
        dispute->usual = (struct rw_act){.team = match->group->id,
                                         .bytes = match->first_bytes,
                                         .seq = match->seq,
                                         .peer = RW_NO_PEER,
                                         .op = match->op};
        dispute->key = match->key;
        RW_PUSH(disputes->list, dispute);
    }
    if (!dispute || dispute->key != match->key || dispute->settled)
        return;
    if (match->attended == match->size)
        dispute->end_ns = match->last_exit_ns;
    if (dissents(call) && !rw_map_get(&dispute->dissent, rank)) {
        struct rw_act *act = rw_calloc(1, sizeof(*act));
        *act = dispute->usual;
        act->op = call->op;
        act->bytes = call->bytes;
        rw_map_put(&dispute->dissent, rank, act);
    }
}

void rw_disputes_note(struct rw_disputes *disputes, const struct rw_passage *passage)
{
    for (size_t i = 0; i < passage->count; i++)
        if (RW_UNLIKELY(passage->operations[i].match && passage->operations[i].match->broken))
            note(disputes, passage->rank->rank, &passage->operations[i]);
}

static void report(const struct rw_dispute *dispute, const struct rw_tracker *tracker,
                   struct rw_draft *draft)
{
    const struct rw_team *team = rw_map_get(&tracker->teams, dispute->usual.team);
    struct rw_standings *standings = rw_standings_create(tracker->world_size);
    const struct rw_party *party = team ? rw_party_of(standings, team) : NULL;
    for (uint32_t seat = 0; party && seat < party->size; seat++) {
        int32_t rank = party->members[seat];
        const struct rw_act *act = rw_map_get(&dispute->dissent, rank);
        standings->ranks[rank] = rw_calloc(1, sizeof(struct rw_standing));
        struct rw_operation operation =
            rw_operation_of(standings, team, act ? act : &dispute->usual);
        operation.progress = RW_PROGRESS_FINISHED;
        rw_standings_add(standings, rank, party, operation);
    }
    struct rw_hang hang = {.attempt = tracker->attempt, .draft = draft};
    rw_waits_build(&hang.waits, standings);
    if (rw_report_desyncs(&hang, rw_hang_set(&hang))) {
        Rw__Finding *finding = draft->report->findings[draft->report->n_findings - 1];
        finding->description =
            rw_draft_text(draft, "%s The call returned on all ranks, so its result may be wrong.",
                          finding->description);
    }
    rw_waits_clear(&hang.waits);
    rw_standings_destroy(standings);
}

bool rw_disputes_settle(struct rw_disputes *disputes, const struct rw_tracker *tracker,
                        struct rw_draft *draft)
{
    size_t before = draft->report->n_findings;
    for (size_t i = 0; i < disputes->list.count; i++) {
        struct rw_dispute *dispute = disputes->list.items[i];
        if (dispute->settled || !dispute->end_ns ||
            tracker->attempt->accounted_ns <= dispute->end_ns)
            continue;
        report(dispute, tracker, draft);
        dispute->settled = true;
        rw_map_clear(&dispute->dissent, free);
    }
    return draft->report->n_findings > before;
}

void rw_disputes_clear(struct rw_disputes *disputes)
{
    for (size_t i = 0; i < disputes->list.count; i++) {
        rw_map_clear(&disputes->list.items[i]->dissent, free);
        free(disputes->list.items[i]);
    }
    free(disputes->list.items);
}
