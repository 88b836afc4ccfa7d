/* Runs that resemble one finding, and are another or none. */
#include "findings.h"
#include "random.h"
#include "sim_grid.h"

#define SEED 7

static double checkpoint(const struct grid *grid, int rank, int step)
{
    return rank == 0 && step && step % 7 == 0 ? 3 * grid->work_ms : 0;
}

static void checkpoints_of_rank_0_are_no_steps_and_leave_the_job_healthy(void **state)
{
    (void)state;
    for (int stages = 1; stages <= 4; stages *= 4) {
        struct grid grid = {4,
                            stages,
                            1,
                            .batches = stages,
                            .steps = 96,
                            .work_ms = 60,
                            .noise = 0.004,
                            .pause_ms = checkpoint};
        struct sim *sim = grid_play(&grid, SEED);
        assert_string_equal(sim_report(sim)->verdict, "healthy");
        assert_int_equal(sim->draft.report->job->steps, 96);
        assert_int_equal(sim->announced, 0);
        sim_destroy(sim);
    }
}

static double slow_start(const struct grid *grid, int rank, int step)
{
    (void)grid;
    return 1 + 4 * random_uniform(&(uint64_t){rw_mix(rank, 0)}) * exp(-step / 2.0);
}

static void the_first_micro_batches_are_not_announced(void **state)
{
    (void)state;
    for (int shards = 1; shards <= 2; shards++) {
        struct grid grid = {2,
                            4,
                            shards,
                            .batches = 8,
                            .steps = 40,
                            .work_ms = 350,
                            .noise = 0.004,
                            .factor = slow_start};
        struct sim *sim = grid_play(&grid, SEED);
        assert_int_equal(sim_report(sim)->n_findings, 0);
        assert_string_equal(sim->announced_title, "");
        sim_destroy(sim);
    }
}

/* Plays steps of about 20 ms and an all-reduce on four ranks. */
static struct sim *play(int steps, double (*more_ms)(int rank, int step))
{
    struct sim *sim = sim_create(4, SEED);
    for (int step = 0; step < steps; step++) {
        for (int rank = 0; rank < sim->size; rank++)
            sim_work(sim, rank, 20 + more_ms(rank, step), 0.002);
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 16, 0.2);
    }
    return sim;
}

static double erratic(int rank, int step)
{
    return rank == 2 ? 10 + 100 * pow(random_uniform(&(uint64_t){rw_mix(step, 1)}), 2) : 0;
}

static void a_straggler_whose_excess_varies_is_no_imbalance(void **state)
{
    (void)state;
    struct sim *sim = play(80, erratic);
    assert_finding(sim_report(sim), "straggler", 1 << 2);
    assert_int_equal(sim->draft.report->n_findings, 1);
    sim_destroy(sim);
}

static double late_onset(int rank, int step)
{
    return rank == 2 && step >= 200 ? 10 : 0;
}

static void a_straggler_that_goes_on_to_the_end_stays_however_short(void **state)
{
    (void)state;
    struct sim *sim = play(207, late_onset);
    assert_string_equal(assert_finding(sim_report(sim), "straggler", 1 << 2)->severity, "high");
    sim_destroy(sim);
}

static double long_and_short_pauses(int rank, int step)
{
    if (rank == 2)
        return step % 3 == 0 ? 5 : 0;
    return (step + 3 * rank) % 9 == 1 ? 1 : 0;
}

static void the_peers_short_pauses_do_not_hide_long_ones(void **state)
{
    (void)state;
    struct sim *sim = play(100, long_and_short_pauses);
    assert_finding(sim_report(sim), "straggler", 1 << 2);
    sim_destroy(sim);
}

static void two_ranks_that_are_slow_in_turn_are_not_both_blamed(void **state)
{
    (void)state;
    struct sim *sim = sim_create(2, SEED);
    for (int step = 0; step < 160; step++) {
        for (int rank = 0; rank < 2; rank++)
            sim_work(sim, rank, rank == step / 80 ? 26 : 20, 0.002);
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 16, 0.2);
    }
    assert_findings(sim_report(sim), "straggler", 0);
    sim_destroy(sim);
}

/* The others only send, so they run ahead and then wait for it at the job's end. */
static void a_collector_that_is_left_alone_is_not_compared_with_idle_ranks(void **state)
{
    (void)state;
    struct sim *sim = sim_create(4, SEED);
    for (int batch = 0; batch < 200; batch++) {
        for (int rank = 0; rank < sim->size; rank++) {
            sim_work(sim, rank, rank == 0 ? 20.5 : 20, 0.002);
            struct rw_event *event =
                sim_event(sim, rank, RW_KIND_CALL, RW_OP_GATHER, 8, sim->ranks[rank].now_ms + 0.01);
            event->seq = sim->groups[SIM_WORLD].seq;
            event->peer = 0;
        }
        sim->groups[SIM_WORLD].seq++;
    }
    sim_collective(sim, SIM_WORLD, RW_OP_BARRIER, 0, 0.1);
    assert_int_equal(sim_report(sim)->n_findings, 0);
    sim_destroy(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(checkpoints_of_rank_0_are_no_steps_and_leave_the_job_healthy),
        cmocka_unit_test(the_first_micro_batches_are_not_announced),
        cmocka_unit_test(a_straggler_whose_excess_varies_is_no_imbalance),
        cmocka_unit_test(a_straggler_that_goes_on_to_the_end_stays_however_short),
        cmocka_unit_test(the_peers_short_pauses_do_not_hide_long_ones),
        cmocka_unit_test(two_ranks_that_are_slow_in_turn_are_not_both_blamed),
        cmocka_unit_test(a_collector_that_is_left_alone_is_not_compared_with_idle_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
