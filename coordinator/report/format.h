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

/* Ends with a row of NULLs. */
extern const struct rw_format rw_formats[];

const struct rw_format *rw_format_find(const char *name);

/* Writes a whole file or leaves the old one. Returns 0 or a negative errno value. */
int rw_format_save(const struct rw_format *format, const Rw__Report *report, const char *path);

void rw_render_text(const Rw__Report *report, FILE *out);
void rw_render_json(const Rw__Report *report, FILE *out);
void rw_render_html(const Rw__Report *report, FILE *out);

/* The top of the text format: the verdict, the findings and the gaps. */
void rw_render_verdict(const Rw__Report *report, FILE *out);

/* One finding, as there. */
void rw_render_finding(const Rw__Finding *finding, FILE *out);

#endif
