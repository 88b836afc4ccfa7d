/* The limits that control groups, of version 1 or 2, put on a process, and what they cost it. */
#ifndef RW_CGROUP_H
#define RW_CGROUP_H

#include "kernel_files.h"

/* A quota of any group above the process's own holds it back too. This many are followed. */
#define RW_MAX_QUOTAS 4

enum rw_hierarchy {
    RW_CGROUP_CPU, /* these two are of version 1 */
    RW_CGROUP_MEMORY,
    RW_CGROUP_UNIFIED,
    RW_HIERARCHIES
};

/* A file with a total that grows. */
struct rw_cgroup_total {
    char *path; /* NULL for none */
    struct rw_kept_file file;
    int64_t last_ns;
};

/* All zeros is a new one. */
struct rw_cgroup {
    bool mounts_read;
    struct rw_cgroup_mount {
        char *root; /* the group that is at `folder`; both NULL if it is not mounted */
        char *folder;
    } mounts[RW_HIERARCHIES];
    struct rw_kept_file membership;
    uint64_t groups; /* a hash of that file */
    int64_t check_due_ns;
    int64_t search_due_ns;
    uint64_t quota_millicores; /* the tightest, or 0; so is the next */
    uint64_t memory_limit_kib;
    struct rw_cgroup_total throttled[RW_MAX_QUOTAS];
    struct rw_cgroup_total memory_stall;
};

/* Adds what has come since the last call to `totals`. `proc` is where /proc is. */
void rw_cgroup_sample(struct rw_cgroup *cgroup, const char *proc, int pid, int64_t now_ns,
                      struct rw_figures *totals);
void rw_cgroup_clear(struct rw_cgroup *cgroup);

#endif
