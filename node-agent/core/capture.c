/* Starting and ending capture in a process, and lending its rings to threads. */
#include "capture.h"

#include "definitions.h"
#include "environment.h"
#include "handshake.h"
#include "python.h"
#include "rankwatch/rankwatch.h"
#include "segment.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A scheduler kills the agent when the last rank exits, so a rank gives it this long to flush. A
 * working agent needs one wake-up and one round trip. */
#define EXIT_WAIT_NS RW_SECOND

/* About 200 us of a TSC, or 500 us of the fallback. */
#define SAMPLE_TICKS 500000

_Atomic bool rw_capture_on;
bool rw_capture_uses_tsc;
_Thread_local struct rw_ring_writer *rw_thread_writer;

/* Serialises starting and definitions. A forked child, which may inherit it held, never takes
 * it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool forked;
static pid_t owner;
static struct rw_identity own_identity;
static _Atomic bool finalize_at_exit;
static struct rw_segment *segment;
static struct rw_definition_writer definitions;
static pthread_key_t writer_key;
static struct {
    _Alignas(64) struct rw_ring_writer writer;
} slots[RW_SEGMENT_RINGS];

static int send_request(const struct rw_request *request, int fd)
{
    const char *name = getenv(RW_ENV_AGENT);
    int socket = name ? rw_handshake_connect(name) : -ENOENT;
    if (socket < 0)
        return socket;
    int result = rw_handshake_send(socket, request, fd);
    close(socket);
    return result;
}

static uint32_t chosen_ring_events(void)
{
    const char *text = getenv(RW_ENV_RING_EVENTS);
    unsigned long wanted = text ? strtoul(text, NULL, 10) : 0;
    if (wanted == 0)
        return RW_RING_EVENTS_DEFAULT;
    uint32_t events = RW_RING_EVENTS_MIN;
    while (events < wanted && events < RW_RING_EVENTS_MAX)
        events *= 2;
    return events;
}

/* Returns the descriptor of a new segment, mapped at `segment`. */
static int create_segment(uint32_t ring_events)
{
    /* Growing a file past this limit would kill the process with SIGXFSZ. */
    size_t bytes = rw_segment_bytes(ring_events);
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes)
        return -EFBIG;

    int fd = memfd_create("rankwatch", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return -errno;
    void *memory = MAP_FAILED;
    if (ftruncate(fd, (off_t)bytes) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0)
        memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) {
        int error = errno;
        close(fd);
        return -error;
    }
    madvise(memory, bytes, MADV_DONTDUMP);
    segment = memory;
    return fd;
}

static void release_writer(void *pointer)
{
    struct rw_ring_writer *writer = pointer;
    rw_thread_writer = NULL;
    if (forked)
        return;
    rw_call_close(writer);
    writer->ring->python_thread = 0;
    writer->ring->region = 0;
    atomic_store(&writer->ring->thread_id, 0);
}

static void stop_in_child(void)
{
    forked = true;
    rw_thread_writer = NULL;
    atomic_store(&rw_capture_on, false);
    __atomic_store_n(&rankwatch_enabled, 0, __ATOMIC_RELAXED);
}

static void note_ending(enum rw_ending_way way)
{
    atomic_fetch_or(&segment->ending_ways, way);
    atomic_compare_exchange_strong(&segment->ending_ns, &(int64_t){0}, rw_monotonic_ns());
}

static void note_exit(int status, void *unused)
{
    (void)unused;
    if (!rw_capturing() || getpid() != owner || (segment->ending_ways & RW_ENDS_BY_ABORT))
        return;
    segment->ending_status = status & 0xff;
    note_ending(RW_ENDS_BY_EXIT);
}

void rw_capture_aborting(int status)
{
    if (!rw_capturing())
        return;
    segment->ending_status = status;
    note_ending(RW_ENDS_BY_ABORT);
}

void rw_capture_failing(const char *error)
{
    if (!rw_capturing())
        return;
    memcpy(segment->ending_error, error, strnlen(error, RW_MAX_TEXT_BYTES));
    note_ending(RW_ENDS_BY_ERROR);
}

static void show_python(void)
{
    int memory = rw_python_describe(segment);
    if (memory < 0)
        return;
    send_request(&(struct rw_request){.type = RW_REQUEST_MEMORY}, memory);
    close(memory);
}

static int attach(const struct rw_identity *identity)
{
    uint32_t ring_events = chosen_ring_events();
    int fd = create_segment(ring_events);
    if (fd < 0)
        return fd;
    /* Touched now, so that no call pays for a page fault. */
    memset(segment->records, 0, ring_events * sizeof(struct rw_record));

    rw_capture_uses_tsc = rw_tsc_usable();
    struct rw_request request = {.type = RW_REQUEST_ATTACH,
                                 .attempt = identity->attempt,
                                 .rank = identity->rank,
                                 .world_size = identity->world_size,
                                 .ring_events = ring_events,
                                 .uses_tsc = rw_capture_uses_tsc};
    int result = -pthread_atfork(NULL, NULL, stop_in_child);
    if (result == 0)
        result = -pthread_key_create(&writer_key, release_writer);
    if (result == 0)
        result = send_request(&request, fd);
    close(fd);
    if (result < 0) {
        munmap(segment, rw_segment_bytes(ring_events));
        segment = NULL;
        return result;
    }

    for (uint32_t i = 0; i < RW_SEGMENT_RINGS; i++) {
        struct rw_ring_writer *writer = &slots[i].writer;
        writer->ring = &segment->rings[i];
        writer->number = i;
        writer->records = segment->records + rw_ring_offset(ring_events, i);
        writer->mask = rw_ring_capacity(ring_events, i) - 1;
    }
    definitions.segment = segment;
    owner = getpid();
    show_python();
    on_exit(note_exit, NULL);
    own_identity = *identity;
    const char *history = getenv(RW_ENV_HISTORY);
    rw_capture_set_history(history ? strtoul(history, NULL, 10) : 0);
    atomic_store(&rw_capture_on, true);
    return 0;
}

bool rw_capture_wanted(void)
{
    return !forked && getenv(RW_ENV_AGENT);
}

int rw_capture_start(const struct rw_identity *identity)
{
    if (!rw_capture_wanted())
        return -ENOENT;
    int saved_errno = errno;
    pthread_mutex_lock(&lock);
    int result = rw_capturing() ? 0 : attach(identity);
    pthread_mutex_unlock(&lock);
    if (result < 0)
        rw_capture_notice(RW_NOTICE_NO_CAPTURE, strerror(-result));
    else if (identity->rank != own_identity.rank || identity->world_size != own_identity.world_size)
        result = -EEXIST;
    else
        atomic_store(&finalize_at_exit, false);
    errno = saved_errno;
    return result;
}

void rw_capture_hurry(void)
{
    if (rw_capturing() && !atomic_load_explicit(&segment->hurried, memory_order_relaxed))
        atomic_store(&segment->hurried, 1);
}

void rw_capture_notice(enum rw_notice notice, const char *text)
{
    int saved_errno = errno;
    struct rw_request request = {.type = RW_REQUEST_NOTICE, .notice = notice};
    snprintf(request.text, sizeof(request.text), "%s", text);
    send_request(&request, -1);
    errno = saved_errno;
}

struct rw_ring_writer *rw_writer_claim(void)
{
    if (!rw_capturing())
        return NULL;
    for (uint32_t i = 0; i < RW_SEGMENT_RINGS; i++) {
        struct rw_ring_writer *writer = &slots[i].writer;
        int32_t vacant = 0;
        if (atomic_load(&writer->ring->thread_id) != 0 ||
            !atomic_compare_exchange_strong(&writer->ring->thread_id, &vacant,
                                            (int32_t)syscall(SYS_gettid)))
            continue;
        uint32_t used = atomic_load(&segment->rings_used);
        while (used <= i && !atomic_compare_exchange_weak(&segment->rings_used, &used, i + 1))
            ;
        int saved_errno = errno;
        pthread_setspecific(writer_key, writer);
        writer->ring->python_thread = rw_python_thread();
        errno = saved_errno;
        return rw_thread_writer = writer;
    }
    atomic_fetch_add(&segment->ringless_drops, 1);
    return NULL;
}

static bool wants_cpu_time(struct rw_ring_writer *writer)
{
    return writer->number == 0 &&
           !atomic_load_explicit(&writer->ring->cpu_time_unwanted, memory_order_relaxed) &&
           rw_ring_fits(writer, RW_NEW_SHAPE_RECORDS);
}

void rw_put_cpu_time(struct rw_ring_writer *writer, uint64_t ticks, uint64_t cpu_ns)
{
    if (!wants_cpu_time(writer))
        return;
    writer->records[writer->head++ & writer->mask] =
        (struct rw_record){ticks, cpu_ns << 8 | RW_RECORD_CPU_TIME};
    atomic_store_explicit(&writer->ring->head, writer->head, memory_order_release);
}

void rw_sample_cpu_time(struct rw_ring_writer *writer, uint64_t now)
{
    writer->sample_due = now + SAMPLE_TICKS;
    if (atomic_load_explicit(&writer->ring->shapes_wanted, memory_order_relaxed)) {
        atomic_store(&writer->ring->shapes_wanted, 0);
        memset(writer->shapes, 0xff, sizeof(writer->shapes)); /* like no event */
        writer->limit = 0; /* it may come from an overwritten tail */
    }
    if (wants_cpu_time(writer))
        rw_put_cpu_time(writer, now, (uint64_t)rw_clock_ns(CLOCK_THREAD_CPUTIME_ID));
}

uint64_t rw_mark(enum rw_op op)
{
    struct rw_ring_writer *writer = rw_writer();
    struct rw_event event = {.peer = RW_NO_PEER, .kind = RW_KIND_CALL, .op = op};
    event.begin = event.end = rw_now_at_call(writer);
    if (writer)
        rw_emit(writer, &event);
    return event.end;
}

struct rw_segment *rw_capture_segment(void)
{
    return segment;
}

const struct rw_identity *rw_capture_identity(void)
{
    return &own_identity;
}

uint64_t rw_capture_dropped(void)
{
    uint64_t dropped = atomic_load(&segment->ringless_drops);
    for (uint32_t i = 0; i < RW_SEGMENT_RINGS; i++)
        dropped += atomic_load(&segment->rings[i].dropped);
    return dropped;
}

void rw_capture_set_history(uint32_t points)
{
    atomic_store(&segment->history, points);
}

void rw_capture_finalize_at_exit(void)
{
    atomic_store(&finalize_at_exit, true);
}

uint32_t rw_name_define(const struct rw_name_definition *name, uint32_t flags)
{
    pthread_mutex_lock(&lock);
    uint32_t index = rw_definitions_add_name(&definitions, name, flags);
    pthread_mutex_unlock(&lock);
    return index;
}

uint32_t rw_group_define(uint64_t id, const char *name, const int32_t *members, uint32_t count,
                         uint32_t flags)
{
    if (!rw_capturing())
        return RW_NO_GROUP;
    pthread_mutex_lock(&lock);
    uint32_t index = rw_definitions_add_group(&definitions, id, name, members, count, flags);
    pthread_mutex_unlock(&lock);
    return index;
}

void rw_group_retire(uint32_t group)
{
    if (!rw_capturing() || group == RW_NO_GROUP)
        return;
    pthread_mutex_lock(&lock);
    rw_definitions_retire_group(&definitions, group);
    pthread_mutex_unlock(&lock);
}

__attribute__((destructor)) static void wait_for_last_flush(void)
{
    if (!rw_capturing() || getpid() != owner)
        return;
    if (atomic_load(&finalize_at_exit))
        rw_mark(RW_OP_FINALIZE);
    atomic_store(&segment->exiting, 1);
    int64_t deadline_ns = rw_monotonic_ns() + EXIT_WAIT_NS;
    while (!atomic_load(&segment->may_exit) && rw_monotonic_ns() < deadline_ns)
        nanosleep(&(struct timespec){.tv_nsec = RW_MS}, NULL);
}
