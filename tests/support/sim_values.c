#include "sim_values.h"

#include "random.h"
#include "sim_notes.h"

#include <stdio.h>

/* The order of a rank's readings in a step. */
enum place {
    INPUT,
    OUTPUTS,
    LOSS = OUTPUTS + TRAINING_LAYERS,
    BACKWARD, /* from the last layer to the first */
    LOCAL = BACKWARD + TRAINING_LAYERS,
    REDUCED,
    NOWHERE
};

/* A part of the model is what one stage's shard holds. */
struct play {
    const struct training *job;
    struct sim *sim;
    uint64_t seed;
    int parts;
    int step;
    bool spoiled;     /* the parameters have NaNs */
    int overflowing;  /* the replica in which the scaled gradient does, or -1 */
    double scale;     /* of the loss */
    enum place *nans; /* by rank: its first in this step */
};

static int stage_of(const struct play *play, int rank)
{
    return rank % play->parts / play->job->shards;
}

static bool has_begun(const struct play *play, enum training_fault fault)
{
    return play->job->fault == fault && play->step >= play->job->from;
}

static bool has_struck(const struct play *play, enum training_fault fault, int rank)
{
    const struct training *job = play->job;
    return has_begun(play, fault) && rank >= job->first_culprit &&
           rank < job->first_culprit + job->culprits;
}

static bool strikes(const struct play *play, enum training_fault fault, int rank)
{
    return has_struck(play, fault, rank) && play->step == play->job->from;
}

/* The same for all who ask in this step. */
static uint64_t shared_random(const struct play *play, const char *purpose, int index)
{
    return rw_mix(rw_mix(rw_mix_text(play->seed, purpose), play->step), index);
}

static struct rw_reading_note *take(struct play *play, int rank, const char *name,
                                    enum rw_role role, enum place place)
{
    const struct training *job = play->job;
    int group = place < LOCAL ? SIM_ALONE : job->presumed ? SIM_WORLD : 1 + rank % play->parts;
    struct rw_reading_note *reading = sim_reading(play->sim, rank, name, role, group);
    bool gradient = role == RW_ROLE_GRADIENT || role == RW_ROLE_LOCAL_GRADIENT;
    reading->order = place;
    reading->flags |= (place < REDUCED ? RW_READING_PARTIAL : 0) |
                      (place >= LOCAL && job->presumed ? RW_READING_PRESUMED : 0) |
                      (gradient && job->scaled ? RW_READING_SCALED : 0);
    reading->stats.nans = role == RW_ROLE_PARAMETER ? play->spoiled : play->nans[rank] <= place;
    return reading;
}

static struct rw_reading_note *take_layer(struct play *play, int rank, int layer, enum rw_role role,
                                          enum place place)
{
    char name[32];
    snprintf(name, sizeof(name), "layer%d", stage_of(play, rank) * TRAINING_LAYERS + layer);
    return take(play, rank, name, role, place);
}

static void spoil(struct play *play, int rank, enum place place)
{
    if (place < play->nans[rank])
        play->nans[rank] = place;
}

/* Shards exchange after each layer, so they have a NaN one place later; and what a stage sends on,
 * the next has at its first place. */
static void pass_on(struct play *play, int first, bool forward)
{
    const struct training *job = play->job;
    enum place earliest = NOWHERE;
    for (int rank = first; rank < first + job->shards; rank++)
        earliest = play->nans[rank] < earliest ? play->nans[rank] : earliest;
    int next = stage_of(play, first) + (forward ? 1 : -1);
    for (int rank = first; rank < first + job->shards && earliest != NOWHERE; rank++) {
        spoil(play, rank, earliest + 1);
        if (next >= 0 && next < job->stages)
            spoil(play, rank + (forward ? job->shards : -job->shards), forward ? INPUT : BACKWARD);
    }
}

/* A stage's shards compute. Only a rank's first NaN is told. */
static void compute(struct play *play, int first, bool forward)
{
    const struct training *job = play->job;
    struct sim *sim = play->sim;
    for (int rank = first; rank < first + job->shards; rank++) {
        sim_work(sim, rank, job->work_ms / 2 / job->stages, 0.003);
        if (forward && strikes(play, NAN_IN_BATCH, rank))
            spoil(play, rank, INPUT);
        if (forward && (play->spoiled || strikes(play, NAN_IN_FORWARD, rank)))
            spoil(play, rank, OUTPUTS + (play->spoiled ? 0 : job->layer));
        if (!forward && strikes(play, NAN_IN_BACKWARD, rank))
            spoil(play, rank, LOCAL - 1 - job->layer);
    }
    pass_on(play, first, forward);
    if (job->shards > 1)
        sim_collective(sim, 1 + play->parts + first / job->shards, RW_OP_ALLREDUCE, 4096, 0.05);
    for (int rank = first; rank < first + job->shards; rank++) {
        enum place place = play->nans[rank];
        if (forward && place == INPUT)
            take(play, rank, "input", RW_ROLE_INPUT, place);
        else if (forward && place < LOSS)
            take_layer(play, rank, (int)place - OUTPUTS, RW_ROLE_OUTPUT, place);
        else if (!forward && place >= BACKWARD && place < LOCAL)
            take_layer(play, rank, LOCAL - 1 - (int)place, RW_ROLE_LOCAL_GRADIENT, place);
    }
}

/* The size of the gradient of a replica's batch, over the usual. */
static double hardness(const struct play *play, int replica)
{
    uint64_t random = shared_random(play, "batch", replica);
    double usual = exp(play->job->spread * random_normal(&random));
    return random_uniform(&random) < play->job->hard_share ? usual / sqrt(random_uniform(&random))
                                                           : usual;
}

static void take_loss(struct play *play, int rank)
{
    const struct training *job = play->job;
    double loss = (0.5 + 2 * exp(-job->decay * play->step)) *
                  pow(hardness(play, rank / play->parts), 1.0 / 3);
    if (has_struck(play, HAS_WRONG_LABELS, rank) ||
        (job->fault == LOSS_SPIKES && play->step == job->from))
        loss *= job->factor;
    sim_scalar(play->sim, rank, "loss", play->nans[rank] <= LOSS ? NAN : loss)->order = LOSS;
}

static void run_replica(struct play *play, int base)
{
    const struct training *job = play->job;
    for (int turn = 0; turn < 2 * job->stages; turn++) {
        bool forward = turn < job->stages;
        int stage = forward ? turn : 2 * job->stages - 1 - turn;
        int first = base + stage * job->shards, hop = forward ? job->shards : -job->shards;
        compute(play, first, forward);
        for (int rank = first; rank < first + job->shards; rank++) {
            if (turn == job->stages - 1)
                take_loss(play, rank);
            else if (turn < 2 * job->stages - 1)
                sim_receive(play->sim, sim_send(play->sim, rank, rank + hop), 0.05);
        }
    }
}

static double usual_norm(const struct play *play, int rank)
{
    const struct training *job = play->job;
    double depth = job->stages > 1 ? stage_of(play, rank) / (job->stages - 1.0) : 0;
    return play->scale * pow(job->unevenness, depth) * exp(-job->decay * play->step) *
           (has_begun(play, EXPLODES) ? pow(job->factor, fmin(30, 1 + play->step - job->from)) : 1);
}

static void take_local_gradient(struct play *play, int rank, const double *signal)
{
    const struct training *job = play->job;
    double sign = has_struck(play, NEGATES_GRADIENT, rank) ? -1 : 1;
    bool lost = has_struck(play, HAS_WRONG_LABELS, rank);
    double values[RW_SKETCH_WIDTH], largest = 0;
    for (int i = 0; i < RW_SKETCH_WIDTH; i++) {
        /* Uniform noise is far cheaper to draw, and a cosine cannot tell it from normal noise. */
        double noise = sqrt(12) * (random_uniform(&play->sim->random) - 0.5);
        values[i] = lost ? noise : sign * signal[i] + job->noise * noise;
        largest = fmax(largest, fabs(values[i]));
    }
    struct rw_reading_note *reading =
        take(play, rank, "all gradients", RW_ROLE_LOCAL_GRADIENT, LOCAL);
    for (int i = 0; i < RW_SKETCH_WIDTH; i++)
        reading->sketch[i] = (int8_t)(values[i] / largest * INT8_MAX);
    reading->sketched = true;
    reading->flags |= RW_READING_WHOLE;
    reading->stats.infs = rank / play->parts == play->overflowing;
    reading->stats.norm = usual_norm(play, rank) * hardness(play, rank / play->parts);
    if (has_struck(play, SCALES_GRADIENT, rank) || strikes(play, HAS_WILD_STEP, rank))
        reading->stats.norm *= job->factor;
}

static void reduce_part(struct play *play, int part)
{
    uint64_t random = shared_random(play, "signal", part);
    double signal[RW_SKETCH_WIDTH];
    for (int i = 0; i < RW_SKETCH_WIDTH; i++)
        signal[i] = random_normal(&random);
    bool bad = false;
    for (int rank = part; rank < play->sim->size; rank += play->parts) {
        take_local_gradient(play, rank, signal);
        bad |= play->nans[rank] != NOWHERE;
    }
    sim_collective(play->sim, 1 + part, RW_OP_ALLREDUCE, 1 << 20, 0.5);
    for (int rank = part; bad && rank < play->sim->size; rank += play->parts)
        spoil(play, rank, REDUCED);
}

static double layer_norm(const struct play *play, int rank, int layer)
{
    const struct training *job = play->job;
    int stage = stage_of(play, rank);
    if (has_begun(play, DIES) && stage == stage_of(play, job->first_culprit) && layer == job->layer)
        return 0;
    bool early = 2 * (stage * TRAINING_LAYERS + layer) < job->stages * TRAINING_LAYERS;
    return usual_norm(play, rank) * (has_begun(play, VANISHES) && early ? job->factor : 1);
}

/* A `layer` of -1 is the sentinel, which sees a skipped reduce and misses a single bit. */
static void take_replicated(struct play *play, int rank, int layer, enum rw_role role)
{
    bool gradient = role == RW_ROLE_GRADIENT;
    struct rw_reading_note *reading =
        layer < 0 ? take(play, rank, gradient ? "all gradients" : "all parameters", role, REDUCED)
                  : take_layer(play, rank, layer, role, REDUCED);
    bool odd = gradient ? strikes(play, SKIPS_REDUCE, rank)
                        : has_struck(play, SKIPS_REDUCE, rank) ||
                              (has_struck(play, FLIPS_BIT, rank) && layer == play->job->layer);
    reading->flags |= layer < 0 ? RW_READING_WHOLE | RW_READING_PARTIAL : 0;
    reading->stats.infs = gradient && play->overflowing >= 0;
    reading->stats.checksum = rw_mix(shared_random(play, "bits", rank % play->parts),
                                     odd || reading->stats.nans ? 1 + rank : 0);
    if (gradient && layer >= 0)
        reading->stats.norm = layer_norm(play, rank, layer);
}

static void run_step(struct play *play)
{
    const struct training *job = play->job;
    struct sim *sim = play->sim;
    uint64_t random = shared_random(play, "scaler", 0);
    bool overflows = job->scaled && (play->step < 3 || random_uniform(&random) < 0.05);
    play->overflowing = overflows ? (int)(random_bits(&random) % job->replicas) : -1;
    for (int rank = 0; rank < sim->size; rank++)
        play->nans[rank] = NOWHERE;
    for (int base = 0; base < sim->size; base += play->parts)
        run_replica(play, base);
    for (int part = 0; part < play->parts; part++)
        reduce_part(play, part);
    bool full = play->step < 2 || play->step % job->check_every == 0, bad = false;
    for (int rank = 0; rank < sim->size; rank++) {
        for (int layer = -1; layer < (full ? TRAINING_LAYERS : 0); layer++) {
            take_replicated(play, rank, layer, RW_ROLE_GRADIENT);
            take_replicated(play, rank, layer, RW_ROLE_PARAMETER);
        }
        bad |= play->nans[rank] != NOWHERE;
    }
    sim_steps(sim);
    /* A scaler skips the update. */
    play->spoiled |= bad && !job->scaled;
    if (job->scaled)
        play->scale *= overflows || bad ? 0.5 : play->step % 10 == 0 ? 2 : 1;
}

struct sim *training_play(struct training *job, uint64_t seed)
{
    int parts = job->stages * job->shards;
    struct sim *sim = sim_create(job->replicas * parts, seed);
    struct play play = {.job = job,
                        .sim = sim,
                        .seed = seed,
                        .parts = parts,
                        .scale = job->scaled ? 65536 : 1,
                        .nans = rw_calloc(sim->size, sizeof(*play.nans))};
    sim->ranks_per_host = sim->size > 32 ? 8 : 2;
    for (int part = 0; part < parts; part++)
        sim_group(sim, part, job->replicas, parts);
    for (int first = 0; job->shards > 1 && first < sim->size; first += job->shards)
        sim_group(sim, first, job->shards, 1);
    for (; play.step < job->steps; play.step++) {
        if (play.step == job->from)
            job->onset_ms = sim->ranks[job->first_culprit].now_ms;
        run_step(&play);
    }
    free(play.nans);
    return sim;
}
