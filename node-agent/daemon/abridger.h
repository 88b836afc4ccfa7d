/* Decides which of one process's batches have its kernels' totals in full, with their names, and
 * abridges the others. */
#ifndef RW_ABRIDGER_H
#define RW_ABRIDGER_H

#include "abridge.h"

/* All zeros is a new one; free(`names.items`) ends it. */
struct rw_abridger {
    RW_VECTOR(struct rw_told_name) names; /* by index */
    uint32_t segment;
    uint32_t abridged; /* batches, since all names were last due */
};

/* `segment` is as in ToAgent; with 0 the message stays as it is. So do the totals with `last`. */
void rw_abridger_apply(struct rw_abridger *abridger, Rw__Process *message, uint32_t segment,
                       bool last, struct rw_arena *arena);

#endif
