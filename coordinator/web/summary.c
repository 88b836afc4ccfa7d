#include "format.h"
#include "table.h"
#include "web.h"

#define MOST_TEXT_BYTES 1024

static char *copy(struct rw_draft *memory, const char *text)
{
    return text ? rw_draft_text(memory, "%.*s", rw_fitting(text, MOST_TEXT_BYTES), text) : NULL;
}

void rw_web_summarize(struct rw_draft *memory, Rw__JobEntry *entry, const Rw__Report *report)
{
    const Rw__JobReport *job = report->job;
    entry->verdict = copy(memory, report->verdict);
    entry->summary = copy(memory, report->summary);
    if (job->command)
        entry->command = copy(memory, job->command);
    if (job->started)
        entry->started = copy(memory, job->started);
    if (job->has_duration_s)
        RW_SET(entry, duration_s, job->duration_s);
    if (job->has_exit_status)
        RW_SET(entry, exit_status, job->exit_status);
    if (job->has_steps)
        RW_SET(entry, steps, job->steps);
    if (job->has_step_s)
        RW_SET(entry, step_s, job->step_s);
    RW_SET(entry, attempts, (uint32_t)report->n_attempts);
    RW_SET(entry, ranks, job->has_ranks ? job->ranks : job->ranks_seen);
    RW_SET(entry, hosts, (uint32_t)report->n_hosts);
    RW_SET(entry, findings, 0);
    entry->severity = NULL;
    for (size_t i = 0; i < report->n_findings; i++)
        if (rw_finding_counts(report->findings[i]) && !entry->findings++)
            entry->severity = copy(memory, report->findings[i]->severity);
}
