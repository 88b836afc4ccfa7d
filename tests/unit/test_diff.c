#include "comparison.h"
#include "random.h"
#include "sim_notes.h"
#include "unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLOCKS 4

/* Pairs for each claim. RANKWATCH_TEST_PAIRS asks for more. */
static int pairs = 6;

/* A field that is 0 has the healthy job's value. */
struct job {
    uint64_t seed;
    int ranks;
    int steps;
    double machine; /* all work takes this many times as long */
    double wander;  /* of the machine, slowly, within the run */
    const char *slow;
    double factor;
    int only_rank; /* plus 1 */
    int from_step;
    bool sleeps;     /* in its data loading, which the machine then does not change */
    bool asleep;     /* all its work is, and the agent sees that */
    double queued;   /* share of the time without a core */
    int loop_ns;     /* its cores' time for the fixed loop; 0 if they are not timed */
    bool extra;      /* it has one more layer */
    double extra_ms; /* of one more, outside the passes */
    double noise;    /* of each layer, on top of the usual */
    double transfer_ms;
    int parts_at; /* the loss is a little off from this step on */
    bool nan;     /* or is no number */
    int lost_batch;
    int exit_status;
};

struct played {
    struct sim *sim;
    struct rw_sampler *sampler;
};

static void work(struct sim *sim, const struct job *job, int rank, enum rw_name_kind kind,
                 const char *name, double ms)
{
    if (job->slow && strstr(name, job->slow) && (!job->only_rank || job->only_rank == rank + 1) &&
        sim->ranks[rank].step >= (uint64_t)job->from_step)
        ms *= job->factor;
    if (job->wander > 0 && random_uniform(&sim->random) < 0.03) /* it loses its core */
        ms += 4 * random_uniform(&sim->random);
    sim_region(sim, rank, kind, name, ms, 0.03 + job->noise);
}

static void play_step(struct sim *sim, const struct job *job, int rank, double pace)
{
    if (job->sleeps)
        sim_region(sim, rank, RW_NAME_DATA_LOADING, "data_loading", 2, 0.002);
    sim_begin(sim, rank, RW_NAME_FORWARD, "forward");
    for (int block = 0; block < BLOCKS; block++) {
        char name[32];
        snprintf(name, sizeof(name), "blocks.%d", block);
        sim_begin(sim, rank, RW_NAME_LAYER, name);
        snprintf(name, sizeof(name), "blocks.%d.norm", block);
        work(sim, job, rank, RW_NAME_LAYER, name, 0.2 * pace);
        snprintf(name, sizeof(name), "blocks.%d.mlp", block);
        work(sim, job, rank, RW_NAME_FEED_FORWARD, name, 2 * pace);
        sim_end(sim, rank);
    }
    if (job->extra)
        work(sim, job, rank, RW_NAME_LAYER, "adapter", 0.1 * pace);
    sim_end(sim, rank);
    if (job->extra_ms > 0)
        work(sim, job, rank, RW_NAME_LAYER, "head", job->extra_ms * pace);
    work(sim, job, rank, RW_NAME_BACKWARD, "backward", 20 * pace);
    int step = (int)sim->ranks[rank].step;
    bool off = job->parts_at && step >= job->parts_at && rank == 1;
    double loss = 1.0 / (1 + step) * (off ? 1 + 1e-7 * pow(2, step - job->parts_at) : 1);
    sim_scalar(sim, rank, "loss", off && job->nan ? NAN : loss);
}

static int loop_ns;

static void time_core(struct sim *sim, Rw__Process *process)
{
    (void)sim;
    if (process->usage)
        process->usage->core_loop_ns = loop_ns;
}

static void feed(struct sim *sim, int64_t time_ns, const Rw__Frame *frame)
{
    rw_model_feed(sim->context, time_ns, frame);
}

static struct rw_compared play(struct job job, struct played *played)
{
    struct sim *sim = played->sim = sim_create(job.ranks ? job.ranks : 2, job.seed);
    played->sampler = rw_sampler_create(false);
    sim->context = rw_model_create(rw_sampler_listener(played->sampler));
    sim->tap = feed;
    sim->edit = time_core;
    loop_ns = job.loop_ns;
    sim->lost_batch = job.lost_batch;
    sim->exit_status = job.exit_status;
    double drift = 0;
    for (int step = 0; step < (job.steps ? job.steps : 60); step++) {
        drift = 0.95 * drift + 0.3 * job.wander * random_normal(&sim->random);
        for (int rank = 0; rank < sim->size; rank++) {
            sim->ranks[rank].running = job.asleep ? 0.01 : job.queued > 0 ? 1 - job.queued : 0;
            sim->ranks[rank].queued = job.queued;
            play_step(sim, &job, rank, (job.machine > 0 ? job.machine : 1) * exp(drift));
        }
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20,
                       job.transfer_ms > 0 ? job.transfer_ms : 1);
        sim_steps(sim);
    }
    const Rw__Report *report = sim_report(sim);
    rw_model_finish(sim->context);
    struct rw_run *run = rw_sampler_finish(played->sampler, sim->context);
    rw_model_destroy(sim->context);
    return (struct rw_compared){"run", report, run};
}

static struct rw_draft draft;

/* The result lasts until the next call. */
static const Rw__Diff *compare(struct job before, struct job after)
{
    struct played played[2];
    after.seed += 1000000;
    struct rw_compared runs[] = {play(before, &played[0]), play(after, &played[1])};
    rw_draft_clear(&draft);
    rw_draft_init(&draft);
    const Rw__Diff *diff = rw_compare(runs, &draft);
    for (int i = 0; i < 2; i++) {
        sim_destroy(played[i].sim);
        rw_sampler_destroy(played[i].sampler);
    }
    return diff;
}

#define JOB(...) ((struct job){.seed = __VA_ARGS__})

static void expect(const Rw__Diff *diff, const char *verdict, const char *words)
{
    if (strcmp(diff->verdict, verdict) != 0 || !strstr(diff->summary, words))
        fail_msg("not %s with '%s': %s", verdict, words, diff->summary);
}

static const Rw__Change *part(const Rw__Diff *diff, const char *name)
{
    for (size_t i = 0; i < diff->n_parts; i++)
        if (strcmp(diff->parts[i]->name, name) == 0)
            return diff->parts[i];
    fail_msg("no part is called %s", name);
    return NULL;
}

/* From 1 / 1.3 to 1.3. */
static double machine_of(int pair)
{
    return pow(1.3, 2.0 * pair / (pairs - 1) - 1);
}

static void healthy_runs_pass_on_a_faster_or_slower_machine(void **state)
{
    (void)state;
    for (int i = 0; i < pairs; i++) {
        double wander = 0.04 * (i % 2);
        expect(compare(JOB(i, .wander = wander, .sleeps = i % 2),
                       JOB(i, .wander = wander, .sleeps = i % 2, .machine = machine_of(i))),
               "no_regression", "No regression");
    }
}

static void a_small_layer_that_is_a_fifth_slower_is_named(void **state)
{
    (void)state;
    for (int i = 0; i < pairs; i++) {
        const Rw__Diff *diff =
            compare(JOB(i, .wander = 0.04), JOB(i, .wander = 0.04, .machine = machine_of(i),
                                                .slow = "blocks.2.norm", .factor = 1.2));
        expect(diff, "regression", "blocks.2.norm forward is");
        assert_string_equal(diff->severity, "medium");
        assert_near(diff->parts[0]->change, 0.2, 0.06);
    }
}

static void the_layer_is_named_and_not_what_holds_it(void **state)
{
    (void)state;
    const Rw__Diff *diff = compare(JOB(1), JOB(1, .slow = "blocks.1.mlp", .factor = 2));
    expect(diff, "regression", "Regression: blocks.1.mlp forward is");
    assert_null(strstr(diff->summary, "more part"));
    assert_string_equal(part(diff, "blocks.1")->follows, "blocks.1.mlp forward");
    assert_string_equal(part(diff, "forward")->follows, "blocks.1.mlp forward");
    assert_string_equal(part(diff, "blocks.0.mlp")->status, "same");
}

static void a_layer_can_be_slower_on_one_rank_or_in_most_steps(void **state)
{
    (void)state;
    expect(compare(JOB(1, .ranks = 4),
                   JOB(1, .ranks = 4, .slow = "blocks.3.norm", .factor = 1.2, .only_rank = 3)),
           "regression", "blocks.3.norm forward on rank 2 is");
    expect(compare(JOB(1), JOB(1, .slow = "blocks.3.norm", .factor = 1.2, .from_step = 15)),
           "regression", "blocks.3.norm forward is");
}

static void a_change_to_most_layers_is_not_put_on_the_rest(void **state)
{
    (void)state;
    assert_null(compare(JOB(1), JOB(1, .slow = "mlp", .factor = 0.8))->severity);
    assert_null(compare(JOB(1), JOB(1, .slow = "mlp", .factor = 0.4))->severity);
    expect(compare(JOB(1), JOB(1, .slow = "norm", .factor = 1.2)), "regression", "norm forward");
}

static void a_large_slowdown_of_everything_fails(void **state)
{
    (void)state;
    const Rw__Diff *diff = compare(JOB(1, .wander = 0.04), JOB(1, .wander = 0.04, .machine = 1.8));
    expect(diff, "regression", "Regression: the median step is");
    assert_string_equal(diff->severity, "critical");
    expect(compare(JOB(1, .machine = 1.8), JOB(1)), "no_regression", "faster");
}

static void the_steps_noise_follows_what_paces_the_job(void **state)
{
    (void)state;
    expect(compare(JOB(1, .asleep = true), JOB(1, .asleep = true, .machine = 1.1)), "regression",
           "the median step");
    expect(compare(JOB(1, .queued = 0.01), JOB(1, .queued = 0.01, .machine = 1.1)), "no_regression",
           "");
    expect(compare(JOB(1, .queued = 0.01), JOB(1, .queued = 0.5, .machine = 2)),
           "insufficient_data", "other programs");
    expect(compare(JOB(1, .queued = 0.5), JOB(1, .queued = 0.5, .machine = 2)), "regression", "");
}

static void slower_cores_are_no_regression_and_hide_no_layer(void **state)
{
    (void)state;
    struct job before = JOB(1, .queued = 0.01, .loop_ns = 700), after = before;
    after.machine = 2;
    expect(compare(before, after), "regression", "the median step");
    after.loop_ns = 1400;
    expect(compare(before, after), "insufficient_data", "the cores' own speed");
    after.slow = "blocks.1.mlp";
    after.factor = 1.5;
    expect(compare(before, after), "regression", "blocks.1.mlp");
}

static void a_collective_counts_by_what_it_costs(void **state)
{
    (void)state;
    expect(compare(JOB(1), JOB(1, .transfer_ms = 6)), "regression", "allreduce of 1 MiB");
    const Rw__Diff *diff = compare(JOB(1, .transfer_ms = 0.1), JOB(1, .transfer_ms = 0.6));
    expect(diff, "no_regression", "");
    assert_string_equal(part(diff, "allreduce")->severity, "low");
}

static void runs_may_differ_in_ranks_and_parts(void **state)
{
    (void)state;
    const Rw__Diff *diff = compare(JOB(1), JOB(1, .ranks = 6, .extra = true));
    expect(diff, "no_regression", "");
    assert_string_equal(part(diff, "adapter")->status, "added");
    assert_false(part(diff, "adapter")->has_before_s);
    assert_string_equal(part(diff, "allreduce")->status, "same");
    assert_false(diff->values[0]->has_first_step);
    diff = compare(JOB(1, .extra = true), JOB(1, .ranks = 6, .slow = "0.mlp", .factor = 1.2));
    expect(diff, "regression", "blocks.0.mlp");
    assert_string_equal(part(diff, "adapter")->status, "removed");
}

static void new_layers_count_if_the_old_ones_clear_the_machine(void **state)
{
    (void)state;
    expect(compare(JOB(1), JOB(1, .extra_ms = 7)), "regression", "new parts such as head");
    expect(compare(JOB(1), JOB(1, .extra_ms = 0.5, .machine = 1.25)), "no_regression", "");
    expect(compare(JOB(1, .extra_ms = 7), JOB(1)), "no_regression", "");
}

static void layers_too_noisy_to_show_a_change_are_no_pass(void **state)
{
    (void)state;
    const Rw__Diff *diff =
        compare(JOB(1, .steps = 12, .noise = 0.3), JOB(1, .steps = 12, .noise = 0.3));
    expect(diff, "insufficient_data", "Cannot tell: a change of 20% would not show");
    assert_null(diff->severity);
}

static void a_layer_that_did_not_follow_a_faster_machine_is_explained(void **state)
{
    (void)state;
    const Rw__Diff *diff = compare(JOB(1), JOB(1, .machine = 0.8, .slow = "1.mlp", .factor = 1.25));
    expect(diff, "regression", "slower than expected (its ");
    expect(diff, "regression", "the other parts take 20% less");
}

static void too_few_steps_are_not_judged(void **state)
{
    (void)state;
    const Rw__Diff *diff = compare(JOB(1), JOB(1, .steps = 4, .slow = "0.mlp", .factor = 3));
    expect(diff, "insufficient_data", "Cannot tell");
    assert_null(diff->severity);
    assert_string_equal(part(diff, "blocks.0.mlp")->status, "unjudged");
}

static void the_loss_parts_at_the_exact_step(void **state)
{
    (void)state;
    const Rw__Diff *diff = compare(JOB(1, .steps = 400), JOB(1, .steps = 390, .parts_at = 333));
    expect(diff, "no_regression", "The loss parts at step 333.");
    assert_string_equal(diff->severity, "low");
    assert_int_equal(diff->values[0]->steps_compared, 390);
    assert_int_equal(diff->values[0]->last_equal_step, 332);
    assert_int_equal(diff->values[0]->first_wide_step, 333 + 18);
}

static void lost_readings_are_no_difference(void **state)
{
    (void)state;
    const Rw__Diff *diff = compare(JOB(1, .ranks = 4), JOB(1, .ranks = 4, .lost_batch = 4));
    assert_false(diff->values[0]->has_first_step);
    assert_in_range(diff->values[0]->steps_compared, 50, 59);
    assert_null(diff->severity);
}

static void only_a_new_fault_is_a_regression(void **state)
{
    (void)state;
    struct job broken = {.seed = 1, .parts_at = 30, .nan = true};
    const Rw__Diff *diff = compare(JOB(1), broken);
    expect(diff, "regression", "The loss parts at step 30.");
    assert_string_equal(diff->faults[0]->kind, "non_finite");
    assert_string_equal(diff->severity, "critical");
    diff = compare(broken, broken);
    assert_string_equal(diff->faults[0]->status, "both");
    assert_null(diff->severity);
    assert_string_equal(compare(broken, JOB(1))->faults[0]->status, "gone");
    expect(compare(JOB(1), JOB(1, .exit_status = 3)), "regression", "status 3");
}

int main(void)
{
    if (getenv("RANKWATCH_TEST_PAIRS"))
        pairs = (int)rw_max(2, strtol(getenv("RANKWATCH_TEST_PAIRS"), NULL, 10));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(healthy_runs_pass_on_a_faster_or_slower_machine),
        cmocka_unit_test(a_small_layer_that_is_a_fifth_slower_is_named),
        cmocka_unit_test(the_layer_is_named_and_not_what_holds_it),
        cmocka_unit_test(a_layer_can_be_slower_on_one_rank_or_in_most_steps),
        cmocka_unit_test(a_change_to_most_layers_is_not_put_on_the_rest),
        cmocka_unit_test(a_large_slowdown_of_everything_fails),
        cmocka_unit_test(the_steps_noise_follows_what_paces_the_job),
        cmocka_unit_test(slower_cores_are_no_regression_and_hide_no_layer),
        cmocka_unit_test(a_collective_counts_by_what_it_costs),
        cmocka_unit_test(runs_may_differ_in_ranks_and_parts),
        cmocka_unit_test(new_layers_count_if_the_old_ones_clear_the_machine),
        cmocka_unit_test(layers_too_noisy_to_show_a_change_are_no_pass),
        cmocka_unit_test(a_layer_that_did_not_follow_a_faster_machine_is_explained),
        cmocka_unit_test(too_few_steps_are_not_judged),
        cmocka_unit_test(the_loss_parts_at_the_exact_step),
        cmocka_unit_test(lost_readings_are_no_difference),
        cmocka_unit_test(only_a_new_fault_is_a_regression),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    rw_draft_clear(&draft);
    return failed;
}
