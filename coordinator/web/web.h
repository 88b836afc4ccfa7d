/* The HTTP side of `serve`. It has threads of its own, and calls its source only to take copies,
 * never while it waits for a client. */
#ifndef RW_WEB_H
#define RW_WEB_H

#include "draft.h"
#include "exposition.h"
#include "jobs.pb-c.h"

/* Any function may be called from several threads at once. */
struct rw_web_source {
    void *context;

    /* DIR/jobs/ID/ has a job's report.html, report.json and report.txt. */
    const char *state;

    /* Appends a copy of every job that is kept to `list`, in any order. `memory` owns them. */
    void (*list)(void *context, struct rw_draft *memory, Rw__JobList *list);

    /* Fills an empty draft with a running job's latest report. False if there is none, and the
     * job's files are served then. */
    bool (*live)(void *context, const char *id, struct rw_draft *draft);

    /* Fills an empty draft with the hosts' report over the last `since_ns`. Returns NULL, or what
     * went wrong, which the caller frees. */
    char *(*fleet)(void *context, int64_t since_ns, struct rw_draft *draft);

    /* Adds the coordinator's own metrics. Only this one may be NULL. */
    void (*expose)(void *context, struct rw_exposition *exposition);

    /* NULL while jobs' events are taken in and stored, or else a constant text that says why not.
     * It must not wait. */
    const char *(*trouble)(void *context);
};

struct rw_web_plan {
    const char *address;    /* ADDRESS:PORT */
    const char *token_file; /* NULL to take the token from RANKWATCH_TOKEN, if that is set */
    int64_t since_ns;       /* of the fleet's page and metrics */
    struct rw_web_source source;
};

/* Starts to serve. Returns NULL and sets `problem`, which the caller frees, if it cannot. */
struct rw_web *rw_web_start(const struct rw_web_plan *plan, char **problem);

/* Such as http://127.0.0.1:7471, with the port that was taken. */
const char *rw_web_url(const struct rw_web *web);

/* Closes the connections, and waits for calls of the source to return. `web` may be NULL. */
void rw_web_stop(struct rw_web *web);

/* Sets an entry's verdict, summary, figures and worst finding from a report. */
void rw_web_summarize(struct rw_draft *memory, Rw__JobEntry *entry, const Rw__Report *report);

#endif
