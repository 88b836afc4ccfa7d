#include "findings.h"
#include "present.h"
#include "simulator.h"
#include "words.h"

/* An analysis beside the simulator's own, of which a snapshot is taken after every frame. */
struct watcher {
    struct rw_analysis *analysis;
    double until_ms;
    struct rw_draft snapshot; /* the last one before `until_ms` */
};

static void watch(struct sim *sim, int64_t time_ns, const Rw__Frame *frame)
{
    struct watcher *watcher = sim->context;
    rw_analysis_feed(watcher->analysis, time_ns, frame);
    if ((double)time_ns > watcher->until_ms * RW_MS)
        return;
    rw_draft_clear(&watcher->snapshot);
    rw_draft_init(&watcher->snapshot);
    rw_present_snapshot(watcher->analysis, &watcher->snapshot);
}

static const Rw__LiveReport *play(struct sim *sim, struct watcher *watcher, double until_ms)
{
    *watcher =
        (struct watcher){rw_analysis_create((struct rw_analysis_listener){0}), until_ms, {0}};
    sim->context = watcher;
    sim->tap = watch;
    sim_report(sim);
    return watcher->snapshot.report->live;
}

static void release(struct sim *sim, struct watcher *watcher)
{
    rw_analysis_destroy(watcher->analysis);
    rw_draft_clear(&watcher->snapshot);
    sim_destroy(sim);
}

static void train(struct sim *sim, int steps, int slow, double slow_ms)
{
    for (int step = 0; step < steps; step++) {
        for (int rank = 0; rank < sim->size; rank++)
            sim_work(sim, rank, rank == slow ? slow_ms : 40, 0.002);
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20, 1);
    }
}

static void the_slow_rank_comes_first_and_the_rate_is_the_present_one(void **state)
{
    (void)state;
    struct sim *sim = sim_create(8, 1);
    struct watcher watcher;
    train(sim, 200, -1, 0);
    train(sim, 100, 5, 79);
    const Rw__LiveReport *live = play(sim, &watcher, sim->ranks[0].now_ms - 300);
    assert_int_equal(live->n_ranks, 8);
    assert_int_equal(live->ranks[0]->rank, 5);
    assert_true(fabs(live->ranks[0]->excess - 39.0 / 80) < 0.01);
    assert_true(fabs(live->ranks[1]->excess) < 0.01 &&
                fabs(live->ranks[1]->wait - 39.0 / 80) < 0.01);
    assert_true(fabs(live->step_s - 0.080) < 0.001);
    assert_false(live->has_stalled_s);
    assert_int_equal(live->n_calls, 0);
    assert_finding(watcher.snapshot.report, "straggler", 1 << 5);
    release(sim, &watcher);
}

static void a_rank_is_compared_only_within_its_role(void **state)
{
    (void)state;
    struct sim *sim = sim_create(7, 1);
    struct watcher watcher;
    int heavy = sim_group(sim, 0, 3, 1), light = sim_group(sim, 3, 4, 1);
    for (int step = 0; step < 60; step++) {
        for (int rank = 0; rank < sim->size; rank++)
            sim_work(sim, rank, rank < 3 ? 60 : rank == 4 ? 30 : 20, 0.002);
        sim_collective(sim, heavy, RW_OP_ALLGATHER, 1 << 10, 1);
        sim_collective(sim, light, RW_OP_ALLTOALL, 1 << 22, 1);
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20, 1);
    }
    const Rw__LiveReport *live = play(sim, &watcher, sim->ranks[0].now_ms - 300);
    assert_int_equal(live->roles, 2);
    assert_int_equal(live->ranks[0]->rank, 4);
    for (size_t i = 0; i < live->n_ranks; i++) {
        assert_int_equal(live->ranks[i]->role, live->ranks[i]->rank >= 3);
        assert_true(i == 0 || fabs(live->ranks[i]->excess) < 0.01);
    }
    release(sim, &watcher);
}

static void ranks_in_one_collective_are_one_call_in_flight(void **state)
{
    (void)state;
    struct sim *sim = sim_create(8, 1);
    struct watcher watcher;
    train(sim, 40, -1, 0);
    double stuck_ms = sim->ranks[0].now_ms;
    train(sim, 1, 2, 9000);
    const Rw__LiveReport *live = play(sim, &watcher, stuck_ms + 7000);
    assert_int_equal(live->n_calls, 1);
    const Rw__LiveCall *call = live->calls[0];
    assert_string_equal(call->op, "allreduce");
    assert_int_equal(call->group_size, 8);
    assert_string_equal(rw_say_rank_list(call->ranks, call->n_ranks).text, "0-1,3-7");
    assert_true(fabs(call->open_s - 7) < 0.3 && fabs(live->stalled_s - 7) < 0.3);
    release(sim, &watcher);
}

static void watching_changes_no_report(void **state)
{
    (void)state;
    struct sim *sim = sim_create(4, 1);
    struct watcher watcher;
    train(sim, 60, 1, 60);
    play(sim, &watcher, INFINITY);
    struct rw_draft draft;
    rw_draft_init(&draft);
    rw_analysis_finish(watcher.analysis);
    rw_analysis_report(watcher.analysis, &draft);
    assert_null(draft.report->live);
    assert_string_equal(assert_finding(draft.report, "straggler", 1 << 1)->description,
                        sim->draft.report->findings[0]->description);
    rw_draft_clear(&draft);
    release(sim, &watcher);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_slow_rank_comes_first_and_the_rate_is_the_present_one),
        cmocka_unit_test(a_rank_is_compared_only_within_its_role),
        cmocka_unit_test(ranks_in_one_collective_are_one_call_in_flight),
        cmocka_unit_test(watching_changes_no_report),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
