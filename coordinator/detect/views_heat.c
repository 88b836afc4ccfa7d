#include "views_heat.h"

#include <math.h>
#include <string.h>

/* A column is then 4 to 16 pixels wide. Large jobs have half as many, for the page's size. */
#define MOST_COLUMNS 256
#define LARGE_JOB 1024

/* Values are thousandths of a step, but in a large map, where the last bits are dear noise. */
#define FINE 1000
#define COARSE 200
#define LARGE_MAP 131072

/* In steps; it keeps every value clear of UNKNOWN. */
#define LARGEST_SHARE 1e5
#define UNKNOWN (-999999999)

struct cell {
    float steps; /* in which all its time is known, and that time by use */
    float ns[RW_UNATTRIBUTED + 1];
    float compared_steps;
    float excess_ns;
    float peak_ns;
};

struct rw_heat_column {
    uint64_t first_step;
    uint64_t last_step;
    uint64_t slices;
    double steps;
    double ns;
    struct cell cells[]; /* by rank */
};

static void add_cell(struct cell *sum, struct cell more)
{
    if (more.compared_steps > 0 && (sum->compared_steps == 0 || more.peak_ns > sum->peak_ns))
        sum->peak_ns = more.peak_ns;
    sum->steps += more.steps;
    for (size_t use = 0; use < RW_COUNT_OF(sum->ns); use++)
        sum->ns[use] += more.ns[use];
    sum->compared_steps += more.compared_steps;
    sum->excess_ns += more.excess_ns;
}

static void halve(struct rw_heat *heat, uint32_t ranks)
{
    heat->columns.count /= 2;
    heat->shift++;
    for (size_t i = 0; i < heat->columns.count; i++) {
        struct rw_heat_column *kept = heat->columns.items[2 * i];
        struct rw_heat_column *next = heat->columns.items[2 * i + 1];
        kept->last_step = next->last_step;
        kept->slices += next->slices;
        kept->steps += next->steps;
        kept->ns += next->ns;
        for (uint32_t rank = 0; rank < ranks; rank++)
            add_cell(&kept->cells[rank], next->cells[rank]);
        free(next);
        heat->columns.items[i] = kept;
    }
}

static struct rw_heat_column *column_for(struct rw_heat *heat, const struct rw_slice *slice,
                                         uint32_t ranks)
{
    size_t count = heat->columns.count;
    if (count && heat->columns.items[count - 1]->slices < 1ULL << heat->shift)
        return heat->columns.items[count - 1];
    if (count == (ranks > LARGE_JOB ? MOST_COLUMNS / 2 : MOST_COLUMNS))
        halve(heat, ranks);
    struct rw_heat_column *column = rw_calloc(1, sizeof(*column) + ranks * sizeof(struct cell));
    column->first_step = slice->first_step;
    RW_RESERVE(heat->columns, 1);
    return heat->columns.items[heat->columns.count++] = column;
}

void rw_heat_add(struct rw_heat *heat, const struct rw_slice *slice, const float *excess_ns,
                 uint32_t ranks)
{
    struct rw_heat_column *column = column_for(heat, slice, ranks);
    float steps = (float)slice->steps;
    column->last_step = slice->first_step + slice->steps - 1;
    column->slices++;
    column->steps += steps;
    column->ns += rw_slice_ns(slice);
    for (uint32_t rank = 0; rank < ranks; rank++) {
        const struct rw_cell *own = &slice->cells[rank];
        if (!own->valid)
            continue;
        struct cell cell = {.steps = steps};
        memcpy(cell.ns, own->ns, sizeof(cell.ns));
        if (!isnan(excess_ns[rank])) {
            cell.compared_steps = steps;
            cell.excess_ns = excess_ns[rank];
            cell.peak_ns = excess_ns[rank] / steps;
        }
        add_cell(&column->cells[rank], cell);
    }
}

static double urgency(const struct cell *cell)
{
    if (cell->compared_steps > 0)
        return cell->excess_ns / cell->compared_steps;
    return cell->steps > 0 ? cell->ns[RW_COMPUTE] / cell->steps - 1e15 : -INFINITY;
}

static struct cell worst_of(const struct cell *cells, size_t count)
{
    struct cell worst = cells[0];
    float peak_ns = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        if (urgency(&cells[i]) > urgency(&worst))
            worst = cells[i];
        if (cells[i].compared_steps > 0)
            peak_ns = fmaxf(peak_ns, cells[i].peak_ns);
    }
    worst.peak_ns = peak_ns;
    return worst;
}

static int32_t value_of(const Rw__HeatMap *map, size_t column, double ns, double steps)
{
    double share = ns / steps / (map->step_s[column] * RW_SECOND);
    return isfinite(share)
               ? (int32_t)lround(map->whole * fmax(-LARGEST_SHARE, fmin(share, LARGEST_SHARE)))
               : UNKNOWN;
}

static void fill_column(Rw__HeatMap *map, size_t at, const struct rw_heat_column *column,
                        uint32_t ranks)
{
    map->first_step[at] = column->first_step;
    map->last_step[at] = column->last_step;
    map->step_s[at] = column->ns / column->steps / RW_SECOND;
    for (size_t row = 0; row < map->n_first_rank; row++) {
        size_t first = map->first_rank[row], index = row * map->n_step_s + at;
        size_t end = row + 1 < map->n_first_rank ? (size_t)map->first_rank[row + 1] : ranks;
        struct cell cell = worst_of(column->cells + first, end - first);
        /* Where all its time in calls is unattributed, nothing says that these are 0. */
        for (int use = RW_WAIT; use <= RW_TRANSFER; use++)
            if (cell.ns[use] == 0 && cell.ns[RW_TRANSFER] == 0 && cell.ns[RW_UNATTRIBUTED] > 0)
                cell.ns[use] = NAN;
        map->compute[index] = value_of(map, at, cell.ns[RW_COMPUTE], cell.steps);
        map->wait[index] = value_of(map, at, cell.ns[RW_WAIT], cell.steps);
        map->transfer[index] = value_of(map, at, cell.ns[RW_TRANSFER], cell.steps);
        map->excess[index] = value_of(map, at, cell.excess_ns, cell.compared_steps);
        map->peak[index] = value_of(map, at, cell.peak_ns, 1);
    }
}

#define ALLOCATE(draft, message, field, count)                                                     \
    ((message)->n_##field = (count),                                                               \
     (message)->field = rw_arena_alloc(&(draft)->arena, (count) * sizeof(*(message)->field)))

Rw__HeatMap *rw_heat_report(const struct rw_heat *heat, uint32_t ranks, uint32_t most_rows,
                            const bool *named, struct rw_draft *draft)
{
    size_t columns = heat->columns.count;
    if (!columns)
        return NULL;
    Rw__HeatMap *map = rw_draft_message(draft, &rw__heat_map__descriptor);
    uint32_t stride = (ranks + most_rows - 1) / most_rows;
    for (uint32_t rank = 0; rank < ranks; rank++)
        if (rank % stride == 0 || named[rank] || named[rank - 1])
            RW_APPEND(draft, map, first_rank, (int32_t)rank);
    size_t cells = map->n_first_rank * columns;
    map->whole = cells > LARGE_MAP ? COARSE : FINE;
    map->unknown = UNKNOWN;
    ALLOCATE(draft, map, first_step, columns);
    ALLOCATE(draft, map, last_step, columns);
    ALLOCATE(draft, map, step_s, columns);
    ALLOCATE(draft, map, compute, cells);
    ALLOCATE(draft, map, wait, cells);
    ALLOCATE(draft, map, transfer, cells);
    ALLOCATE(draft, map, excess, cells);
    ALLOCATE(draft, map, peak, cells);
    for (size_t at = 0; at < columns; at++)
        fill_column(map, at, heat->columns.items[at], ranks);
    if (heat->shift == 0)
        map->n_peak = 0;
    return map;
}

void rw_heat_clear(struct rw_heat *heat)
{
    for (size_t i = 0; i < heat->columns.count; i++)
        free(heat->columns.items[i]);
    free(heat->columns.items);
}
