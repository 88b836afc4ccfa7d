#include "usage.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Leaves `text` empty if the file cannot be read. */
static void read_file(int pid, const char *name, char *text, size_t room)
{
    char path[96];
    snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, room - 1);
    if (fd >= 0)
        close(fd);
    text[length > 0 ? length : 0] = '\0';
}

static void add_thread(int pid, int thread_id, int64_t *cpu_ns, int64_t *run_queue_ns)
{
    char name[48], text[96], *rest;
    if (!thread_id)
        return;
    snprintf(name, sizeof(name), "task/%d/schedstat", thread_id);
    read_file(pid, name, text, sizeof(text));
    *cpu_ns += strtoll(text, &rest, 10);
    *run_queue_ns += strtoll(rest, NULL, 10);
}

static uint64_t status_field(const char *status, const char *label)
{
    const char *line = strstr(status, label);
    return line ? strtoull(line + strlen(label), NULL, 10) : 0;
}

static void add_memory(int pid, Rw__Usage *usage)
{
    char status[4096];
    read_file(pid, "status", status, sizeof(status));
    usage->resident_kib = status_field(status, "\nVmRSS:");
    usage->peak_resident_kib = status_field(status, "\nVmHWM:");
    usage->heap_kib = status_field(status, "\nRssAnon:");
    usage->stack_kib = status_field(status, "\nVmStk:");
}

int64_t rw_process_start_ns(int pid)
{
    enum {
        FIELDS_AFTER_NAME = 20
    };
    char text[1024];
    read_file(pid, "stat", text, sizeof(text));
    const char *field = strrchr(text, ')');
    for (int i = 0; field && i < FIELDS_AFTER_NAME; i++)
        field = strchr(field + 1, ' ');
    if (!field)
        return 0;
    int64_t since_boot_ns = strtoll(field, NULL, 10) * (RW_SECOND / sysconf(_SC_CLK_TCK));
    return rw_max(0, rw_monotonic_ns() - (rw_clock_ns(CLOCK_BOOTTIME) - since_boot_ns));
}

Rw__Usage *rw_usage_sample(struct rw_usage_sampler *sampler, int pid, const int *thread_ids,
                           size_t count, struct rw_arena *arena)
{
    sampler->samples++;
    clockid_t process_clock;
    if (count == 0 || clock_getcpuclockid(pid, &process_clock) != 0)
        return NULL;
    Rw__Usage usage = RW__USAGE__INIT;
    add_thread(pid, thread_ids[0], &usage.thread_cpu_ns, &usage.thread_run_queue_ns);
    usage.time_ns = rw_monotonic_ns();
    usage.process_cpu_ns = rw_clock_ns(process_clock);
    for (size_t i = 1; i < count; i++)
        add_thread(pid, thread_ids[i], &usage.other_callers_cpu_ns,
                   &usage.other_callers_run_queue_ns);
    if (usage.thread_cpu_ns == 0 || usage.process_cpu_ns == 0)
        return NULL;
    add_memory(pid, &usage);
    return rw_arena_copy(arena, &usage, sizeof(usage));
}

void rw_usage_clear(struct rw_usage_sampler *sampler)
{
    sampler->samples = 0;
}

void rw_usage_glance(struct rw_usage_sampler *sampler, int64_t now_ns)
{
    (void)sampler;
    (void)now_ns;
}
