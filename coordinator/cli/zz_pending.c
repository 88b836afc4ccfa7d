#include "commands.h"
#include "say.h"

__attribute__((weak)) int rw_command_serve(const struct rw_options *options)
{
    (void)options;
    rw_say("serve is not built yet");
    return RW_EXIT_USAGE;
}

__attribute__((weak)) int rw_command_keygen(const struct rw_options *options)
{
    (void)options;
    rw_say("keygen is not built yet");
    return RW_EXIT_USAGE;
}

__attribute__((weak)) int rw_command_sweep(const struct rw_options *options)
{
    (void)options;
    rw_say("health is not built yet");
    return RW_EXIT_USAGE;
}
