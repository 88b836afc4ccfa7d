#include "drain.h"

#include "chunk.h"

/* Shorter calls are not worth reporting before they end. */
#define LONG_CALL_NS (100 * RW_MS)

/* An event is older than its process, or newer than the drain, by no more. */
#define TIME_SLACK_NS (60 * RW_SECOND)

/* A count of drops that has grown by more between two drains is junk. */
#define MOST_DROPS (1ULL << 40)

/* At their largest, notes take the room of this many events. */
#define NOTE_WEIGHT 2
#define READING_WEIGHT 8

void rw_drain_start(struct rw_drain *drain, struct rw_segment *segment, uint32_t ring_events,
                    bool uses_tsc, int64_t started_ns)
{
    drain->segment = segment;
    drain->uses_tsc = uses_tsc;
    drain->earliest_ns = rw_max(1, started_ns - TIME_SLACK_NS);
    for (uint32_t i = 0; i < RW_SEGMENT_RINGS; i++)
        drain->threads[i].reader =
            (struct rw_ring_reader){.ring = &segment->rings[i],
                                    .records = segment->records + rw_ring_offset(ring_events, i),
                                    .mask = rw_ring_capacity(ring_events, i) - 1};
}

void rw_drain_clear(struct rw_drain *drain)
{
    for (uint32_t i = 0; i < RW_SEGMENT_RINGS; i++)
        rw_chunk_encoder_destroy(drain->threads[i].encoder);
    rw_groups_clear(&drain->groups);
    rw_notes_clear(&drain->notes);
    rw_devices_clear(&drain->devices);
    free(drain->chunks.items);
    free(drain->cpu_times.items);
}

/* Puts the times in nanoseconds. Returns false if they cannot be this process's. */
static bool convert(const struct rw_drain *drain, struct rw_timebase *timebase,
                    struct rw_stamp *stamp)
{
    if (drain->uses_tsc) {
        if (stamp->posted)
            stamp->posted = rw_timebase_ns(timebase, stamp->posted);
        stamp->begin = rw_timebase_ns(timebase, stamp->begin);
        stamp->end = rw_timebase_ns(timebase, stamp->end);
    }
    if (stamp->end < stamp->begin) /* a thread moved between cores that are a few ticks apart */
        stamp->end = stamp->begin;
    return stamp->begin >= (uint64_t)drain->earliest_ns &&
           stamp->end <= (uint64_t)(drain->drained_ns + TIME_SLACK_NS);
}

static void close_chunk(struct rw_drain *drain, uint32_t ring, struct rw_arena *arena)
{
    struct rw_thread_drain *thread = &drain->threads[ring];
    Rw__Chunk *chunk = thread->encoder ? rw_chunk_take(thread->encoder, ring, arena) : NULL;
    if (chunk)
        RW_PUSH(drain->chunks, chunk);
    memset(thread->chunk_shapes, 0, sizeof(thread->chunk_shapes));
}

/* Later records lean on the shapes, which junk may have changed or replaced. */
static void note_junk(struct rw_drain *drain, struct rw_thread_drain *thread)
{
    drain->overwrites++;
    rw_ring_distrust(&thread->reader);
    memset(thread->chunk_shapes, 0, sizeof(thread->chunk_shapes));
}

/* As convert(), for a record's times. */
static bool convert_record(struct rw_drain *drain, struct rw_thread_drain *thread,
                           struct rw_timebase *timebase, struct rw_stamp *stamp)
{
    bool sound = convert(drain, timebase, stamp);
    if (!sound)
        note_junk(drain, thread);
    return sound;
}

static void count_drops(struct rw_drain *drain, const _Atomic uint64_t *count, uint64_t *seen)
{
    uint64_t more = atomic_load(count) - *seen;
    *seen += more;
    if (more < MOST_DROPS)
        drain->dropped += more;
    else
        drain->overwrites++;
}

static void note_cpu_time(struct rw_drain *drain, struct rw_thread_drain *thread,
                          struct rw_timebase *timebase, uint64_t ticks, uint64_t cpu_ns)
{
    struct rw_stamp stamp = {.begin = ticks, .end = ticks};
    if (!convert_record(drain, thread, timebase, &stamp) ||
        drain->cpu_times.count >= RW_MAX_CHUNK_EVENTS)
        return;
    RW_PUSH(drain->cpu_times, (int64_t)stamp.begin / RW_US);
    RW_PUSH(drain->cpu_times, (int64_t)cpu_ns / RW_US);
}

/* Returns how much of a batch the note takes, in events. */
static size_t take_note(struct rw_drain *drain, struct rw_thread_drain *thread,
                        struct rw_stamp head, struct rw_timebase *timebase, struct rw_arena *arena)
{
    const union rw_note *note = &thread->reader.note;
    if (head.shape >= RW_NOTE_ACTIVITY) {
        int events = rw_devices_add(&drain->devices, &drain->notes, head.shape, note,
                                    drain->drained_ns, arena);
        drain->events += events > 0;
        drain->dropped += events < 0;
        return NOTE_WEIGHT;
    }
    uint64_t duration = head.shape == RW_NOTE_REGION ? note->region.duration
                        : head.shape == RW_NOTE_STEP ? note->step.duration
                                                     : 0;
    struct rw_stamp stamp = {.begin = head.begin - duration, .end = head.begin};
    bool sound = convert_record(drain, thread, timebase, &stamp);
    struct rw_timed_note timed = {head.shape, (uint32_t)(thread - drain->threads),
                                  (int64_t)stamp.begin, (int64_t)stamp.end, note};
    sound = sound && rw_notes_add(&drain->notes, &timed, arena);
    drain->events += sound;
    drain->dropped += !sound;
    return head.shape == RW_NOTE_READING ? READING_WEIGHT : NOTE_WEIGHT;
}

/* Moves up to a block of events from the ring to the encoder. Returns their number, and the weight
 * of the notes among them. */
static size_t drain_block(struct rw_drain *drain, struct rw_thread_drain *thread,
                          struct rw_timebase *timebase, struct rw_arena *arena)
{
    struct rw_ring_reader *reader = &thread->reader;
    struct rw_tick_line line = drain->uses_tsc ? timebase->line : (struct rw_tick_line){0};
    struct rw_stamp block[RW_CHUNK_BLOCK], *next = block;
    uint64_t tail = reader->tail, head = reader->head;
    size_t count = 0, weight = 0;
    while (count + weight < RW_CHUNK_BLOCK && tail != head) {
        struct rw_stamp stamp;
        enum rw_ring_item item = rw_ring_next(reader, &tail, &stamp);
        if (RW_UNLIKELY(item == RW_ITEM_CPU_TIME)) {
            note_cpu_time(drain, thread, timebase, stamp.begin, stamp.end);
            continue;
        }
        if (RW_UNLIKELY(item == RW_ITEM_NOTE)) {
            weight += take_note(drain, thread, stamp, timebase, arena);
            continue;
        }
        count++;
        bool reshaped = item == RW_ITEM_RESHAPED;
        uint16_t *known = &thread->chunk_shapes[stamp.shape];
        if (RW_UNLIKELY(reshaped || !*known)) {
            if (rw_ring_is_stale(reader, stamp.shape)) {
                atomic_store(&reader->ring->shapes_wanted, 1);
                continue;
            }
            *known = 1 + rw_chunk_shape(thread->encoder, &reader->shapes[stamp.shape]);
        }

        /* Nearly all events lie between the same two anchors as the one before. */
        if (RW_LIKELY(!reshaped && rw_line_holds(line, stamp.begin) &&
                      rw_line_holds(line, stamp.end))) {
            *next++ = (struct rw_stamp){rw_line_ns(line, stamp.begin), rw_line_ns(line, stamp.end),
                                        0, stamp.seq, *known - 1};
        } else {
            *next = (struct rw_stamp){stamp.begin, stamp.end, stamp.posted, stamp.seq, *known - 1};
            next += convert_record(drain, thread, timebase, next);
            line = drain->uses_tsc ? timebase->line : line;
        }
    }
    rw_ring_release(reader, tail);
    rw_chunk_encode(thread->encoder, block, next - block);
    drain->events += next - block;
    drain->dropped += count - (next - block);
    return count + weight;
}

static size_t drain_ring(struct rw_drain *drain, uint32_t ring, size_t room,
                         struct rw_timebase *timebase, struct rw_arena *arena)
{
    struct rw_thread_drain *thread = &drain->threads[ring];
    size_t total = 0;
    while (total < room && thread->reader.tail != thread->reader.head) {
        if (!thread->encoder)
            thread->encoder = rw_chunk_encoder_create();
        if (!rw_chunk_has_room(thread->encoder))
            close_chunk(drain, ring, arena);
        total += drain_block(drain, thread, timebase, arena);
    }
    return total;
}

/* Notes each thread's open call and how far it has written. Returns the horizon that they allow. */
static int64_t look(struct rw_drain *drain, struct rw_timebase *timebase)
{
    int64_t horizon_ns = rw_devices_look(&drain->devices, drain->segment, drain->drained_ns);
    for (uint32_t i = 0; i < drain->thread_count; i++) {
        struct rw_thread_drain *thread = &drain->threads[i];
        struct rw_event *call = &thread->open_call;
        bool open = rw_ring_in_flight(&thread->reader, call);
        /* A run of polls has an end, unless a probe blocks. */
        bool polls = call->kind == RW_KIND_POLL;
        struct rw_stamp stamp = {.begin = call->begin,
                                 .end = polls && call->end ? call->end : call->begin};
        call->begin = open && convert(drain, timebase, &stamp) ? stamp.begin : 0;
        if (call->begin && polls)
            drain->polled_ns =
                rw_max(drain->polled_ns, call->end ? (int64_t)stamp.end : drain->drained_ns);
        call->posted = 0;
        /* A thread that listens for a message while others go on must not hold up the analysis. */
        bool listens = (call->op == RW_OP_RECV || call->kind == RW_KIND_POLL) &&
                       drain->active_ns - (int64_t)call->begin > LONG_CALL_NS;
        if (call->begin && !listens && call->op != RW_OP_FINALIZE)
            horizon_ns = rw_min(horizon_ns, (int64_t)call->begin);
        if (!rw_ring_look(&thread->reader))
            note_junk(drain, thread);
    }
    return horizon_ns;
}

size_t rw_drain_read(struct rw_drain *drain, struct rw_timebase *timebase, int64_t now_ns,
                     size_t room, struct rw_arena *arena)
{
    struct rw_segment *segment = drain->segment;
    drain->drained_ns = now_ns;
    drain->thread_count =
        rw_min(RW_SEGMENT_RINGS, rw_max(drain->thread_count, atomic_load(&segment->rings_used)));
    int64_t horizon_ns = look(drain, timebase);
    rw_groups_read(&drain->groups, segment, &drain->notes);

    size_t total = 0;
    count_drops(drain, &segment->ringless_drops, &drain->ringless_drops_seen);
    drain->behind = false;
    for (uint32_t i = 0; i < drain->thread_count; i++) {
        const struct rw_ring_reader *reader = &drain->threads[i].reader;
        total += drain_ring(drain, i, 1 + room / drain->thread_count, timebase, arena);
        drain->behind |= reader->tail != reader->head;
        count_drops(drain, &reader->ring->dropped, &drain->threads[i].drops_seen);
    }
    if (total)
        drain->active_ns = now_ns;
    if (!drain->behind) {
        drain->horizon_ns = rw_max(drain->horizon_ns, horizon_ns);
        rw_devices_drained(&drain->devices);
    }
    return total;
}

static Rw__Chunk *calls_in_flight(const struct rw_drain *drain, bool ended, struct rw_arena *arena)
{
    struct rw_chunk_encoder *encoder = NULL;
    for (uint32_t i = 0; i < drain->thread_count + drain->devices.open_calls.count; i++) {
        struct rw_event call = i < drain->thread_count
                                   ? drain->threads[i].open_call
                                   : drain->devices.open_calls.items[i - drain->thread_count];
        if (i >= drain->thread_count && call.end) /* see rw_device_call_start() */
            call.flags |= RW_FLAG_RUNNING;
        call.end = rw_max((int64_t)call.begin, drain->drained_ns);
        if (!call.begin || (!ended && call.end - call.begin < LONG_CALL_NS))
            continue;
        if (!encoder)
            encoder = rw_chunk_encoder_create();
        rw_chunk_encode_event(encoder, &call);
    }
    Rw__Chunk *chunk = encoder ? rw_chunk_take(encoder, 0, arena) : NULL;
    rw_chunk_encoder_destroy(encoder);
    return chunk;
}

static void take_cpu_times(struct rw_drain *drain, Rw__Process *message, struct rw_arena *arena)
{
    message->n_cpu_times = drain->cpu_times.count;
    message->cpu_times =
        rw_arena_copy(arena, drain->cpu_times.items, message->n_cpu_times * sizeof(int64_t));
    for (size_t i = message->n_cpu_times; i-- > 2;)
        message->cpu_times[i] -= message->cpu_times[i - 2];
    drain->cpu_times.count = 0;
}

void rw_drain_take(struct rw_drain *drain, Rw__Process *message, bool last, struct rw_arena *arena)
{
    message->horizon_ns = drain->horizon_ns;
    message->events_before = drain->events_before;
    message->dropped = drain->dropped;
    message->overwrites = drain->overwrites;
    drain->events_before = drain->events;

    for (uint32_t i = 0; i < drain->thread_count; i++)
        close_chunk(drain, i, arena);
    message->n_chunks = drain->chunks.count;
    message->chunks =
        rw_arena_copy(arena, drain->chunks.items, message->n_chunks * sizeof(Rw__Chunk *));
    drain->chunks.count = 0;
    message->in_flight = calls_in_flight(drain, message->ended, arena);
    take_cpu_times(drain, message, arena);
    rw_devices_take(&drain->devices, &drain->notes, message, last, arena);
    rw_notes_take(&drain->notes, message, arena);
    rw_groups_attach(&drain->groups, message, !drain->behind, arena);
}
