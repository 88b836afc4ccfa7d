/* Point-to-point calls: sends, receives and probes. */
#include "requests.h"
#include "wrapper.h"

#include <stdlib.h>

/* A message is unnumbered until rw_message_number() finds it a number. */
RW_INLINE void address(struct rw_operation *message, struct rw_comm *comm, enum rw_op op, int rank,
                       int tag)
{
    if (!rw_operation_on(message, comm, op))
        return;
    message->rank = rank;
    message->event.peer = rw_comm_world_rank(comm, rank);
    message->event.tag = tag;
    message->event.flags = RW_FLAG_UNNUMBERED;
}

RW_INLINE void describe(const struct rw_mpi_call *call, struct rw_operation *message, enum rw_op op,
                        rw_arg count, rw_arg type, rw_arg rank, rw_arg tag, rw_arg comm)
{
    if (rw_arg_int(call, rank) == MPI_PROC_NULL) {
        *message = (struct rw_operation){.event.op = RW_OP_NONE};
        return;
    }
    address(message, rw_arg_comm(call, comm), op, rw_arg_int(call, rank), rw_arg_int(call, tag));
    if (message->comm)
        message->event.bytes = rw_arg_bytes(call, count, type);
}

#define MESSAGE buffer, count, type, rank, tag, comm
#define DESCRIBE(message, OP) describe(call, message, RW_OP_##OP, count, type, rank, tag, comm)

RW_INLINE void block_on(struct rw_mpi_call *call, const struct rw_operation *message)
{
    if (!rw_operation_silent(message))
        rw_mpi_block(call, &message->event);
}

RW_INLINE void unblock(struct rw_mpi_call *call, struct rw_operation *message)
{
    if (!rw_operation_silent(message))
        rw_mpi_unblock(call, &message->event);
    rw_comm_release(message->comm);
}

/* A blocking send is numbered before the real call, so that a hang shows which message it is. */
RW_INLINE void number_send(struct rw_operation *send)
{
    if (send->comm)
        rw_message_number(send, RW_OUTGOING);
}

RW_INLINE void take_back_if_failed(const struct rw_mpi_call *call, struct rw_operation *send)
{
    if (RW_LIKELY(rw_took_place(call->error)) || !send->comm ||
        send->event.flags & RW_FLAG_UNNUMBERED)
        return;
    _Atomic uint32_t *counter =
        rw_comm_message_counter(send->comm, RW_OUTGOING, send->rank, send->event.tag);
    if (counter)
        rw_mpi_count(counter, -1);
    rw_event_unnumber(&send->event);
}

/* The non-blocking and persistent forms, which sends and receives share. */
#define WRAP_REQUESTS(Name, name, OP)                                                              \
    RW_WRAP(MPI_I##name, mpi_i##name, (MESSAGE, request), struct rw_pending,                       \
            DESCRIBE(&state->operation, OP);                                                       \
            rw_mpi_begin(call), rw_operation_started(call, state, request))                        \
    RW_WRAP(MPI_##Name##_init, mpi_##name##_init, (MESSAGE, request), struct rw_operation,         \
            DESCRIBE(state, OP), rw_operation_persist(call, state, request))

#define WRAP_SEND(Name, name)                                                                      \
    RW_WRAP(MPI_##Name, mpi_##name, (MESSAGE), struct rw_operation, DESCRIBE(state, SEND);         \
            number_send(state); block_on(call, state), take_back_if_failed(call, state);           \
            unblock(call, state))                                                                  \
    WRAP_REQUESTS(Name, name, SEND)

WRAP_SEND(Send, send)
WRAP_SEND(Bsend, bsend)
WRAP_SEND(Rsend, rsend)
WRAP_SEND(Ssend, ssend)
WRAP_REQUESTS(Recv, recv, RECV)

struct receiving {
    struct rw_operation receive;
    MPI_Status own_status;
};

RW_INLINE void need_status(const struct rw_mpi_call *call, rw_arg *status, MPI_Status *own)
{
    if (rw_arg_ignores_status(call, *status)) {
        *own = (MPI_Status){.MPI_SOURCE = MPI_ANY_SOURCE};
        *status = own;
    }
}

RW_INLINE void begin_receive(struct rw_mpi_call *call, struct receiving *state, rw_arg *status)
{
    need_status(call, status, &state->own_status);
    block_on(call, &state->receive);
}

RW_INLINE void take_message(const struct rw_mpi_call *call, struct rw_operation *receive,
                            rw_arg status)
{
    MPI_Status copy;
    if (receive->comm)
        rw_receive_complete(receive, rw_arg_status(call, status, 0, &copy), call->error);
}

RW_INLINE void end_receive(struct rw_mpi_call *call, struct rw_operation *receive, rw_arg status)
{
    take_message(call, receive, status);
    unblock(call, receive);
}

RW_WRAP(MPI_Recv, mpi_recv, (MESSAGE, status), struct receiving, DESCRIBE(&state->receive, RECV);
        begin_receive(call, state, &status), end_receive(call, &state->receive, status))

struct exchange {
    struct rw_operation send;
    struct rw_operation receive;
    MPI_Status own_status;
};

static void begin_exchange(struct rw_mpi_call *call, struct exchange *state, rw_arg *status)
{
    number_send(&state->send);
    need_status(call, status, &state->own_status);
    struct rw_operation shown = rw_operation_silent(&state->receive) ? state->send : state->receive;
    if (state->receive.comm && state->send.comm) {
        shown.event.flags |= RW_FLAG_ALSO_SENDS;
        shown.event.name = (uint32_t)state->send.event.peer;
    }
    block_on(call, &shown);
}

static void end_exchange(struct rw_mpi_call *call, struct exchange *state, rw_arg status)
{
    if (rw_operation_silent(&state->send) && rw_operation_silent(&state->receive))
        return;
    rw_mpi_end(call);
    take_back_if_failed(call, &state->send);
    take_message(call, &state->receive, status);
    if (!rw_operation_silent(&state->send))
        rw_mpi_emit(call, &state->send.event);
    if (state->receive.comm || !call->emitted)
        rw_mpi_emit(call, &state->receive.event);
    rw_mpi_close(call);
    rw_comm_release(state->send.comm);
    rw_comm_release(state->receive.comm);
}

static void end_iexchange(struct rw_mpi_call *call, struct exchange *state, rw_arg request)
{
    rw_mpi_end(call);
    struct rw_pending pending = {.operation = state->receive};
    if (!state->receive.comm && !rw_operation_silent(&state->send)) {
        pending.operation = state->send;
    } else if (state->send.comm) {
        if (call->error == MPI_SUCCESS) {
            rw_operation_activate(call, &state->send);
            pending.send_half = malloc(sizeof(*pending.send_half));
            if (pending.send_half)
                *pending.send_half = state->send.event;
        }
        rw_comm_release(state->send.comm);
    }
    rw_operation_start(call, &pending, request);
}

#define DESCRIBE_EXCHANGE(receive_count, receive_type)                                             \
    describe(call, &state->send, RW_OP_SEND, count, type, rank, send_tag, comm);                   \
    describe(call, &state->receive, RW_OP_RECV, receive_count, receive_type, source, tag, comm)

#define WRAP_EXCHANGE(Name, name, parameters, receive_count, receive_type)                         \
    RW_WRAP(MPI_##Name, mpi_##name, (RW_SPREAD parameters, status), struct exchange,               \
            DESCRIBE_EXCHANGE(receive_count, receive_type);                                        \
            begin_exchange(call, state, &status), end_exchange(call, state, status))               \
    RW_WRAP(MPI_I##name, mpi_i##name, (RW_SPREAD parameters, request), struct exchange,            \
            DESCRIBE_EXCHANGE(receive_count, receive_type);                                        \
            rw_mpi_begin(call), end_iexchange(call, state, request))

WRAP_EXCHANGE(Sendrecv, sendrecv,
              (buffer, count, type, rank, send_tag, inbox, inbox_count, inbox_type, source, tag,
               comm),
              inbox_count, inbox_type)
WRAP_EXCHANGE(Sendrecv_replace, sendrecv_replace,
              (buffer, count, type, rank, send_tag, source, tag, comm), count, type)

static void begin_probe(struct rw_mpi_call *call, bool blocking)
{
    call->begin = rw_poll_enter(call->writer, blocking);
}

/* Shows whose message a blocking probe waits for. */
static void await_message(struct rw_mpi_call *call, rw_arg rank, rw_arg tag, rw_arg comm)
{
    begin_probe(call, true);
    if (!call->writer || rw_arg_int(call, rank) == MPI_PROC_NULL)
        return;
    struct rw_operation receive;
    address(&receive, rw_arg_comm(call, comm), RW_OP_RECV, rw_arg_int(call, rank),
            rw_arg_int(call, tag));
    receive.event.begin = call->begin;
    receive.event.kind = RW_KIND_POLL;
    rw_call_open(call->writer, &receive.event);
    rw_comm_release(receive.comm);
}

/* `flag` is NULL in a blocking probe. */
static bool probe_found(const struct rw_mpi_call *call, rw_arg flag)
{
    return call->error == MPI_SUCCESS && (!flag || rw_arg_result(flag));
}

static void end_probe(struct rw_mpi_call *call, rw_arg rank, rw_arg flag)
{
    if (rw_arg_int(call, rank) == MPI_PROC_NULL)
        rw_poll_skip(call->writer);
    else
        rw_poll_extend(call->writer, call->begin, !probe_found(call, flag));
}

RW_WRAP(MPI_Probe, mpi_probe, (rank, tag, comm, status), rw_stateless,
        await_message(call, rank, tag, comm), end_probe(call, rank, NULL))
RW_WRAP(MPI_Iprobe, mpi_iprobe, (rank, tag, comm, flag, status), rw_stateless,
        begin_probe(call, false), end_probe(call, rank, flag))
RW_WRAP(MPI_Win_test, mpi_win_test, (window, flag), rw_stateless, begin_probe(call, false),
        rw_poll_extend(call->writer, call->begin, !probe_found(call, flag)))
RW_WRAP(MPI_Parrived, mpi_parrived, (request, partition, flag), rw_stateless,
        begin_probe(call, false),
        rw_poll_extend(call->writer, call->begin, !probe_found(call, flag)))

static MPI_Message message_at(const struct rw_mpi_call *call, rw_arg place)
{
    if (!place)
        return NULL;
    return call->fortran ? rw_mpi.Message_f2c(rw_arg_result(place)) : *(MPI_Message *)place;
}

static void keep_message(MPI_Message handle, const struct rw_operation *receive)
{
    rw_requests_lock();
    rw_requests_add(handle, NULL, &(struct rw_pending){.operation = *receive});
    rw_requests_unlock();
}

/* The receive of a matched message names no communicator, so the probe has to remember it. */
static void note_match(struct rw_mpi_call *call, rw_arg comm, rw_arg flag, rw_arg message,
                       rw_arg status)
{
    MPI_Status copy;
    if (!probe_found(call, flag) || !rw_arg_status(call, status, 0, &copy) ||
        copy.MPI_SOURCE == MPI_PROC_NULL)
        return;
    struct rw_operation receive;
    address(&receive, rw_arg_comm(call, comm), RW_OP_RECV, copy.MPI_SOURCE, copy.MPI_TAG);
    keep_message(message_at(call, message), &receive);
}

RW_WRAP(MPI_Mprobe, mpi_mprobe, (rank, tag, comm, message, status), MPI_Status,
        need_status(call, &status, state);
        await_message(call, rank, tag, comm), note_match(call, comm, NULL, message, status);
        end_probe(call, rank, NULL))
RW_WRAP(MPI_Improbe, mpi_improbe, (rank, tag, comm, flag, message, status), MPI_Status,
        need_status(call, &status, state);
        begin_probe(call, false), note_match(call, comm, flag, message, status);
        end_probe(call, rank, flag))

struct matched {
    struct receiving receiving;
    MPI_Message handle;
};

static void describe_matched(const struct rw_mpi_call *call, struct matched *state, rw_arg count,
                             rw_arg type, rw_arg message)
{
    struct rw_operation *receive = &state->receiving.receive;
    rw_operation_on(receive, NULL, RW_OP_OTHER);
    state->handle = message_at(call, message);
    if (state->handle == rw_mpi.message_no_proc)
        receive->event.op = RW_OP_NONE;

    rw_requests_lock();
    struct rw_request_entry *entry = rw_requests_find(state->handle, NULL, UINT64_MAX);
    if (entry) {
        *receive = entry->pending.operation;
        entry->pending.operation.comm = NULL;
        rw_requests_detach(entry);
        rw_requests_recycle(entry);
    }
    rw_requests_unlock();
    if (receive->comm)
        receive->event.bytes = rw_arg_bytes(call, count, type);
}

/* After a bad argument the program still holds the message, and may try again. */
static void keep_if_failed(const struct rw_mpi_call *call, struct matched *state)
{
    if (!rw_took_place(call->error) && rw_comm_retain(state->receiving.receive.comm))
        keep_message(state->handle, &state->receiving.receive);
}

RW_WRAP(MPI_Mrecv, mpi_mrecv, (buffer, count, type, message, status), struct matched,
        describe_matched(call, state, count, type, message);
        begin_receive(call, &state->receiving, &status), keep_if_failed(call, state);
        end_receive(call, &state->receiving.receive, status))
RW_WRAP(MPI_Imrecv, mpi_imrecv, (buffer, count, type, message, request), struct matched,
        describe_matched(call, state, count, type, message);
        rw_mpi_begin(call), keep_if_failed(call, state);
        rw_operation_started(call, &(struct rw_pending){.operation = state->receiving.receive},
                             request))
