/* What report.html is made of, beside its words. */
#ifndef RW_HTML_PARTS_H
#define RW_HTML_PARTS_H

#include "draft.h"

#include <stdio.h>

/* Made from the files in page/. The page's policy lets only text with these digests act. */
struct rw_page_asset {
    const char *text;
    unsigned char sha256[32];
};

extern const struct rw_page_asset rw_page_style;
extern const struct rw_page_asset rw_page_script;

/* The report as compressed JSON, which the script draws from. */
struct rw_page_data {
    unsigned char *bytes; /* the caller frees them; NULL for want of memory */
    size_t size;
    size_t most_rows; /* the lists that rw_page_cuts() names end here */
};

struct rw_page_data rw_page_data(const Rw__Report *report);

/* Whether this field of a report is a list that is cut if the page would be too large. */
bool rw_page_cuts(const ProtobufCFieldDescriptor *field);

/* Writes anyone's text as text, also inside an attribute; the second between two pieces of markup.
 */
void rw_html_text(const char *text, FILE *out);
void rw_html_between(const char *before, const char *text, const char *after, FILE *out);

/* A page up to its body, with the style, and a policy that allows only what it needs. */
enum rw_html_needs {
    RW_HTML_PLAIN,
    RW_HTML_SCRIPT,
    RW_HTML_FORM
};
void rw_html_head(const char *title, enum rw_html_needs needs, FILE *out);

void rw_put_base64(const unsigned char *bytes, size_t size, FILE *out);

#endif
