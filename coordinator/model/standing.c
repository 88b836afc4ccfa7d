#include "standing.h"

#include "bounds.h"
#include "stats.h"
#include "words.h"

#include <string.h>

#define MAX_SEATS (1 << 26)

const char *rw_texts_keep(struct rw_texts *texts, const char *text)
{
    uint64_t key = 0;
    size_t length = strnlen(text, RW_MAX_TEXT_BYTES);
    for (size_t at = 0; at < length; at += sizeof(key)) {
        uint64_t word = 0;
        memcpy(&word, text + at, length - at < sizeof(word) ? length - at : sizeof(word));
        key = rw_mix(key, word);
    }
    char *kept = rw_map_get(&texts->index, key);
    if (!kept) {
        kept = rw_arena_copy(&texts->arena, text, length + 1);
        kept[length] = '\0';
        rw_make_printable(kept);
        rw_map_put(&texts->index, key, kept);
    }
    return kept;
}

void rw_texts_clear(struct rw_texts *texts)
{
    rw_map_clear(&texts->index, NULL);
    rw_arena_clear(&texts->arena);
}

struct rw_standings *rw_standings_create(uint32_t world_size)
{
    struct rw_standings *standings = rw_calloc(1, sizeof(*standings));
    standings->world_size = world_size;
    standings->ranks = rw_calloc(world_size, sizeof(struct rw_standing *));
    return standings;
}

static void free_standing(struct rw_standing *standing)
{
    if (!standing)
        return;
    free(standing->positions);
    free(standing->operations);
    free(standing);
}

static void free_party(void *pointer)
{
    struct rw_party *party = pointer;
    free(party->label);
    free(party->members);
    free(party);
}

void rw_standings_destroy(struct rw_standings *standings)
{
    if (!standings)
        return;
    for (uint32_t i = 0; i < standings->world_size; i++)
        free_standing(standings->ranks[i]);
    rw_map_clear(&standings->party_index, free_party);
    rw_texts_clear(&standings->texts);
    free(standings->parties.items);
    free(standings->ranks);
    free(standings);
}

int64_t rw_party_seat(const struct rw_party *party, int32_t rank)
{
    const int32_t *seat =
        bsearch(&rank, party->members, party->size, sizeof(rank), rw_compare_ranks);
    return seat ? seat - party->members : -1;
}

static bool list_members(struct rw_party *party, const Rw__Group *message, uint32_t world_size)
{
    RW_VECTOR(int32_t) members = {0};
    bool sound = message->n_runs % 3 == 0;
    for (size_t i = 0; sound && i < message->n_runs; i += 3) {
        for (int64_t j = 0; sound && j < message->runs[i + 1]; j++) {
            int64_t rank = message->runs[i] + j * message->runs[i + 2];
            sound = rank >= 0 && rank < world_size && members.count < world_size;
            RW_PUSH(members, (int32_t)rank);
        }
    }
    party->members = members.items;
    party->size = members.count;
    if (!sound || members.count == 0)
        return false;
    rw_sort_ranks(members.items, members.count);
    for (size_t i = 1; i < members.count; i++)
        sound &= members.items[i] != members.items[i - 1];
    return sound;
}

const struct rw_party *rw_standings_party(struct rw_standings *standings, const Rw__Group *message,
                                          bool guessed)
{
    struct rw_party *party = rw_map_get(&standings->party_index, message->id);
    if (party || standings->seats > MAX_SEATS)
        return party;
    party = rw_calloc(1, sizeof(*party));
    if (!list_members(party, message, standings->world_size)) {
        free_party(party);
        return NULL;
    }
    party->label = rw_printable(message->name, RW_MAX_TEXT_BYTES);
    party->id = message->id;
    party->index = standings->parties.count;
    party->guessed = guessed;
    standings->seats += party->size;
    RW_PUSH(standings->parties, party);
    rw_map_put(&standings->party_index, message->id, party);
    return party;
}

struct rw_position *rw_standings_position(struct rw_standings *standings, int32_t rank,
                                          const struct rw_party *party)
{
    struct rw_standing *standing = standings->ranks[rank];
    for (size_t i = 0; i < standing->position_count; i++)
        if (standing->positions[i].party == party)
            return &standing->positions[i];
    if (standing->position_count == standing->position_room)
        standing->positions = rw_grow(standing->positions, &standing->position_room,
                                      standing->position_count + 1, sizeof(struct rw_position));
    standing->positions[standing->position_count] = (struct rw_position){.party = party};
    return &standing->positions[standing->position_count++];
}

void rw_standings_add(struct rw_standings *standings, int32_t rank, const struct rw_party *party,
                      struct rw_operation operation)
{
    struct rw_standing *standing = standings->ranks[rank];
    const struct rw_position *position = rw_standings_position(standings, rank, party);
    operation.group = position - standing->positions;
    if (operation.peer >= 0 && rw_party_seat(party, operation.peer) < 0)
        operation.peer = RW_NO_PEER;
    if (standing->operation_count == standing->operation_room)
        standing->operations = rw_grow(standing->operations, &standing->operation_room,
                                       standing->operation_count + 1, sizeof(operation));
    standing->operations[standing->operation_count++] = operation;
}

static int64_t bounded(int64_t value, int64_t fallback)
{
    return (uint64_t)value < RW_MAX_TIME_NS ? value : fallback;
}

static void take_positions(struct rw_standings *standings, int32_t rank, const Rw__Process *message,
                           struct rw_map *positions)
{
    struct rw_standing *standing = standings->ranks[rank];
    struct rw_map groups = {0};
    for (size_t i = 0; i < message->n_groups; i++)
        rw_map_put(&groups, message->groups[i]->index, message->groups[i]);
    standing->positions = rw_calloc(message->standing->n_positions, sizeof(struct rw_position));
    for (size_t i = 0; i < message->standing->n_positions; i++) {
        const Rw__Position *given = message->standing->positions[i];
        const Rw__Group *group = rw_map_get(&groups, given->group);
        const struct rw_party *party =
            group ? rw_standings_party(standings, group, given->members_guessed) : NULL;
        if (!party || rw_party_seat(party, rank) < 0)
            continue;
        struct rw_position *position = &standing->positions[standing->position_count++];
        *position = (struct rw_position){party, bounded(given->entered, RW_NOT_KNOWN),
                                         bounded(given->finished, 0)};
        rw_map_put(positions, given->group, position);
    }
    rw_map_clear(&groups, NULL);
}

static void take_operation(struct rw_standings *standings, struct rw_standing *standing,
                           const Rw__Operation *given, const struct rw_position *position)
{
    bool has_peer = given->peer >= 0 && rw_party_seat(position->party, given->peer) >= 0;
    standing->operations[standing->operation_count++] = (struct rw_operation){
        .number = bounded(given->number, 0),
        .elements = bounded(given->elements, RW_NOT_KNOWN),
        .begin_ns = bounded(given->begin_ns, 0),
        .end_ns = bounded(given->end_ns, 0),
        .name = rw_texts_keep(&standings->texts, given->name),
        .type = rw_texts_keep(&standings->texts, given->type),
        .place = rw_texts_keep(&standings->texts, given->place),
        .group = position - standing->positions,
        .peer = has_peer ? given->peer : RW_NO_PEER,
        .op = given->op < RW_OP_COUNT ? given->op : RW_OP_OTHER,
        .progress = given->progress,
        .passed = given->passed,
        .overdue = given->overdue,
    };
}

bool rw_standings_take(struct rw_standings *standings, int32_t rank, const Rw__Process *message)
{
    const Rw__Standing *given = message->standing;
    free_standing(standings->ranks[rank]);
    struct rw_standing *standing = standings->ranks[rank] = rw_calloc(1, sizeof(*standing));
    struct rw_map positions = {0};
    take_positions(standings, rank, message, &positions);

    size_t count =
        given->n_operations < RW_MAX_OPERATIONS ? given->n_operations : RW_MAX_OPERATIONS;
    standing->operations = rw_calloc(count, sizeof(struct rw_operation));
    for (size_t i = 0; i < count; i++) {
        const struct rw_position *position = rw_map_get(&positions, given->operations[i]->group);
        if (position && given->operations[i]->progress <= RW_PROGRESS_ENDED)
            take_operation(standings, standing, given->operations[i], position);
    }
    rw_map_clear(&positions, NULL);

    bool sound = standing->position_count == given->n_positions &&
                 standing->operation_count == given->n_operations;
    standing->taken_ns = bounded(given->taken_ns, 0);
    standing->partial = given->partial || !sound;
    standing->messages_numbered = given->messages_numbered;
    return sound;
}
