/* What the files that watch a running job for hangs, desyncs and deaths share. */
#ifndef RW_HANG_LIVE_H
#define RW_HANG_LIVE_H

#include "hang_moment.h"

/* hang_watch.c and hang_watch_report.c: when to judge, and what to keep. The functions are those of
 * a detector. */
struct rw_watch *rw_watch_create(const struct rw_attempt *attempt);
void rw_watch_destroy(void *state);
void rw_watch_arrived(void *state, const struct rw_attempt *attempt,
                      const struct rw_arrival *arrival);
void rw_watch_passed(void *state, const struct rw_attempt *attempt,
                     const struct rw_passage *passage);
bool rw_watch_tick(void *state, const struct rw_attempt *attempt, const struct rw_model *model);
void rw_watch_report(const struct rw_watch *watch, struct rw_draft *draft);

/* hang_verdict.c: each adds findings to the moment's draft, and builds the moment as it needs. */
enum rw_verdict {
    RW_NO_HANG,
    RW_DEAD_END, /* the waits lead to where nothing is seen */
    RW_JAM,      /* all have entered */
    RW_DEDUCED,  /* by elimination */
    RW_EXPLAINED,
};

/* Of ranks that nothing which moves can free. They are those that wait in the moment afterwards. */
enum rw_verdict rw_judge_standstill(struct rw_moment *moment);

/* Adds the members of each group with a desync to `involved`, a set of ranks. */
bool rw_judge_desyncs(struct rw_moment *moment, bool *involved);

/* Of a rank that has given up waiting. Only with `long_wait` are ranks that live blamed. */
bool rw_judge_failure(struct rw_moment *moment, int32_t rank, bool long_wait);

/* hang_culprit.c: where a rank is, or how it ended. */
enum rw_pose rw_pose_of(const struct rw_track *track, int64_t now_ns);
Rw__HangCulprit *rw_describe_culprit(const struct rw_tracker *tracker, int32_t rank,
                                     struct rw_draft *draft);
/* Gives the finding its `hang`, with its culprits. */
void rw_add_culprits(const struct rw_tracker *tracker, Rw__Finding *finding,
                     struct rw_draft *draft);
/* "is asleep, in no call, in forward, at train.py:8 in f" or "was killed by SIGKILL in ...". */
char *rw_say_culprit(const Rw__HangCulprit *culprit, struct rw_draft *draft);
/* Its own line, or else its region, or NULL. */
char *rw_locate_culprit(const Rw__HangCulprit *culprit, struct rw_draft *draft);
char *rw_say_signal(int number, struct rw_draft *draft);

/* death.c */
/* Whether some rank has ended, or begun to, in a way that asks for a look. */
bool rw_some_have_died(const struct rw_tracker *tracker, const struct rw_model *model);

struct rw_part_in_hang {
    uint64_t moves; /* that the rank had made */
    bool waits;
    bool holds_up;
};

/* `parts` is by rank, or NULL unless a hang has been reported and has not cleared. */
void rw_judge_deaths(const struct rw_tracker *tracker, const struct rw_model *model,
                     const struct rw_part_in_hang *parts, struct rw_draft *draft);

/* hang_dispute.c: mismatches that the job got past. All zeros is an empty one. */
struct rw_disputes {
    RW_VECTOR(struct rw_dispute *) list;
};

void rw_disputes_note(struct rw_disputes *disputes, const struct rw_passage *passage);
/* Adds a finding for each that all its ranks have now passed. Returns whether any. */
bool rw_disputes_settle(struct rw_disputes *disputes, const struct rw_tracker *tracker,
                        struct rw_draft *draft);
void rw_disputes_clear(struct rw_disputes *disputes);

#endif
