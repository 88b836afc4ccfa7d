#include "job_tag.h"

#include "base.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

/* Slurm gives the batch script and interactive shells numbers from here on. */
#define FIRST_SPECIAL_STEP 0xfffffff0UL

#define KEY(...)                                                                                   \
    key_of((const char *[]){__VA_ARGS__}, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *))

/* What one scheduler or launcher says. */
struct claim {
    const char *source; /* NULL if it is not there */
    char name[RW_MAX_TEXT_BYTES + 1];
    uint64_t family;
    uint64_t launch;
    uint64_t launcher;
    bool several; /* it has started several processes, so it is the job's own launcher */
};

static uint64_t key_of(const char *const *parts, size_t count)
{
    uint64_t key = 0;
    for (size_t i = 0; i < count; i++)
        key = rw_mix_text(rw_mix(key, UCHAR_MAX + 1), parts[i]);
    return key;
}

/* NULL for one that is empty too. */
static const char *get(char *const *variables, const char *name)
{
    size_t length = strlen(name);
    for (; *variables; variables++)
        if (strncmp(*variables, name, length) == 0 && (*variables)[length] == '=')
            return (*variables)[length + 1] ? *variables + length + 1 : NULL;
    return NULL;
}

static uint32_t number(char *const *variables, const char *name)
{
    const char *text = get(variables, name);
    return text ? (uint32_t)strtoul(text, NULL, 10) : 0;
}

static RW_PRINTF(3, 4) void declare(struct claim *claim, const char *source, const char *format,
                                    ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(claim->name, sizeof(claim->name), format, arguments);
    va_end(arguments);
    claim->source = source;
}

static struct claim ask_slurm(char *const *variables)
{
    struct claim claim = {0};
    const char *job = get(variables, "SLURM_JOB_ID"), *step = get(variables, "SLURM_STEP_ID");
    if (!job)
        return claim;
    /* Under mpirun the step is that of its daemons, and its own host is in none. */
    if (number(variables, "SLURM_STEP_ID") >= FIRST_SPECIAL_STEP ||
        get(variables, "OMPI_COMM_WORLD_SIZE"))
        step = NULL;
    declare(&claim, "slurm", "slurm-%s%s%s", job, step ? "." : "", step ? step : "");
    /* A requeued job's steps can have new numbers. */
    claim.family =
        KEY("slurm", get(variables, "SLURM_CLUSTER_NAME"), get(variables, "SLURM_JOB_UID"), job);
    claim.launch = rw_mix(claim.family, KEY(step, get(variables, "SLURM_RESTART_COUNT")));
    claim.several = step && number(variables, "SLURM_STEP_NUM_TASKS") > 1;
    return claim;
}

/* A pod's first search domain is NAMESPACE.svc.CLUSTER. */
static void find_namespace(char *const *variables, char space[RW_MAX_TEXT_BYTES + 1])
{
    const char *given = get(variables, "POD_NAMESPACE");
    snprintf(space, RW_MAX_TEXT_BYTES + 1, "%s", given ? given : "");
    FILE *file = !given && get(variables, "KUBERNETES_SERVICE_HOST")
                     ? fopen("/etc/resolv.conf", "re")
                     : NULL;
    if (!file)
        return;
    for (char line[1024]; !*space && fgets(line, sizeof(line), file);)
        if (!strstr(line, ".svc.") || sscanf(line, "search %255[^. ]", space) != 1)
            *space = '\0';
    fclose(file);
}

/* How much of a pod's name is its job's, or 0 if the name does not tell. */
static size_t job_of_pod(const char *pod, bool indexed)
{
    static const char *const roles[] = {"-worker", "-master", "-chief", "-launcher", "-node-0"};
    size_t length = strlen(pod), stem = length;
    while (stem && isdigit((unsigned char)pod[stem - 1]))
        stem--;
    bool numbered = stem > 1 && stem < length && pod[stem - 1] == '-';
    stem = numbered ? stem - 1 : length;
    for (size_t i = 0; i < RW_COUNT_OF(roles); i++) {
        size_t role = strlen(roles[i]);
        if (stem > role && strncmp(pod + stem - role, roles[i], role) == 0)
            return stem - role;
    }
    return numbered && indexed ? stem : 0;
}

static struct claim ask_kubernetes(char *const *variables, const char *host, const char *space)
{
    struct claim claim = {0};
    const char *cluster = get(variables, "KUBERNETES_SERVICE_HOST");
    const char *uid = get(variables, "JOB_UID"), *name = get(variables, "JOB_NAME");
    const char *pod = get(variables, "HOSTNAME") ? get(variables, "HOSTNAME") : host;
    name = name ? name : uid;
    size_t length =
        name ? strlen(name) : job_of_pod(pod, get(variables, "JOB_COMPLETION_INDEX") != NULL);
    if (!cluster || !length)
        return claim;
    declare(&claim, "kubernetes", "%s%s%.*s", space, *space ? "." : "", (int)length,
            name ? name : pod);
    claim.family = claim.launch = KEY("kubernetes", cluster, claim.name, uid);
    claim.launcher = uid ? KEY("uid", uid) : 0;
    claim.several = true;
    return claim;
}

/* Open MPI 4 has only 16 bits for an mpirun's namespace, but draws a key for each launch. */
static struct claim ask_pmix(char *const *variables)
{
    struct claim claim = {0};
    const char *space = get(variables, "PMIX_NAMESPACE");
    space = space ? space : get(variables, "OMPI_MCA_ess_base_jobid");
    if (!space)
        return claim;
    declare(&claim, "pmix", "pmix-%s", space);
    claim.family = claim.launch =
        KEY("pmix", space, get(variables, "OMPI_MCA_orte_precondition_transports"));
    claim.several = get(variables, "OMPI_COMM_WORLD_SIZE") != NULL;
    return claim;
}

static bool is_loopback(const char *address)
{
    return address && (strcmp(address, "localhost") == 0 || strcmp(address, "::1") == 0 ||
                       strncmp(address, "127.", strlen("127.")) == 0);
}

/* Each torchrun makes a folder with a random name, and in it one for each attempt. */
static uint64_t key_of_torchrun(char *const *variables, const char *host)
{
    const char *file = get(variables, "TORCHELASTIC_ERROR_FILE");
    const char *attempt = file ? strstr(file, "/attempt_") : NULL;
    if (!attempt)
        return 0;
    char folder[PATH_MAX];
    snprintf(folder, sizeof(folder), "%.*s", (int)(attempt - file), file);
    return KEY("torchrun", host, folder);
}

static bool is_torch_rank(char *const *variables)
{
    return get(variables, "TORCHELASTIC_RUN_ID") ||
           (get(variables, "MASTER_ADDR") && get(variables, "RANK"));
}

/* Run ids are often "none" or copied from a tutorial, but no two jobs have one master at once. */
static struct claim ask_torchrun(char *const *variables, const char *host, const char *space)
{
    struct claim claim = {0};
    const char *id = get(variables, "TORCHELASTIC_RUN_ID");
    const char *master = get(variables, "MASTER_ADDR"), *port = get(variables, "MASTER_PORT");
    if (!is_torch_rank(variables))
        return claim;
    bool named = id && strcmp(id, "none") != 0;
    const char *where = is_loopback(master) ? host : master;
    if (named)
        declare(&claim, "torchrun", "torchrun-%s", id);
    else
        declare(&claim, "torchrun", "torchrun-%s%s%s", where ? where : host, port ? "-" : "",
                port ? port : "");
    claim.family = KEY("torchrun", space, id, named ? NULL : where);
    claim.launch = rw_mix(claim.family, KEY(where, port));
    claim.launcher = key_of_torchrun(variables, host);
    claim.several = number(variables, "WORLD_SIZE") > number(variables, "LOCAL_WORLD_SIZE");
    if (!claim.several) /* containers can have one host name */
        claim.launch = rw_mix(claim.launch, claim.launcher);
    return claim;
}

static uint64_t draw_key(void)
{
    uint64_t key;
    if (getrandom(&key, sizeof(key), 0) != sizeof(key))
        key = rw_clock_ns(CLOCK_REALTIME);
    return key;
}

/* With nothing to go by, a job is one command, or the ranks that one script has started. */
static struct claim ask_host(char *const *variables, const char *host)
{
    struct claim claim = {0};
    bool rank = get(variables, "RANK") && number(variables, "WORLD_SIZE") > 1;
    uint64_t own = rank ? 0 : draw_key();
    int pid = rank ? getppid() : getpid();
    declare(&claim, RW_SOURCE_HOST, "%s-%d", host, pid);
    claim.family = claim.launch = rw_mix(KEY("host", claim.name), own);
    return claim;
}

static struct claim ask_user(const char *name)
{
    struct claim claim = {0};
    if (name)
        declare(&claim, RW_SOURCE_NAME, "%s", name);
    claim.family = claim.launch = KEY(RW_SOURCE_NAME, name);
    return claim;
}

struct rw_job_tag rw_job_identify(char *const *variables, const char *name)
{
    char host[HOST_NAME_MAX + 1] = "", space[RW_MAX_TEXT_BYTES + 1];
    gethostname(host, sizeof(host) - 1);
    find_namespace(variables, space);
    const struct claim user = ask_user(name), slurm = ask_slurm(variables);
    const struct claim pods = ask_kubernetes(variables, host, space), pmix = ask_pmix(variables);
    const struct claim torch = ask_torchrun(variables, host, space);
    const struct claim alone = ask_host(variables, host);

    /* The outermost gives the name. It may hold many jobs, so its launcher gives the key. */
    const struct claim *owners[] = {&user, &slurm, &pods, &pmix, &torch, &alone};
    const struct claim *starters[] = {&user,
                                      pmix.several ? &pmix : &user,
                                      slurm.several ? &slurm : &user,
                                      &pods,
                                      &torch,
                                      slurm.source ? &slurm : &pmix,
                                      &alone};
    const struct claim *const *owner = owners, *const *starter = starters;
    while (!(*owner)->source)
        owner++;
    while (!(*starter)->source)
        starter++;

    struct rw_job_tag tag = {
        .family = (*owner)->family,
        .launch = (*starter)->launch,
        .launcher = *starter == &pods && pods.launcher ? pods.launcher : torch.launcher,
        .requeues = number(variables, "SLURM_RESTART_COUNT"),
        .restarts = number(variables, "TORCHELASTIC_RESTART_COUNT"),
        .allocation = number(variables, "SLURM_JOB_ID"),
        .elastic = *starter == &torch && torch.several && torch.launcher,
        .provisional = *starter == &alone || (*starter == &slurm && !slurm.several)};
    /* A name, a pod's name or a Slurm script can hold several launches at once. */
    if (user.source && !torch.source && number(variables, "OMPI_COMM_WORLD_SIZE") > 1)
        tag.launch = rw_mix(tag.launch, pmix.launch);
    else if (*starter != &alone && !pmix.source && !slurm.several && !torch.source &&
             !get(variables, "RANK") && !get(variables, "PMI_RANK"))
        tag.own = draw_key();
    snprintf(tag.name, sizeof(tag.name), "%s", (*owner)->name);
    snprintf(tag.source, sizeof(tag.source), "%s", (*owner)->source);
    return tag;
}

bool rw_job_tag_is_stale(const struct rw_job_tag *tag, char *const *variables)
{
    uint32_t own = number(variables, "SLURM_JOB_ID");
    /* The parts of a heterogeneous job have ids of their own. */
    return tag->allocation && own && own != tag->allocation && !get(variables, "SLURM_HET_SIZE");
}

bool rw_job_tag_is_open(const struct rw_job_tag *tag)
{
    return tag->provisional || tag->own || strcmp(tag->source, RW_SOURCE_NAME) == 0;
}

/* The hosts of one torchrun job can each have an `exec`, an mpirun or a Slurm job of their own. */
static void narrow(struct rw_job_tag *tag, char *const *variables)
{
    bool mpirun = get(variables, "OMPI_COMM_WORLD_SIZE") != NULL;
    struct claim slurm = ask_slurm(variables);
    if (is_torch_rank(variables) || (!mpirun && !slurm.several))
        return;
    if (tag->own) /* the launcher has handed the tag to all of its hosts */
        tag->launch = tag->own;
    else if (!mpirun && strcmp(tag->source, RW_SOURCE_NAME) == 0 &&
             !get(variables, "SLURM_HET_SIZE"))
        tag->launch = rw_mix(tag->family, slurm.launch);
}

void rw_job_refine(struct rw_job_tag *tag, char *const *variables)
{
    if (!tag->provisional || get(variables, "OMPI_COMM_WORLD_SIZE")) {
        narrow(tag, variables);
        return;
    }
    struct rw_job_tag own = rw_job_identify(variables, NULL);
    if (!own.provisional) {
        *tag = own;
        tag->provisional = true; /* each restart has its own keys */
    }
}

void rw_job_tag_format(const struct rw_job_tag *tag, char text[RW_TAG_TEXT_BYTES])
{
    snprintf(text, RW_TAG_TEXT_BYTES,
             "%s,%" PRIx64 ",%" PRIx64 ",%" PRIx64 ",%x,%x,%x,%x,%x,%" PRIx64 ":%s", tag->source,
             tag->family, tag->launch, tag->launcher, tag->requeues, tag->restarts, tag->elastic,
             tag->provisional, tag->allocation, tag->own, tag->name);
}

bool rw_job_tag_parse(struct rw_job_tag *tag, const char *text)
{
    uint64_t values[9];
    const char *name = strchr(text, ':');
    size_t source = strcspn(text, ",:");
    const char *at = text + source;
    for (size_t i = 0; i < RW_COUNT_OF(values); i++) {
        char *end;
        if (*at != ',' || !name)
            return false;
        values[i] = strtoull(at + 1, &end, 16);
        at = end;
    }
    *tag = (struct rw_job_tag){.family = values[0],
                               .launch = values[1],
                               .launcher = values[2],
                               .requeues = (uint32_t)values[3],
                               .restarts = (uint32_t)values[4],
                               .elastic = values[5] != 0,
                               .provisional = values[6] != 0,
                               .allocation = (uint32_t)values[7],
                               .own = values[8]};
    snprintf(tag->source, sizeof(tag->source), "%.*s", (int)source, text);
    snprintf(tag->name, sizeof(tag->name), "%s", name + 1);
    return true;
}
