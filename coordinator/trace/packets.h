/* Writes Perfetto's packets. All texts must be printable already. */
#ifndef RW_PACKETS_H
#define RW_PACKETS_H

#include "alloc.h"
#include "map.h"

#include <stdbool.h>
#include <stdio.h>

#define RW_MAX_FACTS 10

/* All zeros but `out` is a new one. */
struct rw_packets {
    FILE *out;
    uint64_t tracks;
    bool begun;
    struct rw_map names; /* by the text's address */
    RW_VECTOR(uint8_t) buffer;
};

/* What Perfetto shows of a selected slice: the text, or else the number. */
struct rw_fact {
    const char *label;
    const char *text;
    int64_t number;
};

struct rw_caption {
    const char *name;
    bool passing; /* else the name is written once, and must stay at its address */
    const struct rw_fact *facts;
    size_t fact_count;
    const uint64_t *flows;
    size_t flow_count;
};

/* Returns the new track. `parent` is 0 at the top, and `unit` is NULL but for a counter. */
uint64_t rw_put_track(struct rw_packets *packets, uint64_t parent, const char *name, int32_t order,
                      const char *unit);

void rw_put_begin(struct rw_packets *packets, uint64_t track, int64_t time_ns,
                  const struct rw_caption *caption);
void rw_put_end(struct rw_packets *packets, uint64_t track, int64_t time_ns);
void rw_put_instant(struct rw_packets *packets, uint64_t track, int64_t time_ns,
                    const struct rw_caption *caption);
void rw_put_value(struct rw_packets *packets, uint64_t track, int64_t time_ns, double value);

void rw_packets_clear(struct rw_packets *packets);

#endif
