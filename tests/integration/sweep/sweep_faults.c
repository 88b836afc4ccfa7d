/* Preloaded into one host's probe, it plants the fault that SWEEP_FAULT names. */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static bool is(const char *fault)
{
    const char *planted = getenv("SWEEP_FAULT");
    return planted && strcmp(planted, fault) == 0;
}

int fdatasync(int fd)
{
    while (is("disk_hangs"))
        pause();
    if (is("disk_crashes"))
        raise(SIGKILL);
    if (is("probe_dies") || is("probe_freezes"))
        kill(getppid(), is("probe_dies") ? SIGKILL : SIGSTOP);
    if (is("disk_slow"))
        nanosleep(&(struct timespec){.tv_nsec = 400000000}, NULL);
    errno = EIO;
    return is("disk_fails") ? -1 : (int)syscall(SYS_fdatasync, fd);
}

/* A clock that runs fast makes the work that it times look slow. */
int clock_gettime(clockid_t clock, struct timespec *time)
{
    static int (*real)(clockid_t, struct timespec *);
    if (!real)
        real = (int (*)(clockid_t, struct timespec *))dlsym(RTLD_NEXT, "clock_gettime");
    int result = real(clock, time);
    if (clock == CLOCK_REALTIME && is("clock_ahead"))
        time->tv_sec += 5;
    if (clock == CLOCK_THREAD_CPUTIME_ID && is("memory_slow")) {
        time->tv_sec = 10 * time->tv_sec + time->tv_nsec / 100000000;
        time->tv_nsec = 10 * (time->tv_nsec % 100000000);
    }
    return result;
}
