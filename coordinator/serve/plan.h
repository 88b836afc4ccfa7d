/* What all parts of `serve` are given. It does not change once they have started. */
#ifndef RW_SERVE_PLAN_H
#define RW_SERVE_PLAN_H

#include "base.h"

/* Of the files that state.proto describes. */
#define RW_STATE_VERSION 1

struct rw_serve_plan {
    const char *state;
    uint64_t max_jobs; /* that run at once */
    int64_t job_timeout_ns;
    int64_t max_age_ns;
    uint64_t max_disk_bytes;
    uint64_t max_journal_bytes;
    int64_t hang_timeout_ns; /* these two for jobs that bring none */
    uint64_t carbon_g_per_kwh;

    uint64_t boot; /* as in StateCard */
    int64_t offset_ns;

    void (*say)(const char *format, ...) RW_PRINTF(1, 2);
};

/* The coordinator's clock, which goes on across reboots. */
static inline int64_t rw_serve_now_ns(const struct rw_serve_plan *plan)
{
    return rw_monotonic_ns() + plan->offset_ns;
}

#endif
