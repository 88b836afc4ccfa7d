/* rankwatch exec */
#include "commands.h"
#include "environment.h"
#include "job_key.h"
#include "job_tag.h"
#include "launch.h"
#include "say.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Where every rank runs this command, only the first gives a warning. */
static bool speaks_for_job(void)
{
    static const char *const variables[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "RANK",
                                            "SLURM_PROCID"};
    for (size_t i = 0; i < RW_COUNT_OF(variables); i++) {
        const char *rank = getenv(variables[i]);
        if (rank)
            return strcmp(rank, "0") == 0;
    }
    return true;
}

/* Under `run` or another `exec` for the same coordinator, the job is theirs. */
static void tag_job(const struct rw_options *options, bool nested)
{
    const char *outer = getenv(RW_ENV_FORWARDED RW_ENV_JOB);
    const char *inherited = getenv(RW_ENV_FORWARDED RW_ENV_JOB_TAG);
    bool theirs = nested && (!options->job || (outer && strcmp(outer, options->job) == 0));
    if (theirs && !inherited)
        return;
    struct rw_job_tag tag;
    if (!theirs || !rw_job_tag_parse(&tag, inherited) || rw_job_tag_is_stale(&tag, environ))
        tag = rw_job_identify(environ, theirs ? NULL : options->job);
    char text[RW_TAG_TEXT_BYTES];
    rw_job_tag_format(&tag, text);
    rw_export(RW_ENV_JOB_TAG, text);
}

int rw_command_exec(const struct rw_options *options)
{
    if (options->unread_config && speaks_for_job())
        rw_say("warning: %s; the job runs as usual%s", options->unread_config,
               options->coordinator ? "" : ", unwatched");
    if (options->unread_config && !options->coordinator)
        rw_become(NULL, options->operands);
    if (!options->coordinator) {
        rw_say("exec needs --coordinator HOST:PORT, or " RW_ENV_COORDINATOR " as `run` sets it");
        return RW_EXIT_USAGE;
    }
    int status = rw_check_program(options->operands[0]);
    if (status)
        return status;

    /* A key that did not reach one host must not take the job down. */
    struct rw_key key;
    char *problem = rw_find_key(options, options->coordinator, &key), text[RW_KEY_TEXT_BYTES];
    if (problem) {
        if (speaks_for_job())
            rw_say("warning: %s; the job runs as usual, unwatched", problem);
        free(problem);
        rw_become(NULL, options->operands);
    }
    /* In the environment of `run`, it is `run` that tells of ranks that it does not hear from. */
    bool nested = rw_is_nested(options->coordinator);
    bool quiet = !speaks_for_job() || nested;

    tag_job(options, nested);
    rw_key_format(&key, text);
    rw_export(RW_ENV_KEY, text);
    rw_export(RW_ENV_COORDINATOR, options->coordinator);
    rw_export(RW_ENV_JOB, options->job ? options->job : "");
    rw_export_capture_options(options);
    rw_hook_open_mpi();
    rw_become(quiet ? "--quiet" : "--warn", options->operands);
}
