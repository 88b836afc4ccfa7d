#include "python_stack.h"

#include "alloc.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A thread that runs can leave a frame while it is read. */
#define TRIES 8
#define MAX_LINKS 256

#define MAX_PATH_CHARACTERS 160
#define MAX_NAME_CHARACTERS 64
#define MAX_TABLE_BYTES (1 << 18)

/* The same in all versions, on 64 bits and with the GIL. */
#define OBJECT_TYPE 8
#define OBJECT_SIZE 16
#define BYTES_DATA 32
#define STRING_STATE 32

/* From this value on, a frame's owner says that it only marks an entry from C. */
#define OWNED_BY_C 3

/* Offsets in CPython's structures, for 3.`minor`. */
static const struct layout {
    uint8_t minor;
    uint8_t thread_frame;
    int8_t inner_frame; /* in what that points to, or -1 if that is the frame */
    uint8_t previous, code, instruction, owner; /* of a frame; the last is 0 if there is none */
    uint8_t first_line, file, name, table, bytecode; /* of code; 0 if instructions are numbered */
    uint8_t ascii_data, wide_data;                   /* of a string */
} layouts[] = {
    {8, 24, -1, 24, 32, 104, 0, 40, 104, 112, 120, 0, 48, 72},
    {9, 24, -1, 24, 32, 104, 0, 40, 104, 112, 120, 0, 48, 72},
    {10, 24, -1, 24, 32, 96, 0, 40, 104, 112, 120, 0, 48, 72},
    {11, 56, 8, 48, 32, 56, 69, 72, 112, 120, 136, 184, 48, 72},
    {12, 56, 0, 8, 0, 56, 70, 68, 112, 120, 136, 192, 40, 56},
    {13, 72, -1, 8, 0, 56, 70, 68, 112, 120, 136, 200, 40, 56},
    {14, 72, -1, 8, 0, 56, 74, 68, 112, 120, 136, 208, 40, 56},
};

struct reader {
    const struct rw_python *python;
    const struct layout *layout;
    bool failed;
};

static void get(struct reader *reader, uint64_t address, void *data, size_t bytes)
{
    reader->failed = reader->failed || address > INT64_MAX ||
                     pread(reader->python->memory, data, bytes, (off_t)address) != (ssize_t)bytes;
    if (reader->failed)
        memset(data, 0, bytes);
}

static uint64_t get_number(struct reader *reader, uint64_t address, size_t bytes)
{
    uint64_t number = 0;
    get(reader, address, &number, bytes); /* both supported processors are little-endian */
    return number;
}

static uint64_t get_word(struct reader *reader, uint64_t address)
{
    return get_number(reader, address, sizeof(uint64_t));
}

static char *put_utf8(char *out, uint32_t code)
{
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(more ? 0xff80 >> more | code >> 6 * more : code);
    while (more-- > 0)
        *out++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    return out;
}

/* The last `limit` characters. `text` has room for four bytes each, and one. */
static void get_string(struct reader *reader, uint64_t string, size_t limit, char *text)
{
    uint64_t length = get_word(reader, string + OBJECT_SIZE);
    uint64_t state = get_number(reader, string + STRING_STATE, 1);
    size_t width = state >> 2 & 7, count = length < limit ? length : limit;
    bool compact = state >> 5 & 1, ascii = state >> 6 & 1;
    uint8_t data[4 * MAX_PATH_CHARACTERS];
    if (!compact || width == 0 || width > 4)
        count = 0;
    string += ascii ? reader->layout->ascii_data : reader->layout->wide_data;
    get(reader, string + (length - count) * width, data, count * width);
    for (size_t i = 0; i < count; i++) {
        uint32_t code = 0;
        memcpy(&code, data + i * width, width);
        text = put_utf8(text, code & 0x1fffff);
    }
    *text = '\0';
}

/* Up to 3.10 a table has pairs: how far the bytecode moves on, and how far the line. */
static int64_t line_in_pairs(const uint8_t *table, size_t size, int minor, int64_t instruction)
{
    int64_t line = 0, offset = minor == 10 ? 2 * instruction : instruction;
    for (size_t at = 0; at + 1 < size && offset >= 0; at += 2) {
        offset -= table[at];
        if (minor == 10 ? table[at + 1] != 0x80 : offset >= 0)
            line += (int8_t)table[at + 1];
    }
    return line;
}

/* Later, an entry's first byte has the top bit, its form, and how many instructions it covers. */
static int64_t line_in_entries(const uint8_t *table, size_t size, int64_t instruction)
{
    int64_t line = 0;
    for (size_t at = 0; at < size && instruction >= 0; at++) {
        if (!(table[at] & 0x80))
            continue;
        int form = table[at] >> 3 & 15;
        instruction -= (table[at] & 7) + 1;
        if (form == 11 || form == 12)
            line += form - 10;
        if (form != 13 && form != 14)
            continue;
        int64_t step = 0;
        for (size_t i = 0; i < 5 && at + 1 + i < size && (i == 0 || table[at + i] & 0x40); i++)
            step |= (int64_t)(table[at + 1 + i] & 0x3f) << 6 * i;
        line += step & 1 ? -(step >> 1) : step >> 1;
    }
    return line;
}

static long long get_line(struct reader *reader, uint64_t frame, uint64_t code)
{
    const struct layout *layout = reader->layout;
    uint64_t bytes = get_word(reader, code + layout->table);
    size_t size = get_word(reader, bytes + OBJECT_SIZE);
    size = size < MAX_TABLE_BYTES ? size : MAX_TABLE_BYTES;
    uint8_t *table = rw_calloc(size + 1, 1);
    get(reader, bytes + BYTES_DATA, table, size);
    uint64_t place = get_word(reader, frame + layout->instruction);
    int64_t line =
        layout->bytecode
            ? line_in_entries(table, size, (int64_t)(place - code - layout->bytecode) / 2)
            : line_in_pairs(table, size, layout->minor, (int32_t)place);
    free(table);
    return line + (int32_t)get_number(reader, code + layout->first_line, sizeof(int32_t));
}

static void add_frame(struct reader *reader, uint64_t frame, struct rw_python_stack *stack)
{
    const struct layout *layout = reader->layout;
    if (layout->owner && get_number(reader, frame + layout->owner, 1) >= OWNED_BY_C)
        return;
    uint64_t code = get_word(reader, frame + layout->code) & ~7ULL; /* the low bits can be a tag */
    reader->failed |= get_word(reader, code + OBJECT_TYPE) != reader->python->code_type;
    char file[4 * MAX_PATH_CHARACTERS + 1], name[4 * MAX_NAME_CHARACTERS + 1];
    get_string(reader, get_word(reader, code + layout->file), MAX_PATH_CHARACTERS, file);
    get_string(reader, get_word(reader, code + layout->name), MAX_NAME_CHARACTERS, name);
    if (strstr(file, "/python/rankwatch/")) /* our hooks are no part of the job */
        return;
    const char *tail = file + rw_max(0, (int64_t)strlen(file) - MAX_PATH_CHARACTERS);
    snprintf(stack->frames[stack->count++], sizeof(stack->frames[0]), "%.160s:%lld in %.64s", tail,
             get_line(reader, frame, code), name);
}

static bool walk(struct reader reader, uint64_t thread, struct rw_python_stack *stack)
{
    uint64_t frame = get_word(&reader, thread + reader.layout->thread_frame);
    if (reader.layout->inner_frame >= 0)
        frame = get_word(&reader, frame + reader.layout->inner_frame);
    stack->count = 0;
    for (int links = 0; frame && links < MAX_LINKS && stack->count < RW_MAX_STACK_FRAMES; links++) {
        add_frame(&reader, frame, stack);
        frame = get_word(&reader, frame + reader.layout->previous);
    }
    return !reader.failed;
}

const char *rw_python_read(const struct rw_python *python, uint64_t thread,
                           struct rw_python_stack *stack)
{
    struct reader reader = {.python = python};
    for (size_t i = 0; i < RW_COUNT_OF(layouts); i++)
        if (python->version == (3U << 8 | layouts[i].minor))
            reader.layout = &layouts[i];
    bool read = false;
    for (int tries = 0; reader.layout && thread && tries < TRIES && !read; tries++)
        read = walk(reader, thread, stack);
    stack->count = read ? stack->count : 0;
    if (!reader.layout)
        return "stacks are read only from CPython 3.8 to 3.14";
    if (python->memory < 0)
        return "the process could not open /proc/self/mem";
    if (thread && !read)
        return "its frames could not be read, as in a free-threaded Python";
    return stack->count ? NULL : "its thread runs no Python code";
}
