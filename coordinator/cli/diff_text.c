#include "diff_text.h"

#include "table.h"
#include "words.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define MOST_ROWS 20
#define MOST_MINOR_ROWS 8
#define LABEL_BYTES 90

static void add_row(struct rw_table *table, const Rw__Change *change)
{
    int bytes = rw_fitting(change->label, LABEL_BYTES);
    rw_table_add(table, "%s", change->kind);
    rw_table_add_seconds(table, change->has_before_s, change->before_s);
    rw_table_add_seconds(table, change->has_after_s, change->after_s);
    if (change->has_change)
        rw_table_add(table, "%+.0f%%", round(100 * change->change) + 0.0);
    else
        rw_table_add(table, "-");
    if (change->has_noise)
        rw_table_add(table, "%.0f%%", 100 * change->noise);
    else
        rw_table_add(table, "-");
    rw_table_add(table, "%s\t%.*s%s%s", change->severity ? change->severity : "", bytes,
                 change->label, change->label[bytes] ? "..." : "",
                 !change->statistic                         ? ""
                 : strcmp(change->statistic, "median") == 0 ? " (median)"
                                                            : " (fastest tenth)");
}

static void print_changes(const char *heading, Rw__Change *const *changes, size_t count,
                          const char *status, bool follows, size_t most, FILE *out)
{
    struct rw_table table = {.layout = "lrrrrll"};
    size_t rows = 0;
    for (size_t i = 0; i < count; i++) {
        if (status && (strcmp(changes[i]->status, status) != 0 || !changes[i]->follows == follows))
            continue;
        if (rows == 0)
            rw_table_add(&table, "\tbefore\tafter\tchange\tnoise\t\twhat");
        if (rows++ < most)
            add_row(&table, changes[i]);
    }
    if (rows == 0)
        return;
    fprintf(out, "\n%s\n", heading);
    rw_table_print(&table, out);
    if (rows > most)
        fprintf(out, "  ... and %zu more with --format json\n", rows - most);
}

static void print_run(const char *title, const Rw__DiffRun *run, FILE *out)
{
    fprintf(out, "  %-7s %s: %u rank%s", title, run->path, run->ranks, rw_plural(run->ranks));
    if (run->has_steps)
        fprintf(out, ", %" PRIu64 " step%s", run->steps, rw_plural(run->steps));
    fputs(run->imported ? ", imported\n" : "\n", out);
}

static void print_parts(const Rw__Diff *diff, FILE *out)
{
    static const struct {
        const char *heading;
        const char *status;
        bool follows;
        size_t most;
    } sections[] = {
        {"Slower", "slower", false, MOST_ROWS},
        {"Slower as a result", "slower", true, MOST_MINOR_ROWS},
        {"Faster", "faster", false, MOST_ROWS},
        {"Faster as a result", "faster", true, MOST_MINOR_ROWS},
        {"Only after", "added", false, MOST_MINOR_ROWS},
        {"Only before", "removed", false, MOST_MINOR_ROWS},
    };
    for (size_t i = 0; i < RW_COUNT_OF(sections); i++)
        print_changes(sections[i].heading, diff->parts, diff->n_parts, sections[i].status,
                      sections[i].follows, sections[i].most, out);
    size_t same = 0;
    for (size_t i = 0; i < diff->n_parts; i++)
        same += strcmp(diff->parts[i]->status, "same") == 0;
    if (same)
        fprintf(out, "\n%zu part%s within the noise.\n", same, same == 1 ? " is" : "s are");
    else
        print_changes("Too few samples to judge", diff->parts, diff->n_parts, "unjudged", false,
                      MOST_ROWS, out);
}

void rw_render_diff(const Rw__Diff *diff, FILE *out)
{
    rw_paragraph(out, "", diff->summary);
    fputc('\n', out);
    print_run("before", diff->before, out);
    print_run("after", diff->after, out);
    print_changes("Step time", diff->step, diff->n_step, NULL, false, MOST_ROWS, out);

    for (size_t i = 0; i < diff->n_faults; i++) {
        const Rw__DiffFault *fault = diff->faults[i];
        char lead[32];
        snprintf(lead, sizeof(lead), "  %-6s %-9s ", fault->status,
                 fault->severity ? fault->severity : "");
        fputs(i ? "" : "\nFaults\n", out);
        rw_paragraph(out, lead, fault->title);
    }
    print_parts(diff, out);
    for (size_t i = 0; i < diff->n_values; i++) {
        fputs(i ? "" : "\nLoss and gradients\n", out);
        rw_paragraph(out, "  ", diff->values[i]->description);
    }
    for (size_t i = 0; i < diff->n_notes; i++) {
        fputs(i ? "" : "\nNotes\n", out);
        rw_paragraph(out, "  - ", diff->notes[i]);
    }
}
