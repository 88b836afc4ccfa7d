#include "bounds.h"
#include "json_lines.h"

#include "stats.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define MAX_AMOUNT (1LL << 50)
#define MAX_GPU 255

static const char *kept_text(struct rw_lines *reader, const char *key, const char *fallback)
{
    return rw_timeline_text(reader->timeline, rw_field_text(reader->line, key, fallback));
}

static int32_t rank_field(const struct rw_lines *reader, const char *key, int64_t fallback)
{
    return (int32_t)rw_field_count(reader->line, key, reader->world_size - 1, fallback);
}

static struct rw_track *track_of(struct rw_lines *reader)
{
    int32_t rank = rank_field(reader, "rank", RW_REQUIRED);
    struct rw_track *track = rw_map_get(&reader->tracks, rank);
    if (!track) {
        track = rw_timeline_add_track(reader->timeline, rank);
        track->world_size = (int32_t)reader->world_size;
        track->path = reader->line.input->path;
        rw_map_put(&reader->tracks, rank, track);
    }
    return track;
}

/* The line's track, which now covers `time`. */
static struct rw_track *track_during(struct rw_lines *reader, struct rw_interval time)
{
    struct rw_track *track = track_of(reader);
    if (track->stretches.count == 0)
        RW_PUSH(track->stretches, time);
    struct rw_interval *stretch = track->stretches.items;
    stretch->begin_ns = rw_min(stretch->begin_ns, time.begin_ns);
    stretch->end_ns = rw_max(stretch->end_ns, time.end_ns);
    return track;
}

static struct rw_named_group *group_named(struct rw_lines *reader, const char *name)
{
    uint64_t key = rw_mix_text(0, name);
    struct rw_named_group *named = rw_map_get(&reader->groups, key);
    if (named)
        return named;
    named = rw_calloc(1, sizeof(*named));
    named->group = rw_timeline_group(reader->timeline, name, name, NULL, reader->world_size);
    named->defined = strcmp(name, "world") == 0;
    named->first_use =
        rw_format("%s, line %" PRIu64, reader->line.input->path, reader->line.input->line);
    rw_map_put(&reader->groups, key, named);
    return named;
}

static void take_group(struct rw_lines *reader)
{
    struct rw_named_group *named = group_named(reader, rw_field_text(reader->line, "name", NULL));
    const struct rw_value *list = rw_value_get(reader->line.object, "ranks");
    RW_VECTOR(int32_t) ranks = {0};
    for (const struct rw_value *item = rw_value_first(list); item; item = item->next)
        RW_PUSH(ranks, (int32_t)rw_value_count(item, reader->world_size - 1, RW_UNKNOWN));
    if (ranks.count)
        rw_sort_ranks(ranks.items, ranks.count);
    struct rw_trace_group *group = named->group;
    bool sound = ranks.count && ranks.items[0] >= 0, same = ranks.count == group->size;
    for (size_t i = 0; i < ranks.count; i++) {
        sound &= i == 0 || ranks.items[i] != ranks.items[i - 1];
        same = same && ranks.items[i] == (group->members ? group->members[i] : (int32_t)i);
    }
    if (!sound) {
        rw_input_fail(reader->line.input,
                      "\"ranks\" must be a list of different ranks from 0 to %" PRId64,
                      reader->world_size - 1);
    } else if (named->defined && !same) {
        rw_input_fail(reader->line.input, "the group '%.60s' already has other ranks",
                      group->label);
    } else if (!same) {
        group->size = ranks.count;
        group->members = ranks.items;
        ranks.items = NULL;
    }
    named->defined = true;
    free(ranks.items);
}

static void take_rank(struct rw_lines *reader)
{
    struct rw_track *track = track_of(reader);
    const char *host = kept_text(reader, "host", ""), *clock = kept_text(reader, "clock", "");
    track->host = *host ? host : track->host;
    track->clock = *clock ? clock : track->clock;
    track->pid = (int32_t)rw_field_count(reader->line, "pid", INT32_MAX, track->pid);
}

static void take_gpu(struct rw_lines *reader)
{
    struct rw_line line = reader->line;
    const char *uuid = rw_field_text(line, "uuid", ""), *address = rw_field_text(line, "pci", "");
    char identity[RW_MAX_TEXT_BYTES];
    snprintf(identity, sizeof(identity), "%.100s%s%.100s", uuid, *address ? " " : "", address);
    uint32_t number = rw_field_count(line, "gpu", MAX_GPU, 0);
    rw_track_device(reader->timeline, track_of(reader), number, rw_field_text(line, "name", ""),
                    identity);
}

static uint64_t thread_of(const struct rw_lines *reader)
{
    return rw_mix_text(0, rw_field_text(reader->line, "thread", ""));
}

/* Returns when it was launched, or RW_NO_TIME. */
static int64_t add_activity(struct rw_lines *reader, enum rw_name_kind kind, const char *name)
{
    struct rw_line line = reader->line;
    struct rw_interval time = rw_field_interval(line);
    struct rw_launched launched = {
        .activity = {time.begin_ns, time.end_ns}, .text = name, .kind = kind};
    struct rw_activity *activity = &launched.activity;
    launched.track = track_during(reader, time)->index;
    activity->bytes = kind >= RW_NAME_COPY ? rw_field_count(line, "bytes", MAX_AMOUNT, 0) : 0;
    activity->device = rw_field_count(line, "gpu", MAX_GPU, 0);
    activity->stream = rw_field_count(line, "stream", UINT32_MAX, 0);
    activity->shared_bytes = rw_field_count(line, "shared_bytes", UINT32_MAX, 0);
    activity->registers = rw_field_count(line, "registers", UINT32_MAX, 0);
    rw_field_triple(line, "grid", activity->grid);
    rw_field_triple(line, "block", activity->block);
    double occupancy = 0;
    rw_field_real(line, "occupancy", &occupancy);
    if (!(occupancy >= 0 && occupancy <= 1))
        rw_input_fail(line.input, "\"occupancy\" must be from 0 to 1");
    else
        activity->occupancy = (float)occupancy;
    int64_t launch_ns = rw_field_time(line, "launch", RW_NO_TIME);
    if (launch_ns != RW_NO_TIME)
        rw_weave_span(reader->weave,
                      &(struct rw_span){.begin_ns = launch_ns,
                                        .end_ns = launch_ns,
                                        .thread = thread_of(reader),
                                        .link = launched.correlation = ++reader->launches,
                                        .track = launched.track,
                                        .type = RW_SPAN_LAUNCH});
    rw_weave_activity(reader->weave, &launched);
    return launch_ns;
}

static void add_call(struct rw_lines *reader, enum rw_op op, int32_t peer)
{
    struct rw_line line = reader->line;
    struct rw_interval time = rw_field_interval(line);
    struct rw_trace_call call = {time.begin_ns, time.end_ns, time.begin_ns, .peer = peer, .op = op};
    struct rw_track *track = track_during(reader, time);
    call.group = group_named(reader, rw_field_text(line, "group", "world"))->group;
    call.bytes = rw_field_count(line, "bytes", MAX_AMOUNT, 0);
    call.seq = rw_field_count(line, "seq", INT64_MAX, RW_UNKNOWN);
    call.device = rw_value_get(line.object, "gpu") != NULL;
    if (rw_ops[op].sync == RW_SYNC_MESSAGE)
        call.tag = (int32_t)rw_field_count(line, "tag", INT32_MAX, 0);
    call.blocked_ns = rw_field_time(line, "wait", RW_NO_TIME);
    call.background = call.blocked_ns != RW_NO_TIME && !call.device;
    call.blocked_ns = rw_min(rw_max(call.blocked_ns, time.begin_ns), time.end_ns);
    if (call.device)
        call.issued_ns = add_activity(reader, RW_NAME_COLLECTIVE_KERNEL, rw_ops[op].name);
    RW_PUSH(track->calls, call);
}

static void take_collective(struct rw_lines *reader)
{
    const char *names[RW_OP_COUNT] = {NULL};
    for (int op = RW_OP_BARRIER; op <= RW_OP_EXSCAN; op++)
        names[op] = rw_ops[op].name;
    enum rw_op op = rw_field_choice(reader->line, "op", names, RW_OP_COUNT, RW_REQUIRED);
    add_call(reader, op, rank_field(reader, "root", RW_NO_PEER));
}

static void take_send(struct rw_lines *reader)
{
    add_call(reader, RW_OP_SEND, rank_field(reader, "peer", RW_REQUIRED));
}

static void take_receive(struct rw_lines *reader)
{
    add_call(reader, RW_OP_RECV, rank_field(reader, "peer", RW_REQUIRED));
}

static void take_kernel(struct rw_lines *reader)
{
    add_activity(reader, RW_NAME_KERNEL, kept_text(reader, "name", NULL));
}

static void take_copy(struct rw_lines *reader)
{
    add_activity(reader, RW_NAME_COPY, kept_text(reader, "name", "copy"));
}

static void take_step(struct rw_lines *reader)
{
    struct rw_line line = reader->line;
    struct rw_interval time = rw_field_interval(line);
    struct rw_track *track = track_during(reader, time);
    struct rw_trace_step step = {.begin_ns = time.begin_ns, .end_ns = time.end_ns};
    step.number = rw_field_count(line, "step", MAX_AMOUNT, RW_REQUIRED);
    step.batch_size = rw_field_count(line, "batch_size", MAX_AMOUNT, 0);
    step.sequence_length = rw_field_count(line, "sequence_length", MAX_AMOUNT, 0);
    step.tokens = rw_field_count(line, "tokens", MAX_AMOUNT, 0);
    uint64_t key = rw_mix(rw_mix(0, track->rank), step.number);
    if (rw_map_get(&reader->steps, key))
        rw_input_fail(line.input,
                      "rank %d has had step %" PRIu64 " before; import one run at a time",
                      track->rank, step.number);
    rw_map_put(&reader->steps, key, reader);
    RW_PUSH(track->steps, step);
}

static void take_region(struct rw_lines *reader)
{
    struct rw_interval time = rw_field_interval(reader->line);
    struct rw_span span = {time.begin_ns, time.end_ns, thread_of(reader), .type = RW_SPAN_REGION};
    span.track = track_during(reader, time)->index;
    span.text = kept_text(reader, "name", NULL);
    span.type_text = kept_text(reader, "type", "");
    span.kind =
        rw_field_choice(reader->line, "kind", rw_name_kinds, RW_NAME_TENSOR, RW_NAME_FUNCTION);
    rw_weave_span(reader->weave, &span);
}

static void add_reading(struct rw_lines *reader, struct rw_item *item)
{
    item->type = RW_ITEM_READING;
    item->time_ns = rw_field_time(reader->line, "time", RW_REQUIRED);
    struct rw_track *track =
        track_during(reader, (struct rw_interval){item->time_ns, item->time_ns});
    item->track = track->index;
    item->reading.step = rw_field_count(reader->line, "step", MAX_AMOUNT, RW_REQUIRED);
    item->reading.name = rw_track_name(reader->timeline, track, 0, RW_NAME_TENSOR,
                                       kept_text(reader, "name", NULL), "");
    if (item->reading.name)
        rw_spool_add(reader->timeline->items, item);
}

static void take_scalar(struct rw_lines *reader)
{
    double value = 0;
    if (!rw_field_real(reader->line, "value", &value))
        rw_input_fail(reader->line.input, "\"value\" is missing");
    struct rw_item item = {.reading = {.role = RW_ROLE_SCALAR, .flags = RW_READING_PARTIAL}};
    item.reading.stats = (struct rw_tensor_stats){.count = 1,
                                                  .nans = isnan(value) != 0,
                                                  .infs = isinf(value) != 0,
                                                  .mean = isfinite(value) ? value : 0};
    add_reading(reader, &item);
}

/* Returns whether the line has all the figures. One that is not finite shows such an element. */
static bool read_figures(struct rw_line line, struct rw_tensor_stats *stats)
{
    const char *const keys[] = {"norm", "mean", "deviation", "min", "max"};
    double *figures[] = {&stats->norm, &stats->mean, &stats->deviation, &stats->min, &stats->max};
    stats->count = rw_field_count(line, "count", MAX_AMOUNT, 0);
    stats->zeros = rw_field_count(line, "zeros", MAX_AMOUNT, 0);
    stats->nans = rw_field_count(line, "nans", MAX_AMOUNT, 0);
    stats->infs = rw_field_count(line, "infs", MAX_AMOUNT, 0);
    bool all = stats->count && rw_value_get(line.object, "zeros");
    if (!rw_value_get(line.object, "norm"))
        rw_input_fail(line.input, "\"norm\" is missing");
    for (size_t i = 0; i < RW_COUNT_OF(keys); i++) {
        all &= rw_field_real(line, keys[i], figures[i]);
        if (isfinite(*figures[i]))
            continue;
        if (stats->nans + stats->infs == 0)
            *(isnan(*figures[i]) ? &stats->nans : &stats->infs) = 1;
        *figures[i] = 0;
        all = false;
    }
    return all;
}

static void take_tensor(struct rw_lines *reader)
{
    static const char *const roles[] = {"tensor", "parameter", "gradient", "local_gradient"};
    struct rw_line line = reader->line;
    struct rw_item item = {.reading = {.flags = 0}};
    item.reading.role = rw_field_choice(line, "role", roles, RW_COUNT_OF(roles), RW_ROLE_TENSOR);
    item.reading.flags |= read_figures(line, &item.reading.stats) ? 0 : RW_READING_PARTIAL;
    item.reading.flags |= rw_field_flag(line, "whole") ? RW_READING_WHOLE : 0;
    item.reading.flags |= rw_field_flag(line, "scaled") ? RW_READING_SCALED : 0;
    const char *checksum = rw_field_text(line, "checksum", "");
    const char *group = rw_field_text(line, "group", "");
    item.reading.stats.checksum = rw_mix_text(0, checksum);
    /* Replicas without checksums would all seem to agree. */
    if (*group && (*checksum || item.reading.role == RW_ROLE_LOCAL_GRADIENT))
        item.reading.group = group_named(reader, group)->group->index;
    add_reading(reader, &item);
}

static const struct {
    const char *name;
    void (*take)(struct rw_lines *reader);
} kinds[] = {
    {"collective", take_collective},
    {"region", take_region},
    {"kernel", take_kernel},
    {"send", take_send},
    {"recv", take_receive},
    {"step", take_step},
    {"tensor", take_tensor},
    {"scalar", take_scalar},
    {"copy", take_copy},
    {"rank", take_rank},
    {"group", take_group},
    {"gpu", take_gpu},
};

bool rw_lines_event(struct rw_lines *reader, const char *kind)
{
    for (size_t row = 0; row < RW_COUNT_OF(kinds); row++) {
        if (strcmp(kinds[row].name, kind) == 0) {
            kinds[row].take(reader);
            return true;
        }
    }
    return false;
}

static bool is_member(const struct rw_trace_group *group, int32_t rank)
{
    return !group->members ||
           bsearch(&rank, group->members, group->size, sizeof(rank), rw_compare_ranks);
}

bool rw_lines_check_groups(const struct rw_lines *reader)
{
    struct rw_timeline *timeline = reader->timeline;
    size_t cursor = 0;
    for (const struct rw_named_group *named; (named = rw_map_next(&reader->groups, &cursor));)
        if (!named->defined)
            return rw_sink_fail(timeline->sink, "%s: no line defines the group '%s'",
                                named->first_use, named->group->label);
    for (size_t i = 0; i < timeline->tracks.count; i++) {
        const struct rw_track *track = timeline->tracks.items[i];
        for (size_t j = 0; j < track->calls.count; j++)
            if (!is_member(track->calls.items[j].group, track->rank))
                return rw_sink_fail(timeline->sink,
                                    "%s: rank %d has a call in the group '%s', and "
                                    "is not among its ranks",
                                    track->path, track->rank, track->calls.items[j].group->label);
    }
    return true;
}
