#include "sink.h"

#include "bounds.h"
#include "codec.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define START_NS (1000 * RW_SECOND)
#define GAPS_OF_A_KIND 4

struct gap {
    const char *kind;
    char *text;
    bool limits_verdict;
    size_t unlisted; /* further ones of its kind */
};

struct rw_sink {
    struct rw_import_listener listener;
    ZSTD_CCtx *compressor;
    int64_t now_ns;
    uint64_t agents;
    uint64_t claimed_ranks;
    uint64_t seen_ranks;
    bool failed;
    RW_VECTOR(struct gap) gaps;
};

struct rw_sink *rw_sink_create(struct rw_import_listener listener)
{
    struct rw_sink *sink = rw_calloc(1, sizeof(*sink));
    sink->listener = listener;
    sink->compressor = ZSTD_createCCtx();
    sink->now_ns = START_NS;
    return sink;
}

void rw_sink_destroy(struct rw_sink *sink)
{
    for (size_t i = 0; i < sink->gaps.count; i++)
        free(sink->gaps.items[i].text);
    free(sink->gaps.items);
    ZSTD_freeCCtx(sink->compressor);
    free(sink);
}

int64_t rw_sink_now_ns(const struct rw_sink *sink)
{
    return sink->now_ns;
}

const char *rw_sink_scratch(const struct rw_sink *sink)
{
    return sink->listener.scratch;
}

static bool put_frame(struct rw_sink *sink, int64_t time_ns, const Rw__Frame *frame)
{
    sink->now_ns = rw_max(sink->now_ns, time_ns);
    sink->failed =
        sink->failed || !sink->listener.frame(sink->listener.context, sink->now_ns, frame);
    return !sink->failed;
}

bool rw_sink_batch(struct rw_sink *sink, int64_t time_ns, struct rw_sink_clock *clock,
                   const Rw__BatchBody *body)
{
    time_ns = rw_max(time_ns, sink->now_ns);
    Rw__Probe probe = RW__PROBE__INIT;
    probe.sent_ns = time_ns + clock->offset_ns - clock->error_ns;
    probe.coordinator_ns = time_ns;
    probe.round_trip_ns = 2 * clock->error_ns;

    struct rw_arena arena = {0};
    Rw__Batch batch = RW__BATCH__INIT;
    batch.agent = clock->agent = clock->agent ? clock->agent : ++sink->agents;
    batch.number = ++clock->batches;
    batch.body = rw_body_compress(sink->compressor, body, &arena);
    batch.n_probes = 1;
    batch.probes = (Rw__Probe *[]){&probe};
    Rw__Frame frame = RW__FRAME__INIT;
    frame.batch = &batch;
    if (!batch.body.len)
        rw_sink_fail(sink, "cannot import: one moment of the job is too large for "
                           "a batch of the journal");
    bool kept = put_frame(sink, time_ns, &frame);
    rw_arena_clear(&arena);
    return kept;
}

bool rw_sink_say(struct rw_sink *sink, const char *format, ...)
{
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    sink->listener.say(sink->listener.context, text);
    return false;
}

bool rw_sink_fail(struct rw_sink *sink, const char *format, ...)
{
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (!sink->failed)
        sink->listener.say(sink->listener.context, text);
    sink->failed = true;
    return false;
}

bool rw_sink_claim(struct rw_sink *sink, const char *path, uint64_t ranks, uint64_t seen)
{
    sink->claimed_ranks += ranks;
    sink->seen_ranks += seen;
    return sink->claimed_ranks <= RW_RANKS_ON_TRUST + RW_RANKS_PER_WITNESS * sink->seen_ranks ||
           rw_sink_fail(sink,
                        "%s: the files claim %" PRIu64 " ranks and hold %" PRIu64 "; past %d, they "
                        "must hold one in %d",
                        path, sink->claimed_ranks, sink->seen_ranks, RW_RANKS_ON_TRUST,
                        RW_RANKS_PER_WITNESS);
}

bool rw_sink_failed(const struct rw_sink *sink)
{
    return sink->failed;
}

void rw_sink_progress(struct rw_sink *sink, const char *stage, double done)
{
    sink->listener.progress(sink->listener.context, stage, done);
}

void rw_sink_gap(struct rw_sink *sink, const char *kind, bool limits_verdict, const char *format,
                 ...)
{
    size_t alike = 0;
    for (struct gap *gap = sink->gaps.items; gap && gap < sink->gaps.items + sink->gaps.count;
         gap++) {
        if (strcmp(gap->kind, kind) == 0 && ++alike == GAPS_OF_A_KIND) {
            gap->unlisted++;
            gap->limits_verdict |= limits_verdict;
            return;
        }
    }
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    RW_PUSH(sink->gaps, (struct gap){kind, rw_strdup(text), limits_verdict, 0});
    rw_sink_say(sink, "warning: %s", text);
}

bool rw_sink_finish(struct rw_sink *sink)
{
    for (size_t i = 0; i < sink->gaps.count; i++) {
        const struct gap *gap = &sink->gaps.items[i];
        Rw__ImportGap message = RW__IMPORT_GAP__INIT;
        message.kind = (char *)gap->kind;
        message.limits_verdict = gap->limits_verdict;
        message.text = gap->unlisted
                           ? rw_format("%s The same goes for %zu more.", gap->text, gap->unlisted)
                           : rw_strdup(gap->text);
        if (gap->unlisted)
            rw_sink_say(sink, "warning: %s", message.text);
        Rw__Frame frame = RW__FRAME__INIT;
        frame.import_gap = &message;
        put_frame(sink, 0, &frame);
        free(message.text);
    }
    Rw__JobEnd end = RW__JOB_END__INIT;
    Rw__Frame frame = RW__FRAME__INIT;
    frame.end = &end;
    return put_frame(sink, 0, &frame);
}
