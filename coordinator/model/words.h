/* Numbers and names as a person reads them. */
#ifndef RW_WORDS_H
#define RW_WORDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Returned by value, so that `rw_say_x(...).text` can be an argument of printf. */
struct rw_words {
    char text[128];
};

struct rw_words rw_say_seconds(double seconds); /* 41.0 ms */
struct rw_words rw_say_bytes(double bytes);     /* 1.5 MiB */
struct rw_words rw_say_amount(double amount);   /* 12.3 M */

/* 0-6,9 from ascending ranks; cut short with their number if too long. */
struct rw_words rw_say_rank_list(const int32_t *ranks, size_t count);

/* The same after "rank" or "ranks". */
struct rw_words rw_say_ranks(const int32_t *ranks, size_t count);

static inline const char *rw_plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* An importer's name for a host that its files do not name; the rank follows. */
#define RW_UNNAMED_HOST "host of rank "

/* Whether it is that, or empty. */
bool rw_is_unnamed_host(const char *name);

/* Replaces, in place, each byte of a control character or of invalid UTF-8 by `?`. */
void rw_make_printable(char *text);

/* A printable copy of at most `limit` bytes. The caller frees it. */
char *rw_printable(const char *text, size_t limit);

#define RW_DURATION_WORDS "a time from 1s to 3650d with its unit, such as 90m, 24h, 7d or 2w"
bool rw_read_duration(const char *text, int64_t *ns);

#endif
