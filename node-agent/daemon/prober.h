/* Decides when to ping the coordinator, and keeps the round trips that bound the clocks best.
 *
 * Pings go in rounds, each sent as the last is answered, which keeps both ends awake and so the
 * two directions equally fast. Rounds start close together, to learn the drift early. */
#ifndef RW_PROBER_H
#define RW_PROBER_H

#include "base.h"
#include "wire.pb-c.h"

#include <stdbool.h>

#define RW_PROBER_KEPT 12

struct rw_round_trip {
    int64_t sent_ns;
    int64_t coordinator_ns;
    int64_t received_ns;
};

/* All zeros is a new one. */
struct rw_prober {
    int64_t next_ns; /* no ping before this */
    int64_t open_ping_ns;
    bool local; /* the coordinator is on this host, so a few pings do */
    int calm;   /* see rw_link_calm(); 0 is 1 */
    int rounds;
    int answers;                  /* in this round */
    struct rw_round_trip best[2]; /* the quickest way out and the quickest way back */
    struct rw_round_trip kept[RW_PROBER_KEPT];
    size_t kept_count;
    struct rw_round_trip scout; /* a single ping; `received_ns` is 0 until it is answered */
};

/* Whether to send a ping stamped `now_ns`. */
bool rw_prober_ping(struct rw_prober *prober, int64_t now_ns);
void rw_prober_pong(struct rw_prober *prober, int64_t ping_ns, int64_t pong_ns, int64_t now_ns);

/* Takes the answer to the last scout, or all zeros. Returns whether to send a new one, stamped
 * `now_ns`. */
bool rw_prober_scout(struct rw_prober *prober, int64_t now_ns, struct rw_round_trip *answered);

/* Whether enough pings were answered to place events in time. */
bool rw_prober_ready(const struct rw_prober *prober);

/* Moves what was measured into `probes`, and returns their number. */
size_t rw_prober_take(struct rw_prober *prober, Rw__Probe probes[RW_PROBER_KEPT]);

#endif
