#include "random.h"
#include "ring_events.h"
#include "timebase.h"
#include "unit.h"

#include <pthread.h>
#include <sched.h>

#define CAPACITY 64
#define EVENTS 200000

static struct rw_ring ring;
static struct rw_record slots[CAPACITY];
static struct rw_ring_writer writer;
static struct rw_ring_reader reader;
static _Atomic bool written;

static int empty_ring(void **state)
{
    (void)state;
    memset(&ring, 0, sizeof(ring));
    writer = (struct rw_ring_writer){.ring = &ring, .records = slots, .mask = CAPACITY - 1};
    reader = (struct rw_ring_reader){.ring = &ring, .records = slots, .mask = CAPACITY - 1};
    return 0;
}

static void record(uint64_t number)
{
    struct rw_event event = {
        .begin = number, .end = number, .bytes = number / 5, .seq = (uint32_t)number};
    rw_call_open(&writer, &event);
    rw_emit(&writer, &event);
    rw_call_close(&writer);
}

static void *write_all(void *unused)
{
    for (uint64_t number = 1; number <= EVENTS; number++) {
        record(number);
        if (number % 100 == 0)
            sched_yield();
    }
    written = true;
    return unused;
}

static void every_event_is_read_once_or_counted(void **state)
{
    (void)state;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, write_all, NULL), 0);
    uint64_t read = 0, last = 0, wrong = 0;
    for (bool final = false; !final; sched_yield()) {
        final = written;
        struct rw_event block[10], open;
        wrong += rw_ring_in_flight(&reader, &open) && open.bytes != open.begin / 5;
        wrong += !rw_ring_look(&reader);
        for (size_t count; (count = read_events(&reader, block, RW_COUNT_OF(block)));
             read += count) {
            for (size_t i = 0; i < count; i++) {
                wrong += block[i].begin <= last || block[i].bytes != block[i].begin / 5 ||
                         block[i].seq != block[i].begin;
                last = block[i].begin;
            }
        }
    }
    pthread_join(thread, NULL);
    assert_int_equal(wrong, 0);
    assert_true(read >= CAPACITY / RW_NEW_SHAPE_RECORDS);
    assert_int_equal(read + ring.dropped, EVENTS);
}

static void events_come_out_as_they_went_in(void **state)
{
    (void)state;
    uint64_t random = 1;
    uint32_t seq = 0;
    for (int round = 0; round < 100000; round++) {
        uint64_t bits = random_bits(&random), begin = random_bits(&random);
        seq += bits % 16 ? 1 : (uint32_t)(bits >> (32 + bits / 16 % 32));
        struct rw_event read, event = {.begin = begin,
                                       .end = begin + (random_bits(&random) >> (20 + bits % 41)),
                                       .posted = bits % 7 ? 0 : begin - 5,
                                       .bytes = bits >> 8 & 3,
                                       .group = bits >> 10 & 1,
                                       .seq = seq,
                                       .peer = (int32_t)(bits >> 11 & 1) - 1,
                                       .tag = (int32_t)(bits >> 12 & 1),
                                       .name = bits >> 13 & 1,
                                       .flags = bits >> 14 & 1,
                                       .kind = bits >> 15 & 1};
        rw_emit(&writer, &event);
        assert_true(rw_ring_look(&reader));
        assert_int_equal(read_events(&reader, &read, 1), 1);
        assert_memory_equal(&read, &event, sizeof(event));
    }
}

static void a_full_ring_keeps_the_old_and_recovers(void **state)
{
    (void)state;
    struct rw_event block[CAPACITY];
    for (uint64_t number = 1; number <= CAPACITY; number++)
        record(number);
    assert_true(rw_ring_look(&reader));
    size_t kept = read_events(&reader, block, RW_COUNT_OF(block));
    assert_in_range(kept, CAPACITY / 2, CAPACITY - 1);
    assert_int_equal(kept + ring.dropped, CAPACITY);
    assert_int_equal(block[kept - 1].begin, kept);
    record(1000);
    assert_true(rw_ring_look(&reader));
    assert_int_equal(read_events(&reader, block, RW_COUNT_OF(block)), 1);
    assert_int_equal(block[0].begin, 1000);
}

static void an_impossible_head_reads_nothing(void **state)
{
    (void)state;
    static const uint64_t heads[] = {CAPACITY + 1, UINT64_MAX, 1ULL << 40};
    for (size_t i = 0; i < RW_COUNT_OF(heads); i++) {
        struct rw_event event;
        ring.head = heads[i];
        assert_false(rw_ring_look(&reader));
        assert_int_equal(read_events(&reader, &event, 1), 0);
    }
}

static void reading_goes_on_after_junk_in_the_head_and_tail(void **state)
{
    (void)state;
    struct rw_event events[4];
    rw_emit(&writer, &(struct rw_event){.begin = 1, .end = 2, .kind = RW_KIND_CALL});
    ring.head = ring.tail = 0x5555555555555555;
    assert_false(rw_ring_look(&reader));
    assert_true(rw_ring_look(&reader)); /* it is no news */
    assert_int_equal(ring.tail, 0);
    rw_emit(&writer, &(struct rw_event){.begin = 3, .end = 4, .kind = RW_KIND_CALL});
    assert_true(rw_ring_look(&reader));
    assert_int_equal(read_events(&reader, events, RW_COUNT_OF(events)), 2);
}

static void ticks_follow_a_tsc_that_is_set_back(void **state)
{
    (void)state;
    static struct rw_timebase timebase;
    for (int64_t second = 1; second <= 20; second++)
        rw_timebase_add(&timebase,
                        (struct rw_anchor){2 * (second % 15) * RW_SECOND, second * RW_SECOND});
    assert_near(rw_timebase_ns(&timebase, 6 * RW_SECOND), 18 * RW_SECOND, 2);
}

static void ticks_follow_a_clock_that_changes_rate(void **state)
{
    (void)state;
    static struct rw_timebase timebase;
    /* 2 ticks a nanosecond for 1,500 s, then 500 ppm fewer nanoseconds. */
    const uint64_t bend = 3000ULL * RW_SECOND;
    for (uint64_t ticks = RW_SECOND; ticks <= bend + 20 * RW_SECOND; ticks += 250 * RW_MS) {
        int64_t ns = (int64_t)(ticks / 2 - (ticks > bend ? (ticks - bend) / 4000 : 0));
        rw_timebase_add(&timebase, (struct rw_anchor){ticks, ns});
    }
    assert_near(rw_timebase_ns(&timebase, bend - 100 * RW_SECOND), 1450 * RW_SECOND, 2);
    assert_near(rw_timebase_ns(&timebase, bend + 8 * RW_SECOND), 1504 * RW_SECOND - 2 * RW_MS, 2);
    assert_near(rw_timebase_ns(&timebase, 10 * RW_SECOND), 5 * RW_SECOND, 2);
    assert_int_equal(rw_timebase_ns(&timebase, UINT64_MAX / 2), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(every_event_is_read_once_or_counted, empty_ring),
        cmocka_unit_test_setup(events_come_out_as_they_went_in, empty_ring),
        cmocka_unit_test_setup(a_full_ring_keeps_the_old_and_recovers, empty_ring),
        cmocka_unit_test_setup(an_impossible_head_reads_nothing, empty_ring),
        cmocka_unit_test_setup(reading_goes_on_after_junk_in_the_head_and_tail, empty_ring),
        cmocka_unit_test(ticks_follow_a_tsc_that_is_set_back),
        cmocka_unit_test(ticks_follow_a_clock_that_changes_rate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
