/* Grades each host's figures and tasks by the trials so far.
 *
 * A host's figure is its best reading, as noise and bad partners only make readings worse. It is
 * suspect if that is well below its like's or its own past. It is guilty once several readings were
 * each that far below those of sound hosts in the same round, and most of its like are faster. */
#include "state.h"
#include "stats.h"

#include <math.h>
#include <string.h>

#define LEAST_PARTNERS 2
#define LEAST_FAILURES 2

/* A wrong result need not come each time, so it is looked for in this many rounds. */
#define TRIES_FOR_BROKEN 4

/* Within one machine, TCP at this rate and above only shows which cores the two ends got. */
#define COPYING_GB_S 1.0

typedef RW_VECTOR(double) numbers;

struct entry {
    struct rw_swept *host;
    uint64_t group;
};

enum rw_grade rw_task_grade(const struct rw_swept *host, enum rw_task task)
{
    const struct rw_fitness *fitness = &host->fitness[task];
    enum rw_grade worst = fitness->grade >= RW_SUSPECT ? fitness->grade : RW_UNMEASURED;
    for (int measure = 0; measure < RW_MEASURE_COUNT; measure++)
        if (rw_measure_rules[measure].task == task && host->ratings[measure].grade > worst)
            worst = host->ratings[measure].grade;
    return worst;
}

static void count_failures(struct rw_swept *host, enum rw_task task, bool ended)
{
    const struct rw_task_rule *rule = &rw_task_rules[task];
    struct rw_fitness *fitness = &host->fitness[task];
    *fitness = (struct rw_fitness){RW_UNMEASURED};
    uint32_t worked = 0, in_a_row = 0, broken = 0, round = UINT32_MAX;
    enum rw_outcome worst = RW_OUTCOME_DONE;
    RW_EACH_TRIAL (host, task, trial) {
        fitness->tries += trial->round != round;
        round = trial->round;
        worked += trial->outcome == RW_OUTCOME_DONE;
        broken += trial->outcome == RW_OUTCOME_BROKEN;
        in_a_row = rw_has_failed(trial) ? in_a_row + 1 : 0;
        fitness->failures += rw_has_failed(trial);
        if (rw_has_failed(trial) && trial->outcome >= worst) {
            worst = trial->outcome;
            fitness->worst = (size_t)(trial - host->trials.items);
        }
    }
    /* A hang has lasted for seconds already, if there is no time to see it again. */
    bool confirmed = in_a_row >= LEAST_FAILURES ||
                     (in_a_row && (!rule->strikes || (ended && worst == RW_OUTCOME_STUCK)));
    if (rule->paired)
        fitness->grade = worked ? RW_SOUND : fitness->failures ? RW_SUSPECT : RW_UNMEASURED;
    else if (broken >= LEAST_FAILURES)
        fitness->grade = RW_GUILTY;
    else if (confirmed && !(broken && fitness->tries < TRIES_FOR_BROKEN && !ended))
        fitness->grade = RW_ALONE;
    else if (in_a_row || (broken && fitness->tries < TRIES_FOR_BROKEN))
        fitness->grade = RW_SUSPECT;
    else if (worked)
        fitness->grade = RW_SOUND;
}

static bool fails_with_sound_partners(const struct rw_swept *host, enum rw_task task)
{
    const struct rw_swept *first = NULL;
    RW_EACH_TRIAL (host, task, trial) {
        if (!rw_has_failed(trial) || trial->partner->fitness[task].grade != RW_SOUND)
            continue;
        if (first && first != trial->partner)
            return true;
        first = trial->partner;
    }
    return false;
}

/* What fails on most hosts is a fault of the setup. So is a hang on all, as on a shared disk. */
static void assess_fitness(struct rw_sweep *sweep, enum rw_task task)
{
    size_t working = 0, failing = 0;
    RW_EACH_HOST (sweep, host) {
        count_failures(host, task, sweep->ended);
        working += host->fitness[task].grade == RW_SOUND;
        failing += host->fitness[task].grade == RW_ALONE;
    }
    RW_EACH_HOST (sweep, host) {
        struct rw_fitness *fitness = &host->fitness[task];
        if (fitness->grade == RW_ALONE &&
            (host->trials.items[fitness->worst].outcome == RW_OUTCOME_STUCK
                 ? working || sweep->hosts.count == 1
                 : working > failing))
            fitness->grade = RW_GUILTY;
        if (fitness->grade == RW_SUSPECT && rw_task_rules[task].paired &&
            fails_with_sound_partners(host, task))
            fitness->grade = RW_GUILTY;
    }
}

static void find_best(struct rw_swept *host, enum rw_measure measure)
{
    struct rw_rating *rating = &host->ratings[measure];
    *rating = (struct rw_rating){.own_past = rating->own_past};
    RW_EACH_TRIAL (host, rw_measure_rules[measure].task, trial) {
        rating->readings += !isnan(trial->merits[measure]);
        if (trial->merits[measure] > rating->best)
            rating->best_disturbed = trial->disturbed;
        rating->best = fmax(rating->best, trial->merits[measure]);
    }
}

/* Hosts are built with 1, 2, 4 or 8 GPUs: one with 7 is like those with 8, and one with 4 is not.
 */
static uint64_t group_of(const struct rw_swept *host, enum rw_measure measure)
{
    uint64_t group = rw_mix_text(0, host->like[rw_measure_rules[measure].task]);
    if (measure != RW_MEASURE_GPU_COUNT)
        return group;
    return rw_mix_text(rw_mix(group, (uint64_t)ceil(log2(host->ratings[measure].best))),
                       host->hello->processor);
}

static int by_group(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return (a->group > b->group) - (a->group < b->group);
}

/* What has slowed most hosts alike is no fault of any. */
static void weigh_past(struct rw_sweep *sweep, enum rw_measure measure, numbers *shares)
{
    shares->count = 0;
    RW_EACH_HOST (sweep, host) {
        const struct rw_rating *rating = &host->ratings[measure];
        if (rating->readings && rating->own_past)
            RW_PUSH(*shares, rating->best / rating->own_past);
    }
    double kept = shares->count >= RW_LEAST_LIKE ? rw_median(shares->items, shares->count) : 0;
    sweep->all_kept[measure] = kept;
    RW_EACH_HOST (sweep, host)
        host->ratings[measure].past = host->ratings[measure].own_past * (kept ? fmin(1, kept) : 1);
}

/* With no like host, a host's GPUs have each other. */
static double typical_own_gpu(const struct rw_swept *host)
{
    double rates[RW_MAX_PROBED_GPUS];
    size_t count = 0;
    for (size_t i = 0; i < host->gpus.count; i++)
        if (host->gpus.items[i]->tflop_per_s > 0 &&
            strcmp(host->gpus.items[i]->model, host->gpus.items[0]->model) == 0)
            rates[count++] = host->gpus.items[i]->tflop_per_s;
    return count >= RW_LEAST_LIKE ? rw_select(rates, count, count / 2) : 0;
}

static void compare(const struct entry *group, size_t count, enum rw_measure measure,
                    numbers *bests)
{
    bests->count = 0;
    for (size_t i = 0; i < count; i++)
        RW_PUSH(*bests, group[i].host->ratings[measure].best);
    double upper = rw_select(bests->items, count, (3 * count - 1) / 4);
    struct rw_middle middle = rw_find_middle(bests->items, count);
    for (size_t i = 0; i < count; i++) {
        struct rw_rating *rating = &group[i].host->ratings[measure];
        rating->peers = (uint32_t)count - 1;
        rating->upper = upper;
        if (count >= RW_LEAST_LIKE)
            rating->like = rating->best <= middle.low ? middle.middle : middle.low;
        if (count < RW_LEAST_LIKE && measure == RW_MEASURE_GPU_PRODUCT) {
            rating->like = typical_own_gpu(group[i].host);
            rating->upper = fmax(upper, rating->like);
            rating->peers = rating->like ? 0 : rating->peers;
        }
        if (count >= RW_LEAST_LIKE && rw_is_fickle(measure))
            rating->past = fmin(rating->past, upper);
        const struct rw_measure_rule *rule = &rw_measure_rules[measure];
        double expected = fmax(rating->upper, rating->past);
        if (rating->best < rule->slow * expected)
            rating->grade = rating->best_disturbed && rating->best >= rule->slow_if_busy * expected
                                ? RW_NOISY
                                : RW_SUSPECT;
        else
            rating->grade =
                count >= RW_LEAST_LIKE || rating->like || rating->past ? RW_SOUND : RW_ALONE;
    }
}

/* The figure of the partner's that limits this one. */
static const struct rw_rating *counterpart(const struct rw_swept *partner, enum rw_measure measure)
{
    return &partner->ratings[measure == RW_MEASURE_SEND      ? RW_MEASURE_RECEIVE
                             : measure == RW_MEASURE_RECEIVE ? RW_MEASURE_SEND
                                                             : measure];
}

/* The median reading of the group's sound hosts in each round, or 0. */
static void find_controls(const struct entry *group, size_t count, enum rw_measure measure,
                          double controls[RW_MAX_ROUNDS + 1])
{
    enum rw_task task = rw_measure_rules[measure].task;
    numbers readings[RW_MAX_ROUNDS + 1] = {{0}};
    for (size_t i = 0; i < count; i++) {
        if (group[i].host->ratings[measure].grade >= RW_SUSPECT)
            continue;
        RW_EACH_TRIAL (group[i].host, task, trial)
            if (!isnan(trial->merits[measure]) &&
                (!trial->partner || counterpart(trial->partner, measure)->grade < RW_SUSPECT))
                RW_PUSH(readings[trial->round], trial->merits[measure]);
    }
    for (int round = 0; round <= RW_MAX_ROUNDS; round++) {
        numbers *own = &readings[round];
        controls[round] = own->count ? rw_median(own->items, own->count) : 0;
        free(own->items);
    }
}

static bool is_set_by_cores(const struct rw_swept *host, const struct rw_swept *partner,
                            enum rw_measure measure, double merit)
{
    return partner && partner->machine == host->machine && merit >= COPYING_GB_S &&
           (measure == RW_MEASURE_SEND || measure == RW_MEASURE_RECEIVE);
}

static void try_suspect(struct rw_swept *host, enum rw_measure measure, const double *controls)
{
    const struct rw_measure_rule *rule = &rw_measure_rules[measure];
    const struct rw_task_rule *task = &rw_task_rules[rule->task];
    struct rw_rating *rating = &host->ratings[measure];
    int like_strikes = 0, past_strikes = 0;
    const struct rw_swept *partners[2 * RW_MAX_TRIES] = {NULL};
    RW_EACH_TRIAL (host, rule->task, trial) {
        double merit = trial->merits[measure], control = controls[trial->round];
        if (is_set_by_cores(host, trial->partner, measure, merit))
            continue;
        double slow = trial->disturbed ? rule->slow_if_busy : rule->slow;
        double past = trial->disturbed && rw_is_fickle(measure) ? 0 : rating->past;
        rating->lows += merit < slow * fmax(control ? control : rating->upper, past);
        const struct rw_swept *partner = trial->partner;
        /* A partner is a witness only if it has done far better with another. */
        if (isnan(merit) || (partner && (group_of(partner, measure) != group_of(host, measure) ||
                                         merit >= slow * counterpart(partner, measure)->best)))
            continue;
        like_strikes += merit < slow * (rating->peers ? control : rating->like);
        past_strikes += merit < slow * past;
        bool met = !partner || rating->partners == RW_COUNT_OF(partners);
        for (uint32_t i = 0; i < rating->partners; i++)
            met |= partners[i] == partner;
        if (!met)
            partners[rating->partners++] = partner;
    }
    rating->struck = like_strikes || past_strikes;
    bool by_like = rating->best < rule->slow * rating->like && like_strikes >= task->strikes;
    rating->by_past = rating->best < rule->slow * rating->past && past_strikes >= task->strikes;
    if ((by_like || rating->by_past) && (!task->paired || rating->partners >= LEAST_PARTNERS))
        rating->grade = RW_GUILTY;
}

static void try_group(const struct entry *group, size_t count, enum rw_measure measure)
{
    double controls[RW_MAX_ROUNDS + 1];
    for (size_t i = 0, suspects = 0; i < count; i++) {
        if (group[i].host->ratings[measure].grade < RW_NOISY)
            continue;
        if (!suspects++)
            find_controls(group, count, measure, controls);
        try_suspect(group[i].host, measure, controls);
    }
}

/* A pair's trial needs the partner's grades in all figures, so all are compared first. */
static void assess_measure(struct rw_sweep *sweep, enum rw_measure measure, bool trying)
{
    RW_VECTOR(struct entry) entries = {0};
    numbers scratch = {0};
    RW_EACH_HOST (sweep, host) {
        if (!trying)
            find_best(host, measure);
        if (host->ratings[measure].readings)
            RW_PUSH(entries, (struct entry){host, group_of(host, measure)});
    }
    if (!trying)
        weigh_past(sweep, measure, &scratch);
    if (entries.count)
        qsort(entries.items, entries.count, sizeof(struct entry), by_group);
    for (size_t first = 0, end = 0; first < entries.count; first = end) {
        while (end < entries.count && entries.items[end].group == entries.items[first].group)
            end++;
        if (trying)
            try_group(entries.items + first, end - first, measure);
        else
            compare(entries.items + first, end - first, measure, &scratch);
    }
    free(scratch.items);
    free(entries.items);
}

void rw_assess(struct rw_sweep *sweep)
{
    for (int task = 0; task < RW_TASK_COUNT; task++)
        assess_fitness(sweep, task);
    for (int trying = 0; trying < 2; trying++)
        for (int measure = 0; measure < RW_MEASURE_COUNT; measure++)
            assess_measure(sweep, measure, trying);
}
