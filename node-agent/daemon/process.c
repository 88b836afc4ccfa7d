#include "process.h"

#include "abridger.h"
#include "drain.h"
#include "usage.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* A process that stands in the run queue for this share of a batch's time is asked for its CPU
 * time, until it has not for a while. */
#define CROWDED_ONE_IN 20
#define CROWDED_NS (2 * RW_SECOND)

#define NEW_NS RW_SECOND

/* In one drain. It is a quarter of the ring of a thread other than the first. */
#define BURST_EVENTS (RW_RING_EVENTS_DEFAULT / 64)

struct rw_process {
    Rw__Process message; /* the fields that never change */
    struct rw_segment *segment;
    size_t segment_bytes;
    bool exiting;
    bool bursts; /* it may fill a ring */
    int64_t attached_ns;
    struct rw_drain drain;
    struct rw_abridger abridger;
    struct rw_usage_sampler sampler;
    struct rw_vitals vitals;
    int64_t hang_timeout_ns;
    Rw__Usage last_usage;
    int64_t crowded_ns; /* when the process last had too little of a core */
};

struct rw_process *rw_process_create(uint32_t id, int pid, const struct rw_request *request, int fd)
{
    uint32_t ring_events = request->ring_events;
    if (ring_events < RW_RING_EVENTS_MIN || ring_events > RW_RING_EVENTS_MAX ||
        (ring_events & (ring_events - 1)))
        return NULL;
    /* A file that could shrink would kill the agent with SIGBUS. */
    size_t bytes = rw_segment_bytes(ring_events);
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat status;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) < 0 ||
        (size_t)status.st_size < bytes)
        return NULL;
    struct rw_segment *segment = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (segment == MAP_FAILED)
        return NULL;
#ifdef MADV_POPULATE_READ
    madvise(segment, sizeof(*segment) + ring_events * sizeof(struct rw_record), MADV_POPULATE_READ);
#endif

    struct rw_process *process = rw_calloc(1, sizeof(*process));
    rw__process__init(&process->message);
    process->message.id = id;
    process->message.pid = pid;
    process->message.started_ns = rw_process_start_ns(pid);
    process->message.attempt = request->attempt;
    process->message.rank = request->rank;
    process->message.world_size = request->world_size;
    process->segment = segment;
    process->segment_bytes = bytes;
    process->bursts = ring_events < RW_RING_EVENTS_DEFAULT;
    process->attached_ns = process->crowded_ns = rw_monotonic_ns();
    /* Its request may have waited long, for an agent that was stopped. */
    rw_drain_start(&process->drain, segment, ring_events, request->uses_tsc,
                   rw_min(process->message.started_ns, process->attached_ns));
    return process;
}

void rw_process_destroy(struct rw_process *process)
{
    if (!process)
        return;
    rw_drain_clear(&process->drain);
    free(process->abridger.names.items);
    munmap(process->segment, process->segment_bytes);
    rw_vitals_clear(&process->vitals);
    rw_usage_clear(&process->sampler);
    free(process);
}

size_t rw_process_drain(struct rw_process *process, struct rw_timebase *timebase,
                        struct rw_anchor now, size_t room, struct rw_arena *arena)
{
    process->exiting = atomic_load(&process->segment->exiting) == 1;
    rw_usage_glance(&process->sampler, now.ns);
    size_t events = rw_drain_read(&process->drain, timebase, now.ns, room, arena);
    process->bursts |= events >= BURST_EVENTS;
    return events;
}

bool rw_process_hurried(const struct rw_process *process)
{
    return process->exiting || atomic_load(&process->segment->hurried) ||
           process->drain.drained_ns - process->attached_ns < NEW_NS;
}

bool rw_process_steady(const struct rw_process *process)
{
    const struct rw_drain *drain = &process->drain;
    return !process->bursts && !drain->dropped && !process->exiting &&
           drain->drained_ns - process->attached_ns >= NEW_NS &&
           drain->drained_ns >= process->sampler.alert_until_ns;
}

bool rw_process_behind(const struct rw_process *process)
{
    return process->drain.behind;
}

static Rw__Usage *sample_usage(struct rw_process *process, struct rw_arena *arena)
{
    int thread_ids[RW_SEGMENT_RINGS];
    for (uint32_t i = 0; i < process->drain.thread_count; i++)
        thread_ids[i] = atomic_load(&process->segment->rings[i].thread_id);
    Rw__Usage *usage = rw_usage_sample(&process->sampler, process->message.pid, thread_ids,
                                       process->drain.thread_count, arena);
    uint64_t timings = atomic_exchange(&process->segment->rings[0].core_timings, 0);
    if (usage && timings >= RW_ONE_TIMING)
        usage->core_loop_ns = (uint32_t)(timings % RW_ONE_TIMING / (timings / RW_ONE_TIMING));
    return usage;
}

static void ask_for_cpu_time_if_crowded(struct rw_process *process, const Rw__Usage *usage)
{
    const Rw__Usage *last = &process->last_usage;
    if (CROWDED_ONE_IN * (usage->thread_run_queue_ns - last->thread_run_queue_ns) >
        usage->time_ns - last->time_ns)
        process->crowded_ns = usage->time_ns;
    process->last_usage = *usage;
    atomic_store(&process->segment->rings[0].cpu_time_unwanted,
                 usage->time_ns - process->crowded_ns > CROWDED_NS);
}

Rw__Process *rw_process_take(struct rw_process *process, bool ended, struct rw_arena *arena)
{
    struct rw_drain *drain = &process->drain;
    Rw__Process *message = rw_arena_copy(arena, &process->message, sizeof(*message));
    message->ended = ended;
    message->history = atomic_load(&process->segment->history);
    message->usage = ended ? NULL : sample_usage(process, arena);
    if (message->usage)
        ask_for_cpu_time_if_crowded(process, message->usage);
    rw_drain_take(drain, message, ended || (process->exiting && !drain->behind), arena);
    struct rw_patient patient = {process->segment, &drain->notes, drain->drained_ns,
                                 drain->polled_ns, process->hang_timeout_ns};
    rw_vitals_attach(&process->vitals, &patient, message, arena);
    return message;
}

void rw_process_abridge(struct rw_process *process, Rw__Process *message, uint32_t segment,
                        struct rw_arena *arena)
{
    rw_abridger_apply(&process->abridger, message, segment, message->ended || process->exiting,
                      arena);
}

void rw_process_set_hang_timeout(struct rw_process *process, int64_t timeout_ns)
{
    process->hang_timeout_ns = timeout_ns;
}

struct rw_vitals *rw_process_vitals(struct rw_process *process)
{
    return &process->vitals;
}

bool rw_process_exiting(const struct rw_process *process)
{
    return process->exiting;
}

void rw_process_allow_exit(struct rw_process *process, bool allowed)
{
    if (atomic_load(&process->segment->may_exit) != allowed)
        atomic_store(&process->segment->may_exit, allowed);
}
