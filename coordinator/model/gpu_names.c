#include "gpu_names.h"

#include "abridge.h"
#include "annotation.h"
#include "bounds.h"

#include <string.h>

#define MAX_NAMES (1 << 23) /* over all processes */
#define MAX_TEXTS (1 << 18)
#define MAX_WAITING_ROWS (1 << 18)

/* A batch with its restored parts. These take up to so many times the room of their columns. */
#define MAX_BATCH_BYTES (8ULL * RW_MAX_BATCH_BYTES)
#define GROWTH 4

struct waiting_row {
    struct waiting_row *next;
    uint32_t device;
    struct rw_short_row row;
};

struct name {
    char *text; /* NULL until it has come */
    struct waiting_row *waiting;
    uint64_t message; /* the last one that had it */
    enum rw_name_kind kind;
    struct rw_usual_row usual;
};

/* Of one process's message. */
struct restoring {
    struct rw_gpu_names *all;
    uint64_t key;
    struct rw_arena *arena;
    RW_VECTOR(Rw__Name *) names;
    struct rw_map late; /* by a GPU's name: struct late_rows */
    bool whole;
};

struct late_rows {
    Rw__Activity **items;
    size_t count;
    size_t capacity;
};

static struct name *enter(struct restoring *restoring, uint32_t index)
{
    struct rw_map *names = &restoring->all->names;
    struct name *name = rw_map_get(names, rw_mix(restoring->key, index));
    if (!name && index <= RW_MAX_NAMES && names->count < MAX_NAMES)
        rw_map_put(names, rw_mix(restoring->key, index), name = rw_calloc(1, sizeof(*name)));
    restoring->whole &= name != NULL;
    return name;
}

static char *share_text(struct rw_map *texts, const char *text)
{
    uint64_t key = rw_mix_text(0, text);
    char *shared = rw_map_get(texts, key);
    if (!shared && texts->count < MAX_TEXTS)
        rw_map_put(texts, key, shared = rw_format("%.*s", RW_MAX_TEXT_BYTES, text));
    return shared;
}

static void release_rows(struct restoring *restoring, struct name *name)
{
    while (name->waiting) {
        struct waiting_row *waiting = name->waiting;
        struct late_rows *late = rw_map_get(&restoring->late, waiting->device);
        if (!late)
            rw_map_put(&restoring->late, waiting->device, late = rw_calloc(1, sizeof(*late)));
        RW_PUSH(*late, rw_restore_row(&waiting->row, &name->usual, restoring->arena));
        name->waiting = waiting->next;
        restoring->all->waiting_rows--;
        free(waiting);
    }
}

static void learn(struct restoring *restoring, const Rw__Name *message)
{
    struct name *name = message->n_usual == RW_USUAL_COLUMNS && rw_is_activity(message->kind)
                            ? enter(restoring, message->index)
                            : NULL;
    if (!name || name->text)
        return;
    name->text = share_text(&restoring->all->texts, message->text);
    name->kind = message->kind;
    memcpy(name->usual.of, message->usual, sizeof(name->usual.of));
    restoring->whole &= name->text != NULL;
    if (name->text)
        release_rows(restoring, name);
}

static void hold_back(struct restoring *restoring, uint32_t device, const struct rw_short_row *row)
{
    /* Past the limit it goes with the frames that were lost, which the report lists. */
    struct name *name = restoring->all->waiting_rows < MAX_WAITING_ROWS
                            ? enter(restoring, (uint32_t)row->of[RW_ROW_NAME])
                            : NULL;
    if (!name)
        return;
    struct waiting_row *waiting = rw_calloc(1, sizeof(*waiting));
    *waiting = (struct waiting_row){name->waiting, device, *row};
    name->waiting = waiting;
    restoring->all->waiting_rows++;
}

static void add_name(struct restoring *restoring, struct name *name, uint32_t index)
{
    if (name->message == restoring->all->messages)
        return;
    name->message = restoring->all->messages;
    Rw__Name message = RW__NAME__INIT;
    message.index = index;
    message.kind = name->kind;
    message.text = name->text;
    RW_PUSH(restoring->names, rw_arena_copy(restoring->arena, &message, sizeof(message)));
}

static void restore_totals(struct restoring *restoring, Rw__Device *device)
{
    size_t bytes = (device->abridged->n_rows + device->abridged->n_launches) * sizeof(int64_t);
    if (restoring->arena->used_bytes + GROWTH * bytes > MAX_BATCH_BYTES) {
        restoring->whole = false;
        return;
    }
    struct rw_short_row *rows;
    size_t count = rw_abridged_rows(device->abridged, &rows, restoring->arena);
    device->activities = rw_arena_alloc(restoring->arena, count * sizeof(Rw__Activity *));
    device->n_activities = 0;
    device->launches = NULL;
    for (size_t i = 0; i < count; i++) {
        uint32_t index = (uint32_t)rows[i].of[RW_ROW_NAME];
        struct name *name = rw_map_get(&restoring->all->names, rw_mix(restoring->key, index));
        if (name && name->text) {
            add_name(restoring, name, index);
            device->activities[device->n_activities++] =
                rw_restore_row(&rows[i], &name->usual, restoring->arena);
        } else {
            hold_back(restoring, device->name, &rows[i]);
        }
    }
    if (device->n_activities == count)
        rw_restore_launches(device, restoring->arena);
}

/* Returns `first` followed by `second`, both lists of pointers, and adds to `*count`. */
static void *join(const void *first, size_t *count, const void *second, size_t more,
                  struct rw_arena *arena)
{
    void **all = rw_arena_alloc(arena, (*count + more) * sizeof(*all));
    if (*count)
        memcpy(all, first, *count * sizeof(*all));
    memcpy(all + *count, second, more * sizeof(*all));
    *count += more;
    return all;
}

static void free_late_rows(void *pointer)
{
    free(((struct late_rows *)pointer)->items);
    free(pointer);
}

static bool restore(struct rw_gpu_names *names, uint64_t agent, Rw__Process *process,
                    struct rw_arena *arena)
{
    struct restoring restoring = {names, rw_mix(agent, process->id), arena, .whole = true};
    names->messages++;
    for (size_t i = 0; i < process->n_names; i++)
        learn(&restoring, process->names[i]);
    for (size_t i = 0; i < process->n_devices; i++) {
        Rw__Device *device = process->devices[i];
        if (device->span_rests)
            rw_flip_spans(device);
        if (device->abridged)
            restore_totals(&restoring, device);
        struct late_rows *late = rw_map_get(&restoring.late, device->name);
        if (late && late->count) {
            device->activities =
                join(device->activities, &device->n_activities, late->items, late->count, arena);
            late->count = 0;
        }
    }
    if (restoring.names.count)
        process->names = join(process->names, &process->n_names, restoring.names.items,
                              restoring.names.count, arena);
    free(restoring.names.items);
    rw_map_clear(&restoring.late, free_late_rows);
    return restoring.whole;
}

bool rw_gpu_names_restore(struct rw_gpu_names *names, uint64_t agent, const Rw__BatchBody *body,
                          struct rw_arena *arena)
{
    bool whole = true;
    for (size_t i = 0; i < body->n_processes; i++)
        if (body->processes[i]->n_devices)
            whole &= restore(names, agent, body->processes[i], arena);
    return whole;
}

static void free_name(void *pointer)
{
    struct name *name = pointer;
    for (struct waiting_row *next; name->waiting; name->waiting = next) {
        next = name->waiting->next;
        free(name->waiting);
    }
    free(name);
}

void rw_gpu_names_clear(struct rw_gpu_names *names)
{
    rw_map_clear(&names->names, free_name);
    rw_map_clear(&names->texts, free);
}
