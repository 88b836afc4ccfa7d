/* Asks a coordinator for snapshots, and never waits for it. */
#ifndef RW_TOP_LINK_H
#define RW_TOP_LINK_H

#include "bounds.h"
#include "caller.h"
#include "draft.h"

/* Open `caller`, set the interval, and zero the rest. */
struct rw_top_link {
    struct rw_caller caller;
    int64_t interval_ns;
    int64_t ask_ns;     /* when to ask next */
    int64_t waiting_ns; /* since when an answer is due, or 0 */
    bool answered;      /* ever */
    bool connected;
    char job[RW_MAX_TEXT_BYTES + 1]; /* which of those of `serve`; the first snapshot settles it */
    char refusal[1024];              /* of the latest answer, or "" */
    bool job_ended;                  /* then `refusal` is its folder */
};

/* Asks if that is due, and returns whether the empty `draft` now has a new snapshot. */
bool rw_top_link_poll(struct rw_top_link *link, struct rw_draft *draft);

#endif
