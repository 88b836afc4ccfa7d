#include "findings.h"
#include "simulator.h"

#include <stdio.h>
#include <stdlib.h>

#define RANKS 8
#define BUS_FACTOR (2.0 * (RANKS - 1) / RANKS)

struct size {
    uint64_t bytes;
    int calls; /* in a step */
};

/* The first call sets up connections. `sizes` ends with one of no calls. */
static struct sim *run(double latency_ms, double gb_s, const struct size *sizes)
{
    struct sim *sim = sim_create(RANKS, 1);
    for (int step = 0; step < 60; step++) {
        for (int rank = 0; rank < RANKS; rank++)
            sim_work(sim, rank, 20, 0.01);
        for (const struct size *size = sizes; size->calls; size++)
            for (int i = 0; i < size->calls; i++)
                sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, size->bytes,
                               (step + i ? 0 : 50) + latency_ms +
                                   BUS_FACTOR * (double)size->bytes / gb_s / 1e6);
    }
    return sim;
}

static const Rw__GroupFit *only_fit(struct sim *sim)
{
    assert_int_equal(sim_report(sim)->n_groups, 1);
    return sim->draft.report->groups[0];
}

static void two_sizes_give_both_figures(void **state)
{
    (void)state;
    struct sim *sim = run(0.05, 10, (struct size[]){{8, 1}, {16 << 20, 1}, {0, 0}});
    const Rw__GroupFit *fit = only_fit(sim);
    assert_near(fit->latency_s, 50e-6, 2e-6);
    assert_near(fit->bandwidth_gb_s, 10, 0.1);
    assert_near(fit->crossover_bytes, 50e-6 * 10e9 / BUS_FACTOR, 2e4);
    assert_string_equal(fit->limit, "bandwidth");
    assert_false(fit->has_fit_error || fit->has_latency_at_most_s);
    sim_destroy(sim);
}

static void one_size_gives_only_bounds(void **state)
{
    (void)state;
    struct sim *sim = run(0.05, 10, (struct size[]){{1 << 20, 1}, {0, 0}});
    const Rw__GroupFit *fit = only_fit(sim);
    assert_false(fit->has_latency_s || fit->has_bandwidth_gb_s || fit->has_latency_share);
    assert_near(fit->latency_at_most_s, 233e-6, 3e-6);
    assert_near(fit->bandwidth_at_least_gb_s, 7.86, 0.1);
    assert_null(fit->limit);
    assert_says(fit->description, "cannot tell the two apart, nor which limits");
    sim_destroy(sim);
}

static void large_sizes_alone_do_not_show_the_latency(void **state)
{
    (void)state;
    struct sim *sim = run(0.01, 10, (struct size[]){{8 << 20, 1}, {32 << 20, 1}, {0, 0}});
    const Rw__GroupFit *fit = only_fit(sim);
    assert_false(fit->has_latency_s);
    assert_near(fit->bandwidth_gb_s, 10, 0.1);
    assert_string_equal(fit->limit, "bandwidth");
    sim_destroy(sim);
}

static void the_fit_and_not_the_size_gives_the_cause(void **state)
{
    (void)state;
    struct sim *sim = run(1, 10, (struct size[]){{1 << 17, 15}, {8 << 20, 1}, {0, 0}});
    assert_string_equal(only_fit(sim)->limit, "latency");
    assert_string_equal(assert_finding(sim->draft.report, "network_bound", 0)->cause, "latency");
    sim_destroy(sim);

    sim = run(0.05, 0.005, (struct size[]){{8, 1}, {8 << 10, 5}, {0, 0}});
    assert_string_equal(only_fit(sim)->limit, "bandwidth");
    assert_string_equal(assert_finding(sim->draft.report, "network_bound", 0)->cause, "bandwidth");
    sim_destroy(sim);
}

static void each_group_has_its_own(void **state)
{
    (void)state;
    struct sim *sim = sim_create(4, 1);
    int groups[] = {sim_group(sim, 0, 2, 1), sim_group(sim, 2, 2, 1)};
    for (int step = 0; step < 20; step++)
        for (int i = 0; i < 4; i++)
            sim_collective(sim, groups[i / 2], RW_OP_ALLREDUCE, i % 2 ? 1000000 : 8,
                           0.1 + (i % 2) * (i / 2 ? 1 : 4));
    const Rw__Report *report = sim_report(sim);
    assert_int_equal(report->n_groups, 2);
    assert_string_equal(report->groups[0]->members, "0-1");
    assert_near(report->groups[0]->bandwidth_gb_s, 0.25, 0.01);
    assert_near(report->groups[1]->bandwidth_gb_s, 1, 0.01);
    sim_destroy(sim);
}

/* Plays a log of nccl-tests, and checks the fit against its first time and last bus bandwidth. */
static void check_curve(const char *folder, const char *name, enum rw_op op, int blocks)
{
    char text[512];
    snprintf(text, sizeof(text), "%s/nccl-tests/nccl_%s.log", folder, name);
    FILE *log = fopen(text, "r");
    assert_non_null(log);
    struct sim *sim = sim_create(RANKS, 1);
    double first_us = 0, last_gb_s = 0;
    while (fgets(text, sizeof(text), log)) {
        char *words[16], *rest;
        size_t count = 0;
        while (count < 16 && (words[count] = strtok_r(count ? NULL : text, " \n", &rest)))
            count++;
        uint64_t bytes = count >= 11 ? strtoull(words[0], NULL, 10) : 0;
        if (!bytes)
            continue;
        double us = strtod(words[count - 8], NULL);
        first_us = first_us > 0 ? first_us : us;
        last_gb_s = strtod(words[count - 6], NULL);
        for (int i = 0; i < 3; i++)
            sim_collective(sim, SIM_WORLD, op, bytes / blocks, us / 1e3);
    }
    fclose(log);
    const Rw__GroupFit *fit = only_fit(sim);
    print_message("%s: %.1f us (%.1f), %.1f GB/s (%.1f), error %.2f\n", name, 1e6 * fit->latency_s,
                  first_us, fit->bandwidth_gb_s, last_gb_s, fit->fit_error);
    assert_near(1e6 * fit->latency_s, first_us, 0.1 * first_us);
    assert_near(fit->bandwidth_gb_s, last_gb_s, 0.03 * last_gb_s);
    sim_destroy(sim);
}

static void real_curves_are_met_at_both_ends(void **state)
{
    (void)state;
    const char *folder = getenv("RANKWATCH_TEST_DATA");
    if (!folder || !*folder)
        skip();
    check_curve(folder, "allreduce", RW_OP_ALLREDUCE, 1);
    check_curve(folder, "allgather", RW_OP_ALLGATHER, RANKS);
    check_curve(folder, "reducescatter", RW_OP_REDUCE_SCATTER_BLOCK, RANKS);
    check_curve(folder, "alltoall", RW_OP_ALLTOALL, 1);
    check_curve(folder, "broadcast", RW_OP_BCAST, 1);
    check_curve(folder, "reduce", RW_OP_REDUCE, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_sizes_give_both_figures),
        cmocka_unit_test(one_size_gives_only_bounds),
        cmocka_unit_test(large_sizes_alone_do_not_show_the_latency),
        cmocka_unit_test(the_fit_and_not_the_size_gives_the_cause),
        cmocka_unit_test(each_group_has_its_own),
        cmocka_unit_test(real_curves_are_met_at_both_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
