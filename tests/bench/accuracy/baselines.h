/* Two simple rules that people use to find a slow rank, fed with the same frames as the analysis.
 */
#ifndef RW_BENCH_BASELINES_H
#define RW_BENCH_BASELINES_H

#include "wire.pb-c.h"

struct baselines *baselines_create(void);
void baselines_feed(void *baselines, int64_t time_ns, const Rw__Frame *frame);

/* Prints each rule's rank, or -1 where none stands out, as members of a JSON object. Destroys it.
 */
void baselines_finish(struct baselines *baselines);

#endif
