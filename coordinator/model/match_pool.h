/* Memory for matches. Those that are made one after the other lie side by side, as they are also
 * accounted for in that order. With a plain list of free ones they end up all over the heap, and a
 * large job then spends a third of its analysis on fetching them. */
#ifndef RW_MATCH_POOL_H
#define RW_MATCH_POOL_H

#include "alloc.h"

struct rw_match;

/* All zeros is an empty one. */
struct rw_match_pool {
    struct rw_slab *current;
    RW_VECTOR(struct rw_slab *) roomy; /* at least half free, and not the current one */
    RW_VECTOR(struct rw_slab *) slabs;
};

/* All of it is zero but `slab`. */
struct rw_match *rw_match_pool_take(struct rw_match_pool *pool);
void rw_match_pool_give(struct rw_match_pool *pool, struct rw_match *match);
void rw_match_pool_clear(struct rw_match_pool *pool);

#endif
