/* The two kinds of list that the history keeps as text. Reading stops at what is malformed. */
#ifndef RW_LISTS_H
#define RW_LISTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Ranks, as "0-6,9". It sorts them; the caller frees the text. */
char *rw_ranks_join(int32_t *ranks, size_t count);

struct rw_rank_run {
    int32_t first;
    int32_t last;
};

/* Reads the next run, and moves `*list` past it. */
bool rw_ranks_next(const char **list, struct rw_rank_run *run);

uint32_t rw_ranks_count(const char *list);
bool rw_ranks_have(const char *list, int32_t rank);
bool rw_ranks_meet(const char *list, const char *other);

/* A value from figures such as "memory_gb_s=11.5 latency_s=2e-05", or NaN. `list` may be NULL. */
double rw_figure_in(const char *list, const char *name);

#endif
