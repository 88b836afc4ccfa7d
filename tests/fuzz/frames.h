/* The input of the wire and journal targets: a journal in which checksums may be left 0 and batches
 * uncompressed, as no mutation would get past those. A real journal is such an input too. */
#ifndef RW_FUZZ_FRAMES_H
#define RW_FUZZ_FRAMES_H

#include "frame.h"
#include "fuzz.h"
#include "wire.pb-c.h"

struct fuzz_frame {
    const uint8_t *start; /* of its bytes in the input */
    size_t bytes;
    bool unsealed;
    struct rw_frame header;
    Rw__Frame *message; /* NULL if the bytes are no frame */
};

/* Takes the next frame, or the bytes before it. False at the end. */
bool fuzz_next_frame(const uint8_t **at, const uint8_t *end, struct fuzz_frame *frame,
                     struct rw_arena *arena);

/* Gives its batch, if it has one, the body that an agent would send. */
void fuzz_compress(Rw__Frame *message, struct rw_arena *arena);

bool fuzz_mutate_frames(struct fuzz_input *input);

/* Saves the frames of the scorecard's simulated jobs, and with `summaries` their reports too. */
void fuzz_save_jobs(unsigned one_in, bool summaries);

#endif
