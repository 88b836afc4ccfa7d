#include "top_source.h"

#include "job_key.h"
#include "recording.h"
#include "words.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* `run` and `top` may have been started together. */
#define BEGIN_NS RW_SECOND
#define LOOK_NS (100 * RW_MS)

/* A coordinator answers in milliseconds. It has a snapshot within a second, unless ranks leave its
 * analysis no core. */
#define QUIET_NS (500 * RW_MS)
#define REMARK_NS (2 * RW_SECOND)
#define UNREACHED_NS (3 * RW_SECOND)
#define GIVE_UP_NS (20 * RW_SECOND)

/* From saving the report to removing the card, which is the recording's last change. */
#define CARD_LAG_S 2

static RW_PRINTF(3, 4) void note(struct rw_top_source *source, enum rw_top_state state,
                                 const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(source->notice, sizeof(source->notice), format, arguments);
    va_end(arguments);
    rw_make_printable(source->notice);
    source->state = state;
}

static void connect_to(struct rw_top_source *source, const char *addresses, const char *job,
                       const struct rw_key *key)
{
    source->link.interval_ns =
        source->options->interval_ns ? source->options->interval_ns : RW_SECOND;
    int result = rw_caller_open(&source->link.caller, addresses, job, key);
    const char *wanted = job ? job : source->options->job;
    snprintf(source->link.job, sizeof(source->link.job), "%s", wanted ? wanted : "");
    source->snapshot_ns = rw_monotonic_ns();
    if (result < 0)
        note(source, RW_TOP_FAILED, "cannot connect to %s: %s", addresses, strerror(-result));
    else
        note(source, RW_TOP_WAITING, "Asking the coordinator at %s.", addresses);
}

static void open_address(struct rw_top_source *source, const char *address)
{
    struct rw_key key;
    char *obstacle = rw_find_key(source->options, address, &key);
    if (obstacle)
        note(source, RW_TOP_FAILED, "%s", obstacle);
    else
        connect_to(source, address, NULL, &key);
    free(obstacle);
}

/* Whether the folder's report, which is saved before the card goes, is of this recording. */
static bool is_own(const struct rw_top_source *source, const char *path, const char *job)
{
    struct stat report, recording;
    if (source->card.job)
        return job && strcmp(job, source->card.job) == 0;
    return stat(path, &report) == 0 && stat(source->recording, &recording) == 0 &&
           report.st_mtime + CARD_LAG_S >= recording.st_mtime;
}

/* Ends with the job's final report, if there is one. */
static bool take_verdict(struct rw_top_source *source)
{
    const char *folder = source->options->operands[0];
    char *path = rw_format("%s/report.json", folder), status[32] = "";
    struct rw_draft draft;
    rw_draft_init(&draft);
    const Rw__JobReport *job = draft.report->job;
    bool own = rw_top_read_verdict(path, &draft) && is_own(source, path, job->id);
    free(path);
    if (job->has_exit_status)
        snprintf(status, sizeof(status), ", with exit status %d", job->exit_status);
    rw_draft_clear(own ? &source->draft : &draft);
    if (own) {
        source->draft = draft;
        note(source, RW_TOP_ENDED, "The job has ended%s; the full report is in %s/report.txt.",
             status, folder);
    }
    return own;
}

static void conclude(struct rw_top_source *source)
{
    const char *folder = source->options->operands[0];
    if (take_verdict(source))
        return;
    rw_draft_clear(&source->draft);
    note(source, RW_TOP_ENDED,
         "Found no running job in %s; `rankwatch report %s` gives the last one's report.", folder,
         folder);
}

static void open_recording(struct rw_top_source *source)
{
    struct rw_key key;
    int result = rw_card_read(&source->card, source->recording, &source->arena);
    if (result == 0 && rw_key_parse(&key, source->card.key) < 0)
        result = -EBADMSG;
    if (result == -ENOENT)
        conclude(source);
    else if (result < 0)
        note(source, RW_TOP_FAILED, "cannot read %s/live.json: %s", source->recording,
             result == -EBADMSG ? "it is not as `run` wrote it" : strerror(-result));
    else
        connect_to(source, source->card.coordinator, source->card.job, &key);
}

static void look_for_job(struct rw_top_source *source, int64_t now_ns)
{
    const char *target = source->options->operands[0], *address = NULL;
    struct stat status;
    int error = stat(target, &status) < 0 ? errno : S_ISDIR(status.st_mode) ? 0 : ENOTDIR;
    if (!error && access(target, R_OK | X_OK) < 0)
        error = errno;
    bool late = now_ns - source->opened_ns > BEGIN_NS;
    if (error == ENOENT && (address = rw_options_address(target)))
        open_address(source, address);
    else if (error && (error != ENOENT || late))
        note(source, RW_TOP_FAILED, "%s is no run's folder and no HOST:PORT: %s", target,
             strerror(error));
    else if (!error && (source->recording = rw_recording_find(target)))
        open_recording(source);
    else if (late && !source->patient)
        note(source, RW_TOP_FAILED, "no job has begun in %s; give the folder of a `rankwatch run`",
             target);
    else
        note(source, RW_TOP_WAITING, "Waiting for a job to begin in %s.", target);
}

static bool has_died(const struct rw_card *card)
{
    char host[RW_CARD_HOST_BYTES];
    return card->pid > 0 && strcmp(rw_card_host(host), card->host) == 0 && kill(card->pid, 0) < 0 &&
           errno == ESRCH;
}

static bool card_is_gone(const struct rw_top_source *source)
{
    struct rw_arena arena = {0};
    bool gone = rw_card_read(&(struct rw_card){0}, source->recording, &arena) == -ENOENT;
    rw_arena_clear(&arena);
    return gone;
}

static void explain_silence(struct rw_top_source *source, int64_t silence_ns)
{
    const char *target = source->options->operands[0];
    const struct rw_top_link *link = &source->link;
    const char *where = source->recording ? source->card.coordinator : target;
    bool died =
        source->recording && !link->connected && silence_ns > QUIET_NS && has_died(&source->card);
    bool unreached = !link->connected && silence_ns > UNREACHED_NS;
    /* `run` makes the report for a coordinator that has died, and leaves its card. */
    if (source->recording && (died || unreached) && take_verdict(source))
        return;
    if (source->recording && card_is_gone(source)) {
        conclude(source);
    } else if (died) {
        note(source, RW_TOP_FAILED,
             "the job's coordinator has died; the job may still run, and `rankwatch report %s` "
             "gives what was recorded",
             target);
    } else if (unreached && !link->answered && !(source->recording && source->patient)) {
        note(source, RW_TOP_FAILED,
             "no answer from %s: no coordinator runs there, it cannot be reached from here%s",
             where, source->recording ? "" : ", or the key is not its job's");
    } else if (unreached && !source->recording) {
        rw_draft_clear(&source->draft);
        note(source, RW_TOP_ENDED,
             "The coordinator at %s has gone: its job has ended, or it has died.", where);
    } else if (silence_ns > GIVE_UP_NS && !source->patient) {
        note(source, RW_TOP_FAILED, "no answer from %s for %.0f s", where,
             (double)silence_ns / RW_SECOND);
    } else if (silence_ns > REMARK_NS) {
        note(source, source->state, "No answer from the coordinator at %s for %.0f s.", where,
             (double)silence_ns / RW_SECOND);
    }
}

static bool take_snapshot(struct rw_top_source *source)
{
    struct rw_draft draft;
    rw_draft_init(&draft);
    /* With no key, another job can have got the port. */
    bool taken = rw_top_link_poll(&source->link, &draft) &&
                 (!source->card.job ||
                  (draft.report->job->id && strcmp(draft.report->job->id, source->card.job) == 0));
    rw_draft_clear(taken ? &source->draft : &draft);
    if (!taken)
        return false;
    source->draft = draft;
    source->snapshots++;
    source->snapshot_ns = rw_monotonic_ns();
    source->state = RW_TOP_RUNNING;
    source->notice[0] = '\0';
    return true;
}

/* From `serve`. A folder's own report comes a moment after the job's end. */
static void take_refusal(struct rw_top_source *source)
{
    const struct rw_top_link *link = &source->link;
    if (source->recording && card_is_gone(source)) {
        conclude(source);
    } else if (source->recording && link->job_ended && take_verdict(source)) {
        return;
    } else if (!link->job_ended) {
        note(source, RW_TOP_FAILED, "the coordinator at %s shows nothing, as %s",
             source->recording ? source->card.coordinator : source->options->operands[0],
             link->refusal);
    } else if (!source->recording || rw_monotonic_ns() - source->snapshot_ns > UNREACHED_NS) {
        rw_draft_clear(&source->draft);
        note(source, RW_TOP_ENDED, "The job has ended; the coordinator has its report in %s.",
             link->refusal);
    }
}

static void explain_delay(struct rw_top_source *source, int64_t now_ns)
{
    int64_t late_ns =
        now_ns - source->snapshot_ns - (source->snapshots ? source->link.interval_ns : 0);
    if (source->link.waiting_ns && now_ns - source->link.waiting_ns > LOOK_NS)
        explain_silence(source, now_ns - source->link.waiting_ns);
    else if (late_ns > GIVE_UP_NS && !source->patient)
        note(source, RW_TOP_FAILED,
             "the coordinator answers, but has given no snapshot of the job for %.0f s",
             (double)late_ns / RW_SECOND);
    else if (late_ns > REMARK_NS)
        note(source, source->state, "The coordinator has given no snapshot for %.0f s.",
             (double)late_ns / RW_SECOND);
}

bool rw_top_source_poll(struct rw_top_source *source)
{
    if (source->state >= RW_TOP_ENDED)
        return false;
    if (source->link.caller.socket && take_snapshot(source))
        return true;
    int64_t now_ns = rw_monotonic_ns();
    source->opened_ns = source->opened_ns ? source->opened_ns : now_ns;
    if (now_ns - source->looked_ns < LOOK_NS)
        return false;
    source->looked_ns = now_ns;
    uint64_t before = rw_mix_text(0, source->notice);
    if (*source->link.refusal)
        take_refusal(source);
    else if (source->link.caller.socket)
        explain_delay(source, now_ns);
    else
        look_for_job(source, now_ns);
    return rw_mix_text(0, source->notice) != before;
}

void rw_top_source_clear(struct rw_top_source *source)
{
    rw_caller_close(&source->link.caller);
    rw_draft_clear(&source->draft);
    rw_arena_clear(&source->arena);
    free(source->recording);
}
