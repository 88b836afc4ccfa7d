/* Where all jobs' messages come in. It answers pings, writes each batch to its job's journal once,
 * and opens and closes jobs. It analyses nothing, and belongs to one thread. */
#ifndef RW_DESK_H
#define RW_DESK_H

#include "catalog.h"
#include "keyring.h"
#include "placing.h"
#include "router.h"

enum rw_refusal {
    RW_REFUSED_KEY,
    RW_REFUSED_MALFORMED,
    RW_REFUSED_LIMIT,
    RW_REFUSED_DISK,
    RW_REFUSAL_COUNT
};

extern const char *const rw_refusal_names[RW_REFUSAL_COUNT];

/* Set the first three fields, and zero the rest. */
struct rw_desk {
    const struct rw_serve_plan *plan;
    struct rw_catalog *catalog;
    struct rw_keyring *keyring; /* NULL for open links */

    RW_VECTOR(struct rw_job *) jobs; /* that run, oldest first */
    struct rw_map agents;            /* to their jobs */
    int64_t told_ns[RW_REFUSAL_COUNT];

    /* Any thread may read these. */
    _Atomic uint64_t batches;
    _Atomic uint64_t received_bytes;
    _Atomic uint64_t journal_errors;
    _Atomic uint64_t refused[RW_REFUSAL_COUNT];
    _Atomic int64_t failed_ns; /* by CLOCK_MONOTONIC: the last write that failed, or 0 */
    _Atomic int64_t ticked_ns;
};

/* Fills the catalog from the state folder, and takes up the jobs that were running. It may put the
 * clock of `plan`, which is the desk's, forward. */
void rw_desk_recover(struct rw_desk *desk, struct rw_serve_plan *plan);

/* For a router, with the desk as the context. */
bool rw_desk_admits(void *context, const char *client);
bool rw_desk_answer(void *context, const struct rw_question *question, Rw__ToAgent *reply);

/* Call it every RW_DESK_TICK_MS. */
#define RW_DESK_TICK_MS 50
void rw_desk_tick(struct rw_desk *desk);

/* Jobs that run are left as they are, for the next start. */
void rw_desk_clear(struct rw_desk *desk);

/* The rest is for the desk's own files. */

struct rw_match_found {
    struct rw_job *job; /* if it does not run, it is loaded for the caller, who destroys it */
    enum rw_fit fit;
};

struct rw_match_found rw_desk_find(struct rw_desk *desk, const struct rw_newcomer *newcomer);

/* These give the job that now runs, or NULL and perhaps `why`. The second takes `job`. */
struct rw_job *rw_desk_open(struct rw_desk *desk, const Rw__JobTag *tag, const char *client,
                            const Rw__RunState *wishes, const char **why);
struct rw_job *rw_desk_reopen(struct rw_desk *desk, struct rw_job *job);

/* Counts a failed write, and tells of it. Returns whether `result` is none. */
bool rw_desk_wrote(struct rw_desk *desk, const char *id, int result);

void rw_desk_answer_run(struct rw_desk *desk, const struct rw_question *question,
                        const char *client, Rw__ToAgent *reply);
void rw_desk_answer_top(struct rw_desk *desk, const struct rw_question *question,
                        Rw__ToAgent *reply);

#endif
