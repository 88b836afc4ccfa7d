/* The figures behind a cause, and what to try, as a person reads them. */
#ifndef RW_CAUSE_WORDS_H
#define RW_CAUSE_WORDS_H

#include "cause_parts.h"

/* Gives the cause its evidence and its suggestion, for the part that is the most of it. */
void rw_explain(struct rw_cause *cause, enum rw_outlay part, const struct rw_outlays *parts,
                const struct rw_inquiry *inquiry, struct rw_draft *draft);

/* As "core 3" or "cores 0-3". */
char *rw_say_cores(const struct rw_binding *binding, struct rw_draft *draft);

extern const char rw_binding_suggestion[];

#endif
