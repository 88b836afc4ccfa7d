/* Tells which parts changed: each is held against the others, which show what the machine did.
 * docs/diff.md has the rules. */
#ifndef RW_JUDGE_H
#define RW_JUDGE_H

#include "noise.h"

/* Parts follow the machine unevenly: those that wait for memory, by this much less. */
#define RW_UNEVEN 0.4

/* Fewer other parts than this do not show what the machine did. */
#define RW_FEWEST_WITNESSES 4

/* One part in both runs. */
struct rw_pair {
    const struct rw_run_part *parts[2]; /* one can be NULL */
    int32_t rank;                       /* that the judgement is of, or RW_ALL_RANKS */
    struct rw_judgement judgement;
};

/* Fills in the pairs' judgements. */
void rw_judge_parts(struct rw_run *const runs[2], struct rw_leeway leeway, struct rw_pair *pairs,
                    size_t count);

#endif
