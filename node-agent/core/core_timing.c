/* Times a fixed loop on the calling thread. A core whose twin thread is busy, or whose clock has
 * fallen, is up to twice as slow, and no other figure tells that from having more to do. */
#include "capture.h"

/* About 6 ms of a TSC, or 16 ms of the fallback. */
#define TIMING_TICKS 16000000

/* Under a microsecond. */
#define ROUNDS 2000

/* A longer one was interrupted, as was one that took twice as long as the one before it. */
#define LONGEST_NS 100000

/* Twin threads take turns to fetch instructions, so a loop of one jump a cycle follows real work
 * more closely than arithmetic or loads do. Its speed must not depend on where the linker puts it.
 */
static __attribute__((noinline, aligned(64))) void run_loop(void)
{
    for (int i = 0; i < ROUNDS; i++)
        __asm__ volatile("");
}

static int64_t time_loop(void)
{
    int64_t begin_ns = rw_monotonic_ns();
    run_loop();
    return rw_monotonic_ns() - begin_ns;
}

uint64_t rw_time_core(struct rw_ring_writer *writer, uint64_t now)
{
    if (writer->number != 0 || now < writer->timing_due)
        return now;
    writer->timing_due = now + TIMING_TICKS;
    int64_t cold_ns = time_loop(), ns = time_loop();
    if (ns > 0 && ns < LONGEST_NS && ns < 2 * cold_ns)
        atomic_fetch_add_explicit(&writer->ring->core_timings, RW_ONE_TIMING + (uint64_t)ns,
                                  memory_order_relaxed);
    return rw_now();
}
