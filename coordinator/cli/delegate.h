/* What `run --coordinator` has in place of a coordinator of its own: it tells `serve` of the job,
 * and brings back the findings and the report. Over `channel` it acts as coordinator.h says. */
#ifndef RW_DELEGATE_H
#define RW_DELEGATE_H

#include "coordinator.h"

/* Returns the process's exit status. */
int rw_delegate(const struct rw_coordinator_plan *plan, int channel);

#endif
