/* The model of one job, built from its journal's frames. It does no I/O and reads no clock, so the
 * same frames always give the same model. It trusts none of them. */
#ifndef RW_MODEL_H
#define RW_MODEL_H

#include "attempt.h"
#include "clock.h"
#include "draft.h"
#include "gpu_names.h"

#include <zstd.h>

#define RW_NOTICE_CODES 8

struct rw_agent {
    char *host;
    struct rw_clock *clock;
    uint64_t last_batch;
    int64_t first_ns; /* when its first and latest batches came */
    int64_t last_ns;
    uint32_t jumps;
    bool jump_expected; /* as the coordinator's clock was set */
    bool has_ranks;
    struct rw_map processes; /* to struct rw_membership */
};

struct rw_membership {
    struct rw_attempt *attempt;
    struct rw_rank *rank;
    bool doubted; /* its job's size is not believed yet; see RW_RANKS_ON_TRUST */
};

struct rw_import_gap {
    char *kind;
    char *text;
    bool limits_verdict;
};

struct rw_model {
    char *job; /* these six are NULL until a segment's first frame has come */
    char *command;
    char *coordinator;
    char *prefix;
    char *name;
    char *source;
    int64_t started_unix_s;
    double carbon_g_per_kwh;
    int64_t first_ns;
    int64_t now_ns;
    int64_t first_made_ns; /* when the earliest and the latest batch were made, or 0 */
    int64_t last_made_ns;
    int64_t away_ns; /* the journal's latest break, or 0 */
    int64_t back_ns;
    bool ended;
    bool lapsed;      /* it has ended, with no status known */
    bool saw_failure; /* some rank has ended badly, or inside a call */
    int exit_status;
    int64_t stopped_ns; /* when the job was last told to stop as a whole, or 0 */
    bool aborted;       /* for a hang */
    bool imported;
    struct rw_settings settings;
    RW_VECTOR(struct rw_import_gap) import_gaps;

    RW_VECTOR(struct rw_agent *) agents; /* in order of arrival */
    RW_VECTOR(struct rw_attempt *) attempts;
    char *notices[RW_NOTICE_CODES]; /* the first text for each enum rw_notice */
    RW_VECTOR(char *) reductions;   /* each different text of RW_NOTICE_REDUCED */
    uint64_t malformed;             /* batches, or parts of them */
    uint64_t refused;               /* processes past a limit, or late for their attempt */
    uint64_t doubted;               /* processes, as in struct rw_membership */

    struct rw_map agent_index;
    struct rw_map attempt_index;
    uint64_t rank_slots;
    uint64_t processes;
    int64_t advanced_ns;
    uint64_t batch_bytes; /* since then */
    struct rw_model_listener listener;
    ZSTD_DCtx *expander;
    struct rw_gpu_names gpu_names;
    struct rw_event *events;
};

struct rw_model *rw_model_create(struct rw_model_listener listener);
void rw_model_destroy(struct rw_model *model);

/* `time_ns` is the coordinator's clock when it wrote the frame. */
void rw_model_feed(struct rw_model *model, int64_t time_ns, const Rw__Frame *frame);

/* Says that no more frames come. */
void rw_model_finish(struct rw_model *model);

#endif
