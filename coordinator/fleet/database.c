#include "database.h"

#include "folders.h"
#include "words.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#define APPLICATION_ID 0x52574648 /* RWFH */

/* A file up to this size is checked in full whenever it is opened. */
#define SMALL_BYTES (4 << 20)

/* Row N takes a file from version N to N + 1. A released row never changes. */
static const char *const versions[] = {
    "CREATE TABLE launches(launch INTEGER PRIMARY KEY, id TEXT NOT NULL, attempt INTEGER NOT NULL,"
    " sweep INTEGER NOT NULL, ended_unix_s INTEGER NOT NULL, ranks INTEGER NOT NULL,"
    " duration_s REAL NOT NULL, workload INTEGER NOT NULL, large_calls INTEGER NOT NULL);"
    "CREATE INDEX launches_by_id ON launches(id);"
    "CREATE INDEX launches_by_end ON launches(ended_unix_s);"
    "CREATE TABLE results(launch INTEGER NOT NULL REFERENCES launches ON DELETE CASCADE,"
    " host TEXT NOT NULL, ranks TEXT NOT NULL, gpus INTEGER NOT NULL, judged INTEGER NOT NULL,"
    " setup TEXT, figures TEXT, PRIMARY KEY(launch, host)) WITHOUT ROWID;"
    "CREATE TABLE faults(launch INTEGER NOT NULL REFERENCES launches ON DELETE CASCADE,"
    " host TEXT, ranks TEXT NOT NULL, kind TEXT NOT NULL, cause TEXT, severity TEXT NOT NULL,"
    " title TEXT NOT NULL, jobs_own INTEGER NOT NULL, lost_rank_s REAL);"
    "CREATE INDEX faults_by_launch ON faults(launch, host);",
};
#define VERSION ((int64_t)RW_COUNT_OF(versions))

static void fail(struct rw_database *database, const char *format, ...) RW_PRINTF(2, 3);
static void fail(struct rw_database *database, const char *format, ...)
{
    if (database->failed)
        return;
    database->failed = true;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(database->error->text, sizeof(database->error->text), format, arguments);
    va_end(arguments);
    rw_make_printable(database->error->text);
}

static void fail_to_use(struct rw_database *database, const char *reason)
{
    fail(database, "cannot %s %.700s: %s", database->access == RW_TO_READ ? "read" : "write",
         database->path, reason);
}

static void refuse(struct rw_database *database, const char *state, const char *reason)
{
    fail(database, "%.700s %s (%.100s); it is left as it is. Move it away to start a new history",
         database->path, state, reason);
}

static void check(struct rw_database *database, int result)
{
    const char *reason = sqlite3_errmsg(database->handle);
    int system_error = sqlite3_system_errno(database->handle);
    switch (result & 0xff) {
    case SQLITE_OK:
    case SQLITE_ROW:
    case SQLITE_DONE:
        break;
    case SQLITE_NOTADB:
        refuse(database, "is no history of rankwatch", reason);
        break;
    case SQLITE_CORRUPT:
    case SQLITE_ERROR: /* a table or a column is missing */
    case SQLITE_CONSTRAINT:
        refuse(database, "is damaged", reason);
        break;
    case SQLITE_BUSY:
        fail_to_use(database, "another process keeps it locked");
        break;
    case SQLITE_READONLY:
        fail_to_use(database,
                    database->access == RW_TO_READ
                        ? "a writer was killed, and $TMPDIR has no room to undo its change"
                        : "no permission to write to it and to its folder");
        break;
    default:
        fail_to_use(database, system_error ? strerror(system_error) : reason);
    }
}

static void execute(struct rw_database *database, const char *sql)
{
    if (!database->failed)
        check(database, sqlite3_exec(database->handle, sql, NULL, NULL, NULL));
}

sqlite3_stmt *rw_database_prepare(struct rw_database *database, const char *sql)
{
    sqlite3_stmt *statement = NULL;
    if (database->handle && !database->failed)
        check(database, sqlite3_prepare_v2(database->handle, sql, -1, &statement, NULL));
    return statement;
}

void rw_database_bind(sqlite3_stmt *statement, const char *types, ...)
{
    va_list values;
    va_start(values, types);
    sqlite3_reset(statement);
    for (int i = 0; statement && types[i]; i++) {
        if (types[i] == 'i')
            sqlite3_bind_int64(statement, i + 1, va_arg(values, int64_t));
        else if (types[i] == 'd')
            sqlite3_bind_double(statement, i + 1, va_arg(values, double));
        else
            sqlite3_bind_text(statement, i + 1, va_arg(values, const char *), -1, SQLITE_TRANSIENT);
    }
    va_end(values);
}

bool rw_database_step(struct rw_database *database, sqlite3_stmt *statement)
{
    if (!statement || database->failed)
        return false;
    int result = sqlite3_step(statement);
    check(database, result);
    return result == SQLITE_ROW;
}

char *rw_database_text(sqlite3_stmt *statement, int column, struct rw_arena *arena)
{
    const char *stored = (const char *)sqlite3_column_text(statement, column);
    char *text = stored ? rw_arena_text(arena, stored) : NULL;
    if (text)
        rw_make_printable(text);
    return text;
}

static int64_t ask(struct rw_database *database, const char *sql)
{
    sqlite3_stmt *statement = rw_database_prepare(database, sql);
    int64_t answer = rw_database_step(database, statement) ? sqlite3_column_int64(statement, 0) : 0;
    sqlite3_finalize(statement);
    return answer;
}

static int64_t used_bytes(struct rw_database *database)
{
    return (ask(database, "PRAGMA page_count") - ask(database, "PRAGMA freelist_count")) *
           ask(database, "PRAGMA page_size");
}

void rw_database_trim(struct rw_database *database, int64_t most_bytes, const char *id)
{
    sqlite3_stmt *oldest = rw_database_prepare(
        database, "DELETE FROM launches WHERE launch = (SELECT launch FROM launches WHERE id != ?"
                  " ORDER BY ended_unix_s, launch LIMIT 1)");
    while (used_bytes(database) > most_bytes) {
        rw_database_bind(oldest, "t", id);
        rw_database_step(database, oldest);
        if (database->failed || sqlite3_changes(database->handle) == 0)
            break;
    }
}

/* The pauses are short and uneven, so that no one of many waiters is passed over for long. */
static int wait_for_lock(void *pointer, int tries)
{
    const struct rw_database *database = pointer;
    int64_t now_ns = rw_monotonic_ns();
    usleep(1000 + rw_mix(now_ns, tries) % 8000);
    return now_ns < database->deadline_ns;
}

/* Returns the result of the first read, which takes the lock. With `writable` that also undoes what
 * a killed writer left. */
static int open_file(struct rw_database *database, const char *path, bool writable)
{
    /* With a slash first, no name passes for a URI. */
    char *name = rw_format("%s%s", *path == '/' ? "" : "./", path);
    int result = sqlite3_open_v2(name, &database->handle,
                                 writable ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY, NULL);
    free(name);
    if (result != SQLITE_OK)
        return result;
    sqlite3_extended_result_codes(database->handle, 1);
    sqlite3_busy_handler(database->handle, wait_for_lock, database);
    sqlite3_db_config(database->handle, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(database->handle, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_db_config(database->handle, SQLITE_DBCONFIG_ENABLE_FKEY, 1, NULL);
    if (database->access != RW_TO_READ && sqlite3_db_readonly(database->handle, "main") == 1)
        return SQLITE_READONLY;
    return sqlite3_exec(database->handle,
                        database->access == RW_TO_READ ? "BEGIN; PRAGMA user_version"
                                                       : "BEGIN IMMEDIATE",
                        NULL, NULL, NULL);
}

static void close_file(struct rw_database *database)
{
    for (sqlite3_stmt *statement;
         database->handle && (statement = sqlite3_next_stmt(database->handle, NULL));)
        sqlite3_finalize(statement);
    sqlite3_close(database->handle);
    database->handle = NULL;
}

static bool copy_file(const char *from, const char *to, const char *suffix)
{
    char *source = rw_format("%s%s", from, suffix), *target = rw_format("%s%s", to, suffix);
    int in = open(source, O_RDONLY | O_CLOEXEC);
    int out = in < 0 ? -1 : open(target, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    ssize_t moved = out < 0 ? -1 : 1;
    while (moved > 0)
        moved = sendfile(out, in, NULL, 1 << 30);
    if (in >= 0)
        close(in);
    if (out >= 0)
        close(out);
    free(source);
    free(target);
    return moved == 0;
}

/* A reader writes nothing, so it undoes a killed writer's half of a change in a copy,
 * which is sound if nobody took the journal away meanwhile. */
static int open_copy(struct rw_database *database)
{
    const char *temporary = getenv("TMPDIR");
    char *folder = rw_format("%s/rankwatch-XXXXXX", temporary && *temporary ? temporary : "/tmp");
    char *journal = rw_format("%s-journal", database->path), *copy = NULL;
    close_file(database);
    if (mkdtemp(folder)) {
        database->copy = rw_strdup(folder);
        copy = rw_format("%s/" RW_FLEET_FILE, folder);
    }
    struct stat before, after;
    bool sound = copy && stat(journal, &before) == 0 &&
                 copy_file(database->path, copy, "-journal") &&
                 copy_file(database->path, copy, "") && stat(journal, &after) == 0 &&
                 memcmp(&before.st_ctim, &after.st_ctim, sizeof(before.st_ctim)) == 0;
    int result = open_file(database, sound ? copy : database->path, sound);
    free(folder);
    free(journal);
    free(copy);
    return result;
}

static void remove_copy(char *folder)
{
    static const char *const files[] = {RW_FLEET_FILE, RW_FLEET_FILE "-journal", ""};
    for (size_t i = 0; folder && i < RW_COUNT_OF(files); i++) {
        char *path = rw_format("%s/%s", folder, files[i]);
        remove(path);
        free(path);
    }
    free(folder);
}

/* Returns whether there is a file to open. */
static bool find_file(struct rw_database *database, const char *state)
{
    bool reading = database->access == RW_TO_READ;
    struct stat status;
    int error = reading ? 0 : -rw_make_folders(state);
    if (!error)
        error = stat(state, &status) < 0 ? errno : S_ISDIR(status.st_mode) ? 0 : ENOTDIR;
    if (error) {
        fail(database, "cannot use the state folder %.700s: %s", state, strerror(error));
        return false;
    }
    /* SQLite would let no group write to it, whatever the umask. This needs no descriptor, whose
     * closing would drop the locks of other threads. Where it fails, open() says why. */
    if (!reading && mknod(database->path, S_IFREG | 0666, 0) < 0 && errno != EEXIST) {
        int fd = open(database->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        error = fd < 0 && errno != EEXIST ? errno : 0;
        if (fd >= 0)
            close(fd);
    }
    if (!error && stat(database->path, &status) < 0)
        error = errno;
    if (error && !(reading && error == ENOENT))
        fail_to_use(database, strerror(error));
    else if (!error && !S_ISREG(status.st_mode))
        fail_to_use(database, "it is no plain file");
    return !error && !database->failed;
}

static void check_pages(struct rw_database *database)
{
    if (database->access != RW_TO_CHECK && used_bytes(database) > SMALL_BYTES)
        return;
    if (!ask(database, "SELECT count(*) FROM pragma_quick_check(1) WHERE quick_check = 'ok'"))
        refuse(database, "is damaged", "its pages fail SQLite's check");
}

static void upgrade(struct rw_database *database, int64_t version)
{
    for (; version < VERSION; version++)
        execute(database, versions[version]);
    char *sql = rw_format("PRAGMA application_id = %d; PRAGMA user_version = %d", APPLICATION_ID,
                          (int)VERSION);
    execute(database, sql);
    free(sql);
}

static void check_contents(struct rw_database *database)
{
    int64_t application = ask(database, "PRAGMA application_id");
    int64_t version = ask(database, "PRAGMA user_version");
    bool empty = !application && !version && !ask(database, "SELECT count(*) FROM sqlite_master");
    struct stat status; /* SQLite takes a file of one byte for an empty one */
    if (empty && stat(database->path, &status) == 0 && status.st_size == 1)
        refuse(database, "is no history of rankwatch", "file is not a database");
    else if (!empty && (application != APPLICATION_ID || version < 1))
        refuse(database, "is no history of rankwatch", "it is another program's database");
    else if (version > VERSION)
        fail(database,
             "%.700s is from a newer rankwatch: its version is %lld, and this one knows up to %d. "
             "It is left as it is; use the newer rankwatch",
             database->path, (long long)version, (int)VERSION);
    check_pages(database);
    if (database->access == RW_TO_READ && empty)
        close_file(database);
    else if (database->access != RW_TO_READ &&
             (version < VERSION || database->access == RW_TO_CHECK))
        upgrade(database, version); /* for a check, it shows that the folder takes a journal */
}

void rw_database_begin(struct rw_database *database, const char *state, enum rw_access access,
                       struct rw_fleet_error *error)
{
    *database =
        (struct rw_database){.path = rw_format("%s/" RW_FLEET_FILE, state),
                             .access = access,
                             .deadline_ns = rw_monotonic_ns() + RW_FLEET_PATIENCE_S * RW_SECOND,
                             .error = error};
    if (!find_file(database, state))
        return;
    int result = open_file(database, database->path, access != RW_TO_READ);
    if (result == SQLITE_READONLY_ROLLBACK && access == RW_TO_READ)
        result = open_copy(database);
    check(database, result);
    if (!database->failed)
        check_contents(database);
}

bool rw_database_end(struct rw_database *database)
{
    if (database->handle && database->access != RW_TO_READ)
        execute(database, "COMMIT");
    close_file(database);
    remove_copy(database->copy);
    free(database->path);
    return !database->failed;
}

bool rw_fleet_prepare(const char *state, struct rw_fleet_error *error)
{
    struct rw_database database;
    rw_database_begin(&database, state, RW_TO_CHECK, error);
    return rw_database_end(&database);
}
