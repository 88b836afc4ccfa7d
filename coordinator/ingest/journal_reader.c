#include "journal_reader.h"

#include "codec.h"
#include "frame.h"
#include "recording.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* `tail_bytes` are the damaged ones after the last sound frame. */
static int read_frames(struct rw_journal_reader *reader, const uint8_t *data, size_t bytes,
                       uint64_t *tail_bytes)
{
    for (const uint8_t *end = data + bytes; data < end;) {
        struct rw_frame frame;
        if (!rw_frame_parse(data, end - data, &frame)) {
            const uint8_t *next = memmem(data + 1, end - data - 1, RW_FRAME_MAGIC, 4);
            next = next ? next : end;
            reader->damaged_bytes += next - data;
            *tail_bytes += next - data;
            data = next;
            continue;
        }
        if (frame.version > RW_JOURNAL_VERSION) {
            reader->newer_version = frame.version;
            return -EPROTO;
        }
        struct rw_arena arena = {0};
        const Rw__Frame *message =
            rw_unpack(&rw__frame__descriptor, frame.payload, frame.length, &arena);
        if (message) {
            reader->frames++;
            reader->frame(reader->context, frame.time_ns, message);
        } else {
            reader->damaged_bytes += RW_FRAME_HEADER_BYTES + frame.length;
        }
        rw_arena_clear(&arena);
        *tail_bytes = 0;
        data = frame.payload + frame.length;
    }
    return 0;
}

static bool has_writer(int fd)
{
    struct flock lock = {.l_type = F_RDLCK, .l_start = RW_WRITER_LOCK_AT};
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

/* From `reader->offset` on. With `unfinished` the file may yet grow. */
static int read_open_file(struct rw_journal_reader *reader, int fd, bool unfinished)
{
    struct stat status, later;
    reader->growing = has_writer(fd);
    if (fstat(fd, &status) < 0)
        return -errno;
    if (!S_ISREG(status.st_mode))
        return -EINVAL;
    if ((uint64_t)status.st_size <= reader->offset)
        return 0;
    uint8_t *data = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED)
        return -errno;
    uint64_t tail_bytes = 0;
    int result =
        read_frames(reader, data + reader->offset, status.st_size - reader->offset, &tail_bytes);
    reader->offset = status.st_size - tail_bytes;
    munmap(data, status.st_size);
    reader->growing |= fstat(fd, &later) == 0 && later.st_size > status.st_size;
    if (reader->growing || unfinished)
        reader->damaged_bytes -= tail_bytes; /* a frame that is half written */
    return result;
}

/* Takes `path`. A file that is not there counts as empty. */
static int read_file(struct rw_journal_reader *reader, char *path, bool unfinished)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    int result = fd >= 0 ? read_open_file(reader, fd, unfinished) : errno == ENOENT ? 0 : -errno;
    if (fd >= 0)
        close(fd);
    if (result < 0)
        reader->failed_path = path;
    else
        free(path);
    return result;
}

static int read_segments(struct rw_journal_reader *reader, const char *recording, bool following)
{
    struct rw_numbers segments = rw_recording_segments(recording);
    int result = 0;
    for (size_t i = 0; i < segments.count && result == 0; i++) {
        uint32_t segment = segments.items[i];
        if (segment < reader->segment || segment == (i ? segments.items[i - 1] : 0))
            continue;
        if (segment > reader->segment) {
            reader->missing_segments += segment - reader->segment - 1;
            reader->segment = segment;
            reader->offset = 0;
        }
        result = read_file(reader, rw_format(RW_SEGMENT_FORMAT, recording, segment),
                           following && i + 1 == segments.count);
    }
    free(segments.items);
    return result;
}

int rw_journal_read(struct rw_journal_reader *reader, const char *recording)
{
    reader->segment = 0;
    return read_segments(reader, recording, false);
}

int rw_journal_follow(struct rw_journal_reader *reader, const char *recording)
{
    return read_segments(reader, recording, true);
}

bool rw_journal_has_writer(const char *recording)
{
    struct rw_numbers segments = rw_recording_segments(recording);
    bool found = false;
    /* The writer may be between two segments. */
    for (size_t i = segments.count; i-- > 0 && i + 2 >= segments.count && !found;) {
        char *path = rw_format(RW_SEGMENT_FORMAT, recording, segments.items[i]);
        int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        found = fd >= 0 && has_writer(fd);
        if (fd >= 0)
            close(fd);
        free(path);
    }
    free(segments.items);
    return found;
}

int rw_journal_read_summary(struct rw_journal_reader *reader, const char *recording)
{
    reader->offset = 0;
    return read_file(reader, rw_format("%s/" RW_SUMMARY_FILE, recording), false);
}
