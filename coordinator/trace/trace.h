/* Streams a Perfetto trace while a model replays a journal. Its memory follows the number of ranks,
 * and not the length of the run. docs/perfetto.md says what is on each track. */
#ifndef RW_TRACE_H
#define RW_TRACE_H

#include "cut.h"
#include "model.h"

/* The report gives the findings. It and the cut must outlive the trace. */
struct rw_trace *rw_trace_create(const Rw__Report *report, const struct rw_cut *cut, FILE *out);

struct rw_model_listener rw_trace_listener(struct rw_trace *trace);

/* Writes the rest and frees the trace. The model has finished, or is NULL after an error. Returns
 * how many slices were left out, as too many overlapped. */
uint64_t rw_trace_finish(struct rw_trace *trace, const struct rw_model *model);

#endif
