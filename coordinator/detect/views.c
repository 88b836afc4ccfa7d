/* Keeps what a report's pictures are drawn from. It judges nothing. */
#include "detector.h"
#include "roles.h"
#include "stats.h"
#include "views_heat.h"
#include "views_timeline.h"
#include "views_votes.h"

#include <math.h>
#include <string.h>

/* Roles are looked at anew after this many slices, and are told from as many. */
#define ROLE_SLICES 12

/* Which rank a finding will name is not known when its step passes, so this many ranks have one
 * kept. A step takes another's place if it is this much more telling. */
#define SUSPECTS 8
#define BETTER 1.1

/* The weight of one slice in a rank's usual excess. */
#define RECENT (1.0F / 16)

/* An ordinary step is within this share of the usual length. */
#define ORDINARY 0.1

/* For the page's size: the main attempt's rows and timelines, and the others' rows and number. */
#define MOST_ROWS 4096
#define MOST_TIMELINES 4
#define MINOR_ROWS 256
#define MINOR_ATTEMPTS 4

/* Ranks of findings that keep a row to themselves. */
#define MOST_NAMED 64

struct suspect {
    int32_t rank;
    double score; /* 0 while the place is free */
    struct rw_scene scene;
};

struct views {
    uint32_t ranks;
    uint64_t slices; /* that it has seen */
    struct rw_role_member *members;
    size_t member_count;
    float *excess_ns;    /* by rank, in the latest slice */
    float *usual_excess; /* by rank, as a share of the slice */
    double usual_ns;     /* of a step */
    struct rw_heat heat;
    struct rw_trails trails;
    struct suspect suspects[SUSPECTS];
    struct rw_scene ordinary;
    uint64_t ordinary_due; /* in slices */
    struct rw_votes votes;
};

static void *create(const struct rw_attempt *attempt)
{
    struct views *state = rw_calloc(1, sizeof(*state));
    state->ranks = attempt->world_size;
    state->members = rw_calloc(state->ranks, sizeof(*state->members));
    state->excess_ns = rw_calloc(state->ranks, sizeof(*state->excess_ns));
    state->usual_excess = rw_calloc(state->ranks, sizeof(*state->usual_excess));
    return state;
}

static void destroy(void *pointer)
{
    struct views *state = pointer;
    rw_heat_clear(&state->heat);
    rw_trails_clear(&state->trails, state->ranks);
    for (size_t i = 0; i < SUSPECTS; i++)
        rw_scene_clear(&state->suspects[i].scene);
    rw_scene_clear(&state->ordinary);
    rw_votes_clear(&state->votes);
    free(state->members);
    free(state->excess_ns);
    free(state->usual_excess);
    free(state);
}

static void measure_excess(struct views *state, const struct rw_slice *slice)
{
    double *values = rw_calloc(state->ranks, sizeof(*values));
    for (uint32_t rank = 0; rank < state->ranks; rank++)
        state->excess_ns[rank] = NAN;
    const struct rw_role_member *first = state->members, *end = first + state->member_count;
    for (const struct rw_role_member *next = first; first < end; first = next) {
        size_t count = 0;
        for (; next < end && next->role == first->role; next++)
            if (slice->cells[next->rank].valid)
                values[count++] = slice->cells[next->rank].ns[RW_COMPUTE];
        struct rw_middle middle = rw_find_middle(values, count);
        for (const struct rw_role_member *member = first; member < next; member++) {
            double own_ns = slice->cells[member->rank].ns[RW_COMPUTE];
            if (slice->cells[member->rank].valid)
                state->excess_ns[member->rank] =
                    (float)(own_ns - rw_median_of_others(middle, own_ns));
        }
    }
    free(values);
}

/* The rank that this slice tells most about: one that is usually late, and is so here. A step far
 * beyond its usual is a second choice, as it would overstate the fault, and so is one in which
 * another rank is later. */
static struct suspect find_suspect(struct views *state, const struct rw_slice *slice)
{
    struct suspect best = {0};
    float most_ns = 0;
    for (uint32_t rank = 0; rank < state->ranks; rank++)
        most_ns = fmaxf(most_ns, state->excess_ns[rank]);
    for (uint32_t rank = 0; rank < state->ranks; rank++) {
        float excess = state->excess_ns[rank] / (float)rw_slice_ns(slice);
        float *usual = &state->usual_excess[rank];
        if (!isfinite(excess))
            continue;
        double score = excess > 2 * *usual ? *usual / 2 : fminf(excess, *usual);
        if (state->excess_ns[rank] < most_ns)
            score /= 4;
        if (score > best.score)
            best = (struct suspect){.rank = (int32_t)rank, .score = score};
        *usual += RECENT * (excess - *usual);
    }
    return best;
}

static void keep(struct views *state, struct rw_scene *scene, const struct rw_slice *slice,
                 int32_t lead)
{
    scene->begin_ns = slice->begin_ns;
    scene->end_ns = slice->end_ns;
    scene->first_step = slice->first_step;
    scene->steps = slice->steps;
    rw_scene_take(scene, &state->trails, state->ranks, lead);
}

static void consider(struct views *state, const struct rw_slice *slice)
{
    struct suspect found = find_suspect(state, slice), *place = state->suspects;
    double step_ns = rw_slice_ns(slice) / (double)slice->steps;
    state->usual_ns += (state->usual_ns > 0 ? RECENT : 1) * (step_ns - state->usual_ns);
    if (rw_trails_start_ns(&state->trails, state->ranks) > slice->begin_ns)
        return;

    for (struct suspect *other = place; other < state->suspects + SUSPECTS; other++) {
        bool same = other->score > 0 && other->rank == found.rank;
        place = same || other->score < place->score ? other : place;
        if (same)
            break;
    }
    if (found.score > BETTER * place->score) {
        place->rank = found.rank;
        place->score = found.score;
        keep(state, &place->scene, slice, found.rank);
    }
    bool ordinary = fabs(step_ns - state->usual_ns) < ORDINARY * state->usual_ns;
    if (!state->ordinary.steps || (ordinary && state->slices >= state->ordinary_due)) {
        state->ordinary_due = state->slices + 1 + state->slices / 4;
        keep(state, &state->ordinary, slice, 0);
    }
}

/* For a job in which no step was whole. */
static void keep_last_calls(struct views *state, const struct rw_attempt *attempt)
{
    struct rw_scene *scene = &state->ordinary;
    scene->begin_ns = rw_max(attempt->begin_ns, rw_trails_start_ns(&state->trails, state->ranks));
    scene->end_ns = attempt->end_ns;
    if (scene->end_ns > scene->begin_ns)
        rw_scene_take(scene, &state->trails, state->ranks, 0);
}

static bool observe(void *pointer, const struct rw_attempt *attempt)
{
    struct views *state = pointer;
    const struct rw_window *window = &attempt->window;
    if (window->count && state->slices < window->total) {
        const struct rw_slice *slice = &window->slices[window->count - 1];
        size_t recent = rw_min((int64_t)window->count, ROLE_SLICES);
        state->slices = window->total;
        if (window->count < ROLE_SLICES || state->slices % ROLE_SLICES == 0)
            state->member_count =
                rw_roles_assign(attempt, slice + 1 - recent, recent, state->members);
        measure_excess(state, slice);
        rw_heat_add(&state->heat, slice, state->excess_ns, state->ranks);
        consider(state, slice);
    }
    if (attempt->finished) {
        if (!state->ordinary.lanes.count)
            keep_last_calls(state, attempt);
        rw_trails_clear(&state->trails, state->ranks);
    }
    return false;
}

static void passed(void *state, const struct rw_attempt *attempt, const struct rw_passage *passage)
{
    rw_trails_add(&((struct views *)state)->trails, attempt, passage);
}

static bool compare(void *state, const struct rw_attempt *attempt, const struct rw_round *round)
{
    (void)attempt;
    rw_votes_add(&((struct views *)state)->votes, round);
    return false;
}

/* Marks the ranks that this attempt's findings name. Returns whether any is a fault. */
static bool mark_named(const Rw__Report *report, uint32_t ranks, bool *named)
{
    size_t count = 0;
    bool any = false;
    for (size_t i = rw_first_own_finding(report); i < report->n_findings; i++) {
        const Rw__Finding *finding = report->findings[i];
        any |= rw_is_fault(finding);
        for (size_t j = 0; j < finding->n_ranks; j++)
            if ((uint32_t)finding->ranks[j] < ranks && count++ < MOST_NAMED)
                named[finding->ranks[j]] = true;
    }
    return any;
}

/* Whether the finding says that the rank held others up in that step. */
static bool proves(const struct suspect *suspect, const Rw__Finding *finding)
{
    const struct rw_scene *scene = &suspect->scene;
    if (!scene->lanes.count || strcmp(finding->kind, "straggler") != 0 ||
        scene->first_step + scene->steps <= finding->first_step ||
        scene->first_step > finding->last_step)
        return false;
    for (size_t i = 0; i < finding->n_ranks; i++)
        if (finding->ranks[i] == suspect->rank)
            return true;
    return false;
}

static void report_timelines(const struct views *state, size_t most, Rw__AttemptViews *out,
                             struct rw_draft *draft)
{
    bool shown[SUSPECTS] = {false};
    for (size_t i = rw_first_own_finding(draft->report);
         i < draft->report->n_findings && out->n_timelines + 1 < most; i++) {
        for (size_t at = 0; at < SUSPECTS; at++) {
            if (shown[at] || !proves(&state->suspects[at], draft->report->findings[i]))
                continue;
            Rw__Timeline *timeline = rw_scene_report(&state->suspects[at].scene, draft);
            RW_SET(timeline, rank, state->suspects[at].rank);
            RW_APPEND(draft, out, timelines, timeline);
            shown[at] = true;
            break;
        }
    }
    if (state->ordinary.lanes.count)
        RW_APPEND(draft, out, timelines, rw_scene_report(&state->ordinary, draft));
}

static void report(const void *pointer, const struct rw_attempt *attempt, struct rw_draft *draft)
{
    const struct views *state = pointer;
    Rw__Report *whole = draft->report;
    if (whole->live) /* a snapshot has no pictures */
        return;
    if (!whole->views)
        whole->views = rw_draft_message(draft, &rw__views__descriptor);
    bool *named = rw_calloc(state->ranks, sizeof(*named));
    bool faulty = mark_named(whole, state->ranks, named);
    bool major = attempt->index == whole->job->attempt;
    /* The last places are kept for attempts with a fault. */
    if (major || whole->views->n_attempts < (faulty ? 2 * MINOR_ATTEMPTS : MINOR_ATTEMPTS)) {
        Rw__AttemptViews *out = rw_draft_message(draft, &rw__attempt_views__descriptor);
        out->attempt = attempt->index;
        out->heat = rw_heat_report(&state->heat, state->ranks, major ? MOST_ROWS : MINOR_ROWS,
                                   named, draft);
        report_timelines(state, major ? MOST_TIMELINES : 2, out, draft);
        rw_votes_report(&state->votes, out, draft);
        RW_APPEND(draft, whole->views, attempts, out);
    }
    free(named);
}

const struct rw_detector rw_views_detector = {.create = create,
                                              .destroy = destroy,
                                              .observe = observe,
                                              .report = report,
                                              .compare = compare,
                                              .passed = passed};
