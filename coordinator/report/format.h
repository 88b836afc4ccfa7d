/* The formats of a report. Each renders any finding and any gap from their common fields. */
#ifndef RW_FORMAT_H
#define RW_FORMAT_H

#include "draft.h"

#include <stdio.h>

struct rw_format {
    const char *name;
    const char *file; /* that `run` leaves in its folder, or NULL */
    void (*render)(const Rw__Report *report, FILE *out); /* NULL if it is made from the journal */
};

#define RW_VERDICT_COUNT 3
extern const char *const rw_verdicts[RW_VERDICT_COUNT];

/* Ends with a row of NULLs. */
extern const struct rw_format rw_formats[];

/* The hosts that need attention, on one line. Only `health` has it. */
extern const struct rw_format rw_exclude_format;

const struct rw_format *rw_format_find(const char *name);

/* Writes a whole file or leaves the old one. Returns 0 or a negative errno value. */
int rw_format_save(const struct rw_format *format, const Rw__Report *report, const char *path);

void rw_render_text(const Rw__Report *report, FILE *out);
void rw_render_json(const Rw__Report *report, FILE *out);
void rw_render_html(const Rw__Report *report, FILE *out);
void rw_render_metrics(const Rw__Report *report, FILE *out);
void rw_render_prometheus(const Rw__Report *report, FILE *out);

/* Several jobs in one exposition. Each sample has its job's name as the label `job_name`, unless
 * that is NULL. The names are printable, and differ. */
struct rw_named_report {
    const char *name;
    const Rw__Report *report;
};
void rw_render_prometheus_jobs(const struct rw_named_report *jobs, size_t count, FILE *out);

/* The JSON Schema of report.json. */
void rw_render_schema(FILE *out);

/* False for `bottleneck`, which a healthy job has too. */
bool rw_finding_counts(const Rw__Finding *finding);

/* Whether a finding that counts is at least this severe. */
bool rw_report_fails(const Rw__Report *report, int severity);

/* The top of the text format: the verdict, the findings and the gaps. */
void rw_render_verdict(const Rw__Report *report, FILE *out);

/* One finding, as there. */
void rw_render_finding(const Rw__Finding *finding, FILE *out);
void rw_render_finding_within(const Rw__Finding *finding, int width, FILE *out);

#endif
