/* The fleet page. It has no script, and its bars are SVG, as its policy allows no inline style. */
#include "fleet_formats.h"
#include "fleet_words.h"
#include "html_parts.h"

#include <math.h>
#include <string.h>

/* report.json has the rest. */
#define MOST_HOSTS 200
#define MOST_ROWS 24

/* Of evidence, which fills its bar. */
#define FULL_BAR 4.0

static void put_rest(size_t count, size_t limit, const char *what, FILE *out)
{
    if (count > limit)
        fprintf(out, "<p class=\"note\">The report in JSON has %zu more %s.</p>\n", count - limit,
                what);
}

static void put_bar(double share, FILE *out)
{
    fprintf(out,
            "<svg class=\"gauge\" aria-hidden=\"true\"><rect width=\"%.1f%%\" height=\"100%%\"/>"
            "</svg>",
            share > 0 ? 100 * fmin(1, share) : 0);
}

static void put_word(const char *word, FILE *out)
{
    rw_html_between("<td class=\"text\">", word ? word : "", "</td>", out);
}

static double share_lost(double lost, double hours)
{
    return hours > 0 ? lost / hours : 0;
}

void rw_html_fleet_facts(const Rw__Report *report, FILE *out)
{
    const Rw__FleetReport *fleet = report->fleet;
    fprintf(out,
            "<dl class=\"facts\">\n<div><dt>looks back</dt><dd>%s</dd></div>\n"
            "<div><dt>as of</dt><dd>%s UTC</dd></div>\n<div><dt>hosts</dt><dd>%zu</dd></div>\n"
            "<div><dt>jobs</dt><dd>%u</dd></div>\n<div><dt>sweeps</dt><dd>%u</dd></div>\n",
            rw_say_span(fleet->to_unix_s - fleet->from_unix_s).text,
            rw_say_date(fleet->to_unix_s).text, report->n_hosts, fleet->jobs, fleet->sweeps);
    if (fleet->rank_hours > 0)
        fprintf(out, "<div><dt>rank-hours lost</dt><dd>%s of %s (%.1f%%)</dd></div>\n",
                rw_say_rank_hours(fleet->lost_rank_hours).text,
                rw_say_rank_hours(fleet->rank_hours).text,
                100 * share_lost(fleet->lost_rank_hours, fleet->rank_hours));
    fputs("</dl>\n", out);
}

static void put_accounts(const Rw__Report *report, enum rw_status status, const char *heading,
                         FILE *out)
{
    size_t count = 0;
    for (size_t i = 0; i < report->n_hosts; i++) {
        const Rw__HostHistory *history = report->hosts[i]->history;
        if (!rw_has_status(report->hosts[i], status) || !history->description ||
            count++ >= MOST_ROWS)
            continue;
        if (count == 1)
            fprintf(out, "<section id=\"%s\">\n<h2>%s</h2>\n", rw_status_names[status], heading);
        rw_html_between("<div class=\"words\"><h3>", report->hosts[i]->name, "</h3>\n", out);
        rw_html_between("<p>", history->description, "</p>\n", out);
        if (history->suggestion)
            rw_html_between("<p class=\"try\"><b>To find out:</b> ", history->suggestion, "</p>\n",
                            out);
        fputs("</div>\n", out);
    }
    put_rest(count, MOST_ROWS, "hosts", out);
    fputs(count ? "</section>\n" : "", out);
}

static void put_run(const Rw__HostRun *run, FILE *out)
{
    rw_html_between("<span class=\"run is-", run->outcome, run->sweep ? " sweep" : "", out);
    fprintf(out, "\" title=\"%s UTC, ", rw_say_date(run->ended_unix_s).text);
    rw_html_between(run->sweep ? "sweep " : "job ", run->id, ": ", out);
    rw_html_between("", run->finding ? run->finding : run->outcome, "\">", out);
    const char *ranks = run->ranks ? run->ranks : "";
    int length = (int)strspn(ranks, "0123456789");
    fprintf(out, "%.*s%s</span>", length, ranks, run->sweep ? "S" : ranks[length] ? "+" : "");
}

static void put_host(const Rw__HostReport *host, FILE *out)
{
    const Rw__HostHistory *history = host->history;
    rw_html_between("<tr class=\"host-", history->status, "\"", out);
    if (history->description)
        rw_html_between(" title=\"", history->description, "\"", out);
    rw_html_between("><th class=\"text\" scope=\"row\">", host->name, "</th>", out);
    rw_html_between("<td class=\"text status\">", history->status, "</td>", out);
    fprintf(out, "<td>%.1f ", history->evidence);
    put_bar(history->evidence / FULL_BAR, out);
    fprintf(out, "</td><td>%u of %u</td><td>%u of %u</td>", history->blamed_jobs, history->jobs,
            history->failed_sweeps, history->sweeps);
    put_word(history->follows, out);
    put_word(history->trend, out);
    fprintf(out, "<td>%s</td><td class=\"text runs\">",
            rw_say_rank_hours(history->lost_rank_hours).text);
    for (size_t i = 0; i < history->n_runs; i++)
        put_run(history->runs[i], out);
    fputs("</td></tr>\n", out);
}

static void put_ranking(const Rw__Report *report, FILE *out)
{
    static const char head[] =
        "<div class=\"scroll\"><table>\n<thead><tr><th class=\"text\">host</th>"
        "<th class=\"text\">status</th><th>evidence</th><th>jobs blamed</th><th>sweeps failed</th>"
        "<th class=\"text\">fault follows</th><th class=\"text\">trend</th><th>rank-hours lost</th>"
        "<th class=\"text runs\">its rank in its latest jobs, oldest first</th></tr></thead>\n";
    fprintf(
        out,
        "<section id=\"ranking\">\n<h2>Hosts by evidence</h2>\n<p class=\"note\">An evidence of 2 "
        "means that chance gives some host of this fleet such a record once in 100 times, and 3 "
        "once in 1,000. A bad host is blamed with any rank; a bad shard with one rank on any "
        "host.</p>\n<p class=\"note key\"><span><span class=\"run is-blamed\">3</span> "
        "blamed</span> "
        "<span><span class=\"run is-excused\">3</span> named, but no evidence against the "
        "host</span> "
        "<span><span class=\"run is-clean\">3</span> clean</span> "
        "<span><span class=\"run is-unjudged\">3</span> not judged</span> "
        "<span><span class=\"run is-clean\">8+</span> several ranks</span> "
        "<span><span class=\"run is-clean sweep\">S</span> a sweep</span></p>\n%s",
        head);
    for (size_t i = 0; i < report->n_hosts && i < MOST_HOSTS; i++) {
        if (i == MOST_ROWS)
            fprintf(out, "</table></div>\n<details><summary>More hosts</summary>\n%s", head);
        put_host(report->hosts[i], out);
    }
    fputs("</table></div>\n", out);
    put_rest(report->n_hosts, MOST_HOSTS, "hosts", out);
    fputs(report->n_hosts > MOST_ROWS ? "</details>\n</section>\n" : "</section>\n", out);
}

static void put_losses(const Rw__FleetReport *fleet, FILE *out)
{
    fputs("<section id=\"losses\">\n<h2>Rank-hours lost, by cause</h2>\n<div class=\"scroll\">"
          "<table>\n<thead><tr><th class=\"text\">finding</th><th class=\"text\">cause</th>"
          "<th>jobs</th><th>rank-hours</th><th>by unhealthy hosts</th></tr></thead>\n",
          out);
    for (size_t i = 0; i < fleet->n_losses && i < MOST_ROWS; i++) {
        const Rw__FleetLoss *loss = fleet->losses[i];
        fputs("<tr>", out);
        put_word(loss->kind, out);
        put_word(loss->cause, out);
        fprintf(out, "<td>%u</td><td>%s ", loss->jobs,
                loss->has_rank_hours ? rw_say_rank_hours(loss->rank_hours).text : "unknown");
        put_bar(share_lost(loss->rank_hours, fleet->losses[0]->rank_hours), out);
        fprintf(out, "</td><td>%s</td></tr>\n",
                loss->has_rank_hours ? rw_say_rank_hours(loss->on_unhealthy_hosts_rank_hours).text
                                     : "");
    }
    fputs("</table></div>\n", out);
    put_rest(fleet->n_losses, MOST_ROWS, "causes", out);
    fputs("</section>\n", out);
}

static void put_periods(const Rw__FleetReport *fleet, FILE *out)
{
    double most = 0;
    for (size_t i = 0; i < fleet->n_periods; i++)
        most = fmax(most,
                    share_lost(fleet->periods[i]->lost_rank_hours, fleet->periods[i]->rank_hours));
    fputs(
        "<div class=\"scroll\"><table>\n<thead><tr><th class=\"text\">from (UTC)</th><th>jobs</th>"
        "<th>with faults</th><th>sweeps</th><th>rank-hours</th><th>lost</th></tr></thead>\n",
        out);
    for (size_t i = 0; i < fleet->n_periods; i++) {
        const Rw__FleetPeriod *period = fleet->periods[i];
        double share = share_lost(period->lost_rank_hours, period->rank_hours);
        if (!period->jobs && !period->sweeps)
            continue;
        fprintf(out,
                "<tr><td class=\"text\">%s</td><td>%u</td><td>%u</td><td>%u</td><td>%s</td><td>",
                rw_say_date(period->from_unix_s).text, period->jobs, period->jobs_with_faults,
                period->sweeps, rw_say_rank_hours(period->rank_hours).text);
        if (period->rank_hours > 0)
            fprintf(out, "%.1f%% ", 100 * share);
        put_bar(share_lost(share, most), out);
        fputs("</td></tr>\n", out);
    }
    fputs("</table></div>\n", out);
}

static void put_figures(const Rw__Report *report, FILE *out)
{
    size_t count = 0;
    for (size_t i = 0; i < report->n_hosts; i++) {
        const Rw__HostHistory *history = report->hosts[i]->history;
        for (size_t j = 0; j < history->n_figures; j++) {
            const Rw__HostTrend *trend = history->figures[j];
            if (count == 0)
                fputs("<h3>Probe figures that have got worse</h3>\n<div class=\"scroll\"><table>\n"
                      "<thead><tr><th class=\"text\">host</th><th class=\"text\">figure</th>"
                      "<th>earlier</th><th>latest</th><th>sweeps</th></tr></thead>\n",
                      out);
            if (count++ >= MOST_ROWS)
                continue;
            fputs("<tr>", out);
            put_word(report->hosts[i]->name, out);
            put_word(trend->name, out);
            fprintf(out, "<td>%.3g</td><td>%.3g</td><td>%u</td></tr>\n", trend->earlier,
                    trend->latest, trend->sweeps);
        }
    }
    fputs(count ? "</table></div>\n" : "", out);
    put_rest(count, MOST_ROWS, "figures", out);
}

void rw_html_fleet(const Rw__Report *report, FILE *out)
{
    const Rw__FleetReport *fleet = report->fleet;
    if (*fleet->exclude)
        rw_html_between("<section id=\"exclude\">\n<h2>To keep jobs off</h2>\n"
                        "<pre class=\"try\">sbatch --exclude=",
                        fleet->exclude,
                        "</pre>\n<p class=\"note\">rankwatch only advises, and drains nothing "
                        "itself.</p>\n</section>\n",
                        out);
    put_accounts(report, RW_HOST_SUSPECT, "Cannot tell", out);
    if (fleet->n_slow_ranks) {
        fputs("<section id=\"slow-ranks\">\n<h2>Faults that follow a rank number</h2>\n", out);
        for (size_t i = 0; i < fleet->n_slow_ranks; i++)
            rw_html_between("<p>", fleet->slow_ranks[i]->description, "</p>\n", out);
        fputs("</section>\n", out);
    }
    if (report->n_hosts)
        put_ranking(report, out);
    put_accounts(report, RW_HOST_RECOVERED, "Recovered", out);
    if (!fleet->jobs && !fleet->sweeps)
        return;
    if (fleet->n_losses)
        put_losses(fleet, out);
    fputs("<section id=\"trend\">\n<h2>Trend</h2>\n", out);
    if (fleet->trend)
        rw_html_between("<p>", fleet->trend, "</p>\n", out);
    put_periods(fleet, out);
    put_figures(report, out);
    fputs("</section>\n", out);
}
