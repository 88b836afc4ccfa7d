/* Advice on how the GPUs are used, each with what it rests on, and what was not seen of them. None
 * of it is a finding: a job can be healthy and still leave speed unused. */
#include "detector.h"
#include "words.h"

#include <inttypes.h>
#include <math.h>

/* Of the GPUs' time. Less is not worth anyone's afternoon. */
#define WORTHWHILE 0.03
#define MUCH_IDLE 0.1

/* Matrix products are fastest at about an eighth, by design: they spend registers instead. */
#define LOW_OCCUPANCY 0.1

#define FRAGMENTED 0.25
#define FRAGMENTED_BYTES (1ULL << 30)

/* Of the samples. */
#define OFTEN 0.05

#define NAME_BYTES 80

/* Over all of an attempt's GPUs. */
struct sums {
    double total_ns;
    double idle_ns;
    double exposed_ns;
    double collective_ns;
    double short_gaps;
    double short_gaps_ns;
    double tiny_runs;
    double tiny_kernels;
    double tiny_ns;
};

struct adviser {
    const struct rw_attempt *attempt;
    struct rw_draft *draft;
    struct sums sums;
    size_t first; /* of this attempt's advice in the report */
};

/* Keeps the advice in the order of `share`, after any that has none: that is about hardware. */
static Rw__Advice *advise(struct adviser *adviser, const char *kind, double share, char *basis,
                          const char *suggestion)
{
    struct rw_draft *draft = adviser->draft;
    Rw__Advice *advice = rw_draft_message(draft, &rw__advice__descriptor);
    advice->kind = rw_draft_text(draft, "%s", kind);
    advice->attempt = adviser->attempt->index;
    advice->basis = basis;
    advice->suggestion = rw_draft_text(draft, "%s", suggestion);
    if (!isnan(share))
        RW_SET(advice, share, share);
    RW_APPEND(draft, draft->report, advice, advice);
    Rw__Advice **list = draft->report->advice;
    size_t at = draft->report->n_advice - 1;
    for (; at > adviser->first && list[at - 1]->has_share && !(list[at - 1]->share >= share); at--)
        list[at] = list[at - 1];
    return list[at] = advice;
}

static void add_up(struct sums *sums, const struct rw_gpu *gpu)
{
    double total_ns = rw_gpu_total_ns(gpu);
    sums->total_ns += total_ns;
    sums->idle_ns += total_ns - gpu->busy_ns;
    sums->exposed_ns += gpu->collective_ns - gpu->overlap_ns;
    sums->collective_ns += gpu->collective_ns;
    sums->short_gaps += gpu->short_gaps;
    sums->short_gaps_ns += gpu->short_gaps_ns;
    sums->tiny_runs += gpu->tiny_runs;
    sums->tiny_kernels += gpu->tiny_kernels;
    sums->tiny_ns += gpu->tiny_ns;
}

static void advise_on_time(struct adviser *adviser)
{
    const struct sums *sums = &adviser->sums;
    struct rw_draft *draft = adviser->draft;
    double share = sums->short_gaps_ns / sums->total_ns;
    if (share >= WORTHWHILE)
        advise(adviser, "launch_gaps", share,
               rw_draft_text(draft,
                             "The GPUs wait for their next launch for %.0f%% of the time, in %.0f "
                             "gaps of %s on average.",
                             100 * share, sums->short_gaps,
                             rw_say_seconds(1e-9 * sums->short_gaps_ns / sums->short_gaps).text),
               "launch less often: use CUDA graphs, torch.compile or a larger batch");
    share = sums->tiny_ns / sums->total_ns;
    if (share >= WORTHWHILE)
        advise(adviser, "tiny_kernels", share,
               rw_draft_text(draft,
                             "%.0f kernels of under 10 us come in %.0f runs, which take %.0f%% of "
                             "the GPUs' time with their gaps.",
                             sums->tiny_kernels, sums->tiny_runs, 100 * share),
               "fuse them: use torch.compile, and fused or foreach optimizers");
    share = (sums->idle_ns - sums->short_gaps_ns) / sums->total_ns;
    if (share >= MUCH_IDLE)
        advise(adviser, "idle", share,
               rw_draft_text(draft,
                             "From their first work to their last, the GPUs stand idle for %.0f%% "
                             "of the time in pauses of over 0.1 ms.",
                             100 * share),
               "see what the host does then: start-up, data loading, or calls that wait for the "
               "GPU, such as .item()");
    share = sums->exposed_ns / sums->total_ns;
    if (share >= MUCH_IDLE)
        advise(adviser, "exposed_collectives", share,
               rw_draft_text(draft,
                             "For %.0f%% of the time the GPUs run only collectives, waits for late "
                             "ranks included. Compute hides %.0f%% of the collectives' time.",
                             100 * share, 100 * (1 - sums->exposed_ns / sums->collective_ns)),
               "even out the ranks' work if they mostly wait; else start collectives earlier, or "
               "send less");
}

static void advise_on_occupancy(struct adviser *adviser)
{
    const struct rw_kernels *kernels = &adviser->attempt->kernels;
    const struct rw_kernel *worst = NULL;
    double low_ns = 0;
    size_t count = 0;
    for (size_t i = 0; i < kernels->list.count; i++) {
        const struct rw_kernel *kernel = kernels->list.items[i];
        if (kernel->kind != RW_NAME_KERNEL ||
            kernel->occupied_ns >= LOW_OCCUPANCY * kernel->rated_ns)
            continue;
        count++;
        low_ns += kernel->rated_ns;
        worst = !worst || kernel->rated_ns > worst->rated_ns ? kernel : worst;
    }
    double share = low_ns / adviser->sums.total_ns;
    if (!worst || share < WORTHWHILE)
        return;
    char *name = rw_printable(worst->text, NAME_BYTES);
    advise(adviser, "low_occupancy", share,
           rw_draft_text(adviser->draft,
                         "For %.0f%% of the time, %zu kernel%s can fill under a tenth of the GPU. "
                         "The longest is %s, at %.1f%%.",
                         100 * share, count, rw_plural(count), name,
                         100 * worst->occupied_ns / worst->rated_ns),
           "give them more blocks through a larger batch; if the grid is large already, use fewer "
           "registers or less shared memory");
    free(name);
}

static bool runs_hot(const struct rw_gpu *gpu)
{
    return gpu->faulty_samples > OFTEN * gpu->gauges[RW_GAUGE_THROTTLES].count;
}

static bool has_errors(const struct rw_gpu *gpu)
{
    const struct rw_gauge_sums *errors = &gpu->gauges[RW_GAUGE_UNCORRECTED_ERRORS];
    return errors->max > errors->first;
}

static bool is_fragmented(const struct rw_gpu *gpu)
{
    for (size_t i = 0; i < gpu->pools.count; i++) {
        const struct rw_gpu_pool *pool = &gpu->pools.items[i];
        double spare = (double)pool->peak_reserved_bytes - (double)pool->peak_used_bytes;
        if (spare >= fmax(FRAGMENTED_BYTES, FRAGMENTED * (double)pool->peak_reserved_bytes))
            return true;
    }
    return false;
}

static bool lacks_times(const struct rw_rank *rank)
{
    if (!rank || !rank->enqueued || rank->device_calls)
        return false;
    const struct rw_gpu *gpu = rw_gpu_of(rank);
    return !(gpu && gpu->collective_ns > 0);
}

typedef RW_VECTOR(int32_t) rank_list;

/* The ranks that have such a GPU. The caller frees the items. */
static rank_list ranks_with(const struct rw_attempt *attempt, bool (*chosen)(const struct rw_gpu *))
{
    rank_list ranks = {0};
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        const struct rw_rank *rank = attempt->ranks[i];
        size_t at = 0;
        while (rank && at < rank->gpus.count && !chosen(rank->gpus.items[at]))
            at++;
        if (rank && at < rank->gpus.count)
            RW_PUSH(ranks, rank->rank);
    }
    return ranks;
}

static void advise_on_gpus(struct adviser *adviser)
{
    static const struct {
        bool (*applies)(const struct rw_gpu *);
        const char *kind;
        const char *basis;
        const char *suggestion;
    } checks[] = {{has_errors, "ecc_errors", "had memory errors that ECC could not correct",
                   "take that GPU out of service, and distrust this run's results"},
                  {runs_hot, "throttled",
                   "was slowed by heat or by its hardware in over 5% of the samples",
                   "check that GPU's cooling and power supply"},
                  {is_fragmented, "fragmentation",
                   "has a memory pool of which over a quarter, and 1 GiB, was never in use at once",
                   "for PyTorch, set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"}};
    for (size_t i = 0; i < RW_COUNT_OF(checks); i++) {
        rank_list ranks = ranks_with(adviser->attempt, checks[i].applies);
        if (ranks.count) {
            Rw__Advice *advice =
                advise(adviser, checks[i].kind, NAN,
                       rw_draft_text(adviser->draft, "The GPU of %s%s %s.",
                                     ranks.count > 1 ? "each of " : "",
                                     rw_say_ranks(ranks.items, ranks.count).text, checks[i].basis),
                       checks[i].suggestion);
            advice->n_ranks = ranks.count;
            advice->ranks =
                rw_arena_copy(&adviser->draft->arena, ranks.items, ranks.count * sizeof(int32_t));
        }
        free(ranks.items);
    }
}

static void report_gaps(const struct rw_attempt *attempt, struct rw_draft *draft)
{
    Rw__Gap *gap = rw_gap_of_ranks(attempt, "device_time", lacks_times, draft);
    if (gap)
        gap->description = rw_draft_text(
            draft,
            "The collectives of %s run on GPUs whose own times are not known. Times there are the "
            "host's, and no rank is judged by them.",
            rw_say_ranks(gap->ranks, gap->n_ranks).text);

    double share = attempt->unsure_transfer_ns / attempt->matcher.seen_count /
                   (double)attempt->window.total_ns;
    if (share >= RW_HEAVY_TRANSFER)
        rw_draft_gap(draft, "overlap_unknown", true,
                     rw_draft_text(draft,
                                   "Collectives move data for %.0f%% of the step, but kernels were "
                                   "not seen, so it is not known how much of that compute hides.",
                                   100 * share));
    rank_list late = ranks_with(attempt, rw_gpu_is_blurred);
    if (late.count)
        rw_draft_gap(
            draft, "late_kernels", false,
            rw_draft_text(draft,
                          "Kernels of %s are missing, or were told too late to be placed in time. "
                          "Those GPUs seem less busy than they were.",
                          rw_say_ranks(late.items, late.count).text));
    free(late.items);
    if (attempt->kernels.unlisted)
        rw_draft_gap(draft, "unlisted", false,
                     rw_draft_text(draft,
                                   "%" PRIu64 " kernels are not in the tables, which are full.",
                                   attempt->kernels.unlisted));
}

static void report(const void *state, const struct rw_attempt *attempt, struct rw_draft *draft)
{
    (void)state;
    struct adviser adviser = {.attempt = attempt, .draft = draft, .first = draft->report->n_advice};
    for (uint32_t i = 0; i < attempt->world_size; i++)
        for (size_t at = 0; attempt->ranks[i] && at < attempt->ranks[i]->gpus.count; at++)
            add_up(&adviser.sums, attempt->ranks[i]->gpus.items[at]);
    advise_on_gpus(&adviser);
    if (adviser.sums.total_ns > 0) {
        advise_on_time(&adviser);
        advise_on_occupancy(&adviser);
    }
    report_gaps(attempt, draft);
}

static void *create(const struct rw_attempt *attempt)
{
    (void)attempt;
    return NULL;
}

const struct rw_detector rw_gpu_adviser = {.create = create, .destroy = free, .report = report};
