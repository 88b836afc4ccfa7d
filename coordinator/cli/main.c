#include "commands.h"
#include "say.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

static int print_schema(const struct rw_options *options)
{
    (void)options;
    rw_render_schema(stdout);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return 0;
    rw_say("cannot write to stdout: %s", strerror(errno));
    return RW_EXIT_USAGE;
}

static const struct command {
    const char *name;
    enum rw_command_bit bit;
    int (*run)(const struct rw_options *options);
    int fewest_operands;
    int most_operands;
    const char *operands;
    const char *help;
} commands[] = {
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
    {"schema", RW_FOR_SCHEMA, print_schema, 0, 0, "", "Print the JSON Schema of report.json"},
    {"doctor", RW_FOR_DOCTOR, rw_command_doctor, 0, 1, "[PROGRAM]",
     "Check what is installed here, what will be captured, and what to fix"},
};

static void print_help(FILE *out)
{
    fputs("usage: rankwatch COMMAND [OPTION...] ...\n\n", out);
    for (size_t i = 0; i < RW_COUNT_OF(commands); i++)
        fprintf(out, "  %-8s%s\n", commands[i].name, commands[i].help);
    fputs("\n`rankwatch COMMAND --help` lists its options; `rankwatch --version` gives the "
          "version.\n",
          out);
}

static int run_command(const struct command *command, int argc, char **argv)
{
    struct rw_options options;
    if (!rw_options_parse(&options, command->bit, argc, argv))
        return RW_EXIT_USAGE;
    if (options.help) {
        printf("usage: rankwatch %s [OPTION...] %s\n\n%s.\n\n", command->name, command->operands,
               command->help);
        rw_options_print_help(command->bit, stdout);
        return 0;
    }
    if (options.operand_count < command->fewest_operands ||
        options.operand_count > command->most_operands) {
        rw_say("too %s arguments; usage: rankwatch %s [OPTION...] %s",
               options.operand_count < command->fewest_operands ? "few" : "many", command->name,
               command->operands);
        return RW_EXIT_USAGE;
    }
    return command->run(&options);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return RW_EXIT_USAGE;
    }
    for (size_t i = 0; i < RW_COUNT_OF(commands); i++)
        if (strcmp(argv[1], commands[i].name) == 0)
            return run_command(&commands[i], argc - 1, argv + 1);
    if (strcmp(argv[1], "--version") == 0) {
        puts("rankwatch " RW_VERSION);
    } else if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
        print_help(stdout);
    } else {
        rw_say("unknown %s %s; see `rankwatch --help`", argv[1][0] == '-' ? "option" : "command",
               argv[1]);
        return RW_EXIT_USAGE;
    }
    return 0;
}
