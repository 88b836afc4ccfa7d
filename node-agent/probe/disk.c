/* The disk probe: writes blocks to a file that has no name, each through to the device, and reads
 * them back. */
#include "kernel_files.h"
#include "processor.h"
#include "work.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define BLOCK_BYTES (1 << 20)
#define MAX_BLOCKS 32
#define PAGE_BYTES 4096
#define SECTOR_BYTES 512

/* The device is busy if it moves this many times the probe's own bytes. */
#define BUSY_FACTOR 1.5

/* Where a file must have a name, it has one only for a moment. */
static int open_unnamed(const char *folder)
{
    int fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (fd >= 0)
        return fd;
    char *path = rw_format("%s/.rankwatch-probe-XXXXXX", folder);
    fd = mkostemp(path, O_CLOEXEC);
    int error = errno;
    if (fd >= 0)
        unlink(path);
    free(path);
    errno = error;
    return fd;
}

static void describe(struct rw_work *work, dev_t device, const char *folder)
{
    char number[32], type[32] = "unknown", *line = NULL;
    snprintf(number, sizeof(number), " %u:%u ", major(device), minor(device));
    FILE *mounts = fopen("/proc/self/mountinfo", "re");
    for (size_t room = 0; mounts && getline(&line, &room, mounts) > 0;)
        if (strstr(line, number) && strstr(line, " - "))
            sscanf(strstr(line, " - "), " - %31s", type);
    if (mounts)
        fclose(mounts);
    free(line);
    struct rw_line model = rw_first_line(folder, "device/model");
    if (!*model.text)
        model = rw_first_line(folder, "../device/model");
    rw_work_like(work, "%s%s%s", type, *model.text ? " on " : "", model.text);
}

static double bytes_moved(const char *folder)
{
    enum {
        SECTORS_READ = 2,
        SECTORS_WRITTEN = 6
    };
    char text[256], *at = text;
    rw_read_kernel_file(NULL, text, sizeof(text), "%s/stat", folder);
    double sectors = 0;
    for (int field = 0; field <= SECTORS_WRITTEN; field++) {
        double value = strtod(at, &at);
        sectors += field == SECTORS_READ || field == SECTORS_WRITTEN ? value : 0;
    }
    return sectors * SECTOR_BYTES;
}

/* No file system can compress it, or share it with another block. */
static void fill(uint64_t *block, size_t number)
{
    for (size_t i = 0; i < BLOCK_BYTES / sizeof(*block); i++)
        block[i] = rw_mix(number + 1, i);
}

static bool move(int fd, void *block, size_t number, bool writing)
{
    off_t at = (off_t)number * BLOCK_BYTES;
    errno = 0;
    ssize_t moved =
        writing ? pwrite(fd, block, BLOCK_BYTES, at) : pread(fd, block, BLOCK_BYTES, at);
    if (moved < 0 && errno == EINVAL && (fcntl(fd, F_GETFL) & O_DIRECT))
        return fcntl(fd, F_SETFL, 0) == 0 && move(fd, block, number, writing);
    if (moved >= 0 && moved < BLOCK_BYTES)
        errno = writing ? ENOSPC : EIO;
    return moved == BLOCK_BYTES && (!writing || fdatasync(fd) == 0);
}

static void fail(struct rw_work *work, const char *verb, const char *folder)
{
    rw_work_ends(work, errno == EIO ? RW_OUTCOME_BROKEN : RW_OUTCOME_FAILED, "cannot %s %.150s: %s",
                 verb, folder, strerror(errno));
}

/* Returns the number of blocks moved, or 0 on a failure. */
static size_t time_blocks(struct rw_work *work, int fd, const char *folder, size_t most,
                          bool writing)
{
    static _Alignas(PAGE_BYTES) uint64_t ours[BLOCK_BYTES / sizeof(uint64_t)];
    static _Alignas(PAGE_BYTES) uint64_t theirs[BLOCK_BYTES / sizeof(uint64_t)];
    double rates[MAX_BLOCKS];
    size_t count = 0;
    int64_t until_ns = rw_monotonic_ns() + work->order->window_ns;
    do {
        fill(ours, count);
        int64_t began_ns = rw_monotonic_ns();
        if (!move(fd, writing ? ours : theirs, count, writing)) {
            fail(work, writing ? "write in" : "read in", folder);
            return 0;
        }
        rates[count++] = BLOCK_BYTES / (double)rw_max(1, rw_monotonic_ns() - began_ns);
        if (!writing && memcmp(ours, theirs, BLOCK_BYTES) != 0) {
            rw_work_ends(work, RW_OUTCOME_BROKEN,
                         "a file in %.150s did not read back as it was written", folder);
            return 0;
        }
    } while (count < most && rw_monotonic_ns() < until_ns);
    rw_work_figure(work, writing ? RW_MEASURE_DISK_WRITE : RW_MEASURE_DISK_READ,
                   rw_quantile(rates, count, 0.5));
    return count;
}

void rw_measure_disk(struct rw_work *work)
{
    const char *folder = work->order->folder ? work->order->folder : getenv("TMPDIR");
    folder = folder && *folder ? folder : "/tmp";
    int fd = open_unnamed(folder);
    if (fd < 0) {
        fail(work, "write in", folder);
        return;
    }
    struct stat status = {0};
    fstat(fd, &status);
    char device[64];
    snprintf(device, sizeof(device), "/sys/dev/block/%u:%u", major(status.st_dev),
             minor(status.st_dev));
    describe(work, status.st_dev, device);
    fcntl(fd, F_SETFL, O_DIRECT);

    struct rw_load load = rw_read_load();
    double before = bytes_moved(device);
    size_t blocks = time_blocks(work, fd, folder, MAX_BLOCKS, true);
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    if (blocks)
        blocks += time_blocks(work, fd, folder, blocks, false);
    work->result.disturbed = rw_was_busy(load) || bytes_moved(device) - before >
                                                      BUSY_FACTOR * (double)blocks * BLOCK_BYTES;
    close(fd);
}
