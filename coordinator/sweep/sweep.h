/* A sweep: gives the probes their orders, and judges the hosts by the results. It does no I/O and
 * reads no clock. docs/health.md has the rules. */
#ifndef RW_SWEEP_H
#define RW_SWEEP_H

#include "draft.h"
#include "sweep_terms.h"

#define RW_MAX_SWEPT_RANKS 65536
#define RW_MAX_PAST_VALUES 16

struct rw_sweep;

struct rw_sweep_config {
    int64_t began_ns;
    int64_t deadline_ns;
    uint64_t secret;    /* random; the pairs' tokens come from it */
    const char *folder; /* these three may be NULL */
    const char *network;
    const char *host_list; /* that the launcher was given, such as a,b[1-4] */
    const char *own_host;
    uint32_t skipped; /* from rw_sweep_parse_skip() */

    void (*send)(void *context, uint64_t probe, Rw__ToProbe *message);
    /* Both may be NULL. The first is called once, when the hosts have gathered. The second copies
     * out a figure's earlier values, and returns their number. */
    void (*prepare_past)(void *context, const char *const *hosts, const char *const *setups,
                         size_t count);
    size_t (*past)(void *context, const char *host, const char *figure,
                   double values[RW_MAX_PAST_VALUES]);
    void *context;
};

#define RW_SWEEP_PARTS "compute, memory, disk, clock, network, gpu and nccl"

/* Both take a list with commas, and return false if it is none of the right kind. */
bool rw_sweep_parse_skip(const char *list, uint32_t *skipped);
bool rw_sweep_is_network(const char *list);

/* The configuration's texts must outlast the sweep. */
struct rw_sweep *rw_sweep_create(const struct rw_sweep_config *config);
void rw_sweep_destroy(struct rw_sweep *sweep);

/* Takes a probe's message, and answers it. `wall_ns` is the wall clock at its arrival. */
void rw_sweep_hear(struct rw_sweep *sweep, const Rw__FromProbe *message, int64_t now_ns,
                   int64_t wall_ns);

/* Takes a line that the launcher printed. Returns whether it was meant for the sweep. */
bool rw_sweep_overhear(struct rw_sweep *sweep, const char *line);
void rw_sweep_launcher_ended(struct rw_sweep *sweep, int status, int64_t now_ns);

/* Gives the orders that are due. Call it after messages, and at least each 50 ms, until it returns
 * false. */
bool rw_sweep_advance(struct rw_sweep *sweep, int64_t now_ns);

/* Ends it, at any time, and dismisses the probes. */
void rw_sweep_end(struct rw_sweep *sweep, int64_t now_ns);

/* The kind of gap for a --network or --disk that works on no host. */
#define RW_BAD_OPTION "bad_option"

/* After the end: fills an empty draft. Returns false if the launch or the probes failed, and no
 * host is known to be why; or if there is a gap RW_BAD_OPTION. */
bool rw_sweep_report(struct rw_sweep *sweep, struct rw_draft *draft);

#endif
