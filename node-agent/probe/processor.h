/* The cores that a probe may use. */
#ifndef RW_PROCESSOR_H
#define RW_PROCESSOR_H

#include <stdbool.h>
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

struct rw_load {
    int64_t wall_ns;
    int64_t others_ns; /* of CPU time, a hypervisor's included */
};

/* Whether other processes have used the cores much since `before`. */
struct rw_load rw_read_load(void);
bool rw_was_busy(struct rw_load before);

#endif
