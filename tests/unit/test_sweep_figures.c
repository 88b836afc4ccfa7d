/* Which hosts a sweep calls slow. */
#include "rules.h"
#include "sweep_checks.h"

static void sound_clusters_pass_in_the_same_few_rounds(void **state)
{
    (void)state;
    static const size_t sizes[] = {3, 4, 5, 7, 8, 33, 2000};
    for (size_t i = 0; i < RW_COUNT_OF(sizes); i++) {
        hosts(sizes[i]);
        const Rw__Report *report = sweep_finds("healthy");
        assert_in_range(report->sweep->rounds, 2, 4);
        assert_in_range(report->sweep->n_pairs, sizes[i], 2 * sizes[i]);
        assert_int_equal(report->n_hosts, sizes[i]);
    }
}

static void each_slow_figure_names_its_host_and_cause(void **state)
{
    (void)state;
    for (int measure = 0; measure < RW_MEASURE_COUNT; measure++) {
        if (measure == RW_MEASURE_GPU_COUNT || measure == RW_MEASURE_RDMA_LINK)
            continue;
        struct fake_host *all = hosts(5);
        for (size_t i = 0; i < cluster.count; i++)
            all[i].gpus = 4;
        all[3].shares[measure] = 0.02;
        char wanted[64];
        snprintf(wanted, sizeof(wanted), "node3:%s",
                 rw_task_rules[rw_measure_rules[measure].task].cause);
        const Rw__Finding *finding = sweep_finds(wanted)->findings[0];
        assert_string_equal(finding->severity, "high");
        assert_false(isnan(metric_of(finding, rw_measure_rules[measure].field)));

        all[3].shares[measure] = 0.95;
        sweep_finds("healthy");
    }
}

static void a_host_slow_in_one_direction_is_named_and_no_partner_is(void **state)
{
    (void)state;
    for (size_t count = 3; count <= 11; count++) {
        for (size_t bad = 0; bad < 2 * count; bad++) {
            hosts(count)[bad / 2].shares[bad % 2 ? RW_MEASURE_SEND : RW_MEASURE_RECEIVE] = 0.05;
            char wanted[64];
            snprintf(wanted, sizeof(wanted), "node%zu:network", bad / 2);
            assert_says(sweep_finds(wanted)->findings[0]->description,
                        bad % 2 ? "sending" : "receiving");
        }
    }
}

static void two_bad_hosts_are_both_named_wherever_they_are(void **state)
{
    (void)state;
    for (size_t count = 4; count <= 7; count++) {
        for (size_t a = 0; a < count; a++) {
            for (size_t b = a + 1; b < count; b++) {
                for (int ways = 0; ways < 3; ways++) {
                    struct fake_host *all = hosts(count);
                    all[a].shares[RW_MEASURE_SEND] = 0.1;
                    all[a].shares[RW_MEASURE_RECEIVE] = ways ? 1 : 0.1;
                    all[b].shares[RW_MEASURE_SEND] = ways == 1 ? 1 : 0.01;
                    all[b].shares[RW_MEASURE_RECEIVE] = ways == 2 ? 1 : 0.01;
                    char wanted[80];
                    snprintf(wanted, sizeof(wanted), "node%zu:network node%zu:network", a, b);
                    sweep_finds(wanted);
                }
            }
        }
    }
}

static void a_large_noisy_cluster_gives_up_just_its_bad_hosts(void **state)
{
    (void)state;
    struct fake_host *all = hosts(1999);
    cluster.bursts = 0.02;
    all[7].shares[RW_MEASURE_COMPUTE] = 0.5;
    for (size_t i = 100; i < 104; i++)
        all[i].shares[RW_MEASURE_SEND] = 0.1;
    all[1998].shares[RW_MEASURE_RECEIVE] = 0.1;
    const Rw__Report *report = sweep_finds("node7:compute node100:network node101:network "
                                           "node102:network node103:network node1998:network");
    assert_in_range(report->sweep->rounds, 4, 9);
}

static void passing_noise_names_nobody(void **state)
{
    (void)state;
    for (int measure = 0; measure <= RW_MEASURE_LATENCY; measure++) {
        struct fake_host *host = &hosts(4)[2];
        host->shares[measure] = 0.02;
        host->bad_tries = 3;
        sweep_finds("healthy");
    }
    struct fake_host *all = hosts(3);
    for (size_t i = 0; i < 2; i++) {
        all[i].shares[RW_MEASURE_SEND] = 0.1;
        all[i].bad_tries = 4;
    }
    sweep_finds("healthy");
    for (int run = 0; run < 100; run++) {
        hosts(4);
        cluster.bursts = 0.05;
        sweep_finds("healthy");
    }
}

static void a_busy_host_needs_a_larger_fault(void **state)
{
    (void)state;
    struct fake_host *host = &hosts(4)[1];
    host->shares[RW_MEASURE_MEMORY] = 0.5;
    assert_string_equal(sweep_finds("node1:memory")->findings[0]->severity, "medium");
    host->busy = true;
    assert_says(gap_of(sweep_finds("healthy"), "noisy"), "node1");
    host->shares[RW_MEASURE_MEMORY] = 0.1;
    sweep_finds("node1:memory");
}

static void busy_partners_still_bear_witness(void **state)
{
    (void)state;
    for (size_t count = 3; count <= 5; count++) {
        struct fake_host *all = hosts(count);
        all[0].shares[RW_MEASURE_RECEIVE] = 0.01;
        for (size_t i = 1; i < 3; i++) {
            all[i].busy = true;
            all[i].shares[RW_MEASURE_SEND] = 0.3;
        }
        sweep_finds("node0:network");
    }
}

static void too_few_sound_hosts_cannot_tell(void **state)
{
    (void)state;
    for (size_t count = 1; count <= 2; count++) {
        hosts(count);
        const Rw__Report *report = sweep_finds("insufficient_data");
        assert_true(cluster.made && report->hosts[0]->probes->has_memory_gb_s);
        assert_string_equal(report->hosts[0]->probes->status, "unjudged");
    }
    hosts(2)[0].shares[RW_MEASURE_SEND] = 0.01;
    sweep_finds("insufficient_data");
    cluster.has_past = true;
    sweep_finds("insufficient_data");
    for (int measure = RW_MEASURE_COMPUTE; measure <= RW_MEASURE_SEND; measure += RW_MEASURE_SEND) {
        struct fake_host *all = hosts(3);
        all[0].shares[measure] = all[1].shares[measure] = 0.1;
        sweep_finds("insufficient_data");
    }
}

static void hosts_are_judged_only_by_their_like(void **state)
{
    (void)state;
    struct fake_host *all = hosts(8);
    for (size_t i = 0; i < 4; i++) {
        all[i].model = i ? "older" : "oldest";
        all[i].shares[RW_MEASURE_COMPUTE] = i ? 0.4 : 0.1;
    }
    assert_says(gap_of(sweep_finds("healthy"), "no_like"), "On node0, the compute");
    all[2].shares[RW_MEASURE_COMPUTE] = 0.2;
    sweep_finds("node2:compute");
}

static void hosts_are_judged_by_their_past(void **state)
{
    (void)state;
    struct fake_host *all = hosts(1);
    cluster.has_past = true;
    sweep_finds("healthy");
    all[0].shares[RW_MEASURE_COMPUTE] = 0.5;
    assert_says(sweep_finds("node0:compute")->findings[0]->description, "earlier sweeps");

    all[0].shares[RW_MEASURE_COMPUTE] = 1;
    all[0].shares[RW_MEASURE_DISK_WRITE] = 0.02;
    sweep_finds("node0:disk");
    all[0].busy = true;
    sweep_finds("healthy");

    all = hosts(4);
    cluster.has_past = true;
    all[0].past_shares[RW_MEASURE_DISK_READ] = 10;
    sweep_finds("healthy");
    for (size_t i = 0; i < 4; i++)
        all[i].shares[RW_MEASURE_DISK_WRITE] = 0.05;
    assert_says(gap_of(sweep_finds("healthy"), "all_slower"), "On each host");
}

static void hosts_on_one_machine_take_turns(void **state)
{
    (void)state;
    struct fake_host *all = hosts(8);
    for (size_t i = 0; i < 8; i++)
        all[i].machine = (int)i % 2;
    all[5].shares[RW_MEASURE_SEND] = 0.1;
    assert_int_equal(sweep_finds("node5:network")->sweep->machines, 2);
    assert_int_equal(cluster.overlaps, 0);
}

static void fast_copying_within_a_machine_is_no_slow_link(void **state)
{
    (void)state;
    for (int shared = 0; shared <= 1; shared++) {
        struct fake_host *all = hosts(4);
        for (int i = 0; i < 4; i++) {
            all[i].machine = shared ? 0 : i;
            all[i].shares[RW_MEASURE_SEND] = all[i].shares[RW_MEASURE_RECEIVE] = 4;
        }
        all[1].shares[RW_MEASURE_RECEIVE] = 1.4;
        sweep_finds(shared ? "healthy" : "node1:network");
    }
}

static void gpus_are_counted_and_compared(void **state)
{
    (void)state;
    struct fake_host *all = hosts(7);
    for (size_t i = 0; i < 6; i++)
        all[i].gpus = i < 2 ? 4 : 8;
    sweep_finds("healthy");
    all[4].gpus = 7;
    assert_says(sweep_finds("node4:gpu")->findings[0]->title, "lost a GPU");

    all = hosts(1);
    all->gpus = 4;
    all->shares[RW_MEASURE_GPU_PRODUCT] = 0.6;
    assert_string_equal(sweep_finds("node0:gpu")->findings[0]->location, "pci1");
    all->busy = true;
    assert_int_equal(fake_cluster_sweep(&cluster)->n_findings, 0);
}

static void the_clock_that_most_agree_on_is_right(void **state)
{
    (void)state;
    struct fake_host *all = hosts(4);
    all[1].clock_ns = 100 * RW_MS;
    sweep_finds("healthy");
    all[1].clock_ns = -3 * RW_SECOND;
    assert_near(metric_of(sweep_finds("node1:clock")->findings[0], "clock_offset_s"), -3, 0.001);
    all[2].clock_ns = all[1].clock_ns;
    sweep_finds("node1:clock node2:clock");
    all[0].clock_ns = all[3].clock_ns = all[1].clock_ns;
    assert_says(gap_of(sweep_finds("healthy"), "clocks_differ"), "ahead of the hosts'");

    all = hosts(3);
    all[1].clock_ns = 5 * RW_SECOND;
    all[2].clock_ns = 9 * RW_SECOND;
    sweep_finds("node1:clock node2:clock");
    hosts(1)->clock_ns = 5 * RW_SECOND;
    assert_non_null(gap_of(sweep_finds("insufficient_data"), "clocks_differ"));
}

static void the_fastest_shared_network_is_measured(void **state)
{
    (void)state;
    struct fake_host *all = hosts(5);
    assert_string_equal(sweep_finds("healthy")->hosts[0]->probes->interface, "eth0");
    for (size_t i = 0; i < 4; i++)
        all[i].fast_gb_s = all[i].rdma_gb_s = 25;
    const Rw__Report *report = sweep_finds("healthy");
    assert_string_equal(report->sweep->network, "10.2.0.0/16");
    assert_false(report->hosts[4]->probes->has_send_gb_s);
    all[1].fast_gb_s = -1;
    all[2].rdma_gb_s = 12.5;
    assert_says(sweep_finds("node1:network node2:network")->findings[0]->description,
                "ib0 is down");

    all[2].rdma_gb_s = 25;
    cluster.config.network = "10.1.0.0/16";
    sweep_finds("healthy");
    cluster.config.network = "ib";
    sweep_finds("node1:network node4:network");
    cluster.config.network = "eth7";
    sweep_finds("insufficient_data");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sound_clusters_pass_in_the_same_few_rounds),
        cmocka_unit_test(each_slow_figure_names_its_host_and_cause),
        cmocka_unit_test(a_host_slow_in_one_direction_is_named_and_no_partner_is),
        cmocka_unit_test(two_bad_hosts_are_both_named_wherever_they_are),
        cmocka_unit_test(a_large_noisy_cluster_gives_up_just_its_bad_hosts),
        cmocka_unit_test(passing_noise_names_nobody),
        cmocka_unit_test(a_busy_host_needs_a_larger_fault),
        cmocka_unit_test(busy_partners_still_bear_witness),
        cmocka_unit_test(too_few_sound_hosts_cannot_tell),
        cmocka_unit_test(hosts_are_judged_only_by_their_like),
        cmocka_unit_test(hosts_are_judged_by_their_past),
        cmocka_unit_test(hosts_on_one_machine_take_turns),
        cmocka_unit_test(fast_copying_within_a_machine_is_no_slow_link),
        cmocka_unit_test(gpus_are_counted_and_compared),
        cmocka_unit_test(the_clock_that_most_agree_on_is_right),
        cmocka_unit_test(the_fastest_shared_network_is_measured),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
