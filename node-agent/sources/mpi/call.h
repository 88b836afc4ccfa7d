/* One intercepted call: reading its arguments in either language, timing it, and emitting its
 * events. */
#ifndef RW_MPI_CALL_H
#define RW_MPI_CALL_H

#include "comm.h"
#include "datatype.h"
#include "polling.h"
#include "symbols.h"

/* An argument as the machine passes it. Each of MPI's is an integer or a pointer, and so fills one
 * register or stack slot. Handing on whole words is right under any MPI's ABI; they are interpreted
 * only under Open MPI. Fortran passes the address of everything. */
typedef void *rw_arg;

_Static_assert(sizeof(rw_arg) == 8, "an MPI_Offset must fit in one word");
_Static_assert(sizeof(MPI_Fint) == 4, "arrays of counts are shared by both languages");
_Static_assert(sizeof(MPI_Status) == 6 * sizeof(MPI_Fint), "a Fortran status is a copy of C's");

struct rw_mpi_call {
    struct rw_ring_writer *writer; /* NULL in a thread with no ring, which must still count */
    uint64_t begin;
    uint64_t end;
    int error; /* what the real call returned */
    bool fortran;
    bool emitted;
};

/* The thread is in a recorded call, so any other that it makes is nested in that one. */
extern _Thread_local bool rw_in_mpi_call
    __attribute__((tls_model("initial-exec"), visibility("hidden")));

/* False if the call is to pass through untouched. Otherwise rw_mpi_leave() must follow. */
RW_INLINE bool rw_mpi_enter(struct rw_mpi_call *call, struct rw_target target, bool fortran)
{
    if (!target.open_mpi || !atomic_load_explicit(&rw_mpi.recording, memory_order_acquire) ||
        rw_in_mpi_call || !rw_capturing())
        return false;
    rw_in_mpi_call = true;
    *call = (struct rw_mpi_call){.writer = rw_writer(), .fortran = fortran};
    return true;
}

RW_INLINE void rw_mpi_leave(void)
{
    rw_in_mpi_call = false;
}

/* Time in a call that is matched with no other. */
static const struct rw_event rw_other_event = {
    .peer = RW_NO_PEER, .kind = RW_KIND_CALL, .op = RW_OP_OTHER};

/* Copies field by field, for the reason given at rw_event_words(). */
RW_INLINE struct rw_event rw_event_timed(const struct rw_event *event, uint64_t begin, uint64_t end)
{
    return (struct rw_event){begin,        end,          event->posted, event->bytes,
                             event->group, event->seq,   event->peer,   event->tag,
                             event->name,  event->flags, event->kind,   event->op};
}

/* Before a real call that returns at once. */
RW_INLINE void rw_mpi_begin(struct rw_mpi_call *call)
{
    rw_poll_flush(call->writer);
    call->begin = rw_now_after_work(call->writer);
}

/* Before a real call that may wait for what `event` describes. rw_mpi_close() must follow. */
RW_INLINE void rw_mpi_block(struct rw_mpi_call *call, const struct rw_event *event)
{
    rw_mpi_begin(call);
    struct rw_event open = rw_event_timed(event, call->begin, 0);
    if (RW_LIKELY(call->writer))
        rw_call_open(call->writer, &open);
}

RW_INLINE void rw_mpi_end(struct rw_mpi_call *call)
{
    call->end = rw_now_at_call(call->writer);
}

/* Emits one of the call's events, with the times that its place among them gives it. Returns its
 * begin. */
RW_INLINE uint64_t rw_mpi_emit(struct rw_mpi_call *call, const struct rw_event *event)
{
    struct rw_event timed =
        rw_event_timed(event, call->emitted ? call->end : call->begin, call->end);
    if (call->emitted)
        timed.flags |= RW_FLAG_SAME_CALL;
    call->emitted = true;
    /* Without a ring, entering the call has counted only its first event as dropped. */
    if (RW_UNLIKELY(!call->writer) && (timed.flags & RW_FLAG_SAME_CALL))
        call->writer = rw_writer();
    if (RW_LIKELY(call->writer))
        rw_emit(call->writer, &timed);
    return timed.begin;
}

RW_INLINE void rw_mpi_close(struct rw_mpi_call *call)
{
    if (RW_LIKELY(call->writer))
        rw_call_close(call->writer);
}

/* Ends a blocking call that has one event. */
RW_INLINE void rw_mpi_unblock(struct rw_mpi_call *call, const struct rw_event *event)
{
    rw_mpi_end(call);
    rw_mpi_emit(call, event);
    rw_mpi_close(call);
}

/* Whether the call moved its data, so that the other side has counted it. Most errors are in the
 * arguments and stop a call before that. */
RW_INLINE bool rw_took_place(int error)
{
    return error == MPI_SUCCESS || error == MPI_ERR_TRUNCATE || error == MPI_ERR_IN_STATUS;
}

RW_INLINE int rw_arg_int(const struct rw_mpi_call *call, rw_arg arg)
{
    return call->fortran ? *(const MPI_Fint *)arg : (int)(intptr_t)arg;
}

/* An integer or logical that the call has written. */
RW_INLINE int rw_arg_result(rw_arg arg)
{
    return *(const int *)arg;
}

RW_INLINE bool rw_arg_in_place(const struct rw_mpi_call *call, rw_arg buffer)
{
    return call->fortran
               ? buffer == atomic_load_explicit(&rw_fortran.in_place, memory_order_relaxed)
               : (intptr_t)buffer == 1;
}

/* Returns a new reference, or NULL. */
RW_INLINE struct rw_comm *rw_arg_comm(const struct rw_mpi_call *call, rw_arg comm)
{
    return rw_comm_retain(call->fortran ? rw_comm_find_fortran(rw_arg_int(call, comm))
                                        : rw_comm_find(comm));
}

/* The size of `count` elements. The type is not looked at when there are none. */
RW_INLINE uint64_t rw_elements_bytes(const struct rw_mpi_call *call, int64_t count, rw_arg type)
{
    if (count <= 0)
        return 0;
    return count *
           (call->fortran ? rw_fortran_type_bytes(rw_arg_int(call, type)) : rw_type_bytes(type));
}

RW_INLINE uint64_t rw_arg_bytes(const struct rw_mpi_call *call, rw_arg count, rw_arg type)
{
    return rw_elements_bytes(call, rw_arg_int(call, count), type);
}

/* The address of one element of an array of handles. */
RW_INLINE rw_arg rw_arg_element(const struct rw_mpi_call *call, rw_arg array, int index)
{
    return (char *)array + index * (call->fortran ? sizeof(MPI_Fint) : sizeof(void *));
}

/* The C handle of the request that is stored at `place`. */
RW_INLINE MPI_Request rw_arg_request(const struct rw_mpi_call *call, rw_arg place)
{
    return call->fortran ? rw_mpi.Request_f2c(rw_arg_result(place)) : *(MPI_Request *)place;
}

RW_INLINE bool rw_arg_ignores_status(const struct rw_mpi_call *call, rw_arg status)
{
    if (!call->fortran)
        return !status;
    return status == atomic_load_explicit(&rw_fortran.status_ignore, memory_order_relaxed) ||
           status == atomic_load_explicit(&rw_fortran.statuses_ignore, memory_order_relaxed);
}

/* Copies a status that the call has written, as Fortran's may be less aligned than C's. Returns
 * `copy`, or NULL if there is none: Open MPI gives Fortran no status after an error. */
RW_INLINE const MPI_Status *rw_arg_status(const struct rw_mpi_call *call, rw_arg statuses,
                                          int index, MPI_Status *copy)
{
    if (call->fortran ? call->error != MPI_SUCCESS : !rw_took_place(call->error))
        return NULL;
    return memcpy(copy, (char *)statuses + index * sizeof(*copy), sizeof(*copy));
}

#endif
