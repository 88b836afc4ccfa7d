/* How long a job is waited for. */
#include "job.h"
#include "job_tag.h"

#include <string.h>

/* Agents try to connect at least every 2 s, and send again 2 s later. */
#define RECONNECT_NS (5 * RW_SECOND)

/* A scheduler may kill an agent as soon as its ranks have gone, before its last batch. */
#define LEAVING_NS (3 * RW_SECOND)

/* After the last agent, for one that is just beginning. */
#define QUIET_NS RW_SECOND

/* After `run` has given the status: for an agent that only has a notice, and for ranks that a
 * script has left behind. */
#define FIRST_CONTACT_NS (50 * RW_MS)
#define LINGER_NS (10 * RW_SECOND)

void rw_job_await(struct rw_job *job)
{
    job->resume_due = true;
    job->held_until_ns = rw_serve_now_ns(job->plan) + RECONNECT_NS;
    size_t cursor = 0;
    for (struct rw_sender *sender; (sender = rw_map_next(&job->senders, &cursor));)
        sender->heard_ns = job->held_until_ns;
    if (strcmp(job->start->source, RW_SOURCE_RUN) == 0 && !job->card->status_known)
        job->run_heard_ns = job->held_until_ns - RECONNECT_NS;
}

bool rw_job_is_over(struct rw_job *job, int64_t now_ns)
{
    int64_t timeout_ns = job->plan->job_timeout_ns, ended_ns = job->run_ended_ns;
    int64_t run_silent_ns = !ended_ns && job->run_heard_ns ? now_ns - job->run_heard_ns : INT64_MAX;
    if (run_silent_ns < rw_min(RECONNECT_NS, timeout_ns))
        return false;
    bool awaited = false, lost = !ended_ns && job->run_heard_ns && !job->senders.count;
    size_t cursor = 0;
    for (const struct rw_sender *sender; (sender = rw_map_next(&job->senders, &cursor));) {
        bool done = sender->leaving || ended_ns;
        awaited |= sender->open && now_ns - sender->heard_ns < (done ? LEAVING_NS : timeout_ns);
        lost |= sender->open && !done;
    }
    /* Once all ranks have ended, a silent `run` owes only the status, and can reopen the job. */
    if (lost && run_silent_ns < timeout_ns)
        return false;
    job->card->lost = lost;
    if (now_ns < job->held_until_ns && (!job->senders.count || !ended_ns))
        return false;
    if (!ended_ns)
        return !awaited && now_ns - job->batch_ns >= QUIET_NS;
    return now_ns - ended_ns >= (awaited ? LINGER_NS : job->senders.count ? 0 : FIRST_CONTACT_NS);
}
