/* A sweep's state, for the files of this folder. */
#ifndef RW_SWEEP_STATE_H
#define RW_SWEEP_STATE_H

#include "map.h"
#include "rules.h"
#include "sweep.h"

/* These bound a sweep of any size: its rounds, and those in which one host is in doubt. */
#define RW_MAX_ROUNDS 32
#define RW_MAX_TRIES 7

/* A probe that is silent for the first gets no orders, and for the second is lost. */
#define RW_QUIET_NS (2 * RW_SECOND)
#define RW_LOST_NS (4 * RW_SECOND)

/* One task on one host, in one round. */
struct rw_trial {
    enum rw_task task;
    enum rw_outcome outcome;
    uint32_t round;
    struct rw_swept *partner;
    bool first; /* of the pair */
    bool disturbed;
    const char *error;
    double merits[RW_MEASURE_COUNT]; /* NaN where there is none */
};

enum rw_grade {
    RW_UNMEASURED,
    RW_ALONE, /* it has no like and no past */
    RW_SOUND,
    RW_NOISY, /* low, but its best reading was disturbed */
    RW_SUSPECT,
    RW_GUILTY
};

/* One figure of one host. All are merits, and 0 stands for none. */
struct rw_rating {
    enum rw_grade grade;
    double best;
    double like;  /* the lower median of the others, if there are enough */
    double upper; /* the group's upper quartile */
    double own_past;
    double past; /* less what all hosts have lost */
    uint32_t peers;
    uint32_t readings;
    uint32_t lows; /* readings that are too slow to be put down to noise */
    uint32_t partners;
    bool best_disturbed;
    bool struck; /* some reading counts against it */
    bool by_past;
};

/* Whether one task works on one host at all. RW_ALONE is a failure that cannot be put down to it.
 */
struct rw_fitness {
    enum rw_grade grade;
    uint32_t tries; /* rounds */
    uint32_t failures;
    size_t worst; /* the index of the trial that tells most of them */
};

struct rw_machine {
    uint32_t hosts;
    const struct rw_job *holder;
};

struct rw_member {
    uint64_t id;
    struct rw_swept *host;
    const Rw__ProbeHello *hello;
    int64_t heard_ns;
    bool left;
    struct rw_job *job;
    int64_t worked_ns; /* the CPU time of that job, and when that last grew */
    int64_t stirred_ns;
};

struct rw_swept {
    const char *name;
    struct rw_machine *machine;
    RW_VECTOR(struct rw_member *) members;
    const Rw__ProbeHello *hello;
    const Rw__ProbeInterface *interface; /* NULL if it has none on the network */
    char setup[20];
    const char *like[RW_TASK_COUNT];
    RW_VECTOR(struct rw_trial) trials;
    RW_VECTOR(Rw__ProbeGpu *) gpus;
    struct rw_rating ratings[RW_MEASURE_COUNT];
    struct rw_fitness fitness[RW_TASK_COUNT];
    int64_t unfinished_ns[RW_TASK_COUNT]; /* how long a job had run when the sweep ended */
    bool clocked;
    int64_t ahead_at_least_ns;
    int64_t ahead_at_most_ns;
    const char *ending; /* what the launcher says of its probe's end */
};

struct rw_job {
    enum rw_task task;
    struct rw_member *members[2]; /* the second only in a pair */
    uint32_t order;               /* 0 until it begins */
    int64_t began_ns;
    bool over;
    bool answered[2];
    struct rw_trial results[2];
};

/* What the launcher's output says of a host that has no probe in the sweep. */
struct rw_hearsay {
    char *host;
    char *text;
};

typedef RW_VECTOR(struct rw_swept *) rw_swept_list;
typedef RW_VECTOR(char *) rw_name_list;

struct rw_sweep {
    struct rw_sweep_config config;
    struct rw_arena arena;
    int64_t now_ns;
    struct rw_map members;
    struct rw_map machines;
    struct rw_map by_name;
    rw_swept_list hosts; /* in the order of their names, once it has begun */
    uint32_t expected_ranks;
    int64_t arrived_ns; /* the latest probe */
    bool other_version;

    bool begun;
    bool ended;
    bool cut_short;
    uint32_t round;
    int64_t round_began_ns;
    int64_t planned_ns;
    int64_t worked_ns; /* the end of the latest round */
    RW_VECTOR(struct rw_job) jobs;
    uint32_t orders;
    int64_t slowest_ns[RW_TASK_COUNT]; /* of the jobs that came to an end by themselves */

    const char *network; /* NULL for each host's way to the command */
    const char *network_choice;
    const char *usual_interface;       /* if the network is a guess */
    double all_kept[RW_MEASURE_COUNT]; /* the hosts' median share of their past, or 0 */

    RW_VECTOR(struct rw_hearsay) notices;
    size_t ended_probes;  /* by the launcher's output */
    rw_name_list daemons; /* the hosts on which the launcher's own have started */
    rw_name_list first_lines;
    bool launcher_ended;
    int launcher_status;
    int64_t launcher_ended_ns;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the last argument names a variable */
#define RW_EACH_HOST(sweep, host)                                                                  \
    for (struct rw_swept **each_ = (sweep)->hosts.items, *host;                                    \
         each_ && each_ < (sweep)->hosts.items + (sweep)->hosts.count && (host = *each_); each_++)

#define RW_EACH_TRIAL(host, wanted, trial)                                                         \
    for (const struct rw_trial *trial = (host)->trials.items;                                      \
         trial && trial < (host)->trials.items + (host)->trials.count; trial++)                    \
        if (trial->task == (enum rw_task)(wanted))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool rw_skips(const struct rw_sweep *sweep, int task)
{
    return sweep->config.skipped >> task & 1;
}

static inline bool rw_is_present(const struct rw_sweep *sweep, const struct rw_member *member)
{
    return !member->left && sweep->now_ns - member->heard_ns < RW_QUIET_NS;
}

static inline bool rw_has_failed(const struct rw_trial *trial)
{
    return trial->outcome > RW_OUTCOME_DONE;
}

/* sweep.c */
char *rw_sweep_text(struct rw_sweep *sweep, const char *text); /* a printable copy; NULL for NULL */
struct rw_swept *rw_sweep_find(const struct rw_sweep *sweep, const char *name);
struct rw_trial rw_blank_trial(enum rw_task task, uint32_t round);

/* turns.c */
void rw_tell(struct rw_sweep *sweep, const struct rw_member *member);
void rw_take_result(struct rw_sweep *sweep, struct rw_member *member,
                    const Rw__ProbeResult *result);
void rw_take_progress(struct rw_sweep *sweep, struct rw_member *member, uint64_t worked_ns);
void rw_cut_jobs(struct rw_sweep *sweep);
bool rw_run_jobs(struct rw_sweep *sweep); /* whether any is left */

/* plan.c: fills `jobs` for the next round. Returns whether any is there to settle a doubt. */
bool rw_plan(struct rw_sweep *sweep);

/* assess.c */
void rw_assess(struct rw_sweep *sweep);
enum rw_grade rw_task_grade(const struct rw_swept *host, enum rw_task task); /* the worst */

/* network.c */
void rw_choose_network(struct rw_sweep *sweep);
void rw_attach_to_network(struct rw_sweep *sweep, struct rw_swept *host);

/* roster.c: adds the hosts of a list such as a,b[01-04]. False if it is none, or too long. */
bool rw_expand_hosts(struct rw_sweep *sweep, const char *list, rw_name_list *names);
bool rw_same_host(const char *listed, const char *name);

#endif
