/* rankwatch report */
#include "commands.h"
#include "history.h"
#include "output.h"
#include "replay.h"
#include "say.h"
#include "trace.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_trace(const struct rw_options *options)
{
    return !options->format->render;
}

static bool read_options(const struct rw_options *options, struct rw_cut *cut)
{
    const char *wanted;
    if (options->steps && (wanted = rw_cut_parse_steps(cut, options->steps)))
        rw_say("--steps is '%.200s', and must be %s", options->steps, wanted);
    else if (options->ranks && (wanted = rw_cut_parse_ranks(cut, options->ranks)))
        rw_say("--ranks is '%.200s', and must be %s", options->ranks, wanted);
    else if (options->ranks && !is_trace(options))
        rw_say("--ranks is only for --format perfetto: a %s report judges each rank against all "
               "the others",
               options->format->name);
    else if (options->steps && options->state)
        rw_say("--state takes a whole job, and so no --steps");
    else if (is_trace(options) && !options->file && isatty(STDOUT_FILENO))
        rw_say("a Perfetto trace is binary; give -o FILE or redirect it, and open the file at "
               "https://ui.perfetto.dev");
    else
        return true;
    return false;
}

/* Learns when the steps were. */
static bool find_steps(const struct rw_options *options, const char *recording, struct rw_cut *cut)
{
    struct rw_model *model = rw_replay_model(recording, rw_cut_listener(cut), true);
    if (!model)
        return false;
    /* A job that hangs or dies never ends its last step. */
    bool cut_short = !model->ended || model->exit_status != 0;
    rw_model_destroy(model);
    if (!cut->saw_steps)
        rw_say("--steps is '%s', but %s has no steps", options->steps, options->operands[0]);
    else if (cut->steps.last < cut->seen.first || cut->steps.first > cut->seen.last + cut_short)
        rw_say("--steps is '%s', but %s has steps %" PRIu64 " to %" PRIu64, options->steps,
               options->operands[0], cut->seen.first, cut->seen.last);
    else
        return true;
    return false;
}

static bool has_ranks(const struct rw_options *options, const Rw__Report *report,
                      const struct rw_cut *cut)
{
    uint32_t most = 0;
    for (size_t i = 0; i < report->n_attempts; i++)
        most = rw_max(most, report->attempts[i]->ranks);
    for (size_t i = 0; i < cut->ranks.count; i++) {
        if (cut->ranks.items[i].last >= most) {
            rw_say("--ranks is '%.200s', but %s has %u rank%s, numbered from 0", options->ranks,
                   options->operands[0], most, rw_plural(most));
            return false;
        }
    }
    return true;
}

static bool cannot_write(const struct rw_options *options, int error)
{
    rw_say("cannot write %s: %s", options->file ? options->file : "to stdout", strerror(error));
    return false;
}

static bool stream_trace(const struct rw_options *options, const char *recording,
                         const Rw__Report *report, const struct rw_cut *cut, FILE *out)
{
    struct rw_trace *trace = rw_trace_create(report, cut, out);
    struct rw_model *model = rw_replay_model(recording, rw_trace_listener(trace), true);
    bool read = model != NULL;
    uint64_t left_out = rw_trace_finish(trace, model);
    int error = fflush(out) != 0 || ferror(out) ? (errno ? errno : EIO) : 0;
    rw_model_destroy(model);
    if (left_out)
        rw_say("warning: the trace lacks %" PRIu64 " slices, as too many overlap", left_out);
    for (size_t i = 0; i < report->n_gaps; i++)
        if (strncmp(report->gaps[i]->kind, "journal_", strlen("journal_")) == 0)
            rw_say("warning: the trace is not whole. %s", report->gaps[i]->description);
    return error ? cannot_write(options, error) : read;
}

/* Like a report, it replaces a plain file only once it is whole. */
static bool write_trace(const struct rw_options *options, const char *recording,
                        const Rw__Report *report, const struct rw_cut *cut)
{
    if (!options->file)
        return stream_trace(options, recording, report, cut, stdout);
    struct stat status;
    bool through = lstat(options->file, &status) == 0 && !S_ISREG(status.st_mode);
    char *path =
        through ? rw_strdup(options->file) : rw_format("%s.%d.partial", options->file, getpid());
    FILE *out = fopen(path, "we");
    bool done = false;
    if (!out)
        cannot_write(options, errno);
    else if (isatty(fileno(out)))
        rw_say("%s is a terminal, and a Perfetto trace is binary", options->file);
    else
        done = stream_trace(options, recording, report, cut, out);
    if (out && fclose(out) != 0 && done)
        done = cannot_write(options, errno);
    if (done && !through && rename(path, options->file) < 0)
        done = cannot_write(options, errno);
    if (!done && !through)
        unlink(path);
    free(path);
    return done;
}

static bool write_report(const struct rw_options *options, const Rw__Report *report)
{
    if (!options->file) {
        options->format->render(report, stdout);
        return rw_flush_stdout();
    }
    int result = rw_format_save(options->format, report, options->file);
    return result == 0 || cannot_write(options, -result);
}

static bool produce(const struct rw_options *options, const char *recording, struct rw_cut *cut,
                    struct rw_draft *draft)
{
    if (cut->by_steps && !find_steps(options, recording, cut))
        return false;
    if (is_trace(options)) /* a few steps would be too few to judge by */
        return rw_replay(recording, NULL, draft) && has_ranks(options, draft->report, cut) &&
               write_trace(options, recording, draft->report, cut);
    struct rw_step_range steps = cut->steps;
    if (steps.first < cut->seen.first) /* an import can begin at any step */
        steps.first = cut->seen.first;
    return (cut->by_steps ? rw_replay_steps(recording, steps, draft)
                          : rw_replay(recording, NULL, draft)) &&
           write_report(options, draft->report);
}

int rw_command_report(const struct rw_options *options)
{
    struct rw_cut cut = {0};
    struct rw_draft draft;
    rw_draft_init(&draft);
    char *recording = read_options(options, &cut) ? rw_replay_find(options->operands[0]) : NULL;
    int status = recording && produce(options, recording, &cut, &draft) &&
                         rw_remember(options->state, draft.report, recording)
                     ? rw_report_fails(draft.report, options->fail_on)
                     : RW_EXIT_USAGE;
    rw_draft_clear(&draft);
    rw_cut_clear(&cut);
    free(recording);
    return status;
}
