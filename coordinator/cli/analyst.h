/* Runs the live analysis on a thread of the lowest priority. The coordinator usually shares a host
 * with ranks, and must not make stragglers of them. When that lags, a second thread helps at the
 * normal priority. The caller only does so once 128 MiB are queued: while it analyses, it answers
 * no clock probe. */
#ifndef RW_ANALYST_H
#define RW_ANALYST_H

#include "draft.h"
#include "journal_writer.h"
#include "live.h"

/* Tells the user of findings as they arise, and keeps a summary in `journal` once that is partial.
 */
struct rw_analyst *rw_analyst_create(struct rw_journal_writer *journal, struct rw_live *live);

/* Queues a copy of a packed Frame. With a full queue, the caller does some of the work. */
void rw_analyst_push(struct rw_analyst *analyst, int64_t time_ns, ProtobufCBinaryData frame);

/* For the next second the analysis has the normal priority, and is not let lag. */
void rw_analyst_hurry(struct rw_analyst *analyst);

/* Whether it has told of a hang that had outlasted its timeout, and has not cleared. */
bool rw_analyst_found_hang(const struct rw_analyst *analyst);

/* Analyses what is queued, and fills an empty draft with the report so far. */
void rw_analyst_report(struct rw_analyst *analyst, struct rw_draft *draft);

/* Leaves the rest of the work to the caller, at its priority. */
void rw_analyst_stop_threads(struct rw_analyst *analyst);

/* Analyses one queued frame on the caller's thread. Returns false if there was none. */
bool rw_analyst_step(struct rw_analyst *analyst);

/* Analyses the rest, fills an empty draft with the final report, and destroys the analyst. */
void rw_analyst_finish(struct rw_analyst *analyst, struct rw_draft *draft);

#endif
