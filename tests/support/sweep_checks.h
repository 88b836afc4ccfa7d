/* What the tests of a sweep share. Each test makes `cluster` anew with hosts(). */
#ifndef RW_TEST_SWEEP_CHECKS_H
#define RW_TEST_SWEEP_CHECKS_H

#include "findings.h"
#include "swept_cluster.h"

#include <stdio.h>

static struct fake_cluster cluster;

static inline struct fake_host *hosts(size_t count)
{
    uint64_t seed = cluster.seed;
    fake_cluster_clear(&cluster);
    fake_cluster_init(&cluster, count);
    cluster.seed = seed;
    return cluster.hosts;
}

/* `wanted` is the verdict, or else the hosts' findings, as in "node1:disk node3:clock". */
static inline const Rw__Report *sweep_finds(const char *wanted)
{
    const Rw__Report *report = fake_cluster_sweep(&cluster);
    char found[256] = "";
    for (size_t i = 0; i < report->n_hosts; i++)
        for (size_t j = 0; j < report->hosts[i]->probes->n_causes; j++)
            snprintf(found + strlen(found), sizeof(found) - strlen(found), "%s%s:%s",
                     *found ? " " : "", report->hosts[i]->name,
                     report->hosts[i]->probes->causes[j]);
    if (strcmp(*found ? found : report->verdict, wanted) != 0)
        fail_msg("of %zu hosts, wanted %s: %s", cluster.count, wanted, report->summary);
    return report;
}

static inline const char *gap_of(const Rw__Report *report, const char *kind)
{
    for (size_t i = 0; i < report->n_gaps; i++)
        if (strcmp(report->gaps[i]->kind, kind) == 0)
            return report->gaps[i]->description;
    return NULL;
}

#endif
