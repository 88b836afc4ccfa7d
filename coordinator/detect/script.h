/* A take as a dependency graph: what each call waits for, and how long it takes beyond that. With
 * other durations it tells how long the same steps would have taken. */
#ifndef RW_SCRIPT_H
#define RW_SCRIPT_H

#include "takes.h"

/* Of one leg. */
struct rw_durations {
    float work_ns;
    float flight_ns;   /* in the background, from when its ranks have started it */
    float transfer_ns; /* in the call, once it waits no more */
};

struct rw_script {
    const struct rw_take *take;
    /* As they were, less the waits that the graph does not explain. */
    struct rw_durations *durations;
    struct rw_cue {
        uint32_t match;      /* counts from 1; 0 for none */
        uint32_t comes_with; /* the rank turns to it this many legs earlier */
        uint8_t needs;
    } * cues;
    RW_VECTOR(struct rw_junction) matches;
};

void rw_script_prepare(struct rw_script *script, const struct rw_take *take);

/* Fills `cuts_ns`, by rank and then RW_TAKE_SLICES + 1 cuts, with when each rank gets as far as it
 * really was at each cut; NaN where that is not known. Returns false if the graph has a cycle. */
bool rw_script_play(const struct rw_script *script, const struct rw_durations *durations,
                    double *cuts_ns);

void rw_script_clear(struct rw_script *script);

#endif
