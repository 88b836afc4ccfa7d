#include "live_commands.h"

#include "alloc.h"
#include "say.h"
#include "supervise.h"
#include "words.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <spawn.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIME_LIMIT_S 60

/* Quick commands run one after another, and a slow one holds up the next only this long. */
#define TURN_NS (500 * RW_MS)
#define MAX_RUNNING 16
#define MAX_QUEUED 1024

/* Of one command; the rest is dropped, and so slowly that it cannot keep a core busy. */
#define MAX_OUTPUT_BYTES (64 << 10)
#define LOOK_MS 10

#define MAX_WARNINGS 3

struct child {
    pid_t pid; /* and its process group */
    int output;
    size_t output_bytes;
    int64_t started_ns;
};

struct rw_commands {
    const char *command;
    int wake;
    pthread_t thread;
    struct child children[MAX_RUNNING]; /* the thread's, as are the next two; oldest first */
    size_t running;
    int warnings;

    pthread_mutex_t lock; /* for the rest */
    RW_VECTOR(char *) queue;
    size_t dropped;
    int64_t deadline_ns; /* 0 while the job runs */
};

static void warn(struct rw_commands *commands, const char *what, const char *why)
{
    if (commands->warnings++ < MAX_WARNINGS)
        rw_say("warning: the --on-finding command %s%s", what, why);
}

/* It is in a session of its own, so neither it nor a terminal's signals reach the other. */
static int spawn(const char *command, int input, int output, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
#if defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 34)
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
#endif
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    int error = posix_spawn(pid, "/bin/sh", &actions, &attributes,
                            (char *[]){"sh", "-c", (char *)command, NULL}, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* The message is in a file, so a command that does not read it blocks nobody. */
static void start(struct rw_commands *commands, const char *message)
{
    struct child child = {.started_ns = rw_monotonic_ns()};
    int input = memfd_create("rankwatch-finding", MFD_CLOEXEC), ends[2] = {-1, -1};
    bool ready = input >= 0 && dprintf(input, "%s\n", message) > 0 &&
                 lseek(input, 0, SEEK_SET) == 0 && pipe2(ends, O_CLOEXEC) == 0 &&
                 fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0;
    int error = ready ? spawn(commands->command, input, ends[1], &child.pid) : errno;
    child.output = ends[0];
    int unwanted[] = {input, ends[1], error ? ends[0] : -1};
    for (size_t i = 0; i < RW_COUNT_OF(unwanted); i++)
        if (unwanted[i] >= 0)
            close(unwanted[i]);
    if (error)
        warn(commands, "cannot start: ", strerror(error));
    else
        commands->children[commands->running++] = child;
}

static void relay(struct child *child)
{
    char block[MAX_OUTPUT_BYTES];
    ssize_t bytes = read(child->output, block, sizeof(block));
    if (bytes <= 0 || child->output_bytes >= MAX_OUTPUT_BYTES)
        return;
    child->output_bytes +=
        fwrite(block, 1, rw_min(bytes, (int64_t)(MAX_OUTPUT_BYTES - child->output_bytes)), stderr);
}

/* Returns whether it has ended. */
static bool look_at(struct rw_commands *commands, struct child *child, bool overdue)
{
    int status = 0;
    bool ended = waitpid(child->pid, &status, WNOHANG) != 0;
    relay(child);
    if (!ended && !overdue && rw_monotonic_ns() - child->started_ns < TIME_LIMIT_S * RW_SECOND)
        return false;
    char figure[64];
    if (!ended) {
        kill(-child->pid, SIGKILL);
        snprintf(figure, sizeof(figure), "%.0f s%s",
                 (double)(rw_monotonic_ns() - child->started_ns) / RW_SECOND,
                 overdue ? ", as the job is over" : "");
        warn(commands, "was killed after ", figure);
        /* One that is stuck in the kernel may never end. */
        for (int tries = 10; tries > 0 && waitpid(child->pid, NULL, WNOHANG) == 0; tries--)
            poll(NULL, 0, 1);
    } else if (status != 0) {
        snprintf(figure, sizeof(figure), "%d", rw_exit_status(status));
        warn(commands, "failed with status ", figure);
    }
    close(child->output);
    return true;
}

/* The next message, if it is its turn. */
static char *take(struct rw_commands *commands, bool may_start, int64_t *deadline_ns, bool *more)
{
    char *message = NULL;
    pthread_mutex_lock(&commands->lock);
    if (may_start && commands->queue.count) {
        message = commands->queue.items[0];
        memmove(commands->queue.items, commands->queue.items + 1,
                --commands->queue.count * sizeof(char *));
    }
    *more = commands->queue.count > 0;
    *deadline_ns = commands->deadline_ns;
    pthread_mutex_unlock(&commands->lock);
    return message;
}

static void *work(void *pointer)
{
    struct rw_commands *commands = pointer;
    for (int64_t deadline_ns = 0;;) {
        bool overdue = deadline_ns && rw_monotonic_ns() >= deadline_ns, more;
        size_t kept = 0;
        for (size_t i = 0; i < commands->running; i++)
            if (!look_at(commands, &commands->children[i], overdue))
                commands->children[kept++] = commands->children[i];
        commands->running = kept;

        bool turn =
            !kept || (kept < MAX_RUNNING &&
                      rw_monotonic_ns() - commands->children[kept - 1].started_ns > TURN_NS);
        char *message = take(commands, turn && !overdue, &deadline_ns, &more);
        if (message)
            start(commands, message);
        free(message);
        bool busy = commands->running || more;
        if (overdue || (deadline_ns && !busy))
            return NULL;
        poll(&(struct pollfd){.fd = commands->wake, .events = POLLIN}, 1, busy ? LOOK_MS : -1);
        eventfd_read(commands->wake, &(eventfd_t){0});
    }
}

struct rw_commands *rw_commands_create(const char *command)
{
    /* If this is ignored, no child's status can be had. */
    signal(SIGCHLD, SIG_DFL);
    struct rw_commands *commands = rw_calloc(1, sizeof(*commands));
    commands->command = command;
    pthread_mutex_init(&commands->lock, NULL);
    commands->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int error =
        commands->wake < 0 ? errno : pthread_create(&commands->thread, NULL, work, commands);
    if (!error)
        return commands;
    rw_say("warning: the --on-finding command will not run: %s", strerror(error));
    if (commands->wake >= 0)
        close(commands->wake);
    free(commands);
    return NULL;
}

void rw_commands_send(struct rw_commands *commands, const char *message)
{
    pthread_mutex_lock(&commands->lock);
    if (commands->queue.count < MAX_QUEUED)
        RW_PUSH(commands->queue, rw_strdup(message));
    else
        commands->dropped++;
    pthread_mutex_unlock(&commands->lock);
    eventfd_write(commands->wake, 1);
}

void rw_commands_destroy(struct rw_commands *commands, int64_t deadline_ns)
{
    pthread_mutex_lock(&commands->lock);
    commands->deadline_ns = deadline_ns;
    pthread_mutex_unlock(&commands->lock);
    eventfd_write(commands->wake, 1);
    pthread_join(commands->thread, NULL);

    size_t missed = commands->dropped + commands->queue.count;
    if (missed)
        rw_say("warning: the --on-finding command was too slow to get %zu finding%s", missed,
               rw_plural(missed));
    for (size_t i = 0; i < commands->queue.count; i++)
        free(commands->queue.items[i]);
    free(commands->queue.items);
    close(commands->wake);
    pthread_mutex_destroy(&commands->lock);
    free(commands);
}
