#include "value.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define MAX_EXPONENT 400
#define UINT64_DIGITS 19 /* that always fit */

const struct rw_value *rw_value_get(const struct rw_value *object, const char *key)
{
    for (const struct rw_value *member = rw_value_first(object); member; member = member->next)
        if (member->key[0] == key[0] && (!key[0] || member->key[1] == key[1]) &&
            strcmp(member->key, key) == 0)
            return member->type == RW_VALUE_NULL ? NULL : member;
    return NULL;
}

const struct rw_value *rw_value_first(const struct rw_value *value)
{
    return value ? value->first : NULL;
}

const char *rw_value_text(const struct rw_value *value, const char *fallback)
{
    return value && (value->type == RW_VALUE_STRING || value->type == RW_VALUE_NUMBER) ? value->text
                                                                                       : fallback;
}

bool rw_value_real(const struct rw_value *value, double *result)
{
    const char *text = rw_value_text(value, "");
    char *end;
    double real = strtod(text, &end);
    if (end == text || *end)
        return false;
    *result = real;
    return true;
}

/* Nearly every number has no sign, no exponent and no digit to drop. False for the others. */
static bool scale_plain(const char *text, long digits, int64_t *result)
{
    const char *at = text;
    uint64_t sum = 0;
    for (; *at >= '0' && *at <= '9'; at++)
        sum = 10 * sum + (*at - '0');
    if (at == text || digits < 0 || at - text + digits > UINT64_DIGITS)
        return false;
    for (at += *at == '.'; digits > 0; digits--)
        sum = 10 * sum + (*at >= '0' && *at <= '9' ? *at++ - '0' : 0);
    if (*at || sum > INT64_MAX)
        return false;
    *result = (int64_t)sum;
    return true;
}

/* `exact` says whether no digit was dropped. */
static bool scale(const char *text, long digits, int64_t *result, bool *exact)
{
    *exact = true;
    if (scale_plain(text, digits, result))
        return true;
    bool negative = *text == '-';
    text += negative;
    const char *point = text;
    while (isdigit((unsigned char)*point))
        point++;
    const char *end = point + (*point == '.');
    while (isdigit((unsigned char)*end))
        end++;
    char *rest = (char *)end;
    long exponent = *end == 'e' || *end == 'E' ? strtol(end + 1, &rest, 10) : 0;
    if (point == text || *rest || exponent > MAX_EXPONENT || exponent < -MAX_EXPONENT)
        return false;

    int64_t sum = 0;
    long wanted = (point - text) + digits + exponent;
    for (const char *at = text; at < end || wanted > 0; at += at < end) {
        if (at < end && *at == '.')
            continue;
        int digit = at < end ? *at - '0' : 0;
        if (wanted-- <= 0)
            *exact &= digit == 0;
        else if (__builtin_mul_overflow(sum, 10, &sum) || __builtin_add_overflow(sum, digit, &sum))
            return false;
    }
    *result = negative ? -sum : sum;
    return true;
}

bool rw_value_scaled(const struct rw_value *value, int digits, int64_t *result)
{
    bool exact;
    return scale(rw_value_text(value, ""), digits, result, &exact);
}

int64_t rw_value_count(const struct rw_value *value, int64_t most, int64_t fallback)
{
    int64_t count;
    bool exact;
    bool whole = scale(rw_value_text(value, ""), 0, &count, &exact) && exact;
    return whole && count >= 0 && count <= most ? count : fallback;
}
