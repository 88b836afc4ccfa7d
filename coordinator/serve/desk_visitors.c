/* Answers `run --coordinator` and `top`. */
#include "desk.h"
#include "job_tag.h"
#include "words.h"

#include <string.h>
#include <sys/eventfd.h>

#define MAX_STOPS 16

/* One snapshot serves all who ask for this long, and whoever asked for it has longer to return. */
#define SNAPSHOT_NS (400 * RW_MS)
#define UNCOLLECTED_NS (3 * RW_SECOND)

#define JOBS_NAMED 8

/* Takes `text`. */
static char *keep(struct rw_arena *arena, char *text)
{
    char *copy = rw_arena_text(arena, text);
    free(text);
    return copy;
}

static bool record_stop(struct rw_desk *desk, struct rw_job *job, uint32_t signal)
{
    Rw__JobStop stop = RW__JOB_STOP__INIT;
    Rw__Frame frame = RW__FRAME__INIT;
    stop.signal = signal;
    frame.stop = &stop;
    return rw_desk_wrote(desk, job->id, rw_job_record(job, &frame));
}

static void follow_run(struct rw_desk *desk, struct rw_job *job, const Rw__RunState *run)
{
    job->heard_ns = rw_serve_now_ns(desk->plan);
    job->run_heard_ns = run->left ? 0 : job->heard_ns;
    while (job->stops < run->stops && job->stops < MAX_STOPS && run->stop_signal &&
           record_stop(desk, job, run->stop_signal))
        job->stops++;
    if (run->aborted && !job->aborted) {
        record_stop(desk, job, 0);
        job->aborted = true;
    }
    if (run->ended && !job->run_ended_ns) {
        job->run_ended_ns = job->heard_ns;
        job->card->status_known = true;
        job->card->exit_status = run->exit_status;
    }
}

/* Returns whether the job's reports are still to come. */
static bool pass_on_news(struct rw_desk *desk, const Rw__RunState *run, Rw__RunAnswer *answer,
                         struct rw_arena *arena)
{
    pthread_mutex_lock(&desk->catalog->lock);
    const struct rw_entry *entry = rw_entries_find(&desk->catalog->active, answer->id);
    if (entry) {
        answer->news_check = entry->news_check;
        answer->hangs = entry->hangs;
        if (run->news_seen != entry->news_check)
            answer->news = rw_entry_copy(entry, RW_NEWS, arena);
        if (run->wants_report)
            answer->report = rw_entry_copy(entry, RW_REPORT, arena);
    }
    pthread_mutex_unlock(&desk->catalog->lock);
    return entry != NULL;
}

static struct rw_job *find_run(struct rw_desk *desk, const Rw__JobTag *tag, const char *client)
{
    struct rw_match_found found = rw_desk_find(desk, &(struct rw_newcomer){.tag = tag});
    if (found.fit != RW_FIT_NAMESAKE)
        return found.job;
    if (strcmp(found.job->card->client, client) != 0) {
        rw_job_destroy(found.job);
        return NULL;
    }
    rw_job_requeue(found.job, tag);
    struct rw_job *job = rw_desk_reopen(desk, found.job);
    if (job) /* so that the journal no longer ends with the last attempt's status */
        rw_desk_wrote(desk, job->id, rw_job_record(job, &(Rw__Frame)RW__FRAME__INIT));
    return job;
}

void rw_desk_answer_run(struct rw_desk *desk, const struct rw_question *question,
                        const char *client, Rw__ToAgent *reply)
{
    const Rw__RunState *run = question->message->run;
    Rw__JobTag tag = *run->tag;
    tag.source = RW_SOURCE_RUN;
    struct rw_job *job = find_run(desk, &tag, client);
    const char *why = "it does not know the job";
    if (!job && !run->ended && !run->left)
        job = rw_desk_open(desk, &tag, client, run, &why);
    else if (job && strcmp(job->card->client, client) != 0)
        why = "the job is another client's";
    else if (job)
        why = NULL;
    if (!job || why) {
        reply->refusal = (char *)why;
        if (job && !job->journal)
            rw_job_destroy(job);
        return;
    }
    Rw__RunAnswer *answer = reply->run =
        rw_arena_copy(question->arena, &(Rw__RunAnswer)RW__RUN_ANSWER__INIT, sizeof(Rw__RunAnswer));
    answer->id = rw_arena_text(question->arena, job->id);
    bool pending = pass_on_news(desk, run, answer, question->arena);

    /* Ranks that the job has left behind can have reopened it since. */
    answer->final = job->card->status_known && (job->journal ? !job->run_ended_ns : !pending);
    if (answer->final)
        answer->report =
            rw_file_load(rw_job_file(desk->plan->state, job->id, RW_JOB_REPORT), question->arena);
    if (!job->journal && !job->card->status_known && !run->left) {
        job = rw_desk_reopen(desk, job); /* it was cut off, and taken for lost */
    } else if (!job->journal) {
        rw_job_destroy(job);
        job = NULL;
    }
    if (job && (!answer->final || !answer->report.len))
        follow_run(desk, job, run);
    answer->final &= !job || answer->report.len;
}

/* The latest with this id or name, and of those one that runs. */
static struct rw_entry *find_named(const struct rw_catalog *catalog, const char *text)
{
    const struct rw_entries *lists[] = {&catalog->active, &catalog->all};
    for (size_t list = 0; list < RW_COUNT_OF(lists); list++) {
        for (size_t i = lists[list]->count; i-- > 0;) {
            struct rw_entry *entry = lists[list]->items[i];
            if (strcmp(entry->id, text) == 0 || strcmp(entry->name, text) == 0)
                return entry;
        }
    }
    return NULL;
}

static char *offer_choice(const struct rw_entries *active)
{
    char *text = rw_format("it has %zu running job%s%s", active->count, rw_plural(active->count),
                           active->count ? "; choose with --job:" : "");
    for (size_t i = 0; i < active->count && i <= JOBS_NAMED; i++) {
        char *longer = rw_format("%s %s", text, i < JOBS_NAMED ? active->items[i]->id : "...");
        free(text);
        text = longer;
    }
    return text;
}

void rw_desk_answer_top(struct rw_desk *desk, const struct rw_question *question,
                        Rw__ToAgent *reply)
{
    struct rw_catalog *catalog = desk->catalog;
    const char *wanted = question->message->job;
    pthread_mutex_lock(&catalog->lock);
    struct rw_entry *entry = *wanted                      ? find_named(catalog, wanted)
                             : catalog->active.count == 1 ? catalog->active.items[0]
                                                          : NULL;
    if (!entry) {
        reply->refusal = keep(question->arena, *wanted ? rw_format("it has no job '%.200s'", wanted)
                                                       : offer_choice(&catalog->active));
    } else if (entry->phase == RW_ENDED) {
        reply->job_ended = true;
        reply->refusal = keep(question->arena, rw_job_folder(desk->plan->state, entry->id));
    } else if (rw_monotonic_ns() - entry->snapshot_ns <
               (entry->snapshot_collected ? SNAPSHOT_NS : UNCOLLECTED_NS)) {
        reply->snapshot = rw_entry_copy(entry, RW_SNAPSHOT, question->arena);
        entry->snapshot_collected = true;
    } else {
        entry->snapshot_wanted = true;
        eventfd_write(catalog->wake, 1);
    }
    pthread_mutex_unlock(&catalog->lock);
}
