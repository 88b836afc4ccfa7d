/* What is not seen is said, and never turns into blame. */
#include "findings.h"
#include "simulator.h"

#include <string.h>

#define RANKS 6

/* All ranks wait half the time, for each rank in turn. Lost events would look like work. */
static struct sim *run(int steps)
{
    struct sim *sim = sim_create(RANKS, 1);
    for (int step = 0; step < steps; step++) {
        for (int rank = 0; rank < RANKS; rank++)
            sim_work(sim, rank, rank == step % RANKS ? 20 : 10, 0.01);
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20, 0.5);
    }
    return sim;
}

/* The verdict, were it not for the pauses. */
static const char *verdict_beside_pauses(const Rw__Report *report)
{
    assert_string_equal(assert_finding(report, "imbalance", 0)->cause, "rotating_pause");
    assert_int_equal(report->n_findings, 1);
    for (size_t i = 0; i < report->n_gaps; i++)
        if (report->gaps[i]->limits_verdict)
            return "insufficient_data";
    return "healthy";
}

static void an_empty_journal_is_insufficient(void **state)
{
    (void)state;
    struct rw_analysis *analysis = rw_analysis_create((struct rw_analysis_listener){0});
    struct rw_draft draft;
    rw_draft_init(&draft);
    rw_analysis_finish(analysis);
    rw_analysis_report(analysis, &draft);
    assert_string_equal(draft.report->verdict, "insufficient_data");
    assert_false(draft.report->job->has_ranks || draft.report->job->has_exit_status);
    rw_draft_clear(&draft);
    rw_analysis_destroy(analysis);
}

static void eight_steps_are_enough_and_seven_are_not(void **state)
{
    (void)state;
    for (int steps = 0; steps <= 8; steps++) {
        struct sim *sim = run(steps);
        assert_string_equal(sim_report(sim)->verdict, steps < 8 ? "insufficient_data" : "healthy");
        sim_destroy(sim);
    }
}

static void missing_ranks_give_one_warning(void **state)
{
    (void)state;
    for (int steps = 50; steps <= 500; steps *= 10) {
        struct sim *sim = run(steps);
        sim->ranks[0].unwatched = sim->ranks[1].unwatched = true;
        const Rw__Report *report = sim_report(sim);
        assert_string_equal(verdict_beside_pauses(report), "insufficient_data");
        assert_int_equal(report->job->ranks_seen, RANKS - 2);
        assert_int_equal(report->job->steps, steps);
        assert_int_equal(report->collectives[0]->calls, steps);
        assert_int_equal(sim_gap(sim, "missing_ranks")->n_ranks, 2);
        assert_int_equal(sim->warnings, 1);
        sim_destroy(sim);
    }
}

static void dropped_events_are_counted_and_not_taken_for_work(void **state)
{
    (void)state;
    for (int rank = 0; rank < RANKS; rank += 3) {
        struct sim *sim = run(500);
        sim->ranks[rank].drop_from_ms = 3000;
        sim->ranks[rank].drop_to_ms = 8000;
        const Rw__Report *report = sim_report(sim);
        assert_int_equal(report->ranks[rank]->events + report->ranks[rank]->dropped_events, 502);
        assert_near(report->ranks[rank]->unattributed_s, 5, 0.5);
        assert_int_equal(sim_gap(sim, "lost_events")->ranks[0], rank);
        assert_string_equal(verdict_beside_pauses(report), "insufficient_data");
        sim_destroy(sim);
    }
}

/* The first ranks, whose calls mark the steps, lose most of the run. Rank 1 is slow from `onset`.
 */
static struct sim *run_with_a_hole(int losers, int onset, int calls_a_step)
{
    struct sim *sim = sim_create(RANKS, 1);
    for (int step = 0; step < 600; step++) {
        for (int rank = 0; rank < RANKS; rank++)
            sim_work(sim, rank, rank == 1 && step >= onset ? 20 : 10, 0.01);
        for (int call = 0; call < calls_a_step; call++)
            sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << (20 - call), 0.1);
        for (struct sim_rank *rank = sim->ranks; rank < sim->ranks + losers; rank++) {
            rank->drop_from_ms = step == 130 ? rank->now_ms : rank->drop_from_ms;
            rank->drop_to_ms = step == 500 ? rank->now_ms : rank->drop_to_ms;
        }
    }
    return sim;
}

static void steps_are_counted_across_lost_calls(void **state)
{
    (void)state;
    for (int i = 0; i < 4; i++) {
        struct sim *sim = run_with_a_hole(i % 2 ? RANKS : 1, 540, i / 2 ? 3 : 1);
        const Rw__Report *report = sim_report(sim);
        assert_int_equal(report->job->steps, 600);
        assert_in_range(assert_finding(report, "straggler", 1 << 1)->first_step, 539, 541);
        sim_destroy(sim);
    }
}

static void lost_steps_neither_end_a_straggler_nor_lower_its_price(void **state)
{
    (void)state;
    struct sim *sim = run_with_a_hole(RANKS, 0, 1);
    const Rw__Finding *finding = assert_finding(sim_report(sim), "straggler", 1 << 1);
    assert_non_null(strstr(finding->title, "is a straggler since"));
    assert_near(finding->expected_speedup, 2, 0.1);
    sim_destroy(sim);
}

static void a_lost_batch_costs_only_its_own_events(void **state)
{
    (void)state;
    struct sim *sim = run(500);
    sim->lost_batch = 20;
    const Rw__Report *report = sim_report(sim);
    const Rw__RankReport *rank = report->ranks[RANKS - 1];
    assert_in_range(rank->dropped_events, 9, 10);
    assert_int_equal(rank->events + rank->dropped_events, 502);
    assert_int_equal(report->collectives[0]->calls, 500 - rank->dropped_events);
    assert_int_equal(sim_gap(sim, "lost_events")->n_ranks, 2);
    assert_string_equal(verdict_beside_pauses(report), "healthy");
    sim_destroy(sim);
}

static void a_clock_jump_blames_nobody(void **state)
{
    (void)state;
    static const double jumps_ms[] = {15, -15, 60000, -60000};
    for (size_t i = 0; i < RW_COUNT_OF(jumps_ms); i++) {
        struct sim *sim = run(500);
        sim->jump_at_ms = 5100;
        sim->jump_ms = jumps_ms[i];
        const Rw__Report *report = sim_report(sim);
        assert_string_equal(verdict_beside_pauses(report), "healthy");
        assert_non_null(sim_gap(sim, "clock_jump"));
        assert_in_range(report->collectives[0]->calls, 490, 500);
        assert_near(report->ranks[RANKS - 1]->wait_s, report->ranks[0]->wait_s, 0.3);
        sim_destroy(sim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_journal_is_insufficient),
        cmocka_unit_test(eight_steps_are_enough_and_seven_are_not),
        cmocka_unit_test(missing_ranks_give_one_warning),
        cmocka_unit_test(dropped_events_are_counted_and_not_taken_for_work),
        cmocka_unit_test(steps_are_counted_across_lost_calls),
        cmocka_unit_test(lost_steps_neither_end_a_straggler_nor_lower_its_price),
        cmocka_unit_test(a_lost_batch_costs_only_its_own_events),
        cmocka_unit_test(a_clock_jump_blames_nobody),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
