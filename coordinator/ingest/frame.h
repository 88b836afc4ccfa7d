/* How a journal's files are named and framed; docs/journal.md has the format. */
#ifndef RW_FRAME_H
#define RW_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RW_JOURNAL_VERSION 2
#define RW_FRAME_HEADER_BYTES 32
#define RW_FRAME_MAGIC "RWJ\xf1"

#define RW_SEGMENT_SUFFIX ".rwj"
#define RW_SEGMENT_FORMAT "%s/%08u" RW_SEGMENT_SUFFIX
#define RW_SUMMARY_FILE "summary" RW_SEGMENT_SUFFIX

/* The writer locks its segment from here on: past all data, as some file systems enforce locks. */
#define RW_WRITER_LOCK_AT (1LL << 40)

struct rw_frame {
    uint32_t version;
    int64_t time_ns;
    const uint8_t *payload;
    uint32_t length;
};

void rw_frame_header(uint8_t header[RW_FRAME_HEADER_BYTES], const struct rw_frame *frame);

/* Reads the frame at the start of `data`. False unless it is whole and undamaged. */
bool rw_frame_parse(const uint8_t *data, size_t bytes, struct rw_frame *frame);

#endif
