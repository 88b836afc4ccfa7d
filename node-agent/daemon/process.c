#include "process.h"

#include "chunk.h"
#include "devices.h"
#include "groups.h"
#include "ring_reader.h"
#include "usage.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* Shorter calls are not worth reporting before they end. */
#define LONG_CALL_NS (100 * RW_MS)

/* An event is older than its process, or newer than the drain, by no more. */
#define TIME_SLACK_NS (60 * RW_SECOND)

/* A count of drops that has grown by more between two drains is junk. */
#define MOST_DROPS (1ULL << 40)

/* A process that stands in the run queue for this share of a batch's time is asked for its CPU
 * time, until it has not for a while. */
#define CROWDED_ONE_IN 20
#define CROWDED_NS (2 * RW_SECOND)

/* At their largest, notes take the room of this many events. */
#define NOTE_WEIGHT 2
#define READING_WEIGHT 8

struct thread {
    struct rw_ring_reader reader;
    struct rw_chunk_encoder *encoder;
    uint16_t
        chunk_shapes[RW_RING_SHAPES]; /* for each of the ring's: its index there plus 1, or 0 */
    struct rw_event open_call;        /* in nanoseconds; `begin` is 0 if there is none */
    uint64_t drops_seen;
};

struct rw_process {
    Rw__Process message; /* the fields that carry over from batch to batch */
    struct rw_segment *segment;
    size_t segment_bytes;
    bool uses_tsc;
    bool behind;
    bool exiting;
    int64_t attached_ns;
    int64_t earliest_ns; /* that an event can have */
    int64_t drained_ns;
    int64_t active_ns; /* when an event last came */
    uint64_t events;
    uint64_t ringless_drops_seen;
    uint32_t thread_count;
    struct thread threads[RW_SEGMENT_RINGS];
    struct rw_groups groups;
    struct rw_notes notes;
    struct rw_devices devices;
    RW_VECTOR(Rw__Chunk *) chunks;
    RW_VECTOR(int64_t) cpu_times; /* as in the message, but whole */
    struct rw_usage_sampler sampler;
    struct rw_vitals vitals;
    int64_t hang_timeout_ns;
    int64_t polled_ns;
    Rw__Usage last_usage;
    int64_t crowded_ns; /* when the process last had too little of a core */
};

struct rw_process *rw_process_create(uint32_t id, int pid, const struct rw_request *request, int fd)
{
    uint32_t ring_events = request->ring_events;
    if (ring_events < RW_RING_EVENTS_MIN || ring_events > RW_RING_EVENTS_MAX ||
        (ring_events & (ring_events - 1)))
        return NULL;
    /* A file that could shrink would kill the agent with SIGBUS. */
    size_t bytes = rw_segment_bytes(ring_events);
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat status;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) < 0 ||
        (size_t)status.st_size < bytes)
        return NULL;
    struct rw_segment *segment = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (segment == MAP_FAILED)
        return NULL;
#ifdef MADV_POPULATE_READ
    madvise(segment, sizeof(*segment) + ring_events * sizeof(struct rw_record), MADV_POPULATE_READ);
#endif

    struct rw_process *process = rw_calloc(1, sizeof(*process));
    rw__process__init(&process->message);
    process->message.id = id;
    process->message.pid = pid;
    process->message.started_ns = rw_process_start_ns(pid);
    process->message.attempt = request->attempt;
    process->message.rank = request->rank;
    process->message.world_size = request->world_size;
    process->segment = segment;
    process->segment_bytes = bytes;
    process->uses_tsc = request->uses_tsc;
    process->attached_ns = process->crowded_ns = rw_monotonic_ns();
    /* Its request may have waited long, for an agent that was stopped. */
    int64_t started_ns = process->message.started_ns ? process->message.started_ns : 1;
    process->earliest_ns = rw_max(1, rw_min(started_ns, process->attached_ns) - TIME_SLACK_NS);
    for (uint32_t i = 0; i < RW_SEGMENT_RINGS; i++)
        process->threads[i].reader =
            (struct rw_ring_reader){.ring = &segment->rings[i],
                                    .records = segment->records + rw_ring_offset(ring_events, i),
                                    .mask = rw_ring_capacity(ring_events, i) - 1};
    return process;
}

void rw_process_destroy(struct rw_process *process)
{
    if (!process)
        return;
    for (uint32_t i = 0; i < RW_SEGMENT_RINGS; i++)
        rw_chunk_encoder_destroy(process->threads[i].encoder);
    rw_groups_clear(&process->groups);
    rw_notes_clear(&process->notes);
    rw_devices_clear(&process->devices);
    munmap(process->segment, process->segment_bytes);
    free(process->chunks.items);
    free(process->cpu_times.items);
    rw_vitals_clear(&process->vitals);
    rw_usage_clear(&process->sampler);
    free(process);
}

/* Puts the times in nanoseconds. Returns false if they cannot be this process's. */
static bool convert(const struct rw_process *process, struct rw_timebase *timebase,
                    struct rw_stamp *stamp)
{
    if (process->uses_tsc) {
        if (stamp->posted)
            stamp->posted = rw_timebase_ns(timebase, stamp->posted);
        stamp->begin = rw_timebase_ns(timebase, stamp->begin);
        stamp->end = rw_timebase_ns(timebase, stamp->end);
    }
    if (stamp->end < stamp->begin) /* a thread moved between cores that are a few ticks apart */
        stamp->end = stamp->begin;
    return stamp->begin >= (uint64_t)process->earliest_ns &&
           stamp->end <= (uint64_t)(process->drained_ns + TIME_SLACK_NS);
}

static void close_chunk(struct rw_process *process, uint32_t ring, struct rw_arena *arena)
{
    struct thread *thread = &process->threads[ring];
    Rw__Chunk *chunk = thread->encoder ? rw_chunk_take(thread->encoder, ring, arena) : NULL;
    if (chunk)
        RW_PUSH(process->chunks, chunk);
    memset(thread->chunk_shapes, 0, sizeof(thread->chunk_shapes));
}

/* Later records lean on the shapes, which junk may have changed or replaced. */
static void note_junk(struct rw_process *process, struct thread *thread)
{
    process->message.overwrites++;
    rw_ring_distrust(&thread->reader);
    memset(thread->chunk_shapes, 0, sizeof(thread->chunk_shapes));
}

/* As convert(), for a record's times. */
static bool convert_record(struct rw_process *process, struct thread *thread,
                           struct rw_timebase *timebase, struct rw_stamp *stamp)
{
    bool sound = convert(process, timebase, stamp);
    if (!sound)
        note_junk(process, thread);
    return sound;
}

static void count_drops(struct rw_process *process, const _Atomic uint64_t *count, uint64_t *seen)
{
    uint64_t more = atomic_load(count) - *seen;
    *seen += more;
    if (more < MOST_DROPS)
        process->message.dropped += more;
    else
        process->message.overwrites++;
}

static void note_cpu_time(struct rw_process *process, struct thread *thread,
                          struct rw_timebase *timebase, uint64_t ticks, uint64_t cpu_ns)
{
    struct rw_stamp stamp = {.begin = ticks, .end = ticks};
    if (!convert_record(process, thread, timebase, &stamp) ||
        process->cpu_times.count >= RW_MAX_CHUNK_EVENTS)
        return;
    RW_PUSH(process->cpu_times, (int64_t)stamp.begin / RW_US);
    RW_PUSH(process->cpu_times, (int64_t)cpu_ns / RW_US);
}

/* Returns how much of a batch the note takes, in events. */
static size_t take_note(struct rw_process *process, struct thread *thread, struct rw_stamp head,
                        struct rw_timebase *timebase, struct rw_arena *arena)
{
    const union rw_note *note = &thread->reader.note;
    if (head.shape >= RW_NOTE_ACTIVITY) {
        int events = rw_devices_add(&process->devices, &process->notes, head.shape, note,
                                    process->drained_ns, arena);
        process->events += events > 0;
        process->message.dropped += events < 0;
        return NOTE_WEIGHT;
    }
    uint64_t duration = head.shape == RW_NOTE_REGION ? note->region.duration
                        : head.shape == RW_NOTE_STEP ? note->step.duration
                                                     : 0;
    struct rw_stamp stamp = {.begin = head.begin - duration, .end = head.begin};
    bool sound = convert_record(process, thread, timebase, &stamp);
    struct rw_timed_note timed = {head.shape, (uint32_t)(thread - process->threads),
                                  (int64_t)stamp.begin, (int64_t)stamp.end, note};
    sound = sound && rw_notes_add(&process->notes, &timed, arena);
    process->events += sound;
    process->message.dropped += !sound;
    return head.shape == RW_NOTE_READING ? READING_WEIGHT : NOTE_WEIGHT;
}

/* Moves up to a block of events from the ring to the encoder. Returns their number, and the weight
 * of the notes among them. */
static size_t drain_block(struct rw_process *process, struct thread *thread,
                          struct rw_timebase *timebase, struct rw_arena *arena)
{
    struct rw_ring_reader *reader = &thread->reader;
    struct rw_tick_line line = process->uses_tsc ? timebase->line : (struct rw_tick_line){0};
    struct rw_stamp block[RW_CHUNK_BLOCK], *next = block;
    uint64_t tail = reader->tail, head = reader->head;
    size_t count = 0, weight = 0;
    while (count + weight < RW_CHUNK_BLOCK && tail != head) {
        struct rw_stamp stamp;
        enum rw_ring_item item = rw_ring_next(reader, &tail, &stamp);
        if (RW_UNLIKELY(item == RW_ITEM_CPU_TIME)) {
            note_cpu_time(process, thread, timebase, stamp.begin, stamp.end);
            continue;
        }
        if (RW_UNLIKELY(item == RW_ITEM_NOTE)) {
            weight += take_note(process, thread, stamp, timebase, arena);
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
            next += convert_record(process, thread, timebase, next);
            line = process->uses_tsc ? timebase->line : line;
        }
    }
    rw_ring_release(reader, tail);
    rw_chunk_encode(thread->encoder, block, next - block);
    process->events += next - block;
    process->message.dropped += count - (next - block);
    return count + weight;
}

static size_t drain_ring(struct rw_process *process, uint32_t ring, size_t room,
                         struct rw_timebase *timebase, struct rw_arena *arena)
{
    struct thread *thread = &process->threads[ring];
    size_t total = 0;
    while (total < room && thread->reader.tail != thread->reader.head) {
        if (!thread->encoder)
            thread->encoder = rw_chunk_encoder_create();
        if (!rw_chunk_has_room(thread->encoder))
            close_chunk(process, ring, arena);
        total += drain_block(process, thread, timebase, arena);
    }
    return total;
}

size_t rw_process_drain(struct rw_process *process, struct rw_timebase *timebase,
                        struct rw_anchor now, size_t room, struct rw_arena *arena)
{
    struct rw_segment *segment = process->segment;
    process->exiting = atomic_load(&segment->exiting) == 1;
    process->drained_ns = now.ns;
    rw_usage_glance(&process->sampler, now.ns);
    process->thread_count =
        rw_min(RW_SEGMENT_RINGS, rw_max(process->thread_count, atomic_load(&segment->rings_used)));

    int64_t horizon_ns = rw_devices_look(&process->devices, segment, now.ns);
    for (uint32_t i = 0; i < process->thread_count; i++) {
        struct thread *thread = &process->threads[i];
        struct rw_event *call = &thread->open_call;
        bool open = rw_ring_in_flight(&thread->reader, call);
        /* A run of polls has an end, unless a probe blocks. */
        bool polls = call->kind == RW_KIND_POLL;
        struct rw_stamp stamp = {.begin = call->begin,
                                 .end = polls && call->end ? call->end : call->begin};
        call->begin = open && convert(process, timebase, &stamp) ? stamp.begin : 0;
        if (call->begin && polls)
            process->polled_ns =
                rw_max(process->polled_ns, call->end ? (int64_t)stamp.end : now.ns);
        call->posted = 0;
        /* A thread that listens for a message while others go on must not hold up the analysis. */
        bool listens = (call->op == RW_OP_RECV || call->kind == RW_KIND_POLL) &&
                       process->active_ns - (int64_t)call->begin > LONG_CALL_NS;
        if (call->begin && !listens && call->op != RW_OP_FINALIZE)
            horizon_ns = rw_min(horizon_ns, (int64_t)call->begin);
        if (!rw_ring_look(&thread->reader))
            note_junk(process, thread);
    }
    rw_groups_read(&process->groups, segment, &process->notes);

    size_t total = 0;
    count_drops(process, &segment->ringless_drops, &process->ringless_drops_seen);
    process->behind = false;
    for (uint32_t i = 0; i < process->thread_count; i++) {
        const struct rw_ring_reader *reader = &process->threads[i].reader;
        total += drain_ring(process, i, 1 + room / process->thread_count, timebase, arena);
        process->behind |= reader->tail != reader->head;
        count_drops(process, &reader->ring->dropped, &process->threads[i].drops_seen);
    }
    if (total)
        process->active_ns = now.ns;
    if (!process->behind) {
        process->message.horizon_ns = rw_max(process->message.horizon_ns, horizon_ns);
        rw_devices_drained(&process->devices);
    }
    return total;
}

bool rw_process_hurried(const struct rw_process *process)
{
    return process->exiting || atomic_load(&process->segment->hurried) ||
           process->drained_ns - process->attached_ns < RW_SECOND;
}

bool rw_process_behind(const struct rw_process *process)
{
    return process->behind;
}

static Rw__Chunk *calls_in_flight(const struct rw_process *process, bool ended,
                                  struct rw_arena *arena)
{
    struct rw_chunk_encoder *encoder = NULL;
    for (uint32_t i = 0; i < process->thread_count + process->devices.open_calls.count; i++) {
        struct rw_event call = i < process->thread_count
                                   ? process->threads[i].open_call
                                   : process->devices.open_calls.items[i - process->thread_count];
        if (i >= process->thread_count && call.end) /* see rw_device_call_start() */
            call.flags |= RW_FLAG_RUNNING;
        call.end = rw_max((int64_t)call.begin, process->drained_ns);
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

static void take_cpu_times(struct rw_process *process, Rw__Process *message, struct rw_arena *arena)
{
    message->n_cpu_times = process->cpu_times.count;
    message->cpu_times =
        rw_arena_copy(arena, process->cpu_times.items, message->n_cpu_times * sizeof(int64_t));
    for (size_t i = message->n_cpu_times; i-- > 2;)
        message->cpu_times[i] -= message->cpu_times[i - 2];
    process->cpu_times.count = 0;

    const Rw__Usage *usage = message->usage, *last = &process->last_usage;
    if (!usage)
        return;
    if (CROWDED_ONE_IN * (usage->thread_run_queue_ns - last->thread_run_queue_ns) >
        usage->time_ns - last->time_ns)
        process->crowded_ns = usage->time_ns;
    process->last_usage = *usage;
    atomic_store(&process->segment->rings[0].cpu_time_unwanted,
                 usage->time_ns - process->crowded_ns > CROWDED_NS);
}

Rw__Process *rw_process_take(struct rw_process *process, bool ended, struct rw_arena *arena)
{
    for (uint32_t i = 0; i < process->thread_count; i++)
        close_chunk(process, i, arena);

    Rw__Process *message = rw_arena_copy(arena, &process->message, sizeof(*message));
    message->ended = ended;
    message->n_chunks = process->chunks.count;
    message->chunks =
        rw_arena_copy(arena, process->chunks.items, message->n_chunks * sizeof(Rw__Chunk *));
    message->in_flight = calls_in_flight(process, ended, arena);
    int thread_ids[RW_SEGMENT_RINGS];
    for (uint32_t i = 0; i < process->thread_count; i++)
        thread_ids[i] = atomic_load(&process->segment->rings[i].thread_id);
    if (!ended)
        message->usage = rw_usage_sample(&process->sampler, message->pid, thread_ids,
                                         process->thread_count, arena);
    take_cpu_times(process, message, arena);
    message->history = atomic_load(&process->segment->history);
    rw_devices_take(&process->devices, &process->notes, message,
                    ended || (process->exiting && !process->behind), arena);
    rw_notes_take(&process->notes, message, arena);
    rw_groups_attach(&process->groups, message, !process->behind, arena);
    struct rw_patient patient = {process->segment, &process->notes, process->drained_ns,
                                 process->polled_ns, process->hang_timeout_ns};
    rw_vitals_attach(&process->vitals, &patient, message, arena);

    process->chunks.count = 0;
    process->message.events_before = process->events;
    return message;
}

void rw_process_set_hang_timeout(struct rw_process *process, int64_t timeout_ns)
{
    process->hang_timeout_ns = timeout_ns;
}

struct rw_vitals *rw_process_vitals(struct rw_process *process)
{
    return &process->vitals;
}

bool rw_process_exiting(const struct rw_process *process)
{
    return process->exiting;
}

void rw_process_allow_exit(struct rw_process *process, bool allowed)
{
    if (atomic_load(&process->segment->may_exit) != allowed)
        atomic_store(&process->segment->may_exit, allowed);
}
