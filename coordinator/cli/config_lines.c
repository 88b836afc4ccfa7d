#include "config_lines.h"

#include "alloc.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdbool.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0" /* which comes with text from a web page */

struct reading {
    char *rest;
    char *text; /* of the present line */
    struct rw_config_line line;
    rw_config_visitor *visit;
    void *context;
    char *problem;
};

char *rw_config_trim(char *text)
{
    while (isspace((unsigned char)*text) || strncmp(text, NO_BREAK_SPACE, 2) == 0)
        text += isspace((unsigned char)*text) ? 1 : 2;
    for (char *end = text + strlen(text); end > text; *end = '\0') {
        if (isspace((unsigned char)end[-1]))
            end--;
        else if (end - text >= 2 && strcmp(end - 2, NO_BREAK_SPACE) == 0)
            end -= 2;
        else
            break;
    }
    return text;
}

/* inih tells of a section only with its keys, and it may have none. */
static void take_heading(struct reading *reading)
{
    char *end = strchr(reading->text, ']');
    if (!end)
        return;
    const char *after = rw_config_trim(end + 1);
    if (*after && !strchr("#;", *after)) {
        reading->problem = rw_strdup("a [section] must have its line to itself");
        return;
    }
    char *name = rw_format("%.*s", (int)(end - reading->text - 1), reading->text + 1);
    struct rw_config_line line = {.number = reading->line.number, .section = name};
    reading->problem = reading->visit(reading->context, &line);
    free(name);
}

/* inih would take an indented line for more of the last value, and the tail of a long one for
 * another line. So it gets each line trimmed, and only as much as it has room for. */
static char *next_line(char *buffer, int room, void *context)
{
    struct reading *reading = context;
    if (reading->problem || !*reading->rest)
        return NULL;
    char *text = reading->rest, *end = text + strcspn(text, "\r\n");
    reading->rest = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
    *end = '\0';
    if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        text += strlen(BYTE_ORDER_MARK);
    reading->text = text = rw_config_trim(text);
    reading->line.number++;
    if (*text == '[')
        take_heading(reading);
    snprintf(buffer, (size_t)room, "%.*s\n", room - 3, text);
    return buffer;
}

static int take_pair(void *context, const char *section, const char *key, const char *start)
{
    (void)section;
    struct reading *reading = context;
    char *joint = strpbrk(reading->text, "=:");
    if (!key || !start || !joint)
        return key == NULL; /* some builds of inih tell of sections, and of bare keys */
    reading->line.key = key;
    reading->line.value = rw_config_trim(joint + 1);
    reading->problem = reading->visit(reading->context, &reading->line);
    return 1;
}

/* Returns NULL, or what is wrong. */
static char *load(const char *path, char *text, int *error)
{
    FILE *file = fopen(path, "re");
    size_t length = file ? fread(text, 1, RW_MAX_CONFIG_BYTES + 1, file) : 0;
    *error = !file || ferror(file) ? errno : 0;
    if (file)
        fclose(file);
    if (*error)
        return rw_format("cannot read the config file %s: %s", path, strerror(*error));
    if (memchr(text, '\0', length))
        return rw_format("%s is UTF-16, or no text; save the config file as UTF-8", path);
    if (length > RW_MAX_CONFIG_BYTES)
        return rw_format("%s is over 1 MiB, and so no config file", path);
    return NULL;
}

char *rw_config_visit(const char *path, rw_config_visitor *visit, void *context, int *error)
{
    char *text = rw_calloc(RW_MAX_CONFIG_BYTES + 2, 1), *problem = load(path, text, error);
    struct reading reading = {.rest = text, .visit = visit, .context = context};
    int malformed = problem ? 0 : ini_parse_stream(next_line, &reading, take_pair, &reading);
    if (malformed)
        problem = rw_format("%s:%d: this line must be `key = value`, a [section], or a comment "
                            "after # or ;",
                            path, malformed);
    else if (reading.problem)
        problem = rw_format("%s:%d: %s", path, reading.line.number, reading.problem);
    free(reading.problem);
    free(text);
    return problem;
}
