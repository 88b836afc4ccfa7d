#include "pauses.h"

#include "stats.h"

#include <math.h>
#include <string.h>

/* Of the time: half of the least excess that is `medium`. */
#define MIN_EXCESS 0.015

/* A rank must pause this many times as often as the average peer. */
#define STANDS_OUT 4.0

/* Collections that strike ranks at random now and then favour one. This is how likely that may be
 * in one window, and less the more windows a run has had. */
#define MAX_CHANCE 1e-3
#define MAX_CHANCE_OF_ANY 1e-5 /* for pauses of no known kind, which all noise has */

/* The gaps between even pauses differ by a slice, or by this share. It is also about how likely one
 * more such gap is by chance. */
#define EVEN 0.25

/* It takes this many slices in which the pause is this share of the slice. */
#define FEWEST_PAUSES 4
#define FEWEST_RUNS 3
#define LONG_PAUSE 0.1

/* In those slices the pauses must be this share of the extra work and no more than its inverse, and
 * peers must wait for this share of them. */
#define EXPLAINS 0.5
#define FELT 0.33

/* Of the slice: a pause in work on a core must be longer than a slow spell of the core. */
#define LONG_CPU_PAUSE 0.33

/* Off the CPU, a pause of no known kind is long from this share. It must be this many deviations.
 */
#define SHORT_PAUSE 0.025
#define MIDDLING_PAUSE 0.075
#define PAUSE_SCORE 6.0

/* What rank 0 does in fewer steps than one of so many is a chore, such as a checkpoint. */
#define CHORE_ONE_IN 3.5

/* Slices in a row are one event, which counts for at most this many. */
#define MAX_RUN_WEIGHT 3

/* What counts as a pause. */
struct rule {
    enum rw_measure measure;
    double least; /* of the slice */
    bool chores[RW_WINDOW_SLICES];
};

/* One member's long pauses. */
struct pauses {
    struct rw_stretch stretch;
    double max_chance;
    size_t count;
    size_t runs;      /* of slices in a row */
    size_t last_run;  /* its first slice */
    size_t least_gap; /* in slices */
    size_t most_gap;
    double paused_ns;
    double worked_ns;
    double waited_ns;
};

static bool is_pause(struct rw_peers *peers, const struct rule *rule, size_t member, size_t slice)
{
    double pause_ns = rw_peers_lead_ns(peers, rule->measure, member, slice);
    if (rule->measure == RW_WORK)
        pause_ns -= rw_peers_own(peers, RW_POLLING, member, slice) +
                    rw_peers_own(peers, RW_AS_ROOT, member, slice);
    return !rule->chores[slice] && pause_ns >= rule->least * rw_slice_ns(&peers->slices[slice]);
}

static struct pauses long_pauses(struct rw_peers *peers, const struct rule *rule, size_t member)
{
    struct pauses pauses = {.least_gap = RW_WINDOW_SLICES,
                            .max_chance =
                                rule->measure == RW_WORK ? MAX_CHANCE_OF_ANY : MAX_CHANCE};
    for (size_t slice = 0; slice < peers->slice_count; slice++) {
        if (!is_pause(peers, rule, member, slice))
            continue;
        bool goes_on = rule->measure == RW_WORK && pauses.runs && pauses.stretch.end == slice;
        if (!goes_on && pauses.runs++ == 0) {
            pauses.stretch.first = slice;
        } else if (!goes_on) {
            pauses.least_gap =
                rw_min((int64_t)(slice - pauses.last_run), (int64_t)pauses.least_gap);
            pauses.most_gap = rw_max((int64_t)(slice - pauses.last_run), (int64_t)pauses.most_gap);
        }
        pauses.last_run = goes_on ? pauses.last_run : slice;
        pauses.count += slice - pauses.last_run < MAX_RUN_WEIGHT;
        pauses.stretch.end = slice + 1;
        pauses.paused_ns += rw_peers_lead_ns(peers, rule->measure, member, slice);
        pauses.worked_ns += rw_peers_lead_ns(peers, RW_WORK, member, slice);
        pauses.waited_ns -= rw_peers_lead_ns(peers, RW_IDLE, member, slice);
    }
    return pauses;
}

static bool is_even(const struct pauses *pauses)
{
    return (double)pauses->most_gap - (double)pauses->least_gap <=
           fmax(1, EVEN * (double)pauses->least_gap);
}

/* A bound on the chance that any of the members gets these pauses, of `all` that fall at random. */
static double chance_of(const struct pauses *pauses, size_t all, size_t members)
{
    double share = 1 / (double)members, own = (double)pauses->count, rest = (double)all - own;
    double chance = (double)members * pow(1 - share, rest);
    for (size_t i = 1; i <= pauses->count; i++)
        chance *= share * (rest + (double)i) / (double)i;
    chance /= 1 - rest * share / ((own + 1) * (1 - share)); /* for the still larger counts */
    return is_even(pauses) ? chance * pow(EVEN, (double)pauses->runs - 2) : chance;
}

static bool holds_up(const struct rw_peers *peers, const struct pauses *pauses, size_t all)
{
    double usual = (double)(all - pauses->count) / (double)(peers->count - 1);
    double windows = 1 + (double)peers->slices->number / RW_WINDOW_SLICES;
    return pauses->count >= FEWEST_PAUSES && pauses->runs >= FEWEST_RUNS &&
           (double)pauses->count >= STANDS_OUT * usual &&
           chance_of(pauses, all, peers->count) * windows <= pauses->max_chance &&
           pauses->paused_ns >= EXPLAINS * pauses->worked_ns &&
           pauses->worked_ns >= EXPLAINS * pauses->paused_ns &&
           pauses->waited_ns >= FELT * pauses->paused_ns;
}

/* `all` counts the long pauses of all members. */
static struct rw_stretch find_stretch(const struct rw_peers *peers, const struct pauses *pauses,
                                      size_t all)
{
    if (!holds_up(peers, pauses, all))
        return (struct rw_stretch){0, 0};
    /* The steps after the last pause belong to it, as those after the others do. */
    struct rw_stretch stretch = pauses->stretch;
    stretch.end = rw_min(
        (int64_t)peers->slice_count,
        (int64_t)(pauses->last_run + (pauses->last_run - stretch.first) / (pauses->runs - 1)));
    stretch.end = rw_max((int64_t)stretch.end, (int64_t)pauses->stretch.end);
    return stretch;
}

/* Returns how many of them still count as the noise that others must stand out from. */
static size_t spare_chores(struct rw_peers *peers, struct rule *rule)
{
    if (peers->members[0].rank != 0)
        return 0;
    struct pauses pauses = long_pauses(peers, rule, 0);
    if (pauses.count >= 2 * pauses.runs ||
        (pauses.runs > 1 && CHORE_ONE_IN * (double)(pauses.runs - 1) >
                                (double)(pauses.last_run - pauses.stretch.first)))
        return 0;
    for (size_t slice = 0; slice < peers->slice_count; slice++)
        rule->chores[slice] = is_pause(peers, rule, 0, slice);
    return is_even(&pauses) ? 0 : pauses.count;
}

/* The deviation of the members' leads, as a share of the slice. It is by their lowest quarter, as a
 * fault can be in most of them. */
static double noise_of(struct rw_peers *peers)
{
    double *leads = rw_calloc(peers->count * peers->slice_count, sizeof(*leads));
    size_t known = 0;
    for (size_t member = 0; member < peers->count; member++) {
        for (size_t slice = 0; slice < peers->slice_count; slice++) {
            leads[known] = fabs(rw_peers_lead_ns(peers, RW_WORK, member, slice)) /
                           rw_slice_ns(&peers->slices[slice]);
            known += !isnan(leads[known]);
        }
    }
    double noise = known ? rw_select(leads, known, known / 4) / 0.319 : NAN;
    free(leads);
    return noise;
}

/* Fills the stretches that are still empty. */
static void apply_rule(struct rw_peers *peers, struct rule rule, struct rw_stretch *stretches)
{
    size_t all = rule.measure == RW_WORK ? spare_chores(peers, &rule) : 0;
    struct pauses *pauses = rw_calloc(peers->count, sizeof(*pauses));
    for (size_t member = 0; member < peers->count; member++) {
        pauses[member] = long_pauses(peers, &rule, member);
        all += pauses[member].count;
    }
    double length_ns = rw_peers_length_ns(peers);
    for (size_t member = 0; member < peers->count; member++)
        if (!stretches[member].end && pauses[member].paused_ns >= MIN_EXCESS * length_ns)
            stretches[member] = find_stretch(peers, &pauses[member], all);
    free(pauses);
}

void rw_find_pauses(struct rw_peers *peers, enum rw_measure measure, bool on_cpu,
                    struct rw_stretch *stretches)
{
    memset(stretches, 0, peers->count * sizeof(*stretches));
    double least = measure == RW_WORK
                       ? fmax(on_cpu ? LONG_CPU_PAUSE : SHORT_PAUSE, PAUSE_SCORE * noise_of(peers))
                       : LONG_PAUSE;
    apply_rule(peers, (struct rule){measure, least, {false}}, stretches);
    /* The peers' short pauses must not hide one rank's long ones. */
    if (least < MIDDLING_PAUSE)
        apply_rule(peers, (struct rule){measure, MIDDLING_PAUSE, {false}}, stretches);
}
