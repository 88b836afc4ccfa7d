#include "sim_grid.h"

#include "random.h"
#include "sim_notes.h"

#define MAX_BATCHES 16
#define LAYERS 2

/* Of a step's work; the passes share the rest. */
#define UPDATE 0.05

/* The lasting differences between ranks. */
#define SPEED_SPREAD 0.002

struct player {
    const struct grid *grid;
    struct sim *sim;
    int step;
    double *speeds;
    struct sim_message *messages; /* by receiver, pass and batch */
};

static double heavy_tailed(uint64_t *random)
{
    double squares = 0;
    for (int i = 0; i < 3; i++)
        squares += pow(random_normal(random), 2);
    return random_normal(random) / sqrt(squares / 3);
}

static void work(const struct player *player, int rank, double share)
{
    const struct grid *grid = player->grid;
    double noise = grid->noise * heavy_tailed(&player->sim->random);
    /* Work can take much longer than usual, but not much less. */
    noise = fmax(noise, -3 * grid->noise);
    double factor = grid->factor ? grid->factor(grid, rank, player->step) : 1;
    player->sim->ranks[rank].now_ms +=
        share * grid->work_ms * factor * player->speeds[rank] * (1 + noise);
}

static double transfer_ms(const struct player *player, double share)
{
    const struct grid *grid = player->grid;
    double factor = grid->transfer_factor ? grid->transfer_factor(grid, player->step) : 1;
    return share * grid->work_ms * factor * (1 + 0.05 * fabs(heavy_tailed(&player->sim->random)));
}

static struct sim_message *message_to(const struct player *player, int rank, bool backward,
                                      int batch)
{
    return &player->messages[(2 * rank + backward) * MAX_BATCHES + batch];
}

/* Returns false if its input has not been sent yet. */
static bool play_pass(const struct player *player, int first, bool backward, int batch)
{
    const struct grid *grid = player->grid;
    int stage = grid_stage(grid, first), onward = backward ? -1 : 1;
    bool fed = stage - onward >= 0 && stage - onward < grid->stages;
    if (fed && message_to(player, first, backward, batch)->sent_ms == 0)
        return false;
    for (int rank = first; fed && rank < first + grid->shards; rank++) {
        sim_receive(player->sim, *message_to(player, rank, backward, batch),
                    transfer_ms(player, 0.001));
        message_to(player, rank, backward, batch)->sent_ms = 0;
    }
    int layers = grid->shards > 1 ? LAYERS : 1;
    for (int layer = 0; layer < layers; layer++) {
        for (int rank = first; rank < first + grid->shards; rank++)
            work(player, rank, (1 - UPDATE) * (1 + backward) / 3 / grid->batches / layers);
        if (grid->shards > 1)
            sim_collective(player->sim, 1 + first / grid->shards, RW_OP_ALLREDUCE, 1 << 11,
                           transfer_ms(player, 0.002));
    }
    for (int rank = first;
         stage + onward >= 0 && stage + onward < grid->stages && rank < first + grid->shards;
         rank++)
        *message_to(player, rank + onward * grid->shards, backward, batch) =
            sim_send(player->sim, rank, rank + onward * grid->shards);
    return true;
}

static void play_replica(const struct player *player, int first)
{
    const struct grid *grid = player->grid;
    int done[64][2] = {{0}};
    while (done[0][1] < grid->batches) {
        for (int stage = 0; stage < grid->stages; stage++) {
            int ahead = grid->interleaved ? grid->stages - stage : grid->batches;
            int *own = done[stage];
            bool backward = own[0] == grid->batches || own[0] - own[1] >= ahead;
            if (own[1] < grid->batches)
                own[backward] +=
                    play_pass(player, first + stage * grid->shards, backward, own[backward]);
        }
    }
}

static void play_step(const struct player *player, int first_replica_group)
{
    const struct grid *grid = player->grid;
    struct sim *sim = player->sim;
    int replica_size = grid->stages * grid->shards;
    for (int rank = 0; grid->pause_ms && rank < sim->size; rank++) {
        double ms = grid->pause_ms(grid, rank, player->step);
        bool named = ms > 0 && grid->marked && grid->pause_kind;
        if (named)
            sim_begin(sim, rank, grid->pause_kind, "pause");
        sim->ranks[rank].now_ms += ms;
        if (named)
            sim_end(sim, rank);
    }
    for (int first = 0; first < sim->size; first += replica_size)
        play_replica(player, first);
    for (int i = 0; grid->replicas > 1 && i < replica_size; i++)
        sim_collective(sim, first_replica_group + i, RW_OP_ALLREDUCE, 1 << 24,
                       transfer_ms(player, 0.04));
    sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 8, transfer_ms(player, 0.002));
    for (int rank = 0; rank < sim->size; rank++)
        work(player, rank, UPDATE);
    if (grid->marked)
        sim_steps(sim);
}

struct sim *grid_play(struct grid *grid, uint64_t seed)
{
    int size = grid_size(grid), replica_size = grid->stages * grid->shards;
    struct sim *sim = sim_create(size, seed);
    struct player player = {grid, sim, 0, rw_calloc(size, sizeof(double)),
                            rw_calloc((size_t)size * 2 * MAX_BATCHES, sizeof(struct sim_message))};
    sim->ranks_per_host = grid->ranks_per_host ? grid->ranks_per_host : 2;
    for (int rank = 0; rank < size; rank++)
        player.speeds[rank] = 1 + SPEED_SPREAD * random_normal(&sim->random);
    for (int first = 0; grid->shards > 1 && first < size; first += grid->shards)
        sim_group(sim, first, grid->shards, 1);
    int first_replica_group = sim->group_count;
    for (int i = 0; i < replica_size; i++)
        sim_group(sim, i, grid->replicas, replica_size);
    for (; player.step < grid->steps; player.step++) {
        play_step(&player, first_replica_group);
        grid->ends_ms[player.step] = sim->ranks[0].now_ms;
    }
    free(player.speeds);
    free(player.messages);
    return sim;
}

static double span_ms(const struct grid *grid, int first, int end)
{
    return grid->ends_ms[end - 1] - (first ? grid->ends_ms[first - 1] : SIM_START_MS);
}

double grid_speedup(const struct grid *played, uint64_t seed, int first, int end)
{
    struct grid sound = *played;
    sound.factor = sound.pause_ms = NULL;
    sound.transfer_factor = NULL;
    sim_destroy(grid_play(&sound, seed));
    return span_ms(played, first, end) / span_ms(&sound, first, end);
}
