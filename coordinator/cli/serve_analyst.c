#include "serve_analyst.h"

#include "analysis.h"
#include "codec.h"
#include "environment.h"
#include "fleet.h"
#include "frame.h"
#include "journal_reader.h"
#include "keeper.h"
#include "live_card.h"
#include "model.h"
#include "output.h"
#include "present.h"
#include "replay.h"
#include "say.h"
#include "web.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOOK_MS 100
#define PROGRESS_NS RW_SECOND
#define SUMMARY_NS (5 * RW_SECOND)

/* Reports and snapshots come this often, and take one part in so many of the time at most. */
#define REPORT_NS RW_SECOND
#define REPORT_ONE_IN 50
#define SNAPSHOT_ONE_IN 20

#define MAX_NEWS 256

/* Acknowledgements and clock probes come first, and so does `serve` when memory runs out. */
#define NICENESS 10
#define OOM_SCORE "500"

struct study {
    struct rw_serve_plan plan;
    struct rw_job *job;
    char *folder;
    char *recording;
    struct rw_journal_reader reader;
    struct rw_analysis *analysis;
    struct rw_draft earlier; /* the summary of what the cap has deleted, or no report */
    int64_t earlier_ns;
    struct rw_draft news;
    size_t past_attempts; /* of a `run` that has ended */
    bool has_news;
    bool hangs;
    struct rw_progress_note noted;
    int64_t noted_ns;
    int64_t report_due_ns;
    int64_t summary_due_ns;
    int64_t snapshot_due_ns;
    bool snapshot_wanted;
};

static void post(enum rw_bulletin kind, const void *content, size_t bytes)
{
    struct rw_bulletin_head head = {kind, (uint32_t)bytes};
    if (send(STDIN_FILENO, &head, sizeof(head), MSG_NOSIGNAL) != sizeof(head))
        _exit(1);
    for (ssize_t sent; bytes; bytes -= sent, content = (const char *)content + sent)
        if ((sent = send(STDIN_FILENO, content, bytes, MSG_NOSIGNAL)) < 0)
            _exit(1);
}

static void post_message(enum rw_bulletin kind, const ProtobufCMessage *message)
{
    struct rw_arena arena = {0};
    ProtobufCBinaryData packed = rw_pack(message, &arena);
    post(kind, packed.data, packed.len);
    rw_arena_clear(&arena);
}

/* A hang counts only once the journal has been read to its end, as it may have cleared. */
static void note_progress(struct study *study, bool hangs)
{
    struct rw_progress_note note = {study->reader.segment, hangs};
    if (memcmp(&note, &study->noted, sizeof(note)) == 0 &&
        rw_monotonic_ns() - study->noted_ns < PROGRESS_NS)
        return;
    post(RW_PROGRESS, &note, sizeof(note));
    study->noted = note;
    study->noted_ns = rw_monotonic_ns();
}

static void take_frame(void *context, int64_t time_ns, const Rw__Frame *frame)
{
    struct study *study = context;
    rw_analysis_feed(study->analysis, time_ns, frame);
    /* The `run` of a requeue must not take an earlier attempt's hang for its own. */
    study->hangs &= !frame->end && !frame->lapse;
    if (frame->end) {
        study->news.report->n_findings = study->news.report->n_gaps = 0;
        study->past_attempts = rw_analysis_model(study->analysis)->attempts.count;
    }
    note_progress(study, study->noted.hangs && study->hangs);
}

static void take_summary(void *context, int64_t time_ns, const Rw__Frame *frame)
{
    struct rw_draft *earlier = &((struct study *)context)->earlier;
    (void)time_ns;
    rw_draft_init(earlier);
    if (!rw_draft_load(earlier, frame->summary))
        rw_draft_clear(earlier);
}

static void take_finding(void *context, const Rw__Finding *finding)
{
    struct study *study = context;
    struct rw_draft *news = &study->news;
    if (finding->attempt < study->past_attempts)
        return;
    if (finding->hang && finding->hang->has_timeout_s)
        study->hangs = !finding->hang->cleared;
    ProtobufCBinaryData packed = rw_pack(&finding->base, &news->arena);
    Rw__Finding *copy = rw_unpack(&rw__finding__descriptor, packed.data, packed.len, &news->arena);
    if (copy && news->report->n_findings < MAX_NEWS)
        RW_APPEND(news, news->report, findings, copy);
    study->has_news = true;
}

static void take_warning(void *context, const char *text)
{
    struct study *study = context;
    rw_draft_gap(&study->news, "warning", false, rw_draft_text(&study->news, "%s", text));
    study->has_news = true;
}

static bool lacks_start(const struct study *study)
{
    char *first = rw_format(RW_SEGMENT_FORMAT, study->recording, 1U);
    bool lacks = access(first, F_OK) < 0;
    free(first);
    return lacks;
}

static void make_report(const struct study *study, struct rw_draft *draft, bool partial)
{
    rw_draft_init(draft);
    rw_analysis_report(study->analysis, draft);
    if (study->earlier.report)
        rw_analysis_inherit(draft, study->earlier.report);
    if (study->reader.missing_segments)
        rw_draft_gap(draft, "journal_partial", false,
                     rw_draft_text(draft,
                                   "The journal's cap (--max-journal) deleted detail that the "
                                   "analysis needed, after a restart or as it lagged. Totals cover "
                                   "the rest; findings from before a restart are kept."));
    else if (partial)
        rw_note_partial_journal(draft);
    if (study->reader.damaged_bytes)
        rw_note_damaged_journal(draft, study->reader.damaged_bytes, 0);
}

static struct rw_journal_writer *open_journal(const struct study *study)
{
    struct rw_journal_writer *journal = rw_journal_writer_create(
        study->recording, study->job->start, study->job->card->max_journal_bytes);
    rw_journal_resume(journal);
    return journal;
}

static Rw__JobEntry *list_job(const struct study *study, struct rw_draft *draft)
{
    Rw__JobEntry *listing = rw_job_listing(study->job, draft);
    rw_web_summarize(draft, listing, draft->report);
    return listing;
}

static void post_report(struct study *study)
{
    int64_t cpu_ns = rw_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    bool partial = lacks_start(study);
    struct rw_draft draft;
    make_report(study, &draft, partial);
    if (partial && (study->has_news || rw_monotonic_ns() >= study->summary_due_ns)) {
        struct rw_journal_writer *journal = open_journal(study);
        rw_journal_save_summary(journal, rw_pack(&draft.report->base, &draft.arena));
        rw_journal_writer_destroy(journal);
        study->summary_due_ns = rw_monotonic_ns() + SUMMARY_NS;
    }
    post_message(RW_LISTING, &list_job(study, &draft)->base);
    rw_note_running(&draft);
    post_message(RW_REPORT, &draft.report->base);
    rw_draft_clear(&draft);
    if (study->has_news)
        post_message(RW_NEWS, &study->news.report->base);
    study->has_news = false;
    cpu_ns = rw_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
    study->report_due_ns = rw_monotonic_ns() + rw_max(REPORT_NS, REPORT_ONE_IN * cpu_ns);
}

static void post_snapshot(struct study *study, int64_t looked_ns)
{
    int64_t cpu_ns = rw_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    struct rw_draft draft;
    rw_draft_init(&draft);
    rw_present_snapshot(study->analysis, &draft);
    RW_SET(draft.report->live, lag_s, rw_seconds((double)(rw_monotonic_ns() - looked_ns)));
    post_message(RW_SNAPSHOT, &draft.report->base);
    rw_draft_clear(&draft);
    cpu_ns = rw_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
    study->snapshot_due_ns = rw_monotonic_ns() + SNAPSHOT_ONE_IN * cpu_ns;
    study->snapshot_wanted = false;
}

static bool read_on(struct study *study)
{
    int result = rw_journal_follow(&study->reader, study->recording);
    if (result < 0)
        rw_say("warning: cannot read %s: %s", study->reader.failed_path,
               result == -EPROTO ? "it has a newer format" : strerror(-result));
    return result == 0;
}

/* Returns whether the job has ended, and the journal is read. */
static bool follow(struct study *study)
{
    for (uint64_t reported = 0;;) {
        struct rw_order order = {0};
        bool ordered = poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1,
                            study->noted_ns ? LOOK_MS : 0) > 0;
        if (ordered && recv(STDIN_FILENO, &order, sizeof(order), MSG_WAITALL) != sizeof(order))
            return false;
        int64_t looked_ns = rw_monotonic_ns();
        if (!read_on(study))
            return false;
        if (order.ended_unix_s) {
            study->job->card->ended_unix_s = order.ended_unix_s;
            study->job->card->lost = order.lost != 0;
            return true;
        }
        study->snapshot_wanted |= ordered;
        if (study->has_news ||
            (study->reader.frames != reported && rw_monotonic_ns() >= study->report_due_ns)) {
            post_report(study);
            reported = study->reader.frames;
        }
        if (study->snapshot_wanted && rw_monotonic_ns() >= study->snapshot_due_ns)
            post_snapshot(study, looked_ns);
        note_progress(study, study->hangs);
    }
}

static bool save(const struct study *study, const char *file, const ProtobufCMessage *message)
{
    int result = rw_message_save(rw_job_file(study->plan.state, study->job->id, file), message);
    if (result < 0)
        rw_say("cannot write %s/%s: %s", study->folder, file, strerror(-result));
    return result == 0;
}

static int64_t modified_ns(char *path)
{
    struct stat status = {0};
    stat(path, &status);
    free(path);
    return status.st_mtim.tv_sec * RW_SECOND + status.st_mtim.tv_nsec;
}

/* Whether an analyst before this one saw the whole job, of which the journal has only a part. */
static bool earlier_is_final(const struct study *study)
{
    const Rw__Report *earlier = study->earlier.report;
    for (size_t i = 0; earlier && i < earlier->n_gaps; i++)
        if (strcmp(earlier->gaps[i]->kind, "journal_unfinished") == 0)
            return false;
    return earlier &&
           study->earlier_ns >=
               modified_ns(rw_format(RW_SEGMENT_FORMAT, study->recording, study->reader.segment));
}

/* The outcome comes last, so a kill at any moment only has all this done again. */
static bool conclude(struct study *study)
{
    const struct rw_job *job = study->job;
    rw_analysis_finish(study->analysis);
    struct rw_journal_writer *journal = open_journal(study);
    bool partial = lacks_start(study) || rw_journal_bytes(journal) > job->card->max_journal_bytes;
    struct rw_draft draft;
    if (earlier_is_final(study)) {
        draft = study->earlier;
        study->earlier = (struct rw_draft){0};
    } else {
        make_report(study, &draft, partial);
    }
    if (partial &&
        rw_journal_save_summary(journal, rw_pack(&draft.report->base, &draft.arena)) == 0)
        rw_journal_trim(journal);
    rw_journal_writer_destroy(journal);

    Rw__JobOutcome outcome = RW__JOB_OUTCOME__INIT;
    struct rw_fleet_error error;
    outcome.in_history =
        rw_fleet_store(study->plan.state, job->id, job->card->ended_unix_s, draft.report, &error);
    if (!outcome.in_history)
        rw_say("warning: job %s is not in the history yet: %s", job->id, error.text);
    outcome.listing = rw_pack(&list_job(study, &draft)->base, &draft.arena);
    bool saved = (strcmp(job->start->source, RW_SOURCE_RUN) != 0 ||
                  save(study, RW_JOB_REPORT, &draft.report->base)) &&
                 rw_save_reports(draft.report, study->folder);
    rw_card_remove(study->folder, study->recording);
    saved = saved && save(study, RW_JOB_OUTCOME, &outcome.base);
    if (saved)
        rw_say("job %s has %s. %s", job->id, job->card->lost ? "fallen silent" : "ended",
               draft.report->summary);
    rw_draft_clear(&draft);
    return saved;
}

static void stand_back(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "rw-analyst");
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICENESS);
    int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (fd >= 0) {
        dprintf(fd, OOM_SCORE);
        close(fd);
    }
}

int rw_analyse_served_job(const char *state, const char *id)
{
    stand_back();
    struct study study = {.plan.state = state};
    const char *addresses = getenv(RW_ENV_COORDINATOR), *key = getenv(RW_ENV_KEY);
    study.job = addresses && key && rw_is_job_id(id) ? rw_job_load(&study.plan, id) : NULL;
    if (!study.job) {
        rw_say("warning: cannot analyse job %s, as its " RW_JOB_CARD " cannot be read", id);
        return 1;
    }
    study.folder = rw_job_folder(state, id);
    study.recording = rw_job_file(state, id, RW_JOB_RECORDING);
    char host[RW_CARD_HOST_BYTES];
    rw_card_write(&(struct rw_card){id, rw_card_host(host), getpid(), addresses, key, NULL, NULL},
                  study.folder, study.recording);
    if (lacks_start(&study)) {
        struct rw_journal_reader reader = {.frame = take_summary, .context = &study};
        study.earlier_ns = modified_ns(rw_format("%s/" RW_SUMMARY_FILE, study.recording));
        rw_journal_read_summary(&reader, study.recording);
        free(reader.failed_path);
    }
    study.reader = (struct rw_journal_reader){.frame = take_frame, .context = &study};
    study.analysis =
        rw_analysis_create((struct rw_analysis_listener){take_finding, take_warning, &study});
    rw_draft_init(&study.news);
    study.news.report->verdict = study.news.report->summary = "";

    bool done = follow(&study) && conclude(&study);
    rw_analysis_destroy(study.analysis);
    rw_draft_clear(&study.news);
    rw_draft_clear(&study.earlier);
    rw_job_destroy(study.job);
    free(study.reader.failed_path);
    free(study.recording);
    free(study.folder);
    return !done;
}
