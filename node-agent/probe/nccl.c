/* The NCCL probes: an all-reduce over a host's GPUs, and one over those of a pair of hosts, on
 * whichever network NCCL picks for jobs too. */
#include "cuda.h"
#include "pair.h"

#include <arpa/inet.h>
#include <string.h>

enum {
    SUM = 0,
    SINGLE_PRECISION = 7
};

/* Both hosts must make the same calls, so their number is fixed. The first connects the GPUs. */
#define TIMED_CALLS 6
#define ONE_WORD 0x3f800000

struct team {
    struct rw_work *work;
    struct rw_device *devices;
    size_t count;
    int first_rank;
    int ranks;
    struct rw_nccl_id id;
    void *communicators[RW_MAX_PROBED_GPUS];
};

static bool nccl_ok(const struct team *team, int status)
{
    return status == 0 || rw_work_ends(team->work, RW_OUTCOME_FAILED, "NCCL fails: %s",
                                       rw_cuda.ncclGetErrorString(status));
}

static int join(struct team *team, size_t i)
{
    return rw_cuda.ncclCommInitRank(&team->communicators[i], team->ranks, team->id,
                                    team->first_rank + (int)i);
}

static int reduce(struct team *team, size_t i)
{
    return rw_cuda.ncclAllReduce(
        rw_gpu_pointer(team->devices[i].in), rw_gpu_pointer(team->devices[i].out),
        RW_GPU_BUFFER_BYTES / sizeof(float), SINGLE_PRECISION, SUM, team->communicators[i], NULL);
}

/* One thread can call for several GPUs only inside a group. */
static bool on_all(struct team *team, int (*call)(struct team *, size_t))
{
    if (!nccl_ok(team, rw_cuda.ncclGroupStart()))
        return false;
    bool going = true;
    for (size_t i = 0; going && i < team->count; i++)
        going = rw_cuda_enter(team->work, &team->devices[i]) && nccl_ok(team, call(team, i));
    going &= nccl_ok(team, rw_cuda.ncclGroupEnd());
    for (size_t i = 0; going && i < team->count; i++)
        going = rw_cuda_enter(team->work, &team->devices[i]) &&
                rw_cuda_ok(team->work, &team->devices[i], rw_cuda.cuCtxSynchronize());
    return going;
}

static bool prepare(struct team *team)
{
    struct rw_work *work = team->work;
    team->count = rw_cuda_devices(work, &team->devices);
    if (team->count == 0)
        return false;
    if (!rw_cuda_load_nccl())
        return rw_work_ends(work, RW_OUTCOME_ABSENT, "libnccl.so.2 is not on the loader's path");
    rw_work_like(work, "%zu of %s", team->count, team->devices[0].model);
    for (struct rw_device *device = team->devices; device < team->devices + team->count; device++)
        if (!rw_cuda_enter(work, device) ||
            !rw_cuda_ok(work, device,
                        rw_cuda.cuMemsetD32_v2(device->in, ONE_WORD, RW_GPU_BUFFER_BYTES / 4)) ||
            !rw_cuda_ok(work, device,
                        rw_cuda.cuMemsetD32_v2(device->out, 0, RW_GPU_BUFFER_BYTES / 4)))
            break;
    /* A GPU that is in use keeps the host out of the pairs. */
    if (work->result.error && work->result.outcome == RW_OUTCOME_DONE)
        work->result.outcome = RW_OUTCOME_ABSENT;
    return !work->result.error;
}

/* The figure is the bus bandwidth, which does not grow with the number of GPUs. */
static void time_all_reduce(struct team *team, enum rw_measure measure)
{
    bool going = on_all(team, join) && on_all(team, reduce);
    int64_t best_ns = INT64_MAX;
    for (int call = 0; going && call < TIMED_CALLS; call++) {
        int64_t began_ns = rw_monotonic_ns();
        going = on_all(team, reduce);
        best_ns = rw_min(best_ns, rw_max(1, rw_monotonic_ns() - began_ns));
    }
    float sum = (float)team->ranks;
    uint32_t word;
    memcpy(&word, &sum, sizeof(word));
    for (size_t i = 0; going && i < team->count; i++)
        going = rw_cuda_enter(team->work, &team->devices[i]) &&
                rw_cuda_check(team->work, &team->devices[i], RW_GPU_BUFFER_BYTES, word,
                              "an all-reduce");
    if (going)
        rw_work_figure(team->work, measure,
                       2.0 * (team->ranks - 1) / team->ranks * RW_GPU_BUFFER_BYTES /
                           (double)best_ns);
    for (size_t i = 0; i < team->count; i++)
        if (team->communicators[i])
            (going ? rw_cuda.ncclCommDestroy : rw_cuda.ncclCommAbort)(team->communicators[i]);
}

/* With one GPU it only shows that NCCL is there, which the pairs need. */
void rw_measure_nccl_local(struct rw_work *work)
{
    struct team team = {.work = work};
    if (!prepare(&team) || team.count < 2 || !nccl_ok(&team, rw_cuda.ncclGetUniqueId(&team.id)))
        return;
    team.ranks = (int)team.count;
    time_all_reduce(&team, RW_MEASURE_NCCL_LOCAL);
}

static bool meet(struct team *team, struct rw_pair *pair)
{
    struct {
        uint32_t gpus;
        struct rw_nccl_id id;
    } ours = {htonl((uint32_t)team->count), team->id}, theirs;
    if (!rw_pair_open(pair, team->work) || !rw_pair_send(pair, pair->out, &ours, sizeof(ours)) ||
        !rw_pair_receive(pair, pair->in, &theirs, sizeof(theirs)))
        return false;
    int their_gpus = (int)rw_min(ntohl(theirs.gpus), RW_MAX_PROBED_GPUS);
    team->ranks = (int)team->count + their_gpus;
    if (!team->work->order->goes_first) {
        team->first_rank = their_gpus;
        team->id = theirs.id;
    }
    return true;
}

void rw_measure_nccl_pair(struct rw_work *work)
{
    struct team team = {.work = work};
    if (!prepare(&team) ||
        (work->order->goes_first && !nccl_ok(&team, rw_cuda.ncclGetUniqueId(&team.id))))
        return;
    struct rw_pair pair;
    if (meet(&team, &pair))
        time_all_reduce(&team, RW_MEASURE_NCCL_PAIR);
    rw_pair_close(&pair);
}
