/* librankwatch as its sources (MPI and others) see it. Not installed.
 *
 * Every function is thread-safe, keeps errno, never aborts and does nothing while capture is off.
 * Capture is off until rw_capture_start() succeeds, and always in a forked child. */
#ifndef RW_CAPTURE_H
#define RW_CAPTURE_H

#include "ring.h"
#include "ticks.h"

struct rw_identity {
    uint64_t attempt; /* the same for all ranks of one launch, and for no other launch */
    int32_t rank;
    int32_t world_size;
};

/* The identity that the launcher's variables give, or that of a job of one. */
RW_EXPORT struct rw_identity rw_identity_of_launch(void);

/* The identity of a process that knows its place in the job. */
RW_EXPORT struct rw_identity rw_identity_of_rank(int32_t rank, int32_t world_size);

/* Whether this process was started under an agent. Cheap; asks the agent nothing. */
RW_EXPORT bool rw_capture_wanted(void);

/* Hands this process's rings to the host's agent. Returns 0, also when capture is already on, or
 * a negative errno value: -EEXIST if it is on with another rank or world size. At exit the process
 * waits, for a bounded time, for its last events to reach the journal. */
RW_EXPORT int rw_capture_start(const struct rw_identity *identity);

/* Has the agent drain the rings often from now on. For sources that record in bursts. */
RW_EXPORT void rw_capture_hurry(void);

/* Tells the user of something that is not captured. Works while capture is off. */
RW_EXPORT void rw_capture_notice(enum rw_notice notice, const char *text);

/* Declares a group and returns its index for events, or RW_NO_GROUP. `id` is the same on all
 * members, `members` are world ranks, and `flags` come from enum rw_group_flag. */
RW_EXPORT uint32_t rw_group_define(uint64_t id, const char *name, const int32_t *members,
                                   uint32_t count, uint32_t flags);

/* Says that no later event uses the group. */
RW_EXPORT void rw_group_retire(uint32_t group);

/* Records an operation of no length, such as RW_OP_INIT. Returns its time. */
RW_EXPORT uint64_t rw_mark(enum rw_op op);

/* The rest of librankwatch uses these while capture is on. */
struct rw_name_definition;
struct rw_segment *rw_capture_segment(void);
RW_EXPORT const struct rw_identity *rw_capture_identity(void);
uint32_t rw_name_define(const struct rw_name_definition *name, uint32_t flags);
uint64_t rw_capture_dropped(void);
void rw_capture_set_history(uint32_t points);
void rw_put_cpu_time(struct rw_ring_writer *writer, uint64_t ticks, uint64_t cpu_ns);

/* For a program that has no call like MPI_Finalize. The next rw_capture_start() undoes it. */
RW_EXPORT void rw_capture_finalize_at_exit(void);

/* Say that the process is about to end, by MPI_Abort or by an exception that nothing caught. */
RW_EXPORT void rw_capture_aborting(int status);
RW_EXPORT void rw_capture_failing(const char *error);

/* For the inline functions below. */
RW_EXPORT extern _Atomic bool rw_capture_on;
RW_EXPORT extern bool rw_capture_uses_tsc;
RW_EXPORT extern _Thread_local struct rw_ring_writer *rw_thread_writer
    __attribute__((tls_model("initial-exec")));
RW_EXPORT struct rw_ring_writer *rw_writer_claim(void);
RW_EXPORT void rw_sample_cpu_time(struct rw_ring_writer *writer, uint64_t now);
RW_EXPORT uint64_t rw_time_core(struct rw_ring_writer *writer, uint64_t now); /* returns the time */

static inline bool rw_capturing(void)
{
    return atomic_load_explicit(&rw_capture_on, memory_order_acquire);
}

/* The calling thread's ring. NULL while capture is off, or when every ring is taken, which counts
 * as one dropped event. */
static inline struct rw_ring_writer *rw_writer(void)
{
    struct rw_ring_writer *writer = rw_thread_writer;
    return RW_LIKELY(writer) ? writer : rw_writer_claim();
}

/* The time for events, in ticks: 1 to 5 of them make a nanosecond. */
static inline uint64_t rw_now(void)
{
    return rw_ticks(rw_capture_uses_tsc);
}

/* The time at which the thread enters or leaves a call. `writer` may be NULL.
 *
 * Where ranks share cores, the time between calls says little about their work. The agent then asks
 * for the thread's CPU time at these moments, which is a system call each 200 us at most. */
static inline uint64_t rw_now_at_call(struct rw_ring_writer *writer)
{
    uint64_t now = rw_now();
    if (RW_UNLIKELY(writer && now >= writer->sample_due))
        rw_sample_cpu_time(writer, now);
    return now;
}

/* The same where the thread's work ends. Its core's speed is timed here now and then. */
static inline uint64_t rw_now_after_work(struct rw_ring_writer *writer)
{
    uint64_t now = rw_now();
    if (RW_LIKELY(!writer || now < writer->sample_due))
        return now;
    rw_sample_cpu_time(writer, now);
    return rw_time_core(writer, now);
}

#endif
