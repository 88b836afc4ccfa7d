#include "present.h"

#include "chunk.h"
#include "detector.h"
#include "peers.h"

#include <math.h>

/* The figures are of the latest slices: those of this long, but enough of them for a median. */
#define RECENT_NS (5 * RW_SECOND)
#define FEWEST_RECENT 5

/* Agents report five times a second, and the analysis waits up to 5 s for a late one. */
#define SILENT_NS (3 * RW_SECOND)
#define STALLED_NS (3 * RW_SECOND)
#define STALLED_STEPS 3

/* Of one rank, which has one for each thread and a queue for each GPU. */
#define MAX_OPEN_CALLS 4096

/* They keep a snapshot to a few megabytes. */
#define MAX_RANKS 65536
#define MAX_CALLS 256

/* A rank's oldest call in flight. */
struct doing {
    int64_t heard_ns;
    int64_t open_ns;
    uint64_t key; /* the same for the ranks that are shown together */
    const struct rw_series *series;
    int32_t peer;
    uint8_t op;
};

struct present {
    int64_t now_ns;
    struct doing ranks[]; /* by world rank */
};

static void *create(const struct rw_attempt *attempt)
{
    return rw_calloc(1, sizeof(struct present) + attempt->world_size * sizeof(struct doing));
}

static void note_call(struct doing *doing, const struct rw_attempt *attempt,
                      const Rw__Process *process, const struct rw_event *event)
{
    const struct rw_group *group = NULL;
    for (size_t i = 0; i < process->n_groups && !group; i++)
        if (process->groups[i]->index == event->group)
            group = rw_map_get(&attempt->traffic.groups, process->groups[i]->id);
    bool message = rw_ops[event->op].sync == RW_SYNC_MESSAGE;
    doing->op = event->op;
    doing->open_ns = (int64_t)(event->end - event->begin);
    doing->series = group ? group->series : NULL;
    doing->peer = !message ? RW_NO_PEER : group ? rw_group_rank(group, event->peer) : event->peer;
    doing->key = rw_mix(rw_mix(group ? group->id : 0, event->op),
                        message ? (uint32_t)doing->peer : event->seq);
}

static void arrived(void *state, const struct rw_attempt *attempt, const struct rw_arrival *arrival)
{
    struct doing *doing = &((struct present *)state)->ranks[arrival->rank->rank];
    *doing = (struct doing){.heard_ns = arrival->placement->received_ns};
    const Rw__Chunk *chunk = arrival->process->in_flight;
    if (!chunk || !chunk->count || chunk->count > MAX_OPEN_CALLS)
        return;
    struct rw_event *events = rw_calloc(chunk->count, sizeof(*events)), *oldest = NULL;
    for (int i = rw_chunk_decode(chunk, events); i-- > 0;)
        if (events[i].op != RW_OP_NONE && events[i].op < RW_OP_COUNT &&
            (!oldest || events[i].begin <= oldest->begin))
            oldest = &events[i];
    if (oldest)
        note_call(doing, attempt, arrival->process, oldest);
    free(events);
}

static bool tick(void *state, const struct rw_attempt *attempt, const struct rw_model *model)
{
    (void)attempt;
    ((struct present *)state)->now_ns = model->now_ns;
    return false;
}

static size_t count_recent(const struct rw_window *window)
{
    size_t count = 0;
    for (double ns = 0; count < window->count && (count < FEWEST_RECENT || ns < RECENT_NS); count++)
        ns += rw_slice_ns(&window->slices[window->count - 1 - count]);
    return count;
}

static void report_steps(const struct present *present, const struct rw_attempt *attempt,
                         const struct rw_slice *slices, size_t count, Rw__LiveReport *live)
{
    if (rw_steps_seen(&attempt->steps))
        RW_SET(live, steps, rw_steps_seen(&attempt->steps));
    double ns = 0;
    for (size_t i = 0; i < count; i++) {
        RW_SET(live, recent_steps, live->recent_steps + slices[i].steps);
        ns += rw_slice_ns(&slices[i]);
    }
    if (!live->recent_steps)
        return;
    RW_SET(live, step_s, rw_seconds(ns / (double)live->recent_steps));
    double since_ns = (double)(present->now_ns - attempt->last_cut.time_ns);
    RW_SET(live, bounded, attempt->measured.to_ns < INT64_MAX);
    if (!attempt->finished && !live->bounded &&
        since_ns > STALLED_NS + STALLED_STEPS * live->step_s * RW_SECOND)
        RW_SET(live, stalled_s, rw_seconds(since_ns));
}

static void report_shares(const struct rw_peers *peers, Rw__LiveRank *out)
{
    double ns[RW_UNATTRIBUTED + 1] = {0}, total_ns = 0;
    for (size_t i = 0; i < peers->slice_count; i++) {
        const struct rw_cell *cell = &peers->slices[i].cells[out->rank];
        for (int use = 0; cell->valid && use <= RW_UNATTRIBUTED; use++) {
            ns[use] += cell->ns[use];
            total_ns += cell->ns[use];
        }
    }
    if (total_ns <= 0)
        return;
    RW_SET(out, compute, ns[RW_COMPUTE] / total_ns);
    if (ns[RW_WAIT] + ns[RW_TRANSFER] > 0 || ns[RW_UNATTRIBUTED] == 0) {
        RW_SET(out, wait, ns[RW_WAIT] / total_ns);
        RW_SET(out, transfer, ns[RW_TRANSFER] / total_ns);
    }
}

/* As for a straggler, time between polls may be waiting, and does not count against a rank. */
static double excess_of(struct rw_peers *peers, size_t member)
{
    double lead = rw_peers_lead(peers, RW_WORK, member);
    return lead > 0 ? fmax(0, lead - fmax(0, rw_peers_lead(peers, RW_POLLING, member))) : lead;
}

/* `rows` is by world rank. */
static void report_roles(const struct rw_attempt *attempt, const struct rw_slice *slices,
                         size_t slice_count, Rw__LiveRank **rows, Rw__LiveReport *live)
{
    /* Roles show best over the whole window. */
    struct rw_role_member *members = rw_calloc(attempt->world_size, sizeof(*members));
    size_t count = rw_roles_assign(attempt, attempt->window.slices, attempt->window.count, members);
    for (size_t first = 0, end; first < count; first = end) {
        end = rw_role_end(members, count, first);
        struct rw_peers peers = {.slices = slices,
                                 .slice_count = slice_count,
                                 .members = members + first,
                                 .count = end - first};
        for (size_t i = 0; i < peers.count; i++) {
            Rw__LiveRank *out = rows[peers.members[i].rank];
            if (!out)
                continue;
            RW_SET(out, role, members[first].rank);
            report_shares(&peers, out);
            double excess = excess_of(&peers, i);
            if (!isnan(excess))
                RW_SET(out, excess, excess);
        }
        rw_peers_clear(&peers);
    }
    free(members);
    /* So far a role goes by its lowest rank. */
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        Rw__LiveRank *out = rows[rank];
        if (out && out->has_role)
            out->role =
                out->role == rank || !rows[out->role] ? live->roles++ : rows[out->role]->role;
    }
    live->has_roles = true;
}

static int compare_ranks(const void *left, const void *right)
{
    const Rw__LiveRank *a = *(Rw__LiveRank *const *)left, *b = *(Rw__LiveRank *const *)right;
    if (a->has_excess != b->has_excess)
        return a->has_excess ? -1 : 1;
    if (a->excess != b->excess)
        return a->excess > b->excess ? -1 : 1;
    return a->rank - b->rank;
}

static int compare_calls(const void *left, const void *right)
{
    const Rw__LiveCall *a = *(Rw__LiveCall *const *)left, *b = *(Rw__LiveCall *const *)right;
    if (a->open_s != b->open_s)
        return a->open_s > b->open_s ? -1 : 1;
    return a->ranks[0] - b->ranks[0];
}

static void report_call(const struct doing *doing, Rw__LiveRank *rank, struct rw_map *calls,
                        struct rw_draft *draft)
{
    Rw__LiveCall *call = rw_map_get(calls, doing->key);
    if (!call) {
        call = rw_draft_message(draft, &rw__live_call__descriptor);
        call->op = rw_draft_text(draft, "%s", rw_ops[doing->op].name);
        if (doing->series)
            call->group = rw_draft_text(draft, "%s", doing->series->label);
        if (doing->series && rw_ops[doing->op].sync != RW_SYNC_MESSAGE)
            RW_SET(call, group_size, doing->series->size);
        if (doing->peer >= 0)
            RW_SET(call, peer, doing->peer);
        rw_map_put(calls, doing->key, call);
        RW_APPEND(draft, draft->report->live, calls, call);
    }
    rank->op = call->op;
    RW_SET(rank, open_s, rw_seconds((double)doing->open_ns));
    call->open_s = fmax(call->open_s, rank->open_s);
    RW_APPEND(draft, call, ranks, rank->rank);
}

static void report_ranks(const struct present *present, const struct rw_attempt *attempt,
                         Rw__LiveRank **rows, struct rw_draft *draft)
{
    struct rw_map calls = {0};
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        const struct rw_rank *rank = attempt->ranks[i];
        const struct doing *doing = &present->ranks[i];
        if (!rank)
            continue;
        Rw__LiveRank *out = rows[i] = rw_draft_message(draft, &rw__live_rank__descriptor);
        out->rank = rank->rank;
        out->host = rw_draft_text(draft, "%s", rank->host);
        if (rank->ended)
            RW_SET(out, ended, true);
        else if (present->now_ns - doing->heard_ns > SILENT_NS)
            RW_SET(out, silent_s, rw_seconds((double)(present->now_ns - doing->heard_ns)));
        else if (doing->op != RW_OP_NONE)
            report_call(doing, out, &calls, draft);
        RW_APPEND(draft, draft->report->live, ranks, out);
    }
    rw_map_clear(&calls, NULL);
}

static void report(const void *state, const struct rw_attempt *attempt, struct rw_draft *draft)
{
    Rw__LiveReport *live = draft->report->live;
    if (!live || (attempt->finished && live->has_attempt && !live->finished))
        return;
    rw__live_report__init(live);
    RW_SET(live, attempt, attempt->index);
    RW_SET(live, world_size, attempt->world_size);
    RW_SET(live, ranks_seen, attempt->matcher.seen_count);
    RW_SET(live, finished, attempt->finished);

    size_t recent = count_recent(&attempt->window);
    const struct rw_slice *slices = attempt->window.slices + attempt->window.count - recent;
    Rw__LiveRank **rows = rw_calloc(attempt->world_size, sizeof(Rw__LiveRank *));
    report_steps(state, attempt, slices, recent, live);
    report_ranks(state, attempt, rows, draft);
    if (recent)
        report_roles(attempt, slices, recent, rows, live);
    free(rows);
    if (live->n_ranks)
        qsort(live->ranks, live->n_ranks, sizeof(Rw__LiveRank *), compare_ranks);
    if (live->n_calls)
        qsort(live->calls, live->n_calls, sizeof(Rw__LiveCall *), compare_calls);
    live->n_ranks = rw_min((int64_t)live->n_ranks, MAX_RANKS);
    live->n_calls = rw_min((int64_t)live->n_calls, MAX_CALLS);
}

const struct rw_detector rw_present_detector = {
    .create = create, .destroy = free, .report = report, .arrived = arrived, .tick = tick};

void rw_present_snapshot(const struct rw_analysis *analysis, struct rw_draft *draft)
{
    Rw__Report *report = draft->report;
    report->live = rw_draft_message(draft, &rw__live_report__descriptor);
    rw_analysis_report(analysis, draft);

    Rw__Report whole = *report;
    rw__report__init(report);
    report->schema = whole.schema;
    report->verdict = whole.verdict;
    report->summary = whole.summary;
    report->job = whole.job;
    report->live = whole.live;
    report->findings = whole.findings;
    report->n_findings = whole.n_findings;
}
