#include "task.h"

#include "bounds.h"

#include <stdio.h>
#include <string.h>

#define STAT_BYTES 1024
#define STATUS_BYTES 8192

static bool read_part(struct rw_task task, enum rw_task_file file, char *text, size_t room)
{
    static const char *const names[RW_TASK_FILES] = {"schedstat", "stat", "status", "io", "wchan"};
    struct rw_kept_file *kept = task.files ? &task.files[file] : NULL;
    return task.id ? rw_read_kernel_file(kept, text, room, "/proc/%d/task/%d/%s", task.pid, task.id,
                                         names[file])
                   : rw_read_kernel_file(kept, text, room, "/proc/%d/%s", task.pid, names[file]);
}

bool rw_task_times(struct rw_task task, struct rw_figures *figures)
{
    char text[96], *rest;
    if (!read_part(task, RW_TASK_SCHEDSTAT, text, sizeof(text)))
        return false;
    rw_add_figure(figures, RW_CPU_NS, strtoull(text, &rest, 10));
    rw_add_figure(figures, RW_QUEUE_NS, strtoull(rest, NULL, 10));
    return true;
}

static void take_stat(const char *stat, struct rw_figures *figures)
{
    if (rw_stat_number(stat, RW_STAT_KERNEL_TICKS) < 0)
        return;
    rw_set_figure(figures, RW_MINOR_FAULTS, rw_stat_number(stat, RW_STAT_MINOR_FAULTS));
    rw_set_figure(figures, RW_MAJOR_FAULTS, rw_stat_number(stat, RW_STAT_MAJOR_FAULTS));
    rw_set_figure(figures, RW_KERNEL_NS, rw_stat_number(stat, RW_STAT_KERNEL_TICKS) * rw_tick_ns());
}

static void add_io(struct rw_task task, struct rw_figures *figures)
{
    char text[512];
    if (!read_part(task, RW_TASK_IO, text, sizeof(text)))
        return;
    rw_take_labelled(figures, RW_READ_BYTES, text, "rchar:", 1);
    rw_take_labelled(figures, RW_WRITTEN_BYTES, text, "wchar:", 1);
    rw_take_labelled(figures, RW_STORAGE_READ_BYTES, text, "read_bytes:", 1);
    rw_take_labelled(figures, RW_STORAGE_WRITTEN_BYTES, text, "write_bytes:", 1);
    int64_t reads = rw_labelled(text, "syscr:"), writes = rw_labelled(text, "syscw:");
    if (reads >= 0 && writes >= 0)
        rw_set_figure(figures, RW_IO_CALLS, reads + writes);
}

static char *list_cores(const struct rw_cores *cores, uint32_t count, struct rw_arena *arena)
{
    enum {
        LONGEST_RUN = sizeof(",8190-8191,...")
    };
    char text[RW_MAX_TEXT_BYTES] = "";
    size_t length = 0;
    for (int core = 0; count > 0; core++) {
        if (!rw_has_core(cores, core))
            continue;
        if (length + LONGEST_RUN > sizeof(text)) {
            snprintf(text + length, sizeof(text) - length, ",...");
            break;
        }
        int first = core;
        for (count--; count > 0 && rw_has_core(cores, core + 1); count--)
            core++;
        length += snprintf(text + length, sizeof(text) - length, "%s%d", length ? "," : "", first);
        if (core > first)
            length += snprintf(text + length, sizeof(text) - length, "-%d", core);
    }
    return rw_arena_text(arena, text);
}

static void take_sizes(const char *status, Rw__Usage *usage)
{
    usage->resident_kib = rw_max(0, rw_labelled(status, "VmRSS:"));
    usage->peak_resident_kib = rw_max(0, rw_labelled(status, "VmHWM:"));
    usage->heap_kib = rw_max(0, rw_labelled(status, "RssAnon:"));
    usage->stack_kib = rw_max(0, rw_labelled(status, "VmStk:"));
    if (usage->detail)
        usage->detail->swapped_kib = rw_max(0, rw_labelled(status, "VmSwap:"));
}

void rw_task_sizes(struct rw_task task, Rw__Usage *memory)
{
    char status[STATUS_BYTES];
    read_part(task, RW_TASK_STATUS, status, sizeof(status));
    take_sizes(status, memory);
}

Rw__ThreadSample *rw_task_thread(struct rw_task task, struct rw_figures *figures, Rw__Usage *memory,
                                 struct rw_arena *arena)
{
    char text[STATUS_BYTES];
    Rw__ThreadSample thread = RW__THREAD_SAMPLE__INIT;
    thread.id = task.id;
    read_part(task, RW_TASK_STAT, text, sizeof(text));
    thread.name = rw_stat_name(text, arena);
    take_stat(text, figures);
    /* A kernel that does not account for delays shows 0. */
    int64_t delay_ticks = rw_stat_number(text, RW_STAT_DISK_DELAY_TICKS);
    if (delay_ticks > 0)
        rw_set_figure(figures, RW_DISK_DELAY_NS, delay_ticks * rw_tick_ns());

    read_part(task, RW_TASK_STATUS, text, sizeof(text));
    rw_take_labelled(figures, RW_SLEEPS, text, "voluntary_ctxt_switches:", 1);
    rw_take_labelled(figures, RW_PREEMPTIONS, text, "nonvoluntary_ctxt_switches:", 1);
    if (memory)
        take_sizes(text, memory);
    add_io(task, figures);

    struct rw_cores cores;
    thread.core_count = rw_read_cores(task.id, &cores);
    thread.cores = list_cores(&cores, thread.core_count, arena);
    return rw_arena_copy(arena, &thread, sizeof(thread));
}

uint32_t rw_task_process(struct rw_task task, struct rw_figures *figures)
{
    char stat[STAT_BYTES];
    read_part(task, RW_TASK_STAT, stat, sizeof(stat));
    take_stat(stat, figures);
    add_io(task, figures);
    return rw_max(0, rw_stat_number(stat, RW_STAT_THREADS));
}

static bool has_any(const char *text, const char *const *parts)
{
    while (*parts && !strstr(text, *parts))
        parts++;
    return *parts != NULL;
}

/* File systems have too many functions to list, so a sleep that no signal ends is taken for one of
 * theirs unless it is known to be something else. FUSE alone sleeps in the ordinary way. */
enum rw_figure rw_sort_wait(char state, const char *function)
{
    static const char *const fuse[] = {"request_wait_answer", "fuse_", NULL};
    static const char *const memory[] = {"swap",   "reclaim",   "compact",     "mem_cgroup",
                                         "shrink", "migration", "alloc_pages", NULL};
    static const char *const others[] = {"rwsem", "mutex", "kernel_clone", "fork",   "refrigerator",
                                         "freez", "rcu",   "mmap",         "msleep", "os_acquire",
                                         "nv_",   "uvm_",  "dma_fence",    "mlx",    NULL};
    if (state == 'S')
        return has_any(function, fuse) ? RW_STORAGE_GLANCES : RW_GLANCES;
    if (state != 'D' && state != 'I')
        return RW_GLANCES;
    if (has_any(function, memory))
        return RW_MEMORY_GLANCES;
    return has_any(function, others) ? RW_GLANCES : RW_STORAGE_GLANCES;
}

bool rw_task_glance(struct rw_task task, struct rw_figures *figures)
{
    char stat[STAT_BYTES], function[128] = "";
    read_part(task, RW_TASK_STAT, stat, sizeof(stat));
    const char *state = rw_stat_text(stat, RW_STAT_STATE);
    if (!state)
        return false;
    if (*state != 'R')
        read_part(task, RW_TASK_WCHAN, function, sizeof(function));
    enum rw_figure wait = rw_sort_wait(*state, function);
    rw_add_figure(figures, RW_GLANCES, 1);
    rw_add_figure(figures, RW_STORAGE_GLANCES, wait == RW_STORAGE_GLANCES);
    rw_add_figure(figures, RW_MEMORY_GLANCES, wait == RW_MEMORY_GLANCES);
    return wait != RW_GLANCES;
}
