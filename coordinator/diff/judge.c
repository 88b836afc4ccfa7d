#include "judge.h"

#include "stats.h"

#include <math.h>

/* Whole runs of one job on one machine's CPUs were measured up to 30% apart, and nothing in a run
 * shows by how much. GPUs and timers keep their pace far better. */
#define CPU_LEEWAY 0.34
#define PACED_LEEWAY 0.05

/* Ranks wait for each other, so a step loses more than one rank's wait for a core. */
#define CROWDING 2.0

/* Standard errors. A job has hundreds of parts, and none may pass this by chance. */
#define SURE 4.0
#define SURE_OF_ONE_RANK 6.0

/* Where its memory lands makes a part differ from run to run, however steady it is in each. */
#define LEAST_SCATTER 0.015

/* A miss of the caches or a timer's slack is this long, whatever the part's size. */
#define HOST_GRAIN_NS 3000.0
#define DEVICE_GRAIN_NS 500.0
#define TRAFFIC_GRAIN_NS 50000.0

/* Which cores the ranks land on changes a host's transfers by this much. */
#define HOST_TRAFFIC_LEEWAY 0.4

/* With fewer samples, a part is taken to vary as much as the typical one. */
#define FEW_SAMPLES 8

/* Fewer other parts than this do not show what the machine did. From the second number on, a part
 * and its relatives hardly move the figures of all. */
#define FEWEST_WITNESSES 4
#define MANY_WITNESSES 200

/* A part that did not follow the others has changed only if no more than this share did as it. */
#define MOST_COMPANY 0.1

/* A part keeps its own pace if it varies this much less than it would with the machine. */
#define STEADIER 0.5

#define MAX_SINGLE_RANKS 16

struct entry {
    struct rw_pair *pair;
    struct rw_level levels[2];
    int sort; /* parts witness for those of their own; NO_SORT if it cannot be judged */
    double change;
    double error;
};

#define NO_SORT (-1)
#define SORTS (2 * RW_FAMILY_TRAFFIC)

struct witnesses {
    size_t count;
    double common;
    double scatter;
};

struct court {
    struct entry *entries;
    size_t count;
    struct rw_leeway leeway;
    double sure;
    double *scratch;
    struct witnesses all[SORTS];
};

double rw_queued_share(const struct rw_run *run)
{
    return run->use.sampled_ns > 0 ? fmin(0.9, fmax(0, run->use.queued_ns / run->use.sampled_ns))
                                   : NAN;
}

struct rw_leeway rw_leeway_of(struct rw_run *const runs[2])
{
    double paced = 1;
    for (int i = 0; i < 2; i++)
        paced =
            fmin(paced, runs[i]->use.all_ns > 0 ? runs[i]->use.paced_ns / runs[i]->use.all_ns : 0);
    double crowding = log((1 - rw_queued_share(runs[0])) / (1 - rw_queued_share(runs[1])));
    return (struct rw_leeway){PACED_LEEWAY + (1 - paced) * (CPU_LEEWAY - PACED_LEEWAY),
                              isnan(crowding) ? 0 : CROWDING * crowding};
}

static double leeway_for(struct rw_leeway leeway, double change)
{
    return leeway.machine + fmax(0, change > 0 ? leeway.crowding : -leeway.crowding);
}

/* An error that is estimated from few samples can be far too low. */
static double error_of(struct rw_estimate estimate, size_t count)
{
    return estimate.error * (1 + 2 / (double)count);
}

static struct rw_judgement decide(struct rw_judgement judgement)
{
    judgement.outcome = fabs(judgement.change) <= judgement.noise ? RW_SAME
                        : judgement.change > 0                    ? RW_SLOWER
                                                                  : RW_FASTER;
    return judgement;
}

static struct rw_judgement judge_whole(const struct rw_level levels[2], bool enough,
                                       struct rw_leeway leeway)
{
    double before = levels[0].raw.middle, after = levels[1].raw.middle;
    struct rw_judgement judgement = {RW_UNJUDGED, before, after, 0, after - before, NAN};
    if (!enough)
        return judgement;
    double error =
        hypot(error_of(levels[0].raw, levels[0].count), error_of(levels[1].raw, levels[1].count));
    judgement.noise = hypot(leeway_for(leeway, judgement.change), SURE * error);
    return decide(judgement);
}

static bool have_steps(struct rw_run *const runs[2])
{
    return runs[0]->steps >= RW_FEWEST_SAMPLES && runs[1]->steps >= RW_FEWEST_SAMPLES;
}

struct rw_judgement rw_judge_step(struct rw_run *const runs[2], struct rw_leeway leeway)
{
    struct rw_level levels[] = {rw_level_of(&runs[0]->step_times, RW_ALL_RANKS),
                                rw_level_of(&runs[1]->step_times, RW_ALL_RANKS)};
    return judge_whole(levels, have_steps(runs), leeway);
}

/* One long pause is no pace: it raises the error as much as the mean. */
static struct rw_level mean_step(const struct rw_run *run)
{
    size_t blocks = run->steps >> run->block_shift, count = rw_min(FEW_SAMPLES, (int64_t)blocks);
    double sum_ns = 0, squares = 0;
    for (size_t i = 0; i < RW_STEP_BLOCKS; i++)
        sum_ns += run->blocks_ns[i];
    if (count == 0)
        return (struct rw_level){0};
    double mean_ns = sum_ns / (double)run->steps;
    for (size_t i = 0; i < count; i++) {
        size_t from = i * blocks / count, to = (i + 1) * blocks / count;
        double ns = 0;
        for (size_t block = from; block < to; block++)
            ns += run->blocks_ns[block];
        squares += pow(ns / (double)((to - from) << run->block_shift) / mean_ns - 1, 2);
    }
    return (struct rw_level){count, .raw = {log(mean_ns), 0, sqrt(squares) / (double)count}};
}

struct rw_judgement rw_judge_mean_step(struct rw_run *const runs[2], struct rw_leeway leeway)
{
    return judge_whole((struct rw_level[]){mean_step(runs[0]), mean_step(runs[1])},
                       have_steps(runs), leeway);
}

static bool is_within(const struct rw_run_part *part, const struct rw_run_part *outer)
{
    while (part && part != outer)
        part = part->parent;
    return part;
}

/* What holds a part, or is held by it, changes with it. Without `accused`, all of the sort are. */
static bool is_witness(const struct entry *entry, int sort, const struct entry *accused)
{
    return entry->sort == sort &&
           (!accused || (!is_within(entry->pair->parts[0], accused->pair->parts[0]) &&
                         !is_within(accused->pair->parts[0], entry->pair->parts[0])));
}

static struct witnesses hear(const struct court *court, int sort, const struct entry *accused)
{
    double *changes = court->scratch, *errors = court->scratch + court->count;
    struct witnesses heard = {0};
    for (size_t i = 0; i < court->count; i++) {
        if (is_witness(&court->entries[i], sort, accused)) {
            changes[heard.count] = court->entries[i].change;
            errors[heard.count++] = court->entries[i].error;
        }
    }
    if (heard.count == 0)
        return heard;
    heard.common = rw_median(changes, heard.count);
    double spread = rw_spread(changes, heard.count, heard.common);
    double error = rw_median(errors, heard.count);
    heard.scatter = sqrt(fmax(0, spread * spread - error * error));
    return heard;
}

static bool has_company(const struct court *court, const struct entry *accused,
                        struct witnesses heard)
{
    double change = accused->change - heard.common, company = 0;
    for (size_t i = 0; i < court->count; i++)
        company += is_witness(&court->entries[i], accused->sort, accused) &&
                   (court->entries[i].change - heard.common) / change > 0.5;
    return company > MOST_COMPANY * (double)heard.count;
}

static double nearer_zero(double a, double b)
{
    return a * b <= 0 ? 0 : fabs(a) < fabs(b) ? a : b;
}

static struct rw_judgement judge_entry(const struct court *court, const struct entry *entry)
{
    struct witnesses heard = court->all[entry->sort].count < MANY_WITNESSES
                                 ? hear(court, entry->sort, entry)
                                 : court->all[entry->sort];
    bool host = entry->pair->parts[0]->family == RW_FAMILY_HOST, steady = entry->sort % 2;
    struct rw_judgement judgement = {.before = entry->levels[0].raw.middle,
                                     .after = entry->levels[1].raw.middle,
                                     .change = entry->change - heard.common};
    double grain =
        (host ? HOST_GRAIN_NS : DEVICE_GRAIN_NS) / exp(fmin(judgement.before, judgement.after));
    judgement.noise =
        hypot(court->sure * hypot(entry->error, fmax(LEAST_SCATTER, heard.scatter)), log1p(grain));
    struct rw_leeway leeway = host && !steady ? court->leeway : (struct rw_leeway){PACED_LEEWAY, 0};
    if (heard.count == 0)
        judgement.noise = hypot(judgement.noise, leeway_for(leeway, judgement.change));

    /* The others may be the ones that changed. Then it must have changed by the clock too. */
    if (fabs(judgement.change) > judgement.noise &&
        (heard.count < FEWEST_WITNESSES || has_company(court, entry, heard) ||
         fabs(heard.common) > fmax(CPU_LEEWAY, leeway_for(leeway, heard.common))))
        judgement.change = nearer_zero(judgement.change, entry->change);
    judgement.common = entry->change - judgement.change;
    return decide(judgement);
}

static struct rw_judgement judge_traffic(const struct entry *entry, struct rw_leeway leeway)
{
    bool device = entry->pair->parts[0]->on_device && entry->pair->parts[1]->on_device;
    double least_ns = exp(fmin(entry->levels[0].raw.middle, entry->levels[1].raw.middle));
    leeway.machine = (device ? 2 * PACED_LEEWAY : leeway.machine + HOST_TRAFFIC_LEEWAY) +
                     log1p(TRAFFIC_GRAIN_NS / least_ns);
    leeway.crowding *= device ? 0 : CROWDING;
    return judge_whole(entry->levels, true, leeway);
}

/* A region that sleeps, or waits for a device, does not follow the machine as the others do. */
static bool is_steady(const struct rw_level levels[2])
{
    return levels[0].count >= FEW_SAMPLES && levels[1].count >= FEW_SAMPLES &&
           levels[0].raw.spread + levels[1].raw.spread <
               STEADIER * (levels[0].even.spread + levels[1].even.spread);
}

static struct entry enter(struct rw_pair *pair, int32_t rank, bool enough)
{
    struct entry entry = {.pair = pair, .sort = NO_SORT};
    for (int i = 0; i < 2; i++)
        if (pair->parts[i])
            entry.levels[i] = rw_level_of(&pair->parts[i]->samples, rank);
    size_t fewest = rank == RW_ALL_RANKS ? RW_FEWEST_SAMPLES : FEW_SAMPLES;
    if (!enough || entry.levels[0].count < fewest || entry.levels[1].count < fewest)
        return entry;
    bool steady = is_steady(entry.levels);
    entry.sort = 2 * (int)pair->parts[0]->family + steady;
    for (int i = 0; i < 2; i++) {
        struct rw_estimate estimate = steady ? entry.levels[i].raw : entry.levels[i].even;
        entry.change += i ? estimate.middle : -estimate.middle;
        entry.error = hypot(entry.error, error_of(estimate, entry.levels[i].count));
    }
    return entry;
}

/* Three samples can be alike by chance. */
static void raise_small_errors(struct court *court, int sort)
{
    size_t count = 0;
    for (size_t i = 0; i < court->count; i++) {
        const struct entry *entry = &court->entries[i];
        if (entry->sort == sort)
            court->scratch[count++] =
                fmax(entry->levels[0].even.spread, entry->levels[1].even.spread);
    }
    double spread = count ? rw_median(court->scratch, count) : 0;
    for (size_t i = 0; i < court->count; i++) {
        struct entry *entry = &court->entries[i];
        double fewest = fmin((double)entry->levels[0].count, (double)entry->levels[1].count);
        if (entry->sort == sort && fewest < FEW_SAMPLES)
            entry->error = fmax(entry->error, 2 * spread / sqrt(fewest));
    }
}

static void convene(struct court *court, struct rw_pair *pairs, int32_t rank, bool enough)
{
    for (size_t i = 0; i < court->count; i++)
        court->entries[i] = enter(&pairs[i], rank, enough);
    court->sure = rank == RW_ALL_RANKS ? SURE : SURE_OF_ONE_RANK;
    for (int sort = 0; sort < SORTS; sort++) {
        raise_small_errors(court, sort);
        court->all[sort] = hear(court, sort, NULL);
    }
}

static struct rw_judgement judge_all_ranks(const struct court *court, const struct entry *entry)
{
    const struct rw_level *levels = entry->levels;
    if (entry->sort >= SORTS)
        return judge_traffic(entry, court->leeway);
    if (entry->sort != NO_SORT)
        return judge_entry(court, entry);
    struct rw_judgement judgement = judge_whole(levels, false, court->leeway);
    if (!levels[0].count || !levels[1].count)
        judgement.outcome = levels[0].count ? RW_REMOVED : RW_ADDED;
    return judgement;
}

/* A part that is slower on one rank alone hardly moves the median of all. */
static void judge_one_rank(const struct court *court, int32_t rank)
{
    for (size_t i = 0; i < court->count; i++) {
        const struct entry *entry = &court->entries[i];
        struct rw_pair *pair = entry->pair;
        if (entry->sort == NO_SORT || entry->sort >= SORTS ||
            (pair->judgement.outcome != RW_SAME && pair->rank == RW_ALL_RANKS))
            continue;
        struct rw_judgement judgement = judge_entry(court, entry);
        if (judgement.outcome == RW_SLOWER &&
            (pair->rank == RW_ALL_RANKS || judgement.change > pair->judgement.change)) {
            pair->judgement = judgement;
            pair->rank = rank;
        }
    }
}

void rw_judge_parts(struct rw_run *const runs[2], struct rw_leeway leeway, struct rw_pair *pairs,
                    size_t count)
{
    bool enough = true;
    for (int i = 0; i < 2; i++) {
        enough &= !runs[i]->has_steps || runs[i]->steps >= RW_FEWEST_SAMPLES;
        rw_find_shifts(runs[i]);
    }
    struct court court = {.entries = rw_calloc(count + 1, sizeof(struct entry)),
                          .count = count,
                          .leeway = leeway,
                          .scratch = rw_calloc(2 * count + 1, sizeof(double))};
    convene(&court, pairs, RW_ALL_RANKS, enough);
    for (size_t i = 0; i < count; i++) {
        pairs[i].rank = RW_ALL_RANKS;
        pairs[i].judgement = judge_all_ranks(&court, &court.entries[i]);
    }
    uint32_t ranks = runs[0]->ranks;
    for (uint32_t rank = 0;
         ranks > 1 && ranks == runs[1]->ranks && ranks <= MAX_SINGLE_RANKS && rank < ranks;
         rank++) {
        convene(&court, pairs, (int32_t)rank, enough);
        judge_one_rank(&court, (int32_t)rank);
    }
    free(court.entries);
    free(court.scratch);
}
