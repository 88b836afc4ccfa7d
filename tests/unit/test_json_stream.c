#include "json_stream.h"
#include "unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct reading {
    char text[256]; /* the texts of a list's items, each with a bar after it */
    char error[256];
    bool cut_off;
};

static bool take(void *context, const char *key, const struct rw_value *list)
{
    struct reading *reading = context;
    (void)key;
    for (const struct rw_value *item = list->first; item; item = item->next) {
        size_t used = strlen(reading->text);
        snprintf(reading->text + used, sizeof(reading->text) - used, "%s|", item->text);
    }
    return true;
}

static struct reading read_after(size_t blanks, const char *json, size_t length)
{
    struct reading reading = {0};
    int file = memfd_create("json", 0);
    assert_int_equal(dprintf(file, "%*s%.*s", (int)blanks, "", (int)length, json), blanks + length);
    char path[64];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
    struct rw_input input;
    assert_true(rw_input_open(&input, path));
    if (!rw_json_read(&input, (struct rw_json_reader){NULL, take, &reading}))
        snprintf(reading.error, sizeof(reading.error), "%s", input.error);
    reading.cut_off = input.cut_off;
    rw_input_close(&input);
    close(file);
    return reading;
}

static const char sample[] =
    "[\"more than sixteen bytes\", \"a\\\"\\n\t\\u00e9\\ud83d\\ude00\\ud83dx\", 0,"
    "17121954955595546930.25, -1.5e+3, NaN, -Infinity, true, {\"k\" : [null]}]";

static void a_block_may_end_at_any_byte(void **state)
{
    (void)state;
    for (size_t at = 0; at < sizeof(sample); at++) {
        struct reading reading = read_after(RW_INPUT_BLOCK_BYTES - at, sample, strlen(sample));
        assert_string_equal(reading.error, "");
        assert_string_equal(reading.text,
                            "more than sixteen bytes|a\"\n \xc3\xa9\xf0\x9f\x98\x80?x|0|"
                            "17121954955595546930.25|-1.5e+3|nan|-1e999|||");
    }
}

static void a_file_may_end_at_any_byte(void **state)
{
    (void)state;
    for (size_t length = 1; length < strlen(sample); length++) {
        struct reading reading = read_after(0, sample, length);
        assert_true(reading.cut_off && !*reading.error && !*reading.text);
    }
}

static void what_is_no_json_is_refused(void **state)
{
    static const char *const texts[] = {"[01]",    "[1.]",      "[.5]",        "[1e]",     "[-]",
                                        "[1,]",    "[1 2]",     "[1}",         "[tru]",    "{1:2}",
                                        "{\"a\"}", "[\"\\q\"]", "[\"\\u12\"]", "[\"\n\"]", "]"};
    (void)state;
    for (size_t i = 0; i < RW_COUNT_OF(texts); i++)
        assert_non_null(strstr(read_after(0, texts[i], strlen(texts[i])).error, "bad JSON"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_block_may_end_at_any_byte),
        cmocka_unit_test(a_file_may_end_at_any_byte),
        cmocka_unit_test(what_is_no_json_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
