/* What lets the agent read a Python process's stack from outside. Nothing here runs Python code or
 * takes the GIL, and in any other program nothing happens. */
#ifndef RW_PYTHON_H
#define RW_PYTHON_H

#include "segment.h"

/* Describes the interpreter in the segment. Returns a read-only descriptor of the process's memory,
 * or -1. The agent could not open that itself where only ancestors may trace, and allowing it to
 * trace would undo the permission that Open MPI gives the other ranks. */
int rw_python_describe(struct rw_segment *segment);

/* The address of the calling thread's state in the interpreter, or 0. */
uint64_t rw_python_thread(void);

#endif
