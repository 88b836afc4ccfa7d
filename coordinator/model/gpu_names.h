/* Remembers the names of each process's kernels, and with them restores abridged batches, so that
 * the rest of the coordinator sees only full ones. */
#ifndef RW_GPU_NAMES_H
#define RW_GPU_NAMES_H

#include "alloc.h"
#include "map.h"
#include "wire.pb-c.h"

#include <stdbool.h>

/* All zeros is an empty one. */
struct rw_gpu_names {
    struct rw_map names; /* by agent, process and index */
    struct rw_map texts; /* which processes share */
    size_t waiting_rows;
    uint64_t messages;
};

/* Changes the body's processes, with memory from `arena`. Totals whose name was lost are held back
 * for the batch that has it again, and the single launches beside them are dropped. Returns false
 * if a limit was passed. */
bool rw_gpu_names_restore(struct rw_gpu_names *names, uint64_t agent, const Rw__BatchBody *body,
                          struct rw_arena *arena);

void rw_gpu_names_clear(struct rw_gpu_names *names);

#endif
