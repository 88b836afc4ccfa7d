#include "hardware_counters.h"

#include "kernel_files.h"

#include <dirent.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A spell lasts from one sample to the next, and one in this many does. In a virtual machine,
 * running counters make each context switch dearer. The first spell comes last, when a job that
 * counts from its start has begun to. */
#define SPELL_EVERY 5

/* Descriptors that are looked at before the first spell, and before each later one. */
#define FIRST_SEARCH 4096
#define LATER_SEARCH 64

const struct rw_counter_event rw_hardware_events[RW_COUNTERS] = {
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES},
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS},
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES},
    {PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES}};

/* Also true if that cannot be told. */
static bool counts_itself(struct rw_counters *counters, int pid)
{
    char path[32], target[32];
    snprintf(path, sizeof(path), "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    if (!folder)
        return true;
    seekdir(folder, counters->next_entry);
    struct dirent *entry = NULL;
    bool found = false;
    for (int left = counters->count ? LATER_SEARCH : FIRST_SEARCH;
         !found && left > 0 && (entry = readdir(folder)); left--) {
        ssize_t length = readlinkat(dirfd(folder), entry->d_name, target, sizeof(target) - 1);
        target[length > 0 ? length : 0] = '\0';
        found = strcmp(target, "anon_inode:[perf_event]") == 0;
    }
    counters->next_entry = entry ? telldir(folder) : 0;
    closedir(folder);
    return found;
}

static void open_group(struct rw_counters *counters, const struct rw_counter_event *events,
                       int thread_id)
{
    for (int i = 0; i < RW_COUNTERS; i++) {
        struct perf_event_attr event = {.type = events[i].type,
                                        .size = sizeof(event),
                                        .config = events[i].config,
                                        .read_format = PERF_FORMAT_GROUP |
                                                       PERF_FORMAT_TOTAL_TIME_ENABLED |
                                                       PERF_FORMAT_TOTAL_TIME_RUNNING,
                                        .disabled = counters->count == 0,
                                        .exclude_kernel = 1, /* which needs no privilege */
                                        .exclude_hv = 1};
        int fd = (int)syscall(SYS_perf_event_open, &event, thread_id, -1,
                              counters->count ? counters->fds[0] : -1, PERF_FLAG_FD_CLOEXEC);
        if (fd >= 0 && !rw_may_keep(fd)) {
            close(fd);
        } else if (fd >= 0) {
            counters->figures[counters->count] = RW_CYCLES + i;
            counters->fds[counters->count++] = fd;
        }
    }
}

static bool begin_spell(struct rw_counters *counters, const struct rw_counter_event *events,
                        int pid, int thread_id)
{
    if (counts_itself(counters, pid))
        return false;
    if (!counters->count)
        open_group(counters, events, thread_id);
    return counters->count && ioctl(counters->fds[0], PERF_EVENT_IOC_ENABLE, 0) == 0;
}

static bool end_spell(const struct rw_counters *counters, struct rw_figures *totals)
{
    struct {
        uint64_t count;
        uint64_t enabled_ns;
        uint64_t running_ns;
        uint64_t values[RW_COUNTERS];
    } group = {0};
    if (ioctl(counters->fds[0], PERF_EVENT_IOC_DISABLE, 0) < 0 ||
        read(counters->fds[0], &group, sizeof(group)) <= 0 || group.count != counters->count)
        return false;
    if (group.running_ns > 0)
        rw_set_figure(totals, RW_COUNTED_NS, group.running_ns);
    /* Some hypervisors offer counters that never move. */
    for (size_t i = 0; i < counters->count; i++)
        if (group.values[i] > 0)
            rw_set_figure(totals, counters->figures[i], group.values[i]);
    /* Having to take turns shows a user outside the process, such as `perf stat`. */
    return group.running_ns >= group.enabled_ns;
}

void rw_counters_sample(struct rw_counters *counters, const struct rw_counter_event *events,
                        int pid, int thread_id, struct rw_figures *totals)
{
    if (counters->given_up)
        return;
    uint64_t phase = ++counters->calls % SPELL_EVERY;
    if ((phase == SPELL_EVERY - 1 && !begin_spell(counters, events, pid, thread_id)) ||
        (phase == 0 && !end_spell(counters, totals)))
        rw_counters_stop(counters);
}

void rw_counters_stop(struct rw_counters *counters)
{
    while (counters->count)
        close(counters->fds[--counters->count]);
    counters->given_up = true;
}
