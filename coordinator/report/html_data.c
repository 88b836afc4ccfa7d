#include "html_parts.h"
#include "json.h"
#include "map.h"

#include <math.h>
#include <string.h>
#include <zlib.h>

/* As base64 and with the rest of the page, this is under 5 MB. */
#define MOST_BYTES 3400000

/* The first that fits is taken. More rows than the first has would make the page slow to open. */
static const struct {
    size_t most_rows;
    int grain; /* of the heat map's values */
} tries[] = {{20000, 1}, {5000, 2}, {5000, 6}, {500, 10}};

/* In a job of more ranks, only blamed ones keep their threads. */
#define MOST_THREADED 256

/* Higher levels take three times as long, for a tenth of the size. */
#define LEVEL 4

bool rw_page_cuts(const ProtobufCFieldDescriptor *field)
{
    static const char *const whole[] = {"findings", "gaps", "hosts", "ranks", "attempts"};
    for (size_t i = 0; i < RW_COUNT_OF(whole); i++)
        if (strcmp(field->name, whole[i]) == 0)
            return false;
    return field->label == PROTOBUF_C_LABEL_REPEATED;
}

static bool is_blamed(const struct rw_map *blamed, int32_t rank)
{
    return rw_map_get(blamed, (uint32_t)rank) != NULL;
}

/* The page reads GPUs from their own list, and shows threads only for the rank in focus. */
static void trim_ranks(Rw__Report *report, const struct rw_map *blamed, struct rw_arena *arena)
{
    if (!report->n_ranks)
        return;
    report->ranks = rw_arena_copy(arena, report->ranks, report->n_ranks * sizeof(void *));
    for (size_t i = 0; i < report->n_ranks; i++) {
        Rw__RankReport *rank = rw_arena_copy(arena, report->ranks[i], sizeof(*rank));
        rank->gpu = NULL;
        if (rank->resources && report->n_ranks > MOST_THREADED && !is_blamed(blamed, rank->rank)) {
            rank->resources = rw_arena_copy(arena, rank->resources, sizeof(*rank->resources));
            rank->resources->n_threads = 0;
            rank->resources->counters = NULL;
        }
        report->ranks[i] = rank;
    }
}

/* Rounds to multiples of `grain`, but in the rows of blamed ranks. */
static int32_t *coarsen(const Rw__HeatMap *map, const int32_t *values, size_t count, int grain,
                        const struct rw_map *blamed, struct rw_arena *arena)
{
    if (!count || count != map->n_first_rank * map->n_step_s)
        return (int32_t *)values;
    int32_t *copy = rw_arena_copy(arena, values, count * sizeof(*values));
    for (size_t i = 0; i < count; i++)
        if (copy[i] != map->unknown && !is_blamed(blamed, map->first_rank[i / map->n_step_s]))
            copy[i] = (int32_t)(grain * lround((double)copy[i] / grain));
    return copy;
}

static void coarsen_views(Rw__Report *report, int grain, const struct rw_map *blamed,
                          struct rw_arena *arena)
{
    if (!report->views || !report->views->n_attempts)
        return;
    Rw__Views *views = report->views = rw_arena_copy(arena, report->views, sizeof(*views));
    views->attempts = rw_arena_copy(arena, views->attempts, views->n_attempts * sizeof(void *));
    for (size_t i = 0; i < views->n_attempts; i++) {
        if (!views->attempts[i]->heat)
            continue;
        views->attempts[i] = rw_arena_copy(arena, views->attempts[i], sizeof(Rw__AttemptViews));
        Rw__HeatMap *map = rw_arena_copy(arena, views->attempts[i]->heat, sizeof(*map));
        map->compute = coarsen(map, map->compute, map->n_compute, grain, blamed, arena);
        map->wait = coarsen(map, map->wait, map->n_wait, grain, blamed, arena);
        map->transfer = coarsen(map, map->transfer, map->n_transfer, grain, blamed, arena);
        map->excess = coarsen(map, map->excess, map->n_excess, grain, blamed, arena);
        map->peak = coarsen(map, map->peak, map->n_peak, grain, blamed, arena);
        views->attempts[i]->heat = map;
    }
}

static void cut_lists(Rw__Report *report, size_t most_rows)
{
    for (unsigned i = 0; i < rw__report__descriptor.n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &rw__report__descriptor.fields[i];
        size_t *count = (size_t *)((char *)report + field->quantifier_offset);
        if (rw_page_cuts(field) && *count > most_rows)
            *count = most_rows;
    }
}

static struct rw_page_data pack(Rw__Report report, size_t most_rows)
{
    cut_lists(&report, most_rows);
    struct rw_page_data data = {.most_rows = most_rows};
    char *json = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&json, &length);
    if (!stream)
        return data;
    rw_json_for_page(&report.base, stream);
    bool written = !ferror(stream);
    written &= fclose(stream) == 0;
    uLongf size = compressBound(length);
    unsigned char *bytes = rw_calloc(size, 1);
    if (written && compress2(bytes, &size, (const Bytef *)json, length, LEVEL) == Z_OK)
        data = (struct rw_page_data){bytes, size, most_rows};
    else
        free(bytes);
    free(json);
    return data;
}

struct rw_page_data rw_page_data(const Rw__Report *report)
{
    struct rw_arena arena = {0};
    struct rw_map blamed = {0};
    for (size_t i = 0; i < report->n_findings; i++)
        for (size_t j = 0; j < report->findings[i]->n_ranks && blamed.count < MOST_THREADED; j++)
            rw_map_put(&blamed, (uint32_t)report->findings[i]->ranks[j], report->findings[i]);
    Rw__Report trimmed = *report;
    trim_ranks(&trimmed, &blamed, &arena);

    struct rw_page_data data = {0};
    for (size_t i = 0; i < RW_COUNT_OF(tries) && (i == 0 || data.size > MOST_BYTES); i++) {
        Rw__Report smaller = trimmed;
        if (tries[i].grain > 1)
            coarsen_views(&smaller, tries[i].grain, &blamed, &arena);
        free(data.bytes);
        data = pack(smaller, tries[i].most_rows);
    }
    rw_map_clear(&blamed, NULL);
    rw_arena_clear(&arena);
    return data;
}

void rw_put_base64(const unsigned char *bytes, size_t size, FILE *out)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < size; at += 3) {
        uint32_t group = 0;
        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (at + i < size ? bytes[at + i] : 0);
        for (size_t i = 0; i < 4; i++)
            fputc_unlocked(at + i <= size ? digits[group >> (18 - 6 * i) & 63] : '=', out);
    }
}
