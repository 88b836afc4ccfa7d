/* A row of the timeline, such as a thread or a stream. It takes bars in any order, and writes them
 * in order and nested. A bar that overlaps another, or comes after its place has been written, goes
 * into a further lane: a track of the same name, which Perfetto draws with the first. */
#ifndef RW_ROW_H
#define RW_ROW_H

#include "packets.h"

/* The depth of a bar that holds no others. */
#define RW_LEAF UINT32_MAX

struct rw_extent {
    int64_t begin_ns;
    int64_t end_ns;
};

struct rw_bar {
    struct rw_extent aligned;
    struct rw_extent own; /* by its host's clock, in which no change of the offset spoils nesting */
    const char *name;
    uint64_t number; /* in order of arrival */
    uint32_t depth;
    bool passing_name; /* see struct rw_caption */

    /* Of a call. */
    bool receives; /* its flows end where its transfer begins, which is after the send did */
    struct rw_extent wait;
    struct rw_extent transfer;
    RW_VECTOR(uint64_t) flows;
    struct rw_map *index; /* that has it under `key`, or NULL */
    uint64_t key;

    size_t fact_count;
    struct rw_fact facts[];
};

struct rw_row {
    struct rw_packets *packets;
    uint64_t parent;
    char *name;
    int32_t order;
    RW_VECTOR(struct rw_bar *) held;
    size_t left; /* after the last flush */
    uint64_t added;
    bool has_regions;
    RW_VECTOR(struct rw_lane) lanes;
    uint64_t left_out; /* bars past the limit on lanes */

    uint64_t track; /* of a row with no bars */
    int64_t counted_ns;
};

/* Has room for `facts`. */
struct rw_bar *rw_bar_create(const char *name, struct rw_extent own, struct rw_extent aligned,
                             size_t facts);
void rw_bar_destroy(struct rw_bar *bar);

static inline void rw_bar_text(struct rw_bar *bar, const char *label, const char *text)
{
    bar->facts[bar->fact_count++] = (struct rw_fact){label, text, 0};
}

static inline void rw_bar_number(struct rw_bar *bar, const char *label, int64_t number)
{
    bar->facts[bar->fact_count++] = (struct rw_fact){label, NULL, number};
}

struct rw_row *rw_row_create(struct rw_packets *packets, uint64_t parent, const char *name,
                             int32_t order);

/* Both take the bar. The first holds it, and the second writes it at once. */
void rw_row_add(struct rw_row *row, struct rw_bar *bar);
void rw_row_write(struct rw_row *row, struct rw_bar *bar);

/* The track of a row that has only instants, or other rows. */
uint64_t rw_row_heading(struct rw_row *row);

void rw_row_count(struct rw_row *row, int64_t time_ns, double value, const char *unit);

/* If it holds more than `most` bars, writes the older ones, but none that begins at `before_ns` or
 * later. */
void rw_row_trim(struct rw_row *row, size_t most, int64_t before_ns);

/* Writes the rest and frees the row. Returns how many bars were left out. */
uint64_t rw_row_finish(struct rw_row *row);

#endif
