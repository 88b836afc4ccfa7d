/* Finds where the first NaN or Inf began. One reduce hands it to every rank, so what counts is each
 * rank's first bad value in the first bad step, and whether another rank could have sent it. */
#include "bounds.h"
#include "detector.h"
#include "words.h"

#include <inttypes.h>

#define TOGETHER_NS RW_MS

struct first {
    const struct rw_tensor *tensor; /* NULL if the rank has had none */
    uint64_t step;
    int64_t time_ns;
    uint32_t order;
    bool received; /* the rank had heard from others in this step */
    bool own;      /* it is not what a reduce gives to every rank */
};

struct non_finite {
    bool found;
    bool told;
    uint64_t step;
    uint64_t last_step;
    int64_t time_ns;
    struct first ranks[];
};

static bool counts(const struct rw_tensor *tensor, const struct rw_reading *reading)
{
    if (reading->flags & RW_READING_SCALED)
        return false;
    /* Masks hold infinities, and so does a best score before the first. */
    if (tensor->role == RW_ROLE_TENSOR)
        return reading->stats.nans;
    return !rw_is_finite_reading(reading) && (tensor->role != RW_ROLE_SCALAR || rw_is_loss(tensor));
}

/* Once all ranks' readings of that step have come. */
static bool is_settled(const struct non_finite *state, const struct rw_attempt *attempt)
{
    return state->found && attempt->rounds_closed_ns - state->time_ns >
                               rw_min(attempt->steps.pattern.period_ns, RW_MAX_TIME_NS);
}

static bool is_news(struct non_finite *state, const struct rw_attempt *attempt)
{
    bool news = !state->told && is_settled(state, attempt);
    state->told |= news;
    return news;
}

/* Whether some rank has had only finite values of the round's tensor in its step. */
static bool spares_a_rank(const struct rw_round *round)
{
    const struct rw_reading *readings = round->readings.items;
    bool finite = true;
    for (size_t i = 0; i < round->readings.count; i++) {
        finite &= !counts(round->tensor, &readings[i]);
        if (i + 1 < round->readings.count && readings[i + 1].rank == readings[i].rank)
            continue;
        if (finite)
            return true;
        finite = true;
    }
    return false;
}

/* A loss or a plain tensor may be a mean over the ranks, which only one of them reports. */
static bool is_own(const struct rw_round *round, bool received, bool spares_replica, bool spares)
{
    enum rw_role role = round->tensor->role;
    if (role == RW_ROLE_GRADIENT || role == RW_ROLE_PARAMETER)
        return spares_replica;
    return !received || spares || (role != RW_ROLE_SCALAR && role != RW_ROLE_TENSOR);
}

static bool compare(void *pointer, const struct rw_attempt *attempt, const struct rw_round *round)
{
    struct non_finite *state = pointer;
    const struct rw_reading *readings = round->readings.items;
    size_t bad = 0;
    for (size_t i = 0; i < round->readings.count; i++)
        bad += counts(round->tensor, &readings[i]);
    bool spares = bad && spares_a_rank(round),
         spares_replica = spares && rw_round_has_replicas(round);
    for (const struct rw_reading *at = readings; bad && at < readings + round->readings.count;
         at++) {
        struct first *first = &state->ranks[at->rank];
        if (!counts(round->tensor, at))
            continue;
        if (!state->found || round->step < state->step) {
            state->step = round->step;
            state->time_ns = at->time_ns;
        }
        state->found = true;
        state->last_step = round->step > state->last_step ? round->step : state->last_step;
        if (first->tensor &&
            (first->step != round->step ? first->step < round->step : first->order <= at->order))
            continue;
        bool received = at->flags & RW_READING_RECEIVED;
        bool own = is_own(round, received, spares_replica, spares);
        *first = (struct first){round->tensor, round->step, at->time_ns, at->order, received, own};
    }
    return is_news(state, attempt);
}

static bool observe(void *state, const struct rw_attempt *attempt)
{
    return is_news(state, attempt);
}

/* The lower, the better the evidence that it began there. */
enum doubt {
    UNHEARD, /* the rank had had nothing from others in the step */
    HEARD,
    SENT, /* it is at a place that another stage of a pipeline feeds */
    REDUCED,
};

static bool is_stage(const struct rw_rank *rank)
{
    return rank->timed_ns[RW_OP_RECV] > 0;
}

/* A layer's output is told only if its input was finite, so on a stage nothing else is proof. */
static enum doubt doubt_of(const struct non_finite *state, const struct rw_attempt *attempt,
                           uint32_t rank)
{
    const struct first *first = &state->ranks[rank];
    if (!first->tensor || !first->own)
        return REDUCED;
    if (!first->received)
        return UNHEARD;
    return is_stage(attempt->ranks[rank]) && first->tensor->role != RW_ROLE_OUTPUT ? SENT : HEARD;
}

static bool is_in_first_step(const struct non_finite *state, const struct first *first)
{
    return first->tensor && first->step == state->step;
}

/* The shards of a stage tell of a pass together, when it is over, and number its places alike. */
static bool is_earlier(const struct first *a, const struct first *b)
{
    return llabs(a->time_ns - b->time_ns) < TOGETHER_NS && a->order != b->order &&
                   a->step == b->step
               ? a->order < b->order
               : a->time_ns < b->time_ns;
}

/* The rank with the best evidence. Stages number their work apart, so among them time decides. */
static uint32_t find_witness(const struct non_finite *state, const struct rw_attempt *attempt)
{
    uint32_t best = UINT32_MAX;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        const struct first *first = &state->ranks[rank];
        if (!is_in_first_step(state, first))
            continue;
        if (best == UINT32_MAX)
            best = rank;
        enum doubt doubt = doubt_of(state, attempt, rank), least = doubt_of(state, attempt, best);
        bool earlier = is_stage(attempt->ranks[rank]) ? is_earlier(first, &state->ranks[best])
                                                      : first->order < state->ranks[best].order;
        if (doubt < least || (doubt == least && earlier))
            best = rank;
    }
    return best;
}

/* Whether the other rank may have had it first, and passed it to the witness. */
static bool may_precede(const struct non_finite *state, const struct rw_attempt *attempt,
                        uint32_t other, uint32_t witness)
{
    const struct first *rival = &state->ranks[other], *origin = &state->ranks[witness];
    bool earlier = is_earlier(rival, origin);
    if (!is_in_first_step(state, rival))
        return earlier; /* then the two do not count steps alike */
    enum doubt doubt = doubt_of(state, attempt, other);
    if (doubt == REDUCED || doubt_of(state, attempt, witness) == UNHEARD)
        return false;
    /* Ranks that compute side by side tell a place in the forward pass only once that is over. */
    bool told_late = origin->tensor->role >= RW_ROLE_INPUT && !is_stage(attempt->ranks[witness]);
    return (doubt == HEARD && rival->order <= origin->order) || (earlier && !told_late);
}

static bool can_be_blamed(const struct non_finite *state, const struct rw_attempt *attempt,
                          uint32_t witness)
{
    for (uint32_t rank = 0; rank < attempt->world_size; rank++)
        if (rank != witness && state->ranks[rank].tensor &&
            may_precede(state, attempt, rank, witness))
            return false;
    return doubt_of(state, attempt, witness) <= HEARD;
}

static const char *say_place(struct rw_draft *draft, const struct first *origin)
{
    const struct rw_tensor *tensor = origin->tensor;
    static const char *const leads[RW_ROLE_COUNT] = {
        [RW_ROLE_TENSOR] = "the tensor",
        [RW_ROLE_PARAMETER] = "the parameter",
        [RW_ROLE_GRADIENT] = "the reduced gradient of",
        [RW_ROLE_LOCAL_GRADIENT] = "the gradient of",
        [RW_ROLE_SCALAR] = "the",
        [RW_ROLE_INPUT] = "the model's",
        [RW_ROLE_OUTPUT] = "the output of",
    };
    if (tensor->whole)
        return "the gradient, before the reduce";
    return rw_draft_text(draft, "%s %s", leads[tensor->role], tensor->name);
}

static const char *suggestion(const struct first *origin, bool blamed)
{
    if (origin->tensor->role == RW_ROLE_INPUT)
        return "look at that step's batch, and at the code that reads and prepares it";
    if (!blamed)
        return "go back to a checkpoint before that step, with a lower learning rate, gradient "
               "clipping or a wider type";
    return "run that step again with the same batch on another host: if it fails there too, look "
           "at the batch and at that place in the model; if not, suspect the host";
}

/* Gives the finding the ranks whose evidence is as good as the witness's. */
static void name_ranks(const struct non_finite *state, const struct rw_attempt *attempt,
                       uint32_t witness, Rw__Finding *finding, struct rw_draft *draft)
{
    enum doubt doubt = doubt_of(state, attempt, witness);
    for (uint32_t rank = 0; rank < attempt->world_size; rank++) {
        const struct first *first = &state->ranks[rank];
        if (is_in_first_step(state, first) && doubt_of(state, attempt, rank) == doubt &&
            (doubt == UNHEARD || first->order == state->ranks[witness].order))
            rw_blame(draft, finding, attempt->ranks[rank]);
    }
}

/* Says how it spread, or why the finding's ranks are not to blame; then it takes them out. */
static const char *say_spread(Rw__Finding *finding, bool blamed, uint32_t reached, uint32_t seen,
                              struct rw_draft *draft)
{
    uint32_t began = finding->n_ranks;
    if (blamed && (began == 1 || 2 * began <= seen))
        return reached > began ? rw_draft_text(draft, "From there it reached %u other rank%s.",
                                               reached - began, rw_plural(reached - began))
                               : "It was seen on no other rank.";
    finding->n_ranks = finding->n_hosts = finding->n_gpus = 0;
    if (blamed)
        return rw_draft_text(draft, "It began on %u of %u ranks at once, so none is blamed.", began,
                             seen);
    return rw_draft_text(draft,
                         "It was first seen on %s, after the ranks had exchanged data, so which "
                         "rank it came from cannot be told.",
                         rw_say_ranks(finding->ranks, began).text);
}

static void report(const void *pointer, const struct rw_attempt *attempt, struct rw_draft *draft)
{
    const struct non_finite *state = pointer;
    if (!is_settled(state, attempt))
        return;
    uint32_t witness = find_witness(state, attempt), reached = 0;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++)
        reached += state->ranks[rank].tensor != NULL;
    const struct first *origin = &state->ranks[witness];
    Rw__Finding *finding = rw_draft_finding(draft, "non_finite", RW_CRITICAL);
    name_ranks(state, attempt, witness, finding, draft);
    const char *spread = say_spread(finding, can_be_blamed(state, attempt, witness), reached,
                                    attempt->matcher.seen_count, draft);

    RW_SET(finding, first_step, state->step);
    RW_SET(finding, last_step, state->last_step);
    if (!origin->tensor->whole)
        finding->location = rw_draft_text(draft, "%s", origin->tensor->name);
    finding->title = rw_draft_text(draft, "a NaN or Inf began%s%s in step %" PRIu64 ", in %s",
                                   finding->n_ranks ? " on " : "",
                                   finding->n_ranks ? rw_say_culprits(draft, finding) : "",
                                   state->step, say_place(draft, origin));
    finding->description = rw_draft_text(
        draft, "All that was checked before was finite. %s The last was seen in step %" PRIu64 ".",
        spread, state->last_step);
    finding->suggestion = rw_draft_text(draft, "%s", suggestion(origin, finding->n_ranks));
    rw_draft_metric(draft, finding, "ranks_reached", reached);
}

static void *create(const struct rw_attempt *attempt)
{
    return rw_calloc(1, sizeof(struct non_finite) + attempt->world_size * sizeof(struct first));
}

const struct rw_detector rw_non_finite_detector = {
    .create = create, .destroy = free, .observe = observe, .report = report, .compare = compare};
