#include "sim_links.h"

#include "random.h"
#include "sim_notes.h"

#include <string.h>

#define LATENCY_MS 0.02
#define STAGES 4
#define MAX_PEERS 12

/* A host's data of one step. */
struct sender {
    int peers[MAX_PEERS];
    double bytes[MAX_PEERS];
    int count;
    double received;
    double sampled_ms;
};

struct net_state {
    struct sim *sim;
    double rate; /* of a sound link, in bytes a millisecond */
    int step;
    double *step_ends_ms;
    struct sender *senders;
    struct rw_arena arena;
    uint64_t random;
};

static double jitter(struct net_job *job, double deviation)
{
    uint64_t *random = &job->state->random;
    double spread = random_uniform(random) < 0.02 ? 5 * deviation : deviation;
    return exp(spread * random_normal(random));
}

static bool is_slow(const struct net_job *job, int host, int step)
{
    return job->fault != NET_HEALTHY && step >= job->from && step < job->until &&
           (job->host == NET_ALL_HOSTS || host == job->host || (host && host == job->other_host));
}

static bool slows(const struct net_job *job, int host, int step, bool sending)
{
    return is_slow(job, host, step) && (job->fault == NET_SPEED || job->fault == NET_ERRORS ||
                                        sending == (job->fault != NET_DOWNLINK));
}

static double rate_between(const struct net_job *job, int from, int to, int step)
{
    bool slow = slows(job, from, step, true) || slows(job, to, step, false);
    return job->state->rate / (slow ? job->factor : 1);
}

/* Notes the data, and returns the time that it takes. The host's other ranks send as much. */
static double carry(struct net_job *job, int from, int to, double bytes)
{
    struct net_state *state = job->state;
    struct sender *sender = &state->senders[from];
    if (state->step == 0) {
        int at = 0;
        while (at < sender->count && sender->peers[at] != to)
            at++;
        sender->count += at == sender->count;
        sender->peers[at] = to;
        sender->bytes[at] += bytes;
        state->senders[to].received += bytes;
    }
    return bytes / rate_between(job, from, to, state->step);
}

/* The host after a slow one in the ring leaves last, and so comes last to the next call. */
static void allreduce(struct net_job *job, int group, int first_host, int hosts, int stride)
{
    struct sim *sim = job->state->sim;
    double bytes = 2.0 * (hosts - 1) / hosts * (double)job->bytes, ms = 0, last_ms = 0;
    int partners = job->shape == NET_TREE ? __builtin_ctz(hosts) : 1;
    for (int i = 0; i < hosts; i++) {
        for (int k = 0; k < partners; k++) {
            int to = job->shape == NET_TREE ? i ^ 1 << k : (i + 1) % hosts;
            ms = fmax(ms, partners * carry(job, first_host + i * stride, first_host + to * stride,
                                           bytes / partners));
        }
    }
    ms = (LATENCY_MS + ms) * jitter(job, 2 * job->noise);
    struct sim_group *members = &sim->groups[group];
    for (int i = 0; i < members->count; i++)
        last_ms = fmax(last_ms, sim->ranks[members->first + i * members->stride].now_ms);
    for (int i = 0; i < members->count; i++) {
        int rank = members->first + i * members->stride;
        bool early = job->shape == NET_RING && is_slow(job, job->host, job->state->step) &&
                     rank / job->ranks_per_host != (job->host + 1) % job->hosts;
        struct rw_event *event = sim_event(sim, rank, RW_KIND_CALL, RW_OP_ALLREDUCE, job->bytes,
                                           last_ms + (early ? 0.85 : 1) * ms);
        event->group = group + 1;
        event->seq = members->seq;
    }
    members->seq++;
}

static void work(struct net_job *job, int rank, double share)
{
    double ms = job->work_ms + (rank == 1 ? job->late_ms : 0);
    job->state->sim->ranks[rank].now_ms += share * ms * jitter(job, job->noise / 2);
}

static double message_ms(struct net_job *job, int from, int to)
{
    int each = job->ranks_per_host;
    double ms = each * carry(job, from / each, to / each, (double)job->bytes / each);
    return (LATENCY_MS + ms) * jitter(job, 2 * job->noise);
}

static struct rw_event *message(struct net_job *job, int rank, enum rw_op op, int peer,
                                double end_ms)
{
    struct rw_event *event = sim_event(job->state->sim, rank, RW_KIND_CALL, op, job->bytes, end_ms);
    event->peer = peer;
    event->seq = job->state->step;
    return event;
}

static void pipeline(struct net_job *job)
{
    struct sim *sim = job->state->sim;
    int each = job->ranks_per_host;
    for (int turn = 0; turn < 2 * STAGES; turn++) {
        int stage = turn < STAGES ? turn : 2 * STAGES - 1 - turn;
        for (int rank = 0; rank < sim->size; rank++) {
            if (rank / each % STAGES != stage)
                continue;
            work(job, rank, 0.5 / STAGES);
            if (turn % STAGES == STAGES - 1)
                continue;
            int to = rank + (turn < STAGES ? each : -each);
            double end_ms =
                fmax(sim->ranks[rank].now_ms, sim->ranks[to].now_ms) + message_ms(job, rank, to);
            message(job, rank, RW_OP_SEND, to, end_ms);
            message(job, to, RW_OP_RECV, rank, end_ms);
        }
    }
}

/* Each rank sends to the host `offset` ranks on, and receives, in one call. */
static void shift(struct net_job *job, int offset)
{
    struct sim *sim = job->state->sim;
    double *ends_ms = rw_calloc(sim->size, sizeof(double));
    for (int rank = 0; rank < sim->size; rank++) {
        int to = (rank + offset) % sim->size;
        ends_ms[rank] =
            fmax(sim->ranks[rank].now_ms, sim->ranks[to].now_ms) + message_ms(job, rank, to);
    }
    for (int rank = 0; rank < sim->size; rank++) {
        int from = (rank + sim->size - offset) % sim->size;
        double end_ms = fmax(ends_ms[rank], ends_ms[from]);
        message(job, rank, RW_OP_SEND, (rank + offset) % sim->size, end_ms);
        message(job, rank, RW_OP_RECV, from, end_ms)->flags = RW_FLAG_SAME_CALL;
    }
    free(ends_ms);
}

static void play_step(struct net_job *job)
{
    struct sim *sim = job->state->sim;
    int each = job->ranks_per_host, rows = job->hosts / 2;
    for (int rank = 0; job->shape != NET_PIPELINE && rank < sim->size; rank++)
        work(job, rank, 1);
    if (job->shape == NET_TREE || job->shape == NET_RING) {
        allreduce(job, SIM_WORLD, 0, job->hosts, 1);
        return;
    }
    if (job->shape == NET_PIPELINE) {
        pipeline(job);
    } else if (job->shape == NET_HALO) {
        shift(job, each);
        shift(job, sim->size - each);
    } else {
        for (int row = 0; row < rows; row++)
            allreduce(job, 1 + row, 2 * row, 2, 1);
        for (int column = 0; job->shape == NET_GRID && column < 2; column++)
            allreduce(job, 1 + rows + column, column, rows, 2);
    }
    sim_collective(sim, SIM_WORLD, RW_OP_ALLREDUCE, 8, LATENCY_MS);
}

/* How many steps, and parts of one, are over. */
static double steps_by(const struct net_job *job, double ms)
{
    double begin_ms = SIM_START_MS;
    for (int step = 0; step < job->steps; step++) {
        double end_ms = job->state->step_ends_ms[step];
        if (ms < end_ms)
            return step + fmax(0, ms - begin_ms) / (end_ms - begin_ms);
        begin_ms = end_ms;
    }
    return job->steps;
}

static void *keep(struct net_job *job, const void *data, size_t size)
{
    return rw_arena_copy(&job->state->arena, data, size);
}

static void add_flows(struct net_job *job, int host, double steps, int step, Rw__LinkSample *link)
{
    const struct sender *sender = &job->state->senders[host];
    link->n_addresses = 1;
    link->addresses = keep(job, &(uint64_t){1000 + host}, sizeof(uint64_t));
    link->flows = rw_arena_alloc(&job->state->arena, MAX_PEERS * sizeof(Rw__FlowSample *));
    for (int i = 0; i < sender->count; i++) {
        double rate = rate_between(job, host, sender->peers[i], step);
        Rw__FlowSample flow = RW__FLOW_SAMPLE__INIT;
        flow.peer = 1000 + sender->peers[i];
        flow.bytes = (uint64_t)(steps * sender->bytes[i]);
        double told =
            (job->stale && i == 1) || (job->bursts && host != 1) ? job->state->rate : rate;
        flow.delivery_bytes = (uint64_t)(1e3 * told * jitter(job, 4 * job->noise));
        flow.segments = flow.bytes / 1448;
        /* Acknowledgements that the receiver puts off count as busy time too. */
        flow.busy_us = (uint64_t)(1e3 * ((double)flow.bytes / rate + steps * job->work_ms / 4));
        flow.round_trip_us = 100;
        link->flows[link->n_flows++] = keep(job, &flow, sizeof(flow));
    }
}

static Rw__LinkSample job_link(struct net_job *job, int host, double steps, int step)
{
    const struct sender *sender = &job->state->senders[host];
    bool slow = is_slow(job, host, step);
    double bits = 8e3 * job->state->rate;
    Rw__LinkSample link = RW__LINK_SAMPLE__INIT;
    link.rdma = job->medium == NET_RDMA;
    link.name = link.rdma ? "mlx5_0:1" : job->separate ? "eth1" : "eth0";
    link.to_coordinator = !job->separate;
    link.speed_bits = (uint64_t)(slow && job->fault == NET_SPEED ? bits / job->factor : bits);
    if (slow && job->fault == NET_LIMIT) {
        link.limit_bits = (uint64_t)(bits / job->factor);
        link.held = 100;
    }
    link.errors = slow && job->fault == NET_ERRORS ? 40 : 0;
    for (int i = 0; i < sender->count; i++)
        link.sent_bytes += (uint64_t)(steps * sender->bytes[i]);
    link.received_bytes = (uint64_t)(steps * sender->received);
    if (!link.rdma)
        add_flows(job, host, steps, step, &link);
    return link;
}

static Rw__DelayProbe probe(struct net_job *job, int host, int step, double busy)
{
    struct sim *sim = job->state->sim;
    double delays_ms[2];
    bool queued = !job->separate && random_uniform(&job->state->random) < busy;
    for (int way = 0; way < 2; way++) {
        delays_ms[way] = 0.05 * jitter(job, 10 * job->noise);
        delays_ms[way] += queued && slows(job, host, step, way == 0) ? 4 * jitter(job, 0.3) : 0;
        delays_ms[way] = fmin(40, delays_ms[way]);
    }
    delays_ms[0] += job->jammed_agents == host + 1 || job->jammed_agents == NET_ALL_HOSTS ? 8 : 0;
    double sent_ms = sim->report_ms - 100;
    int rank = host * job->ranks_per_host;
    Rw__DelayProbe made = RW__DELAY_PROBE__INIT;
    made.sent_ns = sim_host_ns(sim, rank, sent_ms);
    made.coordinator_ns = llround(1e6 * (sent_ms + delays_ms[0]));
    made.received_ns = sim_host_ns(sim, rank, sent_ms + delays_ms[0] + delays_ms[1]);
    return made;
}

static void sample(struct sim *sim, Rw__BatchBody *body, Rw__Batch *batch)
{
    struct net_job *job = sim->context;
    int host = (int)batch->agent - 1;
    struct sender *sender = &job->state->senders[host];
    double before_ms = sender->sampled_ms, done = steps_by(job, sim->report_ms);
    sender->sampled_ms = sim->report_ms;
    rw_arena_clear(&job->state->arena);
    if (before_ms == 0)
        return;
    int step = (int)fmin(done, job->steps - 1);
    Rw__LinkSample link = job_link(job, host, done - steps_by(job, before_ms), step);
    /* A jammed network for the agents is busy with traffic that is not the job's. */
    Rw__LinkSample other = RW__LINK_SAMPLE__INIT;
    other.name = "eth0";
    other.to_coordinator = true;
    other.speed_bits = 1000000000;
    if (job->jammed_agents == host + 1) {
        other.limit_bits = other.speed_bits / 10;
        other.sent_bytes = other.limit_bits / 8 / 5;
        other.held = other.errors = 100;
    }
    Rw__LinkSample *links[] = {keep(job, &link, sizeof(link)), keep(job, &other, sizeof(other))};
    double interval_ms = sim->report_ms - before_ms;
    Rw__DelayProbe delay = probe(
        job, host, step, (double)link.sent_bytes * job->factor / job->state->rate / interval_ms);
    Rw__NetworkSample made = RW__NETWORK_SAMPLE__INIT;
    made.time_ns = sim_host_ns(sim, host * job->ranks_per_host, sim->report_ms);
    made.interval_ns = llround(1e6 * interval_ms);
    made.sockets_known = true;
    made.n_links = 1 + job->separate;
    made.links = keep(job, links, sizeof(links));
    made.probe = keep(job, &delay, sizeof(delay));
    body->network = keep(job, &made, sizeof(made));
}

static void set_defaults(struct net_job *job)
{
    job->hosts = job->hosts ? job->hosts : 4;
    job->ranks_per_host = job->ranks_per_host && job->shape != NET_GRID ? job->ranks_per_host : 1;
    job->steps = job->steps ? job->steps : 150;
    job->until = job->until ? job->until : job->steps;
    job->bytes = job->bytes ? job->bytes : 1 << 20;
    job->work_ms = job->work_ms > 0 ? job->work_ms : 20;
    job->transfer_ms = job->transfer_ms > 0 ? job->transfer_ms : 2;
    job->factor = job->factor > 0 ? job->factor : 10;
}

struct sim *net_play(struct net_job *job)
{
    /* What passes a link one after the other in a step, in calls' sizes. */
    static const double loads[NET_SHAPES] = {2, 2, 1, 2.5, 2 * (STAGES - 1), 2};
    set_defaults(job);
    int each = job->ranks_per_host;
    struct sim *sim = sim_create(job->hosts * each, job->seed);
    struct net_state *state = job->state = rw_calloc(1, sizeof(*state));
    *state = (struct net_state){.sim = sim,
                                .rate = loads[job->shape] * (double)job->bytes / job->transfer_ms,
                                .step_ends_ms = rw_calloc(job->steps, sizeof(double)),
                                .senders = rw_calloc(job->hosts, sizeof(struct sender)),
                                .random = job->seed << 32};
    sim->ranks_per_host = each;
    sim->context = job;
    sim->edit_batch = job->medium == NET_UNSAMPLED ? NULL : sample;
    for (int row = 0; (job->shape == NET_ROWS || job->shape == NET_GRID) && row < job->hosts / 2;
         row++)
        sim_group(sim, 2 * row * each, 2 * each, 1);
    for (int column = 0; job->shape == NET_GRID && column < 2; column++)
        sim_group(sim, column, job->hosts / 2, 2);
    for (int i = 0; job->crowded && i < each; i++)
        sim->ranks[job->host * each + i].running = sim->ranks[job->host * each + i].queued = 0.5;
    for (; state->step < job->steps; state->step++) {
        play_step(job);
        state->step_ends_ms[state->step] = sim->ranks[0].now_ms;
    }
    job->onset_ms = job->from ? state->step_ends_ms[job->from - 1] : SIM_START_MS;
    job->slow_step_ms =
        (state->step_ends_ms[job->until - 1] - job->onset_ms) / (job->until - job->from);
    return sim;
}

void net_release(struct net_job *job)
{
    rw_arena_clear(&job->state->arena);
    free(job->state->step_ends_ms);
    free(job->state->senders);
    free(job->state);
    job->state = NULL;
}
