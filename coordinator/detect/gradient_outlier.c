/* Finds a rank whose own gradient is unlike its replicas', in size or in direction. Gradients
 * differ by design, and more so as a model learns, so it takes a lasting difference or a wild one.
 */
#include "detector.h"
#include "episode.h"
#include "stats.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#define WINDOW 32
static const size_t windows[] = {8, 16, WINDOW};

/* Standard errors of the mean. A cosine from sketches errs by about 0.13. */
#define MIN_SCORE 6.0

/* Each pair is what suffices alone, and what suffices if the rank's loss is higher too. */
static const double min_ratios[] = {3.0, 1.5};
static const double min_turns[] = {0.7, 0.25};

/* A rank's loss is higher at this many times the others'. */
#define HIGHER_LOSS 1.15

/* Of the first steps' value. Once a model has learnt its data, what is left differs at will. */
#define LEAST_LOSS 0.2
#define LEAST_NORM 0.05

/* A single step is wild at this many times both the others' and any norm before. */
#define WILD 30.0
#define EARLY_STEPS 4

enum measure {
    LOG_RATIO,  /* its norm over the others' median */
    TURN,       /* the others' cosine with one another, less its own with them */
    COSINE,     /* its own with them */
    LOG_LOSSES, /* its loss over the others' median */
    STRENGTH,   /* the larger of its norm and the others', over that of the first steps */
    MEASURE_COUNT
};

struct evidence {
    bool by_size;
    bool by_direction;
    bool wild;
    uint64_t first_step;
    uint64_t last_step;
    double means[MEASURE_COUNT];
};

struct suspect {
    float samples[WINDOW][MEASURE_COUNT]; /* by count; NaN where unknown */
    uint64_t steps[WINDOW];
    uint64_t count;
    double first_norm; /* these two are its group's */
    double highest_norm;
    float log_losses;
    uint64_t loss_end; /* one past the step of that, or 0 */
    bool of_two;       /* it has one replica */
    struct evidence evidence;
};

struct outliers {
    double first_loss;
    struct suspect suspects[];
};

static void note_losses(struct outliers *state, const struct rw_round *round)
{
    double median = rw_round_median(round);
    if (state->first_loss == 0 && median > 0)
        state->first_loss = median;
    size_t count = 0;
    double *losses = rw_calloc(2 * round->readings.count, sizeof(*losses));
    double *own = losses + round->readings.count;
    const struct rw_reading *readings = round->readings.items,
                            *end = readings + round->readings.count;
    for (const struct rw_reading *first = readings, *at; first < end; first = at, count++) {
        for (at = first; at < end && at->rank == first->rank; at++) {
            if (!rw_is_finite_reading(at) || !isfinite(at->stats.mean)) {
                free(losses);
                return;
            }
            losses[count] += at->stats.mean;
        }
        own[count] = losses[count] /= (double)(at - first);
    }
    struct rw_middle middle = rw_find_middle(losses, count);
    for (size_t i = 0; count >= 2 && readings < end; i++) {
        struct suspect *suspect = &state->suspects[readings->rank];
        double floor = LEAST_LOSS * state->first_loss, others = rw_median_of_others(middle, own[i]);
        suspect->loss_end = own[i] > 0 && others >= 0 && floor > 0 ? round->step + 1 : 0;
        if (suspect->loss_end)
            suspect->log_losses = (float)log(fmax(own[i], floor) / fmax(others, floor));
        for (int32_t rank = readings->rank; readings < end && readings->rank == rank;)
            readings++;
    }
    free(losses);
}

struct summary {
    double mean;
    double score;
};

static struct summary summarise(const struct suspect *suspect, size_t length, enum measure measure)
{
    double sum = 0, squares = 0, known = 0;
    for (uint64_t i = suspect->count - length; i < suspect->count; i++) {
        double value = suspect->samples[i % WINDOW][measure];
        if (!isnan(value)) {
            known++;
            sum += value;
            squares += value * value;
        }
    }
    if (2 * known < (double)length)
        return (struct summary){NAN, 0};
    /* A few samples can be alike by chance, so their deviation is taken to be at least this. */
    double mean = sum / known, deviation = fmax(0.1, rw_deviation(sum, squares, known));
    return (struct summary){mean, mean * sqrt(known - 1) / deviation};
}

static uint64_t onset(const struct suspect *suspect, enum measure measure, double mean)
{
    size_t length = suspect->count < WINDOW ? suspect->count : WINDOW, first = 0, end = length;
    double values[WINDOW];
    for (size_t i = 0; i < length; i++)
        values[i] = suspect->samples[(suspect->count - length + i) % WINDOW][measure] / mean;
    rw_strongest_stretch(values, 0.5, &first, &end);
    return suspect->steps[(suspect->count - length + first) % WINDOW];
}

static void test(struct suspect *suspect, size_t length)
{
    struct summary all[MEASURE_COUNT];
    for (int measure = 0; measure < MEASURE_COUNT; measure++)
        all[measure] = summarise(suspect, length, measure);
    bool higher_loss =
        all[LOG_LOSSES].mean >= log(HIGHER_LOSS) && all[LOG_LOSSES].score >= MIN_SCORE;
    /* Of two, either may be the odd one, unless the loss tells. */
    if (!(all[STRENGTH].mean >= LEAST_NORM) || (suspect->of_two && !higher_loss))
        return;
    bool by_size = fabs(all[LOG_RATIO].mean) >= log(min_ratios[higher_loss]) &&
                   fabs(all[LOG_RATIO].score) >= MIN_SCORE;
    bool by_direction = all[TURN].mean >= min_turns[higher_loss] && all[TURN].score >= MIN_SCORE;
    struct evidence *evidence = &suspect->evidence;
    if ((!by_size && !by_direction) || evidence->wild)
        return;
    enum measure strongest = higher_loss ? LOG_LOSSES : by_size ? LOG_RATIO : TURN;
    if (!evidence->by_size && !evidence->by_direction)
        evidence->first_step = onset(suspect, strongest, all[strongest].mean);
    evidence->by_size = by_size;
    evidence->by_direction = by_direction;
    evidence->last_step = suspect->steps[(suspect->count - 1) % WINDOW];
    for (int measure = 0; measure < MEASURE_COUNT; measure++)
        evidence->means[measure] = all[measure].mean;
}

static bool is_blamed(const struct suspect *suspect)
{
    return suspect->evidence.by_size || suspect->evidence.by_direction;
}

/* Zeros if it has no sketch. */
static void direction_of(const struct rw_reading *reading, double direction[RW_SKETCH_WIDTH])
{
    double squares = 0;
    for (int i = 0; i < RW_SKETCH_WIDTH; i++)
        squares += reading->sketch[i] * reading->sketch[i];
    for (int i = 0; i < RW_SKETCH_WIDTH; i++)
        direction[i] = squares > 0 ? reading->sketch[i] / sqrt(squares) : 0;
}

/* The sum of all directions gives every mean of cosines in one pass. */
static void measure_direction(const struct rw_reading *reading, const double *sum, double sketched,
                              float *sample)
{
    double own[RW_SKETCH_WIDTH], with_others = 0, among_others = 0, others = sketched - 1;
    direction_of(reading, own);
    for (int i = 0; i < RW_SKETCH_WIDTH; i++) {
        with_others += own[i] * (sum[i] - own[i]);
        among_others += (sum[i] - own[i]) * (sum[i] - own[i]);
    }
    sample[COSINE] = reading->sketched && others >= 1 ? (float)(with_others / others) : NAN;
    sample[TURN] = others >= 2
                       ? (float)((among_others - others) / (others * (others - 1))) - sample[COSINE]
                       : NAN;
}

/* `others` is the median of the other ranks' norms. Returns whether the rank is newly blamed. */
static bool add_sample(struct suspect *suspect, const struct rw_round *round,
                       const struct rw_reading *reading, double others, float *sample)
{
    bool was_blamed = is_blamed(suspect);
    double norm = reading->stats.norm, larger = fmax(norm, others), least = 1e-6 * larger;
    sample[LOG_RATIO] = (float)log(fmax(norm, least) / fmax(others, least));
    sample[LOG_LOSSES] =
        suspect->loss_end && suspect->loss_end >= round->step ? suspect->log_losses : NAN;
    if (suspect->first_norm == 0)
        suspect->first_norm = others;
    /* A loss scaler changes all norms alike, which says nothing of how much is left to learn. */
    sample[STRENGTH] =
        reading->flags & RW_READING_SCALED ? 1 : (float)fmin(1, larger / suspect->first_norm);
    suspect->of_two = round->readings.count == 2;
    memcpy(suspect->samples[suspect->count % WINDOW], sample, sizeof(suspect->samples[0]));
    suspect->steps[suspect->count++ % WINDOW] = round->step;

    if (!was_blamed && suspect->count > EARLY_STEPS &&
        norm > WILD * fmax(others, suspect->highest_norm)) {
        suspect->evidence = (struct evidence){true, false, true, round->step, round->step, {0}};
        for (int measure = 0; measure < MEASURE_COUNT; measure++)
            suspect->evidence.means[measure] = sample[measure];
        suspect->evidence.means[LOG_RATIO] = log(norm / fmax(others, DBL_MIN));
    }
    for (size_t i = 0; i < RW_COUNT_OF(windows); i++)
        if (suspect->count >= windows[i])
            test(suspect, windows[i]);
    return !was_blamed && is_blamed(suspect);
}

static bool note_gradients(struct outliers *state, const struct rw_round *round)
{
    const struct rw_reading *readings = round->readings.items;
    size_t count = round->readings.count;
    double sum[RW_SKETCH_WIDTH] = {0}, direction[RW_SKETCH_WIDTH], sketched = 0, highest = 0;
    for (size_t i = 0; i < count; i++) {
        if (!rw_is_finite_reading(&readings[i]) || !(readings[i].stats.norm >= 0) ||
            readings[i].stats.count != readings->stats.count ||
            (i && readings[i].rank == readings[i - 1].rank))
            return false;
        highest = fmax(highest, readings[i].stats.norm);
        sketched += readings[i].sketched;
        direction_of(&readings[i], direction);
        for (int lane = 0; lane < RW_SKETCH_WIDTH; lane++)
            sum[lane] += direction[lane];
    }
    if (highest == 0)
        return false;

    double *norms = rw_calloc(count, sizeof(*norms));
    for (size_t i = 0; i < count; i++)
        norms[i] = readings[i].stats.norm;
    struct rw_middle middle = rw_find_middle(norms, count);
    bool news = false;
    for (size_t i = 0; i < count; i++) {
        float sample[MEASURE_COUNT];
        measure_direction(&readings[i], sum, sketched, sample);
        /* Of three, the others' median is their mean, which one wild rank would move. */
        double others =
            count == 3 ? middle.middle : rw_median_of_others(middle, readings[i].stats.norm);
        struct suspect *suspect = &state->suspects[readings[i].rank];
        news |= add_sample(suspect, round, &readings[i], others, sample);
        suspect->highest_norm = fmax(suspect->highest_norm, highest);
    }
    free(norms);
    return news;
}

static bool compare(void *state, const struct rw_attempt *attempt, const struct rw_round *round)
{
    (void)attempt;
    if (rw_is_loss(round->tensor))
        note_losses(state, round);
    return round->tensor->role == RW_ROLE_LOCAL_GRADIENT && round->tensor->whole && round->alike &&
           round->readings.count >= 2 && note_gradients(state, round);
}

static void report_suspect(const struct evidence *evidence, const struct rw_rank *rank,
                           struct rw_draft *draft)
{
    const double *means = evidence->means;
    Rw__Finding *finding =
        rw_draft_finding(draft, "gradient_outlier", evidence->wild ? RW_HIGH : RW_MEDIUM);
    rw_blame(draft, finding, rank);
    finding->cause = rw_draft_text(draft, "%s", evidence->by_direction ? "direction" : "size");
    RW_SET(finding, first_step, evidence->first_step);
    RW_SET(finding, last_step, evidence->last_step);
    finding->title = rw_draft_text(draft, "%s has an outlying gradient %s step %" PRIu64,
                                   rw_say_culprits(draft, finding), evidence->wild ? "in" : "since",
                                   evidence->first_step);
    char *text = rw_draft_text(
        draft, "Before the reduce, its gradient is %.3g times the size of the others'.",
        exp(means[LOG_RATIO]));
    rw_draft_metric(draft, finding, "norm_ratio", exp(means[LOG_RATIO]));
    if (!isnan(means[TURN])) {
        text = rw_draft_text(draft,
                             "%s Its cosine with theirs is %.2f, and theirs with one another %.2f.",
                             text, means[COSINE], means[COSINE] + means[TURN]);
        rw_draft_metric(draft, finding, "cosine", means[COSINE]);
        rw_draft_metric(draft, finding, "peer_cosine", means[COSINE] + means[TURN]);
    }
    if (means[LOG_LOSSES] >= log(HIGHER_LOSS))
        text = rw_draft_text(draft, "%s Its loss is at least %.2g times theirs.", text,
                             exp(means[LOG_LOSSES]));
    finding->description =
        rw_draft_text(draft, "%s The reduce passes this on to every replica.", text);
    finding->suggestion = rw_draft_text(
        draft, "%s",
        evidence->wild
            ? "run that step again with the same batch on another host; suspect the host only "
              "if the gradient is normal there"
            : "look at this rank's data and labels, and at how it scales its loss");
}

static void report(const void *pointer, const struct rw_attempt *attempt, struct rw_draft *draft)
{
    const struct outliers *state = pointer;
    uint32_t blamed = 0, compared = 0;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        blamed += is_blamed(&state->suspects[rank]);
        compared += state->suspects[rank].count > 0;
    }
    if (2 * blamed > compared || (2 * blamed == compared && blamed > 1)) {
        rw_draft_gap(
            draft, "unlike_gradients", false,
            rw_draft_text(draft,
                          "The gradients of %u of %u ranks are unlike the others', as when "
                          "ranks have different sorts of data. None is blamed.",
                          blamed, compared));
        return;
    }
    for (uint32_t rank = 0; rank < attempt->world_size; rank++)
        if (is_blamed(&state->suspects[rank]))
            report_suspect(&state->suspects[rank].evidence, attempt->ranks[rank], draft);
}

static void *create(const struct rw_attempt *attempt)
{
    return rw_calloc(1, sizeof(struct outliers) + attempt->world_size * sizeof(struct suspect));
}

const struct rw_detector rw_gradient_outlier_detector = {
    .create = create, .destroy = free, .report = report, .compare = compare};
