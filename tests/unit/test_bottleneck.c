/* The advice on where a whole job's time goes. */
#include "findings.h"
#include "sim_gpu.h"
#include "sim_usage.h"

#define RANKS 4
#define STEPS 40
#define NO_REGION RW_NAME_KIND_COUNT

/* Each rank does two things in a step, in regions or not, and then transfers. */
struct job {
    struct part {
        enum sim_doing doing;
        double ms;
        enum rw_name_kind region;
    } parts[2];
    double transfer_ms;
    const char *cause; /* NULL for no advice */
    double share;
};

static struct sim *play(const struct job *job, bool sampled)
{
    struct sim *sim = sim_create(RANKS, 1);
    struct sim_usage *usage = sim_usage_attach(sim);
    sim->keeps_bottleneck = true;
    if (!sampled) {
        sim->edit = NULL;
        sim->edit_batch = NULL;
    }
    for (int step = 0; step < STEPS; step++) {
        for (int rank = 0; rank < RANKS; rank++) {
            usage->seats[rank].yields = true;
            for (const struct part *part = job->parts; part < job->parts + 2; part++) {
                if (part->region != NO_REGION)
                    sim_begin(sim, rank, part->region, rw_name_kinds[part->region]);
                sim_spend(sim, rank, part->doing, part->ms);
                if (part->region != NO_REGION)
                    sim_end(sim, rank);
            }
        }
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20, job->transfer_ms);
    }
    sim_report(sim);
    return sim;
}

static const Rw__Finding *assert_advice(const Rw__Report *report, const char *cause, double share)
{
    if (!cause)
        return assert_findings(report, "bottleneck", 0);
    const Rw__Finding *finding = assert_finding(report, "bottleneck", 0);
    char *metric = rw_format("%s_share", cause);
    assert_string_equal(finding->cause, cause);
    assert_string_equal(finding->severity, "low");
    assert_near(metric_of(finding, metric), share, 0.07);
    free(metric);
    return finding;
}

static void check(const struct job *jobs, size_t count, bool sampled)
{
    for (const struct job *job = jobs; job < jobs + count; job++) {
        struct sim *sim = play(job, sampled);
        assert_advice(sim->draft.report, job->cause, job->share);
        if (job->transfer_ms < 10) {
            assert_string_equal(sim->draft.report->verdict, "healthy");
            assert_int_equal(sim->announced, 0);
        }
        sim_usage_detach(sim);
        sim_destroy(sim);
    }
}

#define PLAIN(doing, ms)                                                                           \
    {                                                                                              \
        SIM_##doing, ms, NO_REGION                                                                 \
    }
#define IN(region, doing, ms)                                                                      \
    {                                                                                              \
        SIM_##doing, ms, RW_NAME_##region                                                          \
    }

static void the_largest_part_is_named(void **state)
{
    (void)state;
    static const struct job jobs[] = {
        {{PLAIN(COMPUTING, 60), PLAIN(SLEEPING, 39)}, 1, "cpu", 0.6},
        {{PLAIN(HELPED, 60), PLAIN(READING, 39)}, 1, "cpu", 0.6},
        {{PLAIN(FAULTING, 80), PLAIN(COMPUTING, 19)}, 1, "memory", 0.68},
        {{PLAIN(PAGING, 60), PLAIN(COMPUTING, 39)}, 1, "memory", 0.6},
        {{PLAIN(SYNCING, 60), PLAIN(COMPUTING, 39)}, 1, "io", 0.6},
        {{PLAIN(COPYING, 60), PLAIN(COMPUTING, 39)}, 1, "io", 0.6},
        {{PLAIN(COMPUTING, 30), PLAIN(SLEEPING, 10)}, 60, "network", 0.6},
        {{IN(DATA_LOADING, SLEEPING, 60), IN(FORWARD, COMPUTING, 39)}, 1, "data_loading", 0.6},
        {{IN(FORWARD, COMPUTING, 60), IN(BACKWARD, COMPUTING, 39)}, 1, "model_computation", 0.6},
        {{IN(LAYER, COMPUTING, 60), PLAIN(COMPUTING, 39)}, 1, "model_computation", 0.6},
        {{IN(FORWARD, COMPUTING, 39), IN(BACKWARD, COMPUTING, 60)}, 1, "gradient_computation", 0.6},
    };
    check(jobs, RW_COUNT_OF(jobs), true);
}

static void a_smaller_part_is_not(void **state)
{
    (void)state;
    static const struct job jobs[] = {
        {{PLAIN(COMPUTING, 30), PLAIN(SLEEPING, 69)}, 1, NULL, 0},
        {{PLAIN(FAULTING, 30), PLAIN(COMPUTING, 69)}, 1, "cpu", 0.73},
        {{PLAIN(LOGGING, 90), PLAIN(SYNCING, 9)}, 1, NULL, 0},
        {{PLAIN(COMPUTING, 60), PLAIN(SLEEPING, 15)}, 25, "cpu", 0.6},
        {{IN(DATA_LOADING, SLEEPING, 30), PLAIN(COMPUTING, 69)}, 1, "cpu", 0.69},
        {{IN(FORWARD, COMPUTING, 30), IN(OPTIMIZER, COMPUTING, 69)}, 1, "cpu", 0.69},
        {{IN(BACKWARD, COMPUTING, 30), PLAIN(SLEEPING, 69)}, 1, NULL, 0},
        /* No time counts twice. */
        {{IN(DATA_LOADING, READING, 60), PLAIN(COMPUTING, 39)}, 1, "data_loading", 0.6},
        {{IN(FORWARD, PAGING, 60), IN(BACKWARD, COMPUTING, 39)}, 1, "memory", 0.6},
    };
    check(jobs, RW_COUNT_OF(jobs), true);
}

static void without_samples_only_regions_and_calls_tell(void **state)
{
    (void)state;
    static const struct job jobs[] = {
        {{PLAIN(COMPUTING, 60), PLAIN(READING, 39)}, 1, NULL, 0},
        {{IN(BACKWARD, COMPUTING, 60), PLAIN(READING, 39)}, 1, "gradient_computation", 0.6},
    };
    check(jobs, RW_COUNT_OF(jobs), false);
}

static void too_few_cores_get_their_own_advice(void **state)
{
    (void)state;
    struct sim *sim = play(
        &(struct job){{IN(FORWARD, COMPUTING, 39), IN(FORWARD, QUEUED, 60)}, 1, NULL, 0}, true);
    assert_says(assert_advice(sim->draft.report, "cpu", 0.6)->suggestion, "more cores");
    sim_usage_detach(sim);
    sim_destroy(sim);
}

static void a_busy_gpu_is_the_bottleneck_and_an_idle_one_is_not(void **state)
{
    (void)state;
    for (int busy = 0; busy < 2; busy++) {
        struct sim *sim = sim_gpu_create(RANKS, 1, true);
        sim->keeps_bottleneck = true;
        for (int step = 0; step < STEPS; step++) {
            for (int rank = 0; rank < RANKS; rank++) {
                sim->ranks[rank].running = 1;
                sim_work(sim, rank, busy ? 5 : 40, 0);
                sim_kernel(sim, rank, SIM_GEMM, SIM_NO_LAYER, busy ? 40 : 5);
            }
            sim_gpu_allreduce(sim, SIM_WORLD, 0, 5);
        }
        assert_advice(sim_report(sim), busy ? "gpu" : "cpu", 0.8);
        sim_gpu_destroy(sim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_largest_part_is_named),
        cmocka_unit_test(a_smaller_part_is_not),
        cmocka_unit_test(without_samples_only_regions_and_calls_tell),
        cmocka_unit_test(too_few_cores_get_their_own_advice),
        cmocka_unit_test(a_busy_gpu_is_the_bottleneck_and_an_idle_one_is_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
