#include "lists.h"

#include "alloc.h"
#include "bounds.h"
#include "stats.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

char *rw_ranks_join(int32_t *ranks, size_t count)
{
    size_t room = count * sizeof(",-2147483648") + 1, used = 0;
    char *list = rw_calloc(room, 1);
    rw_sort_ranks(ranks, count);
    for (size_t first = 0, last; first < count; first = last + 1) {
        for (last = first; last + 1 < count && (int64_t)ranks[last + 1] - ranks[last] <= 1;)
            last++;
        used += snprintf(list + used, room - used, "%s%d", first ? "," : "", ranks[first]);
        if (ranks[last] > ranks[first])
            used += snprintf(list + used, room - used, "-%d", ranks[last]);
    }
    return list;
}

bool rw_ranks_next(const char **list, struct rw_rank_run *run)
{
    if (!isdigit((unsigned char)**list))
        return false;
    char *end;
    long first = strtol(*list, &end, 10), last = *end == '-' ? strtol(end + 1, &end, 10) : first;
    if (last < first || last >= RW_MAX_RANKS)
        return false;
    *run = (struct rw_rank_run){(int32_t)first, (int32_t)last};
    *list = end + (*end == ',');
    return true;
}

uint32_t rw_ranks_count(const char *list)
{
    uint32_t count = 0;
    for (struct rw_rank_run run; count < RW_MAX_RANKS && rw_ranks_next(&list, &run);)
        count += run.last - run.first + 1;
    return count;
}

static bool reaches(const char *list, struct rw_rank_run wanted)
{
    for (struct rw_rank_run run; rw_ranks_next(&list, &run);)
        if (run.first <= wanted.last && wanted.first <= run.last)
            return true;
    return false;
}

bool rw_ranks_have(const char *list, int32_t rank)
{
    return reaches(list, (struct rw_rank_run){rank, rank});
}

bool rw_ranks_meet(const char *list, const char *other)
{
    for (struct rw_rank_run run; rw_ranks_next(&list, &run);)
        if (reaches(other, run))
            return true;
    return false;
}

double rw_figure_in(const char *list, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = list; at; at = strchr(at, ' ')) {
        at += *at == ' ';
        if (strncmp(at, name, length) == 0 && at[length] == '=') {
            double value = strtod(at + length + 1, NULL);
            return isfinite(value) ? value : NAN;
        }
    }
    return NAN;
}
