#include "journal_writer.h"

#include "codec.h"
#include "frame.h"
#include "recording.h"
#include "whole_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* The cap is kept a segment at a time, so each is a small part of it. */
#define SEGMENTS_IN_CAP 8
#define MAX_SEGMENT_BYTES (64ULL << 20)

struct rw_journal_writer {
    char *recording;
    Rw__SegmentStart start; /* `index` is that of the newest segment */
    uint64_t cap_bytes;
    uint32_t unread; /* 0 if nothing follows the journal */
    int fd;
    RW_VECTOR(uint64_t) sizes; /* of the segments that exist, oldest first */
    uint64_t total_bytes;
    _Atomic uint64_t summary_bytes;
    _Atomic bool partial;
};

struct rw_journal_writer *
rw_journal_writer_create(const char *recording, const Rw__SegmentStart *start, uint64_t cap_bytes)
{
    struct rw_journal_writer *writer = rw_calloc(1, sizeof(*writer));
    writer->recording = rw_strdup(recording);
    writer->start = *start;
    writer->start.index = 0;
    writer->cap_bytes = cap_bytes;
    writer->fd = -1;
    return writer;
}

void rw_journal_writer_destroy(struct rw_journal_writer *writer)
{
    if (!writer)
        return;
    if (writer->fd >= 0)
        close(writer->fd);
    free(writer->sizes.items);
    free(writer->recording);
    free(writer);
}

void rw_journal_resume(struct rw_journal_writer *writer)
{
    struct rw_numbers segments = rw_recording_segments(writer->recording);
    size_t first = segments.count ? segments.count - 1 : 0;
    while (first && segments.items[first - 1] + 1 == segments.items[first])
        first--;
    for (size_t i = first; i < segments.count; i++) {
        struct stat status;
        char *path = rw_format(RW_SEGMENT_FORMAT, writer->recording, segments.items[i]);
        uint64_t size = stat(path, &status) == 0 ? status.st_size : 0;
        free(path);
        RW_PUSH(writer->sizes, size);
        writer->total_bytes += size;
        writer->start.index = segments.items[i];
    }
    writer->partial = writer->start.index > writer->sizes.count;
    free(segments.items);
}

void rw_journal_set_cap(struct rw_journal_writer *writer, uint64_t cap_bytes, uint32_t unread)
{
    writer->cap_bytes = cap_bytes;
    writer->unread = unread ? unread : 1;
}

uint64_t rw_journal_bytes(const struct rw_journal_writer *writer)
{
    return writer->total_bytes;
}

uint32_t rw_journal_segment(const struct rw_journal_writer *writer)
{
    return writer->start.index;
}

/* Writes a frame at `offset`, or leaves the file ending there. */
static int write_frame(int fd, uint64_t offset, int64_t time_ns, ProtobufCBinaryData payload)
{
    uint8_t header[RW_FRAME_HEADER_BYTES];
    rw_frame_header(header,
                    &(struct rw_frame){RW_JOURNAL_VERSION, time_ns, payload.data, payload.len});
    struct iovec parts[] = {{header, sizeof(header)}, {payload.data, payload.len}};
    ssize_t written = pwritev(fd, parts, 2, (off_t)offset);
    if (written == (ssize_t)(sizeof(header) + payload.len))
        return 0;
    int error = written < 0 ? errno : ENOSPC;
    return ftruncate(fd, (off_t)offset) < 0 ? -errno : -error;
}

static int append(struct rw_journal_writer *writer, int64_t time_ns, ProtobufCBinaryData payload)
{
    uint64_t *size = &writer->sizes.items[writer->sizes.count - 1];
    int result = write_frame(writer->fd, *size, time_ns, payload);
    if (result == 0) {
        *size += RW_FRAME_HEADER_BYTES + payload.len;
        writer->total_bytes += RW_FRAME_HEADER_BYTES + payload.len;
    }
    return result;
}

static int open_segment(struct rw_journal_writer *writer)
{
    char *path = rw_format(RW_SEGMENT_FORMAT, writer->recording, writer->start.index + 1);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666), error = errno;
    free(path);
    if (fd < 0)
        return -error;
    /* Readers tell by this that the run goes on. A file system may offer no locks. */
    fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = RW_WRITER_LOCK_AT});
    if (writer->fd >= 0)
        close(writer->fd);
    writer->fd = fd;
    writer->start.index++;
    RW_PUSH(writer->sizes, 0);
    return 0;
}

static int append_start(struct rw_journal_writer *writer, int64_t time_ns)
{
    struct rw_arena arena = {0};
    Rw__Frame frame = RW__FRAME__INIT;
    frame.segment = &writer->start;
    int result = append(writer, time_ns, rw_pack(&frame.base, &arena));
    rw_arena_clear(&arena);
    return result;
}

void rw_journal_trim(struct rw_journal_writer *writer)
{
    while (writer->sizes.count > 1 &&
           writer->total_bytes + writer->summary_bytes > writer->cap_bytes) {
        uint32_t oldest = writer->start.index + 1 - (uint32_t)writer->sizes.count;
        if (writer->unread && oldest >= writer->unread &&
            writer->total_bytes <= writer->cap_bytes + MAX_SEGMENT_BYTES)
            return;
        char *path = rw_format(RW_SEGMENT_FORMAT, writer->recording, oldest);
        unlink(path);
        free(path);
        writer->total_bytes -= writer->sizes.items[0];
        memmove(writer->sizes.items, writer->sizes.items + 1,
                --writer->sizes.count * sizeof(uint64_t));
        writer->partial = true;
    }
}

int rw_journal_append(struct rw_journal_writer *writer, int64_t time_ns, ProtobufCBinaryData frame)
{
    uint64_t segment_bytes =
        rw_min(MAX_SEGMENT_BYTES, (int64_t)(writer->cap_bytes / SEGMENTS_IN_CAP));
    if (frame.len > writer->cap_bytes / 2 && !writer->unread) {
        writer->partial = true;
        return 0;
    }
    int result = 0;
    if (writer->fd < 0 || writer->sizes.items[writer->sizes.count - 1] >= segment_bytes)
        result = open_segment(writer);
    /* On a full disk a segment can stay empty for a while. */
    if (result == 0 && writer->sizes.items[writer->sizes.count - 1] == 0)
        result = append_start(writer, time_ns);
    if (result == 0)
        result = append(writer, time_ns, frame);
    if (result < 0)
        writer->partial = true;
    rw_journal_trim(writer);
    return result;
}

int rw_journal_record(struct rw_journal_writer *writer, int64_t time_ns, const Rw__Frame *frame)
{
    struct rw_arena arena = {0};
    int result = rw_journal_append(writer, time_ns, rw_pack(&frame->base, &arena));
    rw_arena_clear(&arena);
    return result;
}

bool rw_journal_partial(const struct rw_journal_writer *writer)
{
    return writer->partial;
}

int rw_journal_save_summary(struct rw_journal_writer *writer, ProtobufCBinaryData report)
{
    Rw__Frame frame = RW__FRAME__INIT;
    frame.summary = report;
    size_t length = rw__frame__get_packed_size(&frame), bytes = RW_FRAME_HEADER_BYTES + length;
    uint8_t *file = rw_calloc(bytes, 1), *payload = file + RW_FRAME_HEADER_BYTES;
    rw__frame__pack(&frame, payload);
    rw_frame_header(file, &(struct rw_frame){RW_JOURNAL_VERSION, 0, payload, length});

    char *path = rw_format("%s/" RW_SUMMARY_FILE, writer->recording);
    int result = rw_file_replace(path, file, bytes);
    if (result == 0)
        writer->summary_bytes = bytes;
    free(path);
    free(file);
    return result;
}
