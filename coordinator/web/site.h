/* What the server answers, apart from how. */
#ifndef RW_SITE_H
#define RW_SITE_H

#include "web.h"

#include <pthread.h>
#include <stdatomic.h>

#define RW_HTTP_STATUS_END 600

#define RW_TYPE_HTML "text/html; charset=utf-8"
#define RW_TYPE_JSON "application/json"
#define RW_TYPE_TEXT "text/plain; charset=utf-8"

struct rw_site {
    struct rw_web_source source;
    int64_t since_ns;
    int64_t started_ns; /* CLOCK_REALTIME */
    atomic_uint_least64_t answers[RW_HTTP_STATUS_END];
    struct {
        pthread_mutex_t lock;
        char *text; /* NULL if the history could not be read */
        int64_t until_ns;
    } fleet_metrics;
};

/* One request and its answer. */
struct rw_exchange {
    struct rw_site *site;
    const char *path;
    struct MHD_Connection *connection;

    unsigned status;
    const char *type;
    char *location; /* to go to instead; the server frees it */
    FILE *body;
    int file; /* to send in place of the body, or -1; the server closes it */
};

/* A parameter of the query, or NULL if it is missing or empty. */
const char *rw_exchange_query(const struct rw_exchange *exchange, const char *name);

/* Answers with one line of plain text. */
void rw_exchange_say(struct rw_exchange *exchange, unsigned status, const char *format, ...)
    RW_PRINTF(3, 4);

/* The jobs: the running ones and then the rest, each newest first. */
Rw__JobList *rw_site_jobs(const struct rw_site *site, struct rw_draft *memory);
bool rw_job_runs(const Rw__JobEntry *job);

#define RW_JOB_STATE_COUNT 3
extern const char *const rw_job_states[RW_JOB_STATE_COUNT];

void rw_answer(struct rw_exchange *exchange);
void rw_answer_health(struct rw_exchange *exchange);
void rw_answer_jobs_page(struct rw_exchange *exchange);
void rw_answer_jobs_json(struct rw_exchange *exchange);
void rw_answer_metrics(struct rw_exchange *exchange);

#endif
