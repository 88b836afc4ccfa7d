/* Where each rank stands in each of its groups at one moment: what it has entered and finished, and
 * what it is in. wire.proto defines the fields. Times are by the ranks' own wall clocks. */
#ifndef RW_STANDING_H
#define RW_STANDING_H

#include "alloc.h"
#include "event.h"
#include "map.h"
#include "wire.pb-c.h"

#include <stdbool.h>

#define RW_MAX_OPERATIONS (1 << 16) /* in one rank's standing */
#define RW_NOT_KNOWN (-1)

/* Stored in journals. */
enum rw_progress {
    RW_PROGRESS_ENTERED, /* and not known to have started */
    RW_PROGRESS_STARTED,
    RW_PROGRESS_FINISHED,
    RW_PROGRESS_ENDED, /* it finished or failed, and the source does not say which */
};

struct rw_party {
    uint64_t id;
    char *label;
    uint32_t index; /* in order of arrival */
    bool guessed;   /* it may have more members */
    uint32_t size;
    int32_t *members; /* ascending */
};

struct rw_position {
    const struct rw_party *party;
    int64_t entered;
    int64_t finished;
};

struct rw_operation {
    int64_t number;
    int64_t elements;
    int64_t begin_ns;
    int64_t end_ns;
    const char *name; /* equal texts have one address */
    const char *type;
    const char *place;
    uint32_t group; /* an index into the rank's positions */
    int32_t peer;
    uint8_t op;
    uint8_t progress;
    bool passed;
    bool overdue;
    int32_t tag; /* only messages with equal ones can be a pair */
};

struct rw_standing {
    int64_t taken_ns;
    bool partial;
    bool messages_numbered;
    size_t position_count;
    size_t position_room;
    struct rw_position *positions;
    size_t operation_count;
    size_t operation_room;
    struct rw_operation *operations;
};

/* Gives equal texts one address. All zeros is an empty one. */
struct rw_texts {
    struct rw_map index;
    struct rw_arena arena;
};

/* A printable copy, cut to RW_MAX_TEXT_BYTES, that lasts until the texts are cleared. */
const char *rw_texts_keep(struct rw_texts *texts, const char *text);
void rw_texts_clear(struct rw_texts *texts);

struct rw_standings {
    uint32_t world_size;
    bool live;                  /* they are all from one moment of a running job */
    struct rw_standing **ranks; /* by world rank; NULL for one that gave none */
    RW_VECTOR(struct rw_party *) parties;
    struct rw_map party_index;
    uint64_t seats; /* in all parties */
    struct rw_texts texts;
};

struct rw_standings *rw_standings_create(uint32_t world_size);
void rw_standings_destroy(struct rw_standings *standings);

/* Replaces the rank's standing by the message's. Returns false if a part of that is malformed. */
bool rw_standings_take(struct rw_standings *standings, int32_t rank, const Rw__Process *message);

/* For standings that are put together by hand; the rank must have one. The party is NULL if the
 * group is malformed. The position is made if need be, and lasts until the next call. */
const struct rw_party *rw_standings_party(struct rw_standings *standings, const Rw__Group *message,
                                          bool guessed);
struct rw_position *rw_standings_position(struct rw_standings *standings, int32_t rank,
                                          const struct rw_party *party);
void rw_standings_add(struct rw_standings *standings, int32_t rank, const struct rw_party *party,
                      struct rw_operation operation);

/* A rank's index among the members, or -1. */
int64_t rw_party_seat(const struct rw_party *party, int32_t rank);

static inline bool rw_is_message(const struct rw_operation *operation)
{
    return rw_ops[operation->op].sync == RW_SYNC_MESSAGE;
}

static inline bool rw_is_over(const struct rw_operation *operation)
{
    return operation->progress >= RW_PROGRESS_FINISHED;
}

#endif
