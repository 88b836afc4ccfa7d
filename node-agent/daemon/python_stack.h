/* Reads a CPython thread's stack out of its process's memory, while that runs, sleeps or is
 * stopped. The process is not traced, signalled or stopped, so it cannot notice. Nothing that is
 * read is trusted. */
#ifndef RW_PYTHON_STACK_H
#define RW_PYTHON_STACK_H

#include "bounds.h"

#include <stddef.h>
#include <stdint.h>

struct rw_python {
    int memory;         /* a descriptor of /proc/PID/mem */
    uint32_t version;   /* the major one, times 256, plus the minor one */
    uint64_t code_type; /* the address of PyCode_Type */
};

struct rw_python_stack {
    size_t count;
    char frames[RW_MAX_STACK_FRAMES]
               [RW_MAX_TEXT_BYTES + 1]; /* "train.py:8 in f", innermost first */
};

/* `thread` is the address of its state. Returns NULL, or why there is no stack. */
const char *rw_python_read(const struct rw_python *python, uint64_t thread,
                           struct rw_python_stack *stack);

#endif
