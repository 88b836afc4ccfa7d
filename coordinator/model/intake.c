#include "intake.h"

#include "bounds.h"
#include "chunk.h"
#include "intake_notes.h"

#include <string.h>

/* Calls closer together than this are one visit to MPI, during which it makes progress on all
 * that the rank has started. */
#define BACK_TO_BACK_NS (50 * RW_US)

/* Of its time: a thread that is in calls this much only waits. */
#define LISTENING 0.9
#define MAX_THREADS 256

/* A GPU's timer is set against its host's clock only by when the host notices its work. */
#define DEVICE_ERROR_NS (50 * RW_US)

/* Events, by which memory is fetched before it is needed. */
#define AHEAD 12

#define FIRST_GROUPS 16
#define HABIT_BITS 64
#define MAX_CPU_TIMES (1 << 17)

struct intake {
    struct rw_attempt *attempt;
    struct rw_rank *rank;
    const struct rw_placement *placement;
    struct rw_map groups;                        /* by the process's index */
    struct rw_group *first_groups[FIRST_GROUPS]; /* the same, and quicker */
    struct rw_map definitions;                   /* the same, for placed groups' messages */
    bool blinded;
    bool unsorted;
    bool listening; /* the thread of the current chunk */
};

/* Symbols tell calls apart within a rank's step. The habit is alike for ranks that do the same
 * work, whoever their partners are. */
static void classify(struct rw_call *call, const struct rw_event *event,
                     const struct rw_group *group)
{
    const struct rw_op_info *op = &rw_ops[event->op];
    bool message = op->sync == RW_SYNC_MESSAGE;
    bool fixed = !message && (op->size_rule == RW_SIZE_SAME || op->size_rule == RW_SIZE_EQUAL_PART);
    uint64_t size = fixed ? event->bytes : 0;
    uint64_t symbol = rw_mix(group ? group->signature : 0,
                             (uint64_t)(uint32_t)event->peer << 32 | event->kind << 8 | event->op);
    call->symbols[0] = (uint32_t)(symbol + size * 0x9e3779b1U);
    call->symbols[1] = (uint32_t)symbol;
    if (!message) {
        uint64_t sort = (uint64_t)(group ? group->size : 0) << 16 | event->op << 8 |
                        __builtin_clzll(size | 1) / 2;
        call->habit = 1 + rw_mix(0, sort) % (HABIT_BITS - 1);
    }
}

static void widen(struct rw_blind_spot *spot, int64_t passed_ns, int64_t from_ns, int64_t to_ns)
{
    spot->from_ns = spot->to_ns > passed_ns ? rw_min(spot->from_ns, from_ns) : from_ns;
    spot->to_ns = rw_max(spot->to_ns, to_ns);
}

static struct rw_group *group_of(struct intake *intake, const struct rw_event *event)
{
    return event->group < FIRST_GROUPS ? intake->first_groups[event->group]
                                       : rw_map_get(&intake->groups, event->group);
}

static void take_event(struct intake *intake, const struct rw_event *event,
                       const struct rw_call *previous)
{
    struct rw_rank *rank = intake->rank;
    struct rw_call call = {
        .begin_ns = rw_place(intake->placement, event->begin),
        .end_ns = rw_place(intake->placement, event->end),
        .bytes = event->bytes < UINT32_MAX ? event->bytes : UINT32_MAX,
        .peer = event->peer,
        .kind = event->kind,
        .op = event->op,
        .on_device = (event->flags & (RW_FLAG_DEVICE | RW_FLAG_ENQUEUED)) == RW_FLAG_DEVICE,
        .listening = intake->listening,
        .amid_work = event->flags & RW_FLAG_AMID_WORK,
        .asleep = (event->flags & RW_FLAG_BACKGROUND) && event->kind != RW_KIND_START,
        .same_call = (event->flags & RW_FLAG_SAME_CALL) && previous};
    if (!call.begin_ns || !call.end_ns) {
        intake->blinded = true;
        rank->lost++;
        rank->events--;
        return;
    }
    /* The clock's estimate moves from batch to batch, which must not change the order of calls. */
    if (event->begin >= rank->last_begin.host_ns && call.begin_ns < rank->last_begin.placed_ns) {
        call.begin_ns = rank->last_begin.placed_ns;
        call.end_ns = rw_max(call.begin_ns, call.end_ns);
    }
    rank->last_begin.host_ns = event->begin;
    rank->last_begin.placed_ns = call.begin_ns;
    /* It ran at some time between these two, and its wait must not pass for work. */
    if ((event->flags & RW_FLAG_DEVICE) && !call.on_device) {
        widen(&rank->blind, rank->cursor_ns, call.begin_ns, call.end_ns);
        call.end_ns = call.begin_ns;
        rank->untimed_calls++;
    }
    /* Operations that share a kernel have its times. */
    call.same_call |= call.on_device && previous && previous->on_device &&
                      previous->begin_ns == call.begin_ns && previous->end_ns == call.end_ns;
    if (call.same_call) {
        call.begin_ns = previous->begin_ns;
        call.end_ns = previous->end_ns;
    } else if (llabs(call.begin_ns - rank->last_end_ns) > BACK_TO_BACK_NS) {
        rank->busy_since_ns = call.begin_ns;
    }
    intake->unsorted |= previous && call.begin_ns < previous->begin_ns;
    rank->last_end_ns = call.end_ns;

    struct rw_attempt *attempt = intake->attempt;
    struct rw_part part = {.event = event,
                           .group = group_of(intake, event),
                           .rank = rank->rank,
                           .entry_ns = call.begin_ns,
                           .arrival_ns = rank->busy_since_ns,
                           .exit_ns = call.end_ns,
                           .error_ns = intake->placement->estimate.error_ns};
    if (part.group && (part.group->flags & RW_GROUP_PLACED)) {
        const Rw__Group *definition = rw_map_get(&intake->definitions, event->group);
        part.rank = (int32_t)definition->place;
        call.peer = rw_group_rank(part.group, event->peer);
    }
    if (call.on_device) {
        part.arrival_ns = call.begin_ns;
        part.error_ns += DEVICE_ERROR_NS;
    }
    if (event->kind == RW_KIND_FINISH)
        part.entry_ns = rw_place(intake->placement, event->posted);
    else if (event->op == RW_OP_RECV && previous && previous->kind == RW_KIND_POLL)
        part.entry_ns = rw_max(rank->busy_since_ns, rw_min(previous->begin_ns, call.begin_ns));
    if (rw_ops[event->op].sync != RW_SYNC_MESSAGE || (uint32_t)event->peer < attempt->world_size)
        call.match = rw_match_join(&attempt->matcher, &part);
    classify(&call, event, part.group);
    attempt->enqueued |= rank->enqueued |= (event->flags & RW_FLAG_ENQUEUED) != 0;
    attempt->device_timed |= rank->device_calls |= call.on_device;

    if (!attempt->begin_ns || call.begin_ns < attempt->begin_ns)
        attempt->begin_ns = call.begin_ns;
    RW_PUSH(rank->queue, call);
    attempt->queued++;
}

/* A stable merge sort, so that the operations of one call stay together. */
static void sort_queue(struct rw_rank *rank, size_t first)
{
    size_t count = rank->queue.count - first;
    struct rw_call *calls = rank->queue.items + first, *merged = rw_calloc(count, sizeof(*calls));
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t at = 0; at < count; at += 2 * width) {
            size_t middle = at + width < count ? at + width : count;
            size_t end = middle + width < count ? middle + width : count;
            for (size_t out = at, a = at, b = middle; out < end; out++) {
                bool left = b == end || (a < middle && calls[a].begin_ns <= calls[b].begin_ns);
                merged[out] = calls[left ? a++ : b++];
            }
        }
        memcpy(calls, merged, count * sizeof(*calls));
    }
    free(merged);
}

static bool mostly_waits(const struct rw_thread *thread)
{
    return thread->busy_ns >= LISTENING * (double)(thread->last_ns - thread->first_ns);
}

/* A rank that is held up also waits nearly all the time, in the thread with most collectives. */
static bool works_beside(const struct rw_thread *worker, const struct rw_thread *listener)
{
    if (listener->collects)
        return worker->collects && !mostly_waits(worker) && worker->calls > listener->calls;
    return worker->collects || !mostly_waits(worker);
}

/* Whether the chunk's thread only waits, beside another that does the rank's work. */
static bool is_listener(struct rw_rank *rank, uint32_t index, const struct rw_event *events,
                        int count)
{
    if (index >= MAX_THREADS || count == 0)
        return false;
    while (rank->threads.count <= index)
        RW_PUSH(rank->threads, (struct rw_thread){0});
    struct rw_thread *thread = &rank->threads.items[index];
    thread->first_ns = thread->first_ns ? thread->first_ns : (int64_t)events[0].begin;
    thread->last_ns = (int64_t)events[count - 1].end;
    thread->calls += count;
    for (int i = 0; i < count; i++) {
        enum rw_op op = events[i].op < RW_OP_COUNT ? events[i].op : RW_OP_NONE;
        thread->busy_ns += (double)(events[i].end - events[i].begin);
        thread->collects = thread->collects ||
                           (op != RW_OP_COMM_CREATE &&
                            (rw_ops[op].sync == RW_SYNC_ALL || rw_ops[op].sync == RW_SYNC_SOME));
    }
    for (size_t other = 0; mostly_waits(thread) && other < rank->threads.count; other++)
        if (other != index && works_beside(&rank->threads.items[other], thread))
            return true;
    return false;
}

/* Members of a collective come one after the other, but a message's ends are far apart. */
static void foresee(struct intake *intake, const struct rw_event *event, bool soon)
{
    if (event->op == RW_OP_SEND || event->op == RW_OP_RECV)
        rw_match_foresee(
            &intake->attempt->matcher,
            &(struct rw_part){event, group_of(intake, event), .rank = intake->rank->rank}, soon);
}

static bool take_chunk(struct intake *intake, const Rw__Chunk *chunk, struct rw_event *events)
{
    struct rw_rank *rank = intake->rank;
    int count = rw_chunk_decode(chunk, events);
    if (count < 0)
        return false;
    rank->events += count;
    intake->listening = is_listener(rank, chunk->thread, events, count);
    RW_RESERVE(rank->queue, count);
    bool large = rw_matcher_is_large(&intake->attempt->matcher);
    for (int i = 0; large && i < count && i < 2 * AHEAD; i++)
        foresee(intake, &events[i], false);
    for (int i = 0; i < count; i++) {
        if (large && i + 2 * AHEAD < count)
            foresee(intake, &events[i + 2 * AHEAD], false);
        if (large && i + AHEAD < count)
            foresee(intake, &events[i + AHEAD], true);
        __builtin_prefetch(rank->queue.items + rank->queue.count + AHEAD, 1);
        if (events[i].kind < RW_KIND_CALL || events[i].kind > RW_KIND_POLL ||
            events[i].op >= RW_OP_COUNT)
            continue;
        const struct rw_call *previous =
            rank->queue.count ? &rank->queue.items[rank->queue.count - 1] : NULL;
        /* A call can be cut between two batches, and another thread's can come between. */
        if (previous && i == 0 &&
            llabs(previous->end_ns - rw_place(intake->placement, events[i].end)) > BACK_TO_BACK_NS)
            events[i].flags &= ~RW_FLAG_SAME_CALL;
        take_event(intake, &events[i], previous);
    }
    return true;
}

static int64_t from_kib(uint64_t kib)
{
    return kib >> 50 ? 0 : (int64_t)kib << 10;
}

static void take_memory(struct rw_attempt *attempt, struct rw_rank *rank, const Rw__Usage *usage,
                        int64_t time_ns)
{
    uint64_t kib[RW_MEMORY_KINDS] = {usage->resident_kib, usage->heap_kib, usage->stack_kib};
    uint64_t tick = rw_max(0, time_ns - attempt->announced_ns) / RW_MEMORY_TICK_NS;
    for (int kind = 0; kind < RW_MEMORY_KINDS; kind++)
        if (from_kib(kib[kind]))
            rw_history_add(&attempt->memory.bytes[kind], tick, (double)from_kib(kib[kind]),
                           attempt->history_points);
    rank->peak_bytes = rw_max(rank->peak_bytes, from_kib(usage->peak_resident_kib));
}

static void take_usage(struct rw_attempt *attempt, struct rw_rank *rank, const Rw__Usage *usage,
                       const struct rw_placement *placement)
{
    int64_t time_ns = rw_place(placement, usage->time_ns);
    if (!time_ns || (usage->thread_cpu_ns | usage->thread_run_queue_ns | usage->process_cpu_ns |
                     usage->other_callers_cpu_ns | usage->other_callers_run_queue_ns) &
                        ~(RW_MAX_TIME_NS - 1))
        return;
    take_memory(attempt, rank, usage, time_ns);
    if (rank->usage_count == RW_USAGE_SAMPLES) {
        /* Thinning the older half leaves a sample before any slice, however long steps are. */
        size_t kept = 0;
        for (size_t i = 0; i < RW_USAGE_SAMPLES; i++)
            if (i % 2 == 0 || i >= RW_USAGE_SAMPLES / 2)
                rank->usage[kept++] = rank->usage[i];
        rank->usage_count = kept;
    }
    rank->usage[rank->usage_count++] = (struct rw_usage){
        time_ns,
        usage->thread_cpu_ns,
        usage->thread_run_queue_ns,
        usage->process_cpu_ns - usage->thread_cpu_ns - usage->other_callers_cpu_ns,
        usage->other_callers_run_queue_ns,
        rank->peak_bytes,
        usage->core_loop_ns};
}

static void take_cpu_times(struct rw_rank *rank, const Rw__Process *message,
                           const struct rw_placement *placement)
{
    uint64_t time_us = 0, used_us = 0;
    for (size_t i = 0; i + 1 < message->n_cpu_times && rank->cpu_times.count < MAX_CPU_TIMES;
         i += 2) {
        time_us += (uint64_t)message->cpu_times[i];
        used_us += (uint64_t)message->cpu_times[i + 1];
        int64_t time_ns = rw_place(placement, time_us * RW_US);
        if (time_ns && used_us < RW_MAX_TIME_NS / RW_US)
            RW_PUSH(rank->cpu_times, (struct rw_cpu_time){time_ns, (int64_t)used_us * RW_US});
    }
}

bool rw_intake(struct rw_attempt *attempt, struct rw_rank *rank, const Rw__Process *message,
               const struct rw_placement *placement, struct rw_event *events)
{
    struct intake intake = {attempt, rank, placement, .blinded = placement->jumped};
    if (message->events_before > rank->events + rank->lost || message->dropped > rank->dropped) {
        intake.blinded = true;
        if (message->events_before > rank->events + rank->lost)
            rank->lost = message->events_before - rank->events;
        rank->dropped = message->dropped;
    }
    if (message->overwrites > rank->overwrites) {
        intake.blinded = true;
        rank->overwrites = message->overwrites;
    }
    for (size_t i = 0; i < message->n_groups; i++) {
        struct rw_group *group = rw_traffic_group(&attempt->traffic, message->groups[i],
                                                  attempt->world_size, rank->rank);
        if (!group)
            continue;
        rw_map_put(&intake.groups, message->groups[i]->index, group);
        if (message->groups[i]->index < FIRST_GROUPS)
            intake.first_groups[message->groups[i]->index] = group;
        if (group->flags & RW_GROUP_PLACED)
            rw_map_put(&intake.definitions, message->groups[i]->index, message->groups[i]);
    }
    if (message->history >= 2)
        attempt->history_points = rw_min(message->history, RW_MAX_HISTORY);
    int64_t started_ns = rw_place(placement, message->started_ns);
    if (started_ns && !rank->horizon_ns &&
        (!attempt->started_ns || started_ns < attempt->started_ns))
        attempt->started_ns = started_ns;
    rank->open_op = RW_OP_NONE;
    if (message->in_flight && rw_chunk_decode(message->in_flight, events) > 0 &&
        events[0].op < RW_OP_COUNT)
        rank->open_op = events[0].op;
    bool sound = true;
    for (size_t i = 0; i < message->n_chunks; i++)
        sound &= take_chunk(&intake, message->chunks[i], events);
    sound &= rw_intake_notes(attempt, rank, message, placement, &intake.groups);
    rw_map_clear(&intake.groups, NULL);
    if (message->standing && !attempt->standings)
        attempt->standings = rw_standings_create(attempt->world_size);
    if (message->standing)
        sound &= rw_standings_take(attempt->standings, rank->rank, message);
    rw_map_clear(&intake.definitions, NULL);
    if (intake.unsorted)
        sort_queue(rank, rank == attempt->pacer ? attempt->pacer_scanned : 0);

    take_cpu_times(rank, message, placement);
    if (message->usage)
        take_usage(attempt, rank, message->usage, placement);

    int64_t horizon_ns = rw_place(placement, message->horizon_ns);
    if (intake.blinded || !sound) {
        int64_t to_ns = horizon_ns ? rw_max(horizon_ns, rank->last_end_ns) : placement->received_ns;
        widen(&rank->blind, rank->cursor_ns, rank->horizon_ns, to_ns);
        widen(&attempt->blind, attempt->accounted_ns, rank->horizon_ns, to_ns);
    }
    rank->horizon_ns = rw_max(rank->horizon_ns, horizon_ns);
    rank->ended |= message->ended;
    return sound;
}
