/* One job of `serve`: its card, its journal, and what its agents have sent. One thread at a time.
 */
#ifndef RW_SERVE_JOB_H
#define RW_SERVE_JOB_H

#include "files.h"
#include "journal_writer.h"
#include "map.h"
#include "plan.h"
#include "state.pb-c.h"

#define RW_MAX_JOB_AGENTS (1 << 16)

struct rw_sender {
    uint64_t agent;
    uint64_t stored;  /* the number of its latest batch */
    int64_t heard_ns; /* ahead of the clock while it has time to reconnect */
    bool open;        /* it has not sent its last */
    bool leaving;
};

struct rw_job {
    const struct rw_serve_plan *plan;
    char id[RW_JOB_ID_BYTES];
    struct rw_arena arena; /* owns the next two */
    Rw__JobCard *card;
    Rw__SegmentStart *start;
    struct rw_map senders;
    struct rw_map keys;

    struct rw_journal_writer *journal; /* this and the rest only while it runs */
    struct rw_entry *entry;
    int64_t recorded_ns;
    int64_t batch_ns;
    int64_t heard_ns;
    int64_t held_until_ns;
    bool resume_due;
    int64_t run_heard_ns; /* 0 unless a `run` follows it */
    int64_t run_ended_ns;
    uint32_t stops;
    bool aborted;
};

/* Makes its folder. `wishes` are what `run` sent, or NULL. Returns 0 or a
 * negative errno value. */
int rw_job_create(const struct rw_serve_plan *plan, const Rw__JobTag *tag, const char *client,
                  const Rw__RunState *wishes, struct rw_job **made);

/* From its card alone; NULL if that cannot be read. */
struct rw_job *rw_job_load(const struct rw_serve_plan *plan, const char *id);

/* Stands in for a job with no card, so that it is listed and in time deleted. */
struct rw_job *rw_job_damaged(const struct rw_serve_plan *plan, const char *id, int64_t unix_s);

void rw_job_destroy(struct rw_job *job);

/* For a loaded job that was running: learns from the journal what was acknowledged, and cuts off
 * a half-written last frame. */
void rw_job_recover(struct rw_job *job);

/* Hands a loaded job that has ended to the `run` of its requeue, before it is resumed. */
void rw_job_requeue(struct rw_job *job, const Rw__JobTag *tag);

/* Lets a recovered job, or one that had ended, take frames again. */
int rw_job_resume(struct rw_job *job);

/* After a time in which the coordinator did not listen, gives all who were there time to call. */
void rw_job_await(struct rw_job *job);

/* These return 0, or a negative errno value if nothing was written. */
int rw_job_store(struct rw_job *job, const Rw__Batch *batch);
int rw_job_record(struct rw_job *job, const Rw__Frame *frame);

/* Whether a job that runs is over at `now_ns`. Sets the card's `lost`. */
bool rw_job_is_over(struct rw_job *job, int64_t now_ns);

/* Ends the journal and saves the card. */
int rw_job_close(struct rw_job *job);

#endif
