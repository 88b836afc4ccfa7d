/* What the files of the hang detector share. hang_dumps.c judges dumps, hang_verdict.c a running
 * job, and hang_report.c finds the words. Sets are arrays of bool by rank, or by node of the graph.
 */
#ifndef RW_HANG_H
#define RW_HANG_H

#include "detector.h"
#include "waits.h"
#include "words.h"

struct rw_hang {
    const struct rw_attempt *attempt;
    struct rw_draft *draft;
    struct rw_waits waits;
};

/* For an attempt that has standings. */
void rw_judge_dumps(const struct rw_attempt *attempt, struct rw_draft *draft);

/* The node of a wait that the rank is absent from, or 0. */
uint32_t rw_held_up_by(const struct rw_waits *waits, uint32_t rank);

/* Follows the ranks that nothing in `explained` accounts for, to where their waits end, and reports
 * deadlocks. Unless `quiet`, also a wait that all have entered. */
void rw_untangle(const struct rw_hang *hang, bool *explained, bool quiet);

/* Reports each desync, and adds the members of its group to `involved`. Returns whether any. */
bool rw_report_desyncs(struct rw_hang *hang, bool *involved);

/* An empty set with room for every node, which lasts as long as the draft. */
bool *rw_hang_set(const struct rw_hang *hang);
bool *rw_with_plight(const struct rw_hang *hang, enum rw_plight plight);
uint32_t rw_hang_count(const struct rw_hang *hang, const bool *ranks);
uint32_t rw_hang_first(const struct rw_hang *hang, const bool *nodes);
struct rw_words rw_say_set(const struct rw_hang *hang, const bool *ranks);

/* A critical finding that blames the set. */
Rw__Finding *rw_hang_finding(const struct rw_hang *hang, const char *kind, const char *cause,
                             const bool *culprits);
/* A gap that limits the verdict, and lists the set unless that is NULL. */
void rw_hang_gap(const struct rw_hang *hang, const char *kind, const bool *ranks,
                 char *description);

/* Adds the ranks that a wait needs and that are not at it. Returns whether it knows of any. */
bool rw_add_awaited(const struct rw_hang *hang, uint32_t node, bool *ranks);

/* "all_reduce 12 of group 3" or "send to rank 4 in group 3". */
char *rw_say_call(struct rw_draft *draft, const struct rw_operation *operation, const char *group,
                  bool live);
/* "ranks 0-2 wait in all_reduce 12 of group 3 (train.py:88) for rank 3". */
char *rw_say_wait(const struct rw_hang *hang, uint32_t node);
char *rw_capital(char *text);

/* Gives the findings from `first` on the table of who waits for whom. */
void rw_list_waits(const struct rw_hang *hang, size_t first);

/* Gives a finding its place, and a description: who waits, `plight`, and who else is held up. */
void rw_tell_culprits(const struct rw_hang *hang, Rw__Finding *finding, const bool *culprits,
                      const char *plight);

/* `culprits` have one plight. */
void rw_report_culprits(const struct rw_hang *hang, const bool *culprits, enum rw_plight plight);
void rw_report_deadlock(const struct rw_hang *hang, const bool *knot, const bool *culprits);
void rw_report_vanished(const struct rw_hang *hang, uint32_t node, const bool *suspects);

/* For a rank whose GPU has stopped. */
extern const char rw_gpu_suggestion[];

#endif
