#include "text_training.h"

#include "words.h"

#include <inttypes.h>
#include <string.h>

#define MAX_ROWS 16
#define MAX_TREE_ROWS 48
#define MAX_DEPTH 8
#define NAME_BYTES 60
#define TYPE_BYTES 30

void rw_add_throughput(const Rw__Report *report, struct rw_table *table)
{
    const Rw__JobReport *job = report->job;
    const Rw__MemoryReport *memory = report->memory;
    if (job->has_first_step_s && memory && memory->has_first_step_resident_bytes)
        rw_table_add(table, "first step\tdone after %s, with up to %s resident in a rank",
                     rw_say_seconds(job->first_step_s).text,
                     rw_say_bytes((double)memory->first_step_resident_bytes).text);
    if (job->has_tokens_per_s)
        rw_table_add(table, "tokens\t%s a second", rw_say_amount(job->tokens_per_s).text);
    else if (job->has_samples_per_s)
        rw_table_add(table, "samples\t%s a second", rw_say_amount(job->samples_per_s).text);
    if (job->has_flops_per_s)
        rw_table_add(table, "FLOPs\tat least %s a second", rw_say_amount(job->flops_per_s).text);
    if (job->has_attention_s)
        rw_table_add(table, "attention\t%s a step", rw_say_seconds(job->attention_s).text);
    if (job->has_feed_forward_s)
        rw_table_add(table, "feed-forward\t%s a step", rw_say_seconds(job->feed_forward_s).text);
    if (memory)
        rw_table_add(table, "memory\tup to %s resident, in rank %d",
                     rw_say_bytes((double)memory->peak_resident_bytes).text, memory->peak_rank);
    if (memory && memory->n_heap_bytes > 1)
        rw_table_add(table, "heap\t%s at mid-run and %s at the end, in the average rank",
                     rw_say_bytes(memory->heap_bytes[memory->n_heap_bytes / 2]->mean).text,
                     rw_say_bytes(memory->heap_bytes[memory->n_heap_bytes - 1]->mean).text);
}

static void add_spread(struct rw_table *table, const Rw__Spread *spread)
{
    rw_table_add(table, "%s\t%s (%d)", rw_say_seconds(spread->median_s).text,
                 rw_say_seconds(spread->max_s).text, spread->max_rank);
}

static void print_events(const Rw__Report *report, uint32_t attempt, FILE *out)
{
    struct rw_table table = {.layout = "lrrrrrrrr"};
    size_t rows = 0;
    for (size_t i = 0; i < report->n_events; i++) {
        const Rw__TimeReport *row = report->events[i];
        if (row->attempt != attempt)
            continue;
        if (rows++ == 0)
            rw_table_add(&table,
                         "kind\tcount\tmean\tmin\tmedian\tp99\tmax\tmedian rank\tmost (rank)");
        rw_table_add(&table, "%s\t%s%" PRIu64, row->kind, row->sampled ? "~" : "", row->count);
        double figures[] = {row->mean_s, row->min_s, row->p50_s, row->p99_s, row->max_s};
        for (size_t j = 0; j < RW_COUNT_OF(figures); j++)
            rw_table_add_seconds(&table, true, figures[j]);
        add_spread(&table, row->spread);
    }
    rw_table_finish("Events of all ranks (the last two columns are ranks' totals)", &table, rows,
                    rows, out);
}

static int compare_totals(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a < b) - (a > b);
}

/* What a row must have to be among the `limit` largest. It frees the totals. */
static double cut_off(double *totals, size_t count, size_t limit)
{
    qsort(totals, count, sizeof(*totals), compare_totals);
    double least = count > limit ? totals[limit - 1] : 0;
    free(totals);
    return least;
}

static void print_regions(const char *heading, Rw__TimeReport *const *list, size_t count,
                          size_t limit, uint32_t attempt, FILE *out)
{
    double *totals = rw_calloc(count + 1, sizeof(*totals));
    size_t rows = 0, shown = 0;
    for (size_t i = 0; i < count; i++)
        if (list[i]->attempt == attempt)
            totals[rows++] = list[i]->has_depth ? list[i]->total_s : list[i]->self_s;
    double least = cut_off(totals, rows, limit);

    struct rw_table table = {.layout = "lrrrrrrl"};
    if (rows)
        rw_table_add(&table, "region\tcount\ttotal\tself\tmean\tmedian rank\tmost (rank)\t ");
    for (size_t i = 0; i < count && shown < limit; i++) {
        const Rw__TimeReport *row = list[i];
        if (row->attempt != attempt || (row->has_depth ? row->total_s : row->self_s) < least)
            continue;
        shown++;
        const char *name = row->name ? row->name : "";
        rw_table_add(&table, "%*s%.*s%s%s\t%s%" PRIu64, 2 * (int)rw_min(row->depth, MAX_DEPTH), "",
                     rw_fitting(name, NAME_BYTES), name, row->shape ? " " : "",
                     row->shape ? row->shape : "", row->sampled ? "~" : "", row->count);
        rw_table_add_seconds(&table, true, row->total_s);
        rw_table_add_seconds(&table, true, row->self_s);
        rw_table_add_seconds(&table, true, row->mean_s);
        add_spread(&table, row->spread);
        if (row->heap_change_bytes != 0)
            rw_table_add(&table, "heap %s%s a call", row->heap_change_bytes > 0 ? "+" : "-",
                         rw_say_bytes(row->heap_change_bytes > 0 ? row->heap_change_bytes
                                                                 : -row->heap_change_bytes)
                             .text);
        else
            rw_table_add(&table, "%s%s",
                         row->has_flops_per_s ? rw_say_amount(row->flops_per_s).text : " ",
                         row->has_flops_per_s ? " FLOP/s" : "");
    }
    rw_table_finish(heading, &table, rows, shown, out);
}

static bool is_listed(const Rw__LayerReport *layer, uint32_t attempt)
{
    return layer->attempt == attempt && (layer->depth == 0 || strcmp(layer->kind, "layer") != 0);
}

static void print_layers(const Rw__Report *report, uint32_t attempt, FILE *out)
{
    bool on_gpus = false;
    for (size_t i = 0; i < report->n_layers; i++)
        on_gpus |= report->layers[i]->has_device_forward_s;
    struct rw_table table = {.layout = on_gpus ? "llrrrrrrr" : "llrrrrr"};
    size_t rows = 0, shown = 0;
    for (size_t i = 0; i < report->n_layers; i++) {
        const Rw__LayerReport *layer = report->layers[i];
        rows += layer->attempt == attempt;
        if (!is_listed(layer, attempt) || shown == MAX_TREE_ROWS)
            continue;
        if (shown++ == 0)
            rw_table_add(&table, "layer\ttype\tparameters\toutput\t%s\ta token",
                         on_gpus ? "host forward\thost backward\tGPU forward\tGPU backward"
                                 : "forward\tbackward");
        const char *type = layer->type ? layer->type : layer->kind;
        rw_table_add(&table, "%.*s\t%.*s%s", rw_fitting(layer->name, NAME_BYTES), layer->name,
                     rw_fitting(type, TYPE_BYTES), type, layer->compiled ? ", compiled" : "");
        rw_table_add_if(&table, layer->has_parameters, "%s",
                        rw_say_amount((double)layer->parameters).text);
        rw_table_add_bytes(&table, layer->has_output_bytes, layer->output_bytes);
        rw_table_add_seconds(&table, layer->has_forward_s, layer->forward_s);
        rw_table_add_seconds(&table, layer->has_backward_s, layer->backward_s);
        if (on_gpus) {
            rw_table_add_seconds(&table, layer->has_device_forward_s, layer->device_forward_s);
            rw_table_add_seconds(&table, layer->has_device_backward_s, layer->device_backward_s);
        }
        rw_table_add_seconds(&table, layer->has_per_token_s, layer->per_token_s);
    }
    rw_table_finish("Top layers, attention and feed-forward, in a step of the average rank", &table,
                    rows, shown, out);
}

static bool is_troubled(const Rw__TensorReport *tensor)
{
    return tensor->differed || tensor->nans || tensor->infs;
}

static void print_tensors(const char *heading, Rw__TensorReport *const *list, size_t count,
                          uint32_t attempt, FILE *out)
{
    struct rw_table table = {.layout = "lrrrrrrl"};
    size_t rows = 0;
    for (size_t i = 0; i < 2 * count; i++) {
        const Rw__TensorReport *row = list[i < count ? i : i - count];
        if (row->attempt != attempt || is_troubled(row) != (i < count) || rows++ >= MAX_ROWS / 2)
            continue;
        if (rows == 1)
            rw_table_add(&table,
                         "name\telements\tstep\tnorm\tmean\tdeviation\tNaN or Inf\treplicas");
        rw_table_add(&table, "%.*s%s\t%s\t%" PRIu64, rw_fitting(row->name, NAME_BYTES), row->name,
                     strcmp(row->role, "local_gradient") == 0 ? " (local)" : "",
                     rw_say_amount((double)row->elements).text, row->step);
        rw_table_add_if(&table, row->has_norm, "%.3g", row->norm);
        rw_table_add_if(&table, row->has_mean, "%.3g", row->mean);
        rw_table_add_if(&table, row->has_deviation, "%.3g", row->deviation);
        rw_table_add(&table, "%" PRIu64, row->nans + row->infs);
        rw_table_add_if(&table, row->compared, "agreed in %" PRIu64 " of %" PRIu64,
                        row->compared - row->differed, row->compared);
    }
    rw_table_finish(heading, &table, rows, MAX_ROWS / 2, out);
}

static void print_scalars(const Rw__Report *report, uint32_t attempt, FILE *out)
{
    struct rw_table table = {.layout = "lrrrr"};
    size_t rows = 0;
    for (size_t i = 0; i < report->n_scalars; i++) {
        const Rw__ScalarReport *row = report->scalars[i];
        if (row->attempt != attempt || rows++ >= MAX_ROWS)
            continue;
        if (rows == 1)
            rw_table_add(&table, "name\tat first\tlast step\tlowest rank\thighest rank");
        rw_table_add(&table, "%.*s", rw_fitting(row->name, NAME_BYTES), row->name);
        rw_table_add_if(&table, row->n_history, "%.3g", row->n_history ? row->history[0]->mean : 0);
        rw_table_add(&table, "%" PRIu64, row->step);
        rw_table_add_if(&table, row->has_min, "%.3g", row->min);
        rw_table_add_if(&table, row->has_max, "%.3g", row->max);
    }
    rw_table_finish("Scalars", &table, rows, MAX_ROWS, out);
}

void rw_print_training(const Rw__Report *report, uint32_t attempt, FILE *out)
{
    print_events(report, attempt, out);
    print_regions("Call tree of all ranks (~ is scaled up from a sample of the steps)",
                  report->call_tree, report->n_call_tree, MAX_TREE_ROWS, attempt, out);
    print_regions("Functions and operations, the most self time first", report->functions,
                  report->n_functions, MAX_ROWS, attempt, out);
    print_layers(report, attempt, out);
    print_tensors("Gradients at their latest check", report->gradients, report->n_gradients,
                  attempt, out);
    print_tensors("Parameters and other tensors at their latest check", report->tensors,
                  report->n_tensors, attempt, out);
    print_scalars(report, attempt, out);
}
