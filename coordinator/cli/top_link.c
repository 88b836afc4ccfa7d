#include "top_link.h"

#include <stdio.h>

/* After an answer with no snapshot, and after a question with no answer. */
#define AGAIN_NS (50 * RW_MS)
#define UNANSWERED_NS RW_SECOND

static bool take_answer(struct rw_top_link *link, struct rw_draft *draft)
{
    struct rw_arena arena = {0};
    const Rw__ToAgent *answer = rw_caller_receive(&link->caller, &arena);
    bool taken = answer && answer->snapshot.len && rw_draft_load(draft, answer->snapshot) &&
                 draft->report->live;
    if (taken && draft->report->job->id)
        snprintf(link->job, sizeof(link->job), "%s", draft->report->job->id);
    if (answer) {
        snprintf(link->refusal, sizeof(link->refusal), "%s", answer->refusal);
        link->job_ended = answer->job_ended;
        link->answered = true;
        link->waiting_ns = 0;
        link->ask_ns = rw_monotonic_ns() + (taken ? link->interval_ns : AGAIN_NS);
    }
    rw_arena_clear(&arena);
    return taken;
}

bool rw_top_link_poll(struct rw_top_link *link, struct rw_draft *draft)
{
    bool taken = take_answer(link, draft);
    int64_t now_ns = rw_monotonic_ns();
    if (now_ns < link->ask_ns)
        return taken;
    Rw__ToCoordinator question = RW__TO_COORDINATOR__INIT;
    question.wants_snapshot = true;
    question.job = link->job;
    link->connected = rw_caller_ask(&link->caller, &question);
    link->ask_ns = link->connected ? now_ns + UNANSWERED_NS : now_ns;
    link->waiting_ns = link->waiting_ns ? link->waiting_ns : now_ns;
    return taken;
}
