#include "values.h"

#include "annotation.h"
#include "bounds.h"
#include "words.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* About 160 MB. */
#define MAX_POINTS (1 << 22)
#define MAX_SERIES (1 << 17)

/* More than rounding gives in one step, even in 16 bits. */
#define WIDE 0.01

/* Between runs of different sizes only means compare, and adding up rounds them. */
#define ROUNDING 1e-12

enum sort {
    LOSS,
    GRADIENTS,
    PARAMETERS,
    SORTS
};

/* All ranks' readings at one step. Sums, as they come in any order. */
struct point {
    uint64_t step;
    uint64_t readers; /* stands for which ranks read, and how often */
    uint64_t bits;
    double sum;
    uint32_t count;
    uint32_t order;
};

struct rw_series_of_values {
    uint64_t key;
    enum sort sort;
    bool sized; /* it has a value or a norm, and not only a checksum */
    char *name;
    RW_VECTOR(struct point) points; /* by step */
};

/* SORTS for what is none of them. Other scalars can be rates, which never repeat. */
static enum sort sort_of(const char *name, const Rw__Reading *reading)
{
    if (reading->role == RW_ROLE_SCALAR)
        return strcasestr(name, "loss") ? LOSS : SORTS;
    if (reading->role == RW_ROLE_GRADIENT || reading->role == RW_ROLE_LOCAL_GRADIENT)
        return GRADIENTS;
    return reading->role == RW_ROLE_PARAMETER ? PARAMETERS : SORTS;
}

static struct rw_series_of_values *find_series(struct rw_values *values, const char *name,
                                               const Rw__Reading *reading, enum sort sort)
{
    uint32_t form = reading->flags & (RW_READING_WHOLE | RW_READING_PARTIAL);
    uint64_t key = rw_mix_text(rw_mix(reading->role, form), name);
    struct rw_series_of_values *series = rw_map_get(&values->index, key);
    if (series || values->list.count == MAX_SERIES)
        return series;
    series = rw_calloc(1, sizeof(*series));
    *series = (struct rw_series_of_values){
        .key = key, .sort = sort, .name = rw_printable(name, RW_MAX_TEXT_BYTES)};
    rw_map_put(&values->index, key, series);
    RW_PUSH(values->list, series);
    return series;
}

/* NULL past the limit. */
static struct point *find_point(struct rw_values *values, struct rw_series_of_values *series,
                                uint64_t step)
{
    size_t at = 0;
    for (size_t end = series->points.count; at < end;) {
        size_t middle = (at + end) / 2;
        if (series->points.items[middle].step < step)
            at = middle + 1;
        else
            end = middle;
    }
    if (at < series->points.count && series->points.items[at].step == step)
        return &series->points.items[at];
    if (values->points == MAX_POINTS) {
        values->cut_step = values->full && values->cut_step < step ? values->cut_step : step;
        values->full = true;
        return NULL;
    }
    values->points++;
    RW_RESERVE(series->points, 1);
    struct point *point = series->points.items + at;
    memmove(point + 1, point, (series->points.count++ - at) * sizeof(*point));
    *point = (struct point){.step = step};
    return point;
}

void rw_values_add(struct rw_values *values, const char *name, int32_t rank,
                   const Rw__Reading *reading)
{
    enum sort sort = sort_of(name, reading);
    struct rw_series_of_values *series =
        sort == SORTS ? NULL : find_series(values, name, reading, sort);
    struct point *point = series ? find_point(values, series, reading->step) : NULL;
    if (!point)
        return;
    double value = sort == LOSS ? reading->mean : reading->norm;
    if (reading->nans || reading->infs || !isfinite(value))
        value = NAN;
    /* A norm's last bits depend on the processor that added it up, and a checksum's do not. */
    uint64_t bits = reading->checksum;
    if (sort == LOSS || !bits)
        memcpy(&bits, &value, sizeof(bits));
    series->sized |= sort == LOSS || value > 0;
    point->readers += rw_mix(0, rank);
    point->bits += rw_mix(rank, bits);
    point->sum += value;
    point->count++;
    point->order = reading->order;
}

struct difference {
    const struct rw_series_of_values *series; /* NULL if there is none */
    const struct point *before;
    const struct point *after;
};

struct parting {
    struct difference first;
    struct difference first_wide;
    RW_VECTOR(uint64_t) steps; /* that were compared, with repeats */
};

static double mean_of(const struct point *point)
{
    return point->sum / point->count;
}

static bool are_apart(const struct point *a, const struct point *b, double share)
{
    double x = mean_of(a), y = mean_of(b);
    return !isnan(x) != !isnan(y) || fabs(x - y) > share * fmax(fabs(x), fabs(y));
}

/* Within a step, one with figures to show, and then the one that was read first. */
static void keep_earlier(struct difference *kept, struct difference found)
{
    if (!kept->series || found.before->step < kept->before->step ||
        (found.before->step == kept->before->step &&
         (found.series->sized != kept->series->sized ? found.series->sized
                                                     : found.before->order < kept->before->order)))
        *kept = found;
}

static void compare_series(const struct rw_series_of_values *before,
                           const struct rw_series_of_values *after, bool same_ranks,
                           struct parting *parting)
{
    const struct point *b = after->points.items, *b_end = b + after->points.count;
    for (size_t i = 0; i < before->points.count; i++) {
        const struct point *a = &before->points.items[i];
        while (b < b_end && b->step < a->step)
            b++;
        /* A lost reading must not pass for a difference. */
        if (b == b_end || b->step != a->step ||
            (same_ranks ? a->readers != b->readers : !before->sized))
            continue;
        RW_PUSH(parting->steps, a->step);
        if (same_ranks ? a->bits != b->bits : are_apart(a, b, ROUNDING))
            keep_earlier(&parting->first, (struct difference){before, a, b});
        if (are_apart(a, b, WIDE))
            keep_earlier(&parting->first_wide, (struct difference){before, a, b});
    }
}

static int compare_steps(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static void count_steps(struct parting *parting, Rw__Parting *out)
{
    uint64_t *steps = parting->steps.items;
    qsort(steps, parting->steps.count, sizeof(*steps), compare_steps);
    for (size_t i = 0; i < parting->steps.count; i++) {
        out->steps_compared += i == 0 || steps[i] != steps[i - 1];
        if (!parting->first.series || steps[i] < parting->first.before->step)
            RW_SET(out, last_equal_step, steps[i]);
    }
}

static char *describe(const struct parting *parting, enum sort sort, const Rw__Parting *out,
                      struct rw_draft *draft)
{
    static const char *const subjects[] = {"The loss", "The gradients", "The parameters"};
    if (!out->has_first_step)
        return rw_draft_text(draft, "%s: the same in all %" PRIu64 " step%s that both runs read.",
                             subjects[sort], out->steps_compared, rw_plural(out->steps_compared));
    char *text = rw_draft_text(draft, "%s part%s at step %" PRIu64, subjects[sort],
                               sort == LOSS ? "s" : "", out->first_step);
    if (strcmp(out->name, "loss") != 0)
        text = rw_draft_text(draft, "%s, in %s", text, out->name);
    if (out->has_before && are_apart(parting->first.before, parting->first.after, 1e-8))
        text = rw_draft_text(draft, "%s: %s%.9g before, %.9g after", text,
                             sort == LOSS ? "" : "norm ", out->before, out->after);
    if (out->has_last_equal_step && out->last_equal_step + 1 < out->first_step)
        text = rw_draft_text(draft, "%s. The steps since %" PRIu64 " were not read in both runs",
                             text, out->last_equal_step);
    if (!out->has_first_wide_step)
        return rw_draft_text(draft, parting->first.series->sized ? "%s. Never 1%% apart." : "%s.",
                             text);
    if (out->first_wide_step == out->first_step)
        return rw_draft_text(draft, "%s.", text);
    return rw_draft_text(draft, "%s. Over 1%% apart first at step %" PRIu64 ".", text,
                         out->first_wide_step);
}

static Rw__Parting *report_parting(struct parting *parting, enum sort sort, struct rw_draft *draft)
{
    static const char *const kinds[] = {"loss", "gradients", "parameters"};
    Rw__Parting *out = rw_draft_message(draft, &rw__parting__descriptor);
    out->kind = rw_draft_text(draft, "%s", kinds[sort]);
    count_steps(parting, out);
    const struct difference *first = &parting->first;
    if (first->series) {
        RW_SET(out, first_step, first->before->step);
        out->name = rw_draft_text(draft, "%s", first->series->name);
        out->has_before = out->has_after = first->series->sized;
        out->before = mean_of(first->before);
        out->after = mean_of(first->after);
    }
    if (first->series && parting->first_wide.series)
        RW_SET(out, first_wide_step, parting->first_wide.before->step);
    out->description = describe(parting, sort, out, draft);
    return out;
}

void rw_values_compare(const struct rw_values *before, const struct rw_values *after,
                       bool same_ranks, struct rw_draft *draft, Rw__Diff *diff)
{
    for (enum sort sort = LOSS; sort < SORTS; sort++) {
        struct parting parting = {0};
        for (size_t i = 0; i < before->list.count; i++) {
            const struct rw_series_of_values *series = before->list.items[i];
            const struct rw_series_of_values *other = rw_map_get(&after->index, series->key);
            if (series->sort == sort && other && other->points.count)
                compare_series(series, other, same_ranks, &parting);
        }
        if (parting.steps.count)
            RW_APPEND(draft, diff, values, report_parting(&parting, sort, draft));
        free(parting.steps.items);
    }
    const struct rw_values *full = before->full ? before : after;
    if (full->full)
        RW_APPEND(draft, diff, notes,
                  rw_draft_text(draft,
                                "Loss and gradients from step %" PRIu64
                                " on were not compared: there are too many readings.",
                                full->cut_step));
    else if (diff->n_values == 0 && (before->list.count || after->list.count))
        RW_APPEND(draft, diff, notes,
                  rw_draft_text(draft, "No loss or gradient was read at the same step of both."));
}

void rw_values_clear(struct rw_values *values)
{
    for (size_t i = 0; i < values->list.count; i++) {
        free(values->list.items[i]->points.items);
        free(values->list.items[i]->name);
    }
    free(values->list.items);
    rw_map_clear(&values->index, free);
}
