/* What a diff needs of one run: an even sample of each part's times, and the loss and gradients of
 * every step. A sampler gathers it while a model replays the journal. */
#ifndef RW_RUN_H
#define RW_RUN_H

#include "model.h"
#include "values.h"

/* Parts of one family speed up and slow down together with the machine. */
enum rw_family {
    RW_FAMILY_HOST,
    RW_FAMILY_DEVICE,
    RW_FAMILY_TRAFFIC,
};

struct rw_sample {
    uint64_t moment; /* the same for the parts of one step on one rank */
    int64_t time_ns;
    int32_t rank;
    float size;  /* the logarithm of its nanoseconds */
    float shift; /* how much of that all parts of the moment share; see levels.h */
};

/* All zeros is an empty one. */
struct rw_samples {
    RW_VECTOR(struct rw_sample) list;
    uint64_t mask; /* moments with any of these bits are left out */
};

/* A region's samples are its time in a step, without calls; the others' are of one launch or call.
 */
struct rw_run_part {
    uint64_t key; /* the same in any run of the job */
    struct rw_run_part *parent;
    enum rw_family family;
    const char *kind;
    const char *pass; /* "forward", "backward" or NULL */
    char *name;
    char *label;
    bool anchors;   /* it is a phase or a layer */
    bool erratic;   /* garbage collection, which follows the history of the heap */
    bool sampled;   /* only in detailed steps */
    bool on_device; /* a collective that a GPU timed */
    struct rw_samples samples;
    double turns; /* samples or launches before any were left out, over all ranks */
    double ranks;
    double per_step; /* turns of a rank; 0 if there are no steps */
};

/* Where the ranks' time went, as sums over them. */
struct rw_time_use {
    double all_ns;
    double steps;
    double ns[RW_UNATTRIBUTED];
    double paced_ns; /* asleep or waiting for its GPU, which the CPU's speed does not change */
    double sampled_ns;
    double running_ns; /* of that, on a core */
    double queued_ns;  /* and waiting for one */
};

/* Sums over ranks and slices of the logarithm of the core's time for the fixed loop. */
struct rw_core_times {
    double count;
    double sum;
    double squares;
};

#define RW_STEP_BLOCKS 64

struct rw_run {
    uint32_t ranks;
    uint64_t steps; /* that were timed */
    bool has_steps;
    struct rw_samples step_times;
    double blocks_ns[RW_STEP_BLOCKS]; /* sums of 2^`block_shift` steps each */
    uint32_t block_shift;
    struct rw_time_use use;
    struct rw_core_times cores;
    RW_VECTOR(struct rw_run_part *) parts; /* each after its parent */
    struct rw_map part_index;
    bool too_many_parts;
    struct rw_values values;

    /* The rest is for gathering. */
    int64_t from_ns; /* the measured steps; `to_ns` is 0 until they have ended */
    int64_t to_ns;
    struct rw_boundary last_step;
    bool marked;
    uint64_t *next_steps; /* by rank; 0 before its first mark */
    uint64_t slices;
    uint64_t moments;
    struct rw_map sums; /* by part and rank */
};

struct rw_sampler *rw_sampler_create(bool imported);
void rw_sampler_destroy(struct rw_sampler *sampler);

struct rw_model_listener rw_sampler_listener(struct rw_sampler *sampler);

/* The finished model's longest attempt, which lasts as long as the sampler. Never NULL. */
struct rw_run *rw_sampler_finish(struct rw_sampler *sampler, const struct rw_model *model);

#endif
