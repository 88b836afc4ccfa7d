/* The parts of the slow_link detector. Witnesses say which hosts' links are slow at the moment, and
 * the ledger since when and at what cost. Shares are those of the time. */
#ifndef RW_SLOW_LINK_H
#define RW_SLOW_LINK_H

#include "episode.h"
#include "slow_link_hosts.h"

/* A link that costs less is not worth a word. */
#define RW_LEAST_LINK_COST 0.02

enum rw_witness {
    RW_NO_WITNESS,
    RW_BY_LIMIT,  /* `own` and `usual` are capacities */
    RW_BY_SPEED,  /* the same */
    RW_BY_TCP,    /* rates */
    RW_BY_LOSS,   /* the same */
    RW_BY_ROUTES, /* a call's times, in ns */
    RW_BY_ERRORS, /* errors a second */
    RW_BY_PROBES, /* delays, in ns */
    RW_WITNESSES
};

/* What speaks against one host. */
struct rw_suspicion {
    enum rw_witness witness;
    enum rw_witness second; /* that told it from its partner */
    bool shared;            /* it could as well be the host at the other end */
    bool ways[RW_WAYS];
    const struct rw_net_link *link; /* or NULL */
    double own;
    double usual;
    double lost;      /* share */
    int64_t since_ns; /* the link was fast until here; 0 if that is not known */
};

/* The job's exposed transfer. */
struct rw_transfer {
    double share;
    double rise; /* the part that is new, or 0 */
};

/* Fills `suspicions`, which is by host and zeroed, from the limits and speeds of the links. Returns
 * whether it found any. */
bool rw_judge_capacities(const struct rw_net_hosts *hosts, struct rw_transfer transfer,
                         struct rw_suspicion *suspicions);

/* The same from the ranks' TCP. */
bool rw_judge_flows(const struct rw_net_hosts *hosts, struct rw_transfer transfer,
                    struct rw_suspicion *suspicions);

/* The same from errors, and from the delays of probes. These two leave `lost` at 0 if they cannot
 * stand alone. */
bool rw_judge_errors(const struct rw_net_hosts *hosts, struct rw_transfer transfer,
                     struct rw_suspicion *suspicions);
bool rw_judge_probes(const struct rw_net_hosts *hosts, struct rw_transfer transfer,
                     struct rw_suspicion *suspicions);

/* The one host under suspicion whose probes are delayed in the direction that is slow, or NULL. */
const struct rw_net_host *rw_delayed_suspect(const struct rw_net_hosts *hosts,
                                             struct rw_transfer transfer,
                                             const struct rw_suspicion *suspicions);

/* The rate of a good flow between hosts that are not under suspicion, or NaN. */
double rw_usual_flow_rate(const struct rw_net_hosts *hosts, const struct rw_suspicion *suspicions);

/* Whether the job runs over TCP, and that is about as fast at this host as at others; or, with
 * NULL, at all. */
bool rw_flows_clear(const struct rw_net_hosts *hosts, const struct rw_net_host *host,
                    const struct rw_suspicion *suspicions);

/* The rate of the host's busiest flow, or NaN. */
double rw_main_flow_rate(const struct rw_net_host *host);

/* Calls of one kind and size among one set of hosts. All zeros is an empty one. */
struct rw_routes {
    RW_VECTOR(struct rw_route *) list;
    struct rw_map index;
    size_t members;
    double faded_ns;
};

struct rw_slow_route {
    struct rw_suspicion suspicion;  /* has no witness if all are alike */
    const struct rw_net_host *host; /* NULL if it cannot be told */
    const char *label;              /* of the slowest */
};

void rw_routes_add_collective(struct rw_routes *routes, const struct rw_net_hosts *hosts,
                              const struct rw_attempt *attempt, const struct rw_match *match);
void rw_routes_add_messages(struct rw_routes *routes, const struct rw_net_hosts *hosts,
                            const struct rw_attempt *attempt, const struct rw_passage *passage);

/* `elapsed_ns` is the time since the last call. */
struct rw_slow_route rw_judge_routes(struct rw_routes *routes, const struct rw_net_hosts *hosts,
                                     double elapsed_ns);
void rw_routes_clear(struct rw_routes *routes);

enum rw_link_sum {
    RW_LINK_TRANSFER_NS,
    RW_LINK_PRICED_NS, /* time in which the normal transfer was known */
};

/* A host that was blamed, or is about to be. */
struct rw_link_culprit {
    struct rw_suspicion suspicion; /* the latest that counted */
    uint64_t last_look;
    double suspected_ns; /* without a break */
    double blamed_ns;
};

/* A slow link whose host is not known. */
struct rw_link_doubt {
    struct rw_link_culprit culprit;
    const struct rw_net_host *ends[2]; /* it is one of these, if they are not NULL */
    const char *route;                 /* or else it is on this */
};

/* Fills `suspicions`, and `doubt` if the first witness that speaks names no host. Both are zeroed.
 */
void rw_hear_witnesses(const struct rw_net_hosts *hosts, struct rw_transfer transfer,
                       const struct rw_slow_route *route, struct rw_suspicion *suspicions,
                       struct rw_link_doubt *doubt);

struct rw_slow_links {
    struct rw_net_hosts hosts;
    RW_VECTOR(struct rw_link_culprit) culprits; /* by host */
    struct rw_episodes named;
    const char *route; /* the latest that told of a culprit */
    struct rw_link_doubt doubt;
    struct rw_episodes nameless;
    double heavy_ns; /* in which some host spent much of the time on transfer */
};

void rw_slow_links_report(const struct rw_slow_links *links, const struct rw_attempt *attempt,
                          struct rw_draft *draft);

#endif
