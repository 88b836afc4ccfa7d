/* A ring of events in shared memory, with one writing thread and one reader.
 *
 * What a loop repeats is not written again. Both sides remember the latest event of each shape, and
 * one record then says only when the shape came again. That keeps the ring in the processor's
 * cache, which is most of what recording costs.
 *
 * The writer never waits: a full ring drops the event and counts it. The reader is in another
 * process and believes nothing that it finds here; each side keeps its own copy of the geometry
 * and of its own position. */
#ifndef RW_RING_H
#define RW_RING_H

#include "base.h"
#include "event.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#define RW_EVENT_WORDS (sizeof(struct rw_event) / sizeof(uint64_t))

#define RW_RING_SHAPES 64

struct rw_record {
    uint64_t begin;
    uint64_t rest; /* from the top: 40 bits of duration, 16 of growth in seq, 8 as below */
};

#define RW_RECORD_NEW_SHAPE 0x80 /* the event's other words fill the next records */
#define RW_RECORD_CPU_TIME 0x40  /* no event: the upper bits are the thread's CPU time in ns */
#define RW_RECORD_NOTE 0xc0      /* no event: see note.h */
#define RW_RECORD_SHAPE_MASK (RW_RING_SHAPES - 1)
#define RW_NEW_SHAPE_RECORDS 4

/* `core_timings` has their number in multiples of this, and below it the sum of their ns. */
#define RW_ONE_TIMING (1ULL << 40)

/* Each part has its own cache line, so that the reader's visits cost the writer little. */
struct rw_ring {
    _Alignas(64) _Atomic uint64_t head; /* records written */
    _Atomic uint64_t dropped;
    _Atomic int32_t thread_id;      /* of the owner; 0 while it has none */
    _Atomic uint32_t region;        /* the name of its innermost region that is recorded, or 0 */
    _Atomic uint64_t python_thread; /* see python.h */
    _Atomic uint64_t core_timings;  /* since the reader last took them; see core_timing.c */
    _Alignas(64) _Atomic uint64_t tail; /* records read */
    _Atomic uint8_t cpu_time_unwanted;
    _Atomic uint8_t shapes_wanted; /* the reader has lost them; the writer clears this */
    _Alignas(64) _Atomic uint64_t flight[RW_EVENT_WORDS]; /* the open call; word 0 is 0 if none */
};

struct rw_ring_writer {
    struct rw_ring *ring;
    struct rw_record *records;
    uint64_t mask; /* the capacity, a power of two, less one */
    uint64_t head;
    uint64_t limit;      /* the ring has room until head gets here */
    uint64_t sample_due; /* in ticks, as is the next */
    uint64_t timing_due;
    uint64_t call_ticks; /* in all its events so far */
    uint32_t number;
    struct rw_written_shape {
        uint64_t bytes;
        uint64_t words[2]; /* an event's last two */
        uint32_t group;
        uint32_t seq;
    } shapes[RW_RING_SHAPES];
};

/* Gives the words of an event that has just been filled in, reading each field at its own width. A
 * wider load would have to wait for the stores to reach the cache, which costs more than a clock.
 */
static inline void rw_event_words(const struct rw_event *event, uint64_t words[RW_EVENT_WORDS])
{
    _Static_assert(RW_EVENT_WORDS == 7, "every field must be listed");
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    words[0] = event->begin;
    words[1] = event->end;
    words[2] = event->posted;
    words[3] = event->bytes;
    words[4] = event->group | (uint64_t)event->seq << 32;
    words[5] = (uint32_t)event->peer | (uint64_t)(uint32_t)event->tag << 32;
    words[6] = event->name | (uint64_t)event->flags << 32 | (uint64_t)event->kind << 48 |
               (uint64_t)event->op << 56;
#else
    memcpy(words, event, sizeof(*event));
#endif
}

static inline void rw_prefetch_for_write(const void *address)
{
#ifdef __x86_64__
    __asm__("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

static inline bool rw_ring_fits(struct rw_ring_writer *writer, uint64_t records)
{
    if (RW_LIKELY(writer->head + records <= writer->limit))
        return true;
    writer->limit =
        atomic_load_explicit(&writer->ring->tail, memory_order_acquire) + writer->mask + 1;
    return writer->head + records <= writer->limit;
}

/* Appends an event, or counts it as dropped. */
static inline __attribute__((always_inline)) void rw_emit(struct rw_ring_writer *writer,
                                                          const struct rw_event *event)
{
    struct rw_ring *ring = writer->ring;
    uint64_t head = writer->head, mask = writer->mask;
    writer->call_ticks += event->end - event->begin;
    if (RW_UNLIKELY(!rw_ring_fits(writer, RW_NEW_SHAPE_RECORDS))) {
        atomic_fetch_add_explicit(&ring->dropped, 1, memory_order_relaxed);
        return;
    }
    uint64_t words[RW_EVENT_WORDS];
    rw_event_words(event, words);
    uint64_t key = event->bytes + ((uint64_t)event->group << 20) + 31 * words[5] + (words[6] >> 24);
    uint64_t index = (key * 0x9e3779b97f4a7c15ULL >> 58) & RW_RECORD_SHAPE_MASK;
    struct rw_written_shape *shape = &writer->shapes[index];
    uint64_t duration = event->end - event->begin, growth = (uint32_t)(event->seq - shape->seq);

    if (RW_LIKELY(!((shape->bytes ^ event->bytes) | (shape->words[0] ^ words[5]) |
                    (shape->words[1] ^ words[6]) | (shape->group ^ event->group) | event->posted |
                    duration >> 40 | growth >> 16))) {
        writer->records[head++ & mask] =
            (struct rw_record){event->begin, duration << 24 | growth << 8 | index};
    } else {
        *shape = (struct rw_written_shape){event->bytes, {words[5], words[6]}, event->group, 0};
        writer->records[head++ & mask] = (struct rw_record){words[0], RW_RECORD_NEW_SHAPE | index};
#pragma GCC unroll 4
        for (size_t i = 1; i < RW_EVENT_WORDS; i += 2)
            writer->records[head++ & mask] = (struct rw_record){words[i], words[i + 1]};
    }
    shape->seq = event->seq;
    writer->head = head;
    atomic_store_explicit(&ring->head, head, memory_order_release);
    /* The reader's core has this line. A store that had to fetch it would hold up the job's own. */
    rw_prefetch_for_write(&writer->records[(head + 16) & mask]);
}

/* Shows the reader that the thread has been in this call since `event->begin`. */
static inline void rw_call_open(struct rw_ring_writer *writer, const struct rw_event *event)
{
    uint64_t words[RW_EVENT_WORDS];
    rw_event_words(event, words);
    struct rw_ring *ring = writer->ring;
#pragma GCC unroll 8
    for (size_t i = RW_EVENT_WORDS; i-- > 0;)
        atomic_store_explicit(&ring->flight[i], words[i], memory_order_release);
}

/* Ends the open call. Emit all its events first: the reader takes it that every call that began
 * before the open one is in the ring. */
static inline void rw_call_close(struct rw_ring_writer *writer)
{
    atomic_store_explicit(&writer->ring->flight[0], 0, memory_order_release);
}

#endif
