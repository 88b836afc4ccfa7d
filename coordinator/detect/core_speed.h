/* Tells a slower core from more work. A core's speed varies by itself, with its clock, a busy twin
 * thread or a neighbour in the same machine, so that is blamed only once it lasts. */
#ifndef RW_CORE_SPEED_H
#define RW_CORE_SPEED_H

#include "straggler.h"

/* Whether a core that takes `loop_ratio` times as long for the fixed loop may be why work takes
 * `work_ratio` times as long. False if either is NaN. */
bool rw_core_may_explain(double loop_ratio, double work_ratio);

/* The ranks' mean time for the loop, or NaN. */
double rw_core_loop_ns(const struct rw_peers *peers);

/* Whether a suspect's excess stayed the same while its core's speed swung. */
bool rw_ignores_its_core(const struct rw_span *span);

/* Whether its core was seen to be behind most of a suspect's span. */
bool rw_core_was_slower(const struct rw_span *span);

/* Whether a suspect's core may be all there is to its excess, if that is computing. */
bool rw_may_be_its_core(const struct rw_straggler *state, const struct rw_attempt *attempt,
                        const struct rw_rank *rank);

/* Adds the gap `core_speed` for those that are not blamed for that reason, if any. */
void rw_tell_of_cores(const struct rw_straggler *state, const struct rw_attempt *attempt,
                      const bool *excused, struct rw_draft *draft);

#endif
