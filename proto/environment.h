/* Variables and files through which `run` and `exec` reach the parts on each host. */
#ifndef RW_ENVIRONMENT_H
#define RW_ENVIRONMENT_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define RW_ENV_COORDINATOR "RANKWATCH_COORDINATOR" /* HOST:PORT, several with commas */
#define RW_ENV_KEY "RANKWATCH_KEY"                 /* see key.h */
#define RW_ENV_JOB "RANKWATCH_JOB"
#define RW_ENV_HOST "RANKWATCH_HOST"       /* see rw_host_name() */
#define RW_ENV_JOB_TAG "RANKWATCH_JOB_TAG" /* see job_tag.h */
#define RW_ENV_RING_EVENTS "RANKWATCH_RING_EVENTS"
#define RW_ENV_SAMPLE_EVERY "RANKWATCH_SAMPLE_EVERY"
#define RW_ENV_TENSORS "RANKWATCH_TENSORS"
#define RW_ENV_HISTORY "RANKWATCH_HISTORY"
#define RW_ENV_NO_PYTORCH "RANKWATCH_NO_PYTORCH"
#define RW_ENV_NO_GPU "RANKWATCH_NO_GPU" /* see rw_gpu_part_off() */
#define RW_ENV_AGENT "RANKWATCH_AGENT"   /* the abstract socket of this host's agent */

/* Open MPI hands variables with this prefix to remote ranks, and not on a command line. */
#define RW_ENV_FORWARDED "OMPI_"

/* Relative to the install prefix. */
#define RW_PATH_AGENT "lib/rankwatch/rankwatch-agent"
#define RW_PATH_WRAPPER "lib/rankwatch/rankwatch-wrap"
#define RW_PATH_RANK_SCRIPT "lib/rankwatch/rank.sh"
#define RW_PATH_PYTHON "lib/rankwatch/python"
#define RW_PATH_MPI_SOURCE "lib/rankwatch/librankwatch-mpi.so"
#define RW_PATH_NCCL_SOURCE "lib/rankwatch/librankwatch-nccl.so"
#define RW_PATH_CUPTI_SOURCE "lib/rankwatch/librankwatch-cupti.so"
#define RW_PATH_NVTX_SOURCE "lib/rankwatch/librankwatch-nvtx.so"

/* What reports call this host. A container's `own` name says nothing of the machine under it. */
static inline char *rw_host_name(char *own)
{
    char *given = getenv(RW_ENV_HOST);
    return given && *given ? given : own;
}

/* Whether `list`, which has commas and may be NULL, has "all" or `part`: nccl, cupti, nvtx, nvml.
 */
static inline bool rw_gpu_part_off(const char *list, const char *part)
{
    while (list && *list) {
        size_t length = strcspn(list, ",");
        if ((length == strlen(part) && strncmp(list, part, length) == 0) ||
            (length == strlen("all") && strncmp(list, "all", length) == 0))
            return true;
        list += length + (list[length] == ',');
    }
    return false;
}

#endif
