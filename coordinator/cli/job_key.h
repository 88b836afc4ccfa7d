/* The key that a user gives for a coordinator: by --insecure, --key-file or RANKWATCH_KEY. */
#ifndef RW_JOB_KEY_H
#define RW_JOB_KEY_H

#include "key.h"
#include "options.h"

/* Returns NULL, or why there is no key. The caller frees that. */
char *rw_find_key(const struct rw_options *options, const char *coordinator, struct rw_key *key);

/* Whether the file holds a key from `keygen`, which cannot be made again. */
bool rw_is_client_key_file(const char *path);

/* Whether this process is under a `run` or an `exec` that reports to this coordinator. */
bool rw_is_nested(const char *coordinator);

#endif
