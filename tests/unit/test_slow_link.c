#include "findings.h"
#include "sim_links.h"

#include <stdio.h>

static const Rw__Finding *slow_link_of(struct sim *sim, size_t count)
{
    const Rw__Report *report = sim_report(sim);
    assert_findings(report, "straggler", 0);
    return assert_findings(report, "slow_link", count);
}

static void end(struct sim *sim, struct net_job *job)
{
    sim_destroy(sim);
    net_release(job);
}

/* The job's host and its ranks are named, and nothing else. */
static void assert_named(struct net_job job, const char *location, const char *words)
{
    job.noise = 0.02;
    struct sim *sim = net_play(&job);
    const Rw__Finding *finding = slow_link_of(sim, 1);
    char name[16];
    snprintf(name, sizeof(name), "node%d", job.host);
    assert_int_equal(finding->n_hosts, 1);
    assert_string_equal(finding->hosts[0], name);
    assert_int_equal(blamed_by(finding), ((1ULL << job.ranks_per_host) - 1)
                                             << job.host * job.ranks_per_host);
    assert_says(finding->location, location);
    assert_says(finding->description, words);
    assert_near(finding->first_step, job.from ? job.from : 2, 1);
    assert_near(finding->last_step, job.until - 1, 2);
    end(sim, &job);
}

static void assert_cannot_tell(struct net_job job, const char *words)
{
    struct sim *sim = net_play(&job);
    const Rw__Finding *finding = slow_link_of(sim, 1);
    assert_int_equal(finding->n_hosts + finding->n_ranks, 0);
    assert_says(finding->title, "cannot tell");
    assert_says(finding->description, words);
    end(sim, &job);
}

static void assert_none(struct net_job job, bool network_bound)
{
    job.noise = 0.03;
    struct sim *sim = net_play(&job);
    const Rw__Report *report = sim_report(sim);
    assert_findings(report, "slow_link", 0);
    assert_findings(report, "network_bound", network_bound);
    assert_true(!network_bound || sim_gap(sim, "slow_link_unknown"));
    end(sim, &job);
}

static void a_limit_in_the_host_is_named_and_not_the_late_neighbour(void **state)
{
    (void)state;
    struct net_job job = {.shape = NET_RING, .fault = NET_LIMIT, .host = 1, .ranks_per_host = 2};
    assert_named(job, "eth0", "eth0 of node1 limits it to 839 Mbit/s; the other hosts have 8.39");
    job.separate = true;
    job.jammed_agents = 4;
    assert_named(job, "eth1", "eth1 of node1");
}

static void noise_just_before_a_limit_is_not_its_start(void **state)
{
    (void)state;
    for (int from = 14; from < 22; from++) {
        struct net_job job = {.seed = from,
                              .fault = NET_LIMIT,
                              .host = 1,
                              .steps = 60,
                              .from = from,
                              .work_ms = 26,
                              .transfer_ms = 8,
                              .noise = 0.15};
        struct sim *sim = net_play(&job);
        assert_near(slow_link_of(sim, 1)->first_step, from, 1);
        assert_near(assert_findings(sim->draft.report, "network_bound", 1)->first_step, from, 1);
        end(sim, &job);
    }
}

static void a_port_at_a_lower_speed_is_named(void **state)
{
    (void)state;
    assert_named(
        (struct net_job){
            .medium = NET_RDMA, .separate = true, .fault = NET_SPEED, .host = 2, .factor = 2},
        "mlx5_0:1", "runs at 4.19 Gbit/s");
}

static void tcp_shows_a_limit_in_the_switch(void **state)
{
    (void)state;
    struct net_job job = {.separate = true, .fault = NET_UPLINK, .host = 3};
    assert_named(job, "eth1", "eth1 of node3 sends the job's data");
    job.fault = NET_DOWNLINK;
    job.from = 40;
    job.until = 110;
    assert_named(job, "eth1", "eth1 of node3 receives the job's data");
}

static void an_old_rate_neither_clears_a_host_nor_blames_its_partner(void **state)
{
    (void)state;
    struct net_job job = {
        .separate = true, .stale = true, .fault = NET_UPLINK, .host = 3, .factor = 30};
    assert_named(job, "eth1", "eth1 of node3 sends");
    job.host = NET_ALL_HOSTS;
    assert_none(job, true);
}

static void in_a_ring_only_probes_tell_the_two_ends_apart(void **state)
{
    (void)state;
    struct net_job job = {.shape = NET_RING, .fault = NET_UPLINK, .host = 1, .factor = 30};
    assert_named(job, "eth0", "clock probes");
    job.fault = NET_DOWNLINK;
    assert_named(job, "eth0", "clock probes");
    job.separate = true;
    job.jammed_agents = 1;
    assert_cannot_tell(job, "Between node0 and node1");
}

static void probes_that_share_the_port_stand_alone(void **state)
{
    (void)state;
    struct net_job job = {.medium = NET_RDMA, .fault = NET_UPLINK, .host = 2, .factor = 30};
    assert_named(job, "mlx5_0:1", "Clock probes");
    job.separate = true;
    job.jammed_agents = 1;
    assert_none(job, true);
}

static void errors_count_once_the_transfer_has_risen(void **state)
{
    (void)state;
    struct net_job job = {
        .medium = NET_RDMA, .separate = true, .fault = NET_ERRORS, .host = 1, .from = 50};
    assert_named(job, "mlx5_0:1", "200 errors a second");
    job.factor = 1;
    assert_none(job, false);
}

static void like_calls_name_a_host_without_samples(void **state)
{
    (void)state;
    struct net_job job = {.medium = NET_UNSAMPLED, .hosts = 8, .fault = NET_UPLINK, .host = 5};
    job.shape = NET_GRID;
    assert_named(job, "allreduce of 1 MiB", "like calls elsewhere");
    job.shape = NET_PIPELINE;
    assert_named(job, "messages of 1 MiB", "like calls elsewhere");
    job.shape = NET_HALO;
    assert_named(job, "messages of 1 MiB", "like calls elsewhere");
    job.shape = NET_ROWS;
    assert_cannot_tell(job, "allreduce of 1 MiB on ranks 4-5");
}

static void delay_probes_of_host_5(struct sim *sim, Rw__BatchBody *body, Rw__Batch *batch)
{
    (void)sim, (void)body;
    if (batch->agent == 5 + 1) {
        batch->probes[0]->sent_ns -= 40 * RW_MS;
        batch->probes[0]->round_trip_ns += 80 * RW_MS;
    }
}

static void a_vague_clock_is_no_slow_link(void **state)
{
    (void)state;
    for (enum net_shape shape = NET_GRID; shape <= NET_HALO; shape++) {
        struct net_job job = {.medium = NET_UNSAMPLED, .hosts = 8, .shape = shape};
        struct sim *sim = net_play(&job);
        sim->edit_batch = delay_probes_of_host_5;
        slow_link_of(sim, 0);
        end(sim, &job);
    }
}

static void a_host_that_lacks_cores_has_no_slow_link(void **state)
{
    (void)state;
    assert_none((struct net_job){.medium = NET_UNSAMPLED,
                                 .shape = NET_GRID,
                                 .fault = NET_UPLINK,
                                 .factor = 3,
                                 .crowded = true},
                false);
}

static void two_slow_hosts_are_both_named(void **state)
{
    (void)state;
    for (enum net_fault fault = NET_LIMIT; fault <= NET_UPLINK; fault++) {
        struct net_job job = {.hosts = 16, .fault = fault, .host = 2, .other_host = 9};
        struct sim *sim = net_play(&job);
        assert_int_equal(blamed_by(slow_link_of(sim, 1)), 1 << 2 | 1 << 9);
        end(sim, &job);
    }
}

static void the_ratio_is_given_only_where_normal_is_known(void **state)
{
    (void)state;
    for (int from = 0; from <= 50; from += 50) {
        struct net_job job = {.fault = NET_LIMIT, .host = 1, .from = from};
        struct sim *sim = net_play(&job);
        const Rw__Finding *finding = slow_link_of(sim, 1);
        if (from)
            assert_near(metric_of(finding, "transfer_ratio"), 10, 0.3);
        else
            assert_true(isnan(metric_of(finding, "transfer_ratio")));
        assert_near(metric_of(finding, "excess_s"), 0.0135, 0.001);
        assert_string_equal(finding->severity, "critical");
        assert_true(sim->announced_ranks == 2);
        end(sim, &job);
    }
}

static void equally_slow_links_name_nobody(void **state)
{
    (void)state;
    for (enum net_fault fault = NET_LIMIT; fault < NET_FAULTS; fault++)
        assert_none((struct net_job){.fault = fault, .host = NET_ALL_HOSTS}, true);
    assert_none((struct net_job){.bursts = true, .fault = NET_LIMIT, .host = NET_ALL_HOSTS}, true);
    assert_none((struct net_job){.medium = NET_UNSAMPLED, .fault = NET_LIMIT, .host = 1}, true);
}

static void a_slow_coordinator_or_a_late_rank_is_no_slow_link(void **state)
{
    (void)state;
    assert_none((struct net_job){.medium = NET_RDMA, .jammed_agents = NET_ALL_HOSTS}, false);
    for (enum net_shape shape = 0; shape < NET_SHAPES; shape++)
        assert_none((struct net_job){.shape = shape, .hosts = 8, .late_ms = 10}, false);
}

static void a_slower_link_that_costs_nothing_is_only_listed(void **state)
{
    (void)state;
    struct net_job job = {.fault = NET_SPEED, .host = 1, .factor = 2, .transfer_ms = 0.2};
    struct sim *sim = net_play(&job);
    assert_null(slow_link_of(sim, 0));
    Rw__HostReport **hosts = sim->draft.report->hosts;
    const Rw__InterfaceReport *slow = hosts[1]->network->interfaces[0];
    assert_near(2 * slow->speed_gb_s, hosts[0]->network->interfaces[0]->speed_gb_s, 1e-6);
    assert_near(slow->sent_bytes, 150 * 1.5 * (1 << 20), 1 << 20);
    assert_true(slow->carries_job && slow->carries_agent && !slow->has_limit_gb_s);
    assert_near(hosts[1]->network->delay_back_s, 1e-4, 4e-4);
    end(sim, &job);
}

static void (*sound_sample)(struct sim *, Rw__BatchBody *, Rw__Batch *);

static void spoil(struct sim *sim, Rw__BatchBody *body, Rw__Batch *batch)
{
    static const uint64_t extremes[] = {0, 1, INT64_MAX, (uint64_t)INT64_MIN, UINT64_MAX};
    sound_sample(sim, body, batch);
    Rw__NetworkSample *sample = body->network;
    if (!sample)
        return;
    Rw__LinkSample *link = sample->links[0];
    Rw__FlowSample *flow = link->flows[0];
    void *fields[] = {&sample->time_ns,
                      &sample->interval_ns,
                      &link->speed_bits,
                      &link->limit_bits,
                      &link->sent_bytes,
                      &link->errors,
                      &link->addresses[0],
                      &flow->bytes,
                      &flow->delivery_bytes,
                      &flow->busy_us,
                      &flow->retransmits,
                      &sample->probe->sent_ns,
                      &sample->probe->coordinator_ns};
    uint64_t choice = rw_mix(batch->agent, batch->number);
    memcpy(fields[choice % RW_COUNT_OF(fields)], &extremes[(choice >> 8) % RW_COUNT_OF(extremes)],
           sizeof(uint64_t));
    link->name = "eth\033[2J";
}

static void wild_samples_leave_finite_figures_and_plain_names(void **state)
{
    (void)state;
    struct net_job job = {.fault = NET_LIMIT, .host = 1, .steps = 600};
    struct sim *sim = net_play(&job);
    sound_sample = sim->edit_batch;
    sim->edit_batch = spoil;
    const Rw__Report *report = sim_report(sim);
    for (size_t i = 0; i < report->n_hosts; i++) {
        const Rw__InterfaceReport *link = report->hosts[i]->network->interfaces[0];
        assert_string_equal(link->name, "eth?[2J");
        assert_true(isfinite(link->tcp_gb_s + link->tcp_retransmitted + link->tcp_round_trip_s));
    }
    for (size_t i = 0; i < report->n_findings; i++)
        for (size_t j = 0; j < report->findings[i]->n_metrics; j++)
            assert_true(isfinite(report->findings[i]->metrics[j]->value));
    end(sim, &job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_limit_in_the_host_is_named_and_not_the_late_neighbour),
        cmocka_unit_test(noise_just_before_a_limit_is_not_its_start),
        cmocka_unit_test(a_port_at_a_lower_speed_is_named),
        cmocka_unit_test(tcp_shows_a_limit_in_the_switch),
        cmocka_unit_test(an_old_rate_neither_clears_a_host_nor_blames_its_partner),
        cmocka_unit_test(in_a_ring_only_probes_tell_the_two_ends_apart),
        cmocka_unit_test(probes_that_share_the_port_stand_alone),
        cmocka_unit_test(errors_count_once_the_transfer_has_risen),
        cmocka_unit_test(like_calls_name_a_host_without_samples),
        cmocka_unit_test(a_vague_clock_is_no_slow_link),
        cmocka_unit_test(a_host_that_lacks_cores_has_no_slow_link),
        cmocka_unit_test(two_slow_hosts_are_both_named),
        cmocka_unit_test(the_ratio_is_given_only_where_normal_is_known),
        cmocka_unit_test(equally_slow_links_name_nobody),
        cmocka_unit_test(a_slow_coordinator_or_a_late_rank_is_no_slow_link),
        cmocka_unit_test(a_slower_link_that_costs_nothing_is_only_listed),
        cmocka_unit_test(wild_samples_leave_finite_figures_and_plain_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
