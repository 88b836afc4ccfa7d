/* What a test's program asks of the stand-in CUPTI, in place of calling CUDA. */
#ifndef STANDIN_CUPTI_H
#define STANDIN_CUPTI_H

#include <cupti.h>
#include <stdbool.h>

/* Each thread has a stream, in which work runs in turn. Times are of CLOCK_MONOTONIC. */
struct standin_work {
    CUpti_ActivityKind kind;
    int64_t ns;       /* with 0 it gets no times, as when CUPTI lacks memory */
    int64_t until_ns; /* it ends no sooner */
    int64_t gap_ns;   /* the stream is idle this long before it */
    uint64_t bytes;
    uint32_t device;
    const char *name; /* from here on, of a kernel */
    int32_t grid;
    int32_t block;
    int32_t shared_bytes; /* dynamic, beside 1024 static ones */
    uint16_t registers;
    CUpti_ActivityMemcpyKind direction; /* of a copy */
    CUpti_ActivityMemoryKind memory;    /* a copy's on the host, or an allocation's */
    bool frees;
    uint64_t pool_bytes; /* the size of the stream-ordered pool that an allocation is from */
};

struct standin_cupti {
    /* One call of the driver's function with this callback id, which launches all of the work.
     * Returns when the stream will fall idle. */
    int64_t (*call)(CUpti_CallbackId function, const struct standin_work *work, size_t count);
    void (*drop)(size_t records);
    void (*fail)(void);
    /* While this is set, a flush does not return. */
    _Atomic bool stuck;
    _Atomic int flushes;
    _Atomic int refusals; /* of a buffer */
    _Atomic int enabled_kinds;
};

#endif
