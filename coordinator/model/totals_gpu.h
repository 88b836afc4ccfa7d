/* The report's sections on GPUs. */
#ifndef RW_TOTALS_GPU_H
#define RW_TOTALS_GPU_H

#include "model.h"

/* One GPU's row. */
Rw__GpuReport *rw_report_gpu(const struct rw_gpu *gpu, struct rw_draft *draft);

/* Its model, UUID and PCI address alone. */
Rw__GpuReport *rw_report_gpu_identity(const struct rw_gpu *gpu, struct rw_draft *draft);

/* The names of these bits of enum rw_throttle. */
char **rw_report_throttles(uint64_t throttles, size_t *count, struct rw_draft *draft);

/* Adds the attempt's GPUs, pools, kernels and copies. */
void rw_report_gpus(const struct rw_attempt *attempt, struct rw_draft *draft);

/* Adds the means over the GPUs of the job's main attempt, and the energy of all. */
void rw_report_gpu_job(const struct rw_model *model, struct rw_draft *draft);

#endif
