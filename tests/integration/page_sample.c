/* Prints the report.html of a simulated training job: page_sample JOB [RANKS [STEPS]].
 * JOB is healthy, straggler, divergence or hang; two, in which one rank diverges and the next is
 * slow; dense, which is a noisy straggler with random
 * figures for all that a job on GPUs reports; or hostile, which is that with a divergence, and with
 * markup in all its text. Past 64 ranks a step is only work and one all-reduce. */
#include "format.h"
#include "json.h"
#include "random.h"
#include "sim_notes.h"
#include "sim_stuck.h"

#include <math.h>
#include <string.h>

#define HOSTILE "</script><img src=x onerror=alert(1)>\"'&amp;<!--\n\x1b[31m\xff"
#define BLOCKS 4
#define HANG_TIMEOUT_MS 2000

struct job {
    int ranks;
    int steps;
    int culprit;
    int onset;
    double noise;
    bool slow;
    bool diverges;
    int slow_offset; /* from the culprit to the rank that is slow */
};

static double slowness(struct job job, int rank, int step)
{
    return job.slow && rank == job.culprit + job.slow_offset && step >= job.onset;
}

static void run_pass(struct sim *sim, struct job job, int rank, int step, bool backward)
{
    sim_begin(sim, rank, backward ? RW_NAME_BACKWARD : RW_NAME_FORWARD,
              backward ? "backward" : "forward");
    for (int i = 0; i < 2 * BLOCKS; i++) {
        char name[32];
        snprintf(name, sizeof(name), "blocks.%d.%s", i / 2, i % 2 ? "mlp" : "attention");
        double extra_ms = i == 5 && !backward ? 19 * slowness(job, rank, step) : 0;
        sim_region(sim, rank, RW_NAME_LAYER, name, (2 + i % 2) * (1 + backward) + extra_ms, 0.04);
    }
    sim_end(sim, rank);
}

static void read_values(struct sim *sim, struct job job, int rank, int step)
{
    double loss = 1 + 5 * exp(-3.0 * step / job.steps) + 0.1 * sin(1.7 * step + 2.3 * rank);
    bool differs = job.diverges && rank == job.culprit && step >= job.onset;
    sim_scalar(sim, rank, "loss", loss);
    sim_reading(sim, rank, "head.weight", RW_ROLE_LOCAL_GRADIENT, SIM_ALONE)->stats.norm = loss / 3;
    struct rw_reading_note *weight =
        sim_reading(sim, rank, "head.weight", RW_ROLE_PARAMETER, SIM_WORLD);
    weight->stats.checksum = rw_mix(step + 1, differs + 1);
    weight->stats.norm = 12 + 0.01 * step + 0.003 * differs;
}

static void train(struct sim *sim, struct job job, int step)
{
    for (int rank = 0; rank < job.ranks; rank++)
        run_pass(sim, job, rank, step, false);
    sim_collective(sim, SIM_WORLD, RW_OP_ALLGATHER, 1 << 16, 0.6);
    for (int rank = 0; rank < job.ranks; rank++)
        run_pass(sim, job, rank, step, true);
    sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 32 << 20, 5);
    sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 1 << 20, 0.3);
    sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 8, 0.03);
    for (int rank = 0; rank < job.ranks; rank++)
        read_values(sim, job, rank, step);
    sim_steps(sim);
}

static void reduce(struct sim *sim, struct job job, int step)
{
    for (int rank = 0; rank < job.ranks; rank++)
        sim_work(sim, rank, 40 + 12 * slowness(job, rank, step), job.noise);
    sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 32 << 20, 5);
}

static void get_stuck(struct sim *sim, struct job job)
{
    sim->cut_ms = sim_latest_ms(sim) + 3 * HANG_TIMEOUT_MS;
    struct sim_fate *fate = sim_stall(sim, job.culprit, 'S');
    fate->region = "data_loading";
    fate->frame = "loader.py:88 in read_shard";
    for (int rank = 0; rank < job.ranks; rank++)
        if (rank != job.culprit)
            sim_block(sim, rank, SIM_WORLD, RW_OP_ALLREDUCE, 32 << 20);
}

/* Every number and name of it is set, and its lists of messages have four. */
static void *invent(struct sim *sim, const ProtobufCMessageDescriptor *descriptor)
{
    char *message = rw_draft_message(&sim->draft, descriptor);
    for (unsigned i = 0; i < descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &descriptor->fields[i];
        void *value = message + field->offset, *quantifier = message + field->quantifier_offset;
        double share = exp(-fabs(random_normal(&sim->random)));
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            size_t count = *(size_t *)quantifier = field->type == PROTOBUF_C_TYPE_MESSAGE ? 4 : 0;
            void **items = *(void ***)value = rw_arena_alloc(&sim->draft.arena, 4 * sizeof(void *));
            for (size_t j = 0; j < count; j++)
                items[j] = invent(sim, field->descriptor);
        } else if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
            *(void **)value = invent(sim, field->descriptor);
        } else if (field->type == PROTOBUF_C_TYPE_STRING) {
            *(char **)value = rw_draft_text(&sim->draft, "%s %.0f", field->name, 1e4 * share);
        } else {
            if (field->label == PROTOBUF_C_LABEL_OPTIONAL)
                *(protobuf_c_boolean *)quantifier = true;
            if (field->type == PROTOBUF_C_TYPE_DOUBLE)
                *(double *)value = share;
            else if (field->type == PROTOBUF_C_TYPE_UINT64)
                *(uint64_t *)value = (uint64_t)(1e9 * share);
        }
    }
    return message;
}

static void add_invented(struct sim *sim)
{
    struct rw_draft *draft = &sim->draft;
    Rw__Report *report = draft->report;
    for (size_t i = 0; i < report->n_hosts; i++) {
        report->hosts[i]->resources = invent(sim, &rw__host_resources__descriptor);
        report->hosts[i]->network = invent(sim, &rw__host_network__descriptor);
    }
    for (size_t i = 0; i < report->n_ranks; i++) {
        Rw__RankReport *rank = report->ranks[i];
        rank->resources = invent(sim, &rw__rank_resources__descriptor);
        rank->gpu = invent(sim, &rw__gpu_report__descriptor);
        rank->gpu->rank = rank->rank;
        RW_APPEND(draft, report, gpus, rank->gpu);
        RW_APPEND(draft, report, pools, invent(sim, &rw__pool_report__descriptor));
        if (i % 2)
            continue;
        RW_APPEND(draft, report, kernels, invent(sim, &rw__kernel_report__descriptor));
        RW_APPEND(draft, report, groups, invent(sim, &rw__group_fit__descriptor));
        RW_APPEND(draft, report, collectives, invent(sim, &rw__traffic_report__descriptor));
    }
    RW_APPEND(draft, report, advice, invent(sim, &rw__advice__descriptor));
    Rw__Finding *hang = rw_draft_finding(draft, "hang", RW_CRITICAL);
    hang->title = hang->description = hang->suggestion = rw_draft_text(draft, "invented");
    hang->hang = invent(sim, &rw__hang_report__descriptor);
}

/* Leaves alone the text that the page's logic goes by. */
static void make_hostile(ProtobufCMessage *message, struct rw_draft *draft)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const char *values;
        size_t count = rw_field_values(message, field, &values);
        bool is_kind = message->descriptor == &rw__finding__descriptor && field->id == 1;
        for (size_t j = 0; j < count && !is_kind; j++) {
            if (field->type == PROTOBUF_C_TYPE_STRING)
                ((char **)values)[j] = rw_draft_text(draft, HOSTILE);
            else if (field->type == PROTOBUF_C_TYPE_MESSAGE)
                make_hostile(((ProtobufCMessage **)values)[j], draft);
        }
    }
}

static void spoil(struct rw_draft *draft)
{
    make_hostile(&draft->report->base, draft);
    Rw__Finding *finding = rw_draft_finding(draft, HOSTILE, RW_LOW);
    finding->title = rw_draft_text(draft, "a kind of tomorrow");
    finding->description = finding->suggestion = rw_draft_text(draft, HOSTILE);
    for (int32_t rank = 0; rank < 10; rank += rank == 6 ? 3 : 1)
        RW_APPEND(draft, finding, ranks, rank);
    rw_draft_metric(draft, finding, HOSTILE, 1);
    rw_draft_gap(draft, HOSTILE, true, rw_draft_text(draft, HOSTILE));
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    bool hostile = strcmp(name, "hostile") == 0, hangs = strcmp(name, "hang") == 0;
    bool dense = hostile || strcmp(name, "dense") == 0;
    bool two = strcmp(name, "two") == 0;
    struct job job = {.ranks = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 8,
                      .steps = argc > 3 ? (int)strtol(argv[3], NULL, 10) : 120,
                      .noise = dense ? 0.15 : 0.02,
                      .slow_offset = two,
                      .slow = dense || two || strcmp(name, "straggler") == 0,
                      .diverges = hostile || two || strcmp(name, "divergence") == 0};
    if (job.ranks < 2 || job.steps < 1 ||
        !(job.slow || job.diverges || hangs || strcmp(name, "healthy") == 0)) {
        fputs("usage: page_sample JOB [RANKS [STEPS]]\n", stderr);
        return 2;
    }
    job.culprit = 2 * job.ranks / 3;
    job.onset = job.steps / 3;

    struct sim *sim = sim_create(job.ranks, 1);
    sim->keeps_bottleneck = !job.slow;
    sim->ranks_per_host = job.ranks > 64 ? 8 : 2;
    for (int rank = 0; rank < job.ranks; rank++)
        sim->ranks[rank].running = 1;
    struct sim_stuck *stuck = hangs ? sim_stuck_create(sim, HANG_TIMEOUT_MS) : NULL;
    for (int step = 0; step < job.steps; step++)
        (job.ranks > 64 ? reduce : train)(sim, job, step);
    if (hangs)
        get_stuck(sim, job);
    const Rw__Report *report = sim_report(sim);
    if (dense)
        add_invented(sim);
    if (hostile)
        spoil(&sim->draft);
    rw_render_html(report, stdout);
    free(stuck);
    sim_destroy(sim);
    return 0;
}
