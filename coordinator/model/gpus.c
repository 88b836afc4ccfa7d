#include "attempt.h"
#include "words.h"

#include <math.h>
#include <string.h>

#define MAX_GPUS 64 /* of a rank */
#define MAX_POOLS 64
#define MAX_KERNELS (1 << 15)
#define MAX_SHARES (1 << 24)

/* Of a GPU. Past these the older half goes, as when a job has no steps. */
#define MAX_SPANS (1 << 18)
#define MAX_STATES 256

/* Of the busy time. */
#define MOST_LATE 0.02

/* A sample's power stands for the time since the one before, if that is no longer than this. */
#define SAMPLE_REACH_NS (10 * RW_SECOND)

#define FAULTY_THROTTLES                                                                           \
    (RW_THROTTLE_HARDWARE | RW_THROTTLE_SOFTWARE_THERMAL | RW_THROTTLE_HARDWARE_THERMAL |          \
     RW_THROTTLE_POWER_BRAKE)
#define THROTTLES                                                                                  \
    (FAULTY_THROTTLES | RW_THROTTLE_POWER_CAP | RW_THROTTLE_CLOCK_SETTING | RW_THROTTLE_SYNC_BOOST)

#define DROP_OLDER_HALF(vector)                                                                    \
    ((vector).count /= 2, memmove((vector).items, (vector).items + (vector).count,                 \
                                  (vector).count * sizeof(*(vector).items)))

static struct rw_gpu *find_gpu(struct rw_rank *rank, const Rw__Name *name)
{
    for (size_t i = 0; i < rank->gpus.count; i++)
        if (rank->gpus.items[i]->index == name->index)
            return rank->gpus.items[i];
    if (rank->gpus.count == MAX_GPUS)
        return NULL;
    struct rw_gpu *gpu = rw_calloc(1, sizeof(*gpu));
    size_t uuid_bytes = strcspn(name->type, " ");
    gpu->index = name->index;
    gpu->ordinal = name->ordinal;
    gpu->model = rw_printable(name->text, RW_MAX_TEXT_BYTES);
    gpu->uuid = rw_printable(name->type, rw_min((int64_t)uuid_bytes, RW_MAX_TEXT_BYTES));
    gpu->pci = rw_printable(name->type + uuid_bytes + !!name->type[uuid_bytes], RW_MAX_TEXT_BYTES);
    RW_PUSH(rank->gpus, gpu);
    return gpu;
}

static bool take_spans(struct rw_gpu *gpu, const Rw__Device *message,
                       const struct rw_placement *placement)
{
    uint64_t at = message->begin_ns;
    if (message->n_span_idle != message->n_span_lengths ||
        message->n_span_computing != message->n_span_lengths)
        return false;
    for (size_t i = 0; i < message->n_span_lengths; i++) {
        uint64_t ns = message->span_lengths[i] / 2, computing_ns = message->span_computing[i];
        if (ns == 0 || (at | ns) >= RW_MAX_TIME_NS || message->span_idle[i] > ns ||
            computing_ns > ns - message->span_idle[i])
            return false;
        struct rw_gpu_span span = {rw_place(placement, at), rw_place(placement, at + ns),
                                   (float)computing_ns / (float)ns, message->span_lengths[i] & 1};
        at += ns;
        gpu->spanned_ns += (double)ns;
        gpu->busy_ns += (double)(ns - message->span_idle[i]);
        gpu->computing_ns += (double)computing_ns;
        gpu->collective_ns += span.collective ? (double)ns : 0;
        gpu->overlap_ns += span.collective ? (double)computing_ns : 0;
        if (gpu->spans.count == MAX_SPANS)
            DROP_OLDER_HALF(gpu->spans);
        if (span.begin_ns && span.end_ns)
            RW_PUSH(gpu->spans, span);
    }
    if (message->n_span_lengths && (uint64_t)message->busy_until_ns <= at)
        gpu->trailing_ns = (double)(at - message->busy_until_ns);
    return true;
}

static struct rw_kernel *find_kernel(struct rw_kernels *kernels, const Rw__Name *name)
{
    uint64_t key = rw_mix_text(name->kind, name->text);
    struct rw_kernel *kernel = rw_map_get(&kernels->index, key);
    if (kernel || kernels->list.count == MAX_KERNELS)
        return kernel;
    kernel = rw_calloc(1, sizeof(*kernel));
    kernel->id = kernels->list.count;
    kernel->kind = name->kind;
    kernel->text = rw_printable(name->text, RW_MAX_TEXT_BYTES);
    kernel->min_ns = UINT64_MAX;
    RW_PUSH(kernels->list, kernel);
    rw_map_put(&kernels->index, key, kernel);
    return kernel;
}

static uint64_t share_key(const struct rw_kernel *kernel, int32_t rank)
{
    return rw_mix(kernel->id, (uint32_t)rank);
}

const struct rw_kernel_share *rw_kernel_share(const struct rw_kernels *kernels,
                                              const struct rw_kernel *kernel, int32_t rank)
{
    return rw_map_get(&kernels->share_index, share_key(kernel, rank));
}

static void take_activity(struct rw_kernels *kernels, const Rw__Name *name,
                          const Rw__Activity *activity, struct rw_launch longest)
{
    struct rw_kernel *kernel = find_kernel(kernels, name);
    struct rw_kernel_share *share =
        kernel ? rw_map_get(&kernels->share_index, share_key(kernel, longest.rank)) : NULL;
    if (kernel && !share && kernels->share_index.count < MAX_SHARES) {
        share = rw_calloc(1, sizeof(*share));
        share->rank = longest.rank;
        rw_map_put(&kernels->share_index, share_key(kernel, longest.rank), share);
        RW_PUSH(kernel->shares, share);
    }
    if (!share) {
        kernels->unlisted += activity->count;
        return;
    }
    if (kernel->count == 0 || longest.ns > kernel->longest.ns) {
        if (activity->n_grid == 3)
            memcpy(longest.grid, activity->grid, sizeof(longest.grid));
        if (activity->n_block == 3)
            memcpy(longest.block, activity->block, sizeof(longest.block));
        kernel->longest = longest;
    }
    share->count += (double)activity->count;
    share->total_ns += (double)activity->total_ns;
    kernel->count += (double)activity->count;
    kernel->total_ns += (double)activity->total_ns;
    kernel->bytes += (double)activity->bytes;
    kernel->min_ns = activity->min_ns < kernel->min_ns ? activity->min_ns : kernel->min_ns;
    kernel->rated_ns += (double)activity->rated_ns;
    kernel->occupied_ns += (double)activity->occupied_ns;
}

static bool take_pool(struct rw_gpu *gpu, const Rw__Name *name, const Rw__Pool *message)
{
    if (!name)
        return false;
    char *text = rw_printable(name->text, RW_MAX_TEXT_BYTES);
    size_t at = 0;
    while (at < gpu->pools.count && strcmp(gpu->pools.items[at].name, text) != 0)
        at++;
    if (at == gpu->pools.count && at < MAX_POOLS)
        RW_PUSH(gpu->pools, (struct rw_gpu_pool){.name = rw_strdup(text)});
    free(text);
    if (at == MAX_POOLS)
        return true;
    struct rw_gpu_pool *pool = &gpu->pools.items[at];
    if (message->peak_used_bytes > pool->peak_used_bytes)
        pool->peak_used_bytes = message->peak_used_bytes;
    if (message->peak_reserved_bytes > pool->peak_reserved_bytes)
        pool->peak_reserved_bytes = message->peak_reserved_bytes;
    return true;
}

static void take_gauge(struct rw_gauge_sums *sums, uint64_t value)
{
    if (sums->count++ == 0)
        sums->first = sums->min = value;
    sums->sum += (double)value;
    sums->min = value < sums->min ? value : sums->min;
    sums->max = value > sums->max ? value : sums->max;
}

static bool take_sample(struct rw_gpu *gpu, const Rw__DeviceSample *sample, int64_t time_ns)
{
    struct rw_gpu_state state = {.time_ns = time_ns};
    if (sample->n_gauges != sample->n_values)
        return false;
    for (size_t i = 0; time_ns && i < sample->n_gauges; i++) {
        uint64_t value = sample->values[i];
        if (sample->gauges[i] < RW_GAUGE_COUNT)
            take_gauge(&gpu->gauges[sample->gauges[i]], value);
        if (sample->gauges[i] == RW_GAUGE_SM_MHZ) {
            state.sm_mhz = (uint32_t)value;
        } else if (sample->gauges[i] == RW_GAUGE_THROTTLES) {
            state.throttled = value & THROTTLES;
            gpu->throttles |= value & THROTTLES;
            gpu->throttled_samples += state.throttled;
            gpu->faulty_samples += (value & FAULTY_THROTTLES) != 0;
        } else if (sample->gauges[i] == RW_GAUGE_MILLIWATTS) {
            int64_t since_ns = time_ns - gpu->powered_ns;
            if (gpu->powered_ns && since_ns > 0 && since_ns <= SAMPLE_REACH_NS)
                gpu->joules += 1e-12 * (double)value * (double)since_ns;
            gpu->powered_ns = time_ns;
        }
    }
    if (gpu->states.count == MAX_STATES)
        DROP_OLDER_HALF(gpu->states);
    if (state.sm_mhz)
        RW_PUSH(gpu->states, state);
    return true;
}

bool rw_gpus_add(struct rw_attempt *attempt, struct rw_rank *rank, const Rw__Device *message,
                 const struct rw_placement *placement, const struct rw_map *names,
                 const struct rw_map *shares)
{
    const Rw__Name *name = rw_map_get(names, message->name);
    struct rw_gpu *gpu = name && name->kind == RW_NAME_DEVICE ? find_gpu(rank, name) : NULL;
    if (!gpu)
        return false;
    bool sound = take_spans(gpu, message, placement);
    attempt->device_timed |= gpu->collective_ns > 0;
    gpu->incomplete |= message->incomplete;
    gpu->late_ns += (double)message->late_ns;
    gpu->short_gaps += (double)message->short_gaps;
    gpu->short_gaps_ns += (double)message->short_gaps_ns;
    gpu->tiny_runs += (double)message->tiny_runs;
    gpu->tiny_kernels += (double)message->tiny_kernels;
    gpu->tiny_ns += (double)message->tiny_ns;

    for (size_t i = 0; i < message->n_activities; i++) {
        const Rw__Activity *activity = message->activities[i];
        name = rw_map_get(names, activity->name);
        if (!name || activity->count == 0 || activity->occupied_ns > activity->rated_ns) {
            sound = false;
            continue;
        }
        if (!rw_is_activity(name->kind))
            continue;
        struct rw_share *region = rw_map_get(shares, activity->region);
        int64_t begin_ns = rw_place(placement, activity->longest_begin_ns);
        bool measured = !attempt->settings.bounded || rw_note_is_measured(attempt, rank, begin_ns);
        if (measured)
            take_activity(&attempt->kernels, name, activity,
                          (struct rw_launch){.ns = activity->max_ns,
                                             .begin_ns = begin_ns,
                                             .rank = rank->rank,
                                             .stream = activity->stream,
                                             .shared_bytes = activity->shared_bytes,
                                             .registers = activity->registers,
                                             .region = region ? region->node : NULL});
        gpu->kernels += name->kind <= RW_NAME_COLLECTIVE_KERNEL ? (double)activity->count : 0;
        /* A collective's kernel mostly waits, and is made to leave room for others. */
        if (name->kind == RW_NAME_COLLECTIVE_KERNEL) {
            gpu->collective_sum_ns += (double)activity->total_ns;
            gpu->exchanges |= strstr(name->text, "SendRecv") != NULL;
            continue;
        }
        gpu->rated_ns += (double)activity->rated_ns;
        gpu->occupied_ns += (double)activity->occupied_ns;
        for (; measured && region; region = region->outer)
            region->device_ns += (double)activity->total_ns;
    }
    for (size_t i = 0; i < message->n_pools; i++)
        sound &= take_pool(gpu, rw_map_get(names, message->pools[i]->name), message->pools[i]);
    if (message->sample)
        sound &= take_sample(gpu, message->sample, rw_place(placement, message->sample->time_ns));
    return sound;
}

struct rw_gpu *rw_gpu_of(const struct rw_rank *rank)
{
    struct rw_gpu *busiest = NULL;
    for (size_t i = 0; rank && i < rank->gpus.count; i++)
        if (!busiest || rank->gpus.items[i]->busy_ns > busiest->busy_ns)
            busiest = rank->gpus.items[i];
    return busiest;
}

double rw_gpu_total_ns(const struct rw_gpu *gpu)
{
    return fmax(gpu->busy_ns, gpu->spanned_ns - gpu->trailing_ns);
}

bool rw_gpu_is_blurred(const struct rw_gpu *gpu)
{
    return gpu->incomplete || gpu->late_ns > MOST_LATE * gpu->busy_ns;
}

static void free_gpu(struct rw_gpu *gpu)
{
    for (size_t i = 0; i < gpu->pools.count; i++)
        free(gpu->pools.items[i].name);
    void *owned[] = {gpu->model,        gpu->uuid,        gpu->pci, gpu->spans.items,
                     gpu->states.items, gpu->pools.items, gpu};
    for (size_t i = 0; i < RW_COUNT_OF(owned); i++)
        free(owned[i]);
}

static void free_kernel(void *pointer)
{
    struct rw_kernel *kernel = pointer;
    free(kernel->shares.items);
    free(kernel->text);
    free(kernel);
}

void rw_gpus_clear(struct rw_attempt *attempt)
{
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        struct rw_rank *rank = attempt->ranks[i];
        if (!rank)
            continue;
        for (size_t at = 0; at < rank->gpus.count; at++)
            free_gpu(rank->gpus.items[at]);
        free(rank->gpus.items);
    }
    rw_map_clear(&attempt->kernels.index, free_kernel);
    rw_map_clear(&attempt->kernels.share_index, free);
    free(attempt->kernels.list.items);
}
