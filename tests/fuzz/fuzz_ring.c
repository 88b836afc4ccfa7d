/* The agent's side of a rank's shared memory. An input is a series of writes to that, between which
 * the agent drains it. Whatever it holds, the agent must make batches that the model takes in. */
#include "fuzz.h"

#include "analysis.h"
#include "annotation.h"
#include "codec.h"
#include "note.h"
#include "process.h"
#include "segment.h"
#include "unit.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <unistd.h>

#define RING_EVENTS RW_RING_EVENTS_MIN
#define START_NS (1000 * RW_SECOND)
#define DRAIN_NS (150 * RW_MS)
#define MAX_DRAINS 64
#define NO_SUCH_PID INT_MAX

/* `words` 64-bit words follow it. One with none is a drain. */
struct write {
    uint32_t at; /* in words */
    uint16_t words;
    uint16_t flags; /* of a drain */
};

enum drain_flag {
    TAKES_BATCH = 1,
    HAS_LITTLE_ROOM = 2,
    LATE = 4,
};

/* The linker gives the product this clock, so that an input always means the same. */
static int64_t now_ns = START_NS;

int __wrap_clock_gettime(clockid_t clock, struct timespec *time); // NOLINT
int __wrap_clock_gettime(clockid_t clock, struct timespec *time)  // NOLINT
{
    (void)clock;
    *time = (struct timespec){now_ns / RW_SECOND, now_ns % RW_SECOND};
    return 0;
}

struct agent {
    struct rw_process *process;
    struct rw_timebase timebase;
    struct rw_arena arena;
    struct rw_analysis *analysis;
    uint64_t batches;
};

static void send_batch(struct agent *agent, bool ended)
{
    static ZSTD_CCtx *context;
    context = context ? context : ZSTD_createCCtx();
    Rw__BatchBody body = RW__BATCH_BODY__INIT;
    body.n_processes = 1;
    body.processes = (Rw__Process *[]){rw_process_take(agent->process, ended, &agent->arena)};
    Rw__Probe probe = RW__PROBE__INIT;
    probe.sent_ns = probe.coordinator_ns = now_ns;
    probe.round_trip_ns = RW_US;
    Rw__Batch batch = RW__BATCH__INIT;
    batch.number = ++agent->batches;
    batch.n_probes = 1;
    batch.probes = (Rw__Probe *[]){&probe};
    batch.body = rw_body_compress(context, &body, &agent->arena);
    assert_true(batch.body.len > 0);
    Rw__Frame frame = RW__FRAME__INIT;
    frame.batch = &batch;
    rw_analysis_feed(agent->analysis, now_ns, &frame);
    rw_arena_clear(&agent->arena);
}

static void drain(struct agent *agent, unsigned flags)
{
    now_ns += flags & LATE ? 200 * DRAIN_NS : DRAIN_NS;
    struct rw_anchor now = {now_ns, now_ns};
    rw_timebase_add(&agent->timebase, now);
    rw_process_drain(agent->process, &agent->timebase, now, flags & HAS_LITTLE_ROOM ? 1 : 1 << 16,
                     &agent->arena);
    if (flags & TAKES_BATCH)
        send_batch(agent, false);
}

/* Plays the input to the agent; with none, puts zeros where it wrote. */
static void play(const uint8_t *data, size_t size, uint64_t *segment, struct agent *agent)
{
    size_t words = rw_segment_bytes(RING_EVENTS) / 8, drains = 0;
    struct write write;
    for (size_t at = 0; at + sizeof(write) <= size;) {
        memcpy(&write, data + at, sizeof(write));
        at += sizeof(write);
        if (!write.words && agent && drains++ < MAX_DRAINS)
            drain(agent, write.flags);
        for (size_t i = 0; i < write.words && at + 8 <= size; i++, at += 8)
            memcpy(&segment[(write.at + i) % words], agent ? data + at : (uint8_t[8]){0}, 8);
    }
}

static void run(const uint8_t *data, size_t size)
{
    static int fd;
    static uint64_t *segment;
    if (!segment) {
        size_t bytes = rw_segment_bytes(RING_EVENTS);
        fd = memfd_create("fuzz", MFD_CLOEXEC | MFD_ALLOW_SEALING);
        assert_true(ftruncate(fd, (off_t)bytes) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
        segment = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    }
    now_ns = START_NS;
    struct rw_request request = {.world_size = 1, .ring_events = RING_EVENTS, .uses_tsc = size & 8};
    struct agent agent = {.process = rw_process_create(1, NO_SUCH_PID, &request, fd),
                          .analysis = rw_analysis_create((struct rw_analysis_listener){0})};
    assert_non_null(agent.process);
    rw_timebase_add(&agent.timebase, (struct rw_anchor){now_ns, now_ns});
    play(data, size, segment, &agent);
    drain(&agent, 0);
    send_batch(&agent, true);
    rw_process_destroy(agent.process);
    fuzz_conclude(agent.analysis, size);
    play(data, size, segment, NULL);
    memset(segment, 0, offsetof(struct rw_segment, definitions));
}

/* Changes a few words or halves of words, which leaves the rest in place. */
static bool mutate(struct fuzz_input *input)
{
    for (uint64_t count = 1 + fuzz_below(&input->random, 6); count && input->size >= 8; count--) {
        size_t width = 8 >> fuzz_below(&input->random, 3);
        uint8_t *at = input->data + width * fuzz_below(&input->random, input->size / width);
        uint64_t number = 0;
        memcpy(&number, at, width);
        number = fuzz_number(&input->random, number);
        memcpy(at, &number, width);
    }
    return true;
}

/* The seeds' rank, which writes with the library's own code. */
struct rank {
    struct rw_segment *segment;
    uint64_t *saved; /* the segment as of the last drain */
    struct rw_ring_writer writers[2];
    RW_VECTOR(uint64_t) input;
};

static void save_changes(struct rank *rank, unsigned flags)
{
    const uint64_t *words = (const uint64_t *)rank->segment;
    size_t count = rw_segment_bytes(RING_EVENTS) / 8;
    for (size_t at = 0; at < count; at++) {
        if (words[at] == rank->saved[at])
            continue;
        size_t end = at;
        for (size_t i = at; i < count && i < end + 4; i++)
            end = words[i] != rank->saved[i] ? i + 1 : end;
        RW_PUSH(rank->input, 0);
        memcpy(&rank->input.items[rank->input.count - 1], &(struct write){at, end - at, 0}, 8);
        for (; at < end; at++)
            RW_PUSH(rank->input, rank->saved[at] = words[at]);
    }
    RW_PUSH(rank->input, 0);
    memcpy(&rank->input.items[rank->input.count - 1], &(struct write){.flags = flags}, 8);
    for (size_t i = 0; i < RW_COUNT_OF(rank->writers); i++)
        rank->writers[i].limit = rank->writers[i].head + rank->writers[i].mask + 1;
}

static void define(struct rw_segment *segment, struct rw_definition definition, const void *rest,
                   size_t bytes)
{
    memcpy(segment->definitions + segment->definitions_head, &definition, sizeof(definition));
    memcpy(segment->definitions + segment->definitions_head + sizeof(definition), rest, bytes);
    segment->definitions_head += sizeof(definition) + bytes;
}

enum name {
    LAYER = 1,
    INNER,
    TENSOR,
    KERNEL,
    DEVICE,
    POOL,
};

static void define_all(struct rw_segment *segment)
{
    static const uint32_t kinds[] = {0,
                                     RW_NAME_LAYER,
                                     RW_NAME_FUNCTION,
                                     RW_NAME_TENSOR,
                                     RW_NAME_KERNEL,
                                     RW_NAME_DEVICE,
                                     RW_NAME_POOL};
    for (uint32_t i = LAYER; i <= POOL; i++) {
        struct rw_name_definition name = {1, 4, i == INNER, kinds[i], "name", "type"};
        define(segment, (struct rw_definition){.type = RW_DEFINE_NAME, .index = i}, &name,
               sizeof(name));
    }
    for (uint32_t i = 1; i <= 2; i++)
        define(segment,
               (struct rw_definition){i, RW_DEFINE_GROUP, i, i == 2 ? RW_GROUP_PLACED : 0, 1, "g"},
               &(struct rw_member_run){0, 1, 1}, sizeof(struct rw_member_run));
}

#define NOTE(type, member, ...)                                                                    \
    rw_note(writer, type, at += RW_MS, &(union rw_note){.member = {__VA_ARGS__}},                  \
            sizeof(((union rw_note *)0)->member))

static void record_step(struct rank *rank, uint32_t step, bool on_gpu)
{
    struct rw_ring_writer *writer = &rank->writers[0];
    uint64_t at = START_NS + step * DRAIN_NS;
    for (uint32_t i = 0; i < 3; i++, at += 2 * RW_MS)
        rw_emit(&rank->writers[i / 2],
                &(struct rw_event){at, at + RW_MS, .bytes = 8, .group = 1, .seq = 3 * step + i,
                                   .kind = RW_KIND_CALL, .op = RW_OP_ALLREDUCE});
    writer->records[writer->head++ & writer->mask] =
        (struct rw_record){at, at << 8 | RW_RECORD_CPU_TIME};
    NOTE(RW_NOTE_REGION, region, .duration = RW_MS, .in_calls = 1, .name = INNER);
    struct rw_event call = {at, at + 1, .group = 2, .kind = RW_KIND_CALL, .op = RW_OP_BARRIER};
    if (on_gpu) {
        NOTE(RW_NOTE_ACTIVITY, activity, (int64_t)call.begin, (int64_t)call.end + RW_MS, 0, KERNEL,
             INNER, DEVICE, 7, {1, 1, 1}, {32, 1, 1}, .occupancy = 1);
        NOTE(RW_NOTE_POOL, pool, 1, 2, DEVICE, POOL, 0);
        NOTE(RW_NOTE_DEVICE_CALL, call, .event = call);
        memcpy((void *)rank->segment->device_calls[0], &call, sizeof(call));
        rank->segment->device_calls_taken[0] = 1;
        rank->segment->activities_until_ns = (int64_t)at;
    } else {
        NOTE(RW_NOTE_READING, reading, .step = step, .name = TENSOR, .group = 1, .sketched = true,
             .role = RW_ROLE_GRADIENT, .stats = {.count = 9, .norm = 1});
        rw_call_open(writer, &call);
    }
    NOTE(RW_NOTE_STEP, step, .duration = 20 * RW_MS, .number = step, .detailed = true);
}

static void save_seeds(unsigned one_in)
{
    (void)one_in;
    size_t bytes = rw_segment_bytes(RING_EVENTS);
    for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
        struct rank rank = {.segment = memset(aligned_alloc(64, bytes), 0, bytes),
                            .saved = rw_calloc(bytes, 1)};
        struct rw_segment *segment = rank.segment;
        for (uint32_t i = 0; i < RW_COUNT_OF(rank.writers); i++)
            rank.writers[segment->rings_used++] = (struct rw_ring_writer){
                .ring = &segment->rings[i],
                .records = segment->records + rw_ring_offset(RING_EVENTS, i),
                .mask = rw_ring_capacity(RING_EVENTS, i) - 1};
        define_all(segment);
        for (uint32_t step = 0; step < 4; step++) {
            record_step(&rank, step, on_gpu);
            save_changes(&rank, step % 2 ? TAKES_BATCH : 0);
        }
        define(segment, (struct rw_definition){.type = RW_RETIRE_GROUP, .index = 2}, "", 0);
        save_changes(&rank, TAKES_BATCH | LATE);
        segment->exiting = 1;
        segment->ending_ns = START_NS + RW_SECOND;
        segment->ending_ways = RW_ENDS_BY_ERROR;
        strcpy(segment->ending_error, "KeyError");
        save_changes(&rank, TAKES_BATCH);
        fuzz_write(on_gpu ? "gpu" : "host", rank.input.items, 8 * rank.input.count);
        free(rank.input.items);
        free(rank.saved);
        free(segment);
    }
}

const struct fuzz_target fuzz_ring = {"ring", run, mutate, save_seeds};
