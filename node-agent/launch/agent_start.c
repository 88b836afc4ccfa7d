#include "agent_start.h"

#include "base.h"
#include "environment.h"
#include "handshake.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#define ANSWER_MS 1000

/* An agent that is just ending hangs up, and a second try starts a new one. */
#define TRIES 3

/* One agent for each user, job, coordinator, host name and clock, and `step` if there is one. */
static void format_name(char name[RW_AGENT_NAME_BYTES], const char *step)
{
    struct utsname system = {.nodename = ""};
    uname(&system);
    char clock[64] = "";
    if (readlink("/proc/self/ns/time", clock, sizeof(clock) - 1) < 0)
        clock[0] = '\0';
    /* Anyone can read the name, so it takes only the key's public start. */
    const char *key = getenv(RW_ENV_KEY);
    char public_key[17];
    snprintf(public_key, sizeof(public_key), "%s", key ? key : "");
    const char *parts[] = {public_key,
                           getenv(RW_ENV_JOB),
                           getenv(RW_ENV_COORDINATOR),
                           rw_host_name(system.nodename),
                           clock,
                           getenv(RW_ENV_JOB_TAG)};
    uint64_t hash = 0;
    for (size_t i = 0; i < RW_COUNT_OF(parts); i++)
        hash = rw_mix_text(rw_mix(hash, i), parts[i]);
    if (step)
        hash = rw_mix_text(rw_mix_text(hash, getenv("SLURM_JOB_ID")), step);
    snprintf(name, RW_AGENT_NAME_BYTES, "rankwatch-agent-%u-%016" PRIx64, geteuid(), hash);
}

/* When a step ends, Slurm kills the agent that it started, so steps cannot share theirs. They can
 * share that of a launcher on this host, which outlives them. */
static void agent_name(char name[RW_AGENT_NAME_BYTES])
{
    const char *launchers = getenv(RW_ENV_AGENT);
    format_name(name, NULL);
    if (!launchers || strcmp(launchers, name) != 0)
        format_name(name, getenv("SLURM_STEP_ID"));
}

static void close_from(int first)
{
#ifdef SYS_close_range
    if (syscall(SYS_close_range, first, ~0U, 0) == 0)
        return;
#endif
    for (int fd = (int)rw_min(sysconf(_SC_OPEN_MAX), 1 << 16); fd >= first; fd--)
        close(fd);
}

static bool is_inherited(const char *entry)
{
    static const char *const names[] = {
        RW_ENV_COORDINATOR "=", RW_ENV_KEY "=",    RW_ENV_JOB "=",
        RW_ENV_JOB_TAG "=",     RW_ENV_NO_GPU "=", RW_ENV_HOST "=",
        "LD_LIBRARY_PATH=",     "ASAN_OPTIONS=",   "UBSAN_OPTIONS="};
    for (size_t i = 0; i < RW_COUNT_OF(names); i++)
        if (strncmp(entry, names[i], strlen(names[i])) == 0)
            return true;
    return false;
}

/* Leaves behind all that ties a process to the rank: an inherited stdout would hold mpirun, and
 * the rank's core would make a straggler of it. */
_Noreturn static void become_agent(const char *prefix, int listener)
{
    setsid();
    int moved = fcntl(listener, F_DUPFD, RW_AGENT_LISTENER_FD + 1);
    int null = open("/dev/null", O_RDWR);
    if (moved < 0 || null < 0 || chdir("/") < 0)
        _exit(1);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    dup2(moved, RW_AGENT_LISTENER_FD);
    close_from(RW_AGENT_LISTENER_FD + 1);

    cpu_set_t cores;
    memset(&cores, 0xff, sizeof(cores));
    sched_setaffinity(0, sizeof(cores), &cores);

    size_t kept = 0;
    for (size_t i = 0; environ[i]; i++)
        if (is_inherited(environ[i]))
            environ[kept++] = environ[i];
    environ[kept] = NULL;
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/" RW_PATH_AGENT, prefix);
    execl(path, path, (char *)NULL);
    _exit(1);
}

/* Forks twice, so that the job never finds a child that is not its own. */
static void start_agent(const char *prefix, int listener)
{
    pid_t child = fork();
    if (child == 0) {
        if (fork() == 0)
            become_agent(prefix, listener);
        _exit(0);
    }
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
        ;
}

static int hold_once(const char *prefix, const char *name, bool await_link)
{
    /* Whoever binds the name starts the agent. The request is queued first, so that the agent
     * cannot find itself unheld. */
    int listener = rw_handshake_listen(name);
    int socket = rw_handshake_connect(name);
    struct rw_request request = {.type = await_link ? RW_REQUEST_LINKED : RW_REQUEST_HOLD};
    int result = socket < 0 ? socket : rw_handshake_send(socket, &request, -1);
    if (listener >= 0) {
        if (result == 0)
            start_agent(prefix, listener);
        close(listener);
    }
    if (result == 0) {
        char answer;
        if (poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, ANSWER_MS) <= 0)
            result = -ETIMEDOUT;
        else if (read(socket, &answer, 1) != 1)
            result = -ECONNRESET;
    }
    if (socket >= 0)
        close(socket);
    return result;
}

int rw_agent_hold(const char *prefix, bool await_link, char name[RW_AGENT_NAME_BYTES])
{
    agent_name(name);
    int result = hold_once(prefix, name, await_link);
    for (int tries = 1; tries < TRIES && result < 0 && result != -ETIMEDOUT; tries++) {
        poll(NULL, 0, 10 * tries);
        result = hold_once(prefix, name, await_link);
    }
    return result;
}
