/* A simulated job, played into the real analysis as agents would report it: through the codec, in
 * batches, on hosts whose clocks are 1,000 s apart. Times are in milliseconds. */
#ifndef RW_TEST_SIMULATOR_H
#define RW_TEST_SIMULATOR_H

#include "analysis.h"
#include "event.h"

#define SIM_MAX_GROUPS 1024
#define SIM_WORLD 0
#define SIM_START_MS 1000.0

struct sim_rank {
    double now_ms;
    RW_VECTOR(struct rw_event) events;
    bool unwatched;
    double drop_from_ms; /* the events that end in this stretch are dropped */
    double drop_to_ms;
    double running; /* shares of the time that the agent samples; none if `running` is 0 */
    double queued;
    double work_on_cpu; /* the share of its compute, which it samples; none if 0 */
    double cpu_ns;

    struct sim_notes *notes; /* see sim_notes.h */
    uint64_t step;           /* the number of its present one */
    uint32_t thread;         /* that makes its next notes */
};

struct sim_group {
    int first;
    int count;
    int stride;
    uint32_t seq; /* of its next collective */
};

struct sim {
    int size;
    int ranks_per_host;
    struct sim_rank *ranks;
    struct sim_group groups[SIM_MAX_GROUPS];
    int group_count;
    uint32_t *sent; /* by sender and receiver */
    uint64_t random;

    double drift;      /* of the hosts with odd numbers */
    double jump_at_ms; /* when the last host's clock jumps by `jump_ms` */
    double jump_ms;
    int lost_batch;   /* of the last host; 0 for none */
    bool sends_twice; /* every batch */
    double late_ms;   /* the last host's batches hold only what is this old */
    int sample_every; /* regions but phases are recorded in one step of this many; 0 for all */
    void (*edit)(struct sim *sim, Rw__Process *process); /* sees each before it is encoded */
    void (*edit_batch)(struct sim *sim, Rw__BatchBody *body, Rw__Batch *batch); /* and then this */
    void *context;                                                              /* for those two */
    double report_ms;        /* the time of the batch that they see */
    Rw__SegmentStart *start; /* the journal's first frame, or NULL */
    /* If not 0, the job is ended here and no rank finalizes. Calls that end later are in flight. */
    double cut_ms;
    int exit_status;       /* -1 if nobody gives it */
    bool keeps_bottleneck; /* else that advice is taken out of the report */
    void (*tap)(struct sim *sim, int64_t time_ns, const Rw__Frame *frame); /* sees each frame */

    int announced; /* findings that were told while the job ran */
    double announced_at_ms;
    char announced_kind[32];
    char announced_title[256]; /* of the first */
    uint64_t announced_ranks;  /* a bit for each that those blamed */
    int warnings;
    struct rw_draft draft;
};

struct sim *sim_create(int size, uint64_t seed);
void sim_destroy(struct sim *sim);

int sim_group(struct sim *sim, int first, int count, int stride);

/* Lets a rank work for `ms`, times a log-normal factor with the deviation `noise`. */
void sim_work(struct sim *sim, int rank, double ms, double noise);

/* Records an event of the world group that starts now and ends at `end_ms`. */
struct rw_event *sim_event(struct sim *sim, int rank, enum rw_kind kind, enum rw_op op,
                           uint64_t bytes, double end_ms);

/* A blocking collective that ends on all members `transfer_ms` after the last has entered. */
void sim_collective(struct sim *sim, int group, enum rw_op op, uint64_t bytes, double transfer_ms);

/* A buffered send, and its blocking receive. */
struct sim_message {
    int from;
    int to;
    uint32_t seq;
    double sent_ms;
};
struct sim_message sim_send(struct sim *sim, int from, int to);
void sim_receive(struct sim *sim, struct sim_message message, double transfer_ms);

/* Ends the job, and returns its report. With SIM_SAYS set, it prints the findings. */
const Rw__Report *sim_report(struct sim *sim);

/* The report's gap of this kind, or NULL. */
const Rw__Gap *sim_gap(const struct sim *sim, const char *kind);

#endif
