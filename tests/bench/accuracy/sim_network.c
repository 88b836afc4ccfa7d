#include "scenario.h"

#include "random.h"
#include "sim_links.h"

#include <stdio.h>

#define MOST_EVENTS 300000
#define SHORTEST_RUN_MS 8000

/* Below this a fault is too small to be a finding for sure. */
#define LEAST_SPEEDUP 1.05

static int pick(struct trial *trial, int count)
{
    return (int)(random_bits(&trial->random) % count);
}

/* Evenly on a scale of ratios. */
static double between(struct trial *trial, double low, double high)
{
    return low * pow(high / low, random_uniform(&trial->random));
}

static struct net_job draw(struct trial *trial, enum net_shape shape)
{
    struct net_job job = {.seed = trial->seed, .shape = shape, .ranks_per_host = 1};
    for (int i = shape == NET_GRID ? 0 : pick(trial, 4); i > 0; i--)
        job.ranks_per_host *= trial->size / job.ranks_per_host >= 8 ? 2 : 1;
    job.hosts = trial->size / job.ranks_per_host;
    job.steps = (int)rw_min(100 + pick(trial, 100), MOST_EVENTS / (5 * trial->size));
    job.work_ms = between(trial, 1, 4) * SHORTEST_RUN_MS / job.steps;
    job.transfer_ms = between(trial, 0.02, 0.2) * job.work_ms;
    job.bytes = (uint64_t)1 << (19 + pick(trial, 8));
    job.noise = between(trial, 0.01, 0.05);
    job.separate = pick(trial, 2);
    return job;
}

static void release(struct trial *trial)
{
    net_release(trial->sim->context);
    free(trial->sim->context);
}

static double step_ms_of(struct net_job job)
{
    sim_destroy(net_play(&job));
    net_release(&job);
    return job.slow_step_ms;
}

static void play(struct trial *trial, struct net_job drawn)
{
    struct net_job *job = rw_calloc(1, sizeof(*job));
    *job = drawn;
    trial->sim = net_play(job);
    trial->release = release;
    trial->step_ms = job->slow_step_ms;
    snprintf(trial->notes, sizeof(trial->notes),
             "shape %d medium %d fault %d x%.1f on host %d of %d from step %d of %d%s", job->shape,
             job->medium, job->fault, job->factor, job->host, job->hosts, job->from, job->steps,
             job->separate ? ", separate" : "");
}

static void plant(struct trial *trial, struct net_job job, enum net_fault fault,
                  double least_factor)
{
    job.host = pick(trial, job.hosts);
    job.from = pick(trial, 2) ? 0 : job.steps / 5 + pick(trial, job.steps / 3);
    job.factor = between(trial, least_factor, 30);
    double sound_ms = step_ms_of(job);
    job.fault = fault;
    while (step_ms_of(job) < LEAST_SPEEDUP * sound_ms)
        job.factor *= 1.5;
    play(trial, job);
    const struct net_job *played = trial->sim->context;
    trial->faults[0] = (struct fault){.kind = "slow_link", .speedup = trial->step_ms / sound_ms};
    for (int i = 0; i < played->ranks_per_host; i++)
        RW_PUSH(trial->faults[0].ranks, job.host * played->ranks_per_host + i);
    trial->allowed = "network_bound";
    trial->onset_ms = played->onset_ms;
    trial->first_step = job.from ? job.from : -1;
}

static void limited(struct trial *trial)
{
    plant(trial, draw(trial, pick(trial, NET_SHAPES)), NET_LIMIT, 1.5);
}

static void lower_speed(struct trial *trial)
{
    struct net_job job = draw(trial, pick(trial, NET_SHAPES));
    job.medium = pick(trial, 2) ? NET_RDMA : NET_TCP;
    plant(trial, job, NET_SPEED, 2);
}

/* In some of these, such as a ring with the agents on another network, nothing tells the host from
 * its partner. They count as misses. */
static void in_the_switch(struct trial *trial)
{
    plant(trial, draw(trial, pick(trial, NET_SHAPES)), pick(trial, 2) ? NET_UPLINK : NET_DOWNLINK,
          3);
}

static void told_by_calls(struct trial *trial)
{
    struct net_job job = draw(trial, NET_GRID + pick(trial, 3));
    job.medium = pick(trial, 2) ? NET_RDMA : NET_UNSAMPLED;
    plant(trial, job, pick(trial, 2) ? NET_UPLINK : NET_DOWNLINK, 3);
}

static void bound(struct trial *trial, bool by_latency)
{
    struct net_job job = draw(trial, pick(trial, 2) ? NET_TREE : NET_RING);
    job.fault = NET_LIMIT + pick(trial, 4);
    job.host = NET_ALL_HOSTS;
    job.factor = between(trial, 0.8, 4) * job.work_ms / job.transfer_ms;
    if (by_latency) {
        job.fault = NET_HEALTHY;
        job.transfer_ms *= job.factor;
        job.bytes = 8 << pick(trial, 8);
    }
    play(trial, job);
    trial->faults[0] =
        (struct fault){.kind = "network_bound", .cause = by_latency ? "latency" : "bandwidth"};
    trial->onset_ms = SIM_START_MS;
}

static void all_links_slow(struct trial *trial)
{
    bound(trial, false);
}

static void small_calls(struct trial *trial)
{
    bound(trial, true);
}

static void sound(struct trial *trial)
{
    struct net_job job = draw(trial, pick(trial, NET_SHAPES));
    job.medium = pick(trial, 3);
    play(trial, job);
}

static void agents_jammed(struct trial *trial)
{
    struct net_job job = draw(trial, pick(trial, NET_SHAPES));
    job.medium = pick(trial, 2) ? NET_RDMA : NET_TCP;
    job.jammed_agents = job.separate ? 1 + pick(trial, job.hosts) : NET_ALL_HOSTS;
    play(trial, job);
}

const struct scenario network_scenarios[] = {
    {"link_limited", limited, false},
    {"link_speed", lower_speed, false},
    {"link_in_switch", in_the_switch, false},
    {"link_by_calls", told_by_calls, false},
    {"network_bandwidth", all_links_slow, false},
    {"network_latency", small_calls, false},
    {"network_sound", sound, true},
    {"network_agents_jammed", agents_jammed, true},
    {NULL, NULL, false},
};
