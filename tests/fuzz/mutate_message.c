/* Changes to any protobuf message, by its descriptor. */
#include "fuzz.h"

#include "codec.h"

#include <float.h>
#include <string.h>

static size_t width_of(ProtobufCType type)
{
    switch (type) {
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_DOUBLE:
        return 8;
    default:
        return 4;
    }
}

/* What a field of bytes holds, if that is a message. */
static const ProtobufCMessageDescriptor *packed_in(const ProtobufCFieldDescriptor *field)
{
    if (field->type != PROTOBUF_C_TYPE_BYTES)
        return NULL;
    return strcmp(field->name, "body") == 0      ? &rw__batch_body__descriptor
           : strcmp(field->name, "summary") == 0 ? &rw__report__descriptor
                                                 : NULL;
}

static ProtobufCBinaryData other_bytes(ProtobufCBinaryData old, uint64_t *random,
                                       struct rw_arena *arena)
{
    size_t room = old.len + 16;
    struct fuzz_input new = {rw_arena_alloc(arena, room + 1), 0, room, 0};
    fuzz_splice(&new, 0, 0, old.data, old.len);
    if (old.len && fuzz_below(random, 2)) { /* columns are varints */
        uint8_t varint[10];
        size_t bytes = 0, at = fuzz_below(random, old.len);
        for (uint64_t number = fuzz_number(random, old.data[at]); number || !bytes; number >>= 7)
            varint[bytes++] = (number & 0x7f) | (number >> 7 ? 0x80 : 0);
        size_t first = at;
        while (first && old.data[first - 1] >> 7)
            first--;
        while (at + 1 < old.len && old.data[at] >> 7)
            at++;
        fuzz_splice(&new, first, at + 1 - first, varint, bytes);
    } else {
        new.size = LLVMFuzzerMutate(new.data, new.size, room);
    }
    new.data[new.size] = '\0';
    return (ProtobufCBinaryData){new.size, new.data};
}

static double other_real(double old, uint64_t *random)
{
    const double reals[] = {NAN, INFINITY, -INFINITY, DBL_MAX,   -DBL_MAX,  DBL_MIN,
                            0,   -old,     1e30,      old * 100, old / 100, old + 1};
    return reals[fuzz_below(random, RW_COUNT_OF(reals))];
}

static void change(const ProtobufCFieldDescriptor *field, void *value, uint64_t *random,
                   struct rw_arena *arena)
{
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        const ProtobufCMessageDescriptor *descriptor = field->descriptor;
        ProtobufCMessage **inner = value;
        bool added = !*inner;
        if (added)
            protobuf_c_message_init(descriptor,
                                    *inner = rw_arena_alloc(arena, descriptor->sizeof_message));
        for (unsigned i = 0; i < (added ? descriptor->n_fields : 1); i++)
            fuzz_mutate_message(*inner, random, arena);
    } else if (field->type == PROTOBUF_C_TYPE_BYTES) {
        ProtobufCBinaryData *bytes = value;
        ProtobufCMessage *inner =
            packed_in(field) ? rw_unpack(packed_in(field), bytes->data, bytes->len, arena) : NULL;
        if (inner)
            fuzz_mutate_message(inner, random, arena);
        *bytes = inner ? rw_pack(inner, arena) : other_bytes(*bytes, random, arena);
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        char **text = value;
        ProtobufCBinaryData old = {*text ? strlen(*text) : 0, (uint8_t *)*text};
        *text = fuzz_below(random, 4) ? (char *)other_bytes(old, random, arena).data : "";
    } else if (field->type == PROTOBUF_C_TYPE_DOUBLE) {
        *(double *)value = other_real(*(double *)value, random);
    } else if (field->type == PROTOBUF_C_TYPE_FLOAT) {
        *(float *)value = (float)other_real(*(float *)value, random);
    } else if (field->type == PROTOBUF_C_TYPE_BOOL) {
        *(protobuf_c_boolean *)value = !*(protobuf_c_boolean *)value;
    } else if (width_of(field->type) == 8) {
        *(uint64_t *)value = fuzz_number(random, *(uint64_t *)value);
    } else {
        *(uint32_t *)value = (uint32_t)fuzz_number(random, *(uint32_t *)value);
    }
}

/* Changes one item or all alike, or else removes, repeats or adds one. */
static void change_list(const ProtobufCFieldDescriptor *field, char **items, size_t *count,
                        uint64_t *random, struct rw_arena *arena)
{
    size_t width = width_of(field->type), at = fuzz_below(random, 1 << 20) % (*count ? *count : 1);
    uint64_t way = fuzz_below(random, 20), seed = *random;
    if (*count && way < 17) {
        for (size_t i = 0; i < *count; i++) {
            *random = seed;
            if (i == at || way < 4)
                change(field, *items + i * width, random, arena);
        }
    } else if (*count && way == 17) {
        memmove(*items + at * width, *items + (at + 1) * width, (--*count - at) * width);
    } else if (*count && way == 18) {
        *count = at;
    } else {
        char *longer = memset(rw_arena_alloc(arena, (*count + 1) * width), 0, width);
        if (*count) {
            memcpy(longer, *items, *count * width);
            memcpy(longer + *count * width, *items + at * width, width);
        } else {
            change(field, longer, random, arena);
        }
        *items = longer;
        ++*count;
    }
}

static bool holds_messages(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
    const char *base = (const char *)message;
    if (packed_in(field))
        return ((const ProtobufCBinaryData *)(base + field->offset))->len;
    return field->type == PROTOBUF_C_TYPE_MESSAGE && *(void *const *)(base + field->offset);
}

void fuzz_mutate_message(ProtobufCMessage *message, uint64_t *random, struct rw_arena *arena)
{
    /* Most fields lie deep, so the way down is favoured; the more, the fewer lie here. */
    const ProtobufCMessageDescriptor *descriptor = message->descriptor;
    if (!descriptor->n_fields)
        return;
    const ProtobufCFieldDescriptor *field = NULL;
    uint64_t draws = rw_mix(0, random_bits(random));
    int tries = descriptor->n_fields < 12 ? 20 : 5;
    while (tries-- && (!field || !holds_messages(message, field)))
        field = &descriptor->fields[fuzz_below(&draws, descriptor->n_fields)];

    char *value = (char *)message + field->offset;
    char *quantifier = (char *)message + field->quantifier_offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        change_list(field, (char **)value, (size_t *)quantifier, random, arena);
        return;
    }
    bool removed = fuzz_below(random, 30) == 0;
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
        if (*(uint32_t *)quantifier != field->id)
            memset(value, 0, width_of(field->type));
        *(uint32_t *)quantifier = removed ? 0 : field->id;
    }
    if (removed && field->type == PROTOBUF_C_TYPE_MESSAGE)
        *(void **)value = NULL;
    else
        change(field, value, random, arena);
}
