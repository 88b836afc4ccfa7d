#include "commands.h"
#include "keeper.h"
#include "say.h"
#include "serve_analyst.h"
#include "spelling.h"

#include <string.h>

static void print_help(FILE *out)
{
    fputs("usage: rankwatch COMMAND [OPTION...] ...\n\n", out);
    for (const struct rw_command *command = rw_commands; command->name; command++)
        fprintf(out, "  %-8s%s\n", command->name, command->help);
    fputs("\n`rankwatch COMMAND --help` lists its options; `rankwatch --version` gives the "
          "version.\n",
          out);
}

static int run_command(const struct rw_command *command, int argc, char **argv)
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

static void say_unknown(const char *word)
{
    struct rw_guess guess = {.typed = word};
    for (const struct rw_command *command = rw_commands; command->name; command++)
        rw_guess_offer(&guess, command->name);
    if (guess.best && *word != '-')
        rw_say("unknown command %s; did you mean %s?", word, guess.best);
    else
        rw_say("unknown %s %s; see `rankwatch --help`", *word == '-' ? "option" : "command", word);
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[0], RW_ANALYST_NAME) == 0)
        return rw_analyse_served_job(argv[1], argv[2]);
    if (argc < 2) {
        print_help(stderr);
        return RW_EXIT_USAGE;
    }
    for (const struct rw_command *command = rw_commands; command->name; command++)
        if (strcmp(argv[1], command->name) == 0)
            return run_command(command, argc - 1, argv + 1);
    if (strcmp(argv[1], "--version") == 0) {
        puts("rankwatch " RW_VERSION);
    } else if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
        print_help(stdout);
    } else {
        say_unknown(argv[1]);
        return RW_EXIT_USAGE;
    }
    return 0;
}
