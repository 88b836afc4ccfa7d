/* What a report comes to, once the detectors have had their say. */
#ifndef RW_SUMMARY_H
#define RW_SUMMARY_H

#include "draft.h"

/* Sorts the findings, worst first, and gives the report its verdict and its summary. */
void rw_conclude(struct rw_draft *draft);

#endif
