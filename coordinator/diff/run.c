#include "parts.h"

#include <math.h>
#include <string.h>

struct rw_sampler {
    RW_VECTOR(struct rw_run *) runs; /* by attempt */
    bool imported;
};

static struct rw_run *run_at(struct rw_sampler *sampler, size_t index)
{
    while (sampler->runs.count <= index)
        RW_PUSH(sampler->runs, rw_calloc(1, sizeof(struct rw_run)));
    return sampler->runs.items[index];
}

static void add_step(struct rw_run *run, int64_t end_ns, double ns)
{
    if (run->steps >> run->block_shift == RW_STEP_BLOCKS) {
        for (size_t i = 0; i < RW_STEP_BLOCKS; i++)
            run->blocks_ns[i] =
                2 * i < RW_STEP_BLOCKS ? run->blocks_ns[2 * i] + run->blocks_ns[2 * i + 1] : 0;
        run->block_shift++;
    }
    run->blocks_ns[run->steps++ >> run->block_shift] += ns;
    rw_samples_add(&run->step_times, rw_mix(0, run->steps), end_ns, -1, ns);
}

static void step_ended(void *context, const struct rw_attempt *attempt,
                       const struct rw_boundary *boundary)
{
    struct rw_run *run = run_at(context, attempt->index);
    struct rw_boundary last = run->last_step;
    run->last_step = *boundary;
    run->has_steps = true;
    /* What looked like steps before were parts of one, or start-up. */
    if (last.time_ns && boundary->step <= last.step) {
        run->steps = run->block_shift = run->step_times.list.count = run->step_times.mask = 0;
        memset(run->blocks_ns, 0, sizeof(run->blocks_ns));
    }
    if (boundary->step < attempt->settings.warm_up_steps || (boundary->unseen && !last.time_ns))
        run->from_ns = boundary->time_ns;
    else if (attempt->measured.to_ns < INT64_MAX)
        run->to_ns = attempt->measured.to_ns;
    else if (last.time_ns && last.epoch == boundary->epoch && last.step + 1 == boundary->step)
        add_step(run, boundary->time_ns, (double)(boundary->time_ns - last.time_ns));
}

static void add_cell(struct rw_time_use *use, const struct rw_slice *slice,
                     const struct rw_cell *cell)
{
    double ns = rw_slice_ns(slice), paced_ns = 0;
    use->all_ns += ns;
    use->steps += (double)slice->steps;
    for (int i = 0; i < RW_UNATTRIBUTED; i++)
        use->ns[i] += cell->ns[i];
    if (!isnan(cell->cpu.running)) {
        use->sampled_ns += ns;
        use->running_ns += cell->cpu.running * ns;
        use->queued_ns += cell->cpu.queued * ns;
        /* It may sleep for loaders, peers or its own threads, which do need the CPU. */
        paced_ns = (1 - cell->cpu.running - cell->cpu.queued - cell->cpu.helpers) * ns -
                   cell->ns[RW_ASLEEP] - cell->ns[RW_LOADING];
    }
    if (!isnan(cell->gpu.computing_ns))
        paced_ns = fmax(paced_ns, cell->gpu.computing_ns + cell->ns[RW_ON_DEVICE]);
    use->paced_ns += fmin(ns, fmax(0, paced_ns));
}

static void slice_closed(void *context, const struct rw_attempt *attempt)
{
    struct rw_run *run = run_at(context, attempt->index);
    const struct rw_window *window = &attempt->window;
    if (window->count == 0 || window->total == run->slices)
        return;
    run->slices = window->total;
    const struct rw_slice *slice = &window->slices[window->count - 1];
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        if (slice->cells[i].valid)
            add_cell(&run->use, slice, &slice->cells[i]);
        if (slice->cells[i].core_loop_ns > 0) {
            double size = log((double)slice->cells[i].core_loop_ns);
            run->cores = (struct rw_core_times){run->cores.count + 1, run->cores.sum + size,
                                                run->cores.squares + size * size};
        }
    }
}

static void process_arrived(void *context, const struct rw_attempt *attempt,
                            const struct rw_arrival *arrival)
{
    const struct rw_sampler *sampler = context;
    rw_parts_arrived(run_at(context, attempt->index), attempt, arrival, sampler->imported);
}

static void match_retired(void *context, const struct rw_attempt *attempt,
                          const struct rw_match *match)
{
    rw_parts_matched(run_at(context, attempt->index), attempt, match);
}

struct rw_sampler *rw_sampler_create(bool imported)
{
    struct rw_sampler *sampler = rw_calloc(1, sizeof(*sampler));
    sampler->imported = imported;
    return sampler;
}

struct rw_model_listener rw_sampler_listener(struct rw_sampler *sampler)
{
    return (struct rw_model_listener){.context = sampler,
                                      .changed = slice_closed,
                                      .arrived = process_arrived,
                                      .matched = match_retired,
                                      .stepped = step_ended};
}

static double rank_time(const struct rw_attempt *attempt)
{
    return attempt->world_size * (double)rw_max(0, attempt->end_ns - attempt->begin_ns);
}

struct rw_run *rw_sampler_finish(struct rw_sampler *sampler, const struct rw_model *model)
{
    const struct rw_attempt *longest = NULL;
    for (size_t i = 0; i < model->attempts.count; i++)
        if (!longest || rank_time(model->attempts.items[i]) > rank_time(longest))
            longest = model->attempts.items[i];
    struct rw_run *run = run_at(sampler, longest ? longest->index : 0);
    if (longest) {
        run->ranks = longest->world_size;
        rw_parts_finish(run, longest);
    }
    return run;
}

void rw_sampler_destroy(struct rw_sampler *sampler)
{
    if (!sampler)
        return;
    for (size_t i = 0; i < sampler->runs.count; i++) {
        struct rw_run *run = sampler->runs.items[i];
        rw_parts_clear(run);
        rw_values_clear(&run->values);
        free(run->step_times.list.items);
        free(run);
    }
    free(sampler->runs.items);
    free(sampler);
}
