#include "supervise.h"

#include "launch.h"
#include "say.h"
#include "teardown.h"

#include <errno.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static const int passed_on[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};

/* A signal to a whole group reaches all its members within this time. */
#define GROUP_SIGNAL_NS (20 * RW_MS)

/* How long to wait at the end for agents, which exit as soon as they are acknowledged. */
#define ORPHAN_WAIT_NS (100 * RW_MS)

/* A launcher has this long to end a hung job on its other hosts, before all is killed. A process
 * that is stuck in the kernel may outlast even that. */
#define GRACE_NS (5 * RW_SECOND)
#define KILLING_NS (2 * RW_SECOND)
#define GLANCE_NS (50 * RW_MS)

/* Those that were started and not yet joined. */
static struct rw_helper *helpers;

bool rw_helper_start(struct rw_helper *helper, int (*work)(const void *context, int channel),
                     const void *context)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    *helper = (struct rw_helper){.pid = fork(), .channel = ends[0], .next = helpers};
    if (helper->pid == 0) {
        for (; helper; helper = helper->next)
            close(helper->channel);
        exit(work(context, ends[1]));
    }
    int error = errno;
    close(ends[1]);
    if (helper->pid < 0)
        close(ends[0]);
    else
        helpers = helper;
    errno = error;
    return helper->pid > 0;
}

bool rw_helper_join(struct rw_helper *helper, bool kill_first)
{
    if (helper->pid > 0 && kill_first)
        kill(helper->pid, SIGKILL);
    close(helper->channel);
    if (helper->pid > 0)
        waitpid(helper->pid, &helper->status, 0);
    helpers = helper->next;
    return helper->status == 0;
}

/* Collects the children that have ended. Returns `job` if it was among them, else 0 while there
 * are others, and -1 when there are none. */
static pid_t reap(pid_t job, int *status)
{
    pid_t pid;
    while ((pid = waitpid(-1, status, WNOHANG)) > 0 && pid != job) {
        for (struct rw_helper *helper = helpers; helper; helper = helper->next) {
            if (helper->pid == pid) {
                helper->pid = 0;
                helper->status = *status;
            }
        }
    }
    return pid;
}

/* A terminal or a scheduler signals the job as well as us, and a second Ctrl-C makes mpirun
 * abandon its ranks. Nothing in a signal says whether it went to the group, so this process stands
 * in the group and tells whether it got the signal too. */
static int witness(const void *context, int channel)
{
    /* `pkill rankwatch`, with or without -f, must not hit it. The job's words end the command line.
     */
    char *const *last = context;
    while (last[1])
        last++;
    size_t length = *last + strlen(*last) - program_invocation_name;
    strncpy(program_invocation_name, "rw-witness", length);
    prctl(PR_SET_NAME, "rw-witness");
    for (int number; recv(channel, &number, sizeof(number), 0) == sizeof(number);) {
        sigset_t one;
        sigemptyset(&one);
        sigaddset(&one, number);
        bool got = sigtimedwait(&one, NULL, &(struct timespec){.tv_nsec = GROUP_SIGNAL_NS}) > 0;
        send(channel, &got, sizeof(got), MSG_NOSIGNAL);
    }
    return 0;
}

static bool went_to_group(const struct rw_helper *helper, int number)
{
    bool got = false;
    return helper->pid > 0 && send(helper->channel, &number, sizeof(number), MSG_NOSIGNAL) > 0 &&
           recv(helper->channel, &got, sizeof(got), 0) > 0 && got;
}

static void end_job(const pid_t *spared, size_t count)
{
    int64_t began_ns = rw_monotonic_ns();
    for (size_t left = rw_signal_descendants(SIGTERM, spared, count);
         left && rw_monotonic_ns() - began_ns < GRACE_NS + KILLING_NS;) {
        nanosleep(&(struct timespec){.tv_nsec = GLANCE_NS}, NULL);
        int status;
        reap(0, &status);
        left = rw_signal_descendants(rw_monotonic_ns() - began_ns > GRACE_NS ? SIGKILL : 0, spared,
                                     count);
    }
}

static bool told_to_abort(const struct rw_helper *coordinator)
{
    return recv(coordinator->channel, &(char){0}, 1, MSG_DONTWAIT | MSG_PEEK) == 1;
}

static void tell_of_stop(const struct rw_helper *coordinator, int number)
{
    if (number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM)
        send(coordinator->channel, &(int){-number}, sizeof(int), MSG_NOSIGNAL | MSG_DONTWAIT);
}

int rw_supervise(const char *mode, char **program, const struct rw_helper *coordinator,
                 bool may_abort)
{
    sigset_t waited, inherited;
    sigemptyset(&waited);
    sigaddset(&waited, SIGCHLD);
    for (size_t i = 0; i < RW_COUNT_OF(passed_on); i++)
        sigaddset(&waited, passed_on[i]);
    sigprocmask(SIG_BLOCK, &waited, &inherited);
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL);

    /* Agents are orphans, and a container's first process may never collect them. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    pid_t job = fork();
    if (job == 0) {
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &inherited, NULL);
        rw_become(mode, program);
    }
    signal(SIGPIPE, SIG_IGN); /* a closed stderr must not change the status */
    if (job < 0) {
        rw_say("cannot start %s: %s", program[0], strerror(errno));
        return W_EXITCODE(126, 0);
    }

    struct rw_helper bystander = {.pid = -1};
    bool witnessed = rw_helper_start(&bystander, witness, program);
    int status = 0;
    while (reap(job, &status) == 0 && !(may_abort && told_to_abort(coordinator))) {
        int number = sigtimedwait(&waited, NULL,
                                  may_abort ? &(struct timespec){.tv_nsec = GLANCE_NS} : NULL);
        tell_of_stop(coordinator, number);
        if (number > 0 && number != SIGCHLD &&
            (!went_to_group(&bystander, number) || getpgid(job) != getpgrp()))
            kill(job, number);
    }
    if (may_abort && told_to_abort(coordinator)) {
        end_job((pid_t[]){coordinator->pid, bystander.pid}, 2);
        status = W_EXITCODE(RW_EXIT_HANG, 0);
    }
    if (witnessed)
        rw_helper_join(&bystander, true);
    return status;
}

bool rw_asked_to_stop(void)
{
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    return sigtimedwait(&stops, NULL, &(struct timespec){0, 0}) > 0;
}

int rw_exit_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

int rw_end_like_job(int wait_status)
{
    int64_t deadline_ns = rw_monotonic_ns() + ORPHAN_WAIT_NS;
    for (int status; reap(0, &status) == 0 && rw_monotonic_ns() < deadline_ns;)
        nanosleep(&(struct timespec){.tv_nsec = RW_MS}, NULL);
    if (WIFSIGNALED(wait_status)) {
        sigset_t one;
        sigemptyset(&one);
        sigaddset(&one, WTERMSIG(wait_status));
        prctl(PR_SET_DUMPABLE, 0); /* the job's core file is the one that matters */
        signal(WTERMSIG(wait_status), SIG_DFL);
        sigprocmask(SIG_UNBLOCK, &one, NULL);
        raise(WTERMSIG(wait_status));
    }
    return rw_exit_status(wait_status);
}
