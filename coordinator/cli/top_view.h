/* A snapshot as lines of text, for a terminal or a pipe. */
#ifndef RW_TOP_VIEW_H
#define RW_TOP_VIEW_H

#include "draft.h"

enum rw_style {
    RW_STYLE_PLAIN,
    RW_STYLE_STRONG,
    RW_STYLE_HEADING,
    RW_STYLE_GOOD,
    RW_STYLE_WARNING,
    RW_STYLE_BAD,
    RW_STYLE_COUNT
};

struct rw_line {
    char *text; /* printable UTF-8 */
    enum rw_style style;
};

enum rw_view_part {
    RW_VIEW_HEAD,
    RW_VIEW_FINDINGS, /* a line each */
    RW_VIEW_CALLS,    /* this and the next begin with a heading */
    RW_VIEW_RANKS,
    RW_VIEW_DETAILS, /* the findings in full */
    RW_VIEW_PARTS
};

struct rw_view {
    RW_VECTOR(struct rw_line) parts[RW_VIEW_PARTS];
};

/* `report` may be NULL, and `notice` empty. Only the details are wrapped, to `width`. */
void rw_view_make(struct rw_view *view, const Rw__Report *report, const char *notice, int width);
void rw_view_clear(struct rw_view *view);

#endif
