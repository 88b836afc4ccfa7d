#include "analyst.h"

#include "analysis.h"
#include "codec.h"
#include "replay.h"
#include "say.h"

#include <pthread.h>
#include <string.h>

#define BACKLOG_BYTES (128U << 20)
/* Where ranks fill every core, the thread hardly runs. Once it is this far behind, the caller gives
 * the analysis one part in so many of its time, so that findings still come while the job runs. */
#define LAG_NS (2 * RW_SECOND)
#define HELP_ONE_IN 20
#define HELP_NS (10 * RW_MS)

/* In a hurry the caller works this long for each frame, as it has agents to answer too. */
#define HURRY_NS RW_SECOND
#define HURRIED_HELP_NS (100 * RW_MS)

#define SUMMARY_NS (5 * RW_SECOND)
#define SUMMARY_ONE_IN 30 /* of the time, in a job so large that one takes long */

struct item {
    struct item *next;
    int64_t time_ns;
    size_t length;
    uint8_t frame[];
};

struct rw_analyst {
    pthread_mutex_t work_lock; /* for these four; taken before `queue_lock` */
    struct rw_analysis *analysis;
    struct rw_journal_writer *journal;
    struct rw_live *live;
    int64_t summary_due_ns;

    pthread_mutex_t queue_lock;
    pthread_cond_t changed;
    struct item *first;
    struct item *last;
    size_t backlog_bytes;
    bool stopping;
    bool helped; /* the caller is taking over, and the thread stands back */

    pthread_t thread;
    bool has_thread;
    int64_t help_due_ns;
    int64_t hurry_until_ns;
    _Atomic bool found_hang;
};

static void tell_finding(void *context, const Rw__Finding *finding)
{
    struct rw_analyst *analyst = context;
    rw_say_finding(finding);
    rw_live_finding(analyst->live, finding);
    if (finding->hang && finding->hang->has_timeout_s)
        analyst->found_hang = !finding->hang->cleared;
}

static void tell_warning(void *context, const char *text)
{
    (void)context;
    rw_say_warning(text);
}

/* Frames that are gone can be analysed no more, so the report is kept in their place. */
static void make_report(struct rw_analyst *analyst, struct rw_draft *draft)
{
    rw_analysis_report(analyst->analysis, draft);
    if (!rw_journal_partial(analyst->journal))
        return;
    rw_note_partial_journal(draft);
    rw_journal_save_summary(analyst->journal, rw_pack(&draft->report->base, &draft->arena));
}

static void analyse(struct rw_analyst *analyst, const struct item *item)
{
    struct rw_arena arena = {0};
    const Rw__Frame *frame = rw_unpack(&rw__frame__descriptor, item->frame, item->length, &arena);
    if (frame)
        rw_analysis_feed(analyst->analysis, item->time_ns, frame);
    rw_arena_clear(&arena);
    rw_live_update(analyst->live, analyst->analysis, item->time_ns);

    if (rw_journal_partial(analyst->journal) && item->time_ns >= analyst->summary_due_ns) {
        int64_t cpu_ns = rw_clock_ns(CLOCK_THREAD_CPUTIME_ID);
        struct rw_draft draft;
        rw_draft_init(&draft);
        make_report(analyst, &draft);
        rw_draft_clear(&draft);
        cpu_ns = rw_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
        analyst->summary_due_ns = item->time_ns + rw_max(SUMMARY_NS, SUMMARY_ONE_IN * cpu_ns);
    }
}

/* Needs `work_lock`, and releases it. */
static bool step_locked(struct rw_analyst *analyst)
{
    pthread_mutex_lock(&analyst->queue_lock);
    struct item *item = analyst->first;
    bool found = item != NULL;
    if (found) {
        analyst->first = item->next;
        analyst->backlog_bytes -= sizeof(*item) + item->length;
    }
    pthread_mutex_unlock(&analyst->queue_lock);
    if (found)
        analyse(analyst, item);
    pthread_mutex_unlock(&analyst->work_lock);
    free(item);
    return found;
}

bool rw_analyst_step(struct rw_analyst *analyst)
{
    pthread_mutex_lock(&analyst->work_lock);
    return step_locked(analyst);
}

static void *work(void *pointer)
{
    struct rw_analyst *analyst = pointer;
    pthread_setschedparam(pthread_self(), SCHED_IDLE, &(struct sched_param){0});
    for (;;) {
        pthread_mutex_lock(&analyst->queue_lock);
        while ((!analyst->first || analyst->helped) && !analyst->stopping)
            pthread_cond_wait(&analyst->changed, &analyst->queue_lock);
        bool stopping = analyst->stopping;
        pthread_mutex_unlock(&analyst->queue_lock);
        if (stopping)
            return NULL;
        rw_analyst_step(analyst);
    }
}

struct rw_analyst *rw_analyst_create(struct rw_journal_writer *journal, struct rw_live *live)
{
    struct rw_analyst *analyst = rw_calloc(1, sizeof(*analyst));
    analyst->analysis =
        rw_analysis_create((struct rw_analysis_listener){tell_finding, tell_warning, analyst});
    analyst->live = live;
    analyst->journal = journal;
    pthread_mutex_init(&analyst->work_lock, NULL);
    pthread_mutex_init(&analyst->queue_lock, NULL);
    pthread_cond_init(&analyst->changed, NULL);
    analyst->has_thread = pthread_create(&analyst->thread, NULL, work, analyst) == 0;
    return analyst;
}

void rw_analyst_push(struct rw_analyst *analyst, int64_t time_ns, ProtobufCBinaryData frame)
{
    struct item *item = rw_calloc(1, sizeof(*item) + frame.len);
    item->time_ns = time_ns;
    item->length = frame.len;
    memcpy(item->frame, frame.data, frame.len);

    pthread_mutex_lock(&analyst->queue_lock);
    *(analyst->first ? &analyst->last->next : &analyst->first) = item;
    analyst->last = item;
    analyst->backlog_bytes += sizeof(*item) + item->length;
    bool full = !analyst->has_thread || analyst->backlog_bytes > BACKLOG_BYTES;
    bool hurry = time_ns < analyst->hurry_until_ns;
    bool help = hurry || analyst->backlog_bytes > BACKLOG_BYTES / 2 ||
                (time_ns - analyst->first->time_ns > LAG_NS && time_ns >= analyst->help_due_ns);
    analyst->helped = help;
    pthread_cond_signal(&analyst->changed);
    pthread_mutex_unlock(&analyst->queue_lock);

    for (int steps = 0; full && steps < 2; steps++)
        rw_analyst_step(analyst);
    /* Short of that, it does not wait for the thread, which may hold the lock and have no core. */
    int64_t spent_ns = 0;
    while (help && spent_ns < (hurry ? HURRIED_HELP_NS : HELP_NS) &&
           pthread_mutex_trylock(&analyst->work_lock) == 0 && step_locked(analyst))
        spent_ns = rw_monotonic_ns() - time_ns;
    if (spent_ns)
        analyst->help_due_ns = time_ns + HELP_ONE_IN * spent_ns;
}

void rw_analyst_hurry(struct rw_analyst *analyst)
{
    analyst->hurry_until_ns = rw_monotonic_ns() + HURRY_NS;
}

bool rw_analyst_found_hang(const struct rw_analyst *analyst)
{
    return analyst->found_hang;
}

void rw_analyst_report(struct rw_analyst *analyst, struct rw_draft *draft)
{
    while (rw_analyst_step(analyst))
        ;
    pthread_mutex_lock(&analyst->work_lock);
    make_report(analyst, draft);
    pthread_mutex_unlock(&analyst->work_lock);
}

void rw_analyst_stop_thread(struct rw_analyst *analyst)
{
    pthread_mutex_lock(&analyst->queue_lock);
    analyst->stopping = true;
    pthread_cond_signal(&analyst->changed);
    pthread_mutex_unlock(&analyst->queue_lock);
    if (analyst->has_thread)
        pthread_join(analyst->thread, NULL);
    analyst->has_thread = false;
}

void rw_analyst_finish(struct rw_analyst *analyst, struct rw_draft *draft)
{
    rw_analyst_stop_thread(analyst);
    while (rw_analyst_step(analyst))
        ;
    rw_analysis_finish(analyst->analysis);
    make_report(analyst, draft);
    rw_analysis_destroy(analyst->analysis);
    pthread_cond_destroy(&analyst->changed);
    pthread_mutex_destroy(&analyst->queue_lock);
    pthread_mutex_destroy(&analyst->work_lock);
    free(analyst);
}
