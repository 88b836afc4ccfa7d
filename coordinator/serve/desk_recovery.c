/* Takes up a state folder as the last `serve` left it, however that ended. */
#include "bounds.h"
#include "desk.h"
#include "retention.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>

/* Ids end with their time and 7 more characters. */
#define TIME_FROM_END 22

static int is_job(const struct dirent *entry)
{
    return rw_is_job_id(entry->d_name);
}

static int by_start(const struct dirent **left, const struct dirent **right)
{
    const char *a = (*left)->d_name, *b = (*right)->d_name;
    return strcmp(a + strlen(a) - TIME_FROM_END, b + strlen(b) - TIME_FROM_END);
}

/* Returns the latest time in it. */
static int64_t take_up(struct rw_desk *desk, const char *id, const char *folder)
{
    struct stat status;
    if (lstat(folder, &status) < 0 || !S_ISDIR(status.st_mode))
        return 0;
    struct rw_arena arena = {0};
    struct rw_job *job = rw_job_load(desk->plan, id);
    Rw__JobOutcome none = RW__JOB_OUTCOME__INIT, *outcome = NULL;
    if (!job) {
        desk->plan->say("warning: %s/" RW_JOB_CARD " is missing or damaged, so that job is over",
                        folder);
        job = rw_job_damaged(desk->plan, id, status.st_mtime);
        none.in_history = true;
        outcome = &none;
    } else if (job->card->ended_unix_s) {
        outcome = rw_message_load(rw_job_file(desk->plan->state, id, RW_JOB_OUTCOME),
                                  &rw__job_outcome__descriptor, &arena);
    } else {
        rw_job_recover(job);
    }
    job->entry = rw_catalog_add(desk->catalog, job, outcome, rw_tree_bytes(folder));
    rw_arena_clear(&arena);
    int64_t latest_ns = rw_max(job->recorded_ns, job->card->alive_ns);
    if (job->card->ended_unix_s)
        rw_job_destroy(job);
    else
        RW_PUSH(desk->jobs, job);
    return latest_ns;
}

void rw_desk_recover(struct rw_desk *desk, struct rw_serve_plan *plan)
{
    rw_retention_tidy(plan);
    char *jobs = rw_format("%s/jobs", plan->state);
    struct dirent **entries = NULL;
    int count = scandir(jobs, &entries, is_job, by_start);
    int64_t latest_ns = 0;
    for (int i = 0; i < count; i++) {
        char *folder = rw_job_folder(plan->state, entries[i]->d_name);
        latest_ns = rw_max(latest_ns, take_up(desk, entries[i]->d_name, folder));
        free(folder);
        free(entries[i]);
    }
    free(entries);
    free(jobs);

    /* The wall clock can be wrong after a reboot, and a journal's times never fall. */
    if (latest_ns > rw_serve_now_ns(plan) && latest_ns < (int64_t)RW_MAX_TIME_NS / 2)
        plan->offset_ns += latest_ns - rw_serve_now_ns(plan) + RW_SECOND;
    for (size_t i = 0; i < desk->jobs.count; i++) {
        struct rw_job *job = desk->jobs.items[i];
        rw_job_resume(job);
        size_t cursor = 0;
        for (const struct rw_sender *sender; (sender = rw_map_next(&job->senders, &cursor));)
            rw_map_put(&desk->agents, sender->agent, job);
        plan->say("job %s was running, and is taken up again", job->id);
    }
}
