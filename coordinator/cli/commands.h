/* The commands. Each returns the exit status. */
#ifndef RW_COMMANDS_H
#define RW_COMMANDS_H

#include "options.h"

int rw_command_run(const struct rw_options *options);
int rw_command_exec(const struct rw_options *options);
int rw_command_report(const struct rw_options *options);
int rw_command_import(const struct rw_options *options);
int rw_command_diff(const struct rw_options *options);
int rw_command_top(const struct rw_options *options);
int rw_command_doctor(const struct rw_options *options);

#endif
