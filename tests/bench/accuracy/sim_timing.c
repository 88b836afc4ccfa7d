/* Stragglers, imbalance and slowdowns in jobs with tensor, pipeline and replica groups. */
#include "scenario.h"

#include "annotation.h"
#include "random.h"
#include "sim_grid.h"

#include <stdio.h>

/* A fault. It holds from step `from` to before `until`, in `on` steps of every `period`. */
struct plan {
    int first_ranks[2];
    int rank_count; /* from each of those */
    double factors[2];
    double size; /* of a pause, over the work; or of the unevenness */
    int stage;
    int from;
    int until;
    int on;
    int period;
    uint64_t seed;
};

static int draw(struct trial *trial, int least, int most)
{
    return least + (int)(random_bits(&trial->random) % (uint64_t)(most - least + 1));
}

static double draw_scale(struct trial *trial, double least, double most)
{
    return least * pow(most / least, random_uniform(&trial->random));
}

/* From 5% to twice as slow. */
static double draw_factor(struct trial *trial)
{
    return 1 + draw_scale(trial, 0.05, 1);
}

static struct grid draw_grid(struct trial *trial, int fewest_replicas, int fewest_stages)
{
    struct grid grid = {.steps = draw(trial, 70, trial->size > 64 ? 80 : 200),
                        .work_ms = draw_scale(trial, 30, trial->size > 64 ? 60 : 400),
                        .noise = draw_scale(trial, 0.002, 0.015),
                        .interleaved = draw(trial, 0, 1),
                        .marked = draw(trial, 0, 1)};
    do {
        grid.stages = 1 << draw(trial, 0, 3);
        grid.shards = 1 << draw(trial, 0, 3);
        grid.replicas = trial->size / grid.stages / grid.shards;
    } while (grid.replicas < fewest_replicas || grid.stages < fewest_stages);
    grid.batches = grid.stages > 1
                       ? draw(trial, grid.stages, trial->size > 64 ? grid.stages : 2 * grid.stages)
                       : 1;
    grid.ranks_per_host = grid.shards > 1 ? grid.shards : trial->size > 32 ? 8 : 2;
    return grid;
}

static struct plan draw_plan(struct trial *trial, const struct grid *grid)
{
    return (struct plan){.first_ranks = {draw(trial, 0, trial->size - 1), -1},
                         .rank_count = 1,
                         .factors = {draw_factor(trial)},
                         .from = draw(trial, 0, 2) ? draw(trial, 15, grid->steps / 2) : 0,
                         .until = grid->steps,
                         .on = 1,
                         .period = 1,
                         .seed = trial->random};
}

static bool is_on(const struct plan *plan, int step)
{
    return step >= plan->from && step < plan->until &&
           (step - plan->from) % plan->period < plan->on;
}

static bool is_among(const struct plan *plan, int which, int rank)
{
    return plan->first_ranks[which] >= 0 && rank >= plan->first_ranks[which] &&
           rank < plan->first_ranks[which] + plan->rank_count;
}

static double chance(const struct plan *plan, int rank, int step)
{
    return random_uniform(&(uint64_t){rw_mix(rw_mix(plan->seed, rank), step)});
}

static double slow_ranks(const struct grid *grid, int rank, int step)
{
    const struct plan *plan = grid->context;
    return !is_on(plan, step)        ? 1
           : is_among(plan, 0, rank) ? plan->factors[0]
           : is_among(plan, 1, rank) ? plan->factors[1]
                                     : 1;
}

static double pausing_ranks(const struct grid *grid, int rank, int step)
{
    const struct plan *plan = grid->context;
    return is_on(plan, step) && is_among(plan, 0, rank) ? plan->size * grid->work_ms : 0;
}

/* The stages have as much work in all as even ones. */
static double long_stage(const struct grid *grid, int rank, int step)
{
    const struct plan *plan = grid->context;
    (void)step;
    return (grid_stage(grid, rank) == plan->stage ? plan->factors[0] : 1) * grid->stages /
           (grid->stages - 1 + plan->factors[0]);
}

/* A replica's ranks all get the same batch. */
static double uneven_batches(const struct grid *grid, int rank, int step)
{
    const struct plan *plan = grid->context;
    return 1 + plan->size * (2 * chance(plan, rank / grid->shards / grid->stages, step) - 1);
}

static double rotating_pause(const struct grid *grid, int rank, int step)
{
    const struct plan *plan = grid->context;
    return is_on(plan, step) && (int)(chance(plan, 0, step) * grid_size(grid)) == rank
               ? plan->size * grid->work_ms
               : 0;
}

static double slow_transfers(const struct grid *grid, int step)
{
    const struct plan *plan = grid->context;
    return is_on(plan, step) ? plan->factors[0] : 1;
}

static double varying_batches(const struct grid *grid, int rank, int step)
{
    const struct plan *plan = grid->context;
    (void)rank;
    return 1 + plan->size * (2 * chance(plan, 0, step) - 1);
}

static double slow_start(const struct grid *grid, int rank, int step)
{
    const struct plan *plan = grid->context;
    return 1 + plan->size * chance(plan, rank, 0) * exp(-step / 2.0);
}

static void play(struct trial *trial, struct grid *grid, const struct plan *plan)
{
    grid->context = plan;
    trial->sim = grid_play(grid, trial->seed);
    trial->step_ms = (grid->ends_ms[grid->steps - 1] - grid->ends_ms[plan->from]) /
                     (grid->steps - 1 - plan->from);
    snprintf(trial->notes, sizeof(trial->notes),
             "%dx%dx%d b%d%s%s %d steps of %.0f ms, noise %.3f, x%.2f size %.2f, %d:%d, %d/%d",
             grid->replicas, grid->stages, grid->shards, grid->batches,
             grid->interleaved ? " 1f1b" : "", grid->marked ? " marked" : "", grid->steps,
             trial->step_ms, grid->noise, plan->factors[0], plan->size, plan->from, plan->until,
             plan->on, plan->period);
}

/* A fault that has ended is priced over the whole run. */
static void plant(struct trial *trial, struct grid *grid, const struct plan *plan, const char *kind,
                  const char *cause)
{
    play(trial, grid, plan);
    trial->faults[0] = (struct fault){
        .kind = kind,
        .cause = cause,
        .speedup = grid_speedup(grid, trial->seed, plan->until < grid->steps ? 0 : plan->from,
                                grid->steps)};
}

static void plant_stragglers(struct trial *trial, struct grid *grid, const struct plan *plan,
                             const char *cause)
{
    plant(trial, grid, plan, "straggler", cause);
    for (int rank = 0; rank < trial->size; rank++)
        if (is_among(plan, 0, rank) || is_among(plan, 1, rank))
            RW_PUSH(trial->faults[0].ranks, rank);
}

static void note_onset(struct trial *trial, const struct grid *grid, const struct plan *plan)
{
    trial->first_step = plan->from;
    trial->onset_ms = plan->from ? grid->ends_ms[plan->from - 1] : SIM_START_MS;
}

static void one_rank(struct trial *trial)
{
    struct grid grid = draw_grid(trial, 2, 1);
    struct plan plan = draw_plan(trial, &grid);
    grid.factor = slow_ranks;
    plant_stragglers(trial, &grid, &plan, NULL);
    note_onset(trial, &grid, &plan);
}

static void by_a_fifth(struct trial *trial)
{
    struct grid grid = draw_grid(trial, 2, 1);
    struct plan plan = draw_plan(trial, &grid);
    plan.factors[0] = 1.2;
    plan.from = draw(trial, 25, 40);
    grid.factor = slow_ranks;
    plant_stragglers(trial, &grid, &plan, NULL);
    note_onset(trial, &grid, &plan);
}

static void two_ranks(struct trial *trial)
{
    struct grid grid = draw_grid(trial, 4, 1);
    struct plan plan = draw_plan(trial, &grid);
    plan.first_ranks[1] = (plan.first_ranks[0] + draw(trial, 1, trial->size - 1)) % trial->size;
    plan.factors[1] = draw_factor(trial);
    grid.factor = slow_ranks;
    plant_stragglers(trial, &grid, &plan, NULL);
    trial->faults[0].speedup = 0; /* each is priced as if it were the only one */
}

static void one_host(struct trial *trial)
{
    struct grid grid = draw_grid(trial, 2, 1);
    struct plan plan = draw_plan(trial, &grid);
    plan.rank_count = grid.ranks_per_host;
    plan.first_ranks[0] -= plan.first_ranks[0] % plan.rank_count;
    grid.factor = slow_ranks;
    plant_stragglers(trial, &grid, &plan, NULL);
    note_onset(trial, &grid, &plan);
}

static void that_stops(struct trial *trial)
{
    struct grid grid = draw_grid(trial, 2, 1);
    struct plan plan = draw_plan(trial, &grid);
    plan.from = draw(trial, 5, grid.steps / 4);
    plan.until = plan.from + draw(trial, 20, grid.steps / 3);
    grid.factor = slow_ranks;
    plant_stragglers(trial, &grid, &plan, NULL);
    note_onset(trial, &grid, &plan);
}

static void on_and_off(struct trial *trial)
{
    struct grid grid = draw_grid(trial, 2, 1);
    struct plan plan = draw_plan(trial, &grid);
    plan.from /= 4;
    plan.on = draw(trial, 1, 12);
    plan.period = plan.on + draw(trial, 1, plan.on + 1);
    grid.factor = slow_ranks;
    plant_stragglers(trial, &grid, &plan, NULL);
}

static void with_no_peer(struct trial *trial)
{
    struct grid grid = draw_grid(trial, 1, 2);
    grid.replicas = grid.shards = 1;
    trial->size = grid.stages;
    struct plan plan = draw_plan(trial, &grid);
    plan.from = draw(trial, 15, grid.steps / 2);
    grid.factor = slow_ranks;
    plant_stragglers(trial, &grid, &plan, NULL);
    note_onset(trial, &grid, &plan);
}

static void pauses(struct trial *trial, enum rw_name_kind kind, int period, const char *cause)
{
    struct grid grid = draw_grid(trial, 2, 1);
    struct plan plan = draw_plan(trial, &grid);
    plan.from /= 2;
    plan.period = period;
    plan.size = period * (plan.factors[0] - 1);
    grid.marked = true;
    grid.pause_kind = kind;
    grid.pause_ms = pausing_ranks;
    plant_stragglers(trial, &grid, &plan, cause);
}

static void loader(struct trial *trial)
{
    pauses(trial, RW_NAME_DATA_LOADING, 1, "data_loading");
}

static void collector(struct trial *trial)
{
    pauses(trial, RW_NAME_GC, draw(trial, 2, 8), "gc");
}

static void stage(struct trial *trial)
{
    struct grid grid = draw_grid(trial, 1, 2);
    struct plan plan = draw_plan(trial, &grid);
    plan.from = 0;
    plan.stage = draw(trial, 0, grid.stages - 1);
    grid.factor = long_stage;
    plant(trial, &grid, &plan, "imbalance", "stage");
    for (int rank = 0; rank < trial->size; rank++)
        if (grid_stage(&grid, rank) == plan.stage)
            RW_PUSH(trial->faults[0].ranks, rank);
}

static void batches(struct trial *trial)
{
    struct grid grid = draw_grid(trial, 2, 1);
    struct plan plan = draw_plan(trial, &grid);
    plan.from = 0;
    plan.size = draw_scale(trial, 0.25, 0.8);
    grid.factor = uneven_batches;
    plant(trial, &grid, &plan, "imbalance", "uneven_work");
    /* The even job has as much work as was drawn. */
    double mean = 0;
    for (int i = 0; i < trial->size * grid.steps; i++)
        mean += uneven_batches(&grid, i % trial->size, i / trial->size) / trial->size / grid.steps;
    grid.work_ms *= mean;
    trial->faults[0].speedup = grid_speedup(&grid, trial->seed, 0, grid.steps);
}

static void rotating(struct trial *trial)
{
    struct grid grid = draw_grid(trial, 2, 1);
    struct plan plan = draw_plan(trial, &grid);
    plan.from = 0;
    plan.period = draw(trial, 1, 3);
    plan.size = draw_scale(trial, 0.5, 3);
    grid.pause_kind = RW_NAME_GC;
    grid.pause_ms = rotating_pause;
    plant(trial, &grid, &plan, "imbalance", "rotating_pause");
}

static void all_ranks(struct trial *trial)
{
    struct grid grid = draw_grid(trial, 1, 1);
    struct plan plan = draw_plan(trial, &grid);
    plan.from = draw(trial, 15, grid.steps / 2);
    plan.first_ranks[0] = 0;
    plan.rank_count = trial->size;
    grid.factor = slow_ranks;
    plant(trial, &grid, &plan, "slowdown", NULL);
    note_onset(trial, &grid, &plan);
}

static void all_loaders(struct trial *trial)
{
    struct grid grid = draw_grid(trial, 1, 1);
    struct plan plan = draw_plan(trial, &grid);
    plan.from = draw(trial, 15, grid.steps / 2);
    plan.first_ranks[0] = 0;
    plan.rank_count = trial->size;
    plan.size = 2 * (plan.factors[0] - 1); /* a pipeline's step is up to twice its work */
    grid.marked = true;
    grid.pause_kind = RW_NAME_DATA_LOADING;
    grid.pause_ms = pausing_ranks;
    plant(trial, &grid, &plan, "slowdown", "data_loading");
    note_onset(trial, &grid, &plan);
}

static void all_links(struct trial *trial)
{
    struct grid grid = draw_grid(trial, 2, 1);
    struct plan plan = draw_plan(trial, &grid);
    plan.from = draw(trial, 15, grid.steps / 2);
    plan.factors[0] = draw_scale(trial, 3, 10);
    grid.transfer_factor = slow_transfers;
    plant(trial, &grid, &plan, "slowdown", "network");
    note_onset(trial, &grid, &plan);
    trial->allowed = "network_bound";
}

static void plain(struct trial *trial)
{
    struct grid grid = draw_grid(trial, 1, 1);
    struct plan plan = draw_plan(trial, &grid);
    play(trial, &grid, &plan);
}

/* By rank 0 alone, or by all. */
static void checkpoints(struct trial *trial)
{
    struct grid grid = draw_grid(trial, 1, 1);
    struct plan plan = draw_plan(trial, &grid);
    plan.first_ranks[0] = 0;
    plan.rank_count = draw(trial, 0, 1) ? 1 : trial->size;
    plan.from = plan.period = draw(trial, 5, 40);
    plan.size = draw_scale(trial, 0.5, 10);
    grid.pause_ms = pausing_ranks;
    play(trial, &grid, &plan);
}

static void varying(struct trial *trial)
{
    struct grid grid = draw_grid(trial, 1, 1);
    struct plan plan = draw_plan(trial, &grid);
    plan.size = draw_scale(trial, 0.05, 0.6);
    grid.factor = varying_batches;
    play(trial, &grid, &plan);
}

static void warming_up(struct trial *trial)
{
    struct grid grid = draw_grid(trial, 1, 1);
    struct plan plan = draw_plan(trial, &grid);
    plan.size = draw_scale(trial, 0.5, 5);
    grid.factor = slow_start;
    play(trial, &grid, &plan);
}

const struct scenario timing_scenarios[] = {
    {"straggler/one_rank", one_rank, false},         {"straggler/by_a_fifth", by_a_fifth, false},
    {"straggler/two_ranks", two_ranks, false},       {"straggler/one_host", one_host, false},
    {"straggler/that_stops", that_stops, false},     {"straggler/on_and_off", on_and_off, false},
    {"straggler/with_no_peer", with_no_peer, false}, {"straggler/loader", loader, false},
    {"straggler/collector", collector, false},       {"imbalance/stage", stage, false},
    {"imbalance/batches", batches, false},           {"imbalance/rotating", rotating, false},
    {"slowdown/all_ranks", all_ranks, false},        {"slowdown/all_loaders", all_loaders, false},
    {"slowdown/all_links", all_links, false},        {"healthy/plain", plain, true},
    {"healthy/checkpoints", checkpoints, true},      {"healthy/varying", varying, true},
    {"healthy/warming_up", warming_up, true},        {NULL, NULL, false},
};
