/* A small tree of plain data, as JSON has it. Every function takes NULL for a value that is absent.
 */
#ifndef RW_VALUE_H
#define RW_VALUE_H

#include <stdbool.h>
#include <stdint.h>

enum rw_value_type {
    RW_VALUE_NULL,
    RW_VALUE_FALSE,
    RW_VALUE_TRUE,
    RW_VALUE_NUMBER,
    RW_VALUE_STRING,
    RW_VALUE_LIST,
    RW_VALUE_OBJECT,
};

struct rw_value {
    enum rw_value_type type;
    const char *key;  /* in its object, else "" */
    const char *text; /* of a string, or of a number as it was written; else "" */
    struct rw_value *first;
    struct rw_value *next;
};

/* A member of an object; NULL if it is absent or null. */
const struct rw_value *rw_value_get(const struct rw_value *object, const char *key);

/* The first item of a list or member of an object. */
const struct rw_value *rw_value_first(const struct rw_value *value);

/* The text of a string or number, else `fallback`. */
const char *rw_value_text(const struct rw_value *value, const char *fallback);

/* These take a number or a string that holds one, and leave `*result` alone if they return false.
 */
bool rw_value_real(const struct rw_value *value, double *result);
/* The number times 10^`digits`, without the rounding of a double. Further digits are dropped. */
bool rw_value_scaled(const struct rw_value *value, int digits, int64_t *result);

/* An integer from 0 to `most`, else `fallback`. */
int64_t rw_value_count(const struct rw_value *value, int64_t most, int64_t fallback);

#endif
