/* Limits on what ranks, agents and journals may claim. docs/reference.md lists them. */
#ifndef RW_BOUNDS_H
#define RW_BOUNDS_H

#define RW_MAX_RANKS (1 << 20)
#define RW_MAX_TEXT_BYTES 255
#define RW_MAX_BATCH_BYTES (32 << 20) /* of one message or frame, compressed or not */
#define RW_MAX_BATCH_EVENTS (1 << 21)
#define RW_MAX_CHUNK_EVENTS (1 << 16)
#define RW_MAX_NAMES                                                                               \
    (1 << 14)           /* of a process: its tensors, and regions by their place in its tree */
#define RW_MAX_DEPTH 64 /* of nested regions */
#define RW_MAX_HISTORY 100000
#define RW_MAX_PATTERN_BYTES 1024
#define RW_MAX_STACK_FRAMES 48 /* of a Python stack: the innermost */
#define RW_MAX_NOTICES 16
#define RW_MAX_TIME_NS (1ULL << 61) /* 73 years, so that sums and differences fit in 64 bits */

/* Tables grow with the size that a job claims, which costs a sender a few bytes. So sizes are
 * believed up to these, and beyond them only with one in so many ranks heard from. */
#define RW_RANKS_ON_TRUST (1 << 17)          /* over all attempts */
#define RW_COMPARED_RANKS_ON_TRUST (1 << 14) /* of an attempt whose steps are compared */
#define RW_RANKS_PER_WITNESS 64

#endif
