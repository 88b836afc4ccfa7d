/* MPI_Init, MPI_Init_thread, MPI_Finalize and MPI_Abort: where recording starts and stops. */
#include "bounds.h"
#include "wrapper.h"

#include <errno.h>
#include <stdlib.h>

static void start_recording(void)
{
    rw_polling_prepare();
    /* Each of torchrun's ranks is an MPI job of one, if it starts MPI at all. */
    if (rw_mpi.world_size == 1 && getenv("TORCHELASTIC_RUN_ID"))
        return;
    struct rw_identity identity = rw_identity_of_rank(rw_mpi.world_rank, rw_mpi.world_size);
    int result = rw_capture_start(&identity);
    if (result == -EEXIST)
        rw_capture_notice(RW_NOTICE_REDUCED, "MPI's calls are not captured, as it numbers the "
                                             "ranks otherwise than the rest of the job does.");
    if (result < 0)
        return;
    rw_capture_hurry();
    if (!rw_comms_start()) {
        rw_capture_notice(RW_NOTICE_NO_CAPTURE, strerror(ENOMEM));
        return;
    }
    rw_polling_calibrate();
    atomic_store(&rw_mpi.recording, true);
    rw_mark(RW_OP_INIT);
}

/* Asks the library whether it is running, so that no argument of the call has to be read. */
static void after_init(const void *init)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool bound, noticed;
    if (!init || !rw_capture_wanted())
        return;

    int saved_errno = errno;
    pthread_mutex_lock(&lock);
    char name[RW_MAX_TEXT_BYTES + 1];
    int result = bound ? -EALREADY : rw_mpi_bind(init, name, sizeof(name));
    if (result == 0) {
        bound = true;
        start_recording();
    } else if (result == -ENOTSUP && !noticed) {
        noticed = true;
        rw_capture_notice(RW_NOTICE_FOREIGN_MPI, name);
    }
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
}

/* Returns whether the call is nested in another. */
static bool enter_init(void)
{
    bool nested = rw_in_mpi_call;
    rw_in_mpi_call = true;
    return nested;
}

static void leave_init(bool nested, const void *init)
{
    if (!nested)
        after_init(init);
    rw_in_mpi_call = nested;
}

#define WRAP_C_INIT(symbol, parameters)                                                            \
    RW_ENTRY_POINT(int, symbol, RW_DECLARE parameters)                                             \
    {                                                                                              \
        __typeof__(wrap_##symbol) *real = RW_TARGET_OF(symbol).function;                           \
        bool nested = enter_init();                                                                \
        int error = real ? real parameters : RW_ERROR_MISSING;                                     \
        leave_init(nested, real);                                                                  \
        return error;                                                                              \
    }

#define WRAP_FORTRAN_INIT(symbol, parameters)                                                      \
    RW_ENTRY_POINT(void, symbol, RW_DECLARE parameters)                                            \
    {                                                                                              \
        __typeof__(wrap_##symbol) *real = RW_TARGET_OF(symbol).function;                           \
        bool nested = enter_init();                                                                \
        real ? real parameters : rw_set_ierror(ierror, RW_ERROR_MISSING);                          \
        leave_init(nested, real);                                                                  \
    }

WRAP_C_INIT(MPI_Init, (argc, argv))
WRAP_C_INIT(MPI_Init_thread, (argc, argv, required, provided))
WRAP_FORTRAN_INIT(mpi_init_, (ierror))
WRAP_FORTRAN_INIT(mpi_init_f08_, (ierror))
WRAP_FORTRAN_INIT(mpi_init_thread_, (required, provided, ierror))
WRAP_FORTRAN_INIT(mpi_init_thread_f08_, (required, provided, ierror))

static void stop_recording(struct rw_mpi_call *call)
{
    rw_poll_flush(call->writer);
    rw_mark(RW_OP_FINALIZE);
    atomic_store(&rw_mpi.recording, false);
    /* It waits for all other ranks. */
    rw_mpi_block(
        call, &(struct rw_event){.peer = RW_NO_PEER, .kind = RW_KIND_CALL, .op = RW_OP_FINALIZE});
}

RW_ENTRY_POINT(int, MPI_Finalize, void)
{
    struct rw_target target = RW_TARGET_OF(MPI_Finalize);
    int (*real)(void) = target.function;
    struct rw_mpi_call call;
    bool recorded = rw_mpi_enter(&call, target, false);
    if (recorded) {
        stop_recording(&call);
        rw_mpi_leave();
    }
    int error = real ? real() : RW_ERROR_MISSING;
    if (recorded)
        rw_mpi_close(&call);
    return error;
}

RW_WRAP_FORTRAN(mpi_finalize, (ierror), rw_stateless, stop_recording(call), rw_mpi_close(call))

RW_WRAP(MPI_Abort, mpi_abort, (comm, status), rw_stateless,
        rw_capture_aborting(rw_arg_int(call, status)), (void)0)
