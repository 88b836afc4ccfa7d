/* Groups of ranks, and the totals of what they exchanged, by operation and size. */
#ifndef RW_TRAFFIC_H
#define RW_TRAFFIC_H

#include "alloc.h"
#include "event.h"
#include "map.h"
#include "wire.pb-c.h"
#include "words.h"

#include <stdbool.h>

/* A group as the report names it. It outlives the group, and can stand for several. */
struct rw_series {
    char *label;
    char *members;   /* NULL for placed groups */
    int32_t *placed; /* if it is one placed group: by place, the world rank plus 1, or 0 */
    uint32_t known_places;
    uint32_t size;
    uint32_t exact_sizes[RW_OP_COUNT]; /* rows that have a size to themselves */
};

struct rw_group {
    uint64_t id;
    uint64_t signature; /* the same for groups with the same members */
    uint32_t flags;
    uint32_t size;
    RW_VECTOR(int32_t) runs; /* as in wire.proto */
    struct rw_series *series;
    uint32_t users;        /* matches and rounds that point here */
    bool recently_used;    /* since the last sweep */
    uint32_t watched;      /* members that have been seen... */
    uint32_t watched_from; /* ...when this many ranks of the attempt had */
};

#define RW_ROW_SAMPLES 16

struct rw_traffic_row {
    const struct rw_series *series;
    uint8_t op;
    bool nonblocking;
    bool size_varies;
    uint64_t first_size_bytes;
    uint64_t calls;
    double bytes;
    double wait_ns; /* means over the ranks, summed over the calls */
    double transfer_ns;
    double timed_bytes; /* of the calls that were seen on all their ranks */
    double timed_ns;    /* their time in flight */
    bool timed;
    bool waited; /* a call had times on two ranks, or on all */
    uint8_t sample_count;
    uint64_t offered; /* calls that could have been among the samples */
    struct {
        float bytes;
        float ns;
    } samples[RW_ROW_SAMPLES]; /* drawn evenly from the whole run */
};

/* All zeros is an empty one. */
struct rw_traffic {
    struct rw_map groups;
    struct rw_map series;
    struct rw_map namesakes; /* how many series each set of members has */
    struct rw_map row_index;
    RW_VECTOR(struct rw_traffic_row *) rows; /* in order of first use */
    uint64_t places;                         /* in all series */
    uint64_t listed;                         /* members of the others */
    uint64_t unlisted_calls;                 /* past the limit on rows */
};

/* The group that `message` describes, valid until the second sweep that finds it unused. NULL
 * when its members are not ranks of the job. `rank` is the one that describes it. */
struct rw_group *rw_traffic_group(struct rw_traffic *traffic, const Rw__Group *message,
                                  uint32_t world_size, int32_t rank);

/* The world rank that an event's peer stands for, or RW_NO_PEER if that is not known yet. */
int32_t rw_group_rank(const struct rw_group *group, int32_t peer);

/* As a list such as 0-3,8; of a placed group, those that are known. */
struct rw_words rw_series_members(const struct rw_series *series);

/* Forgets unused groups; a batch that uses one again describes it again. */
void rw_traffic_sweep(struct rw_traffic *traffic);

/* The row for one call, or NULL past the limit. */
struct rw_traffic_row *rw_traffic_row(struct rw_traffic *traffic, const struct rw_group *group,
                                      enum rw_op op, bool nonblocking, uint64_t size_bytes);

void rw_row_sample(struct rw_traffic_row *row, double bytes, double flight_ns);

/* Bus bandwidth over algorithm bandwidth. */
double rw_row_bus_factor(const struct rw_traffic_row *row);

/* In GB/s; 0 when not measured. */
double rw_row_algorithm_bandwidth(const struct rw_traffic_row *row);
double rw_row_bus_bandwidth(const struct rw_traffic_row *row);

void rw_traffic_clear(struct rw_traffic *traffic);

#endif
