/* Makes a report from a recording. */
#ifndef RW_REPLAY_H
#define RW_REPLAY_H

#include "cut.h"
#include "model.h"

/* The recording that a user means by `folder`, which the caller frees; or NULL after saying why
 * there is none. */
char *rw_replay_find(const char *folder);

/* Fills an empty draft. `end` stands in for a JobEnd that the journal lacks, and may be NULL.
 * Returns false after saying why the recording cannot be read. */
bool rw_replay(const char *recording, Rw__JobEnd *end, struct rw_draft *draft);

/* The same, measuring only these steps. */
bool rw_replay_steps(const char *recording, struct rw_step_range steps, struct rw_draft *draft);

/* Plays the recording into a model with no detectors, and returns that, finished; or NULL after
 * saying why not. With `whole` it measures all steps, whatever the run's options were. */
struct rw_model *rw_replay_model(const char *recording, struct rw_model_listener listener,
                                 bool whole);

/* What a report says of its journal, which the frames cannot tell. */
void rw_note_partial_journal(struct rw_draft *draft);
void rw_note_damaged_journal(struct rw_draft *draft, uint64_t bytes, uint32_t segments);
void rw_note_running(struct rw_draft *draft);
void rw_note_cut(struct rw_draft *draft);

#endif
