/* A window of the history, in memory. */
#ifndef RW_RECORDS_H
#define RW_RECORDS_H

#include "fleet.h"

/* What a host can be blamed for. */
enum rw_symptom {
    /* Of these three, a rank's work or data can be the cause as well. */
    RW_SLOW,
    RW_FAILS,
    RW_CORRUPTS,
    /* These two are measured on the hardware, but can be passing. */
    RW_SLOW_LINK,
    RW_HOT_GPU,
    /* Of these two, once is enough. */
    RW_GPU_ERRORS,
    RW_FAILED_PROBE,
    RW_SYMPTOM_COUNT,
    RW_NO_SYMPTOM = RW_SYMPTOM_COUNT
};

static inline bool rw_may_follow_rank(enum rw_symptom symptom)
{
    return symptom <= RW_CORRUPTS;
}

static inline bool rw_is_decisive(enum rw_symptom symptom)
{
    return symptom >= RW_GPU_ERRORS;
}

/* See struct rw_digest_fault. */
struct rw_fault {
    struct rw_launch *launch;
    struct rw_fleet_host *host; /* or NULL */
    const char *ranks;
    const char *kind;
    const char *cause; /* or NULL */
    const char *title;
    enum rw_severity severity;
    enum rw_symptom symptom;
    bool jobs_own;
    double lost_rank_s;
    struct rw_fault *next; /* of the same host and launch */
};

/* One launch of a job, or a sweep. */
struct rw_launch {
    const char *id;
    uint32_t attempt;
    bool sweep;
    bool judged; /* some host was */
    int64_t ended_unix_s;
    uint32_t ranks;
    uint32_t hosts;
    double duration_s;
    uint64_t workload;
    bool large_calls;
    double lost_rank_s;
    bool faulty;
    bool nameless[RW_SYMPTOM_COUNT]; /* it had such a fault, and could not tell whose */
    size_t index;
};

/* What a launch says of a host. */
struct rw_result {
    struct rw_launch *launch;
    const char *ranks;
    const char *setup; /* these two may be NULL */
    const char *figures;
    struct rw_fault *faults;
    bool gpus;
    bool judged;
};

struct rw_fleet_host {
    const char *name;
    size_t index;
    RW_VECTOR(struct rw_result) results;
};

/* Launches, results and faults come oldest first. */
struct rw_records {
    RW_VECTOR(struct rw_launch *) launches;
    RW_VECTOR(struct rw_fleet_host *) hosts;
    RW_VECTOR(struct rw_fault *) faults;
    int64_t last_job_unix_s; /* these three in the whole history; 0 for never */
    int64_t last_sweep_unix_s;
    int64_t last_judging_sweep_unix_s; /* that judged some host */
    struct rw_arena arena;
};

/* Reads what ended from `from_unix_s` to `to_unix_s`. Clear the records whatever it returns. */
bool rw_records_read(struct rw_records *records, const char *state, int64_t from_unix_s,
                     int64_t to_unix_s, struct rw_fleet_error *error);
void rw_records_clear(struct rw_records *records);

#endif
