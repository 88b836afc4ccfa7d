/* The man pages and the bash completion, from the tables of commands and options. */
#ifndef RW_MANUAL_H
#define RW_MANUAL_H

#include "commands.h"
#include "option_table.h"

#define RW_EACH_COMMAND(command)                                                                   \
    for (const struct rw_command *(command) = rw_commands; (command)->name; (command)++)

#define RW_EACH_OPTION(option, command)                                                            \
    for (const struct rw_option *(option) = rw_option_table;                                       \
         (option) < rw_option_table + rw_option_count; (option)++)                                 \
        if ((option)->commands & (command)->bit)

/* Copies a written part, such as man/run.roff, or exits if it is missing. */
void rw_put_part(const char *path, FILE *out);

void rw_put_main_page(FILE *out);
void rw_put_command_page(const struct rw_command *command, FILE *out);
void rw_put_config_page(FILE *out);
void rw_put_completion(FILE *out);

#endif
