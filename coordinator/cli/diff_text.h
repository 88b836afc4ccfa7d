/* A diff, for a person. */
#ifndef RW_DIFF_TEXT_H
#define RW_DIFF_TEXT_H

#include "diff.pb-c.h"

#include <stdio.h>

void rw_render_diff(const Rw__Diff *diff, FILE *out);

#endif
