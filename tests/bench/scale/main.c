/* The parts of the scale benchmark that must be quick. Each prints a JSON object.
 *
 * usage: scale_job play RANKS STEPS SEED           under `rankwatch run`, in real time
 *        scale_job record RANKS STEPS SEED FOLDER  straight into a journal
 *        scale_job decode FOLDER                   expands a journal's events, and no more */
#include "agents.h"

#include "bounds.h"
#include "chunk.h"
#include "codec.h"
#include "journal_reader.h"
#include "journal_writer.h"
#include "recording.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define START_NS (100 * RW_SECOND)
#define ONE_WAY_NS (20 * RW_US)

static bool append(struct rw_journal_writer *journal, int64_t job_ns, const Rw__Frame *frame,
                   struct rw_arena *arena)
{
    int result = rw_journal_append(journal, START_NS + job_ns, rw_pack(&frame->base, arena));
    rw_arena_clear(arena);
    return result == 0;
}

static bool record(struct cluster *cluster, const char *folder)
{
    char *recording;
    if (rw_recording_create(folder, &recording) != 0)
        return false;
    Rw__SegmentStart start = RW__SEGMENT_START__INIT;
    start.job = "scale";
    struct rw_journal_writer *journal = rw_journal_writer_create(recording, &start, 1ULL << 50);
    struct rw_arena arena = {0};
    Rw__Frame frame = RW__FRAME__INIT;
    frame.segment = &start;
    bool written = append(journal, 0, &frame, &arena);
    frame.segment = NULL;
    struct cluster_batch made = {0};
    while (written && cluster_next(cluster, &made, &arena)) {
        Rw__Probe probe = RW__PROBE__INIT;
        probe.sent_ns = cluster_host_ns(made.host, made.job_ns - 2 * ONE_WAY_NS);
        probe.coordinator_ns = START_NS + made.job_ns - ONE_WAY_NS;
        probe.round_trip_ns = 2 * ONE_WAY_NS;
        Rw__Batch batch = RW__BATCH__INIT;
        batch.agent = made.host + 1;
        batch.number = made.number;
        batch.last = made.last;
        batch.body = made.body;
        batch.probes = (Rw__Probe *[]){&probe};
        batch.n_probes = 1;
        frame.batch = &batch;
        written = append(journal, made.job_ns + ONE_WAY_NS, &frame, &arena);
    }
    frame.batch = NULL;
    frame.end = &(Rw__JobEnd)RW__JOB_END__INIT;
    written &= append(journal, made.job_ns + RW_MS, &frame, &arena);
    rw_journal_writer_destroy(journal);
    free(recording);
    return written;
}

struct decoder {
    ZSTD_DCtx *expander;
    struct rw_event *events;
    uint64_t count;
};

static void decode_frame(void *context, int64_t time_ns, const Rw__Frame *frame)
{
    struct decoder *decoder = context;
    struct rw_arena arena = {0};
    (void)time_ns;
    const Rw__BatchBody *body =
        frame->batch ? rw_body_expand(decoder->expander, frame->batch->body, &arena) : NULL;
    for (size_t i = 0; body && i < body->n_processes; i++)
        for (size_t j = 0; j < body->processes[i]->n_chunks; j++)
            decoder->count +=
                rw_max(0, rw_chunk_decode(body->processes[i]->chunks[j], decoder->events));
    rw_arena_clear(&arena);
}

static bool decode(const char *folder)
{
    char *recording = rw_recording_find(folder);
    struct decoder decoder = {ZSTD_createDCtx(),
                              rw_calloc(RW_MAX_CHUNK_EVENTS, sizeof(struct rw_event)), 0};
    struct rw_journal_reader reader = {.frame = decode_frame, .context = &decoder};
    bool read = recording && rw_journal_read(&reader, recording) == 0;
    printf("{\"events\": %" PRIu64 "}\n", decoder.count);
    ZSTD_freeDCtx(decoder.expander);
    free(decoder.events);
    free(reader.failed_path);
    free(recording);
    return read;
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "decode") == 0)
        return !decode(argv[2]);
    bool plays = argc == 5 && strcmp(argv[1], "play") == 0;
    bool records = argc == 6 && strcmp(argv[1], "record") == 0;
    int ranks = plays || records ? (int)strtol(argv[2], NULL, 10) : 0;
    int steps = plays || records ? (int)strtol(argv[3], NULL, 10) : 0;
    if (ranks <= 0 || ranks % CLUSTER_REPLICA || steps <= 0) {
        fprintf(stderr, "see the top of main.c; RANKS is a multiple of %d\n", CLUSTER_REPLICA);
        return 2;
    }
    struct cluster *cluster = cluster_create(ranks, steps, strtoull(argv[4], NULL, 10));
    struct cluster_faults faults = cluster_faults(cluster);
    printf("{");
    bool done = plays ? play_agents(cluster) : record(cluster, argv[5]);
    printf("\"straggler\": %d, \"slow_host\": \"node%d\", \"diverged\": %d}\n", faults.straggler,
           faults.slow_host, faults.diverged);
    cluster_destroy(cluster);
    return !done;
}
