#include "takes.h"

#include <string.h>

/* Legs of 32 bytes that the kept takes may have. One take may have a quarter of them. */
#define BUDGET (1U << 18)
#define BUDGET_A_RANK 800U

#define MAX_TAKES 32
#define MAX_PINNED 8

/* The lead-in, the lead-out and one slice between. */
#define FEWEST_SLICES 3

/* A loop whose ranks make calls faster than this is recorded for one part in so many of its time.
 */
#define BUSY_CALL_NS (50 * RW_US)
#define BUSY_ONE_IN 8

/* After a take of this size, nothing is recorded for so many times its length. Only one or two are
 * kept anyway. */
#define LARGE_LEGS (1U << 19)
#define LARGE_REST 2

/* One rank's legs since the open take began. */
struct rw_reel {
    RW_VECTOR(struct rw_leg) legs;
    int64_t polled_from_ns; /* where the polls since its last leg began, or 0 */
    int64_t polled_work_ns;
};

static size_t budget(const struct rw_attempt *attempt)
{
    return BUDGET + (size_t)BUDGET_A_RANK * attempt->world_size;
}

static uint8_t class_of(uint32_t bytes)
{
    int shift = 29 - __builtin_clz(bytes | 4);
    return (uint8_t)(4 * shift + (bytes >> shift));
}

static void drop_reels(struct rw_takes *takes, uint32_t world_size)
{
    for (uint32_t rank = 0; takes->reels && rank < world_size; rank++)
        free(takes->reels[rank].legs.items);
    free(takes->reels);
    takes->reels = NULL;
    takes->reeled_legs = takes->open.slice_count = 0;
}

static uint8_t flags_of(const struct rw_passage *passage, const struct rw_call *call)
{
    bool rooted = rw_ops[call->op].sync == RW_SYNC_SOME && call->peer == passage->rank->rank;
    return (call > passage->operations ? RW_LEG_SAME_CALL : 0) |
           (call->asleep ? RW_LEG_BACKGROUND : 0) |
           (rooted || call->op == RW_OP_SEND ? RW_LEG_SOURCE : 0) |
           (call->match && rw_match_synchronises(call->match) ? RW_LEG_SYNCHRONISES : 0) |
           (passage->known ? 0 : RW_LEG_UNKNOWN);
}

void rw_takes_record(struct rw_takes *takes, const struct rw_attempt *attempt,
                     const struct rw_passage *passage)
{
    if (passage->end_ns >= takes->pause_from_ns && passage->end_ns < takes->pause_until_ns)
        return;
    if (RW_UNLIKELY(takes->reeled_legs > 4 * budget(attempt))) { /* until there is a slice */
        drop_reels(takes, attempt->world_size);
        takes->pause_from_ns = 0;
        takes->pause_until_ns = INT64_MAX;
        return;
    }
    if (RW_UNLIKELY(!takes->reels))
        takes->reels = rw_calloc(attempt->world_size, sizeof(*takes->reels));
    struct rw_reel *reel = &takes->reels[passage->rank->rank];
    const struct rw_call *call = passage->operations;
    bool polled = reel->polled_from_ns > takes->pause_until_ns ||
                  (reel->polled_from_ns && passage->end_ns < takes->pause_from_ns);
    int64_t from_ns = polled ? reel->polled_from_ns : passage->work_ns;
    int64_t work_ns = (polled ? reel->polled_work_ns : 0) + passage->begin_ns - passage->work_ns -
                      passage->polling_ns;
    reel->polled_from_ns = call->kind == RW_KIND_POLL ? from_ns : 0;
    reel->polled_work_ns = work_ns;
    if (call->kind == RW_KIND_POLL) /* it belongs to the call that ends it */
        return;

    RW_RESERVE(reel->legs, passage->count);
    for (; call < passage->operations + passage->count; call++)
        reel->legs.items[reel->legs.count++] =
            (struct rw_leg){.end_ns = passage->end_ns,
                            .key = call->match ? call->match->key : 0,
                            .work_ns = call > passage->operations ? 0 : (float)work_ns,
                            .call_ns = (float)(passage->end_ns - from_ns - work_ns),
                            .size = call->match ? call->match->size : 0,
                            .op = call->op,
                            .kind = call->kind,
                            .flags = flags_of(passage, call),
                            .bytes_class = class_of(call->bytes)};
    takes->reeled_legs += passage->count;
}

static size_t legs_until(const struct rw_reel *reel, int64_t until_ns)
{
    size_t count = 0;
    for (size_t end = reel->legs.count; count < end;) {
        size_t middle = (count + end) / 2;
        if (reel->legs.items[middle].end_ns <= until_ns)
            count = middle + 1;
        else
            end = middle;
    }
    return count;
}

static size_t all_legs_until(const struct rw_takes *takes, uint32_t world_size, int64_t until_ns)
{
    size_t count = 0;
    for (uint32_t rank = 0; takes->reels && rank < world_size; rank++)
        count += legs_until(&takes->reels[rank], until_ns);
    return count;
}

bool rw_takes_newest(const struct rw_takes *takes, const struct rw_attempt *attempt,
                     const struct rw_cast *cast, struct rw_take *take)
{
    *take = takes->open;
    if (take->slice_count < FEWEST_SLICES || !takes->reels)
        return false;
    int64_t end_ns = take->cuts_ns[take->slice_count];
    take->world_size = attempt->world_size;
    take->ranks = rw_calloc(take->world_size + 1, sizeof(*take->ranks));
    take->legs = rw_calloc(all_legs_until(takes, take->world_size, end_ns), sizeof(*take->legs));
    for (uint32_t rank = 0; rank < take->world_size; rank++) {
        size_t first = take->ranks[rank].first_leg, count = legs_until(&takes->reels[rank], end_ns);
        if (count)
            memcpy(take->legs + first, takes->reels[rank].legs.items, count * sizeof(*take->legs));
        take->ranks[rank + 1].first_leg = first + count;
    }
    for (size_t i = 0; i < cast->count; i++) {
        take->ranks[cast->members[i].rank].role = cast->members[i].role;
        take->ranks[cast->members[i].rank].stage = cast->members[i].stage;
    }
    const struct rw_window *window = &attempt->window;
    for (const struct rw_slice *slice = window->slices; slice < window->slices + window->count;
         slice++)
        for (uint32_t rank = 0; slice->begin_ns >= take->cuts_ns[0] && slice->end_ns <= end_ns &&
                                rank < take->world_size;
             rank++) {
            take->ranks[rank].work_ns += slice->cells[rank].ns[RW_COMPUTE];
            take->on_gpus |= slice->cells[rank].gpu.computing_ns > 0;
        }
    return true;
}

/* Drops the take that leaves the smallest hole, so that the rest stay spread over the run. */
static void thin(struct rw_takes *takes)
{
    struct rw_take *kept = takes->kept.items;
    size_t pinned = 0, chosen = 0;
    for (size_t i = takes->kept.count; i-- > 0;)
        kept[i].pinned = kept[i].pinned && ++pinned <= MAX_PINNED;
    int64_t least_ns = INT64_MAX;
    for (size_t i = 0; i + 1 < takes->kept.count; i++) {
        int64_t hole_ns = i ? kept[i + 1].cuts_ns[0] - kept[i - 1].cuts_ns[0] : INT64_MAX - 1;
        if (!kept[i].pinned && hole_ns < least_ns) {
            least_ns = hole_ns;
            chosen = i;
        }
    }
    takes->kept_legs -= rw_take_legs(&kept[chosen]);
    rw_take_clear(&kept[chosen]);
    memmove(kept + chosen, kept + chosen + 1, (--takes->kept.count - chosen) * sizeof(*kept));
}

static void forget_until(struct rw_takes *takes, uint32_t world_size, int64_t until_ns)
{
    for (uint32_t rank = 0; takes->reels && rank < world_size; rank++) {
        struct rw_reel *reel = &takes->reels[rank];
        size_t count = legs_until(reel, until_ns);
        reel->legs.count -= count;
        takes->reeled_legs -= count;
        if (count)
            memmove(reel->legs.items, reel->legs.items + count,
                    reel->legs.count * sizeof(struct rw_leg));
    }
}

static void rest_if_busy(struct rw_takes *takes, const struct rw_attempt *attempt,
                         const struct rw_take *take)
{
    int64_t begin_ns = take->cuts_ns[0], end_ns = take->cuts_ns[take->slice_count];
    int64_t calls = (int64_t)(rw_take_legs(take) / attempt->matcher.seen_count);
    bool large = rw_take_legs(take) > LARGE_LEGS;
    if ((calls * BUSY_CALL_NS < end_ns - begin_ns && !large) || takes->pause_until_ns > begin_ns)
        return;
    /* The ranks are recorded ahead of the slices. */
    takes->pause_from_ns = rw_max(end_ns, attempt->end_ns) + 1;
    takes->pause_until_ns =
        takes->pause_from_ns +
        (large ? LARGE_REST * (end_ns - begin_ns)
               : (BUSY_ONE_IN - 1) * rw_min(RW_SECOND, takes->pause_from_ns - begin_ns));
}

static void keep(struct rw_takes *takes, const struct rw_attempt *attempt,
                 const struct rw_cast *cast)
{
    struct rw_take take;
    if (!rw_takes_newest(takes, attempt, cast, &take))
        return;
    take.pinned = takes->pin_next;
    takes->pin_next = false;
    rest_if_busy(takes, attempt, &take);
    RW_PUSH(takes->kept, take);
    takes->kept_legs += rw_take_legs(&take);
    while (takes->kept.count > 1 &&
           (takes->kept.count > MAX_TAKES || takes->kept_legs > budget(attempt)))
        thin(takes);
}

static bool is_whole(const struct rw_takes *takes, const struct rw_attempt *attempt,
                     const struct rw_slice *slice)
{
    if (slice->end_ns >= takes->pause_from_ns && slice->begin_ns < takes->pause_until_ns)
        return false;
    for (uint32_t rank = 0; rank < attempt->world_size; rank++)
        if (slice->cells[rank].covered_ns > 0 && !slice->cells[rank].valid)
            return false;
    return true;
}

void rw_takes_observe(struct rw_takes *takes, const struct rw_attempt *attempt,
                      const struct rw_cast *cast)
{
    if (attempt->finished) {
        keep(takes, attempt, cast);
        drop_reels(takes, attempt->world_size);
        return;
    }
    if (takes->pause_until_ns == INT64_MAX)
        takes->pause_until_ns = attempt->end_ns + 1;
    struct rw_take *open = &takes->open;
    const struct rw_slice *slice = &attempt->window.slices[attempt->window.count - 1];
    bool whole = is_whole(takes, attempt, slice);
    if (!whole || !open->slice_count || slice->begin_ns != open->cuts_ns[open->slice_count]) {
        keep(takes, attempt, cast);
        forget_until(takes, attempt->world_size, whole ? slice->begin_ns : slice->end_ns);
        *open = (struct rw_take){.cuts_ns = {slice->begin_ns}, .first_steps = {slice->first_step}};
    }
    if (!whole)
        return;
    size_t count = ++open->slice_count;
    open->cuts_ns[count] = slice->end_ns;
    open->first_steps[count] = slice->first_step + slice->steps;
    if (count < FEWEST_SLICES ||
        (count < RW_TAKE_SLICES &&
         all_legs_until(takes, attempt->world_size, slice->end_ns) < budget(attempt) / 4))
        return;

    /* Takes overlap by two slices, so that each is inside one of them. */
    keep(takes, attempt, cast);
    memmove(open->cuts_ns, open->cuts_ns + count - 2, 3 * sizeof(int64_t));
    memmove(open->first_steps, open->first_steps + count - 2, 3 * sizeof(uint64_t));
    open->slice_count = 2;
    forget_until(takes, attempt->world_size, open->cuts_ns[0]);
}

void rw_take_clear(struct rw_take *take)
{
    free(take->ranks);
    free(take->legs);
}

void rw_takes_forget(struct rw_takes *takes)
{
    for (size_t i = 0; i < takes->kept.count; i++)
        rw_take_clear(&takes->kept.items[i]);
    takes->kept.count = takes->kept_legs = takes->open.slice_count = 0;
}

void rw_takes_clear(struct rw_takes *takes, uint32_t world_size)
{
    drop_reels(takes, world_size);
    rw_takes_forget(takes);
    free(takes->kept.items);
}
