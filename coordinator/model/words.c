#include "words.h"

#include "alloc.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static struct rw_words three_digits(double value, const char *unit)
{
    struct rw_words words;
    int decimals = (fabs(value) < 99.95) + (fabs(value) < 9.995);
    snprintf(words.text, sizeof(words.text), "%.*f %s", value == 0 ? 0 : decimals, value, unit);
    return words;
}

struct rw_words rw_say_seconds(double seconds)
{
    double size = fabs(seconds);
    if (size == 0 || size >= 0.9995)
        return three_digits(seconds, "s");
    return size >= 0.9995e-3 ? three_digits(seconds * 1e3, "ms")
                             : three_digits(seconds * 1e6, "us");
}

struct rw_words rw_say_bytes(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < RW_COUNT_OF(units); unit++)
        bytes /= 1024;
    if (bytes != floor(bytes))
        return three_digits(bytes, units[unit]);
    struct rw_words words;
    snprintf(words.text, sizeof(words.text), "%.0f %s", bytes, units[unit]);
    return words;
}

struct rw_words rw_say_rank_list(const int32_t *ranks, size_t count)
{
    enum {
        LONGEST = 48
    };
    struct rw_words words = {""};
    int used = 0;
    for (size_t first = 0, last; first < count; first = last + 1) {
        char *out = words.text + used;
        size_t room = sizeof(words.text) - used;
        if (used > LONGEST) {
            snprintf(out, room, ",... (%zu in all)", count);
            break;
        }
        for (last = first; last + 1 < count && ranks[last + 1] - 1 == ranks[last];)
            last++;
        const char *comma = first ? "," : "";
        used += last == first ? snprintf(out, room, "%s%d", comma, ranks[first])
                              : snprintf(out, room, "%s%d-%d", comma, ranks[first], ranks[last]);
    }
    return words;
}

struct rw_words rw_say_ranks(const int32_t *ranks, size_t count)
{
    struct rw_words words;
    snprintf(words.text, sizeof(words.text), "rank%s %.120s", rw_plural(count),
             rw_say_rank_list(ranks, count).text);
    return words;
}

/* These reorder the text that follows them, or break its line. */
static bool steers_layout(uint32_t code)
{
    return code == 0x61c || code == 0x200e || code == 0x200f ||
           (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

/* The length of the printable character at `text`, or 0. */
static size_t printable_length(const unsigned char *text)
{
    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7f;
    if (text[0] < 0xc2 || text[0] > 0xf4)
        return 0;
    size_t length = 2 + (text[0] >= 0xe0) + (text[0] >= 0xf0);
    uint32_t code = text[0] & (0x7f >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    static const uint32_t smallest[] = {0, 0, 0xa0, 0x800, 0x10000}; /* 0x80 to 0x9f are controls */
    bool valid = code >= smallest[length] && code <= 0x10ffff && (code >> 11) != (0xd800 >> 11);
    return valid && !steers_layout(code) ? length : 0;
}

void rw_make_printable(char *text)
{
    while (*text) {
        size_t length = printable_length((const unsigned char *)text);
        if (length == 0)
            *text++ = '?';
        text += length;
    }
}

char *rw_printable(const char *text, size_t limit)
{
    char *copy = rw_format("%.*s", (int)limit, text);
    rw_make_printable(copy);
    return copy;
}

struct rw_words rw_say_amount(double amount)
{
    static const char *const units[] = {"", " k", " M", " G", " T", " P", " E"};
    size_t unit = 0;
    for (; amount >= 999.5 && unit + 1 < RW_COUNT_OF(units); unit++)
        amount /= 1000;
    struct rw_words words;
    snprintf(words.text, sizeof(words.text), "%.3g%s", amount, units[unit]);
    return words;
}

bool rw_read_duration(const char *text, int64_t *ns)
{
    static const char units[] = "smhdw";
    static const double unit_seconds[] = {1, 60, 3600, 86400, 7 * 86400};
    char *end;
    double amount = strtod(text, &end);
    end += *end == ' ';
    const char *unit = *end && !end[1] ? strchr(units, *end) : NULL;
    double seconds = unit ? amount * unit_seconds[unit - units] : 0;
    if (!isdigit((unsigned char)*text) || !(seconds >= 1 && seconds <= 3650 * 86400.0))
        return false;
    *ns = (int64_t)(seconds * RW_SECOND);
    return true;
}

bool rw_is_unnamed_host(const char *name)
{
    return !*name || strncmp(name, RW_UNNAMED_HOST, strlen(RW_UNNAMED_HOST)) == 0;
}
