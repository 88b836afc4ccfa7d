/* The job's own transfer times, slice by slice. They tell since when a link is slow, and the cost.
 */
#ifndef RW_SLOW_LINK_LEDGER_H
#define RW_SLOW_LINK_LEDGER_H

#include "slow_link.h"

/* At most this many come between two looks. rw_episodes_ongoing() allows that lag. */
#define RW_LOOK_SLICES 48

/* A new one is all zeros, but for NaN in `normal_ns`. free(`history.items`) ends it. */
struct rw_ledger {
    RW_VECTOR(struct rw_ledger_entry) history;
    size_t fresh;     /* of its entries, since the last look */
    double normal_ns; /* the transfer of a step before the fault, or NaN */
};

/* The job at one look. Times are for a step. */
struct rw_look {
    double elapsed_ns; /* since the last */
    double step_ns;
    double transfer_ns;
    struct rw_transfer transfer;
};

/* `transfer_ns` is that of the host with the most, or NaN. */
void rw_ledger_add(struct rw_ledger *ledger, const struct rw_slice *slice, double transfer_ns);

/* The length of the slices since the last look. */
double rw_ledger_fresh_ns(const struct rw_ledger *ledger);

/* It takes RW_FEWEST_SLICES entries. */
struct rw_look rw_ledger_look(struct rw_ledger *ledger);

/* Adds the slowed slices to the episodes, and returns whether there were any. */
bool rw_ledger_charge(struct rw_ledger *ledger, struct rw_episodes *episodes,
                      const struct rw_look *now, const struct rw_suspicion *suspicion);

#endif
