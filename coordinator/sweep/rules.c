#include "rules.h"

#include "sweep.h"

#include <stdio.h>
#include <string.h>

/* Latencies differ by this much between sound pairs, with the switches between them and the cores'
 * sleep states. */
#define LATENCY_SLACK_S 100e-6

#define LINK_ADVICE                                                                                \
    "check the host's cable, switch port and adapter (`ethtool`, `ip -s link`), and any rate "     \
    "limit on it (`tc qdisc`)"
#define NCCL_ADVICE "run the sweep's launcher on nccl-tests with NCCL_DEBUG=INFO, and check "

/* A GPU's patience is the least: see patience_for() in turns.c. */
const struct rw_task_rule rw_task_rules[RW_TASK_COUNT] = {
    [RW_TASK_COMPUTE] = {"compute", "compute", "compute", 0, false, 4, 80 * RW_MS, 3 * RW_SECOND,
                         "check the host's cooling, power supplies and frequency limits (`lscpu "
                         "-e`, `dmesg`), and any CPU quota"},
    [RW_TASK_MEMORY] = {"memory", "memory", "memory", 0, false, 4, 80 * RW_MS, 4 * RW_SECOND,
                        "check that all memory modules are present and at full speed (`dmidecode "
                        "-t memory`), and look for memory errors in `dmesg`"},
    [RW_TASK_DISK] = {"disk", "disk", "disk", 0, false, 4, 80 * RW_MS, 4 * RW_SECOND,
                      "check the folder's mount and free space, and its device (`dmesg`, "
                      "`smartctl`)"},
    [RW_TASK_TCP_PAIR] = {"network", "network", "network", 0, true, 4, 80 * RW_MS, 5 * RW_SECOND,
                          LINK_ADVICE},
    [RW_TASK_GPU] = {"gpu", "gpu", "GPU", 1, false, 3, 50 * RW_MS, 10 * RW_SECOND,
                     "check the GPUs' cooling, power limits and errors (`nvidia-smi -q`, Xid "
                     "lines in `dmesg`)"},
    [RW_TASK_NCCL_LOCAL] = {"nccl", "gpu", "NCCL", 2, false, 2, 0, 10 * RW_SECOND,
                            NCCL_ADVICE "the links between the GPUs (`nvidia-smi nvlink -s`)"},
    [RW_TASK_NCCL_PAIR] = {"nccl", "network", "NCCL network", 3, true, 2, 0, 10 * RW_SECOND,
                           NCCL_ADVICE "the host's adapters and cables (`ibstat`)"},
    [RW_TASK_LINK] = {"network", "network", "network", 0, false, 0, 0, 0, LINK_ADVICE},
    [RW_TASK_RDMA_LINK] = {"network", "network", "RDMA", 0, false, 0, 0, 0,
                           "check the host's ports and cables (`ibstat`)"},
};

/* Turbo moves a sound core by up to a quarter; disks and TCP vary far more than that. A busy GPU is
 * shared by turns, which no estimator sees through. */
const struct rw_measure_rule rw_measure_rules[RW_MEASURE_COUNT] = {
    [RW_MEASURE_COMPUTE] = {RW_TASK_COMPUTE, "compute_gop_per_s", "compute speed", " Gop/s", 0.72,
                            0.6},
    [RW_MEASURE_MEMORY] = {RW_TASK_MEMORY, "memory_gb_s", "memory bandwidth", " GB/s", 0.7, 0.3},
    [RW_MEASURE_DISK_WRITE] = {RW_TASK_DISK, "disk_write_gb_s", "rate of writing", " GB/s", 0.3,
                               0.1},
    [RW_MEASURE_DISK_READ] = {RW_TASK_DISK, "disk_read_gb_s", "rate of reading", " GB/s", 0.3, 0.1},
    [RW_MEASURE_SEND] = {RW_TASK_TCP_PAIR, "send_gb_s", "rate of sending", " GB/s", 0.5, 0.2},
    [RW_MEASURE_RECEIVE] = {RW_TASK_TCP_PAIR, "receive_gb_s", "rate of receiving", " GB/s", 0.5,
                            0.2},
    [RW_MEASURE_LATENCY] = {RW_TASK_TCP_PAIR, "latency_s", "latency", NULL, 0.33, 0.1},
    [RW_MEASURE_LINK] = {RW_TASK_LINK, "link_gb_s", "link's speed", " GB/s", 0.9, 0.9},
    [RW_MEASURE_RDMA_LINK] = {RW_TASK_RDMA_LINK, "rdma_link_gb_s", "active RDMA ports' speed",
                              " GB/s", 0.95, 0.95},
    [RW_MEASURE_GPU_COUNT] = {RW_TASK_GPU, "gpu_count", "number of GPUs", "", 0.99, 0.99},
    [RW_MEASURE_GPU_PRODUCT] = {RW_TASK_GPU, "gpu_tflop_per_s", "slowest GPU's matrix product",
                                " Tflop/s", 0.8, 0},
    [RW_MEASURE_NCCL_LOCAL] = {RW_TASK_NCCL_LOCAL, "nccl_local_gb_s", "all-reduce among its GPUs",
                               " GB/s", 0.7, 0},
    [RW_MEASURE_NCCL_PAIR] = {RW_TASK_NCCL_PAIR, "nccl_pair_gb_s", "all-reduce with another host",
                              " GB/s", 0.7, 0},
};

double rw_merit(enum rw_measure measure, double value)
{
    return measure == RW_MEASURE_LATENCY ? 1 / (value + LATENCY_SLACK_S) : value;
}

double rw_unmerit(enum rw_measure measure, double merit)
{
    return measure == RW_MEASURE_LATENCY ? 1 / merit - LATENCY_SLACK_S : merit;
}

struct rw_words rw_say_merit(enum rw_measure measure, double merit)
{
    const char *unit = rw_measure_rules[measure].unit;
    double value = rw_unmerit(measure, merit);
    struct rw_words words;
    if (!unit)
        return rw_say_seconds(value);
    snprintf(words.text, sizeof(words.text), value < 999.5 ? "%.3g%s" : "%.0f%s", value, unit);
    return words;
}

static bool is_word(const char *text, size_t length, const char *word)
{
    return length == strlen(word) && strncmp(text, word, length) == 0;
}

bool rw_sweep_parse_skip(const char *list, uint32_t *skipped)
{
    for (*skipped = 0;; list++) {
        size_t length = strcspn(list, ",");
        uint32_t bits = is_word(list, length, "clock") ? RW_SKIP_CLOCK : 0;
        for (int task = 0; task < RW_TASK_COUNT; task++)
            bits |= (uint32_t)is_word(list, length, rw_task_rules[task].part) << task;
        *skipped |= bits;
        list += length;
        if (!bits || !*list)
            return bits != 0;
    }
}
