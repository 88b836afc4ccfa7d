/* Tells what a rise in the step's time comes from: all ranks, some of them, or the network. */
#include "past.h"

#include "core_speed.h"
#include "words.h"

#include <math.h>
#include <string.h>

/* Of the step's rise. In a pipeline the step grows by several times what one stage does. */
#define WORK_EXPLAINS 0.2
#define TRANSFER_EXPLAINS 0.3

/* Of the step: a smaller rise in work is not told from noise. */
#define LEAST_WORK 0.012

/* Of the largest rise in a rank's work. Some ranks are stragglers only if all are clearly one or
 * the other. */
#define RISEN 0.5
#define FLAT 0.33

/* Of the ranks, which may be flat in a slowdown of all. */
#define FEW 0.1

/* A host's cores change speed by themselves. Within RW_PASSING_NS that is told only if the step
 * stays this many times as long. */
#define CORES_VARY 1.4

/* Of the excess. */
#define EXPLAINS 0.5

/* The rise, in the mean slow step. */
struct rise {
    double step_ns;
    double work_ns; /* of the rank that has the most */
    double mean_work_ns;
    double transfer_ns;
    size_t known;
    size_t flat;
    RW_VECTOR(int32_t) risen;
    struct rw_evidence evidence;
};

static double more_in_a_step(const struct rw_rank_past *rank, int measure)
{
    return rank->own[measure] / rank->steps[measure] - rank->normal[measure];
}

static void add_evidence(struct rise *rise, const struct rw_past *past)
{
    double count = (double)rise->risen.count;
    for (size_t i = 0; i < rise->risen.count; i++) {
        const struct rw_rank_past *rank = &past->ranks[rise->risen.items[i]];
        for (int measure = 0; measure < RW_MEASURE_COUNT; measure++) {
            double steps = rank->steps[measure] / count;
            rw_measured_add(&rise->evidence.of[measure],
                            (struct rw_measured){rank->own[measure] / count,
                                                 steps > 0 ? rank->normal[measure] * steps : NAN,
                                                 more_in_a_step(rank, RW_WORK) * steps, steps});
        }
    }
}

static struct rise measure_rise(const struct rw_past *past, const struct rw_attempt *attempt,
                                const bool *named)
{
    const struct rw_span *span = &past->episodes.counted;
    struct rise rise = {.step_ns = span->cost_ns / (double)span->steps};
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t i = 0; i < attempt->world_size; i++) {
            const struct rw_rank_past *rank = &past->ranks[i];
            double work_ns =
                rank->more_work_ns / (double)(span->steps + past->episodes.current.steps);
            if (named[i] || isnan(more_in_a_step(rank, RW_PAST_TRANSFER)))
                continue;
            if (pass == 0) {
                rise.known++;
                rise.work_ns = fmax(rise.work_ns, work_ns);
                rise.mean_work_ns += work_ns;
                rise.transfer_ns += more_in_a_step(rank, RW_PAST_TRANSFER);
            } else if (work_ns >= RISEN * rise.work_ns) {
                RW_PUSH(rise.risen, (int32_t)i);
            } else {
                rise.flat += work_ns <= FLAT * rise.work_ns;
            }
        }
    }
    rise.mean_work_ns /= (double)rise.known;
    rise.transfer_ns /= (double)rise.known;
    add_evidence(&rise, past);
    return rise;
}

static bool is_network(const struct rise *rise)
{
    return rise->transfer_ns > rise->mean_work_ns &&
           rise->transfer_ns >= TRANSFER_EXPLAINS * rise->step_ns;
}

static bool is_work(const struct rise *rise, const struct rw_past *past)
{
    return !is_network(rise) && rise->work_ns >= WORK_EXPLAINS * rise->step_ns &&
           rise->work_ns >= LEAST_WORK * past->step_ns;
}

static bool explains(const struct rise *rise, enum rw_measure measure)
{
    const struct rw_measured *sum = &rise->evidence.of[measure];
    return sum->excess_ns > 0 && sum->own - sum->normal >= EXPLAINS * sum->excess_ns;
}

static struct rw_cause find_cause(const struct rise *rise, const struct rw_inquiry *inquiry,
                                  struct rw_draft *draft)
{
    const struct rw_measured *cycles = &rise->evidence.of[RW_GPU_CYCLES];
    const struct rw_measured *work = &rise->evidence.of[RW_WORK];
    if (explains(rise, RW_COLLECTOR))
        return (struct rw_cause){
            "gc", "The extra time goes to collecting garbage.",
            "find what keeps ever more objects alive, or call gc.freeze() after start-up", true};
    if (explains(rise, RW_LOADER))
        return (struct rw_cause){"data_loading", "The extra time goes to waiting for batches.",
                                 "look at the storage that the loaders read, and at what else uses "
                                 "it; give them more workers",
                                 true};
    if (!explains(rise, RW_GPU_WORK))
        return rw_find_cause(inquiry, draft);
    /* A clock that has fallen gives about as many cycles in the longer step. */
    if (cycles->steps > 0 &&
        cycles->own / cycles->normal - 1 < EXPLAINS * (work->own - work->normal) / work->own)
        return (struct rw_cause){
            "gpu_throttle", "The kernels take longer, and the GPUs' clocks have fallen.",
            "check the cooling and the power limits (nvidia-smi -q -d PERFORMANCE)", true};
    return (struct rw_cause){
        "compute", "The kernels take longer, or there are more of them.",
        "look at what changed in the job at that step, such as the length of its sequences", true};
}

/* Whether the cores' own changes of speed may be all there is. */
static bool may_be_the_cores(const struct rw_past *past, const struct rise *rise,
                             const struct rw_window *window, double slower)
{
    const struct rw_measured *loop = &rise->evidence.of[RW_CORE_LOOP];
    const struct rw_measured *work = &rise->evidence.of[RW_WORK];
    return past->episodes.counted.ns < RW_PASSING_NS &&
           (slower < CORES_VARY || !rw_episodes_ongoing(&past->episodes, window) ||
            rw_core_may_explain(loop->own / loop->normal,
                                is_network(rise) ? slower : work->own / work->normal));
}

static bool is_of_the_cores(const struct rise *rise, const struct rw_past *past,
                            struct rw_cause cause)
{
    bool sampled = rise->evidence.of[RW_RUNNING].steps > 0 && !explains(rise, RW_GPU_WORK);
    return sampled && (strcmp(cause.name, "compute") == 0 || strcmp(cause.name, "unknown") == 0 ||
                       (past->crowded && strcmp(cause.name, "cpu_contention") == 0));
}

/* NULL if it is too small to tell of. The past is the job without the fault, so it needs no replay;
 * but a job that cannot be replayed is not understood well enough to be priced. */
static Rw__Finding *add_finding(const struct rw_past *past, const struct rw_pricer *pricer,
                                const char *kind, double part, struct rw_draft *draft)
{
    const struct rw_window *window = &pricer->attempt->window;
    const struct rw_span *span = &past->episodes.counted;
    double share = part * rw_episodes_share(&past->episodes, window);
    if (rw_severity_of(share) == RW_LOW &&
        !(strcmp(kind, "straggler") == 0 && rw_episodes_ongoing(&past->episodes, window)))
        return NULL;
    Rw__Finding *finding = rw_draft_finding(draft, kind, rw_severity_of(share));
    RW_SET(finding, first_step, span->first_step);
    RW_SET(finding, last_step, span->last_step);
    if (rw_can_price(pricer))
        rw_set_price(finding, 1 / (1 - share));
    rw_draft_metric(draft, finding, "excess_share", share);
    rw_draft_metric(draft, finding, "step_s",
                    1e-9 * (past->step_ns + span->cost_ns / (double)span->steps));
    rw_draft_metric(draft, finding, "earlier_step_s", 1e-9 * past->step_ns);
    return finding;
}

static const char *say_rise(const struct rw_past *past, const struct rise *rise,
                            struct rw_draft *draft)
{
    return rw_draft_text(draft, "A step takes %s, where it took %s before.",
                         rw_say_seconds(1e-9 * (past->step_ns + rise->step_ns)).text,
                         rw_say_seconds(1e-9 * past->step_ns).text);
}

static const char *say_work(const struct rise *rise, Rw__Finding *finding, struct rw_draft *draft)
{
    const struct rw_measured *work = &rise->evidence.of[RW_WORK];
    double now_s = 1e-9 * work->own / work->steps, before_s = 1e-9 * work->normal / work->steps;
    rw_draft_metric(draft, finding, "compute_s", now_s);
    rw_draft_metric(draft, finding, "earlier_compute_s", before_s);
    return rw_draft_text(draft, "from %s to %s", rw_say_seconds(before_s).text,
                         rw_say_seconds(now_s).text);
}

/* Whether their peers could not have shown them up, and they are not just all that do one thing. */
static bool only_the_past_tells(const struct rise *rise, const struct rw_attempt *attempt,
                                const struct rw_cast *cast)
{
    bool *risen = rw_calloc(attempt->world_size, sizeof(bool)), tells = true;
    bool one_of_many_hosts = rw_on_one_host(attempt, rise->risen.items, rise->risen.count) &&
                             !rw_on_one_host(attempt, NULL, 0);
    for (size_t i = 0; i < rise->risen.count; i++)
        risen[rise->risen.items[i]] = true;
    for (size_t first = 0, end; first < cast->count; first = end) {
        end = rw_role_end(cast->members, cast->count, first);
        size_t count = 0;
        for (size_t i = first; i < end; i++)
            count += risen[cast->members[i].rank];
        tells &= count == 0 || (2 * count > end - first &&
                                (count < end - first || count == 1 || one_of_many_hosts));
    }
    free(risen);
    return tells;
}

static bool any(const bool *ranks, uint32_t count)
{
    return memchr(ranks, true, count) != NULL;
}

void rw_past_report_stragglers(const struct rw_past *past, const struct rw_pricer *pricer,
                               const struct rw_cast *cast, bool *named, struct rw_draft *draft)
{
    const struct rw_attempt *attempt = pricer->attempt;
    if (!rw_past_has_risen(past) || any(named, attempt->world_size))
        return;
    struct rise rise = measure_rise(past, attempt, named);
    struct rw_inquiry inquiry = {attempt, &rise.evidence, rise.risen.items, rise.risen.count, false,
                                 true,    false};
    Rw__Finding *finding = NULL;
    struct rw_cause cause;
    if (is_work(&rise, past) && (double)rise.flat > FEW * (double)rise.known &&
        rise.flat + rise.risen.count == rise.known && only_the_past_tells(&rise, attempt, cast)) {
        const struct rw_measured *work = &rise.evidence.of[RW_WORK];
        cause = find_cause(&rise, &inquiry, draft);
        if (!is_of_the_cores(&rise, past, cause) ||
            !(past->crowded ||
              may_be_the_cores(past, &rise, &attempt->window, work->own / work->normal)))
            finding = add_finding(past, pricer, "straggler", 1, draft);
    }
    for (size_t i = 0; finding && i < rise.risen.count; i++) {
        named[rise.risen.items[i]] = true;
        rw_blame(draft, finding, attempt->ranks[rise.risen.items[i]]);
    }
    if (finding) {
        bool one = finding->n_ranks == 1;
        finding->cause = rw_draft_text(draft, "%s", cause.name);
        finding->title =
            rw_draft_text(draft, "%s %s %s %s", rw_say_culprits(draft, finding),
                          rw_say_is(&past->episodes, &attempt->window, finding->n_ranks),
                          one ? "a straggler" : "stragglers",
                          rw_say_when(draft, &past->episodes, &attempt->window));
        finding->description = rw_draft_text(draft,
                                             "%s %s work between communication calls rose %s, "
                                             "while that of the other ranks stayed as it was. %s",
                                             say_rise(past, &rise, draft), one ? "Its" : "Their",
                                             say_work(&rise, finding, draft), cause.evidence);
        finding->suggestion = rw_draft_text(draft, "%s", cause.suggestion);
        rw_cause_metrics(&inquiry, finding, draft);
    }
    free(rise.risen.items);
}

static bool has_imbalance(const Rw__Report *report, uint64_t from_step)
{
    for (size_t i = rw_first_own_finding(report); i < report->n_findings; i++)
        if (strcmp(report->findings[i]->kind, "imbalance") == 0 &&
            report->findings[i]->first_step >= from_step)
            return true;
    return false;
}

static void tell_slowdown(const struct rw_past *past, const struct rise *rise,
                          struct rw_cause cause, const struct rw_window *window,
                          Rw__Finding *finding, struct rw_draft *draft)
{
    finding->cause = rw_draft_text(draft, "%s", cause.name);
    finding->title =
        rw_draft_text(draft, "the whole job %s slower %s", rw_say_is(&past->episodes, window, 1),
                      rw_say_when(draft, &past->episodes, window));
    finding->suggestion = rw_draft_text(draft, "%s", cause.suggestion);
    const char *where;
    if (is_network(rise)) {
        where = rw_draft_text(draft, "The mean rank's transfers take %s more.",
                              rw_say_seconds(1e-9 * rise->transfer_ns).text);
        rw_draft_metric(draft, finding, "extra_transfer_s", 1e-9 * rise->transfer_ns);
    } else {
        where = rw_draft_text(draft, "The work between communication calls rose %s on %s alike.",
                              say_work(rise, finding, draft),
                              (double)rise->flat <= FEW * (double)rise->known
                                  ? "all ranks"
                                  : rw_say_ranks(rise->risen.items, rise->risen.count).text);
    }
    finding->description =
        rw_draft_text(draft, "%s %s %s", say_rise(past, rise, draft), where, cause.evidence);
}

void rw_past_report_slowdown(const struct rw_past *past, const struct rw_pricer *pricer,
                             const bool *named, struct rw_draft *draft)
{
    static const struct rw_cause network = {
        "network", "The ranks' work is as it was, and no one host is seen to be behind it.",
        "look at what else has used the network since then, and at the switches' error counters",
        false};
    const struct rw_attempt *attempt = pricer->attempt;
    const struct rw_span *span = &past->episodes.counted;
    if (!rw_past_has_risen(past))
        return;
    struct rise rise = measure_rise(past, attempt, named);
    struct rw_inquiry inquiry = {attempt, &rise.evidence, rise.risen.items, rise.risen.count, false,
                                 true,    false};
    bool all = (double)rise.flat <= FEW * (double)rise.known,
         stragglers = any(named, attempt->world_size), doubtful = true;
    bool uneven = has_imbalance(
        draft->report,
        all ? span->first_step - rw_min((int64_t)span->first_step, RW_FEWEST_SLICES) : 0);
    struct rw_cause cause = network;
    if (is_network(&rise) && !rw_has_own_finding(draft->report, "slow_link")) {
        doubtful = (past->crowded || rw_on_one_host(attempt, NULL, 0)) && !attempt->device_timed;
        all = !doubtful || !(past->crowded && rw_on_one_host(attempt, NULL, 0));
    } else if (is_work(&rise, past) && !uneven && (all || (!stragglers && rise.risen.count > 1))) {
        cause = find_cause(&rise, &inquiry, draft);
        doubtful = is_of_the_cores(&rise, past, cause);
        all = true;
    } else {
        all = false;
    }
    /* Beside a straggler, only the others' own rise is theirs. */
    double own_ns =
        stragglers ? fmin(rise.step_ns, is_network(&rise) ? rise.transfer_ns : rise.mean_work_ns)
                   : rise.step_ns;
    Rw__Finding *finding = NULL;
    if (all &&
        !(doubtful && may_be_the_cores(past, &rise, &attempt->window, 1 + own_ns / past->step_ns)))
        finding = add_finding(past, pricer, "slowdown", own_ns / rise.step_ns, draft);
    if (finding)
        tell_slowdown(past, &rise, cause, &attempt->window, finding, draft);
    if (finding && !is_network(&rise))
        rw_cause_metrics(&inquiry, finding, draft);
    free(rise.risen.items);
}
