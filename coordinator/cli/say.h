/* What rankwatch tells the user on stderr. Each message is one write, so that the job's own output
 * cannot land inside it. */
#ifndef RW_SAY_H
#define RW_SAY_H

#include "format.h"

/* Bad usage, or input that cannot be read. */
#define RW_EXIT_USAGE 2

/* Prints one line after "rankwatch: ". Control characters in it are replaced. */
void rw_say(const char *format, ...) RW_PRINTF(1, 2);

/* Says that ranks go unwatched. The verdict then does not repeat it. */
void rw_say_warning(const char *text);

void rw_say_finding(const Rw__Finding *finding);

/* Writes the reports into `folder`. False after saying why it cannot. */
bool rw_save_reports(const Rw__Report *report, const char *folder);

/* Writes the reports into `folder`, and gives the verdict and where they are. Returns whether
 * it could write them. */
bool rw_deliver(const Rw__Report *report, const char *folder);

#endif
