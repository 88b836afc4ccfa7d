/* Kernels' totals on their way from the agent's abridger, through the codec, to the model. */
#include "abridger.h"
#include "codec.h"
#include "fold.h"
#include "gpu_names.h"
#include "random.h"
#include "unit.h"

#include <stdio.h>

enum {
    DEVICE = 1,
    KERNELS = 40,
    ROUNDS = 5
};

static struct way {
    struct rw_abridger abridger;
    struct rw_gpu_names names;
    struct rw_arena arena;
    uint64_t random;
    int64_t now_ns;
    uint32_t segment;
    uint32_t kernels;
} way;

static int set_up(void **state)
{
    (void)state;
    way = (struct way){.now_ns = RW_SECOND, .segment = 1, .kernels = KERNELS};
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    free(way.abridger.names.items);
    rw_gpu_names_clear(&way.names);
    rw_arena_clear(&way.arena);
    return 0;
}

static Rw__Name *name_of(uint32_t index)
{
    char text[32];
    snprintf(text, sizeof(text), "kernel %u", index);
    Rw__Name name = RW__NAME__INIT;
    name.index = index;
    name.kind = index == DEVICE ? RW_NAME_DEVICE : RW_NAME_KERNEL + index % 3;
    name.text = rw_arena_text(&way.arena, text);
    return rw_arena_copy(&way.arena, &name, sizeof(name));
}

/* Each kernel runs in two regions, and changes its shape from launch to launch. */
static Rw__Process *work(void)
{
    struct rw_fold *fold = rw_fold_create(DEVICE);
    for (uint32_t i = 0; i < ROUNDS * way.kernels; i++) {
        uint32_t name = DEVICE + 1 + i % way.kernels;
        uint32_t any = (uint32_t)random_bits(&way.random);
        struct rw_activity activity = {.begin_ns = way.now_ns + any % 5000,
                                       .bytes = name % 3 == 2 ? any : 0,
                                       .name = name,
                                       .region = i / way.kernels % 2,
                                       .stream = any % 3,
                                       .grid = {any % 2 * any, any % 2, any % 2},
                                       .block = {32 * (1 + any % 8), 1, 1},
                                       .shared_bytes = any % 4096,
                                       .registers = name,
                                       .occupancy = (float)(any % 4) / 3};
        way.now_ns = activity.end_ns =
            activity.begin_ns + (int64_t)(pow(1.5, name) * (1 + random_uniform(&way.random)));
        rw_fold_add(fold, &activity, name_of(name)->kind);
    }
    Rw__Process process = RW__PROCESS__INIT;
    process.n_devices = 1;
    process.devices = rw_arena_alloc(&way.arena, sizeof(Rw__Device *));
    process.devices[0] = rw_fold_take(fold, INT64_MAX, true, &way.arena);
    process.names = rw_arena_alloc(&way.arena, (1 + way.kernels) * sizeof(Rw__Name *));
    while (process.n_names <= way.kernels) {
        process.names[process.n_names] = name_of(DEVICE + process.n_names);
        process.n_names++;
    }
    rw_fold_destroy(fold);
    return rw_arena_copy(&way.arena, &process, sizeof(process));
}

static Rw__Process *copy_of(const Rw__Process *process)
{
    ProtobufCBinaryData packed = rw_pack(&process->base, &way.arena);
    return rw_unpack(&rw__process__descriptor, packed.data, packed.len, &way.arena);
}

static Rw__Process *sent(const Rw__Process *process, bool last)
{
    Rw__Process *copy = copy_of(process);
    rw_abridger_apply(&way.abridger, copy, way.segment, last, &way.arena);
    return copy_of(copy);
}

static Rw__Process *received(Rw__Process *process)
{
    Rw__BatchBody body = RW__BATCH_BODY__INIT;
    body.n_processes = 1;
    body.processes = &process;
    assert_true(rw_gpu_names_restore(&way.names, 1, &body, &way.arena));
    return process;
}

/* How many of the next batches have names, before one does not. */
static int count_full(void)
{
    int count = 0;
    while (count < 10 && !sent(work(), false)->devices[0]->abridged)
        count++;
    return count;
}

static void assert_same_row(const Rw__Activity *got, const Rw__Activity *want)
{
    assert_true(got->name == want->name && got->region == want->region);
    assert_true(got->count == want->count && got->bytes == want->bytes);
    assert_near(got->total_ns, want->total_ns, 1 + 3.5e-4 * (double)want->total_ns);
    assert_near(got->min_ns, want->min_ns, 0.5 + 3.5e-4 * (double)want->min_ns);
    assert_near(got->max_ns, want->max_ns, 0.5 + 3.5e-4 * (double)want->max_ns);
    assert_near(got->rated_ns, want->rated_ns, 2 + 5e-4 * (double)want->total_ns);
    assert_near(got->occupied_ns, want->occupied_ns, 2 + 7e-4 * (double)want->total_ns);
    assert_near(got->longest_begin_ns, want->longest_begin_ns, RW_MS / 2.0);
    assert_true(got->stream == want->stream && got->shared_bytes == want->shared_bytes);
    assert_true(got->registers == want->registers && got->n_grid == want->n_grid);
    if (want->n_grid)
        assert_memory_equal(got->grid, want->grid, 3 * sizeof(uint32_t));
    assert_memory_equal(got->block, want->block, 3 * sizeof(uint32_t));
}

static void assert_same_bytes(const ProtobufCMessage *got, const ProtobufCMessage *want)
{
    ProtobufCBinaryData a = rw_pack(got, &way.arena), b = rw_pack(want, &way.arena);
    assert_int_equal(a.len, b.len);
    assert_memory_equal(a.data, b.data, a.len);
}

static void an_abridged_batch_comes_back_though_one_with_names_is_lost(void **state)
{
    (void)state;
    sent(work(), false);
    received(sent(work(), false));
    const Rw__Process *original = work();
    Rw__Process *process = sent(original, false);
    const Rw__Device *got = process->devices[0], *want = original->devices[0];
    assert_true(process->n_names == 1 && got->n_activities == 0 && !got->launches);

    received(process);
    assert_int_equal(process->n_names, original->n_names);
    for (size_t i = 0; i < process->n_names; i++)
        assert_same_bytes(&process->names[i]->base, &original->names[i]->base);
    assert_int_equal(got->n_activities, 2 * KERNELS);
    for (size_t i = 0; i < got->n_activities; i++)
        assert_same_row(got->activities[i], want->activities[i]);
    assert_same_bytes(&got->launches->base, &want->launches->base);
    assert_memory_equal(got->span_computing, want->span_computing,
                        want->n_span_computing * sizeof(uint64_t));
}

static void totals_wait_for_names_that_were_lost(void **state)
{
    (void)state;
    sent(work(), false);
    sent(work(), false);
    const Rw__Process *nameless = work();
    const Rw__Device *device = received(sent(nameless, false))->devices[0];
    assert_true(device->n_activities == 0 && !device->launches);

    device = received(sent(work(), true))->devices[0];
    assert_int_equal(device->n_activities, 4 * KERNELS);
    for (size_t i = 0; i < nameless->devices[0]->n_activities; i++) {
        const Rw__Activity *want = nameless->devices[0]->activities[i];
        Rw__Activity **got = device->activities + device->n_activities / 2;
        while ((*got)->name != want->name || (*got)->region != want->region)
            assert_true(++got < device->activities + device->n_activities);
        assert_same_row(*got, want);
    }
    assert_int_equal(way.names.waiting_rows, 0);
}

static void names_come_again_for_a_new_segment_a_new_kernel_and_now_and_then(void **state)
{
    (void)state;
    assert_int_equal(count_full(), 2);
    way.segment++;
    assert_int_equal(count_full(), 2);
    way.kernels++;
    assert_int_equal(count_full(), 2);
    int full = 0;
    for (int i = 0; i < 130; i++)
        full += count_full();
    assert_int_equal(full, 2);
}

static void an_older_coordinator_gets_what_it_knows(void **state)
{
    (void)state;
    way.segment = 0;
    for (int i = 0; i < 4; i++) {
        const Rw__Process *original = work();
        assert_same_bytes(&sent(original, false)->base, &original->base);
    }
}

static void wild_columns_give_no_launch_outside_the_rows(void **state)
{
    (void)state;
    received(sent(work(), false));
    received(sent(work(), false));
    for (int trial = 0; trial < 50; trial++) {
        Rw__Process *process = sent(work(), false);
        Rw__Device *device = process->devices[0];
        Rw__Abridged *abridged = device->abridged;
        for (int i = 0; i < trial; i++) {
            int64_t wild = (int64_t)(random_bits(&way.random) >> random_bits(&way.random) % 64);
            abridged->rows[random_bits(&way.random) % abridged->n_rows] = wild;
            abridged->launches[random_bits(&way.random) % abridged->n_launches] = wild;
        }
        abridged->n_rows -= trial % 3;
        Rw__BatchBody body = RW__BATCH_BODY__INIT;
        body.n_processes = 1;
        body.processes = &process;
        rw_gpu_names_restore(&way.names, 1, &body, &way.arena);
        for (size_t i = 0; device->launches && i < device->launches->n_activities; i++)
            assert_true(device->launches->activities[i] < device->n_activities);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_abridged_batch_comes_back_though_one_with_names_is_lost),
        TEST(totals_wait_for_names_that_were_lost),
        TEST(names_come_again_for_a_new_segment_a_new_kernel_and_now_and_then),
        TEST(an_older_coordinator_gets_what_it_knows),
        TEST(wild_columns_give_no_launch_outside_the_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
