#include "straggler_gpu.h"

#include "gpu_locator.h"
#include "words.h"

/* A cause must account for this share of the excess. */
#define EXPLAINS 0.5

/* Kernels that wait for memory slow less than the clock does, so a clock that could explain this
 * much is enough. Most busy GPUs are at their power cap, so the reason alone shows nothing. */
#define CLOCK_EXPLAINS 0.4

#define NAME_BYTES 100

static const struct rw_cause throttle = {
    "gpu_throttle", "Its GPU is throttled.",
    "look at that GPU's temperature, power limit and clock settings (nvidia-smi -q -d "
    "PERFORMANCE), and at its host's cooling",
    false};
static const struct rw_cause kernels = {
    "compute", "Its GPU spends the extra time in kernels: it has more to do, or is slower.",
    "check that it has the same share of the work as its peers, and that nothing else uses its "
    "GPU; then run again with it on another GPU, and suspect the GPU only if the slowness stays "
    "there",
    false};
static const struct rw_cause late_host = {
    "unknown", "Its GPU runs no kernel in the extra time: it waits for its host, or for copies.",
    "look at what this rank's host does that its peers' do not; then run again with it on another "
    "host, and suspect the host only if the slowness stays there",
    false};
static const struct rw_cause unseen = {
    "unknown", "Its kernels were not seen, so it is not known whether its GPU or its host is slow.",
    "run again with this rank on another GPU: if the GPU stays slow, suspect it or its host; if "
    "the rank does, look at its share of the work",
    false};

static bool has_kernels(const struct rw_span *span)
{
    return 2 * span->sums[RW_SUM_GPU_STEPS] > (double)span->steps;
}

/* Over all its slow steps. */
static double gpu_excess_ns(const struct rw_span *span)
{
    return (span->sums[RW_SUM_GPU] - span->sums[RW_SUM_PEER_GPU]) * (double)span->steps /
           span->sums[RW_SUM_GPU_STEPS];
}

static bool is_throttled(const struct rw_span *span)
{
    const double *sums = span->sums;
    if (sums[RW_SUM_CLOCKED] < span->ns / 2 || sums[RW_SUM_THROTTLED] < sums[RW_SUM_CLOCKED] / 2)
        return false;
    return (1 - sums[RW_SUM_CYCLES] / sums[RW_SUM_PEER_CYCLES]) * sums[RW_SUM_WORK] >=
           CLOCK_EXPLAINS * span->cost_ns;
}

const struct rw_cause *rw_gpu_cause(const struct rw_span *span, bool host_explains)
{
    bool on_gpu = span->sums[RW_SUM_ON_GPU] > span->ns / 2;
    if (has_kernels(span) && gpu_excess_ns(span) >= EXPLAINS * span->cost_ns)
        return is_throttled(span) ? &throttle : &kernels;
    if (host_explains)
        return NULL;
    if (has_kernels(span))
        return on_gpu ? &late_host : NULL;
    return is_throttled(span) ? &throttle : on_gpu ? &unseen : NULL;
}

bool rw_host_is_late(const struct rw_cause *cause)
{
    return cause == &late_host;
}

static struct rw_gpu_location locate(const struct rw_straggler *state,
                                     const struct rw_attempt *attempt, int32_t rank)
{
    const struct rw_suspect *suspect = &state->suspects[rank];
    int32_t peers[RW_ENOUGH_PEERS];
    size_t count = 0;
    for (uint32_t i = 0; i < attempt->world_size && count < RW_ENOUGH_PEERS; i++)
        if ((int32_t)i != rank && state->suspects[i].role == suspect->role &&
            rw_gpu_of(attempt->ranks[i]) && !attempt->ranks[i]->dropped)
            peers[count++] = (int32_t)i;
    return rw_gpu_locate(attempt, rank, peers, count,
                         gpu_excess_ns(rw_episodes_told(&suspect->episodes, &attempt->window)));
}

static const char *say_location(struct rw_gpu_location location, const struct rw_span *span,
                                const struct rw_attempt *attempt, Rw__Finding *finding,
                                struct rw_draft *draft)
{
    const struct rw_node *node = location.node;
    if (!node && !location.kernel)
        return " No one kernel stands out.";
    char *region = node ? rw_draft_text(draft, "%s%s", node->text, rw_say_pass(node, false)) : NULL;
    bool by_kernel = location.kernel && !(node && location.more_launches);
    char *name = by_kernel ? rw_printable(location.kernel->text, NAME_BYTES) : NULL;
    finding->location = by_kernel ? rw_draft_text(draft, "%s", name) : region;
    free(name);

    struct rw_gpu_place place = by_kernel ? location.in_kernel : location.in_node;
    double peer_s =
        1e-9 * place.peer_ns / (double)rw_max(1, (int64_t)rw_steps_seen(&attempt->steps));
    /* A rank that is slow from the first step that is judged was so in the warm-up too. */
    uint64_t steps = span->steps + (span->first_step <= RW_WARM_UP_STEPS ? span->first_step : 0);
    double own_s = peer_s + 1e-9 * (place.own_ns - place.peer_ns) / (double)steps;
    rw_draft_metric(draft, finding, "location_s", own_s);
    rw_draft_metric(draft, finding, "peer_location_s", peer_s);
    return rw_draft_text(
        draft, " The place is %s%s%s%s, which takes its GPU %s a step against %s%s.",
        by_kernel ? "the kernel " : "", finding->location, by_kernel && node ? " in " : "",
        by_kernel && node ? region : "", rw_say_seconds(own_s).text, rw_say_seconds(peer_s).text,
        location.more_launches ? ", in more launches" : "");
}

const char *rw_say_gpu_place(const struct rw_straggler *state, const struct rw_attempt *attempt,
                             int32_t rank, const struct rw_cause *cause, Rw__Finding *finding,
                             struct rw_draft *draft)
{
    const struct rw_span *span =
        rw_episodes_told(&state->suspects[rank].episodes, &attempt->window);
    const double *sums = span->sums;
    const char *place = "";
    if (has_kernels(span)) {
        double per_step = 1e-9 / sums[RW_SUM_GPU_STEPS];
        rw_draft_metric(draft, finding, "gpu_s", per_step * sums[RW_SUM_GPU]);
        rw_draft_metric(draft, finding, "peer_gpu_s", per_step * sums[RW_SUM_PEER_GPU]);
        place = say_location(locate(state, attempt, rank), span, attempt, finding, draft);
    }
    if (cause != &throttle)
        return place;
    double mhz = sums[RW_SUM_CYCLES] / sums[RW_SUM_CLOCKED];
    double peer_mhz = sums[RW_SUM_PEER_CYCLES] / sums[RW_SUM_CLOCKED];
    rw_draft_metric(draft, finding, "sm_mhz", mhz);
    rw_draft_metric(draft, finding, "peer_sm_mhz", peer_mhz);
    return rw_draft_text(draft, "%s Its clock is at %.0f MHz against %.0f.", place, mhz, peer_mhz);
}
