#include "calls.h"

static uint64_t open_call(const struct rw_event *event, uint64_t begin)
{
    struct rw_ring_writer *writer = rw_writer();
    struct rw_event open = *event;
    open.begin = begin;
    if (writer)
        rw_call_open(writer, &open);
    return begin;
}

uint64_t rw_call_enter(const struct rw_event *event)
{
    return open_call(event, rw_now_after_work(rw_writer()));
}

static void emit(const struct rw_event *event, uint64_t begin, uint64_t end, uint16_t flags)
{
    struct rw_ring_writer *writer = rw_writer();
    struct rw_event timed = *event;
    timed.begin = begin;
    timed.end = (int64_t)(end - begin) > 0 ? end : begin;
    timed.flags |= flags;
    if (writer)
        rw_emit(writer, &timed);
}

uint64_t rw_call_record(const struct rw_event *event, uint64_t begin, uint64_t end)
{
    if (end) {
        emit(event, end, end, RW_FLAG_SAME_CALL);
        return end;
    }
    end = rw_now_at_call(rw_writer());
    emit(event, begin, end, 0);
    return end;
}

void rw_call_leave(void)
{
    struct rw_ring_writer *writer = rw_writer();
    if (writer)
        rw_call_close(writer);
}

void rw_call_omit(uint64_t begin)
{
    struct rw_ring_writer *writer = rw_writer();
    if (writer)
        writer->call_ticks += (uint64_t)rw_max(1, (int64_t)(rw_now() - begin));
    rw_call_leave();
}

void rw_mixed_wait_enter(struct rw_mixed_wait *wait, const struct rw_event *event)
{
    struct rw_ring_writer *writer = rw_writer();
    if (writer)
        rw_time_core(writer, rw_now());
    wait->cpu_ns = rw_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    wait->begin_ns = rw_monotonic_ns();
    wait->begin = open_call(event, rw_now());
}

void rw_mixed_wait_record(struct rw_mixed_wait *wait, const struct rw_event *event, double after)
{
    double work_ns = (double)(rw_clock_ns(CLOCK_THREAD_CPUTIME_ID) - wait->cpu_ns);
    double whole_ns = (double)rw_max(1, rw_monotonic_ns() - wait->begin_ns);
    uint64_t end = rw_now();
    double work_ticks = (double)rw_max(0, (int64_t)(end - wait->begin)) *
                        (work_ns < whole_ns ? work_ns / whole_ns : 1);
    wait->begin += (uint64_t)((1 - after) * work_ticks);
    wait->end = end - (uint64_t)(after * work_ticks);

    struct rw_ring_writer *writer = rw_writer();
    uint64_t cpu_ns = wait->cpu_ns + (uint64_t)((1 - after) * work_ns);
    if (writer) {
        rw_put_cpu_time(writer, wait->begin, cpu_ns);
        rw_put_cpu_time(writer, wait->end, cpu_ns);
    }
    emit(event, wait->begin, wait->end, 0);
}
