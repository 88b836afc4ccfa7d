#include "judge.h"

#include "stats.h"

#include <math.h>
#include <string.h>

/* Standard errors, as RW_SURE. There are that many more chances to be wrong. */
#define SURE_OF_ONE_RANK 6.0

/* Where its memory lands makes a part differ from run to run, however steady it is in each. */
#define LEAST_SCATTER 0.015

/* One rank has nothing to even that out, and a phase is timed in other steps than the layers. */
#define WIDER_SCATTER 0.025

/* Times the cores' difference in speed, which the layers cannot show for those other steps. */
#define PHASES_FOLLOW 1.3

/* A miss of the caches or a timer's slack is this long, whatever the part's size. */
#define HOST_GRAIN_NS 3000.0
#define DEVICE_GRAIN_NS 500.0
#define TRAFFIC_GRAIN_NS 50000.0

/* On crowded cores a region this long is always interrupted, and a far shorter one seldom.
 * One that is no more than 15% shorter than another is interrupted as much. */
#define TIME_SLICE_NS 4e6
#define ALIKE 0.15
#define FEWEST_ALIKE 3

/* Which cores the ranks land on changes a host's transfers by this much. */
#define HOST_TRAFFIC_LEEWAY 0.4

/* With fewer samples, a part is taken to vary as much as the typical one. */
#define FEW_SAMPLES 8

/* This many other parts show how far parts scatter. From the second number on, a part and its
 * relatives hardly move the figures. */
#define TELLING_WITNESSES 30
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
    double spread; /* of their changes around that */
    double error;  /* the typical one of theirs */
};

struct court {
    struct entry *entries;
    size_t count;
    struct rw_leeway leeway;
    struct rw_run *const *runs;
    int32_t rank;
    bool of_best;
    double *scratch;
    struct witnesses all[SORTS];
};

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
    heard.spread = rw_spread(changes, heard.count, heard.common);
    heard.error = rw_median(errors, heard.count);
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

/* Interruptions scatter a region's times, or else add whole time slices to one that computes. */
static bool ran_undisturbed(const struct court *court, const struct entry *entry, bool slower)
{
    struct rw_estimate best = entry->levels[slower].best;
    const struct rw_time_use *use = &court->runs[slower]->use;
    double ns = exp(best.middle), excess_ns = ns - exp(entry->levels[!slower].best.middle);
    bool sleeps = ns * use->steps * use->sampled_ns > use->running_ns * use->all_ns;
    return court->of_best && best.spread * ns < TIME_SLICE_NS / 16 &&
           (sleeps || excess_ns < TIME_SLICE_NS / 3);
}

/* How much of a change can come from losing the core, which happens to long regions and spares
 * short ones. Where there are others as long, they show it. */
static double interruptions(const struct court *court, const struct entry *accused, double common,
                            double ns)
{
    bool slower = accused->change > common;
    if (ran_undisturbed(court, accused, slower))
        return 0;
    double exposure = fmin(1, pow(ns / (court->of_best ? TIME_SLICE_NS : TIME_SLICE_NS / 8), 2));
    bool plain = court->of_best && court->rank == RW_ALL_RANKS;
    double most = exposure * (plain ? 1 : RW_CROWDING) * rw_stretch_of(court->runs[slower]);
    size_t alike = 0;
    double furthest = 0;
    for (size_t i = 0; plain && most > LEAST_SCATTER && i < court->count; i++) {
        const struct entry *other = &court->entries[i];
        if (other->levels[0].best.middle > accused->levels[0].best.middle - ALIKE &&
            is_witness(other, accused->sort, accused)) {
            alike++;
            furthest = fmax(furthest, slower ? other->change - common : common - other->change);
        }
    }
    return alike >= FEWEST_ALIKE ? fmin(most, RW_CROWDING * furthest) : most;
}

static double least_scatter(const struct court *court, const struct entry *entry)
{
    const struct rw_run_part *part = entry->pair->parts[0];
    double cores = entry->sort % 2 ? 0 : PHASES_FOLLOW * rw_cores_apart(court->runs);
    if (part->erratic)
        return fmax(RW_CPU_LEEWAY, cores) / RW_SURE;
    if (strcmp(part->kind, "phase") == 0)
        return fmax(WIDER_SCATTER, cores / RW_SURE);
    return court->rank != RW_ALL_RANKS ? WIDER_SCATTER : LEAST_SCATTER;
}

static double beyond(double deviation, double part)
{
    return sqrt(fmax(0, deviation * deviation - part * part));
}

/* Enough witnesses show the whole noise of a typical part: that within runs, and that between. */
static double deviation(const struct court *court, const struct entry *entry,
                        struct witnesses heard)
{
    double least = least_scatter(court, entry);
    if (heard.count >= TELLING_WITNESSES)
        return hypot(fmax(least, heard.spread), beyond(entry->error, heard.error));
    return hypot(fmax(least, beyond(heard.spread, heard.error)), entry->error);
}

static struct rw_judgement judge_entry(const struct court *court, const struct entry *entry)
{
    struct witnesses heard = court->all[entry->sort].count < MANY_WITNESSES
                                 ? hear(court, entry->sort, entry)
                                 : court->all[entry->sort];
    bool host = entry->pair->parts[0]->family == RW_FAMILY_HOST, steady = entry->sort % 2;
    const struct rw_level *levels = entry->levels;
    struct rw_judgement judgement = {
        .before = (court->of_best ? levels[0].best : levels[0].raw).middle,
        .after = (court->of_best ? levels[1].best : levels[1].raw).middle,
        .change = entry->change - heard.common,
        .of_best = court->of_best};
    double least_ns = exp(fmin(judgement.before, judgement.after));
    struct rw_leeway leeway = {host && !steady ? court->leeway.machine : RW_PACED_LEEWAY,
                               host ? court->leeway.crowding : 0, 0};
    judgement.noise = hypot((court->rank == RW_ALL_RANKS ? RW_SURE : SURE_OF_ONE_RANK) *
                                deviation(court, entry, heard),
                            log1p((host ? HOST_GRAIN_NS : DEVICE_GRAIN_NS) / least_ns) +
                                (heard.count ? RW_UNEVEN * fabs(heard.common) : leeway.machine) +
                                (host ? interruptions(court, entry, heard.common, least_ns) : 0));

    /* The others may be the ones that changed. Then it must have changed by the clock too. */
    if (fabs(judgement.change) > judgement.noise &&
        (heard.count < RW_FEWEST_WITNESSES || has_company(court, entry, heard) ||
         fabs(heard.common) > fmax(RW_CPU_LEEWAY, rw_leeway_for(leeway, heard.common))))
        judgement.change = nearer_zero(judgement.change, entry->change);
    judgement.common = entry->change - judgement.change;
    return rw_decide(judgement);
}

static struct rw_judgement judge_traffic(const struct entry *entry, struct rw_leeway leeway)
{
    bool device = entry->pair->parts[0]->on_device && entry->pair->parts[1]->on_device;
    double least_ns = exp(fmin(entry->levels[0].raw.middle, entry->levels[1].raw.middle));
    leeway.machine = (device ? 2 * RW_PACED_LEEWAY : leeway.machine + HOST_TRAFFIC_LEEWAY) +
                     log1p(TRAFFIC_GRAIN_NS / least_ns);
    leeway.crowding *= device ? 0 : RW_CROWDING;
    return rw_judge_whole(entry->levels, true, leeway);
}

/* A region that sleeps, or waits for a device, does not follow the machine as the others do. */
static bool is_steady(const struct rw_level levels[2])
{
    return levels[0].count >= FEW_SAMPLES && levels[1].count >= FEW_SAMPLES &&
           levels[0].raw.spread + levels[1].raw.spread <
               STEADIER * (levels[0].even.spread + levels[1].even.spread);
}

static struct rw_estimate estimate_in(const struct entry *entry, int run, bool of_best)
{
    const struct rw_level *level = &entry->levels[run];
    return of_best ? level->best : entry->sort % 2 ? level->raw : level->even;
}

static struct entry enter(struct rw_pair *pair, int32_t rank, bool enough)
{
    struct entry entry = {.pair = pair, .sort = NO_SORT};
    for (int i = 0; i < 2; i++)
        if (pair->parts[i])
            entry.levels[i] = rw_level_of(&pair->parts[i]->samples, rank);
    size_t fewest = rank == RW_ALL_RANKS ? RW_FEWEST_SAMPLES : FEW_SAMPLES;
    if (enough && pair->parts[0] && entry.levels[0].count >= fewest &&
        entry.levels[1].count >= fewest)
        entry.sort = 2 * (int)pair->parts[0]->family + is_steady(entry.levels);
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

static void convene(struct court *court, bool of_best)
{
    court->of_best = of_best;
    for (struct entry *entry = court->entries; entry < court->entries + court->count; entry++) {
        if (entry->sort == NO_SORT)
            continue;
        struct rw_estimate before = estimate_in(entry, 0, of_best);
        struct rw_estimate after = estimate_in(entry, 1, of_best);
        entry->change = after.middle - before.middle;
        entry->error = hypot(rw_error_of(before, entry->levels[0].count),
                             rw_error_of(after, entry->levels[1].count));
    }
    for (int sort = 0; sort < SORTS; sort++) {
        raise_small_errors(court, sort);
        court->all[sort] = hear(court, sort, NULL);
    }
}

static struct rw_judgement judge_alone(const struct entry *entry, struct rw_leeway leeway)
{
    const struct rw_level *levels = entry->levels;
    if (entry->sort >= SORTS)
        return judge_traffic(entry, leeway);
    struct rw_judgement judgement = rw_judge_whole(levels, false, leeway);
    if (!levels[0].count || !levels[1].count)
        judgement.outcome = levels[0].count ? RW_REMOVED : RW_ADDED;
    return judgement;
}

/* A change on all ranks counts for more than one on a single rank, and that for more than none. */
static bool says_more(const struct rw_judgement *found, int32_t rank, const struct rw_pair *pair)
{
    const struct rw_judgement *kept = &pair->judgement;
    if (rank != RW_ALL_RANKS &&
        (found->outcome != RW_SLOWER || (kept->outcome != RW_SAME && pair->rank == RW_ALL_RANKS)))
        return false;
    if (kept->outcome == RW_UNJUDGED || (found->outcome == RW_SAME && kept->outcome == RW_SAME))
        return !(kept->noise <= found->noise);
    return fabs(found->change) / found->noise > fabs(kept->change) / kept->noise;
}

/* Other programs only ever slow a part down, so its best times are the surest on a busy machine.
 * Its median also shows a change that spares some steps. */
static void judge_both_ways(struct court *court, int32_t rank)
{
    court->rank = rank;
    for (int of_best = 0; of_best < 2; of_best++) {
        convene(court, of_best);
        for (struct entry *entry = court->entries; entry < court->entries + court->count; entry++) {
            size_t fewest = of_best ? FEW_SAMPLES : 0;
            if (entry->sort == NO_SORT || entry->sort >= SORTS || entry->levels[0].count < fewest ||
                entry->levels[1].count < fewest)
                continue;
            struct rw_judgement judgement = judge_entry(court, entry);
            if (says_more(&judgement, rank, entry->pair)) {
                entry->pair->judgement = judgement;
                entry->pair->rank = rank;
            }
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
                          .runs = runs,
                          .leeway = leeway,
                          .scratch = rw_calloc(2 * count + 1, sizeof(double))};
    for (size_t i = 0; i < count; i++) {
        court.entries[i] = enter(&pairs[i], RW_ALL_RANKS, enough);
        pairs[i].rank = RW_ALL_RANKS;
        pairs[i].judgement = judge_alone(&court.entries[i], leeway);
    }
    judge_both_ways(&court, RW_ALL_RANKS);

    /* A part that is slower on one rank alone hardly moves the figures of all. */
    int32_t ranks = runs[0]->ranks == runs[1]->ranks ? (int32_t)runs[0]->ranks : 0;
    for (int32_t rank = 0; ranks > 1 && ranks <= MAX_SINGLE_RANKS && rank < ranks; rank++) {
        for (size_t i = 0; i < count; i++)
            court.entries[i] = enter(&pairs[i], rank, enough);
        judge_both_ways(&court, rank);
    }
    free(court.entries);
    free(court.scratch);
}
