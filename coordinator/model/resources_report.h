#ifndef RW_RESOURCES_REPORT_H
#define RW_RESOURCES_REPORT_H

#include "attempt.h"
#include "draft.h"

/* Gives the attempt's ranks in the draft, and their hosts, what they used. */
void rw_report_resources(const struct rw_attempt *attempt, struct rw_draft *draft);

#endif
