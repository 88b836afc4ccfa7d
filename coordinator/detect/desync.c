/* Ranks that disagree on what one call is. */
#include "hang.h"

#include <inttypes.h>
#include <string.h>

#define MAX_FINDINGS 8
#define MAX_SIDES_TOLD 4

/* What a guest does not say agrees with anything. */
static bool differ(const struct rw_operation *a, const struct rw_operation *b)
{
    if (a->op == RW_OP_OTHER || b->op == RW_OP_OTHER)
        return false;
    return (a->op != b->op && !rw_is_message(a)) ||
           (a->elements != b->elements && a->elements != RW_NOT_KNOWN &&
            b->elements != RW_NOT_KNOWN) ||
           (a->type != b->type && *a->type && *b->type);
}

static bool all_finished(const struct rw_meeting *meeting)
{
    for (size_t i = 0; i < meeting->guests.count; i++)
        if (rw_is_open(meeting->circle, meeting->guests.items[i].operation))
            return false;
    return true;
}

static int detail(const struct rw_operation *operation)
{
    return (operation->op != RW_OP_OTHER) * (1 + (*operation->type != '\0'));
}

static bool disputed(const struct rw_meeting *meeting)
{
    const struct rw_guest *guests = meeting->guests.items;
    const struct rw_operation *fullest = guests[0].operation;
    for (size_t i = 1; i < meeting->guests.count; i++)
        fullest = detail(guests[i].operation) > detail(fullest) ? guests[i].operation : fullest;
    for (size_t i = 0; meeting->certain && i < meeting->guests.count; i++) {
        const struct rw_operation *other = guests[i].operation;
        /* What only moves bytes may see them as another type on each rank, if it works. */
        bool moves = other->op == RW_OP_BCAST || other->op == RW_OP_ALLGATHER;
        bool tolerated = rw_is_message(other) ||
                         (moves && other->op == fullest->op &&
                          other->elements != fullest->elements && other->type != fullest->type);
        if (differ(fullest, other) && !(tolerated && all_finished(meeting)))
            return true;
    }
    return false;
}

/* The guests that agree with `side` and are not yet in `told`, which gains them. */
static bool *take_side(const struct rw_hang *hang, const struct rw_meeting *meeting,
                       const struct rw_operation *side, bool *told)
{
    bool *ranks = rw_hang_set(hang);
    for (size_t i = 0; i < meeting->guests.count; i++) {
        const struct rw_guest *guest = &meeting->guests.items[i];
        if (!told[guest->rank] && detail(guest->operation) && !differ(side, guest->operation))
            ranks[guest->rank] = told[guest->rank] = true;
    }
    return ranks;
}

/* Those that differ from what more than half of the group does. Nobody, if there is no such. */
static bool *find_minority(const struct rw_hang *hang, const struct rw_meeting *meeting)
{
    const struct rw_guest *guests = meeting->guests.items;
    const struct rw_operation *leader = guests[0].operation;
    for (size_t i = 0, lead = 0; i < meeting->guests.count; i++) {
        if (!detail(guests[i].operation))
            continue;
        leader = lead ? leader : guests[i].operation;
        lead = differ(leader, guests[i].operation) ? lead - 1 : lead + 1;
    }
    bool *minority = rw_hang_set(hang);
    uint32_t votes = rw_hang_count(hang, take_side(hang, meeting, leader, rw_hang_set(hang)));
    for (size_t i = 0; 2 * votes > meeting->circle->party->size && i < meeting->guests.count; i++)
        minority[guests[i].rank] = differ(leader, guests[i].operation);
    return minority;
}

static char *say_side(const struct rw_hang *hang, const bool *ranks,
                      const struct rw_operation *side)
{
    struct rw_draft *draft = hang->draft;
    const char *size =
        side->elements == RW_NOT_KNOWN ? "" : rw_draft_text(draft, " %" PRId64, side->elements);
    return rw_draft_text(draft, "%s call%s %s%s%s%s%s%s%s", rw_say_set(hang, ranks).text,
                         rw_hang_count(hang, ranks) == 1 ? "s" : "", side->name,
                         *size || *side->type ? " on" : "", size, *side->type ? " " : "",
                         side->type, *side->place ? " at " : "", side->place);
}

static const char *say_sides(const struct rw_hang *hang, const struct rw_meeting *meeting)
{
    bool *told = rw_hang_set(hang);
    const char *text = "";
    for (size_t i = 0, sides = 0; i < meeting->guests.count; i++) {
        const struct rw_guest *guest = &meeting->guests.items[i];
        if (told[guest->rank] || !detail(guest->operation))
            continue;
        if (sides++ == MAX_SIDES_TOLD)
            return rw_draft_text(hang->draft, "%s; others differ again", text);
        const bool *ranks = take_side(hang, meeting, guest->operation, told);
        text = rw_draft_text(hang->draft, "%s%s%s", text, *text ? "; " : "",
                             say_side(hang, ranks, guest->operation));
    }
    return text;
}

static void report(const struct rw_hang *hang, const struct rw_meeting *meeting,
                   const bool *minority)
{
    struct rw_draft *draft = hang->draft;
    Rw__Finding *finding = rw_hang_finding(hang, "desync", NULL, minority);
    const struct rw_guest *odd = meeting->guests.items;
    while (finding->n_ranks && odd->rank != finding->ranks[0])
        odd++;
    const char *group = meeting->circle->party->label;
    char *call = rw_draft_text(draft, "%s %" PRId64 " %s group %s",
                               rw_is_message(odd->operation) ? "message" : "collective",
                               meeting->number, rw_is_message(odd->operation) ? "in" : "of", group);
    finding->location = finding->n_ranks && *odd->operation->place
                            ? rw_draft_text(draft, "%s", odd->operation->place)
                            : call;
    finding->title = finding->n_ranks ? rw_draft_text(draft, "%s disagree%s with the others on %s",
                                                      rw_say_set(hang, minority).text,
                                                      finding->n_ranks == 1 ? "s" : "", call)
                                      : rw_draft_text(draft, "the ranks disagree on %s", call);
    finding->description = rw_draft_text(
        draft, "%s.%s", rw_capital(rw_draft_text(draft, "%s", say_sides(hang, meeting))),
        finding->n_ranks ? "" : " No side has a majority, so no rank is named.");
    finding->suggestion = rw_draft_text(
        draft, "look at or before this call for a branch or a shape that depends on the rank or on "
               "its data; the fault is in the program, not in a host");
    rw_draft_metric(draft, finding, "sequence", (double)meeting->number);
}

bool rw_report_desyncs(struct rw_hang *hang, bool *involved)
{
    const struct rw_meetings *meetings = &hang->waits.meetings;
    size_t count = meetings->standings->parties.count, found = 0;
    /* After one disagreement all later calls may differ. The oldest are not in every dump. */
    const struct rw_meeting **firsts = rw_calloc(count, sizeof(struct rw_meeting *));
    for (size_t i = 0; i < meetings->list.count; i++) {
        const struct rw_meeting *meeting = meetings->list.items[i];
        const struct rw_meeting **first = &firsts[meeting->circle->party->index];
        /* In a running job, one that all ranks got past does not explain why they stand still. */
        if (meetings->standings->live && all_finished(meeting))
            continue;
        if (disputed(meeting) && (!*first || meeting->guests.count > (*first)->guests.count ||
                                  (meeting->guests.count == (*first)->guests.count &&
                                   meeting->number < (*first)->number)))
            *first = meeting;
    }
    bool *blamed = rw_hang_set(hang);
    for (size_t i = 0; i < count; i++) {
        if (!firsts[i])
            continue;
        const struct rw_party *party = firsts[i]->circle->party;
        for (uint32_t seat = 0; seat < party->size; seat++)
            involved[party->members[seat]] = true;
        if (found == MAX_FINDINGS)
            continue;
        const bool *minority = find_minority(hang, firsts[i]);
        uint32_t before = rw_hang_count(hang, blamed);
        for (uint32_t rank = 0; rank < hang->waits.world_size; rank++)
            blamed[rank] |= minority[rank];
        if (rw_hang_count(hang, minority) == 0 || rw_hang_count(hang, blamed) > before) {
            report(hang, firsts[i], minority);
            found++;
        }
    }
    free(firsts);
    return found > 0;
}
