/* Every form of Wait and Test. */
#include "requests.h"
#include "wrapper.h"

#include <stdlib.h>

/* Calls with more requests than this allocate their working space. */
#define INLINE_REQUESTS 32

struct completed {
    struct rw_request_entry *entry;
    int status_index;
    int error;
    struct rw_comm *duplicate; /* to publish once the table is unlocked */
    MPI_Comm duplicate_handle;
};

struct completion {
    bool waiting; /* a Wait, not a Test */
    bool frees;   /* the call frees the requests that it completes */
    bool lent_statuses;
    int count;
    rw_arg places;
    rw_arg statuses;
    uint64_t horizon;
    MPI_Request *handles; /* copied before the call, which overwrites them */
    struct completed *completed;
    int completed_count;
    bool saw_unknown;
    void *heap;
    MPI_Request inline_handles[INLINE_REQUESTS];
    struct completed inline_completed[INLINE_REQUESTS];
    MPI_Status inline_statuses[INLINE_REQUESTS];
};

/* With arguments that MPI will refuse, or with no memory, the call is taken to have no requests. */
static void prepare(const struct rw_mpi_call *call, struct completion *state, int count,
                    rw_arg places, rw_arg *statuses)
{
    MPI_Status *own_statuses = state->inline_statuses;
    state->handles = state->inline_handles;
    state->completed = state->inline_completed;
    state->heap = NULL;
    state->frees = true;
    state->completed_count = 0;
    state->saw_unknown = count < 0 || (count > 0 && !places);
    if (!state->saw_unknown && count > INLINE_REQUESTS) {
        state->heap =
            malloc(count * (sizeof(MPI_Status) + sizeof(struct completed) + sizeof(MPI_Request)));
        state->saw_unknown = !state->heap;
        if (state->heap) {
            own_statuses = state->heap;
            state->completed = (struct completed *)(own_statuses + count);
            state->handles = (MPI_Request *)(state->completed + count);
        }
    }
    state->count = state->saw_unknown ? 0 : count;

    state->lent_statuses = state->count > 0 && rw_arg_ignores_status(call, *statuses);
    if (state->lent_statuses)
        *statuses = own_statuses;
    state->statuses = *statuses;
    state->places = places;
    state->horizon = rw_requests_horizon();
    for (int i = 0; i < state->count; i++)
        state->handles[i] = rw_arg_request(call, rw_arg_element(call, places, i));
}

static struct rw_request_entry *entry_at(const struct rw_mpi_call *call,
                                         const struct completion *state, int index)
{
    return rw_requests_find(state->handles[index], rw_arg_element(call, state->places, index),
                            state->horizon);
}

static void begin_wait(struct rw_mpi_call *call, struct completion *state, int count, rw_arg places,
                       rw_arg *statuses)
{
    prepare(call, state, count, places, statuses);
    state->waiting = true;
    struct rw_event awaited = rw_other_event;
    rw_requests_lock();
    for (int i = 0; i < state->count && awaited.op == RW_OP_OTHER; i++) {
        if (state->handles[i] == rw_mpi.request_null)
            continue;
        const struct rw_request_entry *entry = entry_at(call, state, i);
        if (entry && entry->pending.active && entry->pending.operation.comm)
            awaited = entry->pending.operation.event;
    }
    rw_requests_unlock();
    awaited.flags |= count > 1 ? RW_FLAG_ONE_OF_SEVERAL : 0;
    rw_mpi_block(call, &awaited);
}

/* The copying comes second, so that it cannot open a gap in a run of polls. */
static void begin_test(struct rw_mpi_call *call, struct completion *state, int count, rw_arg places,
                       rw_arg *statuses)
{
    call->begin = rw_poll_enter(call->writer, false);
    prepare(call, state, count, places, statuses);
    state->waiting = false;
}

/* Notes that the call has completed the request at `index`. */
static void collect(const struct rw_mpi_call *call, struct completion *state, int index,
                    int status_index)
{
    if (index < 0 || index >= state->count || state->handles[index] == rw_mpi.request_null)
        return;
    int error = call->error;
    MPI_Status status;
    if (error == MPI_ERR_IN_STATUS && rw_arg_status(call, state->statuses, status_index, &status))
        error = status.MPI_ERROR;
    if (error == MPI_ERR_PENDING)
        return;

    struct rw_request_entry *entry = entry_at(call, state, index);
    if (!entry) {
        state->saw_unknown = true;
        return;
    }
    struct rw_pending *pending = &entry->pending;
    bool was_active = pending->active;
    bool ends = state->frees && !pending->persistent;
    pending->active = false;
    if (ends)
        rw_requests_detach(entry);
    if (was_active) {
        state->saw_unknown |= pending->operation.event.op == RW_OP_OTHER;
        state->completed[state->completed_count++] =
            (struct completed){.entry = entry, .status_index = status_index, .error = error};
    } else if (ends) {
        rw_requests_recycle(entry);
    }
}

static int by_order(const void *left, const void *right)
{
    uint64_t a = ((const struct completed *)left)->entry->order;
    uint64_t b = ((const struct completed *)right)->entry->order;
    return (a > b) - (a < b);
}

/* MPI matches receives in the order in which they were posted, so they are numbered in it. */
static void sort_by_start(struct completion *state)
{
    for (int i = 1; i < state->completed_count; i++) {
        if (by_order(&state->completed[i - 1], &state->completed[i]) > 0) {
            qsort(state->completed, state->completed_count, sizeof(*state->completed), by_order);
            return;
        }
    }
}

static void finish(struct rw_mpi_call *call, const struct completion *state, struct completed *done)
{
    struct rw_pending *pending = &done->entry->pending;
    MPI_Status copy;
    rw_pending_finish(call, pending,
                      rw_arg_status(call, state->statuses, done->status_index, &copy), done->error);
    if (pending->duplicate && done->error == MPI_SUCCESS) {
        done->duplicate = pending->duplicate;
        done->duplicate_handle = pending->duplicate_handle;
        pending->duplicate = NULL;
    }
    if (state->frees && !pending->persistent)
        rw_requests_recycle(done->entry);
}

/* Ends a Wait or Test that has completed `count` requests: those at `indices`, as the caller's
 * language counts, or else the first ones. */
static void conclude(struct rw_mpi_call *call, struct completion *state, int count,
                     const int *indices)
{
    rw_mpi_end(call);
    rw_requests_lock();
    for (int i = 0; i < count && i < state->count; i++)
        collect(call, state, indices ? indices[i] - call->fortran : i, i);
    sort_by_start(state);
    for (int i = 0; i < state->completed_count; i++)
        finish(call, state, &state->completed[i]);
    rw_requests_unlock();

    if (!call->emitted && (state->saw_unknown || call->error != MPI_SUCCESS))
        rw_mpi_emit(call, &rw_other_event);
    if (state->waiting || call->emitted) {
        rw_poll_absorb();
        rw_mpi_close(call);
    } else {
        rw_poll_skip(call->writer);
    }
    for (int i = 0; i < state->completed_count; i++)
        if (state->completed[i].duplicate)
            rw_comm_publish(state->completed[i].duplicate, state->completed[i].duplicate_handle);
    if (state->heap)
        free(state->heap);
}

static void conclude_in_vain(struct rw_mpi_call *call, struct completion *state)
{
    if (state->heap)
        free(state->heap);
    rw_poll_extend(call->writer, call->begin, true);
}

/* Any other error is that of a request, which is then complete. */
static bool was_refused(const struct rw_mpi_call *call)
{
    return call->error == MPI_ERR_ARG || call->error == MPI_ERR_REQUEST ||
           call->error == MPI_ERR_COUNT;
}

/* After an error, Open MPI leaves Fortran's indices unconverted. */
static bool has_indices(const struct rw_mpi_call *call)
{
    return call->error == MPI_SUCCESS || (!call->fortran && !was_refused(call));
}

/* `flag` is NULL in a Wait. */
static bool found_nothing(const struct rw_mpi_call *call, rw_arg flag)
{
    return call->error == MPI_SUCCESS && flag && !rw_arg_result(flag);
}

static void end_all(struct rw_mpi_call *call, struct completion *state, rw_arg flag)
{
    if (found_nothing(call, flag))
        conclude_in_vain(call, state);
    else
        conclude(call, state, was_refused(call) ? 0 : state->count, NULL);
}

/* Open MPI's MPI_Waitall reports a truncated persistent receive only if it is given no statuses.
 * Lending it ours must not hide that error from the program. */
static void raise_hidden_truncation(struct rw_mpi_call *call, const struct completion *state)
{
    const MPI_Status *statuses = state->statuses;
    for (int i = 0; i < state->count; i++) {
        if (RW_LIKELY(statuses[i].MPI_ERROR != MPI_ERR_TRUNCATE))
            continue;
        rw_requests_lock();
        const struct rw_request_entry *entry = entry_at(call, state, i);
        const struct rw_comm *comm = entry ? entry->pending.operation.comm : NULL;
        MPI_Comm handle = comm ? comm->handle : NULL;
        rw_requests_unlock();
        rw_mpi.Comm_call_errhandler(handle ? handle : rw_mpi.comm_world, MPI_ERR_TRUNCATE);
        call->error = MPI_ERR_IN_STATUS;
        return;
    }
}

static void end_waitall(struct rw_mpi_call *call, struct completion *state)
{
    if (state->lent_statuses && !call->fortran && call->error == MPI_SUCCESS)
        raise_hidden_truncation(call, state);
    end_all(call, state, NULL);
}

static void end_any(struct rw_mpi_call *call, struct completion *state, rw_arg flag, rw_arg index)
{
    if (found_nothing(call, flag))
        conclude_in_vain(call, state);
    else
        conclude(call, state, index && has_indices(call) ? 1 : 0, index);
}

static void end_some(struct rw_mpi_call *call, struct completion *state, rw_arg done,
                     rw_arg indices)
{
    if (!state->waiting && found_nothing(call, done))
        conclude_in_vain(call, state);
    else
        conclude(call, state, done && has_indices(call) ? rw_arg_result(done) : 0, indices);
}

#define COUNT rw_arg_int(call, count)

/* X(Name, name, parameters, begin, number of requests, end) */
#define COMPLETIONS(X)                                                                             \
    X(Wait, wait, (requests, statuses), begin_wait, 1, end_all(call, state, NULL))                 \
    X(Test, test, (requests, flag, statuses), begin_test, 1, end_all(call, state, flag))           \
    X(Waitall, waitall, (count, requests, statuses), begin_wait, COUNT, end_waitall(call, state))  \
    X(Testall, testall, (count, requests, flag, statuses), begin_test, COUNT,                      \
      end_all(call, state, flag))                                                                  \
    X(Waitany, waitany, (count, requests, index, statuses), begin_wait, COUNT,                     \
      end_any(call, state, NULL, index))                                                           \
    X(Testany, testany, (count, requests, index, flag, statuses), begin_test, COUNT,               \
      end_any(call, state, flag, index))                                                           \
    X(Waitsome, waitsome, (count, requests, done, indices, statuses), begin_wait, COUNT,           \
      end_some(call, state, done, indices))                                                        \
    X(Testsome, testsome, (count, requests, done, indices, statuses), begin_test, COUNT,           \
      end_some(call, state, done, indices))

#define WRAP_COMPLETION(Name, name, parameters, begin, size, end)                                  \
    RW_WRAP(MPI_##Name, mpi_##name, parameters, struct completion,                                 \
            begin(call, state, size, requests, &statuses), end)

COMPLETIONS(WRAP_COMPLETION)

/* The handle comes by value, with no place to tell the operations of a shared one apart. Those
 * finish in the Wait or Test that must follow. */
static void begin_get_status(struct rw_mpi_call *call, struct completion *state, rw_arg *request,
                             rw_arg *status)
{
    begin_test(call, state, 1, call->fortran ? *request : request, status);
    state->frees = false;
    rw_requests_lock();
    if (state->count > 0 && rw_requests_shared(state->handles[0]))
        state->count = 0;
    rw_requests_unlock();
}

RW_WRAP(MPI_Request_get_status, mpi_request_get_status, (request, flag, status), struct completion,
        begin_get_status(call, state, &request, &status), end_all(call, state, flag))
