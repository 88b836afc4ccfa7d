/* The pairs of an INI file, as inih finds them, with their lines' numbers and whole values. */
#ifndef RW_CONFIG_LINES_H
#define RW_CONFIG_LINES_H

#define RW_MAX_CONFIG_BYTES (1 << 20)

struct rw_config_line {
    int number;
    const char *section; /* if the line begins one; it then has no key or value */
    const char *key;
    char *value; /* the rest of the line, with any quotes and comment */
};

/* Returns NULL, or what is wrong, which the caller frees. */
typedef char *rw_config_visitor(void *context, const struct rw_config_line *line);

/* Visits each section and pair up to the first problem. Returns NULL, or that problem with its
 * place, which the caller frees. `error` is then an errno value if the file could not be read, or
 * else 0. */
char *rw_config_visit(const char *path, rw_config_visitor *visit, void *context, int *error);

/* Drops spaces from both ends, in place. */
char *rw_config_trim(char *text);

#endif
