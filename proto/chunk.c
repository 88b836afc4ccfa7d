#include "chunk.h"

#include "bounds.h"

#include <errno.h>

#include <string.h>

#define MAX_SHAPES 1024
#define SHAPE_SLOTS (2 * MAX_SHAPES)
#define MAX_VARINT_BYTES 10

enum shape_field {
    KIND,
    OP,
    FLAGS,
    GROUP,
    PEER,
    TAG,
    NAME,
    BYTES,
    SHAPE_WIDTH
};

enum column {
    SHAPE,
    GAP,
    DURATION,
    SEQ,
    POSTED,
    COLUMN_COUNT
};

struct shape {
    struct rw_event event;
    bool has_posted;
    uint32_t seq; /* of its latest event */
    uint32_t stride;
};

struct rw_chunk_encoder {
    uint32_t count;
    uint64_t origin;
    uint64_t last_end;
    RW_VECTOR(uint8_t) columns[COLUMN_COUNT];
    RW_VECTOR(struct shape) shapes;
    uint16_t slots[SHAPE_SLOTS]; /* index of a shape, plus one */
};

static inline bool has_posted(const struct rw_event *event)
{
    return event->kind == RW_KIND_FINISH && event->op == RW_OP_RECV;
}

static inline uint64_t zigzag(int64_t value)
{
    return ((uint64_t)value << 1) ^ (value < 0 ? UINT64_MAX : 0);
}

static inline uint64_t unzigzag(uint64_t value)
{
    return (value >> 1) ^ (0 - (value & 1));
}

static inline uint8_t *put_varint(uint8_t *out, uint64_t value)
{
    for (; RW_UNLIKELY(value >= 0x80); value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

/* The fields from `peer` on lie together, with no padding. */
static inline bool same_shape(const struct rw_event *a, const struct rw_event *b)
{
    size_t from = offsetof(struct rw_event, peer);
    return a->bytes == b->bytes && a->group == b->group &&
           memcmp((const char *)a + from, (const char *)b + from, sizeof(*a) - from) == 0;
}

uint32_t rw_chunk_shape(struct rw_chunk_encoder *encoder, const struct rw_event *event)
{
    uint64_t key = event->bytes + ((uint64_t)event->group << 40) + event->kind * 0x3779b1ULL +
                   event->op * 0x85ebca6bULL + (uint32_t)event->peer * 0xc2b2ae3d27dULL +
                   (uint32_t)event->tag * 0x165667b19e3ULL + event->name * 0x27d4eb2fULL;
    size_t slot = ((key * 0x9e3779b97f4a7c15ULL) >> 48) % SHAPE_SLOTS;
    for (; encoder->slots[slot]; slot = (slot + 1) % SHAPE_SLOTS)
        if (same_shape(&encoder->shapes.items[encoder->slots[slot] - 1].event, event))
            return encoder->slots[slot] - 1;
    RW_PUSH(encoder->shapes, (struct shape){.event = *event, .has_posted = has_posted(event)});
    encoder->slots[slot] = (uint16_t)encoder->shapes.count;
    return encoder->slots[slot] - 1;
}

struct rw_chunk_encoder *rw_chunk_encoder_create(void)
{
    return rw_calloc(1, sizeof(struct rw_chunk_encoder));
}

void rw_chunk_encoder_destroy(struct rw_chunk_encoder *encoder)
{
    if (!encoder)
        return;
    for (int i = 0; i < COLUMN_COUNT; i++)
        free(encoder->columns[i].items);
    free(encoder->shapes.items);
    free(encoder);
}

bool rw_chunk_has_room(const struct rw_chunk_encoder *encoder)
{
    return encoder->count + RW_CHUNK_BLOCK <= RW_MAX_CHUNK_EVENTS &&
           encoder->shapes.count + RW_CHUNK_BLOCK <= MAX_SHAPES;
}

static void append(struct rw_chunk_encoder *encoder, enum column column, uint64_t value)
{
    RW_RESERVE(encoder->columns[column], MAX_VARINT_BYTES);
    uint8_t *start = encoder->columns[column].items;
    encoder->columns[column].count =
        put_varint(start + encoder->columns[column].count, value) - start;
}

void rw_chunk_encode(struct rw_chunk_encoder *encoder, const struct rw_stamp *stamps, size_t count)
{
    if (count && encoder->count == 0)
        encoder->origin = encoder->last_end = stamps[0].begin >> RW_TIME_SHIFT;
    encoder->count += count;

    /* A store through a byte pointer could change any field, so the loop works on copies. */
    for (int i = SHAPE; i <= DURATION; i++)
        RW_RESERVE(encoder->columns[i], count * MAX_VARINT_BYTES);
    uint8_t *codes = encoder->columns[SHAPE].items + encoder->columns[SHAPE].count;
    uint8_t *gaps = encoder->columns[GAP].items + encoder->columns[GAP].count;
    uint8_t *durations = encoder->columns[DURATION].items + encoder->columns[DURATION].count;
    struct shape *shapes = encoder->shapes.items;
    uint64_t last_end = encoder->last_end;
    for (const struct rw_stamp *stamp = stamps; stamp < stamps + count; stamp++) {
        uint64_t begin = stamp->begin >> RW_TIME_SHIFT, end = stamp->end >> RW_TIME_SHIFT;
        struct shape *shape = &shapes[stamp->shape];
        uint32_t code = 2 * stamp->shape, stride = stamp->seq - shape->seq;
        shape->seq = stamp->seq;
        if (RW_UNLIKELY(stride != shape->stride)) {
            code++;
            shape->stride = stride;
            append(encoder, SEQ, zigzag((int32_t)stride));
        }
        if (RW_UNLIKELY(shape->has_posted)) {
            uint64_t posted = stamp->posted >> RW_TIME_SHIFT;
            append(encoder, POSTED, posted && posted <= begin ? begin - posted + 1 : 0);
        }
        codes = put_varint(codes, code);
        gaps = put_varint(gaps, zigzag((int64_t)(begin - last_end)));
        durations = put_varint(durations, end - begin);
        last_end = end;
    }
    encoder->columns[SHAPE].count = codes - encoder->columns[SHAPE].items;
    encoder->columns[GAP].count = gaps - encoder->columns[GAP].items;
    encoder->columns[DURATION].count = durations - encoder->columns[DURATION].items;
    encoder->last_end = last_end;
}

void rw_chunk_encode_event(struct rw_chunk_encoder *encoder, const struct rw_event *event)
{
    struct rw_stamp stamp = {event->begin, event->end, event->posted, event->seq,
                             rw_chunk_shape(encoder, event)};
    rw_chunk_encode(encoder, &stamp, 1);
}

Rw__Chunk *rw_chunk_take(struct rw_chunk_encoder *encoder, uint32_t thread, struct rw_arena *arena)
{
    if (encoder->shapes.count == 0)
        return NULL;
    Rw__Chunk chunk = RW__CHUNK__INIT;
    chunk.thread = thread;
    chunk.count = encoder->count;
    chunk.origin = (int64_t)encoder->origin;
    chunk.time_shift = RW_TIME_SHIFT;
    chunk.shape_width = SHAPE_WIDTH;
    chunk.n_shapes = encoder->shapes.count * SHAPE_WIDTH;
    chunk.shapes = rw_arena_alloc(arena, chunk.n_shapes * sizeof(*chunk.shapes));
    for (size_t i = 0; i < encoder->shapes.count; i++) {
        const struct rw_event *shape = &encoder->shapes.items[i].event;
        int64_t row[SHAPE_WIDTH] = {
            [KIND] = shape->kind,   [OP] = shape->op,
            [FLAGS] = shape->flags, [GROUP] = shape->group,
            [PEER] = shape->peer,   [TAG] = shape->tag,
            [NAME] = shape->name,   [BYTES] = (int64_t)shape->bytes,
        };
        memcpy(chunk.shapes + i * SHAPE_WIDTH, row, sizeof(row));
    }
    ProtobufCBinaryData *fields[COLUMN_COUNT] = {&chunk.shape_column, &chunk.gap_column,
                                                 &chunk.duration_column, &chunk.seq_column,
                                                 &chunk.posted_column};
    for (int i = 0; i < COLUMN_COUNT; i++) {
        fields[i]->len = encoder->columns[i].count;
        fields[i]->data = rw_arena_copy(arena, encoder->columns[i].items, fields[i]->len);
        encoder->columns[i].count = 0;
    }
    encoder->count = 0;
    encoder->shapes.count = 0;
    memset(encoder->slots, 0, sizeof(encoder->slots));
    return rw_arena_copy(arena, &chunk, sizeof(chunk));
}

size_t rw_chunk_shape_count(const Rw__Chunk *chunk)
{
    return chunk->shape_width >= SHAPE_WIDTH ? chunk->n_shapes / chunk->shape_width : 0;
}

uint32_t rw_chunk_shape_group(const Rw__Chunk *chunk, size_t shape)
{
    return (uint32_t)chunk->shapes[shape * chunk->shape_width + GROUP];
}

enum rw_kind rw_chunk_shape_kind(const Rw__Chunk *chunk, size_t shape)
{
    return (enum rw_kind)chunk->shapes[shape * chunk->shape_width + KIND];
}

/* Takes one varint off the front of `column`. */
static inline bool get_varint(ProtobufCBinaryData *column, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; column->len && shift < 64; shift += 7) {
        uint8_t byte = *column->data++;
        column->len--;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

int rw_chunk_decode(const Rw__Chunk *chunk, struct rw_event *events)
{
    size_t shape_count = rw_chunk_shape_count(chunk);
    uint32_t shift = chunk->time_shift;
    if (chunk->count > RW_MAX_CHUNK_EVENTS || shape_count > MAX_SHAPES || shift > 32)
        return -EBADMSG;
    ProtobufCBinaryData in[COLUMN_COUNT] = {chunk->shape_column, chunk->gap_column,
                                            chunk->duration_column, chunk->seq_column,
                                            chunk->posted_column};
    struct {
        uint32_t seq;
        uint32_t stride;
    } counters[MAX_SHAPES];
    memset(counters, 0, shape_count * sizeof(*counters));
    uint64_t end = (uint64_t)chunk->origin;
    for (uint32_t i = 0; i < chunk->count; i++) {
        uint64_t code, gap, duration, stride = 0, posted = 0;
        if (!get_varint(&in[SHAPE], &code) || !get_varint(&in[GAP], &gap) ||
            !get_varint(&in[DURATION], &duration) || (code % 2 && !get_varint(&in[SEQ], &stride)) ||
            code / 2 >= shape_count)
            return -EBADMSG;
        size_t index = code / 2;
        uint64_t begin = end + unzigzag(gap);
        end = begin + duration;
        if (begin > end || end >= RW_MAX_TIME_NS >> shift)
            return -EBADMSG;
        if (code % 2)
            counters[index].stride = (uint32_t)unzigzag(stride);
        counters[index].seq += counters[index].stride;

        const int64_t *shape = chunk->shapes + index * chunk->shape_width;
        events[i] = (struct rw_event){.begin = begin << shift,
                                      .end = end << shift,
                                      .bytes = (uint64_t)shape[BYTES],
                                      .group = (uint32_t)shape[GROUP],
                                      .seq = counters[index].seq,
                                      .peer = (int32_t)shape[PEER],
                                      .tag = (int32_t)shape[TAG],
                                      .name = (uint32_t)shape[NAME],
                                      .flags = (uint16_t)shape[FLAGS],
                                      .kind = (uint8_t)shape[KIND],
                                      .op = (uint8_t)shape[OP]};
        if (has_posted(&events[i]) && (!get_varint(&in[POSTED], &posted) || posted > begin))
            return -EBADMSG;
        if (posted)
            events[i].posted = (begin - posted + 1) << shift;
    }
    return (int)chunk->count;
}
