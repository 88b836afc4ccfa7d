#include "table.h"

#include "words.h"

#include <stdarg.h>
#include <string.h>

/* In characters of UTF-8. */
static int width_of(const char *text, size_t bytes)
{
    int width = 0;
    for (size_t i = 0; i < bytes; i++)
        width += (text[i] & 0xc0) != 0x80;
    return width;
}

RW_PRINTF(2, 0) static void add_cells(struct rw_table *table, const char *format, va_list arguments)
{
    char text[2048], *rest = text;
    vsnprintf(text, sizeof(text), format, arguments);
    for (const char *cell; (cell = strsep(&rest, "\t"));)
        RW_PUSH(table->cells, rw_strdup(cell));
}

void rw_table_add(struct rw_table *table, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_cells(table, format, arguments);
    va_end(arguments);
}

void rw_table_add_if(struct rw_table *table, bool known, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (known)
        add_cells(table, format, arguments);
    else
        rw_table_add(table, "-");
    va_end(arguments);
}

void rw_table_add_number(struct rw_table *table, bool known, double value, const char *unit)
{
    rw_table_add_if(table, known, "%.0f%s", value, unit);
}

void rw_table_add_seconds(struct rw_table *table, bool known, double seconds)
{
    rw_table_add_if(table, known, "%s", rw_say_seconds(seconds).text);
}

void rw_table_add_bytes(struct rw_table *table, bool known, uint64_t bytes)
{
    rw_table_add_if(table, known, "%s", rw_say_bytes((double)bytes).text);
}

void rw_table_print(struct rw_table *table, FILE *out)
{
    size_t columns = strlen(table->layout);
    int widths[RW_TABLE_COLUMNS] = {0};
    for (size_t i = 0; i < table->cells.count; i++) {
        const char *cell = table->cells.items[i];
        widths[i % columns] = (int)rw_max(widths[i % columns], width_of(cell, strlen(cell)));
    }
    for (size_t i = 0; i < table->cells.count; i++) {
        char *cell = table->cells.items[i];
        bool last = i % columns == columns - 1, right = table->layout[i % columns] == 'r';
        int padding = widths[i % columns] - width_of(cell, strlen(cell));
        fprintf(out, "  %*s%s%*s%s", right ? padding : 0, "", cell, right || last ? 0 : padding, "",
                last ? "\n" : "");
        free(cell);
    }
    free(table->cells.items);
    *table = (struct rw_table){.layout = table->layout};
}

void rw_paragraph(FILE *out, const char *lead, const char *text)
{
    rw_paragraph_within(out, RW_LINE_WIDTH, lead, text);
}

void rw_paragraph_within(FILE *out, int line_width, const char *lead, const char *text)
{
    int indent = (int)strlen(lead), column = indent;
    fputs(lead, out);
    while (*text) {
        size_t bytes = strcspn(text, " ");
        int width = width_of(text, bytes);
        if (column > indent && column + 1 + width > line_width) {
            fprintf(out, "\n%*s", indent, "");
            column = indent;
        } else if (column > indent) {
            fputc(' ', out);
            column++;
        }
        fwrite(text, 1, bytes, out);
        column += width;
        text += bytes + strspn(text + bytes, " ");
    }
    fputc('\n', out);
}

void rw_print_rest(FILE *out, size_t count, size_t limit)
{
    if (count > limit)
        fprintf(out, "  ... and %zu more in report.json\n", count - limit);
}

int rw_fitting(const char *text, size_t limit)
{
    size_t bytes = strnlen(text, limit);
    while (bytes && (text[bytes] & 0xc0) == 0x80)
        bytes--;
    return (int)bytes;
}

void rw_table_finish(const char *heading, struct rw_table *table, size_t rows, size_t shown,
                     FILE *out)
{
    if (rows) {
        fprintf(out, "\n%s\n", heading);
        rw_table_print(table, out);
        rw_print_rest(out, rows, shown);
    }
}
