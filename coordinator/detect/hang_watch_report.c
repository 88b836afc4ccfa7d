/* Puts what was kept into a report. */
#include "hang_watch.h"

#include "codec.h"

#include <string.h>

static bool is_told(const Rw__Report *report, size_t first, const Rw__Finding *finding)
{
    for (size_t i = first; strcmp(finding->kind, "desync") == 0 && i < report->n_findings; i++) {
        const Rw__Finding *told = report->findings[i];
        if (strcmp(told->kind, finding->kind) == 0 && told->n_ranks == finding->n_ranks &&
            (!told->n_ranks ||
             memcmp(told->ranks, finding->ranks, told->n_ranks * sizeof(int32_t)) == 0))
            return true;
    }
    return false;
}

/* The report outlives the detector. Returns NULL for a desync that it has from `first` on. */
static Rw__Finding *copy_finding(const Rw__Finding *kept, size_t first, struct rw_draft *draft)
{
    if (is_told(draft->report, first, kept))
        return NULL;
    ProtobufCBinaryData packed = rw_pack(&kept->base, &draft->arena);
    Rw__Finding *finding =
        rw_unpack(&rw__finding__descriptor, packed.data, packed.len, &draft->arena);
    if (!finding)
        return NULL;
    finding->n_metrics = 0; /* an array that can grow needs its spare room */
    for (size_t i = 0; i < kept->n_metrics; i++)
        rw_draft_metric(draft, finding, kept->metrics[i]->name, kept->metrics[i]->value);
    RW_APPEND(draft, draft->report, findings, finding);
    return finding;
}

static void tell_cleared(const struct rw_watch *watch, Rw__Finding *finding, struct rw_draft *draft)
{
    double run_s = rw_seconds((double)rw_max(1, watch->attempt->end_ns - watch->attempt->begin_ns));
    enum rw_severity severity = rw_severity_of(finding->hang->duration_s / run_s);
    finding->severity = rw_draft_text(draft, "%s", rw_severity_names[rw_min(severity, RW_MEDIUM)]);
    finding->title = rw_draft_text(draft, "a hang cleared: the job waited %s%s%s, and went on",
                                   rw_say_seconds(finding->hang->duration_s).text,
                                   finding->n_ranks ? " for " : "",
                                   finding->n_ranks ? rw_say_culprits(draft, finding) : "");
    finding->description = rw_draft_text(draft, "While it lasted: %s", finding->description);
    if (finding->has_first_step)
        RW_SET(finding, last_step, finding->first_step);
}

static bool can_be_continued(const Rw__Finding *finding)
{
    const Rw__HangReport *hang = finding->hang;
    const char *state = hang->n_culprits ? hang->culprits[0]->state : NULL;
    return !hang->aborted && !hang->cleared && state && strcmp(state, "stopped") == 0;
}

static void tell_episode(const struct rw_watch *watch, const struct rw_standstill *episode,
                         Rw__Finding *finding, struct rw_draft *draft)
{
    Rw__HangReport *hang = finding->hang;
    RW_SET(hang, number, episode->number);
    RW_SET(hang, cleared, episode->cleared);
    RW_SET(hang, began_s,
           rw_seconds((double)rw_max(0, episode->began_ns - watch->attempt->begin_ns)));
    RW_SET(hang, duration_s, rw_seconds((double)(episode->until_ns - episode->began_ns)));
    RW_SET(hang, timeout_s, rw_seconds((double)episode->timeout_ns));
    RW_SET(hang, aborted, watch->aborted && !episode->cleared);
    if (can_be_continued(finding))
        finding->suggestion =
            rw_draft_text(draft, "%s; `kill -CONT` with its pid, on its host, lets it go on",
                          finding->suggestion);
    /* A job that hangs early has its steps counted only at its end. */
    if (!finding->has_first_step && !episode->cleared && watch->attempt->steps.count)
        RW_SET(finding, first_step, watch->attempt->steps.count);
    rw_draft_metric(draft, finding, "duration_s", hang->duration_s);
    rw_draft_metric(draft, finding, "cleared", episode->cleared);
    if (episode->cleared && strcmp(finding->kind, "hang") == 0)
        tell_cleared(watch, finding, draft);
    else
        finding->description =
            rw_draft_text(draft, "%s There was no progress for %s%s.", finding->description,
                          rw_say_seconds(hang->duration_s).text,
                          hang->aborted ? ", and rankwatch ended the job (--on-hang abort)" : "");
}

void rw_watch_report(const struct rw_watch *watch, struct rw_draft *draft)
{
    size_t first = draft->report->n_findings;
    for (size_t i = watch->episodes.count; i-- > 0;) {
        const struct rw_standstill *episode = &watch->episodes.items[i];
        for (size_t j = 0; j < episode->verdict.report->n_findings; j++) {
            Rw__Finding *finding = copy_finding(episode->verdict.report->findings[j], first, draft);
            if (finding)
                tell_episode(watch, episode, finding, draft);
        }
    }
    const Rw__Report *kept[] = {watch->inquest.report, watch->desyncs.report};
    for (size_t i = 0; i < RW_COUNT_OF(kept); i++) {
        for (size_t j = 0; j < kept[i]->n_findings; j++)
            copy_finding(kept[i]->findings[j], first, draft);
        for (size_t j = 0; j < kept[i]->n_gaps; j++)
            rw_draft_gap(draft, rw_draft_text(draft, "%s", kept[i]->gaps[j]->kind), true,
                         rw_draft_text(draft, "%s", kept[i]->gaps[j]->description));
    }
}
