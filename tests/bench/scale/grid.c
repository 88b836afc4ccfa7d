#include "grid.h"

#include "random.h"

#define BATCHES 8
#define LAYERS 11

/* Forward; backward takes twice as long. With the pipeline's bubble a step takes about a second. */
#define LAYER_NS 1.7e6
#define UPDATE_NS 3e7
#define NOISE 0.01
#define SPEED_SPREAD 0.002

#define ACTIVATION_BYTES (16 << 20)
#define GRADIENT_BYTES (1 << 30)
#define TENSOR_REDUCE_NS 1e5
#define MESSAGE_NS 1e6
#define GRADIENT_REDUCE_NS 2e7
#define LOSS_REDUCE_NS 2e5

#define STRAGGLER_FACTOR 1.2
#define SLOW_LINK_FACTOR 8

/* Student's t with 2 degrees of freedom, which takes one uniform number. Work can take much longer
 * than usual, but not much less. */
static double heavy_tailed(struct grid *grid)
{
    double uniform = random_uniform(&grid->random);
    double value = (2 * uniform - 1) / sqrt(2 * uniform * (1 - uniform));
    return value < -3 ? -3 : value > 100 ? 100 : value;
}

static bool is_faulty(const struct grid *grid)
{
    return grid->step >= grid_onset(grid);
}

static void work(struct grid *grid, int rank, double ns)
{
    double factor = is_faulty(grid) && rank == grid->faults.straggler ? STRAGGLER_FACTOR : 1;
    grid->ranks[rank].now_ns +=
        (int64_t)(ns * factor * grid->ranks[rank].speed * (1 + NOISE * heavy_tailed(grid)));
}

static int64_t transfer_ns(struct grid *grid, double ns, bool over_slow_link)
{
    double factor = over_slow_link && is_faulty(grid) ? SLOW_LINK_FACTOR : 1;
    return (int64_t)(ns * factor * (1 + 5 * NOISE * fabs(heavy_tailed(grid))));
}

static bool is_on_slow_host(const struct grid *grid, int rank)
{
    return rank / CLUSTER_SHARDS == grid->faults.slow_host;
}

static void call(struct grid *grid, int rank, struct rw_event event, int64_t end_ns)
{
    struct grid_rank *own = &grid->ranks[rank];
    event.kind = RW_KIND_CALL;
    event.begin = own->now_ns;
    event.end = own->now_ns = end_ns;
    RW_PUSH(own->events, event);
}

struct members {
    uint32_t group;
    int first;
    int count;
    int stride;
};

static void reduce(struct grid *grid, struct members members, uint32_t seq, uint64_t bytes,
                   int64_t ns)
{
    int end = members.first + members.count * members.stride;
    int64_t last_ns = 0;
    for (int rank = members.first; rank < end; rank += members.stride)
        last_ns = rw_max(last_ns, grid->ranks[rank].now_ns);
    struct rw_event event = {.op = RW_OP_ALLREDUCE,
                             .group = members.group,
                             .seq = seq,
                             .bytes = bytes,
                             .peer = RW_NO_PEER};
    /* Ranks leave a few microseconds apart. */
    for (int rank = members.first; rank < end; rank += members.stride)
        call(grid, rank, event, last_ns + ns + (int64_t)(random_bits(&grid->random) & 4095));
}

/* `sent_ns` is by shard: when its input was sent, and then when its output is. */
static void play_pass(struct grid *grid, int first, bool backward, int64_t *sent_ns)
{
    int stage = first / CLUSTER_SHARDS % CLUSTER_STAGES, onward = backward ? -1 : 1;
    const uint32_t *passes = grid->ranks[first].passes;
    struct rw_event message = {
        .group = GRID_WORLD, .seq = passes[backward], .bytes = ACTIVATION_BYTES, .op = RW_OP_RECV};
    for (int i = 0; i < CLUSTER_SHARDS && (unsigned)(stage - onward) < CLUSTER_STAGES; i++) {
        message.peer = first + i - onward * CLUSTER_SHARDS;
        bool slow = is_on_slow_host(grid, first) || is_on_slow_host(grid, message.peer);
        call(grid, first + i, message,
             rw_max(grid->ranks[first + i].now_ns, sent_ns[i]) +
                 transfer_ns(grid, MESSAGE_NS, slow));
    }
    for (int layer = 0; layer < LAYERS; layer++) {
        for (int i = 0; i < CLUSTER_SHARDS; i++)
            work(grid, first + i, LAYER_NS * (1 + backward));
        reduce(grid, (struct members){GRID_TENSOR, first, CLUSTER_SHARDS, 1},
               (passes[0] + passes[1]) * LAYERS + layer, ACTIVATION_BYTES,
               transfer_ns(grid, TENSOR_REDUCE_NS, false));
    }
    message.op = RW_OP_SEND;
    for (int i = 0; i < CLUSTER_SHARDS && (unsigned)(stage + onward) < CLUSTER_STAGES; i++) {
        message.peer = first + i + onward * CLUSTER_SHARDS;
        sent_ns[i] = grid->ranks[first + i].now_ns;
        call(grid, first + i, message, sent_ns[i] + 5 * RW_US);
    }
    grid->ranks[first].passes[backward]++;
}

static void play_replica(struct grid *grid, int first)
{
    int64_t sent_ns[CLUSTER_SHARDS] = {0};
    for (int backward = 0; backward < 2; backward++)
        for (int batch = 0; batch < BATCHES; batch++)
            for (int i = 0; i < CLUSTER_STAGES; i++)
                play_pass(grid, first + (backward ? CLUSTER_STAGES - 1 - i : i) * CLUSTER_SHARDS,
                          backward, sent_ns);
}

static void mark_all(struct grid *grid, enum rw_op op)
{
    for (int rank = 0; rank < grid->size; rank++)
        call(grid, rank, (struct rw_event){.op = op, .group = GRID_WORLD, .peer = RW_NO_PEER},
             grid->ranks[rank].now_ns);
}

void grid_play_step(struct grid *grid)
{
    int64_t begin_ns = grid->ranks[0].now_ns;
    for (int first = 0; first < grid->size; first += CLUSTER_REPLICA)
        play_replica(grid, first);
    for (int first = 0; first < CLUSTER_REPLICA; first++) {
        bool slow = first / CLUSTER_SHARDS == grid->faults.slow_host % CLUSTER_STAGES;
        reduce(
            grid,
            (struct members){GRID_REPLICAS, first, grid->size / CLUSTER_REPLICA, CLUSTER_REPLICA},
            grid->step, GRADIENT_BYTES, transfer_ns(grid, GRADIENT_REDUCE_NS, slow));
    }
    reduce(grid, (struct members){GRID_WORLD, 0, grid->size, 1}, grid->step, sizeof(double),
           transfer_ns(grid, LOSS_REDUCE_NS, false));
    for (int rank = 0; rank < grid->size; rank++) {
        struct grid_rank *own = &grid->ranks[rank];
        work(grid, rank, UPDATE_NS);
        RW_PUSH(own->steps, (struct grid_step){grid->step, begin_ns, own->now_ns});
    }
    mark_all(grid, RW_OP_NONE);
    if (++grid->step == grid->steps)
        mark_all(grid, RW_OP_FINALIZE);
}

void grid_init(struct grid *grid, int size, int steps, uint64_t seed)
{
    *grid = (struct grid){.size = size,
                          .steps = steps,
                          .ranks = rw_calloc(size, sizeof(*grid->ranks)),
                          .random = seed << 32};
    grid->faults.straggler = (int)(random_bits(&grid->random) % size);
    grid->faults.diverged = (int)(random_bits(&grid->random) % size);
    grid->faults.slow_host = (int)(random_bits(&grid->random) % (size / CLUSTER_SHARDS));
    for (int rank = 0; rank < size; rank++)
        grid->ranks[rank].speed = 1 + SPEED_SPREAD * random_normal(&grid->random);
    mark_all(grid, RW_OP_INIT);
}

void grid_clear(struct grid *grid)
{
    for (int rank = 0; rank < grid->size; rank++) {
        free(grid->ranks[rank].events.items);
        free(grid->ranks[rank].steps.items);
    }
    free(grid->ranks);
}
