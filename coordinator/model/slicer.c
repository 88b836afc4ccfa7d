#include "slicer.h"

#include "bounds.h"

#include <math.h>
#include <string.h>

/* Shorter steps share a slice, so that the cost of slices follows time and not the step rate. */
#define MIN_SLICE_NS (4 * RW_MS)

/* Ranks leave a step's last call at slightly different times. A stretch of compute that has this
 * share in one slice is not cut, or that jitter would count as work. */
#define KEPT_WHOLE 0.6

/* A cell is valid when this share of its slice is accounted for. */
#define COVERAGE 0.99

/* Past this many cells in open slices, and so many more for each rank that was seen, further steps
 * share the last slice. */
#define MAX_OPEN_CELLS (1 << 20)
#define MAX_OPEN_CELLS_A_RANK 4096ULL

bool rw_is_too_sparse(const struct rw_attempt *attempt)
{
    return attempt->world_size >
           RW_COMPARED_RANKS_ON_TRUST + RW_RANKS_PER_WITNESS * attempt->matcher.seen_count;
}

static bool may_open_slice(const struct rw_attempt *attempt)
{
    return !rw_is_too_sparse(attempt) &&
           attempt->open_slices.count * attempt->world_size <
               MAX_OPEN_CELLS + MAX_OPEN_CELLS_A_RANK * attempt->matcher.seen_count;
}

static void open_slice(struct rw_attempt *attempt, int64_t begin_ns)
{
    RW_PUSH(attempt->open_slices, (struct rw_slice){.begin_ns = begin_ns, .end_ns = INT64_MAX});
}

static void note_first_step(struct rw_attempt *attempt, int64_t end_ns)
{
    attempt->first_cut_ns = end_ns;
    attempt->memory.first_step_bytes = 0;
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        const struct rw_rank *rank = attempt->ranks[i];
        size_t at = 0;
        while (rank && at < rank->usage_count && rank->usage[at].time_ns < end_ns)
            at++;
        if (rank && at < rank->usage_count)
            attempt->memory.first_step_bytes =
                rw_max(attempt->memory.first_step_bytes, rank->usage[at].peak_bytes);
    }
}

void rw_slicer_cut(struct rw_attempt *attempt)
{
    struct rw_steps *steps = &attempt->steps;
    for (size_t i = 0; i < steps->boundaries.count; i++) {
        struct rw_boundary cut = steps->boundaries.items[i], last = attempt->last_cut;
        bool same_loop = cut.epoch == last.epoch;
        if (attempt->listener.stepped)
            attempt->listener.stepped(attempt->listener.context, attempt, &cut);
        bool edge = rw_measured_follow(&attempt->measured, &attempt->settings, cut.step,
                                       cut.time_ns, attempt->begin_ns);
        if (cut.time_ns < attempt->accounted_ns || !may_open_slice(attempt) ||
            (same_loop && !edge && cut.time_ns - last.time_ns < MIN_SLICE_NS))
            continue;
        if (attempt->open_slices.count) {
            struct rw_slice *slice = &attempt->open_slices.items[attempt->open_slices.count - 1];
            slice->end_ns = cut.time_ns;
            slice->first_step = last.step + 1;
            slice->loop = steps->marked ? 0 : cut.epoch;
            bool counts = same_loop && !cut.unseen && cut.step >= attempt->settings.warm_up_steps &&
                          rw_is_measured(&attempt->measured, cut.time_ns);
            slice->steps = counts ? cut.step - last.step : 0;
        }
        if (!attempt->first_cut_ns || cut.step == 0)
            note_first_step(attempt, cut.time_ns);
        open_slice(attempt, cut.time_ns);
        attempt->last_cut = cut;
    }
    steps->boundaries.count = 0;
}

static struct rw_slice *seek(struct rw_slice_cursor *cursor, int64_t at_ns)
{
    struct rw_attempt *attempt = cursor->attempt;
    if (attempt->open_slices.count == 0)
        return NULL;
    while (attempt->open_slices.items[cursor->index].end_ns <= at_ns)
        cursor->index++;
    struct rw_slice *slice = &attempt->open_slices.items[cursor->index];
    if (!slice->cells)
        slice->cells = rw_calloc(attempt->world_size, sizeof(*slice->cells));
    cursor->cell = &slice->cells[cursor->rank];
    cursor->begin_ns = slice->begin_ns;
    cursor->end_ns = slice->end_ns;
    return slice;
}

struct rw_cell *rw_slicer_find_cell(struct rw_slice_cursor *cursor, int64_t at_ns)
{
    struct rw_slice *slice = seek(cursor, at_ns);
    return slice && at_ns >= slice->begin_ns ? &slice->cells[cursor->rank] : NULL;
}

void rw_slicer_spread(struct rw_slice_cursor *cursor, int64_t from_ns, int64_t to_ns, unsigned uses)
{
    struct rw_cell *longest = NULL;
    int64_t longest_ns = 0, whole_ns = to_ns - from_ns;
    struct rw_slice_cursor start = *cursor;
    struct rw_slice *slice;
    for (int64_t at_ns = from_ns; at_ns < to_ns && (slice = seek(cursor, at_ns));
         at_ns = slice->end_ns) {
        int64_t inside_ns =
            rw_max(0, rw_min(to_ns, slice->end_ns) - rw_max(at_ns, slice->begin_ns));
        slice->cells[cursor->rank].covered_ns += (float)inside_ns;
        if (inside_ns > longest_ns) {
            longest_ns = inside_ns;
            longest = &slice->cells[cursor->rank];
        }
    }
    if (longest &&
        (longest_ns == whole_ns ||
         ((uses & 1U << RW_COMPUTE) && (double)longest_ns >= KEPT_WHOLE * (double)whole_ns))) {
        rw_cell_add(longest, whole_ns, uses);
        return;
    }
    for (; from_ns < to_ns && (slice = seek(&start, from_ns)); from_ns = slice->end_ns)
        rw_cell_add(&slice->cells[cursor->rank],
                    rw_max(0, rw_min(to_ns, slice->end_ns) - rw_max(from_ns, slice->begin_ns)),
                    uses);
}

/* The rates between the two samples around the slice. */
static struct rw_cpu_use cpu_use(const struct rw_rank *rank, const struct rw_slice *slice)
{
    const struct rw_usage *before = NULL, *after = NULL;
    for (size_t i = rank->usage_count; i-- > 0;) {
        const struct rw_usage *sample = &rank->usage[i];
        if (sample->time_ns >= slice->end_ns) {
            after = sample;
        } else if (sample->time_ns <= slice->begin_ns) {
            before = sample;
            break;
        }
    }
    if (!before || !after)
        return (struct rw_cpu_use){NAN, NAN, NAN, NAN};
    float span_ns = (float)(after->time_ns - before->time_ns);
    return (struct rw_cpu_use){
        (float)(after->thread_cpu_ns - before->thread_cpu_ns) / span_ns,
        (float)(after->thread_run_queue_ns - before->thread_run_queue_ns) / span_ns,
        (float)(after->helpers_cpu_ns - before->helpers_cpu_ns) / span_ns,
        (float)(after->others_run_queue_ns - before->others_run_queue_ns) / span_ns};
}

/* The mean of the samples that cover a part of the slice. */
static float core_loop_ns(const struct rw_rank *rank, const struct rw_slice *slice)
{
    double sum = 0, covered_ns = 0;
    for (size_t i = rank->usage_count; i-- > 0 && rank->usage[i].time_ns > slice->begin_ns;) {
        int64_t inside_ns = rw_min(rank->usage[i].time_ns, slice->end_ns) -
                            rw_max(i ? rank->usage[i - 1].time_ns : 0, slice->begin_ns);
        if (inside_ns > 0 && rank->usage[i].core_loop_ns) {
            sum += (double)inside_ns * rank->usage[i].core_loop_ns;
            covered_ns += (double)inside_ns;
        }
    }
    return covered_ns > 0 ? (float)(sum / covered_ns) : 0;
}

static void empty_window(struct rw_window *window)
{
    for (size_t i = 0; i < window->count; i++) {
        free(window->slices[i].cells);
        free(window->slices[i].spots.items);
    }
    window->count = 0;
}

static void add_to_window(struct rw_attempt *attempt, struct rw_slice slice)
{
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        struct rw_rank *rank = attempt->ranks[i];
        if (!rank)
            continue;
        struct rw_cell *cell = &slice.cells[i];
        cell->valid = cell->covered_ns >= COVERAGE * rw_slice_ns(&slice);
        cell->cpu = cpu_use(rank, &slice);
        cell->core_loop_ns = core_loop_ns(rank, &slice);
        cell->resources = rw_resources_between(rank, slice.begin_ns, slice.end_ns);
        rw_stays_fill(&rank->stays, &slice, cell);
    }
    rw_gpus_fill(attempt, &slice);
    struct rw_window *window = &attempt->window;
    if (window->count && slice.loop != window->slices[window->count - 1].loop &&
        (!slice.loop || slice.loop == attempt->steps.revised_epoch))
        empty_window(window);
    if (window->count == RW_WINDOW_SLICES) {
        free(window->slices[0].cells);
        memmove(window->slices, window->slices + 1, --window->count * sizeof(slice));
    }
    if (window->count >= RW_SPOT_SLICES) {
        struct rw_slice *old = &window->slices[window->count - RW_SPOT_SLICES];
        free(old->spots.items);
        old->spots.items = NULL;
    }
    slice.number = window->total++;
    window->total_ns += slice.end_ns - slice.begin_ns;
    window->slices[window->count++] = slice;
    if (attempt->listener.changed)
        attempt->listener.changed(attempt->listener.context, attempt);
}

void rw_slicer_close(struct rw_attempt *attempt, int64_t until_ns)
{
    struct rw_slice *slices = attempt->open_slices.items;
    size_t closed = 0;
    for (; closed + 1 < attempt->open_slices.count && slices[closed].end_ns <= until_ns; closed++) {
        if (slices[closed].steps && !slices[closed].cells && attempt->device_timed)
            slices[closed].cells = rw_calloc(attempt->world_size, sizeof(struct rw_cell));
        if (slices[closed].steps && slices[closed].cells)
            add_to_window(attempt, slices[closed]);
        else
            free(slices[closed].cells);
    }
    attempt->open_slices.count -= closed;
    if (closed)
        memmove(slices, slices + closed, attempt->open_slices.count * sizeof(*slices));
}

void rw_slicer_clear(struct rw_attempt *attempt)
{
    for (size_t i = 0; i < attempt->open_slices.count; i++)
        free(attempt->open_slices.items[i].cells);
    attempt->open_slices.count = 0;
    empty_window(&attempt->window);
}
