/* The key that a user gives for a coordinator: by --insecure, --key-file or RANKWATCH_KEY. */
#ifndef RW_JOB_KEY_H
#define RW_JOB_KEY_H

#include "key.h"
#include "options.h"

/* Returns NULL, or why there is no key. The caller frees that. */
char *rw_find_key(const struct rw_options *options, const char *coordinator, struct rw_key *key);

#endif
