/* What a running job's coordinator tells other programs. Calls come one at a time, from any thread.
 */
#ifndef RW_LIVE_H
#define RW_LIVE_H

#include "analysis.h"
#include "options.h"

struct rw_live *rw_live_create(const struct rw_options *options, const char *recording);

/* Each fault once, as it arises. */
void rw_live_finding(struct rw_live *live, const Rw__Finding *finding);

/* After each frame. */
void rw_live_update(struct rw_live *live, const struct rw_analysis *analysis, int64_t time_ns);

/* With the final report, once that is saved. Destroys `live`. */
void rw_live_finish(struct rw_live *live, const Rw__Report *report);

#endif
