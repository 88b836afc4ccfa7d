#include "placing.h"

#include "job_tag.h"

#include <string.h>

/* While it has ranks, an agent sends several batches a second. */
#define PRESENCE_NS (3 * RW_SECOND)

/* A scheduler may requeue a job after any time, but an elastic launcher restarts it within this. */
#define RESTART_NS (300 * RW_SECOND)

/* Whether the job was running, as far as can be told, when the newcomer's ranks were. */
static bool overlaps(const struct rw_job *job, int64_t made_ns)
{
    if (made_ns <= job->card->alive_ns)
        return true;
    if (made_ns > job->card->alive_ns + PRESENCE_NS)
        return false;
    size_t cursor = 0;
    for (const struct rw_sender *sender; (sender = rw_map_next(&job->senders, &cursor));)
        if (sender->open && !sender->leaving)
            return true;
    return false;
}

enum rw_fit rw_fit_of(const struct rw_job *job, const struct rw_newcomer *newcomer)
{
    const Rw__JobTag *tag = newcomer->tag;
    const Rw__JobCard *card = job->card;
    bool same_launch = rw_map_get(&job->keys, tag->launch) != NULL;
    if (newcomer->agent && rw_map_get(&job->senders, newcomer->agent))
        return RW_FIT_AGENT;
    if (strcmp(tag->source, RW_SOURCE_RUN) == 0) { /* its key is random */
        bool requeued = !newcomer->agent && card->ended_unix_s && tag->family == card->family &&
                        tag->requeues > card->requeues && strcmp(tag->name, job->start->name) == 0;
        return same_launch ? RW_FIT_LAUNCHER : requeued ? RW_FIT_NAMESAKE : RW_FIT_NONE;
    }
    if (tag->launcher && rw_map_get(&job->keys, tag->launcher))
        return RW_FIT_LAUNCHER;

    /* A launcher that can prove its restarts, and has not, is another job's. */
    bool recent = newcomer->made_ns < card->alive_ns + RESTART_NS;
    bool restarted = tag->requeues > card->requeues ||
                     (tag->requeues == card->requeues && tag->restarts > card->restarts &&
                      !tag->launcher && recent);
    if (same_launch && (restarted || overlaps(job, newcomer->made_ns)))
        return RW_FIT_LAUNCH;
    if (same_launch && rw_serve_now_ns(job->plan) < job->held_until_ns)
        return RW_FIT_PERHAPS;
    if (tag->family != card->family)
        return RW_FIT_NONE;
    if (restarted)
        return strcmp(tag->name, job->start->name) ? RW_FIT_FAMILY : RW_FIT_NAMESAKE;
    return tag->elastic && recent ? RW_FIT_PERHAPS : RW_FIT_NONE;
}
