/* What is kept of a running job's hangs, desyncs and deaths. */
#ifndef RW_HANG_WATCH_H
#define RW_HANG_WATCH_H

#include "hang_live.h"

struct rw_standstill {
    struct rw_draft verdict;
    uint32_t number;
    bool explained;
    bool cleared;
    int64_t began_ns;
    int64_t until_ns;
    int64_t timeout_ns;
    uint32_t endings; /* the tracker's, when it began */
};

struct rw_watch {
    struct rw_tracker tracker; /* empty once the attempt is over, or if it is an import */
    const struct rw_attempt *attempt;
    struct rw_disputes disputes;
    struct rw_draft desyncs; /* that the job got past */
    struct rw_draft inquest;
    RW_VECTOR(struct rw_standstill) episodes;
    struct rw_part_in_hang *parts; /* by rank, in the latest hang */
    int64_t judge_due_ns;
    uint32_t in_vain;   /* judgements in a row */
    int64_t longest_ns; /* standstill that ended */
    int64_t standstill_ns;
    int64_t inquest_due_ns;
    bool inquest_held;
    bool aborted;
};

#endif
