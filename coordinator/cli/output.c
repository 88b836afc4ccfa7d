#include "output.h"

#include "say.h"

#include <errno.h>
#include <string.h>

bool rw_flush_stdout(void)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return true;
    rw_say("cannot write to stdout: %s", strerror(errno));
    return false;
}

bool rw_save_report(const Rw__Report *report, const struct rw_format *format, const char *folder,
                    const char *file)
{
    char *path = rw_format("%s/%s", folder, file);
    int result = rw_format_save(format, report, path);
    if (result < 0)
        rw_say("cannot write %s: %s", path, strerror(-result));
    free(path);
    return result == 0;
}

bool rw_save_reports(const Rw__Report *report, const char *folder)
{
    for (const struct rw_format *format = rw_formats; format->name; format++)
        if (format->file && !rw_save_report(report, format, folder, format->file))
            return false;
    return true;
}

bool rw_deliver(const Rw__Report *report, const char *folder)
{
    bool saved = rw_save_reports(report, folder);
    rw_say_verdict(report);
    if (saved)
        rw_say("the full report is in %s/%s", folder, rw_formats[0].file);
    return saved;
}
