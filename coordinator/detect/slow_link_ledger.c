#include "slow_link_ledger.h"

#include "stats.h"

#include <math.h>
#include <string.h>

/* The witnesses lag behind a fault's start by about a second, which can be 250 slices. */
#define HISTORY 1024

/* The present transfer is the median of at least this many slices. */
#define RECENT 5

/* The normal one is that of the slices before the fault. */
#define FEWEST_NORMAL 4
#define MOST_NORMAL 64

/* Over its lower quartile, by which the transfer has clearly risen. */
#define RISEN 1.5

struct rw_ledger_entry {
    uint64_t number;
    uint64_t first_step;
    uint64_t steps;
    int64_t end_ns;
    double ns;
    double transfer_ns; /* a step, on the host that has the most; or NaN */
};

void rw_ledger_add(struct rw_ledger *ledger, const struct rw_slice *slice, double transfer_ns)
{
    double steps = (double)rw_max(1, (int64_t)slice->steps);
    if (ledger->history.count == HISTORY) {
        ledger->history.count /= 2;
        memmove(ledger->history.items, ledger->history.items + HISTORY / 2,
                HISTORY / 2 * sizeof(struct rw_ledger_entry));
    }
    RW_PUSH(ledger->history,
            (struct rw_ledger_entry){slice->number, slice->first_step, (uint64_t)steps,
                                     slice->end_ns, rw_slice_ns(slice), transfer_ns / steps});
    ledger->fresh++;
}

static double transfer_quantile(const struct rw_ledger *ledger, size_t first, size_t end,
                                double quantile)
{
    double values[HISTORY];
    size_t count = 0;
    for (size_t i = first; i < end; i++)
        if (!isnan(ledger->history.items[i].transfer_ns))
            values[count++] = ledger->history.items[i].transfer_ns;
    return rw_quantile(values, count, quantile);
}

static double transfer_before(const struct rw_ledger *ledger, size_t end)
{
    return end < FEWEST_NORMAL
               ? NAN
               : transfer_quantile(ledger, end > MOST_NORMAL ? end - MOST_NORMAL : 0, end, 0.5);
}

double rw_ledger_fresh_ns(const struct rw_ledger *ledger)
{
    double ns = 0;
    for (size_t i = ledger->history.count - ledger->fresh; i < ledger->history.count; i++)
        ns += ledger->history.items[i].ns;
    return ns;
}

struct rw_look rw_ledger_look(struct rw_ledger *ledger)
{
    size_t end = ledger->history.count, count = ledger->fresh > RECENT ? ledger->fresh : RECENT;
    double steps_ns[RW_LOOK_SLICES];
    for (size_t i = 0; i < count; i++) {
        const struct rw_ledger_entry *entry = &ledger->history.items[end - count + i];
        steps_ns[i] = entry->ns / (double)entry->steps;
    }
    struct rw_look now = {.elapsed_ns = rw_ledger_fresh_ns(ledger),
                          .step_ns = rw_median(steps_ns, count),
                          .transfer_ns = transfer_quantile(ledger, end - count, end, 0.5)};
    double usual_ns =
        isnan(ledger->normal_ns) ? transfer_quantile(ledger, 0, end, 0.25) : ledger->normal_ns;
    now.transfer.share = now.transfer_ns > 0 ? fmin(1, now.transfer_ns / now.step_ns) : 0;
    if (now.transfer_ns >= RISEN * usual_ns)
        now.transfer.rise = now.transfer.share * (1 - usual_ns / now.transfer_ns);
    ledger->fresh = 0;
    return now;
}

/* The transfer of a step above which it counts as slowed, or NaN if the fault is over. A limit that
 * is `certain` is not over for as long as it is seen. */
static double threshold_ns(const struct rw_ledger *ledger, const struct rw_episodes *episodes,
                           const struct rw_look *now, double lost_ns, bool certain)
{
    if (!isnan(ledger->normal_ns))
        return now->transfer_ns - ledger->normal_ns >= RW_LEAST_LINK_COST * now->step_ns
                   ? (now->transfer_ns + ledger->normal_ns) / 2
                   : NAN;
    const struct rw_span *span = episodes->counted.steps ? &episodes->counted : &episodes->current;
    if (span->steps) {
        double half_ns =
            (span->sums[RW_LINK_TRANSFER_NS] - span->cost_ns / 2) / (double)span->steps;
        return now->transfer_ns >= half_ns || certain
                   ? fmin(half_ns, now->transfer_ns - lost_ns / 2)
                   : NAN;
    }
    /* A witness can overrate the loss, but a small rise is not this fault's. */
    double rise_ns = now->transfer.rise * now->step_ns;
    return now->transfer_ns - (rise_ns >= lost_ns / 4 ? rise_ns : lost_ns) / 2;
}

/* Samples are ahead of slices, so a witness can speak while the latest slices still show only
 * noise. A start that does not count yet is taken back if the fault proves to be far above it. */
static void drop_false_start(const struct rw_ledger *ledger, struct rw_episodes *episodes,
                             double level_ns)
{
    const struct rw_span *current = &episodes->current;
    for (size_t i = 0; !episodes->counted.steps && current->steps && i < ledger->history.count;
         i++) {
        const struct rw_ledger_entry *entry = &ledger->history.items[i];
        if (entry->number == current->first_slice && RISEN * entry->transfer_ns < level_ns)
            episodes->current = (struct rw_span){0};
    }
}

bool rw_ledger_charge(struct rw_ledger *ledger, struct rw_episodes *episodes,
                      const struct rw_look *now, const struct rw_suspicion *suspicion)
{
    const struct rw_ledger_entry *entries = ledger->history.items;
    size_t first = 0, end = ledger->history.count;
    while (first < end && entries[first].end_ns < suspicion->since_ns)
        first++;
    bool begins = !episodes->counted.steps && !episodes->current.steps;
    /* Where steps are long, a witness can speak before their median has followed. */
    if (begins && entries[end - 1].transfer_ns >= RISEN * now->transfer_ns)
        return false;
    if (begins && isnan(ledger->normal_ns))
        ledger->normal_ns = transfer_before(ledger, first);
    double lost_ns = fmin(suspicion->lost * now->step_ns, now->transfer_ns);
    bool certain = suspicion->witness == RW_BY_LIMIT || suspicion->witness == RW_BY_SPEED;
    double level_ns = threshold_ns(ledger, episodes, now, lost_ns, certain), values[HISTORY];
    if (!(level_ns > 0))
        return false;
    drop_false_start(ledger, episodes, level_ns);
    for (size_t i = first; i < end; i++) {
        values[i] = entries[i].transfer_ns;
        first += entries[i].number < episodes->counted.end_slice ||
                 entries[i].number < episodes->current.end_slice;
    }
    rw_strongest_stretch(values, level_ns, &first, &end);
    if (first >= end)
        return false;
    if (begins && isnan(ledger->normal_ns) && transfer_before(ledger, first) < level_ns)
        ledger->normal_ns = transfer_before(ledger, first);
    bool priced = !isnan(ledger->normal_ns) || suspicion->witness == RW_BY_ROUTES;
    uint64_t next = rw_episodes_begin(episodes, entries[first].number);
    for (const struct rw_ledger_entry *entry = entries + first; entry < entries + end; entry++) {
        if (entry->number < next || isnan(entry->transfer_ns))
            continue;
        double cost_ns = isnan(ledger->normal_ns) ? entry->transfer_ns * lost_ns / now->transfer_ns
                                                  : fmax(0, entry->transfer_ns - ledger->normal_ns);
        struct rw_slice slice = {.number = entry->number,
                                 .end_ns = (int64_t)entry->ns,
                                 .first_step = entry->first_step,
                                 .steps = entry->steps};
        double steps = (double)entry->steps;
        rw_episodes_add(
            episodes, &slice, cost_ns * steps,
            (double[RW_EPISODE_SUMS]){[RW_LINK_TRANSFER_NS] = entry->transfer_ns * steps,
                                      [RW_LINK_PRICED_NS] = priced ? entry->ns : 0});
    }
    return true;
}
