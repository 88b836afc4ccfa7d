/* rankwatch keygen */
#include "commands.h"
#include "keyring.h"
#include "say.h"

#include <stdlib.h>

int rw_command_keygen(const struct rw_options *options)
{
    const char *folder = options->operands[0];
    size_t count = options->operand_count - 1;
    if (options->revoke && !count) {
        rw_say("--revoke needs the names of clients: rankwatch keygen --revoke DIR CLIENT...");
        return RW_EXIT_USAGE;
    }
    char *const *names = count ? options->operands + 1 : (char *[]){RW_FIRST_CLIENT};
    count += !count;
    bool new_server = false;
    char *problem = options->revoke ? rw_keyring_revoke(folder, names, count)
                                    : rw_keyring_add(folder, names, count, &new_server);
    if (problem) {
        rw_say("%s", problem);
        free(problem);
        return RW_EXIT_USAGE;
    }
    if (new_server)
        rw_say("made the coordinator's key, for `rankwatch serve --keys %s`", folder);
    for (size_t i = 0; i < count; i++) {
        if (options->revoke)
            rw_say("the client %s is revoked", names[i]);
        else
            rw_say("made %s/%s.key, the client's --key-file", folder, names[i]);
    }
    return 0;
}
