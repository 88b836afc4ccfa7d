/* Appends frames to a recording: a folder of numbered segments. */
#ifndef RW_JOURNAL_WRITER_H
#define RW_JOURNAL_WRITER_H

#include "wire.pb-c.h"

#include <stdbool.h>

#define RW_MIN_JOURNAL_CAP (64ULL << 10)

/* Each segment will begin with `start`, which must outlive the writer. The oldest segments are
 * deleted to stay within `cap_bytes`. */
struct rw_journal_writer *
rw_journal_writer_create(const char *recording, const Rw__SegmentStart *start, uint64_t cap_bytes);
void rw_journal_writer_destroy(struct rw_journal_writer *writer);

/* Goes on after the segments that the recording has. Call it before anything is appended. */
void rw_journal_resume(struct rw_journal_writer *writer);

/* For a journal that is read as it is written: from now on no frame is too large for the cap, and
 * the segments from `unread` on may pass the cap by one full segment's size. */
void rw_journal_set_cap(struct rw_journal_writer *writer, uint64_t cap_bytes, uint32_t unread);

uint64_t rw_journal_bytes(const struct rw_journal_writer *writer);

/* The number of the newest segment, or 0. */
uint32_t rw_journal_segment(const struct rw_journal_writer *writer);

/* Appends a packed Frame. Returns 0 or a negative errno value; a failure loses only this frame. */
int rw_journal_append(struct rw_journal_writer *writer, int64_t time_ns, ProtobufCBinaryData frame);

/* The same for a frame that is not packed yet. */
int rw_journal_record(struct rw_journal_writer *writer, int64_t time_ns, const Rw__Frame *frame);

/* Whether frames were deleted or lost, so that the journal alone no longer gives the report. */
bool rw_journal_partial(const struct rw_journal_writer *writer);

/* Replaces the recording's summary by a packed Report. It may run beside an append. */
int rw_journal_save_summary(struct rw_journal_writer *writer, ProtobufCBinaryData report);

/* Deletes what a grown summary has pushed past the cap. */
void rw_journal_trim(struct rw_journal_writer *writer);

#endif
