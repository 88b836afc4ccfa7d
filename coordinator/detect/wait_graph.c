#include "wait_graph.h"

#include <string.h>

#define LONGEST_RING 128

void rw_graph_init(struct rw_wait_graph *graph, uint32_t size)
{
    *graph = (struct rw_wait_graph){.size = size, .first = rw_calloc(size, sizeof(*graph->first))};
}

void rw_graph_clear(struct rw_wait_graph *graph)
{
    free(graph->first);
    free(graph->edges.items);
}

void rw_graph_add(struct rw_wait_graph *graph, uint32_t waiter, uint32_t awaited, unsigned marks)
{
    uint32_t *down = &graph->first[waiter][RW_DOWN], *up = &graph->first[awaited][RW_UP];
    RW_PUSH(graph->edges, (struct rw_edge){{awaited, waiter}, {*down, *up}, marks});
    *down = *up = graph->edges.count;
}

const struct rw_edge *rw_graph_next(const struct rw_wait_graph *graph, uint32_t node,
                                    enum rw_graph_way way, const struct rw_edge *after)
{
    uint32_t next = after ? after->next[way] : graph->first[node][way];
    return next ? &graph->edges.items[next - 1] : NULL;
}

/* Leaves the set in `queue`, the farthest last, and returns its size. */
static uint32_t walk(const struct rw_wait_graph *graph, enum rw_graph_way way, unsigned marks,
                     bool *nodes, uint32_t *queue)
{
    uint32_t count = 0;
    for (uint32_t node = 0; node < graph->size; node++)
        if (nodes[node])
            queue[count++] = node;
    for (uint32_t at = 0; at < count; at++) {
        for (const struct rw_edge *edge = NULL;
             (edge = rw_graph_next(graph, queue[at], way, edge));) {
            if ((edge->marks & marks) == marks && !nodes[edge->ends[way]]) {
                nodes[edge->ends[way]] = true;
                queue[count++] = edge->ends[way];
            }
        }
    }
    return count;
}

void rw_graph_spread(const struct rw_wait_graph *graph, enum rw_graph_way way, unsigned marks,
                     bool *nodes)
{
    uint32_t *queue = rw_calloc(graph->size, sizeof(*queue));
    walk(graph, way, marks, nodes, queue);
    free(queue);
}

void rw_graph_knot(const struct rw_wait_graph *graph, uint32_t start, unsigned marks, bool *knot)
{
    uint32_t *queue = rw_calloc(graph->size, sizeof(*queue));
    bool *leads_back = rw_calloc(graph->size, sizeof(bool));
    for (uint32_t left = 1; left > 0;) {
        memset(knot, 0, graph->size * sizeof(bool));
        memset(leads_back, 0, graph->size * sizeof(bool));
        knot[start] = leads_back[start] = true;
        walk(graph, RW_UP, marks, leads_back, queue);
        left = walk(graph, RW_DOWN, marks, knot, queue);
        while (left > 0 && leads_back[queue[left - 1]])
            left--;
        start = left ? queue[left - 1] : start;
    }
    free(queue);
    free(leads_back);
}

/* Takes away nodes that lead to no other, beginning with `hub`, and sees whether all go. */
static bool unties(const struct rw_wait_graph *graph, const bool *knot, unsigned marks,
                   uint32_t hub)
{
    uint32_t *queue = rw_calloc(graph->size, sizeof(*queue));
    uint32_t *ties = rw_calloc(graph->size, sizeof(*ties));
    uint32_t size = 0, gone = 0;
    for (uint32_t node = 0; node < graph->size; node++) {
        size += knot[node];
        for (const struct rw_edge *edge = NULL;
             knot[node] && node != hub && (edge = rw_graph_next(graph, node, RW_DOWN, edge));)
            ties[node] += (edge->marks & marks) == marks;
    }
    queue[gone++] = hub;
    for (uint32_t at = 0; at < gone; at++) {
        for (const struct rw_edge *edge = NULL;
             (edge = rw_graph_next(graph, queue[at], RW_UP, edge));) {
            uint32_t waiter = edge->ends[RW_UP];
            if ((edge->marks & marks) == marks && ties[waiter] && --ties[waiter] == 0)
                queue[gone++] = waiter;
        }
    }
    free(queue);
    free(ties);
    return gone == size;
}

void rw_graph_hubs(const struct rw_wait_graph *graph, const bool *knot, unsigned marks,
                   uint32_t limit, bool *hubs)
{
    bool *visited = rw_calloc(graph->size, sizeof(bool));
    uint32_t node = 0;
    while (!knot[node])
        node++;
    /* Any walk comes to a ring, and every hub is on that. */
    for (int steps = 0; !visited[node] && steps < LONGEST_RING; steps++) {
        visited[node] = true;
        const struct rw_edge *edge = rw_graph_next(graph, node, RW_DOWN, NULL);
        while (edge && (edge->marks & marks) != marks)
            edge = rw_graph_next(graph, node, RW_DOWN, edge);
        node = edge ? edge->ends[RW_DOWN] : node;
    }
    for (uint32_t rank = 0; rank < limit; rank++)
        hubs[rank] = visited[node] && visited[rank] && unties(graph, knot, marks, rank);
    free(visited);
}
