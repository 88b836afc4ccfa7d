/* Whatever names, regions, steps and readings hold, every format must come out well-formed. */
#include "bounds.h"
#include "findings.h"
#include "random.h"
#include "sim_notes.h"
#include "well_formed.h"

#include <float.h>

static struct sim *run(uint64_t seed, const char *name)
{
    struct sim *sim = sim_create(4, seed);
    sim->sample_every = (int)(seed % 3);
    for (int step = 0; step < 30; step++) {
        for (int rank = 0; rank < 4; rank++) {
            sim_begin(sim, rank, RW_NAME_FORWARD, "forward");
            sim_region(sim, rank, RW_NAME_ATTENTION, name, rank == 1 ? 20 : 10, 0.01);
            sim_region(sim, rank, RW_NAME_FUNCTION, name, 5, 0.01);
            sim_end(sim, rank);
            sim_scalar(sim, rank, "loss", 1);
            sim_scalar(sim, rank, name, 1);
            struct rw_reading_note *whole =
                sim_reading(sim, rank, name, RW_ROLE_LOCAL_GRADIENT, SIM_WORLD);
            whole->flags |= RW_READING_WHOLE;
            whole->sketched = true;
            whole->sketch[rank] = INT8_MIN;
        }
        sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1024, 0.5);
        for (int rank = 0; rank < 4; rank++) {
            sim_reading(sim, rank, name, RW_ROLE_GRADIENT, SIM_WORLD);
            sim_reading(sim, rank, name, RW_ROLE_PARAMETER, SIM_WORLD)->stats.checksum = rank == 2;
            sim_step(sim, rank)->tokens = 100;
        }
    }
    return sim;
}

static void awkward_names_are_shown_safely(void **state)
{
    (void)state;
    char wide[2 * RW_MAX_TEXT_BYTES] = "x";
    for (size_t at = 1; at + 3 < sizeof(wide); at += 3)
        memcpy(wide + at, "\u20ac", sizeof("\u20ac"));
    const char *names[] = {"", "a\tb\nc\r\033[2J\177", "\"\\%s%n", "\xff\xc0\x80\xed\xa0\x80",
                           wide};
    for (size_t i = 0; i < RW_COUNT_OF(names); i++) {
        struct sim *sim = run(0, names[i]);
        const Rw__Report *report = sim_report(sim);
        assert_finding(report, "divergence", 1 << 2);
        assert_finding(report, "straggler", 1 << 1);
        assert_well_formed(report);
        sim_destroy(sim);
    }
}

/* Gives some of a message's numbers extreme values, at a rate that the job's seed sets. */
static void distort(struct sim *sim, ProtobufCMessage *message, uint64_t one_in)
{
    static const uint64_t wholes[] = {0,          1,         2,          5,
                                      11,         63,        UINT32_MAX, RW_MAX_TIME_NS - 1,
                                      1ULL << 40, INT64_MAX, 1ULL << 63, UINT64_MAX};
    static const double reals[] = {NAN, INFINITY, -INFINITY, DBL_MAX, -DBL_MAX, DBL_MIN, 0, -1};
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        if (field->type > PROTOBUF_C_TYPE_DOUBLE || random_bits(&sim->random) % one_in)
            continue;
        char *value = (char *)message + field->offset;
        uint64_t choice = random_bits(&sim->random), whole = wholes[choice % RW_COUNT_OF(wholes)];
        bool narrow = field->type == PROTOBUF_C_TYPE_UINT32;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            size_t count = *(size_t *)((char *)message + field->quantifier_offset);
            if (count == 0)
                continue;
            value = *(char **)value + (choice >> 32) % count * (narrow ? 4 : 8);
        }
        if (field->type == PROTOBUF_C_TYPE_DOUBLE)
            *(double *)value = reals[choice % RW_COUNT_OF(reals)];
        else if (narrow)
            *(uint32_t *)value = (uint32_t)whole;
        else
            *(uint64_t *)value = whole;
    }
}

static void distort_notes(struct sim *sim, Rw__Process *process)
{
    uint64_t one_in = 2 + random_bits(&sim->random) % 40;
    for (size_t i = 0; i < process->n_names; i++)
        distort(sim, &process->names[i]->base, one_in);
    for (size_t i = 0; i < process->n_regions; i++)
        distort(sim, &process->regions[i]->base, one_in);
    for (size_t i = 0; i < process->n_steps; i++)
        distort(sim, &process->steps[i]->base, one_in);
    for (size_t i = 0; i < process->n_readings; i++) {
        distort(sim, &process->readings[i]->base, one_in);
        if (process->readings[i]->sketch.len && random_bits(&sim->random) % one_in == 0)
            process->readings[i]->sketch.len /= 2;
    }
    process->history = one_in % 4 ? one_in % 4 : UINT32_MAX;
}

static void extreme_numbers_are_survived(void **state)
{
    (void)state;
    for (int seed = 0; seed < 150; seed++) {
        struct sim *sim = run(seed, "w");
        sim->edit = distort_notes;
        assert_well_formed(sim_report(sim));
        sim_destroy(sim);
    }
}

enum flaw {
    SHORT_COLUMN,
    WIDE_SHIFT,
    ENDLESS_REGION,
    CALLS_PAST_THE_REGION,
    NEGATIVE_STEP,
    NO_NAMES,
    FLAW_COUNT
};

static enum flaw flaw;

static void add_flaw(struct sim *sim, Rw__Process *process)
{
    (void)sim;
    if (process->rank != 0 || !process->n_regions || !process->n_steps)
        return;
    Rw__Regions *regions = process->regions[0];
    regions->n_flops -= flaw == SHORT_COLUMN;
    if (flaw == WIDE_SHIFT)
        regions->time_shift = 64;
    if (flaw == ENDLESS_REGION)
        regions->durations[0] = UINT64_MAX;
    if (flaw == CALLS_PAST_THE_REGION)
        regions->in_calls[0] = regions->durations[0] + 1;
    if (flaw == NEGATIVE_STEP)
        process->steps[0]->duration_ns = -1;
    if (flaw == NO_NAMES)
        process->n_names = 0;
}

static void what_is_malformed_is_told_and_blames_no_rank(void **state)
{
    (void)state;
    for (flaw = 0; flaw < FLAW_COUNT; flaw++) {
        struct sim *sim = run(0, "w");
        sim->edit = add_flaw;
        const Rw__Report *report = sim_report(sim);
        assert_non_null(sim_gap(sim, "malformed"));
        for (size_t i = 0; i < report->n_findings; i++)
            assert_int_equal(blamed_by(report->findings[i]) & 0x9, 0);
        assert_well_formed(report);
        sim_destroy(sim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(awkward_names_are_shown_safely),
        cmocka_unit_test(extreme_numbers_are_survived),
        cmocka_unit_test(what_is_malformed_is_told_and_blames_no_rank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
