#include "codec.h"
#include "frame.h"
#include "journal_reader.h"
#include "journal_writer.h"
#include "recording.h"
#include "unit.h"

#include <errno.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define FRAMES 8

struct fixture {
    char folder[64];
    char *recording;
    char *segment; /* the first */
    uint8_t bytes[4096];
    size_t length;
    uint64_t seen; /* a bit for each of the first batch numbers */
    uint64_t newest;
};

static int make_folder(void **state)
{
    struct fixture *fixture = *state = rw_calloc(1, sizeof(*fixture));
    snprintf(fixture->folder, sizeof(fixture->folder), "journal-test-XXXXXX");
    if (!mkdtemp(fixture->folder) || rw_recording_create(fixture->folder, &fixture->recording) < 0)
        return -1;
    fixture->segment = rw_format(RW_SEGMENT_FORMAT, fixture->recording, 1);
    return 0;
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status;
    (void)type;
    (void)walk;
    return remove(path);
}

static int remove_folder(void **state)
{
    struct fixture *fixture = *state;
    int result = nftw(fixture->folder, remove_one, 8, FTW_DEPTH | FTW_PHYS);
    free(fixture->recording);
    free(fixture->segment);
    free(fixture);
    return result;
}

/* Returns whether the journal is partial afterwards. */
static bool write_batches(struct fixture *fixture, int count, size_t bytes, uint64_t cap)
{
    static uint8_t body[4096] = RW_FRAME_MAGIC; /* which a search must not fall for */
    struct rw_journal_writer *writer = rw_journal_writer_create(
        fixture->recording, &(Rw__SegmentStart)RW__SEGMENT_START__INIT, cap);
    for (int number = 0; number < count; number++) {
        struct rw_arena arena = {0};
        Rw__Batch batch = RW__BATCH__INIT;
        batch.number = number;
        batch.body = (ProtobufCBinaryData){bytes, body};
        Rw__Frame frame = RW__FRAME__INIT;
        frame.batch = &batch;
        assert_int_equal(rw_journal_append(writer, 1000 + number, rw_pack(&frame.base, &arena)), 0);
        rw_arena_clear(&arena);
    }
    bool partial = rw_journal_partial(writer);
    rw_journal_writer_destroy(writer);
    return partial;
}

static void note(void *context, int64_t time_ns, const Rw__Frame *frame)
{
    struct fixture *fixture = context;
    if (!frame->batch)
        return;
    assert_int_equal(time_ns, 1000 + frame->batch->number);
    fixture->newest = frame->batch->number;
    fixture->seen |= frame->batch->number < 64 ? 1ULL << frame->batch->number : 0;
}

static struct rw_journal_reader read_back(struct fixture *fixture, int expected)
{
    struct rw_journal_reader reader = {.frame = note, .context = fixture};
    fixture->seen = 0;
    assert_int_equal(rw_journal_read(&reader, fixture->recording), expected);
    free(reader.failed_path);
    return reader;
}

static void write_small_journal(struct fixture *fixture)
{
    assert_false(write_batches(fixture, FRAMES, 20, 1 << 20));
    FILE *file = fopen(fixture->segment, "r");
    assert_non_null(file);
    fixture->length = fread(fixture->bytes, 1, sizeof(fixture->bytes), file);
    fclose(file);
    assert_int_equal(read_back(fixture, 0).damaged_bytes, 0);
    assert_int_equal(fixture->seen, (1 << FRAMES) - 1);
}

static void overwrite(const struct fixture *fixture, size_t length)
{
    remove(fixture->segment);
    FILE *file = fopen(fixture->segment, "w");
    assert_non_null(file);
    assert_int_equal(fwrite(fixture->bytes, 1, length, file), length);
    fclose(file);
}

static void any_changed_byte_costs_one_frame(void **state)
{
    struct fixture *fixture = *state;
    write_small_journal(fixture);
    for (size_t at = 0; at < fixture->length; at++) {
        fixture->bytes[at] ^= 0x10;
        overwrite(fixture, fixture->length);
        fixture->bytes[at] ^= 0x10;
        struct rw_journal_reader reader = read_back(fixture, 0);
        assert_int_equal(reader.frames, FRAMES); /* of one more, with the segment's first */
        assert_in_range(reader.damaged_bytes, RW_FRAME_HEADER_BYTES, 100);
    }
}

static void a_cut_keeps_every_whole_frame(void **state)
{
    struct fixture *fixture = *state;
    write_small_journal(fixture);
    uint64_t frames = 0;
    for (size_t length = 1; length <= fixture->length; length++) {
        overwrite(fixture, length);
        struct rw_journal_reader reader = read_back(fixture, 0);
        frames += reader.damaged_bytes == 0;
        assert_int_equal(reader.frames, frames);
    }
    assert_int_equal(frames, FRAMES + 1);
}

static void a_newer_format_is_refused(void **state)
{
    struct fixture *fixture = *state;
    rw_frame_header(fixture->bytes,
                    &(struct rw_frame){RW_JOURNAL_VERSION + 1, 0, fixture->bytes, 0});
    overwrite(fixture, RW_FRAME_HEADER_BYTES);
    assert_int_equal(read_back(fixture, -EPROTO).newer_version, RW_JOURNAL_VERSION + 1);
}

static void the_cap_drops_the_oldest_segments(void **state)
{
    struct fixture *fixture = *state;
    assert_true(write_batches(fixture, 1000, 1000, RW_MIN_JOURNAL_CAP));
    struct rw_journal_reader reader = read_back(fixture, 0);
    assert_int_equal(fixture->seen, 0);
    assert_int_equal(fixture->newest, 999);
    assert_true(reader.missing_segments > 0);

    struct rw_numbers segments = rw_recording_segments(fixture->recording);
    uint64_t total = 0;
    for (size_t i = 0; i < segments.count; i++) {
        char *path = rw_format(RW_SEGMENT_FORMAT, fixture->recording, segments.items[i]);
        struct stat status;
        assert_int_equal(stat(path, &status), 0);
        total += status.st_size;
        free(path);
    }
    free(segments.items);
    assert_in_range(total, RW_MIN_JOURNAL_CAP / 2, RW_MIN_JOURNAL_CAP);
}

static void a_new_recording_leaves_the_old_one(void **state)
{
    struct fixture *fixture = *state;
    assert_null(rw_recording_find(fixture->folder));
    write_small_journal(fixture);
    char *second, *found;
    assert_int_equal(rw_recording_create(fixture->folder, &second), 0);
    assert_string_not_equal(second, fixture->recording);
    assert_string_equal(found = rw_recording_find(fixture->folder), fixture->recording);
    free(found);
    free(second);
}

static void ignore_frame(void *context, int64_t time_ns, const Rw__Frame *frame)
{
    (void)context;
    (void)time_ns;
    (void)frame;
}

static void half_a_frame_is_damage_only_once_the_writer_has_gone(void **state)
{
    struct fixture *fixture = *state;
    struct rw_journal_writer *writer = rw_journal_writer_create(
        fixture->recording, &(Rw__SegmentStart)RW__SEGMENT_START__INIT, 1 << 20);
    assert_int_equal(rw_journal_append(writer, 1, (ProtobufCBinaryData){0, fixture->bytes}), 0);
    FILE *segment = fopen(fixture->segment, "ae");
    fputs(RW_FRAME_MAGIC "half", segment);
    fclose(segment);
    for (int gone = 0; gone < 2; gone++) {
        struct rw_journal_reader reader = {.frame = ignore_frame};
        assert_int_equal(rw_journal_read(&reader, fixture->recording), 0);
        assert_int_equal(reader.frames, 2);
        assert_int_equal(reader.damaged_bytes, 8 * gone);
        assert_int_equal(reader.growing, !gone);
        assert_int_equal(rw_journal_has_writer(fixture->recording), !gone);
        rw_journal_writer_destroy(writer);
        writer = NULL;
    }
}

static void a_segment_that_began_on_a_full_disk_still_has_its_start(void **state)
{
    struct fixture *fixture = *state;
    Rw__SegmentStart start = RW__SEGMENT_START__INIT;
    Rw__Frame tick = RW__FRAME__INIT;
    struct rw_journal_writer *writer =
        rw_journal_writer_create(fixture->recording, &start, 1 << 20);
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, before.rlim_max});
    int result = rw_journal_record(writer, 1, &tick);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_int_equal(result, -EFBIG);
    assert_int_equal(rw_journal_record(writer, 2, &tick), 0);
    rw_journal_writer_destroy(writer);
    assert_int_equal(read_back(fixture, 0).frames, 2);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_folder, remove_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(any_changed_byte_costs_one_frame),
        TEST(a_cut_keeps_every_whole_frame),
        TEST(a_newer_format_is_refused),
        TEST(the_cap_drops_the_oldest_segments),
        TEST(a_new_recording_leaves_the_old_one),
        TEST(half_a_frame_is_damage_only_once_the_writer_has_gone),
        TEST(a_segment_that_began_on_a_full_disk_still_has_its_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
