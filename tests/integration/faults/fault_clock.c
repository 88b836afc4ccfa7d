/* A preload that moves a process's clocks. The file that CLOCK_OFFSETS names holds two offsets in
 * ns, of CLOCK_MONOTONIC and CLOCK_REALTIME, which a test changes while the process runs. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000LL

static int (*real)(clockid_t, struct timespec *);
static const _Atomic int64_t *offsets_ns;

__attribute__((constructor)) static void start(void)
{
    *(void **)&real = dlsym(RTLD_NEXT, "clock_gettime");
    const char *path = getenv("CLOCK_OFFSETS");
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    void *memory = mmap(NULL, 2 * sizeof(int64_t), PROT_READ, MAP_SHARED, fd, 0);
    offsets_ns = memory == MAP_FAILED ? NULL : memory;
    close(fd);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved. */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (!real)
        start();
    if (!offsets_ns || (clock != CLOCK_MONOTONIC && clock != CLOCK_REALTIME))
        return real(clock, now);
    const _Atomic int64_t *offset = &offsets_ns[clock == CLOCK_REALTIME];
    int64_t offset_ns;
    do { /* the process may be stopped in between */
        offset_ns = *offset;
        real(clock, now);
    } while (offset_ns != *offset);
    int64_t ns = now->tv_sec * SECOND + now->tv_nsec + offset_ns;
    *now = (struct timespec){ns / SECOND, ns % SECOND};
    return 0;
}
