/* Counts steps: those that the job marks, or else in one rank's calls as they come, following the
 * job from one loop to the next. */
#ifndef RW_STEPS_H
#define RW_STEPS_H

#include "alloc.h"
#include "measured.h"
#include "pattern.h"

#define RW_STEP_SAMPLES 1024

/* The first steps allocate, connect and compile. */
#define RW_WARM_UP_STEPS 2

/* By then, most jobs have made enough steps for those to be told from their parts. */
#define RW_STEPS_SETTLE_NS (60 * RW_SECOND)

/* The end of a step. */
struct rw_boundary {
    int64_t time_ns;
    uint64_t step;
    uint32_t epoch; /* changes with the pattern; the time between two epochs is no step */
    bool unseen;    /* it and those since the last boundary were not recorded */
};

/* All zeros but the first is a new one. */
struct rw_steps {
    const struct rw_stretch_measured *measured;
    RW_VECTOR(struct rw_beat) history;        /* the calls since the current loop began */
    RW_VECTOR(struct rw_boundary) boundaries; /* new ones; the owner takes them */
    bool history_cut;                         /* it no longer reaches back to there */
    uint64_t beats;
    uint64_t review_beats; /* the pattern is next reviewed when `beats` gets here */
    int64_t review_ns;     /* and the time here */

    RW_VECTOR(struct rw_boundary) marks; /* by step; the earliest of each that is not yet taken */
    bool marked; /* the job has marked a step, so its calls no longer count */

    bool found;
    struct rw_pattern pattern;
    uint32_t epoch;
    uint32_t revised_epoch; /* the latest that took the steps before it for parts of one */
    uint32_t loops;
    uint64_t loop_first_step;
    uint32_t markers; /* since the last boundary */
    int64_t marker_work_ns;
    uint64_t boundary_beats; /* `beats` at the last boundary */
    int64_t boundary_ns;     /* 0 before the loop's first */
    int64_t published_ns;
    bool saw_loss;         /* since the last boundary */
    uint32_t boundary_seq; /* the marker's there */
    double numbered;       /* by how much that has grown in the loop's whole steps */
    double whole_steps;

    uint64_t count;
    uint64_t unseen;                 /* of them, as an import can begin at any step */
    double samples[RW_STEP_SAMPLES]; /* of step times, evenly spread over the run */
    size_t sample_count;
    uint32_t sample_shift;
};

void rw_steps_add(struct rw_steps *steps, const struct rw_beat *beat);

/* Says that a rank ended its step of this number. The first rank to do so ends the job's. */
void rw_steps_mark(struct rw_steps *steps, uint64_t step, int64_t time_ns, bool unseen);

/* Those that were recorded and are measured. */
uint64_t rw_steps_seen(const struct rw_steps *steps);

/* Counts the marks up to `until_ns`, by when all ranks' have come. */
void rw_steps_take_marks(struct rw_steps *steps, int64_t until_ns);

/* Says that the next calls are another rank's. The count goes on. */
void rw_steps_change_rank(struct rw_steps *steps);

/* Looks for a pattern, or a better one, if that is due. `last` says that no more calls come. */
void rw_steps_review(struct rw_steps *steps, bool last);

/* Whether a pattern may yet be found that reaches back to the first call. */
bool rw_steps_learning(const struct rw_steps *steps);

/* The median, or 0 when no whole step was seen. */
double rw_steps_typical_ns(const struct rw_steps *steps);

void rw_steps_clear(struct rw_steps *steps);

#endif
