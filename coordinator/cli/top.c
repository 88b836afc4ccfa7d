/* rankwatch top */
#include "commands.h"
#include "say.h"

int rw_command_top(const struct rw_options *options)
{
    (void)options;
    return RW_EXIT_USAGE;
}
