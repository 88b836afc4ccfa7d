/* Rank-hours run and lost. A launch's count at its end. */
#include "tell.h"

#include <math.h>
#include <string.h>

#define HOUR_S 3600.0
#define PERIODS 12

struct loss {
    Rw__FleetLoss *told;
    const struct rw_launch *counted;
};

static int compare_losses(const void *left, const void *right)
{
    const Rw__FleetLoss *a = *(Rw__FleetLoss *const *)left, *b = *(Rw__FleetLoss *const *)right;
    if (a->rank_hours != b->rank_hours)
        return a->rank_hours < b->rank_hours ? 1 : -1;
    int order = strcmp(a->kind, b->kind);
    return order ? order : strcmp(a->cause ? a->cause : "", b->cause ? b->cause : "");
}

static void tell_losses(const struct rw_records *records, const bool *unhealthy,
                        struct rw_draft *draft)
{
    Rw__FleetReport *fleet = draft->report->fleet;
    struct rw_map losses = {0};
    for (size_t i = 0; i < records->faults.count; i++) {
        const struct rw_fault *fault = records->faults.items[i];
        /* Every job spends time on the network, and that is no loss. */
        if (fault->launch->sweep || strcmp(fault->kind, "network_bound") == 0)
            continue;
        uint64_t key = rw_mix_text(rw_mix_text(0, fault->kind), fault->cause);
        struct loss *loss = rw_map_get(&losses, key);
        if (!loss) {
            rw_map_put(&losses, key, loss = rw_calloc(1, sizeof(*loss)));
            loss->told = rw_draft_message(draft, &rw__fleet_loss__descriptor);
            loss->told->kind = rw_draft_text(draft, "%s", fault->kind);
            loss->told->cause = fault->cause ? rw_draft_text(draft, "%s", fault->cause) : NULL;
            RW_APPEND(draft, fleet, losses, loss->told);
        }
        Rw__FleetLoss *told = loss->told;
        told->jobs += loss->counted != fault->launch;
        loss->counted = fault->launch;
        if (isnan(fault->lost_rank_s))
            continue;
        double hours = fault->lost_rank_s / HOUR_S;
        RW_SET(told, rank_hours, told->rank_hours + hours);
        RW_SET(told, on_unhealthy_hosts_rank_hours,
               told->on_unhealthy_hosts_rank_hours +
                   (fault->host && !fault->jobs_own && unhealthy[fault->host->index] ? hours : 0));
    }
    rw_map_clear(&losses, free);
    if (fleet->n_losses)
        qsort(fleet->losses, fleet->n_losses, sizeof(void *), compare_losses);
}

void rw_tell_totals(const struct rw_records *records, const bool *unhealthy, struct rw_draft *draft)
{
    Rw__FleetReport *fleet = draft->report->fleet;
    int64_t window_s = rw_max(1, fleet->to_unix_s - fleet->from_unix_s);
    for (int64_t i = 0; i < PERIODS; i++) {
        Rw__FleetPeriod *period = rw_draft_message(draft, &rw__fleet_period__descriptor);
        period->from_unix_s = fleet->from_unix_s + i * window_s / PERIODS;
        RW_APPEND(draft, fleet, periods, period);
    }
    for (size_t i = 0; i < records->launches.count; i++) {
        const struct rw_launch *launch = records->launches.items[i];
        int64_t place = (launch->ended_unix_s - fleet->from_unix_s) * PERIODS / window_s;
        Rw__FleetPeriod *period = fleet->periods[rw_max(0, rw_min(PERIODS - 1, place))];
        fleet->sweeps += launch->sweep;
        period->sweeps += launch->sweep;
        if (launch->sweep)
            continue;
        double hours = launch->ranks * launch->duration_s / HOUR_S;
        fleet->jobs++;
        fleet->judged_jobs += launch->judged;
        fleet->rank_hours += hours;
        fleet->lost_rank_hours += launch->lost_rank_s / HOUR_S;
        period->jobs++;
        period->jobs_with_faults += launch->faulty;
        period->rank_hours += hours;
        period->lost_rank_hours += launch->lost_rank_s / HOUR_S;
    }
    tell_losses(records, unhealthy, draft);
    fleet->trend = (char *)rw_trend_of_fleet(records, draft);
}
