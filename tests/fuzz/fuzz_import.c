/* The importers, and the analysis of what they make. An input is the files of one import, with
 * BETWEEN_FILES between them. The targets differ in their seeds. */
#include "fuzz.h"

#include "analysis.h"
#include "import.h"
#include "pickle.h"
#include "unit.h"

#include <stdio.h>
#include <string.h>

#define BETWEEN_FILES "\n--next file--\n"
#define MAX_FILES 8

struct import {
    struct rw_analysis *analysis;
    bool said;
};

static bool take_frame(void *context, int64_t time_ns, const Rw__Frame *frame)
{
    struct import *import = context;
    if (!import->analysis) {
        Rw__SegmentStart start = RW__SEGMENT_START__INIT;
        Rw__Frame first = RW__FRAME__INIT;
        start.imported = true;
        first.segment = &start;
        import->analysis = rw_analysis_create((struct rw_analysis_listener){0});
        rw_analysis_feed(import->analysis, time_ns, &first);
    }
    rw_analysis_feed(import->analysis, time_ns, frame);
    return true;
}

static void hear(void *context, const char *text)
{
    ((struct import *)context)->said = strlen(text) > 0;
}

static void ignore_progress(void *context, const char *stage, double done)
{
    (void)context, (void)stage, (void)done;
}

static void run(const uint8_t *data, size_t size)
{
    char names[MAX_FILES][32], *paths[MAX_FILES + 1] = {NULL};
    const uint8_t *end = data + size;
    for (int i = 0; i < MAX_FILES && data; i++) {
        const uint8_t *next = memmem(data, end - data, BETWEEN_FILES, strlen(BETWEEN_FILES));
        snprintf(paths[i] = names[i], sizeof(names[i]), "rank_%d", i);
        fuzz_write(paths[i], data, (next ? next : end) - data);
        data = next ? next + strlen(BETWEEN_FILES) : NULL;
    }
    struct import import = {0};
    bool done = rw_import(paths, (struct rw_import_listener){.frame = take_frame,
                                                             .say = hear,
                                                             .progress = ignore_progress,
                                                             .context = &import,
                                                             .scratch = "."});
    assert_true(done || import.said);
    if (import.analysis)
        fuzz_conclude(import.analysis, size);
}

/* Gives a pickle's integer of one byte another value and width. */
static bool mutate_pickle(struct fuzz_input *input)
{
    size_t from = fuzz_below(&input->random, input->size);
    const uint8_t *old = memchr(input->data + from, 'K', input->size - from - 1);
    if (!old || fuzz_below(&input->random, 2))
        return false;
    uint8_t new[10] = {0x8a, 8};
    uint64_t number = htole64(fuzz_number(&input->random, old[1]));
    memcpy(new + 2, &number, sizeof(number));
    return fuzz_splice(input, old - input->data, 2, new, sizeof(new));
}

static bool mutate(struct fuzz_input *input)
{
    return rw_pickle_claims(input->data, input->size) ? mutate_pickle(input)
                                                      : fuzz_mutate_text(input);
}

const struct fuzz_target fuzz_profiler = {"profiler", run, mutate, NULL};
const struct fuzz_target fuzz_json_lines = {"json_lines", run, mutate, NULL};
const struct fuzz_target fuzz_flight = {"flight", run, mutate, NULL};
