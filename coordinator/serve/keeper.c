#include "keeper.h"

#include "codec.h"
#include "retention.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOOK_MS 250
#define SWEEP_NS RW_SECOND
#define STOPPING_NS (3 * RW_SECOND)

/* An analyst reports its progress every second or so. */
#define STUCK_NS (600 * RW_SECOND)

/* A failure's wait is four times the one before. A job that has ended gets so many tries, and then
 * one now and again. */
#define FIRST_RETRY_NS (250 * RW_MS)
#define MOST_FAILURES 8
#define ENDING_TRIES 3
#define RETRY_PAUSE_NS (30 * RW_SECOND)

#define REPORTS_AT_ONCE 16

#define READ_BYTES (256 << 10)

struct rw_worker {
    struct rw_entry *entry;
    pid_t pid;
    int channel;
    RW_VECTOR(uint8_t) input;
    int64_t heard_ns;
    bool told_to_finish;
    bool snapshot_due;
};

struct rw_keeper {
    const struct rw_serve_plan *plan;
    struct rw_catalog *catalog;
    char *const *variables;
    pthread_t thread;
    RW_VECTOR(struct rw_worker *) workers;
    _Atomic int64_t stop_ns; /* 0 until it is told to stop */
};

static int spawn(const struct rw_keeper *keeper, struct rw_worker *worker)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return errno;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    /* By this name it is the same program even after an upgrade. */
    int error = posix_spawn(
        &worker->pid, "/proc/self/exe", &actions, NULL,
        (char *[]){RW_ANALYST_NAME, (char *)keeper->plan->state, worker->entry->id, NULL},
        keeper->variables);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error)
        close(ends[0]);
    worker->channel = ends[0];
    worker->heard_ns = rw_monotonic_ns();
    return error;
}

/* These two need the lock. */
static void put_off(struct rw_entry *entry)
{
    entry->retry_ns = rw_monotonic_ns() + (FIRST_RETRY_NS << 2 * entry->failures);
    entry->failures += entry->failures < MOST_FAILURES;
}

static void give_orders(struct rw_entry *entry)
{
    struct rw_worker *worker = entry->worker;
    bool finish = entry->phase == RW_ENDING && !worker->told_to_finish;
    struct rw_order order = {finish ? entry->ended_unix_s : 0, entry->lost};
    if ((finish || (entry->snapshot_wanted && !worker->snapshot_due)) &&
        send(worker->channel, &order, sizeof(order), MSG_NOSIGNAL | MSG_DONTWAIT) > 0)
        *(finish ? &worker->told_to_finish : &worker->snapshot_due) = true;
    entry->snapshot_wanted = false;
}

/* The listing of a job whose reports could not be made. */
static ProtobufCBinaryData list_failure(struct rw_entry *entry, struct rw_arena *arena)
{
    ProtobufCBinaryData old = entry->bulletins[RW_LISTING];
    Rw__JobEntry *listing = rw_unpack(&rw__job_entry__descriptor, old.data, old.len, arena);
    if (!listing)
        return (ProtobufCBinaryData){0};
    listing->state = entry->lost ? "lost" : "finished";
    listing->verdict = "insufficient_data";
    listing->summary = "Cannot tell. The report could not be made; the coordinator's log says why.";
    return rw_pack(&listing->base, arena);
}

/* After an analyst's end. Only this thread moves a job on from RW_ENDING, or frees it. */
static void settle(struct rw_keeper *keeper, struct rw_entry *entry, bool finished)
{
    struct rw_catalog *catalog = keeper->catalog;
    struct rw_arena arena = {0};
    char *folder = rw_job_folder(keeper->plan->state, entry->id);
    uint64_t bytes = rw_tree_bytes(folder);
    free(folder);
    const Rw__JobOutcome *outcome =
        finished ? rw_message_load(rw_job_file(keeper->plan->state, entry->id, RW_JOB_OUTCOME),
                                   &rw__job_outcome__descriptor, &arena)
                 : NULL;
    pthread_mutex_lock(&catalog->lock);
    entry->worker = NULL;
    entry->hangs = false;
    entry->unfinished = !outcome || !outcome->in_history;
    if (entry->unfinished)
        put_off(entry);
    if (entry->phase == RW_ENDING && (outcome || entry->failures >= ENDING_TRIES)) {
        rw_entry_post(entry, RW_LISTING, outcome ? outcome->listing : list_failure(entry, &arena));
        for (int kind = RW_REPORT; kind < RW_PROGRESS; kind++)
            rw_entry_post(entry, kind, (ProtobufCBinaryData){0});
        entry->bytes = bytes;
        entry->phase = RW_ENDED;
        entry->settled_ns = rw_monotonic_ns();
        rw_entries_remove(&catalog->active, entry);
    }
    pthread_mutex_unlock(&catalog->lock);
    rw_arena_clear(&arena);
}

static void assign(struct rw_keeper *keeper)
{
    struct rw_catalog *catalog = keeper->catalog;
    struct rw_entries idle = {0};
    size_t ending = 0;
    pthread_mutex_lock(&catalog->lock);
    for (size_t i = 0; i < keeper->workers.count; i++) {
        give_orders(keeper->workers.items[i]->entry);
        ending += keeper->workers.items[i]->told_to_finish;
    }
    /* A start can find any number of jobs whose reports are owed. */
    for (size_t i = 0; i < catalog->active.count; i++) {
        struct rw_entry *entry = catalog->active.items[i];
        if (!entry->worker && rw_monotonic_ns() >= entry->retry_ns &&
            (entry->phase == RW_RUNNING ? !keeper->stop_ns : ending++ < REPORTS_AT_ONCE))
            RW_PUSH(idle, entry);
    }
    pthread_mutex_unlock(&catalog->lock);

    for (size_t i = 0; i < idle.count; i++) {
        struct rw_worker *worker = rw_calloc(1, sizeof(*worker));
        worker->entry = idle.items[i];
        int error = spawn(keeper, worker);
        if (error) {
            keeper->plan->say("warning: cannot start the analysis of job %s: %s", worker->entry->id,
                              strerror(error));
            settle(keeper, worker->entry, false);
            free(worker);
            continue;
        }
        RW_PUSH(keeper->workers, worker);
        pthread_mutex_lock(&catalog->lock);
        worker->entry->worker = worker;
        give_orders(worker->entry);
        pthread_mutex_unlock(&catalog->lock);
    }
    free(idle.items);
}

static void take_bulletin(struct rw_keeper *keeper, struct rw_worker *worker, uint32_t kind,
                          ProtobufCBinaryData content)
{
    struct rw_progress_note note;
    if (kind == RW_PROGRESS && content.len == sizeof(note)) {
        memcpy(&note, content.data, sizeof(note));
        worker->entry->unread = note.segment;
        worker->entry->hangs = note.hangs;
    } else if (kind < RW_PROGRESS) {
        pthread_mutex_lock(&keeper->catalog->lock);
        rw_entry_post(worker->entry, kind, content);
        pthread_mutex_unlock(&keeper->catalog->lock);
        worker->snapshot_due &= kind != RW_SNAPSHOT;
    }
}

/* Returns whether the analyst is still there. */
static bool listen_to(struct rw_keeper *keeper, struct rw_worker *worker)
{
    RW_RESERVE(worker->input, READ_BYTES);
    ssize_t got =
        recv(worker->channel, worker->input.items + worker->input.count, READ_BYTES, MSG_DONTWAIT);
    if (got <= 0)
        return got < 0 && (errno == EAGAIN || errno == EINTR);
    worker->heard_ns = rw_monotonic_ns();
    worker->input.count += got;
    uint8_t *at = worker->input.items;
    for (struct rw_bulletin_head head; worker->input.count >= sizeof(head);) {
        memcpy(&head, at, sizeof(head));
        if (worker->input.count - sizeof(head) < head.bytes)
            break;
        take_bulletin(keeper, worker, head.kind,
                      (ProtobufCBinaryData){head.bytes, at + sizeof(head)});
        at += sizeof(head) + head.bytes;
        worker->input.count -= sizeof(head) + head.bytes;
    }
    if (at != worker->input.items)
        memmove(worker->input.items, at, worker->input.count);
    return true;
}

static void dismiss(struct rw_keeper *keeper, struct rw_worker *worker, bool kill_first)
{
    int status = 0;
    if (kill_first)
        kill(worker->pid, SIGKILL);
    close(worker->channel);
    waitpid(worker->pid, &status, 0);
    if (WIFSIGNALED(status) && !keeper->stop_ns)
        keeper->plan->say("warning: the analysis of job %s %s (%s); its journal is safe",
                          worker->entry->id, kill_first ? "was stuck" : "has died",
                          strsignal(WTERMSIG(status)));
    settle(keeper, worker->entry, status == 0 && worker->told_to_finish);
    free(worker->input.items);
    free(worker);
}

static void attend(struct rw_keeper *keeper, int timeout_ms)
{
    size_t count = keeper->workers.count, kept = 0;
    struct pollfd *polls = rw_calloc(count + 1, sizeof(*polls));
    for (size_t i = 0; i < count; i++)
        polls[i] = (struct pollfd){.fd = keeper->workers.items[i]->channel, .events = POLLIN};
    polls[count] = (struct pollfd){.fd = keeper->catalog->wake, .events = POLLIN};
    poll(polls, count + 1, timeout_ms);
    eventfd_read(keeper->catalog->wake, &(eventfd_t){0});
    for (size_t i = 0; i < count; i++) {
        struct rw_worker *worker = keeper->workers.items[i];
        bool gone = polls[i].revents && !listen_to(keeper, worker);
        if (gone || rw_monotonic_ns() - worker->heard_ns > STUCK_NS)
            dismiss(keeper, worker, !gone);
        else
            keeper->workers.items[kept++] = worker;
    }
    keeper->workers.count = kept;
    free(polls);
}

/* The history may have been locked or its disk full. */
static void retry_unfinished(struct rw_catalog *catalog)
{
    int64_t now_ns = rw_monotonic_ns();
    pthread_mutex_lock(&catalog->lock);
    for (size_t i = 0; i < catalog->all.count; i++) {
        struct rw_entry *entry = catalog->all.items[i];
        if (entry->phase == RW_ENDED && entry->unfinished && now_ns >= entry->retry_ns &&
            (!entry->settled_ns || now_ns - entry->settled_ns > RETRY_PAUSE_NS)) {
            entry->phase = RW_ENDING;
            RW_PUSH(catalog->active, entry);
        }
    }
    pthread_mutex_unlock(&catalog->lock);
}

static bool owes_reports(struct rw_catalog *catalog)
{
    bool owes = false;
    pthread_mutex_lock(&catalog->lock);
    for (size_t i = 0; i < catalog->active.count; i++)
        owes |= catalog->active.items[i]->phase == RW_ENDING;
    pthread_mutex_unlock(&catalog->lock);
    return owes;
}

static void *work(void *pointer)
{
    struct rw_keeper *keeper = pointer;
    for (int64_t sweep_ns = 0; !keeper->stop_ns || (rw_monotonic_ns() < keeper->stop_ns &&
                                                    owes_reports(keeper->catalog));) {
        bool behind = false;
        if (rw_monotonic_ns() >= sweep_ns && !keeper->stop_ns) {
            behind = rw_retention_sweep(keeper->plan, keeper->catalog, time(NULL));
            if (!behind)
                retry_unfinished(keeper->catalog);
            sweep_ns = behind ? 0 : rw_monotonic_ns() + SWEEP_NS;
        }
        assign(keeper);
        attend(keeper, behind ? 1 : LOOK_MS);
    }
    for (size_t i = 0; i < keeper->workers.count; i++)
        kill(keeper->workers.items[i]->pid, SIGKILL);
    for (size_t i = 0; i < keeper->workers.count; i++)
        dismiss(keeper, keeper->workers.items[i], false);
    return NULL;
}

struct rw_keeper *rw_keeper_start(const struct rw_serve_plan *plan, struct rw_catalog *catalog,
                                  char *const *variables)
{
    struct rw_keeper *keeper = rw_calloc(1, sizeof(*keeper));
    keeper->plan = plan;
    keeper->catalog = catalog;
    keeper->variables = variables;
    int error = pthread_create(&keeper->thread, NULL, work, keeper);
    if (!error)
        return keeper;
    free(keeper);
    errno = error;
    return NULL;
}

void rw_keeper_stop(struct rw_keeper *keeper)
{
    if (!keeper)
        return;
    keeper->stop_ns = rw_monotonic_ns() + STOPPING_NS;
    eventfd_write(keeper->catalog->wake, 1);
    pthread_join(keeper->thread, NULL);
    free(keeper->workers.items);
    free(keeper);
}
