#include "lists.h"
#include "stats.h"
#include "tell.h"

#include <math.h>
#include <string.h>

/* Of jobs in each half, of a host's clean jobs before a fault is new, and of its latest sweeps. */
#define FEW 3

/* A share of the time has moved if by this factor and by this much. */
#define FACTOR 1.5
#define POINTS 0.01

/* A host's costs have moved if their ranks are this many deviations from chance, which it gives
 * once in 100 times. That takes five blames in each half. Only so many of the first and last are
 * used. */
#define DEVIATIONS 2.58
#define MOST_IN_HALF 200

/* A figure has moved if its latest values are all worse than all before, and typically by this. */
#define MOVED 1.15
#define EARLIER_SWEEPS 5
#define MOST_SWEEPS 256

/* 1 for more, -1 for less. */
static int direction(double earlier, double later)
{
    if (fabs(later - earlier) < POINTS)
        return 0;
    return (later > FACTOR * earlier) - (earlier > FACTOR * later);
}

const char *rw_trend_of_fleet(const struct rw_records *records, struct rw_draft *draft)
{
    uint32_t jobs = draft->report->fleet->jobs, seen = 0;
    double ran_s[2] = {0, 0}, lost_s[2] = {0, 0};
    for (size_t i = 0; i < records->launches.count; i++) {
        const struct rw_launch *launch = records->launches.items[i];
        if (launch->sweep)
            continue;
        int half = seen++ >= jobs / 2;
        ran_s[half] += launch->ranks * launch->duration_s;
        lost_s[half] += launch->lost_rank_s;
    }
    if (jobs < 2 * FEW || !(ran_s[0] > 0 && ran_s[1] > 0))
        return NULL;
    static const char *const verbs[] = {"falling", "steady", "rising"};
    double earlier = lost_s[0] / ran_s[0], later = lost_s[1] / ran_s[1];
    return rw_draft_text(draft,
                         "Losses are %s: %.1f%% of the time in the earlier %u jobs, and %.1f%% in "
                         "the later %u.",
                         verbs[1 + direction(earlier, later)], 100 * earlier, jobs / 2, 100 * later,
                         jobs - jobs / 2);
}

/* Mann and Whitney's test. */
static bool differ(const double *earlier, const double *later, size_t count)
{
    double lead = 0, size = (double)count;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < count; j++)
            lead += 0.5 * ((later[j] > earlier[i]) - (later[j] < earlier[i]));
    return fabs(lead) > DEVIATIONS * size * sqrt((2 * size + 1) / 12);
}

/* How the cost of its faults has moved. */
static int direction_of_cost(const struct rw_case *own)
{
    double *shares = rw_calloc(own->charge_count, sizeof(*shares));
    size_t count = 0;
    for (size_t i = 0; i < own->charge_count; i++) {
        const struct rw_launch *launch = own->charges[i].result->launch;
        shares[count] = 0;
        for (const struct rw_fault *fault = own->charges[i].result->faults; fault;
             fault = fault->next)
            shares[count] += fault->symptom == own->symptom ? fault->lost_rank_s : 0;
        shares[count] /= launch->ranks * launch->duration_s;
        count += rw_is_evidence(&own->charges[i]) && isfinite(shares[count]);
    }
    size_t half = (size_t)rw_min(MOST_IN_HALF, (int64_t)count / 2);
    double *later = shares + count - half;
    int moved = differ(shares, later, half)
                    ? direction(rw_median(shares, half), rw_median(later, half))
                    : 0;
    free(shares);
    return moved;
}

const char *rw_trend_of_case(const struct rw_case *own)
{
    if (own->status == RW_HOST_RECOVERED)
        return "better";
    if (own->status > RW_HOST_RECOVERED || own->launches < FEW)
        return NULL;
    int moved = direction_of_cost(own);
    if (moved)
        return moved > 0 ? "worse" : "better";
    const struct rw_charge *first = own->charges;
    while (!rw_is_evidence(first))
        first++;
    uint32_t before = 0;
    for (const struct rw_result *result = own->host->results.items; result < first->result;
         result++)
        before += rw_could_show(result, own->symptom);
    if (4 * own->blames < 3 * (own->launches - before))
        return "intermittent";
    return before >= FEW ? "new" : "steady";
}

/* `values` are the newest first. */
static void tell_figure(const char *name, double *values, size_t count, Rw__HostHistory *history,
                        struct rw_draft *draft)
{
    if (count < FEW + EARLIER_SWEEPS)
        return;
    bool rises = strcmp(name, "latency_s") == 0; /* when it gets worse */
    for (size_t i = 0; i < FEW; i++)
        for (size_t j = FEW; j < count; j++)
            if (rises ? values[i] <= values[j] : values[i] >= values[j])
                return;
    double latest = rw_median(values, FEW), earlier = rw_median(values + FEW, count - FEW);
    if (rises ? latest < MOVED * earlier : earlier < MOVED * latest)
        return;
    Rw__HostTrend *trend = rw_draft_message(draft, &rw__host_trend__descriptor);
    trend->name = rw_draft_text(draft, "%s", name);
    trend->sweeps = (uint32_t)count;
    trend->earlier = earlier;
    trend->latest = latest;
    RW_APPEND(draft, history, figures, trend);
}

void rw_tell_figures(const struct rw_fleet_host *host, Rw__HostHistory *history,
                     struct rw_draft *draft)
{
    const struct rw_result *sweeps[MOST_SWEEPS];
    size_t sweep_count = 0;
    for (size_t i = host->results.count; i-- > 0 && sweep_count < MOST_SWEEPS;) {
        const struct rw_result *result = &host->results.items[i];
        if (result->setup && (!sweep_count || strcmp(result->setup, sweeps[0]->setup) == 0))
            sweeps[sweep_count++] = result;
    }
    for (unsigned i = 0; i < rw__host_probes__descriptor.n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &rw__host_probes__descriptor.fields[i];
        double values[MOST_SWEEPS];
        size_t count = 0;
        for (size_t j = 0; field->type == PROTOBUF_C_TYPE_DOUBLE && j < sweep_count; j++)
            count += !isnan(values[count] = rw_figure_in(sweeps[j]->figures, field->name));
        tell_figure(field->name, values, count, history, draft);
    }
}
