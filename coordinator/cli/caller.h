/* A link to a coordinator, for `top` and `run --coordinator`. No call waits for it. */
#ifndef RW_CALLER_H
#define RW_CALLER_H

#include "alloc.h"
#include "key.h"
#include "wire.pb-c.h"

/* All zeros is a closed one. */
struct rw_caller {
    void *context;
    void *socket;
};

/* `addresses` are HOST:PORT with commas, all of one coordinator. With `job`, which may be NULL, it
 * also tries that job's local socket. Returns 0 or a negative errno value; close it either way. */
int rw_caller_open(struct rw_caller *caller, const char *addresses, const char *job,
                   const struct rw_key *key);

/* This one may wait for a name server, unless the coordinator has answered. */
void rw_caller_close(struct rw_caller *caller);

/* Sets the question's version. False if no address is connected. */
bool rw_caller_ask(struct rw_caller *caller, Rw__ToCoordinator *question);

/* The next answer, in `arena`; NULL if none waits, or it cannot be read. */
const Rw__ToAgent *rw_caller_receive(struct rw_caller *caller, struct rw_arena *arena);

#endif
