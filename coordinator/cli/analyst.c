#include "analyst.h"

#include "analysis.h"
#include "codec.h"
#include "replay.h"
#include "say.h"

#include <pthread.h>
#include <string.h>

#define BACKLOG_BYTES (128U << 20)

/* Where ranks fill every core, the idle thread hardly runs. Once it is this far behind, the helper
 * works one part in so many of the time, so that findings still come while the job runs. */
#define LAG_NS (2 * RW_SECOND)
#define HELP_ONE_IN 20
#define HELP_NS (10 * RW_MS)

/* The helper does all the work for this long after it was hurried. */
#define HURRY_NS RW_SECOND

/* And for this long after such a backlog. In a large job one step can take a second, so an idle
 * thread that takes over too soon holds everything up. */
#define PRESSING_BYTES (BACKLOG_BYTES / 8)
#define PRESSED_NS (30 * RW_SECOND)

#define SUMMARY_NS (5 * RW_SECOND)
#define SUMMARY_ONE_IN 30 /* of the time, in a job so large that one takes long */

struct item {
    struct item *next;
    int64_t time_ns;
    size_t length;
    uint8_t frame[];
};

struct worker {
    pthread_t thread;
    pthread_cond_t wanted;
    bool running;
};

struct rw_analyst {
    pthread_mutex_t work_lock; /* for these four; taken before `queue_lock` */
    struct rw_analysis *analysis;
    struct rw_journal_writer *journal;
    struct rw_live *live;
    int64_t summary_due_ns;

    pthread_mutex_t queue_lock; /* for the rest, but the threads */
    struct item *first;
    struct item *last;
    size_t backlog_bytes;
    bool stopping;
    bool helped; /* the helper is taking over, and the idle thread stands back */
    int64_t help_due_ns;
    int64_t hurry_until_ns;

    struct worker idler;
    struct worker helper; /* at the caller's priority, which an idle thread cannot get back */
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

bool rw_analyst_step(struct rw_analyst *analyst)
{
    pthread_mutex_lock(&analyst->work_lock);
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

static void *work_when_idle(void *pointer)
{
    struct rw_analyst *analyst = pointer;
    pthread_setschedparam(pthread_self(), SCHED_IDLE, &(struct sched_param){0});
    for (;;) {
        pthread_mutex_lock(&analyst->queue_lock);
        while ((!analyst->first || analyst->helped) && !analyst->stopping)
            pthread_cond_wait(&analyst->idler.wanted, &analyst->queue_lock);
        bool stopping = analyst->stopping;
        pthread_mutex_unlock(&analyst->queue_lock);
        if (stopping)
            return NULL;
        rw_analyst_step(analyst);
    }
}

static bool needs_help(const struct rw_analyst *analyst, int64_t now_ns)
{
    return analyst->first &&
           (now_ns < analyst->hurry_until_ns ||
            (now_ns - analyst->first->time_ns > LAG_NS && now_ns >= analyst->help_due_ns));
}

/* Returns the CPU time that it took. */
static int64_t help_briefly(struct rw_analyst *analyst)
{
    int64_t began_ns = rw_clock_ns(CLOCK_THREAD_CPUTIME_ID), end_ns = 0;
    while (rw_analyst_step(analyst)) {
        /* The first step may have waited for the idle thread's. */
        end_ns = end_ns ? end_ns : rw_monotonic_ns() + HELP_NS;
        if (rw_monotonic_ns() >= end_ns)
            break;
    }
    return rw_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;
}

static void *help(void *pointer)
{
    struct rw_analyst *analyst = pointer;
    pthread_mutex_lock(&analyst->queue_lock);
    while (!analyst->stopping) {
        analyst->helped = needs_help(analyst, rw_monotonic_ns());
        if (!analyst->helped) {
            pthread_cond_signal(&analyst->idler.wanted);
            pthread_cond_wait(&analyst->helper.wanted, &analyst->queue_lock);
            continue;
        }
        pthread_mutex_unlock(&analyst->queue_lock);
        int64_t spent_ns = help_briefly(analyst);
        pthread_mutex_lock(&analyst->queue_lock);
        analyst->help_due_ns = rw_monotonic_ns() + (HELP_ONE_IN - 1) * spent_ns;
    }
    pthread_mutex_unlock(&analyst->queue_lock);
    return NULL;
}

static void start_worker(struct rw_analyst *analyst, struct worker *worker, void *work(void *))
{
    worker->running = pthread_create(&worker->thread, NULL, work, analyst) == 0;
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
    pthread_cond_init(&analyst->idler.wanted, NULL);
    pthread_cond_init(&analyst->helper.wanted, NULL);
    start_worker(analyst, &analyst->helper, help);
    if (analyst->helper.running)
        start_worker(analyst, &analyst->idler, work_when_idle);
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
    bool full = !analyst->idler.running || analyst->backlog_bytes > BACKLOG_BYTES;
    if (analyst->backlog_bytes > PRESSING_BYTES)
        analyst->hurry_until_ns = time_ns + PRESSED_NS;
    analyst->helped |= needs_help(analyst, time_ns);
    pthread_cond_signal(analyst->helped ? &analyst->helper.wanted : &analyst->idler.wanted);
    pthread_mutex_unlock(&analyst->queue_lock);

    for (int steps = 0; full && steps < 2; steps++)
        rw_analyst_step(analyst);
}

void rw_analyst_hurry(struct rw_analyst *analyst)
{
    pthread_mutex_lock(&analyst->queue_lock);
    analyst->hurry_until_ns = rw_max(analyst->hurry_until_ns, rw_monotonic_ns() + HURRY_NS);
    pthread_mutex_unlock(&analyst->queue_lock);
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

static void join_worker(struct worker *worker)
{
    if (worker->running)
        pthread_join(worker->thread, NULL);
    worker->running = false;
}

void rw_analyst_stop_threads(struct rw_analyst *analyst)
{
    pthread_mutex_lock(&analyst->queue_lock);
    analyst->stopping = true;
    pthread_cond_signal(&analyst->idler.wanted);
    pthread_cond_signal(&analyst->helper.wanted);
    pthread_mutex_unlock(&analyst->queue_lock);
    join_worker(&analyst->idler);
    join_worker(&analyst->helper);
}

void rw_analyst_finish(struct rw_analyst *analyst, struct rw_draft *draft)
{
    rw_analyst_stop_threads(analyst);
    while (rw_analyst_step(analyst))
        ;
    rw_analysis_finish(analyst->analysis);
    make_report(analyst, draft);
    rw_analysis_destroy(analyst->analysis);
    pthread_cond_destroy(&analyst->idler.wanted);
    pthread_cond_destroy(&analyst->helper.wanted);
    pthread_mutex_destroy(&analyst->queue_lock);
    pthread_mutex_destroy(&analyst->work_lock);
    free(analyst);
}
