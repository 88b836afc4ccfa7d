/* rankwatch health: a sweep with a launcher, and without one the report on the hosts' history. */
#include "commands.h"
#include "fleet.h"
#include "folders.h"
#include "output.h"
#include "say.h"

#include <string.h>

static bool save_all(const Rw__Report *report, const char *folder)
{
    int result = rw_make_folders(folder);
    if (result < 0) {
        rw_refuse_folder(folder, -result);
        return false;
    }
    return rw_save_reports(report, folder) &&
           rw_save_report(report, rw_format_find("prometheus"), folder, "report.prom") &&
           rw_save_report(report, &rw_exclude_format, folder, "exclude.txt");
}

int rw_health_deliver(const struct rw_options *options, const Rw__Report *report)
{
    bool saved = !options->folder || save_all(report, options->folder);
    options->format->render(report, stdout);
    if (!rw_flush_stdout())
        return RW_EXIT_USAGE;
    /* The list alone cannot show that it is empty for want of data, or lacks a host. */
    for (size_t i = 0; options->format == &rw_exclude_format && i < report->n_gaps; i++)
        if (!strcmp(report->gaps[i]->kind, "no_history") ||
            !strcmp(report->gaps[i]->kind, "unlisted_hosts"))
            rw_say("warning: %s", report->gaps[i]->description);
    return saved ? rw_report_fails(report, options->fail_on) : RW_EXIT_USAGE;
}

int rw_command_health(const struct rw_options *options)
{
    if (options->operand_count)
        return rw_command_sweep(options);
    if (!options->state) {
        rw_say(
            "give --state DIR for the report on the hosts' history, or a launcher to probe them, "
            "as in `rankwatch health -- mpirun -H node1,node2`");
        return RW_EXIT_USAGE;
    }
    struct rw_fleet_error error;
    struct rw_draft draft;
    rw_draft_init(&draft);
    int status = RW_EXIT_USAGE;
    if (rw_fleet_report(options->state, options->since_ns / RW_SECOND, time(NULL), &draft, &error))
        status = rw_health_deliver(options, draft.report);
    else
        rw_say("%s", error.text);
    rw_draft_clear(&draft);
    return status;
}
