/* Why a straggler is slow, from the agent's samples. */
#include "figures.h"
#include "findings.h"
#include "random.h"
#include "sim_usage.h"

#define STEPS 80
#define CULPRIT 1

static struct sim *create(int size)
{
    struct sim *sim = sim_create(size, 1);
    sim->ranks_per_host = 4;
    sim_usage_attach(sim);
    return sim;
}

static struct sim_seat *seat(struct sim *sim, int rank)
{
    return &((struct sim_usage *)sim->context)->seats[rank];
}

static void destroy(struct sim *sim)
{
    sim_usage_detach(sim);
    sim_destroy(sim);
}

/* Each rank does `usual` for 10 ms and computes for 30; those in `slow` then do `extra`. */
static const Rw__Report *play(struct sim *sim, enum sim_doing usual, uint64_t slow,
                              enum sim_doing extra, double extra_ms)
{
    for (int step = 0; step < STEPS; step++) {
        for (int rank = 0; rank < sim->size; rank++) {
            sim_spend(sim, rank, usual, 10);
            sim_spend(sim, rank, SIM_COMPUTING, 30 + 0.1 * random_normal(&sim->random));
            sim_spend(sim, rank, extra, slow >> rank & 1 ? extra_ms : 0);
        }
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20, 1);
    }
    return sim_report(sim);
}

static const Rw__Finding *straggler(struct sim *sim, enum sim_doing usual, enum sim_doing extra)
{
    return assert_finding(play(sim, usual, 1 << CULPRIT, extra, 12), "straggler", 1 << CULPRIT);
}

static void each_cause_has_its_figures_and_its_advice(void **state)
{
    (void)state;
    static const struct {
        enum sim_doing extra;
        const char *cause;
        const char *says;
        const char *advises;
    } cases[] = {
        {SIM_COMPUTING, "compute", "computing", "share of the work"},
        {SIM_HELPED, "compute", "other threads", "share of the work"},
        {SIM_SLEEPING, "blocked", "asleep", "waits for"},
        {SIM_LOGGING, "blocked", "asleep", "waits for"},
        {SIM_QUEUED, "cpu_contention", "ms a step in the run queue", "other processes"},
        {SIM_THROTTLED, "cpu_contention", "quota of 0.75 cores", "cpu.max"},
        {SIM_STOLEN, "cpu_contention", "hypervisor", "dedicated cores"},
        {SIM_READING, "io", "MiB a step are read from storage", "local disk"},
        {SIM_SYNCING, "io", "KiB a step are written to storage", "sync less"},
        {SIM_SLOW_DISK, "io", "waiting for storage", "iostat"},
        {SIM_COPYING, "io", "MiB a step are read or written", "in memory"},
        {SIM_FAULTING, "memory", "minor page faults", "reuse large buffers"},
        {SIM_PAGING, "memory", "major page faults", "mapped file"},
        {SIM_RECLAIMING, "memory", "stall for memory", "memory limit"},
    };
    for (size_t i = 0; i < 2 * RW_COUNT_OF(cases); i++) {
        struct sim *sim = create(4);
        for (int rank = 0; rank < 4; rank++) {
            seat(sim, rank)->yields = seat(sim, rank)->samples_cpu = i % 2;
            seat(sim, rank)->quota = 0.75;
        }
        const Rw__Finding *finding = straggler(sim, SIM_COMPUTING, cases[i / 2].extra);
        assert_string_equal(finding->cause, cases[i / 2].cause);
        assert_says(finding->description, cases[i / 2].says);
        assert_says(finding->suggestion, cases[i / 2].advises);
        destroy(sim);
    }
}

static void what_all_ranks_do_is_no_cause(void **state)
{
    (void)state;
    static const enum sim_doing usual[] = {SIM_READING, SIM_SYNCING, SIM_COPYING, SIM_FAULTING,
                                           SIM_PAGING};
    for (size_t i = 0; i < 2 * RW_COUNT_OF(usual); i++) {
        struct sim *sim = create(4);
        assert_string_equal(
            straggler(sim, usual[i / 2], i % 2 ? SIM_SLEEPING : SIM_COMPUTING)->cause,
            i % 2 ? "blocked" : "compute");
        destroy(sim);
    }
}

static void a_slowdown_of_all_ranks_has_a_cause_too(void **state)
{
    (void)state;
    static const struct {
        enum sim_doing extra;
        const char *cause;
        const char *says;
    } cases[] = {{SIM_COMPUTING, "compute", "They spend"},
                 {SIM_SLEEPING, "blocked", "their own doing"},
                 {SIM_THROTTLED, "cpu_contention", "quota"},
                 {SIM_SYNCING, "io", " before."},
                 {SIM_FAULTING, "memory", " before."}};
    for (size_t i = 0; i < RW_COUNT_OF(cases); i++) {
        struct sim *sim = create(4);
        for (int step = 0; step < 3 * STEPS; step++) {
            for (int rank = 0; rank < 4; rank++) {
                seat(sim, rank)->quota = 0.5;
                sim_spend(sim, rank, SIM_COMPUTING, 30 + 0.1 * random_normal(&sim->random));
                sim_spend(sim, rank, cases[i].extra, step >= STEPS ? 30 : 0);
            }
            sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20, 1);
        }
        const Rw__Finding *finding = assert_finding(sim_report(sim), "slowdown", 0);
        assert_string_equal(finding->cause, cases[i].cause);
        assert_says(finding->description, cases[i].says);
        destroy(sim);
    }
}

static void a_few_glances_are_enough_beside_the_bytes(void **state)
{
    (void)state;
    struct sim *sim = create(4);
    ((struct sim_usage *)sim->context)->glance_ms = 600;
    const Rw__Finding *finding = straggler(sim, SIM_SLEEPING, SIM_READING);
    assert_string_equal(finding->cause, "io");
    assert_near(metric_of(finding, "storage_read_bytes"), 12 * 2e5, 1e5);
    assert_near(metric_of(finding, "extra_io_s"), 0.012, 0.001);
    destroy(sim);
}

static void waits_too_short_for_glances_are_told_by_the_bytes(void **state)
{
    (void)state;
    for (int waits = 0; waits < 2; waits++) {
        struct sim *sim = create(4);
        assert_string_equal(
            straggler(sim, SIM_SLEEPING, waits ? SIM_QUICK_DISK : SIM_LOGGING)->cause,
            waits ? "io" : "blocked");
        destroy(sim);
    }
}

static void threads_that_lack_cores_count_only_if_they_do_the_work(void **state)
{
    (void)state;
    for (int work = 0; work < 2; work++) {
        struct sim *sim = create(4);
        assert_string_equal(
            straggler(sim, work ? SIM_HELPED : SIM_SLEEPING, SIM_HELPERS_QUEUED)->cause,
            work ? "cpu_contention" : "blocked");
        destroy(sim);
    }
}

static void the_process_on_its_core_is_named_in_printable_words(void **state)
{
    (void)state;
    struct sim *sim = create(4);
    seat(sim, CULPRIT)->rival = "back\033up%s";
    const Rw__Finding *finding = straggler(sim, SIM_COMPUTING, SIM_QUEUED);
    assert_says(finding->description, "bound to core 1.");
    assert_says(finding->description, "back?up%s (pid 4242)");
    assert_says(finding->suggestion, "stop process 4242 on node0");
    destroy(sim);
}

static void counters_show_a_slow_clock(void **state)
{
    (void)state;
    struct sim *sim = create(4);
    for (int rank = 0; rank < 3; rank++)
        seat(sim, rank)->ghz = rank == CULPRIT ? 2.3 : 3;
    assert_says(straggler(sim, SIM_COMPUTING, SIM_COMPUTING)->description,
                "2.30 billion cycles a second of CPU time; other ranks get 3.00");
    assert_near(sim->draft.report->ranks[0]->resources->counters->instructions_per_cycle, 2, 1e-3);
    assert_null(sim->draft.report->ranks[3]->resources->counters);
    destroy(sim);
}

static void share_a_core(struct sim *sim, int first)
{
    for (int rank = first; rank < first + 2; rank++)
        *seat(sim, rank) = (struct sim_seat){.core = first, .has_core = 0.5, .samples_cpu = true};
}

static void two_ranks_on_one_core_are_both_named_once(void **state)
{
    (void)state;
    static const int sizes[] = {2, 3, 4, 8};
    for (size_t i = 0; i < RW_COUNT_OF(sizes); i++) {
        struct sim *sim = create(sizes[i]);
        share_a_core(sim, 0);
        const Rw__Report *report = play(sim, SIM_SLEEPING, 0x3, SIM_QUEUED, 30);
        uint64_t blamed = 0;
        for (size_t at = 0; at < report->n_findings; at++) {
            assert_string_equal(report->findings[at]->cause, "cpu_contention");
            assert_says(report->findings[at]->description, "bound to core 0");
            assert_says(report->findings[at]->suggestion, "--map-by");
            blamed += blamed_by(report->findings[at]);
        }
        assert_int_equal(blamed, 0x3);
        assert_int_equal(sim->announced_ranks, 0x3);
        destroy(sim);
    }
}

static void ranks_that_have_no_other_core_are_not_blamed(void **state)
{
    (void)state;
    struct sim *sim = create(4);
    ((struct sim_usage *)sim->context)->usable_cores = 2;
    share_a_core(sim, 0);
    share_a_core(sim, 2);
    assert_int_equal(play(sim, SIM_SLEEPING, 0xf, SIM_QUEUED, 30)->n_findings, 0);
    destroy(sim);
}

static void ranks_that_share_a_core_only_to_wait_are_not_blamed(void **state)
{
    (void)state;
    struct sim *sim = create(4);
    share_a_core(sim, 0);
    for (int step = 0; step < STEPS; step++) {
        for (int rank = 0; rank < 4; rank++) {
            sim_spend(sim, rank, SIM_COMPUTING, rank == 3 ? 40 : 8);
            sim_spend(sim, rank, SIM_QUEUED, rank < 2 ? 8 : 0);
            sim_spend(sim, rank, SIM_SLEEPING, rank == 2 ? 8 : 0);
        }
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20, 1);
    }
    assert_string_equal(assert_finding(sim_report(sim), "straggler", 1 << 3)->cause, "compute");
    destroy(sim);
}

static void the_report_has_what_was_sampled_and_no_more(void **state)
{
    (void)state;
    struct sim *sim = create(4);
    seat(sim, CULPRIT)->quota = 0.75;
    const Rw__Report *report = play(sim, SIM_READING, 1 << CULPRIT, SIM_THROTTLED, 9);
    const Rw__RankResources *used = report->ranks[CULPRIT]->resources;
    assert_string_equal(used->cores, "1");
    assert_near(used->cpu_use, 0.62, 0.02);
    assert_near(used->run_queue, 0.18, 0.01);
    assert_near(used->throttled, 0.18, 0.01);
    assert_near(used->storage_wait, 0.2, 0.05);
    assert_near(used->threads[0]->storage_read_bytes, STEPS * 10 * 2e5, 4 * 10 * 2e5);
    assert_false(report->ranks[0]->resources->has_throttled);
    assert_false(report->ranks[0]->resources->has_cpu_quota);
    assert_near(report->hosts[0]->resources->io_pressure, 4 * 0.1, 0.02);
    assert_false(report->hosts[0]->resources->has_cpu_pressure);
    destroy(sim);
}

static void (*sample_soundly)(struct sim *sim, Rw__Process *process);

static void spoil(struct sim *sim, Rw__Process *process)
{
    sample_soundly(sim, process);
    if (!process->usage)
        return;
    Rw__UsageDetail *detail = process->usage->detail;
    Rw__Figures *figures = detail->caller->figures;
    for (size_t i = 0; i < figures->n_values; i++)
        figures->values[i] = random_bits(&sim->random) >> random_bits(&sim->random) % 64;
    figures->known = random_bits(&sim->random);
    detail->memory_limit_kib = detail->swapped_kib = UINT64_MAX;
    detail->caller->core_count = (uint32_t)random_bits(&sim->random);
    detail->caller->id = (int32_t)random_bits(&sim->random);
    detail->helper = detail->caller;
    if (random_bits(&sim->random) % 4 == 0)
        detail->caller = NULL;
}

static void wild_samples_change_no_culprit(void **state)
{
    (void)state;
    struct sim *sim = create(4);
    sample_soundly = sim->edit;
    sim->edit = spoil;
    const Rw__Finding *finding = straggler(sim, SIM_READING, SIM_SLEEPING);
    for (size_t i = 0; i < finding->n_metrics; i++)
        assert_true(isfinite(finding->metrics[i]->value));
    assert_int_equal(sim->draft.report->ranks[0]->resources->n_threads, 8);
    destroy(sim);
}

static void long_steps_keep_their_samples(void **state)
{
    (void)state;
    struct sim *sim = create(2);
    for (int step = 0; step < 20; step++) {
        for (int rank = 0; rank < 2; rank++) {
            sim_spend(sim, rank, SIM_COMPUTING, 12000);
            sim_spend(sim, rank, SIM_FAULTING, rank == CULPRIT ? 6000 : 0);
        }
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20, 1);
    }
    assert_string_equal(assert_finding(sim_report(sim), "straggler", 1 << CULPRIT)->cause,
                        "memory");
    destroy(sim);
}

static void late_wake_ups_on_a_busy_host_are_no_uneven_work(void **state)
{
    (void)state;
    for (int queued = 0; queued < 2; queued++) {
        struct sim *sim = create(6);
        for (int step = 0; step < 200; step++) {
            for (int rank = 0; rank < sim->size; rank++) {
                sim_spend(sim, rank, SIM_SLEEPING, 10);
                sim_spend(sim, rank, queued ? SIM_QUEUED : SIM_SLEEPING,
                          -3 * log(1 - random_uniform(&sim->random)));
            }
            sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1024, 0.05);
        }
        assert_findings(sim_report(sim), "imbalance", !queued);
        destroy(sim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_cause_has_its_figures_and_its_advice),
        cmocka_unit_test(what_all_ranks_do_is_no_cause),
        cmocka_unit_test(a_slowdown_of_all_ranks_has_a_cause_too),
        cmocka_unit_test(a_few_glances_are_enough_beside_the_bytes),
        cmocka_unit_test(waits_too_short_for_glances_are_told_by_the_bytes),
        cmocka_unit_test(threads_that_lack_cores_count_only_if_they_do_the_work),
        cmocka_unit_test(the_process_on_its_core_is_named_in_printable_words),
        cmocka_unit_test(counters_show_a_slow_clock),
        cmocka_unit_test(two_ranks_on_one_core_are_both_named_once),
        cmocka_unit_test(ranks_that_have_no_other_core_are_not_blamed),
        cmocka_unit_test(ranks_that_share_a_core_only_to_wait_are_not_blamed),
        cmocka_unit_test(the_report_has_what_was_sampled_and_no_more),
        cmocka_unit_test(wild_samples_change_no_culprit),
        cmocka_unit_test(long_steps_keep_their_samples),
        cmocka_unit_test(late_wake_ups_on_a_busy_host_are_no_uneven_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
