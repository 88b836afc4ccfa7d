#include "alloc.h"
#include "manual.h"

#include <ctype.h>
#include <string.h>

static const char *complaint(const struct rw_option *option, const char *text)
{
    struct rw_options scratch = {0};
    return option->parse(text, (char *)&scratch + option->offset);
}

/* An option's choices are the words of its parser's complaint that the parser accepts. */
static void put_choices(const struct rw_option *option, FILE *out)
{
    const char *wanted = complaint(option, "?");
    char *words = rw_strdup(wanted ? wanted : ""), *rest = words;
    for (const char *word; (word = strsep(&rest, " ,"));)
        if (islower((unsigned char)*word) && !complaint(option, word))
            fprintf(out, " %s", word);
    free(words);
}

static void put_value(const struct rw_command *command, const struct rw_option *option, FILE *out)
{
    fprintf(out, "    %s:--%s", command->name, option->name);
    if (option->letter)
        fprintf(out, " | %s:-%c", command->name, option->letter);
    fprintf(out, ") echo '%s", option->argument);
    put_choices(option, out);
    fputs("' ;;\n", out);
}

void rw_put_completion(FILE *out)
{
    rw_put_part("completion.bash", out);
    fputs("\n_rankwatch_table() {\n    case $1 in\n    commands) echo", out);
    RW_EACH_COMMAND (command)
        fprintf(out, " %s", command->name);
    fputs(" ;;\n", out);
    RW_EACH_COMMAND (command) {
        fprintf(out, "    %s:operands) echo '%s' ;;\n    %s:flags) echo", command->name,
                command->operands, command->name);
        RW_EACH_OPTION (option, command)
            fprintf(out, " --%s", option->name);
        fputs(" ;;\n", out);
        RW_EACH_OPTION (option, command)
            if (option->argument)
                put_value(command, option, out);
    }
    fputs("    esac\n}\n", out);
}
