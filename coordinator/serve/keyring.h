/* A folder of CURVE keys: server.secret, and CLIENT.pub for each client that is let in. One thread
 * at a time. Functions that return text give NULL or a problem, which the caller frees. */
#ifndef RW_KEYRING_H
#define RW_KEYRING_H

#include "key.h"
#include "map.h"
#include "plan.h"

#define RW_SERVER_SECRET "server.secret"
#define RW_FIRST_CLIENT "client"
#define RW_CLIENT_NAME_BYTES 64

struct rw_keyring {
    const char *folder;
    uint8_t secret[RW_CURVE_BYTES];
    struct rw_key own; /* good until `serve` ends; `top` finds it in a job's folder */
    struct rw_map clients;
    int64_t changed_ns; /* the folder's time when it was read */
    int64_t read_ns;
};

char *rw_keyring_open(struct rw_keyring *keyring, const char *folder,
                      const struct rw_serve_plan *plan);
void rw_keyring_clear(struct rw_keyring *keyring);

/* Reads the clients again, if they may have changed. */
void rw_keyring_refresh(struct rw_keyring *keyring, const struct rw_serve_plan *plan);

/* The name of the client with this public key, until the next refresh; NULL if it has none. */
const char *rw_keyring_find(const struct rw_keyring *keyring, const char *key);

/* Makes the folder and the server's key where they are missing, and a key for each name. It makes
 * no key if a name is taken or unfit. */
char *rw_keyring_add(const char *folder, char *const *names, size_t count, bool *new_server);

/* Deletes the clients' files, or none if one of the names has none. */
char *rw_keyring_revoke(const char *folder, char *const *names, size_t count);

#endif
