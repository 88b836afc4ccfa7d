/* One `serve`'s hold on its state folder, and the clock that goes with the folder. */
#ifndef RW_SERVE_STATE_H
#define RW_SERVE_STATE_H

#include "plan.h"
#include "state.pb-c.h"

#include <stdbool.h>

struct rw_state {
    int lock;
    Rw__StateCard card;
};

/* Locks the folder, which exists, and sets the plan's clock. False after saying why not. */
bool rw_state_open(struct rw_state *state, struct rw_serve_plan *plan);

/* Writes serve.json, and keeps the port for a next start. False after saying why not. */
bool rw_state_announce(struct rw_state *state, const struct rw_serve_plan *plan, int port,
                       const char *url);

/* Call it now and then, as the wall clock can be set. */
void rw_state_note_clock(struct rw_state *state, const struct rw_serve_plan *plan);

void rw_state_close(struct rw_state *state, const struct rw_serve_plan *plan);

#endif
