#include "json_stream.h"

#include "json_tokens.h"

#include <stdio.h>

struct stream {
    struct rw_json_scanner scanner;
    struct rw_json_reader reader;
    char member[128];
};

/* What becomes of the items of a list or object. */
enum fate {
    KEEP,
    DROP,
    HAND_OUT,
    ASK, /* the reader, by their keys */
};

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* Like those of json_tokens.h, the functions here return the next place, or NULL. */
static const uint8_t *keep_items(struct stream *stream, const uint8_t *at, int depth,
                                 struct rw_value *parent);
static const uint8_t *pass_items(struct stream *stream, const uint8_t *at, int depth,
                                 struct rw_value *parent, enum fate fate);

/* `depth` counts the lists and objects around it, and `fate` is that of its own items. */
ALWAYS_INLINE const uint8_t *read_value(struct stream *stream, const uint8_t *at, int depth,
                                        const char *key, enum fate fate, struct rw_value **result)
{
    struct rw_json_scanner *scanner = &stream->scanner;
    if (RW_UNLIKELY(scanner->top - scanner->store > RW_JSON_MAX_PART_BYTES))
        return rw_json_too_large(scanner, at);
    scanner->value_offset = scanner->block_offset;
    struct rw_value *value =
        (struct rw_value *)(scanner->top + -(uintptr_t)scanner->top % _Alignof(struct rw_value));
    scanner->top = (char *)(value + 1);
    *value = (struct rw_value){RW_VALUE_STRING, key, scanner->top, NULL, NULL};
    *result = value;
    if (*at == '"')
        return rw_json_string(scanner, at + 1);
    if (*at != '{' && *at != '[')
        return rw_json_word(scanner, at, &value->type);
    if (depth == RW_JSON_MAX_DEPTH) {
        rw_input_fail(rw_json_here(scanner, at), "values are nested more than %d deep",
                      RW_JSON_MAX_DEPTH);
        return NULL;
    }
    value->type = *at == '{' ? RW_VALUE_OBJECT : RW_VALUE_LIST;
    value->text = "";
    return fate == KEEP ? keep_items(stream, at + 1, depth + 1, value)
                        : pass_items(stream, at + 1, depth + 1, value, fate);
}

static const uint8_t *hand_out(struct stream *stream, const uint8_t *at, int depth, const char *key)
{
    struct rw_input *input = rw_json_here(&stream->scanner, at);
    uint64_t offset = input->offset, line = input->line;
    struct rw_value *value = NULL;
    if (!(at = read_value(stream, at, depth, key, KEEP, &value)))
        return NULL;
    input->offset = offset;
    input->line = line;
    return stream->reader.take(stream->reader.context, stream->member, value) ? at : NULL;
}

static const uint8_t *ask(struct stream *stream, const uint8_t *at, const char *key)
{
    snprintf(stream->member, sizeof(stream->member), "%s", key);
    enum rw_json_choice choice = stream->reader.choose(stream->reader.context, stream->member);
    if (choice == RW_JSON_STOP)
        return NULL;
    if (choice == RW_JSON_WHOLE)
        return hand_out(stream, at, 1, stream->member);
    struct rw_value *value;
    return read_value(stream, at, 1, "", choice == RW_JSON_ITEMS ? HAND_OUT : DROP, &value);
}

/* Stores a member's key, and goes on to its value. */
ALWAYS_INLINE const uint8_t *read_key(struct rw_json_scanner *scanner, const uint8_t *at)
{
    if (RW_UNLIKELY(*at != '"'))
        return rw_json_refuse(scanner, at, "a key in quotes must come here");
    if (!(at = rw_json_string(scanner, at + 1)) || !(at = rw_json_blanks(scanner, at)))
        return NULL;
    if (RW_UNLIKELY(*at != ':'))
        return rw_json_refuse(scanner, at, "a colon must follow the key");
    return rw_json_blanks(scanner, at + 1 + (at[1] == ' '));
}

/* `at` is after the opening bracket. */
ALWAYS_INLINE const uint8_t *read_items(struct stream *stream, const uint8_t *at, int depth,
                                        struct rw_value *parent, enum fate fate)
{
    struct rw_json_scanner *scanner = &stream->scanner;
    struct rw_value **tail = &parent->first;
    bool object = parent->type == RW_VALUE_OBJECT;
    uint8_t closing = object ? '}' : ']';
    if (!(at = rw_json_blanks(scanner, at)) || *at == closing)
        return at ? at + 1 : NULL;
    while (at) {
        char *start = scanner->top;
        const char *key = object ? start : "";
        if (object && !(at = read_key(scanner, at)))
            break;
        at = fate == ASK        ? ask(stream, at, key)
             : fate == HAND_OUT ? hand_out(stream, at, depth, key)
                                : read_value(stream, at, depth, key, fate, tail);
        if (!at || !(at = rw_json_blanks(scanner, at)))
            break;
        if (fate == KEEP)
            tail = &(*tail)->next;
        else
            scanner->top = start;
        if (*at == closing)
            return at + 1;
        if (RW_UNLIKELY(*at != ','))
            return rw_json_refuse(scanner, at,
                                  object ? "a comma or } must come here"
                                         : "a comma or ] must come here");
        at = rw_json_blanks(scanner, at + 1 + (at[1] == ' '));
    }
    return NULL;
}

/* Nearly all the time goes here, so it has a copy of the loop to itself. */
static const uint8_t *keep_items(struct stream *stream, const uint8_t *at, int depth,
                                 struct rw_value *parent)
{
    return read_items(stream, at, depth, parent, KEEP);
}

static const uint8_t *pass_items(struct stream *stream, const uint8_t *at, int depth,
                                 struct rw_value *parent, enum fate fate)
{
    return read_items(stream, at, depth, parent, fate);
}

bool rw_json_read(struct rw_input *input, struct rw_json_reader reader)
{
    struct stream stream = {.reader = reader};
    struct rw_json_scanner *scanner = &stream.scanner;
    const uint8_t *at = rw_json_scanner_open(scanner, input);
    for (bool first = true; at && (at = rw_json_blanks(scanner, at)); first = false) {
        bool nests = *at == '{' || *at == '[';
        struct rw_value *value;
        scanner->top = scanner->store;
        if (!reader.choose) {
            at = hand_out(&stream, at, 0, "");
        } else if (first && *at == '{') {
            at = read_value(&stream, at, 0, "", ASK, &value);
        } else {
            rw_input_fail(rw_json_here(scanner, at),
                          first ? "this is no JSON object" : "bad JSON: text after the end");
            at = NULL;
        }
        if (scanner->ended && !input->error) {
            input->cut_off |= nests;
            if (!input->cut_off)
                rw_input_fail(input, "bad JSON: stray text at the end");
        }
    }
    rw_json_scanner_close(scanner);
    return !input->error;
}
