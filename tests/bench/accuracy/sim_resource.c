/* Stragglers whose cause shows in the agent's samples, in jobs that also use what the culprit
 * lacks. */
#include "scenario.h"

#include "random.h"
#include "sim_usage.h"

#include <stdio.h>

/* The parts of a healthy step, as shares of it. */
struct job {
    struct trial *trial;
    struct sim *sim;
    struct sim_usage *usage;
    int steps;
    double shares[SIM_DOINGS];
    double noise;
    int culprits[2]; /* -1 for none */
    enum sim_doing extra;
    double excess;
    bool all_share; /* every rank takes turns with one other */
};

static double between(struct trial *trial, double low, double high)
{
    return low * pow(high / low, random_uniform(&trial->random));
}

static bool chance(struct trial *trial, double probability)
{
    return random_uniform(&trial->random) < probability;
}

static void release(struct trial *trial)
{
    sim_usage_detach(trial->sim);
}

static struct job draw_job(struct trial *trial, int size)
{
    struct job job = {trial, sim_create(size, trial->seed), .culprits = {-1, -1}};
    trial->sim = job.sim;
    trial->release = release;
    job.sim->ranks_per_host = 2 << random_bits(&trial->random) % 3;
    job.usage = sim_usage_attach(job.sim);
    job.usage->glance_ms = chance(trial, 0.4) ? 100 : 10;
    trial->step_ms = between(trial, 20, size > 128 ? 60 : 300);
    job.steps = (int)between(trial, 100, size > 128 ? 120 : 250);
    job.noise = between(trial, 0.003, 0.02);

    static const enum sim_doing usual[] = {SIM_SLEEPING, SIM_READING, SIM_COPYING, SIM_FAULTING,
                                           SIM_HELPED};
    job.shares[SIM_COMPUTING] = 1;
    for (size_t i = 0; i < RW_COUNT_OF(usual); i++)
        job.shares[SIM_COMPUTING] -= job.shares[usual[i]] =
            chance(trial, 0.35) * between(trial, 0.01, 0.18);
    bool yields = chance(trial, 0.5), unbound = chance(trial, 0.3), sampled = chance(trial, 0.5);
    for (int rank = 0; rank < size; rank++) {
        struct sim_seat *seat = &job.usage->seats[rank];
        seat->yields = yields;
        seat->samples_cpu = sampled;
        seat->core = unbound ? SIM_UNBOUND : seat->core;
    }
    return job;
}

/* Log-normal, with a rare pause that has a Pareto tail. */
static void work(struct job *job, int rank, bool slow)
{
    struct trial *trial = job->trial;
    double ms = trial->step_ms * exp(job->noise * random_normal(&trial->random));
    for (int doing = 0; doing < SIM_DOINGS; doing++)
        sim_spend(job->sim, rank, doing, ms * job->shares[doing]);
    if (job->all_share)
        sim_spend(job->sim, rank, SIM_QUEUED, ms * job->shares[SIM_COMPUTING]);
    if (chance(trial, 0.05 / job->sim->size))
        sim_spend(job->sim, rank, chance(trial, 0.5) ? SIM_QUEUED : SIM_SLEEPING,
                  ms * fmin(3, 0.05 * pow(random_uniform(&trial->random), -1 / 1.5)));
    if (slow)
        sim_spend(job->sim, rank, job->extra,
                  trial->step_ms * job->excess * exp(0.1 * random_normal(&trial->random)));
}

static void play(struct job *job)
{
    struct trial *trial = job->trial;
    for (int step = 0; step < job->steps; step++) {
        if (step == trial->first_step)
            trial->onset_ms = job->sim->ranks[0].now_ms;
        for (int rank = 0; rank < job->sim->size; rank++)
            work(job, rank,
                 step >= trial->first_step &&
                     (rank == job->culprits[0] || rank == job->culprits[1]));
        sim_collective(job->sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20, 0.03 * trial->step_ms);
    }
    snprintf(trial->notes, sizeof(trial->notes),
             "doing %d, +%.0f%%, %d steps of %.0f ms, reads %.0f%%, a glance each %.0f ms",
             job->extra, 100 * job->excess, job->steps, trial->step_ms,
             100 * job->shares[SIM_READING], job->usage->glance_ms);
}

static void plant(struct job *job, const char *cause, enum sim_doing extra)
{
    struct trial *trial = job->trial;
    job->extra = extra;
    trial->faults[0] = (struct fault){.kind = "straggler", .cause = cause};
    for (int i = 0; i < 2 && job->culprits[i] >= 0; i++)
        RW_PUSH(trial->faults[0].ranks, job->culprits[i]);
    play(job);
}

static void straggle(struct trial *trial, const char *cause, const enum sim_doing *ways,
                     size_t count)
{
    struct job job = draw_job(trial, trial->size);
    enum sim_doing extra = ways[random_bits(&trial->random) % count];
    job.culprits[0] = (int)(random_bits(&trial->random) % trial->size);
    job.excess = between(trial, 0.05, 1);
    trial->first_step = chance(trial, 0.3) ? 0 : (int)between(trial, 10, job.steps / 2.0);
    struct sim_seat *seat = &job.usage->seats[job.culprits[0]];
    seat->rival = extra == SIM_QUEUED ? "backup" : NULL;
    seat->quota = extra == SIM_THROTTLED ? 1 / (1 + job.excess) : 0;
    /* A thread that sleeps now and then cannot be told to be robbed, nor idle threads to wait. */
    if (extra == SIM_STOLEN || extra == SIM_HELPERS_QUEUED) {
        for (int doing = 0; doing < SIM_DOINGS; doing++)
            job.shares[doing] = doing == SIM_COMPUTING;
        job.shares[SIM_COMPUTING] -= job.shares[SIM_HELPED] = extra == SIM_STOLEN ? 0 : 0.5;
    }
    plant(&job, cause, extra);
}

#define STRAGGLER(name, ...)                                                                       \
    static void name(struct trial *trial)                                                          \
    {                                                                                              \
        static const enum sim_doing ways[] = {__VA_ARGS__};                                        \
        straggle(trial, #name, ways, RW_COUNT_OF(ways));                                           \
    }

STRAGGLER(compute, SIM_COMPUTING, SIM_COMPUTING, SIM_HELPED)
STRAGGLER(blocked, SIM_SLEEPING, SIM_SLEEPING, SIM_LOGGING)
STRAGGLER(cpu_contention, SIM_QUEUED, SIM_QUEUED, SIM_THROTTLED, SIM_STOLEN, SIM_HELPERS_QUEUED)
STRAGGLER(io, SIM_READING, SIM_SYNCING, SIM_SLOW_DISK, SIM_COPYING)
STRAGGLER(memory, SIM_FAULTING, SIM_PAGING, SIM_RECLAIMING)

static void bind_together(struct job *job, int first)
{
    for (int rank = first; rank < first + 2; rank++)
        job->usage->seats[rank] = (struct sim_seat){
            .core = first % job->sim->ranks_per_host, .has_core = 0.5, .samples_cpu = true};
}

static void shared_core(struct trial *trial)
{
    int size = chance(trial, 0.4) ? 2 + chance(trial, 0.5) : trial->size;
    struct job job = draw_job(trial, size);
    job.culprits[0] = 2 * (int)(random_bits(&trial->random) % (size / 2));
    job.culprits[1] = job.culprits[0] + 1;
    bind_together(&job, job.culprits[0]);
    job.excess = job.shares[SIM_COMPUTING] + job.shares[SIM_COPYING] + job.shares[SIM_FAULTING];
    trial->first_step = 0;
    plant(&job, "cpu_contention", SIM_QUEUED);
}

static void same_use(struct trial *trial)
{
    struct job job = draw_job(trial, trial->size);
    static const enum sim_doing heavy[] = {SIM_READING, SIM_SYNCING, SIM_FAULTING, SIM_PAGING,
                                           SIM_THROTTLED};
    job.shares[heavy[random_bits(&trial->random) % RW_COUNT_OF(heavy)]] += between(trial, 0.2, 1);
    for (int rank = 0; rank < trial->size; rank++)
        job.usage->seats[rank].quota = 1;
    play(&job);
}

static void sleepers_on_one_core(struct trial *trial)
{
    struct job job = draw_job(trial, chance(trial, 0.5) ? 2 : trial->size);
    for (int doing = 0; doing < SIM_DOINGS; doing++)
        job.shares[doing] = doing == SIM_SLEEPING;
    job.shares[SIM_COMPUTING] = between(trial, 0.002, 0.02);
    bind_together(&job, 0);
    play(&job);
}

static void too_few_cores(struct trial *trial)
{
    struct job job = draw_job(trial, trial->size);
    job.all_share = true;
    job.usage->usable_cores = rw_min(trial->size, job.sim->ranks_per_host) / 2;
    for (int rank = 0; rank < trial->size; rank += 2)
        bind_together(&job, rank);
    play(&job);
}

const struct scenario resource_scenarios[] = {
    {"cause_compute", compute, false},
    {"cause_blocked", blocked, false},
    {"cause_contention", cpu_contention, false},
    {"cause_shared_core", shared_core, false},
    {"cause_io", io, false},
    {"cause_memory", memory, false},
    {"cause_same_use", same_use, true},
    {"cause_sleepers_on_one_core", sleepers_on_one_core, true},
    {"cause_too_few_cores", too_few_cores, true},
    {NULL, NULL, false}};
