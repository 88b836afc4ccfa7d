#include "simulator.h"

#include "chunk.h"
#include "codec.h"
#include "random.h"
#include "sim_notes.h"

#include <stdio.h>
#include <string.h>

#define BATCH_MS 200.0
#define LONG_CALL_MS 100.0
#define MESSAGE_BYTES 1024

struct player {
    struct sim *sim;
    struct rw_analysis *analysis;
    struct rw_arena arena;
    struct rw_chunk_encoder *encoder;
    ZSTD_CCtx *compressor;
    size_t *next; /* by rank: the first event that is not yet reported */
    uint64_t *dropped;
    double now_ms;
};

static uint64_t ns_of(double ms)
{
    return (uint64_t)llround(ms * 1e6);
}

struct sim *sim_create(int size, uint64_t seed)
{
    struct sim *sim = rw_calloc(1, sizeof(*sim));
    sim->size = size;
    sim->ranks_per_host = 2;
    sim->ranks = rw_calloc(size, sizeof(*sim->ranks));
    sim->sent = rw_calloc((size_t)size * size, sizeof(*sim->sent));
    sim->random = seed << 32;
    sim_group(sim, 0, size, 1);
    for (int rank = 0; rank < size; rank++) {
        sim->ranks[rank].now_ms = SIM_START_MS;
        sim_event(sim, rank, RW_KIND_CALL, RW_OP_INIT, 0, SIM_START_MS);
    }
    rw_draft_init(&sim->draft);
    return sim;
}

void sim_destroy(struct sim *sim)
{
    for (int rank = 0; rank < sim->size; rank++) {
        free(sim->ranks[rank].events.items);
        sim_notes_destroy(sim->ranks[rank].notes);
    }
    rw_draft_clear(&sim->draft);
    free(sim->ranks);
    free(sim->sent);
    free(sim);
}

int sim_group(struct sim *sim, int first, int count, int stride)
{
    sim->groups[sim->group_count] = (struct sim_group){first, count, stride, 0};
    return sim->group_count++;
}

void sim_work(struct sim *sim, int rank, double ms, double noise)
{
    sim->ranks[rank].now_ms += ms * exp(noise * random_normal(&sim->random));
}

struct rw_event *sim_event(struct sim *sim, int rank, enum rw_kind kind, enum rw_op op,
                           uint64_t bytes, double end_ms)
{
    struct sim_rank *own = &sim->ranks[rank];
    RW_PUSH(own->events, (struct rw_event){.begin = ns_of(own->now_ms),
                                           .end = ns_of(end_ms),
                                           .bytes = bytes,
                                           .group = SIM_WORLD + 1,
                                           .peer = RW_NO_PEER,
                                           .kind = kind,
                                           .op = op});
    own->now_ms = end_ms;
    return &own->events.items[own->events.count - 1];
}

void sim_collective(struct sim *sim, int group, enum rw_op op, uint64_t bytes, double transfer_ms)
{
    struct sim_group members = sim->groups[group];
    double last_ms = 0;
    for (int i = 0; i < members.count; i++)
        last_ms = fmax(last_ms, sim->ranks[members.first + i * members.stride].now_ms);
    for (int i = 0; i < members.count; i++) {
        int rank = members.first + i * members.stride;
        struct rw_event *event =
            sim_event(sim, rank, RW_KIND_CALL, op, bytes, last_ms + transfer_ms);
        event->group = group + 1;
        event->seq = members.seq;
    }
    sim->groups[group].seq++;
}

struct sim_message sim_send(struct sim *sim, int from, int to)
{
    struct sim_message message = {from, to, sim->sent[from * sim->size + to]++,
                                  sim->ranks[from].now_ms};
    struct rw_event *event =
        sim_event(sim, from, RW_KIND_CALL, RW_OP_SEND, MESSAGE_BYTES, message.sent_ms + 0.001);
    event->peer = to;
    event->seq = message.seq;
    return message;
}

void sim_receive(struct sim *sim, struct sim_message message, double transfer_ms)
{
    double end_ms = fmax(sim->ranks[message.to].now_ms, message.sent_ms) + transfer_ms;
    struct rw_event *event =
        sim_event(sim, message.to, RW_KIND_CALL, RW_OP_RECV, MESSAGE_BYTES, end_ms);
    event->peer = message.from;
    event->seq = message.seq;
}

static bool is_last_host(const struct sim *sim, int host)
{
    return host == (sim->size - 1) / sim->ranks_per_host;
}

static int64_t host_ns(const struct sim *sim, int host, uint64_t true_ns)
{
    bool jumped = is_last_host(sim, host) && true_ns >= ns_of(sim->jump_at_ms);
    return (int64_t)true_ns + (host + 1) * 1000 * RW_SECOND +
           llround((host % 2) * sim->drift * (double)true_ns + jumped * sim->jump_ms * 1e6);
}

int64_t sim_host_ns(const struct sim *sim, int rank, double ms)
{
    return host_ns(sim, rank / sim->ranks_per_host, ns_of(ms));
}

static void *message(struct player *player, const ProtobufCMessageDescriptor *descriptor)
{
    void *made = rw_arena_alloc(&player->arena, descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, made);
    return made;
}

static void *list_of(struct player *player, size_t count)
{
    return rw_arena_alloc(&player->arena, count * sizeof(void *));
}

static void describe_groups(struct player *player, Rw__Process *process)
{
    process->groups = list_of(player, player->sim->group_count);
    for (int i = 0; i < player->sim->group_count; i++) {
        const struct sim_group *members = &player->sim->groups[i];
        int offset = process->rank - members->first;
        if (offset < 0 || offset % members->stride || offset / members->stride >= members->count)
            continue;
        Rw__Group *group = message(player, &rw__group__descriptor);
        group->index = i + 1;
        group->id = 0xabc000 + i;
        group->name = i == SIM_WORLD ? "world" : "";
        group->n_runs = 3;
        group->runs = rw_arena_copy(&player->arena, &player->sim->groups[i], 3 * sizeof(int32_t));
        process->groups[process->n_groups++] = group;
    }
}

/* Samples the CPU time at the event's entry and exit; `last` is the previous pair. */
static void sample_cpu(struct player *player, int host, int rank, Rw__Process *process,
                       int64_t *last)
{
    struct sim_rank *own = &player->sim->ranks[rank];
    const struct rw_event *event = &own->events.items[player->next[rank]];
    if (player->next[rank])
        own->cpu_ns += own->work_on_cpu * (double)(event->begin - event[-1].end);
    for (int i = 0; i < 4; i++) {
        int64_t value = i % 2 ? llround(own->cpu_ns)
                              : host_ns(player->sim, host, i ? event->end : event->begin);
        process->cpu_times[process->n_cpu_times++] = value / RW_US - last[i % 2];
        last[i % 2] = value / RW_US;
    }
}

static Rw__Process *report_rank(struct player *player, int host, int rank)
{
    struct sim *sim = player->sim;
    const struct sim_rank *own = &sim->ranks[rank];
    Rw__Process *process = message(player, &rw__process__descriptor);
    process->id = process->pid = rank + 1;
    process->rank = rank;
    process->world_size = sim->size;
    process->events_before = player->next[rank] - player->dropped[rank];
    describe_groups(player, process);

    int64_t last_sample[2] = {0, 0};
    if (own->work_on_cpu > 0)
        process->cpu_times =
            rw_arena_alloc(&player->arena, 4 * own->events.count * sizeof(int64_t));
    double until_ms = fmax(1, player->now_ms - (is_last_host(sim, host) ? sim->late_ms : 0));
    uint64_t now_ns = ns_of(until_ms), horizon_ns = now_ns;
    for (; player->next[rank] < own->events.count; player->next[rank]++) {
        struct rw_event event = own->events.items[player->next[rank]];
        if (event.end > now_ns) {
            horizon_ns = event.begin < now_ns ? event.begin : now_ns;
            break;
        }
        if (event.end >= ns_of(own->drop_from_ms) && event.end < ns_of(own->drop_to_ms)) {
            player->dropped[rank]++;
            continue;
        }
        if (own->work_on_cpu > 0)
            sample_cpu(player, host, rank, process, last_sample);
        event.begin = host_ns(sim, host, event.begin);
        event.end = rw_max((int64_t)event.begin, host_ns(sim, host, event.end));
        event.posted = event.posted ? host_ns(sim, host, event.posted) : 0;
        if (!rw_chunk_has_room(player->encoder))
            abort();
        rw_chunk_encode_event(player->encoder, &event);
    }
    process->chunks = list_of(player, 1);
    process->chunks[0] = rw_chunk_take(player->encoder, 0, &player->arena);
    process->n_chunks = process->chunks[0] != NULL;
    if (horizon_ns + ns_of(LONG_CALL_MS) < now_ns) {
        struct rw_event open = own->events.items[player->next[rank]];
        open.begin = host_ns(sim, host, open.begin);
        open.end = rw_max((int64_t)open.begin, host_ns(sim, host, now_ns));
        open.posted = 0;
        rw_chunk_encode_event(player->encoder, &open);
        process->in_flight = rw_chunk_take(player->encoder, 0, &player->arena);
    }
    process->horizon_ns = host_ns(sim, host, horizon_ns);
    process->dropped = player->dropped[rank];
    bool notes_left = sim_notes_report(sim, rank, until_ms, process, &player->arena);
    process->ended = player->next[rank] == own->events.count && !notes_left && sim->cut_ms == 0;
    if (own->running > 0) {
        process->usage = message(player, &rw__usage__descriptor);
        process->usage->time_ns = host_ns(sim, host, now_ns);
        process->usage->thread_cpu_ns = llround(own->running * (double)now_ns);
        process->usage->process_cpu_ns = process->usage->thread_cpu_ns;
        process->usage->thread_run_queue_ns = llround(own->queued * (double)now_ns);
    }
    if (sim->edit)
        sim->edit(sim, process);
    return process;
}

static void feed(struct player *player, double at_ms, const Rw__Frame *frame)
{
    if (player->sim->tap)
        player->sim->tap(player->sim, (int64_t)ns_of(at_ms), frame);
    rw_analysis_feed(player->analysis, (int64_t)ns_of(at_ms), frame);
}

static void report_host(struct player *player, int host, uint64_t number)
{
    struct sim *sim = player->sim;
    char name[16];
    snprintf(name, sizeof(name), "node%d", host);
    Rw__BatchBody body = RW__BATCH_BODY__INIT;
    body.host = name;
    body.processes = list_of(player, sim->ranks_per_host);
    for (int i = 0, rank;
         i < sim->ranks_per_host && (rank = host * sim->ranks_per_host + i) < sim->size; i++)
        if (!sim->ranks[rank].unwatched)
            body.processes[body.n_processes++] = report_rank(player, host, rank);

    uint64_t now_ns = ns_of(player->now_ms);
    Rw__Probe probe = RW__PROBE__INIT;
    probe.sent_ns = host_ns(sim, host, now_ns - 10 * RW_US);
    probe.coordinator_ns = (int64_t)now_ns - 5 * RW_US;
    probe.round_trip_ns = 10 * RW_US;
    Rw__Batch batch = RW__BATCH__INIT;
    batch.agent = host + 1;
    batch.number = number;
    batch.n_probes = 1;
    batch.probes = (Rw__Probe *[]){&probe};
    if (sim->edit_batch)
        sim->edit_batch(sim, &body, &batch);
    batch.body = rw_body_compress(player->compressor, &body, &player->arena);
    Rw__Frame frame = RW__FRAME__INIT;
    frame.batch = &batch;
    bool lost = is_last_host(sim, host) && (int)number == sim->lost_batch;
    for (int copy = 0; copy <= sim->sends_twice && !lost && body.n_processes; copy++)
        feed(player, player->now_ms + 0.1, &frame);
    rw_arena_clear(&player->arena);
}

static void count_finding(void *context, const Rw__Finding *finding)
{
    struct player *player = context;
    for (size_t i = 0; i < finding->n_ranks; i++)
        player->sim->announced_ranks |= 1ULL << finding->ranks[i] % 64;
    if (player->sim->announced++ == 0) {
        player->sim->announced_at_ms = player->now_ms - SIM_START_MS;
        snprintf(player->sim->announced_kind, sizeof(player->sim->announced_kind), "%s",
                 finding->kind);
        snprintf(player->sim->announced_title, sizeof(player->sim->announced_title), "%s",
                 finding->title);
    }
}

static void count_warning(void *context, const char *text)
{
    (void)text;
    ((struct player *)context)->sim->warnings++;
}

static void drop_bottleneck(Rw__Report *report)
{
    size_t kept = 0;
    for (size_t i = 0; i < report->n_findings; i++)
        if (strcmp(report->findings[i]->kind, "bottleneck") != 0)
            report->findings[kept++] = report->findings[i];
    report->n_findings = kept;
}

const Rw__Report *sim_report(struct sim *sim)
{
    double end_ms = sim->cut_ms;
    for (int rank = 0; sim->cut_ms == 0 && rank < sim->size; rank++) {
        sim_event(sim, rank, RW_KIND_CALL, RW_OP_FINALIZE, 0, sim->ranks[rank].now_ms);
        end_ms = fmax(end_ms, sim->ranks[rank].now_ms);
    }
    struct player player = {.sim = sim,
                            .encoder = rw_chunk_encoder_create(),
                            .compressor = ZSTD_createCCtx(),
                            .next = rw_calloc(sim->size, sizeof(size_t)),
                            .dropped = rw_calloc(sim->size, sizeof(uint64_t))};
    player.analysis =
        rw_analysis_create((struct rw_analysis_listener){count_finding, count_warning, &player});
    Rw__Frame frame = RW__FRAME__INIT;
    frame.segment = sim->start;
    if (sim->start)
        feed(&player, SIM_START_MS, &frame);
    for (uint64_t number = 1; player.now_ms <= end_ms + sim->late_ms; number++) {
        sim->report_ms = player.now_ms = SIM_START_MS + (double)(number - 1) * BATCH_MS + 1;
        for (int host = 0; host * sim->ranks_per_host < sim->size; host++)
            report_host(&player, host, number);
    }
    Rw__JobEnd end = RW__JOB_END__INIT;
    frame.segment = NULL;
    Rw__JobLapse lapse = RW__JOB_LAPSE__INIT;
    frame.end = sim->exit_status < 0 ? NULL : &end;
    frame.lapse = frame.end ? NULL : &lapse;
    end.exit_status = sim->exit_status;
    feed(&player, player.now_ms + 1, &frame);
    rw_analysis_finish(player.analysis);
    rw_analysis_report(player.analysis, &sim->draft);
    if (!sim->keeps_bottleneck)
        drop_bottleneck(sim->draft.report);
    for (size_t i = 0; getenv("SIM_SAYS") && i < sim->draft.report->n_findings; i++)
        fprintf(stderr, "%s: %s\n", sim->draft.report->findings[i]->title,
                sim->draft.report->findings[i]->description);

    rw_analysis_destroy(player.analysis);
    rw_chunk_encoder_destroy(player.encoder);
    ZSTD_freeCCtx(player.compressor);
    free(player.next);
    free(player.dropped);
    return sim->draft.report;
}

const Rw__Gap *sim_gap(const struct sim *sim, const char *kind)
{
    for (size_t i = 0; i < sim->draft.report->n_gaps; i++)
        if (strcmp(sim->draft.report->gaps[i]->kind, kind) == 0)
            return sim->draft.report->gaps[i];
    return NULL;
}
