#ifndef RW_JUDGE_H
#define RW_JUDGE_H

#include "records.h"

/* Fills an empty draft with the report on a window of the history. It does no I/O. */
void rw_judge_fleet(const struct rw_records *records, int64_t from_unix_s, int64_t to_unix_s,
                    struct rw_draft *draft);

#endif
