/* The history's file. */
#include "database.h"
#include "fleet_jobs.h"
#include "unit.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define WRITERS 4
#define JOBS_EACH 10
#define NOBODY 65534

static struct fleet fleet;
static struct rw_fleet_error error;
static char path[128];

static int set_up(void **state)
{
    (void)state;
    fleet_create(&fleet);
    snprintf(path, sizeof(path), "%s/" RW_FLEET_FILE, fleet.state);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    chmod(fleet.state, 0700);
    fleet_destroy(&fleet);
    return 0;
}

static void launch(void)
{
    fleet_launch(&fleet, (int[]){0, 1, 2, 3}, 4, 2, 0);
}

static bool store_as(const char *id)
{
    return rw_fleet_store(fleet.state, id, fleet.now_unix_s, fleet.next.report, &error);
}

static void execute(const char *sql)
{
    sqlite3 *handle;
    assert_int_equal(sqlite3_open(path, &handle), SQLITE_OK);
    assert_int_equal(sqlite3_exec(handle, sql, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(handle);
}

static uint64_t hash_of_file(void)
{
    FILE *file = fopen(path, "re");
    uint64_t hash = 0;
    for (int byte; file && (byte = fgetc(file)) != EOF;)
        hash = rw_mix(hash, byte);
    assert_true(file && fclose(file) == 0);
    return hash;
}

static void write_at(long offset, const char *mode, const char *text)
{
    FILE *file = fopen(path, mode);
    assert_true(file && fseek(file, offset, SEEK_SET) == 0 && fputs(text, file) >= 0);
    assert_true(file && fclose(file) == 0);
}

static void assert_refused(const char *reason)
{
    uint64_t before = hash_of_file();
    for (int use = 0; use < 3; use++) {
        error.text[0] = '\0';
        assert_false(use == 0 ? store_as("new")
                     : use == 1
                         ? rw_fleet_report(fleet.state, 60, FLEET_EPOCH_S, &fleet.told, &error)
                         : rw_fleet_prepare(fleet.state, &error));
        if (!strstr(error.text, path) || !strstr(error.text, reason))
            fail_msg("'%s' lacks '%s'", error.text, reason);
    }
    assert_int_equal(hash_of_file(), before);
    unlink(path);
}

static void an_empty_history_is_not_healthy_and_is_not_made_by_reading(void **state)
{
    (void)state;
    assert_string_equal(fleet_judge(&fleet)->verdict, "insufficient_data");
    assert_int_not_equal(access(path, F_OK), 0);
    write_at(0, "we", "");
    assert_string_equal(fleet_judge(&fleet)->verdict, "insufficient_data");
    assert_true(rw_fleet_prepare(fleet.state, &error));
    assert_string_equal(fleet_judge(&fleet)->verdict, "insufficient_data");
}

static void a_report_replaces_the_one_with_its_id(void **state)
{
    (void)state;
    launch();
    fleet_fault(&fleet, "straggler", "compute", 2);
    assert_true(store_as("it's; DROP TABLE launches") && store_as("it's; DROP TABLE launches"));
    assert_int_equal(fleet_judge(&fleet)->fleet->jobs, 1);
    fleet.next.report->n_findings = 0;
    launch();
    assert_true(store_as("it's; DROP TABLE launches"));
    assert_int_equal(fleet_judge(&fleet)->fleet->jobs, 2);
    assert_int_equal(fleet.told.report->fleet->n_losses, 0);
}

static void only_the_window_is_judged(void **state)
{
    (void)state;
    fleet_sweep(&fleet, 4, 1, "memory");
    fleet_store(&fleet);
    assert_true(rw_fleet_report(fleet.state, 3600, fleet.now_unix_s + 7200, &fleet.told, &error));
    assert_string_equal(fleet.told.report->verdict, "insufficient_data");
    assert_non_null(strstr(fleet.told.report->summary, "the latest was 2 h ago"));
}

static void a_foreign_newer_or_damaged_file_is_left_alone(void **state)
{
    (void)state;
    launch();
    write_at(0, "we", "These are somebody's notes.\n");
    assert_refused("is no history of rankwatch");
    write_at(0, "we", "\n");
    assert_refused("is no history of rankwatch");
    execute("CREATE TABLE ships(name)");
    assert_refused("another program's");
    assert_true(store_as("old"));
    execute("PRAGMA user_version = 1000");
    assert_refused("newer rankwatch: its version is 1000");
    assert_true(store_as("old"));
    assert_int_equal(truncate(path, 10000), 0);
    assert_refused("is damaged");
    assert_true(store_as("old"));
    write_at(4 * 4096L, "r+e", "noise, where a page of a table began");
    assert_refused("is damaged");
}

static void absurd_rows_do_no_harm(void **state)
{
    (void)state;
    for (int job = 0; job < 3; job++) {
        launch();
        fleet_fault(&fleet, "straggler", "compute", 2);
        fleet_store(&fleet);
    }
    execute("UPDATE launches SET ranks = -5, duration_s = 'long' WHERE launch = 1;"
            "UPDATE faults SET ranks = '0-99999999999,x', lost_rank_s = 9e999 WHERE launch = 2;"
            "UPDATE faults SET ranks = '900-999', title = x'1b5b32ff' WHERE launch = 3;"
            "UPDATE results SET ranks = '7-3', figures = '= =', setup = '' WHERE host = 'node1'");
    const Rw__Report *report = fleet_judge(&fleet);
    assert_true(report->fleet->lost_rank_hours <= report->fleet->rank_hours);
    assert_null(strchr(fleet_host(report, 1)->description, '\033'));
}

static void *write_jobs(void *number)
{
    struct rw_fleet_error own;
    for (int job = 0; job < JOBS_EACH; job++) {
        char id[32];
        snprintf(id, sizeof(id), "%d.%d", *(int *)number, job);
        if (!rw_fleet_store(fleet.state, id, fleet.now_unix_s, fleet.next.report, &own))
            return number;
    }
    return NULL;
}

static void writers_and_readers_share_a_new_history(void **state)
{
    (void)state;
    launch();
    pthread_t threads[WRITERS];
    int numbers[WRITERS];
    for (int i = 0; i < WRITERS; i++) {
        numbers[i] = i;
        assert_int_equal(pthread_create(&threads[i], NULL, write_jobs, &numbers[i]), 0);
    }
    for (int i = 0; i < WRITERS; i++) {
        const Rw__Report *report = fleet_judge(&fleet);
        assert_true(!report->fleet->jobs || fleet_host(report, 3)->jobs == report->fleet->jobs);
        void *failed;
        pthread_join(threads[i], &failed);
        assert_null(failed);
    }
    assert_int_equal(fleet_judge(&fleet)->fleet->jobs, WRITERS * JOBS_EACH);
}

/* Leaves the file changed in part, beside its journal. */
static void kill_a_writer(void)
{
    uint64_t before = hash_of_file();
    pid_t child = fork();
    if (child == 0) {
        struct rw_database database;
        rw_database_begin(&database, fleet.state, RW_TO_WRITE, &error);
        rw_database_step(&database, rw_database_prepare(&database, "DELETE FROM launches"));
        sqlite3_db_cacheflush(database.handle);
        raise(SIGKILL);
    }
    waitpid(child, NULL, 0);
    assert_int_not_equal(hash_of_file(), before);
}

/* Returns how many jobs one sees who may write neither the file nor its folder. */
static int read_as_a_guest(void)
{
    assert_true(chmod(path, 0444) == 0 && chmod(fleet.state, 0555) == 0);
    pid_t child = fork();
    if (child == 0) {
        bool guest = getuid() != 0 || (unsetenv("TMPDIR") == 0 && setuid(NOBODY) == 0);
        _exit(guest && !store_as("guest") ? (int)fleet_judge(&fleet)->fleet->jobs : 99);
    }
    int status;
    waitpid(child, &status, 0);
    assert_true(chmod(fleet.state, 0755) == 0 && chmod(path, 0644) == 0 && WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void a_killed_writer_loses_nothing_even_for_a_reader_that_cannot_write(void **state)
{
    (void)state;
    umask(022);
    launch();
    assert_true(store_as("first") && store_as("second"));
    assert_int_equal(read_as_a_guest(), 2);
    kill_a_writer();
    assert_int_equal(read_as_a_guest(), 2);
    assert_true(store_as("third"));
    kill_a_writer();
    assert_int_equal(fleet_judge(&fleet)->fleet->jobs, 3);
}

static void the_oldest_go_when_the_file_is_full(void **state)
{
    (void)state;
    const int64_t most_bytes = 64 << 10;
    for (int job = 0; job < 40; job++) {
        fleet_sweep(&fleet, 100, job == 0 ? 1 : -1, "memory");
        fleet_store(&fleet);
        struct rw_database database;
        rw_database_begin(&database, fleet.state, RW_TO_WRITE, &error);
        rw_database_trim(&database, most_bytes, "");
        assert_true(rw_database_end(&database));
    }
    struct stat status;
    assert_true(stat(path, &status) == 0 && status.st_size < 3 * most_bytes / 2);
    const Rw__Report *report = fleet_judge(&fleet);
    assert_in_range(report->fleet->sweeps, 2, 20);
    assert_int_equal(report->fleet->last_sweep_unix_s, fleet.now_unix_s);
    assert_int_equal(fleet_host(report, 1)->failed_sweeps, 0);
}

static void the_past_has_the_sweeps_that_a_host_passed_with_the_same_setup(void **state)
{
    (void)state;
    for (int i = 0; i < 20; i++) {
        fleet_sweep(&fleet, 3, i == 19 ? 1 : -1, "memory");
        fleet.next.report->hosts[1]->probes->memory_gb_s = 100 + i;
        fleet_store(&fleet);
    }
    struct rw_fleet_past *past =
        rw_fleet_past_read(fleet.state, (const char *[]){"node1", "node2", "new"},
                           (const char *[]){"usual", "other", NULL}, 3, &error);
    double values[RW_FLEET_PAST_SWEEPS];
    assert_int_equal(rw_fleet_past_values(past, "node1", "memory_gb_s", values),
                     RW_FLEET_PAST_SWEEPS);
    assert_near(values[0], 118, 0);
    assert_near(values[1], 117, 0);
    assert_int_equal(rw_fleet_past_values(past, "node1", "memory", values), 0);
    assert_int_equal(rw_fleet_past_values(past, "node2", "memory_gb_s", values), 0);
    assert_int_equal(rw_fleet_past_values(past, "new", "memory_gb_s", values), 0);
    rw_fleet_past_destroy(past);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_empty_history_is_not_healthy_and_is_not_made_by_reading),
        TEST(a_report_replaces_the_one_with_its_id),
        TEST(only_the_window_is_judged),
        TEST(a_foreign_newer_or_damaged_file_is_left_alone),
        TEST(absurd_rows_do_no_harm),
        TEST(writers_and_readers_share_a_new_history),
        TEST(a_killed_writer_loses_nothing_even_for_a_reader_that_cannot_write),
        TEST(the_oldest_go_when_the_file_is_full),
        TEST(the_past_has_the_sweeps_that_a_host_passed_with_the_same_setup),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
