/* Folds one GPU's activities, which come by the hundred thousand and out of order, into a Device
 * message: totals for each kernel, spans that say how busy the GPU was when, and single launches.
 */
#ifndef RW_FOLD_H
#define RW_FOLD_H

#include "activity.h"
#include "alloc.h"
#include "annotation.h"
#include "wire.pb-c.h"

/* `device` is the index of its name. */
struct rw_fold *rw_fold_create(uint32_t device);
void rw_fold_destroy(struct rw_fold *fold);

/* From now on it keeps single launches for only some stretches of time, and not all. With
 * `shared_offset_ns` added, times are by a clock that all hosts share, so all keep the same. */
void rw_fold_sample(struct rw_fold *fold, int64_t shared_offset_ns);

/* `kind` is that of the activity's name. Its times must be in order, and in (0, RW_MAX_TIME_NS). */
void rw_fold_add(struct rw_fold *fold, const struct rw_activity *activity, enum rw_name_kind kind);

/* The present use of the memory pool with this name. `reserved_bytes` is 0 if not known. */
void rw_fold_pool(struct rw_fold *fold, uint32_t name, uint64_t used_bytes,
                  uint64_t reserved_bytes);

/* Says that all activities that began before `until_ns` have been added, which INT64_MAX says of
 * all. Returns the spans up to there and, with `totals`, all else since the last such call.
 * The message is in `arena`, and its batch must have the names that it uses. */
Rw__Device *rw_fold_take(struct rw_fold *fold, int64_t until_ns, bool totals,
                         struct rw_arena *arena);

/* A message with room for so many, for the caller to fill. */
Rw__Launches *rw_launches_create(size_t count, struct rw_arena *arena);

/* All zeros is one before the first launch. */
struct rw_launch_cursor {
    size_t taken;
    const Rw__Activity *activity;
    uint32_t stream;
    int64_t begin_ns;
    int64_t end_ns;
};

/* Moves to an untrusted message's next launch. False at the end, or at a malformed one. */
bool rw_launches_next(const Rw__Device *device, struct rw_launch_cursor *cursor);

#endif
