/* What the agents' samples say of each host's links. Rates are in bytes a second, and are those of
 * the last moments. */
#ifndef RW_SLOW_LINK_HOSTS_H
#define RW_SLOW_LINK_HOSTS_H

#include "model.h"

#include <math.h>

#define RW_RECENT_VALUES 15

enum rw_way {
    RW_OUT,
    RW_IN,
    RW_WAYS
};

/* The latest values, in no order. All zeros is an empty one. */
struct rw_recent {
    float values[RW_RECENT_VALUES];
    uint8_t count;
    uint8_t next;
};

/* Keeps the last `room`, which is always the same. */
void rw_recent_add(struct rw_recent *recent, int room, double value);

/* NaN with fewer than `fewest` values. */
double rw_recent_quantile(const struct rw_recent *recent, int fewest, double quantile);

/* NaN with none. Reorders the values. */
double rw_quantile(double *values, size_t count, double quantile);

/* Sums that fade, as does their host's `seconds`. */
struct rw_link_load {
    double bytes[RW_WAYS];
    double errors;
    double held;
};

struct rw_link_totals {
    double bytes[RW_WAYS];
    double errors;
    double drops;
    double wait_ticks;
    double tcp_bytes;
    double rated_bytes;
    double log_rates; /* these two are weighted by those bytes */
    double round_trips_us;
    double segments;
    double retransmits;
    double busy_us;
    double limited_us;
};

struct rw_net_link {
    struct rw_net_host *host;
    char *name;
    bool rdma;
    bool to_coordinator;
    bool carried_job;
    double speed;       /* 0 if not known */
    double limit;       /* 0 for none */
    int64_t lowered_ns; /* when either last fell, or 0 */
    struct rw_link_load load;
    struct rw_link_totals totals;
    double job_rate; /* both ways; see rw_net_hosts_weigh() */
};

/* What one host's ranks send to one address over TCP. */
struct rw_flow {
    struct rw_net_link *from;
    struct rw_net_link *to; /* NULL unless it is known to be another host of the job */
    uint64_t peer;
    double bytes; /* these four fade */
    double segments;
    double retransmits;
    double sending_us;
    bool lossy;
    struct rw_recent rates; /* as TCP measures them, which errs upwards */
    struct rw_recent paces; /* bytes over the time with data under way, which errs downwards */
};

struct rw_net_host {
    const char *name;
    size_t index;
    bool unnamed; /* an import's stand-in, which may be the same machine as another */
    bool sockets_known;
    bool crowded; /* its ranks lack cores */
    int64_t sampled_ns;
    double seconds;
    RW_VECTOR(struct rw_net_link *) links;
    RW_VECTOR(struct rw_flow) flows;
    struct rw_recent delays[RW_WAYS]; /* of its probes, beyond the clock's bound */
    double delay_totals_ns[RW_WAYS];
    double probes;
    struct rw_net_link *main; /* that carries most of the job's data, or NULL */
};

struct rw_net_hosts {
    RW_VECTOR(struct rw_net_host *) list;
    struct rw_net_host **of_rank; /* NULL for one that was not seen */
    size_t ranks;                 /* that were */
    struct rw_map by_name;
    struct rw_map by_address;
    double step_ns; /* the sums fade over a few of these */
};

/* Its recent bytes over its recent time with data under way. */
double rw_flow_pace(const struct rw_flow *flow);

void rw_net_hosts_take(struct rw_net_hosts *hosts, const struct rw_arrival *arrival);

/* Works out where the flows go, and so which links carry the job. */
void rw_net_hosts_weigh(struct rw_net_hosts *hosts);

/* Gives the draft's hosts their `network`. */
void rw_net_hosts_report(const struct rw_net_hosts *hosts, bool replace, struct rw_draft *draft);

void rw_net_hosts_clear(struct rw_net_hosts *hosts);

/* For sending; infinite if it is not known. */
static inline double rw_link_capacity(const struct rw_net_link *link)
{
    return fmin(link->speed > 0 ? link->speed : INFINITY, link->limit > 0 ? link->limit : INFINITY);
}

static inline double rw_per_second(const struct rw_net_host *host, double sum)
{
    return host->seconds > 0 ? sum / host->seconds : 0;
}

#endif
