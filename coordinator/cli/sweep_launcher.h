/* The launcher of a sweep's probes. */
#ifndef RW_SWEEP_LAUNCHER_H
#define RW_SWEEP_LAUNCHER_H

#include "key.h"
#include "sweep.h"

#include <signal.h>
#include <sys/types.h>

struct rw_sweep_launcher {
    pid_t pid;  /* 0 once it has ended */
    int output; /* its stdout and stderr; -1 at their end */
    char line[1024];
    size_t used;
    size_t lines_shown;
};

/* The hosts that the launcher's options name, with commas, or NULL. The caller frees it. */
char *rw_launcher_hosts(char **words);

/* Runs `words` with the probe after them, and with the signal mask `mask`. `hosts` is from
 * rw_launcher_hosts(). False after saying why not. */
bool rw_launcher_start(struct rw_sweep_launcher *launcher, char **words, const char *hosts,
                       const char *addresses, const struct rw_key *key, const sigset_t *mask);

/* Tells the sweep what it has printed and whether it has ended. Other lines go on to stderr. */
void rw_launcher_watch(struct rw_sweep_launcher *launcher, struct rw_sweep *sweep);

/* Ends all that is left of it, by the deadline. */
void rw_launcher_stop(struct rw_sweep_launcher *launcher, int64_t deadline_ns);

#endif
