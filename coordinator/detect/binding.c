/* Finds ranks that take turns on the cores that they are bound to, when they need not. The test
 * against peers misses them when they are half of the job or all of it. Here the evidence is
 * direct: their work does not fit on their cores, and they stand in the run queue. */
#include "cause_words.h"
#include "detector.h"
#include "episode.h"
#include "words.h"

#include <math.h>
#include <string.h>

/* Of a slice. Ranks that mostly sleep lose less than this to one another. */
#define LEAST_COST 0.08

/* Of the time in which any ranks lost that much. */
#define CULPABLE 0.25

/* The ranks with the same cores on one host, in one slice. */
struct team {
    const struct rw_resources *resources; /* of one of them */
    const uint32_t *host_ranks;
    uint32_t ranks;
    double cpu_ns;    /* of their work, together */
    double queued_ns; /* together */
    double asleep_ns; /* the most of any, as are the next two */
    double alone_ns;  /* that its work would take with a core of its own */
    double work_ns;   /* less its time in the run queue */
    double cost_ns;
};

enum sum {
    QUEUED
};

struct binding {
    struct rw_episodes episodes;
    double crowded_ns[]; /* by rank: the slices in which its team lost time */
};

struct census {
    struct team *teams;
    size_t count;
    uint32_t *host_ranks;
    struct rw_map team_index;
    struct rw_map host_index;
};

/* A thread that drives a GPU spins whether or not it has work, so it is not judged here. */
static bool is_known(const struct rw_rank *rank, const struct rw_cell *cell)
{
    return rank && cell->valid && rank->resources.binding.cores && !cell->gpu.communicates &&
           !isnan(cell->cpu.queued);
}

static void enlist(struct census *census, const struct rw_rank *rank, const struct rw_cell *cell,
                   double length_ns)
{
    uint64_t host = rw_mix_text(0, rank->host);
    uint32_t *host_ranks = rw_map_get(&census->host_index, host);
    if (!host_ranks)
        rw_map_put(&census->host_index, host,
                   host_ranks = &census->host_ranks[census->host_index.count]);
    ++*host_ranks;
    struct team *team = rw_map_get(&census->team_index, rank->resources.binding.key);
    if (!team) {
        team = &census->teams[census->count++];
        *team = (struct team){.resources = &rank->resources, .host_ranks = host_ranks};
        rw_map_put(&census->team_index, rank->resources.binding.key, team);
    }
    double cpu_ns = cell->work_cpu_ns;
    if (isnan(cpu_ns))
        cpu_ns = fmax(0, rw_cell_measure(cell, RW_RUNNING, length_ns) -
                             rw_cell_measure(cell, RW_SPINNING, length_ns));
    double asleep_ns = fmax(0, rw_cell_measure(cell, RW_BLOCKED, length_ns));
    team->ranks++;
    team->cpu_ns += cpu_ns;
    team->queued_ns += cell->cpu.queued * length_ns;
    team->asleep_ns = fmax(team->asleep_ns, asleep_ns);
    team->alone_ns = fmax(team->alone_ns, cpu_ns + asleep_ns);
    team->work_ns = fmax(team->work_ns,
                         cell->ns[RW_COMPUTE] - rw_cell_measure(cell, RW_WORK_QUEUED, length_ns));
}

static bool is_overloaded(const struct team *team)
{
    const struct rw_binding *cores = &team->resources->binding;
    return rw_is_bound(team->resources, cores) && team->ranks > cores->count;
}

/* Where all ranks are short of cores and there are no others to be had, the job is only too large
 * for its hosts. Returns the dearest team, or NULL. */
static const struct team *price_teams(struct census *census, double length_ns)
{
    double others_ns = NAN;
    for (size_t i = 0; i < census->count; i++)
        if (!is_overloaded(&census->teams[i]))
            others_ns = fmax(others_ns, census->teams[i].work_ns);
    const struct team *dearest = NULL;
    for (struct team *team = census->teams; team < census->teams + census->count; team++) {
        if (!is_overloaded(team) ||
            (isnan(others_ns) && team->resources->usable_cores < *team->host_ranks))
            continue;
        double needed_ns = team->cpu_ns / team->resources->binding.count + team->asleep_ns;
        team->cost_ns = fmin(fmin(needed_ns, length_ns) - fmax(team->alone_ns, others_ns),
                             team->queued_ns / team->ranks);
        if (team->cost_ns >= (dearest ? dearest->cost_ns : LEAST_COST * length_ns))
            dearest = team;
    }
    return dearest;
}

static void look(struct binding *state, const struct rw_attempt *attempt,
                 const struct rw_slice *slice)
{
    double length_ns = rw_slice_ns(slice);
    struct census census = {.teams = rw_calloc(attempt->world_size, sizeof(struct team)),
                            .host_ranks = rw_calloc(attempt->world_size, sizeof(uint32_t))};
    for (uint32_t i = 0; i < attempt->world_size; i++)
        if (is_known(attempt->ranks[i], &slice->cells[i]))
            enlist(&census, attempt->ranks[i], &slice->cells[i], length_ns);
    const struct team *dearest = price_teams(&census, length_ns);
    if (dearest) {
        rw_episodes_begin(&state->episodes, slice->number);
        rw_episodes_add(&state->episodes, slice, dearest->cost_ns,
                        (double[RW_EPISODE_SUMS]){[QUEUED] = dearest->queued_ns / dearest->ranks});
    }
    for (uint32_t i = 0; dearest && i < attempt->world_size; i++) {
        if (!is_known(attempt->ranks[i], &slice->cells[i]))
            continue;
        const struct team *team =
            rw_map_get(&census.team_index, attempt->ranks[i]->resources.binding.key);
        state->crowded_ns[i] += team->cost_ns >= LEAST_COST * length_ns ? length_ns : 0;
    }
    rw_map_clear(&census.team_index, NULL);
    rw_map_clear(&census.host_index, NULL);
    free(census.teams);
    free(census.host_ranks);
}

static bool any_lacks_a_core(const struct rw_attempt *attempt, const struct rw_slice *slice)
{
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        const struct rw_rank *rank = attempt->ranks[i];
        if (rank && slice->cells[i].cpu.queued > LEAST_COST &&
            rw_is_bound(&rank->resources, &rank->resources.binding))
            return true;
    }
    return false;
}

static bool is_culprit(const struct binding *state, uint32_t rank)
{
    return state->crowded_ns[rank] > CULPABLE * state->episodes.counted.ns;
}

static bool observe(void *pointer, const struct rw_attempt *attempt)
{
    struct binding *state = pointer;
    const struct rw_window *window = &attempt->window;
    if (!attempt->finished && any_lacks_a_core(attempt, &window->slices[window->count - 1]))
        look(state, attempt, &window->slices[window->count - 1]);
    if (window->total < RW_FEWEST_SLICES ||
        !rw_episodes_settle(&state->episodes, window, attempt->finished))
        return false;
    /* The test against peers announces a minority. */
    uint32_t culprits = 0;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++)
        culprits += is_culprit(state, rank);
    return 2 * culprits > attempt->world_size;
}

/* Marks the ranks whose trouble an earlier finding has told. */
static void mark_told(const struct rw_attempt *attempt, const Rw__Report *report, bool *told)
{
    for (size_t i = rw_first_own_finding(report); i < report->n_findings; i++) {
        const Rw__Finding *finding = report->findings[i];
        for (size_t j = 0; strcmp(finding->kind, "straggler") == 0 && j < finding->n_ranks; j++)
            told[finding->ranks[j]] = true;
        if (strcmp(finding->kind, "slowdown") == 0 && finding->cause &&
            strcmp(finding->cause, "cpu_contention") == 0)
            memset(told, true, attempt->world_size);
    }
}

static char *say_team(const struct binding *state, const struct rw_attempt *attempt,
                      const struct rw_rank *member, struct rw_draft *draft)
{
    const struct rw_binding *cores = rw_crowded_binding(&member->resources);
    int32_t *ranks = rw_arena_alloc(&draft->arena, attempt->world_size * sizeof(*ranks));
    size_t count = 0, elsewhere = 0;
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        if (!is_culprit(state, i))
            continue;
        if (rw_crowded_binding(&attempt->ranks[i]->resources)->key == cores->key)
            ranks[count++] = (int32_t)i;
        else
            elsewhere++;
    }
    return rw_draft_text(
        draft, "%s are bound to %s of %s%s", rw_say_ranks(ranks, count).text,
        rw_say_cores(cores, draft), member->host,
        elsewhere ? rw_draft_text(draft, ", and %zu more share cores likewise", elsewhere) : "");
}

static void describe(const struct binding *state, const struct rw_attempt *attempt,
                     Rw__Finding *finding, struct rw_draft *draft)
{
    const struct rw_span *span = &state->episodes.counted;
    double per_step = 1e-9 / (double)span->steps;
    finding->title = rw_draft_text(draft, "%s %s %s %s", rw_say_culprits(draft, finding),
                                   rw_say_is(&state->episodes, &attempt->window, finding->n_ranks),
                                   finding->n_ranks == 1 ? "a straggler" : "stragglers",
                                   rw_say_when(draft, &state->episodes, &attempt->window));
    finding->description = rw_draft_text(
        draft,
        "The cause is CPU contention: %s. Each spends %s a step in the run queue. With cores of "
        "their own, the %s step would be at least %s shorter.",
        say_team(state, attempt, attempt->ranks[finding->ranks[0]], draft),
        rw_say_seconds(span->sums[QUEUED] * per_step).text,
        rw_say_seconds(span->ns * per_step).text, rw_say_seconds(span->cost_ns * per_step).text);
    finding->cause = rw_draft_text(draft, "cpu_contention");
    finding->suggestion = rw_draft_text(draft, "%s", rw_binding_suggestion);
    RW_SET(finding, first_step, span->first_step);
    RW_SET(finding, last_step, span->last_step);
    rw_draft_metric(draft, finding, "run_queue_s", span->sums[QUEUED] * per_step);
    rw_draft_metric(draft, finding, "extra_cpu_contention_s", span->cost_ns * per_step);
    rw_draft_metric(draft, finding, "steps", (double)span->steps);
}

static void report(const void *pointer, const struct rw_attempt *attempt, struct rw_draft *draft)
{
    const struct binding *state = pointer;
    if (!state->episodes.counted.steps)
        return;
    bool *told = rw_calloc(attempt->world_size, sizeof(*told));
    mark_told(attempt, draft->report, told);
    double share = rw_episodes_share(&state->episodes, &attempt->window);
    Rw__Finding *finding = NULL;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        if (told[rank] || !is_culprit(state, rank))
            continue;
        finding = finding ? finding : rw_draft_finding(draft, "straggler", rw_severity_of(share));
        rw_blame(draft, finding, attempt->ranks[rank]);
    }
    free(told);
    if (!finding)
        return;
    describe(state, attempt, finding, draft);
    rw_draft_metric(draft, finding, "excess_share", share);
}

static void *create(const struct rw_attempt *attempt)
{
    return rw_calloc(1, sizeof(struct binding) + attempt->world_size * sizeof(double));
}

const struct rw_detector rw_binding_detector = {
    .create = create, .destroy = free, .observe = observe, .report = report};
