#include "cluster.h"

#include "annotation.h"
#include "chunk.h"
#include "codec.h"
#include "figures.h"
#include "grid.h"
#include "link.h"

#include <stdio.h>
#include <string.h>

#define MOST_DRIFT 5e-5

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a type and a list in braces can have none. */
#define MESSAGE(arena, type, init) ((type *)rw_arena_copy(arena, &(type)init, sizeof(type)))

enum {
    WEIGHTS = 1,
    LOSS
};

struct cluster {
    struct grid grid;
    uint64_t *reported; /* events, by rank */
    uint64_t batches;   /* of all hosts so far */
    uint64_t last_number;
    int64_t interval_ns;
    struct rw_chunk_encoder *encoder;
    ZSTD_CCtx *compressor;
};

struct cluster *cluster_create(int ranks, int steps, uint64_t seed)
{
    struct cluster *cluster = rw_calloc(1, sizeof(*cluster));
    grid_init(&cluster->grid, ranks, steps, seed);
    cluster->reported = rw_calloc(ranks, sizeof(uint64_t));
    cluster->last_number = UINT64_MAX;
    cluster->interval_ns = RW_BATCH_NS * rw_link_calm(cluster_hosts(cluster));
    cluster->encoder = rw_chunk_encoder_create();
    cluster->compressor = ZSTD_createCCtx();
    return cluster;
}

void cluster_destroy(struct cluster *cluster)
{
    grid_clear(&cluster->grid);
    rw_chunk_encoder_destroy(cluster->encoder);
    ZSTD_freeCCtx(cluster->compressor);
    free(cluster->reported);
    free(cluster);
}

int cluster_hosts(const struct cluster *cluster)
{
    return cluster->grid.size / CLUSTER_SHARDS;
}

struct cluster_faults cluster_faults(const struct cluster *cluster)
{
    return cluster->grid.faults;
}

int64_t cluster_host_ns(int host, int64_t job_ns)
{
    double drift = MOST_DRIFT * ((double)(rw_mix(0, host) % 2001) / 1000 - 1);
    return job_ns + (int64_t)(drift * (double)job_ns) + (host + 1) * 1000 * RW_SECOND;
}

static void *list_of(struct rw_arena *arena, size_t count)
{
    return rw_arena_alloc(arena, count * sizeof(void *));
}

static void add_groups(Rw__Process *process, struct rw_arena *arena)
{
    int32_t rank = process->rank, size = process->world_size;
    const int32_t runs[][3] = {{0, size, 1},
                               {rank - rank % CLUSTER_SHARDS, CLUSTER_SHARDS, 1},
                               {rank % CLUSTER_REPLICA, size / CLUSTER_REPLICA, CLUSTER_REPLICA}};
    process->groups = list_of(arena, RW_COUNT_OF(runs));
    for (size_t i = 0; i < RW_COUNT_OF(runs); i++) {
        Rw__Group *group = MESSAGE(arena, Rw__Group, RW__GROUP__INIT);
        group->index = GRID_WORLD + i;
        group->id = rw_mix(i + 1, runs[i][0]);
        group->name = i ? "" : "world";
        group->n_runs = 3;
        group->runs = rw_arena_copy(arena, runs[i], sizeof(runs[i]));
        process->groups[process->n_groups++] = group;
    }
}

static void add_events(struct cluster *cluster, Rw__Process *process, int64_t now_ns,
                       struct rw_arena *arena)
{
    struct grid_rank *own = &cluster->grid.ranks[process->rank];
    int host = process->rank / CLUSTER_SHARDS;
    size_t count = 0;
    for (; count < own->events.count && (int64_t)own->events.items[count].end <= now_ns; count++) {
        struct rw_event event = own->events.items[count];
        event.begin = cluster_host_ns(host, (int64_t)event.begin);
        event.end = cluster_host_ns(host, (int64_t)event.end);
        if (!rw_chunk_has_room(cluster->encoder))
            abort();
        rw_chunk_encode_event(cluster->encoder, &event);
    }
    own->events.count -= count;
    memmove(own->events.items, own->events.items + count,
            own->events.count * sizeof(struct rw_event));
    cluster->reported[process->rank] += count;
    process->chunks = list_of(arena, 1);
    process->chunks[0] = rw_chunk_take(cluster->encoder, 0, arena);
    process->n_chunks = count > 0;
    process->horizon_ns = cluster_host_ns(
        host, own->events.count ? rw_min(now_ns, (int64_t)own->events.items[0].begin) : now_ns);
}

static void add_reading(Rw__Process *process, const Rw__Step *step, Rw__Reading reading,
                        struct rw_arena *arena)
{
    Rw__Name *name = MESSAGE(arena, Rw__Name, RW__NAME__INIT);
    name->index = reading.name;
    name->kind = RW_NAME_TENSOR;
    name->text = reading.name == LOSS ? "loss" : "blocks.0.mlp.weight";
    process->names[process->n_names++] = name;
    reading.step = reading.round = step->number;
    reading.order = process->n_readings;
    reading.time_ns = step->end_ns;
    reading.flags |= RW_READING_RECEIVED;
    process->readings[process->n_readings++] = rw_arena_copy(arena, &reading, sizeof(reading));
}

/* A step is longer than the time between batches, so a batch has at most one. */
static void add_step(struct cluster *cluster, Rw__Process *process, int64_t now_ns,
                     struct rw_arena *arena)
{
    struct grid_rank *own = &cluster->grid.ranks[process->rank];
    struct grid_step *ended = own->steps.items;
    if (!own->steps.count || ended->end_ns > now_ns)
        return;
    Rw__Step *step = MESSAGE(arena, Rw__Step, RW__STEP__INIT);
    step->number = ended->number;
    step->end_ns = cluster_host_ns(process->rank / CLUSTER_SHARDS, ended->end_ns);
    step->duration_ns = ended->end_ns - ended->begin_ns;
    process->steps = rw_arena_copy(arena, &step, sizeof(void *));
    process->n_steps = 1;
    memmove(ended, ended + 1, --own->steps.count * sizeof(*ended));

    process->names = list_of(arena, 2);
    process->readings = list_of(arena, 2);
    Rw__Reading weights = RW__READING__INIT, loss = RW__READING__INIT;
    bool diverged = process->rank == cluster->grid.faults.diverged &&
                    step->number >= (uint64_t)grid_onset(&cluster->grid);
    weights.name = WEIGHTS;
    weights.role = RW_ROLE_PARAMETER;
    weights.group = GRID_REPLICAS;
    weights.count = 1 << 24;
    weights.checksum = rw_mix(step->number, process->rank % CLUSTER_REPLICA) + diverged;
    weights.norm = 80 + 1e-3 * (double)step->number;
    weights.deviation = weights.max = 0.02;
    weights.min = -weights.max;
    add_reading(process, step, weights, arena);
    loss.name = LOSS;
    loss.role = RW_ROLE_SCALAR;
    loss.flags = RW_READING_PARTIAL;
    loss.count = 1;
    loss.mean = 3 + 1e-4 * (double)(rw_mix(step->number, process->rank) % 1000);
    add_reading(process, step, loss, arena);
    cluster->reported[process->rank] += process->n_steps + process->n_readings;
}

/* Totals that grow at rates of their own. */
static Rw__Figures *figures(int count, int64_t now_ns, uint64_t seed, struct rw_arena *arena)
{
    struct rw_figures all = {0};
    for (int i = 0; i < count; i++)
        rw_set_figure(&all, i, (uint64_t)now_ns / (RW_MS + rw_mix(seed, i) % (99 * RW_MS)));
    return rw_figures_pack(&all, arena);
}

static Rw__Usage *sample_usage(int rank, int64_t now_ns, struct rw_arena *arena)
{
    Rw__Usage *usage = MESSAGE(arena, Rw__Usage, RW__USAGE__INIT);
    usage->time_ns = cluster_host_ns(rank / CLUSTER_SHARDS, now_ns);
    usage->process_cpu_ns = usage->thread_cpu_ns = now_ns - now_ns / 100;
    usage->thread_run_queue_ns = now_ns / 1000;
    usage->resident_kib = usage->peak_resident_kib = usage->heap_kib = (8 << 20) + rank;
    Rw__UsageDetail *detail = usage->detail =
        MESSAGE(arena, Rw__UsageDetail, RW__USAGE_DETAIL__INIT);
    detail->threads = 12;
    detail->process = figures(RW_DISK_DELAY_NS, now_ns, rank, arena);
    detail->caller = MESSAGE(arena, Rw__ThreadSample, RW__THREAD_SAMPLE__INIT);
    detail->caller->id = rank + 1;
    detail->caller->name = "python";
    detail->caller->cores = "0-95";
    detail->caller->core_count = 96;
    detail->caller->figures = figures(RW_DISK_DELAY_NS, now_ns, rank, arena);
    return usage;
}

static void sample_host(Rw__BatchBody *body, int host, int64_t now_ns, int64_t interval_ns,
                        struct rw_arena *arena)
{
    body->sample = MESSAGE(arena, Rw__HostSample, RW__HOST_SAMPLE__INIT);
    body->sample->figures = figures(RW_HOST_CORE_NS, now_ns, host, arena);
    body->sample->cores = body->sample->usable_cores = 96;
    Rw__LinkSample *link = MESSAGE(arena, Rw__LinkSample, RW__LINK_SAMPLE__INIT);
    link->name = "mlx5_0:1";
    link->rdma = true;
    link->speed_bits = 400000000000;
    link->sent_bytes = link->received_bytes = 18 * interval_ns;
    body->network = MESSAGE(arena, Rw__NetworkSample, RW__NETWORK_SAMPLE__INIT);
    body->network->time_ns = cluster_host_ns(host, now_ns);
    body->network->interval_ns = interval_ns;
    body->network->sockets_known = true;
    body->network->links = rw_arena_copy(arena, &link, sizeof(void *));
    body->network->n_links = 1;
}

/* Hosts report in turn, evenly spread over the interval. */
static void place_batch(struct cluster *cluster, struct cluster_batch *batch)
{
    int hosts = cluster_hosts(cluster);
    struct grid *grid = &cluster->grid;
    batch->host = (int)(cluster->batches % hosts);
    batch->number = cluster->batches / hosts + 1;
    batch->job_ns = (int64_t)++cluster->batches * cluster->interval_ns / hosts;
    int64_t round_ns = (int64_t)batch->number * cluster->interval_ns;
    while (grid->step < grid->steps && grid->ranks[0].now_ns < round_ns + RW_SECOND / 10)
        grid_play_step(grid);
    if (batch->host == 0 && grid->step == grid->steps && cluster->last_number == UINT64_MAX &&
        grid->ranks[0].now_ns + RW_SECOND / 10 < batch->job_ns)
        cluster->last_number = batch->number;
    batch->last = batch->number == cluster->last_number;
}

bool cluster_next(struct cluster *cluster, struct cluster_batch *batch, struct rw_arena *arena)
{
    place_batch(cluster, batch);
    if (batch->number > cluster->last_number)
        return false;
    char name[16];
    snprintf(name, sizeof(name), "node%d", batch->host);
    Rw__BatchBody body = RW__BATCH_BODY__INIT;
    body.host = name;
    body.processes = list_of(arena, CLUSTER_SHARDS);
    for (int i = 0; i < CLUSTER_SHARDS; i++) {
        Rw__Process *process = MESSAGE(arena, Rw__Process, RW__PROCESS__INIT);
        process->rank = batch->host * CLUSTER_SHARDS + i;
        process->id = process->pid = process->rank + 1;
        process->world_size = cluster->grid.size;
        process->events_before = cluster->reported[process->rank];
        process->ended = batch->last;
        process->usage = sample_usage(process->rank, batch->job_ns, arena);
        add_groups(process, arena);
        add_events(cluster, process, batch->job_ns, arena);
        add_step(cluster, process, batch->job_ns, arena);
        body.processes[body.n_processes++] = process;
    }
    sample_host(&body, batch->host, batch->job_ns, cluster->interval_ns, arena);
    batch->body = rw_body_compress(cluster->compressor, &body, arena);
    return true;
}
