#include "live_card.h"

#include "json_stream.h"
#include "whole_file.h"
#include "words.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <yajl/yajl_gen.h>

#define CARD "live.json"
#define MAX_CARD_BYTES 8192

static const struct {
    const char *name;
    size_t offset;
    bool required;
} texts[] = {
    {"job", offsetof(struct rw_card, job), true},
    {"host", offsetof(struct rw_card, host), true},
    {"coordinator", offsetof(struct rw_card, coordinator), true},
    {"key", offsetof(struct rw_card, key), true},
    {"findings", offsetof(struct rw_card, findings), false},
    {"publish", offsetof(struct rw_card, publish), false},
};

char *rw_card_host(char host[RW_CARD_HOST_BYTES])
{
    memset(host, 0, RW_CARD_HOST_BYTES);
    gethostname(host, RW_CARD_HOST_BYTES - 1);
    rw_make_printable(host);
    return host;
}

static void put_text(yajl_gen json, const char *text)
{
    yajl_gen_string(json, (const unsigned char *)text, strlen(text));
}

static int write_card(const struct rw_card *card, const char *path)
{
    yajl_gen json = yajl_gen_alloc(NULL);
    yajl_gen_config(json, yajl_gen_beautify, 1);
    yajl_gen_map_open(json);
    for (size_t i = 0; i < RW_COUNT_OF(texts); i++) {
        const char *text = *(const char *const *)((const char *)card + texts[i].offset);
        if (text) {
            put_text(json, texts[i].name);
            put_text(json, text);
        }
    }
    put_text(json, "pid");
    yajl_gen_integer(json, card->pid);
    yajl_gen_map_close(json);
    const unsigned char *bytes;
    size_t length;
    yajl_gen_get_buf(json, &bytes, &length);
    int result = rw_secret_replace(path, bytes, length, true);
    yajl_gen_free(json);
    return result;
}

/* As seen from the run's folder. */
static char *link_target(const char *recording)
{
    return rw_format("journal%s/" CARD, strrchr(recording, '/'));
}

int rw_card_write(const struct rw_card *card, const char *folder, const char *recording)
{
    char *path = rw_format("%s/" CARD, recording);
    int result = write_card(card, path);
    free(path);
    if (result < 0)
        return result;

    struct stat status;
    char *name = rw_format("%s/" CARD, folder), *target = link_target(recording);
    if (lstat(name, &status) == 0 && S_ISLNK(status.st_mode))
        unlink(name);
    /* It only saves programs from looking for the newest recording. */
    (void)(symlink(target, name) == 0);
    free(name);
    free(target);
    return 0;
}

void rw_card_remove(const char *folder, const char *recording)
{
    char *name = rw_format("%s/" CARD, folder), *target = link_target(recording);
    char found[PATH_MAX] = "";
    if (readlink(name, found, sizeof(found) - 1) > 0 && strcmp(found, target) == 0)
        unlink(name);
    free(name);
    free(target);
    name = rw_format("%s/" CARD, recording);
    unlink(name);
    free(name);
}

struct reading {
    struct rw_card *card;
    struct rw_arena *arena;
};

static bool take_card(void *context, const char *key, const struct rw_value *value)
{
    const struct reading *reading = context;
    (void)key;
    for (size_t i = 0; i < RW_COUNT_OF(texts); i++) {
        const char *text = rw_value_text(rw_value_get(value, texts[i].name), NULL);
        if (!text)
            continue;
        char *copy = rw_arena_text(reading->arena, text);
        rw_make_printable(copy);
        *(const char **)((char *)reading->card + texts[i].offset) = copy;
    }
    reading->card->pid = (int)rw_value_count(rw_value_get(value, "pid"), INT_MAX, 0);
    return false;
}

int rw_card_read(struct rw_card *card, const char *recording, struct rw_arena *arena)
{
    *card = (struct rw_card){0};
    char *path = rw_format("%s/" CARD, recording);
    struct stat status;
    int error = stat(path, &status) < 0 || access(path, R_OK) < 0 ? errno : 0;
    if (!error && S_ISREG(status.st_mode) && status.st_size <= MAX_CARD_BYTES) {
        struct rw_input input = {0};
        if (rw_input_open(&input, path))
            rw_json_read(&input, (struct rw_json_reader){
                                     .take = take_card, .context = &(struct reading){card, arena}});
        rw_input_close(&input);
    }
    for (size_t i = 0; !error && i < RW_COUNT_OF(texts); i++)
        if (texts[i].required && !*(const char **)((char *)card + texts[i].offset))
            error = access(path, F_OK) < 0 ? errno : EBADMSG;
    free(path);
    return -error;
}
