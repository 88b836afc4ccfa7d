/* Finds the call that marks a step, in one rank's recent calls. */
#ifndef RW_PATTERN_H
#define RW_PATTERN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One call. Calls that play the same part in a step have the same symbols. */
struct rw_beat {
    int64_t time_ns;     /* of its end */
    int64_t work_ns;     /* all the rank's time between calls, up to this one */
    uint32_t symbols[2]; /* with a collective's size, and without */
    uint32_t bytes;
    uint32_t seq; /* its number in its group or channel, or 0 */
    uint8_t op;
    bool after_loss; /* calls may be missing before it */
};

struct rw_pattern {
    struct rw_beat marker;
    int which;          /* of the marker's symbols */
    uint32_t stride;    /* how often the marker comes in a step */
    int64_t opening_ns; /* with a stride, the marker that opens a step follows this much work */
    int64_t period_ns;
    bool may_be_batches; /* of a pipeline whose steps have not yet repeated */
    int64_t covered_ns;  /* how long it was seen to repeat */
};

/* Returns whether the calls repeat at least `repeats` times. */
bool rw_pattern_find(const struct rw_beat *beats, size_t count, uint32_t repeats,
                     struct rw_pattern *pattern);

#endif
