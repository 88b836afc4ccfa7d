#include "match_pool.h"

#include "match.h"

#define SLAB_MATCHES 64

struct rw_slab {
    uint64_t free; /* a bit for each match */
    int free_count;
    bool offered; /* it is the current one, or among the roomy */
    struct rw_match matches[SLAB_MATCHES];
};

static void offer_if_roomy(struct rw_match_pool *pool, struct rw_slab *slab)
{
    if (slab->offered || slab->free_count < SLAB_MATCHES / 2)
        return;
    slab->offered = true;
    RW_PUSH(pool->roomy, slab);
}

static void change_slab(struct rw_match_pool *pool)
{
    if (pool->current)
        pool->current->offered = false;
    if (pool->roomy.count) {
        pool->current = pool->roomy.items[--pool->roomy.count];
        return;
    }
    pool->current = rw_calloc(1, sizeof(*pool->current));
    pool->current->free = UINT64_MAX;
    pool->current->free_count = SLAB_MATCHES;
    pool->current->offered = true;
    RW_PUSH(pool->slabs, pool->current);
}

struct rw_match *rw_match_pool_take(struct rw_match_pool *pool)
{
    if (!pool->current || !pool->current->free)
        change_slab(pool);
    struct rw_slab *slab = pool->current;
    struct rw_match *match = &slab->matches[__builtin_ctzll(slab->free)];
    slab->free &= slab->free - 1;
    slab->free_count--;
    *match = (struct rw_match){.slab = slab};
    return match;
}

void rw_match_pool_give(struct rw_match_pool *pool, struct rw_match *match)
{
    struct rw_slab *slab = match->slab;
    slab->free |= 1ULL << (match - slab->matches);
    slab->free_count++;
    offer_if_roomy(pool, slab);
}

void rw_match_pool_clear(struct rw_match_pool *pool)
{
    for (size_t i = 0; i < pool->slabs.count; i++)
        free(pool->slabs.items[i]);
    free(pool->slabs.items);
    free(pool->roomy.items);
    *pool = (struct rw_match_pool){0};
}
