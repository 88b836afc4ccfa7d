/* Stragglers, imbalance and slowdowns are told apart in jobs with several kinds of group, and
 * priced as the same job really runs without them. */
#include "annotation.h"
#include "findings.h"
#include "random.h"
#include "sim_grid.h"
#include "sim_notes.h"

#define STEPS 80
#define SEED 7

struct fault {
    uint64_t ranks;
    double size; /* a factor, or a pause over the work */
    int from;
    int until; /* 0 for the end */
    int on;    /* steps in each period; 0 for all */
    int period;
};

static bool strikes(const struct grid *grid, int rank, int step)
{
    const struct fault *fault = grid->context;
    return fault->ranks >> rank & 1 && step >= fault->from &&
           (!fault->until || step < fault->until) &&
           (!fault->on || (step - fault->from) % fault->period < fault->on);
}

static double size_of(const struct grid *grid)
{
    return ((const struct fault *)grid->context)->size;
}

static double slower(const struct grid *grid, int rank, int step)
{
    return strikes(grid, rank, step) ? size_of(grid) : 1;
}

static double pausing(const struct grid *grid, int rank, int step)
{
    return strikes(grid, rank, step) ? size_of(grid) * grid->work_ms : 0;
}

static double chance(int who, int step)
{
    return random_uniform(&(uint64_t){rw_mix(who, step)});
}

static double rotating(const struct grid *grid, int rank, int step)
{
    return (int)(chance(0, step) * grid_size(grid)) == rank ? size_of(grid) * grid->work_ms : 0;
}

static double uneven(const struct grid *grid, int rank, int step)
{
    return 1 + size_of(grid) * (2 * chance(rank / grid->shards / grid->stages, step) - 1);
}

static double varying(const struct grid *grid, int rank, int step)
{
    (void)rank;
    return uneven(grid, 0, step);
}

static double graded(const struct grid *grid, int rank, int step)
{
    (void)step;
    return 1 + size_of(grid) * (2.0 * rank / (grid_size(grid) - 1) - 1);
}

static double slow_transfers(const struct grid *grid, int step)
{
    return slower(grid, 0, step);
}

static struct grid grid_of(int replicas, int stages, int shards, const struct fault *fault)
{
    return (struct grid){replicas,
                         stages,
                         shards,
                         .batches = stages > 1 ? 2 * stages : 1,
                         .interleaved = true,
                         .steps = STEPS,
                         .work_ms = 60,
                         .noise = 0.005,
                         .factor = slower,
                         .context = fault};
}

/* Asserts that the job has this one finding, and that its price is true of the steps from `from`.
 */
static struct sim *assert_priced(struct grid grid, const char *kind, uint64_t ranks,
                                 const char *cause, int from)
{
    struct sim *sim = grid_play(&grid, SEED);
    const Rw__Finding *finding = assert_finding(sim_report(sim), kind, ranks);
    assert_int_equal(sim->draft.report->n_findings, 1);
    if (cause)
        assert_string_equal(finding->cause, cause);
    assert_near(finding->expected_speedup / grid_speedup(&grid, SEED, from, STEPS), 1, 0.04);
    return sim;
}

static const Rw__Finding *first(const struct sim *sim)
{
    return sim->draft.report->findings[0];
}

static void assert_no_finding(struct grid grid)
{
    struct sim *sim = grid_play(&grid, SEED);
    if (sim_report(sim)->n_findings)
        fail_msg("%s", first(sim)->title);
    assert_int_equal(sim->announced, 0);
    sim_destroy(sim);
}

static void blame_passes_through_all_groups_to_one_rank(void **state)
{
    (void)state;
    for (int rank = 0; rank < 8; rank++) {
        struct grid grid = grid_of(2, 2, 2, &(struct fault){1U << rank, 1.2, .from = 30});
        grid.interleaved = rank % 2;
        grid.marked = rank % 3;
        struct sim *sim = assert_priced(grid, "straggler", 1U << rank, NULL, 30);
        assert_in_range(first(sim)->first_step, 29, 31);
        assert_true(sim->announced_at_ms < 40 * sim->draft.report->job->step_s * 1e3);
        assert_true(sim->draft.report->job->replay_error < 0.005);
        sim_destroy(sim);
    }
}

static void a_whole_host_is_one_finding(void **state)
{
    (void)state;
    struct sim *sim = assert_priced(grid_of(2, 2, 2, &(struct fault){0xc, .size = 1.3}),
                                    "straggler", 0xc, NULL, 0);
    assert_int_equal(first(sim)->n_hosts, 1);
    assert_says(first(sim)->title, "all of host node1");
    sim_destroy(sim);
}

static void two_equal_culprits_do_not_excuse_each_other(void **state)
{
    (void)state;
    struct grid grid = grid_of(8, 1, 1, &(struct fault){0x12, .size = 1.3});
    struct sim *sim = grid_play(&grid, SEED);
    assert_findings(sim_report(sim), "straggler", 2);
    for (int i = 0; i < 2; i++) {
        const Rw__Finding *finding = sim->draft.report->findings[i];
        assert_true(blamed_by(finding) & 0x12);
        assert_near(finding->expected_speedup, grid_speedup(&grid, SEED, 0, STEPS), 0.02);
        assert_near(metric_of(finding, "speedup_if_fixed_alone"), 1, 0.02);
    }
    sim_destroy(sim);
}

static void a_fault_that_ends_or_comes_and_goes_is_priced_over_the_run(void **state)
{
    (void)state;
    static const struct fault faults[] = {{8, 1.5, .from = 10, .until = 35},
                                          {8, 1.5, .on = 1, .period = 3},
                                          {8, 1.2, .on = 8, .period = 16}};
    for (size_t i = 0; i < RW_COUNT_OF(faults); i++)
        sim_destroy(assert_priced(grid_of(4, 1, 2, &faults[i]), "straggler", 8, NULL, 0));
}

static double slow_beside_a_long_stage(const struct grid *grid, int rank, int step)
{
    return grid_stage(grid, rank) == 1 ? 2 : slower(grid, rank, step);
}

static void a_slow_rank_off_the_critical_path_is_cheap(void **state)
{
    (void)state;
    struct grid grid = grid_of(3, 2, 1, &(struct fault){4, .size = 1.1});
    grid.factor = slow_beside_a_long_stage;
    struct sim *sim = grid_play(&grid, SEED);
    assert_string_equal(assert_finding(sim_report(sim), "straggler", 4)->severity, "low");
    assert_says(assert_finding(sim->draft.report, "imbalance", 0x2a)->title, "the last stage");
    sim_destroy(sim);
}

static void a_stage_with_no_peer_is_a_straggler_only_by_its_own_past(void **state)
{
    (void)state;
    sim_destroy(assert_priced(grid_of(1, 4, 1, &(struct fault){4, 1.3, .from = 30}), "straggler", 4,
                              NULL, 30));
    struct grid grid = grid_of(1, 4, 1, &(struct fault){4, .size = 1.3});
    struct sim *sim = grid_play(&grid, SEED);
    assert_findings(sim_report(sim), "straggler", 0);
    assert_says(assert_finding(sim->draft.report, "imbalance", 4)->description,
                "a slower machine would look the same");
    assert_int_equal(sim->draft.report->job->steps, STEPS);
    sim_destroy(sim);
}

static void a_slow_majority_is_named_only_by_its_own_past(void **state)
{
    (void)state;
    sim_destroy(assert_priced(grid_of(8, 1, 1, &(struct fault){0xf8, 1.3, .from = 30}), "straggler",
                              0xf8, NULL, 30));
    struct grid grid = grid_of(8, 1, 1, &(struct fault){0xf8, .size = 1.3});
    struct sim *sim = grid_play(&grid, SEED);
    assert_findings(sim_report(sim), "straggler", 0);
    assert_says(assert_finding(sim->draft.report, "imbalance", 0)->description, "ranks 3-7");
    sim_destroy(sim);
}

static void uneven_work_names_no_rank(void **state)
{
    (void)state;
    struct grid grid = grid_of(8, 1, 2, &(struct fault){.size = 0.4});
    grid.factor = uneven;
    struct sim *sim = assert_priced(grid, "imbalance", 0, "uneven_work", 0);
    assert_near(sim->draft.report->job->balanced_speedup, first(sim)->expected_speedup, 0.02);
    sim_destroy(sim);
    grid = grid_of(8, 1, 1, &(struct fault){.size = 0.2});
    grid.factor = graded;
    sim_destroy(assert_priced(grid, "imbalance", 0, "uneven_work", 0));
}

static void steps_that_vary_on_all_ranks_alike_are_no_imbalance(void **state)
{
    (void)state;
    struct grid grid = grid_of(4, 2, 1, &(struct fault){.size = 0.5});
    grid.factor = varying;
    assert_no_finding(grid);
}

static void on_shared_cores_short_steps_are_not_compared_one_by_one(void **state)
{
    (void)state;
    for (int ms = 5; ms <= 30; ms += 25) {
        struct sim *sim = sim_create(4, SEED);
        for (int step = 0; step < 6000 / ms; step++) {
            for (int rank = 0; rank < sim->size; rank++) {
                sim->ranks[rank].running = sim->ranks[rank].queued = 0.5;
                sim->ranks[rank].work_on_cpu = 0.5;
                sim_work(sim, rank, ms, 0.4);
            }
            sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1024, 0.05);
        }
        assert_findings(sim_report(sim), "imbalance", ms == 30);
        sim_destroy(sim);
    }
}

static void pauses_that_move_are_an_imbalance(void **state)
{
    (void)state;
    for (int replicas = 2; replicas <= 16; replicas *= 2) {
        struct grid grid = grid_of(replicas, 1, 1, &(struct fault){.size = 0.5});
        grid.pause_ms = rotating;
        grid.marked = true;
        grid.pause_kind = RW_NAME_GC;
        struct sim *sim = assert_priced(grid, "imbalance", 0, "rotating_pause", 0);
        assert_string_equal(first(sim)->location, "gc");
        sim_destroy(sim);
    }
}

static void checkpoints_and_the_tail_of_the_noise_are_no_pauses(void **state)
{
    (void)state;
    static const uint64_t writers[] = {1, 0x11, 0xff};
    for (size_t i = 0; i < RW_COUNT_OF(writers); i++) {
        struct grid grid = grid_of(8, 1, 1, &(struct fault){writers[i], 2, .on = 1, .period = 8});
        grid.factor = NULL;
        grid.pause_ms = pausing;
        assert_no_finding(grid);
    }
    struct grid grid = grid_of(128, 1, 1, NULL);
    grid.factor = NULL;
    grid.noise = 0.03;
    assert_no_finding(grid);
}

static void one_long_pause_is_no_imbalance(void **state)
{
    (void)state;
    struct sim *sim = sim_create(2, SEED);
    for (int step = 0; step < 30; step++) {
        sim_work(sim, 0, 20, 0.01);
        sim_work(sim, 1, step == 10 ? 1400 : 0.02, 0.5);
        sim_collective(sim, SIM_WORLD, RW_OP_BCAST, 1024, 0.05);
        for (int rank = 0; rank < 2; rank++)
            sim->ranks[rank].events.items[sim->ranks[rank].events.count - 1].peer = 0;
    }
    assert_int_equal(sim_report(sim)->n_findings, 0);
    sim_destroy(sim);
}

static void all_ranks_at_once_are_a_slowdown(void **state)
{
    (void)state;
    struct grid grid = grid_of(2, 2, 2, &(struct fault){0xff, 1.1, .from = 30});
    struct sim *sim = assert_priced(grid, "slowdown", 0, NULL, 30);
    assert_in_range(first(sim)->first_step, 29, 31);
    sim_destroy(sim);

    grid = grid_of(4, 1, 1, &(struct fault){0xf, 0.3, .from = 30});
    grid.factor = NULL;
    grid.pause_ms = pausing;
    grid.marked = true;
    grid.pause_kind = RW_NAME_DATA_LOADING;
    sim_destroy(assert_priced(grid, "slowdown", 0, "data_loading", 30));

    grid = grid_of(4, 1, 1, &(struct fault){1, 5, .from = 30});
    grid.factor = NULL;
    grid.transfer_factor = slow_transfers;
    sim_destroy(assert_priced(grid, "slowdown", 0, "network", 30));
}

static void a_job_that_gets_faster_or_slows_for_a_moment_is_no_slowdown(void **state)
{
    (void)state;
    assert_no_finding(grid_of(4, 1, 1, &(struct fault){0xf, 1.5, .until = 30}));
    assert_no_finding(grid_of(4, 1, 1, &(struct fault){0xf, 1.5, .from = 30, .until = 34}));
}

static void a_change_in_the_cores_speed_is_no_slowdown_unless_it_is_large(void **state)
{
    (void)state;
    for (int large = 0; large < 2; large++) {
        struct grid grid = grid_of(4, 1, 1, &(struct fault){0xf, large ? 1.8 : 1.2, .from = 30});
        struct sim *sim = grid_play(&grid, SEED);
        for (int rank = 0; rank < 4; rank++)
            sim->ranks[rank].running = 1;
        const Rw__Finding *finding = assert_findings(sim_report(sim), "slowdown", large);
        if (finding)
            assert_string_equal(finding->cause, "compute");
        sim_destroy(sim);
    }
}

/* Steps of 20 ms for each 100 tokens. */
static struct sim *run_batches(int larger_rank, int longer_from)
{
    struct sim *sim = sim_create(4, SEED);
    for (int step = 0; step < 200; step++) {
        for (int rank = 0; rank < 4; rank++)
            sim_work(sim, rank, rank == larger_rank || step >= longer_from ? 30 : 20, 0.005);
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20, 0.5);
        for (int rank = 0; rank < 4; rank++) {
            struct rw_step_note *note = sim_step(sim, rank);
            note->batch_size = 1;
            note->tokens = note->sequence_length =
                rank == larger_rank || step >= longer_from ? 150 : 100;
        }
    }
    sim_report(sim);
    return sim;
}

static void larger_batches_are_no_fault_of_a_machine(void **state)
{
    (void)state;
    struct sim *sim = run_batches(2, 200);
    assert_findings(sim->draft.report, "straggler", 0);
    assert_int_equal(assert_finding(sim->draft.report, "imbalance", 4)->n_hosts, 0);
    sim_destroy(sim);
    sim = run_batches(-1, 100);
    assert_int_equal(sim->draft.report->n_findings, 0);
    sim_destroy(sim);
}

/* Each rank starts its all-reduce halfway through its work, and other threads move the data. */
static struct sim *run_overlapped(double factor, double flight_ms)
{
    struct sim *sim = sim_create(4, SEED);
    for (int step = 0; step < 100; step++) {
        double started_ms = 0;
        for (int half = 0; half < 2; half++) {
            for (int rank = 0; rank < 4; rank++) {
                sim_work(sim, rank, rank == 1 ? 10 * factor : 10, 0);
                double now_ms = sim->ranks[rank].now_ms;
                started_ms = half ? started_ms : fmax(started_ms, now_ms);
                struct rw_event *event = sim_event(
                    sim, rank, half ? RW_KIND_FINISH : RW_KIND_START, RW_OP_ALLREDUCE, 1 << 20,
                    (half ? fmax(now_ms, started_ms + flight_ms) : now_ms) + 0.01);
                event->seq = step;
                event->flags = RW_FLAG_BACKGROUND;
            }
        }
        sim_steps(sim);
    }
    sim_report(sim);
    return sim;
}

static void transfer_that_a_straggler_hides_comes_out_in_its_price(void **state)
{
    (void)state;
    struct sim *sim = run_overlapped(2, 14);
    assert_near(assert_finding(sim->draft.report, "straggler", 2)->expected_speedup, 40.0 / 24,
                0.02);
    sim_destroy(sim);
}

static void a_job_that_cannot_be_replayed_gets_no_price(void **state)
{
    (void)state;
    struct sim *sim = sim_create(4, SEED);
    for (int step = 0; step < 100; step++) {
        for (int rank = 0; rank < 4; rank++) {
            sim_work(sim, rank, rank == 1 ? 30 : 20, 0.005);
            sim_event(sim, rank, RW_KIND_CALL, RW_OP_OTHER, 0, sim->ranks[rank].now_ms + 3);
        }
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20, 0.5);
    }
    const Rw__Finding *finding = assert_finding(sim_report(sim), "straggler", 2);
    assert_false(finding->has_expected_speedup || sim->draft.report->job->has_balanced_speedup);
    assert_string_equal(finding->severity, "high");
    assert_near(sim->draft.report->job->replay_error, 3 / 33.5, 0.005);
    assert_says(sim_gap(sim, "no_price")->description, "9% off");
    sim_destroy(sim);
}

static void an_early_fault_of_a_long_run_keeps_its_price(void **state)
{
    (void)state;
    struct sim *sim = sim_create(4, SEED);
    for (int step = 0; step < 8000; step++) {
        for (int rank = 0; rank < 4; rank++)
            sim_work(sim, rank, rank == 1 && step >= 1000 && step < 1060 ? 40 : 20, 0.005);
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20, 0.5);
    }
    const Rw__Finding *finding = assert_finding(sim_report(sim), "straggler", 2);
    assert_near(finding->expected_speedup, 1.007, 0.002);
    assert_near(metric_of(finding, "speedup_while_slow"), 40.5 / 20.6, 0.04);
    sim_destroy(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blame_passes_through_all_groups_to_one_rank),
        cmocka_unit_test(a_whole_host_is_one_finding),
        cmocka_unit_test(two_equal_culprits_do_not_excuse_each_other),
        cmocka_unit_test(a_fault_that_ends_or_comes_and_goes_is_priced_over_the_run),
        cmocka_unit_test(a_slow_rank_off_the_critical_path_is_cheap),
        cmocka_unit_test(a_stage_with_no_peer_is_a_straggler_only_by_its_own_past),
        cmocka_unit_test(a_slow_majority_is_named_only_by_its_own_past),
        cmocka_unit_test(uneven_work_names_no_rank),
        cmocka_unit_test(steps_that_vary_on_all_ranks_alike_are_no_imbalance),
        cmocka_unit_test(on_shared_cores_short_steps_are_not_compared_one_by_one),
        cmocka_unit_test(pauses_that_move_are_an_imbalance),
        cmocka_unit_test(checkpoints_and_the_tail_of_the_noise_are_no_pauses),
        cmocka_unit_test(one_long_pause_is_no_imbalance),
        cmocka_unit_test(all_ranks_at_once_are_a_slowdown),
        cmocka_unit_test(a_job_that_gets_faster_or_slows_for_a_moment_is_no_slowdown),
        cmocka_unit_test(a_change_in_the_cores_speed_is_no_slowdown_unless_it_is_large),
        cmocka_unit_test(larger_batches_are_no_fault_of_a_machine),
        cmocka_unit_test(transfer_that_a_straggler_hides_comes_out_in_its_price),
        cmocka_unit_test(a_job_that_cannot_be_replayed_gets_no_price),
        cmocka_unit_test(an_early_fault_of_a_long_run_keeps_its_price),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
