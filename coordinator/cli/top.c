/* rankwatch top */
#include "commands.h"
#include "output.h"
#include "say.h"
#include "table.h"
#include "top_screen.h"
#include "top_view.h"

#include <curses.h>
#include <poll.h>
#include <term.h>
#include <unistd.h>

static void print_snapshot(const Rw__Report *report)
{
    struct rw_view view;
    rw_view_make(&view, report, "", RW_LINE_WIDTH);
    bool counted = false;
    for (size_t i = 0; i < report->n_findings; i++)
        counted |= rw_finding_counts(report->findings[i]);
    enum rw_view_part order[] = {RW_VIEW_HEAD, counted ? RW_VIEW_DETAILS : RW_VIEW_FINDINGS,
                                 RW_VIEW_CALLS, RW_VIEW_RANKS};
    for (const enum rw_view_part *part = order; part < order + RW_COUNT_OF(order); part++) {
        for (size_t i = 0; i < view.parts[*part].count; i++)
            puts(view.parts[*part].items[i].text);
        if (view.parts[*part].count && *part != RW_VIEW_DETAILS)
            putchar('\n');
    }
    rw_view_clear(&view);
}

/* One snapshot, or with --interval one after another. */
static void print_snapshots(struct rw_top_source *source)
{
    bool repeat = source->options->interval_ns && !source->options->once;
    for (uint64_t printed = 0; source->state < RW_TOP_ENDED && (repeat || !printed);) {
        rw_top_source_poll(source);
        if (source->snapshots == printed) {
            poll(NULL, 0, RW_TOP_POLL_MS);
            continue;
        }
        printed = source->snapshots;
        print_snapshot(source->draft.report);
        if (fflush(stdout) != 0)
            return;
    }
}

static bool can_draw(void)
{
    int error;
    if (!isatty(STDOUT_FILENO) || setupterm(NULL, STDOUT_FILENO, &error) != OK)
        return false;
    bool can = cursor_address != NULL;
    del_curterm(cur_term);
    return can;
}

int rw_command_top(const struct rw_options *options)
{
    struct rw_top_source source = {.options = options};
    /* What is over or wrong from the start needs no screen. */
    rw_top_source_poll(&source);
    if (source.state < RW_TOP_ENDED && (options->once || !can_draw() || !rw_top_screen(&source)))
        print_snapshots(&source);

    int status = source.state == RW_TOP_FAILED ? RW_EXIT_USAGE : 0;
    if (source.state == RW_TOP_FAILED)
        rw_say("%s", source.notice);
    if (source.state == RW_TOP_ENDED)
        puts(source.notice);
    if (source.state == RW_TOP_ENDED && source.draft.report)
        rw_render_verdict(source.draft.report, stdout);
    if (!rw_flush_stdout())
        status = RW_EXIT_USAGE;
    rw_top_source_clear(&source);
    return status;
}
