#include "findings.h"
#include "simulator.h"

#include <string.h>

#define BYTES (1 << 20)

/* Ranks that work 20 ms and reduce. */
struct job {
    int size;
    int steps;
    double noise;
    uint64_t slow; /* a bit for each rank */
    double factor;
    int from;
    int until; /* 0 for the end */
};

static struct sim *run(struct job job, uint64_t seed)
{
    struct sim *sim = sim_create(job.size, seed);
    for (int step = 0; step < job.steps; step++) {
        bool active = step >= job.from && (!job.until || step < job.until);
        for (int rank = 0; rank < job.size; rank++)
            sim_work(sim, rank, active && (job.slow >> rank & 1) ? 20 * job.factor : 20, job.noise);
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, BYTES, 0.5);
    }
    return sim;
}

/* Asserts who is blamed as a straggler, and returns the worst finding. */
static const Rw__Finding *assert_blames(struct sim *sim, uint64_t expected)
{
    const Rw__Report *report = sim_report(sim);
    uint64_t blamed = 0;
    for (size_t i = 0; i < report->n_findings; i++) {
        if (strcmp(report->findings[i]->kind, "imbalance") == 0)
            continue;
        assert_string_equal(report->findings[i]->kind, "straggler");
        blamed |= blamed_by(report->findings[i]);
    }
    assert_int_equal(blamed, expected);
    return report->n_findings ? report->findings[0] : NULL;
}

static void a_slower_rank_is_named_alone(void **state)
{
    (void)state;
    static const int sizes[] = {2, 3, 4, 8, 64};
    for (int seed = 0; seed < 50; seed++) {
        int size = sizes[seed % 5];
        struct sim *sim =
            run((struct job){size, 50, 0.02, 1ULL << seed / 5 % size, 1.1, 0, 0}, seed);
        assert_string_equal(assert_blames(sim, 1ULL << seed / 5 % size)->severity, "medium");
        sim_destroy(sim);
    }
}

static void a_small_excess_is_found_in_much_noise(void **state)
{
    (void)state;
    struct sim *sim = run((struct job){8, 600, 0.08, 1 << 3, 1.1, 0, 0}, 1);
    assert_blames(sim, 1 << 3);
    sim_destroy(sim);
}

static void noise_alone_blames_nobody(void **state)
{
    (void)state;
    static const double noises[] = {0, 0.02, 0.1, 0.5};
    int doubted = 0;
    for (int seed = 0; seed < 240; seed++) {
        struct job job = {
            2 << seed % 5, seed % 3 ? 9 + seed % 40 : 400, noises[seed % 4], 0, 1, 0, 0};
        struct sim *sim = run(job, seed);
        assert_blames(sim, 0);
        doubted += sim_gap(sim, "noise") != NULL;
        if (job.noise < 0.5) /* which is uneven work */
            assert_int_equal(sim->announced + sim->draft.report->n_findings, 0);
        sim_destroy(sim);
    }
    assert_in_range(doubted, 0, 5);
}

static void severity_follows_the_excess(void **state)
{
    (void)state;
    static const struct {
        double factor;
        const char *severity;
    } cases[] = {{1.05, "medium"}, {1.2, "high"}, {1.6, "critical"}};
    for (size_t i = 0; i < RW_COUNT_OF(cases); i++) {
        struct sim *sim = run((struct job){4, 50, 0.002, 1, cases[i].factor, 0, 0}, 1);
        assert_string_equal(assert_blames(sim, 1)->severity, cases[i].severity);
        sim_destroy(sim);
    }
}

static void a_fault_has_its_start_and_end(void **state)
{
    (void)state;
    struct sim *sim = run((struct job){8, 1000, 0.01, 1 << 5, 1.3, 212, 500}, 1);
    const Rw__Finding *finding = assert_blames(sim, 1 << 5);
    assert_in_range(finding->first_step, 211, 213);
    assert_in_range(finding->last_step, 498, 500);
    assert_string_equal(finding->hosts[0], "node2");
    assert_string_equal(finding->severity, "medium"); /* high, for under a third of the run */
    assert_int_equal(sim->announced, 1);
    assert_in_range(sim->announced_at_ms, 212 * 21, 212 * 21 + 6 * 27 + 250);
    sim_destroy(sim);
}

static void a_moment_of_slowness_is_no_finding(void **state)
{
    (void)state;
    struct sim *sim = run((struct job){8, 500, 0.01, 1 << 5, 1.5, 200, 208}, 1);
    assert_blames(sim, 0);
    assert_int_equal(sim_gap(sim, "brief_straggler")->ranks[0], 5);
    sim_destroy(sim);
}

static void a_minority_is_named_and_a_majority_is_not(void **state)
{
    (void)state;
    static const uint64_t slow[][2] = {{0x21, 0x21}, {0xf0, 0xf0}, {0xf8, 0}};
    for (size_t i = 0; i < RW_COUNT_OF(slow); i++) {
        struct sim *sim = run((struct job){8, 50, 0.005, slow[i][0], 1.2, 0, 0}, 1);
        assert_blames(sim, slow[i][1]);
        assert_string_not_equal(sim->draft.report->verdict, "healthy");
        sim_destroy(sim);
    }
}

static void a_rank_that_is_last_because_it_left_last_is_not_blamed(void **state)
{
    (void)state;
    struct sim *sim = sim_create(4, 1);
    for (int step = 0; step < 100; step++) {
        for (int rank = 0; rank < 4; rank++)
            sim_work(sim, rank, 20, 0.002);
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, BYTES, 1);
        sim->ranks[2].events.items[sim->ranks[2].events.count - 1].end += 5 * RW_MS;
        sim->ranks[2].now_ms += 5;
    }
    assert_blames(sim, 0);
    sim_destroy(sim);
}

static void pauses_that_move_from_rank_to_rank_blame_nobody(void **state)
{
    (void)state;
    struct sim *sim = sim_create(4, 1);
    for (int step = 0; step < 400; step++) {
        for (int rank = 0; rank < 4; rank++)
            sim_work(sim, rank, step / 3 % 4 == rank ? 40 : 20, 0.002);
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, BYTES, 1);
    }
    assert_blames(sim, 0);
    sim_destroy(sim);
}

/* Four stages in `replicas` pipelines; the last stage is the longest by design. */
static struct sim *run_pipelines(int replicas, int slow)
{
    struct sim *sim = sim_create(4 * replicas, 1);
    for (int stage = 0; stage < 4; stage++)
        sim_group(sim, stage, replicas, 4);
    for (int step = 0; step < 60; step++) {
        for (int batch = 0; batch < 6 * replicas; batch++) {
            for (int stage = 0, rank = batch % replicas * 4; stage < 4; stage++, rank++) {
                sim_work(sim, rank, (stage == 3 ? 7 : 5) * (rank == slow ? 1.6 : 1), 0.005);
                if (stage < 3)
                    sim_receive(sim, sim_send(sim, rank, rank + 1), 0.05);
            }
        }
        for (int stage = 0; stage < 4; stage++)
            sim_collective(sim, 1 + stage, RW_OP_ALLREDUCE, BYTES, 0.2);
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 8, 0.05);
    }
    return sim;
}

static void a_long_stage_is_no_straggler(void **state)
{
    (void)state;
    for (int replicas = 1; replicas <= 3; replicas++) {
        struct sim *sim = run_pipelines(replicas, -1);
        assert_blames(sim, 0);
        const Rw__Finding *finding =
            assert_finding(sim->draft.report, "imbalance", 0x888 & ((1 << 4 * replicas) - 1));
        assert_string_equal(finding->location, "stage 3");
        assert_int_equal(finding->n_hosts, 0);
        sim_destroy(sim);
    }
}

static void a_stage_is_compared_with_its_replicas(void **state)
{
    (void)state;
    struct sim *sim = run_pipelines(3, 5);
    assert_blames(sim, 1 << 5);
    assert_int_equal(sim->draft.report->job->steps, 60);
    sim_destroy(sim);
}

static void a_server_that_all_wait_for_is_not_blamed(void **state)
{
    (void)state;
    struct sim *sim = sim_create(5, 1);
    for (int step = 0; step < 60; step++) {
        for (int worker = 1; worker < 5; worker++) {
            sim_work(sim, worker, 5, 0.005);
            sim_receive(sim, sim_send(sim, worker, 0), 0.05);
        }
        sim_work(sim, 0, 15, 0.005);
        for (int worker = 1; worker < 5; worker++)
            sim_receive(sim, sim_send(sim, 0, worker), 0.05);
    }
    assert_blames(sim, 0);
    assert_string_equal(sim->draft.report->verdict, "insufficient_data");
    assert_int_equal(sim_gap(sim, "no_peer")->ranks[0], 0);
    sim_destroy(sim);
}

static void a_root_that_prepares_what_it_hands_out_is_not_blamed(void **state)
{
    (void)state;
    for (int slow = 0; slow < 2; slow++) {
        struct sim *sim = sim_create(4, 1);
        for (int step = 0; step < 100; step++) {
            sim_work(sim, slow ? 3 : 0, 5, 0.02);
            sim_collective(sim, SIM_WORLD, RW_OP_BCAST, BYTES, 0.5);
            for (int rank = 0; rank < 4; rank++) {
                sim->ranks[rank].events.items[sim->ranks[rank].events.count - 1].peer = 0;
                sim_work(sim, rank, 20, 0.02);
            }
            sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, BYTES, 0.5);
        }
        assert_blames(sim, slow ? 1 << 3 : 0);
        assert_int_equal(sim_gap(sim, "root") == NULL, slow);
        sim_destroy(sim);
    }
}

static void the_cause_comes_from_cpu_samples(void **state)
{
    (void)state;
    static const struct {
        double running;
        double queued;
        const char *cause;
    } cases[] = {
        {1, 0, "compute"}, {0.8, 0, "blocked"}, {0.8, 0.2, "cpu_contention"}, {0, 0, "unknown"}};
    for (size_t i = 0; i < RW_COUNT_OF(cases); i++) {
        struct sim *sim = run((struct job){4, 100, 0.002, 1, 1.25, 0, 0}, 1);
        for (int rank = 1; rank < 4; rank++)
            sim->ranks[rank].running = 1;
        sim->ranks[0].running = cases[i].running;
        sim->ranks[0].queued = cases[i].queued;
        assert_string_equal(assert_blames(sim, 1)->cause, cases[i].cause);
        sim_destroy(sim);
    }
}

static void on_too_few_cores_the_run_queue_blames_nobody(void **state)
{
    (void)state;
    struct sim *sim = run((struct job){4, 100, 0.002, 1, 1.25, 0, 0}, 1);
    for (int rank = 0; rank < 4; rank++) {
        sim->ranks[rank].running = rank ? 0.55 : 0.4;
        sim->ranks[rank].queued = 1 - sim->ranks[rank].running;
    }
    assert_blames(sim, 0);
    assert_int_equal(sim_gap(sim, "shared_cores")->ranks[0], 0);
    sim_destroy(sim);
}

static void on_too_few_cores_cpu_time_decides(void **state)
{
    (void)state;
    for (int slow = 0; slow < 2; slow++) {
        /* Rank 0 takes longest, and rank 2 may compute most. */
        struct sim *sim = run((struct job){4, 100, 0.002, 1, 1.25, 0, 0}, 1);
        for (int rank = 0; rank < 4; rank++) {
            sim->ranks[rank].running = sim->ranks[rank].queued = 0.5;
            sim->ranks[rank].work_on_cpu = rank == 0 ? 0.4 : rank == 2 && slow ? 0.6 : 0.5;
        }
        const Rw__Finding *finding = assert_blames(sim, slow << 2);
        if (finding)
            assert_non_null(strstr(finding->description, "12.0 ms of CPU time"));
        sim_destroy(sim);
    }
}

static void a_pipeline_is_known_in_any_order_of_ranks(void **state)
{
    (void)state;
    static const int orders[][5] = {{4, 3, 2, 1, 0}, {2, 0, 4, 1, 3}};
    for (int heavy = 0; heavy < 10; heavy++) {
        const int *order = orders[heavy / 5];
        struct sim *sim = sim_create(5, 1);
        for (int batch = 1; batch <= 360; batch++) {
            for (int stage = 0; stage < 5; stage++) {
                sim_work(sim, order[stage], stage == heavy % 5 ? 14 : 10, 0.005);
                if (stage < 4)
                    sim_receive(sim, sim_send(sim, order[stage], order[stage + 1]), 0.05);
            }
            if (batch % 6 == 0)
                sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, BYTES, 0.2);
        }
        assert_blames(sim, 0);
        sim_destroy(sim);
    }
}

static void a_fault_on_some_steps_is_named(void **state)
{
    (void)state;
    struct sim *sim = sim_create(4, 1);
    for (int step = 0; step < 300; step++) {
        for (int rank = 0; rank < 4; rank++)
            sim_work(sim, rank, rank == 2 && step % 3 == 0 ? 60 : 20, 0.01);
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, BYTES, 0.5);
    }
    assert_near(assert_blames(sim, 1 << 2)->expected_speedup, 33.8 / 20.7, 0.04);
    sim_destroy(sim);
}

static void a_relapse_at_the_end_is_weighed_against_the_whole_run(void **state)
{
    (void)state;
    struct sim *sim = sim_create(4, 1);
    for (int step = 0; step < 5000; step++) {
        for (int rank = 0; rank < 4; rank++)
            sim_work(sim, rank, rank == 2 && (step / 30 == 4 || step >= 4960) ? 40 : 20, 0.01);
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, BYTES, 0.5);
    }
    const Rw__Finding *finding = assert_blames(sim, 1 << 2);
    assert_string_equal(finding->severity, "low");
    assert_non_null(strstr(finding->title, "on and off"));
    sim_destroy(sim);
}

static void steps_go_on_when_the_first_rank_leaves_the_loop(void **state)
{
    (void)state;
    struct sim *sim = sim_create(5, 1);
    int rest = sim_group(sim, 1, 4, 1);
    for (int step = 0; step < 1500; step++) {
        for (int rank = step < 300 ? 0 : 1; rank < 5; rank++)
            sim_work(sim, rank, rank == 3 && step >= 300 ? 40 : 20, 0.01);
        sim_collective(sim, step < 300 ? SIM_WORLD : rest, RW_OP_ALLREDUCE, BYTES, 0.5);
    }
    sim_collective(sim, SIM_WORLD, RW_OP_BARRIER, 0, 0.1);
    assert_blames(sim, 1 << 3);
    sim_destroy(sim);
}

static void long_steps_have_a_cause_too(void **state)
{
    (void)state;
    struct sim *sim = sim_create(4, 1);
    for (int step = 0; step < 20; step++) {
        for (int rank = 0; rank < 4; rank++) {
            sim_work(sim, rank, rank == 2 ? 25000 : 20000, 0.002);
            sim->ranks[rank].running = rank == 2 ? 0.8 : 1;
        }
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, BYTES, 0.5);
    }
    assert_string_equal(assert_blames(sim, 1 << 2)->cause, "blocked");
    assert_int_equal(sim->announced, 1);
    sim_destroy(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slower_rank_is_named_alone),
        cmocka_unit_test(a_small_excess_is_found_in_much_noise),
        cmocka_unit_test(noise_alone_blames_nobody),
        cmocka_unit_test(severity_follows_the_excess),
        cmocka_unit_test(a_fault_has_its_start_and_end),
        cmocka_unit_test(a_moment_of_slowness_is_no_finding),
        cmocka_unit_test(a_minority_is_named_and_a_majority_is_not),
        cmocka_unit_test(a_rank_that_is_last_because_it_left_last_is_not_blamed),
        cmocka_unit_test(pauses_that_move_from_rank_to_rank_blame_nobody),
        cmocka_unit_test(a_long_stage_is_no_straggler),
        cmocka_unit_test(a_stage_is_compared_with_its_replicas),
        cmocka_unit_test(a_server_that_all_wait_for_is_not_blamed),
        cmocka_unit_test(a_root_that_prepares_what_it_hands_out_is_not_blamed),
        cmocka_unit_test(the_cause_comes_from_cpu_samples),
        cmocka_unit_test(on_too_few_cores_the_run_queue_blames_nobody),
        cmocka_unit_test(on_too_few_cores_cpu_time_decides),
        cmocka_unit_test(a_pipeline_is_known_in_any_order_of_ranks),
        cmocka_unit_test(a_fault_on_some_steps_is_named),
        cmocka_unit_test(a_relapse_at_the_end_is_weighed_against_the_whole_run),
        cmocka_unit_test(steps_go_on_when_the_first_rank_leaves_the_loop),
        cmocka_unit_test(long_steps_have_a_cause_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
