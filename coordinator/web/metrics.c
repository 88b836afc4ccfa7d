/* /metrics: the coordinator's own, the running jobs' and the fleet's. */
#include "format.h"
#include "site.h"

#include <string.h>

/* Each has up to 1,200 samples. */
#define MAX_JOBS_IN_FULL 64
#define MAX_JOBS_IN_BRIEF 1000

/* A job that ends between two scrapes still shows how. */
#define ENDED_SHOWN_S 900

/* The history is read again when that takes at most this share of the time, or after a minute. */
#define FLEET_SHARE 0.05
#define FLEET_MAX_AGE_NS (60 * RW_SECOND)

static bool ended_lately(const Rw__JobEntry *job)
{
    int64_t started;
    return rw_read_date(job->started, &started) &&
           difftime(time(NULL), started) - job->duration_s < ENDED_SHOWN_S;
}

static void expose_list(struct rw_exposition *to, const Rw__JobList *list)
{
    static const char help[] = "Jobs that are kept, by state.";
    for (size_t i = 0; i < RW_JOB_STATE_COUNT; i++)
        rw_expose(to, "serve_jobs", help, RW_LABELS("state", rw_job_states[i]), 0);
    for (size_t i = 0, shown = 0; i < list->n_jobs; i++) {
        const Rw__JobEntry *job = list->jobs[i];
        rw_expose(to, "serve_jobs", help, RW_LABELS("state", job->state), 1);
        if ((!rw_job_runs(job) && !ended_lately(job)) || shown++ >= MAX_JOBS_IN_BRIEF)
            continue;
        to->job_name = job->id;
        rw_expose(to, "serve_job_info", "1 for a job that runs, or ended in the last 15 minutes.",
                  RW_LABELS("name", job->name, "state", job->state, "verdict", job->verdict,
                            "severity", job->severity),
                  1);
        to->job_name = NULL;
    }
}

/* Jobs with faults go first. Returns how many running jobs found no place. */
static size_t print_running(const struct rw_web_source *source, const Rw__JobList *list, FILE *out)
{
    struct rw_draft drafts[MAX_JOBS_IN_FULL];
    struct rw_named_report jobs[MAX_JOBS_IN_FULL] = {{0}};
    size_t count = 0, left_out = 0;
    for (int severity = RW_CRITICAL; severity >= -1; severity--) {
        for (size_t i = 0; i < list->n_jobs && rw_job_runs(list->jobs[i]); i++) {
            const Rw__JobEntry *job = list->jobs[i];
            if ((job->severity ? rw_severity_parse(job->severity) : -1) != severity)
                continue;
            if (count == MAX_JOBS_IN_FULL) {
                left_out++;
                continue;
            }
            rw_draft_init(&drafts[count]);
            if (source->live(source->context, job->id, &drafts[count])) {
                jobs[count] = (struct rw_named_report){job->id, drafts[count].report};
                count++;
            } else {
                rw_draft_clear(&drafts[count]);
            }
        }
    }
    rw_render_prometheus_jobs(jobs, count, out);
    for (size_t i = 0; i < count; i++)
        rw_draft_clear(&drafts[i]);
    return left_out;
}

static char *fleet_text(const struct rw_site *site)
{
    struct rw_draft draft;
    rw_draft_init(&draft);
    char *text = NULL, *problem = site->source.fleet(site->source.context, site->since_ns, &draft);
    size_t length;
    FILE *out = problem ? NULL : open_memstream(&text, &length);
    if (out) {
        rw_render_prometheus(draft.report, out);
        fclose(out);
    }
    free(problem);
    rw_draft_clear(&draft);
    return text;
}

/* Returns whether the history could be read. */
static bool print_fleet(struct rw_site *site, FILE *out)
{
    pthread_mutex_lock(&site->fleet_metrics.lock);
    int64_t began_ns = rw_monotonic_ns();
    if (began_ns >= site->fleet_metrics.until_ns) {
        free(site->fleet_metrics.text);
        site->fleet_metrics.text = fleet_text(site);
        double took_ns = (double)(rw_monotonic_ns() - began_ns);
        site->fleet_metrics.until_ns =
            began_ns + rw_min((int64_t)(took_ns / FLEET_SHARE), FLEET_MAX_AGE_NS);
    }
    bool read = site->fleet_metrics.text != NULL;
    if (read)
        fputs(site->fleet_metrics.text, out);
    pthread_mutex_unlock(&site->fleet_metrics.lock);
    return read;
}

static void expose_server(struct rw_exposition *to, struct rw_site *site)
{
    const struct rw_web_source *source = &site->source;
    rw_expose(to, "build_info", "1, with the version.", RW_LABELS("version", RW_VERSION), 1);
    rw_expose(to, "serve_up", "1 while jobs' events are taken in and stored, as /healthz tells.",
              RW_LABELS(NULL), !source->trouble(source->context));
    int64_t started_s = site->started_ns / RW_SECOND;
    rw_expose(to, "serve_start_time_seconds", "When the coordinator started, in Unix time.",
              RW_LABELS(NULL), (double)started_s);
    for (unsigned status = 0; status < RW_HTTP_STATUS_END; status++) {
        if (!site->answers[status] && status != 200)
            continue;
        char code[8];
        snprintf(code, sizeof(code), "%u", status);
        rw_expose(to, "serve_http_requests_total", "Requests answered, by status.",
                  RW_LABELS("code", code), (double)site->answers[status]);
    }
    if (source->expose)
        source->expose(source->context, to);
}

void rw_answer_metrics(struct rw_exchange *exchange)
{
    struct rw_site *site = exchange->site;
    struct rw_draft memory;
    rw_draft_init(&memory);
    const Rw__JobList *list = rw_site_jobs(site, &memory);
    struct rw_exposition own = {0};
    expose_server(&own, site);
    expose_list(&own, list);
    rw_expose(&own, "serve_jobs_without_metrics", "Running jobs whose own series found no room.",
              RW_LABELS(NULL), (double)print_running(&site->source, list, exchange->body));
    rw_expose(&own, "serve_fleet_up", "1 if the hosts' history could be read.", RW_LABELS(NULL),
              print_fleet(site, exchange->body));
    rw_exposition_print(&own, exchange->body);
    exchange->type = "text/plain; version=0.0.4; charset=utf-8";
    rw_draft_clear(&memory);
}
