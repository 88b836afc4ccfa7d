/* What a sweep measures, and what counts as slow. */
#ifndef RW_SWEEP_RULES_H
#define RW_SWEEP_RULES_H

#include "sweep_terms.h"
#include "words.h"

#include <stdbool.h>

#define RW_SKIP_CLOCK (1U << RW_TASK_COUNT)

/* Of two hosts that differ, either may be the odd one. */
#define RW_LEAST_LIKE 3

struct rw_task_rule {
    const char *part; /* its name for --skip */
    const char *cause;
    const char *noun;
    int stage; /* a later one begins when the earlier have nothing left to do */
    bool paired;
    int strikes; /* slow readings that name a host; 0 if it is read and not measured */
    int64_t window_ns;
    int64_t patience_ns;
    const char *suggestion;
};

struct rw_measure_rule {
    enum rw_task task;
    const char *field; /* in HostProbes */
    const char *noun;
    const char *unit; /* NULL for seconds */
    double slow;      /* below this share of what is expected */
    double slow_if_busy;
};

extern const struct rw_task_rule rw_task_rules[RW_TASK_COUNT];
extern const struct rw_measure_rule rw_measure_rules[RW_MEASURE_COUNT];

/* Disks and TCP vary with all that goes on around them, so the past alone says little. */
static inline bool rw_is_fickle(enum rw_measure measure)
{
    enum rw_task task = rw_measure_rules[measure].task;
    return task == RW_TASK_DISK || task == RW_TASK_TCP_PAIR;
}

/* A figure as one of which more is better, and back. */
double rw_merit(enum rw_measure measure, double value);
double rw_unmerit(enum rw_measure measure, double merit);

struct rw_words rw_say_merit(enum rw_measure measure, double merit);

#endif
