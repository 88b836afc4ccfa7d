/* Asks a coordinator for snapshots, and never waits for it. */
#ifndef RW_TOP_LINK_H
#define RW_TOP_LINK_H

#include "bounds.h"
#include "draft.h"
#include "key.h"

struct rw_top_link {
    void *context;
    void *socket;
    int64_t interval_ns;
    int64_t ask_ns;     /* when to ask next */
    int64_t waiting_ns; /* since when an answer is due, or 0 */
    bool answered;      /* ever */
    bool connected;
    char job[RW_MAX_TEXT_BYTES + 1]; /* which of those of `serve`; the first snapshot settles it */
    char refusal[1024];              /* of the latest answer, or "" */
    bool job_ended;                  /* then `refusal` is its folder */
};

/* `addresses` are HOST:PORT with commas, all of one coordinator; `job` may be NULL. Returns 0 or a
 * negative errno value. Even then, close it. */
int rw_top_link_open(struct rw_top_link *link, const char *addresses, const char *job,
                     const struct rw_key *key, int64_t interval_ns);
void rw_top_link_close(struct rw_top_link *link);

/* Asks if that is due, and returns whether the empty `draft` now has a new snapshot. */
bool rw_top_link_poll(struct rw_top_link *link, struct rw_draft *draft);

#endif
