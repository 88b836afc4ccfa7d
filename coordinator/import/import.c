#include "import.h"

#include "flight.h"
#include "importer.h"
#include "json_lines.h"
#include "json_stream.h"
#include "kineto.h"
#include "words.h"

#include <errno.h>
#include <fts.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

/* Ends with NULL. */
static const struct rw_importer *const importers[] = {
    &rw_kineto_importer,
    &rw_json_lines_importer,
    &rw_flight_importer,
    NULL,
};

#define IMPORTER_COUNT RW_COUNT_OF(importers)
#define KNOWN_FORMATS                                                                              \
    "a PyTorch profiler trace, a Flight Recorder dump or a file of JSON Lines events"

struct file {
    char *path;
    uint64_t bytes;
    dev_t device;
    ino_t inode;
    bool named; /* by the user, and not just in a folder */
};

struct import {
    struct rw_sink *sink;
    RW_VECTOR(struct file) files;
    uint64_t total_bytes;
    uint64_t done_bytes;
    size_t strays;
    char *first_stray; /* its path, and what is wrong with it if that is known */
    void *states[IMPORTER_COUNT];
    size_t counts[IMPORTER_COUNT];
};

static void add_file(struct import *import, const FTSENT *entry)
{
    const struct stat *status = entry->fts_statp;
    bool named = entry->fts_level == FTS_ROOTLEVEL;
    for (size_t i = 0; i < import->files.count; i++) {
        struct file *file = &import->files.items[i];
        if (file->inode == status->st_ino && file->device == status->st_dev) {
            file->named |= named;
            return;
        }
    }
    RW_PUSH(import->files, (struct file){rw_strdup(entry->fts_path), status->st_size,
                                         status->st_dev, status->st_ino, named});
    import->total_bytes += status->st_size;
}

static bool visit(struct import *import, FTS *walk, FTSENT *entry)
{
    bool named = entry->fts_level == FTS_ROOTLEVEL;
    int info = entry->fts_info;
    if (!named && entry->fts_name[0] == '.') {
        fts_set(walk, entry, FTS_SKIP); /* such as editors' copies of the files beside it */
    } else if (info == FTS_F) {
        add_file(import, entry);
    } else if (info == FTS_DNR || info == FTS_ERR || info == FTS_NS || info == FTS_SLNONE) {
        rw_sink_say(import->sink, "%scannot read %s: %s", named ? "" : "warning: ", entry->fts_path,
                    strerror(info == FTS_SLNONE ? ENOENT : entry->fts_errno));
        return !named;
    } else if (info == FTS_DEFAULT && named) {
        return rw_sink_say(import->sink, "%s is neither a file nor a folder", entry->fts_path);
    }
    return true;
}

static int compare_files(const void *left, const void *right)
{
    return strverscmp(((const struct file *)left)->path, ((const struct file *)right)->path);
}

static bool list_files(struct import *import, char *const *paths)
{
    FTS *walk = fts_open(paths, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        return rw_sink_say(import->sink, "cannot read the paths: %s", strerror(errno));
    bool sound = true;
    for (FTSENT *entry; sound && (entry = fts_read(walk));)
        sound = visit(import, walk, entry);
    fts_close(walk);
    if (import->files.count)
        qsort(import->files.items, import->files.count, sizeof(struct file), compare_files);
    return sound;
}

struct sniff {
    const bool *refused;
    int found;
};

static enum rw_json_choice sniff_key(void *context, const char *key)
{
    struct sniff *sniff = context;
    for (int i = 0; importers[i]; i++) {
        for (const char *const *known = importers[i]->keys; known && *known; known++) {
            if (!sniff->refused[i] && strcmp(*known, key) == 0) {
                sniff->found = i;
                return RW_JSON_STOP;
            }
        }
    }
    return RW_JSON_SKIP;
}

/* The importer to offer the file to, or -1. */
static int sniff(struct rw_input *input, const bool *refused)
{
    uint8_t *head;
    rw_input_rewind(input);
    size_t bytes = rw_input_next(input, &head), blank = 0;
    for (int i = 0; bytes && importers[i]; i++)
        if (!refused[i] && importers[i]->claims && importers[i]->claims(head, bytes))
            return i;
    while (blank < bytes && head[blank] && strchr(" \t\r\n", head[blank]))
        blank++;
    if (!bytes || (blank < bytes && head[blank] != '{'))
        return -1;
    rw_input_rewind(input);
    struct sniff sniff = {refused, -1};
    rw_json_read(input, (struct rw_json_reader){.choose = sniff_key, .context = &sniff});
    return sniff.found;
}

static void show_progress(void *context, uint64_t file_offset)
{
    struct import *import = context;
    rw_sink_progress(import->sink, "reading",
                     (double)(import->done_bytes + file_offset) /
                         ((double)import->total_bytes + 1));
}

static bool pass_over(struct import *import, const struct file *file, const struct rw_input *input)
{
    /* Several names may be a shell's pattern, which takes in as much as a folder does. */
    if (!file->named || import->files.count > 1) {
        if (import->strays++ == 0)
            import->first_stray = rw_strdup(input->error ? input->error : file->path);
        return true;
    }
    if (input->error)
        return rw_sink_say(import->sink, "%s; it is not " KNOWN_FORMATS, input->error);
    return rw_sink_say(import->sink, "%s %s " KNOWN_FORMATS, file->path,
                       !file->bytes     ? "is empty, and so is not"
                       : input->cut_off ? "ends before it shows itself to be"
                                        : "is not");
}

static bool read_file(struct import *import, const struct file *file, struct rw_input *input)
{
    bool refused[IMPORTER_COUNT] = {false};
    input->context = import;
    for (int i; (i = sniff(input, refused)) >= 0; refused[i] = true) {
        if (!import->states[i])
            import->states[i] = importers[i]->create(import->sink);
        rw_input_rewind(input);
        input->progress = show_progress;
        enum rw_read result = importers[i]->read(import->states[i], input);
        input->progress = NULL;
        if (result == RW_READ_FAILED)
            return rw_sink_say(import->sink, "%s", input->error);
        if (result == RW_READ_FOREIGN)
            continue;
        import->counts[i]++;
        if (input->cut_off)
            rw_sink_gap(import->sink, "cut_off", true,
                        "%s is cut off at byte %" PRIu64 ". What came before was read.", file->path,
                        input->offset);
        return true;
    }
    return pass_over(import, file, input);
}

static bool read_files(struct import *import)
{
    bool sound = true;
    for (size_t i = 0; sound && i < import->files.count; i++) {
        const struct file *file = &import->files.items[i];
        struct rw_input input;
        if (rw_input_open(&input, file->path)) {
            sound = read_file(import, file, &input) && !rw_sink_failed(import->sink);
        } else {
            rw_sink_say(import->sink, "%s%s", file->named ? "" : "warning: ", input.error);
            sound = !file->named;
        }
        rw_input_close(&input);
        import->done_bytes += file->bytes;
    }
    if (sound)
        rw_sink_progress(import->sink, "reading", 1);
    return sound;
}

static bool emit(struct import *import, char *const *paths)
{
    if (import->strays)
        rw_sink_say(import->sink, "skipped %zu file%s of no known format, such as %s",
                    import->strays, rw_plural(import->strays), import->first_stray);
    bool found = false;
    for (int i = 0; importers[i]; i++) {
        if (!import->counts[i])
            continue;
        found = true;
        rw_sink_say(import->sink, "read %zu %s%s", import->counts[i], importers[i]->noun,
                    rw_plural(import->counts[i]));
        if (!importers[i]->emit(import->states[i]))
            return false;
    }
    if (!found)
        return rw_sink_say(import->sink, "nothing to import: no file in %s%s is " KNOWN_FORMATS,
                           paths[0], paths[1] ? " or the other paths" : "");
    return rw_sink_finish(import->sink);
}

bool rw_import(char *const *paths, struct rw_import_listener listener)
{
    struct import import = {.sink = rw_sink_create(listener)};
    bool done = list_files(&import, paths) && read_files(&import) && emit(&import, paths);
    for (int i = 0; importers[i]; i++)
        if (import.states[i])
            importers[i]->destroy(import.states[i]);
    for (size_t i = 0; i < import.files.count; i++)
        free(import.files.items[i].path);
    free(import.files.items);
    free(import.first_stray);
    rw_sink_destroy(import.sink);
    return done;
}
