#include "config.h"
#include "manual.h"

#include <ctype.h>
#include <string.h>

/* Text for roff, with what is between backquotes in bold. */
static void put_text(const char *text, FILE *out)
{
    bool bold = false;
    fputs("\\&", out);
    for (; *text; text++) {
        if (*text == '`')
            fputs((bold = !bold) ? "\\fB" : "\\fR", out);
        else if (*text == '-')
            fputs("\\-", out);
        else if (*text == '\'')
            fputs("\\(aq", out);
        else if (*text == '\\')
            fputs("\\e", out);
        else
            fputc(*text, out);
    }
}

static void put_between(const char *before, const char *text, const char *after, FILE *out)
{
    fputs(before, out);
    put_text(text, out);
    fputs(after, out);
}

static void put_title(const char *name, int section, const char *purpose, FILE *out)
{
    fputs(".nr HY 0\n.TH ", out);
    for (const char *letter = name; *letter; letter++)
        fputc(toupper((unsigned char)*letter), out);
    fprintf(out, " %d \"\" \"rankwatch " RW_VERSION "\"\n.nh\n.ad l\n.SH NAME\n%s \\- %c", section,
            name, tolower((unsigned char)*purpose));
    put_between("", purpose + 1, "\n", out);
}

static void put_meaning(const struct rw_option *option, FILE *out)
{
    fputc(toupper((unsigned char)*option->help), out);
    put_between("", option->help + 1, ".\n", out);
    if (option->fallback)
        put_between("Default: \\fB", option->fallback, "\\fR.\n", out);
    if (option->variable)
        fprintf(out, "Variable: \\fB%s\\fR%s.\n", option->variable, option->argument ? "" : "=1");
}

static void put_further_reading(FILE *out)
{
    fputs(".PP\nThe full manual is in \\fIshare/doc/rankwatch/docs\\fR, under the prefix of the "
          "install.\n",
          out);
}

void rw_put_command_page(const struct rw_command *command, FILE *out)
{
    char text[64];
    snprintf(text, sizeof(text), "rankwatch-%s", command->name);
    put_title(text, 1, command->help, out);
    fprintf(out, ".SH SYNOPSIS\n.B rankwatch %s\n[\\fIOPTION\\fR...]\n", command->name);
    put_between("", command->operands, "\n", out);
    snprintf(text, sizeof(text), "man/%s.roff", command->name);
    rw_put_part(text, out);
    fputs(".SH OPTIONS\nA flag beats its variable, which beats the config file.\n", out);
    RW_EACH_OPTION (option, command) {
        fputs(".TP\n", out);
        if (option->letter)
            fprintf(out, "\\fB\\-%c\\fR, ", option->letter);
        put_between("\\fB\\-\\-", option->name, "\\fR", out);
        if (option->argument)
            put_between(" \\fI", option->argument, "\\fR", out);
        fputc('\n', out);
        put_meaning(option, out);
    }
    fputs(".SH SEE ALSO\n.BR rankwatch (1),\n.BR rankwatch.conf (5)\n", out);
    put_further_reading(out);
}

void rw_put_main_page(FILE *out)
{
    put_title("rankwatch", 1, "Say which rank or host slows a distributed job down", out);
    rw_put_part("man/rankwatch.roff", out);
    fputs(".SH COMMANDS\n", out);
    RW_EACH_COMMAND (command) {
        fprintf(out, ".TP\n.BR rankwatch\\-%s (1)\n", command->name);
        put_between("", command->help, ".\n", out);
    }
    fputs(".SH SEE ALSO\n.BR rankwatch.conf (5),\n.BR mpirun (1),\n.BR srun (1)\n", out);
    put_further_reading(out);
}

void rw_put_config_page(FILE *out)
{
    put_title("rankwatch.conf", 5, "The config file of rankwatch", out);
    rw_put_part("man/config.roff", out);
    fputs(".SH KEYS\n", out);
    RW_EACH_COMMAND (command) {
        bool begun = false;
        RW_EACH_OPTION (option, command) {
            if (!rw_config_has_key(option))
                continue;
            if (!begun)
                fprintf(out, ".SS [%s]\n", command->name);
            begun = true;
            put_between(".TP\n\\fB", option->name, "\\fR = ", out);
            put_between("\\fI", option->argument ? option->argument : "yes|no", "\\fR\n", out);
            put_meaning(option, out);
        }
    }
    fputs(".SH SEE ALSO\n.BR rankwatch (1)\n", out);
    put_further_reading(out);
}
