#include "operations.h"

#include "device.h"

#include <sched.h>

#define INDEX_BITS 14
#define MAX_OPEN (1 << INDEX_BITS)

/* A channel keeps the readings of its last 64 operations, and a proxy that falls further behind
 * reports those of later ones. A few may have been launched that we have not heard of yet. */
#define KEPT_READINGS 60
#define PROMPT_NS (50 * RW_US)

/* An operation's state: its generation, these flags, and two counts of channels. Whoever sets HELD
 * may use its plain fields. */
#define GENERATION_SHIFT 32
#define OPEN (1ULL << 31)
#define HELD (1ULL << 30)
#define ONE_STOPPED (1ULL << 15)
#define ONE_RUNNING 1ULL
#define COUNT_MASK 0x7fffU

struct operation {
    _Atomic uint64_t state;
    _Atomic(struct rw_queue *) queue;
    _Atomic uint64_t kernel;
    uint64_t suspected_state; /* the sweeper's own */

    struct rw_event event; /* with RW_FLAG_ENQUEUED until it has the GPU's times */
    int slot;
    uint32_t channels;
    uint64_t number; /* in its queue */
    int64_t called_ns;
    int64_t launched_ns;
    int64_t begin_gpu_ns;
    int64_t end_gpu_ns;
    struct rw_bound promptest; /* of its readings */
    int64_t latest_offset_ns;
    bool garbled;
};

static struct operation operations[MAX_OPEN];
static _Atomic uint64_t taken[MAX_OPEN / 64];

static uint32_t running(uint64_t state)
{
    return state & COUNT_MASK;
}

static uint32_t stopped(uint64_t state)
{
    return state / ONE_STOPPED & COUNT_MASK;
}

static int take_index(void)
{
    for (size_t word = 0; word < RW_COUNT_OF(taken); word++) {
        for (uint64_t bits = taken[word]; ~bits; bits = taken[word]) {
            int bit = __builtin_ctzll(~bits);
            if (!(atomic_fetch_or(&taken[word], 1ULL << bit) >> bit & 1))
                return 64 * (int)word + bit;
        }
    }
    return -1;
}

static void forget_times(struct rw_event *event, int64_t launched_ns)
{
    event->begin = event->end = (uint64_t)launched_ns;
    event->flags |= RW_FLAG_ENQUEUED;
}

void *rw_operation_open(struct rw_queue *queue, const struct rw_event *event, uint32_t channels,
                        int64_t called_ns)
{
    int64_t now_ns = rw_monotonic_ns();
    struct rw_event shown = *event, untimed = *event;
    shown.begin = (uint64_t)now_ns;
    forget_times(&untimed, now_ns);
    uint64_t number = ++queue->operations;
    int index = take_index();
    if (index < 0) {
        rw_device_call_close(-1, &untimed);
        return NULL;
    }
    struct operation *operation = &operations[index];
    atomic_store_explicit(&operation->queue, queue, memory_order_relaxed);
    atomic_store_explicit(&operation->kernel, queue->kernels, memory_order_relaxed);
    operation->event = untimed;
    operation->slot = rw_device_call_open(&shown);
    operation->channels = channels;
    operation->number = number;
    operation->called_ns = called_ns;
    operation->launched_ns = now_ns;
    operation->begin_gpu_ns = INT64_MAX;
    operation->end_gpu_ns = 0;
    operation->promptest = (struct rw_bound){0, INT64_MAX};
    operation->latest_offset_ns = INT64_MIN;
    operation->garbled = false;

    uint64_t generation = (operation->state >> GENERATION_SHIFT) % UINT32_MAX + 1;
    atomic_store_explicit(&operation->state, generation << GENERATION_SHIFT | OPEN,
                          memory_order_release);
    return (void *)(uintptr_t)(generation << INDEX_BITS | (uint64_t)index);
}

static bool hold(struct operation *operation, uint64_t state)
{
    return (state & (OPEN | HELD)) == OPEN &&
           atomic_compare_exchange_strong(&operation->state, &state, state | HELD);
}

static struct operation *hold_handle(void *handle, uint64_t *state)
{
    struct operation *operation = &operations[(uintptr_t)handle % MAX_OPEN];
    *state = operation->state;
    return *state >> GENERATION_SHIFT == (uintptr_t)handle >> INDEX_BITS && hold(operation, *state)
               ? operation
               : NULL;
}

/* It must be held. */
static void record(struct operation *operation, uint64_t state)
{
    if (running(state)) {
        forget_times(&operation->event, operation->launched_ns);
        operation->queue->running -= running(state);
    }
    if (operation->event.flags & RW_FLAG_ENQUEUED)
        operation->event.end = (uint64_t)rw_monotonic_ns();
    rw_device_call_close(operation->slot, &operation->event);
    atomic_store_explicit(&operation->state, state >> GENERATION_SHIFT << GENERATION_SHIFT,
                          memory_order_release);
    size_t index = (size_t)(operation - operations);
    atomic_fetch_and(&taken[index / 64], ~(1ULL << index % 64));
}

/* Returns whether it can be a timer's reading. */
static bool note_reading(struct operation *operation, uint64_t gpu_ns)
{
    if (gpu_ns == 0 || gpu_ns >> 62) {
        operation->garbled = true;
        return false;
    }
    int64_t now_ns = rw_monotonic_ns(), offset_ns = now_ns - (int64_t)gpu_ns;
    if (offset_ns < operation->promptest.offset_ns)
        operation->promptest = (struct rw_bound){now_ns, offset_ns};
    operation->latest_offset_ns = rw_max(operation->latest_offset_ns, offset_ns);
    return true;
}

void rw_operation_channel_started(void *handle, uint64_t gpu_ns)
{
    uint64_t state;
    struct operation *operation = hold_handle(handle, &state);
    if (!operation)
        return;
    struct rw_queue *queue = operation->queue;
    if (operation->kernel > queue->started_kernel)
        queue->started_kernel = operation->kernel;
    queue->running++;
    rw_device_call_start(operation->slot);
    if (note_reading(operation, gpu_ns))
        operation->begin_gpu_ns = rw_min(operation->begin_gpu_ns, (int64_t)gpu_ns);
    atomic_store_explicit(&operation->state, state + ONE_RUNNING, memory_order_release);
}

/* That takes enough later operations, a proxy that was late, and the time for them all to run. */
static bool may_be_overwritten(const struct operation *operation, const struct rw_queue *queue,
                               int64_t offset_ns)
{
    int64_t length_ns = operation->end_gpu_ns - operation->begin_gpu_ns;
    return queue->operations - operation->number >= KEPT_READINGS &&
           operation->latest_offset_ns - offset_ns > rw_max(PROMPT_NS, length_ns) &&
           (operation->end_gpu_ns - queue->trusted_gpu_ns) / KEPT_READINGS >= queue->shortest_ns;
}

static void set_times(struct operation *operation, struct rw_queue *queue)
{
    forget_times(&operation->event, operation->launched_ns);
    int64_t length_ns = operation->end_gpu_ns - operation->begin_gpu_ns;
    struct rw_bound lower = {operation->called_ns, operation->called_ns - operation->begin_gpu_ns};
    if (operation->garbled || length_ns < 0 ||
        !rw_timer_observe(queue->timer, operation->promptest, lower, &queue->line))
        return;
    int64_t end_ns = rw_timer_host_ns(&queue->line, operation->end_gpu_ns);
    int64_t begin_ns = end_ns - length_ns - (int64_t)(queue->line.drift * (double)length_ns);
    /* NCCL launches a kernel before it tells of it, but not this long before. */
    if (begin_ns < rw_max(1, operation->launched_ns - RW_SECOND) ||
        may_be_overwritten(operation, queue, end_ns - operation->end_gpu_ns))
        return;
    queue->trusted_gpu_ns = operation->end_gpu_ns;
    queue->shortest_ns = queue->shortest_ns ? rw_min(queue->shortest_ns, length_ns) : length_ns;
    operation->event.begin = (uint64_t)begin_ns;
    operation->event.end = (uint64_t)end_ns;
    operation->event.flags &= ~RW_FLAG_ENQUEUED;
}

void rw_operation_channel_stopped(void *handle, uint64_t gpu_ns)
{
    uint64_t state;
    struct operation *operation = hold_handle(handle, &state);
    if (!operation)
        return;
    if (running(state)) {
        state += ONE_STOPPED - ONE_RUNNING;
        operation->queue->running--;
        if (note_reading(operation, gpu_ns))
            operation->end_gpu_ns = rw_max(operation->end_gpu_ns, (int64_t)gpu_ns);
        if (!running(state))
            set_times(operation, operation->queue);
    }
    if (!running(state) && stopped(state) >= rw_max(1, operation->channels))
        record(operation, state);
    else
        atomic_store_explicit(&operation->state, state, memory_order_release);
}

/* The index of the first operation in use from `index` on, or MAX_OPEN. */
static size_t next_taken(size_t index)
{
    for (; index < MAX_OPEN; index += 64 - index % 64) {
        uint64_t bits = taken[index / 64] >> index % 64;
        if (bits)
            return index + (size_t)__builtin_ctzll(bits);
    }
    return MAX_OPEN;
}

void rw_operations_sweep(void)
{
    for (size_t i = next_taken(0); i < MAX_OPEN; i = next_taken(i + 1)) {
        struct operation *operation = &operations[i];
        uint64_t state = operation->state;
        const struct rw_queue *queue = operation->queue;
        bool over = (state & OPEN) && (operation->kernel < queue->started_kernel ||
                                       (stopped(state) && !queue->running));
        if (over && state == operation->suspected_state && hold(operation, state))
            record(operation, state);
        operation->suspected_state = over ? state : 0;
    }
}

void rw_operations_abandon(const struct rw_queue *queue)
{
    uint16_t flags = queue->running ? RW_FLAG_FAILED : 0; /* a kernel was cut short */
    for (size_t i = next_taken(0); i < MAX_OPEN; i = next_taken(i + 1)) {
        struct operation *operation = &operations[i];
        /* Communicators can share a proxy thread, which may then be in the midst of a reading. */
        for (uint64_t state; ((state = operation->state) & OPEN) && operation->queue == queue;) {
            if (hold(operation, state)) {
                operation->event.flags |= flags;
                record(operation, state);
            } else {
                sched_yield();
            }
        }
    }
}
