/* Kernels are known by their totals, and not by step. A place is named only if the totals differ by
 * about what the slow steps explain, so that the rest of the run cannot point elsewhere. */
#include "gpu_locator.h"

#include "locator.h"
#include "stats.h"

#include <math.h>

/* Of a kernel's excess, which further launches at the peers' speed must take to be its reason. */
#define BY_LAUNCHES 0.5

#define MOST_UNEXPLAINED 2.0

struct comparison {
    const struct rw_attempt *attempt;
    int32_t rank;
    const int32_t *peers;
    size_t peer_count;
    double *values; /* room for the peers' */
    struct rw_gpu_place whole;
};

/* Of one rank. */
typedef double measure(const struct rw_attempt *attempt, const void *subject, int32_t rank);

static double all_time(const struct rw_attempt *attempt, const void *subject, int32_t rank)
{
    (void)subject;
    const struct rw_gpu *gpu = rw_gpu_of(attempt->ranks[rank]);
    return gpu ? gpu->computing_ns : 0;
}

static double kernel_time(const struct rw_attempt *attempt, const void *kernel, int32_t rank)
{
    const struct rw_kernel_share *share = rw_kernel_share(&attempt->kernels, kernel, rank);
    return share ? share->total_ns : 0;
}

static double launches(const struct rw_attempt *attempt, const void *kernel, int32_t rank)
{
    const struct rw_kernel_share *share = rw_kernel_share(&attempt->kernels, kernel, rank);
    return share ? share->count : 0;
}

static double node_time(const struct rw_attempt *attempt, const void *subject, int32_t rank)
{
    const struct rw_node *node = subject;
    const struct rw_share *share = rw_profile_find(&attempt->profile, node, rank);
    const struct rw_rank_steps *steps = &attempt->ranks[rank]->steps;
    bool sampled = (node->flags & RW_NAME_SAMPLED) && steps->detailed;
    return !share
               ? 0
               : share->device_ns * (sampled ? (double)steps->count / (double)steps->detailed : 1);
}

static struct rw_gpu_place compare(const struct comparison *comparison, measure *of,
                                   const void *subject)
{
    for (size_t i = 0; i < comparison->peer_count; i++)
        comparison->values[i] = of(comparison->attempt, subject, comparison->peers[i]);
    return (struct rw_gpu_place){of(comparison->attempt, subject, comparison->rank),
                                 rw_median(comparison->values, comparison->peer_count)};
}

static double excess_of(struct rw_gpu_place place)
{
    return place.own_ns - place.peer_ns;
}

/* A place that is all of the work says nothing. */
static bool explains(struct rw_gpu_place place, struct rw_gpu_place whole)
{
    return whole.peer_ns - place.peer_ns > 0.01 * whole.peer_ns &&
           rw_place_stands_out(excess_of(place), place.peer_ns, excess_of(whole), whole.peer_ns);
}

static void find_kernel(const struct comparison *comparison, struct rw_gpu_location *location)
{
    const struct rw_kernels *kernels = &comparison->attempt->kernels;
    for (size_t i = 0; i < kernels->list.count; i++) {
        const struct rw_kernel *kernel = kernels->list.items[i];
        if (kernel->kind != RW_NAME_KERNEL)
            continue;
        struct rw_gpu_place place = compare(comparison, kernel_time, kernel);
        if (!explains(place, comparison->whole) ||
            excess_of(place) < excess_of(location->in_kernel))
            continue;
        struct rw_gpu_place counts = compare(comparison, launches, kernel);
        location->kernel = kernel;
        location->in_kernel = place;
        location->more_launches =
            excess_of(counts) * place.peer_ns >= BY_LAUNCHES * excess_of(place) * counts.peer_ns;
    }
}

static void find_node(const struct comparison *comparison, struct rw_gpu_location *location)
{
    const struct rw_profile *profile = &comparison->attempt->profile;
    for (size_t i = 0; i < profile->nodes.count; i++) {
        const struct rw_node *node = profile->nodes.items[i];
        struct rw_gpu_place place = compare(comparison, node_time, node);
        if (explains(place, comparison->whole) &&
            (!location->node || node->depth > location->node->depth)) {
            location->node = node;
            location->in_node = place;
        }
    }
}

struct rw_gpu_location rw_gpu_locate(const struct rw_attempt *attempt, int32_t rank,
                                     const int32_t *peers, size_t peer_count, double excess_ns)
{
    struct rw_gpu_location location = {0};
    if (peer_count == 0)
        return location;
    struct comparison comparison = {
        attempt, rank, peers, peer_count, rw_calloc(peer_count, sizeof(double)), {0, 0}};
    comparison.whole = compare(&comparison, all_time, NULL);
    double ratio = excess_of(comparison.whole) / excess_ns;
    if (ratio >= 1 / MOST_UNEXPLAINED && ratio <= MOST_UNEXPLAINED) {
        find_kernel(&comparison, &location);
        find_node(&comparison, &location);
    }
    free(comparison.values);
    return location;
}
