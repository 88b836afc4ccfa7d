#include "format.h"

#include "exclude.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *const rw_verdicts[RW_VERDICT_COUNT] = {"healthy", "findings", "insufficient_data"};

const struct rw_format rw_formats[] = {
    {"text", "report.txt", rw_render_text},
    {"json", "report.json", rw_render_json},
    {"html", "report.html", rw_render_html},
    {"perfetto", NULL, NULL},
    {"metrics", NULL, rw_render_metrics},
    {"prometheus", NULL, rw_render_prometheus},
    {NULL, NULL, NULL},
};

static void render_exclude(const Rw__Report *report, FILE *out)
{
    char *list = rw_exclude_list(report);
    fprintf(out, "%s\n", list);
    free(list);
}

const struct rw_format rw_exclude_format = {"exclude", NULL, render_exclude};

const struct rw_format *rw_format_find(const char *name)
{
    for (const struct rw_format *format = rw_formats; format->name; format++)
        if (strcmp(format->name, name) == 0)
            return format;
    return NULL;
}

bool rw_finding_counts(const Rw__Finding *finding)
{
    return strcmp(finding->kind, "bottleneck") != 0;
}

bool rw_report_fails(const Rw__Report *report, int severity)
{
    for (size_t i = 0; i < report->n_findings; i++)
        if (rw_finding_counts(report->findings[i]) &&
            rw_severity_parse(report->findings[i]->severity) >= severity)
            return true;
    return false;
}

static int write_file(const struct rw_format *format, const Rw__Report *report, const char *path)
{
    FILE *out = fopen(path, "we");
    if (!out)
        return -errno;
    format->render(report, out);
    int error = ferror(out) ? errno : 0;
    return fclose(out) != 0 ? -errno : -error;
}

int rw_format_save(const struct rw_format *format, const Rw__Report *report, const char *path)
{
    /* A link, a pipe or a device is written through, never replaced. */
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return write_file(format, report, path);

    char *partial = rw_format("%s.%d.partial", path, getpid());
    int result = write_file(format, report, partial);
    if (result == 0 && rename(partial, path) < 0)
        result = -errno;
    if (result < 0)
        unlink(partial);
    free(partial);
    return result;
}
