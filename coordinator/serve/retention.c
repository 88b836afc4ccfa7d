#include "retention.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A folder is renamed first, so that half of one is never taken for a job. */
#define DOOMED ".deleted-"

/* `run` has this long to fetch its report. */
#define FETCH_NS (2 * RW_SECOND)

#define TURN_DELETIONS 16
#define TURN_CHECKS 16

/* Takes the next job to go off the list, and names the limit; or returns NULL. */
static struct rw_entry *choose(const struct rw_serve_plan *plan, struct rw_catalog *catalog,
                               int64_t now_unix_s, const char **why)
{
    pthread_mutex_lock(&catalog->lock);
    struct rw_entry *oldest = NULL;
    uint64_t bytes = 0;
    int64_t fetched_ns = rw_monotonic_ns() - FETCH_NS;
    for (size_t i = 0; i < catalog->all.count; i++) {
        struct rw_entry *entry = catalog->all.items[i];
        bytes += entry->bytes;
        if (entry->phase == RW_ENDED && (!entry->settled_ns || entry->settled_ns < fetched_ns) &&
            (!oldest || entry->ended_unix_s < oldest->ended_unix_s))
            oldest = entry;
    }
    catalog->bytes = bytes;
    if (oldest && now_unix_s - oldest->ended_unix_s > plan->max_age_ns / RW_SECOND)
        *why = "it is past --max-age";
    else if (bytes > plan->max_disk_bytes)
        *why = "the jobs take more than --max-disk";
    else if (catalog->all.count > RW_MAX_KEPT_JOBS)
        *why = "no more jobs can be kept";
    else
        oldest = NULL;
    if (oldest)
        rw_entries_remove(&catalog->all, oldest);
    pthread_mutex_unlock(&catalog->lock);
    return oldest;
}

static void delete_job(const struct rw_serve_plan *plan, const char *id, const char *why)
{
    char *folder = rw_job_folder(plan->state, id);
    char *doomed = rw_format("%s/jobs/" DOOMED "%s", plan->state, id);
    int error = rename(folder, doomed) < 0 ? errno : 0;
    if (error && error != ENOENT && error != ENOSPC && error != EDQUOT) {
        plan->say("warning: cannot delete %s: %s", folder, strerror(error));
    } else {
        rw_tree_remove(error ? folder : doomed);
        plan->say("deleted the folder of job %s, as %s", id, why);
    }
    free(doomed);
    free(folder);
}

/* A user may delete a job's folder too. Only this thread frees entries. */
static void forget_missing(const struct rw_serve_plan *plan, struct rw_catalog *catalog,
                           size_t place)
{
    pthread_mutex_lock(&catalog->lock);
    size_t count = catalog->all.count;
    struct rw_entry *entry = count ? catalog->all.items[place % count] : NULL;
    pthread_mutex_unlock(&catalog->lock);
    if (!entry)
        return;
    char *folder = rw_job_folder(plan->state, entry->id);
    bool missing = access(folder, F_OK) < 0 && errno == ENOENT;
    free(folder);
    pthread_mutex_lock(&catalog->lock);
    if (missing && entry->phase == RW_ENDED) {
        rw_entries_remove(&catalog->all, entry);
        rw_entry_destroy(entry);
    }
    pthread_mutex_unlock(&catalog->lock);
}

bool rw_retention_sweep(const struct rw_serve_plan *plan, struct rw_catalog *catalog,
                        int64_t now_unix_s)
{
    for (size_t i = 0; i < TURN_CHECKS; i++)
        forget_missing(plan, catalog, (size_t)now_unix_s * TURN_CHECKS + i);
    for (int turn = 0; turn < TURN_DELETIONS; turn++) {
        const char *why = NULL;
        struct rw_entry *entry = choose(plan, catalog, now_unix_s, &why);
        if (!entry)
            return false;
        delete_job(plan, entry->id, why);
        rw_entry_destroy(entry);
        catalog->deleted++;
    }
    return true;
}

void rw_retention_tidy(const struct rw_serve_plan *plan)
{
    char *jobs = rw_format("%s/jobs", plan->state);
    DIR *listing = opendir(jobs);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (strncmp(entry->d_name, DOOMED, strlen(DOOMED)) != 0 ||
            !rw_is_job_id(entry->d_name + strlen(DOOMED)))
            continue;
        char *folder = rw_job_folder(plan->state, entry->d_name);
        rw_tree_remove(folder);
        free(folder);
    }
    if (listing)
        closedir(listing);
    free(jobs);
}
