/* NVIDIA's management library, loaded at the first use. A call may take long, and on a broken GPU
 * for ever. Each GPU belongs to one thread at a time. */
#ifndef RW_NVML_H
#define RW_NVML_H

#include "annotation.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct rw_gauges {
    uint32_t offered; /* a bit for each enum rw_gauge */
    uint64_t values[RW_GAUGE_COUNT];
};

/* All zeros is one that is not open. */
struct rw_nvml_gpu {
    void *whole;
    void *own; /* under MIG the instance, and else the same */
    unsigned instance;
    void *counters[2]; /* the last two samples of its performance counters, if it has them */
    bool counted;      /* the first of them is sound */
};

/* These return NULL, or a few words on why they failed. Either text may be "". */
const char *rw_nvml_open(struct rw_nvml_gpu *gpu, const char *uuid, const char *pci);
const char *rw_nvml_count(unsigned *gpus);

/* Use and bandwidth are those since the last reading, which must be over 100 ms ago. */
const char *rw_nvml_read(struct rw_nvml_gpu *gpu, struct rw_gauges *gauges);

/* Whether such words, which may be NULL, say that the GPU itself has failed. */
bool rw_nvml_is_fault(const char *words);

void rw_nvml_close(struct rw_nvml_gpu *gpu);

#endif
