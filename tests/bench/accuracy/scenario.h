/* A simulated run with a known answer. Each sim_*.c here has a table of them. */
#ifndef RW_BENCH_SCENARIO_H
#define RW_BENCH_SCENARIO_H

#include "simulator.h"

#define MAX_FAULTS 4

struct fault {
    const char *kind;  /* NULL for none */
    const char *cause; /* NULL if it is not judged */
    RW_VECTOR(int32_t) ranks;
    double speedup; /* of the same job without it, or 0 */
};

struct trial {
    uint64_t seed;
    uint64_t random; /* for random.h; seeded */
    int size;        /* a power of two from 4 to 1,024; a scenario may use fewer */
    /* The scenario sets the rest. */
    struct sim *sim; /* played, and not yet reported */
    struct fault faults[MAX_FAULTS];
    const char *allowed; /* another kind that is true of the job, or NULL */
    double onset_ms;     /* from when it could be told: the fault's start, or a hang's timeout */
    double step_ms;
    int first_step;                       /* or -1 */
    char notes[128];                      /* what was drawn, for the list of misses */
    void (*release)(struct trial *trial); /* or NULL */
};

struct scenario {
    const char *name; /* NULL ends a table */
    void (*play)(struct trial *trial);
    bool healthy; /* a look-alike, with no fault */
};

extern const struct scenario timing_scenarios[];
extern const struct scenario gradient_scenarios[];
extern const struct scenario hang_scenarios[];
extern const struct scenario resource_scenarios[];
extern const struct scenario network_scenarios[];

#endif
