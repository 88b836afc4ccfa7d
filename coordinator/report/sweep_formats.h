/* The parts of the formats that show a report with a `sweep`. The page's is page/sweep.js. */
#ifndef RW_SWEEP_FORMATS_H
#define RW_SWEEP_FORMATS_H

#include "draft.h"

#include <stdio.h>

/* What follows the verdict in report.txt. */
void rw_print_sweep(const Rw__Report *report, FILE *out);

/* A whole exposition. No family is also one of a job's or of the history's. */
void rw_expose_sweep(const Rw__Report *report, FILE *out);

#endif
