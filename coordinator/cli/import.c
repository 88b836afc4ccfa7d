/* rankwatch import */
#include "import.h"

#include "commands.h"
#include "files.h"
#include "history.h"
#include "journal_writer.h"
#include "output.h"
#include "recording.h"
#include "replay.h"
#include "say.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

/* A terminal's line is drawn anew this often; a log gets a line now and then. */
#define REDRAW_NS (200 * RW_MS)
#define LOG_NS (2 * RW_SECOND)

struct session {
    char *recording;
    Rw__SegmentStart start;
    struct rw_journal_writer *journal;
    bool terminal;
    bool drawn;
    int64_t shown_ns;
};

static void wipe_progress(struct session *session)
{
    if (session->drawn)
        fputs("\r\033[K", stderr);
    session->drawn = false;
}

static void say(void *context, const char *text)
{
    wipe_progress(context);
    rw_say("%s", text);
}

static void show_progress(void *context, const char *stage, double done)
{
    struct session *session = context;
    int64_t now_ns = rw_monotonic_ns();
    if (done >= 1) {
        wipe_progress(session);
    } else if (now_ns - session->shown_ns >= (session->terminal ? REDRAW_NS : LOG_NS)) {
        wipe_progress(session);
        fprintf(stderr, "rankwatch: %s: %d%%%s", stage, (int)(100 * done),
                session->terminal ? "" : "\n");
        session->drawn = session->terminal;
        session->shown_ns = now_ns;
    }
}

static bool keep_frame(void *context, int64_t time_ns, const Rw__Frame *frame)
{
    struct session *session = context;
    int result = rw_journal_record(session->journal, time_ns, frame);
    if (result < 0) {
        wipe_progress(session);
        rw_say("cannot write to %s: %s", session->recording, strerror(-result));
    }
    return result == 0;
}

/* Half a recording would hide the one before it from `rankwatch report`. */
static void take_back(const char *recording, const char *folder, bool folder_is_new)
{
    rw_tree_remove(recording);
    char *journal = rw_format("%s/journal", folder);
    if (rmdir(journal) == 0 && folder_is_new)
        rmdir(folder);
    free(journal);
}

static int deliver(const struct rw_options *options, const char *recording)
{
    struct rw_draft draft;
    rw_draft_init(&draft);
    const Rw__Report *report = rw_replay(recording, NULL, &draft) ? draft.report : NULL;
    int status = RW_EXIT_USAGE;
    if (report && rw_deliver(report, options->folder) &&
        rw_remember(options->state, report, recording))
        status = rw_report_fails(report, options->fail_on);
    rw_draft_clear(&draft);
    return status;
}

int rw_command_import(const struct rw_options *options)
{
    struct session session = {.start = RW__SEGMENT_START__INIT,
                              .terminal = isatty(STDERR_FILENO),
                              .shown_ns = rw_monotonic_ns()};
    bool folder_is_new = access(options->folder, F_OK) < 0;
    int result = rw_recording_create(options->folder, &session.recording);
    if (result < 0)
        return rw_refuse_folder(options->folder, -result);
    signal(SIGXFSZ, SIG_IGN);
    session.start.imported = true;
    session.start.warm_up_steps = options->warm_up_steps;
    session.start.max_steps = options->max_steps;
    session.start.max_time_ns = options->max_time_ns;
    session.journal = rw_journal_writer_create(session.recording, &session.start, INT64_MAX);
    bool done =
        rw_import(options->operands, (struct rw_import_listener){keep_frame, say, show_progress,
                                                                 &session, session.recording});
    wipe_progress(&session);
    rw_journal_writer_destroy(session.journal);
    if (!done)
        take_back(session.recording, options->folder, folder_is_new);
    int status = done ? deliver(options, session.recording) : RW_EXIT_USAGE;
    free(session.recording);
    return status;
}
