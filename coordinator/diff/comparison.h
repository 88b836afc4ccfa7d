/* Two runs side by side. It does no I/O. */
#ifndef RW_COMPARISON_H
#define RW_COMPARISON_H

#include "run.h"

struct rw_compared {
    const char *path; /* as the user gave it */
    const Rw__Report *report;
    struct rw_run *run;
};

/* The earlier run comes first. The result is in the draft's arena. */
const Rw__Diff *rw_compare(const struct rw_compared runs[2], struct rw_draft *draft);

#endif
