/* Reads a recording's undamaged frames, and counts the rest. */
#ifndef RW_JOURNAL_READER_H
#define RW_JOURNAL_READER_H

#include "wire.pb-c.h"

#include <stdbool.h>

struct rw_journal_reader {
    /* The frame is valid during the call. */
    void (*frame)(void *context, int64_t time_ns, const Rw__Frame *frame);
    void *context;

    uint64_t frames;
    uint64_t damaged_bytes;
    uint32_t missing_segments;
    bool growing;           /* the last segment is still being written */
    uint32_t newer_version; /* with -EPROTO */
    uint32_t segment;       /* these two say where rw_journal_follow() has got to */
    uint64_t offset;
    char *failed_path; /* with any error; the caller frees it */
};

/* These return 0, -EPROTO for a newer format, or another negative errno value. */
int rw_journal_read(struct rw_journal_reader *reader, const char *recording);

/* Reads what has been added since the last call. It leaves a half-written last frame for the
 * next. */
int rw_journal_follow(struct rw_journal_reader *reader, const char *recording);

/* Whether a coordinator is writing it now, as far as the file system's locks tell. */
bool rw_journal_has_writer(const char *recording);

/* The summary's frame, which only a partial journal has. */
int rw_journal_read_summary(struct rw_journal_reader *reader, const char *recording);

#endif
