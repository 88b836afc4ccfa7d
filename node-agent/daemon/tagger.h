/* Who the agent's job is, for a coordinator that has many. */
#ifndef RW_TAGGER_H
#define RW_TAGGER_H

#include "clients.h"
#include "job_tag.h"

#define RW_COMMAND_BYTES 2048

struct rw_tagger {
    bool known; /* false under a `run` that is its own coordinator */
    struct rw_job_tag tag;
    char command[RW_COMMAND_BYTES]; /* of the first rank */
    uint32_t processes_seen;
};

void rw_tagger_init(struct rw_tagger *tagger);

/* Learns from the newest rank. Returns whether there is one since the last call. */
bool rw_tagger_update(struct rw_tagger *tagger, const struct rw_clients *clients);

#endif
