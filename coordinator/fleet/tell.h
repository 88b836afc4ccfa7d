/* Puts the judgement into a report. */
#ifndef RW_TELL_H
#define RW_TELL_H

#include "inquiry.h"

/* tell_case.c: the evidence against a host, in sentences, and what to do about it. */
char *rw_describe_case(const struct rw_case *own, int64_t now_unix_s, struct rw_draft *draft);
char *rw_advise_on_case(const struct rw_case *own, struct rw_draft *draft);

/* The cause and the finding for a host that is blamed; the finding only if it is unhealthy. */
const char *rw_cause_of_case(const struct rw_case *own);
void rw_accuse(const struct rw_case *own, int64_t now_unix_s, struct rw_draft *draft);

double rw_evidence_of(const struct rw_case *own);

/* Adds the ranks that the symptom followed. */
void rw_tell_ranks(const struct rw_fleet_inquiry *inquiry, struct rw_draft *draft);

/* totals.c: the jobs' rank-hours and losses, by cause and by period. `unhealthy` is by host. */
void rw_tell_totals(const struct rw_records *records, const bool *unhealthy,
                    struct rw_draft *draft);

/* trends.c: how the losses, a host's fault and its probes' figures have moved. NULL for too few. */
const char *rw_trend_of_fleet(const struct rw_records *records, struct rw_draft *draft);
const char *rw_trend_of_case(const struct rw_case *own);
void rw_tell_figures(const struct rw_fleet_host *host, Rw__HostHistory *history,
                     struct rw_draft *draft);

/* verdict.c: the gaps, the verdict and the summary, from the rest of the report. */
void rw_conclude_fleet(const struct rw_records *records, struct rw_draft *draft);

#endif
