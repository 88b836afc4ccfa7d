/* What must hold of a report in every format, whatever it was made from. */
#ifndef RW_TEST_WELL_FORMED_H
#define RW_TEST_WELL_FORMED_H

#include "format.h"
#include "unit.h"
#include "words.h"

#include <string.h>
#include <yajl/yajl_parse.h>

/* Cuts `text` into its lines. */
static inline void assert_printable(char *text)
{
    for (const char *line; (line = strsep(&text, "\n"));) {
        char *printable = rw_printable(line, strlen(line));
        assert_string_equal(line, printable);
        free(printable);
    }
}

static inline void assert_json(const char *text, size_t bytes)
{
    yajl_handle parser = yajl_alloc(NULL, NULL, NULL);
    assert_int_equal(yajl_parse(parser, (const unsigned char *)text, bytes), yajl_status_ok);
    assert_int_equal(yajl_complete_parse(parser), yajl_status_ok);
    yajl_free(parser);
}

static inline void assert_well_formed_as(const struct rw_format *format, const Rw__Report *report)
{
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&text, &bytes);
    format->render(report, out);
    fclose(out);
    if (format->render == rw_render_json)
        assert_json(text, bytes);
    assert_printable(text);
    free(text);
}

static inline void assert_well_formed(const Rw__Report *report)
{
    for (const struct rw_format *format = rw_formats; format->name; format++)
        if (format->render)
            assert_well_formed_as(format, report);
}

#endif
