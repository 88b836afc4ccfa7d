#include "flight.h"

#include <string.h>

/* Such a group has all ranks without listing them. A job has one. */
#define MAX_DEFAULT_GROUPS 16

/* One group of the job. Groups that were split from one parent can share a name. */
struct rw_flight_party {
    uint32_t index;
    const char *name;
    char *label;
    RW_VECTOR(int32_t) members;
    RW_VECTOR(int32_t) runs;
    bool guessed; /* from who has entries in it */
    bool messages;
    bool gloo;
    bool miscounted;
    bool finished_any;
    struct rw_map ids; /* from a layout to the group of a dump that has it, and has entries */
};

struct emitting {
    const struct rw_flight_job *job;
    int32_t world_size;
    uint32_t defaults;
    RW_VECTOR(struct rw_flight_party *) parties;
    struct rw_map index;
    RW_VECTOR(struct rw_flight_party *) * memberships; /* by rank */
};

static bool is_default(const struct rw_flight_group *group)
{
    return strcmp(group->description, "default_pg") == 0;
}

static int32_t find_world_size(const struct rw_flight_job *job)
{
    int64_t highest = 0;
    for (size_t i = 0; i < job->dumps.count; i++) {
        const struct rw_flight_dump *dump = job->dumps.items[i];
        highest = rw_max(highest, dump->rank);
        for (size_t j = 0; j < dump->groups.count; j++)
            if (dump->groups.items[j].members)
                highest = rw_max(highest, dump->groups.items[j].members->highest);
    }
    return (int32_t)highest + 1;
}

static void admit(struct emitting *emitting, struct rw_flight_party *party, int32_t rank)
{
    RW_PUSH(party->members, rank);
    RW_PUSH(emitting->memberships[rank], party);
    int32_t *run = party->runs.count ? &party->runs.items[party->runs.count - 3] : NULL;
    if (run && (run[1] == 1 || rank == run[0] + run[1] * run[2])) {
        run[2] = run[1] == 1 ? rank - run[0] : run[2];
        run[1]++;
    } else {
        RW_PUSH(party->runs, rank);
        RW_PUSH(party->runs, 1);
        RW_PUSH(party->runs, 1);
    }
}

static struct rw_flight_party *find_party(struct emitting *emitting,
                                          const struct rw_flight_group *group)
{
    uint64_t key = rw_mix((uintptr_t)group->name, (uintptr_t)group->members);
    struct rw_flight_party *party = rw_map_get(&emitting->index, key);
    if (party)
        return party;
    party = rw_calloc(1, sizeof(*party));
    party->index = emitting->parties.count + 1;
    party->name = group->name;
    party->label = *group->description && strcmp(group->description, "undefined") != 0
                       ? rw_format("%s (%s)", group->name, group->description)
                       : rw_strdup(group->name);
    party->guessed =
        !group->members && (!is_default(group) || ++emitting->defaults > MAX_DEFAULT_GROUPS);
    for (size_t i = 0; group->members && i < group->members->count; i++)
        admit(emitting, party, group->members->ranks[i]);
    for (int32_t rank = 0; !group->members && !party->guessed && rank < emitting->world_size;
         rank++)
        admit(emitting, party, rank);
    RW_PUSH(emitting->parties, party);
    rw_map_put(&emitting->index, key, party);
    return party;
}

/* Gloo lists only its last group's members, under an empty name, and a cut-off file may list none.
 */
static struct rw_flight_party *adopt(struct emitting *emitting, int32_t rank,
                                     const struct rw_flight_group *group)
{
    for (size_t i = 0; i < emitting->memberships[rank].count; i++)
        if (emitting->memberships[rank].items[i]->name == group->name)
            return emitting->memberships[rank].items[i];
    struct rw_flight_party *party = find_party(emitting, group);
    if (party->guessed)
        admit(emitting, party, rank);
    return party;
}

/* Ranks give a group the same `pg_id` if they made as many groups before it, which shows in the ids
 * that they use and in the group's place among their groups' names. 0 if the dump lacks the group.
 */
static uint64_t layout_of(const struct rw_flight_dump *dump, const char *name)
{
    uint64_t ids = 0, before = 0;
    bool listed = false;
    for (size_t i = 0; i < dump->statuses.count; i++)
        ids += rw_mix(0, dump->statuses.items[i].id);
    for (size_t i = 0; i < dump->groups.count; i++) {
        const struct rw_flight_group *group = &dump->groups.items[i];
        before += group->configured && strverscmp(group->name, name) < 0;
        listed |= group->configured && group->name == name;
    }
    return listed ? rw_mix(ids, before) : 0;
}

static void join_groups(struct emitting *emitting, bool listed)
{
    for (size_t i = 0; i < emitting->job->dumps.count; i++) {
        const struct rw_flight_dump *dump = emitting->job->dumps.items[i];
        for (size_t j = 0; j < dump->groups.count; j++) {
            struct rw_flight_group *group = &dump->groups.items[j];
            if (listed != (group->members != NULL) || !(group->used || (listed && *group->name)))
                continue;
            struct rw_flight_party *party = group->party =
                listed ? find_party(emitting, group) : adopt(emitting, dump->rank, group);
            party->messages |= group->messages;
            party->gloo |= group->gloo;
            party->finished_any |= group->finished > 0;
            party->miscounted |= group->miscounted;
            if (group->used)
                rw_map_put(&party->ids, layout_of(dump, group->name), group);
        }
    }
}

static void find_position(const struct rw_flight_dump *dump, const struct rw_flight_party *party,
                          Rw__Position *position)
{
    position->entered = RW_NOT_KNOWN;
    if (party->miscounted)
        return;
    for (size_t i = 0; i < dump->groups.count; i++) {
        const struct rw_flight_group *group = &dump->groups.items[i];
        if (group->used && group->party == party) {
            position->entered = group->entered;
            position->finished = group->finished;
            return;
        }
    }
    bool all_named = true;
    for (size_t i = 0; i < dump->statuses.count; i++)
        all_named &= dump->statuses.items[i].named;
    if (all_named && (dump->from_start || dump->statuses.count || !party->finished_any)) {
        position->entered = 0;
        return;
    }
    uint64_t layout = layout_of(dump, party->name);
    const struct rw_flight_group *peer = layout ? rw_map_get(&party->ids, layout) : NULL;
    const struct rw_flight_status *status = peer ? rw_flight_status(dump, peer->id) : NULL;
    if (status && !status->named && !party->messages && !party->gloo) {
        position->entered = status->enqueued;
        position->finished = status->completed;
    }
}

static void *add_message(struct rw_arena *arena, const ProtobufCMessageDescriptor *descriptor)
{
    void *message = rw_arena_alloc(arena, descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, message);
    return message;
}

static void add_groups(const struct emitting *emitting, const struct rw_flight_dump *dump,
                       Rw__Process *process, struct rw_arena *arena)
{
    size_t count = emitting->memberships[dump->rank].count;
    Rw__Standing *standing = process->standing;
    process->groups = rw_arena_alloc(arena, count * sizeof(Rw__Group *));
    standing->positions = rw_arena_alloc(arena, count * sizeof(Rw__Position *));
    for (size_t i = 0; i < count; i++) {
        const struct rw_flight_party *party = emitting->memberships[dump->rank].items[i];
        if (party->ids.count == 0) /* no dump has an entry in it */
            continue;
        Rw__Group *group = add_message(arena, &rw__group__descriptor);
        group->id = group->index = party->index;
        group->name = party->label;
        group->n_runs = party->runs.count;
        group->runs = party->runs.items;
        process->groups[process->n_groups++] = group;
        Rw__Position *position = add_message(arena, &rw__position__descriptor);
        position->group = party->index;
        position->members_guessed = party->guessed;
        find_position(dump, party, position);
        standing->positions[standing->n_positions++] = position;
    }
}

static void add_operations(const struct rw_flight_dump *dump, Rw__Standing *standing,
                           struct rw_arena *arena)
{
    standing->operations = rw_arena_alloc(arena, dump->operations.count * sizeof(Rw__Operation *));
    for (size_t i = 0; i < dump->operations.count; i++) {
        const struct rw_operation *kept = &dump->operations.items[i];
        const struct rw_flight_party *party = dump->groups.items[kept->group].party;
        Rw__Operation *operation = add_message(arena, &rw__operation__descriptor);
        operation->group = party->index;
        operation->number = party->miscounted && !rw_is_message(kept) ? 0 : kept->number;
        operation->op = kept->op;
        operation->name = (char *)kept->name;
        operation->progress = kept->progress;
        operation->peer = !party->guessed && (size_t)kept->peer < party->members.count
                              ? party->members.items[kept->peer]
                              : RW_NO_PEER;
        operation->elements = kept->elements;
        operation->type = (char *)kept->type;
        operation->place = (char *)kept->place;
        operation->begin_ns = kept->begin_ns;
        operation->end_ns = kept->end_ns;
        operation->passed = kept->passed;
        operation->overdue = kept->overdue;
        standing->operations[standing->n_operations++] = operation;
    }
}

static bool emit_dumps(struct rw_sink *sink, const struct emitting *emitting, uint64_t attempt)
{
    struct rw_sink_clock clock = {0};
    bool kept = true;
    for (size_t i = 0; kept && i < emitting->job->dumps.count; i++) {
        const struct rw_flight_dump *dump = emitting->job->dumps.items[i];
        struct rw_arena arena = {0};
        Rw__Standing standing = RW__STANDING__INIT;
        standing.taken_ns = dump->written_ns;
        standing.partial = dump->partial;
        standing.messages_numbered = dump->from_start;
        Rw__Process process = RW__PROCESS__INIT;
        process.id = process.rank = dump->rank;
        process.attempt = attempt;
        process.world_size = emitting->world_size;
        process.ended = true;
        process.standing = &standing;
        add_groups(emitting, dump, &process, &arena);
        add_operations(dump, &standing, &arena);
        Rw__BatchBody body = RW__BATCH_BODY__INIT;
        body.n_processes = 1;
        body.processes = (Rw__Process *[]){&process};
        kept = rw_sink_batch(sink, 0, &clock, &body);
        rw_arena_clear(&arena);
    }
    return kept;
}

bool rw_flight_emit(struct rw_sink *sink, const struct rw_flight_job *job, uint64_t attempt)
{
    struct emitting emitting = {.job = job, .world_size = find_world_size(job)};
    if (!rw_sink_claim(sink, job->dumps.items[0]->path, emitting.world_size, job->dumps.count))
        return false;
    emitting.memberships = rw_calloc(emitting.world_size, sizeof(*emitting.memberships));
    join_groups(&emitting, true);
    join_groups(&emitting, false);
    bool kept = emit_dumps(sink, &emitting, attempt);
    for (size_t i = 0; i < emitting.parties.count; i++) {
        struct rw_flight_party *party = emitting.parties.items[i];
        rw_map_clear(&party->ids, NULL);
        free(party->members.items);
        free(party->runs.items);
        free(party->label);
        free(party);
    }
    for (int32_t rank = 0; rank < emitting.world_size; rank++)
        free(emitting.memberships[rank].items);
    free(emitting.memberships);
    free(emitting.parties.items);
    rw_map_clear(&emitting.index, NULL);
    return kept;
}
