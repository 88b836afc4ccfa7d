/* The shared memory between one process and its host's agent. Both come from one install, so the
 * layout is no stored format; the version only keeps two installs apart. */
#ifndef RW_SEGMENT_H
#define RW_SEGMENT_H

#include "bounds.h"
#include "ring.h"

#define RW_SEGMENT_VERSION 6
#define RW_SEGMENT_RINGS 64
#define RW_DEFINITION_BYTES (1U << 21)
#define RW_DEVICE_CALLS 4096

/* Records in the first thread's ring, one for each event of a known shape. The default lasts
 * through 22 ms of the fastest MPI calls. That covers the agent's longer sleep, or its shorter one
 * and a late wake-up. */
#define RW_RING_EVENTS_DEFAULT (1U << 19)
#define RW_RING_EVENTS_MIN (1U << 8)
#define RW_RING_EVENTS_MAX (1U << 24)

enum rw_definition_type {
    RW_DEFINE_GROUP = 1,
    RW_RETIRE_GROUP = 2,
    RW_DEFINE_NAME = 3,
};

/* Definitions have a ring of bytes to themselves, so that a flood of events cannot lose them.
 * `run_count` struct rw_member_run follow a group, and a struct rw_name_definition a name. */
struct rw_definition {
    uint64_t id;
    uint32_t type;
    uint32_t index;
    uint32_t flags;
    uint32_t run_count;
    char name[32];
};

struct rw_name_definition {
    uint64_t parameters;
    uint64_t parameter_bytes;
    uint32_t parent;
    uint32_t kind;
    char text[RW_MAX_TEXT_BYTES + 1];
    char type[64];
};

struct rw_member_run {
    int32_t first;
    int32_t count;
    int32_t stride;
};

enum rw_ending_way {
    RW_ENDS_BY_EXIT = 1 << 0,
    RW_ENDS_BY_ABORT = 1 << 1, /* MPI_Abort */
    RW_ENDS_BY_ERROR = 1 << 2, /* a Python exception */
};

struct rw_segment {
    _Atomic uint32_t rings_used;
    _Atomic uint32_t exiting;        /* the process asks for a last flush */
    _Atomic uint32_t may_exit;       /* the agent's answer; also 1 while it has no coordinator */
    _Atomic uint32_t history;        /* as in wire.proto */
    _Atomic uint32_t hurried;        /* a source is on that can fill a ring in milliseconds */
    _Atomic uint32_t python_version; /* these two as in the agent's struct rw_python, or 0 */
    _Atomic uint64_t python_code_type;
    _Atomic int64_t ending_ns; /* when the process began to end, or 0 */
    _Atomic uint32_t ending_ways;
    _Atomic int32_t ending_status;
    char ending_error[RW_MAX_TEXT_BYTES + 1];
    _Atomic uint64_t ringless_drops;
    _Atomic uint64_t definitions_head; /* in bytes */
    _Atomic uint64_t definitions_tail;
    _Atomic int64_t activities_until_ns; /* see rw_device_hold() */
    _Atomic uint64_t device_calls_taken[RW_DEVICE_CALLS / 64];
    _Atomic uint64_t device_calls[RW_DEVICE_CALLS][RW_EVENT_WORDS]; /* as a ring's `flight` */
    struct rw_ring rings[RW_SEGMENT_RINGS];
    unsigned char definitions[RW_DEFINITION_BYTES];
    struct rw_record records[];
};

/* Most jobs call from one thread, so the other rings are smaller. */
static inline uint64_t rw_ring_capacity(uint32_t ring_events, uint32_t ring)
{
    return ring == 0 ? ring_events : ring_events / 16;
}

/* Where a ring starts in `records`. */
static inline uint64_t rw_ring_offset(uint32_t ring_events, uint32_t ring)
{
    return ring == 0 ? 0 : ring_events + (ring - 1) * rw_ring_capacity(ring_events, 1);
}

static inline size_t rw_segment_bytes(uint32_t ring_events)
{
    return sizeof(struct rw_segment) +
           rw_ring_offset(ring_events, RW_SEGMENT_RINGS) * sizeof(struct rw_record);
}

#endif
