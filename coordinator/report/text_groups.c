#include "text_groups.h"

#include "table.h"
#include "words.h"

/* report.json has the rest. */
#define MAX_GROUPS 5

static void add_group(struct rw_table *table, const Rw__GroupFit *fit)
{
    rw_table_add(table, "%s\t%s", fit->group ? fit->group : "-", fit->members ? fit->members : "-");
    rw_table_add(table, "%s%s", fit->n_ops ? fit->ops[0] : "-", fit->n_ops > 1 ? " and more" : "");
    if (!fit->has_latency_s && fit->has_latency_at_most_s)
        rw_table_add(table, "<= %s", rw_say_seconds(fit->latency_at_most_s).text);
    else
        rw_table_add_seconds(table, fit->has_latency_s, fit->latency_s);
    if (fit->has_bandwidth_gb_s)
        rw_table_add(table, "%.3g", fit->bandwidth_gb_s);
    else if (fit->has_bandwidth_at_least_gb_s)
        rw_table_add(table, ">= %.3g", fit->bandwidth_at_least_gb_s);
    else
        rw_table_add(table, "-");
    rw_table_add(table, "%s", fit->limit ? fit->limit : "cannot tell");
}

void rw_print_groups(const Rw__Report *report, uint32_t attempt, FILE *out)
{
    struct rw_table table = {.layout = "lllrrl"};
    size_t rows = 0;
    for (size_t i = 0; i < report->n_groups; i++) {
        const Rw__GroupFit *fit = report->groups[i];
        if (fit->attempt != attempt || !(fit->transfer_s > 0) || rows++ >= MAX_GROUPS)
            continue;
        if (rows == 1)
            rw_table_add(&table, "group\tranks\toperation\tlatency\tbus GB/s\tlimited by");
        add_group(&table, fit);
    }
    rw_table_finish("Groups, the most transfer first", &table, rows, MAX_GROUPS, out);
}
