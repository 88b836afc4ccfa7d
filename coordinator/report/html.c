/* report.html. The verdict, the findings and the gaps are written here, so that they need no
 * script. The script in page/ adds the pictures and tables. */
#include "fleet_formats.h"
#include "format.h"
#include "html_parts.h"
#include "json.h"
#include "words.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Later findings, and minor ones, show only their titles until they are opened. */
#define OPEN_FINDINGS 3

/* Of findings, and of gaps. */
#define MOST_ITEMS 200
#define MOST_HOSTS 8

/* `value` may be NULL. */
static void put_fact(const char *name, const char *value, FILE *out)
{
    if (!value)
        return;
    rw_html_between("<div><dt>", name, "</dt>", out);
    rw_html_between("<dd>", value, "</dd></div>\n", out);
}

static void put_own_fact(const char *name, char *value, FILE *out)
{
    put_fact(name, value, out);
    free(value);
}

static void put_job(const Rw__Report *report, FILE *out)
{
    const Rw__JobReport *job = report->job;
    fputs("<dl class=\"facts\">\n", out);
    if (job->has_ranks && job->ranks != job->ranks_seen)
        put_own_fact("ranks seen", rw_format("%u of %u", job->ranks_seen, job->ranks), out);
    else
        put_own_fact("ranks", rw_format("%u", job->ranks_seen), out);
    if (report->n_hosts)
        put_own_fact("hosts", rw_format("%zu", report->n_hosts), out);
    if (job->has_steps)
        put_own_fact("steps", rw_format("%" PRIu64, job->steps), out);
    if (job->has_step_s)
        put_fact("a step", rw_say_seconds(job->step_s).text, out);
    if (job->has_duration_s)
        put_fact("ran for", rw_say_seconds(job->duration_s).text, out);
    if (job->has_tokens_per_s)
        put_fact("tokens a second", rw_say_amount(job->tokens_per_s).text, out);
    if (job->has_balanced_speedup)
        put_own_fact("with even work", rw_format("%.2fx as fast", job->balanced_speedup), out);
    if (job->has_exit_status)
        put_own_fact("exit status", rw_format("%d", job->exit_status), out);
    put_fact("started", job->started, out);
    if (report->n_gaps)
        fprintf(out, "<div><dt>not seen</dt><dd><a href=\"#gaps\">%zu gap%s</a></dd></div>\n",
                report->n_gaps, rw_plural(report->n_gaps));
    fputs("</dl>\n", out);
}

/* The class that gives the headline its colour and sign. */
static const char *tone_of(const Rw__Report *report)
{
    bool found = strcmp(report->verdict, "findings") == 0 && report->n_findings;
    const char *tone = found ? report->findings[0]->severity : report->verdict;
    bool mild = strcmp(tone, "healthy") == 0 || strcmp(tone, "low") == 0;
    return mild && report->job->exit_status && !report->sweep ? "medium" : tone;
}

static void put_verdict(const Rw__Report *report, FILE *out)
{
    rw_html_between("<header class=\"", tone_of(report),
                    "\">\n<p class=\"origin\"><b>rankwatch</b> ", out);
    if (report->job->command)
        rw_html_between("<code>", report->job->command, "</code>", out);
    else if (report->job->imported)
        fputs("imported recording", out);
    else if (report->fleet)
        fputs("the hosts, by their jobs and sweeps", out);
    rw_html_between("</p>\n<h1>", report->summary, "</h1>\n", out);
    if (report->fleet)
        rw_html_fleet_facts(report, out);
    else
        put_job(report, out);
    fputs("</header>\n", out);
}

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static void put_metric(const Rw__Metric *metric, FILE *out)
{
    const char *name = metric->name;
    if (!isfinite(metric->value))
        return;
    if (ends_with(name, "_s") && !ends_with(name, "_gb_s") && !ends_with(name, "_per_s"))
        put_fact(name, rw_say_seconds(metric->value).text, out);
    else if (ends_with(name, "_bytes"))
        put_fact(name, rw_say_bytes(metric->value).text, out);
    else
        put_own_fact(
            name, rw_format("%.*g", metric->value == floor(metric->value) ? 15 : 3, metric->value),
            out);
}

static void put_culprits(const Rw__Finding *finding, FILE *out)
{
    if (finding->n_ranks)
        fprintf(out, "<div><dt>rank%s</dt><dd class=\"culprits\">%s</dd></div>\n",
                rw_plural(finding->n_ranks),
                rw_say_rank_list(finding->ranks, finding->n_ranks).text);
    if (!finding->n_hosts)
        return;
    fprintf(out, "<div><dt>host%s</dt><dd>", rw_plural(finding->n_hosts));
    for (size_t i = 0; i < finding->n_hosts && i < MOST_HOSTS; i++)
        rw_html_between(i ? ", " : "", finding->hosts[i], "", out);
    if (finding->n_hosts > MOST_HOSTS)
        fprintf(out, " and %zu more", finding->n_hosts - MOST_HOSTS);
    fputs("</dd></div>\n", out);
    for (size_t i = 0; i < finding->n_gpus && i < MOST_HOSTS; i++)
        put_fact("GPU", finding->gpus[i]->pci ? finding->gpus[i]->pci : finding->gpus[i]->uuid,
                 out);
}

static void put_finding_facts(const Rw__Report *report, const Rw__Finding *finding, FILE *out)
{
    fputs("<dl class=\"facts\">\n", out);
    put_culprits(finding, out);
    put_fact("cause", finding->cause, out);
    put_fact("where", finding->location, out);
    if (finding->has_first_step && finding->has_last_step &&
        finding->last_step > finding->first_step)
        put_own_fact("steps",
                     rw_format("%" PRIu64 "-%" PRIu64, finding->first_step, finding->last_step),
                     out);
    else if (finding->has_first_step)
        put_own_fact("step", rw_format("%" PRIu64, finding->first_step), out);
    if (finding->has_expected_speedup)
        put_own_fact("without it", rw_format("%.2fx as fast", finding->expected_speedup), out);
    if (report->n_attempts > 1 && finding->has_attempt)
        put_own_fact("attempt", rw_format("%u", finding->attempt), out);
    fputs("</dl>\n", out);
}

static void put_finding(const Rw__Report *report, size_t index, FILE *out)
{
    const Rw__Finding *finding = report->findings[index];
    bool open = index == 0 || (index < OPEN_FINDINGS && strcmp(finding->severity, "low") != 0);
    rw_html_between("<details class=\"finding ", finding->severity, "\"", out);
    fprintf(out, " id=\"finding-%zu\"%s>\n", index, open ? " open" : "");
    rw_html_between("<summary><span class=\"badge\">", finding->severity, "</span> ", out);
    bool in_verdict = index == 0 && strstr(report->summary, finding->title);
    rw_html_between(in_verdict ? "<h2 class=\"said\">" : "<h2>", finding->title, "</h2> ", out);
    rw_html_between("<span class=\"kind\">", finding->kind, "</span></summary>\n", out);
    fputs("<div class=\"body\"><div class=\"words\">\n", out);
    put_finding_facts(report, finding, out);
    rw_html_between("<p>", finding->description, "</p>\n", out);
    if (*finding->suggestion)
        rw_html_between("<p class=\"try\"><b>What to do:</b> ", finding->suggestion, "</p>\n", out);
    if (finding->n_metrics) {
        fputs("<details class=\"metrics\"><summary>Figures</summary><dl class=\"facts\">\n", out);
        for (size_t i = 0; i < finding->n_metrics; i++)
            put_metric(finding->metrics[i], out);
        fputs("</dl></details>\n", out);
    }
    fputs("</div></div></details>\n", out);
}

static void put_findings(const Rw__Report *report, FILE *out)
{
    fputs("<section id=\"findings\" aria-label=\"Findings\">\n", out);
    for (size_t i = 0; i < report->n_findings && i < MOST_ITEMS; i++)
        put_finding(report, i, out);
    if (report->n_findings > MOST_ITEMS)
        fprintf(out, "<p>report.json has %zu more findings.</p>\n",
                report->n_findings - MOST_ITEMS);
    fputs("</section>\n", out);
}

static void put_gap(const Rw__Report *report, const Rw__Gap *gap, FILE *out)
{
    rw_html_between("<li><code>", gap->kind, "</code> ", out);
    if (report->n_attempts > 1 && gap->has_attempt)
        fprintf(out, "Attempt %u: ", gap->attempt);
    rw_html_text(gap->description, out);
    if (gap->n_ranks)
        fprintf(out, " <span class=\"note\">(%s)</span>",
                rw_say_ranks(gap->ranks, gap->n_ranks).text);
    if (gap->limits_verdict)
        fprintf(out, " <b>This keeps the %s from being called healthy.</b>",
                report->fleet || report->sweep ? "fleet" : "job");
    fputs("</li>\n", out);
}

static void put_gaps(const Rw__Report *report, size_t most_rows, FILE *out)
{
    fputs("<section id=\"gaps\">\n<h2>What was not seen</h2>\n<ul>\n", out);
    if (!report->n_gaps)
        fputs("<li>No gap: no rank or event is known to be missing.</li>\n", out);
    for (size_t i = 0; i < report->n_gaps && i < MOST_ITEMS; i++)
        put_gap(report, report->gaps[i], out);
    if (report->n_gaps > MOST_ITEMS)
        fprintf(out, "<li>report.json has %zu more gaps.</li>\n", report->n_gaps - MOST_ITEMS);
    for (unsigned i = 0; i < rw__report__descriptor.n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &rw__report__descriptor.fields[i];
        const char *values;
        size_t count = rw_field_values(&report->base, field, &values);
        if (rw_page_cuts(field) && count > most_rows)
            fprintf(out,
                    "<li>This page has the first %zu of the %zu rows of <code>%s</code>; "
                    "report.json has all.</li>\n",
                    most_rows, count, field->name);
    }
    fputs("</ul>\n</section>\n", out);
}

static void put_fleet_page(const Rw__Report *report, FILE *out)
{
    rw_html_head(report->summary, RW_HTML_PLAIN, out);
    fputs("<body>\n", out);
    put_verdict(report, out);
    fputs("<main>\n", out);
    put_findings(report, out);
    rw_html_fleet(report, out);
    if (report->n_gaps)
        put_gaps(report, SIZE_MAX, out);
    fputs("</main>\n</body>\n</html>\n", out);
}

void rw_render_html(const Rw__Report *report, FILE *out)
{
    if (report->fleet) {
        put_fleet_page(report, out);
        return;
    }
    struct rw_page_data data = rw_page_data(report);
    rw_html_head(report->summary, RW_HTML_SCRIPT, out);
    fputs("<body>\n", out);
    put_verdict(report, out);
    fputs("<main>\n", out);
    put_findings(report, out);
    fputs("<noscript><p class=\"note\">The pictures and tables need JavaScript. report.txt has "
          "the tables too.</p></noscript>\n",
          out);
    put_gaps(report, data.most_rows, out);
    fputs("</main>\n<script id=\"data\" type=\"text/plain\">", out);
    if (data.bytes)
        rw_put_base64(data.bytes, data.size, out);
    fprintf(out, "</script>\n<script type=\"module\">%s</script>\n</body>\n</html>\n",
            rw_page_script.text);
    free(data.bytes);
}
