/* Fuzz targets, for libFuzzer or for driver.c. docs/fuzzing.md says how to run them. */
#ifndef RW_FUZZ_H
#define RW_FUZZ_H

#include "alloc.h"
#include "draft.h"
#include "random.h"

#include <stdbool.h>

/* An input that is being changed in place. */
struct fuzz_input {
    uint8_t *data;
    size_t size;
    size_t room;
    uint64_t random;
};

struct fuzz_target {
    const char *name;
    void (*run)(const uint8_t *data, size_t size);
    /* Makes a change that respects the format. After false, the bytes are changed blindly. */
    bool (*mutate)(struct fuzz_input *input);
    /* Where it has many, it saves one in so many. NULL if seeds.py makes them all. */
    void (*save_seeds)(unsigned one_in);
};

extern const struct fuzz_target fuzz_wire, fuzz_journal, fuzz_ring, fuzz_profiler, fuzz_json_lines,
    fuzz_flight, fuzz_config;

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

static inline uint64_t fuzz_below(uint64_t *random, uint64_t limit)
{
    return limit ? random_bits(random) % limit : 0;
}

/* A number near `old`, or at the edge of a type or of a limit. */
uint64_t fuzz_number(uint64_t *random, uint64_t old);

/* Replaces `old_bytes` at `at` by `text`, which may lie in the input. False if that has no room. */
bool fuzz_splice(struct fuzz_input *input, size_t at, size_t old_bytes, const void *text,
                 size_t bytes);

/* Changes a value, a line or an object of JSON, or of text like it. */
bool fuzz_mutate_text(struct fuzz_input *input);

/* Changes one field somewhere in the message. `*random` alone chooses which, so that equal seeds
 * make the same change in like messages. What is added goes into `arena`. */
void fuzz_mutate_message(ProtobufCMessage *message, uint64_t *random, struct rw_arena *arena);

/* Writes a file into the present folder, which is the run's own. */
void fuzz_write(const char *name, const void *data, size_t size);

/* Fails unless the report is well-formed as JSON, and in one more format that `choice` picks. */
void fuzz_check_report(const Rw__Report *report, size_t choice);

/* Finishes and destroys the analysis, and checks its report. */
struct rw_analysis;
void fuzz_conclude(struct rw_analysis *analysis, size_t choice);

#endif
