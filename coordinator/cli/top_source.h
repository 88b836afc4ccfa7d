/* Follows a job for `top`, from before it begins until it has ended. */
#ifndef RW_TOP_SOURCE_H
#define RW_TOP_SOURCE_H

#include "live_card.h"
#include "options.h"
#include "top_link.h"

enum rw_top_state {
    RW_TOP_WAITING, /* for the job to begin, or for its first snapshot */
    RW_TOP_RUNNING,
    RW_TOP_ENDED,
    RW_TOP_FAILED,
};

/* Set the first two fields and zero the rest. */
struct rw_top_source {
    const struct rw_options *options;
    bool patient; /* it waits for a job that has not begun, and for a frozen coordinator */

    enum rw_top_state state;
    char notice[1024];     /* why there is no fresh snapshot, or ""; printable */
    struct rw_draft draft; /* the latest snapshot, or what the final report says; or no report */
    uint64_t snapshots;

    char *recording; /* NULL for an address */
    struct rw_card card;
    struct rw_arena arena;
    struct rw_top_link link;
    int64_t opened_ns;
    int64_t looked_ns;   /* at the folder */
    int64_t snapshot_ns; /* when the latest came, or the link was opened */
};

/* Never waits. Call it many times a second. Returns whether there is something new to show. */
bool rw_top_source_poll(struct rw_top_source *source);

void rw_top_source_clear(struct rw_top_source *source);

/* Fills an empty draft with the verdict and the findings' words from a report.json, and reads no
 * further. */
bool rw_top_read_verdict(const char *path, struct rw_draft *draft);

#endif
