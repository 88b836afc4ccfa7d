/* The numbers in sweep.proto. */
#ifndef RW_SWEEP_TERMS_H
#define RW_SWEEP_TERMS_H

#include "base.h"
#include "sweep.pb-c.h"

/* Raise it too when a probe changes what it measures: earlier figures then leave a host's past. */
#define RW_SWEEP_VERSION 1

#define RW_PATH_PROBE "lib/rankwatch/rankwatch-probe"
#define RW_MAX_PROBE_MESSAGE_BYTES (64 << 10)
#define RW_MAX_PROBED_GPUS 32

/* A probe speaks at least this often. */
#define RW_BEAT_NS (500 * RW_MS)

/* A probe that cannot take part prints this, its host, a space and why, for the launcher to carry.
 */
#define RW_PROBE_MARK "rankwatch-probe: "

/* How long a probe calls before it prints that it has no answer, and the words for that. */
#define RW_UNANSWERED_NS (4 * RW_SECOND)
#define RW_PROBE_UNANSWERED "gets no answer from "

enum rw_task {
    RW_TASK_COMPUTE,
    RW_TASK_MEMORY,
    RW_TASK_DISK,
    RW_TASK_TCP_PAIR,
    RW_TASK_GPU,
    RW_TASK_NCCL_LOCAL,
    RW_TASK_NCCL_PAIR,
    RW_TASK_LINK, /* no order: the hello has these two */
    RW_TASK_RDMA_LINK,
    RW_TASK_COUNT
};

enum rw_measure {
    RW_MEASURE_COMPUTE,
    RW_MEASURE_MEMORY,
    RW_MEASURE_DISK_WRITE,
    RW_MEASURE_DISK_READ,
    RW_MEASURE_SEND,
    RW_MEASURE_RECEIVE,
    RW_MEASURE_LATENCY,
    RW_MEASURE_LINK,
    RW_MEASURE_RDMA_LINK,
    RW_MEASURE_GPU_COUNT,
    RW_MEASURE_GPU_PRODUCT,
    RW_MEASURE_NCCL_LOCAL,
    RW_MEASURE_NCCL_PAIR,
    RW_MEASURE_COUNT
};

/* The worst last. */
enum rw_outcome {
    RW_OUTCOME_ABSENT, /* there is nothing to measure; an error says what is lacking */
    RW_OUTCOME_DONE,   /* an error says what was left out */
    RW_OUTCOME_FAILED, /* the host's fault only if it works on others */
    RW_OUTCOME_STUCK,
    RW_OUTCOME_BROKEN, /* the hardware's fault, whatever others do */
    RW_OUTCOME_COUNT
};

#endif
