/* What a probe says of its host. Nothing here waits for a device. */
#ifndef RW_HELLO_H
#define RW_HELLO_H

#include "alloc.h"
#include "sweep_terms.h"

/* `command` is the HOST:PORT that answered. The result is in `arena`. */
Rw__ProbeHello *rw_hello(const char *command, int port, struct rw_arena *arena);

/* The host's name, for as long as the program runs. */
const char *rw_own_host(void);

/* The first line of a small file, less the spaces around it; "" if there is none. */
struct rw_line {
    char text[128];
};
struct rw_line rw_first_line(const char *folder, const char *name);

#endif
