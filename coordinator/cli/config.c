#include "config.h"

#include "commands.h"
#include "config_lines.h"
#include "spelling.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#define MAX_COMMANDS 32
#define WORD_BYTES 64

struct reader {
    struct rw_config *config;
    const char *path;
    enum rw_command_bit command;
    const struct rw_command *section;                  /* the present one */
    int set_on_line[1 + MAX_COMMANDS][RW_MAX_OPTIONS]; /* above the sections, and in each */
};

static const struct rw_option *const rows = rw_option_table;

bool rw_config_has_key(const struct rw_option *option)
{
    static const char *const flags_only[] = {"help", "config", "revoke"};
    for (size_t i = 0; i < RW_COUNT_OF(flags_only); i++)
        if (strcmp(option->name, flags_only[i]) == 0)
            return false;
    return true;
}

/* `section` is NULL above the first. */
static bool belongs(const struct rw_option *row, const struct rw_command *section)
{
    return rw_config_has_key(row) &&
           (section ? (row->commands & section->bit) != 0 : row->variable != NULL);
}

static void normalize(const char *typed, char word[WORD_BYTES])
{
    snprintf(word, WORD_BYTES, "%s", typed);
    const char *from = rw_config_trim(word);
    for (; *from; from++)
        *word++ = (char)(*from == '_' ? '-' : tolower((unsigned char)*from));
    *word = '\0';
}

static char *find_section(const char *typed, const struct rw_command **section)
{
    char name[WORD_BYTES];
    normalize(typed, name);
    struct rw_guess guess = {.typed = name};
    for (*section = rw_commands; (*section)->name; ++*section) {
        if (strcmp((*section)->name, name) == 0)
            return NULL;
        rw_guess_offer(&guess, (*section)->name);
    }
    if (guess.best)
        return rw_format("unknown section [%.200s]; did you mean [%s]?", typed, guess.best);
    return rw_format(
        "unknown section [%.200s]; sections are named as commands, such as [serve] and "
        "[run], and keys for all go above the first",
        typed);
}

/* The first section that has this key, or NULL. */
static const struct rw_command *home_of(const char *key)
{
    for (const struct rw_command *command = rw_commands; command->name; command++)
        for (size_t i = 0; i < rw_option_count; i++)
            if (belongs(&rows[i], command) && strcmp(rows[i].name, key) == 0)
                return command;
    return NULL;
}

static char *explain_key(const char *typed, const char *key, const struct rw_command *section)
{
    if (strcmp(key, "token") == 0 || strcmp(key, "key") == 0)
        return rw_format("a config file holds no secret; did you mean '%s-file'?", key);
    for (size_t i = 0; i < rw_option_count; i++)
        if (!rw_config_has_key(&rows[i]) && strcmp(rows[i].name, key) == 0)
            return rw_format("'%s' is only a flag: --%s", typed, key);
    const struct rw_command *home = home_of(key);
    if (home && section)
        return rw_format("[%s] has no key '%s'; did you mean it for [%s]?", section->name, typed,
                         home->name);
    if (home)
        return rw_format("'%s' must be in a section, such as [%s]", typed, home->name);

    struct rw_guess here = {.typed = key}, anywhere = {.typed = key};
    for (size_t i = 0; i < rw_option_count; i++) {
        if (belongs(&rows[i], section))
            rw_guess_offer(&here, rows[i].name);
        if (rw_config_has_key(&rows[i]))
            rw_guess_offer(&anywhere, rows[i].name);
    }
    if (here.best && here.distance <= anywhere.distance + 1)
        return rw_format("unknown key '%s'; did you mean '%s'?", typed, here.best);
    home = anywhere.best ? home_of(anywhere.best) : NULL;
    if (home)
        return rw_format("unknown key '%s'; did you mean '%s', in [%s]?", typed, anywhere.best,
                         home->name);
    return rw_format("unknown key '%s'; the keys are the long options of `rankwatch %s --help`",
                     typed, section ? section->name : "COMMAND");
}

static bool takes(const struct rw_option *row, const char *argument)
{
    return row->argument && strcmp(row->argument, argument) == 0;
}

/* Strips a value of its quotes or its comment. Returns NULL, or what is wrong with it. */
static const char *unwrap(const struct rw_option *row, char **value)
{
    char *text = *value;
    bool shell = takes(row, "COMMAND");
    if (strncmp(text, "\u201c", 3) == 0 || strncmp(text, "\u2018", 3) == 0)
        return "has typographic quotes; use \" or '";
    if (*text == '"' || *text == '\'') {
        char *end = strchr(text + 1, *text);
        const char *after = end ? end + 1 + strspn(end + 1, " \t") : NULL;
        if (after && (!*after || *after == '#' || (*after == ';' && !shell))) {
            *end = '\0';
            *value = text + 1;
            return NULL;
        }
        if (!shell)
            return end ? "goes on after its closing quote" : "lacks its closing quote";
    }
    if (*text && text[strlen(text) - 1] == '\\' && !strpbrk(text, "#;"))
        return "ends with \\, and must be on one line";
    for (char *at = text; *at; at++) {
        if (!strchr("#;", *at) || (at > text && !isspace((unsigned char)at[-1])))
            continue;
        if (!shell || at == text) {
            *at = '\0';
            break;
        }
        if (*at == ';')
            return "has a ; that may begin a comment or a command; quote the value, or use #";
    }
    *value = rw_config_trim(text);
    return NULL;
}

static const char *switch_value(const char *text)
{
    static const char *const words[] = {"0", "1", "no", "yes", "false", "true", "off", "on"};
    for (size_t i = 0; i < RW_COUNT_OF(words); i++)
        if (strcasecmp(text, words[i]) == 0)
            return words[i % 2];
    return NULL;
}

/* An output goes where the command runs. Other paths must mean the same from any folder. */
static char *path_value(const struct reader *reader, const struct rw_option *row, const char *text)
{
    const char *home = getenv("HOME"), *slash = strrchr(reader->path, '/');
    if (home && strncmp(text, "~/", 2) == 0)
        return rw_format("%s%s", home, text + 1);
    struct stat status;
    if (*text == '/' || !slash || row->letter == 'o' || stat(reader->path, &status) < 0 ||
        !S_ISREG(status.st_mode))
        return rw_strdup(text);
    return rw_format("%.*s%s", (int)(slash + 1 - reader->path), reader->path, text);
}

/* Sets `kept` to the value as a flag would give it, or to NULL if it is empty. */
static char *check_value(const struct reader *reader, const struct rw_option *row, char *text,
                         const char **kept)
{
    *kept = NULL;
    const char *flaw = unwrap(row, &text);
    if (flaw)
        return rw_format("the value of %s %s", row->name, flaw);
    if (strlen(text) > RW_MAX_CONFIG_VALUE_BYTES)
        return rw_format("the value of %s is over %d bytes", row->name, RW_MAX_CONFIG_VALUE_BYTES);
    if (!*text)
        return NULL;
    if (!row->argument) {
        *kept = switch_value(text);
        return *kept ? NULL : rw_format("%s is '%.200s', and must be yes or no", row->name, text);
    }
    bool path = takes(row, "DIR") || takes(row, "FILE");
    if (path && (*text == '$' || strstr(text, "/$")))
        return rw_format("%s is '%.200s', but a config file expands no variables", row->name, text);
    char *whole = path ? path_value(reader, row, text) : rw_strdup(text);
    *kept = rw_arena_text(&reader->config->arena, whole);
    free(whole);
    struct rw_options scratch = {0};
    const char *wanted = row->parse(*kept, (char *)&scratch + row->offset);
    return wanted ? rw_format("%s is '%.200s', and must be %s", row->name, text, wanted) : NULL;
}

static char *take_value(struct reader *reader, const struct rw_command *section, size_t row,
                        const struct rw_config_line *line)
{
    int *earlier = &reader->set_on_line[section ? 1 + section - rw_commands : 0][row];
    if (*earlier)
        return rw_format("%s is set on line %d already; keep one of the two", rows[row].name,
                         *earlier);
    *earlier = line->number;
    const char *value;
    char *text = rw_strdup(line->value), *problem = check_value(reader, &rows[row], text, &value);
    free(text);
    if (!section || section->bit == reader->command)
        reader->config->values[row] = value;
    return problem;
}

static char *take_line(void *context, const struct rw_config_line *line)
{
    struct reader *reader = context;
    if (line->section)
        return find_section(line->section, &reader->section);
    const struct rw_command *section = reader->section;
    /* A slip in a section for something else must not keep a job from starting. */
    if (section && section->bit != reader->command &&
        (reader->command & (RW_FOR_RUN | RW_FOR_EXEC)))
        return NULL;

    char key[WORD_BYTES];
    normalize(line->key, key);
    bool known = false;
    char *problem = NULL;
    for (size_t row = 0; row < rw_option_count && !problem; row++) {
        if (!belongs(&rows[row], section) || strcmp(rows[row].name, key) != 0)
            continue;
        known = true;
        problem = take_value(reader, section, row, line);
    }
    return known ? problem : explain_key(line->key, key, section);
}

char *rw_config_read(struct rw_config *config, const char *path, enum rw_command_bit command)
{
    struct reader reader = {.config = config, .path = path, .command = command};
    return rw_config_visit(path, take_line, &reader, &config->error);
}
