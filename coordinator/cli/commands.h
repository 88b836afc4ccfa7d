/* The commands. Each returns the exit status. */
#ifndef RW_COMMANDS_H
#define RW_COMMANDS_H

#include "draft.h"
#include "options.h"

struct rw_command {
    const char *name;
    enum rw_command_bit bit;
    int (*run)(const struct rw_options *options);
    int fewest_operands;
    int most_operands;
    const char *operands;
    const char *help;
};

/* Ends with a row of zeros. */
extern const struct rw_command rw_commands[];

int rw_command_run(const struct rw_options *options);
int rw_command_exec(const struct rw_options *options);
int rw_command_report(const struct rw_options *options);
int rw_command_import(const struct rw_options *options);
int rw_command_diff(const struct rw_options *options);
int rw_command_top(const struct rw_options *options);
int rw_command_serve(const struct rw_options *options);
int rw_command_keygen(const struct rw_options *options);
int rw_command_health(const struct rw_options *options);
int rw_command_sweep(const struct rw_options *options); /* `health` with a launcher */

/* Prints and saves either report of `health`. */
int rw_health_deliver(const struct rw_options *options, const Rw__Report *report);
int rw_command_doctor(const struct rw_options *options);

#endif
