/* A simulated training job with tensor, pipeline and replica groups, and heavy-tailed noise. A rank
 * is (replica * stages + stage) * shards + shard. */
#ifndef RW_TEST_SIM_GRID_H
#define RW_TEST_SIM_GRID_H

#include "simulator.h"

#define GRID_MAX_STEPS 400

struct grid {
    int replicas;
    int stages;
    int shards;
    int batches;      /* micro-batches in a step */
    bool interleaved; /* one forward, one backward; else all forward first */
    bool marked;      /* it marks its steps, and has regions */
    int steps;
    double work_ms; /* of a rank in a step */
    double noise;   /* the scale of each piece of work's, which follows Student's t of 3 */
    int ranks_per_host;
    /* The faults, each of which may be NULL. */
    double (*factor)(const struct grid *grid, int rank, int step);   /* of its work */
    double (*pause_ms)(const struct grid *grid, int rank, int step); /* at the step's start */
    double (*transfer_factor)(const struct grid *grid, int step);
    int pause_kind; /* an enum rw_name_kind for a marked job's pauses, or 0 */
    const void *context;

    double ends_ms[GRID_MAX_STEPS]; /* of each step, once it is played */
};

static inline int grid_size(const struct grid *grid)
{
    return grid->replicas * grid->stages * grid->shards;
}

static inline int grid_stage(const struct grid *grid, int rank)
{
    return rank / grid->shards % grid->stages;
}

/* The same seed gives the same noise, whatever the faults. */
struct sim *grid_play(struct grid *grid, uint64_t seed);

/* The time of the steps from `first` to before `end`, over that in the same job with no fault. */
double grid_speedup(const struct grid *played, uint64_t seed, int first, int end);

#endif
