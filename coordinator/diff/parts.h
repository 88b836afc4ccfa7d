/* Gathers the samples of a run's regions, kernels and collectives. */
#ifndef RW_PARTS_H
#define RW_PARTS_H

#include "run.h"

void rw_samples_add(struct rw_samples *samples, uint64_t moment, int64_t time_ns, int32_t rank,
                    double ns);

void rw_parts_arrived(struct rw_run *run, const struct rw_attempt *attempt,
                      const struct rw_arrival *arrival, bool imported);
void rw_parts_matched(struct rw_run *run, const struct rw_attempt *attempt,
                      const struct rw_match *match);

/* Leaves each part the samples of the measured steps, in the order of time. */
void rw_parts_finish(struct rw_run *run, const struct rw_attempt *attempt);

void rw_parts_clear(struct rw_run *run);

#endif
