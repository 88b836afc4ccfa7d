/* Faults in the values of jobs with replicas, stages and shards, read as PyTorch's are. */
#include "scenario.h"

#include "random.h"
#include "sim_values.h"

#include <stdio.h>

static int draw(struct trial *trial, int least, int most)
{
    return least + (int)(random_bits(&trial->random) % (uint64_t)(most - least + 1));
}

static double draw_scale(struct trial *trial, double least, double most)
{
    return least * pow(most / least, random_uniform(&trial->random));
}

/* Half of them have replicas alone. */
static struct training draw_job(struct trial *trial, int fewest_replicas, int most_stages)
{
    struct training job = {.steps = trial->size > 64 ? 45 : draw(trial, 60, 90),
                           .work_ms = draw_scale(trial, 30, trial->size > 64 ? 60 : 200),
                           .noise = draw_scale(trial, 0.3, 3),
                           .spread = draw_scale(trial, 0.03, 0.3),
                           .hard_share = 0.02,
                           .decay = draw_scale(trial, 0.001, 0.02),
                           .unevenness = draw_scale(trial, 1, 30),
                           .check_every = draw(trial, 0, 3) || trial->size > 64 ? 8 : 1};
    bool split = draw(trial, 0, 1);
    do {
        job.stages = split ? 1 << draw(trial, 0, 2) : 1;
        job.shards = split ? 1 << draw(trial, 0, 2) : 1;
        job.replicas = trial->size / job.stages / job.shards;
    } while (job.replicas < fewest_replicas || job.stages > most_stages);
    job.from = draw(trial, 8, job.steps - 36);
    job.first_culprit = draw(trial, 0, trial->size - 1);
    job.culprits = 1;
    job.layer = draw(trial, 0, TRAINING_LAYERS - 1);
    return job;
}

static void spread_to_replica(struct training *job)
{
    job->culprits = job->stages * job->shards;
    job->first_culprit -= job->first_culprit % job->culprits;
}

static void play(struct trial *trial, struct training *job)
{
    trial->sim = training_play(job, trial->seed);
    snprintf(trial->notes, sizeof(trial->notes),
             "%dx%dx%d, %d steps, noise %.2f, spread %.2f, uneven %.0f, x%.3g in layer %d from %d",
             job->replicas, job->stages, job->shards, job->steps, job->noise, job->spread,
             job->unevenness, job->factor, job->layer, job->from);
}

static void plant(struct trial *trial, struct training *job, enum training_fault fault,
                  const char *kind, const char *cause)
{
    job->fault = fault;
    play(trial, job);
    trial->faults[0] = (struct fault){.kind = kind, .cause = cause};
    trial->first_step = job->from;
    trial->onset_ms = job->onset_ms;
    trial->step_ms = (trial->sim->ranks[0].now_ms - SIM_START_MS) / job->steps;
}

static void blame(struct trial *trial, struct training *job, enum training_fault fault,
                  const char *kind, const char *cause)
{
    plant(trial, job, fault, kind, cause);
    for (int i = 0; i < job->culprits; i++)
        RW_PUSH(trial->faults[0].ranks, job->first_culprit + i);
}

static void flipped_bit(struct trial *trial)
{
    struct training job = draw_job(trial, 4, 4);
    job.presumed = job.replicas == trial->size && draw(trial, 0, 1);
    blame(trial, &job, FLIPS_BIT, "divergence", "parameter");
}

static void skipped_reduce(struct trial *trial)
{
    struct training job = draw_job(trial, 4, 4);
    if (draw(trial, 0, 1))
        spread_to_replica(&job);
    blame(trial, &job, SKIPS_REDUCE, "divergence", "gradient");
}

/* No vote can tell who is right. */
static void no_majority(struct trial *trial)
{
    struct training job = draw_job(trial, 2, 4);
    if (job.replicas > 2) {
        job.first_culprit = 0;
        job.culprits = trial->size;
    }
    plant(trial, &job, SKIPS_REDUCE, "divergence", "gradient");
}

/* The first stage reads the batch. */
static void nan_batch(struct trial *trial)
{
    struct training job = draw_job(trial, 2, 4);
    job.first_culprit -= job.first_culprit / job.shards % job.stages * job.shards;
    job.scaled = draw(trial, 0, 1);
    blame(trial, &job, NAN_IN_BATCH, "non_finite", NULL);
}

static void nan_forward(struct trial *trial)
{
    struct training job = draw_job(trial, 2, 4);
    job.scaled = draw(trial, 0, 1);
    blame(trial, &job, NAN_IN_FORWARD, "non_finite", NULL);
}

static void nan_backward(struct trial *trial)
{
    struct training job = draw_job(trial, 2, 4);
    blame(trial, &job, NAN_IN_BACKWARD, "non_finite", NULL);
}

static void wrong_size(struct trial *trial)
{
    struct training job = draw_job(trial, 4, 4);
    job.factor = pow(draw_scale(trial, 4, 100), draw(trial, 0, 1) ? 1 : -1);
    if (draw(trial, 0, 1))
        spread_to_replica(&job);
    blame(trial, &job, SCALES_GRADIENT, "gradient_outlier", "size");
}

/* A direction shows only where the replicas' gradients have one in common. */
static void wrong_sign(struct trial *trial)
{
    struct training job = draw_job(trial, 4, 4);
    job.noise = draw_scale(trial, 0.3, 1.2);
    blame(trial, &job, NEGATES_GRADIENT, "gradient_outlier", "direction");
}

static void wrong_labels(struct trial *trial)
{
    struct training job = draw_job(trial, 4, 1);
    job.noise = draw_scale(trial, 0.3, 1.2);
    job.factor = draw_scale(trial, 1.5, 4);
    spread_to_replica(&job);
    blame(trial, &job, HAS_WRONG_LABELS, "gradient_outlier", "direction");
}

/* As from a flipped bit of an exponent. */
static void wild_step(struct trial *trial)
{
    struct training job = draw_job(trial, 2, 4);
    job.factor = draw_scale(trial, 1e3, 1e12);
    blame(trial, &job, HAS_WILD_STEP, "gradient_outlier", "size");
}

static void exploding(struct trial *trial)
{
    struct training job = draw_job(trial, 2, 4);
    job.factor = draw_scale(trial, 1.4, 5);
    plant(trial, &job, EXPLODES, "gradient_health", "exploding");
}

static void vanishing(struct trial *trial)
{
    struct training job = draw_job(trial, 2, 4);
    job.factor = draw_scale(trial, 1e-14, 1e-8);
    plant(trial, &job, VANISHES, "gradient_health", "vanishing");
}

static void dead(struct trial *trial)
{
    struct training job = draw_job(trial, 2, 4);
    plant(trial, &job, DIES, "gradient_health", "dead");
}

static void loss_spike(struct trial *trial)
{
    struct training job = draw_job(trial, 2, 4);
    job.factor = draw_scale(trial, 3, 100);
    plant(trial, &job, LOSS_SPIKES, "gradient_health", "loss_spike");
}

/* A job that reduces by hand does not say which ranks are replicas. */
static void shards_and_stages(struct trial *trial)
{
    struct training job;
    do
        job = draw_job(trial, 1, 4);
    while (job.replicas == trial->size);
    job.unevenness = draw_scale(trial, 3, 1000);
    job.presumed = draw(trial, 0, 1);
    play(trial, &job);
}

static void loss_scaler(struct trial *trial)
{
    struct training job = draw_job(trial, 2, 4);
    job.scaled = true;
    play(trial, &job);
}

static void noisy_gradients(struct trial *trial)
{
    struct training job = draw_job(trial, 2, 4);
    job.noise = draw_scale(trial, 0.5, 10);
    job.spread = draw_scale(trial, 0.2, 0.6);
    job.hard_share = draw_scale(trial, 0.02, 0.2);
    job.decay = draw_scale(trial, 0.001, 0.1);
    play(trial, &job);
}

const struct scenario gradient_scenarios[] = {
    {"divergence/flipped_bit", flipped_bit, false},
    {"divergence/skipped_reduce", skipped_reduce, false},
    {"divergence/no_majority", no_majority, false},
    {"non_finite/batch", nan_batch, false},
    {"non_finite/forward", nan_forward, false},
    {"non_finite/backward", nan_backward, false},
    {"gradient_outlier/size", wrong_size, false},
    {"gradient_outlier/sign", wrong_sign, false},
    {"gradient_outlier/labels", wrong_labels, false},
    {"gradient_outlier/wild_step", wild_step, false},
    {"gradient_health/exploding", exploding, false},
    {"gradient_health/vanishing", vanishing, false},
    {"gradient_health/dead", dead, false},
    {"gradient_health/loss_spike", loss_spike, false},
    {"healthy/gradient_shards", shards_and_stages, true},
    {"healthy/gradient_scaler", loss_scaler, true},
    {"healthy/gradient_noise", noisy_gradients, true},
    {NULL, NULL, false},
};
