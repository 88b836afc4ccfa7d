/* What agents send: through the decoder into the model and the detectors, with reports on the way
 * as for `top`. */
#include "analysis.h"
#include "codec.h"
#include "frames.h"

static void report_now(const struct rw_analysis *analysis)
{
    struct rw_draft draft;
    rw_draft_init(&draft);
    rw_analysis_report(analysis, &draft);
    rw_draft_clear(&draft);
}

static void ignore_finding(void *context, const Rw__Finding *finding)
{
    (void)context, (void)finding;
}

static void ignore_warning(void *context, const char *text)
{
    (void)context, (void)text;
}

static void run(const uint8_t *data, size_t size)
{
    struct rw_analysis *analysis =
        rw_analysis_create((struct rw_analysis_listener){ignore_finding, ignore_warning, NULL});
    struct rw_arena arena = {0};
    struct fuzz_frame frame;
    size_t count = 0;
    for (const uint8_t *at = data; fuzz_next_frame(&at, data + size, &frame, &arena);) {
        if (frame.message) {
            fuzz_compress(frame.message, &arena);
            rw_analysis_feed(analysis, frame.header.time_ns, frame.message);
        } else {
            rw_unpack(&rw__to_coordinator__descriptor, frame.start, frame.bytes, &arena);
            rw_unpack(&rw__to_agent__descriptor, frame.start, frame.bytes, &arena);
        }
        rw_arena_clear(&arena);
        if (count++ == size % 128)
            report_now(analysis);
    }
    fuzz_conclude(analysis, size);
}

static void save_seeds(unsigned one_in)
{
    fuzz_save_jobs(one_in, false);
}

const struct fuzz_target fuzz_wire = {"wire", run, fuzz_mutate_frames, save_seeds};
