/* Changes that leave JSON well-formed, so that the code behind the parser gets to see them. */
#include "fuzz.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct span {
    size_t at;
    size_t bytes;
};

/* The end of the string, list, object or bare word that begins at `at`. */
static size_t end_of_value(const struct fuzz_input *input, size_t at)
{
    int depth = 0;
    for (bool quoted = false; at < input->size; at++) {
        uint8_t byte = input->data[at];
        bool closes = quoted ? byte == '"' : byte == '}' || byte == ']';
        if (!quoted && depth == 0 && (closes || byte == ',' || byte == '\n'))
            return at;
        at += quoted && byte == '\\';
        depth += closes ? -1 : !quoted && (byte == '"' || byte == '{' || byte == '[');
        quoted ^= byte == '"';
        if (closes && depth == 0)
            return at + 1;
    }
    return input->size;
}

/* The first value after one of `marks`, from a random place on. */
static struct span any_value(struct fuzz_input *input, const char *marks)
{
    size_t at = fuzz_below(&input->random, input->size);
    while (at < input->size && !strchr(marks, input->data[at++]))
        continue;
    while (at < input->size && input->data[at] == ' ')
        at++;
    return (struct span){at, end_of_value(input, at) - at};
}

static size_t other_number(struct fuzz_input *input, struct span old, char text[64])
{
    snprintf(text, 64, "%.*s", (int)rw_min((int64_t)old.bytes, 32), input->data + old.at);
    uint64_t number = fuzz_number(&input->random, strtoll(text, NULL, 10));
    /* Times are in many units, and their limits in nanoseconds. */
    static const char *const scales[] = {"", "", "", "", "", "", ".5", "e-3", "e-6", "e3"};
    return snprintf(text, 64, "%" PRId64 "%s", (int64_t)number,
                    scales[fuzz_below(&input->random, RW_COUNT_OF(scales))]);
}

/* Gives the value, or each that has the same key and text, another text. */
static bool replace(struct fuzz_input *input, struct span old, const void *text, size_t bytes)
{
    size_t key = rw_min((int64_t)old.at, 8);
    if (fuzz_below(&input->random, 3) || old.bytes > 64 || bytes > 64 || !old.bytes)
        return fuzz_splice(input, old.at, old.bytes, text, bytes);
    uint8_t wanted[8 + 64], new[64];
    memcpy(wanted, input->data + old.at - key, key + old.bytes);
    memcpy(new, text, bytes);
    size_t at = fuzz_below(&input->random, 2) ? 0 : old.at - key;
    for (const uint8_t *found;
         (found = memmem(input->data + at, input->size - at, wanted, key + old.bytes));
         at += bytes) {
        at = found - input->data + key;
        if (!fuzz_splice(input, at, old.bytes, new, bytes))
            break;
    }
    return true;
}

static bool change_value(struct fuzz_input *input)
{
    static const char *const odd[] = {
        "null", "true", "NaN",  "-Infinity", "1e308",       "1e-320",
        "\"\"", "[]",   "{}",   "[[]]",      "\"\\u0000\"", "\"\\u001b[2J\\ud800%n\"",
        "0",    "-1",   "[-1]", "[0, 0]",    "\"[0, 9]\"",  "[[4294967296, 4294967296]]"};
    struct span old = any_value(input, ":=[");
    uint64_t way = fuzz_below(&input->random, 8);
    char number[64];
    if (old.bytes && isdigit(input->data[old.at]) && way < 6)
        return replace(input, old, number, other_number(input, old, number));
    if (way % 2) {
        const char *text = odd[fuzz_below(&input->random, RW_COUNT_OF(odd))];
        return replace(input, old, text, strlen(text));
    }
    /* One of the same key, if there is one. */
    size_t key = rw_min((int64_t)old.at, 8);
    struct span other = any_value(input, ":=");
    const uint8_t *like =
        memmem(input->data + other.at, input->size - other.at, input->data + old.at - key, key);
    if (like && way) {
        other.at = like - input->data + key;
        other.bytes = end_of_value(input, other.at) - other.at;
    }
    return replace(input, old, input->data + other.at, other.bytes);
}

/* A line, or an item of a list or object, with the mark that ends it. */
static struct span any_item(struct fuzz_input *input, char mark)
{
    struct span item = any_value(input, (char[]){mark, '\0'});
    size_t end = item.at + item.bytes;
    if (end + 1 < input->size && input->data[end] == ':')
        end = end_of_value(input, end + 1);
    item.bytes = end < input->size && input->data[end] == (uint8_t)mark ? end + 1 - item.at : 0;
    return item;
}

bool fuzz_mutate_text(struct fuzz_input *input)
{
    uint64_t way = fuzz_below(&input->random, 8);
    if (way < 5)
        return change_value(input);
    char mark = fuzz_below(&input->random, 2) ? ',' : '\n';
    struct span item = any_item(input, mark);
    if (!item.bytes)
        return change_value(input);
    if (way == 5)
        return fuzz_splice(input, item.at, item.bytes, "", 0);
    return fuzz_splice(input, way == 6 ? item.at : any_item(input, mark).at, 0,
                       input->data + item.at, item.bytes);
}
