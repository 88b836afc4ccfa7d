#include "findings.h"
#include "random.h"
#include "sim_notes.h"

#define STEPS 60
#define FAULT 30
#define KIND "gradient_health"

typedef double value_of(int rank, int step);

struct job {
    int size;
    value_of *norm;  /* of all local gradients; NULL for none */
    value_of *first; /* of the first `weak` of eight reduced gradients; the rest have 1 */
    int weak;
    value_of *loss;
    int repeats; /* further readings of the norm and the loss in a step */
    uint16_t flags;
};

static void send_readings(struct sim *sim, struct job job, int rank, int step)
{
    static const char *const names[] = {"w0", "w1", "w2", "w3", "w4", "w5", "w6", "w7"};
    for (int i = 0; i <= job.repeats; i++) {
        double noise = exp(0.05 * random_normal(&sim->random));
        if (job.loss)
            sim_scalar(sim, rank, "loss", noise * job.loss(rank, step));
        if (!job.norm)
            continue;
        struct rw_reading_note *reading =
            sim_reading(sim, rank, "all gradients", RW_ROLE_LOCAL_GRADIENT, SIM_WORLD);
        reading->flags |= RW_READING_WHOLE | RW_READING_PARTIAL | job.flags;
        reading->round = i;
        reading->stats.norm = noise * job.norm(rank, step);
    }
    for (int i = 0; job.first && i < (int)RW_COUNT_OF(names); i++)
        sim_reading(sim, rank, names[i], RW_ROLE_GRADIENT, SIM_WORLD)->stats.norm =
            i < job.weak ? job.first(rank, step) : 1;
}

/* With no `cause`, there must be no advice. */
static void assert_advice(struct job job, const char *cause, int first_step)
{
    struct sim *sim = sim_create(job.size, 1);
    for (int step = 0; step < STEPS; step++) {
        for (int rank = 0; rank < job.size; rank++) {
            sim_work(sim, rank, 20, 0.01);
            send_readings(sim, job, rank, step);
        }
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1024, 0.5);
        sim_steps(sim);
    }
    if (cause) {
        const Rw__Finding *finding = assert_finding(sim_report(sim), KIND, 0);
        assert_string_equal(finding->cause, cause);
        assert_in_range(finding->first_step, first_step, first_step == FAULT ? FAULT : STEPS);
        if (job.first && strcmp(cause, "exploding") != 0)
            assert_string_equal(finding->location, "w0");
    } else {
        assert_findings(sim_report(sim), KIND, 0);
    }
    sim_destroy(sim);
}

static double learns(int rank, int step)
{
    (void)rank;
    return exp(-0.1 * step);
}

static double explodes(int rank, int step)
{
    (void)rank;
    return step >= FAULT ? 1e4 * (step - FAULT + 1) : 1;
}

static double doubles(int rank, int step)
{
    (void)rank;
    return step >= FAULT ? exp2(step - FAULT) : 1;
}

static double jumps_once(int rank, int step)
{
    (void)rank;
    return step == FAULT ? 1e4 : 1;
}

static double explodes_on_one(int rank, int step)
{
    return rank == 1 ? explodes(rank, step) : 1;
}

static double dies(int rank, int step)
{
    (void)rank;
    return step < FAULT;
}

static double wakes(int rank, int step)
{
    return 1 - dies(rank, step);
}

static double fades(int rank, int step)
{
    (void)rank;
    return step >= FAULT ? 1e-9 : 1;
}

static double dies_on_one(int rank, int step)
{
    return rank == 1 ? dies(rank, step) : 1;
}

static double wobbles_near_zero(int rank, int step)
{
    (void)rank;
    return step < 5 ? 2 : step == FAULT ? 0.05 : 0.001;
}

static void a_model_that_learns_gets_no_advice(void **state)
{
    (void)state;
    assert_advice((struct job){4, learns, learns, 8, .loss = learns}, NULL, 0);
}

static void gradients_that_explode_are_told(void **state)
{
    (void)state;
    assert_advice((struct job){4, .norm = explodes}, "exploding", FAULT);
    assert_advice((struct job){2, .first = explodes, .weak = 8}, "exploding", FAULT);
}

static void the_usual_norm_follows_no_faster_in_a_model_of_many_parts(void **state)
{
    (void)state;
    assert_advice((struct job){2, .norm = doubles, .repeats = 15}, "exploding", FAULT + 1);
}

static void one_step_or_one_rank_or_a_scale_is_no_explosion(void **state)
{
    (void)state;
    assert_advice((struct job){4, .norm = jumps_once}, NULL, 0);
    assert_advice((struct job){4, .norm = jumps_once, .repeats = 2}, NULL, 0);
    assert_advice((struct job){4, .norm = explodes, .flags = RW_READING_SCALED}, NULL, 0);
    for (int size = 2; size <= 4; size++)
        assert_advice((struct job){size, .norm = explodes_on_one}, NULL, 0);
}

static void a_dead_gradient_is_told(void **state)
{
    (void)state;
    assert_advice((struct job){4, .first = dies, .weak = 1}, "dead", FAULT);
    assert_advice((struct job){4, .first = wakes, .weak = 1}, NULL, 0);
    assert_advice((struct job){4, .first = dies_on_one, .weak = 1}, NULL, 0);
}

static void gradients_vanish_if_many_do(void **state)
{
    (void)state;
    assert_advice((struct job){4, .first = fades, .weak = 3}, "vanishing", FAULT + 1);
    assert_advice((struct job){4, .first = fades, .weak = 1}, NULL, 0);
}

static void a_spike_of_the_loss_is_told(void **state)
{
    (void)state;
    for (int size = 1; size <= 3; size++)
        assert_advice((struct job){size, .loss = jumps_once}, "loss_spike", FAULT);
}

static void one_ranks_loss_or_a_wobble_is_no_spike(void **state)
{
    (void)state;
    for (int i = 0; i < 4; i++)
        assert_advice((struct job){2 + i / 2, .loss = explodes_on_one, .repeats = i % 2}, NULL, 0);
    assert_advice((struct job){4, .loss = wobbles_near_zero}, NULL, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_model_that_learns_gets_no_advice),
        cmocka_unit_test(gradients_that_explode_are_told),
        cmocka_unit_test(the_usual_norm_follows_no_faster_in_a_model_of_many_parts),
        cmocka_unit_test(one_step_or_one_rank_or_a_scale_is_no_explosion),
        cmocka_unit_test(a_dead_gradient_is_told),
        cmocka_unit_test(gradients_vanish_if_many_do),
        cmocka_unit_test(a_spike_of_the_loss_is_told),
        cmocka_unit_test(one_ranks_loss_or_a_wobble_is_no_spike),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
