/* The calls of the simulated job: see cluster.h. */
#ifndef RW_BENCH_GRID_H
#define RW_BENCH_GRID_H

#include "cluster.h"
#include "event.h"

/* A rank's indexes of its groups. */
enum {
    GRID_WORLD = 1,
    GRID_TENSOR,
    GRID_REPLICAS
};

struct grid_step {
    uint64_t number;
    int64_t begin_ns;
    int64_t end_ns;
};

struct grid_rank {
    int64_t now_ns;
    double speed;
    uint32_t passes[2];                /* forward and backward, which number its messages */
    RW_VECTOR(struct rw_event) events; /* in job time; the owner takes them, and the steps */
    RW_VECTOR(struct grid_step) steps;
};

struct grid {
    int size;
    int step; /* the next one */
    int steps;
    struct cluster_faults faults;
    struct grid_rank *ranks;
    uint64_t random;
};

void grid_init(struct grid *grid, int size, int steps, uint64_t seed);
void grid_clear(struct grid *grid);

/* Plays one step, and after the last one the job's end. */
void grid_play_step(struct grid *grid);

/* The step from which all three faults hold. */
static inline int grid_onset(const struct grid *grid)
{
    return grid->steps / 3;
}

#endif
