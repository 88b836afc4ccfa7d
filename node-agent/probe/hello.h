/* What a probe says of its host. Nothing here waits for a device. */
#ifndef RW_HELLO_H
#define RW_HELLO_H

#include "alloc.h"
#include "sweep_terms.h"

/* `command` is the HOST:PORT that answered. The result is in `arena`. */
Rw__ProbeHello *rw_hello(const char *command, int port, struct rw_arena *arena);

/* The host's name, for as long as the program runs. */
const char *rw_own_host(void);

#endif
