#include "options.h"

#include "access.h"
#include "config.h"
#include "environment.h"
#include "say.h"
#include "spelling.h"
#include "table.h"

#include <getopt.h>
#include <string.h>

static const struct rw_option *const rows = rw_option_table;

/* What getopt_long() returns for a row. */
static int code_of(size_t row)
{
    return rows[row].letter ? rows[row].letter : 256 + (int)row;
}

static size_t row_of(int code, enum rw_command_bit command)
{
    size_t row = 0;
    while (row < rw_option_count && !((rows[row].commands & command) && code_of(row) == code))
        row++;
    return row;
}

static void say_unknown(const char *word, const struct option *flags, const char *command)
{
    char *name = rw_format("%.*s", (int)strcspn(word, "="), word);
    struct rw_guess guess = {.typed = name + strspn(name, "-")};
    for (; flags->name; flags++)
        rw_guess_offer(&guess, flags->name);
    if (guess.best)
        rw_say("unknown option %s; did you mean --%s?", name, guess.best);
    else
        rw_say("unknown option %s; see `rankwatch %s --help`", name, command);
    free(name);
}

static bool read_flags(const char **given, enum rw_command_bit command, int argc, char **argv)
{
    struct option flags[RW_MAX_OPTIONS + 1] = {{0}};
    char letters[2 * RW_MAX_OPTIONS + 3] = "";
    size_t count = 0, used = 0;
    if (command & (RW_FOR_RUN | RW_FOR_EXEC | RW_FOR_HEALTH))
        letters[used++] = '+';
    letters[used++] = ':';
    for (size_t row = 0; row < rw_option_count; row++) {
        if (!(rows[row].commands & command))
            continue;
        flags[count++] =
            (struct option){rows[row].name, rows[row].argument != NULL, 0, code_of(row)};
        if (rows[row].letter)
            letters[used++] = rows[row].letter;
        if (rows[row].letter && rows[row].argument)
            letters[used++] = ':';
    }
    for (int code; (code = getopt_long(argc, argv, letters, flags, NULL)) != -1;) {
        size_t row = row_of(code == '?' || code == ':' ? optopt : code, command);
        if (row < rw_option_count && code != '?' && code != ':') {
            given[row] = rows[row].argument ? optarg : "1";
            continue;
        }
        if (row < rw_option_count)
            rw_say("--%s %s", rows[row].name, code == ':' ? "needs a value" : "takes no value");
        else if (optopt)
            rw_say("unknown option -%c; see `rankwatch %s --help`", optopt, argv[0]);
        else
            say_unknown(argv[optind - 1], flags, argv[0]);
        return false;
    }
    return true;
}

static const char *variable(const char *name)
{
    const char *text = name ? getenv(name) : NULL;
    return text && *text ? text : NULL;
}

/* Whether a variable holds the secret that this option would lead to. */
static bool secret_is_inherited(const struct rw_option *row, enum rw_command_bit command)
{
    if (row->offset == offsetof(struct rw_options, token_file))
        return variable(RW_ENV_TOKEN);
    return row->offset == offsetof(struct rw_options, key_file) && command != RW_FOR_RUN &&
           variable(RW_ENV_KEY);
}

static bool set_values(struct rw_options *options, enum rw_command_bit command,
                       const char *const *given, const char *const *configured)
{
    for (size_t i = 0; i < rw_option_count; i++) {
        const struct rw_option *row = &rows[i];
        const char *text = given[i] ? given[i] : variable(row->variable);
        if (!text)
            text =
                configured[i] && !secret_is_inherited(row, command) ? configured[i] : row->fallback;
        const char *wanted = text && (row->commands & command)
                                 ? row->parse(text, (char *)options + row->offset)
                                 : NULL;
        if (wanted) {
            rw_say("%s%s is '%.200s', and must be %s", given[i] ? "--" : "",
                   given[i] ? row->name : row->variable, text, wanted);
            return false;
        }
    }
    return true;
}

bool rw_options_parse(struct rw_options *options, enum rw_command_bit command, int argc,
                      char **argv)
{
    static struct rw_config config; /* which the options point into */
    const char *given[RW_MAX_OPTIONS] = {NULL};
    if (!read_flags(given, command, argc, argv))
        return false;
    *options = (struct rw_options){.operands = argv + optind, .operand_count = argc - optind};
    memset(config.values, 0, sizeof(config.values));
    if (!set_values(options, command, given, config.values))
        return false;
    if (!options->config || options->help)
        return true;

    char *problem = rw_config_read(&config, options->config, command);
    if (!problem)
        return set_values(options, command, given, config.values);
    /* A file that did not reach one host must not take the job down. */
    if (config.error && command == RW_FOR_EXEC) {
        options->unread_config = rw_arena_text(&config.arena, problem);
    } else {
        rw_say("%s", problem);
    }
    free(problem);
    return options->unread_config != NULL;
}

void rw_options_print_help(enum rw_command_bit command, FILE *out)
{
    for (const struct rw_option *row = rows; row < rows + rw_option_count; row++) {
        if (!(row->commands & command))
            continue;
        char flag[48], lead[64];
        snprintf(flag, sizeof(flag), "--%s %s", row->name, row->argument ? row->argument : "");
        snprintf(lead, sizeof(lead), "  %s %-25s",
                 row->letter ? (char[]){'-', row->letter, ',', '\0'} : "   ", flag);
        char *text = rw_format("%s%s%s%s%s%s%s", row->help, row->fallback ? " (default " : "",
                               row->fallback ? row->fallback : "", row->fallback ? ")" : "",
                               row->variable ? " [" : "", row->variable ? row->variable : "",
                               row->variable ? "]" : "");
        rw_paragraph(out, lead, text);
        free(text);
    }
}
