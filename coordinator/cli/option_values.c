#include "option_values.h"

#include "bounds.h"
#include "environment.h"
#include "format.h"
#include "journal_writer.h"
#include "options.h"
#include "words.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

const char *rw_parse_text(const char *text, void *value)
{
    *(const char **)value = text;
    return *text ? NULL : "not empty";
}

const char *rw_parse_switch(const char *text, void *value)
{
    *(bool *)value = strcmp(text, "1") == 0;
    return *(bool *)value || strcmp(text, "0") == 0 ? NULL : "0 or 1";
}

static bool parse_number(const char *text, uint64_t *value, uint64_t least, uint64_t most)
{
    char *end;
    *value = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && *value >= least && *value <= most;
}

const char *rw_parse_port(const char *text, void *value)
{
    return parse_number(text, value, 0, 65535) ? NULL : "a port from 1 to 65535, or 0 for any";
}

const char *rw_parse_ring_events(const char *text, void *value)
{
    return parse_number(text, value, 256, 1 << 24) ? NULL : "a number from 256 to 16777216";
}

const char *rw_parse_sample_every(const char *text, void *value)
{
    return parse_number(text, value, 1, 1000000) ? NULL : "a number from 1 to 1000000";
}

const char *rw_parse_history(const char *text, void *value)
{
    return parse_number(text, value, 2, RW_MAX_HISTORY) ? NULL : "a number from 2 to 100000";
}

const char *rw_parse_carbon(const char *text, void *value)
{
    return parse_number(text, value, 1, 10000) ? NULL : "a whole number from 1 to 10000";
}

const char *rw_parse_patterns(const char *text, void *value)
{
    return rw_parse_text(text, value) || strlen(text) > RW_MAX_PATTERN_BYTES
               ? "from 1 to 1024 bytes long"
               : NULL;
}

const char *rw_parse_gpu_parts(const char *text, void *value)
{
    *(const char **)value = text;
    for (;; text++) {
        char part[8];
        int length = (int)strcspn(text, ",");
        snprintf(part, sizeof(part), "%.*s", length, text);
        if (strcmp(part, "all") != 0 && !rw_gpu_part_off("nccl,cupti,nvtx,nvml", part))
            return "all, or some of nccl, cupti, nvtx and nvml, with commas";
        text += length;
        if (!*text)
            return NULL;
    }
}

const char *rw_parse_cap(const char *text, void *value)
{
    static const char units[] = "KMGT";
    char *end;
    double bytes = strtod(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        bytes *= (double)(1ULL << (10 * (unit - units + 1)));
        end += 1 + (end[1] == 'i');
    }
    if (!isdigit((unsigned char)*text) || (*end && strcasecmp(end, "B") != 0) ||
        bytes < RW_MIN_JOURNAL_CAP || bytes > 0x1p60)
        return "a size of at least 64K, such as 500M or 2G";
    *(uint64_t *)value = (uint64_t)bytes;
    return NULL;
}

static const char *host_and_port(const char *text, uint64_t least_port)
{
    if (strncmp(text, "tcp://", strlen("tcp://")) == 0)
        text += strlen("tcp://");
    const char *colon = strrchr(text, ':');
    uint64_t port;
    return colon && colon > text && !strpbrk(text, " /;") &&
                   parse_number(colon + 1, &port, least_port, 65535)
               ? text
               : NULL;
}

const char *rw_options_address(const char *text)
{
    return host_and_port(text, 1);
}

const char *rw_parse_coordinator(const char *text, void *value)
{
    *(const char **)value = rw_options_address(text);
    return *(const char **)value ? NULL : "HOST:PORT";
}

const char *rw_parse_publish(const char *text, void *value)
{
    bool path = strncmp(text, "ipc://", strlen("ipc://")) == 0 && text[strlen("ipc://")];
    *(const char **)value = path ? text : host_and_port(text, 0);
    return *(const char **)value ? NULL : "HOST:PORT or ipc://PATH";
}

const char *rw_parse_format(const char *text, void *value)
{
    *(const struct rw_format **)value = rw_format_find(text);
    return rw_format_find(text) ? NULL : RW_FORMAT_NAMES;
}

const char *rw_parse_diff_format(const char *text, void *value)
{
    bool known = strcmp(text, "text") == 0 || strcmp(text, "json") == 0;
    return known ? rw_parse_format(text, value) : "text or json";
}

const char *rw_parse_health_format(const char *text, void *value)
{
    const struct rw_format *format =
        strcmp(text, rw_exclude_format.name) == 0 ? &rw_exclude_format : rw_format_find(text);
    *(const struct rw_format **)value = format;
    return format && format->render ? NULL : RW_HEALTH_FORMAT_NAMES;
}

const char *rw_parse_seconds(const char *text, void *value)
{
    char *end;
    double seconds = strtod(text, &end);
    if (!isdigit((unsigned char)*text) || *end || !(seconds >= 0.1 && seconds <= 1e8))
        return "a number of seconds from 0.1 to 100000000";
    *(int64_t *)value = (int64_t)(seconds * RW_SECOND);
    return NULL;
}

const char *rw_parse_on_hang(const char *text, void *value)
{
    *(bool *)value = strcmp(text, "abort") == 0;
    return *(bool *)value || strcmp(text, "report") == 0 ? NULL : "report or abort";
}

const char *rw_parse_max_steps(const char *text, void *value)
{
    return parse_number(text, value, 1, 1000000000) ? NULL : "a number from 1 to 1000000000";
}

const char *rw_parse_max_jobs(const char *text, void *value)
{
    return parse_number(text, value, 1, 4096) ? NULL : "a number from 1 to 4096";
}

/* Agents call once a second. */
const char *rw_parse_job_timeout(const char *text, void *value)
{
    return !rw_parse_seconds(text, value) && *(int64_t *)value >= 3 * RW_SECOND
               ? NULL
               : "a number of seconds from 3 to 100000000";
}

const char *rw_parse_warm_up(const char *text, void *value)
{
    if (!parse_number(text, value, 0, 1000000000))
        return "a number from 0 to 1000000000";
    ++*(uint64_t *)value;
    return NULL;
}

const char *rw_parse_severity(const char *text, void *value)
{
    *(int *)value = strcmp(text, "never") == 0 ? RW_SEVERITY_COUNT : rw_severity_parse(text);
    return *(int *)value >= 0 ? NULL : "low, medium, high, critical or never";
}

const char *rw_parse_listener(const char *text, void *value)
{
    *(const char **)value = host_and_port(text, 0);
    return *(const char **)value ? NULL : "ADDRESS:PORT, such as 127.0.0.1:7471 or [::]:7471";
}

const char *rw_parse_duration(const char *text, void *value)
{
    return rw_read_duration(text, value) ? NULL : RW_DURATION_WORDS;
}
