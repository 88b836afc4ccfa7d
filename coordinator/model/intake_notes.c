#include "intake_notes.h"

struct notes {
    struct rw_attempt *attempt;
    struct rw_rank *rank;
    const struct rw_placement *placement;
    struct rw_map names;  /* by the process's index */
    struct rw_map shares; /* the same, for regions */
};

static void take_name(struct notes *notes, Rw__Name *name)
{
    rw_map_put(&notes->names, name->index, name);
    const struct rw_share *parent = rw_map_get(&notes->shares, name->parent);
    if (name->kind >= RW_NAME_TENSOR || (name->parent && !parent))
        return;
    struct rw_share *share = rw_profile_share(&notes->attempt->profile, notes->rank->rank,
                                              parent ? parent->node : NULL, name);
    if (share)
        rw_map_put(&notes->shares, name->index, share);
}

/* Counts a note that ended then on its host. Returns the coordinator's time, or 0 if it is lost. */
static int64_t arrive(struct notes *notes, uint64_t host_ns)
{
    int64_t time_ns = rw_place(notes->placement, host_ns);
    ++*(time_ns ? &notes->rank->events : &notes->rank->lost);
    return time_ns;
}

static bool take_regions(struct notes *notes, const Rw__Regions *regions)
{
    size_t count = regions->n_names;
    uint32_t shift = regions->time_shift;
    if (regions->n_ends != count || regions->n_durations != count || regions->n_in_calls != count ||
        regions->n_bytes != count || regions->n_flops != count ||
        regions->n_heap_changes != count || shift > 32)
        return false;
    uint64_t end = 0;
    for (size_t i = 0; i < count; i++) {
        end += (uint64_t)regions->ends[i];
        if (end >= RW_MAX_TIME_NS >> shift || regions->durations[i] > end ||
            regions->in_calls[i] > regions->durations[i])
            return false;
        int64_t end_ns = arrive(notes, end << shift),
                ns = (int64_t)(regions->durations[i] << shift);
        struct rw_share *share = rw_map_get(&notes->shares, regions->names[i]);
        notes->attempt->profile.unlisted += !share;
        if (!end_ns || !share)
            continue;
        struct rw_node *node = share->node;
        double in_calls_ns = (double)(regions->in_calls[i] << shift);
        rw_stays_add(&notes->rank->stays,
                     (struct rw_stay){share, end_ns - ns, end_ns, (double)ns - in_calls_ns});
        if (!rw_note_is_measured(notes->attempt, notes->rank, end_ns))
            continue;
        rw_timing_add(&node->timing, ns);
        share->total_ns += (double)ns;
        node->in_calls_ns += in_calls_ns;
        node->bytes += (double)regions->bytes[i];
        node->flops += (double)regions->flops[i];
        if (regions->heap_changes[i] & 1) {
            node->heap_change += ((double)regions->heap_changes[i] - 1) / 2;
            node->heap_samples++;
        }
    }
    return true;
}

/* A profiler's trace, or a job that resumes, begins at any step. */
static void anchor_bounds(struct rw_attempt *attempt, uint64_t first_recorded)
{
    if (!attempt->settings.bounded || !first_recorded)
        return;
    rw_settings_anchor(&attempt->settings, first_recorded);
    attempt->measured = rw_measured_start(&attempt->settings);
    for (uint32_t i = 0; i < attempt->world_size; i++)
        if (attempt->ranks[i])
            attempt->ranks[i]->measured = attempt->measured;
}

static bool take_step(struct notes *notes, const Rw__Step *step)
{
    if ((step->number | (uint64_t)step->duration_ns) >= RW_MAX_TIME_NS)
        return false;
    int64_t end_ns = arrive(notes, step->end_ns);
    if (!end_ns)
        return true;
    if (!notes->attempt->steps.marked)
        anchor_bounds(notes->attempt, step->number + step->unseen);
    rw_steps_mark(&notes->attempt->steps, step->number, end_ns, step->unseen);
    rw_measured_follow(&notes->rank->measured, &notes->attempt->settings, step->number, end_ns,
                       notes->attempt->begin_ns);
    if (step->unseen || !rw_is_measured(&notes->rank->measured, end_ns))
        return true;
    rw_time_event(notes->attempt, notes->rank, RW_TIMED_STEP, step->duration_ns);

    struct rw_rank_steps *steps = &notes->rank->steps;
    if (steps->count && step->number == steps->last_number + 1 &&
        step->number >= notes->attempt->settings.warm_up_steps) {
        steps->steady_count++;
        steps->steady_ns += (double)(end_ns - steps->last_end_ns);
        steps->samples += (double)step->batch_size;
        steps->tokens += (double)step->tokens;
    }
    steps->count++;
    steps->detailed += step->detailed;
    steps->last_number = step->number;
    steps->last_end_ns = end_ns;
    /* An epoch's last batch may be short. */
    steps->batch_size = step->batch_size > steps->batch_size ? step->batch_size : steps->batch_size;
    if (step->sequence_length > steps->sequence_length)
        steps->sequence_length = step->sequence_length;
    return true;
}

bool rw_intake_notes(struct rw_attempt *attempt, struct rw_rank *rank, const Rw__Process *message,
                     const struct rw_placement *placement, const struct rw_map *groups)
{
    struct notes notes = {.attempt = attempt, .rank = rank, .placement = placement};
    bool sound = true;
    for (size_t i = 0; i < message->n_names; i++)
        if (message->names[i]->index)
            take_name(&notes, message->names[i]);
    for (size_t i = 0; i < message->n_steps; i++)
        sound &= take_step(&notes, message->steps[i]);
    size_t regions = 0;
    for (size_t i = 0; i < message->n_regions; i++) {
        sound &= take_regions(&notes, message->regions[i]);
        regions += message->regions[i]->n_names;
    }
    if (message->n_regions > 1)
        rw_stays_sort(&rank->stays, regions);
    for (size_t i = 0; i < message->n_readings; i++) {
        const Rw__Reading *reading = message->readings[i];
        const Rw__Name *name = rw_map_get(&notes.names, reading->name);
        int64_t time_ns = arrive(&notes, reading->time_ns);
        sound &= name != NULL;
        if (name && time_ns && reading->role < RW_ROLE_COUNT)
            rw_tensors_add(&attempt->tensors, name->text, rw_map_get(groups, reading->group),
                           rank->rank, time_ns, reading);
    }
    for (size_t i = 0; i < message->n_devices; i++)
        sound &=
            rw_gpus_add(attempt, rank, message->devices[i], placement, &notes.names, &notes.shares);
    rw_map_clear(&notes.names, NULL);
    rw_map_clear(&notes.shares, NULL);
    return sound;
}
