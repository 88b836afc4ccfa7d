#include "job_key.h"

#include "alloc.h"
#include "environment.h"

#include <errno.h>
#include <string.h>

char *rw_find_key(const struct rw_options *options, const char *coordinator, struct rw_key *key)
{
    char text[2 * RW_KEY_TEXT_BYTES] = "";
    if (options->insecure) {
        snprintf(text, sizeof(text), RW_KEY_NONE);
    } else if (options->key_file) {
        FILE *file = fopen(options->key_file, "re");
        if (!file)
            return rw_format("cannot read %s: %s", options->key_file, strerror(errno));
        if (fscanf(file, "%200s", text) != 1)
            text[0] = '\0';
        fclose(file);
    } else {
        const char *inherited = getenv(RW_ENV_KEY);
        if (!inherited)
            return rw_format("there is no key for the coordinator at %s (see --key-file)",
                             coordinator);
        snprintf(text, sizeof(text), "%s", inherited);
    }
    if (rw_key_parse(key, text) == 0)
        return NULL;
    return rw_format("%s holds no key", options->key_file ? options->key_file : RW_ENV_KEY);
}
