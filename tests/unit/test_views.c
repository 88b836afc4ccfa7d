#include "codec.h"
#include "findings.h"
#include "format.h"
#include "sim_notes.h"

#include <stdio.h>

typedef double work_of(int rank, int step);

static struct sim *run(int size, int steps, work_of *work)
{
    struct sim *sim = sim_create(size, 1);
    sim->ranks_per_host = size > 64 ? 64 : 2;
    for (int step = 0; step < steps; step++) {
        for (int rank = 0; rank < size; rank++)
            sim_work(sim, rank, work(rank, step), 0.005);
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20, 1);
    }
    return sim;
}

static const Rw__AttemptViews *views_of(struct sim *sim)
{
    return sim_report(sim)->views->attempts[0];
}

static size_t row_of(const Rw__HeatMap *map, int rank)
{
    size_t row = 0;
    while (row + 1 < map->n_first_rank && map->first_rank[row + 1] <= rank)
        row++;
    return row;
}

static double cell_ms(const Rw__HeatMap *map, const int32_t *values, int rank, uint64_t step)
{
    size_t column = 0;
    while (map->last_step[column] < step)
        column++;
    int32_t value = values[row_of(map, rank) * map->n_step_s + column];
    return value == map->unknown ? NAN : 1e3 * map->step_s[column] * value / map->whole;
}

static const Rw__Lane *lane_of(const Rw__Timeline *timeline, int rank)
{
    for (size_t i = 0; i < timeline->n_lanes; i++)
        if (timeline->lanes[i]->rank == rank)
            return timeline->lanes[i];
    fail_msg("rank %d has no lane", rank);
    abort();
}

static double ms_in(const Rw__Timeline *timeline, const uint32_t *ticks, size_t count)
{
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += ticks[i];
    return 1e3 * timeline->duration_s * total / timeline->ticks;
}

static int awaited_longest(const Rw__Lane *lane)
{
    size_t longest = 0;
    for (size_t i = 0; i < lane->n_wait; i++)
        longest = lane->wait[i] > lane->wait[longest] ? i : longest;
    return lane->awaited[longest];
}

static double even(int rank, int step)
{
    (void)rank;
    (void)step;
    return 20;
}

/* Rank 2 is a straggler from step 100. Rank 1 stalls once, and far longer. */
static double faulty(int rank, int step)
{
    return 20 + 4 * (rank == 2 && step >= 100) + 60 * (rank == 1 && step == 700);
}

static void a_long_run_keeps_its_culprit_and_its_one_stall(void **state)
{
    (void)state;
    struct sim *sim = run(4, 3000, faulty);
    const Rw__HeatMap *map = views_of(sim)->heat;
    assert_in_range(map->n_step_s, 128, 256);
    assert_int_equal(map->last_step[map->n_step_s - 1], 2999);
    assert_near(cell_ms(map, map->excess, 2, 50), 0, 0.2);
    assert_near(cell_ms(map, map->excess, 2, 2000), 4, 0.2);
    assert_near(cell_ms(map, map->compute, 2, 2000), 24, 0.2);
    assert_near(cell_ms(map, map->wait, 0, 2000), 4, 0.2);
    assert_near(cell_ms(map, map->transfer, 0, 2000), 1, 0.1);
    assert_near(cell_ms(map, map->peak, 1, 700), 60, 1.5);
    assert_near(cell_ms(map, map->peak, 1, 800), 0, 0.5);
    sim_destroy(sim);
}

static void the_timeline_shows_the_culprit_and_not_a_passing_stall(void **state)
{
    (void)state;
    struct sim *sim = run(4, 1000, faulty);
    const Rw__Timeline *timeline = views_of(sim)->timelines[0];
    assert_true(timeline->has_rank && timeline->rank == 2 && timeline->first_step >= 100);
    for (int rank = 0; rank < 4; rank++) {
        const Rw__Lane *lane = lane_of(timeline, rank);
        assert_near(ms_in(timeline, lane->work, lane->n_work), rank == 2 ? 24 : 20, 0.5);
        assert_near(ms_in(timeline, lane->wait, lane->n_wait), rank == 2 ? 0 : 4, 0.6);
        assert_int_equal(awaited_longest(lane), rank == 2 ? RW_NO_PEER : 2);
    }
    sim_destroy(sim);
}

static void a_healthy_job_has_a_step_that_points_at_nobody(void **state)
{
    (void)state;
    struct sim *sim = run(4, 100, even);
    const Rw__AttemptViews *views = views_of(sim);
    assert_int_equal(views->n_timelines, 1);
    assert_false(views->timelines[0]->has_rank);
    assert_int_equal(views->timelines[0]->n_lanes, 4);
    sim_destroy(sim);
}

static double one_of_thousands(int rank, int step)
{
    return rank == 4001 ? 30 : rank == 77 && step == 9 ? 25 : 20;
}

static void ranks_that_share_a_row_hide_no_one(void **state)
{
    (void)state;
    struct sim *sim = run(4200, 14, one_of_thousands);
    const Rw__AttemptViews *views = views_of(sim);
    const Rw__HeatMap *map = views->heat;
    assert_in_range(map->n_first_rank, 2100, 2102);
    assert_int_equal(map->first_rank[row_of(map, 4001)], 4001);
    assert_near(cell_ms(map, map->excess, 4001, 9), 10, 0.5);
    assert_near(cell_ms(map, map->excess, 4000, 9), 0, 0.5);
    assert_near(cell_ms(map, map->excess, 76, 9), 5, 0.5);
    assert_int_equal(map->n_peak, 0);
    assert_int_equal(awaited_longest(lane_of(views->timelines[0], 0)), 4001);
    sim_destroy(sim);
}

static void what_was_not_seen_is_not_zero(void **state)
{
    (void)state;
    struct sim *sim = run(4, 100, even);
    sim->ranks[3].unwatched = true;
    const Rw__HeatMap *map = views_of(sim)->heat;
    assert_true(isnan(cell_ms(map, map->compute, 3, 50)));
    assert_true(isnan(cell_ms(map, map->transfer, 0, 50)));
    assert_near(cell_ms(map, map->compute, 0, 50), 20, 0.5);
    sim_destroy(sim);
}

static void thousands_of_calls_in_a_step_are_merged_and_keep_their_time(void **state)
{
    (void)state;
    struct sim *sim = sim_create(2, 1);
    for (int step = 0; step < 12; step++) {
        for (int call = 0; call < 2000; call++) {
            sim_work(sim, 0, 0.05, 0);
            sim_work(sim, 1, 0.05, 0);
            sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 8, 0.05);
        }
        sim_steps(sim);
    }
    const Rw__Timeline *timeline = views_of(sim)->timelines[0];
    const Rw__Lane *lane = lane_of(timeline, 1);
    assert_in_range(lane->n_work, 128, 520);
    assert_near(ms_in(timeline, lane->work, lane->n_work), 100, 3);
    sim_destroy(sim);
}

static void a_receiver_waits_for_its_sender_in_a_job_of_no_steps(void **state)
{
    (void)state;
    struct sim *sim = sim_create(3, 1);
    sim_work(sim, 2, 30, 0);
    sim_receive(sim, sim_send(sim, 2, 0), 1);
    const Rw__AttemptViews *views = views_of(sim);
    assert_null(views->heat);
    assert_false(views->timelines[0]->has_first_step);
    assert_int_equal(awaited_longest(lane_of(views->timelines[0], 0)), 2);
    sim_destroy(sim);
}

static void the_first_difference_keeps_each_version(void **state)
{
    (void)state;
    struct sim *sim = sim_create(4, 1);
    for (int step = 0; step < 30; step++) {
        for (int rank = 0; rank < 4; rank++) {
            sim_work(sim, rank, 20, 0);
            sim_reading(sim, rank, "w", RW_ROLE_PARAMETER, SIM_WORLD)->stats.checksum =
                rank == 1 && step >= 10 ? 0xbad : 0xfeed;
        }
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1024, 1);
        sim_steps(sim);
    }
    const Rw__AttemptViews *views = views_of(sim);
    assert_int_equal(views->agreement[9]->differed, 0);
    assert_int_equal(views->agreement[10]->differed, 1);
    assert_int_equal(views->n_votes, 1);
    const Rw__Vote *vote = views->votes[0];
    assert_true(vote->step == 10 && vote->n_versions == 2 && vote->versions[0]->n_ranks == 3);
    assert_int_equal(vote->versions[1]->ranks[0], 1);
    assert_string_equal(vote->versions[1]->checksum, "0000000000000bad");
    sim_destroy(sim);
}

static char *render(void (*format)(const Rw__Report *, FILE *), const Rw__Report *report)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    format(report, out);
    fclose(out);
    return text;
}

static void a_stored_report_gives_the_same_page_and_json_has_no_views(void **state)
{
    (void)state;
    struct sim *sim = run(4, 200, faulty);
    const Rw__Report *report = sim_report(sim);
    struct rw_draft stored;
    rw_draft_init(&stored);
    assert_true(rw_draft_load(&stored, rw_pack(&report->base, &sim->draft.arena)));
    char *page = render(rw_render_html, report), *again = render(rw_render_html, stored.report);
    char *json = render(rw_render_json, report);
    assert_string_equal(page, again);
    assert_says(page, report->findings[0]->title);
    assert_null(strstr(json, "views"));
    free(page);
    free(again);
    free(json);
    rw_draft_clear(&stored);
    sim_destroy(sim);
}

static void a_list_that_is_cut_is_told_of(void **state)
{
    (void)state;
    struct sim *sim = run(2, 10, even);
    Rw__Report *report = sim->draft.report;
    sim_report(sim);
    while (report->n_collectives < 20001)
        RW_APPEND(&sim->draft, report, collectives, report->collectives[0]);
    char *page = render(rw_render_html, report);
    assert_says(page, "the first 20000 of the 20001 rows of <code>collectives</code>");
    free(page);
    sim_destroy(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_run_keeps_its_culprit_and_its_one_stall),
        cmocka_unit_test(the_timeline_shows_the_culprit_and_not_a_passing_stall),
        cmocka_unit_test(a_healthy_job_has_a_step_that_points_at_nobody),
        cmocka_unit_test(ranks_that_share_a_row_hide_no_one),
        cmocka_unit_test(what_was_not_seen_is_not_zero),
        cmocka_unit_test(thousands_of_calls_in_a_step_are_merged_and_keep_their_time),
        cmocka_unit_test(a_receiver_waits_for_its_sender_in_a_job_of_no_steps),
        cmocka_unit_test(the_first_difference_keeps_each_version),
        cmocka_unit_test(a_stored_report_gives_the_same_page_and_json_has_no_views),
        cmocka_unit_test(a_list_that_is_cut_is_told_of),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
