#include "serve_web.h"

#include "fleet.h"

/* Agents send again at least this often, so a disk that stays full is seen to. */
#define FAILURE_LASTS_NS (35 * RW_SECOND)
#define STALLED_NS (10 * RW_SECOND)

static void list(void *context, struct rw_draft *memory, Rw__JobList *jobs)
{
    rw_catalog_list(((struct rw_desk *)context)->catalog, memory, jobs);
}

static bool live(void *context, const char *id, struct rw_draft *draft)
{
    return rw_catalog_live(((struct rw_desk *)context)->catalog, id, draft);
}

static char *fleet(void *context, int64_t since_ns, struct rw_draft *draft)
{
    struct rw_fleet_error error;
    return rw_fleet_report(((struct rw_desk *)context)->plan->state, since_ns / RW_SECOND,
                           time(NULL), draft, &error)
               ? NULL
               : rw_strdup(error.text);
}

static void expose(void *context, struct rw_exposition *exposition)
{
    const struct rw_desk *desk = context;
    const struct {
        const char *name;
        const char *help;
        uint64_t value;
    } figures[] = {
        {"serve_batches_total", "Batches that were written to a journal.", desk->batches},
        {"serve_received_bytes_total", "Bytes of messages from allowed clients.",
         desk->received_bytes},
        {"serve_journal_errors_total", "Writes to a job's folder that failed.",
         desk->journal_errors},
        {"serve_state_bytes", "Size of all jobs' folders.", desk->catalog->bytes},
        {"serve_state_limit_bytes", "The limit of --max-disk.", desk->plan->max_disk_bytes},
        {"serve_jobs_limit", "The limit of --max-jobs.", desk->plan->max_jobs},
        {"serve_deleted_jobs_total", "Jobs whose folders were deleted for a limit.",
         desk->catalog->deleted},
    };
    for (size_t i = 0; i < RW_COUNT_OF(figures); i++)
        rw_expose(exposition, figures[i].name, figures[i].help, RW_LABELS(NULL),
                  (double)figures[i].value);
    for (int i = 0; i < RW_REFUSAL_COUNT; i++)
        rw_expose(exposition, "serve_refused_total", "Connections and messages that were refused.",
                  RW_LABELS("reason", rw_refusal_names[i]), (double)desk->refused[i]);
}

static const char *trouble(void *context)
{
    const struct rw_desk *desk = context;
    int64_t now_ns = rw_monotonic_ns(), failed_ns = desk->failed_ns, ticked_ns = desk->ticked_ns;
    if (ticked_ns && now_ns - ticked_ns > STALLED_NS)
        return "the jobs' messages have not been read for 10 s";
    if (failed_ns && now_ns - failed_ns < FAILURE_LASTS_NS)
        return "the state folder cannot be written to";
    return NULL;
}

struct rw_web_source rw_serve_web_source(struct rw_desk *desk)
{
    return (struct rw_web_source){desk, desk->plan->state, list, live, fleet, expose, trouble};
}
