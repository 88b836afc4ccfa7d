#include "codec.h"
#include "format.h"
#include "unit.h"
#include "words.h"

#include <string.h>

static void numbers_read_as_people_write_them(void **state)
{
    (void)state;
    assert_string_equal(rw_say_seconds(0.04104).text, "41.0 ms");
    assert_string_equal(rw_say_seconds(0.99996).text, "1.00 s");
    assert_string_equal(rw_say_seconds(250e-6).text, "250 us");
    assert_string_equal(rw_say_seconds(0).text, "0 s");
    assert_string_equal(rw_say_bytes(8).text, "8 B");
    assert_string_equal(rw_say_bytes(3 << 19).text, "1.50 MiB");
}

static void rank_lists_are_short(void **state)
{
    (void)state;
    assert_string_equal(rw_say_ranks((int32_t[]){0, 1, 2, 3, 4, 5, 6, 9}, 8).text, "ranks 0-6,9");
    assert_string_equal(rw_say_ranks((int32_t[]){7}, 1).text, "rank 7");
    int32_t odd[5000];
    for (int i = 0; i < 5000; i++)
        odd[i] = 1000001 + 2 * i;
    assert_non_null(strstr(rw_say_rank_list(odd, 5000).text, ",... (5000 in all)"));
}

static void only_printable_utf8_is_kept(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"n\xc3\xb8"
         "de \xf0\x9f\x9a\x80",
         "n\xc3\xb8"
         "de \xf0\x9f\x9a\x80"},
        {"\x1b[2J\n\t\x7f", "?[2J???"},
        {"\xc2\x9b", "??"},
        {"\xe2\x80\xaex\xe2\x80\xac \xe2\x81\xa7x\xe2\x81\xa9 \xd8\x9c", "???x??? ???x??? ??"},
        {"\xd7\x90\xe2\x80\xa6", "\xd7\x90\xe2\x80\xa6"},
        {"\xc0\xaf\xff", "???"},
        {"\xed\xa0\x80", "???"},
        {"cut \xe2\x82", "cut ??"},
    };
    for (size_t i = 0; i < RW_COUNT_OF(cases); i++) {
        char *text = rw_printable(cases[i][0], 100);
        assert_string_equal(text, cases[i][1]);
        free(text);
    }
}

static void every_format_renders_a_stored_finding_of_a_new_kind(void **state)
{
    (void)state;
    char awkward[] = "\"<b>%s%n\\\x1b[31m\n\xff";
    struct rw_draft made, loaded;
    rw_draft_init(&made);
    rw_draft_init(&loaded);
    Rw__Finding *finding = rw_draft_finding(&made, "brand_new", RW_CRITICAL);
    made.report->verdict = made.report->summary = awkward;
    finding->title = finding->description = finding->suggestion = awkward;
    rw_draft_metric(&made, finding, awkward, NAN);
    rw_draft_metric(&made, finding, awkward, 1);
    RW_APPEND(&made, finding, hosts, awkward);
    rw_draft_gap(&made, "brand_new", false, awkward);
    assert_true(rw_draft_load(&loaded, rw_pack(&made.report->base, &made.arena)));

    for (const struct rw_format *format = rw_formats; format->name; format++) {
        if (!format->render || format->render == rw_render_html)
            continue;
        char *text;
        size_t length;
        FILE *out = open_memstream(&text, &length);
        format->render(loaded.report, out);
        fclose(out);
        assert_non_null(strstr(text, "<b>%s%n"));
        assert_non_null(strcasestr(text, "critical"));
        assert_null(strpbrk(text, "\x1b\xff"));
        assert_null(strstr(text, "nan"));
        free(text);
    }
    rw_draft_clear(&made);
    rw_draft_clear(&loaded);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_read_as_people_write_them),
        cmocka_unit_test(rank_lists_are_short),
        cmocka_unit_test(only_printable_utf8_is_kept),
        cmocka_unit_test(every_format_renders_a_stored_finding_of_a_new_kind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
