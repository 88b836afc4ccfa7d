/* One launch of a job: its ranks, their matched calls and its steps. A script that runs mpirun
 * twice has two. Times are on the coordinator's clock.
 *
 * A rank's calls queue up until every rank has reported past them, and are then accounted for
 * once: into the rank's totals, the traffic totals and the slices. Detectors only read. */
#ifndef RW_ATTEMPT_H
#define RW_ATTEMPT_H

#include "gpus.h"
#include "match.h"
#include "measured.h"
#include "profile.h"
#include "standing.h"
#include "steps.h"
#include "tensors.h"

#define RW_USAGE_SAMPLES 48

/* One operation of a call that is not yet accounted for. */
struct rw_call {
    int64_t begin_ns; /* of the whole call, also for its later operations */
    int64_t end_ns;
    struct rw_match *match;
    uint32_t symbols[2]; /* see struct rw_beat */
    uint32_t bytes;
    int32_t peer;
    uint8_t kind;
    uint8_t op;
    uint8_t habit;
    bool same_call;
    bool on_device; /* see RW_FLAG_DEVICE */
    bool amid_work; /* see RW_FLAG_AMID_WORK */
    bool asleep;    /* see RW_FLAG_BACKGROUND */
    bool listening; /* made by a thread that only listens, so its time is not the rank's */
};

/* Totals, as in wire.proto. */
struct rw_usage {
    int64_t time_ns;
    int64_t thread_cpu_ns;
    int64_t thread_run_queue_ns;
    int64_t helpers_cpu_ns; /* of the threads that make no calls */
    int64_t others_run_queue_ns;
    int64_t peak_bytes; /* resident */
    uint32_t core_loop_ns;
};

struct rw_cpu_time {
    int64_t time_ns;
    int64_t used_ns;
};

/* A stretch in which events were lost. */
struct rw_blind_spot {
    int64_t from_ns;
    int64_t to_ns;
};

static inline bool rw_touches(struct rw_blind_spot spot, int64_t from_ns, int64_t to_ns)
{
    return from_ns < spot.to_ns && to_ns > spot.from_ns;
}

struct rw_thread {
    int64_t first_ns; /* on its host's clock */
    int64_t last_ns;
    double busy_ns; /* in calls */
    bool collects;  /* it has called a collective */
    uint64_t calls;
};

/* The kinds of event, beside regions, that are timed. The first are the operations. */
enum rw_timed {
    RW_TIMED_START = RW_OP_COUNT,
    RW_TIMED_POLL,
    RW_TIMED_STEP,
    RW_TIMED_COUNT
};

/* The steps that a rank has marked. */
struct rw_rank_steps {
    uint64_t count;
    uint64_t detailed;
    uint64_t last_number;
    int64_t last_end_ns;
    uint64_t batch_size; /* the largest */
    uint64_t sequence_length;
    double steady_count; /* these four leave out the warm-up */
    double steady_ns;
    double samples;
    double tokens;
};

enum rw_memory_kind {
    RW_RESIDENT,
    RW_HEAP,
    RW_STACK,
    RW_MEMORY_KINDS
};

/* A history's position counts in these since the attempt was announced. */
#define RW_MEMORY_TICK_NS (250 * RW_MS)

struct rw_memory {
    struct rw_history bytes[RW_MEMORY_KINDS];
    int64_t first_step_bytes; /* the highest of the ranks' peaks by then, or 0 */
};

struct rw_rank {
    int32_t rank;
    int32_t pid;
    const char *host;

    RW_VECTOR(struct rw_call) queue; /* by begin */
    int64_t horizon_ns;              /* all calls that began before this have come */
    int64_t cursor_ns;               /* its time up to here is accounted for; 0 before any */
    int64_t busy_since_ns;           /* start of its latest run of back-to-back calls */
    int64_t last_end_ns;
    struct {
        uint64_t host_ns;
        int64_t placed_ns;
    } last_begin;
    RW_VECTOR(struct rw_thread) threads;
    struct rw_blind_spot blind;
    int32_t message_balance;  /* received less sent, since the last synchronising call */
    int64_t polling_until_ns; /* after a poll, its pause may be waiting up to here; else 0 */
    size_t usage_count;
    RW_VECTOR(struct rw_cpu_time) cpu_times; /* from the last one before `cursor_ns` */

    struct rw_resources resources;
    struct rw_stays stays;
    struct rw_rank_steps steps;
    struct rw_stretch_measured measured; /* by its own marks */
    double timed_ns[RW_TIMED_COUNT];
    int64_t peak_bytes;

    RW_VECTOR(struct rw_gpu *) gpus;
    uint64_t untimed_calls; /* that ran on a GPU, at times that its source could not tell */
    bool device_calls;      /* it has had calls with a GPU's times */
    bool enqueued;          /* and calls on a GPU without them */

    uint64_t events;
    uint64_t dropped;    /* in the rank */
    uint64_t lost;       /* after it */
    uint64_t overwrites; /* as in wire.proto */
    int64_t total_ns[RW_UNATTRIBUTED + 1];
    bool finalized;
    bool ended;
    uint8_t open_op; /* of the call that it was last seen stuck in, or RW_OP_NONE */

    /* Oldest first, and further apart with age. It comes last, as little of it is used at a time.
     */
    struct rw_usage usage[RW_USAGE_SAMPLES];
};

struct rw_attempt;

/* One process's part of a batch, after the model has taken it in. */
struct rw_arrival {
    const struct rw_rank *rank;
    const Rw__Process *process;
    const Rw__BatchBody *body;
    const Rw__Batch *batch;
    const struct rw_placement *placement;
    const struct rw_event *events; /* of its last chunk, decoded; or NULL */
};

/* One call of a rank, as it was accounted for. A rank's calls come in order; of different ranks',
 * a run of one's comes before the next one's. */
struct rw_passage {
    const struct rw_rank *rank;
    const struct rw_call *operations; /* their matches last only as long as this does */
    size_t count;
    int64_t work_ns;  /* the rank's time was its own from here */
    int64_t begin_ns; /* and the call's from here; later than it began, where calls overlap */
    int64_t ready_ns; /* it waited until here */
    int64_t end_ns;
    int64_t polling_ns; /* of the work, pauses between polls that may be waiting */
    bool known;         /* the rest is transfer */
};

/* Each function may be NULL. */
struct rw_model_listener {
    void *context;
    /* The attempt's window has a new slice, or the attempt has finished. */
    void (*changed)(void *context, const struct rw_attempt *attempt);
    void (*closed)(void *context, const struct rw_attempt *attempt, const struct rw_round *round);
    void (*arrived)(void *context, const struct rw_attempt *attempt,
                    const struct rw_arrival *arrival);
    void (*passed)(void *context, const struct rw_attempt *attempt,
                   const struct rw_passage *passage);
    /* All its ranks have been accounted for, and it is sound. */
    void (*matched)(void *context, const struct rw_attempt *attempt, const struct rw_match *match);
    /* A step has ended. Numbers can begin again when a better pattern is found. */
    void (*stepped)(void *context, const struct rw_attempt *attempt,
                    const struct rw_boundary *boundary);
};

struct rw_attempt {
    uint32_t index;
    uint32_t world_size;
    struct rw_settings settings;
    struct rw_stretch_measured measured;
    struct rw_rank **ranks; /* by world rank; NULL for one that was not seen */
    bool *seen;
    struct rw_traffic traffic;
    struct rw_matcher matcher;
    struct rw_profile profile;
    struct rw_tensors tensors;
    struct rw_standings *standings;            /* NULL until a rank gives one */
    struct rw_timing *timings[RW_TIMED_COUNT]; /* NULL until used */
    struct rw_memory memory;
    size_t history_points;
    struct rw_kernels kernels;
    bool enqueued;             /* as for a rank */
    bool device_timed;         /* a collective's time on a GPU is known */
    double unsure_transfer_ns; /* of all ranks in the window, which kernels may have hidden */
    int64_t started_ns;        /* when its first process did, or 0 */
    int64_t rounds_closed_ns;  /* every round that began before this is */
    struct rw_blind_spot blind;
    size_t queued;
    int64_t announced_ns; /* when its first rank was */
    int64_t resumed_ns;   /* when the coordinator last came back, or 0 */
    bool catching_up;     /* some hosts have not yet sent all from before that */
    bool gathered;        /* all ranks were seen, or the rest are given up on */
    bool finishing;       /* no more comes */
    bool finished;        /* and all is accounted for */
    int64_t accounted_ns;
    int64_t swept_ns;
    int64_t begin_ns;
    int64_t end_ns;

    struct rw_rank *pacer; /* the rank whose calls mark the steps */
    size_t pacer_scanned;  /* of its queue */
    int64_t pacer_work_ns;
    int64_t pacer_end_ns;
    bool pacer_lost;         /* events, since its latest call that counts for steps */
    uint64_t calls;          /* that were accounted for */
    uint64_t calls_at_pacer; /* by the time of its latest */
    struct rw_steps steps;

    RW_VECTOR(struct rw_slice) open_slices; /* the last one has no end yet */
    int64_t first_cut_ns;
    struct rw_boundary last_cut;
    struct rw_window window;
    struct rw_model_listener listener;
};

/* Whether all that is known of it is where its ranks stood, as from dumps. */
static inline bool rw_is_untimed(const struct rw_attempt *attempt)
{
    return attempt->standings && !attempt->calls;
}

/* Of a job that has ended: whether the rank's reports stopped before it did. */
static inline bool rw_fell_silent(const struct rw_rank *rank)
{
    return rank && !rank->ended && !rank->finalized;
}

/* Notes come before the job's steps are counted, so the rank's own marks judge them. */
static inline bool rw_note_is_measured(const struct rw_attempt *attempt, const struct rw_rank *rank,
                                       int64_t time_ns)
{
    return rw_is_measured(attempt->steps.marked ? &rank->measured : &attempt->measured, time_ns);
}

static inline void rw_time_event(struct rw_attempt *attempt, struct rw_rank *rank, int timed,
                                 int64_t ns)
{
    if (RW_UNLIKELY(!attempt->timings[timed]))
        attempt->timings[timed] = rw_calloc(1, sizeof(struct rw_timing));
    rw_timing_add(attempt->timings[timed], ns);
    rank->timed_ns[timed] += (double)ns;
}

/* Whether so few ranks of a very large job were seen that it gets no slices. */
bool rw_is_too_sparse(const struct rw_attempt *attempt);

struct rw_attempt *rw_attempt_create(uint32_t index, uint32_t world_size, int64_t now_ns,
                                     struct rw_settings settings,
                                     struct rw_model_listener listener);
void rw_attempt_destroy(struct rw_attempt *attempt);

/* `host` must outlive the attempt. */
struct rw_rank *rw_attempt_add_rank(struct rw_attempt *attempt, int32_t rank, int32_t pid,
                                    const char *host);

/* Accounts for what all ranks have reported by `now_ns`. With `last`, or once all ranks have ended,
 * accounts for everything and finishes the attempt. */
void rw_attempt_advance(struct rw_attempt *attempt, int64_t now_ns, bool last);

#endif
