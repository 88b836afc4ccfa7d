/* Which job a newcomer belongs to. docs/serve.md has the rules. */
#ifndef RW_PLACING_H
#define RW_PLACING_H

#include "job.h"

/* An agent that no running job knows, or a `run`. */
struct rw_newcomer {
    const Rw__JobTag *tag;
    uint64_t agent;  /* 0 for a `run` */
    int64_t made_ns; /* when its ranks were running */
};

/* The better the higher. */
enum rw_fit {
    RW_FIT_NONE,
    RW_FIT_PERHAPS,  /* depending on what the job's own hosts are about to tell */
    RW_FIT_FAMILY,   /* a restart, with nothing to prove it */
    RW_FIT_NAMESAKE, /* the same, and of a requeued job's steps the right one */
    RW_FIT_LAUNCH,
    RW_FIT_LAUNCHER,
    RW_FIT_AGENT,
};

enum rw_fit rw_fit_of(const struct rw_job *job, const struct rw_newcomer *newcomer);

#endif
