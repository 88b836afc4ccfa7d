/* Ending a job that hangs. */
#ifndef RW_TEARDOWN_H
#define RW_TEARDOWN_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Sends a signal, and then SIGCONT, to all that descend from this process, but for agents and for
 * `spared` with their descendants. Returns how many there were; signal 0 only counts them. */
size_t rw_signal_descendants(int number, const pid_t *spared, size_t spared_count);

#endif
