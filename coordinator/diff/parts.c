#include "parts.h"

#include "bounds.h"
#include "fold.h"

#include <math.h>
#include <stdio.h>

#define MAX_PARTS (1 << 14)
#define MAX_SUMS (1 << 23)

/* Of a part. Past this, half of them go. */
#define MAX_SAMPLES 768

#define MAX_PARENT_LABEL_BYTES 400
#define NO_STEP UINT64_MAX

/* One rank's time in a part, in the step that it is in. */
struct sum {
    struct rw_run_part *part;
    int32_t rank;
    uint64_t step;
    int64_t time_ns;
    double ns;
    double count;
};

struct batch {
    struct rw_run *run;
    const struct rw_attempt *attempt;
    const struct rw_arrival *arrival;
    struct rw_map names;   /* by the process's index */
    struct rw_map regions; /* the same, to parts */
};

/* Which moments stay depends on their bits alone, so all parts keep the same ones, and a job that
 * does something in every tenth step is not seen in only those. */
void rw_samples_add(struct rw_samples *samples, uint64_t moment, int64_t time_ns, int32_t rank,
                    double ns)
{
    if (samples->list.count == MAX_SAMPLES && !(moment & samples->mask)) {
        samples->mask = 2 * samples->mask + 1;
        size_t kept = 0;
        for (size_t i = 0; i < samples->list.count; i++)
            if (!(samples->list.items[i].moment & samples->mask))
                samples->list.items[kept++] = samples->list.items[i];
        samples->list.count = kept;
    }
    if (samples->list.count < MAX_SAMPLES && !(moment & samples->mask))
        RW_PUSH(samples->list,
                (struct rw_sample){moment, time_ns, rank, (float)log(fmax(1, ns)), 0});
}

/* A new part has no name yet. NULL past the limit. */
static struct rw_run_part *find_part(struct rw_run *run, uint64_t key)
{
    struct rw_run_part *part = rw_map_get(&run->part_index, key);
    run->too_many_parts |= !part && run->parts.count == MAX_PARTS;
    if (part || run->parts.count == MAX_PARTS)
        return part;
    part = rw_calloc(1, sizeof(*part));
    part->key = key;
    rw_map_put(&run->part_index, key, part);
    RW_PUSH(run->parts, part);
    return part;
}

static char *label_in_parent(const struct rw_run_part *part)
{
    char *label = rw_format("%s in %.*s", part->name, MAX_PARENT_LABEL_BYTES, part->parent->label);
    rw_make_printable(label); /* the cut can be inside a character */
    return label;
}

/* Phases and layers are known by the phases and layers around them, so that they stay the same
 * when a job annotates one more function. */
static struct rw_run_part *region_part(struct rw_run *run, struct rw_run_part *parent,
                                       const Rw__Name *name)
{
    bool layer = rw_is_layer(name->kind), phase = rw_is_phase(name->kind);
    while (parent && (name->kind == RW_NAME_GC || ((layer || phase) && !parent->anchors)))
        parent = parent->parent;
    uint64_t sort = layer ? RW_NAME_LAYER : name->kind;
    struct rw_run_part *part =
        find_part(run, rw_mix_text(rw_mix(parent ? parent->key : 0, sort), name->text));
    if (!part || part->name)
        return part;
    part->parent = parent;
    part->anchors = layer || phase;
    part->erratic = name->kind == RW_NAME_GC;
    part->sampled = name->flags & RW_NAME_SAMPLED;
    part->kind = phase ? "phase" : rw_name_kinds[sort];
    part->name = rw_printable(*name->text ? name->text : rw_name_kinds[sort], RW_MAX_TEXT_BYTES);
    bool pass = name->kind == RW_NAME_FORWARD || name->kind == RW_NAME_BACKWARD;
    part->pass = pass ? rw_name_kinds[name->kind] : parent ? parent->pass : NULL;
    if (parent && !part->anchors)
        part->label = label_in_parent(part);
    else if (layer && part->pass)
        part->label = rw_format("%s %s", part->name, part->pass);
    else
        part->label = rw_strdup(part->name);
    return part;
}

/* With a region, only the launches from there: one kernel serves layers of many sizes. */
static struct rw_run_part *kernel_part(struct rw_run *run, const Rw__Name *name,
                                       const struct rw_run_part *region)
{
    struct rw_run_part *whole = region ? kernel_part(run, name, NULL) : NULL;
    uint64_t key = rw_mix_text(rw_mix(region ? region->key : 0, name->kind), name->text);
    struct rw_run_part *part = find_part(run, key);
    if (!part || part->name)
        return part;
    part->parent = whole;
    part->family = RW_FAMILY_DEVICE;
    part->kind = rw_name_kinds[name->kind];
    part->name = rw_printable(name->text, RW_MAX_TEXT_BYTES);
    part->pass = region ? region->pass : NULL;
    part->sampled = region && region->sampled;
    part->label = region ? rw_format("%s: %s", region->label, part->name) : rw_strdup(part->name);
    return part;
}

static void close_sum(struct rw_run *run, struct sum *sum)
{
    struct rw_run_part *part = sum->part;
    if (sum->count > 0 && (!run->to_ns || sum->time_ns <= run->to_ns)) {
        bool each = part->family == RW_FAMILY_DEVICE;
        part->turns += each ? sum->count : 1;
        rw_samples_add(&part->samples, rw_mix(rw_mix(part->family, sum->rank), sum->step),
                       sum->time_ns, sum->rank, each ? sum->ns / sum->count : sum->ns);
    }
    sum->ns = sum->count = 0;
}

static void add_time(const struct batch *batch, struct rw_run_part *part, uint64_t step,
                     int64_t host_ns, double ns, double count)
{
    struct rw_run *run = batch->run;
    int32_t rank = batch->arrival->rank->rank;
    if (!part || step == NO_STEP)
        return;
    uint64_t key = rw_mix(part->key, rank);
    struct sum *sum = rw_map_get(&run->sums, key);
    if (!sum && run->sums.count < MAX_SUMS) {
        rw_map_put(&run->sums, key, sum = rw_calloc(1, sizeof(*sum)));
        *sum = (struct sum){.part = part, .rank = rank};
        part->ranks++;
    }
    if (!sum)
        return;
    if (sum->step != step)
        close_sum(run, sum);
    sum->step = step;
    sum->time_ns = rw_place(batch->arrival->placement, host_ns);
    sum->ns += ns;
    sum->count += count;
}

/* In a job that marks no steps, each turn is a sample of its own. */
static uint64_t step_at(const struct batch *batch, int64_t host_ns)
{
    if (!batch->run->marked)
        return ++batch->run->moments;
    const Rw__Process *process = batch->arrival->process;
    size_t low = 0;
    for (size_t high = process->n_steps; low < high;) {
        size_t middle = (low + high) / 2;
        if (process->steps[middle]->end_ns < host_ns)
            low = middle + 1;
        else
            high = middle;
    }
    const struct rw_rank *rank = batch->arrival->rank;
    uint64_t step =
        batch->run->next_steps[rank->rank] ? batch->run->next_steps[rank->rank] : NO_STEP;
    if (low < process->n_steps)
        step = process->steps[low]->unseen ? NO_STEP : process->steps[low]->number;
    return step >= batch->attempt->settings.warm_up_steps && step < rank->measured.end_step
               ? step
               : NO_STEP;
}

static void take_regions(const struct batch *batch, const Rw__Regions *regions)
{
    size_t count = regions->n_names;
    uint32_t shift = regions->time_shift;
    if (regions->n_ends != count || regions->n_durations != count || regions->n_in_calls != count ||
        shift > 32)
        return;
    uint64_t end = 0;
    for (size_t i = 0; i < count; i++) {
        end += (uint64_t)regions->ends[i];
        uint64_t duration = regions->durations[i];
        if (end >= RW_MAX_TIME_NS >> shift || duration > end || regions->in_calls[i] > duration)
            return;
        int64_t middle_ns = (int64_t)((end - duration / 2) << shift);
        add_time(batch, rw_map_get(&batch->regions, regions->names[i]), step_at(batch, middle_ns),
                 middle_ns, (double)((duration - regions->in_calls[i]) << shift), 1);
    }
}

static void add_launches(const struct batch *batch, const Rw__Activity *activity, uint64_t step,
                         int64_t host_ns, double ns, double count)
{
    const Rw__Name *name = rw_map_get(&batch->names, activity->name);
    /* A collective's kernel mostly waits. */
    if (!name || !rw_is_activity(name->kind) || name->kind == RW_NAME_COLLECTIVE_KERNEL)
        return;
    const struct rw_run_part *region = rw_map_get(&batch->regions, activity->region);
    while (region && !region->anchors)
        region = region->parent;
    add_time(batch, kernel_part(batch->run, name, NULL), step, host_ns, ns, count);
    if (region)
        add_time(batch, kernel_part(batch->run, name, region), step, host_ns, ns, count);
}

/* An import has few steps, and all their launches. A live run has totals for every 2 s. */
static void take_device(const struct batch *batch, const Rw__Device *device, bool imported)
{
    if (imported && batch->run->marked && device->launches) {
        for (struct rw_launch_cursor launch = {0}; rw_launches_next(device, &launch);)
            add_launches(batch, launch.activity, step_at(batch, launch.begin_ns), launch.begin_ns,
                         (double)(launch.end_ns - launch.begin_ns), 1);
        return;
    }
    uint64_t moment = RW_MAX_TIME_NS + ++batch->run->moments; /* past any step's number */
    for (size_t i = 0; i < device->n_activities; i++) {
        const Rw__Activity *activity = device->activities[i];
        add_launches(batch, activity, moment, batch->arrival->process->horizon_ns,
                     (double)activity->total_ns, (double)activity->count);
    }
}

/* What came before the first mark belongs to the first step, or to none. */
static void forget_samples(struct rw_run *run)
{
    struct sum *sum;
    for (size_t cursor = 0; (sum = rw_map_next(&run->sums, &cursor));) {
        sum->ns = sum->count = sum->part->turns = 0;
        sum->part->samples.list.count = sum->part->samples.mask = 0;
    }
}

void rw_parts_arrived(struct rw_run *run, const struct rw_attempt *attempt,
                      const struct rw_arrival *arrival, bool imported)
{
    if (attempt->steps.marked && !run->marked)
        forget_samples(run);
    run->marked = attempt->steps.marked;
    struct batch batch = {run, attempt, arrival, {0}, {0}};
    const Rw__Process *process = arrival->process;
    if (!run->next_steps)
        run->next_steps = rw_calloc(attempt->world_size, sizeof(*run->next_steps));
    if (process->n_steps)
        run->next_steps[arrival->rank->rank] = process->steps[process->n_steps - 1]->number + 1;
    for (size_t i = 0; i < process->n_names; i++) {
        Rw__Name *name = process->names[i];
        struct rw_run_part *parent = rw_map_get(&batch.regions, name->parent);
        if (!name->index)
            continue;
        rw_map_put(&batch.names, name->index, name);
        struct rw_run_part *part = name->kind < RW_NAME_TENSOR && (parent || !name->parent)
                                       ? region_part(run, parent, name)
                                       : NULL;
        if (part)
            rw_map_put(&batch.regions, name->index, part);
    }
    for (size_t i = 0; i < process->n_regions; i++)
        take_regions(&batch, process->regions[i]);
    for (size_t i = 0; i < process->n_devices; i++)
        take_device(&batch, process->devices[i], imported);
    for (size_t i = 0; i < process->n_readings; i++) {
        const Rw__Name *name = rw_map_get(&batch.names, process->readings[i]->name);
        if (name)
            rw_values_add(&run->values, name->text, arrival->rank->rank, process->readings[i]);
    }
    rw_map_clear(&batch.names, NULL);
    rw_map_clear(&batch.regions, NULL);
}

/* Its time is from the last rank's entry to the first one's exit, which has no waiting in it. */
void rw_parts_matched(struct rw_run *run, const struct rw_attempt *attempt,
                      const struct rw_match *match)
{
    int64_t exit_ns = rw_match_synchronises(match) ? match->first_exit_ns : match->last_exit_ns;
    int64_t entry_ns = rw_max(match->last_entry_ns, match->last_arrival_ns);
    if (match->enqueued || match->attended < match->size || match->size < 2 ||
        match->op == RW_OP_COMM_CREATE || entry_ns < run->from_ns ||
        (run->to_ns && entry_ns > run->to_ns))
        return;
    /* A group of all ranks is the same one in a run of another size. */
    bool message = match->op == RW_OP_SEND;
    uint32_t size = message || match->size == attempt->world_size ? 0 : match->size;
    double bytes = match->bytes / match->attended;
    uint64_t key = rw_mix(rw_mix(RW_NAME_KIND_COUNT + match->op, size), ilogb(bytes + 1));
    struct rw_run_part *part = find_part(run, key);
    if (!part)
        return;
    if (!part->name) {
        part->family = RW_FAMILY_TRAFFIC;
        part->kind = message ? "message" : "collective";
        part->name = rw_strdup(rw_ops[match->op].name);
        char group[32] = "";
        if (size)
            snprintf(group, sizeof(group), " among %u ranks", size);
        part->label = bytes > 0
                          ? rw_format("%s of %s%s", part->name, rw_say_bytes(bytes).text, group)
                          : rw_format("%s%s", part->name, group);
        part->ranks = attempt->matcher.seen_count;
    }
    part->on_device = attempt->device_timed;
    part->turns += match->size;
    rw_samples_add(&part->samples, rw_mix(key, ++run->moments), entry_ns, -1,
                   (double)(exit_ns - entry_ns));
}

static int compare_times(const void *left, const void *right)
{
    const struct rw_sample *a = left, *b = right;
    if (a->time_ns != b->time_ns)
        return a->time_ns < b->time_ns ? -1 : 1;
    return (a->moment > b->moment) - (a->moment < b->moment);
}

static void keep_measured(const struct rw_run *run, struct rw_samples *samples)
{
    size_t kept = 0;
    for (size_t i = 0; i < samples->list.count; i++) {
        int64_t time_ns = samples->list.items[i].time_ns;
        if (time_ns > run->from_ns && (!run->to_ns || time_ns <= run->to_ns))
            samples->list.items[kept++] = samples->list.items[i];
    }
    samples->list.count = kept;
    if (kept)
        qsort(samples->list.items, kept, sizeof(struct rw_sample), compare_times);
}

/* Layers of different blocks can have one name. */
static void tell_namesakes_apart(struct rw_run *run)
{
    struct rw_map first = {0}, repeated = {0};
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < run->parts.count; i++) {
            struct rw_run_part *part = run->parts.items[i];
            uint64_t key = rw_mix_text(0, part->label);
            if (round == 0 && part->samples.list.count) {
                rw_map_put(rw_map_get(&first, key) ? &repeated : &first, key, part);
            } else if (round == 1 && rw_map_get(&repeated, key) && part->parent &&
                       part->family == RW_FAMILY_HOST) {
                free(part->label);
                part->label = label_in_parent(part);
            }
        }
    }
    rw_map_clear(&first, NULL);
    rw_map_clear(&repeated, NULL);
}

void rw_parts_finish(struct rw_run *run, const struct rw_attempt *attempt)
{
    struct sum *sum;
    for (size_t cursor = 0; (sum = rw_map_next(&run->sums, &cursor));)
        if (!run->marked || sum->step > RW_MAX_TIME_NS || sum->step < run->next_steps[sum->rank])
            close_sum(run, sum);
    double steps = 0, detailed = 0;
    for (uint32_t i = 0; i < attempt->world_size; i++) {
        steps += attempt->ranks[i] ? (double)attempt->ranks[i]->steps.count : 0;
        detailed += attempt->ranks[i] ? (double)attempt->ranks[i]->steps.detailed : 0;
    }
    for (size_t i = 0; i < run->parts.count; i++) {
        struct rw_run_part *part = run->parts.items[i];
        keep_measured(run, &part->samples);
        double chances = part->ranks * (double)run->steps *
                         (part->sampled && detailed > 0 ? detailed / steps : 1);
        part->per_step = chances > 0 ? part->turns / chances : 0;
        if (run->marked && part->family == RW_FAMILY_HOST)
            part->per_step = fmin(1, part->per_step);
    }
    tell_namesakes_apart(run);
}

void rw_parts_clear(struct rw_run *run)
{
    for (size_t i = 0; i < run->parts.count; i++) {
        struct rw_run_part *part = run->parts.items[i];
        free(part->samples.list.items);
        free(part->name);
        free(part->label);
    }
    free(run->parts.items);
    free(run->next_steps);
    rw_map_clear(&run->part_index, free);
    rw_map_clear(&run->sums, free);
}
