/* Keeps what a report's pictures are drawn from. */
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

const struct rw_detector rw_views_detector = {.create = create, .destroy = free, .report = report};
