/* What the history keeps of one launch of a job, or of a sweep. */
#ifndef RW_DIGEST_H
#define RW_DIGEST_H

#include "draft.h"
#include "map.h"

/* Faults that are advice in a job's report, and no findings. */
#define RW_GPU_THROTTLED "throttled"
#define RW_ECC_ERRORS "ecc_errors"

/* Beside its figures, a sweep's list has digests of what was measured, and a 1 under each figure's
 * name with RW_UNSURE before it if that was busy or low. Older rows have none of these. */
#define RW_INTERFACE_ID "interface_id"
#define RW_NETWORK_ID "network_id"
#define RW_FOLDER_ID "folder_id"
#define RW_UNSURE "unsure_"

struct rw_digest_host {
    const char *name;
    RW_VECTOR(int32_t) ranks;
    bool gpus;
    bool judged;       /* a fault of its own would have been found */
    const char *setup; /* these two in a sweep */
    const char *figures;
};

/* A finding has one for each host that it names, or else one with no host. */
struct rw_digest_fault {
    const char *host;
    char *ranks;
    const char *kind;
    const char *cause;
    const char *severity;
    const char *title;
    bool jobs_own;      /* the job would have had it on any host */
    double lost_rank_s; /* NaN if unknown */
};

/* It points into the report. */
struct rw_digest {
    uint32_t attempt;
    uint32_t ranks;
    double duration_s;
    uint64_t workload; /* the same for launches that seem to run one program at one size */
    bool large_calls;  /* enough to try the links */
    RW_VECTOR(struct rw_digest_host *) hosts;
    RW_VECTOR(struct rw_digest_fault) faults;

    struct rw_map host_by_name;
    struct rw_map rank_reports;
    struct rw_arena arena;
};

void rw_digest_launch(struct rw_digest *digest, const Rw__Report *report,
                      const Rw__AttemptReport *attempt);
void rw_digest_sweep(struct rw_digest *digest, const Rw__Report *report);
void rw_digest_clear(struct rw_digest *digest);

#endif
