/* Stands in for libFuzzer where there is no clang: it runs each file, and then seeded mutations of
 * them, with no guidance by coverage. The input that it died of is left in LAST_INPUT.
 *
 * usage: fuzz --target=NAME -runs=COUNT FILE... */
#include "fuzz.h"

#include <stdio.h>
#include <string.h>

#define LAST_INPUT "last-input"
#define RUNS_FLAG "-runs="
#define ROOM (1 << 20)

static uint64_t state;

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room)
{
    struct fuzz_input input = {data, size, room, 0};
    size_t at = fuzz_below(&state, size), from = fuzz_below(&state, size);
    size_t bytes =
        fuzz_below(&state, rw_min(32, (int64_t)size - rw_max((int64_t)at, (int64_t)from)));
    uint8_t byte = (uint8_t)fuzz_number(&state, size ? data[at] : 0);
    uint64_t way = fuzz_below(&state, 8);
    if (way == 0)
        return at;
    if (way == 1)
        fuzz_splice(&input, at, bytes, "", 0);
    else if (way == 2)
        fuzz_splice(&input, at, 0, data + from, bytes);
    else
        fuzz_splice(&input, at, size && way > 3, &byte, 1);
    return input.size;
}

static size_t load(const char *path, uint8_t *data)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        perror(path);
        exit(2);
    }
    size_t size = fread(data, 1, ROOM, file);
    fclose(file);
    return size;
}

/* The copy has no room to spare, so that a sanitizer sees a read past its end. */
static void try(const uint8_t *data, size_t size)
{
    fuzz_write(LAST_INPUT, data, size);
    uint8_t *copy = memcpy(rw_calloc(size, 1), data, size);
    LLVMFuzzerTestOneInput(copy, size);
    free(copy);
}

int main(int argc, char **argv)
{
    static uint8_t data[ROOM];
    LLVMFuzzerInitialize(&argc, &argv);
    unsigned runs = 0;
    int first = 1;
    for (; first < argc && argv[first][0] == '-'; first++)
        if (strncmp(argv[first], RUNS_FLAG, strlen(RUNS_FLAG)) == 0)
            runs = strtoul(argv[first] + strlen(RUNS_FLAG), NULL, 10);
    for (int i = first; i < argc; i++)
        try(data, load(argv[i], data));
    for (unsigned run = 0; run < runs && first < argc; run++) {
        size_t size = load(argv[first + run % (argc - first)], data);
        for (uint64_t changes = 1 + fuzz_below(&state, 4); changes > 0; changes--)
            size = LLVMFuzzerCustomMutator(data, size, ROOM, (unsigned)random_bits(&state));
        try(data, size);
    }
    printf("%d files and %u mutations\n", argc - first, runs);
    return 0;
}
