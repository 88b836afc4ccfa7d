/* Made-up jobs and sweeps, which go through a real history in a folder of their own. Hosts are
 * named node0, node1 and so on. */
#ifndef RW_TEST_FLEET_JOBS_H
#define RW_TEST_FLEET_JOBS_H

#include "fleet.h"

#define FLEET_EPOCH_S 1700000000
#define FLEET_STEPS 1000
#define FLEET_JOB_S 3600

struct fleet {
    char state[64];
    int64_t now_unix_s; /* each report that is stored adds a minute */
    struct rw_draft next;
    struct rw_draft told;
};

void fleet_create(struct fleet *fleet);
void fleet_destroy(struct fleet *fleet);

/* Adds a launch to the next report: `per_host` ranks on each of these hosts in turn. */
void fleet_launch(struct fleet *fleet, const int *hosts, int count, int per_host, int workload);

/* Adds to that launch a finding that costs a fifth of its time. `rank` is -1 for none. */
Rw__Finding *fleet_fault(struct fleet *fleet, const char *kind, const char *cause, int rank);

/* Gives that launch a collective of this size in each step. */
void fleet_traffic(struct fleet *fleet, uint64_t bytes);

/* Gives that launch's ranks GPUs, and one of them the advice `kind`, unless that is NULL. */
void fleet_gpus(struct fleet *fleet, const char *kind, int rank);

/* Makes the next report a sweep of the first hosts, of which `failed` fails unless it is -1. */
void fleet_sweep(struct fleet *fleet, int count, int failed, const char *cause);

/* Stores the next report. These two abort on an error. */
void fleet_store(struct fleet *fleet);

/* The report on all so far, which lasts until the next. */
const Rw__Report *fleet_judge(struct fleet *fleet);

/* NULL if the report has no such host. */
const Rw__HostHistory *fleet_host(const Rw__Report *report, int host);

#endif
