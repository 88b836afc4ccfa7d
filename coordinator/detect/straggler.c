/* Finds ranks that work longer than their peers, step after step, while those wait. Arrival order
 * plays no part: the last to arrive is often only the last to have left the previous call. */
#include "straggler.h"

#include "pauses.h"
#include "stats.h"

#include <math.h>

/* Three windows: the shortest is quick, and the longest finds a small excess in much noise. */
static const size_t windows[] = {12, 36, RW_WINDOW_SLICES};

/* Of the step. It is the least excess that is `medium`; healthy ranks reach 0.4% on cores of their
 * own. */
#define MIN_EXCESS 0.029

/* Standard errors of the median. Thousands of ranks are tested thousands of times. */
#define MIN_SCORE 5.0

/* Standard errors beyond what the worst of the ranks reaches by chance. An excess that gets this
 * far and no further is no finding, but the job is not called healthy either. */
#define SUSPICIOUS 1.5

/* In this share of the slices, the excess must be at least a third of its median. */
#define PERSISTENCE 0.75

/* The excess must be this many times the lasting differences among the other ranks. Work that is
 * uneven all round has no one culprit. */
#define STANDS_OUT 3.0

/* A peer must spend this share of the excess waiting, or it holds nobody up. One is enough: in a
 * chain of neighbours, the delay takes many steps to reach the rest. */
#define FELT 0.33

/* Of the step: a rank that waits this much less than the others is what they wait for. */
#define HOLDS_UP 0.05

/* A root works alone if the others work less than this share of its time. */
#define ALONE 0.25

/* Of the step: peers that stand this long in the run queue have too few cores. */
#define CROWDED 0.1

/* Of the peers' CPU time. Ranks with the same work differ by up to 3.3% on shared cores. */
#define MIN_CPU_EXCESS 0.06
#define LEAST_CPU 0.025 /* of the step */

/* Ranks that yield while they wait seem to get even less of a core than they do. */
#define MAX_STRETCH 4

/* One look at the ranks of one role. */
struct trial {
    struct rw_straggler *state;
    const struct rw_attempt *attempt;
    struct rw_peers *peers;
    bool longest; /* the window is, so doubts are noted */
    bool crowded;
    double stretch; /* if not 0, work is CPU time, which takes this many times as long to get */
    enum rw_measure pause; /* unless it is RW_WORK, only this part of the work counts */
};

struct excess {
    double shares[RW_WINDOW_SLICES]; /* NaN where unknown */
    double median;
    double noise;
    size_t known;
    bool candidate;
};

/* What a root does before it hands out data, where the others do next to nothing, is its role. */
static double root_duty_ns(struct rw_peers *peers, size_t member, size_t slice)
{
    double own_ns = rw_peers_own(peers, RW_AS_ROOT, member, slice);
    if (!(own_ns > 0))
        return 0;
    double others_ns = rw_peers_others(peers, RW_HANDING_OUT, member, slice);
    return others_ns < ALONE * own_ns ? own_ns - others_ns : 0;
}

/* Time between polls may be waiting, so it never counts against a rank. */
static double excess_ns(const struct trial *trial, size_t member, size_t slice)
{
    struct rw_peers *peers = trial->peers;
    if (trial->pause != RW_WORK)
        return rw_peers_own(peers, trial->pause, member, slice) -
               rw_peers_others(peers, trial->pause, member, slice);
    if (trial->stretch > 0)
        return trial->stretch * (rw_peers_own(peers, RW_WORK_CPU, member, slice) -
                                 rw_peers_others(peers, RW_WORK_CPU, member, slice) -
                                 root_duty_ns(peers, member, slice));
    return rw_peers_own(peers, RW_WORK, member, slice) -
           rw_peers_own(peers, RW_POLLING, member, slice) - root_duty_ns(peers, member, slice) -
           rw_peers_others(peers, RW_WORK, member, slice);
}

static void measure_excess(const struct trial *trial, size_t member, struct excess *excess)
{
    const struct rw_peers *peers = trial->peers;
    double known[RW_WINDOW_SLICES];
    for (size_t slice = 0; slice < peers->slice_count; slice++) {
        excess->shares[slice] =
            excess_ns(trial, member, slice) / rw_slice_ns(&peers->slices[slice]);
        if (!isnan(excess->shares[slice]))
            known[excess->known++] = excess->shares[slice];
    }
    if (excess->known < RW_FEWEST_SLICES || excess->known < peers->slice_count / 2) {
        excess->known = 0;
        return;
    }
    excess->median = rw_median(known, excess->known);
    excess->noise = rw_spread(known, excess->known, excess->median);
}

/* The median excess in standard errors. */
static double score(const struct excess *excess, double common_noise)
{
    double noise = fmax(1e-6, fmax(excess->noise, common_noise));
    return excess->median * sqrt((double)excess->known) / (1.253 * noise);
}

static bool is_significant(const struct excess *excess, size_t slice_count, double common_noise)
{
    size_t above = 0;
    for (size_t slice = 0; slice < slice_count; slice++)
        above += excess->shares[slice] > excess->median / 3;
    return excess->median >= MIN_EXCESS && score(excess, common_noise) >= MIN_SCORE &&
           (double)above >= PERSISTENCE * (double)excess->known;
}

/* Half the range of the lasting excesses of the ranks that are no candidates, less its tails. */
static double unevenness(const struct excess *all, size_t count, double *values)
{
    size_t used = 0;
    for (size_t i = 0; i < count; i++)
        if (all[i].known && !all[i].candidate)
            values[used++] = all[i].median;
    if (used < 2)
        return 0;
    double high = rw_select(values, used, used - 1 - used / 10);
    return (high - rw_select(values, used, used / 10)) / 2;
}

/* The median rank's mean share of the time, or NaN. */
static double typical_share(const struct rw_peers *peers, enum rw_measure measure)
{
    double *shares = rw_calloc(peers->count, sizeof(*shares));
    size_t known = 0;
    for (size_t member = 0; member < peers->count; member++) {
        double sum_ns = 0, length_ns = 0;
        for (size_t slice = 0; slice < peers->slice_count; slice++) {
            double own_ns = rw_peers_own(peers, measure, member, slice);
            if (!isnan(own_ns)) {
                sum_ns += own_ns;
                length_ns += rw_slice_ns(&peers->slices[slice]);
            }
        }
        if (length_ns > 0)
            shares[known++] = sum_ns / length_ns;
    }
    double share = known ? rw_select(shares, known, (known - 1) / 2) : NAN;
    free(shares);
    return share;
}

/* On too few cores, who runs first decides who seems slow. Time then counts against a rank only if
 * it slept for it or its GPU worked; CPU time is tested apart. */
static bool may_be_scheduling(const struct trial *trial, size_t member, double excess)
{
    return trial->crowded && trial->stretch == 0 &&
           !(rw_peers_lead(trial->peers, RW_BLOCKED, member) >= excess / 2) &&
           !(rw_peers_lead(trial->peers, RW_GPU_WORK, member) >= excess / 2);
}

static void add_gpu_sums(struct rw_peers *peers, size_t member, size_t index, double *sums)
{
    const struct rw_slice *slice = &peers->slices[index];
    const struct rw_gpu_use *gpu = &slice->cells[peers->members[member].rank].gpu;
    sums[RW_SUM_ON_GPU] = gpu->communicates ? rw_slice_ns(slice) : 0;
    double peer_ns = rw_peers_others(peers, RW_GPU_WORK, member, index);
    if (!isnan(gpu->computing_ns + peer_ns)) {
        sums[RW_SUM_GPU_STEPS] = (double)slice->steps;
        sums[RW_SUM_GPU] = gpu->computing_ns;
        sums[RW_SUM_PEER_GPU] = peer_ns;
    }
    double peer_cycles = rw_peers_others(peers, RW_GPU_CYCLES, member, index);
    if (!isnan(gpu->sm_mhz + peer_cycles)) {
        sums[RW_SUM_CLOCKED] = rw_slice_ns(slice);
        sums[RW_SUM_CYCLES] = rw_peers_own(peers, RW_GPU_CYCLES, member, index);
        sums[RW_SUM_PEER_CYCLES] = peer_cycles;
        sums[RW_SUM_THROTTLED] = gpu->throttled ? rw_slice_ns(slice) : 0;
    }
}

static void record(const struct trial *trial, size_t member, struct rw_stretch stretch)
{
    struct rw_peers *peers = trial->peers;
    struct rw_suspect *suspect = &trial->state->suspects[peers->members[member].rank];
    uint64_t base = peers->slices[0].number;
    size_t slice = rw_episodes_begin(&suspect->episodes, base + stretch.first) - base;
    if (!suspect->episodes.current.steps && !suspect->episodes.counted.steps) {
        rw_locator_clear(&suspect->locator);
        suspect->evidence = (struct rw_evidence){0};
    }
    for (; slice < stretch.end; slice++) {
        double cost_ns = excess_ns(trial, member, slice);
        if (isnan(cost_ns))
            continue;
        for (int measure = 0; measure < RW_MEASURE_COUNT; measure++)
            rw_measured_add(&suspect->evidence.of[measure],
                            (struct rw_measured){rw_peers_own(peers, measure, member, slice),
                                                 rw_peers_others(peers, measure, member, slice),
                                                 cost_ns, (double)peers->slices[slice].steps});
        double peer_work_ns = rw_peers_others(peers, RW_WORK, member, slice);
        double sums[RW_EPISODE_SUMS] = {
            [RW_SUM_WORK] = rw_peers_own(peers, RW_WORK, member, slice),
            [RW_SUM_PEER_WORK] = peer_work_ns,
            [RW_SUM_PEER_IDLE_MORE] = rw_peers_others(peers, RW_IDLE, member, slice) -
                                      rw_peers_own(peers, RW_IDLE, member, slice),
            [RW_SUM_LOADING] = rw_peers_own(peers, RW_LOADER, member, slice),
            [RW_SUM_PEER_LOADING] = rw_peers_others(peers, RW_LOADER, member, slice),
            [RW_SUM_COLLECTING] = rw_peers_own(peers, RW_COLLECTOR, member, slice),
            [RW_SUM_PEER_COLLECTING] = rw_peers_others(peers, RW_COLLECTOR, member, slice)};
        add_gpu_sums(peers, member, slice, sums);
        if (trial->stretch > 0) {
            sums[RW_SUM_CPU_STEPS] = (double)peers->slices[slice].steps;
            sums[RW_SUM_CPU] = rw_peers_own(peers, RW_WORK_CPU, member, slice);
            sums[RW_SUM_PEER_CPU] = rw_peers_others(peers, RW_WORK_CPU, member, slice);
        }
        rw_episodes_add(&suspect->episodes, &peers->slices[slice], cost_ns, sums);
        rw_locator_add(&suspect->locator, trial->attempt, peers, member, slice, cost_ns);
    }
    suspect->peers = peers->count - 1;
}

/* Records the member's excess if it is to blame. Returns the doubts about it. */
static unsigned judge(const struct trial *trial, size_t member, const struct excess *excess,
                      bool suspicious, bool stands_out)
{
    unsigned doubts = 0;
    if (trial->longest && trial->stretch == 0 &&
        -rw_peers_lead(trial->peers, RW_POLLING, member) >= HOLDS_UP)
        doubts |= 1U << RW_DOUBT_POLLING;
    if (trial->longest && trial->stretch == 0 &&
        rw_peers_lead(trial->peers, RW_AS_ROOT, member) >= HOLDS_UP &&
        rw_peers_lead(trial->peers, RW_WORK, member) - excess->median >= HOLDS_UP)
        doubts |= 1U << RW_DOUBT_ROOT;
    if (!excess->candidate && suspicious && !may_be_scheduling(trial, member, excess->median))
        doubts |= 1U << RW_DOUBT_NOISE;
    if (!excess->candidate || !stands_out)
        return doubts;
    if (may_be_scheduling(trial, member, excess->median))
        return doubts | 1U << RW_DOUBT_SHARED_CORES;
    struct rw_stretch stretch = {0, trial->peers->slice_count};
    rw_strongest_stretch(excess->shares, excess->median / 2, &stretch.first, &stretch.end);
    record(trial, member, stretch);
    return doubts;
}

/* Returns whether any ranks could be compared. */
static bool run_trial(const struct trial *trial)
{
    struct rw_peers *peers = trial->peers;
    struct excess *all = rw_calloc(peers->count, sizeof(*all));
    double *values = rw_calloc(peers->count, sizeof(*values));
    size_t known = 0, candidates = 0;
    for (size_t member = 0; member < peers->count; member++) {
        measure_excess(trial, member, &all[member]);
        if (all[member].known)
            values[known++] = all[member].noise;
    }
    double common_noise = known ? rw_median(values, known) : 0;
    /* Ranks that mostly sleep have so little CPU time that any of it would look like a lot. */
    double least =
        trial->stretch > 0
            ? trial->stretch * fmax(MIN_CPU_EXCESS * typical_share(peers, RW_WORK_CPU), LEAST_CPU)
            : 0;
    for (size_t member = 0; member < peers->count; member++)
        candidates += all[member].candidate =
            all[member].median >= least &&
            is_significant(&all[member], peers->slice_count, common_noise);
    double uneven = unevenness(all, peers->count, values), most_idle = 0;
    for (size_t member = 0; candidates && member < peers->count; member++)
        most_idle = fmax(most_idle, rw_peers_lead(peers, RW_IDLE, member));

    for (size_t member = 0; known >= 2 && member < peers->count; member++) {
        const struct excess *excess = &all[member];
        bool suspicious = excess->median >= HOLDS_UP &&
                          score(excess, common_noise) >= SUSPICIOUS + sqrt(2 * log((double)known));
        /* On shared cores, extra CPU time delays the others whether they wait or not. */
        bool stands_out =
            excess->candidate && 2 * candidates <= known && excess->median >= STANDS_OUT * uneven &&
            (trial->stretch > 0 ||
             most_idle - rw_peers_lead(peers, RW_IDLE, member) >= FELT * excess->median);
        unsigned doubts = judge(trial, member, excess, suspicious, stands_out);
        if (trial->longest)
            trial->state->suspects[peers->members[member].rank].doubts |= doubts;
    }
    free(values);
    free(all);
    return known >= 2;
}

static void test_pauses(struct trial trial, enum rw_measure measure)
{
    struct rw_stretch *stretches = rw_calloc(trial.peers->count, sizeof(*stretches));
    rw_find_pauses(trial.peers, measure, stretches);
    trial.pause = measure;
    for (size_t member = 0; member < trial.peers->count; member++)
        if (stretches[member].end)
            record(&trial, member, stretches[member]);
    free(stretches);
}

static bool test_role(struct rw_straggler *state, const struct rw_attempt *attempt,
                      struct rw_peers *peers, bool longest)
{
    double queued = typical_share(peers, RW_QUEUED);
    struct trial trial = {state, attempt, peers, longest, queued > CROWDED, 0, RW_WORK};
    bool compared = run_trial(&trial);
    if (attempt->profile.nodes.count) {
        test_pauses(trial, RW_COLLECTOR);
        test_pauses(trial, RW_LOADER);
    }
    if (trial.crowded) {
        trial.stretch = 1 + queued / fmax(typical_share(peers, RW_RUNNING), queued / MAX_STRETCH);
        run_trial(&trial);
    }
    return compared;
}

/* Gives the latest doubts the time since the last such look. A window that holds the whole run
 * knows better than the shorter ones before it. */
static void weigh_doubts(struct rw_straggler *state, const struct rw_attempt *attempt)
{
    const struct rw_window *window = &attempt->window;
    bool whole = window->total == window->count;
    double weight_ns = (double)(window->total_ns - (whole ? 0 : state->weighed_ns));
    state->weighed_ns = window->total_ns;
    for (struct rw_suspect *suspect = state->suspects;
         suspect < state->suspects + attempt->world_size; suspect++)
        for (int doubt = 0; doubt < RW_DOUBT_COUNT; doubt++)
            suspect->doubted_ns[doubt] = (whole ? 0 : suspect->doubted_ns[doubt]) +
                                         (suspect->doubts >> doubt & 1) * weight_ns;
}

static void add_work(struct rw_straggler *state, const struct rw_attempt *attempt)
{
    const struct rw_slice *slice = &attempt->window.slices[attempt->window.count - 1];
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        const struct rw_cell *cell = &slice->cells[rank];
        if (cell->valid && !(cell->cpu.queued > CROWDED &&
                             cell->work_cpu_ns > cell->ns[RW_COMPUTE] / MAX_STRETCH / 2)) {
            state->suspects[rank].work_ns += cell->ns[RW_COMPUTE];
            state->suspects[rank].seen_ns += rw_slice_ns(slice);
        }
    }
}

static void look(struct rw_straggler *state, const struct rw_attempt *attempt, size_t slice_count,
                 bool longest)
{
    const struct rw_slice *slices = attempt->window.slices + attempt->window.count - slice_count;
    struct rw_role_member *members = rw_calloc(attempt->world_size, sizeof(*members));
    size_t count = rw_roles_assign(attempt, slices, slice_count, members);
    struct rw_peers everyone = {slices, slice_count, members, count, {NULL}};
    for (uint32_t rank = 0; longest && rank < attempt->world_size; rank++)
        state->suspects[rank].doubts = 0;
    bool compared = false;
    for (size_t first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count && members[end].role == members[first].role;)
            end++;
        struct rw_peers peers = {slices, slice_count, members + first, end - first, {NULL}};
        for (size_t i = first; i < end; i++) {
            state->suspects[members[i].rank].alone = peers.count == 1;
            state->suspects[members[i].rank].role = members[i].role;
        }
        if (peers.count > 1)
            compared |= test_role(state, attempt, &peers, longest);
        else if (longest && -rw_peers_lead(&everyone, RW_IDLE, first) >= HOLDS_UP)
            state->suspects[members[first].rank].doubts = 1U << RW_DOUBT_NO_PEER;
        rw_peers_clear(&peers);
    }
    if (longest)
        weigh_doubts(state, attempt);
    state->looks++;
    state->compared += compared;
    rw_peers_clear(&everyone);
    free(members);
}

static bool observe(void *pointer, const struct rw_attempt *attempt)
{
    struct rw_straggler *state = pointer;
    const struct rw_window *window = &attempt->window;
    if (attempt->enqueued && !attempt->device_timed)
        return false;
    if (!attempt->finished)
        add_work(state, attempt);
    bool looked = false;
    for (size_t i = 0; i < RW_COUNT_OF(windows); i++) {
        size_t length = window->count < windows[i] ? window->count : windows[i];
        bool due = attempt->finished ? length > (i ? windows[i - 1] : RW_FEWEST_SLICES - 1)
                                     : length == windows[i] && window->total % (length / 3) == 0;
        if (due)
            look(state, attempt, length, length == window->count);
        looked |= due;
    }
    bool news = false;
    for (uint32_t rank = 0; looked && rank < attempt->world_size; rank++) {
        struct rw_suspect *suspect = &state->suspects[rank];
        news |= rw_episodes_settle(&suspect->episodes, window, attempt->finished);
        if (!suspect->lasting && suspect->episodes.counted.ns >= RW_PASSING_NS)
            news = suspect->lasting = true;
    }
    return news;
}

static void *create(const struct rw_attempt *attempt)
{
    struct rw_straggler *state =
        rw_calloc(1, sizeof(*state) + attempt->world_size * sizeof(struct rw_suspect));
    state->world_size = attempt->world_size;
    return state;
}

static void destroy(void *pointer)
{
    struct rw_straggler *state = pointer;
    for (uint32_t rank = 0; rank < state->world_size; rank++)
        rw_locator_clear(&state->suspects[rank].locator);
    free(state);
}

const struct rw_detector rw_straggler_detector = {
    .create = create, .destroy = destroy, .observe = observe, .report = rw_straggler_report};
