/* An agent's link and the coordinator's server, over loopback. */
#include "link.h"
#include "server.h"
#include "unit.h"

#include <stdio.h>
#include <unistd.h>

#define BATCHES 40

struct bench {
    struct rw_server_config config;
    struct rw_server *server;
    char job[32];
    char address[64];
    uint64_t stored[2 * BATCHES];
    size_t stored_count;
    size_t probes;
};

static void store(void *context, const Rw__Batch *batch)
{
    struct bench *bench = context;
    if (bench->stored_count < RW_COUNT_OF(bench->stored))
        bench->stored[bench->stored_count++] = batch->number;
    bench->probes += batch->n_probes;
}

static int start_server(void **state)
{
    struct bench *bench = *state = rw_calloc(1, sizeof(*bench));
    snprintf(bench->job, sizeof(bench->job), "test-%d", getpid());
    bench->config = (struct rw_server_config){
        .job = bench->job, .address = "127.0.0.1", .store = store, .context = bench};
    if (rw_key_generate(&bench->config.key, bench->config.secret) < 0 ||
        rw_server_create(&bench->config, &bench->server) < 0)
        return -1;
    bench->config.port = rw_server_port(bench->server);
    snprintf(bench->address, sizeof(bench->address), "127.0.0.1:%d", bench->config.port);
    return 0;
}

static int stop_server(void **state)
{
    struct bench *bench = *state;
    rw_server_destroy(bench->server);
    free(bench);
    return 0;
}

static void publish(struct rw_link *link, int count, bool last)
{
    for (int i = 1; i <= count; i++) {
        struct rw_arena arena = {0};
        rw_link_publish(link, &(Rw__BatchBody)RW__BATCH_BODY__INIT, last && i == count, &arena);
        rw_arena_clear(&arena);
    }
}

/* Runs both ends until `number` is acknowledged or the time is up. */
static void exchange(struct bench *bench, struct rw_link *link, uint64_t number, int64_t limit_ns)
{
    int64_t deadline_ns = rw_monotonic_ns() + limit_ns;
    while (rw_link_acknowledged(link) < number && rw_monotonic_ns() < deadline_ns) {
        rw_link_wait(link, rw_monotonic_ns() + RW_MS, -1);
        rw_server_poll(bench->server, 1, -1);
    }
}

static void assert_stored_in_order(const struct bench *bench, size_t count)
{
    assert_int_equal(bench->stored_count, count);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(bench->stored[i], i + 1);
}

static void batches_made_before_the_link_is_up_arrive_once(void **state)
{
    struct bench *bench = *state;
    char text[RW_KEY_TEXT_BYTES];
    struct rw_key key;
    rw_key_format(&bench->config.key, text);
    assert_int_equal(rw_key_parse(&key, text), 0);
    struct rw_link *link = rw_link_create(bench->address, "elsewhere", &key);
    publish(link, BATCHES, false);
    exchange(bench, link, BATCHES, 30 * RW_SECOND);
    assert_int_equal(rw_server_open_agents(bench->server), 1);
    assert_true(bench->probes > 0);

    publish(link, 1, true);
    exchange(bench, link, BATCHES + 1, 30 * RW_SECOND);
    assert_stored_in_order(bench, BATCHES + 1);
    assert_int_equal(rw_server_open_agents(bench->server), 0);
    rw_link_destroy(link);
}

static void batches_lost_with_a_connection_are_sent_again(void **state)
{
    struct bench *bench = *state;
    struct rw_link *link = rw_link_create(bench->address, "elsewhere", &bench->config.key);
    publish(link, 5, false);
    exchange(bench, link, 5, 30 * RW_SECOND);
    publish(link, 5, false);
    usleep(50000); /* these reach the old server, which never looks at them */
    rw_server_destroy(bench->server);
    assert_int_equal(rw_server_create(&bench->config, &bench->server), 0);
    publish(link, 5, true);
    exchange(bench, link, 15, 30 * RW_SECOND);
    assert_stored_in_order(bench, 15);
    rw_link_destroy(link);
}

static void a_client_without_the_key_gets_nothing_in_or_out(void **state)
{
    struct bench *bench = *state;
    struct rw_key keys[2] = {{.secure = false}};
    uint8_t unused[RW_CURVE_BYTES];
    assert_int_equal(rw_key_generate(&keys[1], unused), 0);
    for (size_t i = 0; i < RW_CURVE_BYTES; i++) /* knowing the public key must not be enough */
        keys[1].server_public[i] = bench->config.key.server_public[i];
    for (size_t i = 0; i < RW_COUNT_OF(keys); i++) {
        struct rw_link *link = rw_link_create(bench->address, "elsewhere", &keys[i]);
        publish(link, 1, false);
        exchange(bench, link, 1, 300 * RW_MS);
        assert_false(rw_link_established(link));
        assert_int_equal(bench->stored_count, 0);
        rw_link_destroy(link);
    }
}

static void agents_of_a_large_job_send_more_rarely(void **state)
{
    struct bench *bench = *state;
    struct rw_link *link = rw_link_create(bench->address, "elsewhere", &bench->config.key);
    static const int cases[][2] = {{1, 200}, {500, 200}, {512, 400}, {100000, 800}};
    for (size_t i = 0; i < RW_COUNT_OF(cases); i++) {
        struct rw_arena arena = {0};
        Rw__Process process = RW__PROCESS__INIT;
        Rw__BatchBody body = RW__BATCH_BODY__INIT;
        process.world_size = 2 * cases[i][0];
        body.processes = (Rw__Process *[]){&process, &process};
        body.n_processes = 2;
        rw_link_publish(link, &body, false, &arena);
        assert_int_equal(rw_link_interval_ns(link), cases[i][1] * RW_MS);
        rw_arena_clear(&arena);
    }
    rw_link_destroy(link);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(batches_made_before_the_link_is_up_arrive_once,
                                        start_server, stop_server),
        cmocka_unit_test_setup_teardown(batches_lost_with_a_connection_are_sent_again, start_server,
                                        stop_server),
        cmocka_unit_test_setup_teardown(a_client_without_the_key_gets_nothing_in_or_out,
                                        start_server, stop_server),
        cmocka_unit_test_setup_teardown(agents_of_a_large_job_send_more_rarely, start_server,
                                        stop_server),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
