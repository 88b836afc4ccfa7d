#include "devices.h"

#include "chunk.h"
#include "fold.h"

#define MAX_DEVICES 64

/* Kernels' totals would be most of a batch. So only some batches have them. */
#define TOTALS_NS (2 * RW_SECOND)

/* No GPU's time is further ahead of the host's. */
#define FUTURE_NS RW_SECOND

struct rw_used_device {
    uint32_t name;
    struct rw_fold *fold;
};

int64_t rw_devices_look(struct rw_devices *devices, const struct rw_segment *segment,
                        int64_t now_ns)
{
    int64_t hold_ns = atomic_load(&segment->activities_until_ns);
    devices->looked_until_ns = hold_ns > 0 ? rw_min(hold_ns, now_ns) : 0;
    int64_t horizon_ns = hold_ns > 0 ? devices->looked_until_ns : now_ns;
    devices->open_calls.count = 0;
    for (uint32_t word = 0; word < RW_DEVICE_CALLS / 64; word++) {
        for (uint64_t bits = atomic_load(&segment->device_calls_taken[word]); bits;
             bits &= bits - 1) {
            const _Atomic uint64_t *slot = segment->device_calls[64 * word + __builtin_ctzll(bits)];
            uint64_t words[RW_EVENT_WORDS];
            for (size_t i = 0; i < RW_EVENT_WORDS; i++)
                words[i] = atomic_load_explicit(&slot[i], memory_order_acquire);
            if (words[0] == 0 || words[0] > (uint64_t)now_ns || words[0] != atomic_load(&slot[0]))
                continue;
            struct rw_event call;
            memcpy(&call, words, sizeof(call));
            call.flags |= RW_FLAG_DEVICE;
            call.posted = 0;
            RW_PUSH(devices->open_calls, call);
            horizon_ns = rw_min(horizon_ns, (int64_t)call.begin);
        }
    }
    return horizon_ns;
}

void rw_devices_drained(struct rw_devices *devices)
{
    devices->until_ns = devices->looked_until_ns;
}

/* Hosts agree on the wall clock, near enough for a sample of whole stretches. */
static void sample_by_wall_clock(struct rw_fold *fold)
{
    rw_fold_sample(fold, rw_clock_ns(CLOCK_REALTIME) - rw_monotonic_ns());
}

static struct rw_fold *fold_of(struct rw_devices *devices, const struct rw_notes *notes,
                               uint32_t name)
{
    for (size_t i = 0; i < devices->list.count; i++)
        if (devices->list.items[i].name == name)
            return devices->list.items[i].fold;
    const Rw__Name *known = rw_notes_name(notes, name);
    if (!known || known->kind != RW_NAME_DEVICE || devices->list.count == MAX_DEVICES)
        return NULL;
    struct rw_fold *fold = rw_fold_create(name);
    sample_by_wall_clock(fold);
    RW_PUSH(devices->list, (struct rw_used_device){name, fold});
    return fold;
}

static bool in_order(int64_t begin_ns, int64_t end_ns, int64_t now_ns)
{
    return begin_ns > 0 && begin_ns <= end_ns && end_ns <= now_ns + FUTURE_NS;
}

static bool add_activity(struct rw_devices *devices, const struct rw_notes *notes,
                         const struct rw_activity *activity, int64_t now_ns)
{
    const Rw__Name *name = rw_notes_name(notes, activity->name);
    if (!name || !rw_is_activity(name->kind) ||
        (activity->region && !rw_notes_name(notes, activity->region)) ||
        !in_order(activity->begin_ns, activity->end_ns, now_ns))
        return false;
    struct rw_fold *fold = fold_of(devices, notes, activity->device);
    if (fold)
        rw_fold_add(fold, activity, name->kind);
    return fold;
}

static void close_chunk(struct rw_devices *devices, struct rw_arena *arena)
{
    Rw__Chunk *chunk =
        devices->encoder ? rw_chunk_take(devices->encoder, RW_DEVICE_THREAD, arena) : NULL;
    if (chunk)
        RW_PUSH(devices->chunks, chunk);
}

int rw_devices_add(struct rw_devices *devices, const struct rw_notes *notes, enum rw_note_type type,
                   const union rw_note *note, int64_t now_ns, struct rw_arena *arena)
{
    if (type == RW_NOTE_ACTIVITY)
        return add_activity(devices, notes, &note->activity, now_ns) ? 0 : -1;
    if (type == RW_NOTE_POOL) {
        const struct rw_pool_note *pool = &note->pool;
        struct rw_fold *fold = fold_of(devices, notes, pool->device);
        if (fold && rw_notes_name(notes, pool->name))
            rw_fold_pool(fold, pool->name, pool->used_bytes, pool->reserved_bytes);
        return fold ? 0 : -1;
    }
    struct rw_event event = note->call.event;
    if (type != RW_NOTE_DEVICE_CALL || !in_order((int64_t)event.begin, (int64_t)event.end, now_ns))
        return -1;
    event.flags |= RW_FLAG_DEVICE;
    event.posted = 0;
    if (!devices->encoder)
        devices->encoder = rw_chunk_encoder_create();
    if (!rw_chunk_has_room(devices->encoder))
        close_chunk(devices, arena);
    rw_chunk_encode_event(devices->encoder, &event);
    return 1;
}

static void take_chunks(struct rw_devices *devices, Rw__Process *process, struct rw_arena *arena)
{
    close_chunk(devices, arena);
    if (devices->chunks.count == 0)
        return;
    for (size_t i = 0; i < process->n_chunks; i++)
        RW_PUSH(devices->chunks, process->chunks[i]);
    process->n_chunks = devices->chunks.count;
    process->chunks =
        rw_arena_copy(arena, devices->chunks.items, process->n_chunks * sizeof(Rw__Chunk *));
    devices->chunks.count = 0;
}

void rw_devices_take(struct rw_devices *devices, struct rw_notes *notes, Rw__Process *process,
                     bool last, struct rw_arena *arena)
{
    take_chunks(devices, process, arena);
    int64_t now_ns = rw_monotonic_ns();
    bool totals = last || now_ns >= devices->totals_due_ns;
    if (totals)
        devices->totals_due_ns = now_ns + TOTALS_NS;
    /* Without a hold, nothing says that a GPU with no activities is idle. */
    int64_t until_ns = last || !devices->until_ns ? INT64_MAX : devices->until_ns;

    process->devices = rw_arena_alloc(arena, devices->list.count * sizeof(Rw__Device *));
    for (size_t i = 0; i < devices->list.count; i++) {
        Rw__Device *device = rw_fold_take(devices->list.items[i].fold, until_ns, totals, arena);
        sample_by_wall_clock(devices->list.items[i].fold);
        rw_notes_use(notes, device->name, arena);
        for (size_t row = 0; row < device->n_activities; row++) {
            rw_notes_use(notes, device->activities[row]->name, arena);
            rw_notes_use(notes, device->activities[row]->region, arena);
        }
        for (size_t pool = 0; pool < device->n_pools; pool++)
            rw_notes_use(notes, device->pools[pool]->name, arena);
        process->devices[process->n_devices++] = device;
    }
}

void rw_devices_clear(struct rw_devices *devices)
{
    for (size_t i = 0; i < devices->list.count; i++)
        rw_fold_destroy(devices->list.items[i].fold);
    rw_chunk_encoder_destroy(devices->encoder);
    free(devices->list.items);
    free(devices->chunks.items);
    free(devices->open_calls.items);
    *devices = (struct rw_devices){0};
}
