#include "network_fit.h"

#include "stats.h"

#include <math.h>
#include <string.h>

/* A call that was made once or twice may have had to set up connections. */
#define FEWEST_CALLS 3

/* Sizes within this factor of the smallest, or below this size, give the line its lower end. */
#define NEAR 2
#define TINY_BYTES 1024

/* The largest calls must take this many times as long as the smallest to show a bandwidth. */
#define LONGER 1.5

/* The line must give the smallest calls this share of latency, or that is lost in their noise. */
#define SEEN_LATENCY 0.25

/* With one size, these still tell what limits: no working link needs long for a small call's bytes,
 * or has a latency that matters to a large call, or to a fairly large one that takes long. */
#define SMALL_BYTES 4096
#define LARGE_BYTES (16 << 20)
#define FAIRLY_LARGE_BYTES (256 << 10)
#define LONG_NS 2e6

/* Rows of different sorts take their time in different ways, and are not fitted together. */
enum sort {
    SYNCHRONISING,
    ROOTED,
    MESSAGES
};

struct point {
    const struct rw_traffic_row *row;
    size_t order;       /* of its row */
    size_t group_order; /* of its group's first */
    enum sort sort;
    double bytes;
    double bus_bytes;
    double ns;
};

struct line {
    double latency_ns; /* NaN if the sizes do not tell, as is the next */
    double ns_per_byte;
    double low_ns;
};

static int compare_points(const void *left, const void *right)
{
    const struct point *a = left, *b = right;
    if (a->group_order != b->group_order)
        return a->group_order < b->group_order ? -1 : 1;
    if (a->sort != b->sort)
        return a->sort < b->sort ? -1 : 1;
    if (a->bus_bytes != b->bus_bytes)
        return a->bus_bytes < b->bus_bytes ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

static struct point point_of(const struct rw_traffic_row *row, size_t order)
{
    double times[RW_ROW_SAMPLES], sizes[RW_ROW_SAMPLES];
    for (size_t i = 0; i < row->sample_count; i++) {
        times[i] = row->samples[i].ns;
        sizes[i] = row->samples[i].bytes;
    }
    enum rw_sync sync = rw_ops[row->op].sync;
    double bytes =
        row->size_varies ? rw_median(sizes, row->sample_count) : (double)row->first_size_bytes;
    /* Their time follows what passes one rank, as does that of the synchronising ones. */
    bool rooted = sync == RW_SYNC_SOME && row->op != RW_OP_REDUCE_SCATTER &&
                  row->op != RW_OP_ALLGATHERV && row->op != RW_OP_ALLTOALLV;
    return (struct point){.row = row,
                          .order = order,
                          .sort = sync == RW_SYNC_MESSAGE ? MESSAGES
                                  : rooted                ? ROOTED
                                                          : SYNCHRONISING,
                          .bytes = bytes,
                          .bus_bytes = bytes * rw_row_bus_factor(row),
                          .ns = rw_median(times, row->sample_count)};
}

/* The line goes through the smallest calls. Least squares then give the largest the say in its
 * slope, which is right, as links reach their bandwidth only there. */
static struct line fit(const struct point *points, size_t count, double *scratch)
{
    size_t low = 0;
    for (; low < count && points[low].bus_bytes <= fmax(TINY_BYTES, NEAR * points[0].bus_bytes);
         low++)
        scratch[low] = points[low].ns;
    struct line line = {NAN, NAN, rw_median(scratch, low)};
    double low_bytes = (points[(low - 1) / 2].bus_bytes + points[low / 2].bus_bytes) / 2;
    double products = 0, squares = 0;
    for (size_t i = low; i < count; i++) {
        double more_bytes = points[i].bus_bytes - low_bytes, weight = points[i].row->sample_count;
        products += weight * more_bytes * (points[i].ns - line.low_ns);
        squares += weight * more_bytes * more_bytes;
    }
    if (products > 0 && points[count - 1].ns >= LONGER * line.low_ns)
        line.ns_per_byte = products / squares;
    if (!isnan(line.ns_per_byte) || low < count || low_bytes <= TINY_BYTES) {
        double latency_ns = line.low_ns - (products > 0 ? low_bytes * products / squares : 0);
        line.latency_ns = latency_ns >= SEEN_LATENCY * line.low_ns ? latency_ns : NAN;
    }
    return line;
}

/* Of the exposed transfer or, where there is none, of the calls' times. NaN if it is not known. */
static double latency_share(const struct point *points, size_t count, struct line line)
{
    if (isnan(line.latency_ns) && isnan(line.ns_per_byte))
        return NAN;
    double sums[2] = {0}, weights[2] = {0};
    for (const struct point *point = points; point < points + count; point++) {
        double share = isnan(line.latency_ns)
                           ? fmax(0, 1 - point->bus_bytes * line.ns_per_byte / point->ns)
                           : fmin(1, line.latency_ns / point->ns);
        double own[2] = {point->row->transfer_ns, (double)point->row->calls * point->ns};
        for (int i = 0; i < 2; i++) {
            sums[i] += share * own[i];
            weights[i] += own[i];
        }
    }
    return weights[0] > 0 ? sums[0] / weights[0] : sums[1] / weights[1];
}

static const char *limit_of(const struct point *largest, double share)
{
    if (!isnan(share))
        return share >= 0.5 ? "latency" : "bandwidth";
    if (largest->bytes <= SMALL_BYTES)
        return "latency";
    return largest->bytes >= LARGE_BYTES ||
                   (largest->bytes >= FAIRLY_LARGE_BYTES && largest->ns >= LONG_NS)
               ? "bandwidth"
               : NULL;
}

static char *describe(struct rw_draft *draft, const Rw__GroupFit *out)
{
    const char *latency = rw_draft_text(
        draft, "%s%s", out->has_latency_s ? "" : "at most ",
        rw_say_seconds(out->has_latency_s ? out->latency_s : out->latency_at_most_s).text);
    const char *bandwidth =
        out->has_bandwidth_gb_s ? rw_draft_text(draft, "%.3g GB/s", out->bandwidth_gb_s)
        : out->has_bandwidth_at_least_gb_s
            ? rw_draft_text(draft, "at least %.3g GB/s", out->bandwidth_at_least_gb_s)
            : "not known";
    const char *verdict =
        out->has_latency_share
            ? rw_draft_text(draft, "Latency is %.0f%% of the transfer, so %s limits.",
                            100 * out->latency_share, out->limit)
            : rw_draft_text(draft, "Calls of about one size (%s) cannot tell the two apart%s%s%s.",
                            rw_say_bytes((double)out->largest_bytes).text,
                            out->limit ? ", but at that size " : ", nor which limits",
                            out->limit ? out->limit : "", out->limit ? " limits" : "");
    return rw_draft_text(draft, "The latency is %s, and the bus bandwidth %s. %s", latency,
                         bandwidth, verdict);
}

static void report_line(const struct point *points, size_t count, struct line line, double *scratch,
                        Rw__GroupFit *out)
{
    double best = 0;
    for (size_t i = 0; i < count; i++) {
        double fitted_ns = line.latency_ns + points[i].bus_bytes * line.ns_per_byte;
        scratch[i] = fabs(fitted_ns / points[i].ns - 1);
        best = fmax(best, points[i].bus_bytes / points[i].ns);
    }
    if (isnan(line.latency_ns))
        RW_SET(out, latency_at_most_s, rw_seconds(line.low_ns));
    else
        RW_SET(out, latency_s, rw_seconds(line.latency_ns));
    if (!isnan(line.ns_per_byte))
        RW_SET(out, bandwidth_gb_s, 1 / line.ns_per_byte);
    else if (best > 0)
        RW_SET(out, bandwidth_at_least_gb_s, best);
    if (isnan(line.latency_ns + line.ns_per_byte))
        return;
    RW_SET(out, crossover_bytes,
           rw_whole(line.latency_ns / line.ns_per_byte / rw_row_bus_factor(points[count - 1].row)));
    if (out->sizes > 2) /* a line meets any two */
        RW_SET(out, fit_error, rw_select(scratch, count, 3 * count / 4));
}

/* Returns the number of those that are left. */
static size_t drop_rare(struct point *points, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (points[i].row->sample_count >= FEWEST_CALLS)
            points[kept++] = points[i];
    return kept ? kept : count;
}

static Rw__GroupFit *report_group(struct point *points, size_t count, struct rw_draft *draft)
{
    Rw__GroupFit *out = rw_draft_message(draft, &rw__group_fit__descriptor);
    count = drop_rare(points, count);
    const struct rw_series *series = points[0].row->series;
    out->group = rw_draft_text(draft, "%s", series->label);
    out->members = rw_draft_text(draft, "%s", rw_series_members(series).text);
    RW_SET(out, ranks, series->size);
    bool listed[RW_OP_COUNT] = {false};
    double transfer_ns = 0, smallest = INFINITY, largest = 0;
    for (const struct point *point = points; point < points + count; point++) {
        if (!listed[point->row->op])
            RW_APPEND(draft, out, ops, rw_draft_text(draft, "%s", rw_ops[point->row->op].name));
        listed[point->row->op] = true;
        RW_SET(out, sizes,
               out->sizes + (point == points || point->bus_bytes != point[-1].bus_bytes));
        transfer_ns += point->row->transfer_ns;
        smallest = fmin(smallest, point->bytes);
        largest = fmax(largest, point->bytes);
    }
    RW_SET(out, smallest_bytes, rw_whole(smallest));
    RW_SET(out, largest_bytes, rw_whole(largest));
    RW_SET(out, transfer_s, rw_seconds(transfer_ns));

    double *scratch = rw_calloc(count, sizeof(double));
    struct line line = fit(points, count, scratch);
    report_line(points, count, line, scratch, out);
    free(scratch);
    double share = latency_share(points, count, line);
    if (!isnan(share))
        RW_SET(out, latency_share, share);
    const char *limit = limit_of(&points[count - 1], share);
    out->limit = limit ? rw_draft_text(draft, "%s", limit) : NULL;
    out->description = describe(draft, out);
    return out;
}

/* The most transfer first; the rest only makes the order the same every time. */
static int compare_groups(const void *left, const void *right)
{
    const Rw__GroupFit *a = *(Rw__GroupFit *const *)left, *b = *(Rw__GroupFit *const *)right;
    if (a->transfer_s != b->transfer_s)
        return a->transfer_s > b->transfer_s ? -1 : 1;
    int order = strverscmp(a->members, b->members);
    order = order ? order : strcmp(a->group, b->group);
    return order ? order : strcmp(a->ops[0], b->ops[0]);
}

/* Returns their number. */
static size_t list_points(const struct rw_traffic *traffic, struct point *points)
{
    struct rw_map firsts = {0};
    size_t count = 0;
    for (size_t i = 0; i < traffic->rows.count; i++) {
        const struct rw_traffic_row *row = traffic->rows.items[i];
        if (!row->sample_count || row->series->size < 2 || row->op == RW_OP_COMM_CREATE)
            continue;
        struct point *point = &points[count++];
        *point = point_of(row, i);
        const struct point *first = rw_map_get(&firsts, (uintptr_t)row->series);
        if (!first)
            rw_map_put(&firsts, (uintptr_t)row->series, point);
        point->group_order = first ? first->order : i;
    }
    rw_map_clear(&firsts, NULL);
    qsort(points, count, sizeof(*points), compare_points);
    return count;
}

double rw_report_fits(const struct rw_attempt *attempt, struct rw_draft *draft)
{
    struct point *points = rw_calloc(attempt->traffic.rows.count + 1, sizeof(*points));
    size_t count = list_points(&attempt->traffic, points), before = draft->report->n_groups;
    double total_s = 0, fitted_s = 0, latency_s = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && points[end].group_order == points[first].group_order &&
               points[end].sort == points[first].sort)
            end++;
        Rw__GroupFit *out = report_group(points + first, end - first, draft);
        RW_SET(out, attempt, attempt->index);
        RW_APPEND(draft, draft->report, groups, out);
        fitted_s += out->has_latency_share ? out->transfer_s : 0;
        latency_s += out->latency_share * out->transfer_s;
    }
    free(points);
    if (count)
        qsort(draft->report->groups + before, draft->report->n_groups - before, sizeof(void *),
              compare_groups);
    for (size_t i = 0; i < attempt->traffic.rows.count; i++)
        total_s += attempt->traffic.rows.items[i]->transfer_ns / RW_SECOND;
    return fitted_s > total_s / 2 ? latency_s / fitted_s : NAN;
}
