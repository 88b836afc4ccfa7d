/* A large simulated job, as its node agents would report it. Each host has one tensor group, eight
 * hosts in a row are a pipeline, and the pipelines are replicas. A step takes about a second and
 * has about 200 events on each rank. It is made a step at a time, so its memory does not follow its
 * length. Job time is in nanoseconds from its start. */
#ifndef RW_BENCH_CLUSTER_H
#define RW_BENCH_CLUSTER_H

#include "alloc.h"
#include "wire.pb-c.h"

#include <stdbool.h>

#define CLUSTER_SHARDS 8
#define CLUSTER_STAGES 8
#define CLUSTER_REPLICA (CLUSTER_SHARDS * CLUSTER_STAGES)

/* What is planted. */
struct cluster_faults {
    int straggler; /* a rank that works 20% longer */
    int slow_host; /* whose transfers take 8 times as long; nothing in its samples says so */
    int diverged;  /* a rank whose weights part from its replicas' */
};

struct cluster *cluster_create(int ranks, int steps, uint64_t seed);
void cluster_destroy(struct cluster *cluster);

int cluster_hosts(const struct cluster *cluster);
struct cluster_faults cluster_faults(const struct cluster *cluster);

/* The host's clock, which has its own offset and drift. */
int64_t cluster_host_ns(int host, int64_t job_ns);

struct cluster_batch {
    int host;
    uint64_t number;
    int64_t job_ns;
    bool last;
    ProtobufCBinaryData body;
};

/* The next batch by time, with its body in `arena`. False after the last. */
bool cluster_next(struct cluster *cluster, struct cluster_batch *batch, struct rw_arena *arena);

#endif
