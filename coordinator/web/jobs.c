/* The list of jobs, as JSON and as a page. */
#include "bar.h"
#include "format.h"
#include "html_parts.h"
#include "json.h"
#include "table.h"
#include "words.h"

#include <ctype.h>
#include <inttypes.h>
#include <microhttpd.h>
#include <string.h>
#include <strings.h>

#define LIST_SCHEMA 1
#define PAGE_ROWS 100
#define JSON_ROWS 1000
#define MOST_ROWS 10000
#define COMMAND_BYTES 56

struct selection {
    Rw__JobList *list;
    uint64_t offset;
    uint64_t limit;
    size_t kept; /* this and the rest are of all jobs */
    size_t running;
    const Rw__JobEntry *worst; /* running one that has findings */
    size_t troubled;
};

const char *const rw_job_states[RW_JOB_STATE_COUNT] = {"running", "finished", "lost"};

bool rw_job_runs(const Rw__JobEntry *job)
{
    return strcmp(job->state, "running") == 0;
}

static int compare_jobs(const void *left, const void *right)
{
    const Rw__JobEntry *a = *(Rw__JobEntry *const *)left, *b = *(Rw__JobEntry *const *)right;
    int order = rw_job_runs(b) - rw_job_runs(a);
    if (!order)
        order = strcmp(b->started ? b->started : "", a->started ? a->started : "");
    return order ? order : strverscmp(b->id, a->id);
}

Rw__JobList *rw_site_jobs(const struct rw_site *site, struct rw_draft *memory)
{
    Rw__JobList *list = rw_draft_message(memory, &rw__job_list__descriptor);
    list->schema = LIST_SCHEMA;
    site->source.list(site->source.context, memory, list);
    if (list->n_jobs)
        qsort(list->jobs, list->n_jobs, sizeof(Rw__JobEntry *), compare_jobs);
    return list;
}

static bool read_count(struct rw_exchange *exchange, const char *name, uint64_t least,
                       uint64_t most, uint64_t *value)
{
    const char *text = rw_exchange_query(exchange, name);
    if (!text)
        return true;
    char *end;
    *value = strtoull(text, &end, 10);
    if (isdigit((unsigned char)*text) && !*end && *value >= least && *value <= most)
        return true;
    rw_exchange_say(exchange, MHD_HTTP_BAD_REQUEST,
                    "%s is '%.200s', and must be a number from %" PRIu64 " to %" PRIu64, name, text,
                    least, most);
    return false;
}

static bool is_wanted(const char *wanted, const char *value)
{
    return !wanted || (value && strcmp(wanted, value) == 0);
}

static bool matches(const struct rw_exchange *exchange, const Rw__JobEntry *job)
{
    const char *words = rw_exchange_query(exchange, "q");
    const char *texts[] = {job->id, job->name, job->client, job->command, job->summary};
    bool found = !words;
    for (size_t i = 0; !found && i < RW_COUNT_OF(texts); i++)
        found = texts[i] && strcasestr(texts[i], words);
    return found && is_wanted(rw_exchange_query(exchange, "state"), job->state) &&
           is_wanted(rw_exchange_query(exchange, "verdict"), job->verdict);
}

static void count_job(struct selection *selection, const Rw__JobEntry *job)
{
    selection->kept++;
    selection->running += rw_job_runs(job);
    if (!rw_job_runs(job) || !job->severity)
        return;
    selection->troubled++;
    if (!selection->worst ||
        rw_severity_parse(job->severity) > rw_severity_parse(selection->worst->severity))
        selection->worst = job;
}

/* False after answering that the query is wrong. */
static bool select_jobs(struct rw_exchange *exchange, struct rw_draft *memory,
                        struct selection *selection)
{
    if (!read_count(exchange, "limit", 1, MOST_ROWS, &selection->limit) ||
        !read_count(exchange, "offset", 0, UINT32_MAX, &selection->offset))
        return false;
    Rw__JobList *list = selection->list = rw_site_jobs(exchange->site, memory);
    size_t shown = 0;
    for (size_t i = 0; i < list->n_jobs; i++) {
        count_job(selection, list->jobs[i]);
        if (matches(exchange, list->jobs[i]) && list->total++ >= selection->offset &&
            shown < selection->limit)
            list->jobs[shown++] = list->jobs[i];
    }
    list->n_jobs = shown;
    return true;
}

void rw_answer_jobs_json(struct rw_exchange *exchange)
{
    struct rw_draft memory;
    rw_draft_init(&memory);
    struct selection selection = {.limit = JSON_ROWS};
    if (select_jobs(exchange, &memory, &selection)) {
        exchange->type = RW_TYPE_JSON;
        rw_make_message_printable(&selection.list->base);
        rw_render_message(&selection.list->base, exchange->body);
    }
    rw_draft_clear(&memory);
}

static void put_headline(const struct selection *selection, FILE *out)
{
    rw_html_between("<header class=\"", selection->worst ? selection->worst->severity : "low",
                    "\">\n<p class=\"origin\"><b>rankwatch</b> ", out);
    char date[32] = "";
    struct tm calendar;
    if (gmtime_r(&(time_t){time(NULL)}, &calendar))
        strftime(date, sizeof(date), "%Y-%m-%d %H:%M:%S", &calendar);
    fprintf(out, "%zu job%s kept, at %s UTC</p>\n<h1>", selection->kept, rw_plural(selection->kept),
            date);
    if (!selection->running)
        fputs("No job is running", out);
    else
        fprintf(out, "%zu job%s running", selection->running,
                selection->running == 1 ? " is" : "s are");
    if (selection->troubled)
        fprintf(out, ", %zu with findings", selection->troubled);
    fputs(".</h1>\n</header>\n", out);
}

static void put_choice(struct rw_exchange *exchange, const char *name, const char *const *values,
                       size_t count)
{
    const char *chosen = rw_exchange_query(exchange, name);
    fprintf(exchange->body,
            "<select name=\"%s\" aria-label=\"%s\"><option value=\"\">any %s</option>", name, name,
            name);
    for (size_t i = 0; i < count; i++)
        fprintf(exchange->body, "<option%s>%s</option>",
                chosen && strcmp(chosen, values[i]) == 0 ? " selected" : "", values[i]);
    fputs("</select>\n", exchange->body);
}

static void put_form(struct rw_exchange *exchange)
{
    const char *words = rw_exchange_query(exchange, "q");
    rw_html_between("<form class=\"controls\"><input type=\"search\" name=\"q\" size=\"30\" "
                    "aria-label=\"Search\" placeholder=\"name, command or blamed host\" value=\"",
                    words ? words : "", "\">\n", exchange->body);
    put_choice(exchange, "state", rw_job_states, RW_JOB_STATE_COUNT);
    put_choice(exchange, "verdict", rw_verdicts, RW_VERDICT_COUNT);
    fputs("<button>Show</button></form>\n", exchange->body);
}

static void put_number(bool known, uint64_t value, FILE *out)
{
    if (known)
        fprintf(out, "<td>%" PRIu64 "</td>", value);
    else
        fputs("<td>-</td>", out);
}

/* Its end, which has the program; its start has the launcher's flags. */
static void put_command(const char *command, FILE *out)
{
    size_t length = strlen(command);
    int skipped = length > COMMAND_BYTES ? rw_fitting(command, length - COMMAND_BYTES) : 0;
    rw_html_between("<br><code title=\"", command, skipped ? "\">..." : "\">", out);
    rw_html_between("", command + skipped, "</code>", out);
}

static void put_name(const Rw__JobEntry *job, FILE *out)
{
    char *link = rw_job_link("jobs/", job);
    fprintf(out, "<td class=\"text name\"><a href=\"%s\">", link);
    free(link);
    rw_html_between("<b>", job->name, "</b></a>", out);
    if (job->scheduler)
        rw_html_between(" <span class=\"note\">by ", job->scheduler, "</span>", out);
    if (job->client)
        rw_html_between(" <span class=\"note\">(key: ", job->client, ")</span>", out);
    if (job->command)
        put_command(job->command, out);
    fputs("</td>", out);
}

static void put_verdict(const Rw__JobEntry *job, FILE *out)
{
    const char *tone = job->severity ? job->severity : job->verdict;
    const char *summary = job->summary ? job->summary : "No report yet.";
    fputs("<td class=\"text long\">", out);
    if (tone) {
        const char *word = strcmp(tone, "insufficient_data") == 0 ? "cannot tell" : tone;
        rw_html_between("<span class=\"badge ", tone, "\">", out);
        rw_html_between("", word, "</span> ", out);
        if (strncasecmp(summary, word, strlen(word)) == 0 && summary[strlen(word)] == ':')
            summary += strlen(word) + 1;
    }
    rw_html_between("", summary, "</td>", out);
}

static void put_row(const Rw__JobEntry *job, FILE *out)
{
    fputs("<tr>", out);
    put_name(job, out);
    rw_html_between(rw_job_runs(job) ? "<td class=\"text\"><b>" : "<td class=\"text\">", job->state,
                    rw_job_runs(job) ? "</b>" : "", out);
    if (job->has_exit_status && job->exit_status)
        fprintf(out, "<br><span class=\"note\">exit status %d</span>", job->exit_status);
    if (job->attempts > 1)
        fprintf(out, "<br><span class=\"note\">%u attempts</span>", job->attempts);
    fputs("</td>", out);
    put_verdict(job, out);
    put_number(job->has_ranks, job->ranks, out);
    put_number(job->has_hosts, job->hosts, out);
    put_number(job->has_steps, job->steps, out);
    fprintf(out, "<td>%s</td><td>%s</td>", job->has_step_s ? rw_say_seconds(job->step_s).text : "-",
            job->has_duration_s ? rw_say_seconds(job->duration_s).text : "-");
    char minute[sizeof("2000-01-01 00:00")];
    snprintf(minute, sizeof(minute), "%s", job->started ? job->started : "-");
    char *joint = strchr(minute, 'T');
    if (joint)
        *joint = ' ';
    rw_html_between("<td>", minute, "</td></tr>\n", out);
}

static void put_turn(struct rw_exchange *exchange, uint64_t offset, const char *label)
{
    char number[24];
    snprintf(number, sizeof(number), "%" PRIu64, offset);
    fputs(" <a href=\"", exchange->body);
    rw_put_query(exchange, "offset", offset ? number : NULL);
    fprintf(exchange->body, "\">%s</a>", label);
}

static void put_table(struct rw_exchange *exchange, const struct selection *selection)
{
    const Rw__JobList *list = selection->list;
    FILE *out = exchange->body;
    fputs("<div class=\"scroll\"><table id=\"jobs\">\n<thead><tr><th class=\"text\">job</th>"
          "<th class=\"text\">state</th><th class=\"text\">verdict</th><th>ranks</th><th>hosts</th>"
          "<th>steps</th><th>a step</th><th>ran for</th><th>started (UTC)</th></tr></thead>\n"
          "<tbody>\n",
          out);
    for (size_t i = 0; i < list->n_jobs; i++)
        put_row(list->jobs[i], out);
    fputs("</tbody></table></div>\n", out);
    if (list->n_jobs == list->total)
        return;
    uint64_t end = selection->offset + list->n_jobs;
    fprintf(out, "<p class=\"controls note\">Jobs %" PRIu64 " to %" PRIu64 " of %" PRIu64 ".",
            selection->offset + 1, end, list->total);
    if (selection->offset)
        put_turn(exchange,
                 selection->offset -
                     (uint64_t)rw_min((int64_t)selection->offset, (int64_t)selection->limit),
                 "newer");
    if (end < list->total)
        put_turn(exchange, end, "older");
    fputs("</p>\n", out);
}

void rw_answer_jobs_page(struct rw_exchange *exchange)
{
    FILE *out = exchange->body;
    struct rw_draft memory;
    rw_draft_init(&memory);
    struct selection selection = {.limit = PAGE_ROWS};
    if (select_jobs(exchange, &memory, &selection)) {
        exchange->type = RW_TYPE_HTML;
        rw_html_head("Jobs", RW_HTML_FORM, out);
        fputs("<body>", out);
        rw_put_bar(exchange, &(struct rw_bar){.root = "./"});
        put_headline(&selection, out);
        fputs("<main>\n<section>\n", out);
        if (selection.kept)
            put_form(exchange);
        if (selection.list->n_jobs)
            put_table(exchange, &selection);
        else if (selection.kept)
            fputs("<p>No job matches.</p>\n", out);
        else
            fputs("<p>No job has reported yet. Start one with <code>rankwatch run --coordinator "
                  "HOST:PORT --key-file FILE -- LAUNCHER...</code></p>\n",
                  out);
        fputs("</section>\n</main>\n</body>\n</html>\n", out);
    }
    rw_draft_clear(&memory);
}
