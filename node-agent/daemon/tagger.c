#include "tagger.h"

#include "environment.h"

#include <stdio.h>

#define MAX_STRINGS 16384

struct strings {
    char **items; /* ends with NULL */
    size_t count;
    size_t capacity;
};

static struct strings read_strings(int pid, const char *name, struct rw_arena *arena)
{
    struct strings strings = {0};
    char path[64], *text = NULL;
    snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
    FILE *file = fopen(path, "re");
    size_t room = 0;
    while (file && strings.count < MAX_STRINGS && getdelim(&text, &room, '\0', file) > 0)
        RW_PUSH(strings, rw_arena_text(arena, text));
    RW_PUSH(strings, NULL);
    free(text);
    if (file)
        fclose(file);
    return strings;
}

void rw_tagger_init(struct rw_tagger *tagger)
{
    const char *text = getenv(RW_ENV_JOB_TAG);
    tagger->known = text && rw_job_tag_parse(&tagger->tag, text);
}

static void learn(struct rw_tagger *tagger, int pid)
{
    struct rw_arena arena = {0};
    if (!*tagger->command) {
        struct strings words = read_strings(pid, "cmdline", &arena);
        for (size_t i = 0, used = 0; words.items[i] && used < sizeof(tagger->command); i++)
            used += snprintf(tagger->command + used, sizeof(tagger->command) - used, "%s%s",
                             i ? " " : "", words.items[i]);
        free(words.items);
    }
    if (rw_job_tag_is_open(&tagger->tag)) {
        struct strings variables = read_strings(pid, "environ", &arena);
        rw_job_refine(&tagger->tag, variables.items);
        free(variables.items);
    }
    rw_arena_clear(&arena);
}

bool rw_tagger_update(struct rw_tagger *tagger, const struct rw_clients *clients)
{
    if (!tagger->known || tagger->processes_seen == clients->processes_seen)
        return false;
    tagger->processes_seen = clients->processes_seen;
    for (size_t i = clients->list.count; i-- > 0;) {
        if (clients->list.items[i].process) {
            learn(tagger, clients->list.items[i].pid);
            break;
        }
    }
    return true;
}
