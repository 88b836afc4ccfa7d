/* Reads what /proc has on one thread, or on a whole process. */
#ifndef RW_TASK_H
#define RW_TASK_H

#include "kernel_files.h"
#include "wire.pb-c.h"

enum rw_task_file {
    RW_TASK_SCHEDSTAT,
    RW_TASK_STAT,
    RW_TASK_STATUS,
    RW_TASK_IO,
    RW_TASK_WCHAN,
    RW_TASK_FILES
};

struct rw_task {
    int pid;
    int id;                     /* the thread's, or 0 for the process */
    struct rw_kept_file *files; /* RW_TASK_FILES of them, or NULL to keep none open */
};

/* Adds its time on a core and in the run queue. Returns false if it is gone. */
bool rw_task_times(struct rw_task task, struct rw_figures *figures);

/* Adds all the thread's other figures, but leaves the message's own unset. `memory`, unless it is
 * NULL, gets the process's sizes. */
Rw__ThreadSample *rw_task_thread(struct rw_task task, struct rw_figures *figures, Rw__Usage *memory,
                                 struct rw_arena *arena);

void rw_task_sizes(struct rw_task task, Rw__Usage *memory);

/* Adds a process's faults and I/O. Returns the number of its threads, or 0. */
uint32_t rw_task_process(struct rw_task task, struct rw_figures *figures);

/* Counts a look at what the thread is waiting for. Returns whether that is storage or memory. */
bool rw_task_glance(struct rw_task task, struct rw_figures *figures);

/* The figure that counts a thread in this state and kernel function; RW_GLANCES if none does. */
enum rw_figure rw_sort_wait(char state, const char *function);

#endif
