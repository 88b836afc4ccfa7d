/* rankwatch-wrap: makes sure that the host has an agent, sets up capture, and becomes the program.
 *
 *     rankwatch-wrap --quiet PROGRAM...       the coordinator's side tells the user of any trouble
 *     rankwatch-wrap --tell PROGRAM...        says so if a GPU source's place is taken
 *     rankwatch-wrap --warn PROGRAM...        also says so if the program will not be watched
 *     rankwatch-wrap --rank LOST PROGRAM...   from rank.sh, for a rank of Open MPI
 *     rankwatch-wrap --lost-variables PID     prints LOST
 *     rankwatch-wrap --gpu-sources            prints which of them a program would get
 *
 * It needs libc alone, so that a host that lacks the agent's libraries still runs its ranks. It
 * does not stay as a parent, so the job's process ids, signals and status are its own. */
#include "agent_start.h"
#include "environment.h"
#include "gpu_sources.h"
#include "prefix.h"
#include "variables.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void watch(const char *prefix, bool warn, bool tell)
{
    const char *coordinator = getenv(RW_ENV_COORDINATOR);
    if (!prefix || !coordinator)
        return;
    char name[RW_AGENT_NAME_BYTES];
    int result = rw_agent_hold(prefix, warn, name);
    if (warn && result == -ETIMEDOUT)
        fprintf(stderr,
                "rankwatch: warning: the coordinator at %s does not answer, or refuses the key; "
                "the job runs as usual, unwatched until it does\n",
                coordinator);
    else if (warn && result < 0)
        fprintf(stderr, "rankwatch: warning: the agent does not start (see `rankwatch doctor`); "
                        "the job runs as usual, unwatched\n");
    if (result < 0 && result != -ETIMEDOUT)
        return;
    setenv(RW_ENV_AGENT, name, 1);
    rw_gpu_sources_enable(prefix, name, warn || tell);

    char source[PATH_MAX];
    snprintf(source, sizeof(source), "%s/" RW_PATH_PYTHON, prefix);
    setenv("RANKWATCH_PYTHON_FOLDER", source, 1); /* for a copy of the package from pip */
    if (!strchr(source, ':') && access(source, R_OK) == 0)
        rw_prepend_variable("PYTHONPATH", source);

    /* The loader splits LD_PRELOAD at these characters. */
    snprintf(source, sizeof(source), "%s/" RW_PATH_MPI_SOURCE, prefix);
    if (strpbrk(source, " :") || access(source, R_OK) < 0)
        return;
    rw_prepend_variable("LD_PRELOAD", source);
    /* Without this, a job built with AddressSanitizer refuses to start behind any preload. */
    rw_prepend_variable("ASAN_OPTIONS", "verify_asan_link_order=0");
}

static void try_folders(const char *folders, char **program)
{
    while (folders && *folders) {
        char path[PATH_MAX];
        int length = (int)strcspn(folders, ":");
        snprintf(path, sizeof(path), "%.*s/%s", length, folders, program[0]);
        if (length)
            execv(path, program);
        folders += length + (folders[length] == ':');
    }
}

/* Looks for a bare name where mpirun does: its --path, PATH, then the working folder. */
static void try_as_mpirun(char **program)
{
    if (strchr(program[0], '/'))
        return;
    try_folders(getenv("OMPI_exec_path"), program);
    try_folders(getenv("PATH"), program);
    try_folders(".", program);
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--gpu-sources") == 0) {
        char *prefix = rw_prefix(2);
        rw_gpu_sources_print(prefix ? prefix : "");
        free(prefix);
        return 0;
    }
    const char *mode = argc > 2 ? argv[1] : "";
    if (strcmp(mode, "--lost-variables") == 0) {
        rw_print_lost_variables(argv[2]);
        return 0;
    }
    bool rank = strcmp(mode, "--rank") == 0 && argc > 3, warn = strcmp(mode, "--warn") == 0;
    bool tell = strcmp(mode, "--tell") == 0;
    if (!rank && !warn && !tell && strcmp(mode, "--quiet") != 0) {
        fputs("rankwatch-wrap: `rankwatch run` and `rankwatch exec` start this program\n", stderr);
        return 2;
    }
    char **program = argv + (rank ? 3 : 2);
    if (rank) {
        rw_restore_variables(argv[2]);
        rw_adopt_forwarded_variables();
    }
    char *prefix = rw_prefix(2);
    watch(prefix, warn, tell);
    free(prefix);

    if (rank)
        try_as_mpirun(program);
    execvp(program[0], program);
    int error = errno;
    fprintf(stderr, "rankwatch: cannot run %s: %s\n", program[0], strerror(error));
    return error == ENOENT ? 127 : 126;
}
