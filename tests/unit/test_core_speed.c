/* A core that is slower for a while, and a rank that has more to do. */
#include "findings.h"
#include "sim_notes.h"

#define STEP_MS 20
#define LOOP_NS 700
#define ALL (-1)

/* A rank's core is `core` times as slow in these steps. */
struct spell {
    int rank;
    int from;
    int to;
    double core;
};

struct job {
    int size;
    int ranks_per_host;
    int steps;
    struct spell spells[2];
    double more_work; /* of rank 1, as a share */
    double varies;    /* the deviation of all work, on top of the usual */
    double outdoes;   /* the work loses what the loop does to the power of one more than this */
    bool in_region;   /* the work is one, and sleep follows it */
    bool staged;      /* each rank waits for the one before it */
    bool untimed;     /* as in a journal from before cores were timed */
    double *step_ends_ms;
};

static double core_of(const struct job *job, int rank, int step)
{
    for (const struct spell *spell = job->spells; spell < job->spells + 2; spell++)
        if ((spell->rank == rank || spell->rank == ALL) && step >= spell->from && step < spell->to)
            return spell->core;
    return 1;
}

static void time_core(struct sim *sim, Rw__Process *process)
{
    const struct job *job = sim->context;
    double sum = 0, count = 0;
    for (int step = 0; step < job->steps; step++) {
        double age_ms = sim->report_ms - job->step_ends_ms[step];
        if (age_ms >= 0 && age_ms < 200) {
            sum += core_of(job, process->rank, step);
            count++;
        }
    }
    if (count > 0 && !job->untimed)
        process->usage->core_loop_ns = (uint32_t)(LOOP_NS * sum / count);
}

static struct sim *run(struct job job)
{
    struct sim *sim = sim_create(job.size, 1);
    job.step_ends_ms = rw_calloc(job.steps, sizeof(double));
    for (int step = 0; step < job.steps; step++) {
        for (int rank = 0; rank < job.size; rank++) {
            double ms = STEP_MS * pow(core_of(&job, rank, step), 1 + job.outdoes) *
                        (1 + (rank == 1) * job.more_work);
            sim->ranks[rank].running = 1;
            if (job.staged && rank > 0)
                sim_receive(sim, sim_send(sim, rank - 1, rank), 0.05);
            if (job.in_region)
                sim_region(sim, rank, RW_NAME_FORWARD, "forward", ms, 0.02);
            sim_work(sim, rank, job.in_region ? STEP_MS : ms, 0.02 + job.varies);
        }
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1024, 0.05);
        job.step_ends_ms[step] = sim->ranks[0].now_ms;
    }
    sim->ranks_per_host = job.ranks_per_host;
    sim->context = &job;
    sim->edit = time_core;
    sim_report(sim);
    sim->context = NULL;
    free(job.step_ends_ms);
    return sim;
}

static void assert_excused(struct job job, size_t count)
{
    struct sim *sim = run(job);
    assert_int_equal(sim->draft.report->n_findings, 0);
    assert_int_equal(sim->announced, 0);
    assert_string_equal(sim->draft.report->verdict, "insufficient_data");
    const Rw__Gap *gap = sim_gap(sim, "core_speed");
    assert_non_null(gap);
    assert_int_equal(gap->n_ranks, count);
    assert_says(gap->description, "% slower than theirs");
    sim_destroy(sim);
}

static void assert_blamed(struct job job, const char *words)
{
    struct sim *sim = run(job);
    const Rw__Finding *finding = assert_finding(sim->draft.report, "straggler", 1 << 1);
    assert_string_equal(finding->cause, "compute");
    assert_says(finding->description, words);
    sim_destroy(sim);
}

static void a_spell_on_a_slower_core_is_told_and_not_blamed(void **state)
{
    (void)state;
    assert_excused((struct job){2, 2, 150, .spells = {{1, 0, 150, 2}}}, 1);
    assert_excused((struct job){2, 2, 200, .spells = {{1, 60, 140, 1.6}}}, 1);
    assert_excused((struct job){4, 1, 150, .spells = {{1, 0, 150, 1.2}}}, 1);
    assert_excused((struct job){2, 2, 150, .spells = {{1, 0, 150, 2}}, .in_region = true}, 1);
    assert_excused((struct job){2, 2, 150, .spells = {{1, 0, 150, 1.9}}, .varies = 0.3}, 1);
    assert_excused((struct job){2, 2, 200, .spells = {{1, 0, 80, 2}, {0, 120, 200, 2}}}, 2);
}

static void work_that_loses_more_than_the_loop_is_still_spared(void **state)
{
    (void)state;
    assert_excused(
        (struct job){2, 2, 150, .spells = {{1, 0, 150, 1.2}}, .outdoes = 0.6, .varies = 0.18}, 1);
}

static void an_excess_that_ignores_its_cores_swings_is_blamed(void **state)
{
    (void)state;
    struct job job = {2, 2, 150, .spells = {{1, 0, 70, 1.8}, {1, 70, 150, 1.2}}};
    assert_excused(job, 1);
    job.outdoes = -1;
    job.more_work = 0.2;
    assert_blamed(job, "more to do");
}

static void a_core_that_stays_slow_is_named_as_the_reason(void **state)
{
    (void)state;
    assert_blamed((struct job){4, 1, 2500, .spells = {{1, 0, 2500, 1.5}}},
                  "a fixed loop 50% slower");
}

static void cores_that_are_slow_in_turn_for_long_blame_nobody(void **state)
{
    (void)state;
    struct sim *sim =
        run((struct job){2, 2, 3000, .spells = {{0, 0, 1200, 2}, {1, 1300, 3000, 2}}});
    assert_findings(sim->draft.report, "straggler", 0);
    sim_destroy(sim);
}

static void more_work_is_blamed_through_any_spell(void **state)
{
    (void)state;
    assert_blamed((struct job){2, 2, 150, .more_work = 0.2}, "more to do");
    assert_blamed((struct job){2, 2, 150, .more_work = 0.2, .untimed = true}, "more to do");
    assert_blamed((struct job){2, 2, 200, .spells = {{1, 100, 200, 2}}, .more_work = 0.25},
                  "more to do");
    assert_blamed((struct job){2, 2, 200, .spells = {{0, 100, 200, 2}}, .more_work = 0.25},
                  "more to do");
    assert_blamed((struct job){2, 2, 100, .spells = {{1, 0, 100, 1.5}}, .more_work = 2},
                  "more to do");
}

static void cores_that_all_slow_down_are_a_slowdown_once_that_lasts(void **state)
{
    (void)state;
    static const struct {
        struct job job;
        size_t slowdowns;
    } cases[] = {{{2, 2, 200, .spells = {{ALL, 100, 200, 2}}}, 0},
                 {{2, 2, 200, .spells = {{ALL, 100, 200, 2}}, .untimed = true}, 1},
                 {{2, 2, 2000, .spells = {{ALL, 100, 2000, 2}}}, 1}};
    for (size_t i = 0; i < RW_COUNT_OF(cases); i++) {
        struct sim *sim = run(cases[i].job);
        const Rw__Finding *found =
            assert_findings(sim->draft.report, "slowdown", cases[i].slowdowns);
        if (found && !cases[i].job.untimed)
            assert_says(found->description, "on slower cores");
        sim_destroy(sim);
    }
}

static void a_stage_on_a_slower_core_is_not_called_long(void **state)
{
    (void)state;
    static const struct job jobs[] = {{3, 3, 120, .more_work = 0.8, .staged = true},
                                      {3, 3, 120, .spells = {{1, 0, 120, 1.8}}, .staged = true}};
    for (size_t i = 0; i < RW_COUNT_OF(jobs); i++) {
        struct sim *sim = run(jobs[i]);
        assert_findings(sim->draft.report, "imbalance", i == 0);
        assert_string_equal(sim->draft.report->verdict, i == 0 ? "findings" : "insufficient_data");
        sim_destroy(sim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_spell_on_a_slower_core_is_told_and_not_blamed),
        cmocka_unit_test(work_that_loses_more_than_the_loop_is_still_spared),
        cmocka_unit_test(an_excess_that_ignores_its_cores_swings_is_blamed),
        cmocka_unit_test(a_core_that_stays_slow_is_named_as_the_reason),
        cmocka_unit_test(cores_that_are_slow_in_turn_for_long_blame_nobody),
        cmocka_unit_test(more_work_is_blamed_through_any_spell),
        cmocka_unit_test(a_stage_on_a_slower_core_is_not_called_long),
        cmocka_unit_test(cores_that_all_slow_down_are_a_slowdown_once_that_lasts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
