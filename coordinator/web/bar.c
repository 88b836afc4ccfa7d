#include "bar.h"

#include "html_parts.h"

#include <ctype.h>
#include <string.h>

/* The caller frees it. */
static char *url_encoded(const char *text)
{
    char *encoded = rw_calloc(3 * strlen(text) + 1, 1), *end = encoded;
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        bool plain = byte < 128 && (isalnum(byte) || strchr("-._~", byte));
        end += snprintf(end, 4, plain ? "%c" : "%%%02X", byte);
    }
    return encoded;
}

char *rw_job_link(const char *prefix, const Rw__JobEntry *job)
{
    char *id = url_encoded(job->id), *link = rw_format("%s%s/", prefix, id);
    free(id);
    return link;
}

void rw_put_query(struct rw_exchange *exchange, const char *name, const char *value)
{
    static const char *const names[] = {"q",      "state", "verdict", "limit",
                                        "offset", "since", "refresh"};
    const char *joint = "";
    fputc('?', exchange->body);
    for (size_t i = 0; i < RW_COUNT_OF(names); i++) {
        const char *text =
            strcmp(names[i], name) == 0 ? value : rw_exchange_query(exchange, names[i]);
        if (!text)
            continue;
        char *encoded = url_encoded(text);
        fprintf(exchange->body, "%s%s=%s", joint, names[i], encoded);
        joint = "&amp;";
        free(encoded);
    }
}

static void put_setting(struct rw_exchange *exchange, const char *name, const char *value,
                        const char *label)
{
    fputs("<a href=\"", exchange->body);
    rw_put_query(exchange, name, value);
    fprintf(exchange->body, "\">%s</a>\n", label);
}

static void put_job_part(const Rw__JobEntry *job, FILE *out)
{
    rw_html_between("<span><b>", job->name, "</b> ", out);
    if (rw_job_runs(job))
        fputs("is running: this is its report so far", out);
    else
        rw_html_between("(", job->state, ")", out);
    fputs("</span>\n<a href=\"report.txt\">text</a>\n<a href=\"report.json\">JSON</a>\n", out);
}

static void put_fleet_part(struct rw_exchange *exchange)
{
    fputs("<span>the last</span>\n", exchange->body);
    put_setting(exchange, "since", "24h", "day");
    put_setting(exchange, "since", "7d", "week");
    put_setting(exchange, "since", "30d", "30 days");
    fputs("<a href=\"fleet.json", exchange->body);
    rw_put_query(exchange, "refresh", NULL);
    fputs("\">JSON</a>\n", exchange->body);
}

void rw_put_bar(struct rw_exchange *exchange, const struct rw_bar *bar)
{
    FILE *out = exchange->body;
    fprintf(out,
            "\n<div id=\"site\" role=\"navigation\" aria-label=\"Site\">\n"
            "<a href=\"%s\"><b>Jobs</b></a>\n<a href=\"%sfleet\"><b>Hosts</b></a>\n",
            bar->root, bar->root);
    if (bar->job) {
        put_job_part(bar->job, out);
    } else if (bar->fleet) {
        put_fleet_part(exchange);
    } else {
        fputs("<a href=\"jobs.json", out);
        rw_put_query(exchange, "refresh", NULL);
        fputs("\">JSON</a>\n<a href=\"metrics\">metrics</a>\n", out);
    }
    if (rw_exchange_query(exchange, "refresh"))
        put_setting(exchange, "refresh", NULL, "stop refreshing");
    else if (!bar->job || rw_job_runs(bar->job))
        put_setting(exchange, "refresh", "1", "refresh every 10 s");
    fputs("</div>", out);
}
