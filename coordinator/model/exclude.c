#include "exclude.h"

#include "bounds.h"

#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS

bool rw_is_plain_host(const char *name)
{
    size_t length = strlen(name);
    bool keyword = strcspn(name, ".") == 3 && strncasecmp(name, "ALL", 3) == 0;
    return length && length <= RW_MAX_TEXT_BYTES && strchr(LETTERS_AND_DIGITS, *name) &&
           strspn(name, LETTERS_AND_DIGITS "._-") == length && !keyword;
}

static int length_in_slurm(const Rw__Report *report, const char *name)
{
    size_t first = strcspn(name, "."), whole = strlen(name);
    bool keep = strspn(name, DIGITS ".") == whole;
    for (size_t i = 0; i < report->n_hosts && !keep && first < whole; i++) {
        const char *other = report->hosts[i]->name;
        keep = strncmp(other, name, first + 1) == 0 && strcmp(other, name) != 0;
    }
    return (int)(keep ? whole : first);
}

static int compare_names(const void *left, const void *right)
{
    return strverscmp(*(char *const *)left, *(char *const *)right);
}

char *rw_exclude_list(const Rw__Report *report)
{
    RW_VECTOR(char *) names = {0};
    for (size_t i = 0; i < report->n_findings; i++) {
        const Rw__Finding *finding = report->findings[i];
        bool fault = strcmp(finding->kind, "unhealthy_host") == 0 &&
                     rw_severity_parse(finding->severity) >= RW_MEDIUM;
        for (size_t j = 0; fault && j < finding->n_hosts; j++) {
            const char *name = finding->hosts[j];
            if (rw_is_plain_host(name))
                RW_PUSH(names, rw_format("%.*s", length_in_slurm(report, name), name));
        }
    }
    if (names.count)
        qsort(names.items, names.count, sizeof(char *), compare_names);
    char *list = rw_calloc(names.count + 1, RW_MAX_TEXT_BYTES + 1), *end = list;
    for (size_t i = 0; i < names.count; i++) {
        if (i + 1 == names.count || strcmp(names.items[i], names.items[i + 1]) != 0)
            end = stpcpy(stpcpy(end, end > list ? "," : ""), names.items[i]);
        free(names.items[i]);
    }
    free(names.items);
    return list;
}
