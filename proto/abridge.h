/* A GPU's totals to and from the columns of an Abridged message.
 *
 * A row is stored as its difference from the `usual` row of its name, which never changes and comes
 * with the name's text. So a message leans on no earlier one but for names. */
#ifndef RW_ABRIDGE_H
#define RW_ABRIDGE_H

#include "alloc.h"
#include "wire.pb-c.h"

#include <stdbool.h>

/* Journals store these. A time's level is 1,024 times the binary logarithm of one more than its
 * nanoseconds, so it is kept to 0.034%. */
enum rw_row_column {
    /* These are stored less the usual row's. */
    RW_ROW_MEAN,     /* a level */
    RW_ROW_RATED,    /* 4,096ths of the total */
    RW_ROW_OCCUPIED, /* 4,096ths of that */
    RW_ROW_STREAM,
    RW_ROW_GRID,
    RW_ROW_BLOCK = RW_ROW_GRID + 3,
    RW_ROW_SHARED_BYTES = RW_ROW_BLOCK + 3,
    RW_ROW_REGISTERS,
    /* These are stored less the previous row's. */
    RW_ROW_NAME,
    RW_ROW_REGION,
    RW_ROW_COUNT,
    /* These stand alone. */
    RW_ROW_BELOW, /* levels from the mean to the shortest, and to the longest */
    RW_ROW_ABOVE,
    RW_ROW_BEGIN, /* of the longest, in ms */
    RW_ROW_BYTES,
    RW_ROW_COLUMNS
};

#define RW_USUAL_COLUMNS RW_ROW_NAME

struct rw_usual_row {
    uint32_t of[RW_USUAL_COLUMNS];
};

/* One that is still less its usual row, and otherwise whole. */
struct rw_short_row {
    uint64_t of[RW_ROW_COLUMNS];
};

struct rw_usual_row rw_usual_row(const Rw__Activity *activity);

/* Replaces the activities and launches. There must be activities, and a row of `usual` for each. */
void rw_abridge(Rw__Device *device, const struct rw_usual_row *usual, struct rw_arena *arena);

/* The rest take untrusted messages. This returns the number of rows, which it puts in `arena`. */
size_t rw_abridged_rows(const Rw__Abridged *abridged, struct rw_short_row **rows,
                        struct rw_arena *arena);

Rw__Activity *rw_restore_row(const struct rw_short_row *row, const struct rw_usual_row *usual,
                             struct rw_arena *arena);

/* Call it once the device's `activities` are all its abridged rows, in order. */
void rw_restore_launches(Rw__Device *device, struct rw_arena *arena);

/* Turns `span_computing` into the form that `span_rests` announces, or back. */
void rw_flip_spans(Rw__Device *device);

#endif
