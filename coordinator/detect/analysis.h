/* A model with its detectors: frames go in, findings and reports come out. Like the model it does
 * no I/O and reads no clock. One thread at a time. */
#ifndef RW_ANALYSIS_H
#define RW_ANALYSIS_H

#include "draft.h"
#include "wire.pb-c.h"

/* Either function may be NULL. */
struct rw_analysis_listener {
    void (*finding)(void *context, const Rw__Finding *finding); /* each fault once, as it arises */
    void (*warning)(void *context, const char *text); /* once, if any ranks go unwatched */
    void *context;
};

struct rw_analysis *rw_analysis_create(struct rw_analysis_listener listener);
void rw_analysis_destroy(struct rw_analysis *analysis);

void rw_analysis_feed(struct rw_analysis *analysis, int64_t time_ns, const Rw__Frame *frame);

/* Says that no more frames come. */
void rw_analysis_finish(struct rw_analysis *analysis);

/* For reading only. */
const struct rw_model *rw_analysis_model(const struct rw_analysis *analysis);

/* Fills an empty draft with all that is known so far. */
void rw_analysis_report(const struct rw_analysis *analysis, struct rw_draft *draft);

/* Adds to a finished report the findings of `earlier`, on the same job, that it lacks.
 * `earlier` must outlive the draft. */
void rw_analysis_inherit(struct rw_draft *draft, const Rw__Report *earlier);

/* The same for each telling of one fault. */
uint64_t rw_finding_key(const Rw__Finding *finding);

#endif
