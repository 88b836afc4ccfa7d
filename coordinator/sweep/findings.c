/* Puts a host's grades into words: findings where it is guilty, and remarks on the rest. */
#include "verdict.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Below this share of its threshold, a slow figure is of high severity. */
#define FAR_BELOW 0.5

/* A host has one finding for each cause. */
static Rw__Finding *accuse(struct rw_verdict *verdict, const struct rw_swept *host,
                           enum rw_task task, enum rw_severity severity, char *title,
                           const char *sentence)
{
    const struct rw_task_rule *rule = &rw_task_rules[task];
    struct rw_draft *draft = verdict->draft;
    for (size_t i = draft->report->n_findings; i-- > 0;) {
        Rw__Finding *finding = draft->report->findings[i];
        if (!finding->n_hosts || strcmp(finding->hosts[0], host->name) != 0)
            break;
        if (strcmp(finding->cause, rule->cause) != 0)
            continue;
        finding->description = rw_draft_text(draft, "%s %s", finding->description, sentence);
        if ((int)severity > rw_severity_parse(finding->severity))
            finding->severity = rw_draft_text(draft, "%s", rw_severity_names[severity]);
        return finding;
    }
    Rw__Finding *finding =
        rw_blame_host(verdict, host->name, rule->cause, severity, rule->suggestion);
    finding->title = title;
    finding->description = rw_draft_text(draft, "%s", sentence);
    return finding;
}

static char *list_partners(struct rw_draft *draft, const struct rw_swept *host, enum rw_task task)
{
    const char *names[2 * RW_MAX_TRIES];
    size_t count = 0;
    RW_EACH_TRIAL (host, task, trial) {
        bool skip = !trial->partner || count == RW_COUNT_OF(names) ||
                    rw_task_grade(trial->partner, task) >= RW_SUSPECT;
        for (size_t i = 0; i < count && !skip; i++)
            skip = names[i] == trial->partner->name;
        if (!skip)
            names[count++] = trial->partner->name;
    }
    return count ? rw_draft_text(draft, " It was so with %s, which do well with other hosts.",
                                 rw_list_names(draft, names, count))
                 : rw_draft_text(draft, "%s", "");
}

static const char *last_note(const struct rw_swept *host, enum rw_task task)
{
    const char *note = NULL;
    RW_EACH_TRIAL (host, task, trial)
        if (!rw_has_failed(trial))
            note = trial->error;
    return note;
}

static const char *slowest_gpu(const struct rw_swept *host)
{
    const Rw__ProbeGpu *slowest = NULL;
    for (size_t i = 0; i < host->gpus.count; i++) {
        const Rw__ProbeGpu *gpu = host->gpus.items[i];
        if (gpu->tflop_per_s > 0 && (!slowest || gpu->tflop_per_s < slowest->tflop_per_s))
            slowest = gpu;
    }
    return slowest ? slowest->pci : NULL;
}

static Rw__Finding *accuse_of_slowness(struct rw_verdict *verdict, const struct rw_swept *host,
                                       enum rw_measure measure)
{
    struct rw_draft *draft = verdict->draft;
    const struct rw_measure_rule *rule = &rw_measure_rules[measure];
    const struct rw_rating *rating = &host->ratings[measure];
    bool by_like = rating->best < rule->slow * rating->like;
    char *text =
        rw_draft_text(draft, "Its %s is %s", rule->noun, rw_say_merit(measure, rating->best).text);
    if (rating->readings > 1 && measure != RW_MEASURE_GPU_COUNT)
        text = rw_draft_text(draft, "%s at best, in %u readings", text, rating->readings);
    if (by_like)
        text = rw_draft_text(draft, "%s; %s have %s", text,
                             rating->peers ? "like hosts" : "its other GPUs",
                             rw_say_merit(measure, rating->like).text);
    if (rating->by_past)
        text = rw_draft_text(draft, "%s; earlier sweeps found %s", text,
                             rw_say_merit(measure, rating->own_past).text);
    double expected = by_like ? rating->like : rating->past;
    const char *noun = rw_task_rules[rule->task].noun;
    char *title = measure == RW_MEASURE_GPU_COUNT
                      ? rw_draft_text(draft, "%s has lost a GPU", host->name)
                      : rw_draft_text(draft, "%s is slow in the %s probe", host->name, noun);
    Rw__Finding *finding =
        accuse(verdict, host, rule->task,
               rating->best < FAR_BELOW * rule->slow * expected ? RW_HIGH : RW_MEDIUM, title,
               rw_draft_text(draft, "%s.", text));
    rw_draft_metric(draft, finding, rule->field, rw_unmerit(measure, rating->best));
    rw_draft_metric(draft, finding,
                    rw_draft_text(draft, "%s_%s", by_like ? "peer" : "earlier", rule->field),
                    rw_unmerit(measure, by_like ? rating->like : rating->own_past));
    if (measure == RW_MEASURE_GPU_PRODUCT && slowest_gpu(host))
        finding->location = rw_draft_text(draft, "%s", slowest_gpu(host));
    return finding;
}

static Rw__Finding *accuse_of_failure(struct rw_verdict *verdict, const struct rw_swept *host,
                                      enum rw_task task)
{
    struct rw_draft *draft = verdict->draft;
    const struct rw_fitness *fitness = &host->fitness[task];
    const struct rw_trial *worst = &host->trials.items[fitness->worst];
    const char *noun = rw_task_rules[task].noun;
    char *title = rw_draft_text(draft, "%s %s the %s probe", host->name,
                                worst->outcome == RW_OUTCOME_STUCK ? "hangs in" : "fails", noun);
    char *times =
        fitness->failures > 1 ? rw_draft_text(draft, " %u times", fitness->failures) : NULL;
    return accuse(
        verdict, host, task, RW_HIGH, title,
        rw_draft_text(draft, "The %s probe failed%s: %s.", noun, times ? times : "", worst->error));
}

static void remark_on_failures(struct rw_verdict *verdict, const struct rw_swept *host,
                               enum rw_task task)
{
    const struct rw_fitness *fitness = &host->fitness[task];
    const struct rw_task_rule *rule = &rw_task_rules[task];
    if (fitness->grade == RW_SOUND && rule->paired) {
        RW_EACH_TRIAL (host, task, trial)
            if (rw_has_failed(trial) && trial->first &&
                trial->partner->fitness[task].grade == RW_SOUND)
                rw_remark(verdict, host->name, "pair_failed", false,
                          "the %s probe failed with %s, though each works with other hosts: %s",
                          rule->noun, trial->partner->name, trial->error);
        return;
    }
    const char *error = host->trials.items[fitness->worst].error;
    if (fitness->grade == RW_SOUND)
        rw_remark(verdict, host->name, "passing_failure", false,
                  "the %s probe failed, and then worked: %s", rule->noun, error);
    else
        rw_remark(verdict, host->name, "probe_failed", true,
                  "the %s probe failed, and no one host is known to be why: %s", rule->noun, error);
}

/* A pair's figure is as much the partner's, so its doubt is never told of one host alone. */
static void remark_on_doubt(struct rw_verdict *verdict, const struct rw_swept *host,
                            enum rw_measure measure)
{
    const struct rw_measure_rule *rule = &rw_measure_rules[measure];
    const struct rw_rating *rating = &host->ratings[measure];
    struct rw_draft *draft = verdict->draft;
    bool late =
        (int)rating->readings < rw_task_rules[rule->task].strikes && verdict->sweep->cut_short;
    const char *figure =
        rw_draft_text(draft, "%s is %s where %s was expected", rule->noun,
                      rw_say_merit(measure, rating->best).text,
                      rw_say_merit(measure, fmax(rating->upper, rating->past)).text);
    const char *names[2 * RW_MAX_TRIES];
    size_t count = 0, guilty = 0;
    RW_EACH_TRIAL (host, rule->task, trial) {
        bool skip = !trial->partner || isnan(trial->merits[measure]) || count == RW_COUNT_OF(names);
        for (size_t i = 0; i < count && !skip; i++)
            skip = names[i] == trial->partner->name;
        if (skip)
            continue;
        names[count++] = trial->partner->name;
        guilty += rw_task_grade(trial->partner, rule->task) == RW_GUILTY;
    }
    if (!count)
        rw_remark(verdict, host->name, "unsettled", true, "the %s, but %s", figure,
                  late ? "there was no time to measure again"
                       : "too few sound hosts are like it to say which is at fault");
    else if (guilty == count)
        rw_remark(verdict, host->name, "unsettled", true,
                  "the %s is not judged, as it was measured only with the unhealthy %s", rule->noun,
                  rw_list_names(draft, names, count));
    else
        rw_remark_on_pair(
            verdict, host->name,
            rw_draft_text(draft,
                          "The network is slow between %s and %s%s, and the sweep cannot yet tell "
                          "which is at fault: %s. At %s's end, the %s.",
                          host->name, count > 1 ? "each of " : "",
                          rw_list_names(draft, names, count),
                          late ? "there was no time to measure again (see --timeout)"
                               : "too few sound hosts are like them",
                          host->name, figure));
}

static void remark_on_figure(struct rw_verdict *verdict, const struct rw_swept *host,
                             enum rw_measure measure)
{
    const struct rw_measure_rule *rule = &rw_measure_rules[measure];
    const struct rw_rating *rating = &host->ratings[measure];
    const struct rw_task_rule *task = &rw_task_rules[rule->task];
    const struct rw_sweep *sweep = verdict->sweep;
    if (rating->grade == RW_SUSPECT && 2 * rating->lows > rating->readings)
        remark_on_doubt(verdict, host, measure);
    else if (rating->grade >= RW_NOISY)
        rw_remark(verdict, host->name, "noisy", false,
                  "the %s probe gave low readings that other work may explain", task->noun);
    else if (rating->grade == RW_ALONE && task->strikes && sweep->hosts.count >= RW_LEAST_LIKE)
        rw_remark(verdict, host->name, "no_like", false,
                  "the %s probe has no past and too few like hosts to be judged by", task->noun);
    if (rating->own_past && sweep->all_kept[measure] && sweep->all_kept[measure] < rule->slow)
        rw_remark(verdict, host->name, "all_slower", false,
                  "the %s is not judged by its past, as most hosts' is worse than it was",
                  rule->noun);
}

static bool was_always_busy(const struct rw_swept *host, enum rw_task task)
{
    bool busy = host->fitness[task].grade == RW_SOUND;
    RW_EACH_TRIAL (host, task, trial)
        busy &= trial->disturbed;
    return busy;
}

static void judge_task(struct rw_verdict *verdict, const struct rw_swept *host, enum rw_task task)
{
    const struct rw_fitness *fitness = &host->fitness[task];
    const struct rw_task_rule *rule = &rw_task_rules[task];
    struct rw_draft *draft = verdict->draft;
    bool guilty = rw_task_grade(host, task) == RW_GUILTY;
    Rw__Finding *finding = NULL;
    if (fitness->grade == RW_GUILTY)
        finding = accuse_of_failure(verdict, host, task);
    else if (fitness->failures)
        remark_on_failures(verdict, host, task);
    for (int measure = 0; measure < RW_MEASURE_COUNT; measure++) {
        if (rw_measure_rules[measure].task != task)
            continue;
        if (host->ratings[measure].grade == RW_GUILTY)
            finding = accuse_of_slowness(verdict, host, measure);
        else if (!guilty)
            remark_on_figure(verdict, host, measure);
    }
    const char *note = last_note(host, task);
    if (finding)
        finding->description = rw_draft_text(
            draft, "%s%s%s%s%s", finding->description, list_partners(draft, host, task),
            note ? " Note that " : "", note ? note : "", note ? "." : "");
    else if (note)
        rw_remark(verdict, host->name, "not_measured", false, "the %s probe found that %s",
                  rule->noun, note);
    if (task == RW_TASK_COMPUTE && was_always_busy(host, task))
        rw_remark(verdict, host->name, "busy", false,
                  "other work was running, so only a large fault would show");
    else if (task == RW_TASK_GPU && was_always_busy(host, task))
        rw_remark(verdict, host->name, "busy", false,
                  "a GPU was in use, so its speed is not judged");
}

/* Whether a task that the host should have had was left out for lack of time or of its probe. */
static bool was_missed(const struct rw_sweep *sweep, const struct rw_swept *host, enum rw_task task)
{
    if (host->fitness[task].tries || rw_skips(sweep, task) || !rw_task_rules[task].strikes ||
        !sweep->cut_short)
        return false;
    if (task == RW_TASK_GPU)
        return host->hello->gpu_driver;
    if (rw_task_rules[task].paired && (!host->interface || sweep->hosts.count == 1))
        return false;
    return task < RW_TASK_NCCL_LOCAL || host->fitness[task - 1].grade == RW_SOUND;
}

void rw_judge_common_hangs(struct rw_verdict *verdict)
{
    const struct rw_sweep *sweep = verdict->sweep;
    struct rw_draft *draft = verdict->draft;
    for (int task = 0; task < RW_TASK_COUNT; task++) {
        const struct rw_task_rule *rule = &rw_task_rules[task];
        size_t stuck = 0;
        RW_EACH_HOST (sweep, host)
            stuck += host->fitness[task].grade == RW_ALONE &&
                     host->trials.items[host->fitness[task].worst].outcome == RW_OUTCOME_STUCK;
        if (!stuck)
            continue;
        Rw__Finding *finding =
            rw_blame_host(verdict, NULL, rule->cause, RW_HIGH,
                          "check the file server or other service that the hosts use");
        finding->title = rw_draft_text(draft, "the %s probe hangs on %zu host%s, and works on none",
                                       rule->noun, stuck, rw_plural(stuck));
        finding->description =
            rw_draft_text(draft, "That points to what they share, and not to any one of them.");
    }
}

void rw_judge_host(struct rw_verdict *verdict, const struct rw_swept *host)
{
    for (int task = 0; task < RW_TASK_COUNT; task++) {
        judge_task(verdict, host, task);
        if (!host->fitness[task].tries && host->unfinished_ns[task] >= RW_LOST_NS)
            rw_remark(
                verdict, host->name, "out_of_time", true,
                "the %s probe had run for %.0f s when the sweep ended; a longer --timeout will "
                "show if it hangs",
                rw_task_rules[task].noun, (double)host->unfinished_ns[task] / RW_SECOND);
        else if (was_missed(verdict->sweep, host, task))
            rw_remark(verdict, host->name, "out_of_time", task < RW_TASK_NCCL_LOCAL,
                      "the sweep ended before the %s probe; see --timeout",
                      rw_task_rules[task].noun);
    }
    if (host->hello->rdma && !host->ratings[RW_MEASURE_NCCL_PAIR].readings &&
        host->ratings[RW_MEASURE_SEND].readings)
        rw_remark(verdict, host->name, "not_measured", false,
                  "the network was measured by TCP, and of the RDMA ports only the speed was read");
}
