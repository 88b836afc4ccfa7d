/* The ranks' standings, joined: each collective or message with the ranks that list it. */
#ifndef RW_MEETINGS_H
#define RW_MEETINGS_H

#include "standing.h"

/* A party, with its members' positions. */
struct rw_circle {
    const struct rw_party *party;
    const struct rw_position **positions; /* by seat; NULL for a member that gave none */
    uint32_t missing;                     /* members with no standing */
    int64_t finished;                     /* the latest collective that any member has */
    int64_t settled;     /* if `unsure`: all have entered this one, and some ended it */
    int64_t failed_from; /* the first that timed out, or INT64_MAX */
    bool unsure;         /* its operations only end: see RW_PROGRESS_ENDED */
};

struct rw_guest {
    int32_t rank;
    const struct rw_operation *operation;
};

struct rw_meeting {
    const struct rw_circle *circle;
    int64_t number;
    bool certain;  /* else its guests are paired by their order among the unfinished messages */
    bool answered; /* a message whose other side is not listed, and yet has been made */
    RW_VECTOR(struct rw_guest) guests; /* by rank */
};

struct rw_meetings {
    const struct rw_standings *standings;
    struct rw_circle *circles;           /* as the parties */
    RW_VECTOR(struct rw_meeting *) list; /* in the order of first mention */
    struct rw_map index;
    /* By rank: others have finished what it has not entered, so its standing is old. */
    bool *behind;
};

void rw_meetings_build(struct rw_meetings *meetings, const struct rw_standings *standings);
void rw_meetings_clear(struct rw_meetings *meetings);

const struct rw_circle *rw_circle_of(const struct rw_meetings *meetings, int32_t rank,
                                     const struct rw_operation *operation);

/* Whether the rank is in the operation, or was when it timed out. */
bool rw_is_open(const struct rw_circle *circle, const struct rw_operation *operation);

/* Whether a member has the collective of this number behind it. */
bool rw_has_finished(const struct rw_circle *circle, uint32_t seat, int64_t number);

bool rw_some_have_not_entered(const struct rw_circle *circle, int64_t number);

/* Whether nobody can finish it before all have entered. */
bool rw_meeting_synchronises(const struct rw_meeting *meeting);

#endif
