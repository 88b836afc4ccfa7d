/* One row gives an option's flag, variable, config key, default and help. */
#ifndef RW_OPTION_TABLE_H
#define RW_OPTION_TABLE_H

#include "option_values.h"

#include <stddef.h>

#define RW_MAX_OPTIONS 128

struct rw_option {
    unsigned commands; /* of enum rw_command_bit */
    char letter;
    const char *name;
    const char *argument; /* NULL for a switch */
    const char *variable;
    const char *fallback;
    rw_parser *parse;
    size_t offset; /* in struct rw_options */
    const char *help;
};

extern const struct rw_option rw_option_table[];
extern const size_t rw_option_count;

#endif
