#include "sender.h"

#include "chunk.h"
#include "codec.h"
#include "fold.h"
#include "words.h"

#include <stdio.h>
#include <string.h>

/* Going from the journal's clock to the track's and back can be this far off. */
#define ROUND_TRIP_NS RW_US

struct batch {
    struct rw_sender *sender;
    struct rw_arena arena;
    Rw__Process process;
    RW_VECTOR(Rw__Name *) names;
    RW_VECTOR(Rw__Group *) groups;
    struct rw_map group_index;
    RW_VECTOR(Rw__Chunk *) chunks;
    RW_VECTOR(Rw__Regions *) regions;
    RW_VECTOR(Rw__Step *) steps;
    RW_VECTOR(Rw__Reading *) readings;
    RW_VECTOR(Rw__Device *) devices;
};

#define KEEP(batch, message) rw_arena_copy(&(batch)->arena, &(message), sizeof(message))
#define COLUMN(batch, type, count) ((type *)rw_arena_alloc(&(batch)->arena, (count) * sizeof(type)))

void rw_sender_init(struct rw_sender *sender, struct rw_timeline *timeline, struct rw_track *track)
{
    *sender = (struct rw_sender){
        .timeline = timeline, .track = track, .stretches_left = track->stretches.count};
    for (size_t i = 0; i < track->calls.count; i++) {
        const struct rw_trace_call *call = &track->calls.items[i];
        if (!call->device)
            RW_PUSH(sender->waits,
                    (struct rw_interval){call->background ? call->blocked_ns : call->begin_ns,
                                         call->end_ns});
    }
    rw_intervals_merge(&sender->waits);
    const struct rw_interval *waits = sender->waits.items;
    sender->waited_ns = rw_calloc(sender->waits.count + 1, sizeof(int64_t));
    for (size_t i = 0; i < sender->waits.count; i++)
        sender->waited_ns[i + 1] = sender->waited_ns[i] + (waits[i].end_ns - waits[i].begin_ns);
}

static void drop_folds(struct rw_sender *sender)
{
    for (size_t i = 0; i < sender->folds.count; i++)
        rw_fold_destroy(sender->folds.items[i]);
    sender->folds.count = 0;
    rw_map_clear(&sender->fold_index, NULL);
}

void rw_sender_clear(struct rw_sender *sender)
{
    drop_folds(sender);
    free(sender->folds.items);
    free(sender->waiting.items);
    free(sender->waits.items);
    free(sender->waited_ns);
}

int64_t rw_sender_journal_time(const struct rw_sender *sender, int64_t own_ns)
{
    return own_ns - rw_track_offset(sender->track, own_ns) + sender->journal_shift_ns;
}

/* How long the rank has waited for host calls by then. */
static int64_t waited_by(const struct rw_sender *sender, int64_t time_ns)
{
    size_t low = 0;
    for (size_t high = sender->waits.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (sender->waits.items[middle].begin_ns < time_ns)
            low = middle + 1;
        else
            high = middle;
    }
    return sender->waited_ns[low] -
           (low ? rw_max(0, sender->waits.items[low - 1].end_ns - time_ns) : 0);
}

/* The limit on depth bounds the recursion. */
static void use_name(struct batch *batch, uint32_t index)
{
    struct rw_trace_name *name = index ? batch->sender->track->names.items[index - 1] : NULL;
    if (!name || name->batch > batch->sender->clock.batches)
        return;
    name->batch = batch->sender->clock.batches + 1;
    use_name(batch, name->parent);
    Rw__Name message = RW__NAME__INIT;
    message.index = index;
    message.parent = name->parent;
    message.kind = name->kind;
    message.flags = rw_is_layer(name->kind) ? RW_NAME_UNSIZED : 0;
    message.ordinal = name->ordinal;
    message.text = (char *)name->text;
    message.type = (char *)name->type;
    RW_PUSH(batch->names, KEEP(batch, message));
}

static void use_group(struct batch *batch, uint32_t index)
{
    if (index == RW_NO_GROUP || rw_map_get(&batch->group_index, index))
        return;
    const struct rw_trace_group *group = batch->sender->timeline->groups.items[index - 1];
    rw_map_put(&batch->group_index, index, batch);
    Rw__Group message = RW__GROUP__INIT;
    message.index = index;
    message.id = group->id;
    message.name = (char *)group->label;
    message.runs = COLUMN(batch, int32_t, 3 * (size_t)(group->members ? group->size : 1));
    message.n_runs = rw_trace_group_runs(group, message.runs);
    RW_PUSH(batch->groups, KEEP(batch, message));
}

static void add_chunks(struct batch *batch, bool device)
{
    const struct rw_sender *sender = batch->sender;
    struct rw_chunk_encoder *encoder = NULL;
    uint32_t thread = device ? RW_DEVICE_THREAD : 0;
    for (size_t i = 0; i < sender->waiting.count; i++) {
        const struct rw_item *item = &sender->waiting.items[i];
        if (item->type != RW_ITEM_EVENT || !(item->event.flags & RW_FLAG_DEVICE) == device)
            continue;
        encoder = encoder ? encoder : rw_chunk_encoder_create();
        if (!rw_chunk_has_room(encoder))
            RW_PUSH(batch->chunks, rw_chunk_take(encoder, thread, &batch->arena));
        struct rw_event event = item->event;
        event.begin += sender->own_shift_ns;
        event.end += sender->own_shift_ns;
        use_group(batch, event.group);
        rw_chunk_encode_event(encoder, &event);
    }
    if (!encoder)
        return;
    RW_PUSH(batch->chunks, rw_chunk_take(encoder, thread, &batch->arena));
    rw_chunk_encoder_destroy(encoder);
}

static int compare_regions(const void *left, const void *right)
{
    const struct rw_item *a = *(const struct rw_item *const *)left;
    const struct rw_item *b = *(const struct rw_item *const *)right;
    RW_ORDER_BY(a->region.thread, b->region.thread);
    RW_ORDER_BY(a, b);
    return 0;
}

static void add_thread(struct batch *batch, const struct rw_item *const *items, size_t count)
{
    const struct rw_sender *sender = batch->sender;
    Rw__Regions regions = RW__REGIONS__INIT;
    regions.thread = items[0]->region.thread;
    regions.n_names = regions.n_ends = regions.n_durations = regions.n_in_calls = count;
    regions.n_bytes = regions.n_flops = regions.n_heap_changes = count;
    regions.names = COLUMN(batch, uint32_t, count);
    regions.ends = COLUMN(batch, int64_t, count);
    regions.durations = COLUMN(batch, uint64_t, count);
    regions.in_calls = COLUMN(batch, uint64_t, count);
    regions.heap_changes = memset(COLUMN(batch, int64_t, count), 0, count * sizeof(int64_t));
    regions.bytes = regions.flops = (uint64_t *)regions.heap_changes;
    for (size_t i = 0; i < count; i++) {
        int64_t begin_ns = items[i]->region.begin_ns, end_ns = items[i]->time_ns;
        use_name(batch, regions.names[i] = items[i]->region.name);
        regions.ends[i] = i ? end_ns - items[i - 1]->time_ns : end_ns + sender->own_shift_ns;
        regions.durations[i] = end_ns - begin_ns;
        regions.in_calls[i] = waited_by(sender, end_ns) - waited_by(sender, begin_ns);
    }
    RW_PUSH(batch->regions, KEEP(batch, regions));
}

static void add_regions(struct batch *batch)
{
    const struct rw_sender *sender = batch->sender;
    const struct rw_item **items = rw_calloc(sender->waiting.count, sizeof(struct rw_item *));
    size_t count = 0;
    for (size_t i = 0; i < sender->waiting.count; i++)
        if (sender->waiting.items[i].type == RW_ITEM_REGION)
            items[count++] = &sender->waiting.items[i];
    qsort(items, count, sizeof(struct rw_item *), compare_regions);
    for (size_t at = 0, end = 0; at < count; at = end) {
        while (end < count && items[end]->region.thread == items[at]->region.thread)
            end++;
        add_thread(batch, items + at, end - at);
    }
    free(items);
}

static void add_step(struct batch *batch, const struct rw_trace_step *step)
{
    Rw__Step message = RW__STEP__INIT;
    message.number = step->number;
    message.end_ns = step->end_ns + batch->sender->own_shift_ns;
    message.unseen = step->begin_ns == RW_NO_TIME;
    message.duration_ns = message.unseen ? 0 : step->end_ns - step->begin_ns;
    message.batch_size = step->batch_size;
    message.sequence_length = step->sequence_length;
    message.tokens = step->tokens;
    message.detailed = !message.unseen;
    RW_PUSH(batch->steps, KEEP(batch, message));
    batch->sender->received = false;
}

static void add_reading(struct batch *batch, const struct rw_item *item)
{
    struct rw_sender *sender = batch->sender;
    if (item->reading.step != sender->reading_step)
        sender->reading_order = 0;
    sender->reading_step = item->reading.step;
    Rw__Reading message = RW__READING__INIT;
    use_name(batch, message.name = item->reading.name);
    use_group(batch, message.group = item->reading.group);
    message.role = item->reading.role;
    message.flags = item->reading.flags | (sender->received ? RW_READING_RECEIVED : 0);
    message.step = item->reading.step;
    message.order = sender->reading_order++;
    message.time_ns = item->time_ns + sender->own_shift_ns;
    rw_reading_set_stats(&message, &item->reading.stats);
    RW_PUSH(batch->readings, KEEP(batch, message));
}

static void add_notes(struct batch *batch)
{
    struct rw_sender *sender = batch->sender;
    for (size_t i = 0; i < sender->waiting.count; i++) {
        const struct rw_item *item = &sender->waiting.items[i];
        if (item->type == RW_ITEM_STEP)
            add_step(batch, &item->step);
        else if (item->type == RW_ITEM_READING)
            add_reading(batch, item);
        else if (item->type == RW_ITEM_EVENT && item->event.op > RW_OP_SEND)
            sender->received = true;
    }
}

/* A GPU's time is not trusted once more of its kernels than this are missing. */
#define LOST_ONE_IN 20

static void add_devices(struct batch *batch, int64_t until_ns)
{
    for (size_t i = 0; i < batch->sender->folds.count; i++) {
        Rw__Device *device =
            rw_fold_take(batch->sender->folds.items[i], until_ns, true, &batch->arena);
        const struct rw_track *track = batch->sender->track;
        device->incomplete = track->lost_kernels * LOST_ONE_IN > track->launches;
        use_name(batch, device->name);
        for (size_t j = 0; j < device->n_activities; j++) {
            use_name(batch, device->activities[j]->name);
            use_name(batch, device->activities[j]->region);
        }
        for (size_t j = 0; j < device->n_pools; j++)
            use_name(batch, device->pools[j]->name);
        RW_PUSH(batch->devices, device);
    }
}

/* Every call that began before the result has been taken. */
static int64_t horizon_at(struct rw_sender *sender, int64_t own_ns)
{
    const struct rw_trace_call *calls = sender->track->calls.items;
    size_t count = sender->track->calls.count;
    while (sender->unsent_call < count && calls[sender->unsent_call].end_ns < own_ns)
        sender->unsent_call++;
    return sender->unsent_call < count ? rw_min(own_ns, calls[sender->unsent_call].begin_ns)
                                       : own_ns;
}

#define HAND_OVER(batch, field)                                                                    \
    ((batch)->process.n_##field = (batch)->field.count,                                            \
     (batch)->process.field = (batch)->field.items)

static void deliver(struct batch *batch, int64_t now_ns)
{
    HAND_OVER(batch, names);
    HAND_OVER(batch, groups);
    HAND_OVER(batch, chunks);
    HAND_OVER(batch, regions);
    HAND_OVER(batch, steps);
    HAND_OVER(batch, readings);
    HAND_OVER(batch, devices);
    struct rw_sender *sender = batch->sender;
    char host[32];
    snprintf(host, sizeof(host), RW_UNNAMED_HOST "%d", sender->track->rank);
    Rw__BatchBody body = RW__BATCH_BODY__INIT;
    body.host = sender->track->host ? (char *)sender->track->host : host;
    body.n_processes = 1;
    body.processes = (Rw__Process *[]){&batch->process};
    rw_sink_batch(sender->timeline->sink, now_ns, &sender->clock, &body);

    void *owned[] = {batch->names.items,   batch->groups.items, batch->chunks.items,
                     batch->regions.items, batch->steps.items,  batch->readings.items,
                     batch->devices.items};
    for (size_t i = 0; i < RW_COUNT_OF(owned); i++)
        free(owned[i]);
    rw_map_clear(&batch->group_index, NULL);
    rw_arena_clear(&batch->arena);
}

/* `own_ns` is the track's time up to which all has been taken. */
static void send(struct rw_sender *sender, int64_t now_ns, int64_t own_ns, bool closing)
{
    const struct rw_track *track = sender->track;
    struct batch batch = {.sender = sender, .process = RW__PROCESS__INIT};
    Rw__Process *process = &batch.process;
    process->id = 1;
    process->pid = track->pid;
    process->attempt = sender->attempt;
    process->rank = track->rank;
    process->world_size = sender->world_size;
    process->horizon_ns = (closing ? own_ns : horizon_at(sender, own_ns)) + sender->own_shift_ns;
    process->events_before = sender->events;
    process->dropped = sender->lost;
    process->ended = sender->ended;
    add_chunks(&batch, false);
    add_chunks(&batch, true);
    add_regions(&batch);
    add_notes(&batch);
    add_devices(&batch, closing ? INT64_MAX : own_ns + sender->own_shift_ns);
    sender->clock.offset_ns =
        rw_track_offset(track, own_ns) + (sender->own_shift_ns - sender->journal_shift_ns);
    sender->clock.error_ns = track->error_ns;
    deliver(&batch, now_ns);
    sender->events += sender->waiting.count;
    free(sender->waiting.items);
    memset(&sender->waiting, 0, sizeof(sender->waiting));
}

void rw_sender_send(struct rw_sender *sender, int64_t now_ns)
{
    if (!sender->ended)
        send(sender, now_ns,
             rw_track_time(sender->track, now_ns - sender->journal_shift_ns) - ROUND_TRIP_NS,
             false);
}

static struct rw_fold *fold_of(struct rw_sender *sender, uint32_t device)
{
    struct rw_fold *fold = rw_map_get(&sender->fold_index, device);
    if (!fold) {
        rw_map_put(&sender->fold_index, device, fold = rw_fold_create(device));
        RW_PUSH(sender->folds, fold);
    }
    return fold;
}

/* The time between two stretches is accounted to nothing. */
static void mark_stretch(struct rw_sender *sender, int64_t time_ns, enum rw_op op)
{
    struct rw_event event = {
        .begin = time_ns, .end = time_ns, .peer = RW_NO_PEER, .kind = RW_KIND_CALL, .op = op};
    RW_PUSH(sender->waiting,
            (struct rw_item){.time_ns = time_ns, .type = RW_ITEM_EVENT, .event = event});
}

void rw_sender_take(struct rw_sender *sender, const struct rw_item *item, int64_t now_ns)
{
    if (sender->ended)
        return;
    switch (item->type) {
    case RW_ITEM_OPEN:
        mark_stretch(sender, item->time_ns, RW_OP_INIT);
        break;
    case RW_ITEM_CLOSE:
        mark_stretch(sender, item->time_ns, RW_OP_FINALIZE);
        sender->ended = --sender->stretches_left == 0;
        send(sender, now_ns, item->time_ns, true);
        drop_folds(sender);
        break;
    case RW_ITEM_LOSS_BEGINS: /* the model is blind from one batch to the next that has a loss */
    case RW_ITEM_LOSS_ENDS:
        sender->lost += item->type == RW_ITEM_LOSS_ENDS;
        send(sender, now_ns, item->time_ns, false);
        break;
    case RW_ITEM_ACTIVITY: {
        struct rw_activity activity = item->activity;
        activity.begin_ns += sender->own_shift_ns;
        activity.end_ns += sender->own_shift_ns;
        rw_fold_add(fold_of(sender, activity.device), &activity,
                    sender->track->names.items[activity.name - 1]->kind);
        break;
    }
    case RW_ITEM_POOL:
        rw_fold_pool(fold_of(sender, item->pool.device), item->pool.name, item->pool.used_bytes,
                     item->pool.reserved_bytes);
        break;
    default:
        RW_PUSH(sender->waiting, *item);
    }
}
