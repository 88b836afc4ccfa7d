/* A simulated job's losses, gradients and parameters, with the readings that the capture of PyTorch
 * takes. Rank = (replica x stages + stage) x shards + shard. */
#ifndef RW_TEST_SIM_VALUES_H
#define RW_TEST_SIM_VALUES_H

#include "simulator.h"

#define TRAINING_LAYERS 2 /* of a stage */

enum training_fault {
    TRAINS_WELL,
    /* Of the culprits, in step `from`. */
    FLIPS_BIT,
    SKIPS_REDUCE,
    NAN_IN_BATCH,
    NAN_IN_FORWARD,
    NAN_IN_BACKWARD,
    HAS_WILD_STEP,
    /* Of the culprits, from then on. */
    SCALES_GRADIENT,
    NEGATES_GRADIENT,
    HAS_WRONG_LABELS, /* `factor` is that of the loss */
    /* Of all replicas. */
    EXPLODES, /* by `factor` in each step */
    VANISHES, /* in the first half of the layers */
    DIES,     /* in the first culprit's layer */
    LOSS_SPIKES,
};

struct training {
    int replicas;
    int stages;
    int shards;
    int steps;
    double work_ms;
    double noise;      /* in a rank's gradient, against 1 that the replicas share */
    double spread;     /* log-normal, of the size of a batch's gradient */
    double hard_share; /* of batches, whose gradient is larger by a Pareto factor */
    double decay;      /* of the loss and the gradients, in a step */
    double unevenness; /* the last stage's gradient over the first's */
    int check_every;   /* steps between full readings; the rest have sentinels */
    bool presumed;     /* all ranks are given as the replicas */
    bool scaled;       /* a loss scaler overflows at first, and now and then */

    enum training_fault fault;
    int first_culprit;
    int culprits;
    int layer;
    int from;
    double factor;

    double onset_ms; /* set by training_play() */
};

struct sim *training_play(struct training *job, uint64_t seed);

#endif
