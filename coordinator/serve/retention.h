/* Deletes the folders of jobs that have ended. Their rows in the history stay. */
#ifndef RW_RETENTION_H
#define RW_RETENTION_H

#include "catalog.h"

#define RW_MAX_KEPT_JOBS 20000

/* Deletes some of what is past a limit, oldest first. Returns whether there may be more. */
bool rw_retention_sweep(const struct rw_serve_plan *plan, struct rw_catalog *catalog,
                        int64_t now_unix_s);

/* Finishes deletions that were cut short. */
void rw_retention_tidy(const struct rw_serve_plan *plan);

#endif
