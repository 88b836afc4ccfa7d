#include "hang_track.h"

#include "bounds.h"
#include "chunk.h"

#include <string.h>

/* What one rank remembers. Past these the oldest is forgotten. */
#define MAX_SEATS 64
#define MAX_STARTED 256
#define MAX_CHANNELS 256
#define MAX_IN_FLIGHT 64

#define MAX_PLACES (1 << 26)

void rw_tracker_init(struct rw_tracker *tracker, const struct rw_attempt *attempt)
{
    *tracker = (struct rw_tracker){.attempt = attempt,
                                   .world_size = attempt->world_size,
                                   .ranks = rw_calloc(attempt->world_size, sizeof(void *))};
}

static void free_seat(struct rw_tracker *tracker, struct rw_seat *seat)
{
    struct rw_team *team = seat->team;
    free(seat);
    if (--team->users)
        return;
    rw_map_remove(&tracker->teams, team->id);
    tracker->places -= team->placed ? team->size : 0;
    free(team->runs.items);
    free(team->placed);
    free(team);
}

void rw_tracker_clear(struct rw_tracker *tracker)
{
    for (uint32_t rank = 0; rank < tracker->world_size; rank++) {
        struct rw_track *track = tracker->ranks[rank];
        if (!track)
            continue;
        for (size_t i = 0; i < track->seats.count; i++)
            free_seat(tracker, track->seats.items[i]);
        rw_track_forget_vitals(track);
        rw_map_clear(&track->channels[0], NULL);
        rw_map_clear(&track->channels[1], NULL);
        void *owned[] = {track->seats.items, track->started.items, track->in_flight.items,
                         track->end.error, track};
        for (size_t i = 0; i < RW_COUNT_OF(owned); i++)
            free(owned[i]);
    }
    rw_map_clear(&tracker->teams, NULL);
    free(tracker->events.items);
    free(tracker->ranks);
    *tracker = (struct rw_tracker){0};
}

const struct rw_seat *rw_track_seat(const struct rw_track *track, uint64_t team)
{
    for (size_t i = 0; i < track->seats.count; i++)
        if (track->seats.items[i]->team->id == team)
            return track->seats.items[i];
    return NULL;
}

static struct rw_team *find_team(struct rw_tracker *tracker, uint64_t id)
{
    struct rw_team *team = rw_map_get(&tracker->teams, id);
    const struct rw_group *group = rw_map_get(&tracker->attempt->traffic.groups, id);
    if (team || !group || !id || tracker->places > MAX_PLACES)
        return team;
    team = rw_calloc(1, sizeof(*team));
    *team = (struct rw_team){id, group->series ? group->series->label : "?", group->flags,
                             .size = group->size};
    for (size_t i = 0; i < group->runs.count; i++)
        RW_PUSH(team->runs, group->runs.items[i]);
    if (group->flags & RW_GROUP_PLACED) {
        team->placed = rw_calloc(team->size, sizeof(*team->placed));
        tracker->places += team->size;
    }
    rw_map_put(&tracker->teams, id, team);
    return team;
}

static struct rw_seat *take_seat(struct rw_tracker *tracker, struct rw_track *track,
                                 const Rw__Group *given)
{
    struct rw_seat *seat = (struct rw_seat *)rw_track_seat(track, given->id);
    struct rw_team *team = seat ? NULL : find_team(tracker, given->id);
    if (team) {
        seat = rw_calloc(1, sizeof(*seat));
        seat->team = team;
        team->users++;
        if (team->placed && given->place < team->size)
            team->placed[given->place] = track->rank->rank + 1;
        RW_PUSH(track->seats, seat);
    }
    if (seat)
        seat->used_ns = track->seen_ns;
    return seat;
}

/* Of equally old ones the later goes: a job's first groups are those that it keeps. */
static void forget_seats(struct rw_tracker *tracker, struct rw_track *track)
{
    while (track->seats.count > MAX_SEATS) {
        struct rw_seat **seats = track->seats.items;
        size_t oldest = 1;
        for (size_t i = 2; i < track->seats.count; i++)
            oldest = seats[i]->used_ns <= seats[oldest]->used_ns ? i : oldest;
        free_seat(tracker, seats[oldest]);
        seats[oldest] = seats[--track->seats.count];
    }
}

static uint64_t channel_of(const struct rw_act *act)
{
    return rw_mix(act->team + act->op, (uint64_t)(uint32_t)act->peer << 32 | (uint32_t)act->tag);
}

uint64_t rw_track_messages(const struct rw_track *track, const struct rw_act *act)
{
    const void *count = rw_map_get(&track->channels[0], channel_of(act));
    return (uintptr_t)(count ? count : rw_map_get(&track->channels[1], channel_of(act)));
}

static void count_message(struct rw_track *track, const struct rw_act *act)
{
    if (track->channels[0].count == MAX_CHANNELS) {
        rw_map_clear(&track->channels[1], NULL);
        track->channels[1] = track->channels[0];
        track->channels[0] = (struct rw_map){0};
    }
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the map only keeps it. */
    rw_map_put(&track->channels[0], channel_of(act), (void *)((uintptr_t)act->seq + 1));
}

static void remove_started(struct rw_track *track, size_t index)
{
    struct rw_act *acts = track->started.items;
    memmove(acts + index, acts + index + 1, (--track->started.count - index) * sizeof(*acts));
}

/* A receive from anyone ends with its sender filled in, and what has failed loses its number. */
static void note_finish(struct rw_track *track, const struct rw_act *act)
{
    size_t best = track->started.count;
    for (size_t i = 0; i < track->started.count; i++) {
        const struct rw_act *start = &track->started.items[i];
        if (start->team != act->team || start->op != act->op)
            continue;
        bool message = rw_act_is_message(act);
        if (start->tag == act->tag &&
            (message ? start->peer == act->peer : start->seq == act->seq)) {
            best = i;
            break;
        }
        if (best == track->started.count &&
            (message ? start->peer < 0 || start->tag < 0 : act->flags & RW_FLAG_UNNUMBERED))
            best = i;
    }
    if (best < track->started.count)
        remove_started(track, best);
}

static void note_collective(struct rw_seat *seat, const struct rw_act *act)
{
    int64_t number = (int64_t)act->seq + 1;
    if (act->flags & RW_FLAG_DEVICE) {
        int32_t more = (int32_t)(act->seq + 1 - seat->by_function[act->op]);
        more = act->flags & RW_FLAG_FAILED ? 0 : (int32_t)rw_max(0, more);
        seat->entered = seat->finished += more;
        seat->by_function[act->op] += more;
        return;
    }
    seat->recent[act->seq % RW_RECENT_CALLS] = *act;
    /* Not the highest, as the count wraps. */
    if (act->kind != RW_KIND_FINISH)
        seat->entered = number;
    if (act->kind != RW_KIND_START && !(act->flags & (RW_FLAG_FAILED | RW_FLAG_ENQUEUED)))
        seat->finished = number;
}

static struct rw_act act_of(const struct rw_event *event, const struct rw_seat *seat)
{
    return (struct rw_act){seat ? seat->team->id : 0,
                           (int64_t)event->begin,
                           event->bytes,
                           event->seq,
                           event->peer,
                           event->tag,
                           (int32_t)event->name,
                           event->flags,
                           event->kind,
                           event->op};
}

static void take_event(struct rw_track *track, const struct rw_event *event, struct rw_seat *seat,
                       const struct rw_placement *placement)
{
    struct rw_act act = act_of(event, seat);
    if (act.kind == RW_KIND_POLL) {
        track->polled_ns = rw_max(track->polled_ns, (int64_t)event->end);
        return;
    }
    if (act.kind == RW_KIND_FINISH) {
        note_finish(track, &act);
    } else if (act.kind == RW_KIND_START) {
        if (track->started.count == MAX_STARTED)
            remove_started(track, 0);
        RW_PUSH(track->started, act);
    }
    if (rw_act_is_collective(&act))
        note_collective(seat, &act);
    else if (rw_act_is_message(&act) && !(act.flags & RW_FLAG_UNNUMBERED) &&
             act.kind != (act.op == RW_OP_SEND ? RW_KIND_FINISH : RW_KIND_START))
        count_message(track, &act);

    if (act.op == RW_OP_INIT || act.op == RW_OP_FINALIZE) {
        int64_t placed_ns = rw_max(1, rw_place(placement, event->end));
        track->finalized_ns = act.op == RW_OP_INIT ? 0 : placed_ns;
        if (act.op == RW_OP_FINALIZE && track->failure.kind)
            return;
    }
    if (act.flags & RW_FLAG_FAILED) {
        track->failure = track->failure.kind ? track->failure : act;
    } else if (!track->failure.kind ||
               (act.kind != RW_KIND_START && !(act.flags & RW_FLAG_SAME_CALL))) {
        track->failure.kind = 0;
        track->called_ns = rw_max(track->called_ns, (int64_t)event->end);
        track->last = act.op == RW_OP_FINALIZE ? track->last : act;
        track->moves++;
    }
}

/* Leaves the sound events in `tracker->events`. */
static void decode(struct rw_tracker *tracker, const Rw__Chunk *chunk)
{
    tracker->events.count = 0;
    if (!chunk || chunk->count > RW_MAX_CHUNK_EVENTS)
        return;
    RW_RESERVE(tracker->events, chunk->count);
    tracker->events.count = rw_max(0, rw_chunk_decode(chunk, tracker->events.items));
}

static bool is_known(const struct rw_event *event)
{
    return event->kind >= RW_KIND_CALL && event->kind <= RW_KIND_POLL && event->op < RW_OP_COUNT;
}

static int by_begin(const void *left, const void *right)
{
    const struct rw_event *a = left, *b = right;
    return a->begin != b->begin ? (a->begin > b->begin ? 1 : -1)
                                : (a->seq > b->seq) - (a->seq < b->seq);
}

static void take_calls(struct rw_tracker *tracker, struct rw_track *track,
                       const struct rw_arrival *arrival)
{
    const Rw__Process *process = arrival->process;
    struct rw_map seats = {0};
    for (size_t i = 0; i < process->n_groups && i < 4ULL * MAX_SEATS; i++) {
        struct rw_seat *seat = take_seat(tracker, track, process->groups[i]);
        if (seat)
            rw_map_put(&seats, process->groups[i]->index, seat);
    }
    uint32_t group = RW_NO_GROUP;
    struct rw_seat *seat = NULL;
    for (size_t chunk = 0; chunk < process->n_chunks; chunk++) {
        bool decoded = arrival->events && chunk + 1 == process->n_chunks;
        if (!decoded)
            decode(tracker, process->chunks[chunk]);
        const struct rw_event *events = decoded ? arrival->events : tracker->events.items;
        size_t count = decoded ? process->chunks[chunk]->count : tracker->events.count;
        for (size_t i = 0; i < count; i++) {
            const struct rw_event *event = &events[i];
            if (event->group != group)
                seat = rw_map_get(&seats, group = event->group);
            if (is_known(event))
                take_event(track, event, seat, arrival->placement);
        }
    }

    decode(tracker, process->in_flight);
    struct rw_event *open = tracker->events.items;
    if (tracker->events.count > 1)
        qsort(open, tracker->events.count, sizeof(*open), by_begin);
    track->in_flight.count = 0;
    for (size_t i = 0; i < tracker->events.count; i++) {
        track->seen_ns = rw_max(track->seen_ns, (int64_t)open[i].end);
        if (is_known(&open[i]) && track->in_flight.count < MAX_IN_FLIGHT)
            RW_PUSH(track->in_flight, act_of(&open[i], rw_map_get(&seats, open[i].group)));
    }
    rw_map_clear(&seats, NULL);
    forget_seats(tracker, track);
}

void rw_tracker_take(struct rw_tracker *tracker, const struct rw_arrival *arrival)
{
    const Rw__Process *process = arrival->process;
    struct rw_track **slot = &tracker->ranks[arrival->rank->rank];
    struct rw_track *track = *slot = *slot ? *slot : rw_calloc(1, sizeof(*track));
    track->rank = arrival->rank;
    track->heard_ns = arrival->placement->received_ns;
    int64_t before_ns = track->seen_ns;
    track->seen_ns = rw_max(rw_sound_time(process->horizon_ns),
                            process->usage ? rw_sound_time(process->usage->time_ns) : 0);
    uint64_t moves = track->moves;
    take_calls(tracker, track, arrival);
    track->moves += process->n_steps > 0;
    track->seen_ns = rw_max(track->seen_ns, before_ns);
    uint64_t losses = track->rank->dropped + track->rank->lost + track->rank->overwrites;
    if (track->losses != losses) { /* their ends may be lost */
        track->losses = losses;
        track->started.count = 0;
        track->moves++;
    }

    rw_track_health(tracker, track, arrival, before_ns, track->moves != moves);
}
