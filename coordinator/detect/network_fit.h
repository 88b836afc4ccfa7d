/* Fits each group's calls to: time = latency + bytes on the bus / bandwidth. */
#ifndef RW_NETWORK_FIT_H
#define RW_NETWORK_FIT_H

#include "model.h"

/* Adds the attempt's groups to the draft. Returns the share of its exposed transfer that is
 * latency, or NaN if less than half of that transfer is in groups that have been fitted. */
double rw_report_fits(const struct rw_attempt *attempt, struct rw_draft *draft);

#endif
