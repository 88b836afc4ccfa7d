#include "alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Under the fuzzer each allocation is a block of its exact size, so that ASan sees past its end. */
#ifdef RW_FUZZING
#define BLOCK_BYTES 0U
#define ALIGNMENT 1
#else
#define BLOCK_BYTES (32U << 10)
#define ALIGNMENT 16
#endif

struct rw_arena_block {
    struct rw_arena_block *next;
    size_t free_bytes;
    _Alignas(16) unsigned char data[];
};

static void *checked(void *pointer)
{
    if (!pointer) {
        fputs("rankwatch: out of memory\n", stderr);
        _exit(2);
    }
    return pointer;
}

void *rw_calloc(size_t count, size_t size)
{
    return checked(calloc(count ? count : 1, size));
}

char *rw_strdup(const char *text)
{
    return checked(strdup(text));
}

char *rw_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return checked(length < 0 ? NULL : text);
}

void *rw_grow(void *items, size_t *capacity, size_t needed, size_t size)
{
    *capacity = needed + needed / 2 + 4;
    return checked(reallocarray(items, *capacity, size));
}

void *rw_arena_alloc(struct rw_arena *arena, size_t bytes)
{
    if (arena->limit_bytes && bytes > arena->limit_bytes - arena->used_bytes)
        return NULL;
    arena->used_bytes += bytes;
    bytes = (bytes + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
    struct rw_arena_block *block = arena->blocks;
    if (!block || block->free_bytes < bytes) {
        size_t size = bytes > BLOCK_BYTES ? bytes : BLOCK_BYTES;
        block = checked(malloc(sizeof(*block) + size));
        block->next = arena->blocks;
        block->free_bytes = size;
        arena->blocks = block;
    }
    block->free_bytes -= bytes;
    return block->data + block->free_bytes;
}

void *rw_arena_copy(struct rw_arena *arena, const void *data, size_t bytes)
{
    void *copy = checked(rw_arena_alloc(arena, bytes));
    return bytes ? memcpy(copy, data, bytes) : copy;
}

char *rw_arena_text(struct rw_arena *arena, const char *text)
{
    return rw_arena_copy(arena, text, strlen(text) + 1);
}

void rw_arena_clear(struct rw_arena *arena)
{
    while (arena->blocks) {
        struct rw_arena_block *next = arena->blocks->next;
        free(arena->blocks);
        arena->blocks = next;
    }
    arena->used_bytes = 0;
}
