/* Reads one process's rings, and keeps what they held until the next batch. */
#ifndef RW_DRAIN_H
#define RW_DRAIN_H

#include "devices.h"
#include "groups.h"
#include "ring_reader.h"
#include "timebase.h"

struct rw_thread_drain {
    struct rw_ring_reader reader;
    struct rw_chunk_encoder *encoder;
    /* For each of the ring's shapes: its index in the chunk plus 1, or 0. */
    uint16_t chunk_shapes[RW_RING_SHAPES];
    struct rw_event open_call; /* in nanoseconds; `begin` is 0 if there is none */
    uint64_t drops_seen;
};

struct rw_drain {
    struct rw_segment *segment;
    bool uses_tsc;
    bool behind;         /* the last reading left events unread */
    int64_t earliest_ns; /* that an event can have */
    int64_t drained_ns;
    int64_t active_ns; /* when an event last came */
    uint64_t events;
    int64_t polled_ns; /* these five are as in wire.proto */
    int64_t horizon_ns;
    uint64_t events_before;
    uint64_t dropped;
    uint64_t overwrites;
    uint64_t ringless_drops_seen;
    uint32_t thread_count;
    struct rw_thread_drain threads[RW_SEGMENT_RINGS];
    struct rw_groups groups;
    struct rw_notes notes;
    struct rw_devices devices;
    RW_VECTOR(Rw__Chunk *) chunks;
    RW_VECTOR(int64_t) cpu_times; /* as in the message, but whole */
};

/* `drain` must be all zeros. The process has recorded nothing before `started_ns`. */
void rw_drain_start(struct rw_drain *drain, struct rw_segment *segment, uint32_t ring_events,
                    bool uses_tsc, int64_t started_ns);
void rw_drain_clear(struct rw_drain *drain);

/* As rw_process_drain(). */
size_t rw_drain_read(struct rw_drain *drain, struct rw_timebase *timebase, int64_t now_ns,
                     size_t room, struct rw_arena *arena);

/* Moves what has been read into `message`, whose `ended` must be set. With `last`, nothing is kept
 * back. */
void rw_drain_take(struct rw_drain *drain, Rw__Process *message, bool last, struct rw_arena *arena);

#endif
