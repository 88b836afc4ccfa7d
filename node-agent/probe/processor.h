/* The cores that a probe may use. */
#ifndef RW_PROCESSOR_H
#define RW_PROCESSOR_H

#include <stdint.h>

#define RW_MAX_SOCKETS 8
#define RW_MAX_SOCKET_CORES 512

struct rw_processor {
    char model[128];
    uint32_t cores;
    double quota_cores;    /* INFINITY without a quota */
    uint64_t memory_bytes; /* that may be taken */
    uint32_t socket_count;
    struct rw_socket {
        long id;
        uint32_t count;
        int cores[RW_MAX_SOCKET_CORES];
    } sockets[RW_MAX_SOCKETS];
};

/* Lifts the calling thread's binding first, as far as its control group allows: a sweep judges the
 * host, and not the core that a launcher chose. */
void rw_processor_survey(struct rw_processor *processor);

#endif
