#include "files.h"

#include "bounds.h"
#include "codec.h"
#include "whole_file.h"

#include <ctype.h>
#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME_BYTES 48
#define ID_END "-00000000T000000-ffffff"

static bool is_harmless(const char *text, size_t at)
{
    char letter = text[at];
    return (isascii(letter) && isalnum(letter)) || letter == '_' ||
           (at && (letter == '-' || (letter == '.' && text[at - 1] != '.')));
}

void rw_job_id_make(char id[RW_JOB_ID_BYTES], const char *name, int64_t unix_s)
{
    size_t length = strnlen(name, NAME_BYTES);
    for (size_t i = 0; i < length; i++)
        id[i] = (char)(is_harmless(name, i) ? name[i] : '_');
    if (!length)
        id[length++] = '_';
    struct tm calendar;
    gmtime_r(&(time_t){unix_s}, &calendar);
    length += strftime(id + length, RW_JOB_ID_BYTES - length, "-%Y%m%dT%H%M%S", &calendar);
    uint32_t random;
    if (getrandom(&random, sizeof(random), GRND_NONBLOCK) != sizeof(random))
        random = (uint32_t)rw_mix(0, rw_monotonic_ns());
    snprintf(id + length, RW_JOB_ID_BYTES - length, "-%06x", random >> 8);
}

bool rw_is_job_id(const char *text)
{
    size_t length = strlen(text), end = strlen(ID_END);
    bool fits = length > end && length <= NAME_BYTES + end;
    for (size_t i = 0; fits && i < length - end; i++)
        fits = is_harmless(text, i);
    for (size_t i = 0; fits && i < end; i++) {
        unsigned char letter = text[length - end + i], model = ID_END[i];
        fits = model == '0' ? isdigit(letter) : model == 'f' ? isxdigit(letter) : letter == model;
    }
    return fits;
}

char *rw_job_folder(const char *state, const char *id)
{
    return rw_format("%s/jobs/%s", state, id);
}

char *rw_job_file(const char *state, const char *id, const char *file)
{
    return rw_format("%s/jobs/%s/%s", state, id, file);
}

int rw_file_save(char *path, ProtobufCBinaryData content)
{
    int result = rw_file_replace(path, content.data, content.len);
    free(path);
    return result;
}

int rw_message_save(char *path, const ProtobufCMessage *message)
{
    struct rw_arena arena = {0};
    int result = rw_file_save(path, rw_pack(message, &arena));
    rw_arena_clear(&arena);
    return result;
}

ProtobufCBinaryData rw_file_load(char *path, struct rw_arena *arena)
{
    ProtobufCBinaryData content = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    free(path);
    if (fd < 0)
        return content;
    struct stat status;
    if (fstat(fd, &status) == 0 && status.st_size > 0 && status.st_size < RW_MAX_BATCH_BYTES) {
        content.data = rw_arena_alloc(arena, status.st_size);
        if (read(fd, content.data, status.st_size) == status.st_size)
            content.len = status.st_size;
    }
    close(fd);
    return content;
}

void *rw_message_load(char *path, const ProtobufCMessageDescriptor *descriptor,
                      struct rw_arena *arena)
{
    ProtobufCBinaryData content = rw_file_load(path, arena);
    return content.len ? rw_unpack(descriptor, content.data, content.len, arena) : NULL;
}

/* Not nftw(): its FTW_MOUNT also skips files, which on an overlay can have another device than
 * their folder. */
static FTS *open_tree(const char *folder)
{
    return fts_open((char *[]){(char *)folder, NULL}, FTS_PHYSICAL | FTS_XDEV | FTS_NOCHDIR, NULL);
}

uint64_t rw_tree_bytes(const char *folder)
{
    uint64_t bytes = 0;
    FTS *tree = open_tree(folder);
    if (!tree)
        return 0;
    for (const FTSENT *entry; (entry = fts_read(tree));)
        if (entry->fts_info != FTS_DP && entry->fts_info != FTS_NS && entry->fts_info != FTS_ERR)
            bytes += rw_max(entry->fts_statp->st_size, entry->fts_statp->st_blocks * S_BLKSIZE);
    fts_close(tree);
    return bytes;
}

void rw_tree_remove(const char *folder)
{
    FTS *tree = open_tree(folder);
    if (!tree)
        return;
    for (const FTSENT *entry; (entry = fts_read(tree));)
        if (entry->fts_info != FTS_D)
            remove(entry->fts_accpath);
    fts_close(tree);
}
