/* Where the commands' results go: into a folder, or to stdout. A function that returns false has
 * said why. */
#ifndef RW_OUTPUT_H
#define RW_OUTPUT_H

#include "format.h"

bool rw_flush_stdout(void);

bool rw_save_report(const Rw__Report *report, const struct rw_format *format, const char *folder,
                    const char *file);

/* In each format that has a file. */
bool rw_save_reports(const Rw__Report *report, const char *folder);

/* The same, and gives the verdict and where the reports are. */
bool rw_deliver(const Rw__Report *report, const char *folder);

#endif
