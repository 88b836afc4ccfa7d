/* Matching: a match is one collective or one message, as seen from all its ranks. Times are on the
 * coordinator's clock. */
#ifndef RW_MATCH_H
#define RW_MATCH_H

#include "match_pool.h"
#include "measured.h"
#include "traffic.h"

struct rw_match {
    uint64_t key;
    struct rw_group *group;
    struct rw_match *next;  /* in its bucket */
    struct rw_match *older; /* in the list of idle matches */
    struct rw_match *newer;
    struct rw_slab *slab; /* that it lies in */
    uint32_t seq;
    uint32_t size;      /* ranks that take part */
    uint32_t attended;  /* of them, those whose blocking or completing call is known */
    uint32_t under_way; /* those that have started it, where that is all it takes */
    uint32_t holders;   /* calls that point here and are not yet accounted for */
    uint8_t op;
    bool nonblocking;
    bool broken; /* the ranks' calls disagree, or their times are impossible */
    bool sized;
    bool enqueued;   /* so its times are not known */
    int32_t ends[2]; /* a message's sender and receiver, as events give them */
    uint64_t first_bytes;
    double bytes;            /* summed over the ranks that attended */
    int64_t last_entry_ns;   /* when the last rank started it */
    int64_t last_arrival_ns; /* when the last rank turned to it, which MPI needs for progress */
    int64_t first_exit_ns;
    int64_t last_exit_ns; /* for a message, the receiver's */
    double exit_sum_ns;   /* of exits after `created_ns` */
    int64_t created_ns;
    int64_t error_ns; /* the widest bound among its ranks' clocks */
    double wait_ns;   /* summed over its ranks */
    double transfer_ns;
};

/* One rank's view of an operation. */
struct rw_part {
    const struct rw_event *event;
    struct rw_group *group;
    int32_t rank;     /* in a placed group, its place */
    int64_t entry_ns; /* 0 if another event tells it */
    int64_t arrival_ns;
    int64_t exit_ns;
    int64_t error_ns;
};

/* All zeros but the first five is an empty one. */
struct rw_matcher {
    void (*retired)(void *context, const struct rw_match *match); /* each sound one */
    void *context;
    struct rw_traffic *traffic;
    const bool *seen; /* by world rank */
    uint32_t world_size;
    const struct rw_stretch_measured *measured; /* outside it, matches count for nothing; or NULL */
    uint32_t seen_count;
    struct rw_match **buckets; /* of open matches, a power of two */
    size_t bucket_count;
    size_t open_count;
    struct rw_match_pool pool;
    struct rw_match *oldest_idle; /* those with no holder that still expect a rank */
    struct rw_match *newest_idle;
    size_t idle_count;
    uint64_t matched;
    uint64_t incomplete;
    uint64_t broken;
};

/* Adds a part to its match and holds that. NULL when the event can match nothing. */
struct rw_match *rw_match_join(struct rw_matcher *matcher, const struct rw_part *part);

static inline void rw_match_fetch(const struct rw_match *match)
{
    for (size_t at = 0; match && at < sizeof(*match); at += 64)
        __builtin_prefetch((const char *)match + at, 1);
}

/* Whether its open matches outgrow a core's cache. */
static inline bool rw_matcher_is_large(const struct rw_matcher *matcher)
{
    return matcher->open_count > 4096;
}

/* Has a large matcher fetch the part's bucket, or with `soon` what that holds. */
void rw_match_foresee(const struct rw_matcher *matcher, const struct rw_part *part, bool soon);

/* Has a large matcher fetch what it takes to retire the match, if this is its last holder. */
static inline void rw_match_foresee_release(const struct rw_matcher *matcher,
                                            const struct rw_match *match)
{
    if (match && match->holders == 1 && rw_matcher_is_large(matcher))
        __builtin_prefetch(&matcher->buckets[match->key & (matcher->bucket_count - 1)], 1);
}

/* Lets go of a match. Once nothing holds or expects it, it goes into the traffic totals. */
void rw_match_release(struct rw_matcher *matcher, struct rw_match *match);

/* Whether all its ranks are watched. */
bool rw_match_in_sight(struct rw_matcher *matcher, struct rw_match *match);

/* Whether no rank can leave it before all have entered. */
bool rw_match_synchronises(const struct rw_match *match);

/* How long the data was under way, from the last rank's entry. All its ranks must have attended. */
double rw_match_flight_ns(const struct rw_match *match);

/* Gives up on the idle matches that began before `before_ns`. */
void rw_matcher_expire(struct rw_matcher *matcher, int64_t before_ns);

/* Every match must have been released. */
void rw_matcher_clear(struct rw_matcher *matcher);

#endif
