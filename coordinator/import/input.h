/* A file's content, a block at a time: unzipped if it is gzip, and less a byte-order mark. */
#ifndef RW_INPUT_H
#define RW_INPUT_H

#include "base.h"

#include <stdbool.h>

#define RW_INPUT_BLOCK_BYTES (256 << 10)
#define RW_INPUT_PADDING_BYTES 16

struct rw_input {
    const char *path;
    bool cut_off; /* it ends too early; set here for gzip, and by the format's reader */
    char *error;  /* the first failure, with the path and the position */

    /* Of the place that a failure is about. The reader keeps these up; `line` is 0 if unknown. */
    uint64_t offset;
    uint64_t line;

    void (*progress)(void *context, uint64_t file_offset); /* or NULL */
    void *context;
    struct rw_input_state *state;
};

/* `path` must outlive the input. Even after a failure, call rw_input_close(). */
bool rw_input_open(struct rw_input *input, const char *path);
void rw_input_close(struct rw_input *input);

/* The next block, which the caller may change, and which lasts until the next call. Returns 0 at
 * the end and after a failure. Padding that may be read follows a block, and begins with a zero. */
size_t rw_input_next(struct rw_input *input, uint8_t **block);

/* Back to the start; forgets a failure. */
void rw_input_rewind(struct rw_input *input);

/* Sets `error`, unless it is set. Returns false. */
bool rw_input_fail(struct rw_input *input, const char *format, ...) RW_PRINTF(2, 3);

#endif
