#include "live.h"

struct rw_live *rw_live_create(const struct rw_options *options, const char *recording)
{
    (void)options;
    (void)recording;
    return NULL;
}

void rw_live_finding(struct rw_live *live, const Rw__Finding *finding)
{
    (void)live;
    (void)finding;
}

void rw_live_update(struct rw_live *live, const struct rw_analysis *analysis, int64_t time_ns)
{
    (void)live;
    (void)analysis;
    (void)time_ns;
}

void rw_live_finish(struct rw_live *live, const Rw__Report *report)
{
    (void)live;
    (void)report;
}
