#include "row.h"

#include "chunk.h"

#include <string.h>

/* Bars that overlap at one moment without nesting. */
#define MAX_LANES 256

struct open_bar {
    int64_t own_end_ns;
    int64_t end_ns;
};

struct rw_lane {
    uint64_t track;
    int64_t own_ns; /* it is written up to here, on both clocks */
    int64_t written_ns;
    RW_VECTOR(struct open_bar) open; /* the outermost first */
};

/* Calls are stored more coarsely than an import's regions. */
static int64_t coarse(int64_t time_ns)
{
    return time_ns >> RW_TIME_SHIFT << RW_TIME_SHIFT;
}

struct rw_bar *rw_bar_create(const char *name, struct rw_extent own, struct rw_extent aligned,
                             size_t facts)
{
    struct rw_bar *bar = rw_calloc(1, sizeof(*bar) + facts * sizeof(struct rw_fact));
    bar->name = name;
    bar->own = (struct rw_extent){coarse(own.begin_ns), coarse(rw_max(own.begin_ns, own.end_ns))};
    bar->aligned = aligned;
    bar->depth = RW_LEAF;
    return bar;
}

void rw_bar_destroy(struct rw_bar *bar)
{
    if (bar->index)
        rw_map_remove(bar->index, bar->key);
    free(bar->flows.items);
    free(bar);
}

struct rw_row *rw_row_create(struct rw_packets *packets, uint64_t parent, const char *name,
                             int32_t order)
{
    struct rw_row *row = rw_calloc(1, sizeof(*row));
    *row = (struct rw_row){
        .packets = packets, .parent = parent, .name = rw_strdup(name), .order = order};
    return row;
}

void rw_row_add(struct rw_row *row, struct rw_bar *bar)
{
    bar->number = row->added++;
    row->has_regions |= bar->depth != RW_LEAF;
    RW_PUSH(row->held, bar);
}

static void close_until(struct rw_row *row, struct rw_lane *lane, int64_t own_ns)
{
    while (lane->open.count && lane->open.items[lane->open.count - 1].own_end_ns <= own_ns) {
        struct open_bar ended = lane->open.items[--lane->open.count];
        lane->own_ns = ended.own_end_ns;
        lane->written_ns = ended.end_ns;
        rw_put_end(row->packets, lane->track, ended.end_ns);
    }
}

static struct rw_lane *find_lane(struct rw_row *row, struct rw_extent own)
{
    for (size_t i = 0; i < row->lanes.count; i++) {
        struct rw_lane *lane = &row->lanes.items[i];
        if (own.begin_ns < lane->own_ns)
            continue;
        close_until(row, lane, own.begin_ns);
        if (!lane->open.count || own.end_ns <= lane->open.items[lane->open.count - 1].own_end_ns)
            return lane;
    }
    if (row->lanes.count == MAX_LANES)
        return NULL;
    RW_PUSH(row->lanes, (struct rw_lane){.track = rw_put_track(row->packets, row->parent, row->name,
                                                               row->order, NULL)});
    return &row->lanes.items[row->lanes.count - 1];
}

static struct rw_extent within(struct rw_extent extent, int64_t from_ns, int64_t to_ns)
{
    int64_t begin_ns = rw_min(rw_max(extent.begin_ns, from_ns), to_ns);
    return (struct rw_extent){begin_ns, rw_min(rw_max(extent.end_ns, begin_ns), to_ns)};
}

static void write_part(struct rw_row *row, const struct rw_lane *lane, struct rw_extent part,
                       const struct rw_caption *caption)
{
    if (part.end_ns == part.begin_ns)
        return;
    rw_put_begin(row->packets, lane->track, part.begin_ns, caption);
    rw_put_end(row->packets, lane->track, part.end_ns);
}

static void write_in(struct rw_row *row, struct rw_lane *lane, const struct rw_bar *bar)
{
    struct rw_extent whole =
        within(bar->aligned, lane->written_ns,
               lane->open.count ? lane->open.items[lane->open.count - 1].end_ns : INT64_MAX);
    struct rw_extent wait = within(bar->wait, whole.begin_ns, whole.end_ns);
    struct rw_extent transfer = within(bar->transfer, wait.end_ns, whole.end_ns);
    size_t late_flows = bar->receives && transfer.end_ns > transfer.begin_ns ? bar->flows.count : 0;
    rw_put_begin(row->packets, lane->track, whole.begin_ns,
                 &(struct rw_caption){bar->name, bar->passing_name, bar->facts, bar->fact_count,
                                      bar->flows.items, bar->flows.count - late_flows});
    write_part(row, lane, wait, &(struct rw_caption){.name = "wait"});
    write_part(row, lane, transfer,
               &(struct rw_caption){
                   .name = "transfer", .flows = bar->flows.items, .flow_count = late_flows});
    lane->own_ns = bar->own.begin_ns;
    lane->written_ns = whole.begin_ns;
    RW_PUSH(lane->open, (struct open_bar){bar->own.end_ns, whole.end_ns});
    if (bar->depth == RW_LEAF) {
        lane->open.count--;
        lane->own_ns = bar->own.end_ns;
        lane->written_ns = whole.end_ns;
        rw_put_end(row->packets, lane->track, whole.end_ns);
    }
}

void rw_row_write(struct rw_row *row, struct rw_bar *bar)
{
    struct rw_lane *lane = find_lane(row, bar->own);
    if (lane)
        write_in(row, lane, bar);
    row->left_out += !lane;
    rw_bar_destroy(bar);
}

uint64_t rw_row_heading(struct rw_row *row)
{
    if (!row->track)
        row->track = rw_put_track(row->packets, row->parent, row->name, row->order, NULL);
    return row->track;
}

void rw_row_count(struct rw_row *row, int64_t time_ns, double value, const char *unit)
{
    if (!row->track)
        row->track = rw_put_track(row->packets, row->parent, row->name, row->order, unit);
    row->counted_ns = rw_max(row->counted_ns, time_ns);
    rw_put_value(row->packets, row->track, row->counted_ns, value);
}

/* Of those that begin together: any that take no time, and then the outermost. */
static int compare_bars(const void *left, const void *right)
{
    const struct rw_bar *a = *(struct rw_bar *const *)left, *b = *(struct rw_bar *const *)right;
    if (a->own.begin_ns != b->own.begin_ns)
        return a->own.begin_ns < b->own.begin_ns ? -1 : 1;
    bool a_empty = a->own.end_ns == a->own.begin_ns, b_empty = b->own.end_ns == b->own.begin_ns;
    if (a_empty != b_empty)
        return a_empty ? -1 : 1;
    if (a->own.end_ns != b->own.end_ns)
        return a->own.end_ns > b->own.end_ns ? -1 : 1;
    if (a->depth != b->depth)
        return a->depth < b->depth ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

static void flush(struct rw_row *row, size_t count, int64_t before_ns)
{
    struct rw_bar **held = row->held.items;
    if (row->held.count == 0)
        return;
    qsort(held, row->held.count, sizeof(struct rw_bar *), compare_bars);
    size_t done = 0;
    while (done < count && held[done]->aligned.begin_ns < before_ns)
        rw_row_write(row, held[done++]);
    row->left = row->held.count -= done;
    memmove(held, held + done, row->held.count * sizeof(struct rw_bar *));
}

void rw_row_trim(struct rw_row *row, size_t most, int64_t before_ns)
{
    /* A region comes when it ends, so the newer bars may yet be given one around them. */
    if (row->held.count > most && row->held.count > row->left + row->left / 4)
        flush(row, row->held.count - most / 2, before_ns);
}

uint64_t rw_row_finish(struct rw_row *row)
{
    flush(row, row->held.count, INT64_MAX);
    for (size_t i = 0; i < row->lanes.count; i++) {
        close_until(row, &row->lanes.items[i], INT64_MAX);
        free(row->lanes.items[i].open.items);
    }
    uint64_t left_out = row->left_out;
    free(row->lanes.items);
    free(row->held.items);
    free(row->name);
    free(row);
    return left_out;
}
