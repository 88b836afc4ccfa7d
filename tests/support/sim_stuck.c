#include "sim_stuck.h"

#include "sim_notes.h"

#include <math.h>

#define NEVER_MS 1e9

static bool has_come(const struct sim *sim, double ms)
{
    return ms > 0 && sim->report_ms >= ms;
}

static struct sim_fate *fate_of(const struct sim *sim, int rank)
{
    return &((struct sim_stuck *)sim->context)->fates[rank];
}

static void tell_fate(struct sim *sim, Rw__Process *process)
{
    /* A batch is encoded before the next host's is made. */
    static Rw__Vitals all_vitals[64];
    static Rw__Ending endings[64];
    struct sim_fate *fate = fate_of(sim, process->rank);
    if (has_come(sim, fate->quiet_ms) && !has_come(sim, fate->until_ms)) {
        Rw__Vitals *vitals = process->vitals = &all_vitals[process->rank % RW_COUNT_OF(all_vitals)];
        rw__vitals__init(vitals);
        vitals->state = (uint32_t)fate->state;
        vitals->region = fate->region ? (char *)fate->region : "";
        vitals->n_stack = fate->frame != NULL;
        vitals->stack = (char **)&fate->frame;
        vitals->io_bytes = fate->writes ? (uint64_t)sim->report_ms << 16 : 0;
    }
    if (has_come(sim, fate->end_ms)) {
        Rw__Ending *ending = process->ending = &endings[process->rank % RW_COUNT_OF(endings)];
        rw__ending__init(ending);
        ending->time_ns = sim_host_ns(sim, process->rank, fate->end_ms);
        ending->status_known = !fate->unseen;
        ending->exited = !fate->signal;
        ending->signal = fate->signal;
        ending->status = fate->status;
        ending->error = fate->error ? (char *)fate->error : "";
        process->ended = true;
    }
}

/* The agent tells of a process's end once. */
static void leave_out(struct sim *sim, Rw__BatchBody *body, Rw__Batch *batch)
{
    (void)batch;
    size_t kept = 0;
    for (size_t i = 0; i < body->n_processes; i++) {
        struct sim_fate *fate = fate_of(sim, body->processes[i]->rank);
        if (!has_come(sim, fate->silent_ms))
            body->processes[kept++] = body->processes[i];
        if (has_come(sim, fate->end_ms))
            fate->silent_ms = fate->end_ms;
    }
    body->n_processes = kept;
}

struct sim_stuck *sim_stuck_create(struct sim *sim, double timeout_ms)
{
    struct sim_stuck *stuck = rw_calloc(1, sizeof(*stuck) + sim->size * sizeof(struct sim_fate));
    rw__segment_start__init(&stuck->start);
    stuck->start.hang_timeout_ns = llround(timeout_ms * 1e6);
    sim->start = &stuck->start;
    sim->context = stuck;
    sim->edit = tell_fate;
    sim->edit_batch = leave_out;
    return stuck;
}

struct rw_event *sim_block(struct sim *sim, int rank, int group, enum rw_op op, uint64_t bytes)
{
    double now_ms = sim->ranks[rank].now_ms;
    struct rw_event *event = sim_event(sim, rank, RW_KIND_CALL, op, bytes, NEVER_MS);
    event->group = group + 1;
    event->seq = sim->groups[group].seq;
    sim->ranks[rank].now_ms = now_ms;
    fate_of(sim, rank)->stuck = true;
    return event;
}

struct rw_event *sim_block_message(struct sim *sim, int rank, enum rw_op op, int peer)
{
    struct rw_event *event = sim_block(sim, rank, SIM_WORLD, op, 1024);
    event->peer = peer;
    event->seq = op == RW_OP_SEND ? sim->sent[rank * sim->size + peer] : 0;
    event->flags = op == RW_OP_RECV ? RW_FLAG_UNNUMBERED : 0;
    return event;
}

struct sim_fate *sim_stall(struct sim *sim, int rank, char state)
{
    struct sim_fate *fate = fate_of(sim, rank);
    fate->stuck = true;
    fate->quiet_ms = sim->ranks[rank].now_ms + 300;
    fate->state = state;
    return fate;
}

static void try_allreduce(struct sim *sim, int group, uint64_t bytes)
{
    struct sim_group members = sim->groups[group];
    bool held = false;
    for (int i = 0; i < members.count; i++)
        held |= fate_of(sim, members.first + i * members.stride)->stuck;
    if (!held)
        sim_collective(sim, group, RW_OP_ALLREDUCE, bytes, 0.05);
    for (int i = 0; held && i < members.count; i++)
        if (!fate_of(sim, members.first + i * members.stride)->stuck)
            sim_block(sim, members.first + i * members.stride, group, RW_OP_ALLREDUCE, bytes);
}

static void try_message(struct sim *sim, int from, int to)
{
    bool sent = !fate_of(sim, from)->stuck;
    struct sim_message message = sent ? sim_send(sim, from, to) : (struct sim_message){0};
    if (sent && !fate_of(sim, to)->stuck)
        sim_receive(sim, message, 0.02);
    else if (!fate_of(sim, to)->stuck)
        sim_block_message(sim, to, RW_OP_RECV, from);
}

void sim_grid_step(struct sim *sim, int stages, double ms, double noise,
                   void (*meet)(struct sim *sim, int rank, void *context), void *context)
{
    int width = stages ? sim->size / stages : sim->size, pairs = sim->size / 2;
    for (int i = sim->group_count - 1; stages && i < pairs + 2 * stages; i++)
        i < pairs ? sim_group(sim, 2 * i, 2, 1)
                  : sim_group(sim, (i - pairs) / 2 * width + (i - pairs) % 2, width / 2, 2);
    for (int rank = 0; rank < sim->size; rank++) {
        if (rank >= width)
            try_message(sim, rank - width, rank);
        if (meet && !fate_of(sim, rank)->stuck)
            meet(sim, rank, context);
        if (!fate_of(sim, rank)->stuck)
            sim_work(sim, rank, ms / rw_max(1, stages), noise);
        if (stages && rank % 2)
            try_allreduce(sim, 1 + rank / 2, 4096);
    }
    for (int i = 0; i < 2 * stages; i++)
        try_allreduce(sim, 1 + pairs + i, 1 << 20);
    try_allreduce(sim, SIM_WORLD, 8);
}

double sim_latest_ms(const struct sim *sim)
{
    double latest_ms = 0;
    for (int rank = 0; rank < sim->size; rank++)
        latest_ms = fmax(latest_ms, sim->ranks[rank].now_ms);
    return latest_ms;
}
