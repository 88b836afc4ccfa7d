/* The history's file: its tables, its version, its locks and its errors. */
#ifndef RW_DATABASE_H
#define RW_DATABASE_H

#include "fleet.h"

#include <sqlite3.h>

/* Past this size the oldest jobs and sweeps go. */
#define RW_FLEET_MOST_BYTES (128 << 20)

enum rw_access {
    RW_TO_READ,
    RW_TO_WRITE,
    RW_TO_CHECK, /* to write, after a check of the whole file however large */
};

/* One transaction. After the first error all calls do nothing, and rw_database_end() tells of it.
 */
struct rw_database {
    sqlite3 *handle; /* NULL for a reader that found no history */
    char *path;
    char *copy; /* the folder of a private copy, or NULL */
    enum rw_access access;
    int64_t deadline_ns;
    bool failed;
    struct rw_fleet_error *error;
};

void rw_database_begin(struct rw_database *database, const char *state, enum rw_access access,
                       struct rw_fleet_error *error);

/* Commits, or after an error rolls back and returns false. */
bool rw_database_end(struct rw_database *database);

/* A statement that lasts until the end; NULL after an error. */
sqlite3_stmt *rw_database_prepare(struct rw_database *database, const char *sql);

/* Sets a statement back to its start, with a value for each letter of `types`: i for int64_t, d for
 * double and t for text. NaN and NULL are SQL's NULL. */
void rw_database_bind(sqlite3_stmt *statement, const char *types, ...);

/* Returns whether there is a row. */
bool rw_database_step(struct rw_database *database, sqlite3_stmt *statement);

/* Deletes the oldest launches, but never those of `id`, until the tables fit. */
void rw_database_trim(struct rw_database *database, int64_t most_bytes, const char *id);

/* A printable copy of a column, or NULL for SQL's. */
char *rw_database_text(sqlite3_stmt *statement, int column, struct rw_arena *arena);

#endif
