/* The parts of the formats that show a report with a `fleet`: the hosts' history. */
#ifndef RW_FLEET_FORMATS_H
#define RW_FLEET_FORMATS_H

#include "draft.h"

#include <stdio.h>

/* What follows the verdict in report.txt. */
void rw_print_fleet(const Rw__Report *report, FILE *out);

/* The facts under the page's heading, and the sections after its findings. */
void rw_html_fleet_facts(const Rw__Report *report, FILE *out);
void rw_html_fleet(const Rw__Report *report, FILE *out);

/* A whole exposition. No family is also one of a job's. */
void rw_expose_fleet(const Rw__Report *report, FILE *out);

#endif
