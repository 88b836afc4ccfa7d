#include "desk.h"

#include "codec.h"

#include <inttypes.h>
#include <string.h>

/* Of one family, the latest that have ended are asked whether a newcomer is theirs. */
#define ENDED_CANDIDATES 8

/* Hosts tell of a new launch within this time of each other. */
#define INTRODUCTION_NS (1500 * RW_MS)

#define TICK_NS RW_SECOND
#define TELL_AGAIN_NS (60 * RW_SECOND)

/* Of --max-disk; the rest is for their reports, and for jobs that have ended. */
#define RUNNING_SHARE 0.75

const char *const rw_refusal_names[RW_REFUSAL_COUNT] = {"key", "malformed", "limit", "disk"};

/* Counts it, and returns whether it is time to tell of it. */
static bool refuse(struct rw_desk *desk, enum rw_refusal refusal)
{
    desk->refused[refusal]++;
    int64_t now_ns = rw_monotonic_ns(), *told_ns = &desk->told_ns[refusal];
    if (*told_ns && now_ns - *told_ns < TELL_AGAIN_NS)
        return false;
    *told_ns = now_ns;
    return true;
}

bool rw_desk_wrote(struct rw_desk *desk, const char *id, int result)
{
    if (result == 0)
        return true;
    desk->journal_errors++;
    desk->failed_ns = rw_monotonic_ns();
    if (refuse(desk, RW_REFUSED_DISK))
        desk->plan->say("warning: cannot write to %s/jobs/%s: %s; agents keep their events for "
                        "as long as they can",
                        desk->plan->state, id, strerror(-result));
    return false;
}

static bool is_full(struct rw_desk *desk)
{
    bool full = desk->jobs.count >= desk->plan->max_jobs;
    if (full && refuse(desk, RW_REFUSED_LIMIT))
        desk->plan->say("warning: a job is turned away, as %zu run already (--max-jobs)",
                        desk->jobs.count);
    return full;
}

static struct rw_match_found find_running(struct rw_desk *desk, const struct rw_newcomer *newcomer)
{
    struct rw_match_found best = {NULL, RW_FIT_NONE};
    for (size_t i = desk->jobs.count; i-- > 0;) {
        enum rw_fit fit = rw_fit_of(desk->jobs.items[i], newcomer);
        if (fit > best.fit)
            best = (struct rw_match_found){desk->jobs.items[i], fit};
    }
    return best;
}

static struct rw_match_found find_ended(struct rw_desk *desk, const struct rw_newcomer *newcomer,
                                        struct rw_match_found best)
{
    char ids[ENDED_CANDIDATES][RW_JOB_ID_BYTES];
    size_t count = 0;
    struct rw_catalog *catalog = desk->catalog;
    pthread_mutex_lock(&catalog->lock);
    for (size_t i = catalog->all.count; i-- > 0 && count < ENDED_CANDIDATES;) {
        const struct rw_entry *entry = catalog->all.items[i];
        if (entry->phase != RW_RUNNING && (entry->family == newcomer->tag->family ||
                                           entry->first_launch == newcomer->tag->launch))
            memcpy(ids[count++], entry->id, RW_JOB_ID_BYTES);
    }
    pthread_mutex_unlock(&catalog->lock);
    for (size_t i = 0; i < count; i++) {
        struct rw_job *job = rw_job_load(desk->plan, ids[i]);
        enum rw_fit fit = job ? rw_fit_of(job, newcomer) : RW_FIT_NONE;
        if (fit <= best.fit) {
            rw_job_destroy(job);
            continue;
        }
        if (best.job && !best.job->journal)
            rw_job_destroy(best.job);
        best = (struct rw_match_found){job, fit};
    }
    return best;
}

struct rw_match_found rw_desk_find(struct rw_desk *desk, const struct rw_newcomer *newcomer)
{
    struct rw_match_found best = find_running(desk, newcomer);
    return best.fit >= RW_FIT_LAUNCHER ? best : find_ended(desk, newcomer, best);
}

struct rw_job *rw_desk_open(struct rw_desk *desk, const Rw__JobTag *tag, const char *client,
                            const Rw__RunState *wishes, const char **why)
{
    *why = "it has as many jobs as its --max-jobs allows";
    if (is_full(desk))
        return NULL;
    struct rw_job *job;
    *why = "it cannot write to its state folder";
    if (!rw_desk_wrote(desk, "", rw_job_create(desk->plan, tag, client, wishes, &job)))
        return NULL;
    *why = NULL;
    job->entry = rw_catalog_add(desk->catalog, job, NULL, 0);
    RW_PUSH(desk->jobs, job);
    desk->plan->say("job %s has begun", job->id);
    return job;
}

struct rw_job *rw_desk_reopen(struct rw_desk *desk, struct rw_job *job)
{
    /* While its reports are being made, whoever asks has to ask again. */
    job->entry = is_full(desk) ? NULL : rw_catalog_reopen(desk->catalog, job->id);
    if (!job->entry) {
        rw_job_destroy(job);
        return NULL;
    }
    int result = rw_job_resume(job);
    RW_PUSH(desk->jobs, job);
    desk->plan->say("job %s goes on", job->id);
    if (rw_desk_wrote(desk, job->id, result))
        return job;
    job->batch_ns = 0; /* so that it ends again, as a restart would not know that it runs */
    return NULL;
}

/* A name that a user chose is one client's own. Agents of a release before tags give only that. */
static Rw__JobTag scope_tag(const Rw__JobTag *given, const char *name, const char *client)
{
    Rw__JobTag tag = RW__JOB_TAG__INIT;
    tag.name = (char *)name;
    tag.source = RW_SOURCE_NAME;
    tag.family = tag.launch = rw_mix_text(1, name);
    tag = given ? *given : tag;
    if (strcmp(tag.source, RW_SOURCE_NAME) == 0) {
        tag.family = rw_mix_text(tag.family, client);
        tag.launch = rw_mix_text(tag.launch, client);
        tag.launcher = tag.launcher ? rw_mix(tag.launcher, tag.family) : 0;
    }
    return tag;
}

static struct rw_job *place(struct rw_desk *desk, const Rw__Batch *batch, const char *client)
{
    int64_t now_ns = rw_serve_now_ns(desk->plan);
    bool dated = batch->made_ns > 0 && batch->made_ns < now_ns;
    struct rw_newcomer newcomer = {batch->tag, batch->agent, dated ? batch->made_ns : now_ns};
    struct rw_match_found found = rw_desk_find(desk, &newcomer);
    if (found.fit > RW_FIT_PERHAPS)
        return found.job->journal ? found.job : rw_desk_reopen(desk, found.job);
    bool undecided = found.job && (now_ns < found.job->held_until_ns ||
                                   (dated && now_ns - newcomer.made_ns < INTRODUCTION_NS));
    if (found.job && !found.job->journal)
        rw_job_destroy(found.job);
    /* Only `run` opens its job, as it has the options. */
    if (strcmp(batch->tag->source, RW_SOURCE_RUN) == 0 || undecided)
        return NULL;
    return rw_desk_open(desk, batch->tag, client, NULL, &(const char *){NULL});
}

/* Returns the job, unless the batch is to go unanswered. */
static struct rw_job *take_batch(struct rw_desk *desk, const Rw__ToCoordinator *message,
                                 const char *client, Rw__ToAgent *reply)
{
    Rw__Batch batch = *message->batch;
    Rw__JobTag tag = scope_tag(batch.tag, batch.job, client);
    batch.tag = &tag;
    struct rw_job *job = rw_map_get(&desk->agents, batch.agent);
    if (!job && rw_is_next_batch(message, 0))
        job = place(desk, &batch, client);
    if (!job)
        return NULL;
    struct rw_sender *sender = rw_map_get(&job->senders, batch.agent);
    if (!sender && job->senders.count >= RW_MAX_JOB_AGENTS) {
        if (refuse(desk, RW_REFUSED_LIMIT))
            desk->plan->say("warning: job %s has %d agents, and more are turned away", job->id,
                            RW_MAX_JOB_AGENTS);
        return NULL;
    }
    if (rw_is_next_batch(message, sender ? sender->stored : 0) &&
        rw_desk_wrote(desk, job->id, rw_job_store(job, &batch)))
        desk->batches++;
    sender = rw_map_get(&job->senders, batch.agent);
    if (!sender)
        return NULL;
    rw_map_put(&desk->agents, batch.agent, job);
    reply->acknowledged = sender->stored;
    return job;
}

/* An agent that gets no answer holds up no rank, and its `exec` gives a warning. */
static bool has_room_for(struct rw_desk *desk, const Rw__JobTag *given, const char *client)
{
    if (!given || desk->jobs.count < desk->plan->max_jobs)
        return true;
    Rw__JobTag tag = scope_tag(given, "", client);
    struct rw_newcomer newcomer = {&tag, 0, rw_serve_now_ns(desk->plan)};
    return find_running(desk, &newcomer).fit > RW_FIT_PERHAPS || !is_full(desk);
}

static const char *name_client(struct rw_desk *desk, const char *key)
{
    const char *name = desk->keyring ? rw_keyring_find(desk->keyring, key) : "";
    if (!name && refuse(desk, RW_REFUSED_KEY))
        desk->plan->say("warning: a client is refused, as no .pub file in %s has its key, %s",
                        desk->keyring->folder, key);
    return name;
}

bool rw_desk_admits(void *context, const char *client)
{
    struct rw_desk *desk = context;
    if (!rw_keyring_find(desk->keyring, client)) /* it may have just been made */
        rw_keyring_refresh(desk->keyring, desk->plan);
    return name_client(desk, client) != NULL;
}

/* If this process was stopped or its disk stalled, the jobs' silence was its own. */
static bool has_stalled(const struct rw_desk *desk)
{
    return desk->ticked_ns && rw_monotonic_ns() - desk->ticked_ns > 2 * TICK_NS;
}

bool rw_desk_answer(void *context, const struct rw_question *question, Rw__ToAgent *reply)
{
    struct rw_desk *desk = context;
    const Rw__ToCoordinator *message = question->message;
    if (has_stalled(desk))
        rw_desk_tick(desk);
    /* A connection outlasts the revocation of its key. */
    const char *client = name_client(desk, question->client);
    if (!client)
        return false;
    desk->received_bytes += question->bytes;
    if (!message || (message->run && !message->run->tag)) {
        if (refuse(desk, RW_REFUSED_MALFORMED))
            desk->plan->say("warning: a client%s%s sends what this rankwatch cannot read",
                            *client ? " with the key " : "", client);
        return false;
    }
    reply->pong_ns += desk->plan->offset_ns;
    reply->standing = true;
    reply->hang_timeout_ns = desk->plan->hang_timeout_ns;
    if (message->run)
        rw_desk_answer_run(desk, question, client, reply);
    else if (message->wants_snapshot)
        rw_desk_answer_top(desk, question, reply);
    if (message->run || message->wants_snapshot)
        return true;

    struct rw_job *job = message->batch ? take_batch(desk, message, client, reply)
                                        : rw_map_get(&desk->agents, message->agent);
    if (!job)
        return !message->batch && has_room_for(desk, message->tag, client);
    struct rw_sender *sender =
        rw_map_get(&job->senders, message->batch ? message->batch->agent : message->agent);
    sender->heard_ns = job->heard_ns = rw_serve_now_ns(desk->plan);
    reply->hang_timeout_ns = job->start->hang_timeout_ns;
    reply->end_job = job->aborted;
    reply->segment = job->journal ? rw_journal_segment(job->journal) : 0;
    return true;
}

static void close_job(struct rw_desk *desk, struct rw_job *job)
{
    size_t cursor = 0;
    for (const struct rw_sender *sender; (sender = rw_map_next(&job->senders, &cursor));)
        if (rw_map_get(&desk->agents, sender->agent) == job)
            rw_map_remove(&desk->agents, sender->agent);
    rw_desk_wrote(desk, job->id, rw_job_close(job));
    rw_catalog_close(desk->catalog, job->entry, job);
    rw_job_destroy(job);
}

/* Running jobs are never deleted. Where they would fill the disk, the large ones lose detail. */
static void share_disk(struct rw_desk *desk)
{
    uint64_t budget = (uint64_t)(RUNNING_SHARE * (double)desk->plan->max_disk_bytes), total = 0;
    for (size_t i = 0; i < desk->jobs.count; i++)
        total += rw_journal_bytes(desk->jobs.items[i]->journal);
    int64_t share = (int64_t)(total > budget ? budget / desk->jobs.count : budget);
    for (size_t i = 0; i < desk->jobs.count; i++) {
        struct rw_job *job = desk->jobs.items[i];
        rw_journal_set_cap(
            job->journal,
            rw_min((int64_t)job->card->max_journal_bytes, rw_max(RW_MIN_JOURNAL_CAP, share)),
            job->entry->unread);
        rw_journal_trim(job->journal);
        job->entry->bytes = rw_journal_bytes(job->journal);
    }
}

void rw_desk_tick(struct rw_desk *desk)
{
    int64_t now_ns = rw_serve_now_ns(desk->plan), ticked_ns = desk->ticked_ns;
    bool stalled = has_stalled(desk);
    desk->ticked_ns = rw_monotonic_ns();
    if (desk->keyring && desk->ticked_ns / (TICK_NS / 2) != ticked_ns / (TICK_NS / 2))
        rw_keyring_refresh(desk->keyring, desk->plan);
    share_disk(desk);
    size_t kept = 0;
    for (size_t i = 0; i < desk->jobs.count; i++) {
        struct rw_job *job = desk->jobs.items[i];
        if (stalled)
            rw_job_await(job);
        if (rw_job_is_over(job, now_ns)) {
            close_job(desk, job);
            continue;
        }
        if (now_ns - job->recorded_ns >= TICK_NS && now_ns - job->heard_ns < 2 * TICK_NS &&
            desk->ticked_ns - desk->failed_ns > TICK_NS)
            rw_desk_wrote(desk, job->id, rw_job_record(job, &(Rw__Frame)RW__FRAME__INIT));
        desk->jobs.items[kept++] = job;
    }
    desk->jobs.count = kept;
}

void rw_desk_clear(struct rw_desk *desk)
{
    for (size_t i = 0; i < desk->jobs.count; i++)
        rw_job_destroy(desk->jobs.items[i]);
    free(desk->jobs.items);
    rw_map_clear(&desk->agents, NULL);
}
