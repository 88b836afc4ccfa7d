/* The config file, as each command reads it. */
#include "fuzz.h"

#include "commands.h"
#include "config.h"
#include "unit.h"

#include <string.h>

#define PATH "./rankwatch.conf"

static void run(const uint8_t *data, size_t size)
{
    size_t count = 0;
    while (rw_commands[count].name)
        count++;
    fuzz_write(PATH, data, size);
    struct rw_config config = {0};
    char *problem = rw_config_read(&config, PATH, rw_commands[count ? size % count : 0].bit);
    if (problem)
        assert_non_null(strstr(problem, PATH));
    for (size_t i = 0; !problem && i < rw_option_count; i++) {
        const struct rw_option *row = &rw_option_table[i];
        struct rw_options options = {0};
        if (config.values[i] && row->argument)
            assert_null(row->parse(config.values[i], (char *)&options + row->offset));
    }
    free(problem);
    rw_arena_clear(&config.arena);
}

/* A file for each option, in the first section that has it. */
static void save_seeds(unsigned one_in)
{
    static const char *const values[] = {"12", "\"90s\" # so", "1.5G", "'127.0.0.1:7'", "~/a",
                                         "on"};
    for (size_t i = 0; i < rw_option_count; i += one_in) {
        const struct rw_command *command = rw_commands;
        while (command[1].name && !(rw_option_table[i].commands & command->bit))
            command++;
        char *text = rw_format("; a comment\n[%s]\n%s = %s\r\n", command->name,
                               rw_option_table[i].name, values[i % RW_COUNT_OF(values)]);
        char *name = rw_format("option-%zu", i);
        fuzz_write(name, text, strlen(text));
        free(name);
        free(text);
    }
}

static bool mutate(struct fuzz_input *input)
{
    return fuzz_below(&input->random, 3) == 0 && fuzz_mutate_text(input);
}

const struct fuzz_target fuzz_config = {"config", run, mutate, save_seeds};
