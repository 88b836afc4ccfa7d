/* A thread that keeps an analyst for each job that has not ended, and applies the retention.
 *
 * An analyst is this program again, in a process of its own: a job that makes it slow, large or
 * dead harms no other, and its memory goes with it. It gets the state folder and the job's id as
 * arguments, and a socket as stdin. It follows the journal, so a new one can start at any time. */
#ifndef RW_KEEPER_H
#define RW_KEEPER_H

#include "catalog.h"

/* Its argv[0]. */
#define RW_ANALYST_NAME "rankwatch-analyst"

/* To an analyst. Without `ended_unix_s` it asks for a snapshot. With it, the analyst writes the
 * reports and the outcome, and exits with 0. */
struct rw_order {
    int64_t ended_unix_s;
    int64_t lost;
};

/* From an analyst, before so many bytes. */
struct rw_bulletin_head {
    uint32_t kind; /* enum rw_bulletin */
    uint32_t bytes;
};

struct rw_progress_note {
    uint32_t segment;
    uint32_t hangs;
};

/* `variables` are the analysts' environment. Returns NULL with errno set if it cannot start. */
struct rw_keeper *rw_keeper_start(const struct rw_serve_plan *plan, struct rw_catalog *catalog,
                                  char *const *variables);

/* Gives the reports that are being made a moment, and ends the analysts. `keeper` may be NULL. */
void rw_keeper_stop(struct rw_keeper *keeper);

#endif
