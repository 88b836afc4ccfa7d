#include "worker.h"

#include "codec.h"
#include "work.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* The worker's descriptors. Libraries may print, and it must not hold the launcher's pipes. */
#define CHANNEL STDIN_FILENO
#define LISTENER 3

#define REAPING_NS (100 * RW_MS)

static void (*const tasks[])(struct rw_work *) = {
    [RW_TASK_COMPUTE] = rw_measure_compute,
    [RW_TASK_MEMORY] = rw_measure_memory,
    [RW_TASK_DISK] = rw_measure_disk,
    [RW_TASK_TCP_PAIR] = rw_measure_tcp_pair,
    [RW_TASK_GPU] = rw_measure_gpus,
    [RW_TASK_NCCL_LOCAL] = rw_measure_nccl_local,
    [RW_TASK_NCCL_PAIR] = rw_measure_nccl_pair,
};

static bool put(int channel, const ProtobufCMessage *message)
{
    struct rw_arena arena = {0};
    ProtobufCBinaryData packed = rw_pack(message, &arena);
    bool sent = send(channel, packed.data, packed.len, MSG_NOSIGNAL) > 0;
    rw_arena_clear(&arena);
    return sent;
}

static void *get(int channel, const ProtobufCMessageDescriptor *type, struct rw_arena *arena)
{
    static char data[RW_MAX_PROBE_MESSAGE_BYTES];
    ssize_t size = recv(channel, data, sizeof(data), 0);
    return size > 0 ? rw_unpack(type, data, (size_t)size, arena) : NULL;
}

int rw_worker_main(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "rankwatch-probe");
    signal(SIGXFSZ, SIG_IGN);
    for (bool going = true; going;) {
        struct rw_arena arena = {0};
        struct rw_work work = {.order = get(CHANNEL, &rw__probe_order__descriptor, &arena),
                               .listener = LISTENER,
                               .result = RW__PROBE_RESULT__INIT};
        going = work.order && work.order->task < RW_COUNT_OF(tasks);
        if (going) {
            work.result.order = work.order->id;
            work.result.outcome = RW_OUTCOME_DONE;
            tasks[work.order->task](&work);
            work.result.has_disturbed = true;
            going = put(CHANNEL, &work.result.base);
        }
        rw_arena_clear(&work.arena);
        rw_arena_clear(&arena);
    }
    return 0;
}

/* Returns 0 or an errno value. */
static int start(struct rw_worker *worker)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return errno;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], CHANNEL);
    if (worker->listener >= 0)
        posix_spawn_file_actions_adddup2(&actions, worker->listener, LISTENER);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    char flag[] = RW_WORKER_FLAG;
    int error = posix_spawn(&worker->pid, "/proc/self/exe", &actions, NULL,
                            (char *[]){program_invocation_name, flag, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    worker->channel = ends[0];
    if (error) {
        close(ends[0]);
        worker->pid = 0;
    }
    return error;
}

/* Returns its wait status. */
static int end(struct rw_worker *worker)
{
    int status = 0;
    if (worker->pid) {
        kill(worker->pid, SIGKILL);
        close(worker->channel);
        int64_t deadline_ns = rw_monotonic_ns() + REAPING_NS;
        while (waitpid(worker->pid, &status, WNOHANG) == 0 && rw_monotonic_ns() < deadline_ns)
            nanosleep(&(struct timespec){.tv_nsec = RW_MS}, NULL);
    }
    worker->pid = 0;
    worker->order = 0;
    return status;
}

void rw_worker_stop(struct rw_worker *worker)
{
    end(worker);
}

static int64_t cpu_ns(const struct rw_worker *worker)
{
    clockid_t clock;
    return clock_getcpuclockid(worker->pid, &clock) == 0 ? rw_clock_ns(clock) : 0;
}

int64_t rw_worker_worked_ns(const struct rw_worker *worker)
{
    return worker->order ? rw_max(0, cpu_ns(worker) - worker->before_ns) : 0;
}

static Rw__ProbeResult *failure(uint32_t order, const char *what, const char *why,
                                struct rw_arena *arena)
{
    char text[RW_WORK_TEXT_BYTES];
    snprintf(text, sizeof(text), "%s (%s)", what, why);
    Rw__ProbeResult result = RW__PROBE_RESULT__INIT;
    result.order = order;
    result.outcome = RW_OUTCOME_FAILED;
    result.error = rw_arena_text(arena, text);
    return rw_arena_copy(arena, &result, sizeof(result));
}

Rw__ProbeResult *rw_worker_give(struct rw_worker *worker, const Rw__ProbeOrder *order,
                                struct rw_arena *arena)
{
    if (worker->order)
        end(worker);
    int error = worker->pid ? 0 : start(worker);
    if (error)
        return failure(order->id, "no process could be started", strerror(error), arena);
    worker->order = order->id;
    worker->before_ns = cpu_ns(worker);
    put(worker->channel, &order->base); /* if it has died, the channel will tell */
    return NULL;
}

Rw__ProbeResult *rw_worker_take(struct rw_worker *worker, struct rw_arena *arena)
{
    uint32_t order = worker->order;
    worker->order = 0;
    Rw__ProbeResult *result = get(worker->channel, &rw__probe_result__descriptor, arena);
    if (result)
        return result;
    int status = end(worker);
    return failure(order, "the measuring process died",
                   WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited", arena);
}
