#include "live.h"

struct rw_live *rw_live_create(const struct rw_options *options, const char *job,
                               const struct rw_key *key, const uint8_t secret[RW_CURVE_BYTES])
{
    (void)options, (void)job, (void)key, (void)secret;
    return rw_calloc(1, 1);
}

void rw_live_start(struct rw_live *live, const char *recording, const char *addresses)
{
    (void)live, (void)recording, (void)addresses;
}

void rw_live_finding(struct rw_live *live, const Rw__Finding *finding)
{
    (void)live, (void)finding;
}

void rw_live_update(struct rw_live *live, const struct rw_analysis *analysis, int64_t time_ns)
{
    (void)live, (void)analysis, (void)time_ns;
}

ProtobufCBinaryData rw_live_snapshot(struct rw_live *live, struct rw_arena *arena)
{
    (void)live, (void)arena;
    return (ProtobufCBinaryData){0};
}

void rw_live_finish(struct rw_live *live, const Rw__Report *report)
{
    (void)report;
    free(live);
}
