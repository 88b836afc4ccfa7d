#include "say.h"

#include "words.h"

#include <stdarg.h>
#include <string.h>

void rw_say(const char *format, ...)
{
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    rw_make_printable(line);
    fprintf(stderr, "rankwatch: %s\n", line);
}

static char warned[1024];

void rw_say_warning(const char *text)
{
    snprintf(warned, sizeof(warned), "%s", text);
    rw_say("warning: %s rankwatch does not get in the job's way.", text);
}

/* Renders whichever of the two is given. */
static void say_block(const Rw__Finding *finding, const Rw__Report *report)
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return;
    if (finding) {
        fputs("rankwatch: while the job runs:\n", out);
        rw_render_finding(finding, out);
    } else if (report) {
        fputs("rankwatch: ", out);
        rw_render_verdict(report, out);
        fputs(report->n_findings ? "\n" : "", out);
    }
    if (fclose(out) == 0)
        fwrite(text, 1, length, stderr);
    free(text);
}

void rw_say_finding(const Rw__Finding *finding)
{
    say_block(finding, NULL);
}

void rw_say_verdict(const Rw__Report *report)
{
    if (*warned && strstr(report->summary, warned) && report->n_gaps == 1)
        rw_say("Cannot tell, for the reason in the warning above.");
    else
        say_block(NULL, report);
}

int rw_refuse_folder(const char *folder, int error)
{
    rw_say("cannot write to the folder %s: %s", folder, strerror(error));
    return RW_EXIT_USAGE;
}

int rw_refuse_address(const char *address)
{
    rw_say("--address is '%s', and must be an address, name or interface of this machine", address);
    return RW_EXIT_USAGE;
}
