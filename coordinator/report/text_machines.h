/* The text format's tables of the network, and of CPUs, memory and storage. */
#ifndef RW_TEXT_MACHINES_H
#define RW_TEXT_MACHINES_H

#include "draft.h"

#include <stdio.h>

void rw_print_groups(const Rw__Report *report, uint32_t attempt, FILE *out);
void rw_print_resources(const Rw__Report *report, uint32_t attempt, FILE *out);
void rw_print_load(const Rw__Report *report, FILE *out);

#endif
