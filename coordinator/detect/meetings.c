#include "meetings.h"

/* A root can finish a few broadcasts that a member has not entered, until buffers are full. */
#define MOST_BUFFERED 16

/* Between the wall clocks of two hosts. */
#define CLOCK_ERROR_NS (50 * RW_MS)

/* One rank's messages to or from one peer. */
struct channel {
    int64_t made;
    int64_t open;
    int64_t finished_begin_ns; /* of the last finished one */
    int64_t finished_end_ns;
    int64_t open_begin_ns; /* of the first open one */
    int64_t placed;        /* of the open ones, in meetings */
};

const struct rw_circle *rw_circle_of(const struct rw_meetings *meetings, int32_t rank,
                                     const struct rw_operation *operation)
{
    return &meetings->circles
                [meetings->standings->ranks[rank]->positions[operation->group].party->index];
}

bool rw_is_open(const struct rw_circle *circle, const struct rw_operation *operation)
{
    if (operation->progress == RW_PROGRESS_ENDED)
        return operation->number >= circle->failed_from;
    /* Gloo marks an operation only after its caller has gone on, perhaps to write the dump. */
    return !rw_is_over(operation) && (rw_is_message(operation) || operation->number == 0 ||
                                      operation->number > circle->settled);
}

bool rw_has_finished(const struct rw_circle *circle, uint32_t seat, int64_t number)
{
    return circle->positions[seat] && circle->positions[seat]->finished >= number &&
           number < circle->failed_from;
}

bool rw_some_have_not_entered(const struct rw_circle *circle, int64_t number)
{
    for (uint32_t seat = 0; seat < circle->party->size; seat++) {
        const struct rw_position *position = circle->positions[seat];
        if (position && position->entered != RW_NOT_KNOWN && position->entered < number)
            return true;
    }
    return false;
}

bool rw_meeting_synchronises(const struct rw_meeting *meeting)
{
    return rw_ops[meeting->guests.items[0].operation->op].sync == RW_SYNC_ALL;
}

static void seat_members(struct rw_meetings *meetings)
{
    const struct rw_standings *standings = meetings->standings;
    for (size_t i = 0; i < standings->parties.count; i++) {
        const struct rw_party *party = standings->parties.items[i];
        struct rw_circle *circle = &meetings->circles[i];
        *circle = (struct rw_circle){party, rw_calloc(party->size, sizeof(struct rw_position *)),
                                     .failed_from = INT64_MAX};
        for (uint32_t seat = 0; seat < party->size; seat++)
            circle->missing += !standings->ranks[party->members[seat]];
    }
    for (int32_t rank = 0; rank < (int32_t)standings->world_size; rank++) {
        const struct rw_standing *standing = standings->ranks[rank];
        for (size_t i = 0; standing && i < standing->position_count; i++) {
            const struct rw_position *position = &standing->positions[i];
            struct rw_circle *circle = &meetings->circles[position->party->index];
            circle->positions[rw_party_seat(position->party, rank)] = position;
            circle->finished = rw_max(circle->finished, position->finished);
        }
    }
}

static bool lacks_a_member(const struct rw_circle *circle, int64_t number)
{
    /* Nothing says that an unseen member lacked any but the last. */
    return rw_some_have_not_entered(circle, number) ||
           (circle->missing && number == circle->finished);
}

/* One member's timeout ends the operation on the others too, before their own time is up. */
static void find_failures(struct rw_meetings *meetings, int32_t rank)
{
    const struct rw_standing *standing = meetings->standings->ranks[rank];
    for (size_t i = 0; i < standing->operation_count; i++) {
        const struct rw_operation *operation = &standing->operations[i];
        struct rw_circle *circle =
            &meetings->circles[standing->positions[operation->group].party->index];
        circle->unsure |= operation->progress == RW_PROGRESS_ENDED;
        if (operation->overdue && operation->number > 0 &&
            operation->number < circle->failed_from && lacks_a_member(circle, operation->number))
            circle->failed_from = operation->number;
    }
}

static uint64_t collective_key(const struct rw_circle *circle, int64_t number)
{
    return rw_mix(rw_mix(0, circle->party->index), number);
}

static uint64_t channel_key(const struct rw_circle *circle, int32_t rank, int32_t peer, int32_t tag,
                            bool sends)
{
    return rw_mix(rw_mix(rw_mix(rw_mix(1, circle->party->index), rank), peer), 2LL * tag + sends);
}

static struct rw_meeting *join(struct rw_meetings *meetings, uint64_t key, int64_t number,
                               struct rw_guest guest)
{
    struct rw_meeting *meeting = rw_map_get(&meetings->index, key);
    if (!meeting) {
        meeting = rw_calloc(1, sizeof(*meeting));
        meeting->circle = rw_circle_of(meetings, guest.rank, guest.operation);
        meeting->number = number;
        meeting->certain = number > 0;
        rw_map_put(&meetings->index, key, meeting);
        RW_PUSH(meetings->list, meeting);
    }
    RW_PUSH(meeting->guests, guest);
    return meeting;
}

static void count_messages(const struct rw_meetings *meetings, int32_t rank,
                           struct rw_map *channels)
{
    const struct rw_standing *standing = meetings->standings->ranks[rank];
    for (size_t i = 0; i < standing->operation_count; i++) {
        const struct rw_operation *message = &standing->operations[i];
        if (!rw_is_message(message))
            continue;
        uint64_t key = channel_key(rw_circle_of(meetings, rank, message), rank, message->peer,
                                   message->tag, message->op == RW_OP_SEND);
        struct channel *channel = rw_map_get(channels, key);
        if (!channel)
            rw_map_put(channels, key, channel = rw_calloc(1, sizeof(*channel)));
        channel->made = rw_max(channel->made, message->number);
        if (rw_is_over(message)) {
            channel->finished_begin_ns = message->begin_ns;
            channel->finished_end_ns = message->end_ns;
        } else if (channel->open++ == 0) {
            channel->open_begin_ns = message->begin_ns;
        }
    }
}

/* A message that the peer made and finished after this side's last had finished is for the next. */
static bool peer_went_on(const struct channel *own, const struct channel *other)
{
    int64_t since_ns = rw_max(own->open_begin_ns, own->finished_end_ns);
    return since_ns && other->finished_begin_ns > since_ns + CLOCK_ERROR_NS;
}

static void join_message(struct rw_meetings *meetings, struct rw_guest guest,
                         const struct rw_map *channels)
{
    static const struct channel unused;
    const struct rw_operation *message = guest.operation;
    const struct rw_circle *circle = rw_circle_of(meetings, guest.rank, message);
    const struct rw_standing *peer = meetings->standings->ranks[message->peer];
    bool sends = message->op == RW_OP_SEND;
    uint64_t own_key = channel_key(circle, guest.rank, message->peer, message->tag, sends);
    uint64_t other_key = channel_key(circle, message->peer, guest.rank, message->tag, !sends);
    struct channel *own = rw_map_get(channels, own_key);
    const struct channel *other = rw_map_get(channels, other_key);
    other = other ? other : &unused;
    uint64_t key = sends ? own_key : other_key;

    if (peer && peer->messages_numbered && !peer->partial && message->number > 0 &&
        meetings->standings->ranks[guest.rank]->messages_numbered &&
        !meetings->standings->ranks[guest.rank]->partial) {
        bool answered = message->number <= other->made;
        meetings->behind[message->peer] |= !sends && !answered && rw_is_over(message);
        join(meetings, rw_mix(key, message->number), message->number, guest)->answered = answered;
    } else if (!rw_is_over(message)) {
        join(meetings, rw_mix(~key, ++own->placed), 0, guest)->answered |= peer_went_on(own, other);
    }
}

static void join_operations(struct rw_meetings *meetings, int32_t rank,
                            const struct rw_map *channels)
{
    const struct rw_standing *standing = meetings->standings->ranks[rank];
    for (size_t i = 0; i < standing->operation_count; i++) {
        const struct rw_operation *operation = &standing->operations[i];
        struct rw_guest guest = {rank, operation};
        if (rw_is_message(operation) && operation->peer != RW_NO_PEER)
            join_message(meetings, guest, channels);
        else if (!rw_is_message(operation) && operation->number > 0)
            join(meetings,
                 collective_key(rw_circle_of(meetings, rank, operation), operation->number),
                 operation->number, guest);
        else if (!rw_is_over(operation))
            join(meetings, rw_mix(rw_mix(2, rank), i), 0, guest);
    }
}

static void find_behind(struct rw_meetings *meetings, const struct rw_circle *circle)
{
    int64_t all_entered = circle->finished;
    for (; all_entered > 0 && all_entered > circle->finished - MOST_BUFFERED; all_entered--) {
        const struct rw_meeting *meeting =
            rw_map_get(&meetings->index, collective_key(circle, all_entered));
        if (!meeting || rw_meeting_synchronises(meeting))
            break;
    }
    for (uint32_t seat = 0; seat < circle->party->size; seat++) {
        const struct rw_position *position = circle->positions[seat];
        int32_t rank = circle->party->members[seat];
        meetings->behind[rank] |= position && position->entered != RW_NOT_KNOWN &&
                                  position->entered < all_entered &&
                                  !meetings->standings->ranks[rank]->partial;
    }
}

void rw_meetings_build(struct rw_meetings *meetings, const struct rw_standings *standings)
{
    *meetings = (struct rw_meetings){standings,
                                     rw_calloc(standings->parties.count, sizeof(struct rw_circle)),
                                     .behind = rw_calloc(standings->world_size, sizeof(bool))};
    seat_members(meetings);
    struct rw_map channels = {0};
    for (int32_t rank = 0; rank < (int32_t)standings->world_size; rank++) {
        if (standings->ranks[rank]) {
            find_failures(meetings, rank);
            count_messages(meetings, rank, &channels);
        }
    }
    for (int32_t rank = 0; rank < (int32_t)standings->world_size; rank++)
        if (standings->ranks[rank])
            join_operations(meetings, rank, &channels);
    rw_map_clear(&channels, free);
    for (size_t i = 0; i < standings->parties.count; i++) {
        struct rw_circle *circle = &meetings->circles[i];
        circle->finished = rw_min(circle->finished, circle->failed_from - 1);
        if (circle->unsure && !circle->missing &&
            !rw_some_have_not_entered(circle, circle->finished))
            circle->settled = circle->finished;
        if (!standings->live)
            find_behind(meetings, circle);
    }
}

void rw_meetings_clear(struct rw_meetings *meetings)
{
    for (size_t i = 0; i < meetings->standings->parties.count; i++)
        free(meetings->circles[i].positions);
    for (size_t i = 0; i < meetings->list.count; i++) {
        free(meetings->list.items[i]->guests.items);
        free(meetings->list.items[i]);
    }
    rw_map_clear(&meetings->index, NULL);
    free(meetings->list.items);
    free(meetings->circles);
    free(meetings->behind);
}
