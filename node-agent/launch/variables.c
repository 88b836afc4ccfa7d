#include "variables.h"

#include "base.h"
#include "environment.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The kernel refuses an argument of 128 KiB, and that would stop the rank from starting. */
#define MAX_LOST_BYTES 60000

void rw_print_lost_variables(const char *pid)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%s/environ", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    char *entry = NULL;
    size_t room = 0, printed = 0;
    for (ssize_t length; (length = getdelim(&entry, &room, '\0', file)) > 0;) {
        char *equals = strchr(entry, '=');
        if (!equals || printed + length > MAX_LOST_BYTES)
            continue;
        *equals = '\0';
        if (getenv(entry))
            continue;
        *equals = '=';
        for (ssize_t i = 0; i < length; i++)
            printf("%02x", (unsigned char)entry[i]);
        printed += length;
    }
    free(entry);
    fclose(file);
}

void rw_restore_variables(const char *hex)
{
    static char entries[MAX_LOST_BYTES + 1];
    size_t length = strnlen(hex, 2 * (size_t)MAX_LOST_BYTES) / 2;
    for (size_t i = 0; i < length; i++)
        entries[i] = (char)strtoul((char[]){hex[2 * i], hex[2 * i + 1], '\0'}, NULL, 16);
    for (size_t at = 0; at < length; at += strlen(entries + at) + 1)
        putenv(entries + at);
}

void rw_adopt_forwarded_variables(void)
{
    static const char *const forwarded[] = {
        RW_ENV_FORWARDED RW_ENV_COORDINATOR,  RW_ENV_FORWARDED RW_ENV_KEY,
        RW_ENV_FORWARDED RW_ENV_JOB,          RW_ENV_FORWARDED RW_ENV_RING_EVENTS,
        RW_ENV_FORWARDED RW_ENV_SAMPLE_EVERY, RW_ENV_FORWARDED RW_ENV_TENSORS,
        RW_ENV_FORWARDED RW_ENV_HISTORY,      RW_ENV_FORWARDED RW_ENV_NO_PYTORCH,
        RW_ENV_FORWARDED RW_ENV_NO_GPU,       RW_ENV_FORWARDED RW_ENV_JOB_TAG};
    for (size_t i = 0; i < RW_COUNT_OF(forwarded); i++) {
        const char *value = getenv(forwarded[i]);
        if (value)
            setenv(forwarded[i] + strlen(RW_ENV_FORWARDED), value, 1);
    }
}

static int starts_with_item(const char *list, const char *item)
{
    size_t length = strlen(item);
    return strncmp(list, item, length) == 0 && (list[length] == ':' || !list[length]);
}

void rw_prepend_variable(const char *name, const char *item)
{
    const char *old = getenv(name);
    char *joined;
    if (!old || !*old) {
        setenv(name, item, 1);
    } else if (!starts_with_item(old, item) && asprintf(&joined, "%s:%s", item, old) >= 0) {
        setenv(name, joined, 1);
        free(joined);
    }
}
