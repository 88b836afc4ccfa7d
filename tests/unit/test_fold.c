#include "codec.h"
#include "fold.h"
#include "random.h"
#include "unit.h"

#define START_NS RW_SECOND

static void add(struct rw_fold *fold, enum rw_name_kind kind, int64_t begin_us, int64_t us)
{
    rw_fold_add(fold,
                &(struct rw_activity){.begin_ns = START_NS + begin_us * RW_US,
                                      .end_ns = START_NS + (begin_us + us) * RW_US,
                                      .name = kind,
                                      .grid = {(uint32_t)us, 1, 1},
                                      .occupancy = us > 10 ? 0.5F : 0},
                kind);
}

enum {
    BUSY,
    COMPUTING,
    COLLECTIVE,
    OVERLAP,
    SUMS
};

static void add_spans(const Rw__Device *device, uint64_t sums[SUMS])
{
    for (size_t i = 0; i < device->n_span_lengths; i++) {
        uint64_t ns = device->span_lengths[i] / 2, collective = device->span_lengths[i] & 1;
        sums[BUSY] += ns - device->span_idle[i];
        sums[COMPUTING] += device->span_computing[i];
        sums[COLLECTIVE] += collective * ns;
        sums[OVERLAP] += collective * device->span_computing[i];
    }
}

static void spans_are_the_unions_in_any_order_and_any_batches(void **state)
{
    (void)state;
    enum {
        BATCHES = 5,
        BATCH_US = 8000,
        LONGEST_US = 900
    };
    for (uint64_t seed = 1; seed <= 20; seed++) {
        uint64_t random = seed << 32, expected[SUMS] = {0}, found[SUMS] = {0};
        static unsigned char kinds[BATCHES * BATCH_US + LONGEST_US];
        memset(kinds, 0, sizeof(kinds));
        struct rw_arena arena = {0};
        struct rw_fold *fold = rw_fold_create(1);
        for (int batch = 0; batch < BATCHES; batch++) {
            for (int i = 0; i < 30; i++) {
                int64_t begin = batch * BATCH_US + (int64_t)(random_bits(&random) % BATCH_US);
                int64_t us = (int64_t)(random_bits(&random) % (i % 3 ? 40 : LONGEST_US));
                unsigned kind = random_bits(&random) % 4;
                add(fold, RW_NAME_KERNEL + kind, begin, us);
                for (int64_t at = begin; at < begin + us; at++)
                    kinds[at] |= 1 << kind;
            }
            int64_t until_ns =
                batch + 1 < BATCHES ? START_NS + batch * BATCH_US * RW_US : INT64_MAX;
            const Rw__Device *device = rw_fold_take(fold, until_ns, false, &arena);
            assert_int_equal(device->late_ns, 0);
            add_spans(device, found);
        }
        for (size_t at = 0; at < sizeof(kinds); at++) {
            expected[BUSY] += RW_US * (kinds[at] != 0);
            expected[COMPUTING] += RW_US * (kinds[at] & 1);
            expected[COLLECTIVE] += RW_US * (kinds[at] >> 1 & 1);
            expected[OVERLAP] += RW_US * ((kinds[at] & 3) == 3);
        }
        assert_memory_equal(found, expected, sizeof(found));
        rw_fold_destroy(fold);
        rw_arena_clear(&arena);
    }
}

static void totals_keep_the_longest_launch_and_count_late_ones(void **state)
{
    (void)state;
    struct rw_arena arena = {0};
    struct rw_fold *fold = rw_fold_create(1);
    add(fold, RW_NAME_KERNEL, 0, 4);
    add(fold, RW_NAME_KERNEL, 100, 60);
    assert_int_equal(rw_fold_take(fold, START_NS + RW_MS, false, &arena)->n_activities, 0);
    add(fold, RW_NAME_KERNEL, 500, 20);
    const Rw__Device *device = rw_fold_take(fold, INT64_MAX, true, &arena);
    assert_int_equal(device->late_ns, 20 * RW_US);
    assert_int_equal(device->n_activities, 1);
    const Rw__Activity *row = device->activities[0];
    const uint64_t found[] = {row->count,   row->total_ns, row->min_ns,     row->max_ns,
                              row->grid[0], row->rated_ns, row->occupied_ns};
    const uint64_t expected[] = {3, 84000, 4000, 60000, 60, 80000, 40000};
    assert_memory_equal(found, expected, sizeof(found));
    rw_fold_destroy(fold);
    rw_arena_clear(&arena);
}

static void only_many_tiny_kernels_in_a_row_are_a_run(void **state)
{
    (void)state;
    struct rw_arena arena = {0};
    struct rw_fold *fold = rw_fold_create(1);
    for (int i = 0; i < 10; i++)
        add(fold, RW_NAME_KERNEL, 10 * i, 3);
    for (int i = 0; i < 40; i++) /* each fifth is long */
        add(fold, RW_NAME_KERNEL, 1000 + 50 * i, i % 5 ? 3 : 50);
    const Rw__Device *device = rw_fold_take(fold, INT64_MAX, true, &arena);
    assert_int_equal(device->tiny_runs, 1);
    assert_int_equal(device->tiny_kernels, 10);
    assert_int_equal(device->tiny_ns, 93 * RW_US);
    assert_int_equal(device->short_gaps, 9 + 31);
    rw_fold_destroy(fold);
    rw_arena_clear(&arena);
}

static void launches_come_back_in_order_with_their_streams(void **state)
{
    (void)state;
    struct rw_arena arena = {0};
    struct rw_fold *fold = rw_fold_create(1);
    for (uint32_t i = 3; i-- > 0;) /* they overlap */
        rw_fold_add(fold,
                    &(struct rw_activity){.begin_ns = START_NS + 1600 * i,
                                          .end_ns = START_NS + 1600 * i + 3200,
                                          .name = 5 + i % 2,
                                          .stream = 7 + i},
                    RW_NAME_KERNEL);
    assert_null(rw_fold_take(fold, INT64_MAX, false, &arena)->launches);
    const Rw__Device *device = rw_fold_take(fold, INT64_MAX, true, &arena);
    struct rw_launch_cursor launch = {0};
    for (uint32_t i = 0; i < 3; i++) {
        assert_true(rw_launches_next(device, &launch));
        assert_int_equal(launch.begin_ns, START_NS + 1600 * i);
        assert_int_equal(launch.end_ns - launch.begin_ns, 3200);
        assert_int_equal(launch.activity->name, 5 + i % 2);
        assert_int_equal(launch.stream, 7 + i);
    }
    assert_false(rw_launches_next(device, &launch));

    device->launches->activities[0] = 2;
    assert_false(rw_launches_next(device, &(struct rw_launch_cursor){0}));
    device->launches->activities[0] = 0;
    device->launches->gaps[0] = -1;
    assert_false(rw_launches_next(device, &(struct rw_launch_cursor){0}));
    rw_fold_destroy(fold);
    rw_arena_clear(&arena);
}

struct kept {
    uint64_t launches;
    uint64_t moments; /* stands for their times on the shared clock */
    size_t bytes;
};

/* A kernel each millisecond for 256 s, of 200 names in no order, on a host with this clock. */
static struct kept sample_on(int64_t host_ns)
{
    struct kept kept = {0};
    struct rw_fold *fold = rw_fold_create(1);
    rw_fold_sample(fold, -host_ns);
    uint64_t random = 0;
    for (int64_t ms = 1; ms <= 256000; ms++) {
        int64_t begin_ns = host_ns + ms * RW_MS + (int64_t)(random_bits(&random) % 30000);
        rw_fold_add(
            fold,
            &(struct rw_activity){.begin_ns = begin_ns,
                                  .end_ns = begin_ns + 760000 + random_bits(&random) % 200000,
                                  .name = 1 + random_bits(&random) % 200,
                                  .stream = 7},
            RW_NAME_KERNEL);
        if (ms % 2000)
            continue;
        struct rw_arena arena = {0};
        const Rw__Device *device = rw_fold_take(fold, INT64_MAX, true, &arena);
        for (struct rw_launch_cursor launch = {0}; rw_launches_next(device, &launch);) {
            kept.launches++;
            kept.moments += rw_mix(0, (launch.begin_ns - host_ns) / RW_MS);
        }
        kept.bytes += device->launches ? rw_pack(&device->launches->base, &arena).len : 0;
        rw_arena_clear(&arena);
    }
    rw_fold_destroy(fold);
    return kept;
}

static void hosts_keep_the_same_small_sample(void **state)
{
    (void)state;
    struct kept first = sample_on(START_NS), second = sample_on(77777 * RW_MS);
    assert_int_equal(first.moments, second.moments);
    /* The first 4,096; a long stretch, and the short ones outside it. */
    assert_int_equal(first.launches, 4096 + 2000 + 14 * 125 + 1);
    double later_bytes = (double)first.bytes * (1 - 4096.0 / (double)first.launches);
    assert_true(later_bytes / (256000 / 10000.0) < 2500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spans_are_the_unions_in_any_order_and_any_batches),
        cmocka_unit_test(totals_keep_the_longest_launch_and_count_late_ones),
        cmocka_unit_test(only_many_tiny_kernels_in_a_row_are_a_run),
        cmocka_unit_test(launches_come_back_in_order_with_their_streams),
        cmocka_unit_test(hosts_keep_the_same_small_sample),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
