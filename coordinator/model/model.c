#include "model.h"

#include "bounds.h"
#include "codec.h"
#include "intake.h"
#include "words.h"

#include <string.h>

#define MAX_AGENTS (1 << 18)
#define MAX_ATTEMPTS 1024
#define MAX_RANK_SLOTS (4ULL * RW_MAX_RANKS) /* over all attempts */
#define MAX_COMMAND_BYTES 4096
#define MAX_IMPORT_GAPS 256

/* Attempts advance this often, and sooner when events come fast. An advance visits every rank, and
 * in a large job finds none of them in the cache, so there it gets more events for each. */
#define ADVANCE_NS (50 * RW_MS)
#define ADVANCE_NS_A_RANK (400 * RW_US)
#define LONGEST_ADVANCE_NS (500 * RW_MS)
#define ADVANCE_BYTES (1 << 18)
#define ADVANCE_BYTES_A_RANK 4096
#define CACHED_RANKS 128

/* A batch that arrives within this time is as well placed as the clock is known. */
#define PROMPT_NS (200 * RW_MS)

/* A first batch that is this old has waited for the coordinator. */
#define BACKLOG_NS (2 * RW_SECOND)

static bool in_range(int64_t time_ns)
{
    return (uint64_t)time_ns < RW_MAX_TIME_NS;
}

struct rw_model *rw_model_create(struct rw_model_listener listener)
{
    struct rw_model *model = rw_calloc(1, sizeof(*model));
    model->listener = listener;
    model->settings.warm_up_steps = RW_WARM_UP_STEPS;
    model->expander = ZSTD_createDCtx();
    model->events = rw_calloc(RW_MAX_CHUNK_EVENTS, sizeof(*model->events));
    return model;
}

void rw_model_destroy(struct rw_model *model)
{
    if (!model)
        return;
    for (size_t i = 0; i < model->attempts.count; i++)
        rw_attempt_destroy(model->attempts.items[i]);
    for (size_t i = 0; i < model->agents.count; i++) {
        struct rw_agent *agent = model->agents.items[i];
        rw_map_clear(&agent->processes, free);
        rw_clock_destroy(agent->clock);
        free(agent->host);
        free(agent);
    }
    for (int i = 0; i < RW_NOTICE_CODES; i++)
        free(model->notices[i]);
    for (size_t i = 0; i < model->reductions.count; i++)
        free(model->reductions.items[i]);
    free(model->reductions.items);
    for (size_t i = 0; i < model->import_gaps.count; i++) {
        free(model->import_gaps.items[i].kind);
        free(model->import_gaps.items[i].text);
    }
    free(model->import_gaps.items);
    rw_map_clear(&model->agent_index, NULL);
    rw_map_clear(&model->attempt_index, NULL);
    ZSTD_freeDCtx(model->expander);
    rw_gpu_names_clear(&model->gpu_names);
    void *owned[] = {
        model->attempts.items, model->agents.items, model->events, model->job,    model->command,
        model->coordinator,    model->prefix,       model->name,   model->source, model};
    for (size_t i = 0; i < RW_COUNT_OF(owned); i++)
        free(owned[i]);
}

/* The attempt that a new process belongs to. A launcher can use an id again, which shows as a rank
 * that is taken. */
static struct rw_attempt *find_attempt(struct rw_model *model, const Rw__Process *process,
                                       bool *doubted)
{
    *doubted = false;
    uint64_t key = rw_mix(process->attempt, process->world_size);
    struct rw_attempt *attempt = rw_map_get(&model->attempt_index, key);
    if (attempt && attempt->world_size == (uint32_t)process->world_size &&
        !attempt->seen[process->rank])
        return attempt->finished ? NULL : attempt;
    if (model->attempts.count == MAX_ATTEMPTS ||
        model->rank_slots + process->world_size > MAX_RANK_SLOTS)
        return NULL;
    *doubted = model->rank_slots + process->world_size >
               RW_RANKS_ON_TRUST + RW_RANKS_PER_WITNESS * model->processes;
    if (*doubted)
        return NULL;
    model->rank_slots += process->world_size;
    attempt = rw_attempt_create(model->attempts.count, process->world_size, model->now_ns,
                                model->settings, model->listener);
    RW_PUSH(model->attempts, attempt);
    rw_map_put(&model->attempt_index, key, attempt);
    return attempt;
}

static void take_process(struct rw_model *model, struct rw_agent *agent, struct rw_arrival arrival)
{
    const Rw__Process *process = arrival.process;
    if (process->rank < 0 || process->rank >= process->world_size ||
        process->world_size > RW_MAX_RANKS) {
        model->malformed++;
        return;
    }
    struct rw_membership *member = rw_map_get(&agent->processes, process->id);
    bool asks = !member || member->doubted;
    if (!member) {
        member = rw_calloc(1, sizeof(*member));
        rw_map_put(&agent->processes, process->id, member);
        model->processes++;
    }
    if (asks) {
        model->doubted -= member->doubted;
        member->attempt = find_attempt(model, process, &member->doubted);
        model->doubted += member->doubted;
        if (member->attempt)
            member->rank =
                rw_attempt_add_rank(member->attempt, process->rank, process->pid, agent->host);
        model->refused += !member->attempt && !member->doubted;
        agent->has_ranks |= member->attempt != NULL;
    }
    if (!member->attempt || member->attempt->finished)
        return;
    /* A batch that waited for the link is placed from far off. */
    struct rw_placement aged = *arrival.placement;
    if (process->usage && in_range(process->usage->time_ns))
        aged.estimate.error_ns = rw_clock_error_after(
            aged.estimate, aged.anchor_ns - process->usage->time_ns - PROMPT_NS);
    bool sound = rw_intake(member->attempt, member->rank, process, &aged, model->events);
    model->malformed += !sound;
    arrival.events = sound ? model->events : NULL;
    const Rw__Ending *ending = process->ending;
    model->saw_failure |=
        (ending && (ending->signal || ending->status || *ending->error)) ||
        (process->ended && !member->rank->finalized && member->rank->open_op != RW_OP_NONE);
    rw_resources_take(member->rank, process, arrival.body, &aged);
    arrival.rank = member->rank;
    arrival.placement = &aged;
    if (model->listener.arrived)
        model->listener.arrived(model->listener.context, member->attempt, &arrival);
}

static struct rw_placement take_probes(struct rw_model *model, struct rw_agent *agent,
                                       const Rw__Batch *batch)
{
    struct rw_placement placement = {.received_ns = model->now_ns};
    for (size_t i = 0; i < batch->n_probes; i++) {
        const Rw__Probe *probe = batch->probes[i];
        if (in_range(probe->sent_ns) && in_range(probe->round_trip_ns) &&
            in_range(probe->sent_ns + probe->round_trip_ns) && in_range(probe->coordinator_ns))
            placement.jumped |= rw_clock_add(agent->clock, probe->sent_ns, probe->coordinator_ns,
                                             probe->sent_ns + probe->round_trip_ns);
    }
    agent->jumps += placement.jumped && !agent->jump_expected;
    agent->jump_expected &= !placement.jumped;
    placement.known = rw_clock_at(agent->clock, model->now_ns, &placement.estimate) &&
                      in_range(placement.estimate.error_ns);
    placement.anchor_ns = model->now_ns + placement.estimate.offset_ns;
    return placement;
}

static void take_notice(struct rw_model *model, const Rw__Notice *notice)
{
    char *text = rw_printable(notice->text, RW_MAX_TEXT_BYTES);
    bool listed = notice->code != RW_NOTICE_REDUCED || model->reductions.count == RW_MAX_NOTICES;
    for (size_t i = 0; !listed && i < model->reductions.count; i++)
        listed = strcmp(text, model->reductions.items[i]) == 0;
    if (!listed)
        RW_PUSH(model->reductions, rw_strdup(text));
    if (notice->code < RW_NOTICE_CODES && !model->notices[notice->code])
        model->notices[notice->code] = text;
    else
        free(text);
}

/* In a large job they have left the cache since the host's last batch. */
static void fetch_ranks(const struct rw_agent *agent, const Rw__BatchBody *body)
{
    for (size_t i = 0; i < body->n_processes; i++) {
        const struct rw_membership *member = rw_map_get(&agent->processes, body->processes[i]->id);
        for (size_t at = 0; member && member->rank && at < offsetof(struct rw_rank, usage);
             at += 64)
            __builtin_prefetch((const char *)member->rank + at, 1);
    }
}

/* What hosts have kept for the coordinator comes in no common order. */
static void await_backlogs(struct rw_model *model)
{
    for (size_t i = 0; i < model->attempts.count; i++)
        model->attempts.items[i]->resumed_ns = model->now_ns;
}

static uint64_t count_events(const Rw__BatchBody *body)
{
    uint64_t count = 0;
    for (size_t i = 0; i < body->n_processes; i++)
        for (size_t j = 0; j < body->processes[i]->n_chunks; j++)
            count += body->processes[i]->chunks[j]->count;
    return count;
}

static void note_making(struct rw_model *model, const Rw__Batch *batch)
{
    int64_t made_ns = batch->made_ns > 0 ? rw_min(batch->made_ns, model->now_ns) : model->now_ns;
    model->first_made_ns = model->first_made_ns ? rw_min(model->first_made_ns, made_ns) : made_ns;
    model->last_made_ns = rw_max(model->last_made_ns, made_ns);
}

static void take_batch(struct rw_model *model, const Rw__Batch *batch)
{
    struct rw_agent *agent = rw_map_get(&model->agent_index, batch->agent);
    if (agent && batch->number <= agent->last_batch)
        return;
    struct rw_arena arena = {0};
    const Rw__BatchBody *body = rw_body_expand(model->expander, batch->body, &arena);
    if (body && count_events(body) > RW_MAX_BATCH_EVENTS)
        body = NULL;
    if (!agent && body && model->agents.count < MAX_AGENTS) {
        agent = rw_calloc(1, sizeof(*agent));
        agent->host = rw_printable(body->host, RW_MAX_TEXT_BYTES);
        agent->clock = rw_clock_create();
        agent->first_ns = model->now_ns;
        RW_PUSH(model->agents, agent);
        rw_map_put(&model->agent_index, batch->agent, agent);
    }
    if (agent && body) {
        agent->last_batch = batch->number;
        agent->last_ns = model->now_ns;
        note_making(model, batch);
        struct rw_placement placement = take_probes(model, agent, batch);
        for (size_t i = 0; i < body->n_notices; i++)
            take_notice(model, body->notices[i]);
        model->malformed += !rw_gpu_names_restore(&model->gpu_names, batch->agent, body, &arena);
        fetch_ranks(agent, body);
        for (size_t i = 0; i < body->n_processes; i++)
            take_process(
                model, agent,
                (struct rw_arrival){NULL, body->processes[i], body, batch, &placement, NULL});
        if (batch->number == 1 && batch->made_ns > 0 && model->now_ns - batch->made_ns > BACKLOG_NS)
            await_backlogs(model);
    } else {
        model->malformed++;
    }
    model->batch_bytes += arena.used_bytes;
    rw_arena_clear(&arena);
}

static void advance(struct rw_model *model, bool last)
{
    model->advanced_ns = model->now_ns;
    model->batch_bytes = 0;
    for (size_t i = 0; i < model->attempts.count; i++)
        rw_attempt_advance(model->attempts.items[i], model->now_ns, last);
}

static void resume(struct rw_model *model, const Rw__JobResume *message)
{
    if (model->ended) {
        model->stopped_ns = model->exit_status = 0;
        model->aborted = false;
    }
    model->ended = model->lapsed = false;
    for (size_t i = 0; i < model->agents.count; i++)
        model->agents.items[i]->jump_expected |= message->new_clock;
    await_backlogs(model);
}

static bool advance_is_due(const struct rw_model *model)
{
    int64_t ranks = (int64_t)model->rank_slots, uncached = rw_max(0, ranks - CACHED_RANKS);
    return model->now_ns - model->advanced_ns >=
               rw_min(LONGEST_ADVANCE_NS, ADVANCE_NS + uncached * ADVANCE_NS_A_RANK) ||
           (int64_t)model->batch_bytes >=
               ADVANCE_BYTES + 256 * ranks + uncached * ADVANCE_BYTES_A_RANK;
}

static struct rw_settings settings_of(const Rw__SegmentStart *start)
{
    return (struct rw_settings){
        .hang_timeout_ns = in_range(start->hang_timeout_ns) ? start->hang_timeout_ns : 0,
        .warm_up_steps = start->warm_up_steps ? start->warm_up_steps - 1 : RW_WARM_UP_STEPS,
        .max_steps = start->max_steps,
        .max_time_ns = in_range(start->max_time_ns) ? start->max_time_ns : 0,
        .bounded = start->warm_up_steps || start->max_steps || start->max_time_ns,
        .from_start = start->warm_up_steps == 1,
        .relative = start->warm_up_steps && !start->step_window,
        .window = start->step_window};
}

void rw_model_feed(struct rw_model *model, int64_t time_ns, const Rw__Frame *frame)
{
    /* Only a replay sees the starts of later segments, so they must change nothing. */
    if (frame->summary.len || (frame->segment && model->job) || !in_range(time_ns))
        return;
    if (frame->resume) {
        model->away_ns = model->now_ns;
        model->back_ns = time_ns;
    }
    model->now_ns = rw_max(model->now_ns, time_ns);
    if (!model->first_ns)
        model->first_ns = time_ns;

    if (frame->segment) {
        model->job = rw_printable(frame->segment->job, RW_MAX_TEXT_BYTES);
        model->command = rw_printable(frame->segment->command, MAX_COMMAND_BYTES);
        model->coordinator = rw_printable(frame->segment->coordinator, RW_MAX_TEXT_BYTES);
        model->prefix = rw_printable(frame->segment->prefix, RW_MAX_TEXT_BYTES);
        model->name = rw_printable(frame->segment->name, RW_MAX_TEXT_BYTES);
        model->source = rw_printable(frame->segment->source, RW_MAX_TEXT_BYTES);
        model->started_unix_s = frame->segment->started_unix_s;
        model->settings = settings_of(frame->segment);
        model->imported = frame->segment->imported;
        model->carbon_g_per_kwh = frame->segment->carbon_g_per_kwh;
    }
    if (frame->import_gap && model->import_gaps.count < MAX_IMPORT_GAPS)
        RW_PUSH(model->import_gaps,
                (struct rw_import_gap){rw_printable(frame->import_gap->kind, RW_MAX_TEXT_BYTES),
                                       rw_printable(frame->import_gap->text, MAX_COMMAND_BYTES),
                                       frame->import_gap->limits_verdict});
    if (frame->resume)
        resume(model, frame->resume);
    if (frame->lapse)
        model->ended = model->lapsed = true;
    if (frame->batch)
        take_batch(model, frame->batch);
    if (frame->stop) {
        model->stopped_ns = model->now_ns;
        model->aborted |= !frame->stop->signal;
    }
    if (frame->end) {
        model->ended = true;
        model->exit_status = frame->end->exit_status;
    }
    if (advance_is_due(model))
        advance(model, false);
}

void rw_model_finish(struct rw_model *model)
{
    advance(model, true);
}
