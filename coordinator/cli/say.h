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
void rw_say_verdict(const Rw__Report *report);

/* These say what is wrong with an option, and return RW_EXIT_USAGE. `error` is an errno value. */
int rw_refuse_folder(const char *folder, int error);
int rw_refuse_address(const char *address);

#endif
