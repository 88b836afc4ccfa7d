#include "traffic.h"

#include "bounds.h"
#include "stats.h"
#include "words.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* A job that makes communicators or sizes all the time must not grow the report all the time.
 * Past these, groups with the same members share a series, and sizes within a factor of two share
 * a row, as those of messages always do. */
#define NAMED_SERIES 16
#define EXACT_SIZES 32
#define MAX_ROWS (1 << 17)

/* Past these, placed groups of one size share a series. */
#define PLACED_SERIES (1 << 14)
#define MAX_PLACES (1 << 24)

/* Past this many members in all series, those of further ones are not listed. */
#define MAX_LISTED (1 << 24)

static char *list_members(const struct rw_group *group)
{
    RW_VECTOR(int32_t) members = {0};
    RW_RESERVE(members, group->size);
    for (const int32_t *run = group->runs.items; run < group->runs.items + group->runs.count;
         run += 3)
        for (int32_t i = 0; i < run[1]; i++)
            RW_PUSH(members, run[0] + i * run[2]);
    if (group->runs.count > 3 || group->runs.items[2] < 0)
        rw_sort_ranks(members.items, members.count);
    char *text = rw_strdup(rw_say_rank_list(members.items, members.count).text);
    free(members.items);
    return text;
}

static char *label_of(const char *name, bool shared, uint64_t key)
{
    return *name && !shared ? rw_printable(name, RW_MAX_TEXT_BYTES)
                            : rw_format("%s-%08" PRIx32, shared ? "others" : "comm", (uint32_t)key);
}

static struct rw_series *find_series(struct rw_traffic *traffic, const struct rw_group *group,
                                     const char *name)
{
    struct rw_series *series = rw_map_get(&traffic->series, group->id);
    if (series || traffic->series.count >= MAX_ROWS)
        return series;
    uint32_t *namesakes = rw_map_get(&traffic->namesakes, group->signature);
    if (!namesakes)
        rw_map_put(&traffic->namesakes, group->signature,
                   namesakes = rw_calloc(1, sizeof(*namesakes)));
    if (*namesakes > NAMED_SERIES)
        return rw_map_get(&traffic->series, group->signature);

    bool shared = ++*namesakes > NAMED_SERIES;
    uint64_t key = shared ? group->signature : group->id;
    series = rw_calloc(1, sizeof(*series));
    series->label = label_of(name, shared, key);
    traffic->listed += group->size;
    series->members = traffic->listed <= MAX_LISTED ? list_members(group) : rw_strdup("?");
    series->size = group->size;
    rw_map_put(&traffic->series, key, series);
    return series;
}

static struct rw_series *find_placed_series(struct rw_traffic *traffic,
                                            const struct rw_group *group, const char *name)
{
    struct rw_series *series = rw_map_get(&traffic->series, group->id);
    bool shared =
        traffic->series.count >= PLACED_SERIES || traffic->places + group->size > MAX_PLACES;
    uint64_t key = shared ? rw_mix(RW_GROUP_PLACED, group->size) : group->id;
    series = series ? series : rw_map_get(&traffic->series, key);
    if (series || traffic->series.count >= MAX_ROWS)
        return series;
    series = rw_calloc(1, sizeof(*series));
    series->label = label_of(name, shared, key);
    series->size = group->size;
    if (!shared) {
        series->placed = rw_calloc(group->size, sizeof(*series->placed));
        traffic->places += group->size;
    }
    rw_map_put(&traffic->series, key, series);
    return series;
}

static int32_t *places_of(const struct rw_group *group)
{
    return group->series && group->series->size == group->size ? group->series->placed : NULL;
}

int32_t rw_group_rank(const struct rw_group *group, int32_t peer)
{
    if (!group || !(group->flags & RW_GROUP_PLACED))
        return peer;
    return places_of(group) && (uint32_t)peer < group->size ? places_of(group)[peer] - 1
                                                            : RW_NO_PEER;
}

struct rw_words rw_series_members(const struct rw_series *series)
{
    struct rw_words words = {"?"};
    int32_t *known = rw_calloc(series->placed ? series->size : 0, sizeof(*known));
    size_t count = 0;
    for (uint32_t place = 0; series->placed && place < series->size; place++)
        if (series->placed[place])
            known[count++] = series->placed[place] - 1;
    rw_sort_ranks(known, count);
    if (series->members)
        snprintf(words.text, sizeof(words.text), "%s", series->members);
    else if (count)
        words = rw_say_rank_list(known, count);
    free(known);
    return words;
}

/* The number of members, or 0 if any is no rank of the job. */
static uint32_t count_members(const Rw__Group *message, uint32_t world_size)
{
    if (message->flags & RW_GROUP_PLACED)
        return message->size <= world_size && message->n_runs == 0 ? message->size : 0;
    int64_t size = 0;
    for (size_t i = 0; i + 2 < message->n_runs; i += 3) {
        int64_t first = message->runs[i], count = message->runs[i + 1];
        int64_t last = first + (count - 1) * message->runs[i + 2];
        size += count;
        if (count < 1 || size > world_size || rw_min(first, last) < 0 ||
            rw_max(first, last) >= world_size)
            return 0;
    }
    return message->n_runs % 3 ? 0 : (uint32_t)size;
}

struct rw_group *rw_traffic_group(struct rw_traffic *traffic, const Rw__Group *message,
                                  uint32_t world_size, int32_t rank)
{
    struct rw_group *group = rw_map_get(&traffic->groups, message->id);
    if (!group) {
        uint32_t size = count_members(message, world_size);
        if (size == 0)
            return NULL;
        group = rw_calloc(1, sizeof(*group));
        group->id = message->id;
        group->flags = message->flags;
        group->size = size;
        for (size_t i = 0; i < message->n_runs; i++) {
            RW_PUSH(group->runs, message->runs[i]);
            group->signature = rw_mix(group->signature, (uint32_t)message->runs[i]);
        }
        if (group->flags & RW_GROUP_PLACED) {
            group->signature = group->id;
            group->series = find_placed_series(traffic, group, message->name);
        } else {
            group->series = find_series(traffic, group, message->name);
        }
        rw_map_put(&traffic->groups, group->id, group);
    }
    if (places_of(group) && message->place < group->size && !places_of(group)[message->place]) {
        places_of(group)[message->place] = rank + 1;
        group->series->known_places++;
    }
    group->recently_used = true;
    return group;
}

static void free_group(void *pointer)
{
    struct rw_group *group = pointer;
    free(group->runs.items);
    free(group);
}

void rw_traffic_sweep(struct rw_traffic *traffic)
{
    struct rw_map kept = {0};
    size_t cursor = 0;
    for (struct rw_group *group; (group = rw_map_next(&traffic->groups, &cursor));) {
        if (group->users || group->recently_used) {
            group->recently_used = false;
            rw_map_put(&kept, group->id, group);
        } else {
            free_group(group);
        }
    }
    rw_map_clear(&traffic->groups, NULL);
    traffic->groups = kept;
}

struct rw_traffic_row *rw_traffic_row(struct rw_traffic *traffic, const struct rw_group *group,
                                      enum rw_op op, bool nonblocking, uint64_t size_bytes)
{
    struct rw_series *series = group->series;
    uint64_t stem = rw_mix((uintptr_t)series, 2 * op + nonblocking);
    uint64_t key = rw_mix(stem, size_bytes);
    struct rw_traffic_row *row = rw_map_get(&traffic->row_index, key);
    if (!row && series && (op == RW_OP_SEND || series->exact_sizes[op] == EXACT_SIZES)) {
        key = rw_mix(~stem, __builtin_clzll(size_bytes | 1));
        row = rw_map_get(&traffic->row_index, key);
    }
    if (row) {
        row->size_varies |= size_bytes != row->first_size_bytes;
        return row;
    }
    if (!series || traffic->rows.count == MAX_ROWS) {
        traffic->unlisted_calls++;
        return NULL;
    }
    series->exact_sizes[op] += series->exact_sizes[op] < EXACT_SIZES;
    row = rw_calloc(1, sizeof(*row));
    *row = (struct rw_traffic_row){
        .series = series, .op = op, .nonblocking = nonblocking, .first_size_bytes = size_bytes};
    rw_map_put(&traffic->row_index, key, row);
    RW_PUSH(traffic->rows, row);
    return row;
}

/* A reservoir. A hash stands in for chance, so that a replay draws the same calls. */
void rw_row_sample(struct rw_traffic_row *row, double bytes, double flight_ns)
{
    row->offered++;
    uint64_t at = row->sample_count < RW_ROW_SAMPLES
                      ? row->sample_count++
                      : (rw_mix(0, row->offered) >> 32) * row->offered >> 32;
    if (at < RW_ROW_SAMPLES) {
        row->samples[at].bytes = (float)bytes;
        row->samples[at].ns = (float)flight_ns;
    }
}

double rw_row_algorithm_bandwidth(const struct rw_traffic_row *row)
{
    return row->timed_ns > 0 ? row->timed_bytes / row->timed_ns : 0;
}

double rw_row_bus_factor(const struct rw_traffic_row *row)
{
    double share = (row->series->size - 1.0) / row->series->size;
    double factors[] = {[RW_BUS_ONE] = 1, [RW_BUS_SHARE] = share, [RW_BUS_DOUBLE] = 2 * share};
    return factors[rw_ops[row->op].bus_rule];
}

double rw_row_bus_bandwidth(const struct rw_traffic_row *row)
{
    return rw_row_algorithm_bandwidth(row) * rw_row_bus_factor(row);
}

static void free_series(void *pointer)
{
    struct rw_series *series = pointer;
    free(series->label);
    free(series->members);
    free(series->placed);
    free(series);
}

void rw_traffic_clear(struct rw_traffic *traffic)
{
    rw_map_clear(&traffic->groups, free_group);
    rw_map_clear(&traffic->series, free_series);
    rw_map_clear(&traffic->namesakes, free);
    rw_map_clear(&traffic->row_index, free);
    free(traffic->rows.items);
    *traffic = (struct rw_traffic){0};
}
