/* Turns judgements into the diff's rows, and says which are regressions. */
#ifndef RW_CHANGES_H
#define RW_CHANGES_H

#include "noise.h"

/* Adds the rows of `step` and `parts`. */
void rw_add_changes(struct rw_run *const runs[2], struct rw_leeway leeway, struct rw_draft *draft,
                    Rw__Diff *diff);

#endif
