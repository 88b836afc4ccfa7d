/* Where the server listens, and who gets an answer. */
#ifndef RW_ACCESS_H
#define RW_ACCESS_H

#include <stdbool.h>
#include <stddef.h>

#define RW_ENV_TOKEN "RANKWATCH_TOKEN"
#define RW_MIN_TOKEN_BYTES 16
#define RW_MAX_TOKEN_BYTES 1024

struct rw_access {
    char token[RW_MAX_TOKEN_BYTES + 1]; /* empty for none; zeros follow it */
    char host[256];                     /* as the user gave it */
    char url[128];
};

/* Reads the token, and sets `listener` to a socket at `address`. Returns NULL, or what went wrong,
 * which the caller frees. */
char *rw_access_open(struct rw_access *access, const char *address, const char *token_file,
                     int *listener);

/* Its time does not depend on the token. `given` may be NULL. */
bool rw_access_token_matches(const struct rw_access *access, const char *given);

/* Whether a Host header names this machine in a way that no web site can: a page whose name was
 * pointed at loopback could otherwise read a server that has no token. */
bool rw_access_host_is_own(const struct rw_access *access, const char *header);

#endif
