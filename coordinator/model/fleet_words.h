/* The times and costs of the hosts' history, as a person reads them. */
#ifndef RW_FLEET_WORDS_H
#define RW_FLEET_WORDS_H

#include "report.pb-c.h"
#include "words.h"

#include <stdbool.h>

/* In the order of the ranking. */
enum rw_status {
    RW_HOST_UNHEALTHY,
    RW_HOST_SUSPECT,
    RW_HOST_RECOVERED,
    RW_HOST_HEALTHY,
    RW_HOST_UNJUDGED,
    RW_STATUS_COUNT
};

extern const char *const rw_status_names[RW_STATUS_COUNT];

bool rw_has_status(const Rw__HostReport *host, enum rw_status status);

struct rw_words rw_say_span(int64_t seconds);    /* 36 h */
struct rw_words rw_say_date(int64_t unix_s);     /* 2025-03-09 14:05, in UTC */
struct rw_words rw_say_rank_hours(double hours); /* 0.0021, 12.5 or 48210 */

#endif
