/* Adds a report to the history. */
#include "database.h"
#include "digest.h"
#include "lists.h"

struct writer {
    struct rw_database database;
    const char *id;
    int64_t ended_unix_s;
    sqlite3_stmt *launch;
    sqlite3_stmt *result;
    sqlite3_stmt *fault;
};

static void write_digest(struct writer *writer, struct rw_digest *digest, bool sweep)
{
    struct rw_database *database = &writer->database;
    rw_database_bind(writer->launch, "tiiiidii", writer->id, (int64_t)digest->attempt,
                     (int64_t)sweep, writer->ended_unix_s, (int64_t)digest->ranks,
                     digest->duration_s, (int64_t)digest->workload, (int64_t)digest->large_calls);
    rw_database_step(database, writer->launch);
    int64_t launch = database->failed ? 0 : sqlite3_last_insert_rowid(database->handle);
    for (size_t i = 0; i < digest->hosts.count; i++) {
        struct rw_digest_host *host = digest->hosts.items[i];
        char *ranks = rw_ranks_join(host->ranks.items, host->ranks.count);
        rw_database_bind(writer->result, "ittiitt", launch, host->name, ranks, (int64_t)host->gpus,
                         (int64_t)host->judged, host->setup, host->figures);
        rw_database_step(database, writer->result);
        free(ranks);
    }
    for (size_t i = 0; i < digest->faults.count; i++) {
        const struct rw_digest_fault *fault = &digest->faults.items[i];
        rw_database_bind(writer->fault, "ittttttid", launch, fault->host, fault->ranks, fault->kind,
                         fault->cause, fault->severity, fault->title, (int64_t)fault->jobs_own,
                         fault->lost_rank_s);
        rw_database_step(database, writer->fault);
    }
    rw_digest_clear(digest);
}

static void write_report(struct writer *writer, const Rw__Report *report)
{
    struct rw_digest digest;
    if (report->sweep) {
        rw_digest_sweep(&digest, report);
        write_digest(writer, &digest, true);
        return;
    }
    for (size_t i = 0; i < report->n_attempts; i++) {
        const Rw__AttemptReport *attempt = report->attempts[i];
        rw_digest_launch(&digest, report, attempt);
        /* A script's helper launches are no jobs. */
        if (attempt->has_steps || digest.faults.count || attempt->attempt == report->job->attempt)
            write_digest(writer, &digest, false);
        else
            rw_digest_clear(&digest);
    }
    if (!report->n_attempts)
        write_digest(writer, &(struct rw_digest){0}, false);
}

bool rw_fleet_store(const char *state, const char *id, int64_t ended_unix_s,
                    const Rw__Report *report, struct rw_fleet_error *error)
{
    struct writer writer = {.id = id, .ended_unix_s = ended_unix_s};
    struct rw_database *database = &writer.database;
    rw_database_begin(database, state, RW_TO_WRITE, error);
    sqlite3_stmt *earlier = rw_database_prepare(database, "DELETE FROM launches WHERE id = ?");
    rw_database_bind(earlier, "t", id);
    rw_database_step(database, earlier);
    writer.launch =
        rw_database_prepare(database, "INSERT INTO launches VALUES(NULL, ?, ?, ?, ?, ?, ?, ?, ?)");
    writer.result =
        rw_database_prepare(database, "INSERT INTO results VALUES(?, ?, ?, ?, ?, ?, ?)");
    writer.fault =
        rw_database_prepare(database, "INSERT INTO faults VALUES(?, ?, ?, ?, ?, ?, ?, ?, ?)");
    write_report(&writer, report);
    rw_database_trim(database, RW_FLEET_MOST_BYTES, id);
    return rw_database_end(database);
}
