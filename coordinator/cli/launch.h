/* Getting the wrapper, and through it the agent and the capture, in front of a job's ranks. */
#ifndef RW_LAUNCH_H
#define RW_LAUNCH_H

#include <stdbool.h>
#include <stdint.h>

/* The install prefix, for as long as the program runs. */
const char *rw_install_prefix(void);

/* Whether the prefix can be written in LD_PRELOAD and on Open MPI's ssh command line. */
bool rw_install_prefix_usable(void);

/* The file that running `name` would execute, which the caller frees. NULL, with errno set, if
 * there is none. */
char *rw_find_program(const char *name);

/* Returns 0 if `name` can be run. Else says why not, and returns a shell's status for it. */
int rw_check_program(const char *name);

/* The words as a report shows them, cut short if they are many. The caller frees it. */
char *rw_join_command(char **words);

/* Sets a RANKWATCH_ variable for this host and, through Open MPI, for the others. */
void rw_export(const char *name, const char *value);
struct rw_options;
void rw_export_capture_options(const struct rw_options *options);

/* Has any mpirun that inherits this environment start its ranks through the wrapper. */
void rw_hook_open_mpi(void);

/* Becomes `program`: behind the wrapper in `mode`, such as --quiet, or bare if that is NULL. */
_Noreturn void rw_become(const char *mode, char **program);

#endif
