/* librankwatch and the agent's side of a segment, in one process. */
#include "annotation.h"
#include "capture.h"
#include "chunk.h"
#include "clients.h"
#include "environment.h"
#include "note.h"
#include "random.h"
#include "rankwatch/rankwatch.h"
#include "segment.h"
#include "unit.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static struct rw_clients clients;
static struct rw_process *process;
static struct rw_timebase timebase;
static struct rw_arena arena;
static struct rw_event decoded[RW_MAX_CHUNK_EVENTS];

static int attach(void **state)
{
    (void)state;
    char name[64];
    snprintf(name, sizeof(name), "rankwatch-test-%d", getpid());
    setenv(RW_ENV_AGENT, name, 1);
    setenv(RW_ENV_RING_EVENTS, "2048", 1);
    clients.listener = rw_handshake_listen(name);
    rw_timebase_add(&timebase, rw_anchor_now());
    if (rw_capture_start(&(struct rw_identity){.attempt = 9, .rank = 2, .world_size = 8}) < 0)
        return -1;
    rw_clients_update(&clients, false);
    process = clients.list.count ? clients.list.items[0].process : NULL;
    if (process)
        rw_process_allow_exit(process, true);
    return process ? 0 : -1;
}

static void drain(void)
{
    struct rw_anchor now = rw_anchor_now();
    rw_timebase_add(&timebase, now);
    rw_process_drain(process, &timebase, now, SIZE_MAX / 2, &arena);
}

static const Rw__Process *take(void)
{
    drain();
    return rw_process_take(process, false, &arena);
}

static uint64_t events_in(const Rw__Process *message)
{
    uint64_t count = 0;
    for (size_t i = 0; i < message->n_chunks; i++)
        count += rw_chunk_decode(message->chunks[i], decoded);
    return count;
}

static void record(uint32_t group)
{
    struct rw_ring_writer *writer = rw_writer();
    if (writer)
        rw_emit(writer, &(struct rw_event){.begin = rw_now(), .end = rw_now(), .group = group});
}

static void a_batch_has_its_events_times_and_groups(void **state)
{
    (void)state;
    uint32_t group = rw_group_define(77, "odd", (int32_t[]){1, 3, 5, 7, 0}, 5, 0);
    rw_group_define(78, "unused", (int32_t[]){0}, 1, 0);
    int64_t before_ns = rw_monotonic_ns();
    record(group);
    int64_t after_ns = rw_monotonic_ns();
    rw_group_retire(group);

    const Rw__Process *message = take();
    assert_int_equal(message->rank, 2);
    assert_int_equal(events_in(message), 1);
    assert_in_range(decoded[0].begin, before_ns - 100 * RW_US, after_ns + 100 * RW_US);
    assert_true(message->horizon_ns >= after_ns);
    assert_int_equal(message->n_groups, 1);
    assert_string_equal(message->groups[0]->name, "odd");
    assert_memory_equal(message->groups[0]->runs, ((int32_t[]){1, 4, 2, 0, 1, 0}), 24);

    take();
    record(group);
    assert_int_equal(take()->n_groups, 0);
}

static void an_open_call_holds_the_horizon_back(void **state)
{
    (void)state;
    rw_call_open(rw_writer(), &(struct rw_event){.begin = rw_now(), .op = RW_OP_BARRIER});
    int64_t opened_ns = rw_monotonic_ns();
    usleep(120000);
    const Rw__Process *message = take();
    assert_true(message->horizon_ns < opened_ns + RW_MS);
    assert_non_null(message->in_flight);
    assert_int_equal(rw_chunk_decode(message->in_flight, decoded), 1);
    assert_int_equal(decoded[0].op, RW_OP_BARRIER);

    rw_call_close(rw_writer());
    message = take();
    assert_true(message->horizon_ns > opened_ns + 100 * RW_MS);
    assert_null(message->in_flight);
}

static void events_with_impossible_times_are_counted(void **state)
{
    (void)state;
    uint64_t dropped = take()->dropped;
    rw_emit(rw_writer(), &(struct rw_event){.begin = rw_now(), .end = 1ULL << 60});
    record(RW_NO_GROUP); /* which leans on the shape of the junk */
    const Rw__Process *message = take();
    assert_int_equal(events_in(message), 0);
    assert_int_equal(message->dropped, dropped + 2);
    assert_int_equal(message->overwrites, 1);

    rw_sample_cpu_time(rw_writer(), rw_now());
    record(RW_NO_GROUP);
    assert_int_equal(events_in(take()), 1);
}

static void a_sample_has_the_cores_mean_timing_since_the_last(void **state)
{
    (void)state;
    take();
    rw_writer()->ring->core_timings = 2 * RW_ONE_TIMING + 1500;
    assert_int_equal(take()->usage->core_loop_ns, 750);
    assert_int_equal(take()->usage->core_loop_ns, 0);

    /* One that is interrupted is left out. */
    for (int i = 0; i < 100 && !rw_writer()->ring->core_timings; i++) {
        rw_writer()->sample_due = rw_writer()->timing_due = 0;
        rw_now_after_work(rw_writer());
    }
    assert_true(take()->usage->core_loop_ns > 0);
}

static const Rw__Name *name_in(const Rw__Process *message, uint32_t index)
{
    for (size_t i = 0; i < message->n_names; i++)
        if (message->names[i]->index == index)
            return message->names[i];
    fail_msg("the batch lacks name %u", index);
    abort();
}

static void annotate_a_step(void)
{
    static const float weights[] = {3, 0, -4};
    rankwatch_step_begin(4, 16, 0);
    rankwatch_begin_layer(RANKWATCH_ATTENTION, "attn", 10, 40);
    rankwatch_begin_operation("matmul", (int64_t[]){2, 3}, 2, 24, 12);
    usleep(2000);
    rankwatch_end();
    rankwatch_collective_begin(RANKWATCH_ALLREDUCE, RANKWATCH_WORLD, 8);
    usleep(2000);
    rankwatch_collective_end();
    rankwatch_end();
    rankwatch_tensor("w", RANKWATCH_PARAMETER, RANKWATCH_WORLD, weights, 3, RANKWATCH_F32);
    rankwatch_step_end();
}

static void assert_annotated(const Rw__Process *message)
{
    assert_int_equal(message->n_regions, 1);
    const Rw__Regions *regions = message->regions[0];
    assert_int_equal(regions->n_names, 2);
    const Rw__Name *inner = name_in(message, regions->names[0]);
    const Rw__Name *outer = name_in(message, regions->names[1]);
    assert_true(outer == message->names[0] && inner->parent == outer->index);
    assert_string_equal(outer->text, "attn");
    assert_int_equal(outer->parameter_bytes, 40);
    assert_string_equal(inner->type, "2x3");
    assert_int_equal(regions->flops[0], 12);
    assert_int_equal(regions->in_calls[0], 0);
    assert_in_range(regions->in_calls[1] << regions->time_shift, RW_MS,
                    (regions->durations[1] << regions->time_shift) - RW_MS);

    assert_int_equal(message->n_steps, 1);
    const Rw__Step *step = message->steps[0];
    assert_int_equal(step->tokens, 64);
    assert_in_range((regions->ends[0] + regions->ends[1]) << regions->time_shift,
                    step->end_ns - step->duration_ns, step->end_ns);

    assert_int_equal(message->n_readings, 1);
    const Rw__Reading *reading = message->readings[0];
    assert_string_equal(name_in(message, reading->name)->text, "w");
    assert_int_equal(reading->step, step->number);
    assert_int_equal(reading->flags, RW_READING_RECEIVED);
    assert_int_equal(reading->group, message->groups[0]->index);
    assert_near(reading->norm, 5, 1e-6);
}

static void each_batch_has_its_notes_and_their_names(void **state)
{
    (void)state;
    uint64_t dropped = take()->dropped;
    for (int batch = 0; batch < 2; batch++) {
        annotate_a_step();
        assert_annotated(take());
    }
    const Rw__Process *message = take();
    assert_int_equal(message->n_names + message->n_regions + message->n_readings, 0);
    assert_int_equal(message->dropped, dropped);
}

static void notes_that_find_the_ring_full_are_counted(void **state)
{
    (void)state;
    uint64_t dropped = take()->dropped;
    for (int i = 0; i < 1000; i++)
        rankwatch_scalar("loss", i);
    const Rw__Process *message = take();
    assert_in_range(message->n_readings, 100, 999);
    assert_int_equal(message->n_readings + message->dropped - dropped, 1000);
    for (size_t i = 0; i < message->n_readings; i++)
        assert_near(message->readings[i]->mean, i, 0);
}

static void notes_that_make_no_sense_are_counted(void **state)
{
    (void)state;
    uint64_t dropped = take()->dropped;
    const struct rw_region_note nameless = {0}, unknown = {.name = UINT32_MAX}, sound = {.name = 1};
    rw_note(rw_writer(), RW_NOTE_REGION, rw_now(), &nameless, sizeof(nameless));
    rw_note(rw_writer(), RW_NOTE_REGION, rw_now(), &unknown, sizeof(unknown));
    rw_note(rw_writer(), RW_NOTE_REGION, 1ULL << 60, &sound, sizeof(sound));
    rw_note(rw_writer(), 0, rw_now(), &sound, sizeof(sound));
    const Rw__Process *message = take();
    assert_int_equal(message->n_regions + message->n_names, 0);
    assert_int_equal(message->dropped, dropped + 4);
}

/* As a stray write of the job's would. */
static void an_overwritten_ring_gives_sound_batches(void **state)
{
    (void)state;
    uint64_t random = 1;
    struct rw_ring_writer *writer = rw_writer();
    for (int batch = 0; batch < 200; batch++) {
        uint64_t first = writer->head;
        for (int i = 0; i < 20; i++) {
            rankwatch_begin(RANKWATCH_LAYER, "layer");
            rankwatch_scalar("loss", 1);
            rankwatch_end();
        }
        for (int i = 0; i < 60; i++) {
            uint64_t at = first + random_bits(&random) % (writer->head - first);
            uint64_t bits = random_bits(&random);
            ((uint8_t *)&writer->records[at & writer->mask])[bits % 16] = bits >> 8;
        }
        const Rw__Process *message = take();
        for (size_t i = 0; i < message->n_readings; i++)
            name_in(message, message->readings[i]->name);
        const Rw__Regions *regions = message->n_regions ? message->regions[0] : NULL;
        for (size_t i = 0; regions && i < regions->n_names; i++) {
            name_in(message, regions->names[i]);
            assert_true(regions->in_calls[i] <= regions->durations[i]);
        }
    }
    annotate_a_step();
    assert_annotated(take());
}

enum {
    THREADS = RW_SEGMENT_RINGS + 6,
    EACH = 300
};

static pthread_barrier_t all_started;

static void *record_some(void *unused)
{
    record(RW_NO_GROUP);
    pthread_barrier_wait(&all_started);
    for (int i = 1; i < EACH; i++)
        record(RW_NO_GROUP);
    return unused;
}

static void threads_that_come_and_go_lose_nothing_uncounted(void **state)
{
    (void)state;
    uint64_t dropped = take()->dropped, events = 0;
    for (int wave = 0; wave < 3; wave++) {
        pthread_t threads[THREADS];
        pthread_barrier_init(&all_started, NULL, THREADS);
        for (int i = 0; i < THREADS; i++)
            assert_int_equal(pthread_create(&threads[i], NULL, record_some, NULL), 0);
        for (int i = 0; i < THREADS; i++) {
            drain();
            pthread_join(threads[i], NULL);
        }
        pthread_barrier_destroy(&all_started);
        uint64_t in_wave = events_in(take());
        assert_true(in_wave >= (RW_SEGMENT_RINGS - 1) * 100); /* so the rings were free again */
        events += in_wave;
    }
    assert_int_equal(events + take()->dropped - dropped, 3 * THREADS * EACH);
}

static void a_forked_child_records_nothing(void **state)
{
    (void)state;
    record(RW_NO_GROUP);
    pid_t child = fork();
    if (child == 0) {
        record(RW_NO_GROUP);
        _exit(rw_capturing() || rw_capture_wanted());
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    assert_int_equal(events_in(take()), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_has_its_events_times_and_groups),
        cmocka_unit_test(an_open_call_holds_the_horizon_back),
        cmocka_unit_test(events_with_impossible_times_are_counted),
        cmocka_unit_test(a_sample_has_the_cores_mean_timing_since_the_last),
        cmocka_unit_test(a_forked_child_records_nothing),
        cmocka_unit_test(threads_that_come_and_go_lose_nothing_uncounted),
        cmocka_unit_test(each_batch_has_its_notes_and_their_names),
        cmocka_unit_test(notes_that_find_the_ring_full_are_counted),
        cmocka_unit_test(notes_that_make_no_sense_are_counted),
        cmocka_unit_test(an_overwritten_ring_gives_sound_batches),
    };
    return cmocka_run_group_tests(tests, attach, NULL);
}
