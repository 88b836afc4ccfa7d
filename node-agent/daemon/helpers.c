#include "helpers.h"

#include <dirent.h>
#include <stdio.h>

#define MAX_HELPERS 1024

/* At a time. New threads count as busy. */
#define IDLE_VISITS 2
#define BUSY_VISITS 6

/* A thread is busy if it wanted a core for this share of the time between two visits. */
#define BUSY_ONE_IN 50

/* The busiest few are described in full, in turn. */
#define DESCRIBED 7

/* Some jobs start and end threads all the time. */
#define RELIST_NS RW_SECOND

struct rw_helper {
    int id;
    bool busy;
    int64_t visited_ns;
    uint64_t cpu_ns;
    uint64_t queue_ns;
};

static int compare_ids(const void *left, const void *right)
{
    return ((const struct rw_helper *)left)->id - ((const struct rw_helper *)right)->id;
}

static void list_threads(struct rw_helpers *helpers, int pid, int first_caller)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    DIR *folder = opendir(path);
    if (!folder)
        return;
    struct rw_helper *old = helpers->list.items;
    size_t old_count = helpers->list.count;
    helpers->list = (__typeof__(helpers->list)){0};
    for (struct dirent *entry; helpers->list.count < MAX_HELPERS && (entry = readdir(folder));) {
        struct rw_helper new = {.id = (int)strtol(entry->d_name, NULL, 10), .busy = true};
        const struct rw_helper *known =
            old_count ? bsearch(&new, old, old_count, sizeof(new), compare_ids) : NULL;
        if (new.id > 0 && new.id != first_caller)
            RW_PUSH(helpers->list, known ? *known : new);
    }
    closedir(folder);
    free(old);
    if (helpers->list.count)
        qsort(helpers->list.items, helpers->list.count, sizeof(*old), compare_ids);
}

static bool is_among(int id, const int *ids, size_t count)
{
    while (count > 0 && ids[count - 1] != id)
        count--;
    return count > 0;
}

/* Returns its time in the run queue since the last visit. What came before the first is left out,
 * as it would seem to have come at once. */
static uint64_t visit(struct rw_helpers *helpers, struct rw_helper *helper, int pid, int64_t now_ns)
{
    struct rw_figures now = {0};
    if (!rw_task_times((struct rw_task){pid, helper->id, NULL}, &now) ||
        now.of[RW_CPU_NS] < helper->cpu_ns || now.of[RW_QUEUE_NS] < helper->queue_ns) {
        *helper = (struct rw_helper){.id = helper->id};
        helpers->stale = true;
        return 0;
    }
    uint64_t queued_ns = now.of[RW_QUEUE_NS] - helper->queue_ns;
    uint64_t wanted_ns = now.of[RW_CPU_NS] - helper->cpu_ns + queued_ns;
    int64_t since_ns = helper->visited_ns ? now_ns - helper->visited_ns : RW_SECOND;
    queued_ns = helper->visited_ns ? queued_ns : 0;
    *helper = (struct rw_helper){helper->id, wanted_ns > (uint64_t)since_ns / BUSY_ONE_IN, now_ns,
                                 now.of[RW_CPU_NS], now.of[RW_QUEUE_NS]};
    return queued_ns;
}

/* The one that has used the most CPU time but for `place` others, or NULL. */
static const struct rw_helper *by_use(const struct rw_helpers *helpers, size_t place)
{
    const struct rw_helper *found = NULL;
    uint64_t below_ns = UINT64_MAX;
    for (size_t round = 0; round <= place; round++) {
        found = NULL;
        for (size_t i = 0; i < helpers->list.count; i++) {
            const struct rw_helper *helper = &helpers->list.items[i];
            if (helper->cpu_ns < below_ns && helper->cpu_ns > (found ? found->cpu_ns : 0))
                found = helper;
        }
        below_ns = found ? found->cpu_ns : 0;
    }
    return found;
}

Rw__ThreadSample *rw_helpers_describe(struct rw_helpers *helpers, int pid, struct rw_arena *arena)
{
    const struct rw_helper *helper = by_use(helpers, helpers->turn++ % DESCRIBED);
    if (!helper) {
        helper = by_use(helpers, 0);
        helpers->turn = 1;
    }
    struct rw_task task = {pid, helper ? helper->id : 0, NULL};
    struct rw_figures figures = {0};
    if (!helper || !rw_task_times(task, &figures))
        return NULL;
    Rw__ThreadSample *thread = rw_task_thread(task, &figures, NULL, arena);
    thread->figures = rw_figures_pack(&figures, arena);
    return thread;
}

void rw_helpers_visit(struct rw_helpers *helpers, int pid, uint32_t threads, const int *callers,
                      size_t caller_count, int64_t now_ns)
{
    if ((helpers->stale || threads != helpers->listed_threads) &&
        now_ns - helpers->listed_ns >= RELIST_NS) {
        list_threads(helpers, pid, callers[0]);
        helpers->listed_ns = now_ns;
        helpers->listed_threads = threads;
        helpers->stale = false;
    }
    for (int busy = 0; busy < 2; busy++) {
        size_t visits = 0;
        for (size_t i = 0; i < helpers->list.count && visits < (busy ? BUSY_VISITS : IDLE_VISITS);
             i++) {
            struct rw_helper *helper =
                &helpers->list.items[helpers->next[busy]++ % helpers->list.count];
            if (helper->busy != busy || helper->visited_ns == now_ns)
                continue;
            visits++;
            uint64_t queued_ns = visit(helpers, helper, pid, now_ns);
            helpers->queue_ns += is_among(helper->id, callers, caller_count) ? 0 : queued_ns;
        }
    }
}
