/* Probes that fail, hang, die or never start. */
#include "state.h"
#include "sweep_checks.h"

static void a_hang_names_its_host_and_none_that_waits(void **state)
{
    (void)state;
    static const char *const wanted[] = {"node2:compute", "node2:memory", "node2:disk",
                                         "node2:network", "node2:gpu",    "node2:gpu"};
    for (int task = 0; task <= RW_TASK_NCCL_LOCAL; task++) {
        for (int shared = 0; shared < 2; shared++) {
            struct fake_host *all = hosts(4);
            for (size_t i = 0; i < 4; i++) {
                all[i].gpus = task >= RW_TASK_GPU ? 2 : 0;
                all[i].machine = shared ? 0 : (int)i;
            }
            all[2].outcomes[task] = RW_OUTCOME_STUCK;
            assert_true(sweep_finds(wanted[task])->hosts[0]->probes->has_send_gb_s);
        }
    }
}

static void a_starved_probe_does_not_hang(void **state)
{
    (void)state;
    hosts(4)[1].starved_ns = 7 * RW_SECOND;
    assert_true(sweep_finds("insufficient_data")->hosts[1]->probes->has_memory_gb_s);
}

static void a_hang_inside_nccl_holds_both_but_names_one(void **state)
{
    (void)state;
    struct fake_host *all = hosts(4);
    for (size_t i = 0; i < 4; i++)
        all[i].gpus = 2;
    all[1].outcomes[RW_TASK_NCCL_PAIR] = RW_OUTCOME_STUCK;
    sweep_finds("node1:network");
}

static void a_failure_counts_if_it_lasts_and_others_are_spared(void **state)
{
    (void)state;
    for (int outcome = RW_OUTCOME_FAILED; outcome <= RW_OUTCOME_BROKEN; outcome++) {
        struct fake_host *all = hosts(3);
        all[0].outcomes[RW_TASK_DISK] = outcome;
        sweep_finds("node0:disk");
        all[0].bad_tries = 1;
        assert_says(gap_of(sweep_finds("healthy"), "passing_failure"), "node0");
        all[0].bad_tries = 0;
        all[1].outcomes[RW_TASK_DISK] = all[2].outcomes[RW_TASK_DISK] = outcome;
        sweep_finds(outcome == RW_OUTCOME_BROKEN  ? "node0:disk node1:disk node2:disk"
                    : outcome == RW_OUTCOME_STUCK ? "findings"
                                                  : "insufficient_data");
    }
}

static void a_firewall_names_one_host_but_not_all(void **state)
{
    (void)state;
    for (size_t count = 3; count <= 6; count++) {
        struct fake_host *all = hosts(count);
        all[1].outcomes[RW_TASK_TCP_PAIR] = RW_OUTCOME_FAILED;
        sweep_finds("node1:network");
        for (size_t i = 0; i < count; i++)
            all[i].outcomes[RW_TASK_TCP_PAIR] = RW_OUTCOME_FAILED;
        sweep_finds("insufficient_data");
    }
}

static void a_probe_that_freezes_at_any_time_is_named_alone(void **state)
{
    (void)state;
    for (int64_t at_ns = 50 * RW_MS; at_ns <= 600 * RW_MS; at_ns += 50 * RW_MS) {
        struct fake_host *host = &hosts(4)[3];
        host->freezes_ns = at_ns;
        sweep_finds("node3:stopped");
        host->thaws_ns = at_ns + 3 * RW_SECOND;
        assert_true(sweep_finds("healthy")->hosts[3]->probes->has_send_gb_s);
    }
}

static void those_that_the_launcher_ends_are_not_blamed(void **state)
{
    (void)state;
    struct fake_host *all = hosts(4);
    all[0].signalled_ns = 300 * RW_MS;
    sweep_finds("node0:exited");
    all[2].signalled_ns = all[3].signalled_ns = all[1].signalled_ns = 300 * RW_MS;
    cluster.launcher_ends_ns = 400 * RW_MS;
    sweep_finds("insufficient_data");
    assert_false(cluster.made);
    all[1].freezes_ns = 200 * RW_MS;
    sweep_finds("node1:exited");
    all[0].freezes_ns = all[2].freezes_ns = 300 * RW_MS;
    sweep_finds("insufficient_data");
}

static void a_host_that_never_starts_is_named_if_the_list_is_sure(void **state)
{
    (void)state;
    struct fake_host *all = hosts(4);
    all[2].starts_ns = 6 * RW_SECOND;
    assert_true(sweep_finds("healthy")->hosts[2]->probes->has_send_gb_s);
    all[2].starts_ns = -1;
    static const char *const unsure[] = {NULL, "node[0-5]", "a,b,c,d"};
    for (size_t i = 0; i < RW_COUNT_OF(unsure); i++) {
        cluster.config.host_list = unsure[i];
        assert_int_equal(assert_finding(sweep_finds("findings"), "unhealthy_host", 1 << 2)->n_hosts,
                         0);
    }
    cluster.config.host_list = "node[0-1],node2.example:4,10.1.0.3";
    sweep_finds("node2.example:absent");
    cluster.output = (const char *[]){"2: rankwatch-probe: node2 gets no answer from x", NULL};
    sweep_finds("node2:network");
    cluster.output = (const char *[]){"sh: /lib/rankwatch-probe: not found",
                                      "rankwatch-probe: node2 ended with status 127", NULL};
    sweep_finds("node2:absent");
    assert_true(cluster.took_ns < 3 * RW_SECOND);
}

static void most_hosts_missing_blames_none(void **state)
{
    (void)state;
    struct fake_host *all = hosts(3);
    all[1].starts_ns = all[2].starts_ns = -1;
    cluster.output = (const char *[]){"rankwatch-probe: node1 gets no answer from x",
                                      "rankwatch-probe: node2 gets no answer from x", NULL};
    assert_says(sweep_finds("insufficient_data")->summary, "node1 and node2");
    assert_false(cluster.made);
}

static void a_hang_at_the_deadline_is_named_only_beside_others(void **state)
{
    (void)state;
    for (size_t count = 1; count <= 3; count += 2) {
        struct fake_host *all = hosts(count);
        for (size_t i = 0; i < count; i++)
            all[i].gpus = 1;
        all[0].outcomes[RW_TASK_GPU] = RW_OUTCOME_STUCK;
        cluster.config.deadline_ns = 8 * RW_SECOND;
        const Rw__Report *report = sweep_finds(count == 1 ? "insufficient_data" : "node0:gpu");
        if (count == 1)
            assert_says(report->summary, "will show if it hangs");
    }
}

static void a_launch_that_stalls_names_the_host_without_a_daemon(void **state)
{
    (void)state;
    hosts(1)->starts_ns = -1;
    cluster.config.host_list = "a,b,c";
    sweep_finds("insufficient_data");
    assert_false(cluster.made);
    const char *lines[] = {"Daemon [[1,0],1] checking in as pid 1 on host a",
                           "Daemon [[1,0],3] checking in as pid 1 on host c", NULL, NULL};
    cluster.output = lines;
    sweep_finds("b:absent");
    cluster.launcher_ends_ns = 100 * RW_MS;
    sweep_finds("insufficient_data");
    lines[2] = "ssh: connect to host b port 22: No route to host";
    sweep_finds("b:absent");
}

static void a_sweep_that_runs_out_of_time_says_so(void **state)
{
    (void)state;
    hosts(4)[0].shares[RW_MEASURE_COMPUTE] = 0.1;
    cluster.config.deadline_ns = 300 * RW_MS;
    const Rw__Report *report = sweep_finds("insufficient_data");
    assert_says(gap_of(report, "unsettled"), "no time to measure again");
    assert_non_null(gap_of(report, "out_of_time"));
}

static void a_slow_pair_is_named_as_a_pair_if_time_runs_out(void **state)
{
    (void)state;
    int innocent_first = 0;
    for (int ms = 400; ms <= 700; ms += 25) {
        hosts(4)[1].shares[RW_MEASURE_SEND] = 0.01;
        cluster.config.deadline_ns = ms * RW_MS;
        const Rw__Report *report = sweep_finds("insufficient_data");
        if (!gap_of(report, "unsettled"))
            continue;
        assert_says(gap_of(report, "unsettled"), "node1");
        assert_says(gap_of(report, "unsettled"), "cannot yet tell which is at fault");
        innocent_first += strstr(report->summary, "between node0 and node1,") != NULL;
    }
    assert_true(innocent_first > 0);
}

static void an_option_that_works_on_no_host_is_bad_input(void **state)
{
    (void)state;
    hosts(4);
    cluster.config.network = "ib7";
    assert_says(sweep_finds("insufficient_data")->summary, "--network is 'ib7'");
    assert_false(cluster.made);
    for (int failing = 3; failing <= 4; failing++) {
        hosts(4);
        cluster.config.folder = "/nonesuch";
        for (int i = 0; i < failing; i++)
            cluster.hosts[i].outcomes[RW_TASK_DISK] = RW_OUTCOME_FAILED;
        sweep_finds("insufficient_data");
        assert_int_equal(cluster.made, failing < 4);
    }
    assert_says(gap_of(cluster.draft.report, "bad_option"), "--disk is '/nonesuch'");
}

static void busy_figures_are_marked(void **state)
{
    (void)state;
    hosts(4)[1].busy = true;
    const Rw__Report *report = sweep_finds("healthy");
    for (int i = 0; i < 4; i++)
        assert_int_equal(report->hosts[i]->probes->comparisons[0]->busy, i == 1);
}

static void lists_are_read_or_refused(void **state)
{
    (void)state;
    struct rw_sweep *sweep = rw_sweep_create(&(struct rw_sweep_config){0});
    rw_name_list names = {0};
    assert_true(rw_expand_hosts(sweep, "r[1-2]n[08-10,5],x:2,x,", &names));
    assert_int_equal(names.count, 9);
    assert_string_equal(names.items[1], "r1n09");
    assert_string_equal(names.items[7], "r2n5");
    static const char *const bad[] = {"a[", "a[]", "a[3-1]", "a[1-]", "a[x]", "a[1-999999999]"};
    for (size_t i = 0; i < RW_COUNT_OF(bad); i++)
        assert_false(rw_expand_hosts(sweep, bad[i], &names));
    free(names.items);
    rw_sweep_destroy(sweep);

    assert_true(rw_sweep_is_network("ib0,10.1.0.0/16,fd00::/8"));
    static const char *const no_networks[] = {"ib0,", "10.1.0.0", "10.1.0.0/33", "x/8", "a b"};
    for (size_t i = 0; i < RW_COUNT_OF(no_networks); i++)
        assert_false(rw_sweep_is_network(no_networks[i]));

    hosts(3)[0].shares[RW_MEASURE_DISK_READ] = 0.01;
    assert_false(rw_sweep_parse_skip("disk,", &cluster.config.skipped));
    assert_true(rw_sweep_parse_skip("disk,network", &cluster.config.skipped));
    assert_int_equal(sweep_finds("healthy")->sweep->n_pairs, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hang_names_its_host_and_none_that_waits),
        cmocka_unit_test(a_starved_probe_does_not_hang),
        cmocka_unit_test(a_hang_inside_nccl_holds_both_but_names_one),
        cmocka_unit_test(a_failure_counts_if_it_lasts_and_others_are_spared),
        cmocka_unit_test(a_firewall_names_one_host_but_not_all),
        cmocka_unit_test(a_probe_that_freezes_at_any_time_is_named_alone),
        cmocka_unit_test(those_that_the_launcher_ends_are_not_blamed),
        cmocka_unit_test(a_host_that_never_starts_is_named_if_the_list_is_sure),
        cmocka_unit_test(most_hosts_missing_blames_none),
        cmocka_unit_test(a_hang_at_the_deadline_is_named_only_beside_others),
        cmocka_unit_test(a_launch_that_stalls_names_the_host_without_a_daemon),
        cmocka_unit_test(a_sweep_that_runs_out_of_time_says_so),
        cmocka_unit_test(a_slow_pair_is_named_as_a_pair_if_time_runs_out),
        cmocka_unit_test(an_option_that_works_on_no_host_is_bad_input),
        cmocka_unit_test(busy_figures_are_marked),
        cmocka_unit_test(lists_are_read_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
