/* What sets the job's pace: stragglers, imbalance and slowdowns, which must be told apart, and the
 * replay that prices them. */
#include "imbalance.h"
#include "past.h"

#include <math.h>

/* Roles are found anew this often, from this many slices. */
#define CAST_EVERY 4
#define CAST_SLICES 12

struct pace {
    uint32_t world_size;
    struct rw_cast cast;
    struct rw_takes takes;
    struct rw_straggler *straggler;
    struct rw_imbalance imbalance;
    struct rw_past *past;
};

static void begin_tests(struct pace *pace, const struct rw_attempt *attempt)
{
    pace->straggler = rw_straggler_create(attempt);
    pace->imbalance = (struct rw_imbalance){0};
    pace->past = rw_past_create(attempt);
}

static void end_tests(struct pace *pace)
{
    rw_straggler_destroy(pace->straggler);
    rw_imbalance_clear(&pace->imbalance);
    rw_past_destroy(pace->past);
}

static void *create(const struct rw_attempt *attempt)
{
    struct pace *pace = rw_calloc(1, sizeof(*pace));
    pace->world_size = attempt->world_size;
    pace->cast.members = rw_calloc(attempt->world_size, sizeof(*pace->cast.members));
    begin_tests(pace, attempt);
    return pace;
}

static void destroy(void *state)
{
    struct pace *pace = state;
    rw_takes_clear(&pace->takes, pace->world_size);
    end_tests(pace);
    free(pace->cast.members);
    free(pace);
}

static void passed(void *state, const struct rw_attempt *attempt, const struct rw_passage *passage)
{
    if (rw_is_measured(&attempt->measured, passage->end_ns))
        rw_takes_record(&((struct pace *)state)->takes, attempt, passage);
}

static bool observe(void *state, const struct rw_attempt *attempt)
{
    struct pace *pace = state;
    const struct rw_window *window = &attempt->window;
    if (window->count == 1 && window->total > 1 && !attempt->finished) {
        end_tests(pace);
        begin_tests(pace, attempt);
        rw_takes_forget(&pace->takes);
    }
    if (rw_lacks_device_times(attempt))
        return false;
    size_t count = rw_min(CAST_SLICES, (int64_t)window->count);
    if (count && (window->total % CAST_EVERY == 0 || window->count < CAST_EVERY))
        pace->cast.count = rw_roles_assign(attempt, window->slices + window->count - count, count,
                                           pace->cast.members);
    rw_takes_observe(&pace->takes, attempt, &pace->cast);

    bool news = rw_straggler_observe(pace->straggler, attempt, &pace->cast);
    news |= rw_imbalance_observe(&pace->imbalance, pace->straggler, attempt);
    news |= rw_past_observe(pace->past, attempt, &pace->cast);
    pace->takes.pin_next |= news;
    return news;
}

/* Whether the slices may be parts of steps, or have turned out to be. Those differ by their place
 * in the step, and would be taken for uneven work. */
static bool is_too_early(const struct rw_attempt *attempt)
{
    const struct rw_window *window = &attempt->window;
    const struct rw_steps *steps = &attempt->steps;
    if (steps->marked || attempt->finished || !window->count)
        return false;
    return window->slices[window->count - 1].loop < steps->revised_epoch ||
           (steps->pattern.may_be_batches && window->total_ns < RW_STEPS_SETTLE_NS);
}

static void report(const void *state, const struct rw_attempt *attempt, struct rw_draft *draft)
{
    const struct pace *pace = state;
    if (is_too_early(attempt)) {
        rw_draft_gap(
            draft, "not_compared", true,
            rw_draft_text(draft, "The job has not yet made enough steps to compare its ranks."));
        return;
    }
    const Rw__Report *made = draft->report;
    size_t said = made->n_findings + made->n_gaps;
    struct rw_pricer pricer;
    rw_pricer_init(&pricer, &pace->takes, attempt, &pace->cast);
    rw_price_network(&pricer, draft);

    bool *named = rw_calloc(attempt->world_size, sizeof(bool));
    const struct rw_span *varying = &pace->imbalance.episodes[RW_VARYING_WORK].counted;
    struct rw_chance chance = {varying->cost_ns / fmax(1, (double)varying->steps),
                               pace->imbalance.episodes[RW_ROTATING_PAUSE].counted.cost_ns};
    rw_straggler_report(pace->straggler, &pricer, chance, named, draft);
    rw_past_report_stragglers(pace->past, &pricer, &pace->cast, named, draft);
    rw_imbalance_report(&pace->imbalance, &pricer, named, draft);
    rw_past_report_slowdown(pace->past, &pricer, named, draft);
    rw_straggler_doubts(pace->straggler, attempt, named, made->n_findings + made->n_gaps > said,
                        draft);
    rw_price_job(&pricer, draft);
    free(named);
    rw_pricer_clear(&pricer);
}

const struct rw_detector rw_pace_detector = {
    .create = create, .destroy = destroy, .observe = observe, .report = report, .passed = passed};
