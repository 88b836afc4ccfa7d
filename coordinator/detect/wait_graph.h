/* A directed graph of who waits for whom, which can be walked both ways. */
#ifndef RW_WAIT_GRAPH_H
#define RW_WAIT_GRAPH_H

#include "alloc.h"

#include <stdbool.h>

enum rw_graph_way {
    RW_DOWN, /* to those that are waited for */
    RW_UP,
};

struct rw_edge {
    uint32_t ends[2]; /* by the way that leads there */
    uint32_t next[2]; /* the next edge that leaves the same node that way, plus 1 */
    unsigned marks;
};

struct rw_wait_graph {
    uint32_t size;
    uint32_t (*first)[2];
    RW_VECTOR(struct rw_edge) edges;
};

void rw_graph_init(struct rw_wait_graph *graph, uint32_t size);
void rw_graph_clear(struct rw_wait_graph *graph);
void rw_graph_add(struct rw_wait_graph *graph, uint32_t waiter, uint32_t awaited, unsigned marks);

/* The edges that leave a node: `after` is NULL for the first, and NULL follows the last. */
const struct rw_edge *rw_graph_next(const struct rw_wait_graph *graph, uint32_t node,
                                    enum rw_graph_way way, const struct rw_edge *after);

/* Adds to the set `nodes` all that it leads to over edges that have all of `marks`. */
void rw_graph_spread(const struct rw_wait_graph *graph, enum rw_graph_way way, unsigned marks,
                     bool *nodes);

/* Makes `knot` a set that `start` leads down to, whose nodes all lead to each other and no further.
 */
void rw_graph_knot(const struct rw_wait_graph *graph, uint32_t start, unsigned marks, bool *knot);

/* Of the knot's nodes below `limit`, makes `hubs` those that are on every one of its rings. None
 * are sought in a ring of more than a few dozen. */
void rw_graph_hubs(const struct rw_wait_graph *graph, const bool *knot, unsigned marks,
                   uint32_t limit, bool *hubs);

#endif
