#include "what_if.h"

#include "stats.h"

#include <math.h>
#include <string.h>

/* Of a like's durations, for its median and other quantiles. */
#define SAMPLES 256

/* Of the work. */
#define HIDDEN 0.05

/* Of two ranks that take turns to pause, half of the work is normal. */
#define NORMAL_QUANTILE 0.45

struct counter {
    uint64_t sort;
    uint32_t count;
    uint32_t round; /* in which it was counted */
};

struct sample {
    RW_VECTOR(double) values;
    uint64_t offered;
    double sum;
};

static bool begins_call(const struct rw_leg *leg)
{
    return !(leg->flags & RW_LEG_SAME_CALL);
}

/* Alike for ranks that do the same work. */
static uint64_t sort_of(const struct rw_leg *leg)
{
    bool fixed_size = rw_ops[leg->op].sync == RW_SYNC_ALL;
    return rw_mix(fixed_size ? leg->size : 0,
                  (uint64_t)leg->op << 16 | leg->kind << 8 | (fixed_size ? leg->bytes_class : 0));
}

static struct counter *counter_of(struct rw_map *counters, uint64_t sort)
{
    struct counter *counter = rw_map_get(counters, sort);
    if (!counter) {
        rw_map_put(counters, sort, counter = rw_calloc(1, sizeof(*counter)));
        counter->sort = sort;
    }
    return counter;
}

/* The rank's rarest call of those that come in every step. Places count from it. */
static uint64_t find_anchor(const struct rw_take *take, uint32_t rank)
{
    struct rw_map counters = {0};
    for (size_t i = take->ranks[rank].first_leg; i < take->ranks[rank + 1].first_leg; i++)
        counter_of(&counters, sort_of(&take->legs[i]))->count += begins_call(&take->legs[i]);
    double steps = (double)(take->first_steps[take->slice_count] - take->first_steps[0]);
    double fewest = INFINITY;
    uint64_t anchor = 0;
    size_t cursor = 0;
    for (const struct counter *counter; (counter = rw_map_next(&counters, &cursor));) {
        double in_a_step = floor(counter->count / steps + 0.4);
        if (in_a_step >= 1 &&
            (in_a_step < fewest || (in_a_step == fewest && counter->sort < anchor))) {
            fewest = in_a_step;
            anchor = counter->sort;
        }
    }
    rw_map_clear(&counters, free);
    return anchor;
}

static void find_rank_likes(struct rw_likes *likes, uint32_t rank, struct rw_map *numbers)
{
    const struct rw_take *take = likes->script->take;
    struct rw_map counters = {0};
    uint64_t anchor = find_anchor(take, rank), previous = 0;
    uint32_t round = 0;
    for (size_t i = take->ranks[rank].first_leg; i < take->ranks[rank + 1].first_leg; i++) {
        if (!begins_call(&take->legs[i]))
            continue;
        uint64_t sort = sort_of(&take->legs[i]);
        struct counter *counter = counter_of(&counters, rw_mix(previous, sort));
        counter->count = counter->round == round ? counter->count + 1 : 1;
        counter->round = round;
        if (round) {
            uint64_t key = rw_mix(rw_mix(take->ranks[rank].role, counter->sort), counter->count);
            const uint32_t *earlier = rw_map_get(numbers, key);
            likes->of_legs[i] = earlier ? *earlier : ++likes->count;
            if (!earlier)
                rw_map_put(numbers, key, &likes->of_legs[i]);
        }
        round += sort == anchor;
        previous = sort;
    }
    rw_map_clear(&counters, free);
}

/* In the take's slices. */
static double rank_work_ns(const struct rw_take *take, const struct rw_durations *durations,
                           uint32_t rank)
{
    double work_ns = 0, span_ns = 0;
    for (size_t i = take->ranks[rank].first_leg; i < take->ranks[rank + 1].first_leg; i++) {
        work_ns += durations[i].work_ns;
        span_ns += begins_call(&take->legs[i]) ? take->legs[i].work_ns + take->legs[i].call_ns : 0;
    }
    return work_ns * (double)(take->cuts_ns[take->slice_count] - take->cuts_ns[0]) /
           fmax(1, span_ns);
}

void rw_likes_find(struct rw_likes *likes, const struct rw_script *script)
{
    const struct rw_take *take = script->take;
    *likes = (struct rw_likes){script, rw_calloc(rw_take_legs(take), sizeof(uint32_t)), 0, false};
    struct rw_map numbers = {0};
    double in_legs_ns = 0, in_slices_ns = 0;
    for (uint32_t rank = 0; rank < take->world_size; rank++) {
        find_rank_likes(likes, rank, &numbers);
        in_legs_ns += rank_work_ns(take, script->durations, rank);
        in_slices_ns += take->ranks[rank].work_ns;
    }
    likes->hidden_work = take->on_gpus && in_legs_ns < (1 - HIDDEN) * in_slices_ns;
    rw_map_clear(&numbers, NULL);
}

static void offer(struct sample *sample, double value)
{
    uint64_t place = rw_mix(rw_mix(0, sample->offered), 0) % (sample->offered + 1);
    sample->offered++;
    sample->sum += value;
    if (sample->values.count < SAMPLES)
        RW_PUSH(sample->values, value);
    else if (place < SAMPLES)
        sample->values.items[place] = value;
}

static int compare_values(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void sort_sample(struct sample *sample)
{
    if (sample->values.count)
        qsort(sample->values.items, sample->values.count, sizeof(double), compare_values);
}

static double quantile(const struct sample *sorted, double share)
{
    return sorted->values.items[(size_t)(share * (double)sorted->values.count)];
}

/* By like, over the ranks from `first` to before `end` that are not `left_out`. */
static struct sample *sample_work(const struct rw_likes *likes,
                                  const struct rw_durations *durations, uint32_t first,
                                  uint32_t end, const bool *left_out)
{
    const struct rw_take *take = likes->script->take;
    struct sample *samples = rw_calloc(likes->count + 1, sizeof(*samples));
    for (uint32_t rank = first; rank < end; rank++)
        for (size_t i = take->ranks[rank].first_leg;
             !(left_out && left_out[rank]) && i < take->ranks[rank + 1].first_leg; i++)
            if (likes->of_legs[i])
                offer(&samples[likes->of_legs[i]], durations[i].work_ns);
    for (uint32_t like = 1; like <= likes->count; like++)
        sort_sample(&samples[like]);
    return samples;
}

static void free_samples(struct sample *samples, const struct rw_likes *likes)
{
    for (uint32_t like = 1; like <= likes->count; like++)
        free(samples[like].values.items);
    free(samples);
}

/* Where the legs lack work, only the slices say how much of it is extra. */
static void limit_to_excess(const struct rw_what_if *what_if, const struct rw_script *script,
                            uint32_t rank, struct rw_durations *durations)
{
    const struct rw_take *take = script->take;
    double peers_ns = 0, peers = 0;
    for (uint32_t peer = 0; peer < take->world_size; peer++) {
        bool like = !what_if->culprits[peer] && take->ranks[peer].role == take->ranks[rank].role;
        peers_ns += like ? take->ranks[peer].work_ns : 0;
        peers += like;
    }
    double lost_ns =
        rank_work_ns(take, script->durations, rank) - rank_work_ns(take, durations, rank);
    double share = fmax(0, take->ranks[rank].work_ns - peers_ns / peers) / lost_ns;
    for (size_t i = take->ranks[rank].first_leg; share < 1 && i < take->ranks[rank + 1].first_leg;
         i++)
        durations[i].work_ns =
            (float)(share * durations[i].work_ns + (1 - share) * script->durations[i].work_ns);
}

/* Each piece of work gets the peers' time at the same quantile, if that is less. So the rank keeps
 * a noise of its own, as it would have, and loses both a steady excess and single pauses. */
static void fix_rank(const struct rw_likes *likes, const struct sample *normal, uint32_t rank,
                     struct rw_durations *durations)
{
    const struct rw_take *take = likes->script->take;
    struct sample *own = sample_work(likes, durations, rank, rank + 1, NULL);
    for (size_t i = take->ranks[rank].first_leg; i < take->ranks[rank + 1].first_leg; i++) {
        uint32_t like = likes->of_legs[i];
        if (!normal[like].offered)
            continue;
        size_t below = 0;
        while (below + 1 < own[like].values.count &&
               own[like].values.items[below] < durations[i].work_ns)
            below++;
        double share = ((double)below + 0.5) / (double)own[like].values.count;
        durations[i].work_ns = fminf(durations[i].work_ns, (float)quantile(&normal[like], share));
    }
    free_samples(own, likes);
}

static double fix_ranks(const struct rw_what_if *what_if, const struct rw_likes *likes,
                        struct rw_durations *durations)
{
    const struct rw_take *take = likes->script->take;
    struct sample *normal = sample_work(likes, durations, 0, take->world_size, what_if->culprits);
    double lost_ns = 0, fixed = 0;
    for (uint32_t rank = 0; rank < take->world_size; rank++) {
        if (!what_if->fixed[rank])
            continue;
        fix_rank(likes, normal, rank, durations);
        if (likes->hidden_work)
            limit_to_excess(what_if, likes->script, rank, durations);
        lost_ns += rank_work_ns(take, likes->script->durations, rank) -
                   rank_work_ns(take, durations, rank);
        fixed++;
    }
    free_samples(normal, likes);
    return fixed > 0 ? lost_ns / fixed : 0;
}

/* With a `pause_ns` of 0, all work gets the mean. */
static void even_work(double pause_ns, const struct rw_likes *likes, struct rw_durations *durations)
{
    const struct rw_take *take = likes->script->take;
    struct sample *samples = sample_work(likes, durations, 0, take->world_size, NULL);
    for (size_t i = 0; i < rw_take_legs(take); i++) {
        const struct sample *sample = &samples[likes->of_legs[i]];
        if (!sample->offered)
            continue;
        if (pause_ns == 0)
            durations[i].work_ns = (float)(sample->sum / (double)sample->offered);
        else if (durations[i].work_ns > quantile(sample, NORMAL_QUANTILE) + pause_ns)
            durations[i].work_ns = (float)quantile(sample, NORMAL_QUANTILE);
    }
    free_samples(samples, likes);
}

static void even_stages(const struct rw_take *take, struct rw_durations *durations)
{
    double work_ns[RW_MAX_STAGES + 1] = {0}, all_ns = 0, ranks[RW_MAX_STAGES + 1] = {0}, all = 0;
    for (uint32_t rank = 0; rank < take->world_size; rank++) {
        double own_ns = rank_work_ns(take, durations, rank);
        if (take->ranks[rank].stage && own_ns > 0) {
            work_ns[take->ranks[rank].stage] += own_ns;
            ranks[take->ranks[rank].stage]++;
            all_ns += own_ns;
            all++;
        }
    }
    for (uint32_t rank = 0; rank < take->world_size; rank++) {
        uint32_t stage = take->ranks[rank].stage;
        for (size_t i = take->ranks[rank].first_leg;
             ranks[stage] > 0 && i < take->ranks[rank + 1].first_leg; i++)
            durations[i].work_ns *= (float)(all_ns / all / (work_ns[stage] / ranks[stage]));
    }
}

static void even_transfers(const struct rw_take *take, struct rw_durations *durations)
{
    struct rw_map samples = {0};
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < 2 * rw_take_legs(take); i++) {
            const struct rw_leg *leg = &take->legs[i / 2];
            float *ns = i % 2 ? &durations[i / 2].flight_ns : &durations[i / 2].transfer_ns;
            if (i % 2 ? *ns == 0 : !begins_call(leg))
                continue;
            uint64_t key =
                rw_mix(sort_of(leg), (uint64_t)leg->bytes_class << 16 | leg->flags << 8 | i % 2);
            struct sample *sample = rw_map_get(&samples, key);
            if (!sample)
                rw_map_put(&samples, key, sample = rw_calloc(1, sizeof(*sample)));
            if (pass == 0)
                offer(sample, *ns);
            else
                *ns = (float)quantile(sample, 0.5);
        }
        size_t cursor = 0;
        for (struct sample *sample; (sample = rw_map_next(&samples, &cursor));) {
            if (pass == 0)
                sort_sample(sample);
            else
                free(sample->values.items);
        }
    }
    rw_map_clear(&samples, free);
}

static void cut_transfers(const struct rw_what_if *what_if, const struct rw_script *script,
                          struct rw_durations *durations)
{
    const struct rw_take *take = script->take;
    bool *linked = rw_calloc(script->matches.count + 1, sizeof(bool));
    for (uint32_t rank = 0; rank < take->world_size; rank++)
        for (size_t i = take->ranks[rank].first_leg; i < take->ranks[rank + 1].first_leg; i++)
            linked[script->cues[i].match] |= !what_if->linked || what_if->linked[rank];
    linked[0] = false;
    for (size_t i = 0, call = 0; i < rw_take_legs(take); i++) {
        call = begins_call(&take->legs[i]) ? i : call;
        if (!linked[script->cues[i].match])
            continue;
        durations[i].flight_ns *= (float)(1 - what_if->transfer_cut);
        durations[call].transfer_ns =
            (float)((1 - what_if->transfer_cut) * script->durations[call].transfer_ns);
    }
    free(linked);
}

double rw_what_if_apply(const struct rw_what_if *what_if, const struct rw_likes *likes,
                        struct rw_durations *durations)
{
    const struct rw_script *script = likes->script;
    memcpy(durations, script->durations, rw_take_legs(script->take) * sizeof(*durations));
    double lost_ns = what_if->fixed ? fix_ranks(what_if, likes, durations) : 0;
    if (what_if->pause_ns > 0)
        even_work(what_if->pause_ns, likes, durations);
    if (what_if->even_work)
        even_work(0, likes, durations);
    if (what_if->even_stages)
        even_stages(script->take, durations);
    if (what_if->even_transfers)
        even_transfers(script->take, durations);
    if (what_if->transfer_cut > 0)
        cut_transfers(what_if, script, durations);
    return lost_ns;
}
