/* What a detector is. It has state for each attempt, reads the model and writes findings and gaps.
 * A new one is a file here and a row in analysis.c. */
#ifndef RW_DETECTOR_H
#define RW_DETECTOR_H

#include "model.h"

/* With fewer slices than this, nothing is judged. */
#define RW_FEWEST_SLICES 6

/* Of the time: ranks that stand this long in the run queue have too few cores. A transfer's time
 * then mostly measures the scheduler. */
#define RW_CROWDED 0.1

/* Of the step: a job with this much exposed transfer is network-bound. */
#define RW_HEAVY_TRANSFER 0.3

/* The standard error of a median over that of a mean. */
#define RW_MEDIAN_ERROR 1.253

struct rw_detector {
    void *(*create)(const struct rw_attempt *attempt);
    void (*destroy)(void *state);
    /* Called for each new slice, and once more when the attempt has finished. Returns whether there
     * is a new finding. */
    bool (*observe)(void *state, const struct rw_attempt *attempt);
    void (*report)(const void *state, const struct rw_attempt *attempt, struct rw_draft *draft);
    /* Called for each round of readings, in about the order in which the job made them. Returns
     * whether there is a new finding. `observe`, this and the rest may be NULL. */
    bool (*compare)(void *state, const struct rw_attempt *attempt, const struct rw_round *round);
    /* See struct rw_model_listener. The last two run for every call, and must be quick. */
    void (*arrived)(void *state, const struct rw_attempt *attempt,
                    const struct rw_arrival *arrival);
    void (*passed)(void *state, const struct rw_attempt *attempt, const struct rw_passage *passage);
    void (*matched)(void *state, const struct rw_attempt *attempt, const struct rw_match *match);
    /* Called whenever the model has advanced, which is at most each 50 ms and at least each
     * second, and when the job has ended. Returns whether there is a new finding. */
    bool (*tick)(void *state, const struct rw_attempt *attempt, const struct rw_model *model);
};

extern const struct rw_detector rw_pace_detector;
extern const struct rw_detector rw_binding_detector;
extern const struct rw_detector rw_network_bound_detector;
extern const struct rw_detector rw_non_finite_detector;
extern const struct rw_detector rw_divergence_detector;
extern const struct rw_detector rw_gradient_outlier_detector;
extern const struct rw_detector rw_gradient_health_detector;
extern const struct rw_detector rw_hang_detector;
extern const struct rw_detector rw_gpu_adviser;
extern const struct rw_detector rw_slow_link_detector;
extern const struct rw_detector rw_bottleneck_detector;
extern const struct rw_detector rw_views_detector;
extern const struct rw_detector rw_present_detector;

/* The severity of a fault that costs this share of the time. */
enum rw_severity rw_severity_of(double share);

/* Whether it is at `medium` or above, and no advice. */
bool rw_is_fault(const Rw__Finding *finding);

/* Whether its collectives run on GPUs whose times are not known, so that the hosts' say nothing. */
static inline bool rw_lacks_device_times(const struct rw_attempt *attempt)
{
    return attempt->enqueued && !attempt->device_timed;
}

/* Whether these ranks, or with NULL all, were seen on one host. */
bool rw_on_one_host(const struct rw_attempt *attempt, const int32_t *ranks, size_t count);

/* Where the findings of the attempt in hand begin. Those of earlier attempts come before. */
size_t rw_first_own_finding(const Rw__Report *report);

/* Whether one of those is of this kind. */
bool rw_has_own_finding(const Rw__Report *report, const char *kind);

/* Names a rank, with its host and GPU, as a culprit. */
void rw_blame(struct rw_draft *draft, Rw__Finding *finding, const struct rw_rank *rank);

/* The finding's culprits, as "rank 3 (node05)" or "ranks 2-3 (2 hosts)". */
char *rw_say_culprits(struct rw_draft *draft, const Rw__Finding *finding);

/* A gap that lists the chosen ranks and still lacks its description, or NULL if there are none. */
Rw__Gap *rw_gap_of_ranks(const struct rw_attempt *attempt, const char *kind,
                         bool (*chosen)(const struct rw_rank *), struct rw_draft *draft);

#endif
