#include "polling.h"

/* A gap shorter than this is the loop's own overhead, not work. */
#define SPIN_GAP_NS RW_US

/* A gap between these may be a short sleep. With the kernel's timer slack no sleep is shorter, and
 * the lower bound keeps the CPU clock, a system call, under 3% of a loop that computes instead. */
#define SLEEP_GAP_MIN_NS (20 * RW_US)
#define SLEEP_GAP_MAX_NS (500 * RW_US)

/* A loop that waits stops when its requests are done. One that tests this many more times does not.
 */
#define IDLE_TESTS 2

#define CALIBRATION_NS (20 * RW_US)
#define CALIBRATION_TRIES 3

_Thread_local struct rw_poll_run rw_poll_run;

static uint64_t ticks_per_us = RW_US;
static pthread_key_t exit_key;
static bool has_exit_key;

static void emit_at_thread_exit(void *unused)
{
    (void)unused;
    if (rw_mpi.recording)
        rw_poll_flush(rw_thread_writer);
}

void rw_polling_prepare(void)
{
    has_exit_key = pthread_key_create(&exit_key, emit_at_thread_exit) == 0;
}

void rw_polling_calibrate(void)
{
    if (!rw_capture_uses_tsc)
        return;
    /* The ticks enclose the nanoseconds, so an interruption can only raise the rate. */
    int64_t rate = INT64_MAX;
    for (int i = 0; i < CALIBRATION_TRIES; i++) {
        uint64_t first = rw_now();
        int64_t start_ns = rw_monotonic_ns(), elapsed_ns;
        do
            elapsed_ns = rw_monotonic_ns() - start_ns;
        while (elapsed_ns < CALIBRATION_NS);
        rate = rw_min(rate, (int64_t)(rw_now() - first) * RW_US / elapsed_ns);
    }
    ticks_per_us = rw_max(rate, 1);
}

static uint64_t ticks(int64_t ns)
{
    return ns / RW_US * ticks_per_us;
}

/* All CPU time since the last reading is charged to this gap, so work is never taken for sleep. The
 * price is that the first gap of a sleeping loop splits its run. */
static bool slept_through(uint64_t gap)
{
    int64_t before_ns = rw_poll_run.cpu_ns;
    rw_poll_run.cpu_ns = rw_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    return ticks(rw_poll_run.cpu_ns - before_ns) < gap / 2;
}

static bool continues_run(uint64_t now)
{
    uint64_t gap = now - rw_poll_run.end;
    if (gap < ticks(SPIN_GAP_NS))
        return true;
    return rw_poll_run.in_vain && !rw_poll_run.amid_work && gap >= ticks(SLEEP_GAP_MIN_NS) &&
           gap <= ticks(SLEEP_GAP_MAX_NS) && slept_through(gap);
}

static struct rw_event poll_event(uint64_t begin, uint64_t end)
{
    return (struct rw_event){.begin = begin,
                             .end = end,
                             .peer = RW_NO_PEER,
                             .flags = rw_poll_run.amid_work ? RW_FLAG_AMID_WORK : 0,
                             .kind = RW_KIND_POLL};
}

static void show(struct rw_ring_writer *writer, uint64_t begin, uint64_t end)
{
    struct rw_event event = poll_event(begin, end);
    if (writer)
        rw_call_open(writer, &event);
}

void rw_poll_emit(struct rw_ring_writer *writer)
{
    rw_poll_run.open = false;
    if (!writer)
        return;
    struct rw_event event = poll_event(rw_poll_run.begin, rw_poll_run.end);
    rw_emit(writer, &event);
    rw_call_close(writer);
}

uint64_t rw_poll_enter(struct rw_ring_writer *writer, bool blocking)
{
    uint64_t now = rw_now_after_work(writer);
    if (rw_poll_run.open && !continues_run(now))
        rw_poll_emit(writer);
    uint64_t begin = rw_poll_run.open ? rw_poll_run.begin : now;
    if (blocking || !rw_poll_run.open)
        show(writer, begin, blocking ? 0 : now);
    return begin;
}

void rw_poll_extend(struct rw_ring_writer *writer, uint64_t begin, bool in_vain)
{
    if (RW_UNLIKELY(!rw_poll_run.exit_armed) && has_exit_key) {
        rw_poll_run.exit_armed = true;
        pthread_setspecific(exit_key, &rw_poll_run);
    }
    rw_poll_run.open = true;
    rw_poll_run.idle_tests = 0;
    rw_poll_run.in_vain = in_vain;
    rw_poll_run.begin = begin;
    rw_poll_run.end = rw_now_at_call(writer);
    show(writer, begin, rw_poll_run.end);
}

void rw_poll_skip(struct rw_ring_writer *writer)
{
    if (rw_poll_run.open) {
        rw_poll_extend(writer, rw_poll_run.begin, rw_poll_run.in_vain);
        return;
    }
    uint64_t now = rw_now();
    if (now - rw_poll_run.skipped >= ticks(SLEEP_GAP_MIN_NS))
        rw_poll_run.amid_work |= ++rw_poll_run.idle_tests == IDLE_TESTS;
    rw_poll_run.skipped = now;
    if (writer)
        rw_call_close(writer);
}
