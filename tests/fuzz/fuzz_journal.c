/* A recording's files, and the commands that read them: a report in each format, of all steps or
 * some, a trace, and a diff. */
#include "codec.h"
#include "comparison.h"
#include "diff_text.h"
#include "frames.h"
#include "json.h"
#include "replay.h"
#include "trace.h"
#include "well_formed.h"

#define RECORDING "."

enum file {
    SEGMENT,
    SUMMARY,
    FILES
};

static void write_recording(const uint8_t *data, size_t size)
{
    static const char *const names[FILES] = {"00000001" RW_SEGMENT_SUFFIX, RW_SUMMARY_FILE};
    char *contents[FILES];
    size_t sizes[FILES];
    FILE *files[FILES];
    for (int i = 0; i < FILES; i++)
        files[i] = open_memstream(&contents[i], &sizes[i]);
    struct rw_arena arena = {0};
    struct fuzz_frame frame;
    for (const uint8_t *at = data; fuzz_next_frame(&at, data + size, &frame, &arena);) {
        FILE *out = files[frame.message && frame.message->summary.len ? SUMMARY : SEGMENT];
        if (!frame.unsealed) {
            fwrite(frame.start, 1, frame.bytes, out);
            continue;
        }
        if (frame.message) {
            fuzz_compress(frame.message, &arena);
            ProtobufCBinaryData payload = rw_pack(&frame.message->base, &arena);
            frame.header.payload = payload.data;
            frame.header.length = payload.len;
        }
        uint8_t header[RW_FRAME_HEADER_BYTES];
        rw_frame_header(header, &frame.header);
        fwrite(header, 1, sizeof(header), out);
        fwrite(frame.header.payload, 1, frame.header.length, out);
    }
    rw_arena_clear(&arena);
    for (int i = 0; i < FILES; i++) {
        fclose(files[i]);
        fuzz_write(names[i], contents[i], sizes[i]);
        free(contents[i]);
    }
}

static void trace(const Rw__Report *report, bool by_steps)
{
    struct rw_cut cut = {0};
    if (by_steps) {
        assert_null(rw_cut_parse_steps(&cut, "2:9"));
        rw_model_destroy(rw_replay_model(RECORDING, rw_cut_listener(&cut), true));
    }
    FILE *out = fopen("/dev/null", "we");
    struct rw_trace *trace = rw_trace_create(report, &cut, out);
    struct rw_model *model = rw_replay_model(RECORDING, rw_trace_listener(trace), true);
    rw_trace_finish(trace, model);
    rw_model_destroy(model);
    fclose(out);
    rw_cut_clear(&cut);
}

static void diff_with_itself(struct rw_draft *draft)
{
    struct rw_sampler *samplers[2];
    struct rw_compared runs[2] = {{0}};
    for (int i = 0; i < 2; i++) {
        samplers[i] = rw_sampler_create(draft->report->job->imported);
        struct rw_model *model = rw_replay_model(RECORDING, rw_sampler_listener(samplers[i]), i);
        if (model)
            runs[i] = (struct rw_compared){RECORDING, draft->report,
                                           rw_sampler_finish(samplers[i], model)};
        rw_model_destroy(model);
    }
    if (runs[0].run && runs[1].run) {
        char *text;
        size_t bytes;
        const Rw__Diff *diff = rw_compare(runs, draft);
        FILE *out = open_memstream(&text, &bytes);
        rw_render_message(&diff->base, out);
        fflush(out);
        assert_json(text, bytes);
        rw_render_diff(diff, out);
        fclose(out);
        assert_printable(text);
        free(text);
    }
    for (int i = 0; i < 2; i++)
        rw_sampler_destroy(samplers[i]);
}

static void run(const uint8_t *data, size_t size)
{
    write_recording(data, size);
    struct rw_draft draft;
    rw_draft_init(&draft);
    size_t way = size % 7;
    if (way == 0 ? rw_replay_steps(RECORDING, (struct rw_step_range){2, 9}, &draft)
                 : rw_replay(RECORDING, NULL, &draft)) {
        if (way == 1 || way == 2)
            trace(draft.report, way == 2);
        else if (way == 3)
            diff_with_itself(&draft);
        else
            assert_well_formed(draft.report);
    }
    rw_draft_clear(&draft);
}

static void save_seeds(unsigned one_in)
{
    fuzz_save_jobs(one_in, true);
}

const struct fuzz_target fuzz_journal = {"journal", run, fuzz_mutate_frames, save_seeds};
