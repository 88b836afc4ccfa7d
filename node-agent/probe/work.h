/* The measurements. They run in the worker, where any of them may hang or crash. */
#ifndef RW_WORK_H
#define RW_WORK_H

#include "alloc.h"
#include "sweep_terms.h"

#include <stdbool.h>

#define RW_WORK_TEXT_BYTES 256

struct rw_work {
    const Rw__ProbeOrder *order;
    int listener;
    Rw__ProbeResult result; /* begins as done */
    struct rw_arena arena;
    Rw__ProbeFigure *figures[RW_MEASURE_COUNT];
    Rw__ProbeGpu *gpus[RW_MAX_PROBED_GPUS];
    char error[RW_WORK_TEXT_BYTES];
    char like[RW_WORK_TEXT_BYTES];
};

void rw_work_figure(struct rw_work *work, enum rw_measure measure, double value);
void rw_work_like(struct rw_work *work, const char *format, ...) RW_PRINTF(2, 3);

/* Sets the outcome and its words, unless there are those of one as bad. Returns false. */
bool rw_work_ends(struct rw_work *work, enum rw_outcome outcome, const char *format, ...)
    RW_PRINTF(3, 4);

/* The value that this share of the others lie below. Sorts them; there is at least one. */
double rw_quantile(double *values, size_t count, double share);

void rw_measure_compute(struct rw_work *work);
void rw_measure_memory(struct rw_work *work);
void rw_measure_disk(struct rw_work *work);
void rw_measure_tcp_pair(struct rw_work *work);
void rw_measure_gpus(struct rw_work *work);
void rw_measure_nccl_local(struct rw_work *work);
void rw_measure_nccl_pair(struct rw_work *work);

#endif
