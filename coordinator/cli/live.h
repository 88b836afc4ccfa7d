/* What a running job's coordinator tells other programs. But for rw_live_snapshot(), calls come one
 * at a time, from any thread. Only rw_live_finish() ever waits for a reader or a command. */
#ifndef RW_LIVE_H
#define RW_LIVE_H

#include "analysis.h"
#include "key.h"
#include "options.h"

/* Listens on --publish. NULL after saying why it cannot. */
struct rw_live *rw_live_create(const struct rw_options *options, const char *job,
                               const struct rw_key *key, const uint8_t secret[RW_CURVE_BYTES]);

/* Leaves word in the recording of how to reach the coordinator, which listens on `addresses`. */
void rw_live_start(struct rw_live *live, const char *recording, const char *addresses);

/* Each fault once, as it arises. */
void rw_live_finding(struct rw_live *live, const Rw__Finding *finding);

/* After each frame. */
void rw_live_update(struct rw_live *live, const struct rw_analysis *analysis, int64_t time_ns);

/* A copy of the present snapshot, a packed Report. If there is none, the next update makes one. */
ProtobufCBinaryData rw_live_snapshot(struct rw_live *live, struct rw_arena *arena);

/* With the final report once that is saved, or NULL if the job never began. Destroys `live`, which
 * may be NULL. */
void rw_live_finish(struct rw_live *live, const Rw__Report *report);

#endif
