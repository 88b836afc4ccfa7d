/* Ends a simulated job with ranks that are stuck or dead, and has the agents tell of them. */
#ifndef RW_TEST_SIM_STUCK_H
#define RW_TEST_SIM_STUCK_H

#include "simulator.h"

/* Each part holds from its time on, unless that is 0. */
struct sim_fate {
    bool stuck; /* it does nothing more */

    double quiet_ms; /* it has these vitals */
    double until_ms;
    char state;
    const char *region;
    const char *frame;
    bool writes;

    double silent_ms; /* its host sends nothing more */

    double end_ms;
    int signal;
    int status;
    const char *error;
    bool unseen; /* its parent collects the status before the agent can */
};

struct sim_stuck {
    Rw__SegmentStart start;
    struct sim_fate fates[]; /* by rank */
};

/* A timeout of 0 is the default one. The caller frees the result after the report. */
struct sim_stuck *sim_stuck_create(struct sim *sim, double timeout_ms);

/* The rank enters a call now, which never ends. */
struct rw_event *sim_block(struct sim *sim, int rank, int group, enum rw_op op, uint64_t bytes);
struct rw_event *sim_block_message(struct sim *sim, int rank, enum rw_op op, int peer);

/* The rank is in no call from now on, and is in this state. */
struct sim_fate *sim_stall(struct sim *sim, int rank, char state);

/* One step of a job in which pairs share layers, `stages` hand on to each other, and replicas
 * reduce. It goes as far as the stuck ranks let it, and those that they hold up are then stuck too.
 * `meet`, unless NULL, is called for each rank before its work. The size is a multiple of twice the
 * stages; with 0 stages there is one all-reduce. */
void sim_grid_step(struct sim *sim, int stages, double ms, double noise,
                   void (*meet)(struct sim *sim, int rank, void *context), void *context);

/* The latest time that any rank has come to. */
double sim_latest_ms(const struct sim *sim);

#endif
