#include "device.h"

#include "api/recorder.h"
#include "segment.h"

#include <stdio.h>

_Atomic bool rw_device_calls_captured;

static uint32_t index_of(const struct rw_label *label)
{
    const struct rw_name *name = rw_capturing() ? rw_name_find(0, label) : NULL;
    return name ? name->index : 0;
}

uint32_t rw_device_name(enum rw_name_kind kind, const char *text)
{
    return index_of(&(struct rw_label){.text = text, .kind = kind});
}

uint32_t rw_device_define(const char *model, const char *uuid, const char *pci)
{
    char identity[sizeof(((struct rw_name_definition *)NULL)->type)];
    snprintf(identity, sizeof(identity), "%s %s", uuid, pci);
    uint32_t device =
        index_of(&(struct rw_label){.text = model, .type = identity, .kind = RW_NAME_DEVICE});
    rw_device_pool(device, 0, 0, 0);
    return device;
}

bool rw_device_activity(const struct rw_activity *activity)
{
    struct rw_ring_writer *writer = rw_writer();
    if (!writer || rw_stopped)
        return true;
    if (!rw_ring_fits(writer, 1 + sizeof(*activity) / sizeof(struct rw_record)))
        return false;
    rw_note(writer, RW_NOTE_ACTIVITY, 0, activity, sizeof(*activity));
    return true;
}

void rw_device_dropped(uint64_t activities)
{
    if (rw_capturing())
        atomic_fetch_add(&rw_capture_segment()->ringless_drops, activities);
}

void rw_device_hold(int64_t time_ns)
{
    rw_capture_hurry();
    if (rw_capturing())
        atomic_store(&rw_capture_segment()->activities_until_ns, time_ns);
}

void rw_device_pool(uint32_t device, uint32_t name, uint64_t used_bytes, uint64_t reserved_bytes)
{
    struct rw_ring_writer *writer = device ? rw_writer() : NULL;
    struct rw_pool_note note = {used_bytes, reserved_bytes, device, name, 0};
    if (writer)
        rw_note(writer, RW_NOTE_POOL, 0, &note, sizeof(note));
}

uint32_t rw_group_define_place(uint64_t id, const char *name, uint32_t place, uint32_t size)
{
    /* Two members always make one run, which the agent reads as the place and the size. */
    const int32_t run[] = {(int32_t)place, (int32_t)(place + size)};
    return place < size && size <= RW_MAX_RANKS ? rw_group_define(id, name, run, 2, RW_GROUP_PLACED)
                                                : RW_NO_GROUP;
}

int rw_device_call_open(const struct rw_event *event)
{
    if (!rw_capturing())
        return -1;
    struct rw_segment *segment = rw_capture_segment();
    for (uint32_t word = 0; word < RW_DEVICE_CALLS / 64; word++) {
        _Atomic uint64_t *taken = &segment->device_calls_taken[word];
        for (uint64_t bits = atomic_load(taken); ~bits; bits = atomic_load(taken)) {
            int bit = __builtin_ctzll(~bits), slot = 64 * (int)word + bit;
            if (atomic_fetch_or(taken, 1ULL << bit) >> bit & 1)
                continue;
            uint64_t words[RW_EVENT_WORDS];
            rw_event_words(event, words);
            for (size_t i = RW_EVENT_WORDS; i-- > 0;)
                atomic_store_explicit(&segment->device_calls[slot][i], words[i],
                                      memory_order_release);
            return slot;
        }
    }
    return -1;
}

void rw_device_call_start(int slot)
{
    /* The second word is the event's end, which an open call has no other use for. */
    if (rw_capturing() && slot >= 0 && slot < RW_DEVICE_CALLS)
        atomic_store_explicit(&rw_capture_segment()->device_calls[slot][1], 1,
                              memory_order_relaxed);
}

void rw_device_call_close(int slot, const struct rw_event *event)
{
    if (!rw_capturing())
        return;
    struct rw_ring_writer *writer = event && !rw_stopped ? rw_writer() : NULL;
    if (writer)
        rw_note(writer, RW_NOTE_DEVICE_CALL, 0, &(struct rw_call_note){*event, 0},
                sizeof(struct rw_call_note));
    if (slot < 0 || slot >= RW_DEVICE_CALLS)
        return;
    struct rw_segment *segment = rw_capture_segment();
    atomic_store(&segment->device_calls[slot][0], 0);
    atomic_fetch_and(&segment->device_calls_taken[slot / 64], ~(1ULL << slot % 64));
}
