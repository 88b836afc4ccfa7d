/* What the parts of a trace share. */
#ifndef RW_SCENE_H
#define RW_SCENE_H

#include "trace.h"

/* The order of a rank's rows, and of a GPU's. */
enum rw_shelf {
    RW_SHELF_FINDINGS,
    RW_SHELF_STEPS,
    RW_SHELF_THREADS,
    RW_SHELF_DEVICE_CALLS,
    RW_SHELF_GPUS,
    RW_SHELF_SPANS,
    RW_SHELF_STREAMS,
    RW_SHELF_COUNTERS,
};

struct rw_scene_rank {
    uint64_t track;
    struct rw_extent shown;
    int64_t step_end_ns; /* its latest, on its host's clock */
    struct rw_boundary last_step;
    int64_t moved_ns; /* when it last ended a call, region or step, shown or not */
    RW_VECTOR(struct rw_row *) rows;
    struct rw_map row_index;
    struct rw_map calls; /* bars that the model has yet to account for */
    RW_VECTOR(struct rw_bar *) in_flight;
    struct {
        int64_t time_ns;
        int64_t cpu_ns;
        int64_t queued_ns;
    } usage; /* the latest sample */
};

struct rw_scene_attempt {
    uint32_t world_size;
    struct rw_scene_rank **ranks; /* NULL for one that is not shown */
    struct rw_row *steps;
    struct rw_row *step_time;
    struct rw_boundary last_step;
};

struct rw_trace {
    const Rw__Report *report;
    const struct rw_cut *cut;
    struct rw_packets packets;
    struct rw_texts texts;
    uint64_t job_track;
    struct rw_map hosts;
    struct rw_map latecomers; /* by a match's address: the rank that entered it last so far */
    RW_VECTOR(struct rw_scene_attempt) attempts;
    size_t rank_count;      /* that are shown */
    struct rw_extent drawn; /* all zeros while nothing is */
    int64_t *finding_ns;    /* when each one's first step began, or 0 */
    uint64_t left_out;
    struct rw_event *events;
};

/* One process's part of a batch. */
struct rw_scene_batch {
    struct rw_trace *trace;
    struct rw_scene_rank *rank;
    const struct rw_attempt *attempt;
    const struct rw_arrival *arrival;
    struct rw_map names; /* to struct rw_scene_name, by the process's index */
};

struct rw_scene_name {
    const Rw__Name *message;
    const char *text; /* these two last as long as the trace */
    const char *type;
    uint32_t depth;
};

/* The rank's row with this name and parent, made at first use. NULL past the limit. */
struct rw_row *rw_scene_row(struct rw_trace *trace, struct rw_scene_rank *rank, uint64_t parent,
                            enum rw_shelf shelf, const char *name, uint32_t number);

/* The same for a thread, or for RW_DEVICE_THREAD. */
struct rw_row *rw_scene_thread(const struct rw_scene_batch *batch, uint32_t thread);

/* A bar with a host's times, or NULL if it is not shown. One that is `clipped` ends with the cut;
 * any other is shown whole if it begins there. */
struct rw_bar *rw_scene_bar(const struct rw_scene_batch *batch, const char *name,
                            struct rw_extent own, bool clipped, size_t facts);

/* The aligned time for a host's, or 0 if it is not shown. */
int64_t rw_scene_moment(const struct rw_scene_batch *batch, int64_t own_ns);

/* Says that the rank ended something at this time of its host's. */
void rw_scene_moved(const struct rw_scene_batch *batch, int64_t own_ns);

void rw_scene_widen(struct rw_trace *trace, struct rw_extent extent);

struct rw_scene_rank *rw_scene_rank_of(const struct rw_trace *trace, uint32_t attempt,
                                       int32_t rank);

/* calls.c */
void rw_draw_calls(const struct rw_scene_batch *batch);
void rw_note_latecomers(struct rw_trace *trace, const struct rw_arrival *arrival);
void rw_draw_passage(void *context, const struct rw_attempt *attempt,
                     const struct rw_passage *passage);

/* notes.c: regions, a rank's steps and its counters */
void rw_draw_notes(const struct rw_scene_batch *batch);

/* devices.c */
void rw_draw_devices(const struct rw_scene_batch *batch);

/* unfinished.c */
void rw_draw_unfinished(struct rw_trace *trace, const struct rw_attempt *attempt);

/* markers.c */
void rw_draw_standings(struct rw_trace *trace, const struct rw_attempt *attempt);
void rw_draw_findings(struct rw_trace *trace);

#endif
