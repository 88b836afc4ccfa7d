#include "input.h"

#include "alloc.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <zlib.h>

/* Real recordings unzip to 10 to 50 times their size, and gzip can reach 1,000. */
#define MAX_RATIO 256
#define ANY_RATIO_BYTES (64ULL << 20)
#define MARK "\xef\xbb\xbf"

struct rw_input_state {
    gzFile file;
    uint64_t given_bytes;
    uint8_t block[RW_INPUT_BLOCK_BYTES + RW_INPUT_PADDING_BYTES];
};

bool rw_input_open(struct rw_input *input, const char *path)
{
    *input = (struct rw_input){.path = path, .state = rw_calloc(1, sizeof(*input->state))};
    input->state->file = gzopen(path, "rbe");
    if (!input->state->file) {
        input->error = rw_format("cannot read %s: %s", path, strerror(errno));
        return false;
    }
    gzbuffer(input->state->file, RW_INPUT_BLOCK_BYTES / 4);
    return true;
}

void rw_input_close(struct rw_input *input)
{
    if (input->state->file)
        gzclose(input->state->file);
    free(input->state);
    free(input->error);
}

size_t rw_input_next(struct rw_input *input, uint8_t **block)
{
    struct rw_input_state *state = input->state;
    *block = state->block;
    if (input->error)
        return 0;
    int bytes = gzread(state->file, state->block, RW_INPUT_BLOCK_BYTES), error = errno, status;
    gzerror(state->file, &status);
    if (status == Z_BUF_ERROR) {
        input->cut_off = true;
    } else if (status != Z_OK) {
        input->offset = state->given_bytes;
        input->line = 0;
        return rw_input_fail(input, "%s",
                             status == Z_ERRNO ? strerror(error)
                                               : "the gzip data after this place is damaged");
    }
    if (bytes <= 0)
        return 0;
    uint64_t file_offset = (uint64_t)gzoffset(state->file);
    if (state->given_bytes > ANY_RATIO_BYTES && state->given_bytes / MAX_RATIO > file_offset) {
        input->offset = state->given_bytes;
        input->line = 0;
        return rw_input_fail(input,
                             "it unzips to more than %d times its size; if it is a real recording, "
                             "unzip it first",
                             MAX_RATIO);
    }
    if (input->progress)
        input->progress(input->context, file_offset);
    size_t mark = strlen(MARK);
    if (state->given_bytes || (size_t)bytes < mark || memcmp(state->block, MARK, mark) != 0)
        mark = 0;
    state->given_bytes += bytes;
    state->block[bytes] = 0;
    *block += mark;
    return bytes - mark;
}

void rw_input_rewind(struct rw_input *input)
{
    gzclearerr(input->state->file);
    gzrewind(input->state->file);
    free(input->error);
    input->error = NULL;
    input->cut_off = false;
    input->offset = input->line = input->state->given_bytes = 0;
}

bool rw_input_fail(struct rw_input *input, const char *format, ...)
{
    if (input->error)
        return false;
    char cause[512], line[32] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    if (input->line)
        snprintf(line, sizeof(line), "line %" PRIu64 ", ", input->line);
    input->error = rw_format("%s, %sbyte %" PRIu64 "%s: %s", input->path, line, input->offset,
                             gzdirect(input->state->file) ? "" : " once unzipped", cause);
    return false;
}
