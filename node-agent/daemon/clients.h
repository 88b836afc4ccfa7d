/* The processes that have called on the agent: wrappers that hold it, and ranks that it reads. */
#ifndef RW_CLIENTS_H
#define RW_CLIENTS_H

#include "process.h"

struct rw_client {
    int socket;   /* -1 once the request is answered */
    int pid;      /* 0 until the request has come */
    int pidfd;    /* -1 on kernels without them */
    bool watched; /* by the alarm */
    bool dead;
    int64_t accepted_ns;
    struct rw_process *process; /* of an ATTACH request */
    uint64_t exit_batch;        /* the batch that the exiting process waits for, or 0 */
};

/* Taking a rank needs two descriptors for a moment: its socket and its segment. */
#define RW_SPARE_DESCRIPTORS 2

/* All zeros but the first two is an empty one. */
struct rw_clients {
    int listener;
    int alarm; /* see rw_clients_alarm() */
    RW_VECTOR(struct rw_client) list;
    int spares[RW_SPARE_DESCRIPTORS]; /* kept from all other use; 0 for none */
    bool starved; /* a caller cannot be taken for lack of descriptors, and keeps `alarm` readable */
    uint32_t processes_seen;
    struct rw_request notices[RW_MAX_NOTICES]; /* each different */
    size_t notice_count;
};

/* Makes a descriptor that is readable when someone calls or has died, so that deaths are timed
 * well. Failing that, it is the listener. */
int rw_clients_alarm(int listener);

/* Sends a signal to each rank, and lets those that are stopped take it. */
void rw_clients_signal(const struct rw_clients *clients, int number);

/* Accepts callers, serves their requests and marks the dead. Forgets those that are dead and have
 * no process. `linked` is whether the coordinator has answered. */
void rw_clients_update(struct rw_clients *clients, bool linked);

/* Has the next batch carry this notice, unless an earlier one had it. */
void rw_clients_notice(struct rw_clients *clients, const struct rw_request *request);

#endif
