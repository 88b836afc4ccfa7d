/* Which path gives what, and the reports of the jobs and of the fleet. */
#include "bar.h"
#include "format.h"
#include "site.h"
#include "words.h"

#include <errno.h>
#include <fcntl.h>
#include <microhttpd.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A report's page cuts its lists to stay far below this. */
#define MOST_PAGE_BYTES (64 << 20)

static const struct rw_format *format_of_file(const char *file)
{
    for (const struct rw_format *format = rw_formats; format->name; format++)
        if (format->file && strcmp(format->file, file) == 0)
            return format;
    return NULL;
}

static const char *type_of(const struct rw_format *format)
{
    if (format->render == rw_render_html)
        return RW_TYPE_HTML;
    return format->render == rw_render_json ? RW_TYPE_JSON : RW_TYPE_TEXT;
}

/* The caller frees it. NULL for want of memory. */
static char *page_of(const Rw__Report *report)
{
    char *page = NULL;
    size_t length;
    FILE *out = open_memstream(&page, &length);
    if (out) {
        rw_render_html(report, out);
        fclose(out);
    }
    return page;
}

/* Takes `page`, and answers with it under the site's bar. */
static void answer_framed(struct rw_exchange *exchange, char *page, const struct rw_bar *bar)
{
    const char *body = page ? strstr(page, "<body") : NULL, *end = body ? strchr(body, '>') : NULL;
    if (end) {
        exchange->type = RW_TYPE_HTML;
        fwrite(page, 1, (size_t)(end + 1 - page), exchange->body);
        rw_put_bar(exchange, bar);
        fputs(end + 1, exchange->body);
    } else {
        rw_exchange_say(exchange, MHD_HTTP_INTERNAL_SERVER_ERROR, "the page cannot be read");
    }
    free(page);
}

/* As a page with `bar` if that is given. */
static void answer_report(struct rw_exchange *exchange, const Rw__Report *report,
                          const struct rw_format *format, const struct rw_bar *bar)
{
    exchange->type = type_of(format);
    if (bar)
        answer_framed(exchange, page_of(report), bar);
    else
        format->render(report, exchange->body);
}

static void answer_stored(struct rw_exchange *exchange, const Rw__JobEntry *job,
                          const struct rw_format *format, const struct rw_bar *bar)
{
    char *path = rw_format("%s/jobs/%s/%s", exchange->site->source.state, job->id, format->file);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK), error = errno;
    free(path);
    struct stat status;
    if (fd < 0 && error == ENOENT) {
        rw_exchange_say(
            exchange, rw_job_runs(job) ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_NOT_FOUND,
            "the job %s has no report%s", job->name, rw_job_runs(job) ? " yet; try again" : "");
    } else if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode)) {
        rw_exchange_say(exchange, MHD_HTTP_INTERNAL_SERVER_ERROR, "cannot read jobs/%s/%s: %s",
                        job->id, format->file, fd < 0 ? strerror(error) : "it is no plain file");
    } else if (bar && status.st_size <= MOST_PAGE_BYTES) {
        char *page = rw_calloc((size_t)status.st_size + 1, 1);
        if (read(fd, page, (size_t)status.st_size) != status.st_size)
            *page = '\0';
        answer_framed(exchange, page, bar);
    } else {
        fcntl(fd, F_SETFL, 0); /* as libmicrohttpd wants it */
        exchange->type = type_of(format);
        exchange->file = fd;
        return;
    }
    if (fd >= 0)
        close(fd);
}

/* By its id, or else the first with that name. So only a listed id ever becomes a path. */
static const Rw__JobEntry *find_job(const Rw__JobList *list, const char *word)
{
    for (size_t i = 0; i < list->n_jobs; i++)
        if (strcmp(list->jobs[i]->id, word) == 0)
            return list->jobs[i];
    for (size_t i = 0; i < list->n_jobs; i++)
        if (strcmp(list->jobs[i]->name, word) == 0)
            return list->jobs[i];
    return NULL;
}

/* `rest` is ID, ID/ or ID/FILE. */
static void answer_job(struct rw_exchange *exchange, const char *rest)
{
    const struct rw_web_source *source = &exchange->site->source;
    struct rw_draft memory, live;
    rw_draft_init(&memory);
    rw_draft_init(&live);
    const char *slash = strchr(rest, '/');
    char *word = rw_draft_text(&memory, "%.*s", (int)strcspn(rest, "/"), rest);
    const Rw__JobEntry *job = find_job(rw_site_jobs(exchange->site, &memory), word);
    bool plain = slash && slash[1];
    const struct rw_format *format = plain ? format_of_file(slash + 1) : rw_format_find("html");
    const struct rw_bar *bar = plain ? NULL : &(struct rw_bar){.root = "../../", .job = job};
    if (!job) {
        rw_exchange_say(exchange, MHD_HTTP_NOT_FOUND,
                        "no job is called '%.200s'; old jobs are deleted, and /jobs.json lists the "
                        "rest",
                        word);
    } else if (!format) {
        rw_exchange_say(exchange, MHD_HTTP_NOT_FOUND,
                        "a job has report.html, report.json and report.txt");
    } else if (!slash) {
        exchange->location = rw_job_link("./", job);
        rw_exchange_say(exchange, MHD_HTTP_FOUND, "see %s", exchange->location);
    } else if (rw_job_runs(job) && source->live(source->context, job->id, &live)) {
        answer_report(exchange, live.report, format, bar);
    } else {
        answer_stored(exchange, job, format, bar);
    }
    rw_draft_clear(&live);
    rw_draft_clear(&memory);
}

static void answer_fleet(struct rw_exchange *exchange, const char *format, const struct rw_bar *bar)
{
    const struct rw_web_source *source = &exchange->site->source;
    const char *since = rw_exchange_query(exchange, "since");
    int64_t since_ns = exchange->site->since_ns;
    if (since && !rw_read_duration(since, &since_ns)) {
        rw_exchange_say(exchange, MHD_HTTP_BAD_REQUEST,
                        "since is '%.200s', and must be " RW_DURATION_WORDS, since);
        return;
    }
    struct rw_draft draft;
    rw_draft_init(&draft);
    char *problem = source->fleet(source->context, since_ns, &draft);
    if (problem)
        rw_exchange_say(exchange, MHD_HTTP_INTERNAL_SERVER_ERROR, "%s", problem);
    else
        answer_report(exchange, draft.report, rw_format_find(format), bar);
    free(problem);
    rw_draft_clear(&draft);
}

static void answer_fleet_page(struct rw_exchange *exchange)
{
    answer_fleet(exchange, "html", &(struct rw_bar){.root = "./", .fleet = true});
}

static void answer_fleet_json(struct rw_exchange *exchange)
{
    answer_fleet(exchange, "json", NULL);
}

static void answer_fleet_text(struct rw_exchange *exchange)
{
    answer_fleet(exchange, "text", NULL);
}

void rw_answer_health(struct rw_exchange *exchange)
{
    const struct rw_web_source *source = &exchange->site->source;
    const char *trouble = source->trouble(source->context);
    rw_exchange_say(exchange, trouble ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK, "%s",
                    trouble ? trouble : "ok");
}

static const struct route {
    const char *path;
    void (*answer)(struct rw_exchange *exchange);
    const char *location; /* in place of an answer; relative, as a proxy may add a prefix */
} routes[] = {
    {"/", rw_answer_jobs_page, NULL},
    {"/jobs.json", rw_answer_jobs_json, NULL},
    {"/fleet", answer_fleet_page, NULL},
    {"/fleet.json", answer_fleet_json, NULL},
    {"/fleet.txt", answer_fleet_text, NULL},
    {"/metrics", rw_answer_metrics, NULL},
    {"/jobs", NULL, "./"},
    {"/jobs/", NULL, "../"},
    {"/fleet/", NULL, "../fleet"},
};

void rw_answer(struct rw_exchange *exchange)
{
    for (const struct route *route = routes; route < routes + RW_COUNT_OF(routes); route++) {
        if (strcmp(exchange->path, route->path) != 0)
            continue;
        if (route->answer) {
            route->answer(exchange);
        } else {
            exchange->location = rw_strdup(route->location);
            rw_exchange_say(exchange, MHD_HTTP_FOUND, "see %s", route->location);
        }
        return;
    }
    if (strncmp(exchange->path, "/jobs/", strlen("/jobs/")) == 0)
        answer_job(exchange, exchange->path + strlen("/jobs/"));
    else
        rw_exchange_say(exchange, MHD_HTTP_NOT_FOUND,
                        "there is no such page; there are /, /jobs.json, /jobs/ID/, /fleet, "
                        "/fleet.json, /fleet.txt, /metrics and /healthz");
}
