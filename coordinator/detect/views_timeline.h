/* Each rank's latest calls, and copies of single steps of them. */
#ifndef RW_VIEWS_TIMELINE_H
#define RW_VIEWS_TIMELINE_H

#include "attempt.h"
#include "draft.h"

/* Work and then a call, or several that were too short to draw apart. */
struct rw_trail_span {
    int64_t begin_ns;
    float work_ns;
    float wait_ns;
    float rest_ns;
    uint32_t bytes;  /* this and the rest are of the call with the longest wait */
    int32_t awaited; /* a rank, RW_NO_PEER, or in a trail a match's tag, which is below that */
    uint16_t calls;
    uint8_t op;
    bool known; /* the rest is transfer */
};

struct rw_trail;
struct rw_latecomer;

/* All zeros is an empty one. */
struct rw_trails {
    struct rw_trail *ranks;
    struct rw_latecomer *latecomers; /* of recent matches, by tag */
    uint32_t length;                 /* of a full trail, a power of two */
};

struct rw_scene_lane {
    int32_t rank;
    size_t count;
};

/* A stretch of some ranks' trails. All zeros is none. */
struct rw_scene {
    int64_t begin_ns;
    int64_t end_ns;
    uint64_t first_step;
    uint64_t steps; /* 0 if it is no slice */
    RW_VECTOR(struct rw_scene_lane) lanes;
    RW_VECTOR(struct rw_trail_span) spans; /* lane after lane */
};

void rw_trails_add(struct rw_trails *trails, const struct rw_attempt *attempt,
                   const struct rw_passage *passage);

/* The time from which all trails are whole. */
int64_t rw_trails_start_ns(const struct rw_trails *trails, uint32_t ranks);

/* Fills a scene whose times are set. Of a large job it takes `lead`, the ranks that others waited
 * for, and an even sample of the rest. */
void rw_scene_take(struct rw_scene *scene, const struct rw_trails *trails, uint32_t ranks,
                   int32_t lead);

Rw__Timeline *rw_scene_report(const struct rw_scene *scene, struct rw_draft *draft);

void rw_scene_clear(struct rw_scene *scene);
void rw_trails_clear(struct rw_trails *trails, uint32_t ranks);

#endif
