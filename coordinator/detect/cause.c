#include "cause.h"

#include <math.h>

/* A cause must account for this share of the excess. */
#define EXPLAINS 0.5

static const struct rw_cause unknown = {
    "unknown", "What it does in that time is not known.",
    "run again with this rank on another host: if the host stays slow, suspect the host; if the "
    "rank does, look at its share of the work",
    false};
static const struct rw_cause compute = {
    "compute", "It spends the extra time computing: it has more to do, or a slower processor.",
    "check that it has the same share of the work as its peers; then run again with it on another "
    "host, and suspect the host only if the slowness stays there",
    false};
static const struct rw_cause blocked = {
    "blocked",
    "It spends the extra time off the CPU by its own doing: asleep, or waiting for I/O, a lock or "
    "a device.",
    "look at what this rank reads, writes or waits for that its peers do not; then run again with "
    "it on another host, and suspect the host only if the slowness stays there",
    false};
static const struct rw_cause contention = {
    "cpu_contention", "It spends the extra time ready to run, while something else has its core.",
    "look for other processes on its host, and give each rank cores of its own "
    "(mpirun --bind-to core --report-bindings)",
    true};

void rw_measured_add(struct rw_measured *sum, struct rw_measured more)
{
    if (!isnan(more.own + more.normal))
        *sum = (struct rw_measured){sum->own + more.own, sum->normal + more.normal,
                                    sum->excess_ns + more.excess_ns, sum->steps + more.steps};
}

static double more_ns(const struct rw_evidence *evidence, enum rw_measure measure)
{
    return evidence->of[measure].own - evidence->of[measure].normal;
}

struct rw_cause rw_find_cause(const struct rw_inquiry *inquiry, struct rw_draft *draft)
{
    const struct rw_evidence *evidence = inquiry->evidence;
    double excess_ns = evidence->of[RW_RUNNING].excess_ns, needed_ns = EXPLAINS * excess_ns;
    (void)draft;
    if (inquiry->by_cpu)
        return compute;
    if (needed_ns <= 0)
        return unknown;
    if (more_ns(evidence, RW_BLOCKED) >= needed_ns)
        return more_ns(evidence, RW_HELPERS) >= needed_ns ? compute : blocked;
    if (more_ns(evidence, RW_QUEUED) >= needed_ns)
        return contention;
    double on_cpu_ns =
        excess_ns - fmax(0, more_ns(evidence, RW_BLOCKED)) - fmax(0, more_ns(evidence, RW_QUEUED));
    const struct rw_measured *spinning = &evidence->of[RW_SPINNING];
    double running_ns = evidence->of[RW_RUNNING].own -
                        spinning->own * evidence->of[RW_RUNNING].steps / spinning->steps;
    return fmin(on_cpu_ns, running_ns) >= needed_ns ? compute : unknown;
}

void rw_cause_metrics(const struct rw_inquiry *inquiry, Rw__Finding *finding,
                      struct rw_draft *draft)
{
    (void)inquiry;
    (void)finding;
    (void)draft;
}
