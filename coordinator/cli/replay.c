#include "replay.h"

#include "analysis.h"
#include "frame.h"
#include "journal_reader.h"
#include "recording.h"
#include "say.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define UNSEEN "What the job does from now on: it is still running."
#define SO_FAR " The job is still running, and this is the run so far."
#define UNTIL_CUT " The journal stops before the job's end, and this is the run until then."

struct replay {
    struct rw_analysis *analysis; /* or else the model alone */
    struct rw_model *model;
    const struct rw_step_range *steps; /* that are measured, in place of the run's options */
    struct rw_draft *draft;
    bool summarised;
    bool ended;
    char *elsewhere; /* where the batches are, if not here */
};

char *rw_replay_find(const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing) {
        rw_say("cannot read the folder %s: %s", folder, strerror(errno));
        return NULL;
    }
    closedir(listing);
    char *recording = rw_recording_find(folder);
    if (!recording)
        rw_say(
            "%s is no rankwatch recording: it has no journal; give the folder of a `rankwatch run`",
            folder);
    return recording;
}

static void take_summary(void *context, int64_t time_ns, const Rw__Frame *frame)
{
    struct replay *replay = context;
    (void)time_ns;
    replay->summarised |= replay->steps || rw_draft_load(replay->draft, frame->summary);
}

static void find_batches(void *context, int64_t time_ns, const Rw__Frame *frame)
{
    struct replay *replay = context;
    (void)time_ns;
    if (frame->segment && frame->segment->served && !replay->elsewhere)
        replay->elsewhere =
            rw_format("jobs/%.100s in the state folder of the coordinator at %.300s",
                      frame->segment->job, frame->segment->coordinator);
}

static void take_frame(void *context, int64_t time_ns, const Rw__Frame *frame)
{
    struct replay *replay = context;
    Rw__Frame fed = *frame;
    Rw__SegmentStart start;
    if (frame->segment && replay->steps) {
        const struct rw_step_range *steps = replay->steps;
        start = *frame->segment;
        start.warm_up_steps = steps->first + 1;
        start.max_steps = steps->last == UINT64_MAX ? 0 : steps->last - steps->first + 1;
        start.max_time_ns = 0;
        start.step_window = true;
        fed.segment = &start;
    }
    find_batches(replay, time_ns, frame);
    replay->ended |= frame->end != NULL;
    if (replay->analysis)
        rw_analysis_feed(replay->analysis, time_ns, &fed);
    else
        rw_model_feed(replay->model, time_ns, &fed);
}

static int analyse(struct replay *replay, struct rw_journal_reader *reader, const char *recording,
                   Rw__JobEnd *end)
{
    replay->analysis = rw_analysis_create((struct rw_analysis_listener){0});
    reader->frame = take_frame;
    int result = rw_journal_read(reader, recording);
    if (end && !replay->ended) {
        Rw__Frame frame = RW__FRAME__INIT;
        frame.end = end;
        rw_analysis_feed(replay->analysis, 0, &frame);
    }
    rw_analysis_finish(replay->analysis);
    rw_analysis_report(replay->analysis, replay->draft);
    rw_analysis_destroy(replay->analysis);
    return result;
}

static bool was_read(struct replay *replay, struct rw_journal_reader *reader, const char *recording,
                     int result)
{
    bool here = !replay->elsewhere;
    if (!here)
        rw_say("%s lacks the job's events; they are in %s", recording, replay->elsewhere);
    else if (result == -EPROTO)
        rw_say("%s has journal format %u, and this rankwatch reads up to %d; use a newer one",
               reader->failed_path, reader->newer_version, RW_JOURNAL_VERSION);
    else if (result < 0)
        rw_say("cannot read %s: %s", reader->failed_path, strerror(-result));
    else if (reader->frames == 0)
        rw_say("%s is no rankwatch recording: none of its files holds a sound frame", recording);
    free(reader->failed_path);
    free(replay->elsewhere);
    return here && result == 0 && reader->frames;
}

void rw_note_partial_journal(struct rw_draft *draft)
{
    rw_draft_gap(draft, "journal_partial", false,
                 rw_draft_text(draft,
                               "The journal lacks some detail, for its cap (--max-journal) or "
                               "a failed write. Totals and findings cover the whole run."));
}

void rw_note_damaged_journal(struct rw_draft *draft, uint64_t bytes, uint32_t segments)
{
    rw_draft_gap(draft, "journal_damaged", false,
                 rw_draft_text(draft,
                               "The journal has %" PRIu64 " damaged bytes and lacks %u of its "
                               "files. All the rest was read.",
                               bytes, segments));
}

static void add_gaps(const struct replay *replay, const struct rw_journal_reader *reader)
{
    struct rw_draft *draft = replay->draft;
    bool capped = replay->summarised && replay->steps;
    if (capped)
        rw_draft_gap(draft, "journal_partial", false,
                     rw_draft_text(draft, "The journal lacks some detail, for its cap "
                                          "(--max-journal) or a failed write. With --steps, this "
                                          "report has only what is left."));
    if (reader->damaged_bytes || (reader->missing_segments && !capped))
        rw_note_damaged_journal(draft, reader->damaged_bytes, reader->missing_segments);
}

/* NULL if the journal has the job's end, or the report already says that the job is running. */
static Rw__Gap *find_open_end(const Rw__Report *report)
{
    for (size_t i = 0; i < report->n_gaps; i++)
        if (strcmp(report->gaps[i]->kind, "journal_unfinished") == 0 &&
            strcmp(report->gaps[i]->description, UNSEEN) != 0)
            return report->gaps[i];
    return NULL;
}

/* The frames alone cannot tell a run that goes on from one that was killed. */
void rw_note_running(struct rw_draft *draft)
{
    Rw__Gap *gap = find_open_end(draft->report);
    if (!gap)
        return;
    gap->description = rw_draft_text(draft, UNSEEN);
    draft->report->summary = rw_draft_text(draft, "%s" SO_FAR, draft->report->summary);
}

/* What the job did later may be just what the user asks about. */
void rw_note_cut(struct rw_draft *draft)
{
    if (find_open_end(draft->report))
        draft->report->summary = rw_draft_text(draft, "%s" UNTIL_CUT, draft->report->summary);
}

/* A `run` that has lost its `serve`, or was stopped, leaves the last report that it fetched. */
static void note_abandoned(struct rw_draft *draft, const char *recording)
{
    Rw__Report *report = draft->report;
    size_t gap = 0;
    while (gap < report->n_gaps && strcmp(report->gaps[gap]->description, UNSEEN) != 0)
        gap++;
    if (gap == report->n_gaps)
        return;
    struct replay replay = {0};
    struct rw_journal_reader reader = {.frame = find_batches, .context = &replay};
    rw_journal_read(&reader, recording);
    free(reader.failed_path);
    if (!replay.elsewhere)
        return;
    const char *suffix = strstr(report->summary, SO_FAR);
    if (!report->n_findings || !suffix) {
        report->verdict = rw_draft_text(draft, "insufficient_data");
        report->summary = rw_draft_text(draft, "Cannot tell.");
    } else {
        report->summary =
            rw_draft_text(draft, "%.*s", (int)(suffix - report->summary), report->summary);
    }
    report->summary =
        rw_draft_text(draft, "%s The job's final report did not reach this folder; look in %s.",
                      report->summary, replay.elsewhere);
    report->gaps[gap]->description =
        rw_draft_text(draft, "What the job did after `run` last heard from its coordinator.");
    free(replay.elsewhere);
}

static bool make_report(struct replay *replay, const char *recording, Rw__JobEnd *end)
{
    bool running = rw_journal_has_writer(recording);
    struct rw_journal_reader reader = {.frame = take_summary, .context = replay};
    int result = rw_journal_read_summary(&reader, recording);
    if (result == 0 && (!replay->summarised || replay->steps))
        result = analyse(replay, &reader, recording, end);
    if (!was_read(replay, &reader, recording, result))
        return false;
    add_gaps(replay, &reader);
    if (end) {
        RW_SET(replay->draft->report->job, exit_status, end->exit_status);
    } else if (running || reader.growing) {
        rw_note_running(replay->draft);
    } else {
        rw_note_cut(replay->draft);
        note_abandoned(replay->draft, recording);
    }
    return true;
}

bool rw_replay(const char *recording, Rw__JobEnd *end, struct rw_draft *draft)
{
    return make_report(&(struct replay){.draft = draft}, recording, end);
}

bool rw_replay_steps(const char *recording, struct rw_step_range steps, struct rw_draft *draft)
{
    return make_report(&(struct replay){.draft = draft, .steps = &steps}, recording, NULL);
}

struct rw_model *rw_replay_model(const char *recording, struct rw_model_listener listener,
                                 bool whole)
{
    static const struct rw_step_range all = {0, UINT64_MAX};
    struct replay replay = {.model = rw_model_create(listener), .steps = whole ? &all : NULL};
    struct rw_journal_reader reader = {.frame = take_frame, .context = &replay};
    if (!was_read(&replay, &reader, recording, rw_journal_read(&reader, recording))) {
        rw_model_destroy(replay.model);
        return NULL;
    }
    rw_model_finish(replay.model);
    return replay.model;
}
