/* The parts of report.txt on CPUs, memory and storage. */
#ifndef RW_TEXT_RESOURCES_H
#define RW_TEXT_RESOURCES_H

#include "report.pb-c.h"

#include <stdio.h>

/* Each prints a table, or nothing if no agent sampled what it needs. */
void rw_print_rank_resources(const Rw__Report *report, uint32_t attempt, FILE *out);
void rw_print_host_resources(const Rw__Report *report, FILE *out);

#endif
