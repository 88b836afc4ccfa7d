#include "rivals.h"

#include "kernel_files.h"

#include <dirent.h>
#include <string.h>
#include <unistd.h>

/* A search reads every process's CPU clock. It takes this share of a core at most. */
#define ONE_IN 500
#define SEARCH_NS (500 * RW_MS)
#define MAX_PROCESSES 32768

/* Only processes that use this much of a core are looked at further, and only so many. */
#define LEAST_PERCENT 5
#define MAX_RIVALS 64

struct rw_process_use {
    int pid;
    int64_t cpu_ns;
};

static int compare_pids(const void *left, const void *right)
{
    return ((const struct rw_process_use *)left)->pid - ((const struct rw_process_use *)right)->pid;
}

static void list_processes(struct rw_rivals *rivals)
{
    DIR *folder = opendir("/proc");
    for (struct dirent *entry;
         folder && rivals->uses.count < MAX_PROCESSES && (entry = readdir(folder));) {
        int pid = (int)strtol(entry->d_name, NULL, 10);
        clockid_t clock;
        if (pid > 0 && clock_getcpuclockid(pid, &clock) == 0)
            RW_PUSH(rivals->uses, (struct rw_process_use){pid, rw_clock_ns(clock)});
    }
    if (folder)
        closedir(folder);
    if (rivals->uses.count)
        qsort(rivals->uses.items, rivals->uses.count, sizeof(struct rw_process_use), compare_pids);
}

static bool is_ours(const Rw__BatchBody *body, int pid)
{
    for (size_t i = 0; i < body->n_processes; i++)
        if (body->processes[i]->pid == pid)
            return true;
    return pid == getpid();
}

/* Gives it to each rank that may run where it last ran, and has no busier rival. */
static void offer(Rw__Rival rival, Rw__BatchBody *body, struct rw_arena *arena)
{
    char stat[1024];
    if (!rw_read_kernel_file(NULL, stat, sizeof(stat), "/proc/%d/stat", rival.pid))
        return;
    rival.name = rw_stat_name(stat, arena);
    int64_t core = rw_stat_number(stat, RW_STAT_CORE);
    for (size_t i = 0; i < body->n_processes; i++) {
        const Rw__Usage *usage = body->processes[i]->usage;
        Rw__UsageDetail *detail = usage ? usage->detail : NULL;
        struct rw_cores cores;
        if (detail && (!detail->rival || detail->rival->cpu_percent < rival.cpu_percent) &&
            rw_read_cores(detail->caller->id, &cores) && rw_has_core(&cores, core))
            detail->rival = rw_arena_copy(arena, &rival, sizeof(rival));
    }
}

void rw_rivals_attach(struct rw_rivals *rivals, Rw__BatchBody *body, int64_t now_ns,
                      struct rw_arena *arena)
{
    if (now_ns < rivals->due_ns)
        return;
    int64_t began_ns = rw_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    struct rw_rivals old = *rivals;
    *rivals = (struct rw_rivals){.searched_ns = now_ns};
    list_processes(rivals);
    for (size_t i = 0, found = 0; old.uses.count && i < rivals->uses.count && found < MAX_RIVALS;
         i++) {
        const struct rw_process_use *use = &rivals->uses.items[i];
        const struct rw_process_use *before =
            bsearch(use, old.uses.items, old.uses.count, sizeof(*use), compare_pids);
        int64_t used_ns = use->cpu_ns - (before ? before->cpu_ns : 0);
        Rw__Rival rival = RW__RIVAL__INIT;
        rival.pid = use->pid;
        rival.cpu_percent = rw_max(0, used_ns / ((now_ns - old.searched_ns) / 100));
        if (rival.cpu_percent >= LEAST_PERCENT && !is_ours(body, use->pid)) {
            offer(rival, body, arena);
            found++;
        }
    }
    free(old.uses.items);
    int64_t cost_ns = rw_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;
    rivals->due_ns = now_ns + rw_max(SEARCH_NS, ONE_IN * cost_ns);
}
