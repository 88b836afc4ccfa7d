/* --warmup-steps, --max-steps and --max-time. */
#include "findings.h"
#include "sim_notes.h"

/* Rank 1 is slow before step 50, and all are from step 150 on. */
static struct sim *run(Rw__SegmentStart start, bool marked)
{
    struct sim *sim = sim_create(4, 1);
    sim->start = &start;
    for (int step = 0; step < 200; step++) {
        for (int rank = 0; rank < 4; rank++) {
            double ms = (rank == 1 && step < 50) || step >= 150 ? 49 : 19;
            if (marked)
                sim_region(sim, rank, RW_NAME_FORWARD, "forward", ms, 0);
            else
                sim_work(sim, rank, ms, 0);
        }
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20, 1);
        if (marked)
            sim_steps(sim);
    }
    sim_report(sim);
    return sim;
}

static Rw__SegmentStart bounds(uint64_t warm_up_steps, uint64_t max_steps, double max_s)
{
    Rw__SegmentStart start = RW__SEGMENT_START__INIT;
    start.warm_up_steps = warm_up_steps + 1;
    start.max_steps = max_steps;
    start.max_time_ns = (int64_t)(max_s * RW_SECOND);
    return start;
}

static void only_the_steps_within_the_bounds_count(void **state)
{
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        bool marked = variant & 1;
        struct sim *sim = run(variant & 2 ? bounds(50, 40, 0) : bounds(50, 0, 0.79), marked);
        const Rw__Report *report = sim->draft.report;
        assert_string_equal(report->verdict, "healthy");
        assert_int_equal(report->job->steps, 40);
        assert_near(report->job->step_s, 0.02, 1e-5);
        assert_int_equal(report->collectives[0]->calls, 40);
        assert_near(report->ranks[1]->compute_s, 40 * 0.019, 1e-3);
        assert_says(sim_gap(sim, "bounded")->description, "steps 50 to 89");
        if (marked)
            assert_int_equal(report->call_tree[0]->count, 4 * 40);
        sim_destroy(sim);
    }
}

static void with_no_bounds_all_counts(void **state)
{
    (void)state;
    struct sim *sim = run((Rw__SegmentStart)RW__SEGMENT_START__INIT, true);
    assert_finding(sim->draft.report, "straggler", 2);
    assert_int_equal(sim->draft.report->collectives[0]->calls, 200);
    assert_null(sim_gap(sim, "bounded"));
    sim_destroy(sim);
}

static void a_warm_up_longer_than_the_run_is_not_called_healthy(void **state)
{
    (void)state;
    struct sim *sim = run(bounds(500, 0, 0), false);
    assert_string_equal(sim->draft.report->verdict, "insufficient_data");
    assert_says(sim_gap(sim, "bounded")->description, "none is measured");
    assert_false(sim->draft.report->ranks[0]->has_compute_s ||
                 sim->draft.report->ranks[0]->has_wait_s);
    sim_destroy(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_steps_within_the_bounds_count),
        cmocka_unit_test(with_no_bounds_all_counts),
        cmocka_unit_test(a_warm_up_longer_than_the_run_is_not_called_healthy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
