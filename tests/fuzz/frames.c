#include "frames.h"

#include "codec.h"
#include "scenario.h"

#include <endian.h>
#include <stdio.h>
#include <string.h>

/* Places in a frame's header. */
#define VERSION_AT 4
#define TIME_AT 8
#define LENGTH_AT 24
#define CHECK_AT 28

/* Longer jobs would make each run slow. */
#define MAX_SEED_BYTES (160 << 10)

static uint64_t number_at(const uint8_t *at, size_t bytes)
{
    uint64_t number = 0;
    memcpy(&number, at, bytes);
    return le64toh(number);
}

bool fuzz_next_frame(const uint8_t **at, const uint8_t *end, struct fuzz_frame *frame,
                     struct rw_arena *arena)
{
    const uint8_t *start = *at;
    size_t left = end - start;
    if (!left)
        return false;
    *frame = (struct fuzz_frame){.start = start};
    if (left >= RW_FRAME_HEADER_BYTES && memcmp(start, RW_FRAME_MAGIC, 4) == 0 &&
        number_at(start + LENGTH_AT, 4) <= left - RW_FRAME_HEADER_BYTES) {
        frame->header = (struct rw_frame){
            number_at(start + VERSION_AT, 4), (int64_t)number_at(start + TIME_AT, 8),
            start + RW_FRAME_HEADER_BYTES, number_at(start + LENGTH_AT, 4)};
        frame->unsealed = number_at(start + CHECK_AT, 4) == 0;
        frame->message =
            rw_unpack(&rw__frame__descriptor, frame->header.payload, frame->header.length, arena);
        *at = frame->header.payload + frame->header.length;
    } else {
        const uint8_t *next = memmem(start + 1, left - 1, RW_FRAME_MAGIC, 4);
        *at = next ? next : end;
    }
    frame->bytes = *at - start;
    return true;
}

static bool is_compressed(const Rw__Batch *batch)
{
    return batch->body.len >= 4 && number_at(batch->body.data, 4) == ZSTD_MAGICNUMBER;
}

void fuzz_compress(Rw__Frame *message, struct rw_arena *arena)
{
    static ZSTD_CCtx *context;
    Rw__Batch *batch = message->batch;
    if (!batch || is_compressed(batch))
        return;
    context = context ? context : ZSTD_createCCtx();
    size_t room = ZSTD_compressBound(batch->body.len);
    uint8_t *data = rw_arena_alloc(arena, room);
    batch->body.len =
        ZSTD_compressCCtx(context, data, room, batch->body.data, batch->body.len, -99);
    batch->body.data = data;
}

static void expand(Rw__Frame *message, struct rw_arena *arena)
{
    static ZSTD_DCtx *context;
    if (!message->batch || !is_compressed(message->batch))
        return;
    context = context ? context : ZSTD_createDCtx();
    const Rw__BatchBody *body = rw_body_expand(context, message->batch->body, arena);
    if (body)
        message->batch->body = rw_pack(&body->base, arena);
}

static void append(struct fuzz_input *out, int64_t time_ns, const Rw__Frame *message,
                   struct rw_arena *arena)
{
    ProtobufCBinaryData payload = rw_pack(&message->base, arena);
    uint8_t header[RW_FRAME_HEADER_BYTES];
    if (out->size + sizeof(header) + payload.len > out->room) {
        out->room = out->size;
        return;
    }
    rw_frame_header(header,
                    &(struct rw_frame){RW_JOURNAL_VERSION, time_ns, payload.data, payload.len});
    memset(header + CHECK_AT, 0, 4);
    fuzz_splice(out, out->size, 0, header, sizeof(header));
    fuzz_splice(out, out->size, 0, payload.data, payload.len);
}

enum way {
    DROP,
    REPEAT,
    DELAY,
    CHANGE_COMPRESSED,
    WAYS = 20 /* the rest change a field */
};

/* Detectors act on what lasts, so a change goes to one frame or alike to a run of them. */
bool fuzz_mutate_frames(struct fuzz_input *input)
{
    struct rw_arena arena = {0};
    RW_VECTOR(struct fuzz_frame) frames = {0};
    struct fuzz_frame next;
    for (const uint8_t *at = input->data;
         fuzz_next_frame(&at, input->data + input->size, &next, &arena);)
        RW_PUSH(frames, next);
    uint64_t *random = &input->random, way = fuzz_below(random, WAYS);
    size_t first = fuzz_below(random, 4) ? fuzz_below(random, frames.count) : 0;
    size_t end = fuzz_below(random, 2) ? frames.count : first + 1 + fuzz_below(random, 2) * 3;
    size_t stride = 1 + fuzz_below(random, 2) * fuzz_below(random, 4);
    uint64_t delay = fuzz_number(random, 0), changes = 1 + fuzz_below(random, 3);

    struct fuzz_input out = {rw_arena_alloc(&arena, input->room), 0, input->room, 0};
    for (size_t i = 0; i < frames.count; i++) {
        const struct fuzz_frame *frame = &frames.items[i];
        bool chosen = frame->message && i >= first && i < end && (i - first) % stride == 0;
        if (!chosen || way == REPEAT)
            fuzz_splice(&out, out.size, 0, frame->start, frame->bytes);
        if (!chosen || way == DROP)
            continue;
        if (way == CHANGE_COMPRESSED)
            fuzz_compress(frame->message, &arena);
        else
            expand(frame->message, &arena);
        if (way == REPEAT && frame->message->batch)
            frame->message->batch->agent += delay;
        uint64_t alike = *random;
        for (uint64_t j = 0; way >= CHANGE_COMPRESSED && j < changes; j++)
            fuzz_mutate_message(&frame->message->base, &alike, &arena);
        append(&out, (int64_t)((uint64_t)frame->header.time_ns + (way == DELAY ? delay : 0)),
               frame->message, &arena);
    }
    fuzz_splice(input, 0, input->size, out.data, out.size);
    free(frames.items);
    rw_arena_clear(&arena);
    return true;
}

static uint8_t seed_bytes[MAX_SEED_BYTES];
static struct fuzz_input seed;

static void keep(struct sim *sim, int64_t time_ns, const Rw__Frame *frame)
{
    (void)sim;
    struct rw_arena arena = {0};
    ProtobufCBinaryData packed = rw_pack(&frame->base, &arena);
    Rw__Frame *copy = rw_unpack(&rw__frame__descriptor, packed.data, packed.len, &arena);
    expand(copy, &arena);
    append(&seed, time_ns, copy, &arena);
    rw_arena_clear(&arena);
}

static void save(const char *prefix, const struct scenario *scenario)
{
    char *name = rw_format("%s-%s", prefix, scenario->name), *slash = strchr(name, '/');
    if (slash)
        *slash = '-';
    fuzz_write(name, seed.data, seed.size);
    free(name);
}

static void save_job(const struct scenario *scenario, bool summary)
{
    struct trial trial = {.seed = 1, .random = rw_mix_text(1, scenario->name), .size = 4};
    scenario->play(&trial);
    trial.sim->tap = keep;
    seed = (struct fuzz_input){.data = seed_bytes, .room = MAX_SEED_BYTES >> (summary ? 3 : 0)};
    const Rw__Report *report = sim_report(trial.sim);
    save("job", scenario);
    if (summary) {
        Rw__Frame frame = RW__FRAME__INIT;
        frame.summary = rw_pack(&report->base, &trial.sim->draft.arena);
        seed = (struct fuzz_input){.data = seed_bytes, .room = MAX_SEED_BYTES};
        keep(trial.sim, 0, &frame);
        save("summary", scenario);
    }
    for (size_t i = 0; i < MAX_FAULTS; i++)
        free(trial.faults[i].ranks.items);
    if (trial.release)
        trial.release(&trial);
    sim_destroy(trial.sim);
}

void fuzz_save_jobs(unsigned one_in, bool summaries)
{
    static const struct scenario *const tables[] = {timing_scenarios, gradient_scenarios,
                                                    hang_scenarios, resource_scenarios,
                                                    network_scenarios};
    for (size_t i = 0; i < RW_COUNT_OF(tables); i++)
        for (unsigned j = 0; tables[i][j].name; j++)
            if (j % one_in == 0)
                save_job(&tables[i][j], summaries);
}
