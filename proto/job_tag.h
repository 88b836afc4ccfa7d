/* Who a job is, by its scheduler's and launcher's variables. Every host works that out alone, and
 * `serve` puts together those that agree; docs/serve.md has the rules. */
#ifndef RW_JOB_TAG_H
#define RW_JOB_TAG_H

#include "bounds.h"

#include <stdbool.h>
#include <stdint.h>

#define RW_SOURCE_RUN "run"
#define RW_SOURCE_NAME "name"
#define RW_SOURCE_HOST "host"

#define RW_TAG_TEXT_BYTES (RW_MAX_TEXT_BYTES + 160)

/* The keys are hashes. Any but `launcher` can come again in a later job. */
struct rw_job_tag {
    char name[RW_MAX_TEXT_BYTES + 1]; /* for people; it decides nothing */
    char source[16];
    uint64_t family;   /* stays the same when the job is restarted or requeued */
    uint64_t launch;   /* the same on all hosts, and in no other job at the same time */
    uint64_t launcher; /* of something that outlives restarts and is this job's alone, or 0 */
    uint64_t own;      /* of one `exec`, in case it holds the job's launcher; or 0 */
    uint32_t requeues;
    uint32_t restarts;
    uint32_t allocation; /* the Slurm job in which the tag was made, or 0 */
    bool elastic;        /* this host may be joining a job that is running */
    bool provisional;    /* a rank's own variables may say more */
};

/* `variables` is an environment. `name` is that of --job, or NULL. */
struct rw_job_tag rw_job_identify(char *const *variables, const char *name);

/* Whether a tag that came with `variables` is that of another Slurm job, which submitted theirs. */
bool rw_job_tag_is_stale(const struct rw_job_tag *tag, char *const *variables);

/* Whether a rank's environment may change the tag. */
bool rw_job_tag_is_open(const struct rw_job_tag *tag);

/* Replaces the tag's keys by better ones, if a rank's environment has them. */
void rw_job_refine(struct rw_job_tag *tag, char *const *variables);

/* As RANKWATCH_JOB_TAG has it. */
void rw_job_tag_format(const struct rw_job_tag *tag, char text[RW_TAG_TEXT_BYTES]);
bool rw_job_tag_parse(struct rw_job_tag *tag, const char *text);

#endif
