/* Adds a job to the hosts' history, for the commands that have --state. */
#ifndef RW_CLI_HISTORY_H
#define RW_CLI_HISTORY_H

#include "draft.h"

/* Does nothing if `state` is NULL. Returns false after saying why the job is not in the history,
 * and how to add it later from `recording`. */
bool rw_remember(const char *state, const Rw__Report *report, const char *recording);

#endif
