/* The desk of `serve`, with no socket and no analysts, on a clock that the test puts forward. */
#include "codec.h"
#include "desk.h"
#include "folders.h"
#include "frame.h"
#include "journal_reader.h"
#include "retention.h"
#include "unit.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define DAY_S 86400

static char folder[32];
static struct rw_serve_plan plan;
static struct rw_catalog catalog;
static struct rw_desk desk;

struct agent {
    uint64_t id;
    struct rw_job_tag tag;
    uint64_t sent;
};

#define AGENT(number, ...)                                                                         \
    {                                                                                              \
        number, {.name = "job", .source = "torchrun", __VA_ARGS__}, 0                              \
    }

static char said[512];

static RW_PRINTF(1, 2) void note_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(said, sizeof(said), format, arguments);
    va_end(arguments);
}

static void start_desk(void)
{
    rw_catalog_init(&catalog);
    desk = (struct rw_desk){.plan = &plan, .catalog = &catalog};
    rw_desk_recover(&desk, &plan);
}

static void restart_desk(void)
{
    rw_desk_clear(&desk);
    rw_catalog_clear(&catalog);
    start_desk();
}

static int set_up(void **state)
{
    (void)state;
    snprintf(folder, sizeof(folder), "desk-test-XXXXXX");
    plan = (struct rw_serve_plan){.state = mkdtemp(folder),
                                  .max_jobs = 16,
                                  .job_timeout_ns = 60 * RW_SECOND,
                                  .max_age_ns = DAY_S * RW_SECOND,
                                  .max_disk_bytes = 1 << 30,
                                  .max_journal_bytes = 1 << 30,
                                  .offset_ns = 1000 * RW_SECOND,
                                  .say = note_line};
    char *jobs = rw_format("%s/jobs", folder);
    int result = rw_make_folders(jobs);
    free(jobs);
    start_desk();
    return result;
}

static int tear_down(void **state)
{
    (void)state;
    rw_desk_clear(&desk);
    rw_catalog_clear(&catalog);
    rw_tree_remove(folder);
    return 0;
}

static Rw__ToAgent last_reply;

/* Sends a batch that was made so long ago. Returns whether it was acknowledged. */
static bool send_batch(const struct agent *agent, uint64_t number, bool last, double age_s)
{
    static uint8_t body[2000];
    Rw__JobTag tag = rw_tag_message(&agent->tag);
    Rw__Batch batch = RW__BATCH__INIT;
    batch.agent = agent->id;
    batch.number = number;
    batch.last = last;
    batch.tag = &tag;
    batch.made_ns = rw_serve_now_ns(&plan) - 1 - (int64_t)(age_s * RW_SECOND);
    batch.body = (ProtobufCBinaryData){sizeof(body), body};
    Rw__ToCoordinator message = RW__TO_COORDINATOR__INIT;
    message.batch = &batch;
    message.oldest_batch = number;
    rw__to_agent__init(&last_reply);
    desk.ticked_ns = 0; /* a test that lacks a core is no stall */
    return rw_desk_answer(&desk, &(struct rw_question){&message, 0, "", NULL}, &last_reply) &&
           last_reply.acknowledged >= number;
}

/* Returns the job that took it. */
static const struct rw_entry *report(struct agent *agent, bool last)
{
    assert_true(send_batch(agent, ++agent->sent, last, 0));
    return ((struct rw_job *)rw_map_get(&desk.agents, agent->id))->entry;
}

/* Also does the keeper's part for the jobs that end. */
static void pass(double seconds)
{
    plan.offset_ns += (int64_t)(seconds * RW_SECOND);
    desk.ticked_ns = 0;
    rw_desk_tick(&desk);
    for (size_t i = 0; i < catalog.all.count; i++) {
        if (catalog.all.items[i]->phase == RW_ENDING) {
            catalog.all.items[i]->phase = RW_ENDED;
            rw_entries_remove(&catalog.active, catalog.all.items[i]);
        }
    }
}

static void count_batch(void *context, int64_t time_ns, const Rw__Frame *frame)
{
    int64_t *seen = context;
    assert_true(time_ns >= seen[1]);
    seen[0] += frame->batch != NULL;
    seen[1] = time_ns;
}

static int64_t batches_in(const struct rw_entry *entry)
{
    int64_t seen[2] = {0, 0};
    struct rw_journal_reader reader = {.frame = count_batch, .context = seen};
    char *recording = rw_job_file(folder, entry->id, RW_JOB_RECORDING);
    assert_int_equal(rw_journal_read(&reader, recording), 0);
    assert_int_equal(reader.damaged_bytes, 0);
    free(recording);
    return seen[0];
}

static void a_kill_in_the_middle_of_a_frame_counts_each_batch_once(void **state)
{
    (void)state;
    static const int cuts[] = {0, 1, 1000, 2060, 0};
    struct agent agent = AGENT(1, .launch = 1);
    for (size_t i = 0; i < RW_COUNT_OF(cuts); i++) {
        report(&agent, false);
        const struct rw_entry *entry = report(&agent, false);
        assert_int_equal(last_reply.segment, i + 1);
        char *recording = rw_job_file(folder, entry->id, RW_JOB_RECORDING);
        char *segment = rw_format(RW_SEGMENT_FORMAT, recording, (unsigned)i + 1);
        FILE *file = fopen(segment, "r");
        assert_true(file && fseek(file, 0, SEEK_END) == 0);
        assert_int_equal(truncate(segment, ftell(file) - cuts[i]), 0);
        fclose(file);
        free(segment);
        free(recording);
        plan.offset_ns -= 100 * RW_SECOND; /* a reboot, with a wrong wall clock */
        restart_desk();
        assert_true(send_batch(&agent, agent.sent - 1, false, 0));
        agent.sent -= cuts[i] != 0; /* it was never acknowledged */
        assert_int_equal(batches_in(catalog.all.items[0]), agent.sent);
    }
    assert_int_equal(catalog.all.count, 1);
}

static void a_batch_that_cannot_be_written_is_not_acknowledged(void **state)
{
    (void)state;
    struct agent agent = AGENT(1, .launch = 1);
    const struct rw_entry *entry = report(&agent, false);
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){3000, before.rlim_max});
    bool acknowledged = send_batch(&agent, 2, false, 0);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_false(acknowledged);
    assert_int_equal(desk.journal_errors, 1);
    assert_true(send_batch(&agent, 2, false, 0));
    assert_int_equal(batches_in(entry), 2);
}

static void a_key_that_comes_again_is_a_new_job_unless_it_overlaps(void **state)
{
    (void)state;
    struct agent first = AGENT(1, .launch = 1), peer = AGENT(2, .launch = 1);
    struct agent late = AGENT(3, .launch = 1), next = AGENT(4, .launch = 1);
    const struct rw_entry *job = report(&first, false);
    assert_ptr_equal(report(&peer, true), job);
    pass(10);
    report(&first, true);
    pass(2);
    assert_true(job->phase == RW_ENDED && !job->lost);
    assert_true(send_batch(&late, 1, true, 5));
    assert_int_equal(job->phase, RW_RUNNING);
    assert_ptr_not_equal(report(&next, false), job);
}

static void a_job_that_fell_silent_goes_on_when_it_calls_again(void **state)
{
    (void)state;
    struct agent cut_off = AGENT(1, .launch = 1), next = AGENT(2, .launch = 1);
    const struct rw_entry *job = report(&cut_off, false);
    pass(30);
    assert_int_equal(job->phase, RW_RUNNING);
    pass(31);
    assert_true(job->phase == RW_ENDED && job->lost);
    assert_ptr_not_equal(report(&next, false), job);
    assert_true(send_batch(&cut_off, 1, false, 61));
    assert_ptr_equal(report(&cut_off, false), job);
    assert_int_equal(batches_in(job), 2);
}

static void a_restart_or_a_requeue_is_the_same_job(void **state)
{
    (void)state;
    struct agent first = AGENT(1, .family = 9, .launch = 1, .launcher = 5);
    struct agent proven = AGENT(2, .family = 9, .launch = 2, .launcher = 5, .restarts = 1);
    struct agent other = AGENT(3, .family = 9, .launch = 2, .launcher = 6, .restarts = 2);
    const struct rw_entry *job = report(&first, true);
    pass(20);
    assert_ptr_equal(report(&proven, true), job);
    pass(20);
    assert_ptr_not_equal(report(&other, true), job);

    struct agent queued = AGENT(4, .family = 8, .launch = 3);
    struct agent stale = AGENT(5, .family = 8, .launch = 4, .restarts = 1);
    struct agent requeued = AGENT(6, .family = 8, .launch = 7, .requeues = 1);
    job = report(&queued, true);
    pass(DAY_S);
    assert_ptr_equal(report(&requeued, true), job);
    pass(DAY_S);
    assert_ptr_not_equal(report(&stale, true), job);
}

static void a_host_that_joins_an_elastic_job_waits_to_be_introduced(void **state)
{
    (void)state;
    struct agent old = AGENT(1, .family = 9, .launch = 1, .launcher = 5, .elastic = true);
    struct agent joiner = AGENT(2, .family = 9, .launch = 2, .launcher = 6, .elastic = true);
    struct agent stranger = AGENT(3, .family = 9, .launch = 3, .launcher = 7, .elastic = true);
    const struct rw_entry *job = report(&old, false);
    assert_false(send_batch(&joiner, 1, false, 0));
    old.tag.launch = 2;
    report(&old, false);
    assert_ptr_equal(report(&joiner, false), job);
    assert_true(send_batch(&stranger, 1, false, 2));
    assert_int_equal(catalog.all.count, 2);
}

static void every_name_gets_a_folder_of_its_own_up_to_the_limit(void **state)
{
    (void)state;
    static const char *const names[] = {"../x", "..",  ".",     "/etc/x", "",    "-rf",
                                        "a\n",  "a\t", "a\xff", "a\xfe",  "a b", NULL};
    plan.max_jobs = RW_COUNT_OF(names);
    for (size_t i = 0; i < RW_COUNT_OF(names); i++) {
        struct agent agent = AGENT(1 + i, .launch = 1 + i);
        memset(agent.tag.name, 'x', RW_MAX_TEXT_BYTES);
        if (names[i])
            snprintf(agent.tag.name, sizeof(agent.tag.name), "%s", names[i]);
        const char *id = report(&agent, false)->id;
        assert_true(rw_is_job_id(id) && !strchr(".-", *id) && !strchr(id, '/') &&
                    !strstr(id, ".."));
    }
    struct agent surplus = AGENT(99, .launch = 99), peer = AGENT(98, .launch = 1);
    assert_false(send_batch(&surplus, 1, false, 0));
    assert_true(send_batch(&peer, 1, false, 0));
    restart_desk();
    assert_int_equal(desk.jobs.count, RW_COUNT_OF(names));
}

static void only_jobs_that_have_ended_are_deleted_and_the_oldest_first(void **state)
{
    (void)state;
    struct agent running = AGENT(1, .launch = 1);
    const struct rw_entry *kept = report(&running, false);
    for (uint64_t i = 2; i <= 3; i++)
        report(&(struct agent)AGENT(i, .launch = i), true);
    pass(2);
    catalog.all.items[2]->ended_unix_s -= 10;
    char *oldest = rw_job_folder(folder, catalog.all.items[2]->id);
    rw_retention_sweep(&plan, &catalog, time(NULL));
    assert_int_equal(catalog.all.count, 3);
    plan.max_disk_bytes = catalog.bytes - 1;
    rw_retention_sweep(&plan, &catalog, time(NULL));
    assert_true(catalog.all.count == 2 && access(oldest, F_OK) < 0);
    assert_true(strstr(said, strrchr(oldest, '/') + 1) && strstr(said, "--max-disk"));
    free(oldest);
    rw_retention_sweep(&plan, &catalog, time(NULL) + 2L * DAY_S);
    assert_true(catalog.all.count == 1 && catalog.all.items[0] == kept);
    assert_non_null(strstr(said, "--max-age"));

    plan.max_disk_bytes = 100000;
    for (int i = 0; i < 200; i++) {
        report(&running, false);
        catalog.all.items[0]->unread = UINT32_MAX;
        pass(0);
    }
    assert_in_range(kept->bytes, 50000, 100000);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_kill_in_the_middle_of_a_frame_counts_each_batch_once),
        TEST(a_batch_that_cannot_be_written_is_not_acknowledged),
        TEST(a_key_that_comes_again_is_a_new_job_unless_it_overlaps),
        TEST(a_job_that_fell_silent_goes_on_when_it_calls_again),
        TEST(a_restart_or_a_requeue_is_the_same_job),
        TEST(a_host_that_joins_an_elastic_job_waits_to_be_introduced),
        TEST(every_name_gets_a_folder_of_its_own_up_to_the_limit),
        TEST(only_jobs_that_have_ended_are_deleted_and_the_oldest_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
