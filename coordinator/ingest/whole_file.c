#include "whole_file.h"

#include "alloc.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static int fill(int fd, const void *data, size_t bytes)
{
    ssize_t written = write(fd, data, bytes);
    return written < 0 ? errno : (size_t)written < bytes ? ENOSPC : 0;
}

/* Closes `partial`, and gives it its name unless there was an error. */
static int finish(int fd, const char *partial, const char *path, int error)
{
    if (close(fd) < 0 && !error)
        error = errno;
    if (!error && rename(partial, path) < 0)
        error = errno;
    if (error)
        unlink(partial);
    return -error;
}

int rw_file_replace(const char *path, const void *data, size_t bytes)
{
    char *partial = rw_format("%s.partial", path);
    int fd = open(partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666);
    int result = fd < 0 ? -errno : finish(fd, partial, path, fill(fd, data, bytes));
    if (fd < 0) /* so that what is in the way, such as another user's leftover, fails only once */
        unlink(partial);
    free(partial);
    return result;
}

static bool is_open_to_others(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && (status.st_mode & (S_IRWXG | S_IRWXO));
}

int rw_secret_replace(const char *path, const void *data, size_t bytes, bool strict)
{
    char *partial = rw_format("%s.XXXXXX", path);
    int fd = mkostemp(partial, O_CLOEXEC);
    int result = fd < 0 ? -errno
                        : finish(fd, partial, path,
                                 strict && is_open_to_others(fd) ? EPERM : fill(fd, data, bytes));
    free(partial);
    return result;
}
