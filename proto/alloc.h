/* Memory for the agent and the coordinator, which run outside the job: when there is none left
 * they say so and exit. Never for code inside a rank. */
#ifndef RW_ALLOC_H
#define RW_ALLOC_H

#include "base.h"

#include <stdlib.h>

/* Zeroed room for `count` items. */
__attribute__((returns_nonnull)) void *rw_calloc(size_t count, size_t size);
__attribute__((returns_nonnull)) char *rw_strdup(const char *text);
__attribute__((returns_nonnull)) char *rw_format(const char *format, ...) RW_PRINTF(1, 2);
__attribute__((returns_nonnull)) void *rw_grow(void *items, size_t *capacity, size_t needed,
                                               size_t size);

/* A growing array. All zeros is an empty one; free(`items`) ends it. */
#define RW_VECTOR(type)                                                                            \
    struct {                                                                                       \
        __typeof__(type) *items;                                                                   \
        size_t count;                                                                              \
        size_t capacity;                                                                           \
    }

/* Makes room for `extra` more items. */
#define RW_RESERVE(vector, extra)                                                                  \
    ((void)(RW_UNLIKELY(!(vector).items || (vector).count + (extra) > (vector).capacity) &&        \
            ((vector).items =                                                                      \
                 rw_grow((vector).items, &(vector).capacity, (vector).count + (extra),             \
                         sizeof(__typeof__(*(vector).items))))))

#define RW_PUSH(vector, ...)                                                                       \
    do {                                                                                           \
        RW_RESERVE(vector, 1);                                                                     \
        (vector).items[(vector).count] = (__VA_ARGS__);                                            \
        (vector).count++;                                                                          \
    } while (0)

/* Many small allocations that are freed together. All zeros is an empty arena with no limit. */
struct rw_arena {
    struct rw_arena_block *blocks;
    size_t used_bytes;
    size_t limit_bytes;
};

/* Uninitialised room, or NULL past the arena's limit. */
void *rw_arena_alloc(struct rw_arena *arena, size_t bytes);
/* For arenas without a limit. */
__attribute__((returns_nonnull)) void *rw_arena_copy(struct rw_arena *arena, const void *data,
                                                     size_t bytes);
__attribute__((returns_nonnull)) char *rw_arena_text(struct rw_arena *arena, const char *text);
void rw_arena_clear(struct rw_arena *arena);

#endif
