/* Takes: a sample of the run with all its calls, for the what-if replay. Each is a few slices in a
 * row. Their memory is bounded, so a long run keeps ever fewer of its steps. */
#ifndef RW_TAKES_H
#define RW_TAKES_H

#include "roles.h"

#define RW_TAKE_SLICES 18

enum rw_leg_flag {
    RW_LEG_SAME_CALL = 1 << 0,  /* one more operation of the leg before it */
    RW_LEG_BACKGROUND = 1 << 1, /* see RW_FLAG_BACKGROUND */
    RW_LEG_SOURCE = 1 << 2,     /* it is the sender or the root */
    RW_LEG_SYNCHRONISES = 1 << 3,
    RW_LEG_UNKNOWN = 1 << 4, /* what the call waited for is not known */
};

/* One operation of a rank, and the work before it. */
struct rw_leg {
    int64_t end_ns;
    uint64_t key; /* of its match */
    float work_ns;
    float call_ns;
    uint32_t size; /* of its match; 0 if it has none */
    uint8_t op;
    uint8_t kind;
    uint8_t flags;
    uint8_t bytes_class; /* four to an octave */
};

struct rw_take_rank {
    size_t first_leg;
    uint64_t role;
    uint32_t stage; /* see struct rw_role_member */
    float work_ns;  /* in the slices, where kernels beside a collective count too */
};

/* Its first and last slice only lead in and out, as their calls can lack partners. */
struct rw_take {
    size_t slice_count;
    int64_t cuts_ns[RW_TAKE_SLICES + 1];
    uint64_t first_steps[RW_TAKE_SLICES + 1];
    uint32_t world_size;
    struct rw_take_rank *ranks; /* and one more, where the legs end */
    struct rw_leg *legs;
    bool on_gpus;
    bool pinned;
};

/* All zeros is an empty one. */
struct rw_takes {
    RW_VECTOR(struct rw_take) kept;
    size_t kept_legs;
    struct rw_take open;   /* it has no ranks or legs yet */
    struct rw_reel *reels; /* by world rank */
    size_t reeled_legs;
    int64_t pause_from_ns; /* nothing is recorded in this stretch */
    int64_t pause_until_ns;
    bool pin_next; /* the next take shows a fault, and outlasts the others */
};

void rw_takes_record(struct rw_takes *takes, const struct rw_attempt *attempt,
                     const struct rw_passage *passage);

/* For each new slice, and at the attempt's end. */
void rw_takes_observe(struct rw_takes *takes, const struct rw_attempt *attempt,
                      const struct rw_cast *cast);

/* A copy of the take that is still being recorded; false if it is too short. */
bool rw_takes_newest(const struct rw_takes *takes, const struct rw_attempt *attempt,
                     const struct rw_cast *cast, struct rw_take *take);

static inline size_t rw_take_legs(const struct rw_take *take)
{
    return take->ranks[take->world_size].first_leg;
}

/* Drops the takes so far; the recording goes on. */
void rw_takes_forget(struct rw_takes *takes);

void rw_take_clear(struct rw_take *take);
void rw_takes_clear(struct rw_takes *takes, uint32_t world_size);

#endif
