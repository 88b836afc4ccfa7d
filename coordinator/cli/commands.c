#include "commands.h"
#include "output.h"
#include "say.h"

#include <limits.h>

static int print_schema(const struct rw_options *options)
{
    (void)options;
    rw_render_schema(stdout);
    return rw_flush_stdout() ? 0 : RW_EXIT_USAGE;
}

const struct rw_command rw_commands[] = {
    {"run", RW_FOR_RUN, rw_command_run, 1, INT_MAX, "-- LAUNCHER...",
     "Run a job, such as `mpirun -np 8 ./train`, and say which rank slows it down"},
    {"exec", RW_FOR_EXEC, rw_command_exec, 1, INT_MAX, "-- PROGRAM...",
     "Run one rank, or one host's launcher, and report to a coordinator"},
    {"report", RW_FOR_REPORT, rw_command_report, 1, 1, "DIR",
     "Make the report again from a run's journal"},
    {"import", RW_FOR_IMPORT, rw_command_import, 1, INT_MAX, "PATH...",
     "Report on PyTorch profiler traces, Flight Recorder dumps or JSON Lines events"},
    {"diff", RW_FOR_DIFF, rw_command_diff, 2, 2, "BEFORE AFTER",
     "Say what changed between two runs, and exit 1 on a regression"},
    {"top", RW_FOR_TOP, rw_command_top, 1, 1, "DIR|ADDRESS",
     "Watch a running job: its step rate, ranks, calls in flight and findings"},
    {"serve", RW_FOR_SERVE, rw_command_serve, 0, 0, "",
     "Be the coordinator of many jobs, keep the hosts' history, and serve both over HTTP"},
    {"keygen", RW_FOR_KEYGEN, rw_command_keygen, 1, INT_MAX, "DIR [CLIENT...]",
     "Make the keys of `serve` and of the clients that it lets in"},
    {"health", RW_FOR_HEALTH, rw_command_health, 0, INT_MAX, "[-- LAUNCHER...]",
     "Probe the hosts through a launcher, or judge them by their history"},
    {"schema", RW_FOR_SCHEMA, print_schema, 0, 0, "", "Print the JSON Schema of report.json"},
    {"doctor", RW_FOR_DOCTOR, rw_command_doctor, 0, 1, "[PROGRAM]",
     "Check what is installed here, what will be captured, and what to fix"},
    {0},
};
