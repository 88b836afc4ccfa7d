/* A simulated job on a network: its calls take as long as the links make them, and its agents
 * sample those links. */
#ifndef RW_TEST_SIM_LINKS_H
#define RW_TEST_SIM_LINKS_H

#include "simulator.h"

enum net_shape {
    NET_TREE,     /* one all-reduce, in which each host talks to two or more */
    NET_RING,     /* the same, but each sends to the next alone */
    NET_ROWS,     /* all-reduces in like groups of two hosts */
    NET_GRID,     /* and in the columns across those */
    NET_PIPELINE, /* chains of four hosts, forward and backward */
    NET_HALO,     /* an exchange with each neighbouring host */
    NET_SHAPES
};

enum net_medium {
    NET_TCP,
    NET_RDMA,
    NET_UNSAMPLED,
};

enum net_fault {
    NET_HEALTHY,
    NET_LIMIT,    /* a queue in the host */
    NET_SPEED,    /* the link came up slow */
    NET_UPLINK,   /* in the switch, for what the host sends */
    NET_DOWNLINK, /* and receives */
    NET_ERRORS,
    NET_FAULTS
};

#define NET_ALL_HOSTS (-1)

/* Zeros take the defaults in brackets. */
struct net_job {
    uint64_t seed;
    int hosts;          /* a power of two (4) */
    int ranks_per_host; /* (1) */
    int steps;          /* (150) */
    double work_ms;     /* (20) */
    double transfer_ms; /* of a step, with sound links (2) */
    uint64_t bytes;     /* of a call (1 MiB) */
    enum net_shape shape;
    enum net_medium medium;
    bool separate;     /* the agents have a network of their own */
    bool stale;        /* each host's flow to its second peer keeps the rate of a sound link */
    bool bursts;       /* so do all flows but host 1's */
    bool crowded;      /* the slow host's ranks lack cores */
    double noise;      /* of work, transfers and samples; one in fifty is five times as far out */
    double late_ms;    /* more work on rank 1 */
    int jammed_agents; /* one more than a host whose agent's network is slow, or NET_ALL_HOSTS */

    enum net_fault fault;
    int host;       /* or NET_ALL_HOSTS */
    int other_host; /* a second one, if not 0 */
    double factor;  /* by which it is slower (10) */
    int from;       /* steps */
    int until;      /* (the end) */

    /* Results. */
    double onset_ms;
    double slow_step_ms; /* the mean from `from` to `until` */
    struct net_state *state;
};

/* Plays the job. It must outlive the result, and is then given to net_release(). */
struct sim *net_play(struct net_job *job);
void net_release(struct net_job *job);

#endif
