#include "views_timeline.h"

#include <math.h>

/* All trails together hold this many spans, 16 MB, unless that leaves a rank too few. */
#define TRAIL_SPANS (1U << 19)
#define SHORTEST_TRAIL 64
#define LONGEST_TRAIL 4096

/* Calls are merged until a trail holds this many steps, as a slice closes a while after its end,
 * and until a step has at most one span for every few pixels. */
#define TRAIL_STEPS 4
#define STEP_SPANS 256

/* As the shortest slice. */
#define SHORTEST_SCENE_NS (4 * RW_MS)

/* About 60 KB of the page. */
#define SCENE_SPANS 16384

/* Finer than a pixel, and than the three digits that are shown of most spans. */
#define TICKS 20000

#define LATECOMERS (1U << 16)

struct rw_trail {
    struct rw_trail_span *spans; /* a ring */
    uint64_t count;              /* that were ever in it */
    int64_t end_ns;
    float longest_wait_ns; /* in the latest span */
};

struct rw_latecomer {
    int32_t tag;
    int32_t rank;
};

static int32_t tag_of(const struct rw_match *match)
{
    return RW_NO_PEER - 1 - (int32_t)(match->key % (1U << 30));
}

static struct rw_latecomer *latecomer_of(const struct rw_trails *trails, int32_t tag)
{
    return &trails->latecomers[(uint32_t)tag % LATECOMERS];
}

static void make_trails(struct rw_trails *trails, uint32_t ranks)
{
    trails->ranks = rw_calloc(ranks, sizeof(*trails->ranks));
    trails->latecomers = rw_calloc(LATECOMERS, sizeof(*trails->latecomers));
    trails->length = LONGEST_TRAIL;
    while (trails->length > SHORTEST_TRAIL && trails->length > TRAIL_SPANS / ranks)
        trails->length /= 2;
}

/* Notes the matches that this call came last to, and returns the operation that held it longest. */
static const struct rw_call *meet(struct rw_trails *trails, const struct rw_passage *passage)
{
    const struct rw_call *slowest = passage->operations;
    for (const struct rw_call *call = slowest; call < passage->operations + passage->count;
         call++) {
        if (!call->match)
            continue;
        int64_t arrival_ns = call->match->last_arrival_ns;
        bool arrives = call->kind != RW_KIND_FINISH || !call->asleep;
        if (arrives && call->begin_ns >= arrival_ns)
            *latecomer_of(trails, tag_of(call->match)) =
                (struct rw_latecomer){tag_of(call->match), passage->rank->rank};
        if (!slowest->match || arrival_ns > slowest->match->last_arrival_ns)
            slowest = call;
    }
    return slowest;
}

/* Lateness within the clocks' bounds names nobody, nor does a rank that came after the exit. */
static int32_t awaited_by(const struct rw_call *call, const struct rw_passage *passage)
{
    const struct rw_match *match = call->match;
    if (!match || match->broken || passage->ready_ns - passage->begin_ns <= 2 * match->error_ns)
        return RW_NO_PEER;
    if (rw_ops[call->op].sync == RW_SYNC_MESSAGE)
        return call->peer >= 0 ? call->peer : RW_NO_PEER;
    bool came = llabs(match->last_arrival_ns - passage->ready_ns) <= 2 * match->error_ns;
    return came && passage->known ? tag_of(match) : RW_NO_PEER;
}

void rw_trails_add(struct rw_trails *trails, const struct rw_attempt *attempt,
                   const struct rw_passage *passage)
{
    if (RW_UNLIKELY(!trails->ranks))
        make_trails(trails, attempt->world_size);
    const struct rw_call *call = meet(trails, passage);
    if (passage->end_ns <= passage->work_ns)
        return;
    struct rw_trail *trail = &trails->ranks[passage->rank->rank];
    if (RW_UNLIKELY(!trail->spans))
        trail->spans = rw_calloc(trails->length, sizeof(*trail->spans));

    int64_t period_ns = attempt->steps.pattern.period_ns;
    int64_t spans = rw_min(STEP_SPANS, trails->length / TRAIL_STEPS);
    struct rw_trail_span *span = &trail->spans[(trail->count - 1) & (trails->length - 1)];
    bool merges = trail->count && period_ns && trail->end_ns == passage->work_ns &&
                  span->calls < UINT16_MAX &&
                  (double)(passage->end_ns - span->begin_ns) * (double)spans <
                      (double)rw_max(period_ns, SHORTEST_SCENE_NS);
    if (!merges) {
        span = &trail->spans[trail->count++ & (trails->length - 1)];
        *span = (struct rw_trail_span){.begin_ns = passage->work_ns, .known = true};
        trail->longest_wait_ns = -1;
    }
    float wait_ns = (float)(passage->ready_ns - passage->begin_ns);
    span->work_ns += (float)(passage->begin_ns - passage->work_ns);
    span->wait_ns += wait_ns;
    span->rest_ns += (float)(passage->end_ns - passage->ready_ns);
    span->known &= passage->known;
    span->calls++;
    trail->end_ns = passage->end_ns;
    if (wait_ns > trail->longest_wait_ns) {
        trail->longest_wait_ns = wait_ns;
        span->bytes = call->bytes;
        span->op = call->op;
        span->awaited = awaited_by(call, passage);
    }
}

static uint64_t oldest_of(const struct rw_trails *trails, const struct rw_trail *trail)
{
    return trail->count > trails->length ? trail->count - trails->length : 0;
}

int64_t rw_trails_start_ns(const struct rw_trails *trails, uint32_t ranks)
{
    int64_t start_ns = 0;
    for (uint32_t rank = 0; trails->ranks && rank < ranks; rank++) {
        const struct rw_trail *trail = &trails->ranks[rank];
        if (trail->count > trails->length)
            start_ns = rw_max(start_ns, trail->spans[trail->count % trails->length].begin_ns);
    }
    return start_ns;
}

static void take_lane(struct rw_scene *scene, const struct rw_trails *trails, int32_t rank,
                      bool *taken)
{
    if (taken[rank] || scene->spans.count >= SCENE_SPANS)
        return;
    taken[rank] = true;
    const struct rw_trail *trail = &trails->ranks[rank];
    size_t before = scene->spans.count;
    for (uint64_t i = oldest_of(trails, trail); i < trail->count; i++) {
        struct rw_trail_span span = trail->spans[i & (trails->length - 1)];
        double length_ns = (double)span.work_ns + span.wait_ns + span.rest_ns;
        if (span.begin_ns >= scene->end_ns)
            break;
        if (length_ns <= (double)(scene->begin_ns - span.begin_ns))
            continue;
        if (span.awaited < RW_NO_PEER) {
            const struct rw_latecomer *latecomer = latecomer_of(trails, span.awaited);
            span.awaited = latecomer->tag == span.awaited ? latecomer->rank : RW_NO_PEER;
        }
        RW_PUSH(scene->spans, span);
    }
    if (scene->spans.count > before)
        RW_PUSH(scene->lanes, (struct rw_scene_lane){rank, scene->spans.count - before});
}

void rw_scene_take(struct rw_scene *scene, const struct rw_trails *trails, uint32_t ranks,
                   int32_t lead)
{
    scene->lanes.count = scene->spans.count = 0;
    if (!trails->ranks)
        return;
    bool *taken = rw_calloc(ranks, sizeof(*taken));
    size_t followed = 0;
    take_lane(scene, trails, lead, taken);
    for (uint32_t stride = 1U << (31 - __builtin_clz(ranks)); stride; stride /= 2) {
        for (uint32_t rank = 0; rank < ranks; rank += stride) {
            take_lane(scene, trails, (int32_t)rank, taken);
            for (; followed < scene->spans.count; followed++)
                if ((uint32_t)scene->spans.items[followed].awaited < ranks)
                    take_lane(scene, trails, scene->spans.items[followed].awaited, taken);
        }
    }
    free(taken);
}

static uint32_t tick_of(const struct rw_scene *scene, double ns)
{
    double share = ns / (double)(scene->end_ns - scene->begin_ns);
    return (uint32_t)lround(TICKS * fmax(0, fmin(share, 1)));
}

static Rw__Lane *report_lane(const struct rw_scene *scene, struct rw_scene_lane lane,
                             const struct rw_trail_span *spans, struct rw_draft *draft)
{
    Rw__Lane *out = rw_draft_message(draft, &rw__lane__descriptor);
    out->rank = lane.rank;
    uint32_t end = 0;
    for (const struct rw_trail_span *span = spans; span < spans + lane.count; span++) {
        double at_ns = (double)(span->begin_ns - scene->begin_ns);
        uint32_t begin = tick_of(scene, at_ns), entry = tick_of(scene, at_ns + span->work_ns);
        uint32_t ready = tick_of(scene, at_ns + span->work_ns + span->wait_ns);
        RW_APPEND(draft, out, gap, (int32_t)begin - (int32_t)end);
        end = tick_of(scene, at_ns + span->work_ns + span->wait_ns + span->rest_ns);
        RW_APPEND(draft, out, work, entry - begin);
        RW_APPEND(draft, out, wait, ready - entry);
        RW_APPEND(draft, out, rest, end - ready);
        RW_APPEND(draft, out, known, span->known);
        RW_APPEND(draft, out, calls, span->calls);
        RW_APPEND(draft, out, op, span->op);
        RW_APPEND(draft, out, bytes, span->bytes);
        RW_APPEND(draft, out, awaited, span->awaited == lane.rank ? RW_NO_PEER : span->awaited);
    }
    return out;
}

Rw__Timeline *rw_scene_report(const struct rw_scene *scene, struct rw_draft *draft)
{
    Rw__Timeline *out = rw_draft_message(draft, &rw__timeline__descriptor);
    if (scene->steps) {
        RW_SET(out, first_step, scene->first_step);
        RW_SET(out, last_step, scene->first_step + scene->steps - 1);
    }
    out->duration_s = rw_seconds((double)(scene->end_ns - scene->begin_ns));
    out->ticks = TICKS;
    for (int op = 0; op < RW_OP_COUNT; op++)
        RW_APPEND(draft, out, ops,
                  rw_draft_text(draft, "%s", op == RW_OP_NONE ? "poll" : rw_ops[op].name));
    const struct rw_trail_span *spans = scene->spans.items;
    for (size_t i = 0; i < scene->lanes.count; spans += scene->lanes.items[i++].count)
        RW_APPEND(draft, out, lanes, report_lane(scene, scene->lanes.items[i], spans, draft));
    return out;
}

void rw_scene_clear(struct rw_scene *scene)
{
    free(scene->lanes.items);
    free(scene->spans.items);
    *scene = (struct rw_scene){0};
}

void rw_trails_clear(struct rw_trails *trails, uint32_t ranks)
{
    for (uint32_t rank = 0; trails->ranks && rank < ranks; rank++)
        free(trails->ranks[rank].spans);
    free(trails->ranks);
    free(trails->latecomers);
    *trails = (struct rw_trails){0};
}
