#include "imbalance.h"

#include "core_speed.h"
#include "stats.h"

#include <math.h>

#define FIRST_LOOK 12
#define LOOK_EVERY 36
#define FEWEST_SLICES 10

/* All jobs have some noise, which costs the more the more ranks they have, and is no finding. The
 * second of each pair is for work on a host's cores, whose speed varies by itself. */

/* Of the other stages' mean work. */
static const double long_stage[] = {0.035, 0.2};

/* The deviation of a rank's work from step to step, against its peers', as a share of the work. */
static const double varying[] = {0.115, 0.22};

/* Between the lasting work of the busiest ranks and that of the lowest quarter. */
static const double unequal[] = {0.1, 0.6};

/* Of a slice, and all pauses together of the time. */
static const double long_pause[] = {0.1, 0.33};
static const double paused[] = {0.029, 0.1};

/* Of the step: the shares above are of no less work than this. */
#define LEAST_WORK 0.25

#define FEWEST_PAUSES 6
#define FEWEST_MOVES 4

/* Of the pauses, on any one rank; of two ranks, the second figure. */
#define ONE_RANK 0.6
#define ONE_OF_TWO 0.8

/* The same for the cost of work that varies. */
#define LEADS_ALL 0.75
#define LEADS_ONE 0.9

/* Pauses are a thing apart from the noise: few excesses are between an eighth and a half of their
 * size. The tail of a noise has more there than beyond. */
#define NOISE_BELOW 8
#define IN_BETWEEN 0.5

/* Of the slices, in which the work without pauses is that near to its median. */
#define STEADY 0.7

/* Ranks that take turns on a core are this far apart, so in a shorter slice they do different parts
 * of their work. */
#define TURNS_NS 12e6

/* Times the usual wait for a core and that logarithm. Exponential waits have 1 in the mean. */
#define LONGEST_WAIT 1.5

#define STAGE_SCORE 5.0

/* The ranks of one role that are no stragglers. */
struct role {
    struct rw_peers peers;
    enum rw_measure measure; /* of work */
    bool on_cpu;
};

struct look {
    struct rw_imbalance *state;
    const struct rw_slice *slices;
    size_t slice_count;
    double slice_ns; /* the median */
    bool early;      /* the run is too short for a core's speed to have lasted */
    struct finding {
        double cost_ns; /* of the role that has the most */
        double costs_ns[RW_WINDOW_SLICES];
        double sums[RW_WINDOW_SLICES][RW_EPISODE_SUMS];
    } found[RW_IMBALANCE_KINDS], trial;
    double *values; /* room for all ranks in all slices */
};

/* Less what may be waiting, and a root's duty. */
static double work_ns(const struct role *role, size_t member, size_t slice)
{
    const struct rw_peers *peers = &role->peers;
    double ns = rw_peers_own(peers, role->measure, member, slice) -
                rw_peers_own(peers, RW_AS_ROOT, member, slice);
    return role->measure == RW_WORK ? ns - rw_peers_own(peers, RW_POLLING, member, slice) : ns;
}

/* The members' known work in the slice goes to `values`. Returns their number. */
static size_t gather(const struct role *role, size_t slice, double *values)
{
    size_t known = 0;
    for (size_t member = 0; member < role->peers.count; member++) {
        values[known] = work_ns(role, member, slice);
        known += !isnan(values[known]);
    }
    return known;
}

static double lower_median(double *values, size_t count)
{
    return count ? rw_select(values, count, (count - 1) / 2) : NAN;
}

static double typical_slice_ns(const struct look *look)
{
    double all_ns[RW_WINDOW_SLICES];
    for (size_t slice = 0; slice < look->slice_count; slice++)
        all_ns[slice] = rw_slice_ns(&look->slices[slice]);
    return rw_median(all_ns, look->slice_count);
}

static void note_slice(struct look *look, const struct role *role, size_t slice, double most_ns,
                       double usual_ns)
{
    double cost_ns = isnan(most_ns - usual_ns) ? 0 : most_ns - usual_ns;
    look->trial.cost_ns += look->trial.costs_ns[slice] = cost_ns;
    look->trial.sums[slice][RW_SUM_MOST_WORK] = cost_ns != 0 ? most_ns : 0;
    look->trial.sums[slice][RW_SUM_USUAL_WORK] = cost_ns != 0 ? usual_ns : 0;
    look->trial.sums[slice][RW_SUM_BY_CPU] =
        role->measure == RW_WORK ? 0 : rw_slice_ns(&look->slices[slice]);
}

/* Whether waiting for a core may be all that makes the trial's cost. It strikes ranks at random,
 * and the longest of their waits grows with the logarithm of their number. */
static bool may_be_preemption(const struct look *look, const struct role *role)
{
    double usual_ns =
        rw_typical_share(&role->peers, RW_WORK_QUEUED) * rw_peers_length_ns(&role->peers);
    return role->measure == RW_WORK &&
           LONGEST_WAIT * log((double)role->peers.count) * usual_ns >= look->trial.cost_ns;
}

/* Returns whether the trial is the worst of its kind so far. */
static bool accept(struct look *look, enum rw_imbalance_kind kind)
{
    if (look->trial.cost_ns <= look->found[kind].cost_ns)
        return false;
    look->found[kind] = look->trial;
    return true;
}

/* Each slice's longest work against the mean. */
static void note_spread(struct look *look, const struct role *role)
{
    look->trial = (struct finding){0};
    for (size_t slice = 0; slice < look->slice_count; slice++) {
        size_t known = gather(role, slice, look->values);
        double most_ns = NAN, sum_ns = 0;
        for (size_t i = 0; i < known; i++) {
            most_ns = fmax(most_ns, look->values[i]);
            sum_ns += look->values[i];
        }
        bool lone_pause = most_ns > RW_LONE_PAUSE * look->slice_ns;
        note_slice(look, role, slice, lone_pause ? NAN : most_ns, sum_ns / (double)known);
    }
}

struct pauses {
    size_t count;
    size_t in_between;
    size_t most_on_one;
    size_t moves; /* times that the first rank that paused was another */
};

static struct pauses count_pauses(struct look *look, const struct role *role,
                                  const double *floors_ns, double size_ns)
{
    struct pauses pauses = {0};
    size_t leaders[RW_WINDOW_SLICES] = {0}, last = SIZE_MAX;
    for (size_t member = 0; member < role->peers.count; member++) {
        size_t own = 0;
        for (size_t slice = 0; slice < look->slice_count; slice++) {
            double ns = work_ns(role, member, slice) - floors_ns[slice],
                   *sums = look->trial.sums[slice];
            pauses.in_between += ns >= size_ns / NOISE_BELOW && ns < size_ns / 2;
            if (!(ns >= size_ns / 2))
                continue;
            own++;
            /* Ranks that pause together, as for a checkpoint, are always the same first one. */
            leaders[slice] = sums[RW_SUM_PAUSES]++ > 0 ? leaders[slice] : member;
            sums[RW_SUM_PAUSED] += ns;
            sums[RW_SUM_PAUSED_COLLECTING] +=
                fmin(ns, rw_peers_own(&role->peers, RW_COLLECTOR, member, slice));
            sums[RW_SUM_PAUSED_LOADING] +=
                fmin(ns, rw_peers_own(&role->peers, RW_LOADER, member, slice));
            if (ns > look->trial.costs_ns[slice]) {
                look->trial.cost_ns -= look->trial.costs_ns[slice];
                note_slice(look, role, slice, floors_ns[slice] + ns, floors_ns[slice]);
            }
        }
        pauses.count += own;
        pauses.most_on_one = own > pauses.most_on_one ? own : pauses.most_on_one;
    }
    for (size_t slice = 0; slice < look->slice_count; slice++) {
        if (look->trial.sums[slice][RW_SUM_PAUSES] > 0) {
            pauses.moves += last != SIZE_MAX && leaders[slice] != last;
            last = leaders[slice];
        }
    }
    return pauses;
}

static bool test_pauses(struct look *look, const struct role *role)
{
    double floors_ns[RW_WINDOW_SLICES], tops_ns[RW_WINDOW_SLICES], steps_ns[RW_WINDOW_SLICES];
    size_t tops = 0, floors = 0, steady = 0;
    for (size_t slice = 0; slice < look->slice_count; slice++) {
        size_t known = gather(role, slice, look->values);
        floors_ns[slice] = lower_median(look->values, known);
        if (known < 2)
            continue;
        steps_ns[floors++] = floors_ns[slice] / (double)look->slices[slice].steps;
        tops_ns[tops] = rw_select(look->values, known, known - 1) - floors_ns[slice];
        tops += tops_ns[tops] >= long_pause[role->on_cpu] * rw_slice_ns(&look->slices[slice]);
    }
    if (tops < FEWEST_PAUSES)
        return false;
    double size_ns = rw_median(tops_ns, tops), usual_ns = rw_median(steps_ns, floors);
    for (size_t i = 0; i < floors; i++)
        steady += fabs(steps_ns[i] - usual_ns) < size_ns / NOISE_BELOW;

    look->trial = (struct finding){0};
    struct pauses pauses = count_pauses(look, role, floors_ns, size_ns);
    if ((double)steady < STEADY * (double)floors || pauses.moves < FEWEST_MOVES ||
        (double)pauses.in_between > IN_BETWEEN * (double)pauses.count ||
        (double)pauses.most_on_one >
            (role->peers.count == 2 ? ONE_OF_TWO : ONE_RANK) * (double)pauses.count ||
        look->trial.cost_ns < paused[role->on_cpu] * rw_peers_length_ns(&role->peers))
        return false;
    if (!may_be_preemption(look, role))
        accept(look, RW_ROTATING_PAUSE);
    return true;
}

/* The deviation of work, by its changes from one slice to the next against the member `distance`
 * before. Neither a slow drift nor a step that is longer on all ranks counts. With few values, it
 * is less than they suggest. */
static double variation_ns(struct look *look, const struct role *role, size_t distance)
{
    size_t known = 0;
    for (size_t member = distance; member < role->peers.count; member++) {
        for (size_t slice = 1; slice < look->slice_count; slice++) {
            double now_ns = work_ns(role, member, slice) - work_ns(role, member - distance, slice);
            double before_ns =
                work_ns(role, member, slice - 1) - work_ns(role, member - distance, slice - 1);
            look->values[known] = now_ns - before_ns;
            known += !isnan(look->values[known]);
        }
    }
    return known < FEWEST_SLICES - 1
               ? 0
               : rw_spread(look->values, known, 0) / 2 / (1 + 2.2 / sqrt((double)known));
}

/* Whether one member has the most work in the slices that make most of the trial's cost. Then it is
 * a straggler whose excess varies. */
static bool has_one_leader(const struct look *look, const struct role *role)
{
    double most_ns = 0;
    for (size_t member = 0; member < role->peers.count; member++) {
        double led_ns = 0;
        for (size_t slice = 0; slice < look->slice_count; slice++)
            if (work_ns(role, member, slice) == look->trial.sums[slice][RW_SUM_MOST_WORK])
                led_ns += look->trial.costs_ns[slice];
        most_ns = fmax(most_ns, led_ns);
    }
    return most_ns > (role->peers.count == 2 ? LEADS_ONE : LEADS_ALL) * look->trial.cost_ns;
}

static bool test_variation(struct look *look, const struct role *role, double usual_share)
{
    if (role->measure == RW_WORK_CPU && look->slice_ns < TURNS_NS)
        return false;
    /* The ranks that share a batch are either neighbours or far apart. */
    double deviation_ns =
        fmax(variation_ns(look, role, 1), variation_ns(look, role, role->peers.count / 2));
    if (deviation_ns < varying[role->on_cpu] * fmax(LEAST_WORK, usual_share) * look->slice_ns)
        return false;
    note_spread(look, role);
    if (!may_be_preemption(look, role) && !has_one_leader(look, role))
        accept(look, RW_VARYING_WORK);
    return true;
}

/* The member's median share of the slices, or NaN; and its standard error. */
static double lasting_share(const struct look *look, const struct role *role, size_t member,
                            double *error)
{
    double shares[RW_WINDOW_SLICES];
    double steps = (double)(look->slices[look->slice_count - 1].steps + look->slices[0].steps) / 2;
    size_t known = 0;
    for (size_t slice = 0; slice < look->slice_count; slice++) {
        shares[known] = work_ns(role, member, slice) * steps / (double)look->slices[slice].steps /
                        look->slice_ns;
        known += !isnan(shares[known]);
    }
    if (2 * known < look->slice_count)
        return NAN;
    double median = rw_median(shares, known);
    *error = fmax(*error, RW_MEDIAN_ERROR * rw_spread(shares, known, median) / sqrt((double)known));
    return median;
}

static void test_inequality(struct look *look, const struct role *role, const double *shares,
                            double error)
{
    size_t known = 0;
    for (size_t member = 0; member < role->peers.count; member++) {
        look->values[known] = shares[member];
        known += !isnan(shares[member]);
    }
    if (known < 3)
        return;
    double little = rw_select(look->values, known, (known - 1) / 4),
           second = rw_select(look->values, known, known - 2);
    double most = rw_select(look->values, known, known - 1), level = most - (most - little) / 2;
    if (second - little <
        fmax(unequal[role->on_cpu] * fmax(LEAST_WORK, little), 2 * STAGE_SCORE * error))
        return;
    note_spread(look, role);
    if (!accept(look, RW_UNEQUAL_WORK))
        return;
    for (size_t member = look->state->busiest.count = 0; member < role->peers.count; member++)
        if (shares[member] >= level)
            RW_PUSH(look->state->busiest, role->peers.members[member].rank);
}

struct stage {
    double share; /* summed over its roles */
    double roles;
    double error;
    struct role role; /* one of them */
};

static void test_role(struct look *look, struct role *role, struct stage *stage)
{
    role->on_cpu = rw_work_is_on_cpu(&role->peers);
    role->measure = role->on_cpu && rw_typical_share(&role->peers, RW_QUEUED) > RW_CROWDED
                        ? RW_WORK_CPU
                        : RW_WORK;
    double *shares = rw_calloc(role->peers.count, sizeof(*shares)), error = 0;
    size_t known = 0;
    for (size_t member = 0; member < role->peers.count; member++) {
        look->values[known] = shares[member] = lasting_share(look, role, member, &error);
        known += !isnan(shares[member]);
    }
    double usual = lower_median(look->values, known);
    if (known)
        *stage = (struct stage){stage->share + usual, stage->roles + 1, fmax(stage->error, error),
                                *role};
    if (known > 1 && !test_pauses(look, role) && !test_variation(look, role, usual))
        test_inequality(look, role, shares, error);
    free(shares);
}

static void test_stages(struct look *look, struct stage *stages,
                        const struct rw_role_member *members, size_t count)
{
    uint32_t stage_count = 0, longest = 1;
    double mean = 0, error = 0, loop_ns = 0;
    for (size_t i = 0; i < count; i++)
        stage_count = members[i].stage > stage_count ? members[i].stage : stage_count;
    for (uint32_t i = 1; i <= stage_count; i++) {
        if (stages[i].roles == 0 || stages[i].role.measure != stages[1].role.measure)
            return;
        stages[i].share /= stages[i].roles;
        mean += stages[i].share / stage_count;
        loop_ns += rw_core_loop_ns(&stages[i].role.peers) / stage_count;
        error = fmax(error, stages[i].error);
        longest = stages[i].share > stages[longest].share ? i : longest;
    }
    double excess = stages[longest].share - mean;
    if (stage_count < 2 ||
        excess * stage_count / (stage_count - 1) <
            fmax(long_stage[stages[longest].role.on_cpu] * fmax(LEAST_WORK, mean),
                 STAGE_SCORE * error) ||
        (look->early && stages[longest].role.on_cpu &&
         rw_core_may_explain(rw_core_loop_ns(&stages[longest].role.peers) / loop_ns,
                             stages[longest].share / mean)))
        return;
    look->trial = (struct finding){0};
    for (size_t slice = 0; slice < look->slice_count; slice++) {
        double own_ns =
            lower_median(look->values, gather(&stages[longest].role, slice, look->values));
        note_slice(look, &stages[longest].role, slice, fmin(own_ns, look->slice_ns),
                   fmin(own_ns, mean * look->slice_ns));
    }
    accept(look, RW_LONG_STAGE);
    struct rw_imbalance *state = look->state;
    state->stage_count = stage_count;
    state->stages.count = state->stage_ranks.count = 0;
    for (uint32_t i = 1; i <= stage_count; i++)
        if (stages[i].share >= mean + excess / 2)
            RW_PUSH(state->stages, (int32_t)i - 1);
    for (size_t i = 0; i < count; i++)
        if (members[i].stage && stages[members[i].stage].share >= mean + excess / 2)
            RW_PUSH(state->stage_ranks, members[i].rank);
    rw_sort_ranks(state->stage_ranks.items, state->stage_ranks.count);
}

static void record(struct look *look, enum rw_imbalance_kind kind)
{
    const struct finding *found = &look->found[kind];
    struct rw_episodes *episodes = &look->state->episodes[kind];
    size_t first = 0, end = look->slice_count;
    /* It may have begun in the window. Pauses have gaps between them. */
    while (first + 1 < end &&
           found->costs_ns[first] < found->cost_ns / (double)look->slice_count / 2)
        first++;
    uint64_t base = look->slices[0].number;
    for (size_t i = rw_episodes_begin(episodes, base + first) - base; i < end; i++)
        rw_episodes_add(episodes, &look->slices[i], found->costs_ns[i], found->sums[i]);
}

static void take_look(struct rw_imbalance *state, struct rw_straggler *straggler,
                      const struct rw_attempt *attempt, size_t slice_count)
{
    struct look *look = rw_calloc(1, sizeof(*look));
    look->state = state;
    look->slices = attempt->window.slices + attempt->window.count - slice_count;
    look->slice_count = slice_count;
    look->slice_ns = typical_slice_ns(look);
    look->early = (double)attempt->window.total_ns < RW_PASSING_NS;
    look->values = rw_calloc(attempt->world_size, slice_count * sizeof(double));
    struct stage *stages = rw_calloc(RW_MAX_STAGES + 1, sizeof(*stages));
    struct rw_role_member *all = rw_calloc(attempt->world_size, 2 * sizeof(*all)),
                          *innocent = all + attempt->world_size;
    size_t all_count = rw_roles_assign(attempt, look->slices, slice_count, all), count = 0;
    for (size_t i = 0; i < all_count; i++)
        if (!rw_is_suspect(&straggler->suspects[all[i].rank], &attempt->window))
            innocent[count++] = all[i];
    for (size_t first = 0, end; first < count; first = end) {
        end = rw_role_end(innocent, count, first);
        struct role role = {
            .peers = {look->slices, slice_count, innocent + first, end - first, {NULL}}};
        test_role(look, &role, &stages[innocent[first].stage]);
    }
    test_stages(look, stages, all, all_count);
    for (int kind = 0; kind < RW_IMBALANCE_KINDS; kind++)
        if (look->found[kind].cost_ns > 0)
            record(look, kind);
    free(all);
    free(stages);
    free(look->values);
    free(look);
}

/* The first steps that are found in the calls may be layers or micro-batches, which are uneven. */
static bool is_due(const struct rw_attempt *attempt)
{
    const struct rw_window *window = &attempt->window;
    return (window->count == FIRST_LOOK || window->total % LOOK_EVERY == 0) &&
           (attempt->steps.marked || window->count > RW_WINDOW_SLICES - LOOK_EVERY ||
            window->total_ns >= RW_STEPS_SETTLE_NS);
}

bool rw_imbalance_observe(struct rw_imbalance *state, struct rw_straggler *straggler,
                          const struct rw_attempt *attempt)
{
    const struct rw_window *window = &attempt->window;
    if (window->count < FEWEST_SLICES || !(attempt->finished || is_due(attempt)))
        return false;
    take_look(state, straggler, attempt, window->count);
    if (window->count > LOOK_EVERY)
        take_look(state, straggler, attempt, LOOK_EVERY);
    bool news = false;
    for (int kind = 0; kind < RW_IMBALANCE_KINDS; kind++)
        news |= rw_episodes_settle(&state->episodes[kind], window, attempt->finished);
    return news;
}

void rw_imbalance_clear(struct rw_imbalance *state)
{
    free(state->stage_ranks.items);
    free(state->stages.items);
    free(state->busiest.items);
}
