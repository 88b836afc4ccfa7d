#include "abridger.h"

#include "annotation.h"

/* A name is in this many batches of each segment, so that no one frame is needed. Against greater
 * damage it comes again after so many abridged ones. */
#define COPIES 2
#define REPEAT_AFTER 64

struct rw_told_name {
    bool has_usual;
    uint8_t copies;
    struct rw_usual_row usual;
};

static void keep_copies(struct rw_abridger *abridger, uint8_t most)
{
    for (size_t i = 0; i < abridger->names.count; i++)
        if (abridger->names.items[i].copies > most)
            abridger->names.items[i].copies = most;
    abridger->abridged = 0;
}

/* Returns whether the name has been told often enough. */
static bool meet(struct rw_abridger *abridger, const Rw__Activity *activity)
{
    while (abridger->names.count <= activity->name)
        RW_PUSH(abridger->names, (struct rw_told_name){0});
    struct rw_told_name *name = &abridger->names.items[activity->name];
    if (!name->has_usual)
        *name = (struct rw_told_name){.has_usual = true, .usual = rw_usual_row(activity)};
    return name->copies == COPIES;
}

static void tell_names(struct rw_abridger *abridger, Rw__Process *message, struct rw_arena *arena)
{
    for (size_t i = 0; i < message->n_names; i++) {
        Rw__Name *name = message->names[i];
        struct rw_told_name *told =
            name->index < abridger->names.count ? &abridger->names.items[name->index] : NULL;
        if (!told || !told->has_usual)
            continue;
        name->n_usual = RW_USUAL_COLUMNS;
        name->usual = rw_arena_copy(arena, told->usual.of, sizeof(told->usual.of));
        told->copies += told->copies < COPIES;
    }
}

static void abridge(const struct rw_abridger *abridger, Rw__Process *message,
                    struct rw_arena *arena)
{
    for (size_t i = 0; i < message->n_devices; i++) {
        Rw__Device *device = message->devices[i];
        struct rw_usual_row *usual = rw_arena_alloc(arena, device->n_activities * sizeof(*usual));
        for (size_t row = 0; row < device->n_activities; row++)
            usual[row] = abridger->names.items[device->activities[row]->name].usual;
        if (device->n_activities)
            rw_abridge(device, usual, arena);
    }
    size_t kept = 0;
    for (size_t i = 0; i < message->n_names; i++)
        if (!rw_is_activity(message->names[i]->kind))
            message->names[kept++] = message->names[i];
    message->n_names = kept;
}

void rw_abridger_apply(struct rw_abridger *abridger, Rw__Process *message, uint32_t segment,
                       bool last, struct rw_arena *arena)
{
    if (!segment)
        return;
    if (segment != abridger->segment)
        keep_copies(abridger, 0);
    else if (abridger->abridged == REPEAT_AFTER)
        keep_copies(abridger, COPIES - 1);
    abridger->segment = segment;

    bool has_totals = false, told = !last;
    for (size_t i = 0; i < message->n_devices; i++) {
        Rw__Device *device = message->devices[i];
        rw_flip_spans(device);
        has_totals |= device->n_activities > 0;
        for (size_t row = 0; row < device->n_activities; row++)
            told &= meet(abridger, device->activities[row]);
    }
    if (has_totals && told) {
        abridge(abridger, message, arena);
        abridger->abridged++;
    } else if (has_totals) {
        tell_names(abridger, message, arena);
    }
}
