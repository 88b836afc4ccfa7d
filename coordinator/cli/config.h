/* The config file. Its keys are the long options, and its sections the commands. Above the first
 * section, a key stands for its variable. */
#ifndef RW_CONFIG_H
#define RW_CONFIG_H

#include "alloc.h"
#include "option_table.h"
#include "options.h"

#define RW_MAX_CONFIG_VALUE_BYTES 4096

struct rw_config {
    const char *values[RW_MAX_OPTIONS]; /* by row, each a sound one, or NULL; `arena` owns them */
    int error;                          /* an errno value if the file could not be read */
    struct rw_arena arena;
};

/* Fills a zeroed `config` with what the file sets for `command`. Returns NULL, or the first
 * mistake, which the caller frees. */
char *rw_config_read(struct rw_config *config, const char *path, enum rw_command_bit command);

/* Whether the option can be set in the file. */
bool rw_config_has_key(const struct rw_option *option);

#endif
