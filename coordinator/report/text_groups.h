/* The text format's table of the groups' latency and bandwidth. */
#ifndef RW_TEXT_GROUPS_H
#define RW_TEXT_GROUPS_H

#include "draft.h"

#include <stdio.h>

void rw_print_groups(const Rw__Report *report, uint32_t attempt, FILE *out);

#endif
