#include "top_view.h"

#include "format.h"
#include "map.h"
#include "table.h"
#include "words.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#define HOST_BYTES 20
#define MIN_WRAP_WIDTH 30

/* The analysis is always a little behind, as it waits for every host's batch. */
#define NOTABLE_LAG_S 3

static RW_PRINTF(4, 5) void add(struct rw_view *view, enum rw_view_part part, enum rw_style style,
                                const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    RW_PUSH(view->parts[part], (struct rw_line){rw_printable(text, sizeof(text)), style});
}

/* Takes `text`. The first line has the style, and the others are plain. */
static void add_lines(struct rw_view *view, enum rw_view_part part, enum rw_style style, char *text)
{
    char *rest = text;
    for (const char *line; (line = strsep(&rest, "\n")) && rest; style = RW_STYLE_PLAIN)
        add(view, part, style, "%s", line);
    free(text);
}

static void add_table(struct rw_view *view, enum rw_view_part part, struct rw_table *table)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return;
    rw_table_print(table, out);
    fclose(out);
    add_lines(view, part, RW_STYLE_HEADING, text);
}

static struct rw_words say_age(double seconds)
{
    struct rw_words words = rw_say_seconds(seconds);
    if (seconds >= 100 && seconds < 1e9) {
        int whole = (int)seconds;
        snprintf(words.text, sizeof(words.text), "%d:%02d:%02d", whole / 3600, whole / 60 % 60,
                 whole % 60);
    }
    return words;
}

static void add_pace(struct rw_view *view, const Rw__LiveReport *live)
{
    if (!live->has_attempt)
        add(view, RW_VIEW_HEAD, RW_STYLE_PLAIN, "No rank has reported yet.");
    else if (live->finished)
        add(view, RW_VIEW_HEAD, RW_STYLE_PLAIN,
            "The ranks have ended; these figures are of their last steps.");
    else if (live->bounded)
        add(view, RW_VIEW_HEAD, RW_STYLE_PLAIN,
            "Measuring stopped, as asked, after %" PRIu64
            " steps; the shares are of the last ones.",
            live->steps);
    else if (live->has_stalled_s)
        add(view, RW_VIEW_HEAD, RW_STYLE_BAD,
            "%" PRIu64 " steps, and none for %s; before that, %s a step", live->steps,
            say_age(live->stalled_s).text, rw_say_seconds(live->step_s).text);
    else if (live->step_s > 0)
        add(view, RW_VIEW_HEAD, RW_STYLE_PLAIN,
            "%" PRIu64 " steps, %.*f steps/s, %s a step (over the last %" PRIu64 ")", live->steps,
            live->step_s > 10    ? 4
            : live->step_s > 0.1 ? 2
                                 : 1,
            1 / live->step_s, rw_say_seconds(live->step_s).text, live->recent_steps);
    else
        add(view, RW_VIEW_HEAD, RW_STYLE_PLAIN, "No step has been measured yet.");
}

static void add_head(struct rw_view *view, const Rw__Report *report)
{
    const Rw__LiveReport *live = report->live;
    char ranks[96] = "";
    if (live->has_attempt)
        snprintf(ranks, sizeof(ranks), "%u of %u rank%s, ", live->ranks_seen, live->world_size,
                 rw_plural(live->world_size));
    if (live->attempt)
        snprintf(ranks + strlen(ranks), sizeof(ranks) - strlen(ranks), "launch %u, ",
                 live->attempt);
    add(view, RW_VIEW_HEAD, RW_STYLE_STRONG, "%sup %s: %.200s", ranks,
        say_age(report->job->duration_s).text, report->job->command ? report->job->command : "");
    add_pace(view, live);
    if (live->lag_s > NOTABLE_LAG_S)
        add(view, RW_VIEW_HEAD, RW_STYLE_WARNING,
            "This is %s old, as the analysis is behind the job.", say_age(live->lag_s).text);
}

static enum rw_style style_of(const Rw__Finding *finding)
{
    int severity = rw_severity_parse(finding->severity);
    return severity >= RW_HIGH     ? RW_STYLE_BAD
           : severity == RW_MEDIUM ? RW_STYLE_WARNING
                                   : RW_STYLE_STRONG;
}

static void add_details(struct rw_view *view, const Rw__Finding *finding, int width)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return;
    rw_render_finding_within(finding, (int)rw_max(width, MIN_WRAP_WIDTH), out);
    fputc('\n', out);
    fclose(out);
    add_lines(view, RW_VIEW_DETAILS, style_of(finding), text);
}

static void add_findings(struct rw_view *view, const Rw__Report *report, int width)
{
    for (size_t i = 0; i < report->n_findings; i++) {
        const Rw__Finding *finding = report->findings[i];
        size_t title = view->parts[RW_VIEW_DETAILS].count;
        add_details(view, finding, width);
        if (!rw_finding_counts(finding) || title == view->parts[RW_VIEW_DETAILS].count)
            continue;
        char more[96] = "";
        if (finding->has_expected_speedup)
            snprintf(more, sizeof(more), " (%.2fx faster without it)", finding->expected_speedup);
        add(view, RW_VIEW_FINDINGS, style_of(finding), "%s%s",
            view->parts[RW_VIEW_DETAILS].items[title].text, more);
    }
    if (view->parts[RW_VIEW_FINDINGS].count || !report->live->has_attempt)
        return;
    /* A job that stands still is not called healthy for its past. */
    if (strcmp(report->verdict, "healthy") == 0 && !report->live->has_stalled_s)
        add(view, RW_VIEW_FINDINGS, RW_STYLE_GOOD, "No findings so far.");
    else
        add(view, RW_VIEW_FINDINGS, RW_STYLE_PLAIN, "No findings so far. %s",
            report->live->has_stalled_s ? "" : report->summary);
}

static void add_calls(struct rw_view *view, const Rw__LiveReport *live)
{
    if (!live->n_calls) {
        add(view, RW_VIEW_CALLS, RW_STYLE_PLAIN, "No call has been in flight for 100 ms or more.");
        return;
    }
    struct rw_table table = {.layout = "lrll"};
    rw_table_add(&table, "in flight\tfor\tgroup\tranks in it");
    for (size_t i = 0; i < live->n_calls; i++) {
        const Rw__LiveCall *call = live->calls[i];
        struct rw_words ranks = rw_say_rank_list(call->ranks, call->n_ranks);
        if (call->has_peer)
            rw_table_add(&table, "%s %s %d", call->op, strcmp(call->op, "send") ? "from" : "to",
                         call->peer);
        else
            rw_table_add(&table, "%s", call->op);
        rw_table_add(&table, "%s\t%s", say_age(call->open_s).text, call->group ? call->group : "-");
        if (call->has_group_size)
            rw_table_add(&table, "%zu of %u: %s", call->n_ranks, call->group_size, ranks.text);
        else
            rw_table_add(&table, "%s", ranks.text);
    }
    add_table(view, RW_VIEW_CALLS, &table);
}

static void add_rank(struct rw_table *table, const Rw__LiveRank *rank, bool roles, bool stuck)
{
    /* Hosts' names tend to differ at their ends. */
    size_t length = strlen(rank->host);
    const char *host = rank->host + (length > HOST_BYTES ? length - HOST_BYTES + 3 : 0);
    while ((*host & 0xc0) == 0x80)
        host++;
    rw_table_add(table, "%d\t%s%s", rank->rank, host == rank->host ? "" : "...", host);
    if (roles)
        rw_table_add_number(table, rank->has_role, rank->role, "");
    if (rank->has_excess)
        rw_table_add(table, "%+.1f%%", round(1000 * rank->excess) / 10 + 0.0);
    else
        rw_table_add(table, "-");
    rw_table_add_number(table, rank->has_compute, 100 * rank->compute, "%");
    rw_table_add_number(table, rank->has_wait, 100 * rank->wait, "%");
    rw_table_add_number(table, rank->has_transfer, 100 * rank->transfer, "%");
    if (rank->has_silent_s)
        rw_table_add(table, "silent for %s", say_age(rank->silent_s).text);
    else if (rank->op)
        rw_table_add(table, "%s %s", rank->op, say_age(rank->open_s).text);
    else
        rw_table_add(table, "%s", rank->ended ? "ended" : stuck ? "in no call" : "-");
}

/* Colour goes to the ranks that a finding names, and never to an excess alone. */
static void mark_culprits(struct rw_view *view, const Rw__Report *report)
{
    const Rw__LiveReport *live = report->live;
    struct rw_map styles = {0};
    for (size_t i = report->n_findings; i-- > 0;)
        for (size_t j = 0;
             report->findings[i]->attempt == live->attempt && j < report->findings[i]->n_ranks; j++)
            rw_map_put(&styles, (uint32_t)report->findings[i]->ranks[j], report->findings[i]);
    for (size_t i = 0; i < live->n_ranks && i + 1 < view->parts[RW_VIEW_RANKS].count; i++) {
        const Rw__Finding *finding = rw_map_get(&styles, (uint32_t)live->ranks[i]->rank);
        struct rw_line *line = &view->parts[RW_VIEW_RANKS].items[i + 1];
        if (finding && rw_finding_counts(finding)) {
            line->style = style_of(finding);
            line->text[0] = '!';
        }
    }
    rw_map_clear(&styles, NULL);
}

static void add_ranks(struct rw_view *view, const Rw__Report *report)
{
    const Rw__LiveReport *live = report->live;
    bool roles = live->roles > 1;
    struct rw_table table = {.layout = roles ? "rlrrrrrl" : "rlrrrrl"};
    rw_table_add(&table, "rank\thost\t%sexcess\tcompute\twait\ttransfer\tnow",
                 roles ? "role\t" : "");
    for (size_t i = 0; i < live->n_ranks; i++)
        add_rank(&table, live->ranks[i], roles, live->has_stalled_s && live->n_calls);
    add_table(view, RW_VIEW_RANKS, &table);
    mark_culprits(view, report);
}

void rw_view_make(struct rw_view *view, const Rw__Report *report, const char *notice, int width)
{
    *view = (struct rw_view){0};
    if (*notice)
        add(view, RW_VIEW_HEAD, report ? RW_STYLE_BAD : RW_STYLE_PLAIN, "%s", notice);
    if (!report || !report->live)
        return;
    add_head(view, report);
    add_findings(view, report, width);
    if (!report->live->has_attempt)
        return;
    add_calls(view, report->live);
    add_ranks(view, report);
}

void rw_view_clear(struct rw_view *view)
{
    for (int part = 0; part < RW_VIEW_PARTS; part++) {
        for (size_t i = 0; i < view->parts[part].count; i++)
            free(view->parts[part].items[i].text);
        free(view->parts[part].items);
    }
    *view = (struct rw_view){0};
}
