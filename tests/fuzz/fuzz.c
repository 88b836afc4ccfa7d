/* libFuzzer's entry points. One program has all targets, and --target=NAME picks one.
 *
 * With --seeds=ONE_IN it writes seeds into the present folder, and ends. Otherwise it writes
 * each input's files there, so give every run an empty one. */
#include "fuzz.h"

#include "analysis.h"
#include "well_formed.h"

#include <fcntl.h>
#include <unistd.h>

#define TARGET_FLAG "--target="
#define SEEDS_FLAG "--seeds="

static const struct fuzz_target *const targets[] = {&fuzz_wire,     &fuzz_ring,       &fuzz_journal,
                                                    &fuzz_profiler, &fuzz_json_lines, &fuzz_flight,
                                                    &fuzz_config};

static const struct fuzz_target *target;

int LLVMFuzzerInitialize(int *argc, char ***argv) // NOLINT(readability-non-const-parameter)
{
    unsigned seeds = 0;
    for (int i = 1; i < *argc; i++) {
        const char *word = (*argv)[i];
        if (strncmp(word, SEEDS_FLAG, strlen(SEEDS_FLAG)) == 0)
            seeds = strtoul(word + strlen(SEEDS_FLAG), NULL, 10);
        for (size_t j = 0; j < RW_COUNT_OF(targets); j++)
            if (strncmp(word, TARGET_FLAG, strlen(TARGET_FLAG)) == 0 &&
                strcmp(word + strlen(TARGET_FLAG), targets[j]->name) == 0)
                target = targets[j];
    }
    if (!target) {
        fputs("give " TARGET_FLAG " and one of:", stderr);
        for (size_t j = 0; j < RW_COUNT_OF(targets); j++)
            fprintf(stderr, " %s", targets[j]->name);
        fputc('\n', stderr);
        exit(2);
    }
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    if (seeds && target->save_seeds)
        target->save_seeds(seeds);
    if (seeds)
        exit(0);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    target->run(data, size);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    struct fuzz_input input = {data, size, room, rw_mix(0, seed)};
    if (size && fuzz_below(&input.random, 8) && target->mutate(&input))
        return input.size;
    return LLVMFuzzerMutate(data, input.size, room);
}

uint64_t fuzz_number(uint64_t *random, uint64_t old)
{
    uint64_t power = 1ULL << fuzz_below(random, 64), nudge = fuzz_below(random, 5) - 2;
    static const uint8_t edges[] = {8, 14, 16, 20, 31, 32, 40, 53, 60, 61, 62, 63};
    switch (fuzz_below(random, 10)) {
    case 0:
        return nudge;
    case 1:
        return fuzz_below(random, 32);
    case 2:
        return old + nudge;
    case 3:
        return old ^ power;
    case 4:
        return old + (1ULL << fuzz_below(random, 40));
    case 5:
        return old - (1ULL << fuzz_below(random, 40));
    case 6:
        return fuzz_below(random, 2) ? old * (2 + fuzz_below(random, 30)) : old / 4;
    case 7:
        return fuzz_below(random, 2) ? power : -old;
    default:
        return (1ULL << edges[fuzz_below(random, sizeof(edges))]) + nudge;
    }
}

bool fuzz_splice(struct fuzz_input *input, size_t at, size_t old_bytes, const void *text,
                 size_t bytes)
{
    if (input->size - old_bytes + bytes > input->room)
        return false;
    void *copy = rw_calloc(bytes, 1);
    if (bytes)
        memcpy(copy, text, bytes);
    memmove(input->data + at + bytes, input->data + at + old_bytes, input->size - at - old_bytes);
    memcpy(input->data + at, copy, bytes);
    input->size = input->size - old_bytes + bytes;
    free(copy);
    return true;
}

void fuzz_write(const char *name, const void *data, size_t size)
{
    int fd = open(name, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    assert_true(fd >= 0);
    assert_int_equal(size ? write(fd, data, size) : 0, size);
    assert_int_equal(ftruncate(fd, (off_t)size), 0);
    close(fd);
}

void fuzz_check_report(const Rw__Report *report, size_t choice)
{
    size_t count = 0;
    while (rw_formats[count].name)
        count++;
    for (size_t i = 0; i < count; i++)
        if (rw_formats[i].render == rw_render_json || (rw_formats[i].render && i == choice % count))
            assert_well_formed_as(&rw_formats[i], report);
}

void fuzz_conclude(struct rw_analysis *analysis, size_t choice)
{
    struct rw_draft draft;
    rw_draft_init(&draft);
    rw_analysis_finish(analysis);
    rw_analysis_report(analysis, &draft);
    rw_analysis_destroy(analysis);
    fuzz_check_report(draft.report, choice);
    rw_draft_clear(&draft);
}
