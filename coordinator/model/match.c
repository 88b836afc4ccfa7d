#include "match.h"

/* Idle matches are mostly messages that are sent and not yet received. */
#define MAX_IDLE (1 << 20)

/* Another match in a bucket is a miss of the cache. */
#define LOAD_ONE_IN 4

static bool is_message(const struct rw_match *match)
{
    return rw_ops[match->op].sync == RW_SYNC_MESSAGE;
}

static void unlink_idle(struct rw_matcher *matcher, struct rw_match *match)
{
    *(match->older ? &match->older->newer : &matcher->oldest_idle) = match->newer;
    *(match->newer ? &match->newer->older : &matcher->newest_idle) = match->older;
    matcher->idle_count--;
}

/* The link that points to the match with this key, or the empty one at the end of its bucket. */
static struct rw_match **link_of(const struct rw_matcher *matcher, uint64_t key)
{
    struct rw_match **link = &matcher->buckets[key & (matcher->bucket_count - 1)];
    while (*link && (*link)->key != key)
        link = &(*link)->next;
    return link;
}

static void grow(struct rw_matcher *matcher)
{
    struct rw_match **old = matcher->buckets;
    size_t old_count = matcher->bucket_count;
    matcher->bucket_count = old_count ? 2 * old_count : 256;
    matcher->buckets = rw_calloc(matcher->bucket_count, sizeof(struct rw_match *));
    for (size_t i = 0; i < old_count; i++) {
        for (struct rw_match *match = old[i], *next; match; match = next) {
            next = match->next;
            match->next = NULL;
            *link_of(matcher, match->key) = match;
        }
    }
    free(old);
}

static uint64_t key_of(const struct rw_part *part)
{
    const struct rw_event *event = part->event;
    bool message = rw_ops[event->op].sync == RW_SYNC_MESSAGE, receives = event->op == RW_OP_RECV;
    uint32_t sender = receives ? event->peer : part->rank;
    uint32_t receiver = receives ? part->rank : event->peer;
    uint64_t key = part->group->id;
    if (message)
        key = rw_mix(rw_mix(key, (uint32_t)event->tag), (uint64_t)sender << 32 | receiver);
    else if (event->flags & (RW_FLAG_PERSISTENT | RW_FLAG_DEVICE))
        key = rw_mix(key, (uint32_t)event->tag);
    /* Added, not mixed in, so that a group's calls walk through the buckets and stay in cache. */
    return rw_mix(key, message) + event->seq;
}

void rw_match_foresee(const struct rw_matcher *matcher, const struct rw_part *part, bool soon)
{
    if (!part->group)
        return;
    struct rw_match *const *link = &matcher->buckets[key_of(part) & (matcher->bucket_count - 1)];
    if (soon)
        rw_match_fetch(*link);
    else
        __builtin_prefetch(link);
}

static struct rw_match *find_or_create(struct rw_matcher *matcher, const struct rw_part *part)
{
    const struct rw_event *event = part->event;
    bool message = rw_ops[event->op].sync == RW_SYNC_MESSAGE, receives = event->op == RW_OP_RECV;
    uint64_t key = key_of(part);
    if (LOAD_ONE_IN * matcher->open_count >= matcher->bucket_count)
        grow(matcher);
    struct rw_match **link = link_of(matcher, key), *match = *link;
    if (match) {
        if (match->holders == 0)
            unlink_idle(matcher, match);
        return match;
    }
    match = rw_match_pool_take(&matcher->pool);
    match->key = key;
    match->group = part->group;
    match->seq = event->seq;
    match->size = message ? 2 : part->group->size;
    match->op = message ? RW_OP_SEND : event->op;
    match->ends[receives] = part->rank;
    match->ends[!receives] = event->peer;
    match->first_exit_ns = INT64_MAX;
    match->created_ns = part->exit_ns;
    part->group->users++;
    matcher->open_count++;
    return *link = match;
}

static void check_agreement(struct rw_match *match, const struct rw_event *event)
{
    enum rw_size_rule rule = rw_ops[match->op].size_rule;
    bool equal_sizes = (rule == RW_SIZE_SAME || rule == RW_SIZE_EQUAL_PART) &&
                       !(match->group->flags & RW_GROUP_INTER);
    if (!match->sized)
        match->first_bytes = event->bytes;
    match->sized = true;
    match->broken |= (equal_sizes && event->bytes != match->first_bytes) ||
                     (!is_message(match) && event->op != match->op) ||
                     match->attended > match->size;
}

struct rw_match *rw_match_join(struct rw_matcher *matcher, const struct rw_part *part)
{
    const struct rw_event *event = part->event;
    enum rw_sync sync = rw_ops[event->op].sync;
    if (sync == RW_SYNC_NONE || !part->group || (event->flags & RW_FLAG_UNNUMBERED) ||
        (sync != RW_SYNC_MESSAGE && (part->group->flags & RW_GROUP_OUTSIDE)))
        return NULL;

    struct rw_match *match = find_or_create(matcher, part);
    match->holders++;
    match->nonblocking |= event->kind != RW_KIND_CALL && !(event->flags & RW_FLAG_BLOCKING);
    match->enqueued |= (event->flags & RW_FLAG_ENQUEUED) != 0;
    bool background = event->flags & RW_FLAG_BACKGROUND;
    match->under_way += background && event->kind == RW_KIND_START;
    match->last_entry_ns = rw_max(match->last_entry_ns, part->entry_ns);
    match->last_arrival_ns = rw_max(match->last_arrival_ns, part->entry_ns);
    match->error_ns = rw_max(match->error_ns, part->error_ns);
    if (event->kind != RW_KIND_START) {
        match->attended++;
        match->bytes += (double)event->bytes;
        if (!background)
            match->last_arrival_ns = rw_max(match->last_arrival_ns, part->arrival_ns);
        match->first_exit_ns = rw_min(match->first_exit_ns, part->exit_ns);
        if (event->op != RW_OP_SEND)
            match->last_exit_ns = rw_max(match->last_exit_ns, part->exit_ns);
        match->exit_sum_ns += (double)(part->exit_ns - match->created_ns);
    }
    check_agreement(match, event);

    /* Causality checks both the match and the clocks. */
    int64_t after_all_ns = rw_match_synchronises(match) ? match->first_exit_ns : INT64_MAX;
    if (is_message(match) && match->last_exit_ns)
        after_all_ns = match->last_exit_ns;
    match->broken |= !match->enqueued && match->last_entry_ns - 2 * match->error_ns > after_all_ns;
    return match;
}

bool rw_match_synchronises(const struct rw_match *match)
{
    /* MPI may return at once from a collective of nothing. */
    return rw_ops[match->op].sync == RW_SYNC_ALL && !(match->group->flags & RW_GROUP_INTER) &&
           (match->first_bytes || match->op == RW_OP_BARRIER);
}

/* Only a member that is watched tells its place. */
static uint32_t watched_places(const struct rw_matcher *matcher, const struct rw_match *match)
{
    if (matcher->seen_count == matcher->world_size || !match->group->series ||
        !match->group->series->placed)
        return match->size;
    if (is_message(match))
        return (rw_group_rank(match->group, match->ends[0]) >= 0) +
               (rw_group_rank(match->group, match->ends[1]) >= 0);
    return match->group->series->known_places;
}

static uint32_t watched_ranks(struct rw_matcher *matcher, const struct rw_match *match)
{
    struct rw_group *group = match->group;
    if (group->flags & RW_GROUP_PLACED)
        return watched_places(matcher, match);
    if (is_message(match))
        return matcher->seen[match->ends[0]] + matcher->seen[match->ends[1]];
    if (group->watched_from != matcher->seen_count) {
        group->watched_from = matcher->seen_count;
        group->watched = 0;
        for (size_t at = 0; at < group->runs.count; at += 3) {
            const int32_t *run = &group->runs.items[at];
            for (int32_t i = 0; i < run[1]; i++)
                group->watched += matcher->seen[run[0] + i * run[2]];
        }
    }
    return group->watched;
}

bool rw_match_in_sight(struct rw_matcher *matcher, struct rw_match *match)
{
    return watched_ranks(matcher, match) == match->size;
}

/* The end of a non-blocking operation is only noticed, so the first to notice comes closest. */
double rw_match_flight_ns(const struct rw_match *match)
{
    if (!rw_match_synchronises(match))
        return (double)(match->last_exit_ns - match->last_entry_ns);
    if (match->nonblocking)
        return (double)(match->first_exit_ns - match->last_entry_ns);
    return match->exit_sum_ns / match->size - (double)(match->last_entry_ns - match->created_ns);
}

static void add_to_totals(struct rw_matcher *matcher, const struct rw_match *match)
{
    enum rw_size_rule rule = rw_ops[match->op].size_rule;
    double bytes = match->bytes / match->attended;
    if (rule == RW_SIZE_EQUAL_PART || rule == RW_SIZE_PART)
        bytes *= match->size;
    bytes = bytes < 0x1p60 ? bytes : 0x1p60;
    struct rw_traffic_row *row = rw_traffic_row(matcher->traffic, match->group, match->op,
                                                match->nonblocking, (uint64_t)bytes);
    if (!row)
        return;
    row->calls++;
    row->bytes += bytes;
    row->wait_ns += match->wait_ns / match->attended;
    row->waited |= !match->enqueued && (match->attended > 1 || match->size == 1);
    if (match->attended == match->size && !match->enqueued) {
        row->timed = true;
        row->transfer_ns += match->transfer_ns / match->attended;
        row->timed_bytes += bytes;
        double flight_ns = rw_match_flight_ns(match);
        row->timed_ns += flight_ns;
        /* One that mostly ran beside work may have been over long before it was noticed. */
        if (flight_ns > 0 &&
            (!match->nonblocking || 2 * match->transfer_ns / match->attended >= flight_ns))
            rw_row_sample(row, bytes, flight_ns);
    }
}

static void retire(struct rw_matcher *matcher, struct rw_match *match)
{
    if (match->broken) {
        matcher->broken++;
    } else if (match->attended == 0 || match->attended < watched_ranks(matcher, match)) {
        matcher->incomplete++;
    } else {
        matcher->matched++;
        int64_t time_ns = match->last_entry_ns ? match->last_entry_ns : match->created_ns;
        if (!matcher->measured || rw_is_measured(matcher->measured, time_ns)) {
            add_to_totals(matcher, match);
            matcher->retired(matcher->context, match);
        }
    }
    match->group->users--;
    *link_of(matcher, match->key) = match->next;
    matcher->open_count--;
    rw_match_pool_give(&matcher->pool, match);
}

static void retire_oldest_idle(struct rw_matcher *matcher)
{
    struct rw_match *match = matcher->oldest_idle;
    unlink_idle(matcher, match);
    retire(matcher, match);
}

void rw_match_release(struct rw_matcher *matcher, struct rw_match *match)
{
    if (--match->holders)
        return;
    if (match->attended >= watched_ranks(matcher, match)) {
        retire(matcher, match);
        return;
    }
    match->older = matcher->newest_idle;
    match->newer = NULL;
    *(match->older ? &match->older->newer : &matcher->oldest_idle) = match;
    matcher->newest_idle = match;
    if (++matcher->idle_count > MAX_IDLE)
        retire_oldest_idle(matcher);
}

void rw_matcher_expire(struct rw_matcher *matcher, int64_t before_ns)
{
    while (matcher->oldest_idle && matcher->oldest_idle->created_ns < before_ns)
        retire_oldest_idle(matcher);
}

void rw_matcher_clear(struct rw_matcher *matcher)
{
    rw_matcher_expire(matcher, INT64_MAX);
    rw_match_pool_clear(&matcher->pool);
    free(matcher->buckets);
    matcher->buckets = NULL;
    matcher->bucket_count = 0;
}
