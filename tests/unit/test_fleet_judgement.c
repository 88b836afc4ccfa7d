/* Which hosts the history names, and which it must not. */
#include "fleet_jobs.h"
#include "unit.h"

#include <string.h>

#define HOSTS 4

static struct fleet fleet;

static int set_up(void **state)
{
    (void)state;
    fleet_create(&fleet);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    fleet_destroy(&fleet);
    return 0;
}

static void start_again(void)
{
    fleet_destroy(&fleet);
    fleet_create(&fleet);
}

/* A launch on four hosts, in which node1 has this rank. */
static void launch(int rank, int workload)
{
    int hosts[HOSTS];
    for (int i = 0; i < HOSTS; i++)
        hosts[(rank + i) % HOSTS] = (1 + i) % HOSTS;
    fleet_launch(&fleet, hosts, HOSTS, 1, workload);
}

/* One job for each digit, which is node1's rank in it. With a `kind`, node1 is blamed. */
static void run(const char *ranks, const char *kind, const char *cause)
{
    for (; *ranks; ranks++) {
        launch(*ranks - '0', 0);
        if (kind)
            fleet_fault(&fleet, kind, cause, *ranks - '0');
        fleet_store(&fleet);
    }
}

static void sweep(int failed, const char *cause)
{
    fleet_sweep(&fleet, HOSTS, failed, cause);
    fleet_store(&fleet);
}

static const Rw__HostHistory *node1(void)
{
    return fleet_host(fleet_judge(&fleet), 1);
}

#define assert_named(list) assert_string_equal(fleet_judge(&fleet)->fleet->exclude, list)
#define assert_status(word) assert_string_equal(node1()->status, word)

static void a_host_that_is_slow_with_any_rank_is_named(void **state)
{
    (void)state;
    static const char *const orders[] = {"01230", "11112", "21111", "33003", "0123"};
    for (size_t i = 0; i < RW_COUNT_OF(orders); i++) {
        start_again();
        run(orders[i], "straggler", "compute");
        assert_named("node1");
    }
    const Rw__Report *report = fleet.told.report;
    assert_string_equal(report->verdict, "findings");
    assert_int_equal(report->n_findings, 1);
    assert_string_equal(report->findings[0]->cause, "history");
    assert_string_equal(report->hosts[0]->history->follows, "host");
    assert_near(report->hosts[0]->history->evidence, -log10(4 / 256.0), 0.01);
    assert_int_equal(report->fleet->n_slow_ranks, 0);
}

static void few_jobs_make_only_a_suspect(void **state)
{
    (void)state;
    for (const char *rank = "012"; *rank; rank++) {
        run((char[]){*rank, '\0'}, "straggler", "compute");
        assert_status("suspect");
        assert_string_equal(fleet.told.report->verdict, "insufficient_data");
    }
}

static void a_host_that_always_had_one_rank_cannot_be_judged(void **state)
{
    (void)state;
    run("222222222222", "straggler", "compute");
    assert_named("");
    assert_string_equal(node1()->follows, "unknown");
    assert_non_null(strstr(node1()->description, "cannot tell"));
    assert_non_null(strstr(node1()->suggestion, "another host holds rank 2"));
    run("0", "straggler", "compute"); /* as it advises */
    assert_named("node1");
}

static void a_blame_in_another_workload_does_not_free_a_rank(void **state)
{
    (void)state;
    run("000000000000", "straggler", "compute");
    launch(2, 1);
    fleet_fault(&fleet, "straggler", "compute", 2);
    fleet_store(&fleet);
    assert_status("suspect");
}

static void ranks_that_always_share_a_host_are_one_placing(void **state)
{
    (void)state;
    for (int job = 0; job < 12; job++) {
        fleet_launch(&fleet, (int[]){0, 1, 2, 3}, HOSTS, 4, 0);
        fleet_fault(&fleet, "straggler", "compute", 4 + job % 4);
    }
    fleet_store(&fleet);
    assert_status("suspect");
}

static void the_last_rank_is_one_rank_at_any_size(void **state)
{
    (void)state;
    for (int per_host = 1; per_host <= 8; per_host++) {
        fleet_launch(&fleet, (int[]){0, 2, 3, 1}, HOSTS, per_host, 0);
        fleet_fault(&fleet, "straggler", "compute", HOSTS * per_host - 1);
    }
    fleet_store(&fleet);
    assert_status("suspect");
}

static void slowness_that_follows_a_rank_names_no_host(void **state)
{
    (void)state;
    static const char *const orders[] = {"01230", "22013", "01222", "22202", "22220"};
    for (size_t i = 0; i < RW_COUNT_OF(orders); i++) {
        start_again();
        for (const char *rank = orders[i]; *rank; rank++) {
            launch(*rank - '0', 0);
            fleet_fault(&fleet, "straggler", "compute", 2);
            fleet_store(&fleet);
        }
        assert_string_equal(node1()->follows, "rank");
        const Rw__Report *report = fleet.told.report;
        assert_string_equal(report->verdict, "healthy");
        assert_int_equal(report->fleet->n_slow_ranks, 1);
        assert_int_equal(report->fleet->slow_ranks[0]->rank, 2);
        assert_int_equal(report->fleet->slow_ranks[0]->blamed_jobs, 5);
    }
}

static void a_bad_host_is_told_from_a_bad_shard_and_from_a_second_one(void **state)
{
    (void)state;
    for (int job = 0; job < 9; job++) {
        launch(job % HOSTS, 0);
        fleet_fault(&fleet, "straggler", "compute", job % HOSTS);
        fleet_fault(&fleet, "straggler", "compute", 2);
    }
    fleet_store(&fleet);
    assert_named("node1");
    assert_int_equal(fleet.told.report->fleet->n_slow_ranks, 1);

    start_again();
    for (int job = 0; job < 5; job++) {
        launch(job % HOSTS, 0);
        fleet_fault(&fleet, "straggler", "compute", job % HOSTS);
        fleet_fault(&fleet, "straggler", "compute", (job + 2) % HOSTS);
    }
    fleet_store(&fleet);
    assert_named("node1,node3");
}

static void a_coincidence_counts_for_less_in_a_large_fleet(void **state)
{
    (void)state;
    run("0123", "straggler", "compute");
    assert_named("node1");
    for (int job = 0; job < 200; job++) {
        int first = HOSTS * (1 + job / 4);
        fleet_launch(&fleet, (int[]){first, first + 1, first + 2, first + 3}, HOSTS, 1, 1 + job);
        fleet_fault(&fleet, "straggler", "compute", job % HOSTS);
    }
    fleet_store(&fleet);
    assert_named("");
    run("0123", "straggler", "compute");
    assert_named("node1");
}

static void a_host_that_went_bad_lately_is_named(void **state)
{
    (void)state;
    for (int job = 0; job < 60; job++) {
        launch(job % HOSTS, 0);
        fleet_fault(&fleet, "straggler", "compute", (job + 1 + job % 3) % HOSTS);
    }
    fleet_store(&fleet);
    assert_named("");
    run("01230123", "straggler", "compute");
    assert_named("node1");
    assert_string_equal(node1()->trend, "new");
}

static void the_jobs_own_faults_are_no_evidence(void **state)
{
    (void)state;
    static const char *const faults[][2] = {
        {"straggler", "data_loading"}, {"straggler", "gc"}, {"imbalance", "uneven_work"},
        {"hang", "deadlock"},          {"hang", "exited"},  {"desync", NULL}};
    for (size_t i = 0; i < RW_COUNT_OF(faults); i++)
        run("01230", faults[i][0], faults[i][1]);
    assert_status("healthy");
    assert_int_equal(node1()->blamed_jobs, 0);
    assert_true(fleet.told.report->fleet->lost_rank_hours > 0);
}

static void contention_counts_unless_the_job_bound_two_ranks_to_one_core(void **state)
{
    (void)state;
    for (int shared = 0; shared < 2; shared++) {
        start_again();
        for (int job = 0; job < 6; job++) {
            int hosts[] = {0, 2, 3, 4}, rank = 2 * (job % HOSTS);
            hosts[job % HOSTS] = 1;
            fleet_launch(&fleet, hosts, HOSTS, 2, 0);
            fleet_fault(&fleet, "straggler", "cpu_contention", rank);
            for (int i = 0; i < 2; i++) {
                Rw__RankResources *own =
                    rw_draft_message(&fleet.next, &rw__rank_resources__descriptor);
                own->cores = shared || i ? "3" : "2";
                fleet.next.report->ranks[rank + i]->resources = own;
            }
            fleet_store(&fleet);
        }
        assert_named(shared ? "" : "node1");
    }
}

static void repeated_deaths_hangs_and_divergence_are_evidence(void **state)
{
    (void)state;
    static const char *const faults[][2] = {
        {"rank_died", NULL}, {"hang", "stopped"}, {"divergence", "parameter"}};
    for (size_t i = 0; i < RW_COUNT_OF(faults); i++) {
        start_again();
        run("00000", faults[i][0], faults[i][1]);
        assert_named("");
        run("12", faults[i][0], faults[i][1]);
        assert_named("node1");
    }
    sweep(-1, NULL); /* which computes too little to clear it */
    assert_named("node1");
}

static void what_is_measured_on_the_hardware_needs_no_other_rank(void **state)
{
    (void)state;
    static const char *const faults[][3] = {{"slow_link", NULL, "network"},
                                            {"straggler", "gpu_throttle", "gpu"}};
    for (size_t i = 0; i < RW_COUNT_OF(faults); i++) {
        start_again();
        run("2", faults[i][0], faults[i][1]);
        assert_status("suspect");
        run("2", faults[i][0], faults[i][1]);
        assert_named("node1");
        assert_string_equal(node1()->cause, faults[i][2]);
    }
}

static void slow_links_that_wander_name_no_host(void **state)
{
    (void)state;
    for (const char *rank = "0123011"; *rank; rank++) {
        launch(1, 0);
        fleet_fault(&fleet, "slow_link", NULL, *rank - '0');
    }
    fleet_store(&fleet);
    assert_named("");
}

static void one_ecc_error_is_enough_and_only_gpu_jobs_clear_it(void **state)
{
    (void)state;
    fleet_launch(&fleet, (int[]){1}, 1, 8, 0);
    fleet_gpus(&fleet, "ecc_errors", 5);
    fleet_store(&fleet);
    run("0123", NULL, NULL);
    sweep(-1, NULL);
    assert_named("node1");
    for (int job = 0; job < 3; job++) {
        launch(job, 0);
        fleet_gpus(&fleet, NULL, 0);
    }
    fleet_store(&fleet);
    assert_status("recovered");
}

static void clean_jobs_or_a_sweep_clear_a_host(void **state)
{
    (void)state;
    run("01230", "straggler", "compute");
    run("12", NULL, NULL);
    launch(3, 0);
    rw_draft_gap(&fleet.next, "too_short", true, "It is too short.");
    fleet_store(&fleet);
    assert_named("node1");
    run("0", NULL, NULL);
    assert_status("recovered");
    assert_string_equal(fleet.told.report->verdict, "healthy");

    run("1", "straggler", "compute");
    assert_named("node1");
    sweep(1, "memory");
    sweep(-1, NULL);
    assert_status("recovered");
    run("2", "straggler", "compute"); /* so a sweep cannot see it */
    for (int i = 0; i < 3; i++)
        sweep(-1, NULL);
    assert_named("node1");
}

static void sweeps_that_never_showed_a_fault_do_not_clear_it(void **state)
{
    (void)state;
    run("01230", "straggler", "compute");
    sweep(1, "disk");
    sweep(-1, NULL);
    assert_named("node1");
    assert_non_null(strstr(node1()->description, "The probes saw nothing in 1 sweep"));
    assert_non_null(strstr(node1()->suggestion, "To try it again"));
    run("012", NULL, NULL);
    assert_status("recovered");
}

static void busy_readings_clear_nothing(void **state)
{
    (void)state;
    sweep(1, "memory");
    for (int busy = 1; busy >= 0; busy--) {
        fleet_sweep(&fleet, HOSTS, -1, NULL);
        Rw__ProbeComparison *reading =
            rw_draft_message(&fleet.next, &rw__probe_comparison__descriptor);
        reading->figure = "memory_gb_s";
        reading->outcome = "sound";
        RW_SET(reading, busy, busy);
        RW_APPEND(&fleet.next, fleet.next.report->hosts[1]->probes, comparisons, reading);
        fleet_store(&fleet);
        assert_status(busy ? "unhealthy" : "recovered");
    }
}

/* With a `cause`, node1 fails it. */
static void sweep_of(char *network, char *interface, char *folder, const char *cause)
{
    fleet_sweep(&fleet, HOSTS, cause ? 1 : -1, cause);
    Rw__Report *report = fleet.next.report;
    report->sweep->network = network;
    report->sweep->folder = folder;
    report->hosts[1]->probes->interface = interface;
    RW_SET(report->hosts[1]->probes, send_gb_s, 1);
    fleet_store(&fleet);
}

static void only_the_same_network_or_folder_clears_a_host(void **state)
{
    (void)state;
    sweep_of("ib0", "ib0", NULL, "network");
    sweep_of(NULL, "eth0", NULL, NULL);
    assert_named("node1");
    sweep_of(NULL, "eth0", "/scratch", "disk");
    sweep_of(NULL, "eth0", NULL, NULL);
    assert_string_equal(node1()->cause, "disk");
    sweep_of(NULL, "eth0", "/scratch", NULL);
    assert_named("node1");
    assert_string_equal(node1()->cause, "network");
    sweep_of("10.2.0.0/16", "ib0", "/other", NULL);
    assert_status("recovered");

    start_again();
    sweep_of("ib0", NULL, NULL, "network"); /* its interface is down */
    sweep_of(NULL, "eth0", NULL, NULL);
    assert_named("node1");
    sweep_of("ib0", "ib0", NULL, NULL);
    assert_status("recovered");
}

static void a_sweep_that_judged_no_host_is_not_the_last_sweep(void **state)
{
    (void)state;
    sweep(-1, NULL);
    int64_t judged_unix_s = fleet.now_unix_s;
    fleet_sweep(&fleet, HOSTS, -1, NULL);
    for (int i = 0; i < HOSTS; i++)
        fleet.next.report->hosts[i]->probes->status = "unjudged";
    fleet_store(&fleet);
    assert_int_equal(fleet_judge(&fleet)->fleet->last_sweep_unix_s, judged_unix_s);
}

/* One job for each digit, which is the tenths of its time that node1 costs. */
static const char *trend_of(const char *costs)
{
    start_again();
    for (int job = 0; costs[job]; job++) {
        launch(job % HOSTS, 0);
        fleet_fault(&fleet, "straggler", "compute", job % HOSTS)->expected_speedup =
            10.0 / (10 - (costs[job] - '0'));
        fleet_store(&fleet);
    }
    return node1()->trend;
}

static void a_few_noisy_prices_make_no_trend(void **state)
{
    (void)state;
    assert_string_equal(trend_of("434212"), "steady");
    assert_string_equal(trend_of("4142424122"), "steady");
    assert_string_equal(trend_of("4345421221"), "better");
    assert_string_equal(trend_of("2122143454"), "worse");
}

static void a_fault_that_comes_and_goes_takes_longer_to_clear(void **state)
{
    (void)state;
    for (const char *rank = "012301"; *rank; rank++) {
        run((char[]){*rank, '\0'}, "straggler", "compute");
        run("012", NULL, NULL);
    }
    assert_named("node1");
    assert_string_equal(node1()->trend, "intermittent");
    run("012301230", NULL, NULL);
    assert_status("recovered");
}

static void a_failed_sweep_stands_until_the_same_is_tried_again(void **state)
{
    (void)state;
    sweep(1, "disk");
    run("01230", NULL, NULL);
    for (int skipped = 0; skipped < 2; skipped++) {
        fleet_sweep(&fleet, HOSTS, -1, NULL);
        Rw__HostProbes *probes = fleet.next.report->hosts[1]->probes;
        probes->has_disk_write_gb_s = !skipped;
        probes->status = skipped ? "healthy" : "unjudged";
        fleet_store(&fleet);
        assert_named("node1");
    }
    assert_string_equal(node1()->cause, "disk");
    sweep(-1, NULL);
    assert_status("recovered");
}

static void only_jobs_that_move_data_clear_a_link(void **state)
{
    (void)state;
    sweep(1, "network");
    for (uint64_t bytes = 8; bytes <= 8 << 20; bytes <<= 20) {
        for (int job = 0; job < 3; job++) {
            launch(job, 0);
            fleet_traffic(&fleet, bytes);
            fleet_store(&fleet);
        }
        assert_status(bytes == 8 ? "unhealthy" : "recovered");
    }
}

static void jobs_on_one_host_judge_nothing(void **state)
{
    (void)state;
    for (int job = 0; job < 8; job++) {
        fleet_launch(&fleet, (int[]){1}, 1, 8, 0);
        fleet_fault(&fleet, "straggler", "compute", job);
    }
    fleet_store(&fleet);
    assert_status("unjudged");
    assert_string_equal(fleet.told.report->verdict, "insufficient_data");
}

static void losses_count_once_and_only_while_they_last(void **state)
{
    (void)state;
    launch(0, 0);
    fleet_fault(&fleet, "straggler", "compute", 0);
    fleet_fault(&fleet, "straggler", "compute", 1);
    launch(0, 0);
    Rw__Finding *late = fleet_fault(&fleet, "straggler", "gc", 2);
    RW_SET(late, first_step, FLEET_STEPS / 2);
    RW_SET(late, last_step, FLEET_STEPS - 1);
    fleet_fault(&fleet, "rank_died", NULL, 3);
    fleet_store(&fleet);
    const Rw__FleetReport *totals = fleet_judge(&fleet)->fleet;
    assert_near(totals->rank_hours, 8, 1e-9);
    assert_near(totals->lost_rank_hours, 1.2, 1e-9);
    assert_int_equal(totals->n_losses, 3);
    assert_string_equal(totals->losses[0]->cause, "compute");
    assert_int_equal(totals->losses[0]->jobs, 1);
    assert_near(totals->losses[0]->rank_hours, 0.8, 1e-9);
    assert_false(totals->losses[2]->has_rank_hours);
}

static void trends_show_rising_losses_and_a_falling_figure(void **state)
{
    (void)state;
    run("0123", NULL, NULL);
    run("0123", "straggler", "gc");
    for (int i = 0; i < 9; i++) {
        fleet_sweep(&fleet, HOSTS, -1, NULL);
        Rw__HostReport **hosts = fleet.next.report->hosts;
        hosts[1]->probes->memory_gb_s = hosts[2]->probes->memory_gb_s = i < 6 ? 100 : 80;
        hosts[2]->probes->setup = i < 6 ? "usual" : "fewer cores";
        hosts[3]->probes->memory_gb_s = i == 8 ? 50 : 100;
        fleet_store(&fleet);
    }
    const Rw__Report *report = fleet_judge(&fleet);
    assert_non_null(strstr(report->fleet->trend, "rising: 0.0%"));
    for (int host = 0; host < HOSTS; host++)
        assert_int_equal(fleet_host(report, host)->n_figures, host == 1);
    assert_near(fleet_host(report, 1)->figures[0]->latest, 80, 0);
}

static void the_list_to_exclude_has_only_plain_names(void **state)
{
    (void)state;
    static char *const names[] = {"n10.lab.example", "n9", "10.0.0.7", "gpu.a",  "gpu.b", "a,b",
                                  "$(reboot)",       "-w", "n[1-9]",   "/etc/x", "all",   "a b"};
    int count = RW_COUNT_OF(names);
    fleet_sweep(&fleet, count, 0, "memory");
    Rw__Finding *finding = fleet.next.report->findings[0];
    finding->n_hosts = 0;
    for (int i = 0; i < count; i++)
        RW_APPEND(&fleet.next, finding, hosts, fleet.next.report->hosts[i]->name = names[i]);
    fleet_store(&fleet);
    assert_named("10.0.0.7,gpu.a,gpu.b,n9,n10");
    assert_int_equal(fleet.told.report->n_findings, count);
    assert_string_equal(fleet.told.report->gaps[0]->kind, "unlisted_hosts");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_host_that_is_slow_with_any_rank_is_named),
        TEST(few_jobs_make_only_a_suspect),
        TEST(a_host_that_always_had_one_rank_cannot_be_judged),
        TEST(a_blame_in_another_workload_does_not_free_a_rank),
        TEST(ranks_that_always_share_a_host_are_one_placing),
        TEST(the_last_rank_is_one_rank_at_any_size),
        TEST(slowness_that_follows_a_rank_names_no_host),
        TEST(a_bad_host_is_told_from_a_bad_shard_and_from_a_second_one),
        TEST(a_coincidence_counts_for_less_in_a_large_fleet),
        TEST(a_host_that_went_bad_lately_is_named),
        TEST(the_jobs_own_faults_are_no_evidence),
        TEST(contention_counts_unless_the_job_bound_two_ranks_to_one_core),
        TEST(repeated_deaths_hangs_and_divergence_are_evidence),
        TEST(what_is_measured_on_the_hardware_needs_no_other_rank),
        TEST(slow_links_that_wander_name_no_host),
        TEST(one_ecc_error_is_enough_and_only_gpu_jobs_clear_it),
        TEST(clean_jobs_or_a_sweep_clear_a_host),
        TEST(sweeps_that_never_showed_a_fault_do_not_clear_it),
        TEST(busy_readings_clear_nothing),
        TEST(only_the_same_network_or_folder_clears_a_host),
        TEST(a_sweep_that_judged_no_host_is_not_the_last_sweep),
        TEST(a_few_noisy_prices_make_no_trend),
        TEST(a_fault_that_comes_and_goes_takes_longer_to_clear),
        TEST(a_failed_sweep_stands_until_the_same_is_tried_again),
        TEST(only_jobs_that_move_data_clear_a_link),
        TEST(jobs_on_one_host_judge_nothing),
        TEST(losses_count_once_and_only_while_they_last),
        TEST(trends_show_rising_losses_and_a_falling_figure),
        TEST(the_list_to_exclude_has_only_plain_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
