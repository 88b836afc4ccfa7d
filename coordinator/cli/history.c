#include "history.h"

#include "fleet.h"
#include "say.h"

#include <inttypes.h>
#include <math.h>
#include <time.h>

/* The same for the same recording, whatever its files are called. */
static char *name_import(const Rw__Report *report)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < report->n_ranks; i++) {
        const Rw__RankReport *rank = report->ranks[i];
        hash = rw_mix(rw_mix(rw_mix_text(hash, rank->host), rank->rank), rank->pid);
        hash = rw_mix(rw_mix(hash, rank->events), rw_whole(fabs(rank->compute_s) * RW_SECOND));
    }
    return rw_format("import-%016" PRIx64,
                     rw_mix(hash, rw_whole(fabs(report->job->duration_s) * RW_SECOND)));
}

/* An import has no date, and counts as ended now. */
static int64_t find_end(const Rw__JobReport *job)
{
    int64_t now = time(NULL), started;
    if (!rw_read_date(job->started, &started))
        return now;
    return rw_min(now, started + (int64_t)rw_whole(ceil(fabs(job->duration_s))) + 1);
}

bool rw_remember(const char *state, const Rw__Report *report, const char *recording)
{
    if (!state)
        return true;
    struct rw_fleet_error error;
    char *id = report->job->id ? rw_strdup(report->job->id) : name_import(report);
    bool stored = rw_fleet_store(state, id, find_end(report->job), report, &error);
    free(id);
    if (!stored) {
        rw_say("%s", error.text);
        rw_say("the job is not in the hosts' history; `rankwatch report --state DIR %s` adds it",
               recording);
    }
    return stored;
}
