#include "job_key.h"

#include "alloc.h"
#include "environment.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#define WORD_BYTES (2 * RW_KEY_TEXT_BYTES)

static bool read_word(const char *path, char text[WORD_BYTES])
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    if (fscanf(file, "%200s", text) != 1)
        text[0] = '\0';
    fclose(file);
    return true;
}

bool rw_is_nested(const char *coordinator)
{
    const char *outer = getenv(RW_ENV_FORWARDED RW_ENV_COORDINATOR);
    return outer && strcmp(outer, coordinator) == 0;
}

char *rw_find_key(const struct rw_options *options, const char *coordinator, struct rw_key *key)
{
    char text[WORD_BYTES] = "";
    const char *inherited = getenv(RW_ENV_KEY);
    if (options->insecure) {
        snprintf(text, sizeof(text), RW_KEY_NONE);
    } else if (!options->key_file || !read_word(options->key_file, text)) {
        int error = errno;
        /* The file may be only on the host of a `run`, which has passed the key on. */
        if (options->key_file && !(inherited && rw_is_nested(coordinator)))
            return rw_format("cannot read %s: %s", options->key_file, strerror(error));
        if (!inherited)
            return rw_format("there is no key for the coordinator at %s (see --key-file)",
                             coordinator);
        snprintf(text, sizeof(text), "%.*s", (int)strcspn(inherited, "\r\n"), inherited);
    }
    if (rw_key_parse(key, text) == 0)
        return NULL;
    return rw_format("%s holds no key", options->key_file ? options->key_file : RW_ENV_KEY);
}

bool rw_is_client_key_file(const char *path)
{
    char text[WORD_BYTES];
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && read_word(path, text) &&
           rw_key_parse(&(struct rw_key){0}, text) == 0 && strpbrk(text, "ABCDEF");
}
