/* One watched process: its segment, and its part of each batch. */
#ifndef RW_PROCESS_H
#define RW_PROCESS_H

#include "alloc.h"
#include "handshake.h"
#include "timebase.h"
#include "vitals.h"
#include "wire.pb-c.h"

#include <stdbool.h>

/* Maps the segment of an ATTACH request; the caller keeps `fd`. NULL when it is no sound one. */
struct rw_process *rw_process_create(uint32_t id, int pid, const struct rw_request *request,
                                     int fd);
void rw_process_destroy(struct rw_process *process);

/* Reads about `room` new events at most into `arena`, which must last until rw_process_take().
 * `now` is the timebase's latest anchor. Returns their number. */
size_t rw_process_drain(struct rw_process *process, struct rw_timebase *timebase,
                        struct rw_anchor now, size_t room, struct rw_arena *arena);

/* Whether the last drain left events unread, to keep the batch small. */
bool rw_process_behind(const struct rw_process *process);

/* Whether it should be drained often even while it records little, as a new one is. */
bool rw_process_hurried(const struct rw_process *process);

/* Whether it has shown that its rings can wait longer, and nothing else needs quick looks. */
bool rw_process_steady(const struct rw_process *process);

/* The process's part of a batch, in `arena`. */
Rw__Process *rw_process_take(struct rw_process *process, bool ended, struct rw_arena *arena);

/* Makes that part smaller, as rw_abridger_apply() does. */
void rw_process_abridge(struct rw_process *process, Rw__Process *message, uint32_t segment,
                        struct rw_arena *arena);

/* 0 stands for the default. */
void rw_process_set_hang_timeout(struct rw_process *process, int64_t timeout_ns);
struct rw_vitals *rw_process_vitals(struct rw_process *process);

/* Whether the process had reached its exit, and waited for a flush, before the last drain. */
bool rw_process_exiting(const struct rw_process *process);
void rw_process_allow_exit(struct rw_process *process, bool allowed);

#endif
