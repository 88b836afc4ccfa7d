/* Where an importer's results go. */
#ifndef RW_SINK_H
#define RW_SINK_H

#include "alloc.h"
#include "import.h"

struct rw_sink *rw_sink_create(struct rw_import_listener listener);
/* Writes the gaps and the job's end. Returns whether every frame was kept. */
bool rw_sink_finish(struct rw_sink *sink);
void rw_sink_destroy(struct rw_sink *sink);

/* The journal's clock. An importer shifts its times so that they begin after this, or gives the
 * shift as a clock's offset, and never goes back. */
int64_t rw_sink_now_ns(const struct rw_sink *sink);

/* One clock of the recording, which the journal knows as an agent. Zero it to begin. */
struct rw_sink_clock {
    int64_t offset_ns; /* this clock less the journal's, at the time of the next batch */
    int64_t error_ns;
    uint64_t agent;
    uint64_t batches;
};

/* Returns false once a frame could not be kept; the user has then been told. */
bool rw_sink_batch(struct rw_sink *sink, int64_t time_ns, struct rw_sink_clock *clock,
                   const Rw__BatchBody *body);

/* A sentence on what the files lack: a warning now, and a gap in the report. With `limits_verdict`
 * the job cannot be called healthy. Past a few of one kind, the rest are only counted. */
void rw_sink_gap(struct rw_sink *sink, const char *kind, bool limits_verdict, const char *format,
                 ...) RW_PRINTF(4, 5);

/* Ends the import in failure, and says why if it is the first. Returns false. */
bool rw_sink_fail(struct rw_sink *sink, const char *format, ...) RW_PRINTF(2, 3);
bool rw_sink_failed(const struct rw_sink *sink);

/* Counts a job, and fails the import if the model would not believe its size. `seen` of its ranks
 * have events, and `path` is one of their files. */
bool rw_sink_claim(struct rw_sink *sink, const char *path, uint64_t ranks, uint64_t seen);

/* A line for the user alone. Returns false. */
bool rw_sink_say(struct rw_sink *sink, const char *format, ...) RW_PRINTF(2, 3);
void rw_sink_progress(struct rw_sink *sink, const char *stage, double done);

/* A folder for temporary files. */
const char *rw_sink_scratch(const struct rw_sink *sink);

#endif
