/* A sweep's report under construction, for the files that add to it. */
#ifndef RW_SWEEP_VERDICT_H
#define RW_SWEEP_VERDICT_H

#include "state.h"

#define RW_SILENCE_ADVICE                                                                          \
    "check that the host is up and answers, and look at its load and at `dmesg`"

/* One gap, and the hosts that it is true of. */
struct rw_remark {
    const char *kind;
    const char *text;
    bool limits;
    bool whole; /* the text names its hosts */
    RW_VECTOR(const char *) hosts;
};

struct rw_verdict {
    struct rw_sweep *sweep;
    struct rw_draft *draft;
    RW_VECTOR(struct rw_remark) remarks;
    struct rw_map in_doubt; /* the hosts of remarks that limit the verdict, by name */
    bool broken;            /* the launch or the probes failed */
};

/* Says of a host what was not seen or not judged. Hosts with the same words share a gap. */
void rw_remark(struct rw_verdict *verdict, const char *host, const char *kind, bool limits,
               const char *format, ...) RW_PRINTF(5, 6);
/* The same in whole sentences, for a doubt that lies between a host and its partners. */
void rw_remark_on_pair(struct rw_verdict *verdict, const char *host, const char *text);
void rw_remarks_to_gaps(struct rw_verdict *verdict);

/* a, b and 3 more */
char *rw_list_names(struct rw_draft *draft, const char *const *names, size_t count);

/* Adds a finding on one host, which may be NULL if it is not known. */
Rw__Finding *rw_blame_host(struct rw_verdict *verdict, const char *host, const char *cause,
                           enum rw_severity severity, const char *suggestion);

void rw_judge_attendance(struct rw_verdict *verdict);
void rw_judge_leavers(struct rw_verdict *verdict);
void rw_judge_common_hangs(struct rw_verdict *verdict);
void rw_judge_clocks(struct rw_verdict *verdict);
void rw_judge_host(struct rw_verdict *verdict, const struct rw_swept *host);

#endif
