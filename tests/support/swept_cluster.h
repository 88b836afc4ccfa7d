/* A simulated cluster whose probes answer a real sweep. Its hosts are node0, node1 and so on. */
#ifndef RW_TEST_SWEPT_CLUSTER_H
#define RW_TEST_SWEPT_CLUSTER_H

#include "sweep.h"

struct fake_host {
    double shares[RW_MEASURE_COUNT]; /* of a sound host's speed */
    double past_shares[RW_MEASURE_COUNT];
    enum rw_outcome outcomes[RW_TASK_COUNT];
    int bad_tries; /* the shares and outcomes hold only for so many of each task; 0 for all */
    const char *model;
    int machine;
    int gpus;
    bool busy;
    int64_t starved_ns; /* each task takes this much longer, with a little CPU time */
    int64_t clock_ns;
    int64_t starts_ns;  /* -1 for never */
    int64_t freezes_ns; /* these three are 0 for never */
    int64_t thaws_ns;
    int64_t signalled_ns;
    double fast_gb_s; /* of its ib0, if it has one; below 0 if that is down */
    double rdma_gb_s;
};

struct fake_cluster {
    size_t count;
    struct fake_host *hosts;
    uint64_t seed;
    double bursts; /* the share of readings that other work spoils */
    bool has_past;
    int64_t launcher_ends_ns;
    const char *const *output; /* the launcher's; ends with NULL */
    struct rw_sweep_config config;

    struct rw_draft draft;
    bool made;
    int64_t took_ns;
    int overlaps; /* orders that began on a machine where another was at work */
};

/* All are sound, alike, and on a machine of their own. */
void fake_cluster_init(struct fake_cluster *cluster, size_t count);
const Rw__Report *fake_cluster_sweep(struct fake_cluster *cluster);
void fake_cluster_clear(struct fake_cluster *cluster);

#endif
