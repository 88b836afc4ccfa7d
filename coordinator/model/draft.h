/* A report under construction. The model and the detectors add to it; formats render it. */
#ifndef RW_DRAFT_H
#define RW_DRAFT_H

#include "alloc.h"
#include "report.pb-c.h"

#include <stdbool.h>

#define RW_REPORT_SCHEMA 1

enum rw_severity {
    RW_LOW,
    RW_MEDIUM,
    RW_HIGH,
    RW_CRITICAL,
    RW_SEVERITY_COUNT
};

extern const char *const rw_severity_names[RW_SEVERITY_COUNT];

/* The severity with this name, or -1. */
int rw_severity_parse(const char *name);

/* `arena` owns all that `report` points to. */
struct rw_draft {
    Rw__Report *report;
    struct rw_arena arena;
};

void rw_draft_init(struct rw_draft *draft);
void rw_draft_clear(struct rw_draft *draft);

/* Replaces the report by a packed one from a journal. Returns false if the bytes are none. */
bool rw_draft_load(struct rw_draft *draft, ProtobufCBinaryData packed);

/* rw_make_printable() on each of its texts, at any depth. */
void rw_make_message_printable(ProtobufCMessage *message);

char *rw_draft_text(struct rw_draft *draft, const char *format, ...) RW_PRINTF(2, 3);
char *rw_draft_copy(struct rw_draft *draft, const char *text); /* NULL for NULL */

/* In UTC; NULL if it is beyond the calendar. */
char *rw_draft_date(struct rw_draft *draft, int64_t unix_s);
/* The reverse; false if `date` is NULL or none. */
bool rw_read_date(const char *date, int64_t *unix_s);

void *rw_draft_message(struct rw_draft *draft, const ProtobufCMessageDescriptor *descriptor);
void *rw_draft_grow(struct rw_draft *draft, void *items, size_t count, size_t size);

/* For a field in seconds, and one of whole numbers. */
double rw_seconds(double ns);
uint64_t rw_whole(double value);

/* Sets an optional number. */
#define RW_SET(message, field, value) ((message)->has_##field = 1, (message)->field = (value))

/* Appends to a repeated field. */
#define RW_APPEND(draft, message, field, value)                                                    \
    do {                                                                                           \
        (message)->field = rw_draft_grow(draft, (message)->field, (message)->n_##field,            \
                                         sizeof(__typeof__(*(message)->field)));                   \
        (message)->field[(message)->n_##field++] = (value);                                        \
    } while (0)

/* Adds a finding; the caller gives it a title, a description and a suggestion. */
Rw__Finding *rw_draft_finding(struct rw_draft *draft, const char *kind, enum rw_severity severity);
void rw_draft_metric(struct rw_draft *draft, Rw__Finding *finding, const char *name, double value);

/* NaN if the finding has none of that name. */
double rw_metric_of(const Rw__Finding *finding, const char *name);

/* Says what was not seen. With `limits_verdict` the job cannot be called healthy. */
Rw__Gap *rw_draft_gap(struct rw_draft *draft, const char *kind, bool limits_verdict,
                      char *description);

#endif
