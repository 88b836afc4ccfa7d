#include "launch.h"

#include "environment.h"
#include "options.h"
#include "prefix.h"
#include "say.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Open MPI puts the words of this setting before every rank on every host, and stops the whole
 * launch if a host cannot run them. So they name only /bin/sh, with a script that uses the install
 * if it is there.
 *
 * Open MPI splits the setting at spaces, so the script has tabs. It also passes the setting through
 * each host's login shell, inside double quotes, so the script can have no $ and cannot say "$@".
 * It reads a script that can: the install's, or else one from a variable, through a pipe. On that
 * path the shell stays as the rank's parent, and must outlive the signals that mpirun passes on. */
#define HOOK_FORMAT                                                                                \
    "/bin/sh -c test\t-r\t%s&&.\t%s;trap\t:\tINT\tTERM\tUSR1\tUSR2\tALRM\tABRT;"                   \
    "{\tprintenv\t" UNWATCHED_VARIABLE "|.\t/dev/stdin;}\t9<&0 rankwatch%s%s"

#define UNWATCHED_VARIABLE RW_ENV_FORWARDED "RANKWATCH_UNWATCHED"

/* Finds the program where mpirun would have. */
#define UNWATCHED_SCRIPT                                                                           \
    "rankwatch_program=$(PATH=${OMPI_exec_path:+$OMPI_exec_path:}$PATH:. command -v -- \"$1\") "   \
    "|| rankwatch_program=$1; shift; exec \"$rankwatch_program\" \"$@\" <&9 9<&-"

const char *rw_install_prefix(void)
{
    static char *prefix;
    if (!prefix)
        prefix = rw_prefix(1);
    return prefix ? prefix : "";
}

bool rw_install_prefix_usable(void)
{
    for (const char *letter = rw_install_prefix(); *letter; letter++)
        if (isascii(*letter) && !isalnum((unsigned char)*letter) && !strchr("/._+-@%=~", *letter))
            return false;
    return true;
}

static int why_not_executable(const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0 || access(path, X_OK) < 0)
        return errno;
    return S_ISDIR(status.st_mode) ? EISDIR : 0;
}

char *rw_find_program(const char *name)
{
    if (strchr(name, '/') || !*name) {
        errno = why_not_executable(name);
        return errno ? NULL : rw_strdup(name);
    }
    int error = ENOENT;
    const char *folders = getenv("PATH");
    for (folders = folders ? folders : "/bin:/usr/bin";; folders++) {
        int length = (int)strcspn(folders, ":");
        char *path = rw_format("%.*s%s/%s", length, folders, length ? "" : ".", name);
        int reason = why_not_executable(path);
        if (reason == 0)
            return path;
        if (reason == EACCES && access(path, F_OK) == 0)
            error = EACCES;
        free(path);
        folders += length;
        if (!*folders)
            break;
    }
    errno = error;
    return NULL;
}

static int complain(const char *name, int error)
{
    rw_say("cannot run %s: %s", name,
           error == ENOENT && !strchr(name, '/') ? "not found in PATH" : strerror(error));
    return error == ENOENT ? 127 : 126;
}

int rw_check_program(const char *name)
{
    char *path = rw_find_program(name);
    if (!path)
        return complain(name, errno);
    free(path);
    return 0;
}

char *rw_join_command(char **words)
{
    char *command = rw_strdup(words[0]);
    for (size_t i = 1; words[i] && strlen(command) < 2000; i++) {
        const char *quote = !*words[i] || strpbrk(words[i], " \t\n") ? "'" : "";
        char *longer = rw_format("%s %s%.1000s%s", command, quote, words[i], quote);
        free(command);
        command = longer;
    }
    return command;
}

void rw_export(const char *name, const char *value)
{
    char *forwarded = rw_format(RW_ENV_FORWARDED "%s", name);
    char *copy = rw_strdup(value); /* which may be this variable's old text */
    setenv(forwarded, copy, 1);
    setenv(name, copy, 1);
    free(copy);
    free(forwarded);
}

static void export_number(const char *name, uint64_t value)
{
    char text[24];
    snprintf(text, sizeof(text), "%" PRIu64, value);
    if (value)
        rw_export(name, text);
}

void rw_export_capture_options(const struct rw_options *options)
{
    export_number(RW_ENV_RING_EVENTS, options->ring_events);
    export_number(RW_ENV_SAMPLE_EVERY, options->sample_every);
    export_number(RW_ENV_HISTORY, options->history);
    export_number(RW_ENV_NO_PYTORCH, options->no_pytorch);
    if (options->tensors)
        rw_export(RW_ENV_TENSORS, options->tensors);
    if (options->no_gpu)
        rw_export(RW_ENV_NO_GPU, options->no_gpu);
}

void rw_hook_open_mpi(void)
{
    static const char *const settings[] = {
        "OMPI_MCA_orte_fork_agent",      /* Open MPI 4 */
        "PRTE_MCA_odls_base_exec_agent", /* Open MPI 5 */
    };
    if (!rw_install_prefix_usable())
        return;
    char *wrapper = rw_format("%s/" RW_PATH_WRAPPER, rw_install_prefix());
    char *script = rw_format("%s/" RW_PATH_RANK_SCRIPT, rw_install_prefix());
    setenv(RW_ENV_FORWARDED "RANKWATCH_WRAPPER", wrapper, 1);
    setenv(UNWATCHED_VARIABLE, UNWATCHED_SCRIPT, 1);
    for (size_t i = 0; i < RW_COUNT_OF(settings); i++) {
        const char *own = getenv(settings[i]); /* the user's goes after ours */
        if (own && strstr(own, UNWATCHED_VARIABLE))
            continue;
        char *hook = rw_format(HOOK_FORMAT, script, script, own && *own ? " " : "", own ? own : "");
        setenv(settings[i], hook, 1);
        free(hook);
    }
    free(script);
    free(wrapper);
}

_Noreturn void rw_become(const char *mode, char **program)
{
    if (mode) {
        size_t count = 1;
        while (program[count])
            count++;
        char **words = rw_calloc(count + 3, sizeof(*words));
        words[0] = rw_format("%s/" RW_PATH_WRAPPER, rw_install_prefix());
        words[1] = rw_strdup(mode);
        memcpy(words + 2, program, count * sizeof(*words));
        execv(words[0], words);
        rw_say("warning: cannot run %s (%s); the job runs as usual, unwatched", words[0],
               strerror(errno));
    }
    execvp(program[0], program);
    _exit(complain(program[0], errno));
}
