#include "conclusion.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>

/* Of the layers' time. With more of it too noisy, finding no regression says nothing. */
#define MOST_BLURRED 0.75

static int severity_in(const char *severity)
{
    return severity ? rw_severity_parse(severity) : -1;
}

static char *say_change(struct rw_draft *draft, const Rw__Change *change)
{
    /* The layers of a sequence have numbers for names. */
    const char *sort =
        rw_is(change->kind, "layer") && isdigit((unsigned char)*change->label) ? "layer " : "";
    const char *statistic = !change->statistic                          ? ""
                            : rw_is(change->statistic, "fastest_tenth") ? "its fastest tenth is "
                                                                        : "its median is ";
    char *head = rw_draft_text(draft, "%s%s is %.0f%% %s", sort, change->label,
                               100 * fabs(change->change), change->status);
    double common = change->common_change;
    if (fabs(common) < RW_NOTABLE)
        return rw_draft_text(draft, "%s (%s%s, and was %s)", head, statistic,
                             rw_say_seconds(change->after_s).text,
                             rw_say_seconds(change->before_s).text);
    return rw_draft_text(
        draft, "%s than expected (%s%s, not %s: it was %s, and the other parts take %.0f%% %s)",
        head, statistic, rw_say_seconds(change->after_s).text,
        rw_say_seconds(change->after_s / (1 + change->change)).text,
        rw_say_seconds(change->before_s).text, 100 * fabs(common), common > 0 ? "longer" : "less");
}

/* The largest part that only the later run has, or "". */
static const char *say_added(struct rw_draft *draft, const Rw__Diff *diff)
{
    for (size_t i = 0; i < diff->n_parts; i++) {
        const Rw__Change *part = diff->parts[i];
        if (rw_is(part->status, "added") &&
            part->after_s * part->after_per_step >= RW_NOTABLE * diff->step[0]->before_s)
            return rw_draft_text(draft, ", with new parts such as %s", part->label);
    }
    return "";
}

static char *join(struct rw_draft *draft, char *list, char *item)
{
    return list ? rw_draft_text(draft, "%s; %s", list, item) : item;
}

/* The step, the worst part and the worst fault, of those that count. Returns the worst severity. */
static int list_regressions(struct rw_draft *draft, const Rw__Diff *diff, char **list)
{
    int worst = -1;
    for (size_t i = 0; i < diff->n_step; i++) {
        if (severity_in(diff->step[i]->severity) >= RW_MEDIUM && !*list)
            *list = rw_draft_text(draft, "%s%s", say_change(draft, diff->step[i]),
                                  say_added(draft, diff));
        worst = (int)rw_max(worst, severity_in(diff->step[i]->severity));
    }
    const Rw__Change *first = NULL;
    size_t causes = 0;
    for (size_t i = 0; i < diff->n_parts; i++) {
        const Rw__Change *part = diff->parts[i];
        bool counts = severity_in(part->severity) >= RW_MEDIUM;
        first = first || !counts ? first : part;
        causes += counts && !part->follows;
        worst = (int)rw_max(worst, severity_in(part->severity));
    }
    if (first)
        *list = join(draft, *list, say_change(draft, first));
    if (causes > 1)
        *list = rw_draft_text(draft, "%s, and %zu more part%s too", *list, causes - 1,
                              rw_plural(causes - 1));
    const Rw__DiffFault *fault = NULL;
    for (size_t i = 0; i < diff->n_faults; i++) {
        /* A finding says more than the exit status that it led to. */
        if (severity_in(diff->faults[i]->severity) >= RW_MEDIUM &&
            (!fault || (rw_is(fault->kind, "exit_status") &&
                        severity_in(diff->faults[i]->severity) == RW_CRITICAL)))
            fault = diff->faults[i];
        worst = (int)rw_max(worst, severity_in(diff->faults[i]->severity));
    }
    if (fault)
        *list = join(draft, *list, fault->title);
    return worst;
}

static const Rw__Parting *first_parting(const Rw__Diff *diff)
{
    const Rw__Parting *first = NULL;
    for (size_t i = 0; i < diff->n_values; i++)
        if (diff->values[i]->has_first_step &&
            (!first || diff->values[i]->first_step < first->first_step))
            first = diff->values[i];
    return first;
}

/* Why a change that users count on seeing could have passed; NULL if it could not. */
static const char *find_blindness(const Rw__Diff *diff, const char *excuse, struct rw_draft *draft)
{
    size_t layers[2] = {0, 0}, sharp_regions = 0;
    double layers_s[2] = {0, 0}; /* sharp, and blurred */
    for (size_t i = 0; i < diff->n_parts; i++) {
        const Rw__Change *part = diff->parts[i];
        bool blurred = rw_is(part->status, "same") && part->noise >= RW_BLURRED;
        sharp_regions += part->has_common_change && !blurred;
        if (part->has_noise && rw_is(part->kind, "layer")) {
            layers[blurred]++;
            layers_s[blurred] += part->before_s;
        }
    }
    if (layers_s[1] > MOST_BLURRED * (layers_s[0] + layers_s[1]))
        return layers[0]
                   ? rw_draft_text(draft,
                                   "a change of %.0f%% would not show in %zu of %zu layer times",
                                   100 * RW_BLURRED, layers[1], layers[0] + layers[1])
                   : rw_draft_text(draft, "a change of %.0f%% would not show in any layer",
                                   100 * RW_BLURRED);
    return sharp_regions ? NULL : excuse;
}

static char *say_no_regression(struct rw_leeway leeway, struct rw_draft *draft,
                               const Rw__Diff *diff, const char **verdict)
{
    const Rw__Change *step = diff->n_step && diff->step[0]->has_noise ? diff->step[0] : NULL;
    size_t judged = 0, changed = 0;
    for (size_t i = 0; i < diff->n_parts; i++) {
        judged += diff->parts[i]->has_noise != 0;
        changed += diff->parts[i]->has_noise && !rw_is(diff->parts[i]->status, "same");
    }
    *verdict = "insufficient_data";
    if (!step && !judged)
        return rw_draft_text(draft, "Cannot tell: the runs have too little in common that was "
                                    "timed often enough.");
    bool same = step && rw_is(step->status, "same");
    const char *excuse = NULL, *why_wide = "";
    if (same && log1p(step->change) > leeway.machine && leeway.crowding > RW_NOTABLE) {
        excuse = "the step is longer, but so is the wait for cores";
        why_wide = ". That is wide as ranks waited longer for cores, which other programs may have "
                   "taken";
    } else if (same && leeway.cores > RW_NOTABLE) {
        if (log1p(step->change) > leeway.machine - leeway.cores)
            excuse = "the step is longer, but the cores' speed changed too";
        why_wide = ". That is wide as the cores' own speed varied";
    }
    char *text =
        !step   ? rw_draft_text(draft, "the step could not be compared")
        : !same ? say_change(draft, step)
                : rw_draft_text(draft,
                                "the median step takes %s, and took %s, which is within the "
                                "noise of %.0f%%%s",
                                rw_say_seconds(step->after_s).text,
                                rw_say_seconds(step->before_s).text, 100 * step->noise, why_wide);
    const char *blindness =
        !step || (same && step->noise >= RW_BLURRED) ? find_blindness(diff, excuse, draft) : NULL;
    if (blindness) {
        *text = (char)toupper((unsigned char)*text);
        return rw_draft_text(draft, "Cannot tell: %s. %s.", blindness, text);
    }
    *verdict = "no_regression";
    if (!judged)
        return rw_draft_text(draft, "No regression: %s.", text);
    return rw_draft_text(draft, "No regression: %s. %zu of %zu part%s changed.", text, changed,
                         judged, rw_plural(judged));
}

void rw_conclude_diff(struct rw_leeway leeway, struct rw_draft *draft, Rw__Diff *diff)
{
    char *list = NULL;
    int worst = list_regressions(draft, diff, &list);
    const char *verdict = "regression";
    diff->summary = list ? rw_draft_text(draft, "Regression: %s.", list)
                         : say_no_regression(leeway, draft, diff, &verdict);
    diff->verdict = rw_draft_text(draft, "%s", verdict);

    /* Runs with different seeds part at once, and both are healthy. */
    const Rw__Parting *parting = first_parting(diff);
    if (parting) {
        worst = (int)rw_max(worst, RW_LOW);
        diff->summary = rw_draft_text(draft, "%s The %s part%s at step %" PRIu64 ".", diff->summary,
                                      parting->kind, rw_is(parting->kind, "loss") ? "s" : "",
                                      parting->first_step);
    }
    if (worst >= 0)
        diff->severity = rw_draft_text(draft, "%s", rw_severity_names[worst]);
}
