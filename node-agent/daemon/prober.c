#include "prober.h"

#include <string.h>

/* Many pings in the first rounds give even a short job a tight bound; few later keep the cost
 * to the coordinator at 16 messages a second for each host. */
#define EARLY_ROUNDS 6
#define EARLY_PINGS 32
#define LATER_PINGS 16
#define LOCAL_PINGS 3
#define FIRST_PAUSE_NS (25 * RW_MS)
#define LATER_PAUSE_NS RW_SECOND

/* A ping without an answer for this long was lost. */
#define PING_TIMEOUT_NS RW_SECOND

static void keep_best(struct rw_prober *prober)
{
    for (int i = 0; i < 2; i++) {
        if (!prober->best[i].sent_ns || (i && prober->best[0].sent_ns == prober->best[1].sent_ns))
            continue;
        if (prober->kept_count == RW_PROBER_KEPT) /* no batch for a while; the newest matter */
            memmove(prober->kept, prober->kept + 1, --prober->kept_count * sizeof(*prober->kept));
        prober->kept[prober->kept_count++] = prober->best[i];
    }
    prober->best[0].sent_ns = prober->best[1].sent_ns = 0;
}

bool rw_prober_ping(struct rw_prober *prober, int64_t now_ns)
{
    if (now_ns < prober->next_ns)
        return false;
    prober->open_ping_ns = now_ns;
    prober->next_ns = now_ns + PING_TIMEOUT_NS;
    return true;
}

/* A job's hosts start together. If they stayed in step, each ping would wait behind a thousand
 * others. The first pause is shorter, as the first round is such a one. */
static int64_t scattered_pause_ns(const struct rw_prober *prober, int64_t now_ns)
{
    int64_t mean_ns = prober->calm * LATER_PAUSE_NS;
    return (prober->rounds ? mean_ns / 2 : 0) + (int64_t)(rw_mix(rw_mix(0, now_ns), 0) % mean_ns);
}

void rw_prober_pong(struct rw_prober *prober, int64_t ping_ns, int64_t pong_ns, int64_t now_ns)
{
    if (ping_ns <= 0 || ping_ns > now_ns || pong_ns < 0)
        return;
    struct rw_round_trip trip = {ping_ns, pong_ns, now_ns}, *best = prober->best;
    if (ping_ns == prober->scout.sent_ns) {
        prober->scout = trip;
        return;
    }
    if (!best[0].sent_ns || pong_ns - ping_ns < best[0].coordinator_ns - best[0].sent_ns)
        best[0] = trip;
    if (!best[1].sent_ns || now_ns - pong_ns < best[1].received_ns - best[1].coordinator_ns)
        best[1] = trip;
    if (ping_ns != prober->open_ping_ns)
        return;

    bool large = prober->calm > 1, early = prober->rounds < (large ? 1 : EARLY_ROUNDS);
    prober->next_ns = now_ns;
    int pings = early && !large ? EARLY_PINGS : LATER_PINGS;
    if (++prober->answers < (prober->local && prober->rounds > 1 ? LOCAL_PINGS : pings))
        return;
    keep_best(prober);
    prober->next_ns += large   ? scattered_pause_ns(prober, now_ns)
                       : early ? FIRST_PAUSE_NS << prober->rounds
                               : LATER_PAUSE_NS;
    prober->rounds += early;
    prober->answers = 0;
}

bool rw_prober_scout(struct rw_prober *prober, int64_t now_ns, struct rw_round_trip *answered)
{
    struct rw_round_trip *scout = &prober->scout;
    *answered = scout->received_ns ? *scout : (struct rw_round_trip){0};
    if (prober->local || !prober->rounds || now_ns == prober->open_ping_ns ||
        (scout->sent_ns && !scout->received_ns && now_ns - scout->sent_ns < PING_TIMEOUT_NS))
        return false;
    *scout = (struct rw_round_trip){.sent_ns = now_ns};
    return true;
}

bool rw_prober_ready(const struct rw_prober *prober)
{
    return prober->rounds > 0 || prober->answers >= LATER_PINGS / 2;
}

size_t rw_prober_take(struct rw_prober *prober, Rw__Probe probes[RW_PROBER_KEPT])
{
    keep_best(prober);
    size_t count = prober->kept_count;
    for (size_t i = 0; i < count; i++) {
        rw__probe__init(&probes[i]);
        probes[i].sent_ns = prober->kept[i].sent_ns;
        probes[i].coordinator_ns = prober->kept[i].coordinator_ns;
        probes[i].round_trip_ns = prober->kept[i].received_ns - probes[i].sent_ns;
    }
    prober->kept_count = 0;
    return count;
}
