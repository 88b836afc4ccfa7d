#include "cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

/* A process can be moved while it runs, and more rarely its limits are changed. */
#define CHECK_NS (500 * RW_MS)
#define SEARCH_NS (5 * RW_SECOND)

/* Version 1 writes "no limit" as a number near 2^63. */
#define NO_LIMIT (1LL << 60)

static bool lists(const char *list, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = list; (at = strstr(at, name)); at++)
        if ((at == list || at[-1] == ',') && (at[length] == ',' || at[length] == '\0'))
            return true;
    return false;
}

static bool is_of(enum rw_hierarchy hierarchy, const char *controllers)
{
    return hierarchy == RW_CGROUP_UNIFIED
               ? *controllers == '\0'
               : lists(controllers, hierarchy == RW_CGROUP_CPU ? "cpu" : "memory");
}

static void note_mount(struct rw_cgroup *cgroup, const char *line)
{
    char root[1024], folder[1024], type[16], options[256];
    const char *rest = strstr(line, " - cgroup");
    if (!rest || sscanf(line, "%*s %*s %*s %1023s %1023s", root, folder) != 2 ||
        sscanf(rest, " - %15s %*s %255s", type, options) != 2)
        return;
    for (int hierarchy = 0; hierarchy < RW_HIERARCHIES; hierarchy++)
        if (!cgroup->mounts[hierarchy].root &&
            is_of(hierarchy, strcmp(type, "cgroup2") == 0 ? "" : options))
            cgroup->mounts[hierarchy] = (struct rw_cgroup_mount){
                rw_strdup(strcmp(root, "/") == 0 ? "" : root), rw_strdup(folder)};
}

static void read_mounts(struct rw_cgroup *cgroup, const char *proc)
{
    char *path = rw_format("%s/self/mountinfo", proc), *line = NULL;
    FILE *file = fopen(path, "re");
    for (size_t room = 0; file && getline(&line, &room, file) > 0;)
        note_mount(cgroup, line);
    if (file)
        fclose(file);
    free(line);
    free(path);
    cgroup->mounts_read = true;
}

/* The file's first number, or -1. `rest` gets the second. */
static int64_t read_limit(const char *folder, const char *name, int64_t *rest)
{
    char text[64], *end;
    rw_read_kernel_file(NULL, text, sizeof(text), "%s/%s", folder, name);
    int64_t limit = strtoll(text, &end, 10);
    if (rest)
        *rest = strtoll(end, NULL, 10);
    return limit > 0 && limit < NO_LIMIT ? limit : -1;
}

static uint64_t read_quota(const char *folder, enum rw_hierarchy hierarchy)
{
    int64_t period_us = 0;
    bool unified = hierarchy == RW_CGROUP_UNIFIED;
    int64_t quota_us = read_limit(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", &period_us);
    if (quota_us > 0 && !unified)
        period_us = read_limit(folder, "cpu.cfs_period_us", NULL);
    return quota_us > 0 && period_us > 0 ? (uint64_t)quota_us * 1000 / period_us : 0;
}

static bool tighten(uint64_t *limit, int64_t other)
{
    bool tighter = other > 0 && (!*limit || (uint64_t)other < *limit);
    if (tighter)
        *limit = other;
    return tighter;
}

/* Makes `total` follow the file at `path`, which it then owns. That may be NULL. */
static void follow(struct rw_cgroup_total *total, char *path)
{
    if (path && total->path && strcmp(path, total->path) == 0) {
        free(path);
        return;
    }
    rw_close_kept(&total->file, 1);
    free(total->path);
    *total = (struct rw_cgroup_total){.path = path, .last_ns = -1};
}

struct search {
    struct rw_cgroup *cgroup;
    size_t quotas;
    char *pressure; /* the file of the group with the tightest memory limit, or NULL */
};

static void look_in(struct search *search, const char *folder, enum rw_hierarchy hierarchy)
{
    struct rw_cgroup *cgroup = search->cgroup;
    uint64_t quota = hierarchy == RW_CGROUP_MEMORY ? 0 : read_quota(folder, hierarchy);
    tighten(&cgroup->quota_millicores, (int64_t)quota);
    if (quota && search->quotas < RW_MAX_QUOTAS)
        follow(&cgroup->throttled[search->quotas++], rw_format("%s/cpu.stat", folder));

    uint64_t *limit = &cgroup->memory_limit_kib;
    if (hierarchy == RW_CGROUP_MEMORY)
        tighten(limit, read_limit(folder, "memory.limit_in_bytes", NULL) / 1024);
    if (hierarchy != RW_CGROUP_UNIFIED)
        return;
    bool tightest = tighten(limit, read_limit(folder, "memory.max", NULL) / 1024);
    if (tighten(limit, read_limit(folder, "memory.high", NULL) / 1024) || tightest) {
        free(search->pressure);
        search->pressure = rw_format("%s/memory.pressure", folder);
    }
}

/* Looks in the group and in all above it that this mount shows. */
static void climb(struct search *search, enum rw_hierarchy hierarchy, const char *group)
{
    const struct rw_cgroup_mount *mount = &search->cgroup->mounts[hierarchy];
    size_t hidden = mount->root ? strlen(mount->root) : 0;
    if (!mount->root || strncmp(group, mount->root, hidden) != 0 ||
        (group[hidden] && group[hidden] != '/') || strstr(group, "/.."))
        return;
    char *folder = rw_format("%s%s", mount->folder, strcmp(group, "/") ? group + hidden : "");
    for (char *end = folder + strlen(folder); end && end >= folder + strlen(mount->folder);
         end = strrchr(folder, '/')) {
        *end = '\0';
        look_in(search, folder, hierarchy);
    }
    free(folder);
}

static void find_limits(struct rw_cgroup *cgroup, const char *proc, int pid, int64_t now_ns)
{
    char text[2 * PATH_MAX], *rest = text;
    rw_read_kernel_file(&cgroup->membership, text, sizeof(text), "%s/%d/cgroup", proc, pid);
    uint64_t groups = rw_mix_text(0, text);
    if (groups == cgroup->groups && now_ns < cgroup->search_due_ns)
        return;
    cgroup->groups = groups;
    cgroup->search_due_ns = now_ns + SEARCH_NS;
    cgroup->quota_millicores = cgroup->memory_limit_kib = 0;
    struct search search = {.cgroup = cgroup};
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        for (int hierarchy = 0; line && hierarchy < RW_HIERARCHIES; hierarchy++)
            if (is_of(hierarchy, controllers))
                climb(&search, hierarchy, line);
    }
    while (search.quotas < RW_MAX_QUOTAS)
        follow(&cgroup->throttled[search.quotas++], NULL);
    follow(&cgroup->memory_stall, search.pressure);
}

static int64_t throttled_ns(const char *stat)
{
    int64_t us = rw_labelled(stat, "throttled_usec ");
    return us >= 0 && us < INT64_MAX / RW_US ? us * RW_US : rw_labelled(stat, "throttled_time ");
}

static void add_growth(struct rw_cgroup_total *total, int64_t (*parse)(const char *),
                       struct rw_figures *totals, enum rw_figure which)
{
    char text[1024];
    if (!total->path || !rw_read_kernel_file(&total->file, text, sizeof(text), "%s", total->path))
        return;
    int64_t ns = parse(text);
    if (ns >= 0)
        rw_add_figure(totals, which, total->last_ns < 0 ? 0 : rw_max(0, ns - total->last_ns));
    total->last_ns = ns;
}

void rw_cgroup_sample(struct rw_cgroup *cgroup, const char *proc, int pid, int64_t now_ns,
                      struct rw_figures *totals)
{
    if (!cgroup->mounts_read)
        read_mounts(cgroup, proc);
    if (now_ns >= cgroup->check_due_ns) {
        find_limits(cgroup, proc, pid, now_ns);
        cgroup->check_due_ns = now_ns + CHECK_NS;
    }
    for (size_t i = 0; i < RW_MAX_QUOTAS; i++)
        add_growth(&cgroup->throttled[i], throttled_ns, totals, RW_THROTTLED_NS);
    add_growth(&cgroup->memory_stall, rw_stall_ns, totals, RW_GROUP_MEMORY_STALL_NS);
}

void rw_cgroup_clear(struct rw_cgroup *cgroup)
{
    for (size_t i = 0; i < RW_MAX_QUOTAS; i++)
        follow(&cgroup->throttled[i], NULL);
    follow(&cgroup->memory_stall, NULL);
    rw_close_kept(&cgroup->membership, 1);
    for (int hierarchy = 0; hierarchy < RW_HIERARCHIES; hierarchy++) {
        free(cgroup->mounts[hierarchy].root);
        free(cgroup->mounts[hierarchy].folder);
    }
    *cgroup = (struct rw_cgroup){0};
}
