#include "ring_reader.h"

/* A head that has gone further between two looks is no writer's. */
#define LONGEST_MOVE (1ULL << 32)

bool rw_ring_look(struct rw_ring_reader *reader)
{
    uint64_t head = atomic_load_explicit(&reader->ring->head, memory_order_acquire);
    uint64_t moved = head - reader->claimed_head;
    bool sound = atomic_load_explicit(&reader->ring->tail, memory_order_relaxed) == reader->tail;
    reader->claimed_head = head;
    if (head - reader->tail <= reader->mask + 1) {
        reader->head = head;
    } else {
        sound &= !moved;
        reader->head = reader->tail = moved && moved < LONGEST_MOVE ? head : reader->tail;
    }
    if (!sound)
        rw_ring_release(reader, reader->tail);
    return sound;
}

void rw_ring_distrust(struct rw_ring_reader *reader)
{
    reader->stale_shapes = UINT64_MAX;
    atomic_store(&reader->ring->shapes_wanted, 1);
}

void rw_ring_release(struct rw_ring_reader *reader, uint64_t tail)
{
    reader->tail = tail;
    atomic_store_explicit(&reader->ring->tail, tail, memory_order_release);
}

bool rw_ring_in_flight(const struct rw_ring_reader *reader, struct rw_event *event)
{
    uint64_t words[RW_EVENT_WORDS];
    for (size_t i = 0; i < RW_EVENT_WORDS; i++)
        words[i] = atomic_load_explicit(&reader->ring->flight[i], memory_order_acquire);
    memcpy(event, words, sizeof(words));
    /* A call that closed meanwhile is in the ring, and the next one has only just begun. */
    return words[0] &&
           words[0] == atomic_load_explicit(&reader->ring->flight[0], memory_order_acquire);
}

uint64_t rw_ring_read_note(struct rw_ring_reader *reader, uint64_t tail, struct rw_record first)
{
    size_t size = sizeof(struct rw_record);
    size_t bytes = rw_min(sizeof(reader->note), (uint8_t)(first.rest >> 16) * (int64_t)size);
    /* Notes come in bursts, from another core. */
    __builtin_prefetch(&reader->records[(tail + 48) & reader->mask]);
    __builtin_prefetch(&reader->records[(tail + 52) & reader->mask]);
    for (size_t at = 0; at < bytes && tail != reader->head; at += size)
        memcpy((char *)&reader->note + at, &reader->records[tail++ & reader->mask], size);
    return tail;
}
