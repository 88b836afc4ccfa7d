#include "sweep_launcher.h"

#include "environment.h"
#include "launch.h"
#include "say.h"
#include "supervise.h"
#include "teardown.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* These launchers stop all hosts when one lacks the program or its rank dies, so a shell stands
 * between. They keep its script in one piece, which ssh and its like would not. */
#define GUARD                                                                                      \
    "\"$0\" \"$@\" || { status=$?; echo \"" RW_PROBE_MARK "${" RW_ENV_HOST                         \
    ":-$(uname -n)} ended with status $status\"; }"
static const char *const guarded[] = {"mpirun", "mpiexec", "orterun", "prterun", "srun"};

/* Open MPI's daemons call the roll only through logins that stay open, and it allows few of those.
 */
#define MOST_CALLED_HOSTS 60

#define MAX_HOST_FILE_BYTES (4 << 20)
#define MAX_LINES_SHOWN 200
#define MOST_READS 256
#define KILLING_NS (200 * RW_MS)

static bool is_one_of(const char *word, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(word, names[i]) == 0)
            return true;
    return false;
}

/* The first word of each line. A pipe is left for the launcher to read. */
static void copy_host_file(const char *path, FILE *out)
{
    struct stat status;
    FILE *file =
        stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size <= MAX_HOST_FILE_BYTES
            ? fopen(path, "re")
            : NULL;
    char *line = NULL;
    for (size_t room = 0; file && getline(&line, &room, file) > 0;) {
        const char *name = line + strspn(line, " \t");
        int length = (int)strcspn(name, " \t\r\n#");
        if (length)
            fprintf(out, "%.*s,", length, name);
    }
    free(line);
    if (file)
        fclose(file);
}

char *rw_launcher_hosts(char **words)
{
    static const char *const lists[] = {"--host", "-host", "-H", "-hosts", "--nodelist", "-w"};
    static const char *const files[] = {"--hostfile", "-hostfile", "--machinefile", "-machinefile"};
    char *hosts = NULL;
    size_t length = 0;
    /* A list picks from a file. */
    for (int from_files = 0; from_files < 2 && !length; from_files++) {
        free(hosts);
        FILE *out = open_memstream(&hosts, &length);
        for (size_t i = 1; out && words[i]; i++) {
            char flag[16];
            size_t flag_length = strcspn(words[i], "=");
            snprintf(flag, sizeof(flag), "%.*s", (int)flag_length, words[i]);
            const char *value = words[i][flag_length] ? words[i] + flag_length + 1 : words[i + 1];
            if (value && !from_files && is_one_of(flag, lists, RW_COUNT_OF(lists)))
                fprintf(out, "%s,", value);
            else if (value && from_files && is_one_of(flag, files, RW_COUNT_OF(files)))
                copy_host_file(value, out);
        }
        if (!out)
            return NULL;
        fclose(out);
    }
    if (length)
        return hosts;
    free(hosts);
    return NULL;
}

static bool needs_guard(char **words)
{
    for (; *words; words++) {
        char name[16];
        const char *base = basename(*words);
        snprintf(name, sizeof(name), "%.*s", (int)strcspn(base, "."), base);
        if (is_one_of(name, guarded, RW_COUNT_OF(guarded)))
            return true;
    }
    return false;
}

static void set_variables(const char *hosts, const struct rw_key *key)
{
    /* They would tell a probe of the job that this command runs in. */
    static const char *const inherited[] = {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "RANK",
                                            "SLURM_PROCID", RW_ENV_HOST};
    for (size_t i = 0; i < RW_COUNT_OF(inherited); i++)
        unsetenv(inherited[i]);
    char text[RW_KEY_TEXT_BYTES];
    rw_key_format(key, text);
    rw_export(RW_ENV_KEY, text);
    setenv("OMPI_MCA_orte_abort_on_non_zero_status", "0", 0);
    setenv("SLURM_KILL_BAD_EXIT", "0", 0);
    size_t count = 0;
    for (const char *at = hosts; at && *at; at++)
        count += *at == ',';
    if (count > 1 && count <= MOST_CALLED_HOSTS)
        setenv("OMPI_MCA_orte_debug_daemons", "1", 0);
}

bool rw_launcher_start(struct rw_sweep_launcher *launcher, char **words, const char *hosts,
                       const char *addresses, const struct rw_key *key, const sigset_t *mask)
{
    char *probe = rw_format("%s/" RW_PATH_PROBE, rw_install_prefix());
    RW_VECTOR(const char *) all = {0};
    for (char **word = words; *word; word++)
        RW_PUSH(all, *word);
    const char *tail[] = {
        "/bin/sh", "-c", GUARD, probe, addresses, key->secure ? NULL : "--insecure", NULL};
    for (size_t i = needs_guard(words) ? 0 : 3; i < RW_COUNT_OF(tail); i++)
        RW_PUSH(all, tail[i]);
    set_variables(hosts, key);

    /* What the launcher leaves behind is then ours to end. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    signal(SIGCHLD, SIG_DFL);
    int ends[2] = {-1, -1};
    *launcher = (struct rw_sweep_launcher){.pid = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork()};
    if (launcher->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        sigprocmask(SIG_SETMASK, mask, NULL);
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        dup2(ends[1], STDOUT_FILENO);
        dup2(ends[1], STDERR_FILENO);
        rw_become(NULL, (char **)all.items);
    }
    if (launcher->pid < 0)
        rw_say("cannot start %s: %s", words[0], strerror(errno));
    close(ends[1]);
    launcher->output = ends[0];
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    free(all.items);
    free(probe);
    return launcher->pid > 0;
}

static void end_line(struct rw_sweep_launcher *launcher, struct rw_sweep *sweep)
{
    launcher->line[launcher->used] = '\0';
    if (launcher->used && !rw_sweep_overhear(sweep, launcher->line) &&
        launcher->lines_shown++ < MAX_LINES_SHOWN)
        rw_say("launcher: %s", launcher->line);
    launcher->used = 0;
}

static void read_output(struct rw_sweep_launcher *launcher, struct rw_sweep *sweep)
{
    char data[4096];
    for (int reads = 0; launcher->output >= 0 && reads < MOST_READS; reads++) {
        ssize_t size = read(launcher->output, data, sizeof(data));
        if (size < 0)
            return;
        for (ssize_t i = 0; i < size; i++) {
            if (data[i] == '\n')
                end_line(launcher, sweep);
            else if (launcher->used < sizeof(launcher->line) - 1 && data[i] != '\r')
                launcher->line[launcher->used++] = (char)(data[i] == '\t' ? ' ' : data[i]);
        }
        if (size == 0) {
            end_line(launcher, sweep);
            close(launcher->output);
            launcher->output = -1;
        }
    }
}

void rw_launcher_watch(struct rw_sweep_launcher *launcher, struct rw_sweep *sweep)
{
    int status;
    bool ended = launcher->pid > 0 && waitpid(launcher->pid, &status, WNOHANG) > 0;
    read_output(launcher, sweep);
    if (ended) {
        launcher->pid = 0;
        rw_sweep_launcher_ended(sweep, rw_exit_status(status), rw_monotonic_ns());
    }
}

static bool has_children(void)
{
    pid_t pid;
    while ((pid = waitpid(-1, NULL, WNOHANG)) > 0)
        continue;
    return pid == 0;
}

void rw_launcher_stop(struct rw_sweep_launcher *launcher, int64_t deadline_ns)
{
    if (has_children())
        rw_signal_descendants(SIGTERM, NULL, 0);
    while (has_children() && rw_monotonic_ns() < deadline_ns) {
        if (rw_monotonic_ns() > deadline_ns - KILLING_NS)
            rw_signal_descendants(SIGKILL, NULL, 0);
        nanosleep(&(struct timespec){.tv_nsec = 10 * RW_MS}, NULL);
    }
    if (launcher->output >= 0)
        close(launcher->output);
}
