/* The hosts' wall clocks. The right time is the one that most agree on; the command has a vote. */
#include "stats.h"
#include "verdict.h"

#include <math.h>

/* NTP keeps a clock a hundred times closer. Beyond the second, Munge and Kerberos near their limit.
 */
#define TOLERANCE_NS (0.25 * RW_SECOND)
#define FAR_NS (60.0 * RW_SECOND)

static double middle_of(const struct rw_swept *host)
{
    return ((double)host->ahead_at_least_ns + (double)host->ahead_at_most_ns) / 2;
}

static bool agrees(const struct rw_swept *host, double reference_ns)
{
    return (double)host->ahead_at_least_ns - TOLERANCE_NS <= reference_ns &&
           reference_ns <= (double)host->ahead_at_most_ns + TOLERANCE_NS;
}

static size_t count_votes(const struct rw_sweep *sweep, double reference_ns)
{
    size_t votes = fabs(reference_ns) <= TOLERANCE_NS;
    RW_EACH_HOST (sweep, host)
        votes += host->clocked && agrees(host, reference_ns);
    return votes;
}

static void blame(struct rw_verdict *verdict, const struct rw_swept *host, double off_ns)
{
    struct rw_draft *draft = verdict->draft;
    double error_s = rw_seconds((double)host->ahead_at_most_ns - middle_of(host));
    Rw__Finding *finding =
        rw_blame_host(verdict, host->name, "clock", fabs(off_ns) >= FAR_NS ? RW_HIGH : RW_MEDIUM,
                      "check the host's time service (`chronyc tracking`, `timedatectl`)");
    finding->title = rw_draft_text(draft, "%s has a wrong clock", host->name);
    finding->description =
        rw_draft_text(draft, "Its wall clock is %s %s the others', to within %s.",
                      rw_say_seconds(fabs(off_ns) / RW_SECOND).text,
                      off_ns > 0 ? "ahead of" : "behind", rw_say_seconds(error_s).text);
    rw_draft_metric(draft, finding, "clock_offset_s", rw_seconds(off_ns));
}

void rw_judge_clocks(struct rw_verdict *verdict)
{
    struct rw_sweep *sweep = verdict->sweep;
    RW_VECTOR(double) offsets = {0};
    RW_EACH_HOST (sweep, host)
        if (host->clocked)
            RW_PUSH(offsets, middle_of(host));
    size_t voters = offsets.count + 1;
    double reference_ns = offsets.count ? rw_median(offsets.items, offsets.count) : 0;
    free(offsets.items);
    if (voters == 1 || (sweep->config.skipped & RW_SKIP_CLOCK))
        return;
    if (count_votes(sweep, 0) >= count_votes(sweep, reference_ns))
        reference_ns = 0;
    size_t votes = count_votes(sweep, reference_ns);
    bool settled = 2 * votes > voters || (reference_ns == 0 && votes > 1 && 2 * votes == voters);
    RW_EACH_HOST (sweep, host) {
        if (!host->clocked)
            continue;
        if (settled && !agrees(host, reference_ns))
            blame(verdict, host, middle_of(host) - reference_ns);
        else if (!settled && !agrees(host, 0))
            rw_remark(verdict, host->name, "clocks_differ", true,
                      "the wall clock is not this machine's, and no majority says which is right");
    }
    if (settled && fabs(reference_ns) > TOLERANCE_NS)
        rw_draft_gap(verdict->draft, "clocks_differ", false,
                     rw_draft_text(verdict->draft,
                                   "The wall clock of the machine that ran the sweep is %s %s the "
                                   "hosts'.",
                                   rw_say_seconds(fabs(reference_ns) / RW_SECOND).text,
                                   reference_ns < 0 ? "ahead of" : "behind"));
}
