#include "sim_gpu.h"

#include "fold.h"

#include <math.h>
#include <stdio.h>

/* Indexes of names, past those of sim_notes.c. */
enum {
    DEVICE = 10000,
    POOL,
    FIRST_KERNEL,
    FIRST_LAYER = FIRST_KERNEL + SIM_KERNELS,
    END = FIRST_LAYER + SIM_LAYERS
};

static struct {
    struct sim_gpu settings;
    struct rw_fold *fold;
    char identity[32];
} gpus[SIM_MAX_GPUS];
static struct rw_arena arena;
static bool has_plugin;

struct sim_gpu *sim_gpu(int rank)
{
    return &gpus[rank].settings;
}

static void add_names(Rw__Process *process)
{
    static const struct {
        enum rw_name_kind kind;
        char *text;
    } names[] = {{RW_NAME_DEVICE, "Model 9"},
                 {RW_NAME_POOL, "cache"},
                 {RW_NAME_KERNEL, "gemm"},
                 {RW_NAME_KERNEL, "softmax"},
                 {RW_NAME_COLLECTIVE_KERNEL, "ncclDevKernel"},
                 {RW_NAME_TENSOR, ""},
                 {RW_NAME_ATTENTION, "attn"},
                 {RW_NAME_FEED_FORWARD, "mlp"}};
    Rw__Name **all = rw_arena_alloc(&arena, (process->n_names + END - DEVICE) * sizeof(Rw__Name *));
    for (size_t i = 0; i < process->n_names; i++)
        all[i] = process->names[i];
    process->names = all;
    for (uint32_t i = 0; i < RW_COUNT_OF(names); i++) {
        Rw__Name name = RW__NAME__INIT;
        name.index = DEVICE + i;
        name.kind = names[i].kind;
        name.text = names[i].text;
        name.type = i == 0 ? gpus[process->rank].identity : "";
        all[process->n_names++] = rw_arena_copy(&arena, &name, sizeof(name));
    }
}

static Rw__DeviceSample *sample(const struct sim_gpu *gpu, int64_t time_ns)
{
    Rw__DeviceSample made = RW__DEVICE_SAMPLE__INIT;
    made.time_ns = time_ns;
    made.gauges = rw_arena_alloc(&arena, RW_GAUGE_COUNT * sizeof(*made.gauges));
    made.values = rw_arena_alloc(&arena, RW_GAUGE_COUNT * sizeof(*made.values));
    for (uint32_t gauge = 0; gauge < RW_GAUGE_COUNT; gauge++) {
        if (gpu->gauges[gauge]) {
            made.gauges[made.n_gauges++] = gauge;
            made.values[made.n_values++] = gpu->gauges[gauge];
        }
    }
    return rw_arena_copy(&arena, &made, sizeof(made));
}

static void add_device(struct sim *sim, Rw__Process *process)
{
    const struct sim_gpu *gpu = sim_gpu(process->rank);
    struct rw_fold *fold = gpus[process->rank].fold;
    for (size_t i = 0; i < process->n_groups; i++) {
        Rw__Group *group = process->groups[i];
        group->flags = RW_GROUP_PLACED;
        group->size = sim->groups[group->index - 1].count;
        group->place = group->size - 1 - (process->rank - group->runs[0]) / group->runs[2];
        group->n_runs = 0;
    }
    add_names(process);
    if (gpu->pool_used_bytes)
        rw_fold_pool(fold, POOL, gpu->pool_used_bytes, gpu->pool_reserved_bytes);
    Rw__Device *device = rw_fold_take(fold, process->ended ? INT64_MAX : process->horizon_ns,
                                      process->ended, &arena);
    device->sample = sample(gpu, process->horizon_ns);
    process->devices = rw_arena_copy(&arena, &device, sizeof(Rw__Device *));
    process->n_devices = 1;
}

struct sim *sim_gpu_create(int size, uint64_t seed, bool plugin)
{
    struct sim *sim = sim_create(size, seed);
    sim->edit = add_device;
    has_plugin = plugin;
    for (int rank = 0; rank < size; rank++) {
        gpus[rank].settings = (struct sim_gpu){.occupancy = 0.5F};
        gpus[rank].fold = rw_fold_create(DEVICE);
        snprintf(gpus[rank].identity, sizeof(gpus[rank].identity), "GPU-%d 0000:0%d:00.0",
                 rank % 10, rank % 10);
    }
    return sim;
}

void sim_gpu_destroy(struct sim *sim)
{
    for (int rank = 0; rank < sim->size; rank++)
        rw_fold_destroy(gpus[rank].fold);
    rw_arena_clear(&arena);
    sim_destroy(sim);
}

static void record(struct sim *sim, int rank, enum sim_kernel kernel, enum sim_layer layer,
                   double begin_ms)
{
    struct rw_activity activity = {.begin_ns = sim_host_ns(sim, rank, begin_ms),
                                   .end_ns = sim_host_ns(sim, rank, sim->ranks[rank].now_ms),
                                   .name = FIRST_KERNEL + kernel,
                                   .region = layer ? FIRST_LAYER + layer : 0,
                                   .occupancy = sim_gpu(rank)->occupancy};
    if (!sim_gpu(rank)->no_kernels)
        rw_fold_add(gpus[rank].fold, &activity,
                    kernel == SIM_NCCL ? RW_NAME_COLLECTIVE_KERNEL : RW_NAME_KERNEL);
}

void sim_kernel(struct sim *sim, int rank, enum sim_kernel kernel, enum sim_layer layer, double ms)
{
    double begin_ms = sim->ranks[rank].now_ms;
    sim_work(sim, rank, ms, 0.01);
    record(sim, rank, kernel, layer, begin_ms);
}

void sim_gpu_allreduce(struct sim *sim, int group, double early_ms, double transfer_ms)
{
    struct sim_group members = sim->groups[group];
    double computed_ms[SIM_MAX_GPUS];
    for (int i = 0; i < members.count; i++) {
        struct sim_rank *own = &sim->ranks[members.first + i * members.stride];
        computed_ms[i] = own->now_ms;
        own->now_ms -= early_ms;
    }
    sim_collective(sim, group, RW_OP_ALLREDUCE, 1 << 24, transfer_ms);
    for (int i = 0; i < members.count; i++) {
        int rank = members.first + i * members.stride;
        struct sim_rank *own = &sim->ranks[rank];
        struct rw_event *event = &own->events.items[own->events.count - 1];
        record(sim, rank, SIM_NCCL, SIM_NO_LAYER, computed_ms[i] - early_ms);
        event->flags = has_plugin ? RW_FLAG_DEVICE : RW_FLAG_ENQUEUED;
        event->end = has_plugin ? event->end : event->begin;
        own->now_ms = fmax(own->now_ms, computed_ms[i]);
    }
}
