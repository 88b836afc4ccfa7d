#include "notes.h"

#include "annotation.h"
#include "chunk.h"
#include "codec.h"

struct rw_known_name {
    Rw__Name message;
    uint64_t batch; /* one more than the last one that was given a copy */
    uint32_t depth;
};

struct rw_region_columns {
    RW_VECTOR(uint32_t) names;
    RW_VECTOR(int64_t) ends;
    RW_VECTOR(uint64_t) durations;
    RW_VECTOR(uint64_t) in_calls;
    RW_VECTOR(uint64_t) bytes;
    RW_VECTOR(uint64_t) flops;
    RW_VECTOR(int64_t) heap_changes;
    int64_t last_end;
};

/* Moves a vector into a message's repeated field. */
#define MOVE(message, field, vector, arena)                                                        \
    ((message)->n_##field = (vector).count,                                                        \
     (message)->field = rw_arena_copy(arena, (vector).items,                                       \
                                      (vector).count * sizeof(__typeof__(*(vector).items))),       \
     (vector).count = 0)

void rw_notes_define(struct rw_notes *notes, const struct rw_definition *definition,
                     const struct rw_name_definition *name)
{
    if (definition->index != notes->names.count + 1 || definition->index > RW_MAX_NAMES ||
        name->parent >= definition->index)
        return;
    struct rw_known_name known = {.message = RW__NAME__INIT, .depth = 1};
    if (name->parent && notes->names.items[name->parent - 1].depth < RW_MAX_DEPTH) {
        known.depth += notes->names.items[name->parent - 1].depth;
        known.message.parent = name->parent;
    }
    known.message.index = definition->index;
    known.message.flags = definition->flags;
    known.message.kind = name->kind;
    known.message.parameters = name->parameters;
    known.message.parameter_bytes = name->parameter_bytes;
    known.message.text = rw_format("%.*s", (int)sizeof(name->text) - 1, name->text);
    known.message.type = rw_format(
        "%.*s", name->kind == RW_NAME_TENSOR ? 0 : (int)sizeof(name->type) - 1, name->type);
    RW_PUSH(notes->names, known);
}

const Rw__Name *rw_notes_name(const struct rw_notes *notes, uint32_t index)
{
    return index && index <= notes->names.count ? &notes->names.items[index - 1].message : NULL;
}

/* The limit on depth bounds the recursion. */
bool rw_notes_use(struct rw_notes *notes, uint32_t index, struct rw_arena *arena)
{
    if (index == 0 || index > notes->names.count)
        return false;
    struct rw_known_name *name = &notes->names.items[index - 1];
    if (name->batch <= notes->batch) {
        name->batch = notes->batch + 1;
        rw_notes_use(notes, name->message.parent, arena);
        RW_PUSH(notes->used, rw_arena_copy(arena, &name->message, sizeof(name->message)));
    }
    return true;
}

static void add_region(struct rw_notes *notes, const struct rw_timed_note *timed)
{
    if (!notes->regions[timed->thread])
        notes->regions[timed->thread] = rw_calloc(1, sizeof(struct rw_region_columns));
    struct rw_region_columns *columns = notes->regions[timed->thread];
    const struct rw_region_note *region = &timed->note->region;
    int64_t end = timed->end_ns >> RW_TIME_SHIFT;
    uint64_t duration = end - (timed->begin_ns >> RW_TIME_SHIFT);
    double in_calls = region->in_calls < region->duration
                          ? (double)region->in_calls / (double)region->duration
                          : region->in_calls > 0;
    RW_PUSH(columns->names, region->name);
    RW_PUSH(columns->ends, end - columns->last_end);
    RW_PUSH(columns->durations, duration);
    RW_PUSH(columns->in_calls, (uint64_t)(in_calls * (double)duration));
    RW_PUSH(columns->bytes, region->bytes);
    RW_PUSH(columns->flops, region->flops);
    RW_PUSH(columns->heap_changes, region->heap_change);
    columns->last_end = end;
}

static void add_step(struct rw_notes *notes, const struct rw_timed_note *timed,
                     struct rw_arena *arena)
{
    const struct rw_step_note *note = &timed->note->step;
    Rw__Step step = RW__STEP__INIT;
    step.number = note->number;
    step.end_ns = timed->end_ns;
    step.duration_ns = timed->end_ns - timed->begin_ns;
    step.batch_size = note->batch_size;
    step.sequence_length = note->sequence_length;
    step.tokens = note->tokens;
    step.detailed = note->detailed != 0;
    RW_PUSH(notes->steps, rw_arena_copy(arena, &step, sizeof(step)));
}

static void add_reading(struct rw_notes *notes, const struct rw_timed_note *timed,
                        struct rw_arena *arena)
{
    const struct rw_reading_note *note = &timed->note->reading;
    Rw__Reading reading = RW__READING__INIT;
    reading.name = note->name;
    reading.role = note->role;
    reading.flags = note->flags;
    reading.group = note->group;
    reading.step = note->step;
    reading.round = note->round;
    reading.order = note->order;
    reading.time_ns = timed->end_ns;
    rw_reading_set_stats(&reading, &note->stats);
    if (note->sketched)
        reading.sketch = (ProtobufCBinaryData){
            sizeof(note->sketch), rw_arena_copy(arena, note->sketch, sizeof(note->sketch))};
    RW_PUSH(notes->readings, rw_arena_copy(arena, &reading, sizeof(reading)));
}

bool rw_notes_add(struct rw_notes *notes, const struct rw_timed_note *timed, struct rw_arena *arena)
{
    if (timed->type == RW_NOTE_STEP)
        add_step(notes, timed, arena);
    else if (timed->type == RW_NOTE_REGION && rw_notes_use(notes, timed->note->region.name, arena))
        add_region(notes, timed);
    else if (timed->type == RW_NOTE_READING &&
             rw_notes_use(notes, timed->note->reading.name, arena))
        add_reading(notes, timed, arena);
    else
        return false;
    return true;
}

static Rw__Regions *take_regions(struct rw_region_columns *columns, uint32_t thread,
                                 struct rw_arena *arena)
{
    Rw__Regions regions = RW__REGIONS__INIT;
    regions.thread = thread;
    regions.time_shift = RW_TIME_SHIFT;
    MOVE(&regions, names, columns->names, arena);
    MOVE(&regions, ends, columns->ends, arena);
    MOVE(&regions, durations, columns->durations, arena);
    MOVE(&regions, in_calls, columns->in_calls, arena);
    MOVE(&regions, bytes, columns->bytes, arena);
    MOVE(&regions, flops, columns->flops, arena);
    MOVE(&regions, heap_changes, columns->heap_changes, arena);
    columns->last_end = 0;
    return rw_arena_copy(arena, &regions, sizeof(regions));
}

void rw_notes_take(struct rw_notes *notes, Rw__Process *process, struct rw_arena *arena)
{
    process->regions = rw_arena_alloc(arena, RW_SEGMENT_RINGS * sizeof(Rw__Regions *));
    for (uint32_t i = 0; i < RW_SEGMENT_RINGS; i++)
        if (notes->regions[i] && notes->regions[i]->names.count)
            process->regions[process->n_regions++] = take_regions(notes->regions[i], i, arena);
    MOVE(process, names, notes->used, arena);
    MOVE(process, steps, notes->steps, arena);
    MOVE(process, readings, notes->readings, arena);
    for (size_t i = 0; i < process->n_names; i++) {
        /* The batch may outlive the process. */
        Rw__Name *name = process->names[i];
        name->text = rw_arena_text(arena, name->text);
        name->type = rw_arena_text(arena, name->type);
    }
    notes->batch++;
}

void rw_notes_clear(struct rw_notes *notes)
{
    for (size_t i = 0; i < notes->names.count; i++) {
        free(notes->names.items[i].message.text);
        free(notes->names.items[i].message.type);
    }
    for (uint32_t i = 0; i < RW_SEGMENT_RINGS; i++) {
        struct rw_region_columns *columns = notes->regions[i];
        if (!columns)
            continue;
        void *owned[] = {columns->names.items,        columns->ends.items,
                         columns->durations.items,    columns->in_calls.items,
                         columns->bytes.items,        columns->flops.items,
                         columns->heap_changes.items, columns};
        for (size_t j = 0; j < RW_COUNT_OF(owned); j++)
            free(owned[j]);
    }
    free(notes->names.items);
    free(notes->used.items);
    free(notes->steps.items);
    free(notes->readings.items);
    *notes = (struct rw_notes){0};
}
