/* Hangs, desyncs and deaths of simulated jobs. */
#include "findings.h"
#include "sim_stuck.h"

#include <signal.h>

#define RANKS 8
#define TIMEOUT_MS 2000
#define DEFAULT_MS 45000
#define STEPS 30

static struct sim *sim;
static struct sim_stuck *stuck;

static void play(int stages, int steps)
{
    for (int step = 0; step < steps; step++)
        sim_grid_step(sim, stages, 50, 0.01, NULL, NULL);
}

static void begin(double timeout_ms, int stages, int steps)
{
    sim = sim_create(RANKS, 1);
    stuck = sim_stuck_create(sim, timeout_ms);
    play(stages, steps);
}

static int end(void **state)
{
    (void)state;
    sim_destroy(sim);
    free(stuck);
    return 0;
}

/* The others go as far as they can, and the job is cut off `ms` later. */
static const Rw__Report *stand_still(int stages, double ms)
{
    play(stages, 1);
    sim->cut_ms = sim_latest_ms(sim) + ms;
    return sim_report(sim);
}

static const Rw__Finding *assert_hang(const Rw__Report *report, const char *cause, uint64_t ranks)
{
    const Rw__Finding *finding = assert_finding(report, "hang", ranks);
    assert_string_equal(finding->cause ? finding->cause : "", cause);
    return finding;
}

static void assert_no_ending(const Rw__Report *report)
{
    assert_findings(report, "hang", 0);
    assert_findings(report, "desync", 0);
    assert_findings(report, "rank_died", 0);
}

static double waited_ms(void)
{
    return sim->announced_at_ms + SIM_START_MS - sim_latest_ms(sim);
}

static void an_absent_rank_is_named_through_the_chain_and_on_time(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 2, STEPS);
    struct sim_fate *fate = sim_stall(sim, 1, 'S');
    fate->region = "data_loading";
    fate->frame = "/job/train.py:8 in load\033";
    const Rw__Finding *finding = assert_hang(stand_still(2, 6000), "absent", 1 << 1);
    assert_string_equal(finding->location, "train.py:8 in load?");
    assert_string_equal(finding->hang->culprits[0]->region, "data_loading");
    assert_near(metric_of(finding, "waiting_ranks"), RANKS - 1, 0);
    assert_near(finding->first_step, STEPS, 1);
    assert_int_equal(sim->announced, 1);
    assert_in_range(waited_ms(), TIMEOUT_MS, TIMEOUT_MS + 1000);
}

static void a_wait_within_the_timeout_is_no_hang(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    sim_work(sim, 3, 0.8 * TIMEOUT_MS, 0);
    play(0, STEPS);
    assert_no_ending(sim_report(sim));
}

static void a_pause_of_all_ranks_is_no_hang(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    for (int rank = 0; rank < RANKS; rank++)
        sim_work(sim, rank, 3 * TIMEOUT_MS, 0);
    play(0, STEPS);
    assert_no_ending(sim_report(sim));
}

static void waiting_for_ranks_that_move_is_no_hang(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    int evaluators = sim_group(sim, 0, 2, 1);
    for (int batch = 0; batch < 100; batch++) {
        sim_work(sim, 0, 60, 0);
        sim_collective(sim, evaluators, RW_OP_ALLREDUCE, 8, 0.1);
    }
    play(0, STEPS);
    assert_no_ending(sim_report(sim));
}

static void a_part_of_the_job_can_hang_while_the_rest_goes_on(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    int rest = sim_group(sim, 2, RANKS - 2, 1);
    sim_stall(sim, 0, 'S');
    sim_block_message(sim, 1, RW_OP_RECV, 0);
    for (int step = 0; step < 100; step++) {
        sim_work(sim, 2, 50, 0);
        sim_collective(sim, rest, RW_OP_ALLREDUCE, 8, 0.1);
    }
    sim->cut_ms = sim_latest_ms(sim);
    assert_hang(sim_report(sim), "absent", 1 << 0);
}

static void a_job_can_hang_and_clear_twice(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    for (int time = 0; time < 2; time++) {
        sim_work(sim, 5, 2 * TIMEOUT_MS, 0);
        play(0, STEPS);
    }
    const Rw__Finding *finding = assert_findings(sim_report(sim), "hang", 2);
    assert_true(finding->hang->cleared);
    assert_string_equal(finding->severity, "medium");
    assert_near(finding->hang->duration_s, 2e-3 * TIMEOUT_MS, 0.5);
    assert_int_equal(sim->announced, 4);
}

static void the_default_timeout_finds_a_sleeping_rank(void **state)
{
    (void)state;
    begin(0, 0, 12);
    sim_stall(sim, 2, 'S');
    assert_hang(stand_still(0, DEFAULT_MS + 3000), "absent", 1 << 2);
    assert_in_range(waited_ms(), DEFAULT_MS, DEFAULT_MS + 1000);
}

static void the_default_timeout_spares_start_up(void **state)
{
    (void)state;
    begin(0, 0, 1);
    sim_stall(sim, 0, 'S');
    assert_no_ending(stand_still(0, 2 * DEFAULT_MS));
}

static void the_default_timeout_spares_a_checkpoint(void **state)
{
    (void)state;
    begin(0, 0, STEPS);
    sim_stall(sim, 0, 'S')->writes = true;
    assert_no_ending(stand_still(0, 2 * DEFAULT_MS));
}

static void the_default_timeout_spares_an_evaluation(void **state)
{
    (void)state;
    begin(0, 0, STEPS);
    sim_stall(sim, 0, 'S')->frame = "train.py:9 in evaluate";
    assert_no_ending(stand_still(0, 2 * DEFAULT_MS));
}

static void the_default_timeout_follows_long_steps(void **state)
{
    (void)state;
    begin(0, 0, 0);
    for (int step = 0; step < 12; step++)
        sim_grid_step(sim, 0, 8000, 0, NULL, NULL);
    sim_stall(sim, 2, 'T');
    const Rw__Finding *finding = assert_hang(stand_still(0, 85000), "stopped", 1 << 2);
    assert_near(finding->hang->timeout_s, 80, 1);
}

static void a_silent_host_is_not_blamed(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    for (int rank = 2; rank < 4; rank++)
        sim_stall(sim, rank, 'S')->silent_ms = sim_latest_ms(sim);
    const Rw__Finding *finding = assert_hang(stand_still(0, 5000), "", 0);
    assert_int_equal(finding->n_hosts, 0);
    assert_says(finding->description, "Nothing is heard from ranks 2-3");
}

static void a_call_that_all_have_entered_has_no_culprit(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    for (int rank = 0; rank < RANKS; rank++)
        sim_block(sim, rank, SIM_WORLD, RW_OP_ALLREDUCE, 8);
    assert_says(assert_hang(stand_still(0, 5000), "", 0)->description, "no rank stands out");
}

static void a_ring_of_sends_is_a_deadlock(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    for (int rank = 0; rank < 3; rank++)
        sim_block_message(sim, rank, RW_OP_SEND, (rank + 1) % 3);
    assert_hang(stand_still(0, 5000), "deadlock", 0x7);
}

static void messages_with_other_tags_do_not_meet(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    sim_block_message(sim, 0, RW_OP_SEND, 1)->tag = 1;
    sim_block_message(sim, 1, RW_OP_RECV, 0)->tag = 2;
    assert_hang(stand_still(0, 5000), "deadlock", 0x3);
}

static void a_receive_from_anyone_waits_for_the_rank_that_is_free(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    sim_block_message(sim, 0, RW_OP_RECV, RW_NO_PEER);
    sim_stall(sim, 6, 'R');
    for (int rank = 1; rank < RANKS; rank++)
        if (rank != 6)
            sim_block_message(sim, rank, RW_OP_RECV, 0);
    assert_hang(stand_still(0, 5000), "absent", 1 << 6);
}

static void a_rank_in_finalize_has_left(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    sim_event(sim, 4, RW_KIND_CALL, RW_OP_FINALIZE, 0, sim->ranks[4].now_ms);
    sim_block(sim, 4, SIM_WORLD, RW_OP_FINALIZE, 0);
    assert_hang(stand_still(0, 5000), "exited", 1 << 4);
}

static void a_mismatch_that_hangs_is_only_a_desync(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    sim_block(sim, 7, SIM_WORLD, RW_OP_BARRIER, 0);
    const Rw__Report *report = stand_still(0, 5000);
    assert_true(assert_finding(report, "desync", 1 << 7)->hang->has_timeout_s);
    assert_findings(report, "hang", 0);
}

static void a_mismatch_that_passes_names_the_minority(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    sim->ranks[0].events.items[STEPS / 2].bytes = 4;
    assert_says(assert_finding(sim_report(sim), "desync", 1 << 0)->description, "on 4 bytes");
}

static void a_mismatch_that_passed_does_not_hide_a_later_hang(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    sim->ranks[0].events.items[STEPS - 1].bytes = 4;
    sim_stall(sim, 5, 'T');
    assert_hang(stand_still(0, 5000), "stopped", 1 << 5);
}

/* All that have no other end get SIGTERM. */
static const Rw__Report *end_job(double after_ms)
{
    double at_ms = sim_latest_ms(sim) + after_ms;
    for (int rank = 0; rank < RANKS; rank++) {
        struct sim_fate *fate = &stuck->fates[rank];
        fate->signal = fate->end_ms > 0 ? fate->signal : SIGTERM;
        fate->end_ms = fate->end_ms > 0 ? fate->end_ms : at_ms + rank;
    }
    sim->cut_ms = at_ms + 1000;
    return sim_report(sim);
}

static struct sim_fate *kill_rank(int rank, int signal)
{
    struct sim_fate *fate = sim_stall(sim, rank, 'R');
    fate->end_ms = sim_latest_ms(sim) + 40;
    fate->signal = signal;
    return fate;
}

static void the_first_to_die_is_named_though_the_rest_follow_at_once(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    kill_rank(5, SIGSEGV);
    assert_says(assert_finding(end_job(41), "rank_died", 1 << 5)->description, "SIGSEGV");
}

static void a_crash_just_after_a_pause_is_not_placed_in_the_pause(void **state)
{
    for (int pause_ms = 1400; pause_ms < 1600; pause_ms += 50) {
        if (pause_ms > 1400)
            end(state);
        begin(TIMEOUT_MS, 0, STEPS);
        struct sim_fate *fate = sim_stall(sim, 5, 'S');
        fate->stuck = false;
        fate->frame = "train.py:7 in load";
        sim_work(sim, 5, pause_ms, 0);
        fate->until_ms = sim->ranks[5].now_ms;
        play(0, 1);
        fate->stuck = true;
        fate->end_ms = sim_latest_ms(sim) + 10;
        fate->signal = SIGSEGV;
        const Rw__Finding *finding = assert_finding(end_job(11), "rank_died", 1 << 5);
        assert_null(strstr(finding->description, "train.py"));
    }
}

static void a_death_needs_neither_its_own_status_nor_the_jobs(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    sim->exit_status = -1;
    kill_rank(5, 0)->unseen = true;
    assert_finding(end_job(1000), "rank_died", 1 << 5);
    assert_false(sim->draft.report->job->has_exit_status);
}

static void ranks_that_all_just_leave_a_job_with_no_status_have_not_died(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    sim->exit_status = -1;
    for (int rank = 0; rank < RANKS; rank++) {
        struct sim_fate *fate = kill_rank(rank, 0);
        fate->unseen = true;
        fate->end_ms += rank ? 600 : 0;
    }
    assert_no_ending(end_job(1000));
}

static void a_job_that_is_stopped_as_a_whole_has_no_death(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    assert_no_ending(end_job(40));
}

static void ranks_that_all_raise_one_error_are_not_named(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    for (int rank = 0; rank < RANKS; rank++)
        kill_rank(rank, 0)->error = "KeyError";
    assert_says(assert_finding(end_job(40), "rank_died", 0)->description, "KeyError");
}

static void a_status_alone_is_no_death_and_is_in_the_summary(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    sim->exit_status = 7;
    const Rw__Report *report = sim_report(sim);
    assert_string_equal(report->verdict, "healthy");
    assert_says(report->summary, "The job exited with status 7");
    assert_null(strstr(report->summary, "Healthy"));
}

static void a_rank_whose_call_failed_is_not_named_for_a_silent_one(void **state)
{
    (void)state;
    begin(TIMEOUT_MS, 0, STEPS);
    sim_stall(sim, 7, 'S')->silent_ms = sim_latest_ms(sim);
    struct rw_event *failed =
        sim_event(sim, 0, RW_KIND_FINISH, RW_OP_ALLREDUCE, 8, sim->ranks[0].now_ms + 10);
    failed->seq = STEPS;
    failed->flags = RW_FLAG_FAILED | RW_FLAG_UNNUMBERED | RW_FLAG_BACKGROUND;
    kill_rank(0, 0)->status = 1;
    assert_no_ending(end_job(100));
    assert_non_null(sim_gap(sim, "death_unclear"));
}

static void a_watchdog_that_ends_a_waiting_rank_shows_the_hang(void **state)
{
    (void)state;
    begin(0, 0, STEPS);
    sim_stall(sim, 3, 'S');
    play(0, 1);
    kill_rank(0, SIGABRT)->end_ms += 10000;
    const Rw__Report *report = end_job(10100);
    assert_hang(report, "absent", 1 << 3);
    assert_findings(report, "rank_died", 0);
}

#define TEST(name) cmocka_unit_test_teardown(name, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_absent_rank_is_named_through_the_chain_and_on_time),
        TEST(a_wait_within_the_timeout_is_no_hang),
        TEST(a_pause_of_all_ranks_is_no_hang),
        TEST(waiting_for_ranks_that_move_is_no_hang),
        TEST(a_part_of_the_job_can_hang_while_the_rest_goes_on),
        TEST(a_job_can_hang_and_clear_twice),
        TEST(the_default_timeout_finds_a_sleeping_rank),
        TEST(the_default_timeout_spares_start_up),
        TEST(the_default_timeout_spares_a_checkpoint),
        TEST(the_default_timeout_spares_an_evaluation),
        TEST(the_default_timeout_follows_long_steps),
        TEST(a_silent_host_is_not_blamed),
        TEST(a_call_that_all_have_entered_has_no_culprit),
        TEST(a_ring_of_sends_is_a_deadlock),
        TEST(messages_with_other_tags_do_not_meet),
        TEST(a_receive_from_anyone_waits_for_the_rank_that_is_free),
        TEST(a_rank_in_finalize_has_left),
        TEST(a_mismatch_that_hangs_is_only_a_desync),
        TEST(a_mismatch_that_passes_names_the_minority),
        TEST(a_mismatch_that_passed_does_not_hide_a_later_hang),
        TEST(the_first_to_die_is_named_though_the_rest_follow_at_once),
        TEST(a_crash_just_after_a_pause_is_not_placed_in_the_pause),
        TEST(a_death_needs_neither_its_own_status_nor_the_jobs),
        TEST(ranks_that_all_just_leave_a_job_with_no_status_have_not_died),
        TEST(a_status_alone_is_no_death_and_is_in_the_summary),
        TEST(a_job_that_is_stopped_as_a_whole_has_no_death),
        TEST(ranks_that_all_raise_one_error_are_not_named),
        TEST(a_rank_whose_call_failed_is_not_named_for_a_silent_one),
        TEST(a_watchdog_that_ends_a_waiting_rank_shows_the_hang),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
