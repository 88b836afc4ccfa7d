/* Calls. A batch says which thread made one; its wait, transfer and match are known only once the
 * model has accounted for it, so its bar is held until then. */
#include "scene.h"

#include "chunk.h"

/* Calls of one kind that a rank's threads can begin at the same moment. */
#define TWINS 4

static uint64_t key_of(int64_t begin_ns, uint8_t kind, uint8_t op)
{
    return rw_mix(begin_ns, kind << 8 | op);
}

static const char *name_of(const struct rw_event *event, bool in_flight)
{
#define FORMS(number, symbol, name, sync, size, bus)                                               \
    {name, name " (start)", name " (finish)", name " (queued)", name " (in flight)"},
    static const char *const names[][5] = {RW_OPS(FORMS)};
#undef FORMS
    if (event->kind == RW_KIND_POLL)
        return in_flight ? "poll (in flight)" : "poll";
    if (in_flight)
        return names[event->op][4];
    if (event->flags & RW_FLAG_ENQUEUED)
        return names[event->op][3];
    if (event->kind == RW_KIND_START)
        return names[event->op][1];
    return names[event->op]
                [event->kind == RW_KIND_CALL || (event->flags & RW_FLAG_BLOCKING) ? 0 : 2];
}

static void describe(const struct rw_scene_batch *batch, const struct rw_map *groups,
                     struct rw_bar *bar, const struct rw_event *event)
{
    const struct rw_group *group = rw_map_get(groups, event->group);
    enum rw_sync sync = rw_ops[event->op].sync;
    if (sync == RW_SYNC_NONE || event->kind == RW_KIND_POLL)
        return;
    rw_bar_number(bar, "bytes", (int64_t)event->bytes);
    if (!group)
        return;
    if (group->series)
        rw_bar_text(bar, "group", rw_texts_keep(&batch->trace->texts, group->series->label));
    if (!(event->flags & RW_FLAG_UNNUMBERED))
        rw_bar_number(bar, "seq", event->seq);
    int32_t peer = rw_group_rank(group, event->peer);
    if (peer >= 0)
        rw_bar_number(bar, sync == RW_SYNC_MESSAGE ? "peer" : "root", peer);
    if (sync == RW_SYNC_MESSAGE)
        rw_bar_number(bar, "tag", event->tag);
}

/* A call of no operation only marks a step's end for the accounts. */
static bool is_known(const struct rw_event *event)
{
    return event->kind >= RW_KIND_CALL && event->kind <= RW_KIND_POLL && event->op < RW_OP_COUNT &&
           (event->op != RW_OP_NONE || event->kind != RW_KIND_CALL || event->end > event->begin);
}

static struct rw_bar *make_bar(const struct rw_scene_batch *batch, const struct rw_map *groups,
                               const struct rw_event *event, bool in_flight)
{
    bool untimed = (event->flags & RW_FLAG_DEVICE) && (event->flags & RW_FLAG_ENQUEUED);
    struct rw_extent own = {(int64_t)event->begin,
                            (int64_t)(untimed && !in_flight ? event->begin : event->end)};
    /* Room for what describe() and rw_draw_passage() add. */
    struct rw_bar *bar = rw_scene_bar(batch, name_of(event, in_flight), own, in_flight, 7);
    if (bar)
        describe(batch, groups, bar, event);
    return bar;
}

static void await_account(struct rw_scene_rank *rank, struct rw_bar *bar,
                          const struct rw_event *event)
{
    uint64_t key = key_of(bar->aligned.begin_ns, event->kind, event->op);
    for (int twin = 0; twin < TWINS && !bar->index; twin++) {
        if (!rw_map_get(&rank->calls, key + twin)) {
            bar->index = &rank->calls;
            rw_map_put(bar->index, bar->key = key + twin, bar);
        }
    }
}

/* NULL if the call is not shown. */
static struct rw_bar *claim(struct rw_scene_rank *rank, const struct rw_call *call)
{
    uint64_t key = key_of(call->begin_ns, call->kind, call->op);
    for (int twin = 0; twin < TWINS; twin++) {
        struct rw_bar *bar = rw_map_get(&rank->calls, key + twin);
        if (bar) {
            rw_map_remove(&rank->calls, bar->key);
            bar->index = NULL;
            return bar;
        }
    }
    return NULL;
}

static bool continues(const struct rw_event *event, const struct rw_event *previous)
{
    return (event->flags & RW_FLAG_SAME_CALL) ||
           (previous && (event->flags & (RW_FLAG_DEVICE | RW_FLAG_ENQUEUED)) == RW_FLAG_DEVICE &&
            event->begin == previous->begin && event->end == previous->end);
}

static void draw_chunk(const struct rw_scene_batch *batch, const struct rw_map *groups,
                       const Rw__Chunk *chunk)
{
    struct rw_event *events = batch->trace->events;
    int count = rw_chunk_decode(chunk, events);
    struct rw_row *row = rw_scene_thread(batch, chunk->thread);
    for (int i = 0; row && i < count; i++) {
        if (!is_known(&events[i]) || continues(&events[i], i ? &events[i - 1] : NULL))
            continue;
        if (events[i].kind != RW_KIND_POLL && !(events[i].flags & RW_FLAG_FAILED))
            rw_scene_moved(batch, (int64_t)events[i].end);
        struct rw_bar *bar = make_bar(batch, groups, &events[i], false);
        if (!bar)
            continue;
        await_account(batch->rank, bar, &events[i]);
        rw_row_add(row, bar);
    }
}

static void replace_in_flight(const struct rw_scene_batch *batch, const struct rw_map *groups)
{
    struct rw_scene_rank *rank = batch->rank;
    while (rank->in_flight.count)
        rw_bar_destroy(rank->in_flight.items[--rank->in_flight.count]);
    const Rw__Chunk *chunk = batch->arrival->process->in_flight;
    struct rw_event *events = batch->trace->events;
    for (int i = 0, count = chunk ? rw_chunk_decode(chunk, events) : 0; i < count; i++) {
        struct rw_bar *bar =
            is_known(&events[i]) ? make_bar(batch, groups, &events[i], true) : NULL;
        if (bar)
            RW_PUSH(rank->in_flight, bar);
    }
}

/* All calls of one match have the same flow, which Perfetto draws as a chain in the order of time.
 * So a collective of n ranks has n - 1 arrows, and they lead to the rank that came last. */
static void add_flow(const struct rw_trace *trace, const struct rw_attempt *attempt,
                     struct rw_bar *bar, const struct rw_call *call)
{
    const struct rw_match *match = call->match;
    if (!match || match->broken || match->size < 2)
        return;
    if (rw_ops[call->op].sync == RW_SYNC_MESSAGE) {
        if (call->kind == (call->op == RW_OP_SEND ? RW_KIND_FINISH : RW_KIND_START) ||
            (call->peer >= 0 && !rw_cut_has_rank(trace->cut, call->peer)))
            return;
        bar->receives |= call->op == RW_OP_RECV;
    }
    RW_PUSH(bar->flows, rw_mix(rw_mix(match->key, attempt->index), match->created_ns));
}

/* Where in the rank's queue the batch's calls begin, or a little before. */
static size_t first_new_call(const struct rw_arrival *arrival)
{
    size_t count = arrival->rank->queue.count;
    for (size_t i = 0; i < arrival->process->n_chunks; i++)
        count -= rw_min((int64_t)count, arrival->process->chunks[i]->count);
    return count;
}

void rw_draw_calls(const struct rw_scene_batch *batch)
{
    const Rw__Process *process = batch->arrival->process;
    struct rw_map groups = {0};
    for (size_t i = 0; i < process->n_groups; i++) {
        struct rw_group *group =
            rw_map_get(&batch->attempt->traffic.groups, process->groups[i]->id);
        if (group)
            rw_map_put(&groups, process->groups[i]->index, group);
    }
    for (size_t i = 0; i < process->n_chunks; i++)
        draw_chunk(batch, &groups, process->chunks[i]);
    replace_in_flight(batch, &groups);
    rw_map_clear(&groups, NULL);

    /* The time of a thread that only listens is never accounted for. */
    const struct rw_rank *rank = batch->arrival->rank;
    for (size_t i = 0; process->n_chunks && rank->threads.count > 1 && i < rank->queue.count; i++) {
        const struct rw_call *call = &rank->queue.items[i];
        struct rw_bar *bar = call->listening ? claim(batch->rank, call) : NULL;
        if (bar)
            add_flow(batch->trace, batch->attempt, bar, call);
    }
}

void rw_note_latecomers(struct rw_trace *trace, const struct rw_arrival *arrival)
{
    const struct rw_rank *rank = arrival->rank;
    for (size_t i = first_new_call(arrival); i < rank->queue.count; i++) {
        const struct rw_call *call = &rank->queue.items[i];
        if (call->match && call->kind != RW_KIND_FINISH &&
            call->begin_ns == call->match->last_entry_ns)
            rw_map_put(&trace->latecomers, (uintptr_t)call->match, (void *)rank);
    }
}

/* The rank that a collective waited for, if the clocks can tell; else NULL. */
static const struct rw_rank *latecomer(const struct rw_trace *trace, const struct rw_call *call)
{
    const struct rw_match *match = call->match;
    if (!match || match->broken || match->enqueued || !rw_match_synchronises(match) ||
        (match->attended < match->size && match->under_way < match->size) ||
        match->last_entry_ns - call->begin_ns <= 2 * match->error_ns)
        return NULL;
    return rw_map_get(&trace->latecomers, (uintptr_t)match);
}

void rw_draw_passage(void *context, const struct rw_attempt *attempt,
                     const struct rw_passage *passage)
{
    const struct rw_trace *trace = context;
    const struct rw_call *call = passage->operations;
    struct rw_scene_rank *rank = rw_scene_rank_of(trace, attempt->index, passage->rank->rank);
    struct rw_bar *bar = rank ? claim(rank, call) : NULL;
    if (!bar)
        return;
    if (call->kind != RW_KIND_START &&
        (rw_ops[call->op].sync != RW_SYNC_NONE || call->kind == RW_KIND_POLL)) {
        bar->wait = (struct rw_extent){passage->begin_ns, passage->ready_ns};
        if (passage->known)
            bar->transfer = (struct rw_extent){passage->ready_ns, passage->end_ns};
    }
    const struct rw_rank *last = passage->count == 1 ? latecomer(trace, call) : NULL;
    if (last)
        rw_bar_number(bar, "last rank to enter", last->rank);
    if (passage->count > 1)
        rw_bar_number(bar, "operations", (int64_t)passage->count);
    for (size_t i = 0; i < passage->count; i++)
        add_flow(trace, attempt, bar, &call[i]);
}
