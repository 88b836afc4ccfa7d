#include "job.h"

#include "codec.h"
#include "frame.h"
#include "journal_reader.h"
#include "recording.h"
#include "words.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_KEYS (2 * RW_MAX_JOB_AGENTS)
#define MAX_COMMAND_BYTES 4096

static char *keep_text(struct rw_job *job, const char *text, size_t limit)
{
    char *printable = rw_printable(text, limit);
    char *copy = rw_arena_text(&job->arena, printable);
    free(printable);
    return copy;
}

static struct rw_job *make_blank(const struct rw_serve_plan *plan, const char *id)
{
    struct rw_job *job = rw_calloc(1, sizeof(*job));
    job->plan = plan;
    snprintf(job->id, sizeof(job->id), "%s", id);
    job->card = rw_arena_copy(&job->arena, &(Rw__JobCard)RW__JOB_CARD__INIT, sizeof(Rw__JobCard));
    job->start = rw_arena_copy(&job->arena, &(Rw__SegmentStart)RW__SEGMENT_START__INIT,
                               sizeof(Rw__SegmentStart));
    return job;
}

void rw_job_destroy(struct rw_job *job)
{
    if (!job)
        return;
    rw_journal_writer_destroy(job->journal);
    rw_map_clear(&job->senders, free);
    rw_map_clear(&job->keys, NULL);
    rw_arena_clear(&job->arena);
    free(job);
}

static void add_key(struct rw_job *job, uint64_t key)
{
    if (key && job->keys.count < MAX_KEYS)
        rw_map_put(&job->keys, key, job);
}

static void learn_tag(struct rw_job *job, const Rw__JobTag *tag)
{
    add_key(job, tag->launch);
    add_key(job, tag->launcher);
    Rw__JobCard *card = job->card;
    if (tag->requeues > card->requeues ||
        (tag->requeues == card->requeues && tag->restarts > card->restarts)) {
        card->requeues = tag->requeues;
        card->restarts = tag->restarts;
    }
}

static struct rw_sender *sender_of(struct rw_job *job, uint64_t agent)
{
    struct rw_sender *sender = rw_map_get(&job->senders, agent);
    if (!sender) {
        rw_map_put(&job->senders, agent, sender = rw_calloc(1, sizeof(*sender)));
        sender->agent = agent;
    }
    return sender;
}

static void learn_batch(struct rw_job *job, const Rw__Batch *batch, int64_t time_ns)
{
    struct rw_sender *sender = sender_of(job, batch->agent);
    sender->stored = batch->number > sender->stored ? batch->number : sender->stored;
    sender->open = !batch->last;
    sender->leaving = batch->leaving;
    sender->heard_ns = job->batch_ns = time_ns;
    job->card->alive_ns =
        rw_max(job->card->alive_ns, batch->made_ns ? rw_min(batch->made_ns, time_ns) : time_ns);
    if (batch->tag)
        learn_tag(job, batch->tag);
}

static int save_card(struct rw_job *job)
{
    Rw__JobCard card = *job->card;
    card.keys = rw_calloc(job->keys.count, sizeof(uint64_t));
    card.agents = rw_calloc(job->senders.count, sizeof(uint64_t));
    card.stored = rw_calloc(job->senders.count, sizeof(uint64_t));
    card.n_keys = card.n_agents = card.n_stored = 0;
    for (size_t i = 0; i < job->keys.capacity; i++)
        if (job->keys.slots[i].value)
            card.keys[card.n_keys++] = job->keys.slots[i].key;
    size_t cursor = 0;
    for (const struct rw_sender *sender; (sender = rw_map_next(&job->senders, &cursor));) {
        card.agents[card.n_agents++] = sender->agent;
        card.stored[card.n_stored++] = sender->stored;
    }
    int result = rw_message_save(rw_job_file(job->plan->state, job->id, RW_JOB_CARD), &card.base);
    free(card.keys);
    free(card.agents);
    free(card.stored);
    return result;
}

static void open_journal(struct rw_job *job)
{
    char *recording = rw_job_file(job->plan->state, job->id, RW_JOB_RECORDING);
    job->journal = rw_journal_writer_create(recording, job->start, job->card->max_journal_bytes);
    rw_journal_resume(job->journal);
    rw_journal_set_cap(job->journal, job->card->max_journal_bytes, 0);
    free(recording);
}

static void take_wishes(struct rw_job *job, const Rw__RunState *wishes)
{
    struct rw_arena arena = {0};
    const Rw__SegmentStart *wished =
        rw_unpack(&rw__segment_start__descriptor, wishes->start.data, wishes->start.len, &arena);
    Rw__SegmentStart *start = job->start;
    if (wished) {
        start->command = keep_text(job, wished->command, MAX_COMMAND_BYTES);
        start->coordinator = keep_text(job, wished->coordinator, RW_MAX_TEXT_BYTES);
        start->prefix = keep_text(job, wished->prefix, RW_MAX_TEXT_BYTES);
        if (wished->carbon_g_per_kwh > 0)
            start->carbon_g_per_kwh = wished->carbon_g_per_kwh;
        if (wished->hang_timeout_ns > 0)
            start->hang_timeout_ns = wished->hang_timeout_ns;
        start->warm_up_steps = wished->warm_up_steps;
        start->max_steps = wished->max_steps;
        start->max_time_ns = wished->max_time_ns;
    }
    if (wishes->max_journal_bytes >= RW_MIN_JOURNAL_CAP &&
        wishes->max_journal_bytes < job->card->max_journal_bytes)
        job->card->max_journal_bytes = wishes->max_journal_bytes;
    rw_arena_clear(&arena);
}

static int make_folder(struct rw_job *job)
{
    char *folder = rw_job_folder(job->plan->state, job->id), *recording = NULL;
    int result = mkdir(folder, 0777) < 0 ? -errno : 0;
    if (result == 0) {
        result = save_card(job);
        result = result ? result : rw_recording_create(folder, &recording);
        if (result == 0) {
            open_journal(job);
            result = rw_job_record(job, &(Rw__Frame)RW__FRAME__INIT);
        }
        if (result < 0)
            rw_tree_remove(folder);
    }
    free(recording);
    free(folder);
    return result;
}

int rw_job_create(const struct rw_serve_plan *plan, const Rw__JobTag *tag, const char *client,
                  const Rw__RunState *wishes, struct rw_job **made)
{
    struct rw_job *job = make_blank(plan, "");
    Rw__SegmentStart *start = job->start;
    start->started_unix_s = time(NULL);
    rw_job_id_make(job->id, tag->name, start->started_unix_s);
    start->job = job->id;
    start->name = keep_text(job, *tag->name ? tag->name : "unnamed", RW_MAX_TEXT_BYTES);
    start->source = keep_text(job, tag->source, sizeof(((struct rw_job_tag *)NULL)->source));
    start->command = keep_text(job, tag->command, MAX_COMMAND_BYTES);
    start->hang_timeout_ns = plan->hang_timeout_ns;
    start->carbon_g_per_kwh = (double)plan->carbon_g_per_kwh;

    Rw__JobCard *card = job->card;
    card->version = RW_STATE_VERSION;
    card->client = keep_text(job, client, RW_MAX_TEXT_BYTES);
    card->max_journal_bytes = plan->max_journal_bytes;
    card->boot = plan->boot;
    card->family = tag->family;
    card->first_launch = tag->launch;
    if (wishes)
        take_wishes(job, wishes);
    card->start = rw_pack(&start->base, &job->arena);
    learn_tag(job, tag);
    job->batch_ns = rw_serve_now_ns(plan);

    int result = make_folder(job);
    if (result < 0)
        rw_job_destroy(job);
    *made = result < 0 ? NULL : job;
    return result;
}

struct rw_job *rw_job_load(const struct rw_serve_plan *plan, const char *id)
{
    struct rw_job *job = make_blank(plan, id);
    Rw__JobCard *card = job->card = rw_message_load(rw_job_file(plan->state, id, RW_JOB_CARD),
                                                    &rw__job_card__descriptor, &job->arena);
    job->start = card && card->version == RW_STATE_VERSION && card->n_agents == card->n_stored &&
                         card->max_journal_bytes >= RW_MIN_JOURNAL_CAP
                     ? rw_unpack(&rw__segment_start__descriptor, card->start.data, card->start.len,
                                 &job->arena)
                     : NULL;
    if (!job->start || strcmp(job->start->job, id) != 0) {
        rw_job_destroy(job);
        return NULL;
    }
    for (size_t i = 0; i < card->n_keys; i++)
        add_key(job, card->keys[i]);
    for (size_t i = 0; i < card->n_agents; i++)
        sender_of(job, card->agents[i])->stored = card->stored[i];
    return job;
}

struct rw_job *rw_job_damaged(const struct rw_serve_plan *plan, const char *id, int64_t unix_s)
{
    struct rw_job *job = make_blank(plan, id);
    job->start->name = job->id;
    job->start->started_unix_s = job->card->ended_unix_s = rw_max(1, unix_s);
    job->card->lost = true;
    return job;
}

struct recollection {
    struct rw_job *job;
    bool ended; /* in the journal, and not since resumed */
    int32_t exit_status;
};

static void recall(void *context, int64_t time_ns, const Rw__Frame *frame)
{
    struct recollection *recalled = context;
    struct rw_job *job = recalled->job;
    job->recorded_ns = rw_max(job->recorded_ns, time_ns);
    if (frame->batch)
        learn_batch(job, frame->batch, time_ns);
    if (frame->stop) {
        job->stops += frame->stop->signal != 0;
        job->aborted |= frame->stop->signal == 0;
    }
    if (frame->end || frame->lapse) {
        job->stops = 0;
        job->aborted = false;
    }
    if (frame->end)
        recalled->exit_status = frame->end->exit_status;
    recalled->ended = frame->end || (recalled->ended && !frame->resume);
}

void rw_job_recover(struct rw_job *job)
{
    char *recording = rw_job_file(job->plan->state, job->id, RW_JOB_RECORDING);
    struct recollection recalled = {.job = job};
    struct rw_journal_reader reader = {.frame = recall, .context = &recalled};
    if (rw_journal_follow(&reader, recording) == 0 && reader.segment) {
        char *path = rw_format(RW_SEGMENT_FORMAT, recording, reader.segment);
        if (truncate(path, (off_t)reader.offset) < 0)
            job->plan->say("warning: cannot write to %s: %s", path, strerror(errno));
        free(path);
    }
    if (recalled.ended) {
        job->card->status_known = true;
        job->card->exit_status = recalled.exit_status;
    }
    free(reader.failed_path);
    free(recording);
}

void rw_job_requeue(struct rw_job *job, const Rw__JobTag *tag)
{
    learn_tag(job, tag);
    job->card->status_known = false;
}

int rw_job_resume(struct rw_job *job)
{
    open_journal(job);
    job->resume_due = true;
    job->batch_ns = rw_serve_now_ns(job->plan);
    if (!job->card->ended_unix_s) {
        rw_job_await(job);
        return 0;
    }
    char *outcome = rw_job_file(job->plan->state, job->id, RW_JOB_OUTCOME);
    unlink(outcome);
    free(outcome);
    job->card->ended_unix_s = 0;
    return save_card(job);
}

static int append(struct rw_job *job, int64_t time_ns, const Rw__Frame *frame)
{
    int result = rw_journal_record(job->journal, time_ns, frame);
    job->recorded_ns = result == 0 ? time_ns : job->recorded_ns;
    return result;
}

/* The resumption waits for a frame, so that a job that is gone does not seem to have lasted. */
int rw_job_record(struct rw_job *job, const Rw__Frame *frame)
{
    int64_t now_ns = rw_serve_now_ns(job->plan);
    if (job->resume_due) {
        Rw__JobResume resume = RW__JOB_RESUME__INIT;
        Rw__Frame first = RW__FRAME__INIT;
        resume.new_clock = job->card->boot != job->plan->boot;
        first.resume = &resume;
        int result = append(job, now_ns, &first);
        if (result < 0)
            return result;
        job->card->boot = job->plan->boot;
        job->resume_due = false;
    }
    return append(job, now_ns, frame);
}

int rw_job_store(struct rw_job *job, const Rw__Batch *batch)
{
    Rw__Frame frame = RW__FRAME__INIT;
    frame.batch = (Rw__Batch *)batch;
    int result = rw_job_record(job, &frame);
    if (result == 0)
        learn_batch(job, batch, job->heard_ns = job->recorded_ns);
    return result;
}

int rw_job_close(struct rw_job *job)
{
    Rw__Frame frame = RW__FRAME__INIT;
    Rw__JobEnd end = RW__JOB_END__INIT;
    Rw__JobLapse lapse = RW__JOB_LAPSE__INIT;
    end.exit_status = job->card->exit_status;
    frame.end = job->card->status_known ? &end : NULL;
    frame.lapse = job->card->status_known ? NULL : &lapse;
    int64_t now_ns = rw_serve_now_ns(job->plan);
    int64_t ended_ns = job->run_ended_ns || !job->recorded_ns ? now_ns : job->recorded_ns;
    int result = append(job, ended_ns, &frame);
    rw_journal_writer_destroy(job->journal);
    job->journal = NULL;
    if (frame.lapse && job->card->alive_ns) /* its last batches may have waited */
        ended_ns = job->card->alive_ns;
    job->card->ended_unix_s = rw_max(1, time(NULL) - (now_ns - ended_ns) / RW_SECOND);
    int saved = save_card(job);
    return result ? result : saved;
}
