/* How far healthy runs are apart. Figures are logarithms, as in levels.h. */
#ifndef RW_NOISE_H
#define RW_NOISE_H

#include "levels.h"

/* Whole runs of one job on one machine's CPUs were measured up to 30% apart with cores that were
 * as fast. GPUs and timers keep their pace far better. */
#define RW_CPU_LEEWAY 0.34
#define RW_PACED_LEEWAY 0.05

/* Ranks wait for each other, so a step loses more than one rank's wait for a core. */
#define RW_CROWDING 2.0

/* Standard errors. A job has hundreds of parts, and none may pass this by chance. */
#define RW_SURE 4.0

/* With fewer samples or steps than this, their noise is not known. */
#define RW_FEWEST_SAMPLES 3

enum rw_outcome {
    RW_SLOWER,
    RW_FASTER,
    RW_ADDED,
    RW_REMOVED,
    RW_SAME,
    RW_UNJUDGED,
};

struct rw_judgement {
    enum rw_outcome outcome;
    double before; /* the times */
    double after;
    double common; /* the part of the change that is put down to the machine */
    double change; /* the rest */
    double noise;
    bool of_best; /* the times are the fastest tenth's, and not medians */
};

/* How far two healthy runs can be apart. */
struct rw_leeway {
    double machine; /* by the speed of the hardware */
    /* More, as the later run waited longer for cores; below 0 if the earlier did. */
    double crowding;
    double cores; /* the part of `machine` that is there as the cores were seen to differ */
};

struct rw_leeway rw_leeway_of(struct rw_run *const runs[2]);

/* How far the cores' own speed may set two runs apart; 0 if they were not timed. */
double rw_cores_apart(struct rw_run *const runs[2]);

/* The share of its time in which a run's ranks waited for a core, or NaN. */
double rw_queued_share(const struct rw_run *run);

/* How much longer that made its work; 0 if it is not known. */
double rw_stretch_of(const struct rw_run *run);

/* What the leeway allows a change in this direction. */
double rw_leeway_for(struct rw_leeway leeway, double change);

double rw_error_of(struct rw_estimate estimate, size_t count);

/* Sets the outcome by the change and the noise. */
struct rw_judgement rw_decide(struct rw_judgement judgement);

/* Compares two medians by the clock alone. Without `enough` samples it only gives the times. */
struct rw_judgement rw_judge_whole(const struct rw_level levels[2], bool enough,
                                   struct rw_leeway leeway);

#endif
