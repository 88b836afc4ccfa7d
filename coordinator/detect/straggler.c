/* Finds ranks that work longer than their peers, step after step, while those wait. Arrival order
 * plays no part: the last to arrive is often only the last to have left the previous call. */
#include "straggler.h"

#include "core_speed.h"
#include "stats.h"
#include "trial.h"

#include <math.h>

/* Three windows: the shortest is quick, and the longest finds a small excess in much noise. */
static const size_t windows[] = {12, 36, RW_WINDOW_SLICES};

/* Of the step. It is the least excess that is `medium`; healthy ranks reach 0.4% on cores of their
 * own. */
#define MIN_EXCESS 0.029

/* A pipeline's stage works for only a part of the step, so there it is a share of that part, or of
 * this one. */
#define LEAST_STAGE_WORK 0.4

/* Standard errors of the median. Thousands of ranks are tested thousands of times. */
#define MIN_SCORE 5.0

/* Standard errors beyond what the worst of the ranks reaches by chance. An excess that gets this
 * far and no further is no finding, but the job is not called healthy either. */
#define SUSPICIOUS 1.5

/* In this share of the slices, the excess must be at least a third of its median. */
#define PERSISTENCE 0.75

/* Of demoting candidates that do not stand out. */
#define MAX_ROUNDS 8

/* Of the step: a rank that waits this much less than the others is what they wait for. */
#define HOLDS_UP 0.05

/* Of the peers' CPU time. Ranks with the same work differ by up to 3.3% on shared cores. */
#define MIN_CPU_EXCESS 0.06
#define LEAST_CPU 0.025 /* of the step */

/* Ranks that yield while they wait seem to get even less of a core than they do. */
#define MAX_STRETCH 4

/* A chore takes this share of a step, and so many others lie between two. */
#define CHORE 0.5
#define CHORE_SLICES 3

struct excess {
    double shares[RW_WINDOW_SLICES]; /* NaN where unknown */
    double median;
    double noise;
    size_t known;
    bool candidate;
    bool outstanding;
};

static void measure_excess(const struct rw_trial *trial, size_t member, struct excess *excess)
{
    const struct rw_peers *peers = trial->peers;
    double known[RW_WINDOW_SLICES];
    excess->known = 0;
    for (size_t slice = 0; slice < peers->slice_count; slice++) {
        excess->shares[slice] =
            rw_excess_ns(trial, member, slice) / rw_slice_ns(&peers->slices[slice]);
        if (!isnan(excess->shares[slice]))
            known[excess->known++] = excess->shares[slice];
    }
    if (excess->known < RW_FEWEST_SLICES || excess->known < peers->slice_count / 2) {
        excess->known = 0;
        return;
    }
    /* Of so few values, one estimate of the noise is too often small by chance. */
    double changes[RW_WINDOW_SLICES];
    for (size_t i = 1; i < excess->known; i++)
        changes[i - 1] = known[i] - known[i - 1];
    excess->median = rw_median(known, excess->known);
    excess->noise = fmax(rw_spread(known, excess->known, excess->median),
                         rw_spread(changes, excess->known - 1, 0) / M_SQRT2);
}

/* The median excess in standard errors. */
static double score(const struct excess *excess, double common_noise)
{
    double noise = fmax(1e-6, fmax(excess->noise, common_noise));
    return excess->median * sqrt((double)excess->known) / (RW_MEDIAN_ERROR * noise);
}

static bool is_significant(const struct excess *excess, size_t slice_count, double common_noise)
{
    size_t above = 0;
    for (size_t slice = 0; slice < slice_count; slice++)
        above += excess->shares[slice] > excess->median / 3;
    return score(excess, common_noise) >= MIN_SCORE &&
           (double)above >= PERSISTENCE * (double)excess->known;
}

/* Half the range of the lasting excesses of the ranks that do not stand out, less its tails. */
static double unevenness(const struct excess *all, size_t count, double *values)
{
    size_t used = 0;
    for (size_t i = 0; i < count; i++)
        if (all[i].known && !all[i].outstanding)
            values[used++] = all[i].median;
    return rw_half_range(values, used);
}

/* Records the member's excess if it is to blame. Returns the doubts about it. */
static unsigned judge(const struct rw_trial *trial, size_t member, const struct excess *excess,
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
    if (!excess->candidate && suspicious && !rw_may_be_scheduling(trial, member, excess->median))
        doubts |= 1U << RW_DOUBT_NOISE;
    if (!excess->candidate || !stands_out)
        return doubts;
    if (rw_may_be_scheduling(trial, member, excess->median))
        return doubts | 1U << RW_DOUBT_SHARED_CORES;
    struct rw_stretch stretch = {0, trial->peers->slice_count};
    rw_strongest_stretch(excess->shares, excess->median / 2, &stretch.first, &stretch.end);
    rw_record_excess(trial, member, stretch);
    return doubts;
}

/* Returns how many candidates stand out. One that does not widens the field for the rest, so that
 * of evenly graded ranks none is left. */
static size_t keep_outstanding(struct excess *all, size_t count, double *values)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        kept += all[i].outstanding = all[i].candidate;
    for (size_t before = 0, round = 0; kept != before && round < MAX_ROUNDS; round++) {
        double uneven = unevenness(all, count, values);
        before = kept;
        kept = 0;
        for (size_t i = 0; i < count; i++)
            kept += all[i].outstanding &= all[i].median >= RW_STANDS_OUT * uneven;
    }
    return kept;
}

static double least_excess(const struct rw_peers *peers)
{
    if (!peers->members[0].stage || rw_work_is_on_cpu(peers))
        return MIN_EXCESS;
    return MIN_EXCESS * fmax(LEAST_STAGE_WORK, rw_typical_share(peers, RW_WORK));
}

/* Returns whether any ranks could be compared. */
static bool run_trial(const struct rw_trial *trial)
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
            ? fmax(MIN_EXCESS,
                   trial->stretch *
                       fmax(MIN_CPU_EXCESS * rw_typical_share(peers, RW_WORK_CPU), LEAST_CPU))
            : least_excess(peers);
    for (size_t member = 0; member < peers->count; member++)
        candidates += all[member].candidate =
            all[member].median >= least &&
            is_significant(&all[member], peers->slice_count, common_noise);
    candidates = 2 * candidates <= known ? keep_outstanding(all, peers->count, values) : 0;
    double most_idle = candidates ? rw_most_idle(peers) : 0;

    for (size_t member = 0; known >= 2 && member < peers->count; member++) {
        const struct excess *excess = &all[member];
        bool suspicious = excess->median >= HOLDS_UP &&
                          score(excess, common_noise) >= SUSPICIOUS + sqrt(2 * log((double)known));
        /* On shared cores, extra CPU time delays the others whether they wait or not. */
        bool stands_out =
            excess->outstanding &&
            (trial->stretch > 0 || rw_is_felt(peers, member, excess->median, most_idle));
        unsigned doubts = judge(trial, member, excess, suspicious, stands_out);
        if (trial->longest)
            trial->state->suspects[peers->members[member].rank].doubts |= doubts;
    }
    free(values);
    free(all);
    return known >= 2;
}

static void test_pauses(struct rw_trial trial, enum rw_measure measure)
{
    struct rw_stretch *stretches = rw_calloc(trial.peers->count, sizeof(*stretches));
    rw_find_pauses(trial.peers, measure, rw_work_is_on_cpu(trial.peers), stretches);
    trial.pause = measure;
    for (size_t member = 0; member < trial.peers->count; member++)
        if (stretches[member].end) {
            rw_record_excess(&trial, member, stretches[member]);
            trial.state->suspects[trial.peers->members[member].rank].episodes.current.clear = true;
        }
    free(stretches);
}

static bool test_role(struct rw_straggler *state, const struct rw_attempt *attempt,
                      struct rw_peers *peers, bool longest)
{
    double queued = rw_typical_share(peers, RW_QUEUED);
    struct rw_trial trial = {state, attempt, peers, longest, queued > RW_CROWDED, 0, RW_WORK};
    bool compared = run_trial(&trial);
    if (attempt->profile.nodes.count) {
        test_pauses(trial, RW_COLLECTOR);
        test_pauses(trial, RW_LOADER);
    }
    if (longest && !(trial.crowded && rw_work_is_on_cpu(peers)))
        test_pauses(trial, RW_WORK);
    if (trial.crowded) {
        trial.stretch =
            1 + queued / fmax(rw_typical_share(peers, RW_RUNNING), queued / MAX_STRETCH);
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

/* Whether rank 0 makes this step far longer than the one before, as for a checkpoint, and has not
 * just done so. */
static bool is_chore(struct rw_straggler *state, const struct rw_attempt *attempt,
                     const struct rw_slice *slice)
{
    if (attempt->window.count < 2 || slice->steps != slice[-1].steps)
        return false;
    double more_ns = rw_slice_ns(slice) - rw_slice_ns(slice - 1);
    if (more_ns < CHORE * rw_slice_ns(slice - 1) ||
        slice->cells[0].ns[RW_COMPUTE] - slice[-1].cells[0].ns[RW_COMPUTE] < more_ns / 2)
        return false;
    bool rare = !state->chore_slice || slice->number - state->chore_slice > CHORE_SLICES;
    state->chore_slice = slice->number;
    state->chores_ns += rare ? rw_slice_ns(slice) : 0;
    return rare;
}

static void add_work(struct rw_straggler *state, const struct rw_attempt *attempt)
{
    const struct rw_slice *slice = &attempt->window.slices[attempt->window.count - 1];
    if (is_chore(state, attempt, slice))
        return;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        const struct rw_cell *cell = &slice->cells[rank];
        if (cell->valid && !(cell->cpu.queued > RW_CROWDED &&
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
        end = rw_role_end(members, count, first);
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

/* The lower median of the members' costs. `values` has room for them. */
static double usual_cost_ns(const struct rw_straggler *state, const struct rw_role_member *members,
                            size_t count, bool with_slow_cores, double *values)
{
    for (size_t i = 0; i < count; i++) {
        const struct rw_span *span = &state->suspects[members[i].rank].episodes.counted;
        values[i] = with_slow_cores || !rw_core_was_slower(span) ? span->cost_ns : 0;
    }
    return rw_select(values, count, (count - 1) / 2);
}

/* Where most of a role's ranks have been as slow in their turn, none of them is at fault. Their
 * spells on slower cores speak only for a rank whose own such spells could get it blamed. */
static void find_culprits(struct rw_straggler *state, const struct rw_cast *cast)
{
    double *values = rw_calloc(cast->count, sizeof(*values));
    for (uint32_t rank = 0; rank < state->world_size; rank++)
        state->suspects[rank].blamed = state->suspects[rank].episodes.counted.steps > 0;
    for (size_t first = 0, end; first < cast->count; first = end) {
        end = rw_role_end(cast->members, cast->count, first);
        double all_ns = usual_cost_ns(state, cast->members + first, end - first, true, values);
        double work_ns = usual_cost_ns(state, cast->members + first, end - first, false, values);
        for (size_t i = first; end - first > 1 && i < end; i++) {
            struct rw_suspect *suspect = &state->suspects[cast->members[i].rank];
            const struct rw_span *span = &suspect->episodes.counted;
            bool by_core = suspect->lasting && rw_core_was_slower(span);
            suspect->blamed = span->cost_ns > RW_STANDS_OUT * (by_core ? all_ns : work_ns);
        }
    }
    free(values);
}

bool rw_straggler_observe(struct rw_straggler *state, const struct rw_attempt *attempt,
                          const struct rw_cast *cast)
{
    const struct rw_window *window = &attempt->window;
    if (!attempt->finished)
        add_work(state, attempt);
    bool news = !attempt->finished && rw_watch_onsets(state, attempt, cast), looked = false;
    for (size_t i = 0; i < RW_COUNT_OF(windows); i++) {
        size_t length = window->count < windows[i] ? window->count : windows[i];
        bool due = attempt->finished ? length > (i ? windows[i - 1] : RW_FEWEST_SLICES - 1)
                   : length == windows[i]
                       ? window->total % (length / 3) == 0
                       : i > 0 && length > windows[i - 1] && length % windows[0] == 0;
        if (due)
            look(state, attempt, length, length == window->count);
        looked |= due;
    }
    for (uint32_t rank = 0; looked && rank < attempt->world_size; rank++) {
        struct rw_suspect *suspect = &state->suspects[rank];
        news |= rw_episodes_settle(&suspect->episodes, window, attempt->finished);
        if (!suspect->lasting && suspect->episodes.counted.ns >= RW_PASSING_NS)
            news = suspect->lasting = true;
    }
    if (looked)
        find_culprits(state, cast);
    return news;
}

bool rw_is_suspect(const struct rw_suspect *suspect, const struct rw_window *window)
{
    const struct rw_span *span = rw_episodes_latest(&suspect->episodes);
    if (!span->steps || (suspect->episodes.counted.steps && !suspect->blamed))
        return false;
    return span->end_slice + RW_FEWEST_SLICES >= window->total ||
           (span->end_slice + window->count > window->total &&
            span->end_slice - span->first_slice >= RW_SHORT_SPELL);
}

struct rw_straggler *rw_straggler_create(const struct rw_attempt *attempt)
{
    struct rw_straggler *state =
        rw_calloc(1, sizeof(*state) + attempt->world_size * sizeof(struct rw_suspect));
    state->world_size = attempt->world_size;
    state->weighed_ns = attempt->window.total_ns;
    return state;
}

void rw_straggler_destroy(struct rw_straggler *state)
{
    for (uint32_t rank = 0; rank < state->world_size; rank++)
        rw_locator_clear(&state->suspects[rank].locator);
    free(state);
}
