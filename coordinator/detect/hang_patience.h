/* How long a job, and each of its ranks, may stand still before that is a hang. */
#ifndef RW_HANG_PATIENCE_H
#define RW_HANG_PATIENCE_H

#include "hang_track.h"

/* Without --hang-timeout, no timeout is shorter. */
#define RW_DEFAULT_HANG_TIMEOUT_NS (45 * RW_SECOND)

/* Batches come too seldom to tell a shorter standstill, and a stack takes that long to arrive. */
#define RW_SHORTEST_HANG_NS (700 * RW_MS)

struct rw_patience {
    bool given; /* by --hang-timeout, which spares nothing */
    bool starting_up;
    int64_t timeout_ns;
    int64_t unsure_ns; /* for what may be start-up, a checkpoint or an evaluation */
};

/* `longest_ns` is the longest standstill that the job has come out of. */
struct rw_patience rw_patience_of(const struct rw_attempt *attempt, int64_t longest_ns);

int64_t rw_patience_for(const struct rw_patience *patience, const struct rw_track *track);

#endif
