#include "prober.h"
#include "unit.h"

#define HOSTS 1024
#define CALM 4
#define PARTS 8

/* Answers every ping of one round, and returns the pause before the next. */
static int64_t play_round(struct rw_prober *prober, int64_t now_ns)
{
    for (; rw_prober_ping(prober, now_ns); now_ns += 50 * RW_US)
        rw_prober_pong(prober, now_ns, now_ns, now_ns + 50 * RW_US);
    return prober->next_ns - now_ns;
}

static void hosts_that_start_together_do_not_probe_together(void **state)
{
    (void)state;
    int counts[PARTS] = {0};
    int64_t later_ns = 0;
    for (int host = 0; host < HOSTS; host++) {
        struct rw_prober prober = {.calm = CALM};
        int64_t pause_ns = play_round(&prober, RW_SECOND + host);
        assert_in_range(pause_ns, 0, CALM * RW_SECOND - 1);
        counts[pause_ns * PARTS / (CALM * RW_SECOND)]++;
        later_ns += play_round(&prober, prober.next_ns);
    }
    for (int part = 0; part < PARTS; part++)
        assert_in_range(counts[part], HOSTS / PARTS / 2, 2 * HOSTS / PARTS);
    assert_in_range(later_ns / HOSTS, CALM * 900 * RW_MS, CALM * 1100 * RW_MS);
}

static void a_small_jobs_hosts_keep_their_pace(void **state)
{
    (void)state;
    struct rw_prober prober = {0};
    int64_t pause_ns = play_round(&prober, RW_SECOND);
    assert_int_equal(pause_ns, 25 * RW_MS);
    for (int round = 0; round < 8; round++)
        pause_ns = play_round(&prober, prober.next_ns);
    assert_int_equal(pause_ns, RW_SECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hosts_that_start_together_do_not_probe_together),
        cmocka_unit_test(a_small_jobs_hosts_keep_their_pace),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
