/* Finds the process that takes a rank's core. */
#ifndef RW_RIVALS_H
#define RW_RIVALS_H

#include "alloc.h"
#include "wire.pb-c.h"

/* All zeros is a new one; free(`uses.items`) ends it. */
struct rw_rivals {
    RW_VECTOR(struct rw_process_use) uses; /* of all the host's processes, by pid */
    int64_t searched_ns;
    int64_t due_ns;
};

/* If a search is due, gives the ranks of the batch their rivals. */
void rw_rivals_attach(struct rw_rivals *rivals, Rw__BatchBody *body, int64_t now_ns,
                      struct rw_arena *arena);

#endif
