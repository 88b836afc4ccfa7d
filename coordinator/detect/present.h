/* What a running job does now, for `top`. */
#ifndef RW_PRESENT_H
#define RW_PRESENT_H

#include "analysis.h"

/* Fills an empty draft with the verdict so far, the job, the findings and `live`. Other reports
 * never have `live`, so watching a job changes none of them. */
void rw_present_snapshot(const struct rw_analysis *analysis, struct rw_draft *draft);

#endif
