/* Links between the pages. All are relative, as a proxy may add a prefix to the paths. */
#ifndef RW_BAR_H
#define RW_BAR_H

#include "site.h"

struct rw_bar {
    const char *root;        /* the way from this page to the list of jobs */
    const Rw__JobEntry *job; /* on a job's page */
    bool fleet;              /* on the fleet's */
};

/* The line of links at the top of every page. */
void rw_put_bar(struct rw_exchange *exchange, const struct rw_bar *bar);

/* `prefix`, and then the job's page. The caller frees it. */
char *rw_job_link(const char *prefix, const Rw__JobEntry *job);

/* Writes this page's query, for an attribute, with `name` set to `value`, or without it if that is
 * NULL. */
void rw_put_query(struct rw_exchange *exchange, const char *name, const char *value);

#endif
