/* A running job at one moment, put as the standings from which waits.h tells who waits for whom. */
#ifndef RW_HANG_MOMENT_H
#define RW_HANG_MOMENT_H

#include "hang.h"
#include "hang_track.h"

enum rw_pose {
    RW_POSE_UNSEEN,  /* nothing has come from it, or not lately */
    RW_POSE_MOVING,  /* it may yet go on by itself */
    RW_POSE_STILL,   /* it waits in a call, or is in none */
    RW_POSE_STOPPED, /* see rw_track_stopped() */
    RW_POSE_LEFT,    /* it has ended, or will make no more calls */
};

struct rw_moment {
    const struct rw_tracker *tracker;
    uint8_t *poses;  /* by rank */
    bool finalizing; /* ranks in MPI_Finalize count as waiting there */
    bool compared;   /* all that may disagree is listed, and so more than the waits */
    struct rw_standings *standings;
    struct rw_hang hang;
};

/* Builds, or builds again, the last two fields from the others and `hang.draft`. */
void rw_moment_build(struct rw_moment *moment);

/* Frees those two. */
void rw_moment_clear(struct rw_moment *moment);

/* The call that the rank's working thread is in or has failed in, or NULL. */
const struct rw_act *rw_present_call(const struct rw_track *track);

/* On its host or its GPU. A loop of tests counts. */
bool rw_is_in_a_call(const struct rw_track *track);

/* The same, or it may be waiting unseen for an operation that it has started. */
bool rw_may_wait(const struct rw_track *track);

/* As standings list it. `team` may be NULL. */
struct rw_operation rw_operation_of(struct rw_standings *standings, const struct rw_team *team,
                                    const struct rw_act *act);

/* The group's members as a party, or NULL if they are not sound. */
const struct rw_party *rw_party_of(struct rw_standings *standings, const struct rw_team *team);

#endif
