/* live.json: how to reach a running job's coordinator. It is in the recording, with a link from
 * the run's folder, for as long as the coordinator runs. It holds the key, so only its owner can
 * read it. */
#ifndef RW_LIVE_CARD_H
#define RW_LIVE_CARD_H

#include "alloc.h"

#include <limits.h>
#include <stdbool.h>

/* In one that was read, no text is NULL but the last two, and all are printable. */
struct rw_card {
    const char *job;
    const char *host;
    int pid;
    const char *coordinator; /* HOST:PORT, with commas */
    const char *key;
    const char *findings;
    const char *publish;
};

/* This host's name, as a card has it. Returns `host`. */
#define RW_CARD_HOST_BYTES (HOST_NAME_MAX + 1)
char *rw_card_host(char host[RW_CARD_HOST_BYTES]);

/* These return 0 or a negative errno value; -EBADMSG for a file that is no card. */
int rw_card_write(const struct rw_card *card, const char *folder, const char *recording);
int rw_card_read(struct rw_card *card, const char *recording, struct rw_arena *arena);

void rw_card_remove(const char *folder, const char *recording);

#endif
