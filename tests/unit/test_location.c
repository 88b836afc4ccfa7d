/* Where a straggler spends its extra time, and the pauses that are a cause of their own. */
#include "findings.h"
#include "random.h"
#include "sim_notes.h"

#define SLOW 1
#define NOISE 0.02

/* A step is a loader, two blocks of two layers forward and backward, and an optimizer: 28 ms. */
struct job {
    int size;
    int steps;
    double forward_ms; /* what rank SLOW takes more in b1.mlp */
    double backward_ms;
    double slowness; /* what it takes more everywhere, as a share */
    double loose_ms; /* and outside all regions */
    bool sharded;    /* each layer ends in a collective */
    int sample_every;
    uint32_t backward_thread;
    enum rw_name_kind pause_kind;
    double (*pause_ms)(struct sim *sim, int rank, int step);
};

static double time_of(const struct job *job, int rank, double ms)
{
    return rank == SLOW ? ms * (1 + job->slowness) : ms;
}

static void run_layer(struct sim *sim, const struct job *job, int layer, bool backward)
{
    static const char *const names[] = {"b0.attn", "b0.mlp", "b1.attn", "b1.mlp"};
    double more_ms = layer != 3 ? 0 : backward ? job->backward_ms : job->forward_ms;
    for (int rank = 0; rank < sim->size; rank++) {
        sim_begin(sim, rank, layer % 2 ? RW_NAME_FEED_FORWARD : RW_NAME_ATTENTION, names[layer]);
        sim_work(sim, rank, time_of(job, rank, backward ? 4 : 2) + (rank == SLOW) * more_ms, NOISE);
    }
    if (job->sharded)
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1024, 0.05);
    for (int rank = 0; rank < sim->size; rank++)
        sim_end(sim, rank);
}

static void run_pass(struct sim *sim, const struct job *job, bool backward)
{
    for (int rank = 0; rank < sim->size; rank++) {
        sim->ranks[rank].thread = backward ? job->backward_thread : 0;
        sim_begin(sim, rank, backward ? RW_NAME_BACKWARD : RW_NAME_FORWARD,
                  backward ? "backward" : "forward");
    }
    for (int block = 0; block < 2; block++) {
        for (int rank = 0; rank < sim->size; rank++)
            sim_begin(sim, rank, RW_NAME_LAYER, block ? "b1" : "b0");
        run_layer(sim, job, 2 * block, backward);
        run_layer(sim, job, 2 * block + 1, backward);
        for (int rank = 0; rank < sim->size; rank++)
            sim_end(sim, rank);
    }
    for (int rank = 0; rank < sim->size; rank++) {
        sim_end(sim, rank);
        sim->ranks[rank].thread = 0;
    }
}

static struct sim *run(struct job job, uint64_t seed)
{
    struct sim *sim = sim_create(job.size, seed);
    sim->sample_every = job.sample_every;
    for (int step = 0; step < job.steps; step++) {
        for (int rank = 0; rank < job.size; rank++) {
            double pause_ms = job.pause_ms ? job.pause_ms(sim, rank, step) : 0;
            sim_begin(sim, rank, RW_NAME_DATA_LOADING, "data_loading");
            if (pause_ms > 0 && job.pause_kind == RW_NAME_GC)
                sim_region(sim, rank, RW_NAME_GC, "gc", pause_ms, NOISE);
            else
                sim_work(sim, rank, pause_ms, NOISE);
            sim_work(sim, rank, time_of(&job, rank, 2), NOISE);
            sim_end(sim, rank);
        }
        run_pass(sim, &job, false);
        run_pass(sim, &job, true);
        sim_work(sim, SLOW, job.loose_ms, NOISE);
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20, 0.5);
        for (int rank = 0; rank < job.size; rank++)
            sim_region(sim, rank, RW_NAME_OPTIMIZER, "optimizer", time_of(&job, rank, 2), NOISE);
        sim_steps(sim);
    }
    return sim;
}

/* `location` is NULL if there must be none. */
static void assert_place(struct job job, const char *location)
{
    for (int seed = 0; seed < 3; seed++) {
        job.size = 2 + seed;
        job.steps = job.steps ? job.steps : 60;
        struct sim *sim = run(job, seed);
        const Rw__Finding *finding = assert_finding(sim_report(sim), "straggler", 1 << SLOW);
        assert_string_equal(finding->location ? finding->location : "", location ? location : "");
        if (!location)
            assert_says(finding->description, "No one part");
        if (job.pause_ms)
            assert_string_equal(finding->cause, location);
        sim_destroy(sim);
    }
}

static void a_healthy_model_has_no_straggler(void **state)
{
    (void)state;
    struct sim *sim = run((struct job){4, 60, .sharded = true}, 1);
    assert_string_equal(sim_report(sim)->verdict, "healthy");
    sim_destroy(sim);
}

static void the_innermost_slow_layer_and_its_pass_are_named(void **state)
{
    (void)state;
    assert_place((struct job){.forward_ms = 6}, "b1.mlp forward");
    assert_place((struct job){.backward_ms = 6}, "b1.mlp backward");
    assert_place((struct job){.forward_ms = 3, .backward_ms = 5}, "b1.mlp forward and backward");
    assert_place((struct job){.forward_ms = 1.7, .backward_ms = 8.3}, "b1.mlp backward");
}

static void a_sample_of_the_steps_is_enough(void **state)
{
    (void)state;
    assert_place((struct job){.forward_ms = 6, .sample_every = 8}, "b1.mlp forward");
}

static void another_threads_regions_count(void **state)
{
    (void)state;
    assert_place((struct job){.backward_ms = 6, .backward_thread = 1}, "b1.mlp backward");
}

/* The peers' layer takes just as long, as they wait in it. */
static void waits_inside_a_layer_are_not_its_work(void **state)
{
    (void)state;
    struct sim *sim = run((struct job){4, 60, .forward_ms = 6, .sharded = true}, 1);
    const Rw__Finding *finding = assert_finding(sim_report(sim), "straggler", 1 << SLOW);
    assert_says(finding->location, "b1.mlp forward");
    assert_near(metric_of(finding, "location_s"), 8e-3, 2e-4);
    assert_near(metric_of(finding, "peer_location_s"), 2e-3, 2e-4);
    sim_destroy(sim);
}

static void a_rank_that_is_slow_everywhere_or_elsewhere_gets_no_place(void **state)
{
    (void)state;
    assert_place((struct job){.slowness = 0.3}, NULL);
    assert_place((struct job){.slowness = 2, .sample_every = 4}, NULL);
    assert_place((struct job){.loose_ms = 6}, NULL);
}

static void a_moment_on_a_slower_core_of_the_same_host_is_not_blamed(void **state)
{
    (void)state;
    static const struct {
        struct job job;
        int ranks_per_host;
        bool blamed;
    } cases[] = {{{.size = 2, .steps = 100, .slowness = 0.3}, 2, false},
                 {{.size = 2, .steps = 100, .slowness = 0.3}, 1, true},
                 {{.size = 2, .steps = 2000, .slowness = 0.3}, 2, true},
                 {{.size = 2, .steps = 100, .slowness = 1.3}, 2, true},
                 {{.size = 2, .steps = 12, .slowness = 0.7}, 2, false},
                 {{.size = 2, .steps = 100, .loose_ms = 8}, 2, true}};
    for (size_t i = 0; i < RW_COUNT_OF(cases); i++) {
        struct sim *sim = run(cases[i].job, 1);
        sim->ranks_per_host = cases[i].ranks_per_host;
        sim->ranks[0].running = sim->ranks[1].running = 1;
        assert_findings(sim_report(sim), "straggler", cases[i].blamed);
        assert_int_equal(sim->announced, cases[i].blamed);
        assert_int_equal(sim_gap(sim, "core_speed") == NULL, cases[i].blamed);
        sim_destroy(sim);
    }
}

static double steady(struct sim *sim, int rank, int step)
{
    (void)sim, (void)step;
    return rank == SLOW ? 8 : 0;
}

static double every_few_steps(struct sim *sim, int rank, int step)
{
    (void)sim;
    return rank == SLOW && step % 8 == 3 ? 40 : 0;
}

static double now_and_then(struct sim *sim, int rank, int step)
{
    (void)step;
    return rank == SLOW && random_uniform(&sim->random) < 0.25 ? 40 : 0;
}

static double in_turn(struct sim *sim, int rank, int step)
{
    return step % sim->size == rank ? 40 : 0;
}

static double together(struct sim *sim, int rank, int step)
{
    (void)sim, (void)rank;
    return step % 5 == 0 ? 40 : 0;
}

static double by_chance(struct sim *sim, int rank, int step)
{
    (void)rank, (void)step;
    return random_uniform(&sim->random) < 0.06 ? 40 : 0;
}

static void a_loader_or_a_collector_is_the_cause(void **state)
{
    (void)state;
    static const enum rw_name_kind kinds[] = {RW_NAME_DATA_LOADING, RW_NAME_GC};
    for (size_t i = 0; i < RW_COUNT_OF(kinds); i++) {
        const char *cause = rw_name_kinds[kinds[i]];
        assert_place((struct job){.pause_kind = kinds[i], .pause_ms = steady}, cause);
        assert_place((struct job){.pause_kind = kinds[i], .pause_ms = every_few_steps}, cause);
        assert_place((struct job){.steps = 110, .pause_kind = kinds[i], .pause_ms = now_and_then},
                     cause);
    }
}

static void pauses_that_all_ranks_have_blame_nobody(void **state)
{
    (void)state;
    static double (*const patterns[])(struct sim *, int, int) = {in_turn, together, by_chance};
    static const int sizes[] = {2, 3, 4, 12};
    for (int seed = 0; seed < 40; seed++) {
        struct sim *sim =
            run((struct job){sizes[seed % 4], 150,
                             .pause_kind = seed % 3 ? RW_NAME_GC : RW_NAME_DATA_LOADING,
                             .pause_ms = patterns[rw_min(seed / 4, 2)]},
                seed);
        assert_findings(sim_report(sim), "straggler", 0);
        sim_destroy(sim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_healthy_model_has_no_straggler),
        cmocka_unit_test(the_innermost_slow_layer_and_its_pass_are_named),
        cmocka_unit_test(a_sample_of_the_steps_is_enough),
        cmocka_unit_test(another_threads_regions_count),
        cmocka_unit_test(waits_inside_a_layer_are_not_its_work),
        cmocka_unit_test(a_rank_that_is_slow_everywhere_or_elsewhere_gets_no_place),
        cmocka_unit_test(a_moment_on_a_slower_core_of_the_same_host_is_not_blamed),
        cmocka_unit_test(a_loader_or_a_collector_is_the_cause),
        cmocka_unit_test(pauses_that_all_ranks_have_blame_nobody),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
