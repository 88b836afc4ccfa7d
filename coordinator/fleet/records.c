#include "records.h"

#include "bounds.h"
#include "database.h"
#include "digest.h"

#include <math.h>
#include <string.h>

/* No launch is longer, whatever a file says. */
#define LONGEST_S 1e9

static const struct {
    const char *kind;
    const char *cause; /* NULL for any */
    enum rw_symptom symptom;
} symptoms[] = {
    {"straggler", "gpu_throttle", RW_HOT_GPU},
    {"straggler", NULL, RW_SLOW},
    {"imbalance", NULL, RW_SLOW},
    {"rank_died", NULL, RW_FAILS},
    {"hang", NULL, RW_FAILS},
    {"desync", NULL, RW_FAILS},
    {"divergence", NULL, RW_CORRUPTS},
    {"non_finite", NULL, RW_CORRUPTS},
    {"gradient_outlier", NULL, RW_CORRUPTS},
    {"slow_link", NULL, RW_SLOW_LINK},
    {"slowdown", "network", RW_SLOW_LINK},
    {RW_GPU_THROTTLED, NULL, RW_HOT_GPU},
    {RW_ECC_ERRORS, NULL, RW_GPU_ERRORS},
    {"unhealthy_host", NULL, RW_FAILED_PROBE},
};

static enum rw_symptom symptom_of(const struct rw_fault *fault)
{
    for (size_t i = 0; i < RW_COUNT_OF(symptoms); i++)
        if (strcmp(symptoms[i].kind, fault->kind) == 0 &&
            (!symptoms[i].cause || (fault->cause && strcmp(symptoms[i].cause, fault->cause) == 0)))
            return symptoms[i].symptom;
    return RW_NO_SYMPTOM;
}

struct reader {
    struct rw_database database;
    struct rw_records *records;
    struct rw_map hosts;
    sqlite3_stmt *results;
    sqlite3_stmt *faults;
};

static const char *text_of(struct reader *reader, sqlite3_stmt *row, int column)
{
    const char *text = rw_database_text(row, column, &reader->records->arena);
    return text ? text : "";
}

static uint64_t key_of(sqlite3_stmt *row)
{
    return rw_mix_text(0, (const char *)sqlite3_column_text(row, 0));
}

static void read_result(struct reader *reader, struct rw_launch *launch)
{
    struct rw_records *records = reader->records;
    sqlite3_stmt *row = reader->results;
    struct rw_fleet_host *host = rw_map_get(&reader->hosts, key_of(row));
    if (!host) {
        host = rw_calloc(1, sizeof(*host));
        host->name = text_of(reader, row, 0);
        host->index = records->hosts.count;
        rw_map_put(&reader->hosts, key_of(row), host);
        RW_PUSH(records->hosts, host);
    }
    struct rw_result result = {.launch = launch,
                               .ranks = text_of(reader, row, 1),
                               .gpus = sqlite3_column_int(row, 2),
                               .judged = sqlite3_column_int(row, 3),
                               .setup = rw_database_text(row, 4, &records->arena),
                               .figures = rw_database_text(row, 5, &records->arena)};
    RW_PUSH(host->results, result);
    launch->hosts++;
    launch->judged |= result.judged;
}

static void read_fault(struct reader *reader, struct rw_launch *launch)
{
    struct rw_records *records = reader->records;
    sqlite3_stmt *row = reader->faults;
    double lost_s = sqlite3_column_double(row, 7), whole_s = launch->ranks * launch->duration_s;
    struct rw_fault read = {
        .launch = launch,
        .ranks = text_of(reader, row, 1),
        .kind = text_of(reader, row, 2),
        .cause = rw_database_text(row, 3, &records->arena),
        .severity = (enum rw_severity)rw_max(RW_LOW, rw_severity_parse(text_of(reader, row, 4))),
        .title = text_of(reader, row, 5),
        .jobs_own = sqlite3_column_int(row, 6),
        .lost_rank_s =
            sqlite3_column_type(row, 7) == SQLITE_NULL ? NAN : fmin(whole_s, fmax(0, lost_s))};
    struct rw_fault *fault = rw_arena_copy(&records->arena, &read, sizeof(read));
    fault->symptom = symptom_of(fault);
    RW_PUSH(records->faults, fault);
    launch->lost_rank_s += isnan(fault->lost_rank_s) ? 0 : fault->lost_rank_s;
    launch->faulty |= fault->severity >= RW_MEDIUM;

    struct rw_fleet_host *host = rw_map_get(&reader->hosts, key_of(row));
    struct rw_result *result = host ? &host->results.items[host->results.count - 1] : NULL;
    if (result && result->launch == launch) {
        fault->host = host;
        struct rw_fault **end = &result->faults;
        while (*end)
            end = &(*end)->next;
        *end = fault;
    } else if (fault->symptom != RW_NO_SYMPTOM && !fault->jobs_own) {
        launch->nameless[fault->symptom] = true;
    }
}

static void read_launch(struct reader *reader, sqlite3_stmt *row)
{
    struct rw_records *records = reader->records;
    struct rw_launch read = {
        .id = text_of(reader, row, 1),
        .attempt = (uint32_t)sqlite3_column_int(row, 2),
        .sweep = sqlite3_column_int(row, 3),
        .ended_unix_s = sqlite3_column_int64(row, 4),
        .ranks = (uint32_t)rw_min(RW_MAX_RANKS, rw_max(0, sqlite3_column_int64(row, 5))),
        .duration_s = fmin(LONGEST_S, fmax(0, sqlite3_column_double(row, 6))),
        .workload = (uint64_t)sqlite3_column_int64(row, 7),
        .large_calls = sqlite3_column_int(row, 8),
        .index = records->launches.count};
    struct rw_launch *launch = rw_arena_copy(&records->arena, &read, sizeof(read));
    RW_PUSH(records->launches, launch);
    rw_database_bind(reader->results, "i", (int64_t)sqlite3_column_int64(row, 0));
    while (rw_database_step(&reader->database, reader->results))
        read_result(reader, launch);
    rw_database_bind(reader->faults, "i", (int64_t)sqlite3_column_int64(row, 0));
    while (rw_database_step(&reader->database, reader->faults))
        read_fault(reader, launch);
}

bool rw_records_read(struct rw_records *records, const char *state, int64_t from_unix_s,
                     int64_t to_unix_s, struct rw_fleet_error *error)
{
    *records = (struct rw_records){0};
    struct reader reader = {.records = records};
    struct rw_database *database = &reader.database;
    rw_database_begin(database, state, RW_TO_READ, error);
    reader.results = rw_database_prepare(
        database, "SELECT host, ranks, gpus, judged, setup, figures FROM results WHERE launch = ?");
    reader.faults = rw_database_prepare(
        database, "SELECT host, ranks, kind, cause, severity, title, jobs_own, lost_rank_s"
                  " FROM faults WHERE launch = ?");
    sqlite3_stmt *launches = rw_database_prepare(
        database,
        "SELECT launch, id, attempt, sweep, ended_unix_s, ranks, duration_s, workload, large_calls"
        " FROM launches WHERE ended_unix_s BETWEEN ? AND ? ORDER BY ended_unix_s, launch");
    rw_database_bind(launches, "ii", from_unix_s, to_unix_s);
    while (rw_database_step(database, launches))
        read_launch(&reader, launches);

    sqlite3_stmt *latest = rw_database_prepare(
        database,
        "SELECT ended_unix_s FROM launches WHERE sweep = ? AND ended_unix_s BETWEEN 0 AND ?"
        " AND (NOT ? OR EXISTS (SELECT 1 FROM results WHERE launch = launches.launch AND judged))"
        " ORDER BY ended_unix_s DESC LIMIT 1");
    int64_t *times[] = {&records->last_job_unix_s, &records->last_sweep_unix_s,
                        &records->last_judging_sweep_unix_s};
    for (size_t i = 0; i < RW_COUNT_OF(times); i++) {
        rw_database_bind(latest, "iii", (int64_t)(i > 0), to_unix_s, (int64_t)(i > 1));
        if (rw_database_step(database, latest))
            *times[i] = sqlite3_column_int64(latest, 0);
    }
    rw_map_clear(&reader.hosts, NULL);
    return rw_database_end(database);
}

void rw_records_clear(struct rw_records *records)
{
    for (size_t i = 0; i < records->hosts.count; i++) {
        free(records->hosts.items[i]->results.items);
        free(records->hosts.items[i]);
    }
    free(records->launches.items);
    free(records->hosts.items);
    free(records->faults.items);
    rw_arena_clear(&records->arena);
}
