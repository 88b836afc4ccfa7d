/* Plays seeded scenarios into the analysis, and prints a line of JSON for each: what was planted,
 * what was found, and whom two simpler rules would blame.
 *
 * usage: simulate FIRST_SEED COUNT [NAME_PREFIX [MOST_RANKS]]
 * Each scenario whose name begins so is played COUNT times. With no arguments it lists them. */
#include "scenario.h"

#include "baselines.h"
#include "random.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const struct scenario *const tables[] = {
    timing_scenarios, gradient_scenarios, hang_scenarios, resource_scenarios, network_scenarios};

/* Large jobs take long, so they are the fewer. */
static const int sizes[] = {4,  4,  4,  8,  8,  8,  8,  8,   16,  16,
                            16, 16, 32, 32, 32, 64, 64, 128, 256, 1024};

static struct baselines *baselines;

static void tap(struct sim *sim, int64_t time_ns, const Rw__Frame *frame)
{
    (void)sim;
    baselines_feed(baselines, time_ns, frame);
}

static void print_fault(const char *kind, const char *cause, const int32_t *ranks, size_t count,
                        double speedup)
{
    printf("\"kind\": \"%s\", \"cause\": \"%s\", \"speedup\": %.4f, \"ranks\": [", kind,
           cause ? cause : "", speedup);
    for (size_t i = 0; i < count; i++)
        printf("%s%d", i ? ", " : "", ranks[i]);
    printf("]");
}

static void print_findings(const Rw__Report *report)
{
    printf("\"found\": [");
    for (size_t i = 0; i < report->n_findings; i++) {
        const Rw__Finding *finding = report->findings[i];
        printf("%s{\"severity\": \"%s\", \"first_step\": %" PRIu64 ", ", i ? ", " : "",
               finding->severity, finding->first_step);
        print_fault(finding->kind, finding->cause, finding->ranks, finding->n_ranks,
                    finding->expected_speedup);
        printf("}");
    }
    printf("], \"gaps\": [");
    for (size_t i = 0; i < report->n_gaps; i++)
        printf("%s\"%s\"", i ? ", " : "", report->gaps[i]->kind);
    printf("]");
}

static void play(const struct scenario *scenario, uint64_t seed, int most_ranks)
{
    struct trial trial = {
        .seed = seed, .random = rw_mix_text(seed, scenario->name), .first_step = -1};
    trial.size = (int)rw_min(most_ranks, sizes[random_bits(&trial.random) % RW_COUNT_OF(sizes)]);
    scenario->play(&trial);
    struct sim *sim = trial.sim;
    baselines = baselines_create();
    sim->tap = tap;
    const Rw__Report *report = sim_report(sim);

    printf("{\"name\": \"%s\", \"seed\": %" PRIu64
           ", \"size\": %d, \"notes\": \"%s\", \"allowed\": [\"%s\"], ",
           scenario->name, seed, sim->size, trial.notes, trial.allowed ? trial.allowed : "");
    baselines_finish(baselines);
    printf(", \"announced\": %d, \"announced_kind\": \"%s\", ", sim->announced,
           sim->announced_kind);
    if (trial.first_step >= 0)
        printf("\"first_step\": %d, ", trial.first_step);
    if (sim->announced && trial.onset_ms > 0)
        printf("\"delay_s\": %.3f, \"step_s\": %.4f, ",
               (sim->announced_at_ms + SIM_START_MS - trial.onset_ms) / 1e3, trial.step_ms / 1e3);
    printf("\"planted\": [");
    for (size_t i = 0; i < MAX_FAULTS && trial.faults[i].kind; i++) {
        struct fault *fault = &trial.faults[i];
        printf("%s{", i ? ", " : "");
        print_fault(fault->kind, fault->cause, fault->ranks.items, fault->ranks.count,
                    fault->speedup);
        printf("}");
        free(fault->ranks.items);
    }
    printf("], ");
    print_findings(report);
    printf("}\n");
    fflush(stdout);
    if (trial.release)
        trial.release(&trial);
    sim_destroy(sim);
}

int main(int argc, char **argv)
{
    uint64_t first = argc > 2 ? strtoull(argv[1], NULL, 10) : 0;
    uint64_t count = argc > 2 ? strtoull(argv[2], NULL, 10) : 0;
    const char *prefix = argc > 3 ? argv[3] : "";
    int most_ranks = argc > 4 ? (int)strtol(argv[4], NULL, 10) : 1024;
    for (size_t table = 0; table < RW_COUNT_OF(tables); table++) {
        for (const struct scenario *scenario = tables[table]; scenario->name; scenario++) {
            if (argc <= 2)
                printf("%s %s\n", scenario->name, scenario->healthy ? "healthy" : "faulty");
            for (uint64_t i = 0; i < count && strncmp(scenario->name, prefix, strlen(prefix)) == 0;
                 i++)
                play(scenario, first + i, most_ranks);
        }
    }
    return 0;
}
