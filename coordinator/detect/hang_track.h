/* Follows, batch by batch, where each rank of a running job stands: what it has entered, what it is
 * in, and since when. The model cannot say, as it accounts for a call only after all ranks have
 * passed it. Times are by the rank's own host's clock, unless they are called placed. */
#ifndef RW_HANG_TRACK_H
#define RW_HANG_TRACK_H

#include "attempt.h"
#include "bounds.h"

#define RW_RECENT_CALLS 8

/* A group, for as long as a member remembers it. */
struct rw_team {
    uint64_t id;
    const char *label;
    uint32_t flags;
    uint32_t size;
    uint32_t users;
    RW_VECTOR(int32_t) runs; /* as in wire.proto */
    int32_t *placed;         /* if it is placed: by place, the world rank plus 1, or 0 */
};

/* An operation, as far as one rank knows it. */
struct rw_act {
    uint64_t team; /* its id, or 0 */
    int64_t begin_ns;
    uint64_t bytes;
    uint32_t seq;
    int32_t peer; /* in a placed group, a place */
    int32_t tag;
    int32_t sends_to; /* with RW_FLAG_ALSO_SENDS */
    uint16_t flags;
    uint8_t kind;
    uint8_t op;
};

/* A rank's place in a group. Collectives count from 1. */
struct rw_seat {
    struct rw_team *team;
    int64_t entered;
    int64_t finished;
    int64_t used_ns;
    uint32_t by_function[RW_OP_COUNT];     /* finished, where each is numbered apart, as in NCCL */
    struct rw_act recent[RW_RECENT_CALLS]; /* by seq, modulo their number */
};

/* As in wire.proto. */
struct rw_end {
    int64_t placed_ns; /* 0 until it begins to end */
    int64_t error_ns;  /* of that */
    bool status_known;
    bool exited;
    bool aborted;
    int signal;
    int status;
    char *error; /* or NULL */
};

struct rw_track {
    const struct rw_rank *rank;
    int64_t heard_ns;    /* placed: when its latest batch came */
    int64_t seen_ns;     /* when that was made */
    int64_t progress_ns; /* when it last ended a call or a step, or was let run again */
    int64_t called_ns;   /* when it last ended a call */
    int64_t polled_ns;
    int64_t worked_ns; /* when it last ended a region, or read or wrote much */
    int64_t busy_ns;   /* when it last used a core or waited for a disk */
    uint64_t moves;    /* grows with its calls and steps */

    RW_VECTOR(struct rw_seat *) seats;
    RW_VECTOR(struct rw_act) started;   /* and not seen to end; oldest first */
    RW_VECTOR(struct rw_act) in_flight; /* the same */
    struct rw_map channels[2];          /* the recent ones, and those before */
    struct rw_act last;                 /* that it ended or started */
    struct rw_act failure;              /* the first since its last success; else `kind` is 0 */
    int64_t finalized_ns;               /* placed; 0 if it has not */
    uint64_t losses;

    char state; /* these five are as in wire.proto, and empty while it makes calls */
    char *kernel_wait;
    char *region;
    char *stack; /* a line for each frame */
    char *no_stack;
    bool stack_coming; /* its first */
    uint64_t io_bytes;
    int64_t cpu_ns;
    struct rw_end end;
};

struct rw_tracker {
    const struct rw_attempt *attempt;
    uint32_t world_size;     /* the attempt may be freed first */
    struct rw_track **ranks; /* by world rank; NULL for one that was not seen */
    struct rw_map teams;
    uint64_t places;  /* in all of them */
    uint32_t endings; /* ranks that have begun to end */
    RW_VECTOR(struct rw_event) events;
};

void rw_tracker_init(struct rw_tracker *tracker, const struct rw_attempt *attempt);
void rw_tracker_clear(struct rw_tracker *tracker);
void rw_tracker_take(struct rw_tracker *tracker, const struct rw_arrival *arrival);

/* For those, from hang_health.c. `before_ns` is when the rank's last batch was made. */
void rw_track_health(struct rw_tracker *tracker, struct rw_track *track,
                     const struct rw_arrival *arrival, int64_t before_ns, bool moved);
void rw_track_forget_vitals(struct rw_track *track);

static inline int64_t rw_sound_time(int64_t time_ns)
{
    return (uint64_t)time_ns < RW_MAX_TIME_NS ? time_ns : 0;
}

/* NULL if the rank has not used the group lately. */
const struct rw_seat *rw_track_seat(const struct rw_track *track, uint64_t team);

/* Grows with the messages that the rank has sent, or received, with this act's group, peer and tag.
 * The two sides of a channel agree when nothing is under way. */
uint64_t rw_track_messages(const struct rw_track *track, const struct rw_act *act);

static inline int64_t rw_track_quiet_ns(const struct rw_track *track)
{
    return track->seen_ns - track->progress_ns;
}

/* By a signal, a debugger or its cgroup. */
bool rw_track_stopped(const struct rw_track *track);

static inline bool rw_act_is_message(const struct rw_act *act)
{
    return rw_ops[act->op].sync == RW_SYNC_MESSAGE;
}

/* Whether it has a number among its group's collectives. */
static inline bool rw_act_is_collective(const struct rw_act *act)
{
    return act->team && rw_ops[act->op].sync != RW_SYNC_NONE && !rw_act_is_message(act) &&
           !(act->flags & RW_FLAG_PERSISTENT) &&
           (!(act->flags & RW_FLAG_UNNUMBERED) || (act->flags & RW_FLAG_FAILED));
}

#endif
