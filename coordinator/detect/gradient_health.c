/* Advice on what is the same on all ranks: gradients that explode, vanish or are dead, and spikes
 * of the loss. */
#include "detector.h"
#include "stats.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Steps that set the usual size, before any is judged. */
#define EARLY_STEPS 5

/* A norm explodes at this many times its usual and its early size, for this many steps in a row. */
#define EXPLODES 100.0
#define EXPLODING_STEPS 2

/* How much of each step's norm goes into the usual one. */
#define FOLLOWING 0.02

/* A tensor's gradient vanishes at this share of the largest, by element. A few always do: a key's
 * bias in attention has none. So it takes this share of the tensors. */
#define VANISHES 1e-6
#define VANISHING_SHARE 0.25

/* By element, whatever the others are. It is far below the epsilon of any usual optimizer. */
#define NEGLIGIBLE 1e-12

/* The latest checks of a tensor that must all find it dead, or vanishing. */
#define CHECKS 3

/* A spike is this many deviations above the latest losses, as much as they are, and half the first.
 */
#define LOSSES 16
#define SPIKE_DEVIATIONS 10.0

struct stretch {
    uint64_t steps;
    uint64_t first_step;
    uint64_t last_step;
    double peak;
    double usual;
};

struct gradient {
    double sizes[CHECKS]; /* root mean squares, by count */
    uint64_t steps[CHECKS];
    uint64_t count;
    uint64_t zero_since;
};

struct health {
    RW_VECTOR(struct gradient) gradients; /* by tensor */

    bool has_whole; /* a norm of all gradients comes in each step */
    uint64_t step;
    double squares; /* of that step so far */
    uint64_t norms;
    double early_norm;
    double usual_norm;
    struct stretch rising;
    struct stretch exploded;

    double losses[LOSSES]; /* by count */
    uint64_t loss_count;
    double first_loss;
    struct stretch spikes;
};

/* One rank of two is no majority, so the lower of the two in the middle counts. */
static double typical_size(const struct rw_round *round)
{
    return rw_round_quantile(round, 0.5);
}

/* A step can have several values. */
static void extend(struct stretch *stretch, uint64_t step, double value, double usual)
{
    if (stretch->steps == 0)
        *stretch = (struct stretch){1, step, step, value, usual};
    stretch->steps += step != stretch->last_step;
    stretch->last_step = step;
    stretch->peak = fmax(stretch->peak, value);
}

/* Returns whether the norm has newly exploded. */
static bool add_norm(struct health *state, uint64_t step, double norm)
{
    if (!(norm > 0))
        return false;
    if (state->norms++ < EARLY_STEPS) {
        state->early_norm = state->usual_norm = fmax(state->early_norm, norm);
    } else if (norm > EXPLODES * fmax(state->usual_norm, state->early_norm)) {
        extend(&state->rising, step, norm, state->usual_norm);
    } else {
        state->rising.steps = 0;
        state->usual_norm *= pow(norm / state->usual_norm, FOLLOWING);
    }
    if (state->rising.steps < EXPLODING_STEPS)
        return false;
    bool news = state->exploded.steps == 0;
    if (news)
        state->exploded = state->rising;
    extend(&state->exploded, step, norm, 0);
    return news;
}

/* A step has one norm, however many stages, shards or tensors tell a part of it. */
static bool add_part(struct health *state, uint64_t step, double norm)
{
    bool news = false;
    if (step > state->step) {
        news = add_norm(state, state->step, sqrt(state->squares));
        state->step = step;
        state->squares = 0;
    }
    state->squares += isnan(norm) ? 0 : norm * norm;
    return news;
}

static bool note_gradient(struct health *state, const struct rw_round *round)
{
    const struct rw_reading *first = round->readings.items;
    bool scaled = first->flags & RW_READING_SCALED;
    double norm = typical_size(round);
    if (round->tensor->whole) {
        state->has_whole |= round->tensor->role == RW_ROLE_LOCAL_GRADIENT;
        return round->tensor->role == RW_ROLE_LOCAL_GRADIENT && !scaled &&
               add_part(state, round->step, norm);
    }
    if (isnan(norm) || (first->flags & RW_READING_PARTIAL) || first->stats.count == 0)
        return false;
    while (state->gradients.count <= round->tensor->id)
        RW_PUSH(state->gradients, (struct gradient){0});
    struct gradient *gradient = &state->gradients.items[round->tensor->id];
    double size = rw_round_quantile(round, 1) / sqrt((double)first->stats.count);
    if (size == 0 && (gradient->count == 0 || gradient->sizes[(gradient->count - 1) % CHECKS] != 0))
        gradient->zero_since = round->step;
    gradient->steps[gradient->count % CHECKS] = round->step;
    gradient->sizes[gradient->count++ % CHECKS] = size;
    return !state->has_whole && add_part(state, round->step, scaled ? 0 : norm);
}

static void note_loss(struct health *state, const struct rw_round *round)
{
    double loss = typical_size(round);
    if (isnan(loss))
        return;
    if (state->loss_count == 0)
        state->first_loss = loss;
    size_t count = state->loss_count < LOSSES ? state->loss_count : LOSSES;
    if (count >= LOSSES / 2) {
        double values[LOSSES];
        memcpy(values, state->losses, sizeof(values));
        double usual = rw_median(values, count), deviation = rw_spread(values, count, usual);
        if (loss - usual >
            fmax(SPIKE_DEVIATIONS * deviation, fmax(fabs(usual), fabs(state->first_loss) / 2)))
            extend(&state->spikes, round->step, loss, usual);
    }
    state->losses[state->loss_count++ % LOSSES] = loss;
}

static bool compare(void *state, const struct rw_attempt *attempt, const struct rw_round *round)
{
    enum rw_role role = round->tensor->role;
    (void)attempt;
    if (rw_is_loss(round->tensor))
        note_loss(state, round);
    return (role == RW_ROLE_GRADIENT || role == RW_ROLE_LOCAL_GRADIENT) &&
           note_gradient(state, round);
}

static Rw__Finding *advise(struct rw_draft *draft, enum rw_severity severity, const char *cause,
                           uint64_t first_step, uint64_t last_step, const char *suggestion)
{
    Rw__Finding *finding = rw_draft_finding(draft, "gradient_health", severity);
    finding->cause = rw_draft_text(draft, "%s", cause);
    finding->suggestion = rw_draft_text(draft, "%s", suggestion);
    RW_SET(finding, first_step, first_step);
    RW_SET(finding, last_step, last_step);
    return finding;
}

static void report_rises(const struct health *state, struct rw_draft *draft)
{
    const struct stretch *rise = &state->exploded;
    if (rise->steps) {
        Rw__Finding *finding =
            advise(draft, RW_MEDIUM, "exploding", rise->first_step, rise->last_step,
                   "lower the learning rate, or clip the gradients");
        finding->title =
            rw_draft_text(draft, "the gradients explode from step %" PRIu64, rise->first_step);
        finding->description =
            rw_draft_text(draft, "The typical rank's norm rose from about %.3g to %.3g.",
                          rise->usual, rise->peak);
        rw_draft_metric(draft, finding, "usual_norm", rise->usual);
        rw_draft_metric(draft, finding, "peak_norm", rise->peak);
    }
    rise = &state->spikes;
    if (rise->steps) {
        Rw__Finding *finding =
            advise(draft, RW_LOW, "loss_spike", rise->first_step, rise->last_step,
                   "look at the data and the learning rate around that step");
        finding->title = rw_draft_text(draft, "the loss spikes in step %" PRIu64, rise->first_step);
        finding->description = rw_draft_text(
            draft,
            "The typical rank's loss rose from about %.3g to %.3g. Steps with a spike: %" PRIu64
            ".",
            rise->usual, rise->peak, rise->steps);
        rw_draft_metric(draft, finding, "usual_loss", rise->usual);
        rw_draft_metric(draft, finding, "peak_loss", rise->peak);
    }
}

static double recent_size(const struct gradient *gradient)
{
    double size = gradient->count >= CHECKS ? 0 : NAN;
    for (int i = 0; i < CHECKS && !isnan(size); i++)
        size = fmax(size, gradient->sizes[i]);
    return size;
}

/* The tensors whose gradients have lately been dead, or else alive and below `limit`. */
struct weak {
    size_t count;
    size_t of;
    const struct rw_tensor *weakest;
    double size;
    uint64_t first_step;
    uint64_t last_step;
};

static struct weak find_weak(const struct health *state, const struct rw_attempt *attempt,
                             enum rw_role role, double limit)
{
    struct weak weak = {.first_step = UINT64_MAX};
    for (size_t i = 0; i < state->gradients.count; i++) {
        const struct gradient *gradient = &state->gradients.items[i];
        const struct rw_tensor *tensor = attempt->tensors.list.items[i];
        double size = tensor->role == role ? recent_size(gradient) : NAN;
        weak.of += !isnan(size);
        if (!(limit > 0 ? size > 0 && size < limit : size == 0))
            continue;
        if (weak.count++ == 0 || size < weak.size) {
            weak.weakest = tensor;
            weak.size = size;
        }
        uint64_t since =
            limit > 0 ? gradient->steps[gradient->count % CHECKS] : gradient->zero_since;
        weak.first_step = since < weak.first_step ? since : weak.first_step;
        weak.last_step = tensor->last_step > weak.last_step ? tensor->last_step : weak.last_step;
    }
    return weak;
}

static void report_weak(const struct health *state, const struct rw_attempt *attempt,
                        struct rw_draft *draft)
{
    enum rw_role role = RW_ROLE_GRADIENT;
    struct weak dead = find_weak(state, attempt, role, 0);
    if (dead.of == 0)
        dead = find_weak(state, attempt, role = RW_ROLE_LOCAL_GRADIENT, 0);
    double largest = 0;
    for (size_t i = 0; i < state->gradients.count; i++)
        if (attempt->tensors.list.items[i]->role == role)
            largest = fmax(largest, recent_size(&state->gradients.items[i]));

    if (dead.count) {
        Rw__Finding *finding =
            advise(draft, RW_LOW, "dead", dead.first_step, dead.last_step,
                   "look for saturated or dead activations after it, or a branch that "
                   "does not reach the loss");
        finding->location = rw_draft_text(draft, "%s", dead.weakest->name);
        finding->title = rw_draft_text(draft, "%s gets no gradient", finding->location);
        finding->description = rw_draft_text(
            draft, "For %zu of %zu tensors, the gradient was all zeros in the last %d checks.",
            dead.count, dead.of, CHECKS);
        rw_draft_metric(draft, finding, "tensors", (double)dead.count);
    }

    struct weak faint = find_weak(state, attempt, role, fmax(VANISHES * largest, NEGLIGIBLE));
    if (faint.count && (double)faint.count >= VANISHING_SHARE * (double)faint.of) {
        Rw__Finding *finding =
            advise(draft, RW_LOW, "vanishing", faint.first_step, faint.last_step,
                   "look at the initialisation and the activations, or add residual "
                   "connections or normalisation");
        finding->location = rw_draft_text(draft, "%s", faint.weakest->name);
        finding->title =
            rw_draft_text(draft, "the gradients vanish, most in %s", finding->location);
        finding->description = rw_draft_text(
            draft,
            "%zu of %zu tensors get almost none: %.2g an element there, where the most is %.2g.",
            faint.count, faint.of, faint.size, largest);
        rw_draft_metric(draft, finding, "tensors", (double)faint.count);
    }
}

static void report(const void *state, const struct rw_attempt *attempt, struct rw_draft *draft)
{
    struct health ended = *(const struct health *)state; /* with its latest step */
    add_norm(&ended, ended.step, sqrt(ended.squares));
    report_rises(&ended, draft);
    report_weak(state, attempt, draft);
}

static void *create(const struct rw_attempt *attempt)
{
    (void)attempt;
    return rw_calloc(1, sizeof(struct health));
}

static void destroy(void *state)
{
    free(((struct health *)state)->gradients.items);
    free(state);
}

const struct rw_detector rw_gradient_health_detector = {
    .create = create, .destroy = destroy, .report = report, .compare = compare};
