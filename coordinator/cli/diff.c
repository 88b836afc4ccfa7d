/* rankwatch diff */
#include "commands.h"
#include "say.h"

int rw_command_diff(const struct rw_options *options)
{
    (void)options;
    return RW_EXIT_USAGE;
}
