#include "hang.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#define MAX_WAITS_TOLD 4
#define MAX_WAITS_LISTED 16

const char rw_gpu_suggestion[] = "look for CUDA errors in its log and for Xid messages in its "
                                 "host's dmesg; if the GPU is sound, "
                                 "look for a kernel that never ends";

struct rw_words rw_say_set(const struct rw_hang *hang, const bool *ranks)
{
    RW_VECTOR(int32_t) list = {0};
    for (uint32_t rank = 0; rank < hang->waits.world_size; rank++)
        if (ranks[rank])
            RW_PUSH(list, (int32_t)rank);
    struct rw_words words = rw_say_ranks(list.items, list.count);
    free(list.items);
    return words;
}

static const char *by_number(const struct rw_hang *hang, const bool *ranks, const char *one,
                             const char *several)
{
    return rw_hang_count(hang, ranks) == 1 ? one : several;
}

char *rw_capital(char *text)
{
    text[0] = (char)toupper((unsigned char)text[0]);
    return text;
}

Rw__Finding *rw_hang_finding(const struct rw_hang *hang, const char *kind, const char *cause,
                             const bool *culprits)
{
    Rw__Finding *finding = rw_draft_finding(hang->draft, kind, RW_CRITICAL);
    finding->cause = cause ? rw_draft_text(hang->draft, "%s", cause) : NULL;
    for (uint32_t rank = 0; rank < hang->waits.world_size; rank++) {
        const struct rw_rank *known = hang->attempt->ranks[rank];
        if (culprits[rank] && known && *known->host)
            rw_blame(hang->draft, finding, known);
        else if (culprits[rank])
            RW_APPEND(hang->draft, finding, ranks, (int32_t)rank);
    }
    return finding;
}

void rw_hang_gap(const struct rw_hang *hang, const char *kind, const bool *ranks, char *description)
{
    Rw__Gap *gap = rw_draft_gap(hang->draft, kind, true, description);
    for (uint32_t rank = 0; ranks && rank < hang->waits.world_size; rank++)
        if (ranks[rank])
            RW_APPEND(hang->draft, gap, ranks, (int32_t)rank);
}

static bool *waiters_of(const struct rw_hang *hang, uint32_t node)
{
    bool *ranks = rw_hang_set(hang);
    for (const struct rw_edge *edge = NULL;
         (edge = rw_graph_next(&hang->waits.graph, node, RW_UP, edge));)
        ranks[edge->ends[RW_UP]] = true;
    return ranks;
}

bool rw_add_awaited(const struct rw_hang *hang, uint32_t node, bool *ranks)
{
    const struct rw_waits *waits = &hang->waits;
    bool any = false;
    for (const struct rw_edge *edge = NULL;
         (edge = rw_graph_next(&waits->graph, node, RW_DOWN, edge));)
        if ((edge->marks & RW_FIRST) && edge->ends[RW_DOWN] < waits->world_size)
            any = ranks[edge->ends[RW_DOWN]] = true;

    const struct rw_wait *wait = rw_wait_at(waits, node);
    const struct rw_operation *operation = wait->meeting->guests.items[0].operation;
    const struct rw_party *party = wait->meeting->circle->party;
    for (uint32_t seat = 0; wait->needs_unseen && seat < party->size; seat++) {
        int32_t rank = party->members[seat];
        if (waits->ranks[rank].plight == RW_UNSEEN &&
            (rw_is_message(operation) ? rank == operation->peer : wait->meeting->certain))
            any = ranks[rank] = true;
    }
    return any;
}

char *rw_say_call(struct rw_draft *draft, const struct rw_operation *operation, const char *group,
                  bool live)
{
    if (live && (!group || !*group))
        return rw_draft_text(draft, "%s", operation->name);
    const char *way = operation->op == RW_OP_SEND ? "to" : "from";
    const char *tag = operation->tag > 0 ? rw_draft_text(draft, " (tag %d)", operation->tag) : "";
    if (rw_is_message(operation) && operation->peer != RW_NO_PEER)
        return rw_draft_text(draft, "%s %s rank %d%s in group %s", operation->name, way,
                             operation->peer, tag, group);
    if (rw_is_message(operation) || operation->number == 0)
        return rw_draft_text(draft, "%s%s in group %s", operation->name,
                             live && operation->op == RW_OP_RECV ? " from any rank" : "", group);
    return rw_draft_text(draft, "%s %" PRId64 " of group %s", operation->name, operation->number,
                         group);
}

static char *say_operation(const struct rw_hang *hang, struct rw_guest guest)
{
    const struct rw_meetings *meetings = &hang->waits.meetings;
    return rw_say_call(hang->draft, guest.operation,
                       rw_circle_of(meetings, guest.rank, guest.operation)->party->label,
                       meetings->standings->live);
}

static char *say_placed(const struct rw_hang *hang, struct rw_guest guest)
{
    const char *place = guest.operation->place;
    return rw_draft_text(hang->draft, "%s%s%s", say_operation(hang, guest), *place ? " at " : "",
                         place);
}

static struct rw_guest waiting_guest(const struct rw_hang *hang, uint32_t node)
{
    const struct rw_meeting *meeting = rw_wait_at(&hang->waits, node)->meeting;
    const bool *waiters = waiters_of(hang, node);
    size_t i = 0;
    while (i + 1 < meeting->guests.count && !waiters[meeting->guests.items[i].rank])
        i++;
    return meeting->guests.items[i];
}

char *rw_say_wait(const struct rw_hang *hang, uint32_t node)
{
    struct rw_guest guest = waiting_guest(hang, node);
    bool *waiters = waiters_of(hang, node);
    bool *awaited = rw_hang_set(hang);
    bool message = rw_is_message(guest.operation);
    bool named = !message && rw_add_awaited(hang, node, awaited);
    for (uint32_t rank = 0; rank < hang->waits.world_size; rank++)
        waiters[rank] &= message ? rank == (uint32_t)guest.rank : !awaited[rank];
    if (rw_hang_count(hang, waiters) == 0)
        waiters[guest.rank] = true;
    return rw_draft_text(hang->draft, "%s %s%s%s in %s", rw_say_set(hang, waiters).text,
                         by_number(hang, waiters, "waits", "wait"), named ? " for " : "",
                         named ? rw_say_set(hang, awaited).text : "", say_placed(hang, guest));
}

/* Without the word "ranks". NULL for none. */
static char *list_set(const struct rw_hang *hang, const bool *ranks)
{
    struct rw_words words = rw_say_set(hang, ranks);
    const char *list = strchr(words.text, ' ') + 1;
    return *list ? rw_draft_text(hang->draft, "%s", list) : NULL;
}

void rw_list_waits(const struct rw_hang *hang, size_t first)
{
    struct rw_draft *draft = hang->draft;
    size_t listed = 0;
    for (uint32_t node = hang->waits.world_size + 1; node < hang->waits.graph.size; node++) {
        if (!rw_wait_at(&hang->waits, node)->foremost || listed++ >= MAX_WAITS_LISTED)
            continue;
        Rw__HangWait *wait = rw_draft_message(draft, &rw__hang_wait__descriptor);
        bool *awaited = rw_hang_set(hang);
        rw_add_awaited(hang, node, awaited);
        wait->ranks = list_set(hang, waiters_of(hang, node));
        wait->call = say_placed(hang, waiting_guest(hang, node));
        wait->waits_for = list_set(hang, awaited);
        for (size_t i = first; i < draft->report->n_findings; i++) {
            Rw__Finding *finding = draft->report->findings[i];
            if (!finding->hang)
                finding->hang = rw_draft_message(draft, &rw__hang_report__descriptor);
            RW_APPEND(draft, finding->hang, waits, wait);
        }
    }
}

/* Of the waits that the rank holds up, the one that most ranks have come to. */
static uint32_t largest_wait_for(const struct rw_waits *waits, uint32_t rank)
{
    uint32_t best = 0;
    int64_t best_score = 0;
    for (const struct rw_edge *edge = NULL;
         (edge = rw_graph_next(&waits->graph, rank, RW_UP, edge));) {
        const struct rw_wait *wait = rw_wait_at(waits, edge->ends[RW_UP]);
        int64_t score = ((int64_t)wait->foremost << 32) + wait->waiters;
        if ((edge->marks & (RW_ABSENT | RW_PRESUMED)) && score > 0 && score >= best_score) {
            best = edge->ends[RW_UP];
            best_score = score;
        }
    }
    return best;
}

/* A sentence on the ranks that the nodes in `told` hold up and that are not in them, or nothing. */
static const char *say_others(const struct rw_hang *hang, const bool *told, const bool *culprits,
                              Rw__Finding *finding)
{
    const struct rw_waits *waits = &hang->waits;
    bool *held = rw_hang_set(hang), *others = rw_hang_set(hang);
    memcpy(held, told, waits->graph.size * sizeof(bool));
    rw_graph_spread(&waits->graph, RW_UP, 0, held);
    uint32_t count = 0, example = 0;
    for (uint32_t rank = waits->world_size; rank-- > 0;) {
        if (!held[rank] || culprits[rank] || waits->ranks[rank].plight != RW_WAITING)
            continue;
        count++;
        others[rank] = true;
        for (const struct rw_edge *edge = NULL;
             (edge = rw_graph_next(&waits->graph, rank, RW_DOWN, edge));)
            others[rank] &= !told[edge->ends[RW_DOWN]];
        example = others[rank] ? waits->ranks[rank].wait : example;
    }
    rw_draft_metric(hang->draft, finding, "waiting_ranks", count);
    if (!example)
        return "";
    return rw_draft_text(hang->draft, " That also holds up %s: %s%s.",
                         rw_say_set(hang, others).text,
                         by_number(hang, others, "", "for example, "), rw_say_wait(hang, example));
}

static void locate(const struct rw_hang *hang, Rw__Finding *finding, struct rw_guest guest)
{
    finding->location = *guest.operation->place
                            ? rw_draft_text(hang->draft, "%s", guest.operation->place)
                            : say_operation(hang, guest);
}

static char *say_plight(const struct rw_hang *hang, int32_t rank, bool several)
{
    const struct rw_waiter *waiter = &hang->waits.ranks[rank];
    const struct rw_standing *standing = hang->attempt->standings->ranks[rank];
    char *who = rw_draft_text(hang->draft, several ? "Rank %d, for one," : "Rank %d", rank);
    if (waiter->plight != RW_FREE)
        return rw_draft_text(hang->draft,
                             waiter->plight == RW_LAGGING
                                 ? "%s waits for nobody: it is still in %s, which others have "
                                   "finished, so its GPU has stopped or failed."
                                 : "%s waits for nobody: it has queued %s, but its GPU has not "
                                   "started that, as the others' have.",
                             who, say_placed(hang, (struct rw_guest){rank, waiter->overrun}));
    if (standing->operation_count == 0)
        return rw_draft_text(hang->draft, "%s is in no recorded operation.", who);
    struct rw_guest last = {rank, &standing->operations[standing->operation_count - 1]};
    return rw_draft_text(hang->draft, "%s is in no recorded operation; its last was %s.", who,
                         say_placed(hang, last));
}

void rw_tell_culprits(const struct rw_hang *hang, Rw__Finding *finding, const bool *culprits,
                      const char *plight)
{
    bool *told = rw_hang_set(hang);
    const char *waits = "";
    for (size_t i = 0, count = 0; i < finding->n_ranks; i++) {
        told[finding->ranks[i]] = true;
        uint32_t node = largest_wait_for(&hang->waits, finding->ranks[i]);
        /* With no wait of its own, it is blamed for those whose partners are not known. */
        told[hang->waits.world_size] |= !node;
        if (!node || told[node] || count++ >= MAX_WAITS_TOLD)
            continue;
        told[node] = true;
        if (!finding->location)
            locate(hang, finding, waiting_guest(hang, node));
        waits = rw_draft_text(hang->draft, "%s%s. ", waits, rw_capital(rw_say_wait(hang, node)));
    }
    finding->description = rw_draft_text(hang->draft, "%s%s%s", waits, plight,
                                         say_others(hang, told, culprits, finding));
}

void rw_report_culprits(const struct rw_hang *hang, const bool *culprits, enum rw_plight plight)
{
    struct rw_draft *draft = hang->draft;
    bool absent = plight == RW_FREE;
    Rw__Finding *finding = rw_hang_finding(hang, "hang", absent ? "absent" : "stopped", culprits);
    rw_tell_culprits(hang, finding, culprits,
                     say_plight(hang, finding->ranks[0], finding->n_ranks > 1));
    finding->title =
        rw_draft_text(draft, "the job hangs, waiting for %s", rw_say_set(hang, culprits).text);
    finding->suggestion = rw_draft_text(
        draft, "%s",
        absent ? "see in its log or stack (py-spy dump) what it did instead: it may have failed, "
                 "taken another branch, or be stuck in data loading, I/O or a call that is not "
                 "recorded, such as gloo's send and recv"
               : rw_gpu_suggestion);
}

void rw_report_deadlock(const struct rw_hang *hang, const bool *knot, const bool *culprits)
{
    struct rw_draft *draft = hang->draft;
    Rw__Finding *finding = rw_hang_finding(hang, "hang", "deadlock", culprits);
    const char *waits = "";
    uint32_t count = 0;
    for (uint32_t node = hang->waits.world_size + 1; node < hang->waits.graph.size; node++)
        if (knot[node] && count++ < MAX_WAITS_TOLD)
            waits = rw_draft_text(draft, "%s%s. ", waits, rw_capital(rw_say_wait(hang, node)));
    int32_t rank = finding->ranks[0];
    const struct rw_operation *first = hang->waits.ranks[rank].first;
    locate(hang, finding, (struct rw_guest){rank, first});
    const char *why = "";
    if (finding->n_ranks < rw_hang_count(hang, knot))
        why = rw_capital(
            rw_draft_text(draft,
                          first->passed ? "%s went on after that call, and may be stuck elsewhere."
                                        : "The others wait, in the end, for %s.",
                          rw_say_set(hang, culprits).text));
    finding->title = rw_draft_text(draft, "the job hangs, as %s wait for each other",
                                   rw_say_set(hang, knot).text);
    finding->description =
        rw_draft_text(draft, "%s%s%s%s%s", waits,
                      count > MAX_WAITS_TOLD ? "It goes on so, in a ring."
                                             : "None can go on before another does.",
                      *why ? " " : "", why, say_others(hang, knot, culprits, finding));
    finding->suggestion = rw_draft_text(
        draft, "make all ranks issue these calls in the same order, and look for a branch that "
               "skips one; the fault is in the program, not in a host");
}

void rw_report_vanished(const struct rw_hang *hang, uint32_t node, const bool *suspects)
{
    struct rw_draft *draft = hang->draft;
    /* Of several, one may be a victim whose dump was lost. */
    bool one = hang->attempt->matcher.seen_count + 1 == hang->waits.world_size;
    Rw__Finding *finding =
        rw_hang_finding(hang, "hang", "exited", one ? suspects : rw_hang_set(hang));
    bool *told = rw_hang_set(hang);
    told[node] = told[hang->waits.world_size] = true;
    locate(hang, finding, waiting_guest(hang, node));
    finding->title = rw_draft_text(draft, "the job hangs, waiting for %s, which left no dump",
                                   rw_say_set(hang, suspects).text);
    finding->description = rw_draft_text(
        draft, "%s. %s%s", rw_capital(rw_say_wait(hang, node)),
        one ? "Every rank that left a dump is held up by that one, so it has probably died or "
              "frozen."
            : "Every rank that left a dump is held up by those that did not. One of those has "
              "probably died or frozen; as the others may be its victims, none is named.",
        say_others(hang, told, suspects, finding));
    finding->suggestion = rw_draft_text(
        draft, "look for a crash or a kill in the logs and dmesg there; if a dump was only left "
               "behind on its host, import it with the others");
}
