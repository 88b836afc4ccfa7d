/* Tells what a process that has stopped making calls is doing, and how a process ended. */
#ifndef RW_VITALS_H
#define RW_VITALS_H

#include "notes.h"

/* All zeros is a new one. */
struct rw_vitals {
    int64_t progress_ns; /* when a batch last had one of its calls or steps */
    int64_t stack_due_ns;
    uint32_t ring; /* of that call */
    bool has_memory;
    int memory;
    struct rw_stack_reading *reading;
    int64_t gone_ns; /* when it was found dead, or 0 */
    int wait_status; /* then; negative if not known */
};

/* What the rest of the agent knows of the process. */
struct rw_patient {
    const struct rw_segment *segment;
    const struct rw_notes *notes;
    int64_t now_ns;
    int64_t polled_ns; /* as in wire.proto */
    int64_t hang_timeout_ns;
};

/* Takes the descriptor of a Python process's memory. */
void rw_vitals_set_memory(struct rw_vitals *vitals, int fd);

/* Call it as soon as the process is dead, before its parent has collected it. `pidfd` may be -1. */
void rw_vitals_note_death(struct rw_vitals *vitals, int pid, int pidfd);

/* Adds to a message that has its calls and steps. */
void rw_vitals_attach(struct rw_vitals *vitals, const struct rw_patient *patient,
                      Rw__Process *message, struct rw_arena *arena);

void rw_vitals_clear(struct rw_vitals *vitals);

#endif
