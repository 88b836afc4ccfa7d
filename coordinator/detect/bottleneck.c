/* Advice on where the whole job's time goes. */
#include "detector.h"

static void *create(const struct rw_attempt *attempt)
{
    (void)attempt;
    return NULL;
}

static void report(const void *state, const struct rw_attempt *attempt, struct rw_draft *draft)
{
    (void)state;
    (void)attempt;
    (void)draft;
}

const struct rw_detector rw_bottleneck_detector = {
    .create = create, .destroy = free, .report = report};
