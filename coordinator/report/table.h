/* Plain-text layout: tables and wrapped paragraphs. */
#ifndef RW_TABLE_H
#define RW_TABLE_H

#include "alloc.h"

#include <stdbool.h>
#include <stdio.h>

#define RW_TABLE_COLUMNS 12
#define RW_LINE_WIDTH 100

/* `layout` has a letter for each column: l or r, for the side that it keeps to. */
struct rw_table {
    const char *layout;
    RW_VECTOR(char *) cells;
};

/* Adds the next cells, row after row. A tab parts one cell from the next. */
void rw_table_add(struct rw_table *table, const char *format, ...) RW_PRINTF(2, 3);

/* Prints the table and frees its cells. */
void rw_table_print(struct rw_table *table, FILE *out);

/* These add one cell, which is a dash unless the value is known. The second rounds to a whole. */
void rw_table_add_if(struct rw_table *table, bool known, const char *format, ...) RW_PRINTF(3, 4);
void rw_table_add_number(struct rw_table *table, bool known, double value, const char *unit);
void rw_table_add_seconds(struct rw_table *table, bool known, double seconds);
void rw_table_add_bytes(struct rw_table *table, bool known, uint64_t bytes);

/* Prints a table that has `shown` of `rows` rows under its heading; with no rows, nothing. */
void rw_table_finish(const char *heading, struct rw_table *table, size_t rows, size_t shown,
                     FILE *out);

/* How much of the text fits in `limit` bytes, with no character of UTF-8 cut in two. */
int rw_fitting(const char *text, size_t limit);

/* Says how many rows were left out, if `count` is past `limit`. */
void rw_print_rest(FILE *out, size_t count, size_t limit);

/* Prints `lead` and then `text`, with later lines indented as far as the lead reaches. */
void rw_paragraph(FILE *out, const char *lead, const char *text);
void rw_paragraph_within(FILE *out, int line_width, const char *lead, const char *text);

#endif
