#include "fleet_words.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

const char *const rw_status_names[RW_STATUS_COUNT] = {"unhealthy", "suspect", "recovered",
                                                      "healthy", "unjudged"};

bool rw_has_status(const Rw__HostReport *host, enum rw_status status)
{
    return host->history && strcmp(host->history->status, rw_status_names[status]) == 0;
}

struct rw_words rw_say_span(int64_t seconds)
{
    static const struct {
        const char *name;
        int64_t seconds;
        int64_t from;
    } units[] = {
        {"days", 86400, 3 * 86400LL}, {"h", 3600, 2 * 3600LL}, {"min", 60, 120}, {"s", 1, 0}};
    size_t unit = 0;
    seconds = seconds < 0 ? 0 : seconds;
    while (seconds < units[unit].from)
        unit++;
    struct rw_words words;
    snprintf(words.text, sizeof(words.text), "%.0f %s",
             (double)seconds / (double)units[unit].seconds, units[unit].name);
    return words;
}

struct rw_words rw_say_date(int64_t unix_s)
{
    struct rw_words words = {"?"};
    struct tm calendar;
    if (gmtime_r(&(time_t){unix_s}, &calendar))
        strftime(words.text, sizeof(words.text), "%Y-%m-%d %H:%M", &calendar);
    return words;
}

struct rw_words rw_say_rank_hours(double hours)
{
    struct rw_words words;
    int decimals =
        hours >= 100 || !(hours > 0) ? 0 : (int)fmin(6, fmax(1, 1 - floor(log10(hours))));
    snprintf(words.text, sizeof(words.text), "%.*f", decimals, hours);
    return words;
}
